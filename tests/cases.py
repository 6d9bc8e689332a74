"""Tables of cases for ids, times, filters and the pipeline. Both Python and Cypher are tested against them."""

from datetime import UTC, date, datetime, timedelta, timezone

# (value, its text, or None if it is refused)
ID_CASES = [
    ("007", "007"),
    ("7.0", "7.0"),
    ("NA", "NA"),
    ("null", "null"),
    ("1e5", "1e5"),
    ("O'Brien", "O'Brien"),
    ("山田 🙂", "山田 🙂"),
    ("x" * 1000, "x" * 1000),
    (7, "7"),
    (-7, "-7"),
    (0, "0"),
    (501.0, "501"),
    (12345678901.0, "12345678901"),
    (1.5, "1.5"),
    (2**62 + 1, "4611686018427387905"),
    (None, None),
    (float("nan"), None),
    (float("inf"), None),
    (1e20, None),
    (True, None),
    ("", None),
    (" \t", None),
    ("a\0b", None),
    ("x" * 1001, None),
    (["7"], None),
]

# (value, seconds since 1970). 1,000,000,000 is 01:46:40 UTC on 9 September 2001.
TIME_CASES = [
    (0, 0),
    (1_000_000_000, 1_000_000_000),
    (1_000_000_000.75, 1_000_000_000),
    (1_000_000_000_750, 1_000_000_000),
    (1_000_000_000_750.0, 1_000_000_000),
    (1_000_000_000_750_000, 1_000_000_000),
    (1_000_000_000_750_000_000, 1_000_000_000),
    (datetime(2001, 9, 9, 1, 46, 40), 1_000_000_000),
    (datetime(2001, 9, 9, 1, 46, 40, 750_000, tzinfo=UTC), 1_000_000_000),
    (datetime(2001, 9, 9, 3, 46, 40, tzinfo=timezone(timedelta(hours=2))), 1_000_000_000),
    (date(2001, 9, 9), 999_993_600),
    ("2001-09-09", 999_993_600),
    ("2001-09-09T01:46:40", 1_000_000_000),
    ("2001-09-09 01:46:40", 1_000_000_000),
    ("2001-09-09T01:46:40Z", 1_000_000_000),
    ("2001-09-09T03:46:40+02:00", 1_000_000_000),
    ("1000000000", 1_000_000_000),
]

# (stored value, condition as in `where={"property": condition}`, whether it matches)
FILTER_CASES = [
    (2.0, 2, True),
    (2.0, "2", True),
    (2, 2.0, True),
    (2, "2.0", True),
    (2, [1, "2"], True),
    (1.5, "1.50", True),
    (1.5, 1, False),
    (2, "2.5", False),
    (2, "two", False),
    (1, True, False),
    (2**53 + 1, str(2**53 + 1), True),
    (2**53 + 1, str(2**53), False),
    (False, False, True),
    (False, "False", True),
    (True, "TRUE", True),
    (True, False, False),
    (True, 1, False),
    ("Toys", "Toys", True),
    ("Toys", "toys", False),
    ("Toys", ["Games", "Toys"], True),
    ("Toys", [None, "Toys"], True),
    ("Toys", [], False),
    ("007", "007", True),
    ("007", 7, False),
    ("7", 7, True),
    ("2.0", "2", False),
    ("TRUE", "true", False),
    (["Toys", "Games"], "Games", True),
    (["Toys", "Games"], "Books", False),
    ([1.0, 2.0], "2", True),
    (None, "Toys", False),
    (None, {"min": 0}, False),
    (1, {"min": 1}, True),
    (0, {"min": 1}, False),
    (2.5, {"min": 1, "max": 2.5}, True),
    (3, {"max": 2.5}, False),
    (3, {"min": 1, "max": None}, True),
    ("5", {"min": 1}, True),
    ([0, 5], {"min": 1}, True),
    ([0, 5], {"min": 1, "max": 4}, False),
    ("Toys", None, True),
    (None, None, True),
    (None, {"min": None}, True),
    ("Toys", {"not": "Toys"}, False),
    ("Toys", {"not": "Games"}, True),
    ("Toys", {"not": ["Games", "Toys"]}, False),
    ("Toys", {"not": []}, True),
    ("Toys", {"not": None}, True),
    (["Toys", "Games"], {"not": "Games"}, False),
    (["Toys", "Games"], {"not": "Books"}, True),
    (2.0, {"not": "2"}, False),
    (True, {"not": False}, True),
    (None, {"not": "Toys"}, True),
]

# The pipeline, on Figure 1 of the ExTrA paper with mass diffusion. By hand, u3 scores i2 = i3 > i5, u5 scores
# i2 (its own) > i1 > i3, and u2, which rejects i3, scores i4. The fallback is i1, i2, i3, i4, i5, and the cold item n1.
PIPELINE_CATALOG = {"item": ["i1", "i2", "i3", "i4", "i5", "n1"], "shelf": list("aaabbb"), "stock": [1, 1, 0, 1, 1, 1]}
PIPELINE_REJECTS = [("u2", "i3")]
# (the model's rules, [(a request, its rows as item:source)])
PIPELINE_CASES = [
    (
        {},
        [
            ({"users": "u3"}, "i2:stored i3:stored i5:stored n1:popular"),
            ({"users": "u5"}, "i1:stored i3:stored i4:popular i5:popular n1:popular"),
            ({"users": "u2"}, "i4:stored i5:popular n1:popular"),
            ({"users": "unknown", "k": 3}, "i1:popular i2:popular i3:popular"),
            ({"users": "u5", "k": 2, "skip": 1}, "i3:stored i4:popular"),
            ({"users": "u5", "k": 2, "exclude": ["i1"]}, "i3:stored i4:popular"),
            ({"users": "u5", "allow": ["i5", "i3", "i2"]}, "i3:stored i5:popular"),
            ({"users": "u5", "k": 2, "where": "stock>=1"}, "i1:stored i4:popular"),
            ({"history": ["i5"], "k": 3}, "i3:neighbors i4:neighbors i1:popular"),
            ({"history": ["i2", "i5"], "k": 4}, "i3:neighbors i4:neighbors i1:neighbors n1:popular"),
            ({"history": [], "k": 2}, "i1:popular i2:popular"),
        ],
    ),
    ({"where": "stock>=1", "exclude": ["i4"]}, [({"users": "u5"}, "i1:stored i5:popular n1:popular")]),
    (
        {"cap": {"shelf": 1}},
        [
            ({"users": "u5"}, "i1:stored i4:popular"),
            ({"users": "u5", "exclude": ["i1"]}, "i3:stored i4:popular"),
            ({"users": "unknown"}, "i1:popular i4:popular"),
        ],
    ),
    (
        {"again": True},
        [
            ({"users": "u5"}, "i2:stored i1:stored i3:stored i4:popular i5:popular n1:popular"),
            ({"users": "u5", "k": 3, "offer": "new"}, "i1:stored i3:stored i4:popular"),
            ({"users": "u5", "offer": "again"}, "i2:again"),
        ],
    ),
    (
        {"attributes": "shelf", "new_share": 0.5},
        [
            ({"users": "u3"}, "i2:stored n1:new i3:stored i5:stored"),
            ({"users": "u3", "exclude": ["i2"]}, "n1:new i3:stored i5:stored"),
            ({"users": "u3", "offer": "arrivals"}, "n1:new"),
        ],
    ),
]
