"""A ledger of the privacy that several releases from one table have spent."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.privacy.composition import Entry
from dpsynth_jax.privacy.ledger_file import LedgerFile
from dpsynth_jax.privacy.ledger_record import Record, new_entry
from dpsynth_jax.privacy.report import PrivacyReport


class Budget:
    """The totals, and every step charged against them. Make one with `new_synth_budget`.

    One that is kept in a file reads it at every use, so it is never out of date.
    """

    def __init__(self, store: Record | LedgerFile) -> None:
        self._store = store

    @property
    def epsilon_total(self) -> float:
        return self._store.read().epsilon_total

    @property
    def delta_total(self) -> float:
        return self._store.read().delta_total

    @property
    def accounting(self) -> str:
        return self._store.read().accounting

    @property
    def steps(self) -> list[Entry]:
        return list(self._store.read().steps)

    @property
    def epsilon_spent(self) -> float:
        return self._store.read().spent().epsilon

    @property
    def delta_spent(self) -> float:
        return self._store.read().spent().delta

    def check(self, **request: Any) -> None:
        """Refuse a step that `charge` would refuse, and record nothing."""
        with self._store.editing() as record:
            record.require_room(new_entry(**request))

    @contextlib.contextmanager
    def charge(self, **request: Any) -> Iterator["Charge"]:
        """Record a whole request before its release runs, so that a failure stays charged.

        The keywords are those of `new_entry`. Raises InputError if the step would overspend, or
        mix neighbouring relations or privacy units.
        """
        entry = new_entry(**request)
        with self._store.editing() as record:
            record.require_room(entry)
            record.steps.append(entry)
            charge = Charge(self._store, len(record.steps) - 1, entry)
        yield charge

    def __repr__(self) -> str:
        return str(self._store.read())


BudgetLike = Budget | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Charge:
    """The ledger's entry for a release that is under way."""

    store: Record | LedgerFile
    position: int
    entry: Entry

    def settle(self, report: PrivacyReport) -> None:
        """Replace the request, once, by what the release really spent."""
        with self.store.editing() as record:
            # Otherwise this would lower the cost of some other release.
            if record.steps[self.position : self.position + 1] != [self.entry]:
                raise InputError("The ledger no longer holds this release's request.")
            record.steps[self.position] = dataclasses.replace(
                self.entry,
                epsilon=report.epsilon,
                delta=report.delta,
                rho=report.rho,
                thresholding_delta=report.thresholding_delta,
            )


class BudgetStatus(NamedTuple):
    remaining_epsilon: float
    spent_epsilon: float
    fraction_used: float


def new_synth_budget(
    epsilon: float,
    delta: float = 0,
    accounting: str = "basic",
    *,
    path: str | os.PathLike[str] | None = None,
) -> Budget:
    """An empty ledger with these totals. `accounting` is "basic", "advanced" or "rdp".

    With `path`, it is kept in that file, which must not exist yet.
    """
    record = Record(epsilon, delta, accounting, [])
    if path is None:
        return Budget(record)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, not be a {type(path).__name__}.")
    file = LedgerFile(path)
    file.create(record)
    return Budget(file)


def open_synth_budget(budget: BudgetLike) -> Budget:
    """The ledger that a path names. What is charged to it is charged to the file."""
    if isinstance(budget, Budget):
        return budget
    if not isinstance(budget, str | os.PathLike):
        raise InputError(
            "budget must come from new_synth_budget or be a ledger's path, "
            f"not be a {type(budget).__name__}."
        )
    file = LedgerFile(budget)
    file.read()
    return Budget(file)


def ensure_affordable(budget: BudgetLike | None, *, unit: str = "row", **request: Any) -> None:
    """Refuse what `charged` would refuse now, and charge nothing."""
    if budget is not None:
        open_synth_budget(budget).check(unit=unit, **request)


@contextlib.contextmanager
def charged(
    budget: BudgetLike | None, *, unit: str = "row", **request: Any
) -> Iterator[Callable[[PrivacyReport], None]]:
    """`Budget.charge` for a front door's optional `budget=`. It yields the way to settle."""
    if budget is None:
        yield lambda report: None
    else:
        with open_synth_budget(budget).charge(unit=unit, **request) as charge:
            yield charge.settle


def spend_synth(
    budget: BudgetLike,
    epsilon: float,
    delta: float = 0,
    description: str = "",
    *,
    rho: float | None = None,
    neighbours: str | None = None,
    unit: str | None = None,
) -> Budget:
    """Record a release made elsewhere, warn if it passes a total, and return the same ledger.

    Give `rho` only for a release that is known to be rho-zCDP.
    """
    budget = open_synth_budget(budget)
    entry = new_entry(
        epsilon=epsilon,
        delta=delta,
        rho=rho,
        neighbours=neighbours,
        unit=unit,
        description=description,
    )
    with budget._store.editing() as record:
        record.require_same_terms(entry)
        record.steps.append(entry)
    if excess := record.excess():
        warnings.warn(f"The privacy budget is exceeded: {excess}.", ReleaseWarning, stacklevel=2)
    return budget


def check_synth_budget(budget: BudgetLike) -> BudgetStatus:
    """Print the ledger, and return how much epsilon is left."""
    record = open_synth_budget(budget)._store.read()
    print(record)
    spent, total = record.spent().epsilon, record.epsilon_total
    return BudgetStatus(max(total - spent, 0.0), spent, spent / total)
