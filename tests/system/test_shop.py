"""examples/shop, driven in Chromium on its own export."""

import os
import shutil
import subprocess
import sys
from urllib.parse import urljoin

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, require_tool

SHOP = ROOT / "examples" / "shop"
MARKUP = '"><b>bold</b> & co'


@pytest.fixture
def export(tmp_path):
    subprocess.run([sys.executable, SHOP / "make_export.py", tmp_path], check=True)
    products = pd.read_csv(tmp_path / "products.csv", dtype={"price": str})
    products.loc[products["sku"] == "P013", "name"] += MARKUP
    products.to_csv(tmp_path / "products.csv", index=False)
    return products.set_index("name"), pd.read_csv(tmp_path / "events.csv")


@pytest.fixture
def link(export, cli, tmp_path):
    cli("load", tmp_path / "events.csv", "--items", tmp_path / "products.csv")
    cli("publish", "-m", "md", "--again", "--cap", "brand=3", "--attributes", "category", "--attributes", "title")
    command = [sys.executable, SHOP / "app.py", tmp_path / "products.csv"]
    with subprocess.Popen(command, env=os.environ | cli.environment, stdout=subprocess.PIPE, text=True) as app:
        yield app.stdout.readline().strip()
        app.terminate()


@pytest.fixture
def page():
    require_tool(chromium := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser.new_page()


def test_widgets_show_expected_items_and_reasons(page, export, link, graph):
    products, events = export
    names = dict(zip(products["sku"], products.index, strict=True))

    def read_widget(heading):
        """Each row's title and reason. No list may have a product that is sold out, or pass the cap."""
        section = page.get_by_role("region", name=heading, exact=True)
        titles = section.get_by_role("button").all_inner_texts()
        assert all(products.loc[titles, "stock"] > 0) and all(products.loc[titles, "brand"].value_counts() <= 3)
        return dict(zip(titles, section.locator(".reason").all_inner_texts(), strict=True))

    def click_and_wait(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).first.click()

    def assert_page_fits():
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width

    user = events.loc[events["event"] == "return", "customer_id"].iloc[0]
    user_events = events[events["customer_id"] == user]
    touched = set(user_events["sku"].map(names))
    last_events = user_events[user_events["event"] != "view"].groupby("sku")["event"].last().rename(names)
    kept = set(last_events.index[last_events == "purchase"])
    returned = set(last_events.index) - kept

    page.goto(f"{link}?user={user}")
    assert_page_fits()
    for_you, again, arrivals = read_widget("For you"), read_widget("Buy again"), read_widget("New arrivals")
    assert len(for_you) == 8 and returned and not for_you.keys() & (kept | returned)
    assert {
        reason.removeprefix("Because of ").removeprefix("New, because of ") for reason in for_you.values()
    } <= touched
    assert len(again) == 4 and again.keys() <= kept and set(again.values()) == {"You have bought this before"}
    assert len(arrivals) == 4 and not arrivals.keys() & set(events["sku"].map(names))
    assert {reason.removeprefix("New, because of ") for reason in arrivals.values()} <= touched

    click_and_wait("Tea & Coffee", "link")
    assert_page_fits()
    assert list(products.loc[list(read_widget("Picked for you")), "category"]) == ["Tea & Coffee"] * 8

    disliked = next(iter(for_you))
    for name, role in (("Home", "link"), (disliked, "button"), ("Not for me", "button")):
        click_and_wait(name, role)
    assert len(read_widget("For you")) == 8 and disliked not in read_widget("For you")

    page.get_by_label("Customer").fill(MARKUP)
    click_and_wait("Switch")
    assert list(read_widget("For you").values()) == ["Popular now"] * 8 and not read_widget("Buy again")
    assert page.get_by_label("Customer").input_value() == MARKUP
    chosen = next(iter(read_widget("For you")))
    click_and_wait(chosen)
    assert_page_fits()
    assert list(read_widget("Similar items").values()) == [f"Related to {chosen}"] * 4
    click_and_wait("Add to basket")
    assert_page_fits()
    assert list(read_widget("Goes with your basket").values()) == [f"Goes with {chosen}"] * 4
    click_and_wait("Buy")
    assert list(read_widget("Buy again")) == [chosen] and chosen not in read_widget("For you")
    assert next(iter(read_widget("For you").values())) == f"Because of {chosen}"

    page.goto(urljoin(link, "product?item=P013"))
    assert page.locator("h1").inner_text() == names["P013"] and page.locator("b").count() == 0
    assert list(products.loc[list(read_widget("Similar items")), "category"]) == ["Kitchen"] * 4

    write = "dislike?user=nobody&item=P001"
    assert page.request.get(urljoin(link, "/home")).status == 403
    assert page.request.post(urljoin(link, f"/wrong/{write}")).status == 403
    assert page.request.get(urljoin(link, write)).status == 404
    assert graph.db.run_read("MATCH (u:User {id: 'nobody'}) RETURN u") == []
