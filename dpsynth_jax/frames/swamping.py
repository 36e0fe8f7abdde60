"""The warning that noise swamps a release, and what would do instead.

It reads only the costs of the steps, the schema and noised counts, so it spends nothing.
"""

import dataclasses
import math
import warnings
from collections.abc import Mapping

import numpy as np

from dpsynth_jax.errors import ReleaseWarning
from dpsynth_jax.privacy import Cost, Neighbours, PrivacyReport, calibrate, epsilon_for
from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.table import Column
from dpsynth_jax.table.records import may_need_labels

# The share of a column's cells that are misplaced, on average: too many, and few enough.
SWAMPED, USABLE = 0.2, 0.125
# Noise moves this many sds of rows into each cell. A numeric column errs as so many labels do.
MOVED_SDS, NUMERIC_CELLS = 0.4, 9
# Discovery finds the common labels, or the bounds, in this many sds of rows. It errs on the safe
# side of that when it advises.
LABELS_SDS, BOUNDS_SDS, DISCOVERY_MARGIN = 80, 50, 1.5
FACTORS = np.geomspace(1, 1e12, 2_000)[:, None]


@dataclasses.dataclass(frozen=True)
class Outlook:
    """A bound on the error at other sizes and budgets. The arrays are by column.

    Each sd is that of a count, on one column's even share of the fit's or of the whole budget.
    """

    n_rows: float
    fit_sd: float
    whole_sd: float
    reach: int
    cells: np.ndarray
    needed_sds: np.ndarray

    def is_strained(self, rows: np.ndarray | float, sharper: np.ndarray | float) -> np.ndarray:
        """Whether discovery may lose a column. No budget lets it show what a few people hold."""
        return self.n_rows * rows < self.needed_sds * (self.whole_sd / sharper + self.reach / 4)

    def least_factor(self, rows: np.ndarray | float, sharper: np.ndarray | float) -> float | None:
        """Of FACTORS, by which one of the arguments grows, the first that makes it usable."""
        errors = MOVED_SDS * self.cells * self.fit_sd / (sharper * self.n_rows * rows)
        is_strained = self.is_strained(rows, sharper / DISCOVERY_MARGIN).any(axis=1)
        is_usable = (errors.clip(max=1).mean(axis=1) <= USABLE) & ~is_strained
        return float(FACTORS[is_usable.argmax(), 0]) if is_usable.any() else None


def _outlook(
    fitted: Columns, declared: list[Column], costs: tuple[Cost, Cost], neighbours: Neighbours
) -> Outlook:
    fit_sd, whole_sd = (
        float(calibrate(neighbours.histogram, cost / len(declared)).scale)
        * math.sqrt(1 + cost.pure)
        for cost in costs
    )
    sizes = (fitted.lattice.last - fitted.lattice.first + 1)[:, 0]
    cells = np.where(fitted.domain.flags("labelled"), sizes, sizes.clip(max=NUMERIC_CELLS))
    needed = np.array(
        [LABELS_SDS if may_need_labels(c) else BOUNDS_SDS * bool(c.lacks) for c in declared]
    )
    return Outlook(float(fitted.n_rows), fit_sd, whole_sd, neighbours.reach, cells, needed)


def _error(outlook: Outlook, fitted: Columns, learned: list[Column]) -> float:
    """The estimated share of misplaced cells, without columns that no budget would have saved."""
    moved, is_labelled = MOVED_SDS * outlook.fit_sd, fitted.domain.flags("labelled")
    # Declared labels that nobody has get almost no rows, however many there are.
    rows = np.where(is_labelled, fitted.counts.clip(max=moved).sum(axis=1), moved * outlook.cells)
    is_strained = outlook.is_strained(1, 1)
    rows += is_strained * is_labelled * fitted.first_counts.value[:, MISSING].clip(min=0)
    is_empty = np.array([column.categories == () for column in learned])
    errors = np.where(is_empty, 1, rows / outlook.n_rows)[is_strained | ~is_empty]
    return float(errors.clip(max=1).mean()) if len(errors) else 0.0


def _rounded_up(value: float) -> str:
    """To two digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / step) * step:,.12g}"


def _larger_budget(whole: Cost, sharper: float, report: PrivacyReport, in_rho: bool) -> str:
    amount = float(whole.amount) * sharper ** (1 if whole.pure else 2)
    if not (whole.pure or in_rho):
        amount = float(epsilon_for(amount, report.delta - report.thresholding_delta))
    return f"{'rho' if in_rho else 'epsilon'} {_rounded_up(amount)}"


def warn_if_swamped(
    fitted: Columns,
    declared: Mapping[str, Column],
    learned: Mapping[str, Column],
    report: PrivacyReport,
    costs: tuple[Cost, Cost],
    neighbours: Neighbours,
    in_rho: bool,
) -> None:
    """`costs` are what the synthesizer got, and the whole budget."""
    outlook = _outlook(fitted, [declared[name] for name in learned], costs, neighbours)
    if _error(outlook, fitted, list(learned.values())) <= SWAMPED:
        return
    # A column that was lost may prove to be a number.
    is_lost = np.array([column.categories == () for column in learned.values()])
    outlook = dataclasses.replace(outlook, cells=np.where(is_lost, NUMERIC_CELLS, outlook.cells))
    remedies = []
    # Where the row count is noisy, a budget must do for a count that may well be the true one.
    doubt = 2 * outlook.fit_sd * neighbours.hides_row_count / outlook.n_rows
    if doubt < 1 and (sharper := outlook.least_factor(1 - doubt, FACTORS)):
        remedies.append(_larger_budget(costs[1], sharper, report, in_rho))
    if factor := outlook.least_factor(FACTORS, 1):
        rows = _rounded_up(math.ceil(factor * outlook.n_rows))
        remedies.append(
            f"{_rounded_up(factor)} times the rows" if neighbours.weight else f"{rows} rows"
        )
    advice = f" It would take {', or '.join(remedies)}." if remedies else ""
    advice += " Declaring the columns in a schema would help." * bool(outlook.needed_sds.any())
    message = f"Noise swamps this release: over {SWAMPED:.0%} of its cells are likely misplaced."
    warnings.warn(message + advice, ReleaseWarning, stacklevel=2)
