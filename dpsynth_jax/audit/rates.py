"""An attack's rate of success, beside that of a control group. It works in NumPy and in JAX."""

from typing import Any

from dpsynth_jax.audit.distance import namespace
from dpsynth_jax.pytree import pytree

Z_95 = 1.959964
# One-sided p = 0.002, so that the six contrasts of a report raise about 1% false alarms in all.
Z_ALARM = 2.878162


@pytree
class Rate:
    """A share, with its 95% interval."""

    value: Any
    lower: Any
    upper: Any


@pytree
class Contrast:
    """How often an attack works on real rows, and on people who were never in the data.

    `excess` is the difference. `found` says that chance does not explain it (p < 0.002).
    """

    rate: Rate
    control: Rate
    excess: Rate
    found: Any


def share(hits: Any, trials: Any) -> Any:
    """NaN, never zero, when there was no trial."""
    return hits / namespace(trials).where(trials > 0, trials, float("nan"))


def wilson(value: Any, trials: Any, z: float) -> Rate:
    """Wilson's score interval for a share of so many independent trials."""
    xp, pull = namespace(value), share(z * z, trials)
    half = xp.sqrt(pull * value * (1 - value) + pull * pull / 4)
    lower, upper = ((value + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    return Rate(value, xp.clip(lower, 0, value), xp.clip(upper, value, 1))


def contrast(rate: Any, trials: Any, control: Any, control_trials: Any) -> Contrast:
    """The excess has Newcombe's interval, which joins the two of Wilson."""

    def at(z: float) -> tuple[Rate, Rate, Rate]:
        real, other = wilson(rate, trials, z), wilson(control, control_trials, z)
        below = ((rate - real.lower) ** 2 + (other.upper - control) ** 2) ** 0.5
        above = ((real.upper - rate) ** 2 + (control - other.lower) ** 2) ** 0.5
        return real, other, Rate(rate - control, rate - control - below, rate - control + above)

    return Contrast(*at(Z_95), at(Z_ALARM)[2].lower > 0)
