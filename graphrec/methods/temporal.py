"""The `time` choice and the temporal parameters that every diffusion accepts. scoring/temporal.py applies them."""

from graphrec.methods.weights import Bounds

TIME_KEY = "time"
TIME_OFF = "off"
DEFAULT_TIME_SCALE = "usual"
# Multipliers of the trend's decay time. There are few, because live queries read a stored trend for each.
TIME_SCALES = {"fast": 0.5, DEFAULT_TIME_SCALE: 1.0, "slow": 2.0}
MAX_DAYS = 36_500

TIME_DEFAULTS = {
    "age": 120.0,  # the half-life of history items, in days; 0 disables the decay
    "momentum": 0.7,  # the exponent of an item's trend divided by its degree
    "prior": 0.1,  # additive smoothing of the trend, so that one edge does not inflate a rare item's score
    "restart": 1.5,  # the weight of the trend term, which is divided by the history length
    "sparse": 15.0,  # an additional weight, which is 1 when the typical edge's item has this degree
}
TIME_BOUNDS = {
    "age": Bounds(0, MAX_DAYS),
    "momentum": Bounds(0, 5),
    "prior": Bounds(0.001, 1000),
    "restart": Bounds(0, 1000),
    "sparse": Bounds(0, 1000),
}
TIME_SEARCH_RANGES = {
    "age": (45.0, 500.0),
    "momentum": (0.55, 0.95),
    "prior": (0.03, 0.6),
    "restart": (0.4, 4.0),
    "sparse": (10.0, 30.0),
}
