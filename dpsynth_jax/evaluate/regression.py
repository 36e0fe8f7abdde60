"""Unpenalised linear and logistic regression, by Newton's method over chunks of rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.rows import Rows, masked, namespace, repeat
from dpsynth_jax.evaluate.terms import Terms, gram

# A table, and the function that gives the response of a chunk of its rows.
Part = tuple[Rows, Callable[[Rows], Any]]
MAX_STEPS = 40
# Once a step promises no more than this for each row, the error that it leaves is as small.
TOLERANCE = 1e-8
DAMPING = 1e-10
MAX_LOG_ODDS = 500


def _solve(hessian: Array, right: Array) -> Array:
    """Damping leaves the fitted values alone, and gives collinear terms finite coefficients.

    The intercept is spared, so that a term which is constant in these rows gets none of it.
    """
    xp, diagonal = namespace(hessian), hessian.diagonal()
    scale = xp.where(diagonal > 0, diagonal**-0.5, 0)[:, None]
    damping = np.diag(DAMPING * np.append(1e-6, np.ones(len(hessian) - 1)))
    return scale * xp.linalg.solve(scale * hessian * scale.T + damping, scale * right)


def rank(products: Float64[Array, "terms terms"]) -> Array:
    """The number of terms that are not collinear."""
    return _solve(products, products).trace().round()


def fit_linear(terms: Terms, part: Part) -> Float64[Array, " terms"]:
    rows, response = part

    def sums(chunk: Rows) -> tuple:
        design = terms(chunk)
        return gram(design), design.dot(masked(chunk.valid, response(chunk)))

    hessian, gradient = rows.sum(sums, len(terms))
    return _solve(hessian, gradient[:, None])[:, 0]


def _derivatives(terms: Terms, beta: Array, response: Callable[[Rows], Any], chunk: Rows) -> tuple:
    """The logistic loss, its downhill gradient and its Hessian."""
    xp, design, sign = chunk.xp, terms(chunk), 2.0 * response(chunk) - 1
    odds_against = xp.exp(xp.minimum(beta @ design * -sign, MAX_LOG_ODDS))
    right = 1 / (1 + odds_against)
    wrong = odds_against * right
    loss, gradient = -xp.log(right).sum(where=chunk.valid), design.dot(sign * wrong)
    design *= xp.sqrt(right * wrong)
    return loss, gradient, gram(design)


def fit_logistic(terms: Terms, parts: Sequence[Part]) -> tuple[Float64[Array, " terms"], Array]:
    """The coefficients, and how many are free. If the classes are separable they end up large."""
    xp, n = parts[0][0].xp, sum(rows.count for rows, _ in parts)
    hits = sum(
        xp.broadcast_to(response(rows), len(rows)).sum(where=rows.valid) for rows, response in parts
    )

    def improve(state: tuple) -> tuple:
        count, beta, step, best, _, first = state
        sums = [
            rows.sum(functools.partial(_derivatives, terms, beta + step, response), len(terms))
            for rows, response in parts
        ]
        loss, gradient, hessian = (sum(each[1:], each[0]) for each in zip(*sums, strict=True))
        onward = _solve(hessian, gradient[:, None])[:, 0]
        better = (loss <= best * (1 + 1e-9)) & xp.isfinite(onward).all()
        return (
            count + 1,
            xp.where(better, beta + step, beta),
            xp.where(better, onward, step / 4),
            xp.where(better, loss, best),
            better & (gradient @ onward <= TOLERANCE * n),
            xp.where(count == 0, hessian, first),
        )

    zeros = xp.zeros(len(terms))
    start = (np.arange(len(terms)) == 0) * xp.log((hits + 1e-9) / (n - hits + 1e-9))
    state = 0, start, zeros, np.inf, np.False_, xp.outer(zeros, zeros)
    _, beta, step, _, settled, first = repeat(
        xp, lambda state: (state[0] < MAX_STEPS) & ~state[4], improve, state
    )
    return xp.where(settled, beta + step, beta), rank(first)


def expit(scores: Array) -> Array:
    return 1 / (1 + namespace(scores).exp(-scores.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)))
