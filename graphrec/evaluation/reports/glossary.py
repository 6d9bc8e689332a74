"""Definitions of the terms and metrics, for the readers of a report."""

from graphrec.evaluation.metrics import METRICS

TERM_DEFINITIONS = {
    "Edge": "One user's link to one item, such as a purchase or a rating.",
    "Training and test": "A method learns from the training edges. The test edges are held out for it to predict.",
    "Split": "One division of the edges into training and test.",
    "K": "The length of each user's list.",
    "Hit": "An item of a user's list that is among that user's test edges.",
}
METRIC_DEFINITIONS = {
    "precision": "The share of a list's K positions that are hits.",
    "recall": "The share of a user's test edges that the list found, averaged over users.",
    "recall_micro": "The share of all test edges that the lists found, so active users count for more.",
    "f1": "Precision and recall in one number: their harmonic mean.",
    "ndcg": "It rewards listing what the user went on to take, the more so near the top. It runs from 0 to 1.",
    "hit_rate": "The share of lists with at least one hit.",
    "map": "Mean average precision: the precision of a list down to each hit, as a share of a perfect list's.",
    "mrr": "Mean reciprocal rank: 1 if the first hit is at rank 1, 1/2 if at rank 2, and so on; 0 with no hit.",
    "ranking_score": "How far down the ranking of all items a test item is, from 0 (top) to 1. Chance gives 0.5.",
    "auc": "How often a test item ranks above an item that the user never took. Chance gives 0.5.",
    "coverage": "The number of different items in all the lists.",
    "hamming": "How much two users' lists differ, from 0 (the same items) to 1 (none in common).",
    "intra_similarity": "How alike the items of one list are, from 0 to 1, by the users that they share.",
    "mean_degree": "How many users a listed item has in training, on average. Fewer means less obvious items.",
}


def format_column_label(name: str) -> str:
    """Return `name`, with a suffix if it is a metric for which lower is better."""
    return f"{name} (lower is better)" if name in METRICS and METRICS[name].is_lower_better else name
