"""The privacy report: the sum of what a release really spent."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from dpsynth_jax.privacy.accounting import epsilon_for
from dpsynth_jax.privacy.neighbours import Neighbours, Relation
from dpsynth_jax.privacy.release import Spending

PUBLIC = "column names, the storage types of a typed source, the schema and all arguments"


@dataclasses.dataclass(frozen=True)
class Step:
    """One stage of a release: `epsilon` is set under pure accounting, `delta` by thresholding.

    `noise_scale` holds the smallest and the largest scale that the stage used.
    """

    measured: str
    noise: str
    noise_scale: tuple[float, float]
    rho: float
    epsilon: float | None = None
    delta: float = 0.0


def steps_of(spending: Mapping[str, Spending]) -> list[Step]:
    """A step for each record in which anything was spent."""
    steps = []
    for measured, spent in spending.items():
        amount, scale = np.broadcast_arrays(np.asarray(spent.cost.amount), np.asarray(spent.scale))
        amount, scale = amount[amount > 0], scale[amount > 0]
        if amount.size:
            pure, total = spent.cost.pure, float(amount.sum())
            rho = total**2 / 2 if pure else total
            scales = float(scale.min()), float(scale.max())
            steps.append(Step(measured, spent.mechanism, scales, rho, total if pure else None))
    return steps


@dataclasses.dataclass(frozen=True)
class PrivacyReport:
    """The release is (epsilon, delta)-DP. Outside events of the steps' own deltas, it is rho-zCDP.

    `reproducible` means that an ordinary key was used: whoever learns or guesses its seed can
    remove the noise. With `max_rows`, the guarantee covers all of one person's rows.
    """

    epsilon: float
    delta: float
    rho: float
    neighbours: Relation
    steps: tuple[Step, ...]
    reproducible: bool
    max_rows: int | None = None
    max_weight: float | None = None

    @classmethod
    def from_steps(
        cls, steps: Iterable[Step], delta: float, neighbours: Neighbours, reproducible: bool
    ) -> "PrivacyReport":
        """Compose the steps. Converting from zCDP uses what they leave of `delta`."""
        steps = tuple(steps)
        rho, thresholding = sum(s.rho for s in steps), sum(s.delta for s in steps)
        epsilons = [step.epsilon for step in steps if step.epsilon is not None]
        if len(epsilons) == len(steps):
            # Noised values may have divided the budget, so only the total bounds rho.
            epsilon, delta, rho = sum(epsilons), thresholding, sum(epsilons) ** 2 / 2
        else:
            epsilon = epsilon_for(rho, delta - thresholding)
        costs = float(epsilon), float(delta), float(rho)
        return cls(*costs, Relation(neighbours.relation), steps, reproducible, neighbours.rows)

    @property
    def hides_row_count(self) -> bool:
        return self.neighbours == Relation.ADD_REMOVE or bool(self.max_rows or self.max_weight)

    @property
    def thresholding_delta(self) -> float:
        return sum(step.delta for step in self.steps)

    def to_dict(self) -> dict:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping) -> "PrivacyReport":
        steps = [Step(**s | {"noise_scale": tuple(s["noise_scale"])}) for s in fields["steps"]]
        rebuilt = {"steps": tuple(steps), "neighbours": Relation(fields["neighbours"])}
        return cls(**{**fields, **rebuilt})

    def __str__(self) -> str:
        count = "private" if self.hides_row_count else "public"
        unit = f"one person, with at most {self.max_rows:,} rows" if self.max_rows else "one row"
        unit += f" of weight at most {self.max_weight:g}" if self.max_weight else ""
        lines = [
            f"Privacy: epsilon {self.epsilon:.4g}, delta {self.delta:.3g}, rho {self.rho:.4g}",
            f"Neighbours: {self.neighbours} {unit} (the row count is {count})",
            f"Public: {PUBLIC}",
        ]
        width = max((len(step.measured) for step in self.steps), default=0)
        for step in self.steps:
            cost = f"rho {step.rho:.3g}" if step.epsilon is None else f"epsilon {step.epsilon:.3g}"
            cost += f", delta {step.delta:.3g}" if step.delta else ""
            scales = " to ".join(dict.fromkeys(f"{scale:.3g}" for scale in step.noise_scale))
            lines.append(f"  {step.measured:<{width}}  {cost}; {step.noise}, scale {scales}")
        if self.reproducible:
            lines.append(
                "Simulation only: this release is reproducible from its seed, "
                "and whoever has the seed can remove the noise."
            )
        return "\n".join(lines)

    __repr__ = __str__
