"""Parse what `evaluate` compares: methods, parameter sweeps, baselines and custom scorers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from graphrec.common.arguments import as_list
from graphrec.errors import InputError
from graphrec.methods.spec import Method, expand_sweep, parse_method
from graphrec.scoring.baselines import CustomScorer

type Algorithm = Method | CustomScorer | str  # the only string is RANDOM
type AlgorithmArgument = str | Method | CustomScorer  # a string is a method spec, a sweep or RANDOM
type MethodsArgument = AlgorithmArgument | Sequence[AlgorithmArgument] | Mapping[str, AlgorithmArgument]
RANDOM = "random"
CUSTOM_SCORER = "own scorer"  # the placeholder for a custom scorer in saved settings
_MAX_GROUP_SIZE = 24  # bounds memory: every member's ranking is kept until the group's pass ends


@dataclass(frozen=True)
class ModelSpec:
    label: str
    algorithm: Algorithm
    sweep: str | None = None  # the label of the sweep that it was expanded from

    @property
    def round_count(self) -> int:
        return self.algorithm.round_count if isinstance(self.algorithm, Method) else 1


def parse_model_specs(methods: MethodsArgument) -> list[ModelSpec]:
    """Parse `methods`: a string or a scorer, a list of them, or a dict of them by label."""
    arguments = methods.items() if isinstance(methods, Mapping) else [(None, value) for value in as_list(methods)]
    specs: dict[str, ModelSpec] = {}
    for label, value in arguments:
        for spec in _expand_argument(label, value):
            if specs.setdefault(spec.label, spec).algorithm != spec.algorithm:
                raise InputError(f"Two methods have the label {spec.label!r}. Pass a dict that labels each one.")
    if not specs:
        raise InputError("`methods` is empty, so there is nothing to evaluate. Name a method.")
    return list(specs.values())


def _expand_argument(label: str | None, argument: AlgorithmArgument) -> list[ModelSpec]:
    if callable(argument):
        return [ModelSpec(label or str(getattr(argument, "__name__", type(argument).__name__)), argument)]
    text = str(argument)
    if text.lower() == RANDOM:
        return [ModelSpec(label or text, RANDOM)]
    settings = expand_sweep(text)
    if len(settings) == 1:
        return [ModelSpec(label or text, parse_method(settings[0]))]
    return [ModelSpec(setting, parse_method(setting), label or text) for setting in settings]


def group_specs_by_basis(specs: Sequence[ModelSpec]) -> list[list[ModelSpec]]:
    """Partition `specs` into groups that one pass over the users can score."""
    return _group_in_chunks(
        specs, lambda spec: spec.algorithm.basis_key if isinstance(spec.algorithm, Method) else spec.label
    )


def group_methods_by_basis(methods: Sequence[Method]) -> list[list[Method]]:
    """Partition `methods` like `group_specs_by_basis`. Groups are ordered by their first member."""
    return _group_in_chunks(methods, lambda method: method.basis_key)


def _group_in_chunks[Member](members: Sequence[Member], key: Callable[[Member], Hashable]) -> list[list[Member]]:
    groups: dict[Hashable, list[Member]] = {}
    for member in members:
        groups.setdefault(key(member), []).append(member)
    step = _MAX_GROUP_SIZE
    return [group[start : start + step] for group in groups.values() for start in range(0, len(group), step)]
