"""The cap on a person's rows. Which of them stay depends on that person's rows alone."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.hosts import Hosts
from dpsynth_jax.table.encoding import Cells
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.table.streaming.shuffle import hashes, shuffled
from dpsynth_jax.table.streaming.spill import Store


def _is_number(storage: Storage) -> bool:
    return storage.numpy_dtype.kind in "iuf"


def identifiers(cells: Cells) -> pa.Array:
    """Equal for the rows of one person, and null for a row that names nobody."""
    if not _is_number(cells.storage):
        codes, spellings = cells.distinct
        trimmed = pc.utf8_trim_whitespace(spellings)
        return pc.if_else(pc.equal(trimmed, ""), None, trimmed).take(codes)
    if cells.storage.kind == "integer":
        values = cells.series.to_numpy(cells.storage.numpy_dtype, na_value=0)
        return pa.array(values.astype(np.int64), mask=cells.series.isna().to_numpy())
    values = cells.series.to_numpy(np.float64, na_value=np.nan) + 0.0
    return pa.array(values.view(np.int64), mask=pd.isna(values))


def _surplus(table: pa.Table, cap: int) -> np.ndarray:
    """The positions of the rows to drop. A person keeps `cap` rows, evenly spaced among theirs."""
    people = table["id"].combine_chunks().dictionary_encode().indices.to_numpy()
    sizes = np.bincount(people)
    over = np.flatnonzero(sizes[people] > cap)
    over = over[np.argsort(people[over], kind="stable")]
    people, sizes = people[over], sizes * (sizes > cap)
    rank, size = np.arange(len(over)) - (np.cumsum(sizes) - sizes)[people], sizes[people]
    # Always starting from the first row would keep, say, every head of household.
    phase = (table["hash"].to_numpy()[over] >> 1).astype(np.int64) % size
    return table["row"].to_numpy()[over[(rank * cap + phase) % size >= cap]]


def rows_to_keep(
    ids: Iterable[pa.Array],
    sizes: list[int],
    storage: Storage,
    cap: int,
    store: Store,
    hosts: Hosts,
) -> Iterator[np.ndarray]:
    """For each of this host's batches of `ids`, which of its rows stay.

    People are told apart by their whole identifier. A hash only says where to compare them.
    """
    n_rows = sum(sizes)
    first_row = int(hosts.stack(n_rows)[: hosts.index].sum())
    starts = np.cumsum([0, *sizes]).tolist()
    dropped = np.zeros(n_rows // 8 + 1, np.uint8)
    id_type = pa.int64() if _is_number(storage) else pa.large_string()
    schema = pa.schema({"hash": pa.uint64(), "id": id_type, "row": pa.int64()})

    def drop(rows: np.ndarray) -> None:
        rows = rows[(rows >= 0) & (rows < n_rows)]
        np.add.at(dropped, rows >> 3, (128 >> (rows & 7)).astype(np.uint8))

    def part(batch: pa.Array, start: int) -> pa.Table:
        is_named = batch.is_valid().to_numpy(zero_copy_only=False)
        drop(start + np.flatnonzero(~is_named))
        named, rows = batch.drop_null(), first_row + start + np.flatnonzero(is_named)
        return pa.table([hashes(named), named, rows], schema=schema)

    for table in shuffled(map(part, ids, starts), schema, store, hosts):
        drop(_surplus(table, cap) - first_row)
    return (
        np.unpackbits(dropped[start // 8 : (start + size) // 8 + 1])[start % 8 :][:size] == 0
        for start, size in zip(starts, sizes, strict=False)
    )
