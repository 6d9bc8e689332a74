"""The methods as their equations, on dense arrays. It shares no code with graphrec."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import graphrec

# Figure 1 of the ExTrA paper.
FIGURE_1 = [
    (user, item)
    for user, items in {"u1": "i1 i2 i3", "u2": "i1 i2", "u3": "i1 i4", "u4": "i3 i4 i5", "u5": "i2"}.items()
    for item in items.split()
]
EXTRA = {
    "mdactivity": "activity",
    "mdel": "popularity",
    "mdniche": "niche",
    "mdgini": "gini",
    "mdsim": "sim",
    "mdsim2": "sim2",
}
METHODS = [
    *[
        "md",
        "nbi",
        "hc",
        "csi",
        "cf",
        "itemcf",
        "hhpsim2:lambda=0.3",
        "bhcsim2:lambda=0.6",
        "hhp:lambda=0.3",
        "bhc:lambda=0.6",
        "bd:lambda=0.7",
        "hnbi:beta=-0.5",
    ],
    *["pd:epsilon=-0.6", "rp3beta:alpha=0.8,beta=0.4", "renbi:alpha=-1", "renbi:alpha=0"],
    *["sed:epsilon=-0.4,alpha=-0.9", "sed:epsilon=0.3,alpha=0.5"],
    *(f"{name}:lambda=0.6" for name in EXTRA),
    *["mdel:lambda=0.6,form=printed", "mdsim2:lambda=0.6,form=prose", "mdsim:lambda=0"],
    *(f"diffusion:gamma=0.4,beta=0.9,lambda=0.5,expertise={name}" for name in ("none", "sim2")),
]
TIME = {"age": 120, "momentum": 0.7, "prior": 0.1, "restart": 1.5, "sparse": 15}
TIMED_METHODS = [
    "md:time=usual",
    "rp3beta:alpha=0.8,beta=0.4,time=fast,age=30,momentum=0.5,prior=0.3,restart=0.7,sparse=1",
    "mdsim2:lambda=0.6,time=slow,age=0,sparse=2",
    "pd:epsilon=-0.6,age=2,restart=0,sparse=0",
    "sed:epsilon=-0.4,alpha=-0.9,time=usual,sparse=0",
]
SPECTRAL = {"a": 0.35, "b": 0.35, "pre": 0.35, "post": 0.35, "cutoff": 0.15, "steepness": 1}
SPECTRAL |= {"rank": 128, "neighbors": 300, "expertise": "none", "lambda": 0}
DAY = 86_400

graphs = st.lists(
    st.tuples(st.integers(0, 11).map("u{}".format), st.integers(0, 14).map("i{}".format)), min_size=1, max_size=70
)


def generate_pairs(users, items, edges, seed=0):
    rng = np.random.default_rng(seed)
    return [(f"u{rng.integers(users)}", f"i{int(items * rng.random() ** 2)}") for _ in range(edges)]


def add_times(pairs, days=400, seed=0):
    """The pairs as rows of user, item and time, in seconds over so many days."""
    times = 1_600_000_000 + np.random.default_rng(seed).integers(days * DAY, size=len(pairs))
    return [(user, item, int(time)) for (user, item), time in zip(pairs, times, strict=True)]


def to_frame(pairs):
    """From pairs, or from rows that also have a time."""
    return pd.DataFrame(pairs, columns=["user", "item", "time"][: max(map(len, pairs), default=2)])


def read_interactions(pairs):
    return graphrec.read(to_frame(pairs))


def safe_power(base, exponent):
    return np.array([float(value) ** exponent if value > 0 else 0.0 for value in base])


def mask_strongest(matrix, count):
    """In each column, the `count` largest positive entries off the diagonal. Ties go to the lower row."""
    others = (matrix * (1 - np.eye(len(matrix)))).astype(np.float32)
    return (np.argsort(np.argsort(-others, axis=0, kind="stable"), axis=0) < count) & (others > 0)


def parse_settings(method):
    """The name and the settings. Those of time get their defaults if any is given; others must be written out."""
    name, _, settings = method.partition(":")
    p = dict(setting.split("=") for setting in settings.split(",") if setting)
    p = {key: value if value[0].isalpha() else float(value) for key, value in p.items()}
    return name, {"time": "usual"} | TIME | p if p.keys() & {"time", *TIME} else p


class Naive:
    def __init__(self, pairs, users=(), items=()):
        """A pair may have a third member: its time in seconds, or None. No time may be a stray."""
        self.users = sorted({user for user, *_ in pairs} | set(users))
        self.items = sorted({item for _, item, *_ in pairs} | set(items))
        self.a = np.zeros((len(self.users), len(self.items)))
        self.first, self.last = np.full(self.a.shape, np.nan), np.full(self.a.shape, np.nan)  # in days
        for user, item, *time in pairs:
            index = self.users.index(user), self.items.index(item)
            self.a[index] = 1
            if time and time[0] is not None:
                self.first[index] = np.fmin(self.first[index], time[0] / DAY)
                self.last[index] = np.fmax(self.last[index], time[0] / DAY)
        self.ku, self.ki = self.a.sum(1), self.a.sum(0)

    def compute_expertise(self, name):
        return np.array([self._compute_user_expertise(name, u) if self.ku[u] else 0.0 for u in range(len(self.users))])

    def _compute_user_expertise(self, name, u):
        degrees = sorted(self.ki[self.a[u] > 0])
        n = len(degrees)
        others = [(self.a[u] @ self.a[v], self.ku[v]) for v in range(len(self.users)) if v != u and self.ku[v]]
        return {
            "none": 1.0,
            "activity": n,
            "popularity": sum(degrees) / n,
            "niche": sum(1 / k for k in degrees),
            "gini": 2 * sum((n + 1 - r) / (n + 1) * degrees.count(k) / n for r, k in enumerate(degrees, 1)),
            "sim": sum(overlap / (n * k) ** 0.5 for overlap, k in others),
            "sim2": sum(overlap / (n * k) ** 2 for overlap, k in others),
        }[name]

    def compute_weights(self, name, p):
        def item_power(exponent):
            return safe_power(self.ki, exponent)

        def user_power(exponent):
            return safe_power(self.ku, exponent)

        lam, alpha, beta = p.get("lambda"), p.get("alpha"), p.get("beta")
        if name in ("hhpsim2", "bhcsim2"):
            gamma, lam = (lam, 1 - lam) if name == "hhpsim2" else (0, lam)
            return self.compute_weights("diffusion", {"gamma": gamma, "beta": 1, "lambda": lam, "expertise": "sim2"})
        if name in EXTRA or name == "diffusion":
            e = self.compute_expertise(EXTRA.get(name) or p["expertise"])
            e, z = safe_power(e, lam), safe_power(self.a.T @ e, -lam)
            if name == "diffusion":
                return item_power(-p["gamma"]), e * user_power(-beta), z
            forms = {
                "results": (item_power(0), e * user_power(-1), z),
                "printed": (z * item_power(-1), e, item_power(0)),
                "prose": (z, e * user_power(-1), item_power(0)),
            }
            return forms[p.get("form", "results")]
        if name in ("pd", "sed"):
            return item_power(-1), safe_power(self.a @ item_power(p["epsilon"]), -1), item_power(p["epsilon"])
        source, relay, target = {
            "md": lambda: (-1, -1, 0),
            "nbi": lambda: (-1, -1, 0),
            "renbi": lambda: (-1, -1, 0),
            "hc": lambda: (0, -1, -1),
            "hhp": lambda: (-lam, -1, lam - 1),
            "bhc": lambda: (0, -1, -lam),
            "bd": lambda: (-lam, -1, -lam),
            "hnbi": lambda: (beta - 1, -1, 0),
            "csi": lambda: (-0.5, -1, -0.5),
            "cf": lambda: (0, -0.5, 0),
            "itemcf": lambda: (-0.5, 0, -0.5),
            "rp3beta": lambda: (-alpha, -alpha, -beta),
        }[name]()
        return item_power(source), user_power(relay), item_power(target)

    def compute_trend(self, pace="usual"):
        scale, now = {"fast": 0.5, "usual": 1, "slow": 2}[pace], np.nanmax(self.last)
        ages = sorted(now - self.last[~np.isnan(self.last)])
        half_life = max(4 * scale, ages[: int(2000 * scale)][-1])
        return np.nansum(2 ** (-(now - self.first) / half_life), axis=0)

    def compute_momentum(self, p):
        if "time" not in p:
            return np.ones(len(self.items))
        trend = self.compute_trend(p["time"])
        return ((trend + p["prior"]) / (self.ki + p["prior"] * self.ki.sum() / trend.sum())) ** p["momentum"]

    def weight_histories(self, p):
        """Users × items: the weight of each item in each user's history."""
        if not p.get("age"):
            return self.a
        ages = np.nan_to_num(np.fmax.reduce(self.last, axis=1)[:, None] - self.last)
        return self.a * 2 ** -np.minimum(30, ages / p["age"])

    def compute_trend_shares(self, p):
        """Users × items: the share of the sum of a user's scores that is added to each item."""
        if "time" not in p:
            return np.zeros(self.a.shape)
        trend = self.compute_trend(p["time"])
        trend[np.argsort(-trend, kind="stable")[300:]] = 0
        density = (self.ki**2).sum() / self.ki.sum()
        return np.outer(p["restart"] * safe_power(self.ku, -1) + (p["sparse"] / density) ** 2, trend / trend.sum())

    def compute_spectral(self, p):
        """The table of `spectral`, by a dense eigendecomposition, with a column for each item of a history."""
        p = SPECTRAL | p
        relay = safe_power(self.ku, -p["b"]) * safe_power(self.compute_expertise(p["expertise"]), p["lambda"] / 2)
        x = relay[:, None] * self.a * safe_power(self.ki, -p["a"])
        w, vectors = np.linalg.eigh(x.T @ x)
        top = np.flatnonzero(w > 1e-5 * w[-1])[::-1][: int(p["rank"])]
        if not len(top):
            return np.zeros((len(w), len(w)))
        walk, w, vectors = x.T @ x / w[-1], w[top] / w[-1], vectors[:, top]
        f = 1 - 1 / (1 + (w / p["cutoff"]) ** p["steepness"])
        slope, momentum = f[-1] / w[-1], self.compute_momentum(p)[:, None]
        wide = momentum * (slope * walk + vectors * (f - slope * w) @ vectors.T) * safe_power(self.ki, -p["pre"])
        wide *= mask_strongest(momentum * walk, max(300, p["neighbors"]))
        kept = mask_strongest(abs(wide), p["neighbors"])
        shrunk = wide - np.sign(wide) * 0.6 * (abs(wide) * ~kept).max(axis=0)
        return safe_power(self.ki, p["post"])[:, None] * shrunk * kept

    def compute_transfer(self, method):
        """The items × items matrix that takes a basket to scores, and which of its entries a walk reaches."""
        name, p = parse_settings(method)
        if name == "spectral":
            return (table := self.compute_spectral(p)), table != 0
        source, relay, target = self.compute_weights(name, p)
        w = target[:, None] * ((self.a.T * relay) @ self.a) * source
        if "neighbors" in p:
            w = self.compute_momentum(p)[:, None] * w
            return w * (kept := mask_strongest(w, p["neighbors"])), kept
        alpha = p["alpha"] if name in ("renbi", "sed") else 0
        return self.compute_momentum(p)[:, None] * (w + alpha * w @ w), w + abs(alpha) * w @ w > 0

    def compute_scores(self, method, transfer=None):
        """Users × items, with −∞ for what is collected or not reached. `transfer` replaces the method's own."""
        p = parse_settings(method)[1]
        transfer, reaches = self.compute_transfer(method) if transfer is None else (transfer, transfer != 0)
        y = self.weight_histories(p) @ transfer.T
        added = self.compute_trend_shares(p) * y.sum(axis=1, keepdims=True)
        return np.where(((self.a @ reaches.T > 0) | (added != 0)) & (self.a == 0), y + added, -np.inf)

    def rank_items(self, scores, k):
        pairs = [(item, score) for item, score in zip(self.items, scores, strict=True) if score > -np.inf]
        return sorted(pairs, key=lambda pair: (-round(pair[1] + 3.1e-13, 11), pair[0]))[:k]

    def compute_lists(self, method, k):
        return {
            user: self.rank_items(row, k) for user, row in zip(self.users, self.compute_scores(method), strict=True)
        }


def assert_lists(rows, expected):
    """Rows from `recommend` are the expected lists, in order."""
    flat = [(user, item, score) for user, pairs in expected.items() for item, score in pairs]
    assert [(row["user"], row["item"]) for row in rows] == [(user, item) for user, item, _ in flat]
    np.testing.assert_allclose([row["score"] for row in rows], [score for *_, score in flat], rtol=1e-10, atol=1e-13)
