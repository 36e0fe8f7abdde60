"""Rates formed from each row of a table of counts, such as owners over households in a county."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpsynth_jax.errors import InputError

Columns = int | Sequence[int]


class Rate(NamedTuple):
    """A sum of columns over a sum of columns, or over 1 if the denominator is empty.

    Columns are numbered through the noisy counts first, and then on through the public ones.
    """

    numerator: Columns
    denominator: Columns = ()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rates:
    """Several rates of every row, as weights on its noisy counts plus a public part."""

    above: Float[Array, "rates counts"]
    below: Float[Array, "rates counts"]
    public_above: Float[Array, "rates rows"]
    public_below: Float[Array, "rates rows"]

    @classmethod
    def build(
        cls, rates: Sequence[Rate], counts: int, public: Float[Array, "rows columns"]
    ) -> "Rates":
        above, below = weights_of(rates, counts + public.shape[1])
        public_above, public_below = (
            jnp.matmul(weights[:, counts:], public.T, precision="highest")
            for weights in (above, below)
        )
        public_below += ~below.any(1, keepdims=True)
        return cls(
            jnp.asarray(above[:, :counts]),
            jnp.asarray(below[:, :counts]),
            public_above,
            public_below,
        )

    def parts(self, counts: Float[Array, "counts rows"]) -> tuple[Array, Array]:
        """Numerators and denominators, each with one line for a rate."""
        return (
            jnp.matmul(self.above, counts, precision="highest") + self.public_above,
            jnp.matmul(self.below, counts, precision="highest") + self.public_below,
        )


def weights_of(rates: Sequence[Rate], columns: int) -> np.ndarray:
    """How often each column enters each rate's numerator, and each rate's denominator."""
    weights = np.zeros((2, len(rates), columns))
    for number, rate in enumerate(rates):
        if not isinstance(rate, Rate) or np.size(rate.numerator) == 0:
            raise InputError(f"A rate must be a pumba.Rate with a numerator, not {rate!r}.")
        for side, chosen in enumerate(rate):
            for column in np.ravel(chosen):
                if column not in range(columns):
                    raise InputError(f"{rate} names column {column}, but there are {columns}.")
                weights[side, number, column] += 1
    return weights
