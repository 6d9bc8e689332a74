from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from naive import FIGURE_1, Naive, generate_pairs, graphs, to_frame
from scipy.stats import rankdata
from sklearn import metrics as sklearn

import graphrec

BY_HAND = to_frame([("u3", "i3"), ("unknown", "i1")])


def compute_mean(values):
    return np.mean(values) if len(values) else np.nan


def compute_naive_metrics(naive, scores, test, k):
    """Each metric straight from its definition."""
    test_items = {user: {i for u, i in test if u == user} for user in sorted({user for user, _ in test})}
    column = {item: index for index, item in enumerate(naive.items)}
    lists, hits, ndcg, positions, aucs, average_precisions, reciprocals = [], [], [], [], [], [], []
    for user, relevant in test_items.items():
        row = naive.users.index(user)
        top = [item for item, _ in naive.rank_items(scores[row], k)]
        lists.append(top)
        hits.append(len(relevant & set(top)))
        hit_ranks = [r for r, item in enumerate(top, 1) if item in relevant]
        average_precisions.append(sum(n / r for n, r in enumerate(hit_ranks, 1)) / min(k, len(relevant)))
        reciprocals.append(1 / hit_ranks[0] if hit_ranks else 0)
        ideal = sum(1 / np.log2(r + 2) for r in range(min(k, len(relevant))))
        ndcg.append(sum(1 / np.log2(r + 2) for r, item in enumerate(top) if item in relevant) / ideal)
        unseen = {
            item: round(scores[row, index] + 3.1e-13, 11) for item, index in column.items() if not naive.a[row, index]
        }
        ranks = dict(zip(unseen, rankdata([-score for score in unseen.values()]), strict=True))
        positions += [ranks[item] / len(unseen) for item in relevant]
        pairwise_wins = [
            (unseen[a] > unseen[b]) + (unseen[a] == unseen[b]) / 2 for a in relevant for b in unseen.keys() - relevant
        ]
        aucs += [compute_mean(pairwise_wins)] if pairwise_wins else []

    def compute_cosine(a, b):
        a, b = naive.a[:, column[a]], naive.a[:, column[b]]
        return a @ b / np.sqrt(a.sum() * b.sum())

    precision = compute_mean(hits) / k
    recall = compute_mean([hit / len(relevant) for hit, relevant in zip(hits, test_items.values(), strict=True)])
    return {
        "precision": precision,
        "recall": recall,
        "recall_micro": sum(hits) / len(test),
        "f1": 2 * precision * recall / (precision + recall) if precision else 0,
        "ndcg": compute_mean(ndcg),
        "hit_rate": compute_mean([hit > 0 for hit in hits]),
        "map": compute_mean(average_precisions),
        "mrr": compute_mean(reciprocals),
        "ranking_score": compute_mean(positions),
        "auc": compute_mean(aucs),
        "coverage": len({item for top in lists for item in top}),
        "hamming": compute_mean([1 - len(set(a) & set(b)) / k for a, b in combinations(lists, 2)]),
        "intra_similarity": compute_mean(
            [compute_mean([compute_cosine(*pair) for pair in combinations(top, 2)]) for top in lists if top[1:]]
        ),
        "mean_degree": compute_mean([naive.ki[column[item]] for top in lists for item in top]),
    }


def create_naive_reference(train, test):
    return Naive(train, [user for user, _ in test], [item for _, item in test])


@given(graphs, graphs, st.sampled_from([1, 3, 50]))
def test_metrics_follow_definitions(train, test, k):
    test_pairs = set(test) - set(train)
    assume(test_pairs)
    naive = create_naive_reference(train, test)
    expected = {method: naive.compute_scores(method) for method in ("md", "sed:epsilon=-0.4,alpha=-0.9")}
    expected["popular"] = np.where((naive.a == 0) & (naive.ki > 0), naive.ki, -np.inf)
    for row in graphrec.evaluate(to_frame(train), list(expected), test=to_frame(test), k=k, fallback=False):
        relevant = compute_naive_metrics(naive, expected[row["method"]], test_pairs, k)
        assert row == pytest.approx(relevant | {"method": row["method"], "k": k}, nan_ok=True, abs=1e-12)


def test_metrics_match_hand_calculation():
    # u3's list is i2, i3, i5, with i2 and i3 tied. The unknown user has no training edge, so an empty list.
    (row,) = graphrec.evaluate(to_frame(FIGURE_1), "md", test=BY_HAND, k=2, fallback=False)
    assert row["precision"] == 1 / 4 and row["recall"] == 1 / 2
    assert row["ndcg"] == pytest.approx(1 / np.log2(3) / 2)
    assert row["ranking_score"] == pytest.approx((1.5 / 3 + 3 / 5) / 2)
    assert row["auc"] == pytest.approx((0.75 + 0.5) / 2)


def test_metrics_with_fallback_match_hand_calculation():
    # The unknown user gets the popular i1 and i2. Without i1, only u3 hits, at rank 2.
    result = graphrec.evaluate(to_frame(FIGURE_1), "md", test=BY_HAND, k=2, metrics="mrr")
    assert result[0]["mrr"] == 3 / 4
    assert result.with_comparisons()[0].items() >= {"mrr_known": 1 / 2, "mrr_unknown": 1, "users_unknown": 1}.items()
    assert graphrec.evaluate(to_frame(FIGURE_1), "md", test=BY_HAND, k=2, rules={"exclude": ["i1"]})[0]["mrr"] == 1 / 4


def test_metrics_equal_scikit_learn():
    train = generate_pairs(30, 60, 400)
    test = sorted(set(generate_pairs(30, 60, 200, seed=1)) - set(train))
    naive, k = create_naive_reference(train, test), 5
    scores = np.random.default_rng(0).random(naive.a.shape)
    truth = Naive(test, naive.users, naive.items).a
    user_metrics = []
    for row in np.flatnonzero(truth.any(axis=1)):
        user_scores, relevant = scores[row, naive.a[row] == 0], truth[row, naive.a[row] == 0]
        listed = user_scores >= np.sort(user_scores)[-k]
        user_metrics.append(
            [
                sklearn.precision_score(relevant, listed),
                sklearn.recall_score(relevant, listed),
                sklearn.ndcg_score([relevant], [user_scores], k=k),
                sklearn.roc_auc_score(relevant, user_scores),
            ]
        )
    (row,) = graphrec.evaluate(to_frame(train), lambda _: lambda users: scores[users], test=to_frame(test), k=k)
    assert [row[name] for name in ("precision", "recall", "ndcg", "auc")] == pytest.approx(
        np.mean(user_metrics, axis=0)
    )


def test_uninformative_scorers_have_auc_of_half():
    def score_constantly(train):
        return lambda users: np.ones((len(users), len(train.items)))

    flat, shuffled = graphrec.evaluate(to_frame(generate_pairs(300, 100, 9000)), [score_constantly, "random"], k=10)
    assert flat["auc"] == pytest.approx(0.5)
    assert shuffled["auc"] == pytest.approx(0.5, abs=0.03) and shuffled["coverage"] == 100
