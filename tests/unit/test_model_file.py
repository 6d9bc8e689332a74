"""Pickling, streams, permissions and corrupt model files."""

import gzip
import io
import pickle
import stat
import tracemalloc
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import graphrec
from graphrec import Model
from graphrec.errors import InputError, UnknownIdError

EDGES = pd.DataFrame({"user": list("abcbcc"), "item": list("xxxyyz"), "time": 1_700_000_000 + np.arange(6) * 86_400})
ITEMS = pd.DataFrame({"item": list("xyzw"), "title": ["Red tea", "Jam", "Mug", "Green tea"], "stock": [1, 0, 2, 2]})


@pytest.fixture(scope="module")
def model():
    return graphrec.fit(EDGES, "md", {"exclude": ["y"]})


@pytest.fixture(scope="module")
def content(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "shop.model"
    model.save(path)
    return path.read_bytes()


def replace_member(content, name, data, compression=zipfile.ZIP_STORED):
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w", compression) as target:
        for member in source.namelist():
            if member != name:
                target.writestr(member, source.read(member))
            elif data is not None:
                target.writestr(member, data)
    return output.getvalue()


def build_npy(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.mark.parametrize("method", ["md", "spectral:time=usual", "filter", "trending"])
def test_unpickled_model_gives_same_results(method):
    model = graphrec.fit(EDGES, method, items=ITEMS, again=True, attributes="title", cap={"stock": 1})
    expected = model.recommend(["a", "b", "unknown"], where="stock>=1")
    restored = pickle.loads(pickle.dumps(model))
    assert restored.recommend(["a", "b", "unknown"], where="stock>=1") == expected
    assert restored.audience("w") == model.audience("w")


def test_model_and_errors_cross_process_boundary(model):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert [row["item"] for row in pool.submit(model.recommend, "a").result()] == ["z"]
        with pytest.raises(UnknownIdError):
            pool.submit(model.similar, "unknown").result()
        with pytest.raises(InputError, match="`k` must be an integer"):
            pool.submit(model.recommend, "a", 0).result()


@pytest.mark.parametrize(("opener", "mode"), [(open, "wb"), (open, "ab"), (gzip.open, "wb")])
def test_save_and_load_accept_binary_streams(model, tmp_path, opener, mode):
    with opener(tmp_path / "shop", mode) as stream:
        stream.write(b"prefix")
        model.save(stream)
        assert not stream.closed
    with opener(tmp_path / "shop", "rb") as stream:
        stream.read(6)
        assert [row["item"] for row in Model.load(stream).recommend("a")] == ["z"]
        assert not stream.closed


@pytest.mark.parametrize("stream", [io.StringIO("text"), None, b"shop.model"])
def test_other_stream_types_raise_input_error(model, stream):
    with pytest.raises(InputError, match="mode 'wb'"):
        model.save(stream)
    with pytest.raises(InputError, match="mode 'rb'"):
        Model.load(stream)


def test_saved_file_is_readable_by_owner_only(model, tmp_path):
    path = tmp_path / "shop.model"
    path.touch(0o644)
    model.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_excessive_expansion_is_rejected_before_allocation(content, tmp_path):
    array = build_npy("{'descr': '|u1', 'fortran_order': False, 'shape': (20000000,)}", bytes(20_000_000))
    (tmp_path / "shop").write_bytes(replace_member(content, "header.npy", array, zipfile.ZIP_DEFLATED))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"expands from [\d,]+ to 20,00"):
            Model.load(tmp_path / "shop")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_recompressed_model_loads(content):
    loaded = Model.load(io.BytesIO(replace_member(content, None, None, zipfile.ZIP_DEFLATED)))
    assert [row["item"] for row in loaded.recommend("a")] == ["z"]


@pytest.mark.parametrize(
    "data",
    [
        build_npy("{'descr': '|b1', 'fortran_order': False, 'shape': (3, }", bytes(3)),
        build_npy("{'descr': '|b1', 'fortran_order': False, 'shape': (3,), ", bytes(3)),
        build_npy("{'descr': '|b1', 'fortran_order': False, 'shape': (1000000000000000,)}"),
        build_npy("{'descr': '|V0', 'fortran_order': False, 'shape': (1000000000000000,)}"),
        b"not an array",
        None,
    ],
)
def test_corrupt_or_missing_array_raises_input_error(content, tmp_path, data):
    (tmp_path / "shop").write_bytes(replace_member(content, "eligible.npy", data))
    with pytest.raises(InputError, match="is corrupt"):
        Model.load(tmp_path / "shop")


@seed(0)
@settings(max_examples=300, deadline=None)
@given(st.data())
def test_changed_byte_raises_input_error_or_has_no_effect(content, data):
    changed = bytearray(content)
    changed[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(InputError):
        assert [row["item"] for row in Model.load(io.BytesIO(changed)).recommend("a")] == ["z"]
