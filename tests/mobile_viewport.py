"""Read a report in Chromium, on a screen the size of a phone's."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from support import require_tool

WIDTH, HEIGHT = 390, 844

# Each piece of text, with its size on the screen: a plot's text is scaled with the plot.
TEXTS = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), found = [];
    while (walker.nextNode()) {
        const node = walker.currentNode, parent = node.parentElement;
        if (!node.data.trim() || parent.closest("style, details:not([open]) div")) continue;
        const matrix = parent.getScreenCTM?.(), scale = matrix ? Math.hypot(matrix.a, matrix.b) : 1;
        range.selectNode(node);
        const size = parseFloat(getComputedStyle(parent).fontSize) * scale;
        found.push({text: node.data, size, inPlot: !!matrix, bottom: range.getBoundingClientRect().bottom});
    }
    return found;
}"""


@contextmanager
def open_on_mobile(path):
    require_tool(chromium := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.goto(path.as_uri())
        yield page


def read_first_screen(page):
    return " ".join(" ".join(text["text"] for text in page.evaluate(TEXTS) if text["bottom"] <= HEIGHT).split())


def assert_legible(page):
    texts = page.evaluate(TEXTS)
    assert any(text["inPlot"] for text in texts)
    assert [text for text in texts if text["size"] < 10] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH
