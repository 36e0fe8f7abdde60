"""Train on synthetic rows and on real ones, and test both models on other real rows."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.errors import InputError
from dpsynth_jax.evaluate.labels import merge_rare
from dpsynth_jax.evaluate.ordered import count_below
from dpsynth_jax.evaluate.regression import expit, fit_linear, fit_logistic
from dpsynth_jax.evaluate.rows import Rows, metric, namespace
from dpsynth_jax.evaluate.terms import Terms, label_limit, main_effects
from dpsynth_jax.pytree import pytree

MAX_CLASSES = 20


@pytree
class Downstream:
    """`utility_ratio` is the synthetic RMSE over the original one.

    For a labelled target, the RMSE is the root of the Brier score, on its usual scale for two
    classes, and the AUC is the mean of each class against the rest. For a numeric one, accuracy and
    AUC are NaN.
    """

    RMSE_synthetic_training: Float64[Array, ""]
    RMSE_original_training: Float64[Array, ""]
    utility_ratio: Float64[Array, ""]
    accuracy_synthetic_training: Float64[Array, ""]
    accuracy_original_training: Float64[Array, ""]
    AUC_synthetic_training: Float64[Array, ""]
    AUC_original_training: Float64[Array, ""]


@metric
def downstream(synth: Rows, orig: Rows, test: Rows, target: str) -> Downstream:
    """Predict `target` from the main effects of the other columns, in the rows that have it.

    The model is least squares for a number, and one logistic fit a class for a label.
    """
    if target not in orig.names:
        raise InputError(f"Unknown column {target!r}.")
    xp, index, columns = orig.xp, orig.names.index(target), np.arange(len(orig.names))
    limits = np.where(columns == index, MAX_CLASSES, label_limit(orig))
    sides = [side.where(side.present(index)) for side in (synth, orig, test)]
    *training, test = merge_rare(sides, limits)
    predictors = np.delete(columns, index).tolist()
    score = _classify if test.sizes[index] else _regress
    scores = [score(main_effects(rows, predictors), rows, test, index) for rows in training]
    rmse, accuracy, auc, floor = xp.array(scores).T
    # A target that follows exactly from the rest leaves only rounding error to compare.
    ratio = xp.divide(*xp.maximum(rmse, floor[1]))
    return Downstream(*rmse, ratio, *accuracy, *auc)  # type: ignore[call-arg]


def _predict(terms: Terms, betas: Array, test: Rows) -> Array:
    return test.map(lambda chunk: betas @ terms(chunk), len(terms))


def _regress(terms: Terms, training: Rows, test: Rows, index: int) -> tuple:
    xp, truth = test.xp, test.columns[index]
    # In units of the truth's range no square overflows, and about its centre nothing cancels.
    lower = truth.min(where=test.valid, initial=np.inf)
    span = truth.max(where=test.valid, initial=-np.inf) - lower
    unit = xp.where(span > 0, span, 1)

    def response(rows: Rows) -> Array:
        return (rows.columns[index] - lower) / unit

    errors = _predict(terms, fit_linear(terms, (training, response)), test) - response(test)
    return xp.sqrt((errors**2).mean(where=test.valid)) * unit, np.nan, np.nan, 1e-7 * unit


def _classify(terms: Terms, training: Rows, test: Rows, index: int) -> tuple:
    xp, truth, n_classes = test.xp, test.columns[index], test.sizes[index]

    def fit(label: Array) -> Array:
        return fit_logistic(terms, [(training, lambda rows: rows.columns[index] == label)])[0]

    # Of two classes, the second tells all.
    classes = np.arange(n_classes == 2, n_classes)
    scores = _predict(terms, training.each(fit, classes), test)
    shares = expit(xp.concatenate([-scores, scores]) if n_classes == 2 else scores)
    shares /= shares.sum(axis=0)
    is_class = truth == np.arange(n_classes)[:, None]
    brier = ((shares - is_class) ** 2).sum(axis=0).mean(where=test.valid) / 2
    accuracy = (shares.argmax(axis=0) == truth).astype(float).mean(where=test.valid)
    aucs = test.each(lambda s, hits: _auc(s, hits, test.valid), shares[classes], is_class[classes])
    return xp.sqrt(brier), accuracy, aucs.sum(where=aucs == aucs) / (aucs == aucs).sum(), 1e-4


def _auc(scores: Array, is_class: Array, valid: Any) -> Array:
    """NaN unless both the class and some other occur."""
    xp, groups = namespace(scores), (valid & is_class, valid & ~is_class)
    positive, negative = (xp.sort(xp.where(group, scores, np.nan)) for group in groups)
    beaten = count_below(negative, positive) + count_below(negative, positive, "right")
    return beaten.sum(where=positive == positive) / (2.0 * groups[0].sum() * groups[1].sum())
