"""`evaluate`: score methods on train/test splits."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from graphrec.common.arguments import as_list, check_k, check_seed
from graphrec.common.progress import show_progress
from graphrec.data.interactions import Interactions
from graphrec.data.splits import Split
from graphrec.errors import InputError, refuse_options
from graphrec.evaluation.collector import ResultCollector
from graphrec.evaluation.metrics import METRICS, parse_metric_names
from graphrec.evaluation.model_specs import (
    CUSTOM_SCORER,
    MethodsArgument,
    ModelSpec,
    group_specs_by_basis,
    parse_model_specs,
)
from graphrec.evaluation.prepared_split import PreparedSplit, filter_supported_metrics, require_repeats_in_split
from graphrec.evaluation.results import Evaluation
from graphrec.evaluation.splits import (
    ExplicitSplit,
    SplitDefaults,
    SplitOptions,
    SplitPlan,
    load_splits,
    parse_explicit_splits,
    plan_explicit_split,
    plan_explicit_splits,
    plan_splits,
    save_split,
)
from graphrec.io.options import ReadOptions, check_options, reject_unused_item_file
from graphrec.io.readers import EdgeSource, read, read_sources
from graphrec.io.writers import check_no_overwrite, collect_input_paths, list_split_files
from graphrec.methods.registry import DEFAULT_METHOD, DEFAULT_TEMPORAL_METHOD
from graphrec.options import merge_rule_keywords, parse_rules
from graphrec.pipeline.rules import Rules
from graphrec.scoring.batch import BatchJob, run_batches
from graphrec.scoring.scorers import Scorer

CURVE_KS = (5, 10, 20, 30, 40, 50, 75, 100)


def evaluate(
    data: EdgeSource | None = None,
    methods: MethodsArgument | None = None,
    *,
    k: int | Sequence[int] = 20,
    metrics: str | Sequence[str] | None = None,
    test: EdgeSource | None = None,
    split: str | ExplicitSplit | Iterable[ExplicitSplit] | None = None,
    train_share: float | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    at: str | date | float | None = None,
    window: str | timedelta | None = None,
    windows: int | None = None,
    seed: int | None = None,
    fallback: bool = True,
    baseline: str | None = None,
    analyses: bool = False,
    sample_users: int | None = None,
    save_splits: str | Path | None = None,
    rules: Mapping[str, Any] | None = None,
    again: bool | None = None,
    cap: Mapping[str, int] | Iterable[str] | str | None = None,
    attributes: Iterable[str] | str | None = None,
    new_share: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Evaluation:
    """Compare methods on held-out edges, using the lists that an app would be served.

    Args:
        data: Anything that `read` takes, or a directory of saved splits. Unused if `split` has the data.
        methods: One or many, or a dict that labels them. Each is a method, a sweep, a baseline such as "popular", or
            a scorer: a function that takes the training `Interactions` and returns a function from user indices to
            an array of users × items. By default, the baselines and a few standard methods.
        k: One or more list lengths.
        metrics: Such as "recall,ndcg"; all of them by default.
        test: Test edges, instead of a split.
        split: "next", "random", "kfold", "time" or "last", or a list of (train, test) pairs of anything that `read`
            takes. By default it follows from the other options. With none, it is "next" on timestamped data, and
            "trending" is evaluated too.
        train_share: The share of the edges to train on; 0.8 by default.
        repeats: The number of random splits to average.
        folds: The number of folds of a kfold split; 10 by default.
        at: The cutoff of a "time" split, such as "2026-09-01".
        window: The length of each window of a "next" split; "7d" by default.
        windows: The number of those windows; 4 by default.
        seed: The seed of every random choice; 0 by default.
        fallback: Fill short lists and those of unknown users, as a published model does. The papers do not.
        baseline: The method that every other is compared with, in paired tests over users.
        analyses: Add the breakdown tables that a full report plots.
        sample_users: Estimate from a sample of this many users, with confidence intervals.
        save_splits: A directory to save the splits in, which can be passed as `data` later.
        rules: The rules of `Graph.publish`, which determine the items that may be recommended.
        again: Also recommend history items, and count repeats as hits. This and the next three are rules too.
        cap: The maximum number of items per list that may share a property value, such as `{"category": 2}`.
        attributes: The item properties used to score cold-start items, which have no edge.
        new_share: The share of a list reserved for cold-start items; 0.1 by default.
        threads: The number of scoring threads; one per core by default.
        scheduler: The address of a Dask cluster to score on.
        **reading: How to read `data` and `test`, as for `read`.

    Returns:
        An `Evaluation`, which iterates over a row for each method and K.

    Example:
        >>> result = graphrec.evaluate("orders.csv", ["md", "popular"], k=10, metrics="recall,ndcg", repeats=2)
        >>> result.summary.columns
        ['method', 'k', 'recall', 'recall_sd', 'ndcg', 'ndcg_sd']
    """
    ks, metric_names = list(dict.fromkeys(map(check_k, as_list(k)))), parse_metric_names(metrics)
    specs = [] if methods is None else parse_model_specs(methods)
    rules = merge_rule_keywords(rules, again=again, cap=cap, attributes=attributes, new_share=new_share)
    parsed_rules = parse_rules(rules)
    metric_names = filter_supported_metrics(metric_names, parsed_rules, were_named=bool(metrics))
    check_options(reading)
    has_custom_scorer = any(callable(spec.algorithm) for spec in specs)
    reject_unused_item_file(reading, uses_properties=parsed_rules.uses_item_data or has_custom_scorer)
    kind, explicit_splits = (split, []) if isinstance(split, str | None) else (None, parse_explicit_splits(split))
    split_sources = [source for pair in explicit_splits if isinstance(pair, tuple) for source in pair]
    inputs = collect_input_paths(data, test, *split_sources, read_options=reading, rules=rules)
    if save_splits:
        check_no_overwrite(inputs, list_split_files(Path(save_splits).expanduser()))
    options = SplitOptions(kind, train_share, repeats, folds, at, window, windows)
    plan = _resolve_split_plan(data, test, explicit_splits, options, parsed_rules, seed, reading)
    require_repeats_in_split(parsed_rules, plan.is_random)
    splits, split_count = iter(plan.splits), plan.split_count
    first_split = next(splits)
    specs = specs or parse_model_specs(_get_default_methods(first_split.train.now is not None and not plan.is_random))
    if baseline and all(spec.label != baseline for spec in specs):
        specs = parse_model_specs(baseline)[:1] + specs
    if plan.is_temporal_by_default and all(spec.label != "trending" for spec in specs):
        specs += parse_model_specs("trending")
    if not plan.is_random and sample_users is None and all(spec.algorithm != "random" for spec in specs):
        refuse_options("This split and these methods are deterministic", seed=seed)
    seed = check_seed(seed)
    settings = {
        "data": str(data) if isinstance(data, str | os.PathLike) else type(data).__name__,
        **_summarize_data(plan.data, first_split),
        "split": plan.description,
        "fallback": fallback,
        "seed": seed,
        "k": ks,
        "metrics": metric_names,
        "methods": {spec.label: CUSTOM_SCORER if callable(spec.algorithm) else str(spec.algorithm) for spec in specs},
        "sweeps": {spec.label: spec.sweep for spec in specs if spec.sweep},
        "options": {
            name: str(value)[:200]
            for name, value in {**reading, **(rules or {}), "sample_users": sample_users}.items()
            if value is not None
        },
    }
    all_ks = sorted({*ks, *CURVE_KS}) if analyses else ks
    needs_ranks = analyses or any(METRICS[name].is_rank_based for name in metric_names)
    collector = ResultCollector(ks, metric_names, analyses, has_intervals=sample_users is not None)
    groups = group_specs_by_basis(specs)
    round_count = (split_count or 1) * sum(spec.round_count for spec in specs) * len(all_ks)

    def generate_jobs() -> Iterator[BatchJob[tuple[PreparedSplit, list[ModelSpec], list[Scorer]]]]:
        for number, current_split in enumerate(chain([first_split], splits), 1):
            if save_splits:
                saved = current_split.with_repeats() if parsed_rules.again else current_split
                save_split(saved, Path(save_splits).expanduser(), number)
            prepared = PreparedSplit(
                current_split,
                parsed_rules,
                all_ks,
                ranks=needs_ranks,
                sample=sample_users,
                seed=seed + number - 1,
                rounds=round_count,
                threads=threads,
                fallback=fallback,
            )
            for group in groups:
                scorers = prepared.ranker.fit_scorers([spec.algorithm for spec in group])
                yield (prepared, group, scorers), prepared.ranker.batch, scorers, None

    with show_progress("Evaluating", split_count and split_count * len(specs)) as advance:
        for (prepared, group, scorers), raw_rankings in run_batches(generate_jobs(), scheduler):
            if group is groups[0]:
                collector.begin_split(prepared)
            rankings = prepared.ranker.build_lists([spec.algorithm for spec in group], scorers, raw_rankings)
            for spec, ranking in zip(group, rankings, strict=True):
                collector.add_ranking(prepared, spec.label, ranking)
                advance(1)
    result = collector.build_evaluation(settings)
    result.inputs = inputs
    if baseline:
        result.settings["baseline"] = baseline
        result.tables["comparisons"] = result.compare(baseline)
    return result


def _resolve_split_plan(
    data: EdgeSource | None,
    test: EdgeSource | None,
    explicit_splits: Sequence[ExplicitSplit],
    options: SplitOptions,
    rules: Rules,
    seed: int | None,
    reading: ReadOptions,
) -> SplitPlan:
    if explicit_splits:
        unused_reading = reading if all(isinstance(split, Split) for split in explicit_splits) else {}
        refuse_options("The splits are passed explicitly", test=test, **vars(options), **unused_reading)
        return plan_explicit_splits(explicit_splits, rules, reading)
    if data is None:
        raise InputError("`data` is missing. Pass a file or a DataFrame, or (train, test) pairs as `split`.")
    if isinstance(data, str | os.PathLike) and Path(data).is_dir():
        edge_options = {name: value for name, value in reading.items() if name != "items"}
        refuse_options("The splits are loaded from a directory", test=test, **vars(options), **edge_options)
        return SplitPlan("given", "saved", None, load_splits(Path(data), reading.get("items")))
    if test is not None:
        refuse_options(t"--test already defines the split", **vars(options))
        train, holdout = read_sources([data, test], rules.properties, reading)
        return plan_explicit_split(train, holdout, "test", rules.again)
    edges = read(data, rules.properties, **reading)
    return plan_splits(edges, options, SplitDefaults(), check_seed(seed), seed is not None)


def _get_default_methods(is_temporal: bool) -> list[str]:
    if is_temporal:
        return ["popular", "trending", "md", DEFAULT_METHOD, DEFAULT_TEMPORAL_METHOD]
    return ["popular", "md", DEFAULT_METHOD]


def _summarize_data(data: Interactions | None, first_split: Split) -> dict[str, Any]:
    """Return the checksum and counts of `data`, or of `first_split` if `data` is None."""
    if data is not None:
        return {"checksum": data.checksum} | data.get_counts()
    edge_count = len(first_split.train) + len(first_split.test)
    return {"checksum": first_split.compute_checksum()} | first_split.train.get_counts() | {"edges": edge_count}
