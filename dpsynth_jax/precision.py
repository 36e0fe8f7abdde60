"""64-bit arithmetic, which the package needs but never switches on globally."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Params = ParamSpec("Params")
Result = TypeVar("Result")


def require_x64() -> None:
    """Guard an array-layer function: in 32 bits its counts and noise would silently be wrong."""
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            'The array layer needs 64 bits: call jax.config.update("jax_enable_x64", True) first.'
        )


def with_x64(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Run a front-door function in 64 bits, whatever the caller's setting."""

    @functools.wraps(function)
    def wrapper(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        with jax.enable_x64():
            return function(*args, **kwargs)

    return wrapper
