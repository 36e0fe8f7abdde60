import datetime
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files import ReadOptions, open_source, read_table

N_ROWS = 300_000
LONG = pa.table(
    {
        "row": np.arange(N_ROWS),
        "town": pa.array(["Ely", "Rye", None], pa.large_string()).take(np.arange(N_ROWS) % 3),
    }
)
TYPED = pa.table(
    {
        "count": pa.array([2**62 + 1, None]),
        "small": pa.array([1, None], pa.uint8()),
        "flag": [True, None],
        "day": [datetime.date(2020, 1, 31), None],
        "time": pa.array([0, None], pa.timestamp("ms", "Europe/Rome")),
        "label": ["a", None],
        "level": pa.array(["a", None]).dictionary_encode(),
    }
)


@pytest.fixture(scope="module")
def long_sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for kind in ("parquet", "csv"):
        (folder / kind).mkdir()
    for number, rows in enumerate((LONG[:10], LONG[:0], LONG[10:200_000], LONG[200_000:])):
        pq.write_table(rows, folder / f"parquet/{number}.parquet", row_group_size=40_000)
        pl.from_arrow(rows).write_csv(folder / f"csv/{number}.csv")
    return {
        "parquet": folder / "parquet",
        "csv": folder / "csv",
        "list": sorted(map(str, (folder / "parquet").iterdir())),
        "table": LONG,
        "dataset": ds.dataset(folder / "parquet"),
        "filtered dataset": ds.dataset(folder / "parquet").filter(ds.field("row") >= 0),
        "dataset in memory": ds.dataset(LONG),
        "polars": pl.from_arrow(LONG),
        "lazy polars": pl.scan_parquet(folder / "parquet"),
    }


@pytest.mark.parametrize(
    ("kind", "knows_count"),
    [
        *((kind, True) for kind in ("parquet", "list", "table", "dataset", "polars")),
        *(
            (kind, False)
            for kind in ("csv", "filtered dataset", "dataset in memory", "lazy polars")
        ),
    ],
)
def test_the_shares_in_order_make_up_the_table(long_sources, kind, knows_count):
    source = open_source(long_sources[kind])
    assert source.n_rows == (N_ROWS if knows_count else None)
    assert (len(source.template), source.is_untyped) == (0, kind == "csv")
    for parts in (1, 3, 20):
        batches = [batch for part in range(parts) for batch in source.batches(part, parts)]
        assert 0 < min(map(len, batches)) <= max(map(len, batches)) <= 2**17
        tables = [pa.table(batch).cast(LONG.schema) for batch in batches]
        assert pa.concat_tables(tables).equals(LONG)
    assert source.read().dtypes.equals(source.template.dtypes)


def test_hosts_get_even_shares_of_row_groups(long_sources):
    source = open_source(long_sources["parquet"])
    sizes = [sum(map(len, source.batches(part, 3))) for part in range(3)]
    assert max(abs(size - N_ROWS / 3) for size in sizes) <= 40_000


def test_parquet_text_stays_in_its_dictionary_unless_the_writer_gave_that_up(tmp_path):
    pq.write_table(LONG.append_column("id", LONG["row"].cast("string")), tmp_path / "in.parquet")
    source = open_source(tmp_path)
    batch = next(source.batches())
    assert len(batch) == 2**17
    assert pa.types.is_dictionary(batch["town"].dtype.pyarrow_dtype)
    assert source.template["town"].dtype == pd.ArrowDtype(pa.large_string())
    assert batch["id"].dtype == pd.ArrowDtype(pa.string())


def test_wide_tables_come_in_shorter_batches():
    wide = pa.table({f"c{place}": LONG["row"][:10_000] for place in range(1000)})
    assert len(next(open_source(wide).batches())) == 4096
    with pytest.raises(InputError, match="1,001 columns"):
        open_source(wide.append_column("more", wide["c0"]))


def test_a_reader_that_stops_early_leaves_no_thread(long_sources):
    before = set(threading.enumerate())
    batches = open_source(long_sources["csv"]).batches()
    next(batches)
    assert set(threading.enumerate()) > before
    batches.close()
    assert set(threading.enumerate()) <= before


def test_parquet_types_do_not_depend_on_the_rows(tmp_path):
    frames = []
    for rows in (TYPED[:0], TYPED[:1], TYPED[1:], TYPED):
        pq.write_table(rows, tmp_path / "in.parquet")
        frames.append(read_table(tmp_path))
    assert len({tuple(map(str, frame.dtypes)) for frame in frames}) == 1
    assert frames[-1]["count"].tolist() == [2**62 + 1, pd.NA]
    assert frames[-1]["level"].cat.categories.tolist() == ["a"]
    assert open_source(tmp_path).template["level"].cat.categories.empty


def test_an_order_of_categories_is_kept(tmp_path):
    levels = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"x": levels}, index=[5, 2]).to_parquet(tmp_path / "in.parquet")
    for data in (tmp_path, pl.DataFrame({"x": list(levels)}, {"x": pl.Enum(levels.categories)})):
        frame = read_table(data)
        assert list(frame) == ["x"]
        assert (frame["x"] > "low").tolist() == [True, False]


@pytest.mark.parametrize("is_coded", [False, True])
def test_an_oversized_cell_is_missing(tmp_path, is_coded):
    cells = pa.array(["x" * 10_001, "é" * 10_000, None, "a"])
    table = pa.table({"x": cells.dictionary_encode() if is_coded else cells})
    pq.write_table(table, tmp_path / "in.parquet")
    for data in (table, tmp_path):
        (batch,) = open_source(data).batches()
        assert pa.array(batch["x"]).to_pylist() == [None, "é" * 10_000, None, "a"]


def test_a_folder_is_its_tables_in_order(tmp_path):
    (tmp_path / "b.csv").write_text("Y;x\n4;3\n")
    (tmp_path / "a.CSV").write_text("x,y\n1,2\n")
    for other in ("notes.md", "._a.csv", "_SUCCESS", "c.csv.0123.partial"):
        (tmp_path / other).write_text("not a table")
    assert read_table(tmp_path).to_dict("list") == {"x": ["1", "3"], "y": ["2", "4"]}
    assert list(read_table(tmp_path, ReadOptions(declared=["X"]))) == ["X", "y"]


def test_subfolders_hold_a_column(tmp_path):
    table = pa.table({"x": [1, 2, 3], "area": ["007", "a/b", None]})
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["area"], partitioning_flavor="hive"
    )
    for data in (tmp_path, ds.dataset(tmp_path, partitioning="hive")):
        assert pa.table(read_table(data)).sort_by("x").to_pydict() == table.to_pydict()


def test_parts_may_hold_text_in_any_way(tmp_path):
    many = list(map(str, range(300)))
    parts = [
        pa.nulls(1),
        pa.array(pd.Categorical(["a"])),
        pa.array(pd.Categorical(many)),
        pa.array(["b"], pa.string_view()),
        pa.array(["c"]),
    ]
    for number, part in enumerate(parts):
        numbers = pa.array(range(len(part))) if number else part
        pq.write_table(pa.table({"x": part, "y": numbers}), tmp_path / f"{number}.parquet")
    frame = read_table(tmp_path)
    assert frame["x"].tolist() == [np.nan, "a", *many, "b", "c"]
    assert frame["y"].dtype == "int64[pyarrow]"


@pytest.mark.parametrize(
    ("name", "other", "cause"),
    [
        ("b.parquet", {"y": [1]}, "has the column 'x'"),
        ("b.parquet", {"x": [0.5]}, "int64 in .*a.parquet, but double in .*b.parquet"),
        ("b.parquet", {"x": [[1]]}, "lists"),
        ("b.csv", {"x": [1]}, "mixes"),
        ("old/b.parquet", {"x": [1]}, "directly in"),
        ("sex=F/b.parquet", {"x": [1]}, "has the column 'sex'"),
    ],
)
def test_a_folder_that_is_not_one_table_is_refused_on_opening(tmp_path, name, other, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(other), tmp_path / name)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path)


@pytest.mark.parametrize(
    "other", [{"x": [1]}, {"x": [1], "y": [0.5]}, {"x": [1], "y": [1], "z": [1]}]
)
def test_a_dataset_whose_parts_disagree_is_refused_on_opening(tmp_path, other):
    pq.write_table(pa.table({"x": [1], "y": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(other), tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet"):
        open_source(ds.dataset(tmp_path))


def test_no_file_is_read_twice(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match="twice"):
        open_source([tmp_path, tmp_path / "a.csv"])
    (tmp_path / "latest.csv").symlink_to("a.csv")
    with pytest.raises(InputError, match="twice"):
        open_source(tmp_path)


@pytest.mark.parametrize("data", [[], 3, {"x": [1]}, ["a.csv", 3], "absent.csv"])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(InputError, match=r"table must be|empty|no file"):
        open_source(data)


def test_damaged_parquet_is_refused_by_name(tmp_path):
    pq.write_table(LONG[:5000], path := tmp_path / "part-7.parquet", write_page_checksum=True)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    with pytest.raises(InputError, match=r"part-7\.parquet: it is damaged, cut short"):
        open_source(tmp_path)
    path.write_bytes(whole[:5000] + b"\xff" * 8 + whole[5008:])
    source = open_source(tmp_path)
    with pytest.raises(InputError, match=r"part-7\.parquet: it is damaged.*checksum"):
        list(source.batches())


def test_a_file_that_changes_between_passes_is_refused(tmp_path):
    (path := tmp_path / "in.csv").write_text("x,y\n1,2\n")
    source = open_source(path)
    path.write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(InputError, match="changed"):
        source.read()


def test_polars_is_not_imported_unasked():
    script = (
        "import sys, pyarrow, pyarrow.dataset; from dpsynth_jax.frames.files import read_table; "
        "read_table(pyarrow.dataset.dataset(pyarrow.table({'x': [1]}))); "
        "sys.exit('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_order_of_labels_is_kept_only_where_the_file_stores_it(tmp_path):
    grades = pd.DataFrame({"grade": pd.Categorical(list("cab"), list("bca"), ordered=True)})
    paths = [tmp_path / f"{name}.parquet" for name in ("stored", "plain", "polars")]
    grades.to_parquet(paths[0])
    grades.to_parquet(paths[1], use_dictionary=False)
    pl.DataFrame({"grade": list("cab")}, {"grade": pl.Enum(list("bca"))}).write_parquet(paths[2])
    for opened in (lambda path: path), ds.dataset:
        stored, *others = (open_source(opened(path)).read()["grade"] for path in paths)
        assert (stored.cat.ordered, list(stored.cat.categories)) == (True, list("bca"))
        assert not any(each.cat.ordered for each in others)
    assert not open_source(paths[:2]).template["grade"].cat.ordered
