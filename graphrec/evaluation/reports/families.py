"""Group the evaluated settings into families, each of which is plotted as one line in one color."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphrec.common.rows import Rows
from graphrec.evaluation.metrics import get_signed_value
from graphrec.evaluation.model_specs import CUSTOM_SCORER, RANDOM
from graphrec.evaluation.reports.plots import LineStyle, generate_styles
from graphrec.methods.spec import Method, parse_method

type Members = dict[str, Mapping[str, float]]  # each setting's parameters, by its label


@dataclass(frozen=True)
class MethodFamily:
    """Settings of one method that differ only in numeric parameters, whether or not they came from one sweep."""

    name: str
    style: LineStyle
    members: Members

    @property
    def varied_parameters(self) -> list[str]:
        return _find_varied_parameters(self.members)

    def select_rows(self, table: Rows) -> Rows:
        """Return the family's rows of `table`, with the varied parameters added as columns and sorted by them."""
        varied = self.varied_parameters
        member_rows = (row for row in table if row["method"] in self.members)
        rows = (row | {key: self.members[row["method"]][key] for key in varied} for row in member_rows)
        return Rows(sorted(rows, key=lambda row: [row[key] for key in varied]))

    def find_best_label(self, table: Rows, metric: str) -> str:
        return str(max(self.select_rows(table), key=lambda row: get_signed_value(row, metric))["method"])


def group_families(settings: Mapping[str, Any]) -> list[MethodFamily]:
    methods = parse_evaluated_methods(settings)
    by_signature: defaultdict[Hashable, Members] = defaultdict(dict)
    for label in settings["methods"]:
        if method := methods.get(label):
            by_signature[method.name, *method.choices.items(), *method.values][label] = method.values
        else:
            by_signature[label][label] = {}
    groups = [group for members in by_signature.values() for group in _merge_sweeps(members, settings["sweeps"])]
    short_names = [_format_name(group, methods, with_numbers=False) for group in groups]
    name_counts = Counter(short_names)
    names = [
        _format_name(group, methods, with_numbers=True) if name_counts[name] > 1 else name
        for group, name in zip(groups, short_names, strict=True)
    ]
    return list(map(MethodFamily, names, generate_styles(len(groups)), groups, strict=True))


def parse_evaluated_methods(settings: Mapping[str, Any]) -> dict[str, Method]:
    """Return the methods in `settings` by label, without the random baseline and custom scorers."""
    return {
        label: parse_method(text) for label, text in settings["methods"].items() if text not in (CUSTOM_SCORER, RANDOM)
    }


def _find_varied_parameters(members: Members) -> list[str]:
    settings = list(members.values())
    return [key for key in settings[0] if len({values[key] for values in settings}) > 1]


def _merge_sweeps(members: Members, sweeps: Mapping[str, str]) -> Sequence[Members]:
    """Group `members` by `sweeps`, then merge the groups that lie on one line or within one grid."""
    by_sweep: defaultdict[str, Members] = defaultdict(dict)
    for label, values in members.items():
        by_sweep[sweeps.get(label, label)][label] = values
    groups: list[Members] = []
    for sweep in sorted(by_sweep.values(), key=len, reverse=True):
        if (group := next((candidate for candidate in groups if _is_mergeable(sweep, candidate)), None)) is not None:
            group.update(sweep)
        else:
            groups.append(sweep)
    return groups


def _is_mergeable(sweep: Members, group: Members) -> bool:
    if len(_find_varied_parameters(group | sweep)) <= 1:
        return True
    group_pairs = {pair for values in group.values() for pair in values.items()}
    return all(pair in group_pairs for values in sweep.values() for pair in values.items())


def _format_name(group: Members, methods: Mapping[str, Method], with_numbers: bool) -> str:
    label, varied = next(iter(group)), _find_varied_parameters(group)
    if not varied:
        return " = ".join(group)
    method = methods[label]
    fixed = [f"{key}={value}" for key, value in method.non_default_choices.items()]
    if with_numbers:
        fixed += [f"{key}={value:g}" for key, value in method.values.items() if key not in varied]
    name = f"{method.name}:{','.join(fixed)}" if fixed else method.name
    return f"{name} by {' and '.join(varied)}"
