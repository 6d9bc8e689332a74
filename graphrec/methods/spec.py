"""Method specs: the `name:key=value,…` syntax, parameter sweeps, and the parsed `Method`."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import product
from math import prod

from graphrec.errors import InputError, build_unknown_name_error
from graphrec.methods.registry import ALIASES, DEFINITIONS, POPULARITY_DEFINITIONS, MethodDefinition, load_plugins
from graphrec.methods.spectral import FrequencyResponse
from graphrec.methods.temporal import DEFAULT_TIME_SCALE, TIME_DEFAULTS, TIME_KEY, TIME_OFF, TIME_SCALES
from graphrec.methods.weights import Walk, evaluate_exponent

MIN_CUTOFF = 0.0001
MIN_SPECTRAL_CANDIDATES = 300
MAX_SWEEP_SIZE = 5_000


@dataclass(frozen=True)
class Method:
    """A method with its parameters set. `values` and `choices` have the temporal settings only if time is enabled."""

    name: str
    values: Mapping[str, float]
    choices: Mapping[str, str]

    @property
    def definition(self) -> MethodDefinition:
        return POPULARITY_DEFINITIONS[self.name] if self.is_popularity_based else DEFINITIONS[self.name]

    @property
    def walk(self) -> Walk:
        return self.definition.build_walk(**{key: self.choices[key] for key in self.definition.choices})

    @property
    def is_popularity_based(self) -> bool:
        """Whether every history gets the same scores."""
        return self.name in POPULARITY_DEFINITIONS

    @property
    def is_item_item(self) -> bool:
        """Whether the scores are sums of rows of a truncated item-item similarity matrix."""
        return "neighbors" in self.values

    @property
    def time_scale(self) -> str | None:
        """The key in `TIME_SCALES`, or None if time is disabled."""
        return self.choices.get(TIME_KEY)

    @property
    def is_time_aware(self) -> bool:
        return self.time_scale is not None or self.name == "trending"

    @property
    def has_live_query(self) -> bool:
        return not (self.is_popularity_based or self.is_item_item or self.walk.shape)

    @property
    def non_default_choices(self) -> dict[str, str]:
        defaults = {key: choice.default for key, choice in self.definition.choices.items()}
        return {key: value for key, value in self.choices.items() if value != defaults.get(key)}

    @property
    def round_count(self) -> int:
        if self.is_item_item:
            return 1
        if self.walk.shape:
            return int(self.values["order"])
        return 2 if self.walk.second_round else 1

    @property
    def half_life(self) -> float:
        """The half-life of history items, in days; 0 if their weights do not decay."""
        return self.values.get("age", 0)

    @property
    def frequency_response(self) -> FrequencyResponse:
        values = self.values
        return FrequencyResponse(self.choices["shape"], values["cutoff"], values["steepness"], values["fade"])

    @property
    def candidate_count(self) -> int:
        """The number of entries computed per item-item row, of which the top `neighbors` are kept."""
        neighbors = int(self.values["neighbors"])
        return max(neighbors, MIN_SPECTRAL_CANDIDATES) if self.walk.shape else neighbors

    @property
    def weights_key(self) -> Hashable:
        """A key that is equal for methods with the same source, relay and target weights."""
        walk = self.walk
        return tuple(evaluate_exponent(power, self.values) for power in walk.exponents), walk.expertise, walk.conserving

    @property
    def basis_key(self) -> Hashable:
        """A key that is equal for methods that share their diffusion rounds, or sparsity pattern and eigenvectors."""
        if self.is_popularity_based:
            return str(self)
        if self.is_item_item:
            momentum = self.time_scale, self.values.get("momentum"), self.values.get("prior")
            return "item_item", self.weights_key, self.candidate_count, self.values.get("rank"), momentum
        return self.weights_key, self.round_count, self.values["pre"] if self.walk.shape else None, self.half_life

    def require_live(self) -> None:
        if self.has_live_query:
            return
        if self.is_popularity_based:
            reason = "it ranks every item of the graph"
        elif self.is_item_item:
            reason = "its item-item matrix is built from the entire graph"
        else:
            reason = f"each of its {self.round_count} rounds traverses the entire graph"
        raise InputError(
            t"{self.name} cannot run live: {reason}. Use --via scipy, or `graphrec publish` it and use --via stored "
            t"or neighbors."
        )

    def with_settings(self, **settings: float | str) -> Method:
        """Return a copy with `settings` added or replaced, validated as in `parse_method`."""
        current = split_settings(str(self))[1]
        if settings.get(TIME_KEY) == TIME_OFF:
            current = {key: value for key, value in current.items() if key not in TIME_DEFAULTS}
        return _build_method(self.name, current | {key: str(value) for key, value in settings.items()})

    def __str__(self) -> str:
        unused_keys = ["lambda"] if self.walk.shape and not self.walk.expertise else []
        settings = [f"{key}={value}" for key, value in self.non_default_choices.items()]
        settings += [f"{key}={value:.12g}" for key, value in self.values.items() if key not in unused_keys]
        return f"{self.name}:{','.join(settings)}" if settings else self.name


def split_settings(text: str) -> tuple[str, dict[str, str]]:
    name, _, settings_text = text.lower().replace("−", "-").partition(":")
    settings: dict[str, str] = {}
    for setting in filter(str.strip, settings_text.split(",")):
        key, separator, value = (part.strip() for part in setting.partition("="))
        if not separator or key in settings:
            raise InputError(f"Cannot parse {setting!r} in {text!r}. Write name:key=value,key=value, each key once.")
        settings[key] = value
    return name.strip(), settings


def parse_method(text: str | Method) -> Method:
    """Parse a spec such as `sed:epsilon=-0.55,alpha=-0.85`. Parameters that `text` omits get their defaults."""
    if isinstance(text, Method):
        return text
    if not isinstance(text, str):
        raise InputError(f"`method` must be a string such as 'sed'; got {text!r:.60}. For the list length, write k=5.")
    name, settings = split_settings(text)
    return _build_method(ALIASES.get(name, name), settings)


def _build_method(name: str, settings: Mapping[str, str]) -> Method:
    definition = _get_definition(name, settings)
    values = {key: float(value) for key, value in definition.defaults.items()}
    choices = {key: choice.default for key, choice in definition.choices.items()}
    options = {key: choice.get_options() for key, choice in definition.choices.items()}
    numeric_keys = [*values, *definition.optional_parameters]
    if name not in POPULARITY_DEFINITIONS:
        walk = definition.build_walk(**choices)
        if not walk.shape and not walk.second_round:
            numeric_keys.append("neighbors")
        options[TIME_KEY] = [TIME_OFF, *TIME_SCALES]
        numeric_keys += TIME_DEFAULTS
    for key, text in settings.items():
        if key in numeric_keys:
            values[key] = definition.get_bounds(key).parse_value(key, text)
        elif key in options:
            if text not in options[key]:
                raise build_unknown_name_error(key, text, options[key])
            choices[key] = text
        elif key == "neighbors" and name not in POPULARITY_DEFINITIONS:
            raise InputError(f"neighbors requires a one-round method, and {name} has more. Use spectral or rp3beta.")
        else:
            raise build_unknown_name_error(f"{name} parameter", key, [*numeric_keys, *options])
    if scale := _resolve_time_scale(choices.pop(TIME_KEY, None), [key for key in TIME_DEFAULTS if key in settings]):
        choices[TIME_KEY], values = scale, TIME_DEFAULTS | values
    method = Method(name, {key: values[key] for key in numeric_keys if key in values}, choices)
    if method.walk.shape:
        _validate_filter(method)
    return method


def _get_definition(name: str, settings: Mapping[str, str]) -> MethodDefinition:
    if name == "random":
        raise InputError("random is a baseline for `evaluate`. Name a diffusion, popular or trending.")
    if name in POPULARITY_DEFINITIONS:
        return POPULARITY_DEFINITIONS[name]
    if name not in DEFINITIONS or "expertise" in settings:
        load_plugins()
    if name not in DEFINITIONS:
        raise build_unknown_name_error("method", name, [*DEFINITIONS, *POPULARITY_DEFINITIONS])
    return DEFINITIONS[name]


def _resolve_time_scale(choice: str | None, time_keys: list[str]) -> str | None:
    """Return the time scale implied by the `time` setting, `choice`, and the temporal parameters set, `time_keys`."""
    if choice is None:
        return DEFAULT_TIME_SCALE if time_keys else None
    if choice == TIME_OFF and time_keys:
        raise InputError(f"With time=off, {' and '.join(time_keys)} would have no effect. Remove one or the other.")
    return None if choice == TIME_OFF else choice


def _validate_filter(method: Method) -> None:
    values = method.values
    if values["cutoff"] < MIN_CUTOFF or values["steepness"] <= 0:
        actual = f"cutoff={values['cutoff']:g},steepness={values['steepness']:g}"
        raise InputError(f"cutoff must be at least {MIN_CUTOFF} and steepness above 0; got {actual}.")
    if values["lambda"] and not method.walk.expertise:
        raise InputError("lambda is the exponent of the expertise, which is not set. Set it, as in expertise=sim2.")


def iter_live_variants() -> Iterator[Method]:
    """Yield every combination of choices that has a live query, with default values and time disabled."""
    load_plugins()
    for name, definition in DEFINITIONS.items():
        for combination in product(*(choice.get_options() for choice in definition.choices.values())):
            method = Method(name, parse_method(name).values, dict(zip(definition.choices, combination, strict=True)))
            if method.has_live_query:
                yield method


def describe_methods() -> Iterator[dict[str, str]]:
    """Yield a row for each method, with its defaults, weights and choices."""
    load_plugins()
    for method in map(parse_method, [*DEFINITIONS, *POPULARITY_DEFINITIONS]):
        row = {"method": str(method), "title": method.definition.title, "source": "", "relay": "", "target": ""}
        if not method.is_popularity_based:
            walk = method.walk
            row["source"], row["target"] = walk.source.formula("Z"), walk.target.formula("Z")
            row["relay"] = walk.relay.formula("e") + (" / sum of targets" if walk.conserving else "")
        choices = [f"{key}={'|'.join(choice.get_options())}" for key, choice in method.definition.choices.items()]
        yield row | {"choices": " ".join(choices)}


def expand_sweep(text: str) -> list[str]:
    """Return the specs in the Cartesian product of the ranges (`lambda=0.1:0.9:0.1`) and lists (`a=0/1`) in `text`."""
    name, settings = split_settings(text)
    values = {key: _expand_values(value) for key, value in settings.items()}
    if all(values[key] == [value] for key, value in settings.items()):
        return [text]
    if prod(map(len, values.values())) > MAX_SWEEP_SIZE:
        raise InputError(f"{text!r} expands to over {MAX_SWEEP_SIZE:,} settings. Use larger steps.")
    return [
        f"{name}:" + ",".join(f"{key}={value}" for key, value in zip(values, combination, strict=True))
        for combination in product(*values.values())
    ]


def _expand_values(text: str) -> list[str]:
    if ":" not in text:
        return text.split("/")
    try:
        first, last, step = map(Decimal, text.split(":"))
        if 0 <= (steps := (last - first) / step) < MAX_SWEEP_SIZE:
            return [f"{float(first + index * step):.12g}" for index in range(int(steps) + 1)]
    except ValueError, InvalidOperation, ZeroDivisionError:
        pass
    raise InputError(f"Cannot parse the range {text!r}. Write FIRST:LAST:STEP, such as 0.1:0.9:0.1.")
