"""Run a mechanism many times on each of two tables, and keep its outputs as rows of numbers."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from dpsynth_jax.audit.epsilon_bounds import Floats
from dpsynth_jax.errors import InputError

Mechanism = Callable[[Array, Any], Any]
# Of a wider output, the audit keeps the numbers that differ most in a pilot of the first runs.
MAX_NUMBERS, MAX_CELLS, PILOT_CELLS = 512, 2**25, 2**22
LOOPED_RUNS = 50


def _as_rows(output: Any, runs: int) -> Floats:
    try:
        leaves = [np.asarray(leaf, float).reshape(runs, -1) for leaf in jax.tree.leaves(output)]
    except (TypeError, ValueError):
        raise InputError("The mechanism must return numbers, or a pytree of them.") from None
    if not sum(leaf.size for leaf in leaves):
        raise InputError("The mechanism returned no numbers.")
    return np.hstack(leaves)


def _batches(
    keys: Key[Array, "2 runs"], mechanism: Mechanism, tables: tuple, batch_size: int | None
) -> Iterator[Floats]:
    """Outputs for both tables, a batch at a time. The last batch is filled up with repeats."""
    size, impl = LOOPED_RUNS if batch_size == 1 else batch_size or 1, jax.random.key_impl(keys)
    words = np.asarray(jax.random.key_data(keys))

    def run(mechanism: Mechanism, words: Any, table: Any) -> Any:
        keys = jax.random.wrap_key_data(jnp.asarray(words), impl=impl)
        if batch_size is None:
            return mechanism(keys[0], table)
        if batch_size == 1:
            return jax.lax.map(lambda key: mechanism(key, table), keys)
        return jax.vmap(mechanism, (0, None))(keys, table)

    if batch_size is not None:
        try:
            tables = jax.tree.map(jnp.asarray, tables)
        except (TypeError, ValueError):
            raise InputError(
                "The inputs must be numeric arrays, or pytrees of them, unless vectorize=False."
            ) from None
        run = jax.jit(run)
        if not isinstance(mechanism, jax.tree_util.Partial):
            mechanism = jax.tree_util.Partial(mechanism)
    widths = set()
    for start in range(0, keys.shape[1], size):
        batch = words.take(np.arange(start, start + size), axis=1, mode="clip")
        outputs = [run(mechanism, batch[side], tables[side]) for side in (0, 1)]
        rows = [_as_rows(output, size) for output in outputs]
        widths |= {each.shape[1] for each in rows}
        if len(widths) > 1:
            raise InputError(
                "The size of the mechanism's output varies, which may itself be a leak. "
                "Return the size, with a summary of fixed size."
            )
        yield np.stack(rows)[:, : keys.shape[1] - start]


def _most_telling(pilot: Floats, count: int) -> np.ndarray:
    if pilot.shape[-1] <= count:
        return np.arange(pilot.shape[-1])
    values = np.nan_to_num(pilot, nan=1e100).clip(-1e100, 1e100)
    shift, sd = abs(values[1].mean(axis=0) - values[0].mean(axis=0)), values.std(axis=(0, 1))
    varies = np.ptp(values, axis=(0, 1)) > 0
    return np.argsort(np.where(varies, -shift / sd.clip(min=1e-300), 1))[:count]


def collect(
    keys: Key[Array, "2 runs"],
    mechanism: Mechanism,
    tables: tuple,
    batch_size: int | None,
    pilot_runs: int,
    advance: Callable[[int], None],
) -> Floats:
    """Outputs by table, run and number. Only the first `pilot_runs` choose which are kept."""
    held: list[Floats] = []
    kept, done = None, 0
    for batch in _batches(keys, mechanism, tables, batch_size):
        held.append(batch if kept is None else batch[..., kept])
        done += batch.shape[1]
        if kept is None and (done >= pilot_runs or done * batch.shape[2] >= PILOT_CELLS):
            pilot = np.concatenate(held, axis=1)
            kept = _most_telling(pilot[:, :pilot_runs], min(MAX_NUMBERS, MAX_CELLS // keys.size))
            held = [pilot[..., kept]]
        advance(2 * batch.shape[1])
    return np.concatenate(held, axis=1)
