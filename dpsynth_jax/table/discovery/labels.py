"""The labels of a categorical column: those that enough rows share."""

import decimal
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.privacy.curator import Curator
from dpsynth_jax.table import text
from dpsynth_jax.table.column import MAX_CATEGORIES, Label
from dpsynth_jax.table.encoding import Spelled
from dpsynth_jax.table.records import Records
from dpsynth_jax.table.streaming.shuffle import hashes, shuffled

COUNTS = pa.schema(
    {"hash": pa.uint64(), "spelling": pa.large_string(), "native": pa.int8(), "count": pa.int64()}
)
KEYS = COUNTS.names[:-1]


def _bare_counts(cells: Spelled) -> np.ndarray:
    codes, spellings = cells.distinct
    return np.bincount(2 * codes.astype(np.intp) + cells.is_native)[: 2 * len(spellings) - 2]


def count_labels(cells: Spelled, above: int = 0) -> pa.Table:
    """The exact COUNTS of each spelling, as a string and as another type."""
    counts, spellings = _bare_counts(cells), cells.distinct[1]
    places, native = np.divmod(used := np.flatnonzero(counts > above), 2)
    spellings = spellings.take(places)
    return pa.table([hashes(spellings), spellings, native, counts[used]], schema=COUNTS)


def _totals(records: Records, name: str, above: int) -> Iterator[pa.Table]:
    """The whole column's COUNTS, in parts. Their order follows from the labels alone, so a seeded
    release depends neither on the order of the rows nor on how they are split into files.
    """
    if records.is_whole:
        totals = records.map(lambda cells: count_labels(cells, above), name)
    else:
        parts = shuffled(records.map(count_labels, name), COUNTS, records.store, records.hosts)
        sums = (part.group_by(KEYS).aggregate([("count", "sum")]) for part in parts)
        totals = (each.rename_columns({"count_sum": "count"}) for each in sums)
    return (each.sort_by([(key, "ascending") for key in KEYS]) for each in totals)


def commonest(counts: pa.Table) -> dict[Label, float]:
    """The labels in `counts`, commonest first, with one for each meaning, up to the limit."""
    labels: dict[Label, float] = {}
    seen = set()
    for row in counts.sort_by([("count", "descending")])[:MAX_CATEGORIES].to_pylist():
        spelling = row["spelling"]
        label = text.native(spelling) if row["native"] else spelling
        if spelling not in seen and label not in labels:
            labels[label] = float(row["count"])
        seen.add(spelling)
    return labels


def count_repeats(records: Records, name: str, ranks: Sequence[int]) -> np.ndarray:
    """Number the rows of each label from 1, and count those up to each of `ranks`, and the rest.

    One more row of a label adds one more number, so this moves as a histogram does.
    """
    if records.is_whole:
        parts = records.map(_bare_counts, name)
    else:
        parts = (part["count"].to_numpy() for part in _totals(records, name, 0))
    ends = np.array([0, *ranks, np.iinfo(np.int64).max])
    return np.diff(sum((np.minimum(p[:, None], ends).sum(axis=0) for p in parts), 0 * ends))


def release_labels(
    records: Records, name: str, curator: Curator, amount: float, delta: float
) -> dict[Label, float]:
    """The labels that pass the noisy threshold, with their noisy counts."""
    totals = _totals(records, name, curator.neighbours.reach)
    parts = ((part.select(KEYS), part["count"].to_numpy()) for part in totals)
    passed = curator.frequent("categories", parts, amount, delta)
    return commonest(pa.concat_tables(c.append_column("count", pa.array(n)) for c, n in passed))


def _places(labels: Sequence[Label], cells: Spelled) -> np.ndarray:
    """Where each label stands among the column's spellings, or infinity."""
    spelled = pa.array(map(text.spell, labels), pa.large_string())
    places = pc.index_in(spelled, cells.distinct[1]).cast(pa.float64())
    return places.fill_null(np.inf).to_numpy()


def _by_value(label: Label) -> tuple:
    meaning = text.meaning(str(label))
    return not isinstance(meaning, decimal.Decimal), meaning, str(label)


def in_public_order(labels: Iterable[Label], cells: Spelled) -> tuple[Label, ...]:
    """An ordered dtype's own order, or else numbers by value and then words."""
    return ordered(labels, Records({"": cells.storage}, [{"": cells}], []), "")


def ordered(labels: Iterable[Label], records: Records, name: str) -> tuple[Label, ...]:
    """`in_public_order` for batches. Where they list different labels, the fullest list decides."""
    listed = sorted(labels, key=_by_value)
    if not records.storage[name].ordered:
        return tuple(listed)

    def fullest(options: Iterable[np.ndarray]) -> np.ndarray:
        return min(options, key=lambda p: np.isinf(p).sum(), default=np.full(len(listed), np.inf))

    places = fullest(records.hosts.stack(fullest(records.map(lambda c: _places(listed, c), name))))
    return tuple(listed[index] for index in np.argsort(places, kind="stable"))
