"""The front door's `by=`: a model for each area, on top of the synthesizer's national one."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from dpsynth_jax.errors import ReleaseWarning
from dpsynth_jax.frames.intake import Intake
from dpsynth_jax.privacy import Cost
from dpsynth_jax.privacy.curator import Curator
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.synth import areas
from dpsynth_jax.table import Column, Table
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.table.streaming import driven


@dataclasses.dataclass(frozen=True, eq=False)
class AreaColumn:
    """The areas' models, and the column that lists them, which comes at `place` in the output."""

    models: areas.Areas
    label: Any
    place: int
    column: Column
    storage: Storage

    def draw(
        self,
        key: Array,
        rows: range,
        n_rows: int,
        national: Callable[[Array, int], np.ndarray],
        broken: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """These `rows` of `n_rows` that are sorted by area, with the area as a last column."""
        ends = np.cumsum(np.asarray(areas.allot(self.models, n_rows)))
        area = np.searchsorted(ends, np.arange(rows.start, rows.stop), "right")
        pool = national(subkey(key, "pool"), areas.n_candidates(len(rows)))
        values = areas.lawful_rows(key, pool, self.models, area.astype(np.int32), broken)
        return np.vstack([values, area])


def _n_areas(intake: Intake) -> int:
    return len(intake.declared[str(intake.roles.by)].categories or ())


def check_areas(intake: Intake) -> None:
    """Refuse on public facts, before anything is spent."""
    areas.check_size(len(intake.columns), _n_areas(intake))


def _warn_of_unlisted(by: str, models: areas.Areas, n_rows: Array) -> None:
    if share := areas.unlisted_share(*jax.device_get((models, n_rows))):
        message = (
            f"About {share:.1%} of column {by!r} is missing or not among its categories. Those "
            "rows count toward the national model and the default n_synth, but every synthetic "
            "row lies in a listed area."
        )
        warnings.warn(message, ReleaseWarning, stacklevel=2)


def fit_by_area(
    key: Array,
    national: Callable[[Table, Cost], Any],
    sample: Callable[..., Table],
    intake: Intake,
    table: Table,
    curator: Curator,
) -> tuple[Any, AreaColumn]:
    """Share what the curator has left between the `national` fit and the areas."""
    by, neighbours, n_areas = str(intake.roles.by), intake.neighbours, _n_areas(intake)
    column, storage = intake.declared[by], intake.cells[by].storage
    n_rows = curator.n_rows  # It may cost some of what is left.
    cost = curator.remaining
    share = np.float64(areas.national_share(n_rows, n_areas, cost, curator.neighbours))
    model = national(dataclasses.replace(table, areas=None), cost * share)
    spend = driven(areas.spend, table, neighbours, "neighbours", "n_areas", "sample")
    models = spend(key, table, model, cost * (1 - share), neighbours, n_areas, sample)
    _warn_of_unlisted(by, models, model.columns.n_rows)

    shown = [name for name in intake.cells if name == by or intake.roles.is_modelled(name)]
    label = intake.all_labels.tolist()[list(intake.cells).index(by)]
    return model, AreaColumn(models, label, shown.index(by), column, storage)
