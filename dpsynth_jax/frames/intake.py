"""What is public about a confidential table, and the one reading of its rows."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.files import ReadOptions, Source, open_source
from dpsynth_jax.frames.terminal import counted
from dpsynth_jax.hosts import ALONE, Hosts
from dpsynth_jax.privacy import Neighbours
from dpsynth_jax.table import Column, Schema
from dpsynth_jax.table.encoding import Cells, read_frame
from dpsynth_jax.table.records import Records
from dpsynth_jax.table.roles import Roles
from dpsynth_jax.table.rows import MAX_ROWS
from dpsynth_jax.table.streaming.passes import block_rows
from dpsynth_jax.table.streaming.spill import Spill, Store

SchemaLike = Schema | Mapping[str, Any] | str | os.PathLike | None
# A pandas, Polars or Arrow table, a file, a folder, a list of files, or a PyArrow dataset.
TableLike = Any
# Up to this many cells, one compiled program fits the whole table.
MEMORY_CELLS = 2**24
CHUNK_ROWS = 256, 2**24


def _is_in_memory(data: TableLike) -> bool:
    return isinstance(data, pd.DataFrame | pa.Table) or hasattr(data, "to_arrow")


@dataclasses.dataclass(frozen=True)
class Intake:
    """`cells` has every column, and a DataFrame's rows. `n_rows` is set only if it is public.

    `declared` describes all columns but the identifier.
    """

    source: Source | None
    cells: dict[str, Cells]
    all_labels: pd.Index
    declared: dict[str, Column]
    roles: Roles
    neighbours: Neighbours
    n_rows: int | None
    chunk_rows: int | None
    in_memory: bool
    hosts: Hosts

    @staticmethod
    def hosts_for(data: TableLike) -> Hosts:
        """The processes of a distributed job share files. A table in memory is its holder's own."""
        return ALONE if _is_in_memory(data) else Hosts.of_job()

    @classmethod
    def of(
        cls,
        data: TableLike,
        schema: SchemaLike = None,
        neighbours: str = "replace",
        chunk_rows: int | None = None,
        read_options: ReadOptions | None = None,
        **roles_given: Any,
    ) -> "Intake":
        """It reads no row."""
        schema = Schema.coerce(schema)
        if chunk_rows is not None:
            check_count("chunk_rows", chunk_rows, *CHUNK_ROWS)
        options = dataclasses.replace(read_options or ReadOptions(), declared=schema)
        source = None if isinstance(data, pd.DataFrame) else open_source(data, options)
        frame, n_rows = (data, len(data)) if source is None else (source.template, source.n_rows)
        cells = read_frame(frame)
        roles = Roles.checked(cells, **roles_given)
        relation = roles.neighbours(neighbours)
        declared = roles.completed(schema.for_table(cells, roles.person, roles.weights))
        if not any(map(roles.is_modelled, cells)):
            raise InputError("No column is left to synthesize beside person, weights and by.")
        n_rows = None if relation.hides_row_count else _checked_rows(n_rows)
        where = _is_in_memory(data), cls.hosts_for(data)
        return cls(
            source, cells, frame.columns, declared, roles, relation, n_rows, chunk_rows, *where
        )

    @property
    def columns(self) -> dict[str, Column]:
        """Those that the synthesizer models."""
        return {name: c for name, c in self.declared.items() if self.roles.is_modelled(name)}

    @property
    def labels(self) -> pd.Index:
        """The table's own names for `columns`."""
        return self.all_labels[[self.roles.is_modelled(name) for name in self.cells]]

    @property
    def settings(self) -> list:
        """What must be the same on every host."""
        return [self.source and self.source.piece_sizes, self.declared, self.roles, self.chunk_rows]

    @contextlib.contextmanager
    def read(self) -> Iterator[tuple[Records, int | None]]:
        """This host's rows, and the length of a block if they are to be streamed."""
        with contextlib.closing(Store() if self.in_memory else Spill()) as store:
            if self.source is None:
                records = Records.held(self.cells, self.roles)
            else:
                storage = {name: cells.storage for name, cells in self.cells.items()}
                frames = counted(self.source.batches(self.hosts.index, self.hosts.count), "Reading")
                records = Records.read(
                    frames, storage, self.declared, store, self.roles, self.hosts
                )
            if not self.neighbours.hides_row_count:
                _checked_rows(records.n_rows)
            streams = self._streams(records)
            yield records, self.chunk_rows or (block_rows(len(self.columns)) if streams else None)

    def _streams(self, records: Records) -> bool:
        """The drivers can differ in a float's last bit, so a private size must not choose one."""
        if self.neighbours.hides_row_count or self.hosts.count > 1:
            return not self.in_memory
        is_large = records.n_rows * len(self.columns) > MEMORY_CELLS
        return is_large and (not self.in_memory or jax.local_device_count() > 1)


def _checked_rows(n_rows: int | None) -> int | None:
    if n_rows == 0:
        raise InputError("The table has no rows.")
    if n_rows and n_rows > MAX_ROWS:
        raise InputError(f"The table has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    return n_rows
