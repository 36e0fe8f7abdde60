"""Three upper bounds on what a sequence of releases costs together."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dpsynth_jax.privacy.accounting import epsilon_for
from dpsynth_jax.privacy.neighbours import Relation


@dataclasses.dataclass(frozen=True)
class Entry:
    """A release that is (epsilon, delta)-DP.

    If it records `rho`, it is also rho-zCDP outside an event of probability `thresholding_delta`.
    `time` is when it was charged, in UTC.
    """

    description: str
    epsilon: float
    delta: float
    rho: float | None = None
    thresholding_delta: float = 0.0
    neighbours: Relation | None = None
    unit: str | None = None
    time: str = ""

    @property
    def zcdp(self) -> tuple[float, float]:
        """Its rho, and the delta that stays beside it. A bare step is never taken for Gaussian."""
        if self.rho is None:
            return self.epsilon * self.epsilon / 2, self.delta
        return self.rho, self.thresholding_delta


class Spent(NamedTuple):
    epsilon: float
    delta: float


def basic(steps: Sequence[Entry], delta_total: float) -> Spent:
    return Spent(math.fsum(s.epsilon for s in steps), math.fsum(s.delta for s in steps))


def advanced(steps: Sequence[Entry], delta_total: float) -> Spent:
    """Advanced composition of unequal steps, on all the delta that they leave."""
    plain = basic(steps, delta_total)
    if plain.delta >= delta_total:
        return plain
    squares = math.fsum(step.epsilon * step.epsilon for step in steps)
    epsilon = squares / 2 + math.sqrt(-2 * squares * math.log(delta_total - plain.delta))
    return min(plain, Spent(epsilon, delta_total))


def rdp(steps: Sequence[Entry], delta_total: float) -> Spent:
    """Add the steps in zCDP, and convert once at the best Renyi order."""
    plain = basic(steps, delta_total)
    rho, delta = (math.fsum(step.zcdp[part] for step in steps) for part in (0, 1))
    if delta >= delta_total:
        return plain
    return min(plain, Spent(float(epsilon_for(rho, delta_total - delta)), delta_total))


ACCOUNTINGS: dict[str, Callable[[Sequence[Entry], float], Spent]] = {
    "basic": basic,
    "advanced": advanced,
    "rdp": rdp,
}
