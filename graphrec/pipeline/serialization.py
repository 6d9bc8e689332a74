"""The model file: an NPZ archive of plain arrays, one of which is a JSON header. Nothing is pickled."""

import io
import json
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphrec.common.storage_keys import from_stored, to_stored
from graphrec.data.csr import CsrIndex
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError
from graphrec.methods.spec import Method, parse_method
from graphrec.pipeline.catalog import Catalog
from graphrec.pipeline.npz import read_arrays
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.rules import Rules
from graphrec.scoring.batch import Batch
from graphrec.scoring.fitter import Expertise, Fitter
from graphrec.scoring.neighbors import NeighborMatrix
from graphrec.scoring.query import Query
from graphrec.scoring.scorers import FixedScorer, ItemItemScorer, Scorer
from graphrec.scoring.temporal import Trend

FORMAT = "graphrec model"
FORMAT_VERSION = 2
_FILE_MODE = 0o600  # the file contains every user's history
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError)
_CONTENT_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def save_recommender(recommender: Recommender, path: Path) -> None:
    """Write `recommender` to `path` atomically, readable by its owner only."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".graphrec-") as directory:
            temporary_path = Path(directory, "model.npz")
            temporary_path.touch(_FILE_MODE)
            np.savez(temporary_path, **_collect_arrays(recommender))
            temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Pass the path of a writable file.") from error


def write_recommender(recommender: Recommender, stream: IO[bytes]) -> None:
    """Write `recommender` at the position of `stream`, which need not be seekable, and leave `stream` open."""
    buffer = io.BytesIO()  # zipfile seeks backwards, which fails on a gzip stream and corrupts a file in append mode
    np.savez(buffer, **_collect_arrays(recommender))
    buffer.seek(0)
    try:
        shutil.copyfileobj(buffer, stream)
    except (AttributeError, TypeError, ValueError, OSError) as error:
        raise InputError(
            f"Cannot write to {stream!r:.80}: {error}. Pass a path, or a stream opened with mode 'wb'."
        ) from error


def _collect_arrays(recommender: Recommender) -> dict[str, Any]:
    data, all_users, trend = recommender.data, recommender.all_users, recommender.trend
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "method": str(recommender.method),
        "rules": to_stored(recommender.rules),
        "users": list(data.users),
        "items": list(data.items),
        "titles": data.titles,
        "item_properties": data.item_properties,
        "trend": trend and to_stored(trend),
    }
    arrays: dict[str, Any] = {
        "fallback": recommender.popularity,
        "eligible": all_users.eligible,
        "ages": all_users.ages,
        "counts": all_users.counts,
        "hinted": all_users.hinted,
    }
    for name, rows in (
        ("seen", all_users.seen),
        ("recent", all_users.explicit_history),
        ("rejected", all_users.rejected),
    ):
        if rows is not None:
            arrays |= {f"{name}_starts": rows.indptr, f"{name}_members": rows.indices}
    if trend is not None:
        arrays |= {"trend": trend.item_trends, "rising": trend.trending_items}
    if recommender.expertise is not None:
        arrays |= {"expertise": recommender.expertise.user_expertise, "expertise_mass": recommender.expertise.item_sums}
    if isinstance(recommender.scorer, ItemItemScorer):
        matrix = recommender.scorer.neighbors
        arrays |= {"table_starts": matrix.indptr.view(np.int64), "table_members": matrix.indices.view(np.int32)}
        arrays |= {"table_scores": matrix.scores, "table_items": matrix.item_order}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    header["arrays"] = list(arrays)  # a zip directory has no checksum, so corruption could hide an optional array
    return {"header": np.frombuffer(json.dumps(header, default=str).encode(), np.uint8), **arrays}


def load_recommender(path: Path, threads: int | None = None) -> Recommender:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Pass the path of a saved model.") from error
    with file:
        return _parse_model_file(file, str(path), threads)


def read_recommender(stream: IO[bytes], threads: int | None = None) -> Recommender:
    """Read from the position of `stream`, which need not be seekable, to its end, and leave `stream` open."""
    try:
        buffer = io.BytesIO(stream.read())
    except (*_ARCHIVE_ERRORS, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read from {stream!r:.80}: {error}. Pass a path, or a stream opened with mode 'rb'."
        ) from error
    return _parse_model_file(buffer, "The stream", threads)


def _parse_model_file(file: IO[bytes], name: str, threads: int | None) -> Recommender:
    try:
        arrays = read_arrays(file, name)
        header = json.loads(arrays.pop("header").tobytes())
        _require_valid(header["format"] == FORMAT)
        if (version := header["version"]) > FORMAT_VERSION:
            raise InputError(
                f"{name} has format {version}, and this graphrec reads up to {FORMAT_VERSION}. Upgrade graphrec."
            )
        _require_valid(arrays.keys() >= set(header.get("arrays", ())))
        return _restore_recommender(header, _ArrayReader(arrays), threads)
    except InputError:
        raise
    except (*_ARCHIVE_ERRORS, *_CONTENT_ERRORS) as error:
        raise InputError(f"{name} is corrupt, or is not a graphrec model. Fit and save the model again.") from error


def _require_valid(condition: object) -> None:
    if not condition:
        raise ValueError("inconsistent arrays")


class _ArrayReader:
    """Reads a model file's arrays, and validates every length and index, because the kernels do not check bounds."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = arrays

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def read_values(self, name: str, length: int, dtype: type = np.float64) -> Any:
        array = self._arrays[name]
        _require_valid(array.shape == (length,))
        return array.astype(dtype, casting="same_kind", copy=False)

    def read_indices(self, name: str, bound: int) -> Any:
        array = self._arrays[name]
        _require_valid(array.ndim == 1 and array.min(initial=0) >= 0 and array.max(initial=0) < bound)
        return array.astype(np.int32, casting="same_kind", copy=False)

    def read_csr(self, name: str, row_count: int, bound: int) -> CsrIndex:
        indptr = self.read_values(f"{name}_starts", row_count + 1, np.int64)
        rows = CsrIndex(indptr, self.read_indices(f"{name}_members", bound))
        _require_valid(rows.indptr[0] == 0 and rows.indptr[-1] == len(rows.indices) and (rows.row_lengths >= 0).all())
        return rows


def _restore_recommender(header: dict[str, Any], arrays: _ArrayReader, threads: int | None) -> Recommender:
    method, user_count, item_count = parse_method(header["method"]), len(header["users"]), len(header["items"])
    seen = arrays.read_csr("seen", user_count, item_count)
    history = arrays.read_csr("recent", user_count, item_count) if "recent_starts" in arrays else None
    rejected = arrays.read_csr("rejected", user_count, item_count) if "rejected_starts" in arrays else None
    _require_valid(rejected is None or (rejected.row_lengths <= seen.row_lengths).all())
    entry_count = len((seen if history is None else history).indices)
    all_users = Query(
        seen,
        k=1,
        eligible=arrays.read_values("eligible", item_count, np.bool_) if "eligible" in arrays else None,
        explicit_history=history,
        ages=arrays.read_values("ages", entry_count) if "ages" in arrays else None,
        counts=arrays.read_values("counts", entry_count) if "counts" in arrays else None,
        hinted=arrays.read_values("hinted", entry_count, np.bool_) if "hinted" in arrays else None,
        rejected=rejected,
    )
    edges = all_users.interacted_items
    data = Interactions(
        IdIndex(header["users"]),
        IdIndex(header["items"]),
        edges.row_indices.astype(np.int32),
        edges.indices,
        titles=header["titles"],
        item_properties=header["item_properties"],
    )
    trends, expertise = {}, {}
    if method.time_scale:
        scores, trending = arrays.read_values("trend", item_count), arrays.read_indices("rising", item_count)
        trends[method.time_scale] = from_stored(Trend, header["trend"], item_trends=scores, trending_items=trending)
    if measure := method.walk.expertise:
        expertise[measure] = Expertise(
            arrays.read_values("expertise", user_count), arrays.read_values("expertise_mass", item_count)
        )
    catalog, fitter = Catalog(data, from_stored(Rules, header["rules"])), Fitter(data, expertise, trends)
    scorer, batch = _restore_scorer(arrays, method, fitter), Batch(data, all_users, method.round_count, threads)
    return Recommender.from_parts(catalog, method, fitter, scorer, batch, arrays.read_values("fallback", item_count))


def _restore_scorer(arrays: _ArrayReader, method: Method, fitter: Fitter) -> Scorer:
    item_count = len(fitter.data.items)
    if method.is_popularity_based:
        return FixedScorer(arrays.read_values("fallback", item_count))
    if not method.is_item_item:
        return fitter.fit(method)
    rows, item_order = arrays.read_csr("table", item_count, item_count), arrays.read_indices("table_items", item_count)
    _require_valid(np.array_equal(np.sort(item_order), np.arange(item_count)))
    permuted = NeighborMatrix.from_rows(rows, arrays.read_values("table_scores", len(rows.indices), np.float32))
    neighbors = permuted._replace(item_order=item_order, item_positions=np.argsort(item_order).astype(np.int32))
    trend_term = fitter.build_trend_term(method)
    return ItemItemScorer.from_neighbors(neighbors, bool(method.walk.shape), method.half_life, trend_term)
