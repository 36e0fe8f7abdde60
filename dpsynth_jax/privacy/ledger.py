"""A ledger of the privacy that several releases from one table have spent."""

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.privacy.accounting import check_delta, check_positive, epsilon_for
from dpsynth_jax.privacy.composition import ACCOUNTINGS, Entry, Spent
from dpsynth_jax.privacy.neighbours import Relation
from dpsynth_jax.privacy.report import PrivacyReport

# Three steps of 0.1 must fit a total of 0.3. The margin on all noise is far wider than this.
ROUNDING = 1 + 1e-12
# Checking and recording are one act, or two threads could both take the last of a budget.
_LOCK = threading.Lock()


@dataclasses.dataclass(eq=False)
class Budget:
    """The totals, and every step charged against them. Make one with `new_synth_budget`."""

    epsilon_total: float
    delta_total: float
    accounting: str
    steps: list[Entry] = dataclasses.field(default_factory=list)

    @property
    def epsilon_spent(self) -> float:
        return self._compose(self.steps).epsilon

    @property
    def delta_spent(self) -> float:
        return self._compose(self.steps).delta

    def check(self, **request: Any) -> None:
        """Refuse a step that `charge` would refuse, and record nothing."""
        self._admit(_entry(**request))

    @contextlib.contextmanager
    def charge(self, **request: Any) -> Iterator["Charge"]:
        """Record a whole request before its release runs, so that a failure stays charged.

        The keywords are the fields of `Entry`; `epsilon=None` derives it from `rho`. Raises
        InputError if the step would overspend, or mix neighbouring relations or privacy units.
        """
        entry = _entry(**request)
        with _LOCK:
            self._admit(entry)
            self.steps.append(entry)
            charge = Charge(self, len(self.steps) - 1)
        yield charge

    def _compose(self, steps: Sequence[Entry]) -> Spent:
        return ACCOUNTINGS[self.accounting](steps, self.delta_total)

    def _excess(self, steps: Sequence[Entry]) -> str:
        """The totals that these steps pass, in words; empty if they fit."""
        totals = self.epsilon_total, self.delta_total
        return " and ".join(
            f"{name} {spent:.12g} of {total:.12g}"
            for name, spent, total in zip(Spent._fields, self._compose(steps), totals, strict=True)
            if spent > total * ROUNDING
        )

    def _admit(self, entry: Entry) -> None:
        self._require_same_terms(entry)
        if excess := self._excess([*self.steps, entry]):
            raise InputError(f"This release would overspend the budget: {excess}.")

    def _require_same_terms(self, entry: Entry) -> None:
        for field, term in (("neighbours", "neighbouring relation"), ("unit", "privacy unit")):
            asked = getattr(entry, field)
            held = {getattr(step, field) for step in self.steps} - {None, asked}
            if asked is not None and held:
                raise InputError(f'This budget holds to the {term} "{held.pop()}", not "{asked}".')

    def __repr__(self) -> str:
        lines = [
            f"Privacy budget ({self.accounting} accounting): "
            f"epsilon {self.epsilon_spent:.4g} of {self.epsilon_total:.4g}, "
            f"delta {self.delta_spent:.3g} of {self.delta_total:.3g}"
        ]
        for number, step in enumerate(self.steps, 1):
            cost = f"epsilon {step.epsilon:.4g}, delta {step.delta:.3g}"
            lines.append(f"  {number}. {cost}  {step.description}".rstrip())
        return "\n".join(lines)


@dataclasses.dataclass(frozen=True)
class Charge:
    """The ledger's entry for a release that is under way."""

    budget: Budget
    position: int

    def settle(self, report: PrivacyReport) -> None:
        """Replace the request by what the release really spent."""
        self.budget.steps[self.position] = dataclasses.replace(
            self.budget.steps[self.position],
            epsilon=report.epsilon,
            delta=report.delta,
            rho=report.rho,
            thresholding_delta=report.thresholding_delta,
        )


class BudgetStatus(NamedTuple):
    remaining_epsilon: float
    spent_epsilon: float
    fraction_used: float


def _entry(
    *,
    epsilon: float | None,
    delta: float,
    rho: float | None = None,
    thresholding_delta: float = 0.0,
    neighbours: str | None,
    unit: str | None = "row",
    description: str = "",
) -> Entry:
    check_delta(delta, allow_zero=True)
    if not 0 <= thresholding_delta <= delta:
        raise InputError(
            f"thresholding_delta must lie between 0 and delta, not {thresholding_delta}."
        )
    if rho is not None:
        check_positive("rho", rho)
        rho = float(rho)
    if epsilon is None and rho is not None:
        check_delta(delta - thresholding_delta)
        epsilon = epsilon_for(rho, float(delta - thresholding_delta))
    else:
        check_positive("epsilon", epsilon)
    relation = None if neighbours is None else Relation(neighbours)
    costs = float(epsilon), float(delta), rho, float(thresholding_delta)  # type: ignore[arg-type]
    return Entry(str(description), *costs, relation, unit)


def require_budget(budget: object) -> None:
    if not isinstance(budget, Budget):
        raise InputError(
            f"budget must come from new_synth_budget, not be a {type(budget).__name__}."
        )


@contextlib.contextmanager
def charged(budget: Budget | None, **request: Any) -> Iterator[Callable[[PrivacyReport], None]]:
    """`Budget.charge` for a front door's optional `budget=`. It yields the way to settle."""
    if budget is None:
        yield lambda report: None
    else:
        require_budget(budget)
        with budget.charge(**request) as charge:
            yield charge.settle


def new_synth_budget(epsilon: float, delta: float = 0, accounting: str = "basic") -> Budget:
    """An empty ledger with these totals. `accounting` is "basic", "advanced" or "rdp"."""
    check_positive("epsilon", epsilon)
    check_delta(delta, allow_zero=True)
    if not isinstance(accounting, str) or accounting not in ACCOUNTINGS:
        raise InputError(f"accounting must be one of {', '.join(ACCOUNTINGS)}, not {accounting!r}.")
    return Budget(float(epsilon), float(delta), accounting)


def spend_synth(
    budget: Budget,
    epsilon: float,
    delta: float = 0,
    description: str = "",
    *,
    rho: float | None = None,
    neighbours: str | None = None,
) -> Budget:
    """Record a release made elsewhere, warn if it passes a total, and return the same ledger.

    Give `rho` only for a release that is known to be rho-zCDP.
    """
    require_budget(budget)
    entry = _entry(
        epsilon=epsilon,
        delta=delta,
        rho=rho,
        neighbours=neighbours,
        unit=None,
        description=description,
    )
    with _LOCK:
        budget._require_same_terms(entry)
        budget.steps.append(entry)
    if excess := budget._excess(budget.steps):
        warnings.warn(f"The privacy budget is exceeded: {excess}.", ReleaseWarning, stacklevel=2)
    return budget


def check_synth_budget(budget: Budget) -> BudgetStatus:
    """Print the ledger, and return how much epsilon is left."""
    require_budget(budget)
    print(budget)
    spent, total = budget.epsilon_spent, budget.epsilon_total
    return BudgetStatus(max(total - spent, 0.0), spent, spent / total)
