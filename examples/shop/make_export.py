"""Write a synthetic shop export to a directory: products.csv, events.csv, and the last day's events as today.csv.

python examples/shop/make_export.py export
"""

import argparse
import csv
import random
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

CATEGORIES = {  # the styles and product types of each category
    "Kitchen": ("Copper, Enamel, Steel, Stoneware", "Saucepan, Colander, Mixing Bowl, Ladle, Jug, Baking Dish"),
    "Garden": ("Bamboo, Cedar, Willow, Zinc", "Planter, Trellis, Bird Feeder, Lantern, Seed Tray, Trug"),
    "Tea & Coffee": ("Breakfast, Smoky, Spiced, Vanilla", "Loose Tea, Tea Bags, Beans, Espresso, Chai, Cocoa"),
    "Stationery": ("Indigo, Kraft, Linen, Marbled", "Notebook, Diary, Envelopes, Folder, Sketchbook, Gift Wrap"),
}
CONSUMABLE_CATEGORY = "Tea & Coffee"  # has repeat purchases
BRANDS = ("Alder", "Brook", "Corrie", "Dale", "Esk")
CUSTOMER_COUNT, VISIT_COUNT, DAY_COUNT = 300, 6, 120
COLD_START_INTERVAL = 13  # every nth product is a cold-start item, without events
SOLD_OUT_INTERVAL = 11
PURCHASE_PROBABILITY, RETURN_PROBABILITY, REPEAT_PROBABILITY = 0.6, 0.05, 0.4
CATEGORY_WEIGHT, STYLE_WEIGHT = 8, 5  # view probability multipliers for a customer's favorite category and style


def generate_products(rng):
    products = []
    for category, (styles, kinds) in CATEGORIES.items():
        for style, kind in product(styles.split(", "), kinds.split(", ")):
            number = len(products) + 1
            products.append(
                {
                    "sku": f"P{number:03}",
                    "name": f"{style} {kind}",
                    "category": category,
                    "brand": BRANDS[number % len(BRANDS)],
                    "price": f"{rng.randint(3, 40)}.50",
                    "stock": 0 if number % SOLD_OUT_INTERVAL == 0 else rng.randint(1, 60),
                }
            )
    return products


def generate_events(rng, customer, products, end):
    """Yield the views, purchases and returns of `customer` as export rows."""
    favorite = rng.choice(products)
    weights = [
        (CATEGORY_WEIGHT if item["category"] == favorite["category"] else 1)
        * (STYLE_WEIGHT if item["name"].split()[0] == favorite["name"].split()[0] else 1)
        for item in products
    ]
    consumables = []
    for age in sorted((rng.uniform(0, DAY_COUNT) for _ in range(VISIT_COUNT)), reverse=True):
        time = end - timedelta(days=age)
        for sku in consumables:
            if rng.random() < REPEAT_PROBABILITY:
                yield time, customer, "purchase", sku, 1
        for viewed in rng.choices(products, weights, k=3):
            yield time, customer, "view", viewed["sku"], ""
            if rng.random() > PURCHASE_PROBABILITY:
                continue
            yield time + timedelta(minutes=5), customer, "purchase", viewed["sku"], 1
            if viewed["category"] == CONSUMABLE_CATEGORY:
                consumables.append(viewed["sku"])
            elif rng.random() < RETURN_PROBABILITY:
                yield time + timedelta(days=4), customer, "return", viewed["sku"], -1


def write_csv(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    rng = random.Random(0)
    end = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    products = generate_products(rng)
    active_products = [item for number, item in enumerate(products, 1) if number % COLD_START_INTERVAL]
    events = sorted(
        (
            event
            for number in range(1, CUSTOMER_COUNT + 1)
            for event in generate_events(rng, f"C{number:03}", active_products, end)
        ),
        key=lambda event: event[0],
    )
    directory.mkdir(parents=True, exist_ok=True)
    write_csv(directory / "products.csv", list(products[0]), (item.values() for item in products))
    last_day = end - timedelta(days=1)
    for name, since, until in (("events.csv", events[0][0], last_day), ("today.csv", last_day, end)):
        rows = ((f"{time:%Y-%m-%d %H:%M:%S}", *rest) for time, *rest in events if since <= time < until)
        write_csv(directory / name, ("timestamp", "customer_id", "event", "sku", "quantity"), rows)
    print(f"Wrote products.csv, events.csv and today.csv to {directory}.")


if __name__ == "__main__":
    main()
