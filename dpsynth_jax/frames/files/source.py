"""A table that is read in batches, as often as a method needs to pass over it."""

import collections
import contextlib
import itertools
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.files.cells import as_type, conformed
from dpsynth_jax.frames.files.names import common_schema, own_names
from dpsynth_jax.frames.files.part import BATCH_BYTES, Part, batch_rows, is_text, reading

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
BATCHES_AHEAD = 2


class Source:
    """A table of which only the headers and footers have been read.

    `template` has the public names and storage types, and no rows. `is_untyped` says that every
    column is text because the format has no public types. `n_rows` is None unless metadata gives
    it. No batch has more than `batch_rows` rows.
    """

    def __init__(self, parts: Sequence[Part], is_untyped: bool, declared: Collection[str]) -> None:
        first = own_names(parts[0], declared)
        self._parts = parts
        self._names = [first, *(own_names(part, first) for part in parts[1:])]
        self._schema = common_schema(parts, self._names)
        counts = [part.n_rows for part in parts]
        self.is_untyped = is_untyped
        self.n_rows = None if None in counts else sum(filter(None, counts))
        self.batch_rows = batch_rows(len(self._schema))
        self.template = self._in_storage_types([])

    def batches(self, part: int = 0, parts: int = 1) -> Generator[pd.DataFrame, None, None]:
        """The rows in order, or one of `parts` contiguous shares of them, which may be empty.

        A column of text or categories may come as an Arrow dictionary, with labels that differ
        from batch to batch and that no row need have. Another thread reads ahead.
        """
        check_count("parts", parts, 1, 2**20)
        check_count("part", part, 0, parts - 1)
        tables = _regrouped(self._tables(part, parts), self.batch_rows)
        return _read_ahead(
            table.to_pandas(types_mapper=self._batch_dtype, use_threads=False) for table in tables
        )

    def read(self) -> pd.DataFrame:
        """All rows, in the template's dtypes."""
        return self._in_storage_types(list(self._tables(0, 1)))

    def sample(self, most_rows: int) -> tuple[pd.DataFrame, int]:
        """Up to so many random rows in their order, the same at each call, and the count of all."""
        generator, n_rows, cutoff = np.random.default_rng(0), 0, 1.0
        held: list[tuple[pa.Table, np.ndarray]] = []

        def below_cutoff(table: pa.Table, lots: np.ndarray) -> tuple[pa.Table, np.ndarray]:
            kept = lots < cutoff
            return (table, lots) if kept.all() else (table.filter(kept), lots[kept])

        def thin(allowed: int) -> None:
            nonlocal cutoff, held
            if sum(len(lots) for _, lots in held) > allowed:
                all_lots = np.concatenate([lots for _, lots in held])
                cutoff = np.partition(all_lots, most_rows)[most_rows]
                held = [below_cutoff(*each) for each in held]

        for table in self._tables(0, 1):
            n_rows += len(table)
            held.append(below_cutoff(table, generator.random(len(table))))
            thin(2 * most_rows)
        thin(most_rows)
        return self._in_storage_types([table for table, _ in held]), n_rows

    @property
    def piece_sizes(self) -> list[Sequence[int]]:
        """For each file, the sizes of the pieces that can be read alone."""
        return [part.sizes for part in self._parts]

    def _in_storage_types(self, tables: Sequence[pa.Table]) -> pd.DataFrame:
        columns = [
            pa.chunked_array(
                [as_type(chunk, field.type) for t in tables for chunk in t[field.name].chunks],
                field.type,
            )
            for field in self._schema
        ]
        table = pa.table(columns, schema=self._schema)
        return table.to_pandas(  # With no dtype, a dictionary becomes a Categorical.
            types_mapper=lambda t: None if pa.types.is_dictionary(t) else self._batch_dtype(t)
        )

    def _batch_dtype(self, arrow: pa.DataType) -> pd.api.extensions.ExtensionDtype:
        """pandas' default would let one null turn integers into floats."""
        return TEXT if self.is_untyped and is_text(arrow) else pd.ArrowDtype(arrow)

    def _tables(self, share: int, shares: int) -> Iterator[pa.Table]:
        ranges = _share(self.piece_sizes, share, shares)
        for part, names, pieces in zip(self._parts, self._names, ranges, strict=True):
            if not pieces:
                continue
            with reading(part.name):
                n_rows = 0
                for table in part.read(pieces):
                    n_rows += len(table)
                    columns = [conformed(table[names[f.name]], f.type) for f in self._schema]
                    yield pa.table(columns, names=self._schema.names)
                if part.n_rows is not None and n_rows != sum(part.sizes[i] for i in pieces):
                    raise InputError("it is damaged or cut short, and lacks rows that it lists")


def _share(sizes: Sequence[Sequence[int]], share: int, shares: int) -> Iterator[range]:
    """For each part, the pieces whose middles lie in this share of the total size."""
    weights = np.maximum(np.fromiter(itertools.chain(*sizes), float), 1)
    owners = (np.cumsum(weights) - weights / 2) * shares // weights.sum()
    start, stop = np.searchsorted(owners, [share, share + 1])
    for pieces in sizes:
        yield range(max(start, 0), min(stop, len(pieces)))
        start, stop = start - len(pieces), stop - len(pieces)


def _regrouped(tables: Iterable[pa.Table], most_rows: int) -> Iterator[pa.Table]:
    """Split long tables and join short ones, without copying."""
    held: list[pa.Table] = []
    n_rows = n_bytes = 0
    for table in tables:
        for start in range(0, len(table), most_rows):
            piece = table.slice(start, most_rows)
            if held and (n_rows + len(piece) > most_rows or piece.schema != held[0].schema):
                yield pa.concat_tables(held)
                held, n_rows, n_bytes = [], 0, 0
            held.append(piece)
            n_rows, n_bytes = n_rows + len(piece), n_bytes + piece.nbytes
            if n_rows == most_rows or n_bytes > BATCH_BYTES:
                yield pa.concat_tables(held)
                held, n_rows, n_bytes = [], 0, 0
    if held:
        yield pa.concat_tables(held)


def _read_ahead(frames: Generator[pd.DataFrame, None, None]) -> Generator[pd.DataFrame, None, None]:
    with contextlib.closing(frames), ThreadPoolExecutor(1, "dpsynth-read") as thread:
        ahead = collections.deque(thread.submit(next, frames, None) for _ in range(BATCHES_AHEAD))
        while (frame := ahead.popleft().result()) is not None:
            ahead.append(thread.submit(next, frames, None))
            yield frame
