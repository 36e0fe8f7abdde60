import csv
import datetime
import decimal
import errno
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files import TEXT, read_table, table_writer, write_table

CODED = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
TYPED = pa.table(
    {
        "count": pa.array([None, 2**62 + 1]),
        "small": pa.array([None, 1], pa.uint8()),
        "flag": [None, True],
        "real": pa.array([None, 0.5], pa.float32()),
        "price": [None, decimal.Decimal("-1.50")],
        "day": [None, datetime.date(2020, 1, 31)],
        "time": pa.array([None, 0], pa.timestamp("ms", "Europe/Rome")),
        "label": [None, "=1+1"],
        "level": pa.array([None, "a"]).dictionary_encode(),
    }
)


def written_cells(path, frame):
    write_table(frame, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def write_chunks(path, *chunks, dtypes=None):
    with table_writer(path, dtypes) as writer:
        for chunk in chunks:
            writer.write(chunk)


@pytest.mark.parametrize("dtype", [TEXT, "category", object, CODED])
def test_formulas_stay_text_and_all_else_is_unchanged(tmp_path, dtype):
    formulas = ["=1+1", '=HYPERLINK("x","y")', "+A1", "-2+3", "@SUM(A1)", "\t=A1", "-cmd|'x'!A0"]
    plain = ["<=50K", "-", "--", "-3", "+1.5e-9", "-1,5", "-$5", "a=b", 'a "b"', "a\nb", "é"]
    frame = pd.DataFrame({"=name": pd.Series(formulas + plain, dtype=dtype), "number": -2.5})
    expected = [["'" + cell, "-2.5"] for cell in formulas] + [[cell, "-2.5"] for cell in plain]
    assert written_cells(tmp_path / "out.csv", frame) == [["'=name", "number"], *expected]


def test_csv_output_is_plain_and_loses_no_row(tmp_path):
    frame = pd.DataFrame({"id": ["007", "8"], "town": ["Köln", None]}, dtype=TEXT)
    write_chunks(path := tmp_path / "out.csv", frame[:0], frame[:1], frame[1:])
    assert path.read_bytes() == "id,town\n007,Köln\n8,\n".encode()
    long = pd.DataFrame({"x": pd.array([None, 2**62 + 1] * 40_000, "Int64")})
    assert written_cells(path, long) == [["x"], *[[""], [str(2**62 + 1)]] * 40_000]


def test_parquet_types_survive_a_first_chunk_that_is_empty_or_missing(tmp_path):
    frame, path = read_table(TYPED), tmp_path / "out.parquet"
    write_chunks(path, frame[:0], frame[:1], frame[1:])
    assert pq.read_table(path).to_pydict() == TYPED.to_pydict()
    assert pq.read_schema(path).types[:-1] == TYPED.schema.types[:-1]
    assert pd.read_parquet(path).dtypes[["count", "level"]].tolist() == ["Int64", "category"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_untyped_columns_may_start_missing_and_mix_types(tmp_path, suffix, dtype):
    cells = [[None], ["a"], [1, "b"], list(map(str, range(300)))]
    chunks = [pd.DataFrame({"x": pd.Series(c, dtype=object).astype(dtype), "y": 1}) for c in cells]
    write_chunks(path := tmp_path / f"out{suffix}", *chunks)
    assert read_table(path)["x"].dropna().tolist() == ["a", "1", "b", *cells[-1]]


def test_a_dictionary_is_recorded_as_the_type_asked_for(tmp_path):
    frame = pd.DataFrame({name: pd.Series(["b", None, "a"], dtype=CODED) for name in "xyz"})
    dtypes = {"x": pd.ArrowDtype(pa.large_string()), "y": object}
    dtypes["z"] = pd.CategoricalDtype(ordered=True)
    write_chunks(path := tmp_path / "out.parquet", frame, frame.astype(TEXT), dtypes=dtypes)
    table = pq.read_table(path)
    ordered = pa.dictionary(pa.int32(), pa.string(), ordered=True)
    assert table.schema.types == [pa.large_string(), pa.string(), ordered]
    assert table.to_pydict() == {name: ["b", None, "a"] * 2 for name in "xyz"}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_without_rows_has_its_columns(tmp_path, suffix):
    template, path = read_table(TYPED[:0]), tmp_path / f"out{suffix}"
    for chunks, dtypes in (([template], None), ([], template.dtypes)):
        write_chunks(path, *chunks, dtypes=dtypes)
        found = read_table(path)
        assert (len(found), list(found)) == (0, list(template))
        assert suffix == ".csv" or list(map(str, found.dtypes)) == list(map(str, template.dtypes))


@pytest.mark.parametrize(
    ("other", "cause"), [({"y": [1]}, "same columns"), ({"x": [0.5]}, "int64")]
)
def test_a_chunk_that_does_not_fit_leaves_the_old_file(tmp_path, other, cause):
    (path := tmp_path / "out.parquet").write_text("old")
    with pytest.raises(InputError, match=cause):
        write_chunks(path, pd.DataFrame({"x": [1]}), pd.DataFrame(other))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_running_out_of_room_names_the_file_and_leaves_the_old_one(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    (path := tmp_path / f"out{suffix}").write_text("old")
    chunk = pd.DataFrame({"x": np.random.default_rng(0).random(10_000)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as failure:
            write_chunks(path, *[chunk] * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_killed_writer_leaves_only_a_draft_that_says_so(tmp_path):
    (path := tmp_path / "out.csv").write_text("x,y\nold,old\n")
    script = (
        "import os, sys, pandas; from dpsynth_jax.frames.files import table_writer\n"
        "with table_writer(sys.argv[1]) as writer:\n"
        "    for _ in range(5): writer.write(pandas.DataFrame({'x': range(9999), 'y': 1}))\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    (draft,) = set(tmp_path.iterdir()) - {path}
    assert (draft.suffix, draft.stat().st_size > 0) == (".partial", True)
    assert read_table(tmp_path)["x"].tolist() == ["old"]
