"""What an event proves, if its chance is at least p on one table and at most q on its neighbour.

Each bound grows with p and falls with q, so confidence limits for the two carry over to all three.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri

Floats = NDArray[np.float64]
ORDERS = 1 + np.geomspace(1e-3, 1e3, 200)


def least_chance(hits: NDArray, trials: int, error: float) -> Floats:
    """Clopper and Pearson's lower limit, which is too high with probability at most `error`."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), trials - hits + 1, error), 0)


def limits(likely: NDArray, unlikely: NDArray, trials: int, error: float) -> tuple[Floats, Floats]:
    """p and q from the event's counts. Either is wrong with probability at most `error`.

    Counts that prove nothing give 1/2 for both.
    """
    p, q = least_chance(likely, trials, error), 1 - least_chance(trials - unlikely, trials, error)
    return np.where(p > q, p, 0.5), np.where(p > q, q, 0.5)


def least_epsilon(p: Floats, q: Floats, delta: float) -> Floats:
    """(epsilon, delta)-DP needs p <= e^epsilon q + delta, and the same of the complement."""
    return np.log(np.maximum((p - delta) / q, (1 - q - delta) / (1 - p)).clip(min=1))


def least_mu(p: Floats, q: Floats) -> Floats:
    """mu-Gaussian DP needs p <= Phi(Phi^-1(q) + mu) (Dong, Roth and Su, 2022)."""
    return ndtri(p) - ndtri(q)


def least_rho(p: Floats, q: Floats) -> Floats:
    """rho-zCDP needs the two coins' Renyi divergence of each order to be at most rho times it."""
    coins = np.log([[p, 1 - p], [q, 1 - q]])[..., None]
    moments = np.logaddexp.reduce(ORDERS * coins + (1 - ORDERS) * coins[::-1], axis=1)
    return np.where(p > q, (moments / (ORDERS * (ORDERS - 1))).max(axis=(0, -1)), 0)
