"""A goodness-of-fit test, with the levels at which a law is accepted or rejected."""

import numpy as np
from scipy.stats import chisquare

ACCEPT, REJECT = 1e-3, 1e-9


def fit_p_value(counts, masses):
    """Chi-square, with the cells that expect under 10 draws merged into the smallest other one."""
    counts, masses = np.ravel(counts), np.ravel(masses)
    expected = counts.sum() * masses / masses.sum()
    cell = np.where(expected < 10, np.where(expected < 10, np.inf, expected).argmin(), -1)
    cell = np.unique(np.where(cell < 0, np.arange(len(cell)), cell), return_inverse=True)[1]
    return chisquare(np.bincount(cell, counts), np.bincount(cell, expected)).pvalue
