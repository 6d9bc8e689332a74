"""Render Cypher from the templates beside this file."""

import re
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from graphrec.common.arguments import MAX_ID_LENGTH
from graphrec.data.timestamps import CLOCK_TOLERANCE, DAY, EPOCH_UNITS
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.methods.spec import Method, iter_live_variants, parse_method
from graphrec.methods.weights import format_exponent
from graphrec.scoring.query import HINT_WEIGHT, MAX_HALF_LIVES
from graphrec.storage.schema import Schema

ENTRY_RADIX = 100_000_000  # a published entry is a score in units times this, plus an item's index
CHECKSUM_MULTIPLIER, CHECKSUM_MODULUS = 1_000_003, 2_147_483_647  # for the checksum of a stored list
TOMBSTONE_ALPHABET = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.@+:# "
ERROR_PREFIX = "graphrec: "  # starts the message of a query that rejects its parameters
MAX_EXACT_FLOAT = 2**53

# Bounds on the work of a query on a published model.
MAX_SEEN_ITEMS = 5000  # held in a list for one user; beyond it, each candidate's edge is looked up
MAX_HISTORY_ITEMS = 400  # whose neighbors are read
MAX_NEIGHBOR_ENTRIES = 8000  # summed for one history, divided among its items
EXTRA_CANDIDATES = 100  # beyond K, to replace items that are seen or deleted
MAX_FILTERED_CANDIDATES = 2000
FILTER_BATCH_SIZE = 30  # candidates beyond K in each lookup of a filtered query
FALLBACK_PAGE_SIZE = 1000  # items on one stored node; a query reads only the pages that it needs
FALLBACK_BATCH_SIZES = {False: 25, True: 100}  # items per lookup, keyed by `filtered`; each divides the page size

# The queries for Neo4j Browser, and the subjects that each takes.
VIEWS: dict[str, tuple[str, ...]] = {
    "history": ("user",),
    "list": ("user",),
    "paths": ("user", "item"),
    "trending": (),
    "attributes": ("item",),
    "neighborhood": ("user",),
    "experts": ("item",),
    "long_tail": (),
    "disagreement": ("user",),
    "health": (),
}
MAX_VIEW_ROWS = 8  # of a history or an explanation
VIEW_LIST_LENGTH = 10
MAX_VIEW_PATHS = 4  # with more, the Browser shrinks the titles until they cannot be read

_TEMPLATE_CONSTANTS = {name: value for name, value in globals().items() if name.isupper()} | {
    "DAY": DAY,
    "HINT_WEIGHT": HINT_WEIGHT,
    "MAX_HALF_LIVES": MAX_HALF_LIVES,
    "CLOCK_TOLERANCE": CLOCK_TOLERANCE,
    "MAX_ID_LENGTH": MAX_ID_LENGTH,
    "TIME_UNITS": EPOCH_UNITS,
}


def quote_identifier(name: str) -> str:
    """Return a label, type or property `name` as a Cypher identifier."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        return name
    # Cypher expands \u0060 to a backtick before it parses, so a backslash has to be escaped as well.
    return "`" + name.replace("\\", "\\u005C").replace("`", "``") + "`"


@cache
def _create_environment(schema: Schema) -> Environment:
    environment = Environment(
        loader=PackageLoader("graphrec.storage"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters.update(quote=quote_identifier, format_exponent=format_exponent)
    environment.globals.update(
        schema=schema,
        **_TEMPLATE_CONSTANTS,
        User=quote_identifier(schema.user),
        Item=quote_identifier(schema.item),
        stored_name=schema.get_property_name,
        stored_property=lambda name: quote_identifier(schema.get_property_name(name)),
    )
    environment.globals["arguments"] = environment.get_template("macros/arguments.j2").module
    environment.globals["graph"] = environment.get_template("macros/graph.j2").module
    return environment


@lru_cache(maxsize=512)
def render_template(schema: Schema, name: str, **context: Hashable) -> str:
    return _create_environment(schema).get_template(f"{name}.cypher.j2").render(**context)


def render_live_query(schema: Schema, method: Method, name: str = "recommend", filtered: bool = False) -> str:
    """Render the live query `name` for `method`. Its parameter values are not in the text, so it is planned once."""
    method.require_live()
    defaults = parse_method(f"{method.name}:time=usual" if method.time_scale else method.name).values
    heading = method.definition.title, tuple((key, f"{value:g}") for key, value in defaults.items())
    return render_template(
        schema, f"live/{name}", walk=method.walk, heading=heading, filtered=filtered, timed=bool(method.time_scale)
    )


def render_view_query(
    schema: Schema, view: str, table: bool, nodes: tuple[tuple[str, str], ...] = (), **context: Hashable
) -> str:
    """Render `view` as a table or a graph. `nodes` gives the element ids of its subjects, instead of parameters."""
    walks = tuple((name, parse_method(name).walk) for name in ("md", "mdsim2"))
    return render_template(schema, f"inspect/{view}", table=table, nodes=nodes, walks=walks, **context)


def render_browser_style(schema: Schema) -> str:
    return _create_environment(schema).get_template("inspect/style.grass.j2").render()


def render_app_queries(schema: Schema, all_variants: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the path and text of every query for apps and for Neo4j Browser.

    A variant is a method with a choice other than its default, such as ExTrA in its `printed` form.
    """
    for method in iter_live_variants():
        if method.non_default_choices and not all_variants:
            continue
        file_name = "_".join([method.name, *method.non_default_choices.values()]) + ".cypher"
        yield f"live/{file_name}", render_live_query(schema, method)
        yield f"live/filtered/{file_name}", render_live_query(schema, method, filtered=True)
        yield f"live/explain/{file_name}", render_live_query(schema, method, "explain")
        if all_variants or method.name == "diffusion":
            timed = method.with_settings(time="usual")
            yield f"live/timed/{file_name}", render_live_query(schema, timed, filtered=True)
    for widget in ("recommend", "stored", "neighbors", "similar", "basket", "unseen", "again", "arrivals"):
        yield f"serve/{widget}.cypher", render_template(schema, f"serve/{widget}", filtered=False, named=False)
        yield f"serve/filtered/{widget}.cypher", render_template(schema, f"serve/{widget}", filtered=True, named=True)
    for view in VIEWS:
        if view != "attributes" or not schema.is_attached:
            yield f"inspect/{view}.cypher", render_view_query(schema, view, table=False)
            yield f"inspect/tables/{view}.cypher", render_view_query(schema, view, table=True)
    yield "inspect/style.grass", render_browser_style(schema)
    yield "serve/explain.cypher", render_template(schema, "serve/explain", named=False)
    yield "serve/filtered/explain.cypher", render_template(schema, "serve/explain", named=True)
    yield "serve/rerank.cypher", render_template(schema, "serve/rerank")
    for name in ["erase"] if schema.is_attached else ["erase", "record", "record_event", "hint", "reject", "remove"]:
        yield f"write/{name}.cypher", render_template(schema, f"write/{name}")


def list_app_properties(schema: Schema) -> list[str]:
    """Return the property names that apps' queries read. Registering them prevents the server's unknown-key warning."""
    names = ["paused_from", "properties", "text_properties", "min_rating", "rising"]  # metadata
    names += ["version", "number", "now", "window", "age", "restart_per_source", "restart_constant"]  # model versions
    names += ["whole_history", "fallback_pages", "serves", "name", "again", "repeat_power", "repeat_age"]
    names += ["cap_properties", "cap_limits", "new_share"]
    names += ["unit", "entries", "item", "items", "history", "edges", "writes", "newest", "starts"]  # stored lists
    names += ["mass", "restarted", "new_entries", "new_unit", "barred", "fallback"]
    names += [] if schema.is_attached else ["count", "last_time", "recorded"]  # edges
    node_values = ["degree", "writes", "trend_usual"]
    node_values += [f"expertise_{infix}{measure}" for measure in EXPERTISE_MEASURES for infix in ("", "mass_")]
    return [*names, *map(schema.get_property_name, node_values), schema.title, schema.rating, schema.time]


def write_app_queries(schema: Schema, output_directory: Path, all_variants: bool = True) -> list[Path]:
    paths = []
    for name, text in render_app_queries(schema, all_variants):
        path = output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        paths.append(path)
    return paths
