"""Compiling the front door's programs. On a small table that takes far longer than running them."""

import functools
from collections.abc import Callable
from typing import Any

import jax

SMALL_CELLS = 2**22


@functools.cache
def _quick(function: Callable[..., Any], static_argnames: tuple[str, ...]) -> Callable[..., Any]:
    options = {"xla_cpu_use_fusion_emitters": False}
    return jax.jit(function, static_argnames=static_argnames, compiler_options=options)


def for_size(function: Callable[..., Any], cells: int, *static_argnames: str) -> Callable[..., Any]:
    """A jitted `function`, compiled in the way that suits this many cells. It cannot be traced.

    JAX 0.10's older CPU code generator compiles 40% faster, and its code runs 25% slower.
    """
    has_choice = jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu"
    return _quick(function, static_argnames) if has_choice and cells <= SMALL_CELLS else function
