"""Errors for bad input. Shapes are always checked, and values wherever they are not traced."""

from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.variates import Shape


def require(holds: Callable[..., Any], *values: Any, message: str) -> None:
    if any(isinstance(value, jax.core.Tracer) for value in values):
        return
    if not np.all(holds(*map(np.asarray, values))):
        raise InputError(message)


def as_floats(name: str, values: Any) -> Array:
    """Finite float64 values, which stay concrete inside a trace if they came in so."""
    require_x64()
    try:
        with jax.ensure_compile_time_eval():
            array = jnp.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers.") from error
    require(np.isfinite, array, message=f"{name} must be finite.")
    return array


def as_row_count(n: Any, least: int, model: str) -> Array | None:
    if n is None:
        return None
    count = as_floats("n", n)
    if count.ndim:
        raise InputError(f"n must be one number, not an array of shape {count.shape}.")
    require(lambda n: n >= least, count, message=f"n must be at least {least} for {model}.")
    return count


def as_noise(noise: Noise, *shapes: Shape) -> Noise:
    """`noise` with each parameter broadcast to the first of `shapes` that it fits."""
    if not isinstance(noise, Noise):
        raise InputError("noise must be pumba.Laplace(scale) or pumba.Gaussian(sd).")

    def spread(parameter: Any) -> Array:
        values = as_floats("The noise's scale", parameter)
        for shape in shapes:
            fits = zip(values.shape[::-1], shape[::-1], strict=False)
            if values.ndim <= len(shape) and all(have in (1, want) for have, want in fits):
                with jax.ensure_compile_time_eval():
                    return jnp.broadcast_to(values, shape)
        raise InputError(f"The noise has shape {values.shape}, but the statistics {shapes[0]}.")

    # A list of scales is one parameter, not a pytree of them.
    return jax.tree.map(spread, noise, is_leaf=lambda node: node is not noise)


def require_positive(noise: Noise) -> Noise:
    for parameter in jax.tree.leaves(noise):
        require(lambda p: p > 0, parameter, message="The noise's scale must be positive.")
    return noise


def require_choice(name: str, value: str, literal: Any) -> None:
    if value not in get_args(literal):
        choices = " or ".join(map(repr, get_args(literal)))
        raise InputError(f"{name} must be {choices}, not {value!r}.")


def require_several(name: str, count: Any) -> None:
    if not isinstance(count, int | np.integer) or count < 2:
        raise InputError(f"{name} must be a whole number of at least 2, not {count!r}.")


def require_level(level: Any) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
