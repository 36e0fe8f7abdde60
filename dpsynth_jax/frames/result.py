"""The result of a synthesizer: a fitted model, its synthetic rows and its privacy report."""

import abc
import dataclasses
import functools
import html
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsynth_jax.compiling import for_size
from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.hosts import ALONE, Hosts
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike, PrivacyReport, as_key
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.table import Schema, Table
from dpsynth_jax.table.conditions import Condition
from dpsynth_jax.table.decoding import Decoder, decode, decode_typed, natural_storage
from dpsynth_jax.table.roles import weight_unit
from dpsynth_jax.table.rows import MAX_ROWS, padded_size
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.threads import in_threads, in_turn, usable_cores

if TYPE_CHECKING:
    from dpsynth_jax.frames.by_area import AreaColumn
    from dpsynth_jax.frames.inference import Inference

BLOCK_CELLS = 2**21
SHORT_BLOCK = 2**16
THREADED_CELLS, SAVED_CELLS = 2**21, 2**26
PREVIEW_ROWS = 5


@dataclasses.dataclass(eq=False)
class SyntheticRows:
    """A release's own rows. They follow from `key`, and are drawn only when they are wanted.

    `hosts` made the release together, and so write it together.
    """

    count: int
    key: Array
    values: np.ndarray | None = None
    hosts: Hosts = ALONE


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Synthesis(abc.ABC):
    """One release. Using it costs no more privacy.

    `model` is the array layer's, and `schema` includes what was learned. With `by`, they describe
    the nation, without the column of areas. Everything is public or noised except `report`, which
    reads the real rows and is never saved or printed with it.
    """

    method: ClassVar[str]
    pure: ClassVar[bool] = False

    model: Any
    schema: Schema
    storage: dict[str, Storage]
    column_labels: pd.Index
    privacy_report: PrivacyReport
    rows: SyntheticRows
    rules: tuple = ()
    report: Any = None
    by: "AreaColumn | None" = None

    @staticmethod
    @abc.abstractmethod
    def sample_table(key: Array, model: Any, n: int) -> Table:
        """The array layer's `sample`."""

    @classmethod
    def sampler_for(cls, n_rows: int) -> Callable[..., Table]:
        """What draws each block of a sample of `n_rows` in all."""
        return cls.sample_table

    def _draw(self, key: Array, size: int, n_rows: int) -> np.ndarray:
        """One block of `size` national rows, toward `n_rows` in all."""
        sample = for_size(self.sampler_for(n_rows), len(self.schema) * n_rows, "n")
        return np.asarray(sample(key, self.model, size).values)

    def _broken(self, values: np.ndarray) -> np.ndarray:
        """Which rows break a rule."""
        return np.zeros(values.shape[1], bool)

    def _blocks(self, rows: SyntheticRows, finish: Callable[[int, np.ndarray], Any]) -> Iterator:
        """`finish(start, values)` for each of this host's blocks of encoded rows, in order.

        Few sizes of block are ever compiled. An area comes as one more column, the last.
        """
        longest = max(2 ** (BLOCK_CELLS // len(self.schema)).bit_length() // 2, SHORT_BLOCK)
        size = longest if rows.count > SHORT_BLOCK else padded_size(rows.count)
        national = functools.partial(self._draw, n_rows=rows.count)
        devices = jax.local_devices()

        @with_x64
        def block(index: int) -> Any:
            start = index * size
            if rows.values is not None:
                return finish(start, rows.values[:, start : start + size])
            with jax.default_device(devices[index % len(devices)]):
                key = subkey(rows.key, str(start))
                if self.by is None:
                    values = national(key, size)
                else:
                    span = range(start, start + size)
                    values = self.by.draw(key, span, rows.count, national, self._broken)
            return finish(start, values[:, : rows.count - start])

        indices = rows.hosts.share(-(-rows.count // size))
        # The first block runs alone, so that it compiles once.
        threads = max(usable_cores(), len(devices))
        return itertools.chain(map(block, indices[:1]), in_turn(block, indices[1:], threads))

    def _encoded(self, rows: SyntheticRows) -> np.ndarray:
        if rows.values is None:
            values = np.empty((len(self.schema) + bool(self.by), rows.count))

            def place(start: int, block: np.ndarray) -> None:
                values[:, start : start + block.shape[1]] = block

            list(self._blocks(dataclasses.replace(rows, hosts=ALONE), place))
            rows.values = values
        return rows.values

    @property
    def encoded_rows(self) -> np.ndarray:
        return self._encoded(self.rows)

    def _frame(self, values: np.ndarray, decoder: Decoder = decode) -> pd.DataFrame:
        described = list(zip(self.schema.values(), self.storage.values(), strict=True))
        labels, rows = self.column_labels, list(values)
        if self.by is not None:
            described.insert(self.by.place, (self.by.column, self.by.storage))
            rows.insert(self.by.place, rows.pop())
            labels = labels.insert(self.by.place, self.by.label)
        each = in_threads if values.size > THREADED_CELLS else map
        series = each(lambda row, pair: decoder(row, *pair), rows, described)
        frame = pd.DataFrame(dict(enumerate(series)), copy=False)
        frame.columns = labels
        return frame

    @functools.cached_property
    def synthetic_data(self) -> pd.DataFrame:
        """The synthetic rows, with the input's columns, order and storage types."""
        return self._frame(self.encoded_rows)

    def typed_data(self) -> pd.DataFrame:
        """The same rows, with text columns as the numbers, dates or categories that they hold."""
        return self._frame(self.encoded_rows, decode_typed)

    def head(self, n: int = PREVIEW_ROWS) -> pd.DataFrame:
        """The first of the synthetic rows, without drawing all of a large table."""
        if n == 0:
            return self._frame(np.zeros((len(self.schema) + bool(self.by), 0)))
        if n < 0 or self.rows.count <= max(n, SHORT_BLOCK):
            return self._frame(self.encoded_rows[:, :n])
        blocks = self._blocks(dataclasses.replace(self.rows, hosts=ALONE), lambda _, block: block)
        first = next(blocks)
        rest = itertools.islice(blocks, (n - 1) // first.shape[1])
        return self._frame(np.hstack([first, *rest])[:, :n])

    def _some_rows(self, most: int) -> pd.DataFrame:
        """All the rows, or so many that stand for them. Only areas put the rows in an order."""
        if self.rows.count <= most:
            return self.synthetic_data
        return self.head(most) if self.by is None else self.sample(most, key=0)

    def write(self, path: str | os.PathLike, n: int | None = None, key: KeyLike = None) -> None:
        """Write the synthetic rows to a CSV or Parquet file, block by block, in bounded memory.

        With `n` or `key`, they are fresh rows, as from `sample`.
        """
        from dpsynth_jax.frames.writing import write_rows

        rows = self.rows
        if n is not None or key is not None:
            rows = self._fresh(rows.count if n is None else n, key)
        write_rows(self, dataclasses.replace(rows, hosts=self.rows.hosts), Path(path))

    def _fresh(self, n: int, key: KeyLike) -> SyntheticRows:
        check_count("n", n, 0, MAX_ROWS)
        return SyntheticRows(n, subkey(as_key(key), "sample"))

    @property
    def area_sizes(self) -> pd.Series:
        """The noised number of rows, or their total weight, in each area of `by`."""
        if self.by is None:
            raise InputError("This release was made without by=, so it has no areas.")
        sizes = np.asarray(self.by.models.sizes) * weight_unit(self.privacy_report.max_weight)
        return pd.Series(sizes, pd.Index(self.by.column.categories or (), name=self.by.label))

    @property
    def epsilon(self) -> float:
        return self.privacy_report.epsilon

    @property
    def delta(self) -> float:
        return self.privacy_report.delta

    @property
    def utility(self) -> Any:
        """The confidential utility report, if `dp_synthesize` made one."""
        return self.report and self.report.utility

    @property
    def risk(self) -> Any:
        """The confidential disclosure audits, if `dp_synthesize` ran them."""
        return self.report and self.report.risk

    def release_card(self) -> Any:
        """A page that describes this release, and holds only what may be published."""
        from dpsynth_jax.frames.reports import release_card

        return release_card(self)

    @functools.cached_property
    def marginals(self) -> dict[Any, pd.DataFrame]:
        """Each column's distribution: the `share` of each `value`, or of `lower` to `upper`."""
        columns: Columns = jax.device_get(self.model.columns)
        tables = {}
        for index, (label, column) in enumerate(
            zip(self.column_labels, self.schema.values(), strict=True)
        ):
            starts, lattice = (
                columns.starts[index],
                jax.tree.map(lambda a, i=index: a[i], columns.lattice),
            )
            used = np.flatnonzero(np.diff(starts) > 0)
            shown = np.append(
                used[: len(used) * (column.categories != ())], [0] * bool(column.nullable)
            ).astype(int)
            ends = {"lower": starts[shown], "upper": starts[shown + 1] - 1}
            if columns.domain.shapes[index].labelled:
                ends = {"value": starts[shown]}
            storage = natural_storage(column)
            table = {
                side: decode(np.where(shown > 0, lattice.value(positions), np.nan), column, storage)
                for side, positions in ends.items()
            }
            shares = columns.shares[index, shown] + (len(shown) == 1)
            tables[label] = pd.DataFrame(table | {"share": shares / shares.sum()})
        return tables

    def sample(self, n: int, key: KeyLike = None) -> pd.DataFrame:
        """`n` fresh rows from the fitted model."""
        return self._frame(self._encoded(self._fresh(n, key)))

    @with_x64
    def infer(
        self,
        event: Condition,
        given: Condition | None = None,
        versus: Condition | None = None,
        **options: Any,
    ) -> "Inference":
        """A valid interval for the share of rows with `event` among those with `given`.

        It comes from the stored noisy measurements, never from the synthetic rows, and costs no
        privacy. With `versus`, it is a `contrast` ("difference", "ratio" or "odds_ratio") between
        the two groups. `units="count"` counts rows instead. `target="table"` asks about the
        confidential table itself, and not about the population that it was drawn from.
        """
        from dpsynth_jax.frames.questions import infer

        if self.privacy_report.max_rows or self.privacy_report.max_weight:
            raise InputError(
                "infer cannot give a valid interval for a release with person= or weights=: its "
                "model is of independent rows that count once each."
            )
        return infer(self, event, given, versus, **options)

    def save(self, path: str | os.PathLike, *, rows: bool | None = None) -> None:
        """Write the release to one file, which `dpsynth_jax.load` reads back.

        Without `rows`, the default past SAVED_CELLS cells, it holds only the means to draw them.
        """
        from dpsynth_jax.frames.saving import save

        save(
            self, path, self.rows.count * len(self.schema) <= SAVED_CELLS if rows is None else rows
        )

    def _title(self) -> str:
        n_columns, n_rows = len(self.schema) + bool(self.by), self.rows.count
        return f"Synthetic table ({self.method}): {n_rows:,} rows, {n_columns:,} columns"

    def __repr__(self) -> str:
        return f"{self._title()}\n\n{self.head()}\n\n{self.privacy_report}"

    def _repr_html_(self) -> str:
        report = html.escape(str(self.privacy_report))
        return f"<p><b>{self._title()}</b></p>{self.head().to_html()}<pre>{report}</pre>"
