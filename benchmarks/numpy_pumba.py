"""Experiment B in vectorised NumPy, the baseline for speed.

It has every advantage that NumPy offers: closed-form algebra for one predictor, its fastest
generator, float32 normals, blocks that fit the cache, and retries for rejected draws alone. It has
no Gibbs step, so a release that exhausts the retries keeps a few infeasible draws.
"""

import numpy as np

BLOCK = 40
RETRIES = 64


def generator(seed: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


def release(rng: np.random.Generator, count: int, n: int, sd: float) -> np.ndarray:
    """Noisy sums of x, y, x^2, xy and y^2, one column for each release."""
    uniforms = 1 - rng.random((9, count, n), np.float32)
    # The same Beta(4, 4) recipe as the JAX side, which is quicker than `rng.beta`.
    first, second = uniforms[1:5].prod(0), uniforms[5:].prod(0)
    x = uniforms[0].astype(float)
    y = x / 2 + np.log(first) / np.log(first * second) / 2
    sums = [x.sum(1), y.sum(1), np.vecdot(x, x), np.vecdot(x, y), np.vecdot(y, y)]
    return np.stack(sums) + sd * rng.standard_normal((5, count))


def _fit(sums: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, y, xx, xy, yy = sums
    spread, shared = xx - x * x / n, xy - x * y / n
    slope = shared / spread
    return spread, slope, yy - y * y / n - slope * shared


def _rejected(sums: np.ndarray, n: int) -> np.ndarray:
    spread, _, rss = _fit(sums, n)
    return (spread <= 0) | (rss <= 0) | (sums[2] > sums[0]) | (sums[4] > sums[1])


def draws(
    rng: np.random.Generator, noisy: np.ndarray, n: int, sd: float, count: int, intercepts: bool
) -> np.ndarray:
    """Slopes, after intercepts if they are wanted, shaped (parameters, releases, count)."""
    noise = sd * rng.standard_normal((5, noisy.shape[1], count), np.float32)
    sums = (noisy[..., None] + noise).reshape(5, -1)
    (pending,) = _rejected(sums, n).nonzero()
    for _ in range(RETRIES - 1):
        if not len(pending):
            break
        again = noisy[:, pending // count] + sd * rng.standard_normal((5, len(pending)), np.float32)
        sums[:, pending] = again
        pending = pending[_rejected(again, n)]

    spread, slope, rss = _fit(sums, n)
    variance = np.abs(rss) / (n - 2)
    z = rng.standard_normal((1 + intercepts, len(slope)), np.float32)
    slope += np.sqrt(variance / np.abs(spread)) * z[0]
    if not intercepts:
        return slope.reshape(1, -1, count)
    intercept = (sums[1] - slope * sums[0]) / n + np.sqrt(variance / n) * z[1]
    return np.stack([intercept, slope]).reshape(2, -1, count)


def limits(draws: np.ndarray) -> np.ndarray:
    """95% limits. A full sort is quicker here than `np.quantile`'s partition."""
    ordered = np.sort(draws)
    position = np.array([0.025, 0.975]) * (draws.shape[-1] - 1)
    below = position.astype(int)
    return ordered[..., below] + (position - below) * (
        ordered[..., below + 1] - ordered[..., below]
    )
