"""An example shop that reads recommendations with the Neo4j driver. docs/tutorials/shop.md is its tutorial.

Set NEO4J_URI and NEO4J_PASSWORD first; `graphrec db status --show-password` prints them.
"""

import argparse
import csv
import os
import secrets
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from neo4j import GraphDatabase
from neo4j.exceptions import DriverError, Neo4jError
from pages import Pages
from widgets import Widgets

HOST = "127.0.0.1"
DEFAULT_CUSTOMER = "C001"
MAX_RETRY_SECONDS = 2  # the driver's default blocks a request for 30 s while Neo4j is down
HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class ShopServer(ThreadingHTTPServer):
    """An HTTP server whose URL paths start with a random token, so that access requires the printed link."""

    def __init__(self, port, widgets, products):
        super().__init__((HOST, port), RequestHandler)
        self.token = secrets.token_urlsafe(16)
        self.widgets, self.products = widgets, products
        self.baskets = defaultdict(list)  # by customer, most recent item first


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.dispatch_request(self.serve_page)

    def do_POST(self):
        self.dispatch_request(self.apply_action)

    def dispatch_request(self, handler):
        shop, url = self.server, urlsplit(self.path)
        token, _, name = url.path.removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(), shop.token.encode()):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the link that the shop printed when it started")
            return
        fields = dict(parse_qsl(url.query))
        user = fields.get("user", "").strip() or DEFAULT_CUSTOMER  # a real shop takes this from its own login
        try:
            handler(Pages(shop.widgets, shop.products, user, shop.baskets[user]), name, fields)
        except (DriverError, Neo4jError, ConnectionError) as error:
            self.send_error(HTTPStatus.BAD_GATEWAY, explain=f"The request to Neo4j failed: {error}")

    def serve_page(self, pages, name, fields):
        if name == "home":
            self.send_html(HTTPStatus.OK, pages.render_home())
        elif name == "basket":
            self.send_html(HTTPStatus.OK, pages.render_basket())
        elif name == "category" and "name" in fields:
            self.send_html(HTTPStatus.OK, pages.render_category(fields["name"]))
        elif name == "product" and fields.get("item") in pages.products:
            self.send_html(HTTPStatus.OK, pages.render_product(fields["item"]))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def apply_action(self, pages, name, fields):
        widgets, user, basket, item = pages.widgets, pages.user, pages.basket, fields.get("item")
        if name == "buy":
            for basket_item in basket:
                widgets.record_purchase(user, basket_item, datetime.now(UTC))
            basket.clear()
            self.send_redirect(pages.build_url("home"))
        elif name == "view" and item in pages.products:
            widgets.record_view(user, item)
            self.send_redirect(pages.build_url("product", item=item))
        elif name == "dislike" and item in pages.products:
            widgets.record_dislike(user, item)
            self.send_redirect(pages.build_url("home"))
        elif name == "add" and item in pages.products:
            if item not in basket:
                basket.insert(0, item)
            self.send_redirect(pages.build_url("basket"))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def send_redirect(self, url):
        self.send_html(HTTPStatus.SEE_OTHER, "", Location=url)

    def send_html(self, status, html, **headers):
        self.send_response(status)
        for name, value in (HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(html.encode())

    def log_request(self, code="-", size="-"):
        """Log nothing, since URLs contain the token."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("products", type=Path, help="the catalog: a CSV file with sku, name, category, brand and price")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    arguments = parser.parse_args()
    uri, password = os.environ.get("NEO4J_URI"), os.environ.get("NEO4J_PASSWORD")
    if not uri or not password:
        parser.error("Set NEO4J_URI and NEO4J_PASSWORD. `graphrec db status --show-password` prints them.")
    credentials = os.environ.get("NEO4J_USERNAME", "neo4j"), password
    try:
        with arguments.products.open(encoding="utf-8", newline="") as file:
            products = {row["sku"]: row for row in csv.DictReader(file)}
        with GraphDatabase.driver(uri, auth=credentials, max_transaction_retry_time=MAX_RETRY_SECONDS) as driver:
            driver.verify_connectivity()
            with ShopServer(arguments.port, Widgets(driver), products) as shop, suppress(KeyboardInterrupt):
                print(f"http://{HOST}:{shop.server_port}/{shop.token}/home", flush=True)
                shop.serve_forever()
    except (OSError, DriverError, Neo4jError) as error:
        parser.exit(1, f"The shop cannot start: {error}\n")


if __name__ == "__main__":
    main()
