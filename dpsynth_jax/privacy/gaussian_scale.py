"""The Gaussian sd, per unit of L2 sensitivity, that gives (epsilon, delta)-DP.

The privacy curve used here is the continuous Gaussian's. It holds for the discrete noise of
`measure_reals` too. Round a continuous draw of variance v at random, to integer k with weight
exp(-(k - draw)^2 / 200): that is post-processing, and by Poisson summation it gives the discrete
Gaussian of variance v + 100 to within a factor of 1 + exp(-1900) on every mass. At an sd of 2^40
steps, the margin on all noise adds far more than 100 to the variance.
"""

import math

import numpy as np
from scipy.special import erfcx

BISECTIONS = 80


def _log_delta(sd: float, epsilon: float) -> float:
    """The log of Phi(a) - e^epsilon Phi(b), rounded up, in a form that cannot underflow."""
    a, b = 0.5 / sd - epsilon * sd, -0.5 / sd - epsilon * sd
    with np.errstate(all="ignore"):
        first, second = erfcx(-np.array([a, b]) / math.sqrt(2))
        return float(np.log((first * (1 + 1e-13) - second) / 2) - a * a / 2)


def tight_sd(epsilon: float, delta: float) -> float:
    """The least sd that is private."""
    too_small, enough = 1e-150, 1e150
    for _ in range(BISECTIONS):
        middle = math.sqrt(too_small * enough)
        if _log_delta(middle, epsilon) <= math.log(delta):
            enough = middle
        else:
            too_small = middle
    return enough


def classical_sd(epsilon: float, delta: float) -> float:
    """The textbook formula, raised at the large epsilons where it is not private."""
    textbook = math.sqrt(2 * (math.log(1.25) - math.log(delta))) / epsilon
    return max(textbook, tight_sd(epsilon, delta))


CALIBRATIONS = {"classical": classical_sd, "tight": tight_sd}
