"""Learn to tell two tables apart from a mechanism's outputs.

Nothing here bears on the audit's validity, only on its power. Outputs are arrays of
(2 tables, runs, numbers).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpsynth_jax.audit.epsilon_bounds import Floats, limits

# Slight enough that a combination of outputs in which the noise cancels still stands out.
RIDGE = 1e-9
LEVELS = 40
# Candidates are judged by bounds this strict, so that one that was merely lucky seldom wins.
CHOICE_ERROR = 1e-4


class Event(NamedTuple):
    """A score above a threshold, thought likelier on table `likely`."""

    score: int
    threshold: float
    likely: int

    def counts(self, scores: Floats) -> NDArray:
        hits = (scores[..., self.score] > self.threshold).sum(axis=1)
        return hits[[self.likely, 1 - self.likely]]


def _learn_features(outputs: Floats) -> Callable[[Floats], Floats]:
    """Each number that varies, its distance from its median, and whether it is NaN.

    The distance shows a noise scale that follows the data. Infinities lie just past the rest.
    """
    pooled = outputs.reshape(-1, outputs.shape[-1])
    gaps = np.isnan(pooled).any(axis=0)
    varies = (pooled != pooled[0]).any(axis=0)
    finite = np.where(np.isfinite(pooled[:, varies]), pooled[:, varies], np.nan)
    finite[:, np.isnan(finite).all(axis=0)] = 0
    # Halves, so that no difference overflows.
    middle = np.nanmedian(finite / 2, axis=0)
    reach = np.nanmax(abs(finite / 2 - middle), axis=0)
    reach[reach == 0] = 1

    def features(outputs: Floats) -> Floats:
        with np.errstate(over="ignore"):
            centred = np.nan_to_num((outputs[..., varies] / 2 - middle) / reach).clip(-2, 2)
        return np.concatenate([centred, abs(centred), np.isnan(outputs[..., gaps])], axis=-1)

    return features


def _best_cut(feature: Floats) -> float:
    """The cut with the largest chi-square between the tables."""
    order = np.argsort(feature, axis=None)
    values, size = feature.ravel()[order], order.size
    lead, below = np.cumsum(np.where(order < size // 2, 1, -1))[:-1], np.arange(1.0, size)
    return values[np.argmax(lead**2 / (below * (size - below)) * (np.diff(values) > 0))]


def _discriminants(features: Floats) -> Floats:
    """Fisher's weights for the 1, 2, 4, ... features whose means differ most, a column for each."""
    pooled = features.reshape(-1, features.shape[-1])
    sd = np.where(np.ptp(pooled, axis=0) > 0, pooled.std(axis=0), np.inf).clip(min=1e-150)
    standard = (pooled - pooled.mean(axis=0)) / sd
    correlation = standard.T @ standard / len(pooled) + RIDGE * np.eye(len(sd))
    shift = (features[1].mean(axis=0) - features[0].mean(axis=0)) / sd
    ranked = np.argsort(-abs(shift))
    weights = np.zeros((len(sd), (len(sd) - 1).bit_length() + 1))
    for power, column in enumerate(weights.T):
        top = ranked[: 2**power]
        column[top] = np.linalg.solve(correlation[np.ix_(top, top)], shift[top]) / sd[top]
    return weights


def learn_scores(outputs: Floats) -> Callable[[Floats], Floats]:
    """Candidates for the log likelihood ratio, as a function of outputs.

    That is linear in them under Gaussian noise, and near a sum of steps under Laplace noise.
    """
    features_of = _learn_features(outputs)
    features = features_of(outputs)
    if not features.size:
        return lambda outputs: np.zeros((*outputs.shape[:2], 1))
    cuts = np.array([_best_cut(feature) for feature in np.moveaxis(features, -1, 0)])
    linear, stepped = _discriminants(features), _discriminants((features > cuts).astype(float))

    def scores(outputs: Floats) -> Floats:
        features = features_of(outputs)
        return np.concatenate([features @ linear, (features > cuts) @ stepped], axis=-1)

    return scores


def choose_events(scores: Floats, *bounds: Callable[[Floats, Floats], Floats]) -> list[Event]:
    """For each of `bounds`, the event that makes it largest on these runs."""
    runs, events, counts = scores.shape[1], [], []
    tail = np.geomspace(1 / runs, 0.5, LEVELS)
    levels = np.concatenate([tail, np.linspace(0, 1, LEVELS), 1 - tail])
    for index, score in enumerate(np.moveaxis(np.sort(scores, axis=1), -1, 0)):
        # Each table's own ends are tried, so outputs that never overlap are split exactly.
        points = np.unique(np.quantile(score, levels, axis=1, method="lower"))
        # Midway, as rounding may move a score that takes only a few values.
        thresholds = (points + np.append(points[1:], points[-1])) / 2
        hits = runs - np.array([np.searchsorted(side, thresholds, "right") for side in score])
        for likely in (0, 1):
            events += [Event(index, threshold, likely) for threshold in thresholds]
            counts.append(hits[[likely, 1 - likely]])
    likely_hits, unlikely_hits = np.hstack(counts)
    chances = limits(likely_hits, unlikely_hits, runs, CHOICE_ERROR)
    # Where nothing is significant, the largest gap in the counts is the best guess.
    gap = 1e-9 * (likely_hits - unlikely_hits) / runs
    return [events[np.argmax(bound(*chances) + gap)] for bound in bounds]
