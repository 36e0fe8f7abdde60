"""Questions about a table of counts, as JAX functions of masks over its cells."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from dpsynth_jax.table.conditions import Condition

Estimand = Callable[[Array], Array]


def count(event: Array, given: Array, table: Array) -> Array:
    return table.sum(where=event & given)


def share(event: Array, given: Array, table: Array) -> Array:
    total = table.sum(where=given)
    return count(event, given, table) / jnp.where(total > 0, total, jnp.nan)


def difference(one: Estimand, other: Estimand, table: Array) -> Array:
    return one(table) - other(table)


def ratio(one: Estimand, other: Estimand, table: Array) -> Array:
    # Through logarithms, so that a negative count gives no value rather than a wrong one.
    return jnp.exp(jnp.log(one(table)) - jnp.log(other(table)))


def odds_ratio(one: Estimand, other: Estimand, table: Array) -> Array:
    def odds(of: Estimand) -> Estimand:
        return lambda cells: of(cells) / (1 - of(cells))

    return ratio(odds(one), odds(other), table)


def describe(condition: Condition) -> str:
    def spell(wanted: object) -> str:
        if not isinstance(wanted, slice):
            return str(wanted)
        return "..".join("" if end is None else str(end) for end in (wanted.start, wanted.stop))

    return ", ".join(f"{name}={spell(wanted)}" for name, wanted in condition.items())
