"""A confidential table after its one reading, which comes before anything is spent.

A column whose description is complete is kept encoded. The others keep their spellings, until
discovery has said how to read them.
"""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax.hosts import ALONE, Hosts
from dpsynth_jax.table.column import Column
from dpsynth_jax.table.encoding import Cells, Spelled, narrowed
from dpsynth_jax.table.people import identifiers, rows_to_keep
from dpsynth_jax.table.roles import Roles
from dpsynth_jax.table.rows import Table, aligned_zeros, padded_size
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.table.streaming.passes import Blocks, Spilled
from dpsynth_jax.table.streaming.spill import Store
from dpsynth_jax.threads import THREADED_ROWS, in_threads, in_turn

NO_ROLES = Roles()


def may_need_labels(column: Column) -> bool:
    return column.type in (None, "categorical") and column.categories is None


def votes_on_kind(column: Column, storage: Storage) -> bool:
    return storage.is_text and column.type != "categorical" and column.format is None


@dataclasses.dataclass(frozen=True)
class Records:
    """This host's rows. Each batch maps a column's name to its receipt from `store`."""

    storage: Mapping[str, Storage]
    batches: list[dict[str, Any]]
    sizes: list[int]
    store: Store = dataclasses.field(default_factory=Store)
    roles: Roles = NO_ROLES
    hosts: Hosts = ALONE

    @classmethod
    def held(cls, cells: Mapping[str, Cells], roles: Roles = NO_ROLES) -> "Records":
        """A DataFrame's columns, where they are."""
        storage = {name: column.storage for name, column in cells.items()}
        batch = {n: identifiers(c) if n == roles.person else c for n, c in cells.items()}
        n_rows = len(next(iter(cells.values())).series)
        return cls(storage, [batch], [n_rows], roles=roles)._capped()

    @classmethod
    def read(
        cls,
        frames: Iterable[pd.DataFrame],
        storage: Mapping[str, Storage],
        declared: Mapping[str, Column],
        store: Store,
        roles: Roles,
        hosts: Hosts,
    ) -> "Records":
        def compact(name: str, series: pd.Series) -> Any:
            cells = Cells(series, storage[name])
            if name == roles.person:
                return identifiers(cells)
            column = declared[name]
            is_open = may_need_labels(column) or votes_on_kind(column, cells.storage)
            return cells.spelled() if is_open else narrowed(cells.encode(column))

        def keep(frame: pd.DataFrame) -> tuple[dict[str, Any], int]:
            columns = zip(storage, frame.items(), strict=True)
            return {name: store.put(compact(name, s)) for name, (_, s) in columns}, len(frame)

        kept = list(in_turn(keep, frames))
        batches, sizes = [batch for batch, _ in kept], [size for _, size in kept]
        return cls(storage, batches, sizes, store, roles, hosts)._capped()

    def _capped(self) -> "Records":
        """Without the identifiers, and without any person's surplus rows."""
        person, cap, store = self.roles.person, self.roles.max_rows, self.store
        if person is None or cap is None:
            return self
        ids = (store.get(batch.pop(person)) for batch in self.batches)
        masks = rows_to_keep(ids, self.sizes, self.storage[person], cap, store, self.hosts)

        def thin(pair: tuple[dict[str, Any], np.ndarray]) -> int:
            batch, rows = pair[0], np.flatnonzero(pair[1])
            if len(rows) < len(pair[1]):
                batch.update(
                    {name: store.put(store.get(r).take(rows)) for name, r in batch.items()}
                )
            return len(rows)

        sizes = list(in_turn(thin, zip(self.batches, masks, strict=True)))
        return dataclasses.replace(self, sizes=sizes)

    @functools.cached_property
    def n_rows(self) -> int:
        """On all hosts together. It is exact, and so private unless the relation says otherwise."""
        return int(self.hosts.total(sum(self.sizes)))

    @property
    def is_whole(self) -> bool:
        return len(self.batches) == self.hosts.count == 1

    def map(self, function: Callable[[Spelled], Any], name: str) -> Iterator:
        """`function` of each batch of a column that has kept its spellings."""

        def apply(batch: dict[str, Any]) -> Any:
            return function(self.store.get(batch[name]))

        return map(apply, self.batches) if self.is_whole else in_turn(apply, self.batches)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *self.sizes]).tolist()

    def _copy(self, name: str, column: Column, start: int, out: np.ndarray) -> None:
        """A column's values from row `start` on, into `out`."""
        starts, stop = self._starts, start + len(out)
        for index in range(bisect.bisect_right(starts, start) - 1, len(self.batches)):
            first, last = max(start, starts[index]), min(stop, starts[index + 1])
            if first >= stop:
                break
            values = self.store.get(self.batches[index][name])
            values = values.encode(column) if isinstance(values, Spelled) else values
            with np.errstate(all="ignore"):  # One odd float must not cause a warning.
                out[first - start : last - start] = values[first - starts[index] :][: last - first]

    def table(self, columns: Mapping[str, Column], block_rows: int | None) -> Table:
        """The encoded rows, as yet without a domain: streamed in blocks, or else in memory."""
        roles, n_rows = self.roles, self._starts[-1]
        names, size = list(filter(roles.is_modelled, columns)), block_rows or padded_size(n_rows)
        first_row = self.hosts.stack(n_rows)[: self.hosts.index].sum()
        blocks = Blocks(-(-n_rows // size), self.store, self.hosts)
        if block_rows:
            self._encode_spelled(columns)

        def rows(shape: tuple[int, ...], dtype: Any, fill: Callable[[int, Any], Any]) -> Any:
            if block_rows:
                return Spilled(shape, dtype, lambda index, out: fill(index * size, out), blocks)
            fill(0, out := aligned_zeros(shape, dtype))
            return jax.device_put(out)

        def values(start: int, out: np.ndarray) -> None:
            def copy(name: str, row: np.ndarray) -> None:
                self._copy(name, columns[name], start, row)

            list((map if block_rows or size < THREADED_ROWS else in_threads)(copy, names, out))

        def valid(start: int, out: np.ndarray) -> None:
            out[: n_rows - start], out[n_rows - start :] = True, False

        def integers(name: str | None, convert: Callable[[np.ndarray], np.ndarray]) -> Any:
            def fill(start: int, out: np.ndarray) -> None:
                assert name is not None
                self._copy(name, columns[name], start, read := np.zeros(size))
                out[:] = convert(read)

            return None if name is None else rows((size,), np.int32, fill)

        return Table(
            rows((len(names), size), np.float64, values),
            rows((size,), np.bool_, valid),
            None,  # type: ignore[arg-type]
            integers(roles.weights, roles.weight_levels),
            integers(roles.by, lambda areas: np.fmax(areas, -1)),
            rows((), np.int64, lambda at, out: out.fill(first_row + at)) if block_rows else None,
        )

    def _encode_spelled(self, columns: Mapping[str, Column]) -> None:
        """So that no pass has to parse text."""

        def encode(batch: dict[str, Any]) -> None:
            for name in spelled:
                cells = self.store.get(batch[name])
                batch[name] = self.store.put(narrowed(cells.encode(columns[name])))

        first = self.batches[0] if self.batches else {}
        spelled = [name for name in first if isinstance(self.store.get(first[name]), Spelled)]
        in_threads(encode, self.batches)
