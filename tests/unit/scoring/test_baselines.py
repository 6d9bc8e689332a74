import numpy as np
from naive import generate_pairs, read_interactions

from graphrec.data.splits import generate_splits
from graphrec.scoring import baselines
from graphrec.scoring.query import Query

PAIRS = generate_pairs(60, 50, 900)


def test_random_lists_are_unseen_distinct_and_match_ranks():
    (split,) = generate_splits(read_interactions(PAIRS))
    query = Query(split.train.histories, 45, split.test.histories)
    ranking = baselines.rank_randomly(split.train, np.arange(60), query, seed=0)
    for user, (items, _) in enumerate(ranking.iter_lists()):
        seen = set(query.seen[user])
        assert len(set(items) - seen) == len(items) == min(45, 50 - len(seen))
        for item, rank in zip(query.test_items[user], ranking.ranks[query.test_items.row_indices == user], strict=True):
            assert items[int(rank) - 1] == item if rank <= len(items) else item not in items
