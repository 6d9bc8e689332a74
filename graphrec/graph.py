"""The Python interface to a graph in Neo4j."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace as with_changes
from datetime import datetime
from pathlib import Path
from typing import Any, Self, Unpack, cast

import neo4j
lazy import networkx as nx

from graphrec.common.arguments import as_list, check_k
from graphrec.common.rows import Rows
from graphrec.data.id_index import Id, normalize_id, normalize_ids
from graphrec.data.interactions import EDGE_VALUES, Interactions
from graphrec.errors import GraphrecError, InputError, format_option
from graphrec.io.options import ReadOptions
from graphrec.io.writers import write_rows
from graphrec.jobs import attach, events, load, publish, refresh, update, verify
from graphrec.jobs.attach import Inspection
from graphrec.jobs.health import Status, get_status
from graphrec.jobs.job import Counts, record_failure, require_disk_space, resume_abandoned_writes, run_job
from graphrec.jobs.load import LoadResult
from graphrec.jobs.update import UpdateResult
from graphrec.jobs.verify import Verification
from graphrec.methods.registry import DEFAULT_METHOD
from graphrec.methods.spec import Method, parse_method
from graphrec.options import IdsOption, WhereOption, merge_rule_keywords, parse_list_options, parse_rules
from graphrec.server.address import Address
from graphrec.server.managed import ManagedServer
from graphrec.serving import attribution, browser, list_export, paths, published
from graphrec.serving.explanation import Explanation
from graphrec.serving.request import ServingRequest
from graphrec.storage import metadata, model_store, ownership
from graphrec.storage.client import AccessMode, Client
from graphrec.storage.export import export_interactions, export_to_file
from graphrec.storage.model_store import DEFAULT_NAME, ModelSummary
from graphrec.storage.queries import write_app_queries
from graphrec.storage.schema import Schema
lazy from graphrec.data.networkx import to_networkx
lazy from graphrec.evaluation.results import Evaluation
lazy from graphrec.evaluation.runner import evaluate
lazy from graphrec.io.readers import read_for_load

log = logging.getLogger(__name__)


def connect(
    uri: str | None = None,
    *,
    username: str = "neo4j",
    password: str | None = None,
    database: str | None = None,
    driver: neo4j.Driver | None = None,
    home: str | Path | None = None,
    schema: str | Path | Mapping[str, Any] | None = None,
) -> Graph:
    """Open a graph: through your own driver, at a URI, or on the managed server in a home directory.

    With none of these it is the server that NEO4J_URI names, or else the managed one, started on demand.

    Args:
        uri: The address of your server, such as "bolt://localhost:7687".
        username: For `uri`.
        password: For `uri`.
        database: The database's name, if it is not the server's default.
        driver: A `neo4j.Driver`, which stays yours to close.
        home: The directory of a managed server.
        schema: A mapping as for `Graph.attach`, to read someone's graph without writing anything to it.

    Returns:
        The open graph.

    Example:
        >>> with graphrec.connect() as opened:
        ...     opened.status()["state"]
        'ready'
    """
    if sum(target is not None for target in (driver, uri, home)) > 1:
        raise InputError("Pass only one of `driver`, `uri` and `home`.")
    if not uri and (password or username != "neo4j"):
        raise InputError("`username` and `password` need `uri`. Without it, set NEO4J_USERNAME and NEO4J_PASSWORD.")
    server = None
    address = None if home else Address.from_environment()
    if driver or uri:
        address = Address(uri or "your driver's address", username, password)
    elif address is None:
        server = ManagedServer(home)
        address = server.start()
    mapping = None if schema is None else Schema.from_mapping(schema)
    db = Client(with_changes(address, database=database or address.database), driver)
    try:
        stored = metadata.read_metadata(db)
        if mapping:
            db.use_schema(AccessMode.MAPPED, attach.inspect_graph(db, mapping).require_valid())
        elif stored:
            db.use_schema(stored.access, stored.mapping)
            resume_abandoned_writes(db, server, stored)
    except GraphrecError:
        db.close()
        raise
    return Graph(db, server)


class Graph:
    """A graph in Neo4j. Get one from `connect`. It is thread-safe."""

    def __init__(self, db: Client, server: ManagedServer | None = None) -> None:
        self.db = db
        self._server = server

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. A managed server keeps running, and a driver of yours stays open.

        Example:
            >>> graphrec.connect().close()
        """
        self.db.close()

    def load(self, source: Any = None, *, replace: bool = False, **options: Unpack[ReadOptions]) -> LoadResult:
        """Add edges to the graph, and then refresh it.

        Args:
            source: A file, DataFrame, matrix or NetworkX graph. Without one, `items` alone is loaded.
            replace: Delete the graph's edges and models first.
            **options: How to read it, as for `graphrec.read`.

        Returns:
            The graph's new totals, and the counts of skipped and merged input rows.

        Example:
            >>> graph.load("orders.csv", items="products.csv")["skipped"]
            0
        """
        start_time = time.time()
        return self._load_since(start_time, read_for_load(source, replace, **options), replace)

    def _load_since(self, start_time: float, data: Interactions, replace: bool, imported: bool = False) -> LoadResult:
        """Load `data`, which is already read. A replacement keeps the events that apps recorded since `start_time`."""
        if len(data):
            ownership.claim_database(self.db)
        ownership.require_owned(self.db)
        with run_job(self.db, self._server, needs_complete_graph=False) as job:
            write = load.finish_first_import if imported else load.load_interactions
            data = write(job, data, replace, start_time)
            return cast(LoadResult, metadata.read_counts(self.db) | data.get_row_counts())

    def refresh(self) -> Counts:
        """Write every node's degree and expertise.

        Returns:
            The graph's totals.

        Example:
            >>> sorted(graph.refresh())
            ['edges', 'items', 'users']
        """
        with run_job(self.db, self._server) as job:
            if metadata.require_graph(self.db).state is metadata.State.LOADING:
                log.warning("The last load was interrupted, so some of its edges may be missing. Run it again.")
            require_disk_space(self.db, self._server)
            refresh.refresh_properties(job.db)
            return cast(Counts, metadata.read_counts(self.db))

    def update(
        self,
        source: Any = None,
        *,
        replace: bool = False,
        allow_shrink: bool = False,
        force: bool = False,
        **options: Unpack[ReadOptions],
    ) -> UpdateResult:
        """Run the nightly job: load, refresh, verify, and publish every model again. If it fails, the old models serve.

        Args:
            source: New edges, or with `replace` all of them. It may be left out, or have no rows.
            replace: Also delete the loaded edges that `source` lacks.
            allow_shrink: With `replace`, accept a source that lacks many of the edges. It implies `force`.
            force: Skip the quality gate, which rejects a version that is far worse than the serving one.
            **options: How to read it, as for `graphrec.read`.

        Returns:
            The graph's totals, with a row for each model.

        Example:
            >>> [row["model"] for row in graph.update()["models"]]
            ['default']
        """
        data = update.read_update_input(source, replace, allow_shrink, options)
        if data is not None:
            ownership.require_owned(self.db)
        with run_job(self.db, self._server) as job, record_failure(job.db):
            return update.update_graph(job, data, replace, allow_shrink, force)

    def attach(
        self, config: str | Path | Mapping[str, Any] | None = None, *, check: bool = False, **mapping: Any
    ) -> Inspection:
        """Work on an existing graph, with its own labels.

        Args:
            config: A TOML file or a dict with the mapping.
            check: Only report what was found, and write nothing.
            **mapping: `user`, `item` and `edge`; optionally `hint`, `reject`,
                `through`, `through_edge`, `title`, `rating`, `time`,
                `min_rating`, `batch_size` and `pause`. These override `config`.

        Returns:
            The inspection report: counts, problems, warnings, and what graphrec would write.

        Example:
            >>> report = graph.attach(user="Customer.id", item="Product.sku", edge="BOUGHT", check=True)
            >>> report.problems[0].partition(" among")[0]
            "The graph has no 'Customer'"
        """
        inspection = attach.check_attachment(self.db, Schema.from_mapping(config, **mapping))
        if not check:
            attach.attach_graph(self.db, inspection)
        return inspection

    def detach(self) -> None:
        """Remove everything that graphrec added to an attached graph.

        Example:
            >>> if graph.status()["attached"]:
            ...     graph.detach()
        """
        attach.detach_graph(self.db, self._server)

    def write_queries(self, folder: str | Path) -> list[Path]:
        """Write the queries that apps send, for this graph's labels.

        Args:
            folder: The output directory.

        Returns:
            The files.

        Example:
            >>> "recommend.cypher" in [path.name for path in graph.write_queries("queries")]
            True
        """
        return write_app_queries(self.db.schema, Path(folder))

    def publish(
        self,
        method: str | Method | None = None,
        name: str = DEFAULT_NAME,
        *,
        depth: int | None = None,
        neighbors: int | None = None,
        rules: Mapping[str, Any] | None = None,
        again: bool | None = None,
        cap: Mapping[str, int] | Iterable[str] | str | None = None,
        attributes: Iterable[str] | str | None = None,
        new_share: float | None = None,
        clear_rules: bool = False,
        force: bool = False,
        threads: int | None = None,
        scheduler: str | None = None,
    ) -> ModelSummary:
        """Store each user's list and each item's neighbors as a new version of a model, and switch to it.

        Args:
            method: Such as "sed" or "trending". Without one, a method is chosen for the data, and logged.
            name: The model's name. The simple queries for apps read "default".
            depth: The length of each user's stored list; 100 by default.
            neighbors: How many neighbors of each item are stored; by default the method's own number, or 300.
            rules: Any of `exclude`, `allow`, `where`, `active_within` and `history_window`. A model keeps each
                rule until it is given again, and None clears one.
            again: Also recommend items that a user already has. This and the next three are rules too.
            cap: The maximum number of items per list with the same value of a property, such as `{"category": 2}`.
            attributes: The item properties that score cold-start items; "title" for the title's words.
            new_share: The share of each list for cold-start items; 0.1 by default.
            clear_rules: Drop all the rules that the model has had.
            force: Skip the quality gate, which rejects a version that is far worse than the serving one.
            threads: The number of threads for scoring; one per core by default.
            scheduler: The address of a Dask cluster to score on.

        Returns:
            The model's name, method, version and size.

        Example:
            >>> graph.publish("md", rules={"exclude": ["i000"]})["method"]
            'md'
        """
        requested = {"depth": depth, "neighbors": neighbors}
        sizes = {key: check_k(size, format_option(key)) for key, size in requested.items() if size is not None}
        rules = merge_rule_keywords(rules, again=again, cap=cap, attributes=attributes, new_share=new_share)
        method, parsed_rules = None if method is None else parse_method(method), parse_rules(rules)
        model_store.check_model_name(name)
        with run_job(self.db, self._server) as job, record_failure(job.db):
            if (previous := model_store.read_models(self.db).get(name)) and not clear_rules:
                parsed_rules = publish.merge_with_previous_rules(
                    parsed_rules, rules or (), previous.version.config.rules
                )
            snapshot = model_store.read_snapshot_for_rules(self.db, [parsed_rules])
            config = publish.build_model_config(snapshot.data, method, parsed_rules, sizes, threads)
            require_disk_space(self.db, self._server, configs=[config])
            publish.publish_models(job.db, snapshot, {name: config}, force, threads, scheduler)
            return model_store.require_model(self.db, name).to_summary()

    def models(self) -> Rows:
        """List the published models.

        Returns:
            A row for each model, as `publish` returns it.

        Example:
            >>> graph.models()[0]["model"]
            'default'
        """
        return Rows(dict(model.to_summary()) for model in model_store.read_models(self.db).values())

    def rollback(self, name: str = DEFAULT_NAME) -> None:
        """Serve a model's version before this one. A second rollback undoes the first.

        Args:
            name: The model's name.

        Example:
            >>> _ = graph.publish("md")
            >>> graph.rollback()
        """
        with run_job(self.db, self._server) as job:
            model_store.roll_back_model(job.db, name)

    def drop(self, name: str) -> None:
        """Delete a model and its versions.

        Args:
            name: The model's name.

        Example:
            >>> _ = graph.publish("hc", "trial")
            >>> graph.drop("trial")
        """
        with run_job(self.db, self._server) as job:
            if name not in model_store.find_dangling_models(self.db):
                model_store.require_model(self.db, name)
            model_store.drop_models(job.db, [name])

    def status(self) -> Status:
        """Report what the graph holds, how fresh it is, and whether its models are healthy.

        Returns:
            The graph's totals and state, with a row for each model.

        Example:
            >>> graph.status()["healthy"]
            True
        """
        return get_status(self.db)

    def recommend(
        self,
        users: Id | Iterable[Id] = (),
        method: str | Method | None = None,
        k: int = 10,
        *,
        via: str | None = None,
        model: str | None = None,
        history: Id | Iterable[Id] | None = None,
        offer: str | None = None,
        skip: int = 0,
        exclude: IdsOption = None,
        allow: IdsOption = None,
        where: WhereOption = None,
    ) -> Rows:
        """Get the top k items for each user, or for a basket.

        Args:
            users: One user's id, or many. Unknown ones are logged and left out, and if none is known that is an
                error. The path "app" gives them popular items instead.
            method: For an exact path, the method. For a published one, the method of the model to read.
            k: The length of each list.
            via: "live" or "scipy", which are exact, or "stored", "neighbors" or "app", which read a published model.
                Without it and a method, the default model answers as it does the app, if it is published.
            model: The published model to read.
            history: Items to add to each user's history as the latest ones; without a user, a basket. With no user
                and no items, the list is the fallback.
            offer: "new" for unseen items, "again" for only repeats, by frequency and recency, "both", which needs a
                model with `again`, or "arrivals" for cold-start items. By default the model's rules decide.
            skip: The number of top items to skip, for pagination.
            exclude: Items to exclude.
            allow: The only items to offer.
            where: Item properties to require, such as `{"stock": {"min": 1}}` or "category=Toys".

        Returns:
            Rows of user, rank, item, title and score. A published path adds `source`, `model` and `version`.

        Example:
            >>> [row["rank"] for row in graph.recommend("u004", k=3, via="app")]
            [1, 2, 3]
        """
        options = parse_list_options(k, skip, history, offer, exclude, allow, where)
        method = None if method is None else parse_method(method)
        return paths.serve_request(self.db, ServingRequest(normalize_ids(users, "user"), method, model, options), via)

    def arrivals(self, users: Id | Iterable[Id], k: int = 10, **options: Any) -> Rows:
        """Get cold-start items, which had no edge at publication, ranked by how well they match each user's history.

        Args:
            users: One user's id, or many. Unknown users share one order, as do all if the model has no `attributes`.
            k: The length of each list.
            **options: `model`, `skip`, `exclude`, `allow` and `where`, as for `recommend`.

        Returns:
            Rows as from `recommend`, with the source "new".

        Example:
            >>> graph.arrivals("u004") == graph.recommend("u004", offer="arrivals")
            True
        """
        return self.recommend(users, k=k, offer="arrivals", **options)

    def similar(self, item: Id, method: str | Method | None = None, k: int = 10, **options: Any) -> Rows:
        """Get the items most similar to `item`. Without a method, a published default model answers.

        Args:
            item: The item's id.
            method: As for `recommend`.
            k: The length of the list.
            **options: `via`, `model`, `skip`, `exclude`, `allow` and `where`, as for `recommend`.

        Returns:
            Rows of rank, item, title and score.

        Example:
            >>> len(graph.similar("i004", k=3))
            3
        """
        rows = self.recommend((), method, k, history=[item], **options)
        for row in rows:
            del row["user"]
        return rows

    def rerank(self, user: Id, items: Id | Iterable[Id], *, model: str = DEFAULT_NAME) -> Rows:
        """Rerank your own candidates, such as search results, for a user. Each is returned once.

        Args:
            user: The user's id.
            items: The candidates' ids.
            model: The published model to read.

        Returns:
            Rows as from `recommend`. An item that the model does not know, or the user has rejected, comes last.

        Example:
            >>> [row["source"] for row in graph.rerank("u004", ["unheard of", "i022"])][-1]
            'given'
        """
        return published.rerank_items(self.db, normalize_id(user, "user"), normalize_ids(items, "item"), model)

    def audience(self, item: Id, k: int = 100, *, model: str = DEFAULT_NAME) -> Rows:
        """Get the users with the highest score for an item, among those who neither have nor have rejected it.

        Args:
            item: The item's id. It needs an edge, or a model with attributes.
            k: The maximum number of users.
            model: The published model whose settings are used, on the current edges.

        Returns:
            Rows of user, rank and score.

        Example:
            >>> len(graph.audience("i004", k=3))
            3
        """
        config = model_store.require_model(self.db, model).version.config
        return list_export.compute_audience(self.db, normalize_id(item, "item"), config, check_k(k))

    def export_lists(self, path: str | Path, k: int = 10, *, model: str = DEFAULT_NAME) -> int:
        """Write every user's list as the app gets it, with titles and a reason for each item.

        Args:
            path: Its extension is .csv, .csv.gz, .parquet or .xlsx.
            k: The length of each list.
            model: The published model to read.

        Returns:
            The number of rows.

        Example:
            >>> graph.export_lists("mailing.csv", k=2) == 2 * graph.status()["users"]
            True
        """
        return write_rows(path, list_export.COLUMNS, list_export.iter_served_rows(self.db, model, check_k(k)))

    def explain(
        self,
        user: Id,
        item: Id,
        method: str | Method | None = None,
        *,
        via: str | None = None,
        model: str | None = None,
    ) -> Explanation:
        """Split an item's score among the user's items, and among the users who relayed it.

        Args:
            user: The user's id.
            item: The recommended item's id.
            method: The method whose score is explained.
            via: "live" or "scipy".
            model: Take the method and rules of this published model, on the current edges.
                Without it and a method, that is the default model, if it is published.

        Returns:
            The score and its parts, which can also be drawn.

        Example:
            >>> best = graph.recommend("u004", "md")[0]
            >>> abs(graph.explain("u004", best["item"], "md").score - best["score"]) < 1e-9
            True
        """
        user, item = normalize_id(user, "user"), normalize_id(item, "item")
        method = None if method is None else parse_method(method)
        return attribution.explain_score(self.db, user, item, method, via, model)

    def experts(self, item: Id | None = None, expertise: str = "sim2", k: int = 10) -> Rows:
        """Get the users with the highest expertise.

        Args:
            item: Only among the users who have this item.
            expertise: The measure: "activity", "popularity", "niche", "gini", "sim" or "sim2".
            k: The maximum number of users.

        Returns:
            Rows of user, degree, expertise and share.

        Example:
            >>> graph.experts(k=1).columns
            ['user', 'degree', 'expertise', 'share']
        """
        item = None if item is None else normalize_id(item, "item")
        return attribution.rank_experts(self.db, expertise, item, check_k(k))

    def record(
        self,
        user: Id,
        item: Id,
        *,
        role: str = "edge",
        rating: float | None = None,
        time: datetime | float | str | None = None,
    ) -> bool:
        """Add an interaction. It is safe to repeat.

        Args:
            user: The user's id. A new user is created.
            item: The item's id. A new item is created.
            role: "edge" for a purchase or the like, "hint" for a view, or "reject" for a dislike.
            rating: A number, if there is one.
            time: A datetime, ISO text, or seconds since 1970; now by default.

        Returns:
            Whether the pair is new, or has a new role.

        Example:
            >>> graph.record("newcomer", "i004"), graph.record("newcomer", "i004")
            (True, False)
        """
        user, item = normalize_id(user, "user"), normalize_id(item, "item")
        return events.record_interaction(self.db, user, item, role, rating, time)

    def remove(self, user: Id, item: Id) -> bool:
        """Remove an interaction. The user and the item stay.

        Args:
            user: The user's id.
            item: The item's id.

        Returns:
            Whether the pair was there.

        Example:
            >>> graph.remove("u004", "no such item")
            False
        """
        return events.remove_interaction(self.db, normalize_id(user, "user"), normalize_id(item, "item"))

    def erase(self, user: Id) -> bool:
        """Erase a user, with their edges and stored lists. Old files do not bring them back.

        Args:
            user: The user's id.

        Returns:
            Whether the user was there.

        Example:
            >>> graph.erase("u005")
            True
        """
        return events.erase_user(self.db, self._server, normalize_id(user, "user"))

    def verify(
        self,
        methods: str | Iterable[str | Method] = DEFAULT_METHOD,
        *,
        users: int = 20,
        k: int = 20,
        seed: int = 0,
    ) -> Verification:
        """Check the live Cypher, the stored values and the published models against scipy.

        Args:
            methods: One or more methods that run live.
            users: The size of the sample, which includes the users with the most and the fewest edges.
            k: The length of the lists to compare.
            seed: The random seed of the sample.

        Returns:
            The checks that were made, and any mismatches.

        Example:
            >>> graph.verify("md", users=2).ok
            True
        """
        parsed_methods = [parse_method(method) for method in as_list(methods)]
        return verify.verify_graph(self.db, self._server, parsed_methods, users, check_k(k), seed)

    def interactions(self, properties: Iterable[str] = ()) -> Interactions:
        """Read the graph's edges into memory, with their counts, ratings and times.

        Args:
            properties: The names of item properties to read as well.

        Returns:
            The edges, for `graphrec.evaluate` and for your own code.

        Example:
            >>> "u004" in graph.interactions().users
            True
        """
        metadata.require_edges(self.db)
        return export_interactions(self.db, EDGE_VALUES, properties)

    def to_networkx(self, user: Id | None = None, *, items: int = 20, users: int = 5) -> nx.Graph[Any]:
        """Read the whole graph, or one user's neighborhood, into NetworkX.

        Args:
            user: The user whose neighborhood to read.
            items: How many of that user's rarest items it has.
            users: How many other users of each item it has.

        Returns:
            A bipartite graph whose nodes are ("user", id) and ("item", id).

        Example:
            >>> graph.to_networkx("u004", items=3).degree["user", "u004"]
            3
        """
        if user is None:
            return to_networkx(self.interactions())
        user = normalize_id(user, "user")
        return to_networkx(browser.read_neighborhood(self.db, user, check_k(items, "items"), check_k(users, "users")))

    def browse(
        self,
        user: Id | None = None,
        item: Id | None = None,
        *,
        view: str | None = None,
        table: bool = False,
        http: str | None = None,
    ) -> str:
        """Make a link to Neo4j Browser, with a query filled in.

        Args:
            user: Show this user's history; a typical user's by default.
            item: Show why this item is recommended to the user, as `explain` does.
            view: Show something else, such as "list", "trending" or "attributes". Run "style" once, for full titles.
            table: Show a few rows with titles and values instead of a graph.
            http: Your server's web address, if it is not on port 7474.

        Returns:
            The link. It holds no password.

        Example:
            >>> "/browser/" in graph.browse("u004", table=True)
            True
        """
        user = None if user is None else normalize_id(user, "user")
        item = None if item is None else normalize_id(item, "item")
        return browser.build_link(self.db, view, user, item, table, http).url

    def export(self, path: str | Path) -> int:
        """Stream the edges to a file that `load` reads back.

        Args:
            path: Its extension is .csv, .csv.gz, .parquet or .xlsx.

        Returns:
            The number of edges.

        Example:
            >>> graph.export("edges.csv") == graph.status()["edges"]
            True
        """
        metadata.require_edges(self.db)
        return export_to_file(self.db, path)

    def evaluate(self, methods: Any, **options: Any) -> Evaluation:
        """Run `graphrec.evaluate` on this graph. It only reads.

        Args:
            methods: As for `graphrec.evaluate`.
            **options: As for `graphrec.evaluate`.

        Returns:
            The results.

        Example:
            >>> graph.evaluate("md", metrics="recall")[0]["recall"] > 0
            True
        """
        return evaluate(self, methods, **options)
