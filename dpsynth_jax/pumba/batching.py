"""Rules for `vmap`, so that one awkward release does not slow all the others.

Plain `vmap` runs a loop until its slowest lane ends, and so would give every release the longest
rejection run and a Gibbs chain.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

State = TypeVar("State")


def lanes_in_turn() -> bool:
    """A CPU is fastest one release at a time, in cache. An accelerator needs them side by side."""
    return jax.default_backend() == "cpu"


def _hoist(function: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], list[Array]]:
    """`function` with the arrays it closes over as a first argument, as a `vmap` rule needs."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)

    def closed(captured: list[Array], *args: Any) -> Any:
        flat = jax.core.eval_jaxpr(traced.jaxpr, captured, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), flat)

    return closed, list(traced.consts)


def _pick(lanes: Array, arrays: Any, batched: Any) -> Any:
    return jax.tree.map(lambda array, mapped: array[lanes] if mapped else array, arrays, batched)


def per_release(function: Callable[..., State]) -> Callable[..., State]:
    """Decorate a function so that on a CPU its `vmap` is a loop."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> State:
        if not lanes_in_turn():
            return function(*args, **kwargs)
        closed, captured = _hoist(lambda: function(*args, **kwargs))
        return jax.custom_batching.sequential_vmap(closed)(captured)

    return wrapper


def repeat_while(
    unfinished: Callable[[State], Array],
    step: Callable[[State], State],
    state: State,
    busy_share: float,
) -> State:
    """A while loop whose `vmap` steps only unfinished lanes, `busy_share` of all lanes at a time.

    `unfinished` must depend on its argument alone.
    """
    closed, captured = _hoist(step, state)

    def tied(captured: list[Array], state: State) -> State:
        # XLA would otherwise lift work that ignores the state out of a loop that never runs.
        return closed(*lax.optimization_barrier((captured, state)))

    @custom_vmap
    def loop(captured: list[Array], state: State) -> State:
        return lax.while_loop(unfinished, functools.partial(tied, captured), state)

    @loop.def_vmap
    def batched_loop(size: int, batched: list, captured: list[Array], state: State) -> Any:
        def step_some(states: State) -> State:
            group = max(1, int(size * busy_share))
            (lanes,) = jnp.nonzero(jax.vmap(unfinished)(states), size=group, fill_value=size)
            stepped = jax.vmap(
                lambda lane: closed(
                    _pick(lane, captured, batched[0]), _pick(lane, states, every_leaf)
                )
            )(jnp.minimum(lanes, size - 1))
            return jax.tree.map(
                lambda old, new: old.at[lanes].set(new, mode="drop"), states, stepped
            )

        every_leaf = jax.tree.map(lambda _: True, state)
        states = jax.tree.map(
            lambda leaf, mapped: leaf if mapped else lax.broadcast(leaf, (size,)), state, batched[1]
        )
        return lax.while_loop(
            lambda s: jax.vmap(unfinished)(s).any(), step_some, states
        ), every_leaf

    return loop(captured, state)
