"""Families of neighbouring tables. In each, the tables differ in one person, who comes last.

PATE draws a seat for each position, so at the end that person shifts no other row's draws.
"""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa

NAN, INF = np.nan, np.inf
BIT = {"type": "integer", "lower": 0, "upper": 1}
TINY = {"a": BIT | {"nullable": True}, "b": BIT, "c": BIT}
TINY_ROWS = list(itertools.product([0, 1, NAN], [0, 1], [0, 1]))
HOSTILE_ROWS = [(INF, -INF, NAN), (-1e308, 1e308, 0.5), (5e-324, NAN, -0.0)]
AREAS = {"area": {"type": "categorical", "categories": ["north", "south"]}}
MAX_ROWS, MAX_WEIGHT = 2, 3


def with_rows(table, rows):
    added = pd.DataFrame(rows, columns=table.columns, dtype=object).astype(table.dtypes)
    return pd.concat([table, added], ignore_index=True)


def bits(n_rows=600):
    random = np.random.default_rng(0)
    a, b, c = (random.random(n_rows) < 0.5) ^ (random.random((3, n_rows)) < 0.25)
    return pd.DataFrame({"a": np.where(random.random(n_rows) < 0.2, NAN, a), "b": b, "c": c}) * 1.0


def every_tiny_row():
    """Every row that the domain holds, and some that it does not."""
    return {str(row): with_rows(bits(), [row]) for row in TINY_ROWS + HOSTILE_ROWS}


def people(areas=True):
    """With weights and areas, and a last person who is absent or strains a cap."""
    random, table = np.random.default_rng(1), bits()
    table["w"] = random.integers(1, 4, len(table)) / 2
    table["area"] = random.choice(["north", "south"], len(table))
    table["id"] = random.integers(400, size=len(table)).astype(str)
    added = {
        "nobody": [],
        "all low": [(0, 0, 0, MAX_WEIGHT, "north", "last")] * MAX_ROWS,
        "all high": [(1, 1, 1, INF, "south", "last")] * MAX_ROWS,
        "far past the cap": [(1, 0, 1, 1e308, "north", " last"), (1, 0, 1, 9, "north", "last")]
        * 400,
        "in both areas": [(NAN, 1, 0, 2.9, area, "last") for area in ("north", "south") * 3],
        "hostile": [(*row, w, "Atlantis", "last") for row in HOSTILE_ROWS for w in (NAN, -INF, 3)],
        "nameless": [(1, 1, 0, 3, "south", None)] * 9,
    }
    unwanted = [] if areas else ["area"]
    return {name: with_rows(table, rows).drop(columns=unwanted) for name, rows in added.items()}


def _records(n_rows):
    """One label is a candidate for release, and another is one row short of that."""
    random = np.random.default_rng(2)
    level = random.integers(3, size=n_rows)
    pay = np.where(random.random(n_rows) < 0.2, NAN, random.gamma(3 + level, 9).round(1))
    job = np.array(["cook", "nurse", "pilot"], object)[level]
    job[:3] = "queen", "twin", "twin"
    town = random.choice(["Ada", "Bly", "Cor"], n_rows)
    return pd.DataFrame(
        {"pay": pay, "year": 2000 + 5 * level + pay % 3 // 1, "job": job, "town": town}
    )


def files(numeric=False, people=False):
    """The text of CSV files with no schema. One more row starts a third block of 512.

    With `people`, the last person has more rows and weight than the caps allow.
    """
    table = _records(1_024).iloc[:, : 2 if numeric else 4].astype({"year": "Int64"})
    table["year"] = table["year"].fillna(2000)
    lines = {
        "nobody": [],
        "usual": ["31.5", "2001", "cook", "Ada"],
        "infinite": ["inf", "-inf", "queen", "Atlantis"],
        "huge": ["1e308", "-1e308", "twin", "1e308"],
        "words": ["unknown", "NaN", "NA", "007"],
        "other formats": ['"1.234,5"', "2001.123456", "31 Jan 2024", '"two\nlines"'],
        "nearly empty": ["", "9" * 400, "x" * 20_000, ""],
    }
    lines = {name: ",".join(cells[: table.shape[1]]) for name, cells in lines.items()}
    if people:
        table = table.assign(id=table.index // 2, w=2 + table.index % 2)
        lines = {name: line and f"{line},last,1e308\n" * 5 for name, line in lines.items()}
    return {name: f"{table.to_csv(index=False)}{line}\n" for name, line in lines.items()}


def objects():
    """A DataFrame with no schema, whose columns can hold anything, Categoricals included."""
    table = _records(1_000)
    table["year"] = table["year"].astype(object)
    table["town"] = table["town"].map({"Ada": 1, "Bly": 2, "Cor": 3}).astype(object)
    table["day"] = (pd.Timestamp("2020") + pd.to_timedelta(table.index % 90, "D")).astype(str)
    table = table.astype({"job": object, "day": object})
    rows = {
        "usual": (31.5, 2001, "cook", 1, "2020-02-02"),
        "missing": (NAN, None, None, None, None),
        "infinite": (INF, -INF, "queen", INF, "9999-12-31T23:59:59.123456789+14:00"),
        "huge": (-1e308, 10**400, "twin", 2.5, "0000-00-00"),
        "words": (5e-324, "unknown", 7, "Atlantis", "31 Jan 2024"),
        "objects": (0.123456789, [2001], b"\xff", (1, 2), pd.Timestamp("2020", tz="UTC")),
    }

    def finished(row):
        whole = with_rows(table, [row])
        return whole.assign(town=pd.Categorical(whole["town"].tolist()))

    return {name: finished(row) for name, row in rows.items()}


def typed():
    """A DataFrame with no schema, whose last row holds the extremes of each storage type."""
    usual = np.random.default_rng(3).integers(1_000, 2_000, 999)

    def table(place):
        def ending(dtype, unit=1):
            ends = np.iinfo(dtype)
            last = [1_500 * unit, ends.min + 1, ends.max, 0][place]
            values = np.append(usual.astype(dtype) * unit, np.array(last, dtype))
            return pa.array(values, mask=(np.arange(1_000) == 999) & (place == 3))

        arrow = {
            "zoned": ending(np.int64, 10**6).cast(pa.timestamp("s", "Europe/Paris")),
            "nanoseconds": ending(np.int64, 10**15).cast(pa.timestamp("ns", "Asia/Tokyo")),
            "date": ending(np.int32).cast(pa.date32()),
            "duration": ending(np.int64).cast(pa.duration("s")),
            "unsigned": ending(np.uint64),
            "decimal": ending(np.int64).cast(pa.decimal128(22, 2)),
        }
        frame = pa.table(arrow).to_pandas(types_mapper=pd.ArrowDtype)
        frame["half"] = np.append(usual, [1_500, -INF, 65_504, NAN][place]).astype(np.float16)
        ticks = ending(np.int64, 10**6).fill_null(np.iinfo(np.int64).min).to_numpy()
        return frame.assign(plain=ticks.view("datetime64[s]"))

    return {name: table(place) for place, name in enumerate(["usual", "least", "most", "null"])}
