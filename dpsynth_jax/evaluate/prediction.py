"""Train on synthetic rows and on real ones, and test both models on other real rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.errors import InputError
from dpsynth_jax.evaluate.labels import label_sizes, merge_rare
from dpsynth_jax.evaluate.regression import Rows, fit_linear, fit_logistic, predict
from dpsynth_jax.evaluate.running import check_tables, each, namespace
from dpsynth_jax.evaluate.terms import Terms, label_limit, main_effects
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table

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


def downstream(synth: Table, orig: Table, test: Table, target: str) -> Downstream:
    """Predict `target` from the main effects of the other columns, in the rows that have it.

    The model is least squares for a number, and one logistic fit a class for a label.
    """
    check_tables(synth, orig, test)
    names, xp = orig.domain.names, namespace(synth, orig, test)
    if target not in names:
        raise InputError(f"Unknown column {target!r}.")
    index = names.index(target)
    limits = np.where(np.arange(len(names)) == index, MAX_CLASSES, label_limit(orig))
    tables = merge_rare((synth, orig, test), limits)
    terms = main_effects(tables[1], np.delete(np.arange(len(names)), index).tolist())
    n_classes = int(label_sizes(tables[1])[index])

    def rows_of(table: Table) -> Rows:
        response = xp.asarray(table.values)[index]
        return table.values, xp.asarray(table.valid) & ~xp.isnan(response), response

    *trained, (values, valid, truth) = map(rows_of, tables)
    if not n_classes:
        betas = xp.stack([fit_linear(terms, [rows]) for rows in trained])
        errors = xp.where(valid, xp.asarray(predict(terms, betas, values, valid)) - truth, 0)
        rmse = xp.sqrt(xp.square(errors).sum(axis=1) / valid.sum())
        accuracy = auc = xp.full(2, np.nan)
    else:
        # Of two classes, the second tells all.
        classes = np.arange(n_classes == 2, n_classes, dtype=float)
        betas = [each(lambda c, r=rows: _fit(terms, r, c), classes, tables) for rows in trained]
        shares, rmse, accuracy = _classify(terms, xp.stack(betas), values, valid, truth)
        auc = xp.stack([_auc(xp, each, truth, valid, classes) for each in xp.asarray(shares)])
    rmse, accuracy = xp.asarray(rmse), xp.asarray(accuracy)
    # A target that follows exactly from the rest leaves only rounding error to compare.
    floor = 1e-6 * (1 if n_classes else xp.std(xp.where(valid, truth, 0), where=valid)) + 1e-300
    ratio = xp.maximum(rmse[0], floor) / xp.maximum(rmse[1], floor)
    return Downstream(*rmse, ratio, *accuracy, *auc)  # type: ignore[call-arg]


@jax.jit
def _fit(terms: Terms, rows: Rows, label: Array) -> Array:
    values, valid, response = rows
    return fit_logistic(terms, [(values, valid, response == label)])[0]


@jax.jit
def _classify(terms: Terms, betas: Array, values: Array, valid: Array, truth: Array) -> tuple:
    """Both models' probabilities of the fitted classes, their RMSEs and their accuracies."""
    n_fitted = betas.shape[1]
    scores = predict(terms, betas.reshape(-1, len(terms)), values, valid).reshape(2, n_fitted, -1)
    if n_fitted == 1:
        scores = jnp.concatenate([-scores, scores], axis=1)
    shares = jax.nn.softmax(jax.nn.log_sigmoid(scores), axis=1)
    brier = jnp.square(shares - (truth == np.arange(shares.shape[1])[:, None])).sum(axis=1) / 2
    right = (shares.argmax(axis=1) == truth).astype(float)
    return shares[:, -n_fitted:], jnp.sqrt(brier.mean(1, where=valid)), right.mean(1, where=valid)


def _auc(xp: Any, shares: Array, truth: Array, valid: Array, classes: np.ndarray) -> Array:
    total = count = 0
    for scores, label in zip(shares, classes, strict=True):
        hits, others = valid & (truth == label), valid & (truth != label)
        positive, negative = (xp.sort(xp.where(rows, scores, np.nan)) for rows in (hits, others))
        beaten = sum(xp.searchsorted(negative, positive, side) for side in ("left", "right"))
        pairs = 2.0 * hits.sum() * others.sum()
        total += xp.where(xp.isnan(positive), 0, beaten).sum() / xp.maximum(pairs, 1)
        count += pairs > 0
    return total / xp.where(count, count, np.nan)
