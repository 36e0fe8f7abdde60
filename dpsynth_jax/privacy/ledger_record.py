"""What a ledger holds, and which steps it admits."""

import contextlib
import dataclasses
import datetime
import threading
from collections.abc import Iterator

from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy.accounting import check_delta, check_positive, epsilon_for
from dpsynth_jax.privacy.composition import ACCOUNTINGS, Entry, Spent
from dpsynth_jax.privacy.neighbours import Relation

# Three steps of 0.1 must fit a total of 0.3. The margin on all noise is far wider than this.
ROUNDING = 1 + 1e-12
# Checking and recording are one act, or two threads could both take the last of a budget.
_LOCK = threading.Lock()


@dataclasses.dataclass
class Record:
    """The totals, and every step charged against them."""

    epsilon_total: float
    delta_total: float
    accounting: str
    steps: list[Entry]

    def __post_init__(self) -> None:
        check_positive("epsilon", self.epsilon_total)
        check_delta(self.delta_total, allow_zero=True)
        if not isinstance(self.accounting, str) or self.accounting not in ACCOUNTINGS:
            raise InputError(
                f"accounting must be one of {', '.join(ACCOUNTINGS)}, not {self.accounting!r}."
            )
        self.epsilon_total, self.delta_total = float(self.epsilon_total), float(self.delta_total)

    def read(self) -> "Record":
        return self

    @contextlib.contextmanager
    def editing(self) -> Iterator["Record"]:
        with _LOCK:
            yield self

    def spent(self, *more: Entry) -> Spent:
        return ACCOUNTINGS[self.accounting]([*self.steps, *more], self.delta_total)

    def excess(self, *more: Entry) -> str:
        """The totals that the steps pass, in words; empty if they fit."""
        totals = self.epsilon_total, self.delta_total
        return " and ".join(
            f"{name} {spent:.12g} of {total:.12g}"
            for name, spent, total in zip(Spent._fields, self.spent(*more), totals, strict=True)
            if spent > total * ROUNDING
        )

    def require_room(self, entry: Entry) -> None:
        self.require_same_terms(entry)
        if excess := self.excess(entry):
            left = max(self.epsilon_total - self.spent().epsilon, 0)
            raise InputError(
                f"This release would overspend the budget: {excess}. Epsilon {left:.4g} is left."
            )

    def require_same_terms(self, entry: Entry) -> None:
        for field, term in (("neighbours", "neighbouring relation"), ("unit", "privacy unit")):
            asked = getattr(entry, field)
            held = {getattr(step, field) for step in self.steps} - {None, asked}
            if asked is not None and held:
                raise InputError(f'This budget holds to the {term} "{held.pop()}", not "{asked}".')

    def __str__(self) -> str:
        spent = self.spent()
        lines = [
            f"Privacy budget ({self.accounting} accounting): "
            f"epsilon {spent.epsilon:.4g} of {self.epsilon_total:.4g}, "
            f"delta {spent.delta:.3g} of {self.delta_total:.3g}"
        ]
        for term in ("neighbours", "unit"):
            if held := {getattr(step, term) for step in self.steps} - {None}:
                lines.append(f"{term.title()}: {held.pop()}")
        for number, step in enumerate(self.steps, 1):
            cost = f"epsilon {step.epsilon:.4g}, delta {step.delta:.3g}"
            lines.append(f"  {number}. {step.time}  {cost}  {step.description}".rstrip())
        return "\n".join(lines)


def new_entry(
    *,
    epsilon: float | None,
    delta: float,
    rho: float | None = None,
    thresholding_delta: float = 0.0,
    neighbours: str | None,
    unit: str | None = "row",
    description: str = "",
) -> Entry:
    """A request as an entry. `epsilon=None` derives it from `rho`."""
    check_delta(delta, allow_zero=True)
    if not 0 <= thresholding_delta <= delta:
        raise InputError(
            f"thresholding_delta must lie between 0 and delta, not {thresholding_delta}."
        )
    if not isinstance(unit, str | None):
        raise InputError(f"unit must be a name, not {unit!r}.")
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
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Entry(str(description), *costs, relation, unit, now)
