"""Synthetic interactions with long-tailed popularity and user clusters."""

from dataclasses import replace

import numpy as np

from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions

_NOUNS_BY_GENRE = {
    "Sci-fi": "Orbit Nebula Android Comet Signal Starship Colony Reactor Galaxy Probe",
    "Crime": "Alibi Witness Verdict Motive Ransom Heist Suspect Clue Informant Forgery",
    "Cooking": "Kitchen Loaf Harvest Pantry Skillet Feast Broth Spice Orchard Supper",
    "History": "Empire Dynasty Treaty Siege Republic Crown Voyage Frontier Citadel Armada",
    "Nature": "Forest Tide Glacier Meadow Heron Reef Canyon Marsh Wolf River",
    "Fantasy": "Dragon Spell Throne Oracle Griffin Amulet Wizard Quest Rune Labyrinth",
}
_ADJECTIVES = "Last Silent Hidden Golden Distant Broken Winter Little Endless Northern Secret Crimson"


def generate_long_tail(users: int, items: int, edges: int, *, groups: int = 20, seed: int = 0) -> Interactions:
    """Generate up to `edges` edges. Item i is in group i mod `groups`; each user draws 80% from one group."""
    rng = np.random.default_rng(seed)
    draw_count = int(edges * 1.3)  # some draws repeat a pair
    activity = rng.lognormal(0, 0.9, users)
    user = np.repeat(np.arange(users, dtype=np.int32), rng.multinomial(draw_count, activity / activity.sum()))
    popularity = (np.arange(items // groups) + 3.0) ** -0.9
    rank = rng.choice(len(popularity), draw_count, p=popularity / popularity.sum())
    group = np.where(rng.random(draw_count) < 0.8, user % groups, rng.integers(groups, size=draw_count))
    data = Interactions.from_rows(_build_ids("u", users), _build_ids("i", items), user, rank * groups + group)
    return data.where(rng.permutation(len(data)) < edges).compact()


def generate_bookshop(seed: int = 0) -> Interactions:
    """Generate a small data set whose titles name their genre, so that a list's relevance is easy to inspect."""
    genre_titles = [
        [f"The {adjective} {noun} ({genre})" for adjective in _ADJECTIVES.split() for noun in nouns.split()]
        for genre, nouns in _NOUNS_BY_GENRE.items()
    ]
    shuffled = np.random.default_rng(seed).permuted(np.array(genre_titles), axis=1)
    titles = dict(zip(_build_ids("i", shuffled.size), shuffled.T.ravel().tolist(), strict=True))
    return replace(generate_long_tail(600, len(titles), 9_000, groups=len(genre_titles), seed=seed), titles=titles)


def _build_ids(prefix: str, count: int) -> IdIndex:
    return IdIndex([f"{prefix}{number:0{len(str(count))}}" for number in range(count)])
