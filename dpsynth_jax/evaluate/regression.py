"""Unpenalised linear and logistic regression, by Newton's method over chunks of rows."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.running import fold_rows
from dpsynth_jax.evaluate.terms import Terms

# A table's values, its valid rows, and the response of each row.
Rows = tuple[Array, Array, Array]
MAX_STEPS = 40
# Once a step promises no more than this for each row, the error that it leaves is as small.
TOLERANCE = 1e-8
DAMPING = 1e-10


def _solve(hessian: Array, right: Array) -> Array:
    """Damping leaves the fitted values alone, and gives collinear terms finite coefficients.

    The intercept is spared, so that a term which is constant in these rows gets none of it.
    """
    diagonal = jnp.diag(hessian)
    scale = jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 0)[:, None]
    damping = np.diag(DAMPING * np.append(1e-6, np.ones(len(hessian) - 1)))
    return scale * cho_solve(cho_factor(scale * hessian * scale.T + damping), scale * right)


def rank(products: Float64[Array, "terms terms"]) -> Array:
    """The number of terms that are not collinear."""
    return jnp.rint(jnp.trace(_solve(products, products)))


def _derivatives(terms: Terms, beta: Array, parts: Sequence[Rows], logistic: bool) -> tuple:
    """The loss, its downhill gradient and its Hessian."""

    def add(sums: tuple, _: Array, valid: Array, values: Array, response: Array) -> tuple:
        design = terms(values)
        loss, fitted, weight = 0.0, 0.0, jnp.ones(len(valid))
        if logistic:
            score = beta @ design
            fitted = jax.nn.sigmoid(score)
            weight = fitted * (1 - fitted)
            # It only guards against a step that overshoots, so 32 bits do.
            margin = jnp.where(response, -score, score).astype(jnp.float32)
            loss = jax.nn.softplus(margin).sum(where=valid)  # type: ignore[assignment]
        residual, weight = jnp.where(valid, response - fitted, 0), jnp.where(valid, weight, 0)
        return jax.tree.map(jnp.add, sums, (loss, design @ residual, (design * weight) @ design.T))

    zeros = jnp.zeros(()), jnp.zeros(len(terms)), jnp.zeros((len(terms), len(terms)))
    sums = [fold_rows(add, zeros, valid, x, y, width=len(terms)) for x, valid, y in parts]
    return jax.tree.map(lambda *each: sum(each), *sums)


@jax.jit
def fit_linear(terms: Terms, parts: Sequence[Rows]) -> Float64[Array, " terms"]:
    _, gradient, hessian = _derivatives(terms, jnp.zeros(len(terms)), parts, logistic=False)
    return _solve(hessian, gradient[:, None])[:, 0]


@jax.jit
def fit_logistic(terms: Terms, parts: Sequence[Rows]) -> tuple[Float64[Array, " terms"], Array]:
    """The coefficients, and how many are free. If the classes are separable they end up large."""
    n = sum(valid.sum() for _, valid, _ in parts)
    share = (sum((valid & response).sum() for _, valid, response in parts) + 1e-9) / (n + 2e-9)

    def improve(state: tuple) -> tuple:
        count, beta, step, best, _, first = state
        loss, gradient, hessian = _derivatives(terms, beta + step, parts, logistic=True)
        onward = _solve(hessian, gradient[:, None])[:, 0]
        better = (loss <= best * (1 + 1e-5)) & jnp.isfinite(onward).all()
        return (
            count + 1,
            jnp.where(better, beta + step, beta),
            jnp.where(better, onward, step / 4),
            jnp.where(better, loss, best),
            better & (gradient @ onward <= TOLERANCE * n),
            jnp.where(count == 0, hessian, first),
        )

    zeros = jnp.zeros(len(terms))
    start = zeros.at[0].set(jax.scipy.special.logit(share))
    state = 0, start, zeros, jnp.inf, False, jnp.outer(zeros, zeros)
    _, beta, step, _, settled, first = jax.lax.while_loop(
        lambda state: (state[0] < MAX_STEPS) & ~state[4], improve, state
    )
    return jnp.where(settled, beta + step, beta), rank(first)


@jax.jit
def predict(
    terms: Terms, betas: Float64[Array, "models terms"], values: Array, valid: Array
) -> Float64[Array, "models rows"]:
    """Each model's linear predictor, up to the last valid row."""

    def fill(scores: Array, start: Array, _: Array, values: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(scores, betas @ terms(values), start, axis=1)

    return fold_rows(fill, jnp.zeros((len(betas), len(valid))), valid, values, width=len(terms))
