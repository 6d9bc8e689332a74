"""A month-long soak test on Online Retail: nightly jobs, concurrent app traffic, erasures and injected faults.

uv run python benchmarks/month.py FILE [--days 30] [--customers 300]

It prints a table of checks, and exits 1 if any fails.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

import neo4j
import pandas as pd
from common import open_temporary_graph
from typer.testing import CliRunner

from graphrec import GraphrecError
from graphrec.cli.app import app
from graphrec.cli.output import print_notice, print_rows

CYPHER_DIRECTORY = Path(__file__).parent.parent / "cypher"
CLIENT_COUNT = 4
VISIT_INTERVAL = 0.5  # seconds between a client's visits; on two cores, this leaves enough CPU for the jobs
K = 10
MONITORED_USER_COUNT = 20  # customers whose lists are checked for regressions; no client writes for them
MIN_RETAINED_SHARE = 0.8  # of the eligible items, and of the monitored lists' entries, after each job
SOLD_OUT_SHARE = 0.1
DAY = 86_400

EDGES_QUERY = "MATCH (u:User) RETURN u.id AS user, COLLECT { MATCH (u)-[:COLLECTED]->(i) RETURN i.id } AS items"
USERS_QUERY = "MATCH (u:User) WHERE u.id IN $users RETURN u.id AS user"
PUBLISHED_USERS_QUERY = (
    "MATCH (list:GraphrecList) WITH split(list.key, ':')[1] AS user WHERE user IN $users RETURN DISTINCT user"
)
MATCH_TOP_USER = "MATCH (u:User) WITH u ORDER BY coalesce(u.degree, 0) DESC LIMIT 1 "
CORRUPTION_QUERIES = {
    # verify checks every degree, and the lists of a sample that includes the highest-degree user.
    "a corrupt list": MATCH_TOP_USER + "MATCH (l:GraphrecList) WHERE l.key ENDS WITH ':' + u.id "
    "SET l.entries = l.entries[1..] + l.entries[..1]",
    "a corrupt degree of a user": MATCH_TOP_USER + "SET u.degree = 2 * u.degree",
    "a corrupt degree of an item": "MATCH (i:Item) WITH i ORDER BY coalesce(i.degree, 0) DESC LIMIT 1 "
    "SET i.degree = 2 * i.degree",
}
JOB_LOCKS_QUERY = """
SHOW TRANSACTIONS YIELD transactionId, metaData, currentQuery, activeLockCount, elapsedTime
WHERE metaData.graphrec IS NOT NULL AND coalesce(currentQuery, '') = '' AND activeLockCount > 0
  AND elapsedTime.milliseconds > 100
RETURN transactionId
"""


class Checks:
    """The case count and the failures of each check. A check without cases fails."""

    def __init__(self):
        self.cases, self.failures, self.outcomes = Counter(), defaultdict(list), {}

    def add_result(self, name, failures, cases=1, outcome=""):
        self.cases[name] += cases
        self.failures[name] += [str(failure) for failure in failures]
        self.outcomes[name] = outcome

    def to_rows(self):
        return [
            {
                "check": name,
                "cases": cases,
                "failed": len(self.failures[name]),
                "result": "ok" if cases and not self.failures[name] else "FAILED",
                "detail": self.failures[name][0][:300] if self.failures[name] else self.outcomes[name],
            }
            for name, cases in self.cases.items()
        ]


class AppClient:
    """Sends the queries in cypher/ through a Neo4j driver with default settings."""

    def __init__(self, address):
        self.driver = neo4j.GraphDatabase.driver(address.uri, auth=(address.username, address.password))
        self.request_count, self.warnings = 0, []

    def send_query(self, name, **parameters):
        query = (CYPHER_DIRECTORY / f"{name}.cypher").read_text("utf-8")
        rows, summary, _ = self.driver.execute_query(query, parameters)
        self.request_count += 1
        statuses = summary.gql_status_objects
        self.warnings += [
            f"{name}: {status.status_description}" for status in statuses if status.raw_severity == "WARNING"
        ]
        return rows

    def record_event(self, user, item, timestamp):
        """Write an event, and return whether the server acknowledged it."""
        return bool(self.send_query("write/record_event", user=user, item=item, time=timestamp, rating=None))


@dataclass
class CommandResult:
    arguments: list
    code: int
    message: str

    def __str__(self):
        command = " ".join(getattr(argument, "name", argument) for argument in self.arguments)
        return f"`{command}` exits {self.code}. {self.message}"


@dataclass
class ServingState:
    version: int
    eligible_count: int
    recommended_items: list  # the items of the monitored customers' lists


def get_purchased_pairs(rows):
    """Return the user-item pairs of `rows` whose net quantity is positive."""
    net = rows.groupby(["CustomerID", "StockCode"]).Quantity.sum()
    return set(net.index[net > 0])


class Simulation:
    def __init__(self, rows, days, address, directory):
        self.rows, self.address, self.directory = rows, address, directory
        self.random, self.checks = random.Random(0), Checks()
        self.dates = pd.date_range(end=rows.InvoiceDate.max().normalize(), periods=days)
        self.loaded = rows[rows.InvoiceDate < self.dates[0]]
        self.date = self.dates[0]
        self.bought = get_purchased_pairs(self.loaded)
        users_by_degree = [user for user, _ in Counter(user for user, _ in sorted(self.bought)).most_common()]
        self.monitored_users = users_by_degree[:MONITORED_USER_COUNT]
        self.customers = users_by_degree[MONITORED_USER_COUNT:]
        self.items = sorted({item for _, item in self.bought})
        self.sold_out = set()
        self.valid_pairs = set(zip(rows.CustomerID, rows.StockCode, strict=True))  # in a valid file, or sent by an app
        self.acknowledged, self.erased = set(), []
        self.job_running, self.job_seconds, self.erased_in_jobs = Event(), 1.0, 0
        self.admin_client, self.clients = AppClient(address), [AppClient(address) for _ in range(CLIENT_COUNT)]

    # Operator actions

    def run_query(self, text, **parameters):
        return self.admin_client.driver.execute_query(text, parameters).records

    def run_command(self, *arguments):
        address = self.address
        environment = {"NEO4J_URI": address.uri, "NEO4J_USERNAME": address.username}
        environment |= {"NEO4J_PASSWORD": address.password, "NEO4J_DATABASE": address.database}
        invocation = CliRunner().invoke(app, list(map(str, arguments)), env=environment)
        is_handled = invocation.exception is None or isinstance(invocation.exception, GraphrecError | SystemExit)
        self.checks.add_result("no command ends in a traceback", [] if is_handled else [repr(invocation.exception)])
        error = invocation.exception.message if isinstance(invocation.exception, GraphrecError) else invocation.stderr
        return CommandResult(list(arguments), invocation.exit_code, " ".join(str(error).split()))

    def run_job(self, *arguments):
        """Run a command, with an erasure at a random time during it or just after it."""
        already_erased, start = list(self.erased), time.perf_counter()
        with ThreadPoolExecutor(1) as pool:
            self.job_running.set()
            erasure = pool.submit(self.erase_customer, self.random.uniform(0, 1.1 * self.job_seconds))
            result = self.run_command(*arguments)
            self.job_running.clear()
            if result.code == 0:
                self.job_seconds = time.perf_counter() - start
            erasure.result()
        print_notice(f"{self.date:%Y-%m-%d} {time.perf_counter() - start:5.1f} s  {result}")
        if result.code == 0:
            restored = [f"{row['user']} after {result}" for row in self.run_query(USERS_QUERY, users=already_erased)]
            self.checks.add_result("no erased user is restored by a job", restored, len(already_erased))
        published = {
            row["user"] for row in self.run_query(PUBLISHED_USERS_QUERY, users=[*self.erased, *self.monitored_users])
        }
        mismatches = [f"{user} after {result}" for user in published ^ set(self.monitored_users)]
        self.checks.add_result("every monitored user is published, and no erased one", mismatches, len(self.erased))
        return result

    def get_version(self):
        return self.run_query("MATCH (model:Graphrec {key: 'model:default'}) RETURN model.version")[0][0]

    def get_state(self):
        eligible_query = "MATCH (version:Graphrec {key: 'version:' + $number}) RETURN version.eligible_items"
        recommended_items = [
            row["item"]
            for user in self.monitored_users
            for row in self.admin_client.send_query("serve/recommend", user=user, k=K)
        ]
        version = self.get_version()
        return ServingState(version, self.run_query(eligible_query, number=version)[0][0], recommended_items)

    def find_regressions(self, before):
        after = self.get_state()
        if after.eligible_count < MIN_RETAINED_SHARE * before.eligible_count:
            yield f"The eligible items fell from {before.eligible_count} to {after.eligible_count}."
        if len(after.recommended_items) < MIN_RETAINED_SHARE * K * MONITORED_USER_COUNT:
            yield f"{MONITORED_USER_COUNT} lists of {K} hold {len(after.recommended_items)} items."

    def get_edges(self):
        return {(row["user"], item) for row in self.run_query(EDGES_QUERY) for item in row["items"]}

    def find_missing_pairs(self, pairs, edges):
        return sorted(pair for pair in pairs - edges if pair[0] not in self.erased)

    def write_csv(self, name, rows):
        rows.to_csv(self.directory / name, index=False)
        return self.directory / name

    def write_stock_file(self):
        items = sorted(set(self.rows.StockCode))
        self.sold_out = set(self.random.sample(items, int(SOLD_OUT_SHARE * len(items))))
        stock = [0 if item in self.sold_out else self.random.randint(1, 500) for item in items]
        return self.write_csv("stock.csv", pd.DataFrame({"StockCode": items, "stock": stock}))

    def get_orders(self, date):
        return self.rows[self.rows.InvoiceDate.dt.normalize() == date]

    # App traffic

    def sample_timestamp(self):
        return int(self.date.timestamp()) + self.random.randrange(DAY)

    def record_event(self, client, user, item, timestamp):
        self.valid_pairs.add((user, item))
        if acknowledged := client.record_event(user, item, timestamp):
            self.acknowledged.add((user, item))
        return acknowledged

    def simulate_visit(self, client):
        """Request lists and an explanation for one user, and record a purchase. Return a failure message or None."""
        is_known = self.random.random() < 0.9
        user = self.random.choice(self.customers) if is_known else f"visitor{self.random.randrange(10_000)}"
        filters = {"model": "default", "skip": 0, "exclude": [], "allow": None, "where": {"stock": {"min": 1}}}
        client.send_query("serve/filtered/recommend", user=user, k=K, **filters)
        if not (rows := client.send_query("serve/recommend", user=user, k=K)):
            return f"{user} got no list."
        client.send_query("serve/explain", user=user, item=rows[0]["item"])
        client.send_query("serve/similar", item=rows[0]["item"], k=K)
        item = self.random.choice([rows[0]["item"], self.random.choice(self.items)])
        if not self.record_event(client, user, item, self.sample_timestamp()):
            return f"An event of {user} was not acknowledged."
        return None

    def run_client(self, client, stop_event):
        outcomes = []
        while not stop_event.wait(VISIT_INTERVAL):
            try:
                outcomes.append(self.simulate_visit(client))
            except (neo4j.exceptions.Neo4jError, neo4j.exceptions.DriverError) as error:
                outcomes.append(repr(error))
        return outcomes

    @contextmanager
    def generate_traffic(self):
        stop_event = Event()
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            futures = [pool.submit(self.run_client, client, stop_event) for client in self.clients]
            try:
                yield
            finally:
                stop_event.set()
        outcomes = [outcome for future in futures for outcome in future.result()]
        self.checks.add_result("every visit gets a list and is recorded", filter(None, outcomes), len(outcomes))

    def erase_customer(self, delay):
        """Erase a customer, if possible one in today's file. Then send a delayed event for that customer."""
        today = sorted(set(self.get_orders(self.date).CustomerID) & set(self.customers))
        user = self.random.choice(today if len(today) > 2 else self.customers)
        self.customers = [customer for customer in self.customers if customer != user]
        time.sleep(delay)
        self.erased_in_jobs += self.job_running.is_set()
        erased = self.admin_client.send_query("write/erase", user=user)
        self.checks.add_result("every erasure is acknowledged", [] if erased and erased[0]["changed"] else [user])
        self.record_event(self.admin_client, user, self.random.choice(self.items), self.sample_timestamp())
        self.erased.append(user)

    # Nightly jobs

    def run_nightly_update(self, kind):
        """Run a nightly update without faults, which must succeed."""
        rows, before = self.get_orders(self.date), self.get_state()
        if kind == "an empty file":
            rows = rows[:0]
        elif kind == "returns only":
            rows = self.loaded[self.loaded.Quantity < 0].tail(20).assign(InvoiceDate=self.date)
        arguments = [self.write_csv("day.csv", rows)]
        if kind == "orders and stock":
            arguments += ["--items", self.write_stock_file()]
        self.check_new_version(f"a night with {kind}", before, self.run_job("update", *arguments))
        if kind == "an empty file":
            before = self.get_state()
            self.check_new_version(
                "a stock file alone", before, self.run_job("update", "--items", self.write_stock_file())
            )
        self.loaded = pd.concat([self.loaded, rows])
        purchased = get_purchased_pairs(rows)
        returned = set(zip(rows.CustomerID, rows.StockCode, strict=True)) - purchased - get_purchased_pairs(self.loaded)
        self.bought = (self.bought | purchased) - returned
        self.acknowledged -= returned
        status = self.run_command("status")
        self.checks.add_result("status exits 0 after each night", [status] if status.code else [])

    def check_new_version(self, name, before, result):
        after, failures = self.get_state(), [result] if result.code else list(self.find_regressions(before))
        if after.version == before.version:
            failures.append("No new version is served.")
        failures += [f"{item} is sold out, and offered." for item in self.sold_out & set(after.recommended_items)]
        self.checks.add_result(name, failures)

    def check_fault_tolerance(self, name, inject_fault):
        """Check that a fault is tolerated, or rejected with the old version still served, and that edges stay valid."""
        before, edges = self.get_state(), self.get_edges()
        result = inject_fault()
        failures, edges_after = list(self.find_regressions(before)), self.get_edges()
        if result.code and self.get_version() != before.version:
            failures.append(f"The served version changed, although {result}")
        if lost := self.find_missing_pairs(edges, edges_after):
            failures.append(f"{len(lost)} edges are lost, such as {lost[0]}: {result}")
        if invalid := sorted(edges_after - edges - self.valid_pairs):
            failures.append(f"{len(invalid)} edges are invalid, such as {invalid[0]}: {result}")
        self.checks.add_result(name, failures, outcome="rejected" if result.code else "tolerated")

    # Injected faults

    def get_recent_orders(self):
        return self.loaded[(self.loaded.Quantity > 0) & self.loaded.CustomerID.isin(self.customers)].tail(200)

    def inject_millisecond_timestamp(self):
        try:
            self.record_event(
                self.admin_client, self.random.choice(self.customers), self.items[0], 1000 * self.sample_timestamp()
            )
        except neo4j.exceptions.ClientError as error:
            return CommandResult(["write/record_event"], 1, error.message)
        return self.run_job("update")

    def inject_future_timestamp(self):
        rows = self.get_recent_orders().copy()
        rows.loc[rows.index[-1], "InvoiceDate"] = pd.Timestamp("2099-01-01")
        return self.run_job("update", self.write_csv("future.csv", rows))

    def inject_reformatted_ids(self, replace):
        rows = self.loaded if replace else self.get_recent_orders()
        path = self.write_csv("reformatted.csv", rows.assign(CustomerID=rows.CustomerID + ".0"))
        return self.run_job("update", path, *(["--replace"] if replace else []))

    def inject_truncated_id(self):
        path = self.write_csv("truncated.csv", self.get_recent_orders())
        text = path.read_bytes()
        path.write_bytes(text[: text.rindex(b",") - 2])
        return self.run_job("update", path)

    def inject_truncated_file(self):
        return self.run_job("update", self.write_csv("half.csv", self.loaded[: len(self.loaded) // 2]), "--replace")

    def inject_lock_loss(self):
        def terminate_lock():
            """Terminate the job's lock transaction, and return the version that was served then."""
            self.job_running.wait()
            while self.job_running.is_set():
                for (transaction,) in self.run_query(JOB_LOCKS_QUERY):
                    self.run_query("TERMINATE TRANSACTIONS $id", id=transaction)
                    return self.get_version()
                time.sleep(0.02)
            return None

        with ThreadPoolExecutor(1) as pool:
            served = pool.submit(terminate_lock)
            result = self.run_job("update")
        failures = [] if served.result() in (None, self.get_version()) else [result]
        self.checks.add_result("a job without its lock switches nothing", failures, int(served.result() is not None))
        return result

    def check_corruption_repair(self, name):
        before = self.get_state()
        self.run_query(CORRUPTION_QUERIES[name])
        detection, repair, recheck = self.run_command("verify"), self.run_job("update"), self.run_command("verify")
        failures = [result for result, code in ((detection, 1), (repair, 0), (recheck, 0)) if result.code != code]
        self.checks.add_result(name, [*failures, *self.find_regressions(before)], outcome="detected, then repaired")

    def build_faults(self):
        injectors = {
            "an event in milliseconds": self.inject_millisecond_timestamp,
            "a row dated 2099": self.inject_future_timestamp,
            "reformatted ids in a day's file": partial(self.inject_reformatted_ids, replace=False),
            "reformatted ids with --replace": partial(self.inject_reformatted_ids, replace=True),
            "a day's file truncated in an id": self.inject_truncated_id,
            "half a file with --replace": self.inject_truncated_file,
            "a terminated lock transaction": self.inject_lock_loss,
        }
        return [
            *(partial(self.check_fault_tolerance, name, inject_fault) for name, inject_fault in injectors.items()),
            *(partial(self.check_corruption_repair, name) for name in CORRUPTION_QUERIES),
        ]

    def run_month(self, neighbors):
        for arguments in (
            ["load", self.write_csv("history.csv", self.loaded), "--items", self.write_stock_file()],
            ["publish", "-m", "rp3beta", "--active-within", "90d", "--where", "stock>=1", "--neighbors", neighbors],
        ):
            if (result := self.run_command(*arguments)).code:
                sys.exit(str(result))
        week = ["orders and stock", "an empty file", "returns only", "orders", "orders", "orders and stock", "orders"]
        faults = self.build_faults()
        with self.generate_traffic():
            for day, date in enumerate(self.dates):
                self.date = date
                for number, run_fault_check in enumerate(faults):
                    if number * len(self.dates) // len(faults) == day:
                        run_fault_check()
                self.run_nightly_update(week[day % len(week)])
        edges, clients = self.get_edges(), [self.admin_client, *self.clients]
        for kind, pairs in (("acknowledged event", self.acknowledged), ("loaded purchase", self.bought)):
            self.checks.add_result(f"no {kind} is lost", self.find_missing_pairs(pairs, edges), len(pairs))
        self.checks.add_result("erasures overlapped with jobs", [], self.erased_in_jobs)
        warnings = [warning for client in clients for warning in client.warnings]
        self.checks.add_result(
            "no request causes a server warning", warnings, sum(client.request_count for client in clients)
        )
        for client in clients:
            client.driver.close()
        return self.checks.to_rows()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="online_retail.csv.gz")
    parser.add_argument("--days", type=int, default=30, help="Every fault is injected, for any number of days.")
    parser.add_argument("--customers", type=int, help="The size of a seeded sample. Default: all.")
    parser.add_argument("--neighbors", type=int, default=300, help="Neighbors per item. Fewer make jobs faster.")
    parser.add_argument("--json", action="store_true", help="Print the table as JSON.")
    options = parser.parse_args()
    rows = pd.read_csv(options.file, dtype={"CustomerID": str, "StockCode": str}, parse_dates=["InvoiceDate"])
    if options.customers:
        sample = rows.CustomerID.dropna().drop_duplicates().sample(options.customers, random_state=0)
        rows = rows[rows.CustomerID.isin(sample)]
    with open_temporary_graph() as graph, tempfile.TemporaryDirectory() as directory:
        check_rows = Simulation(rows, options.days, graph.db.address, Path(directory)).run_month(options.neighbors)
    if options.json:
        print(json.dumps(check_rows, indent=2))
    else:
        print_rows(check_rows)
    sys.exit(0 if all(row["result"] == "ok" for row in check_rows) else 1)


if __name__ == "__main__":
    main()
