"""The registry of built-in and plugin methods. A definition works in Cypher, on matrices, in `verify` and the CLI."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
lazy from importlib.metadata import entry_points

import numpy as np

from graphrec.common.arguments import MAX_ORDER, MAX_PARAMETER
from graphrec.common.arrays import Floats
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError, build_unknown_name_error
from graphrec.methods.expertise import EXPERTISE_MEASURES, ExpertiseMeasure
from graphrec.methods.spectral import FILTER_SHAPES
from graphrec.methods.temporal import MAX_DAYS, TIME_BOUNDS, TIME_DEFAULTS, TIME_KEY, TIME_SEARCH_RANGES
from graphrec.methods.weights import Bounds, Parameter, Walk, Weight

ALPHA, BETA, GAMMA, EPSILON, LAMBDA = map(Parameter, ("alpha", "beta", "gamma", "epsilon", "lambda"))
DEFAULT_METHOD = "rp3beta:alpha=0.7,beta=0.4"  # runs live
DEFAULT_PUBLISHED_METHOD = "spectral"
_TEMPORAL_BASE = "spectral:a=0.35,b=0.5,rank=32"
DEFAULT_TEMPORAL_METHOD = f"{_TEMPORAL_BASE},pre=0.05,post=0,cutoff=0.5,time=usual"
_STRONG_TREND_BASE = f"{_TEMPORAL_BASE},pre=-0.15,post=0.1,cutoff=1.5,momentum=0.8,prior=0.4,restart=2.5"

# Candidates for automatic model selection. The methods in each tuple share one eigendecomposition.
TEMPORAL_CANDIDATES = (
    DEFAULT_TEMPORAL_METHOD,
    f"{_STRONG_TREND_BASE},time=usual",
    f"{_STRONG_TREND_BASE},time=fast",
    f"{_TEMPORAL_BASE},pre=0.05,post=0,cutoff=0.5,time=slow,prior=0.05",
    f"{_TEMPORAL_BASE},pre=0.05,post=0.05,cutoff=0.25,time=usual,restart=0.7",
)
STATIC_CANDIDATES = tuple(
    f"spectral:a=0.2,b=0.2,pre=0.4,cutoff={cutoff},steepness={steepness},neighbors={neighbors},post={post}"
    for cutoff, steepness, neighbors, posts in (
        (0.6, 1, 100, (0.2, 0.35, 0.5, 0.8)),
        (0.15, 1, 100, (0.05, 0.2, 0.35, 0.8)),
        (0.15, 1, 300, (0.05, 0.8)),
        (0.04, 1, 100, (0.05, 0.2, 0.35, 0.5)),
        (0.04, 1, 300, (0.05, 0.2)),
        (0.04, 3, 300, (0.2, 0.35)),
        (0.01, 1, 100, (0.2, 0.35)),
    )
    for post in posts
)

MAX_NEIGHBORS = 10_000
MAX_RANK = 2_000
SEARCH_RADIUS = 0.8
_RESERVED_NAMES = {"popular", "trending", "random", "none", "user", "k", "history", "exclude", "allow", "where", "skip"}
_COMMON_PARAMETERS = {TIME_KEY, *TIME_DEFAULTS, "neighbors"}


@dataclass(frozen=True)
class CategoricalParameter:
    default: str
    get_options: Callable[[], Collection[str]]


@dataclass(frozen=True)
class MethodDefinition:
    """A method's declaration. `build_walk` takes its `choices` as keywords; `defaults` has its numeric parameters."""

    title: str
    build_walk: Callable[..., Walk]
    defaults: Mapping[str, float] = field(default_factory=dict)
    choices: Mapping[str, CategoricalParameter] = field(default_factory=dict)
    search_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    bounds: Mapping[str, Bounds] = field(default_factory=dict)  # of the parameters that are not exponents

    @property
    def optional_parameters(self) -> list[str]:
        """The parameters without a default, whose absence is itself a setting."""
        return [name for name in self.bounds if name not in self.defaults]

    def get_bounds(self, name: str) -> Bounds:
        bounds = {**TIME_BOUNDS, "neighbors": Bounds(1, MAX_NEIGHBORS, is_integer=True), **self.bounds}
        return bounds.get(name, Bounds(-MAX_PARAMETER, MAX_PARAMETER))

    def get_search_range(self, name: str) -> tuple[float, float]:
        """Return the range that `tune` searches for `name`: from `search_ranges`, or centered on the default."""
        if name in TIME_SEARCH_RANGES:
            return TIME_SEARCH_RANGES[name]
        if name not in self.defaults:
            return 0, 0  # an empty range keeps the parameter fixed
        default = self.defaults[name]
        low = max(round(default - SEARCH_RADIUS, 2), -MAX_PARAMETER)
        high = min(round(default + SEARCH_RADIUS, 2), MAX_PARAMETER)
        return self.search_ranges.get(name, (low, high))


def define_method(
    title: str, walk: Walk, defaults: Mapping[str, float] | None = None, **ranges: tuple[float, float]
) -> MethodDefinition:
    return MethodDefinition(title, lambda: walk, defaults or {}, search_ranges=ranges)


# The ExTrA paper's equations, prose and results table imply three different sets of weights.
EXTRA_FORMS = {
    "results": Walk(Weight(), Weight(-1, LAMBDA), Weight(0, -LAMBDA)),
    "printed": Walk(Weight(-1, -LAMBDA), Weight(0, LAMBDA), Weight()),
    "prose": Walk(Weight(0, -LAMBDA), Weight(-1, LAMBDA), Weight()),
}


def define_extra_method(expertise: str) -> MethodDefinition:
    return MethodDefinition(
        f"ExTrA with {expertise} expertise",
        lambda form: replace(EXTRA_FORMS[form], expertise=expertise),
        {"lambda": 0.7},
        {"form": CategoricalParameter("results", EXTRA_FORMS.keys)},
    )


def _build_diffusion_walk(expertise: str) -> Walk:
    if expertise == "none":  # e = 1, which makes Z the degree
        return Walk(Weight(-GAMMA), Weight(-BETA), Weight(-LAMBDA))
    return Walk(Weight(-GAMMA), Weight(-BETA, LAMBDA), Weight(0, -LAMBDA), expertise)


def _build_filter_walk(shape: str, expertise: str) -> Walk:
    """W = XᵀX, with X = e^(λ/2) D_u^-b A D_i^-a."""
    item, user = Weight(-Parameter("a")), -2 * Parameter("b")
    if expertise == "none":
        return Walk(item, Weight(user), item, shape=shape)
    return Walk(item, Weight(user, LAMBDA), item, expertise, shape=shape)


_EXPERTISE_CHOICE = CategoricalParameter("none", lambda: ["none", *EXPERTISE_MEASURES])
_INVERSE_DEGREE = Weight(-1)
_MD = Walk(_INVERSE_DEGREE, _INVERSE_DEGREE)
_PD = Walk(_INVERSE_DEGREE, Weight(), Weight(EPSILON), conserving=True)
_FILTER_DEFAULTS = {"a": 0.35, "b": 0.35, "pre": 0.35, "post": 0.35, "cutoff": 0.15, "steepness": 1, "fade": 0}
_FILTER_CHOICES = {"shape": CategoricalParameter("hill", FILTER_SHAPES.keys), "expertise": _EXPERTISE_CHOICE}
_FILTER_RANGES: dict[str, tuple[float, float]] = {
    "a": (0, 0.7),
    "b": (0, 0.7),
    "pre": (-0.2, 0.9),
    "post": (-0.4, 0.9),
    "lambda": (-0.5, 0.5),
    "cutoff": (0.005, 1),
    "steepness": (0.4, 5),
    "fade": (-0.5, 1.5),
}

ALIASES = {"nbi": "md", "usercf": "cf"}
DEFINITIONS: dict[str, MethodDefinition] = {
    "md": define_method("Mass diffusion", _MD),
    "hc": define_method("Heat conduction", Walk(Weight(), _INVERSE_DEGREE, _INVERSE_DEGREE)),
    "hhp": define_method(
        "Hybrid of heat and mass", Walk(Weight(-LAMBDA), _INVERSE_DEGREE, Weight(LAMBDA - 1)), {"lambda": 0.2}
    ),
    "bhc": define_method("Biased heat conduction", Walk(Weight(), _INVERSE_DEGREE, Weight(-LAMBDA)), {"lambda": 0.8}),
    "bd": define_method(
        "Balanced diffusion", Walk(Weight(-LAMBDA), _INVERSE_DEGREE, Weight(-LAMBDA)), {"lambda": 0.79}
    ),
    "hnbi": define_method("Heterogeneous mass diffusion", Walk(Weight(BETA - 1), _INVERSE_DEGREE), {"beta": -0.8}),
    "csi": define_method("Corrected similarity", Walk(Weight(-0.5), _INVERSE_DEGREE, Weight(-0.5))),
    "pd": define_method("Preferential diffusion", _PD, {"epsilon": -0.85}),
    "cf": define_method("User cosine collaborative filtering", Walk(Weight(), Weight(-0.5))),
    "itemcf": define_method("Item cosine collaborative filtering", Walk(Weight(-0.5), Weight(), Weight(-0.5))),
    "rp3beta": define_method(
        "RP3beta",
        Walk(Weight(-ALPHA), Weight(-ALPHA), Weight(-BETA)),
        {"alpha": 1, "beta": 0.6},
        alpha=(0, 1.8),
        beta=(-0.6, 1.2),
    ),
    "mdactivity": define_extra_method("activity"),
    "mdel": define_extra_method("popularity"),
    "mdniche": define_extra_method("niche"),
    "mdgini": define_extra_method("gini"),
    "mdsim": define_extra_method("sim"),
    "mdsim2": define_extra_method("sim2"),
    "hhpsim2": define_method(
        "HHP with sim2 expertise",
        Walk(Weight(-LAMBDA), Weight(-1, 1 - LAMBDA), Weight(0, LAMBDA - 1), "sim2"),
        {"lambda": 0.4},
    ),
    "bhcsim2": define_method(
        "BHC with sim2 expertise", replace(EXTRA_FORMS["results"], expertise="sim2"), {"lambda": 0.7}
    ),
    "diffusion": MethodDefinition(
        "General diffusion",
        _build_diffusion_walk,
        {"gamma": 1, "beta": 1, "lambda": 0.6},
        {"expertise": _EXPERTISE_CHOICE},
        {"gamma": (0, 1.6), "beta": (0, 1.6), "lambda": (-0.5, 1.2)},
    ),
    "renbi": define_method("Redundancy-eliminated mass diffusion", replace(_MD, second_round=ALPHA), {"alpha": -0.75}),
    "sed": define_method(
        "Suppressing excessive diffusion",
        replace(_PD, second_round=ALPHA),
        {"epsilon": -0.55, "alpha": -0.85},
    ),
    "filter": MethodDefinition(
        "Many-round polynomial filter",
        _build_filter_walk,
        _FILTER_DEFAULTS | {"order": 10, "lambda": 0},
        _FILTER_CHOICES,
        _FILTER_RANGES | {"order": (10, 10)},
        {"order": Bounds(1, MAX_ORDER, is_integer=True)},
    ),
    "spectral": MethodDefinition(
        "Item-item matrix, corrected by the top eigenvectors",
        _build_filter_walk,
        _FILTER_DEFAULTS | {"rank": 128, "neighbors": 300, "lambda": 0},
        _FILTER_CHOICES,
        _FILTER_RANGES | {"cutoff": (0.005, 2), "rank": (128, 128), "neighbors": (300, 300)},
        {"rank": Bounds(1, MAX_RANK, is_integer=True)},
    ),
}
# These score every history alike, so their walk is unused. scoring/baselines.py computes the scores.
POPULARITY_DEFINITIONS = {
    "popular": MethodDefinition("The items with most users", Walk),
    "trending": MethodDefinition("The items with most recent users", Walk, bounds={"days": Bounds(0.01, MAX_DAYS)}),
}


def register_expertise(name: str, measure: ExpertiseMeasure) -> None:
    """Register an expertise measure, and the ExTrA method `md<name>` that uses it.

    Args:
        name: Lower-case letters, digits and underscores.
        measure: Takes `Interactions`, and returns a finite number of 0 or more for each user, in the order of `users`.

    Example:
        >>> graphrec.register_expertise("quiet", lambda data: 1 / (1 + data.user_degree))
        >>> str(graphrec.recommend_all("orders.csv", "mdquiet").method)
        'mdquiet:lambda=0.7'
    """
    _validate_name(name, is_registered=name in EXPERTISE_MEASURES or f"md{name}" in DEFINITIONS)

    def compute_validated_expertise(data: Interactions) -> Floats:
        values = np.asarray(measure(data), dtype=float)
        if values.shape == (len(data.users),):
            values = np.where(data.user_degree > 0, values, 0.0)  # a split can leave a user without edges
            if np.isfinite(values).all() and (values >= 0).all():
                return values
        raise InputError(f"The expertise measure {name!r} must return one finite, non-negative number per user.")

    EXPERTISE_MEASURES[name] = compute_validated_expertise
    DEFINITIONS[f"md{name}"] = define_extra_method(name)


def register_method(name: str, walk: Walk, defaults: Mapping[str, float] | None = None, title: str = "") -> None:
    """Register a method, which then works on matrices, in Cypher, in `verify` and in `tune`.

    Args:
        name: Lower-case letters, digits and underscores.
        walk: The method's weights.
        defaults: A value for each `Parameter` in the walk.
        title: The title that `graphrec methods` prints. The default is the name.

    Example:
        >>> from graphrec import Parameter, Walk, Weight
        >>> walk = Walk(relay=Weight(-1), target=Weight(-Parameter("damping")))
        >>> graphrec.register_method("damped", walk, {"damping": 0.3})
        >>> str(graphrec.recommend_all("orders.csv", "damped").method)
        'damped:damping=0.3'
    """
    _validate_name(name, is_registered=name in DEFINITIONS or name in ALIASES)
    parameters = {power.name for power in (*walk.exponents, walk.second_round) if isinstance(power, Parameter)}
    for parameter in parameters:
        _validate_name(parameter, is_registered=parameter in _COMMON_PARAMETERS)
    if parameters != set(defaults or ()):
        raise InputError(f"The defaults of {name!r} must name exactly its parameters: {sorted(parameters)}.")
    if walk.expertise is None and any(weight.expertise for weight in (walk.source, walk.relay, walk.target)):
        raise InputError(f"The weights of {name!r} use expertise. Name the measure, as in Walk(expertise='sim2').")
    if walk.expertise and walk.expertise not in EXPERTISE_MEASURES:
        raise build_unknown_name_error("expertise", walk.expertise, EXPERTISE_MEASURES)
    DEFINITIONS[name] = define_method(" ".join(title.split()) or name, walk, defaults)


@cache
def load_plugins() -> None:
    """Load each entry point in the group `graphrec.plugins`: a module that registers, or a function that does."""

    for entry in entry_points(group="graphrec.plugins"):
        try:
            if callable(plugin := entry.load()):
                plugin()
        except Exception as error:
            raise InputError(f"The plugin {entry.value} failed: {error!r}. Fix or uninstall it.") from error


def _validate_name(name: str, is_registered: bool) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise InputError(f"Invalid name {name!r}. Start with a letter, and use only a-z, 0-9 and underscores.")
    if is_registered or name in _RESERVED_NAMES:
        raise InputError(f"The name {name!r} is reserved or already registered. Choose another.")
