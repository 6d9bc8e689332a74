"""Reference results on MovieLens-100K, for comparison with graphrec's."""

MOVIELENS_CHECKSUM = "5757c69784bf9b129c26fbf0dafe92cd8b6541fb54de522b9b13dae08b23e71b"

# An, Dong, Yuan and Wang, "Improving Recommendation Diversity by Highlighting the ExTrA Fabricated Experts":
# F1 and coverage at K = 20, by lambda.
TABLE_III = {
    "mdel": {0.5: (0.267, 214), 0.6: (0.273, 260), 0.7: (0.280, 334), 0.8: (0.277, 464), 0.9: (0.231, 716)},
    "mdactivity": {0.5: (0.260, 183), 0.6: (0.266, 215), 0.7: (0.270, 264), 0.8: (0.247, 357), 0.9: (0.202, 550)},
    "mdgini": {0.5: (0.263, 195), 0.6: (0.269, 230), 0.7: (0.274, 292), 0.8: (0.272, 399), 0.9: (0.227, 595)},
    "mdsim": {0.5: (0.264, 196), 0.6: (0.269, 235), 0.7: (0.275, 295), 0.8: (0.271, 414), 0.9: (0.224, 619)},
    "mdsim2": {0.5: (0.279, 286), 0.6: (0.286, 345), 0.7: (0.287, 426), 0.8: (0.281, 650), 0.9: (0.227, 911)},
}
SPARSE_RESULTS = {"md": (0.263, 396), "mdel:lambda=0.9": (0.034, 1061)}  # with 20% training

# The SED paper's gains over NBI, in percent. Our copy has lost most symbols, so the metrics are inferred.
SED_GAINS = {"ranking_score": -23.6, "precision": 24.3, "recall_micro": 24.3, "hamming": 37.6, "mean_degree": -32.8}

# Not from the paper: our independent implementation at the default parameters, averaged over ten splits.
SED_REFERENCE_METRICS = ("ranking_score", "precision", "intra_similarity", "hamming", "mean_degree")
SED_REFERENCE = {
    "cf": (0.1177, 0.0685, 0.395, 0.552, 245),
    "md": (0.1071, 0.0738, 0.357, 0.617, 234),
    "hnbi": (0.1010, 0.0762, 0.343, 0.680, 221),
    "csi": (0.0965, 0.0806, 0.337, 0.723, 208),
    "renbi": (0.0828, 0.0888, 0.328, 0.789, 189),
    "pd": (0.0828, 0.0874, 0.286, 0.847, 157),
    "sed": (0.0831, 0.0914, 0.292, 0.852, 158),
}


def flatten_table_iii() -> dict[str, tuple[float, int]]:
    cells = {f"{name}:lambda={value}": cell for name, column in TABLE_III.items() for value, cell in column.items()}
    return {"md": (0.253, 162)} | cells
