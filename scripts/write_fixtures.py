"""Write `tests/fixtures/COMMIT/` with the code of a released commit: `uv run python scripts/write_fixtures.py COMMIT`.

The commit is installed in a temporary environment, which then runs this script. All data is generated, and all
event times are fixed. A committed fixture stands for what users have stored, so the script never overwrites one.

| File | Contents |
|---|---|
| `own.json.xz`, `attached.json.xz` | a graph snapshot, its models, and requests with their results |
| `interrupted.json.xz` | snapshots after SIGKILL: during a load and a replacement, and during a first load |
| `home.tar.xz`, `backup.dump` | the own graph as a stopped managed home without logs, and as a `db backup` |
| `files.tar.xz` | input files, query files, model files, a saved evaluation and saved splits |
| `files.json.xz` | the results that the commit returned for the model files and the evaluation |
"""

import argparse
import csv
import io
import json
import lzma
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from neo4j import GraphDatabase

import graphrec

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from stored_fixtures import (  # noqa: E402
    FIXTURES_DIRECTORY,
    call_method,
    read_snapshot,
    run_query,
    run_query_file,
    set_indexes,
)

HAS_SCHEMA_2 = hasattr(graphrec, "fit")  # model files, event roles, time, repeats, caps and attributes
DAY = 86_400
END_TIME = 1_767_225_600  # 2026-01-01T00:00Z; every event precedes it
LOAD_TIMEOUT_SECONDS = 40
HOME = Path("home")
GRAPHREC_COMMAND = [sys.executable, "-m", "graphrec"]

USERS = [str(number) for number in range(100, 136)]
CHANGED_USER, REDUCED_USER, NEW_USER, UNKNOWN_USER = "103", "104", "190", "199"
SAMPLE_USERS = USERS[:5]
ERASED_USERS = ["leaver@example.org", "山田太郎", "fox🦊tail"]
USER_TO_ERASE = "иван@почта.рф"  # the tests erase this user after the upgrade
ITEMS = [str(number) for number in range(200, 264)]
INACTIVE_ITEMS, COLD_START_ITEMS = ITEMS[50:60], ITEMS[60:]
MIN_RATING = 2

RULES = {"exclude": ["201"], "where": {"stock": {"min": 1}}, "active_within": "90d", "history_window": "120d"}
WIDGET_RULES = {
    "allow": ITEMS[:40] + COLD_START_ITEMS,
    "where": {"category": {"not": ["c4"]}},
    "again": True,
    "cap": {"category": 3},
    "attributes": ["category", "title"],
    "new_share": 0.25,
}
WIDGET_METHOD = "spectral:rank=8,neighbors=30,time=slow,age=60"
FILTERS = {"skip": 1, "exclude": ["204"], "allow": None, "where": {"stock": {"min": 2}}}


def generate_products():
    colors = ["red", "green", "blue"]
    return [
        {"item": item, "title": f"Café {colors[n % 3]} {n}", "stock": (n + 1) % 8, "category": f"c{n % 5}"}
        for n, item in enumerate(ITEMS)
    ]


def generate_events():
    """Return 200 days of events. `INACTIVE_ITEMS` occur only in the first 50, so `active_within` excludes them."""
    generator, events = random.Random(0), []
    for _ in range(700):
        item = ITEMS[int(60 * generator.random() ** 2)]
        event = {
            "user": generator.choice([*USERS, *ERASED_USERS, USER_TO_ERASE]),
            "item": item,
            "time": END_TIME - generator.randrange((150 if item in INACTIVE_ITEMS else 1) * DAY, 200 * DAY),
            "rating": generator.randint(1, 5),
        }
        if HAS_SCHEMA_2:
            event["event"] = generator.choices(["purchase", "view", "dislike"], [16, 3, 1])[0]
            event["quantity"] = generator.choices([1, 3, -1], [16, 3, 1])[0] if event["event"] == "purchase" else 1
        events.append(event)
    return events


def write_csv(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_json(path, value):
    path.write_bytes(lzma.compress(json.dumps(value, ensure_ascii=False).encode()))


def write_archive(path, sources):
    def filter_member(member):
        """Omit the logs and Java argument files, which hold absolute paths, and the file owner."""
        if member.name.endswith((".log", ".args")):
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=END_TIME, deep=False)

    with tarfile.open(path, "w:xz") as archive:
        for source in sources:
            archive.add(source, filter=filter_member)


def run_cli(*arguments):
    return subprocess.run([*GRAPHREC_COMMAND, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def open_driver():
    run_cli("db", "start")
    status = json.loads(run_cli("db", "status", "--show-password", "--format", "json"))
    return GraphDatabase.driver(
        status["uri"], auth=(status["username"], status["password"]), notifications_min_severity="OFF"
    )


def record_call(target, name, **arguments):
    request = {"name": name, "arguments": arguments}
    return request | {"rows": call_method(target, request)}


def record_published_calls(graph, model):
    calls = [
        record_call(graph, "recommend", users=users, via=via, model=model)
        for via, users in (
            ("stored", SAMPLE_USERS),
            ("neighbors", [*SAMPLE_USERS, NEW_USER]),
            ("app", [*SAMPLE_USERS, NEW_USER, UNKNOWN_USER]),
        )
    ]
    calls.append(record_call(graph, "similar", item="202", model=model))
    if model == "widgets":
        calls += [
            record_call(graph, "recommend", users=SAMPLE_USERS, model=model, offer=offer)
            for offer in ("new", "again", "arrivals")
        ]
        calls.append(record_call(graph, "rerank", user="100", items=[*ITEMS[::7], "999"], model=model))
    return calls


def record_query_files(driver, query_directory, models):
    """Run each file in `serve/` for each user and named model. Every request has the parameters of all files."""
    requests = []
    for path in sorted((query_directory / "serve").rglob("*.cypher")):
        name, text = path.relative_to(query_directory).with_suffix("").as_posix(), path.read_text(encoding="utf-8")
        for model in models[1:] if "$model" in text else [None]:
            for user in [*SAMPLE_USERS, NEW_USER, UNKNOWN_USER] if "$user" in text else [None]:
                arguments = {"user": user, "model": model, "k": 8, "item": "202", "history": ["203", "205"]}
                arguments |= {"items": [*ITEMS[::7], "999"], **FILTERS}
                rows = run_query_file(driver, query_directory, name, **arguments)
                requests.append({"name": name, "arguments": arguments, "rows": rows})
    return requests


def publish_models(graph):
    graph.publish("md", rules=RULES, depth=20, neighbors=30)
    graph.publish("filter", rules=RULES, depth=20, neighbors=30)
    graph.publish("sed", "plain", depth=20, neighbors=30)
    if HAS_SCHEMA_2:
        graph.publish(WIDGET_METHOD, "widgets", rules=WIDGET_RULES, depth=25)
        with suppress(graphrec.GraphrecError):  # the quality gate rejects this version, which sets `failed_at`
            graph.publish("sed", "plain", rules={"allow": ITEMS[:3]})


def record_graph(graph, driver, query_directory, erased_users, erase_last_user):
    """Return the fixture of a graph. `erase_last_user` runs after the last job, so no job processes its tombstone."""
    graph.write_queries(query_directory)
    graph.rollback()
    calls_after_rollback = record_published_calls(graph, "default")
    graph.rollback()
    erase_last_user()
    models = sorted(row["model"] for row in graph.models())
    calls = [call for model in models for call in record_published_calls(graph, model)]
    for method in ["mdsim2", "diffusion:time=fast"] if HAS_SCHEMA_2 else ["mdsim2"]:
        calls.append(record_call(graph, "recommend", users=[*SAMPLE_USERS, NEW_USER], method=method))
    out_of_stock_items = [product["item"] for product in generate_products() if product["stock"] == 0]
    return {
        "snapshot": read_snapshot(driver),
        "models": [{key: value for key, value in row.items() if key != "age_hours"} for row in graph.models()],
        "calls": calls,
        "calls_after_rollback": calls_after_rollback,
        "queries": record_query_files(driver, query_directory, models),
        "changed_user": CHANGED_USER,
        "unknown_user": UNKNOWN_USER,
        "erased_users": erased_users,
        "ineligible_items": sorted({*RULES["exclude"], *out_of_stock_items, *INACTIVE_ITEMS}),
    }


def get_top_item(graph, user):
    return graph.recommend(user, via="stored")[0]["item"]


def build_own_graph(graph, driver):
    query_directory = Path("queries/own")
    graph.load("events.csv", items="products.csv", **({"min_rating": MIN_RATING} if HAS_SCHEMA_2 else {}))
    graph.erase(ERASED_USERS[0])
    publish_models(graph)
    graph.erase(ERASED_USERS[1])
    graph.record(CHANGED_USER, get_top_item(graph, CHANGED_USER), time=END_TIME - 7200)
    graph.record(NEW_USER, "206", rating=4.5, time=END_TIME - 3600)
    query = "MATCH (:User {id: $user})-[:COLLECTED]->(i) RETURN min(i.id) AS item"
    graph.remove(REDUCED_USER, run_query(driver, query, user=REDUCED_USER)[0]["item"])
    if HAS_SCHEMA_2:
        for user, role in (("101", "hint"), ("102", "reject")):
            graph.record(user, get_top_item(graph, user), role=role, time=END_TIME - 1800)

    def erase_last_user():
        run_query_file(driver, query_directory, "write/erase", user=ERASED_USERS[2])

    fixture = record_graph(graph, driver, query_directory, ERASED_USERS, erase_last_user)
    return fixture | {"user_to_erase": USER_TO_ERASE}


def build_attached_graph(graph, driver):
    """Schema 1 gets text ids and relationships from user to item; later ones get integer ids and the reverse."""
    id_type, (left, right) = (int, ("<-", "-")) if HAS_SCHEMA_2 else (str, ("-", "->"))
    replacement_ids = dict(zip(ERASED_USERS, ["180", "181", "182"], strict=True)) if HAS_SCHEMA_2 else {}
    erased_users = [replacement_ids.get(user, user) for user in ERASED_USERS]
    patterns = {
        "purchase": f"{left}[:PLACED]{right}(:Order {{placedAt: at}}){left}[:CONTAINS {{stars: row.rating}}]{right}",
        "view": "-[:VIEWED {placedAt: at}]->",
        "dislike": "-[:DISLIKED {placedAt: at}]->",
    }

    def insert_events(events):
        for event_type, pattern in patterns.items():
            rows = [
                event | {"user": id_type(replacement_ids.get(event["user"], event["user"]))}
                for event in events
                if event.get("event", "purchase") == event_type and event["user"] != USER_TO_ERASE
            ]
            query = f"""UNWIND $rows AS row WITH row, datetime({{epochSeconds: row.time}}) AS at
            MATCH (p:Product {{sku: row.item}}) MERGE (c:Customer {{customerId: row.user}}) CREATE (c){pattern}(p)"""
            run_query(driver, query, rows=[row | {"item": id_type(row["item"])} for row in rows])

    def erase_user(user):
        run_query(driver, "MATCH (c:Customer {customerId: $user}) DETACH DELETE c", user=id_type(user))
        graph.erase(user)

    run_query(driver, "CREATE CONSTRAINT team_sku FOR (p:Product) REQUIRE p.sku IS UNIQUE")
    run_query(
        driver,
        """UNWIND $rows AS row
        CREATE (:Product {sku: row.item, name: row.title, stock: row.stock, category: row.category})""",
        rows=[product | {"item": id_type(product["item"])} for product in generate_products()],
    )
    insert_events(generate_events())
    mapping = {"user": "Customer.customerId", "item": "Product.sku", "title": "name", "time": "placedAt"}
    mapping |= {"edge": "PLACED", "through": "Order", "through_edge": "CONTAINS", "batch_size": 500, "pause": 0.001}
    if HAS_SCHEMA_2:
        mapping |= {"hint": "VIEWED", "reject": "DISLIKED", "rating": "stars", "min_rating": MIN_RATING}
    graph.attach(**mapping)
    graph.refresh()
    publish_models(graph)
    for user in erased_users[:2]:
        erase_user(user)
    purchases = [(CHANGED_USER, get_top_item(graph, CHANGED_USER)), (NEW_USER, "206")]
    insert_events([{"user": user, "item": item, "time": END_TIME - 3600, "rating": 5} for user, item in purchases])
    return record_graph(graph, driver, Path("queries/attached"), erased_users, lambda: erase_user(erased_users[2]))


def load_partial_return(driver):
    """Only a return in a later file than its purchase sets `returned_at`."""
    query = """MATCH (u:User)-[r:COLLECTED]->(i) WHERE r.quantity > 1
    RETURN u.id AS user, i.id AS item ORDER BY user DESC, item LIMIT 1"""
    (pair,) = run_query(driver, query)
    rows = [pair | {"quantity": -1}, {"user": USERS[-1], "item": ITEMS[0], "quantity": 1}]  # `load` needs an edge
    write_csv("returns.csv", [row | {"time": END_TIME - 120} for row in rows])
    run_cli("load", "returns.csv")


def interrupt_load(driver, state, *options):
    """Run `load`, kill it once the meta node has `state`, and return a snapshot.

    An uncommitted node with the id of the file's user blocks the load on the uniqueness constraint.
    """
    with driver.session(database="neo4j") as session, session.begin_transaction() as transaction:
        transaction.run("CREATE (:User {id: '191'})").consume()
        process = subprocess.Popen([*GRAPHREC_COMMAND, "load", "more_events.csv", *options])
        deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
        try:
            while not run_query(driver, "MATCH (m:Graphrec {state: $state}) RETURN m", state=state):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"`load` did not reach state {state!r}; exit status: {process.returncode}.")
                time.sleep(0.1)
        finally:
            process.kill()
            process.wait()
            transaction.rollback()
    return read_snapshot(driver)


def record_interrupted_loads(driver):
    load_partial_return(driver)
    interrupt_load(driver, "loading")
    replacement = interrupt_load(driver, "clearing", "--replace")
    run_query(driver, "MATCH (n) DETACH DELETE n")
    return {"replacement": replacement, "first_load": interrupt_load(driver, "building")}


def write_graphs(output_directory):
    with open_driver() as driver, graphrec.connect() as graph:
        write_json(output_directory / "own.json.xz", build_own_graph(graph, driver))
    run_cli("db", "backup", "backup.dump")
    run_cli("db", "stop")
    shutil.copyfile("backup.dump", output_directory / "backup.dump")
    write_archive(output_directory / "home.tar.xz", [HOME])
    with open_driver() as driver:
        if HAS_SCHEMA_2:
            write_json(output_directory / "interrupted.json.xz", record_interrupted_loads(driver))
        run_query(driver, "MATCH (n) DETACH DELETE n")
        set_indexes(driver, [])
        with graphrec.connect() as graph:
            write_json(output_directory / "attached.json.xz", build_attached_graph(graph, driver))


def record_model_files():
    models = {}
    for name, method, rules in (
        ("table", WIDGET_METHOD, WIDGET_RULES),
        ("expertise", "mdsim2:lambda=0.4", RULES),
        ("filter", "filter:time=fast", None),
        ("trending", "trending", None),
    ):
        model = graphrec.fit("events.csv", method, rules, items="products.csv", min_rating=MIN_RATING)
        model.save(f"models/{name}.model")
        calls = [
            record_call(model, "recommend", users=[*SAMPLE_USERS, UNKNOWN_USER]),
            record_call(model, "recommend", users=SAMPLE_USERS, **FILTERS),
            record_call(model, "recommend", users=SAMPLE_USERS, offer="again"),
            record_call(model, "recommend", users="100", history=["203", "205"]),
            record_call(model, "arrivals", users=SAMPLE_USERS),
            record_call(model, "similar", item="202"),
            record_call(model, "score", user="100", items=ITEMS[::7]),
            record_call(model, "rerank", user="100", items=[*ITEMS[::7], "999"]),
        ]
        models[name] = {"method": model.method, "calls": calls}
    return models


def record_evaluation():
    arguments = {"methods": ["md", "sed"], "k": [5, 10], "metrics": ["recall", "ndcg"], "baseline": "md"}
    evaluation = graphrec.evaluate(
        "events.csv", **arguments, split="random", repeats=2, analyses=True, save_splits="splits"
    )
    evaluation.save("evaluation")
    return {
        "arguments": arguments,
        "settings": evaluation.settings,
        "tables": evaluation.tables,
        "per_user": evaluation.per_user(),
    }


def write_fixtures(output_directory):
    """Write all fixtures with the installed graphrec. The working directory must be empty."""
    events = generate_events()
    write_csv("events.csv", events)
    write_csv("more_events.csv", [{"user": "191", "item": item, "time": END_TIME - 60} for item in ITEMS[2:6]])
    write_csv("products.csv", generate_products())
    try:
        write_graphs(output_directory)
    finally:
        run_cli("db", "stop")
    results = {"models": record_model_files() if HAS_SCHEMA_2 else {}, "evaluation": record_evaluation()}
    write_json(output_directory / "files.json.xz", results)
    sources = [*Path().glob("*.csv"), *Path().glob("queries/*/serve"), *Path().glob("queries/*/write")]
    sources += [*Path().glob("models"), Path("evaluation"), Path("splits")]
    write_archive(output_directory / "files.tar.xz", sorted(sources))


def run_in_release(commit, python):
    output_directory = FIXTURES_DIRECTORY / commit
    if output_directory.exists():
        sys.exit(f"{output_directory} exists, and the fixtures of a release must not change.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        source, environment, work, output = (Path(temporary_directory, name) for name in ("src", "env", "work", "out"))
        tar_bytes = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        with tarfile.open(fileobj=io.BytesIO(tar_bytes)) as archive:
            archive.extractall(source, filter="data")
        subprocess.run(["uv", "venv", "--quiet", "--python", python, environment], cwd=source, check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", environment, source], cwd=source, check=True)
        work.mkdir()
        output.mkdir()
        ignored_prefixes = ("NEO4J_", "GRAPHREC_NEO4J", "PYTHONPATH")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(ignored_prefixes)}
        command = [environment / "bin" / "python", Path(__file__).resolve(), commit, "--output-directory", output]
        subprocess.run(command, cwd=work, env=variables | {"GRAPHREC_HOME": str(work / HOME)}, check=True)
        shutil.copytree(output, output_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write tests/fixtures/COMMIT/ with the code of that commit.")
    parser.add_argument("commit", help="the abbreviated hash of the released commit")
    parser.add_argument("--python", default=sys.executable, help="the interpreter in which to install the commit")
    parser.add_argument("--output-directory", type=Path, help=argparse.SUPPRESS)  # set in the child process
    options = parser.parse_args()
    if options.output_directory:
        write_fixtures(options.output_directory)
    else:
        run_in_release(options.commit, options.python)
