"""The shop's Neo4j reads and writes. Each query is a file in cypher/, sent unmodified."""

import os
from dataclasses import dataclass
from pathlib import Path

from neo4j import RoutingControl

CYPHER_DIRECTORY = Path(__file__).parents[2] / "cypher"
IN_STOCK = {"stock": {"min": 1}}
WIDGET_LENGTH, PAGE_LENGTH = 4, 8
POPULAR, BOUGHT_BEFORE = "Popular now", "You have bought this before"


@dataclass(frozen=True)
class Recommendation:
    item: str
    title: str
    reason: str


class Widgets:
    def __init__(self, driver):
        self.driver = driver
        self.database = os.environ.get("NEO4J_DATABASE", "neo4j")

    def get_personalized(self, user):
        return self._add_reasons(user, self._fetch_list("unseen", PAGE_LENGTH, user=user))

    def get_repeat_purchases(self, user):
        return [_to_recommendation(row, BOUGHT_BEFORE) for row in self._fetch_list("again", WIDGET_LENGTH, user=user)]

    def get_new_arrivals(self, user):
        return self._add_reasons(user, self._fetch_list("arrivals", WIDGET_LENGTH, user=user))

    def get_category_items(self, user, name):
        return self._add_reasons(user, self._fetch_list("recommend", PAGE_LENGTH, user=user, where={"category": name}))

    def get_similar_items(self, item, title):
        rows = self._fetch_list("similar", WIDGET_LENGTH, item=item)
        return [
            _to_recommendation(row, POPULAR if row["source"] == "popular" else f"Related to {title}") for row in rows
        ]

    def get_basket_complements(self, basket):
        """Return items for `basket`, a dict of titles by item. Each reason names the most similar basket item."""
        rows = self._fetch_list("basket", WIDGET_LENGTH, history=list(basket))
        items = [row["item"] for row in rows]
        similarities = [
            (neighbor["score"], neighbor["item"], title)
            for item, title in basket.items()
            for neighbor in self._fetch_list("similar", WIDGET_LENGTH, item=item, allow=items)
            if neighbor["source"] != "popular"
        ]
        reasons = {item: f"Goes with {title}" for _, item, title in sorted(similarities)}
        return [_to_recommendation(row, reasons.get(row["item"], POPULAR)) for row in rows]

    def record_view(self, user, item):
        self._run_write("hint", user=user, item=item, time=None)

    def record_dislike(self, user, item):
        self._run_write("reject", user=user, item=item, time=None)

    def record_purchase(self, user, item, time):
        self._run_write("record_event", user=user, item=item, time=time, rating=None)

    def _add_reasons(self, user, rows):
        items = [row["item"] for row in rows]
        purchased_items = {row["item"] for row in self._fetch_list("again", PAGE_LENGTH, user=user, allow=items)}
        return [
            _to_recommendation(row, BOUGHT_BEFORE if row["item"] in purchased_items else self._fetch_reason(user, row))
            for row in rows
        ]

    def _fetch_reason(self, user, row):
        if row["source"] == "popular":
            return POPULAR
        contributions = self._run_query("serve/explain", RoutingControl.READ, {"user": user, "item": row["item"]})
        history_titles = [
            contribution["title"] or contribution["item"]
            for contribution in contributions
            if contribution["contribution"] > 0
        ]
        if row["source"] == "new":
            return f"New, because of {history_titles[0]}" if history_titles else "New"
        return f"Because of {history_titles[0]}" if history_titles else POPULAR

    def _fetch_list(self, name, k, where=None, allow=None, **parameters):
        # Cypher has no optional parameters, so all are sent, and null disables a filter.
        filters = {"where": IN_STOCK | (where or {}), "allow": allow, "exclude": None, "skip": None}
        return self._run_query(
            f"serve/filtered/{name}", RoutingControl.READ, {"model": "default", "k": k} | filters | parameters
        )

    def _run_write(self, name, **parameters):
        if not self._run_query(f"write/{name}", RoutingControl.WRITE, parameters):
            raise ConnectionError("The graph rejected the write: it is being replaced, or was never loaded.")

    def _run_query(self, name, routing, parameters):
        query = (CYPHER_DIRECTORY / f"{name}.cypher").read_text(encoding="utf-8")
        return self.driver.execute_query(query, parameters, database_=self.database, routing_=routing).records


def _to_recommendation(row, reason):
    return Recommendation(row["item"], row["title"] or row["item"], reason)
