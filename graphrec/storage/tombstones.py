"""Tombstones of erased users, and the purge that keeps those users out of the graph and its models.

A tombstone holds checksums of the user id and the erasure time. Only interactions dated after that time are accepted.
"""

import hashlib
import time
from collections.abc import Iterable

import numpy as np

from graphrec.common.arrays import Floats
from graphrec.data.interactions import Interactions
from graphrec.data.timestamps import CLOCK_TOLERANCE
from graphrec.storage.client import Client
from graphrec.storage.queries import TOMBSTONE_ALPHABET

_CHARACTER_CODES = {character: code for code, character in enumerate(TOMBSTONE_ALPHABET)}
_DIGEST_PREFIX = "sha256-"


def compute_tombstone_keys(user: str) -> set[str]:
    """Return the possible hashed tombstone keys of `user`. The write templates compute the same key, unhashed.

    Neo4j versions count a non-BMP character, such as an emoji, as one or as two, so such an id has two keys.
    """
    keys = set()
    for non_bmp_length in (1,) if user.isascii() else (1, 2):
        first = second = 1
        unencoded = ""  # the characters that are not in the alphabet
        for character in user:
            code = _CHARACTER_CODES.get(character, len(TOMBSTONE_ALPHABET))
            for _ in range(non_bmp_length if character > "\uffff" else 1):
                first, second = (first * 1000003 + code) % 2147483647, (second * 7368787 + code) % 2147483629
            if code == len(TOMBSTONE_ALPHABET):
                unencoded += character
        keys.add(hash_tombstone_key(f"erased:{first}:{second}:{unencoded}:"))
    return keys


def hash_tombstone_key(key: str) -> str:
    """Return `key` with a digest in place of the characters that Cypher had to leave as plain text."""
    prefix, first, second, unencoded, _ = key.split(":")
    if not unencoded or unencoded.startswith(_DIGEST_PREFIX):
        return key
    return f"{prefix}:{first}:{second}:{_DIGEST_PREFIX}{hashlib.sha256(key.encode()).hexdigest()[:32]}:"


def read_tombstones(db: Client) -> dict[str, int]:
    """Return each erasure time by its stored tombstone key."""
    return {row["key"]: row["at"] for row in db.run_read(db.render_query("erasure/read_tombstones"))}


def hash_tombstones(db: Client, keys: Iterable[str]) -> None:
    if renames := [[key, hashed_key] for key in keys if (hashed_key := hash_tombstone_key(key)) != key]:
        db.run_write(db.render_query("erasure/rename_tombstones"), renames=renames)


def find_erased_users(users: Iterable[str], tombstones: dict[str, int]) -> dict[str, int]:
    """Return the latest erasure time of each of `users` that has a tombstone."""
    if not tombstones:
        return {}
    times = {hash_tombstone_key(key): tombstones[key] for key in sorted(tombstones, key=tombstones.__getitem__)}
    return {user: times[key] for user in users for key in compute_tombstone_keys(user) if key in times}


def drop_erased_interactions(db: Client, data: Interactions) -> Interactions:
    """Return `data` without erased users' interactions, except those dated between the erasure and the present."""
    if not (erased := find_erased_users(data.users, read_tombstones(db))):
        return data
    erasure_times = np.full(len(data.users), -np.inf)
    erasure_times[data.users.get_indices(erased)] = list(erased.values())
    data = data.map_roles(lambda pairs: _keep_after_erasure(pairs, erasure_times))
    return _keep_after_erasure(data, erasure_times).compact()


def _keep_after_erasure(data: Interactions, erasure_times: Floats) -> Interactions:
    erased_at, undated = erasure_times[data.edge_user], np.full(len(data), np.nan)
    first_time, count = data.values.get("time", undated), data.values.get("count", np.ones(len(data)))
    last_time = np.fmax(first_time, data.values.get("last_time", undated))
    is_kept = np.isinf(erased_at) | ((last_time > erased_at) & (last_time <= time.time() + CLOCK_TOLERANCE))
    # For a pair that spans the erasure, only the last occurrence is known to be later.
    if (is_spanning := is_kept & (first_time <= erased_at)).any():
        first_time = np.where(is_spanning, last_time, first_time)
        data = data.with_values(time=first_time, count=np.where(is_spanning, 1, count))
    return data.where(is_kept).with_dropped_rows("of erased users", int(count[~is_kept].sum()))


def purge_erased_users(db: Client, listed_users: Iterable[str] = ()) -> None:
    """Delete erased users' data that was rewritten by a late event, or by a job that read it before the erasure.

    `listed_users` may have a published list although they are no longer in the graph.
    """
    if not (tombstones := read_tombstones(db)):
        return
    hash_tombstones(db, tombstones)
    users = db.run_read(db.render_query("graph/list_ids", kind="user"))[0]["ids"]
    if erased := list(find_erased_users({*users, *listed_users}, tombstones).items()):
        db.run_write(db.render_query("erasure/purge_users"), erased=erased)
        db.run_write(db.render_query("erasure/delete_lists"), erased=erased)
