"""The shop's HTML. Every value goes through `escape`, and links are relative, so that they keep the token."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import urlencode

from widgets import Widgets

STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Pages:
    """Renders the pages for one customer."""

    widgets: Widgets
    products: dict  # catalog rows by SKU
    user: str
    basket: list

    def render_home(self):
        return self._render_page(
            "Welcome",
            self._render_widget("For you", self.widgets.get_personalized(self.user)),
            self._render_widget("Buy again", self.widgets.get_repeat_purchases(self.user)),
            self._render_widget("New arrivals", self.widgets.get_new_arrivals(self.user)),
        )

    def render_category(self, name):
        return self._render_page(
            name, self._render_widget("Picked for you", self.widgets.get_category_items(self.user, name))
        )

    def render_product(self, item):
        title = self.products[item]["name"]
        return self._render_page(
            title,
            f"<p>{self._render_details(item)}</p>",
            self._render_button("add", "Add to basket", item=item),
            self._render_button("dislike", "Not for me", item=item),
            self._render_widget("Similar items", self.widgets.get_similar_items(item, title)),
        )

    def render_basket(self):
        titles = {item: self.products[item]["name"] for item in self.basket}
        lines = "".join(f"<li>{escape(title)}</li>" for title in titles.values())
        return self._render_page(
            "Your basket",
            f"<ul>{lines}</ul>{self._render_button('buy', 'Buy')}" if titles else "<p>Your basket is empty.</p>",
            self._render_widget("Goes with your basket", self.widgets.get_basket_complements(titles)),
        )

    def build_url(self, page, **fields):
        return f"{page}?{urlencode({'user': self.user} | fields)}"

    def _render_widget(self, heading, recommendations):
        if not recommendations:
            return ""
        cards = "".join(
            f"<li>{self._render_button('view', entry.title, item=entry.item)}"
            f'<p class="details">{self._render_details(entry.item)}</p>'
            f'<p class="reason">{escape(entry.reason)}</p></li>'
            for entry in recommendations
        )
        return f'<section aria-label="{escape(heading)}"><h2>{escape(heading)}</h2><ol>{cards}</ol></section>'

    def _render_details(self, item):
        product = self.products.get(item)
        return escape(f"{product['brand']} · £{product['price']}") if product else ""

    def _render_button(self, action, text, **fields):
        target = escape(self.build_url(action, **fields))
        return f'<form method="post" action="{target}"><button>{escape(text)}</button></form>'

    def _render_link(self, page, text, **fields):
        return f'<a href="{escape(self.build_url(page, **fields))}">{escape(text)}</a>'

    def _render_page(self, heading, *parts):
        categories = sorted({product["category"] for product in self.products.values()})
        links = [
            self._render_link("home", "Home"),
            *(self._render_link("category", name, name=name) for name in categories),
            self._render_link("basket", f"Basket ({len(self.basket)})"),
        ]
        return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(heading)}</title>
<style>{STYLE}</style>
<header>
  <nav>{"".join(links)}</nav>
  <form action="home">
    <label>Customer <input name="user" value="{escape(self.user)}" size="8" required></label> <button>Switch</button>
  </form>
</header>
<main><h1>{escape(heading)}</h1>{"".join(parts)}</main>
</html>"""
