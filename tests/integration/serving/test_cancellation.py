from naive import to_frame

# From i, one round of mass diffusion puts 1/2 on each of i and j, and so does a second. So j scores 1/2 − 1/2.
CANCELLING = [("a", "i"), ("a", "j"), ("b", "far")]


def test_live_query_lists_cancelled_score(graph):
    graph.load(to_frame(CANCELLING))
    for via in ("live", "scipy"):
        rows = graph.recommend(history="i", method="renbi:alpha=-1", via=via)
        assert [(row["item"], row["score"]) for row in rows] == [("j", 0)]
