import shutil
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import CYPHER, Cli, clear_database, require_tool, write_shop

import graphrec

QUERIES = sorted(CYPHER.glob("inspect/**/*.cypher"))
NEW_TITLE = "The Golden Canyon Revisited"
MAX_LINK_LENGTH = 7000  # Neo4j takes 8 kB for a request and its headers
LAYOUT_DELAY_MS = 1000  # the Browser moves the nodes apart, and then zooms to fit


def run_linked_query(graph, *subjects, **options):
    """The rows of the query in a link."""
    return graph.db.run_read(parse_qs(urlsplit(graph.browse(*subjects, **options)).query)["arg"][0])


def run_view_file(graph, name, **parameters):
    return graph.db.run_read((CYPHER / "inspect" / f"{name}.cypher").read_text("utf-8"), **parameters)


class Browser:
    """Neo4j Browser in a page, as a person uses it."""

    def __init__(self, page, cli):
        self.page, self.cli = page, cli

    def open_link(self, *arguments):
        self.page.goto(self.cli("browse", *arguments, "--no-open").stdout.strip())

    def run(self, word):
        """Press the run button, and give the frame of the command that has `word` in it."""
        expect(self.page.locator("#monaco-main-editor")).to_contain_text(word)
        self.page.get_by_test_id("editor-Run").click()
        return self.page.get_by_test_id("frame").filter(has_text=word).first

    def enter_command(self, *arguments):
        """As `open_link`, but the link's command is typed into the page that is open already, which is far quicker."""
        link = self.cli("browse", *arguments, "--no-open").stdout.strip()
        assert len(link) < MAX_LINK_LENGTH
        command = parse_qs(urlsplit(link).query)["arg"][0]
        self.page.locator("#monaco-main-editor textarea").first.focus()
        self.page.keyboard.insert_text(command)
        self.page.get_by_test_id("editor-Run").click()
        return (
            self.page.get_by_test_id("frame")
            .filter(has_text=command.splitlines()[0][: 6 if command[0] == ":" else None])
            .first
        )

    def read_rows(self, frame):
        rows = frame.locator("tbody tr")
        expect(rows.first).to_be_visible()
        assert all(row.bounding_box()["height"] < 100 for row in rows.all())
        return [[cell.strip().strip('"') for cell in row.locator("td").all_inner_texts()[1:]] for row in rows.all()]

    def read_captions(self, frame):
        nodes = frame.locator("g.node")
        expect(nodes.first).to_be_visible()
        self.page.wait_for_timeout(LAYOUT_DELAY_MS)
        sizes = nodes.locator("text").evaluate_all(
            "all => all.map(t => t.getAttribute('font-size').replace('px', '') * t.getScreenCTM().a)"
        )
        assert min(sizes) >= 8
        return {" ".join(text.split()) for text in nodes.all_text_contents()}


@pytest.fixture
def shop(managed, tmp_path):
    """A dated graph with a model, a new item, an item without a title, and a `name` column beside the titles."""
    clear_database(managed.start())
    orders = write_shop(tmp_path)
    products = pd.read_csv(tmp_path / "products.csv").rename(columns={"name": "title"}).assign(name="no caption")
    latest = orders[orders["customer_id"] == "u004"].sort_values("order_date")["sku"].tolist()[::-1]
    products.loc[products["sku"] == latest[0], "title"] = None
    products.loc[len(products)] = {"sku": "new", "title": NEW_TITLE, "stock": 1, "name": "no caption"}
    with graphrec.connect(home=managed.home) as graph:
        graph.load(orders, items=products)
        graph.publish("rp3beta:time=usual", rules={"attributes": ["title"]})
        yield graph, dict(zip(products["sku"], products["title"].fillna(products["sku"]), strict=True)), latest


def test_browser_shows_every_view(managed, shop):
    require_tool(chromium := shutil.which("chromium"), "chromium")
    graph, titles, latest = shop
    cli, hosts = Cli(GRAPHREC_HOME=str(managed.home)), set()
    served = [row["item"] for row in graph.recommend("u004", via="app")]
    explanation = graph.explain("u004", served[0])
    trending = [row["title"] for row in graph.recommend("an unknown user", via="app")]
    done = cli("browse", "u004", served[0], "--no-open")
    assert graph.db.address.password not in done.stdout and "u004" not in done.stdout
    assert all(
        hint in done.stderr
        for hint in (titles[served[0]], "--view style", "--table", "cypher DIRECTORY", "Why the item")
    )
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as chrome:
        page = chrome.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(30_000)
        expect.set_options(timeout=30_000)
        page.on("websocket", lambda socket: hosts.add(urlsplit(socket.url).hostname))
        # What the page's policy blocks never gets this far. Anything else is noted, and kept on this machine.
        page.route(
            "**/*",
            lambda route: (
                hosts.add(host := urlsplit(route.request.url).hostname),
                route.continue_() if host == "127.0.0.1" else route.abort(),
            ),
        )
        browser = Browser(page, cli)
        browser.open_link("--view", "style")
        page.get_by_test_id("password").fill(graph.db.address.password)
        page.get_by_test_id("connect").click()
        expect(page.get_by_text("You are connected as user")).to_be_visible()
        expect(browser.run(":style")).to_contain_text("navajowhite")

        shown = browser.read_captions(browser.enter_command("u004"))
        assert shown == {"u004", *(titles[item] for item in latest[:8])} and latest[0] in shown
        assert [row[1] for row in browser.read_rows(browser.enter_command("u004", "--table"))] == latest[:8]

        rows = browser.read_rows(browser.enter_command("u004", "--view", "list", "--table"))
        assert [row[1] for row in rows] == [titles[item] for item in served]
        shown = browser.read_captions(browser.enter_command("u004", "--view", "list"))
        assert shown >= {"u004", *(titles[item] for item in served[:4])}

        parts = [
            [titles[part["item"]], f"{part['contribution'] / explanation.score:.1%}"] for part in explanation.items[:8]
        ]
        assert [row[:2] for row in browser.read_rows(browser.enter_command("u004", served[0], "--table"))][:8] == parts
        shown = browser.read_captions(browser.enter_command("u004", served[0]))
        assert shown >= {"u004", titles[served[0]], explanation.users[0]["user"], *(title for title, _ in parts[:4])}

        assert browser.read_captions(browser.enter_command("--view", "trending")) >= set(trending[:4])
        shown = browser.read_captions(browser.enter_command("new", "--view", "attributes"))
        assert NEW_TITLE in shown and any("canyon" in caption for caption in shown)
    assert hosts == {"127.0.0.1"}
    rows = run_linked_query(graph, "u004", "new", table=True)
    assert rows == run_view_file(graph, "tables/paths", user="u004", item="new")
    assert {row["because_of"]: row["through"] for row in rows}["The Golden Reactor (Sci-fi)"] == "title: golden"

    for query in QUERIES:
        with graph.db.open_session("READ") as session:
            result = session.run(query.read_text("utf-8"), user="u004", item=served[0])
            rows = result.data()
            assert rows and result.consume().query_type == "r", query
        if query.parent.name == "tables":
            assert len(rows) <= 10 and all(len(str(row)) < 200 for row in rows), query
