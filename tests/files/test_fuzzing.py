"""Whatever a file holds, its reader gives a sound result or an InputError."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dpsynth_jax as dp
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files import read_table
from dpsynth_jax.table.column import KINDS

SAVED = Path(__file__).parents[1] / "frames/saved/v1-copula.zip"
with zipfile.ZipFile(SAVED) as saved:
    MEMBERS = {name: saved.read(name) for name in saved.namelist()}

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=100)
WORDS = st.sampled_from([*KINDS, "2024-01-31", "0001-01-01", "day_first", "\ud800", "U99999999"])
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.just(10**400), WORDS, st.just("")
)
JSON = st.one_of(SCALARS, st.lists(SCALARS | st.just([]), max_size=3), st.just({"x": 1}))
FIELDS = ["lower", "upper", "categories", "nullable", "ordered", "decimals", "format", "missing"]
COLUMNS = st.builds(
    lambda kind, fields: {"type": kind} | fields,
    st.sampled_from(KINDS),
    st.dictionaries(st.sampled_from([*FIELDS, "type"]), JSON, max_size=2)
    | st.fixed_dictionaries({"lower": SCALARS, "upper": SCALARS}),
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


def edited(content, edits):
    for where, n_removed, inserted in edits:
        start = int(where * len(content))
        content = content[:start] + inserted + content[start + n_removed :]
    return content


def outcome(read, path):
    """What was read, or None after a refusal in one printable line."""
    try:
        return read(path)
    except InputError as error:
        message = str(error)
    assert "\n" not in message.encode().decode()
    return None


def archive_with(path, changes, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in (MEMBERS | changes).items():
            archive.writestr(name, content)
    return path


def places(node):
    """Every container in a JSON value, with each of its keys."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@settings(QUICK, max_examples=400)
@given((st.dictionaries(WORDS, COLUMNS | JSON, max_size=1) | JSON).map(json.dumps))
@example("[" * 100_000)
@example('{"\\ud800": {}}')
@example('{"x": {"type": "real", "missing": "\\ud800"}}')
@example('{"x": {"type": "categorical", "categories": [Infinity]}}')
def test_a_schema_is_refused_or_survives_saving(folder, content):
    (path := folder / "schema.json").write_text(content)
    if (schema := outcome(dp.Schema.from_json, path)) is not None:
        schema.to_json(path)
        assert dp.Schema.from_json(path).to_dict() == schema.to_dict()


@QUICK
@given(EDITS)
def test_a_damaged_release_is_refused_or_unharmed(folder, edits):
    (path := folder / "release.zip").write_bytes(edited(SAVED.read_bytes(), edits))
    if result := outcome(dp.load, path):
        np.testing.assert_array_equal(result.encoded_rows, np.load(io.BytesIO(MEMBERS["rows.npy"])))
        assert result.epsilon == pytest.approx(5)


@QUICK
@given(st.data(), JSON)
def test_an_edited_manifest_is_refused_or_gives_a_table(folder, data, value):
    manifest = json.loads(MEMBERS["manifest.json"])
    found = list(places(manifest))
    node, key = found[data.draw(st.integers(0, len(found) - 1))]
    node[key] = value
    path = archive_with(folder / "release.zip", {"manifest.json": json.dumps(manifest)})
    if result := outcome(dp.load, path):
        assert result.synthetic_data.shape[1] == 2


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_unpickles_nothing(tmp_path):
    trap, rows = Trap(tmp_path / "sprung"), io.BytesIO()
    np.save(rows, np.array([trap]), allow_pickle=True)
    for content in (rows.getvalue(), pickle.dumps(trap)):
        with pytest.raises(InputError, match="damaged"):
            dp.load(archive_with(tmp_path / "release.zip", {"rows.npy": content}))
    assert not trap.path.exists()


def test_a_small_file_cannot_fill_memory(tmp_path):
    path, header = tmp_path / "release.zip", io.BytesIO()
    with pytest.raises(InputError, match="packed more tightly"):
        dp.load(archive_with(path, {"manifest.json": b" " * 2**25}))
    with pytest.raises(InputError, match="packed more tightly"):
        dp.load(archive_with(path, {}, zipfile.ZIP_BZIP2))
    claim = {"descr": "<f8", "fortran_order": False, "shape": (2, 2**50)}
    np.lib.format.write_array_header_1_0(header, claim)
    with pytest.raises(InputError, match="damaged"):
        dp.load(archive_with(path, {"rows.npy": header.getvalue()}))


def test_a_release_of_nothing_but_zeros_is_no_bomb(tmp_path):
    result = dp.load(SAVED)
    result.rows.count, result.rows.values = 2**23, np.zeros((2, 2**23))
    result.save(tmp_path / "release.zip")
    assert dp.load(tmp_path / "release.zip").encoded_rows.shape == (2, 2**23)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "stata", "excel"])
def test_a_damaged_table_is_refused_or_read(folder, suffix):
    path = folder / ("in." + {"stata": "dta", "excel": "xlsx"}.get(suffix, suffix))
    frame = pd.DataFrame({"town": ["Ely", 'a "b"\nc', None] * 9, "pay": [1.5, None, 2] * 9})
    getattr(frame, f"to_{suffix}")(path)
    whole = path.read_bytes()

    @QUICK
    @given(EDITS)
    def check(edits):
        path.write_bytes(edited(whole, edits))
        if (found := outcome(read_table, path)) is not None:
            assert len(found.astype(str)) <= 2 * len(frame)

    check()
