"""The result of a synthesizer: a fitted model, its synthetic rows and its privacy report."""

import abc
import dataclasses
import functools
import html
import os
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsynth_jax.compiling import for_size
from dpsynth_jax.errors import check_count
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike, PrivacyReport, as_key
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.table import Schema, Table
from dpsynth_jax.table.conditions import Condition
from dpsynth_jax.table.decoding import decode, natural_storage
from dpsynth_jax.table.encoding import in_threads
from dpsynth_jax.table.rows import padded_size
from dpsynth_jax.table.storage import Storage

if TYPE_CHECKING:
    from dpsynth_jax.frames.inference import Inference

MAX_ROWS = 2**31 - 1
BLOCK_CELLS = 2**21
PREVIEW_ROWS = 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Synthesis(abc.ABC):
    """One release. Using it costs no more privacy.

    `model` is the array layer's, and `schema` includes what was learned. Everything is public or
    noised except `report`, which reads the real rows and is never saved or printed with it.
    """

    method: ClassVar[str]
    pure: ClassVar[bool] = False

    model: Any
    schema: Schema
    storage: dict[str, Storage]
    column_labels: pd.Index
    privacy_report: PrivacyReport
    encoded_rows: np.ndarray
    rules: tuple = ()
    report: Any = None

    @staticmethod
    @abc.abstractmethod
    def sample_table(key: Array, model: Any, n: int) -> Table:
        """The array layer's `sample`."""

    @classmethod
    def draw(cls, key: Array, model: Any, n_rows: int) -> np.ndarray:
        """Encoded rows, drawn in blocks so that few sizes are ever compiled."""
        n_columns = len(model.columns.domain.shapes)
        largest = max(2 ** (BLOCK_CELLS // n_columns).bit_length() // 2, padded_size(2**16))
        block = largest if n_rows > 2**16 else padded_size(n_rows)
        values = np.empty((n_columns, n_rows))
        sample = for_size(cls.sample_table, n_columns * n_rows, "n")

        @with_x64
        def fill(start: int) -> None:
            rows = sample(subkey(key, str(start)), model, block).values
            values[:, start : start + block] = np.asarray(rows)[:, : n_rows - start]

        starts = range(0, n_rows, block)
        for start in starts[:1]:
            fill(start)  # Alone, so that it compiles once.
        in_threads(fill, starts[1:])
        return values

    def _frame(self, values: np.ndarray, storage: dict[str, Storage]) -> pd.DataFrame:
        series = in_threads(decode, values, self.schema.values(), storage.values())
        frame = pd.DataFrame(dict(enumerate(series)), copy=False)
        frame.columns = self.column_labels
        return frame

    @functools.cached_property
    def synthetic_data(self) -> pd.DataFrame:
        """The synthetic rows, with the input's columns, order and storage types."""
        return self._frame(self.encoded_rows, self.storage)

    def typed_data(self) -> pd.DataFrame:
        """The same rows, with text columns as the numbers, dates or categories that they hold."""
        storage = {
            name: natural_storage(self.schema[name]) if stored.is_text else stored
            for name, stored in self.storage.items()
        }
        return self._frame(self.encoded_rows, storage)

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

    @with_x64
    def sample(self, n: int, key: KeyLike = None) -> pd.DataFrame:
        """`n` fresh rows from the fitted model."""
        check_count("n", n, 0, MAX_ROWS)
        values = self.draw(subkey(as_key(key), "sample"), self.model, n)
        return self._frame(values, self.storage)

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

        return infer(self, event, given, versus, **options)

    def save(self, path: str | os.PathLike) -> None:
        """Write the release to one file, which `dpsynth_jax.load` reads back."""
        from dpsynth_jax.frames.saving import save

        save(self, path)

    def _title(self) -> str:
        n_columns, n_rows = self.encoded_rows.shape
        return f"Synthetic table ({self.method}): {n_rows:,} rows, {n_columns:,} columns"

    def _preview(self) -> pd.DataFrame:
        return self._frame(self.encoded_rows[:, :PREVIEW_ROWS], self.storage)

    def __repr__(self) -> str:
        return f"{self._title()}\n\n{self._preview()}\n\n{self.privacy_report}"

    def _repr_html_(self) -> str:
        report = html.escape(str(self.privacy_report))
        return f"<p><b>{self._title()}</b></p>{self._preview().to_html()}<pre>{report}</pre>"
