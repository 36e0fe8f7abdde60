"""The standard Laplace and normal laws on an interval, accurate 1,000 scales from their centre.

Every function takes an interval [a, b] with a + b >= 0, which reflection always gives, and works
in offsets from `max(a, 0)`, the interval's point nearest the centre. An offset added to a bound
keeps the digits that a distance from the centre would lose.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array

# Beyond this many sds the normal's tail is handled through its Mills ratio.
TAIL = 4.0
FRACTION_DEPTH = 24
NEWTON_STEPS = 2
LOG_SQRT_TAU = math.log(2 * math.pi) / 2


class LaplaceTail:
    # No mass that a float can hold lies further than this from the nearest point.
    reach = 800.0

    @staticmethod
    def decay(nearest: Array, offset: Array) -> Array:
        """How far the log density has fallen at `offset` from `nearest`."""
        return jnp.abs(offset)

    @staticmethod
    def log_mass(a: Array, width: Array) -> Array:
        """Log of the interval's mass over the density at its nearest point."""
        left = jnp.minimum(a, 0)
        return jnp.log(-jnp.expm1(left) - jnp.expm1(-(width + left)))

    @staticmethod
    def quantile(a: Array, width: Array, u: Array) -> Array:
        left = jnp.minimum(a, 0)
        below = -jnp.expm1(left)
        signed_mass = u * (below - jnp.expm1(-(width + left))) - below
        return jnp.copysign(jnp.log1p(-jnp.abs(signed_mass)), signed_mass)


class NormalTail:
    reach = 50.0

    @staticmethod
    def decay(nearest: Array, offset: Array) -> Array:
        return offset * (nearest + offset / 2)

    @staticmethod
    def log_mass(a: Array, width: Array) -> Array:
        far = jnp.maximum(a, TAIL)
        in_tail = jnp.log(-_mills(far) * jnp.expm1(-_hazard(far, width)))
        near = jnp.minimum(a, TAIL)
        central = jnp.log(_central_mass(near, width)) + jnp.maximum(near, 0) ** 2 / 2 + LOG_SQRT_TAU
        return jnp.where(a > TAIL, in_tail, central)

    @staticmethod
    def quantile(a: Array, width: Array, u: Array) -> Array:
        far = jnp.maximum(a, TAIL)
        wanted = -jnp.log1p(u * jnp.expm1(-_hazard(far, width)))
        rate = 1 / _mills(far)
        in_tail = 2 * wanted / (rate + jnp.sqrt(rate**2 + 2 * wanted))
        for _ in range(NEWTON_STEPS):
            in_tail -= (_hazard(far, in_tail) - wanted) * _mills(far + in_tail)

        # Invert whichever of the CDF and the survival function is smaller.
        near = jnp.minimum(a, TAIL)
        mass = _central_mass(near, width)
        below = _survival(-near) + u * mass
        above = _survival(near + width) + (1 - u) * mass
        central = jnp.where(below < above, 1, -1) * special.ndtri(jnp.minimum(below, above))
        return jnp.where(a > TAIL, in_tail, central - jnp.maximum(near, 0))


def _survival(z: Array) -> Array:
    return special.erfc(z / math.sqrt(2)) / 2


def _central_mass(a: Array, width: Array) -> Array:
    return _survival(a) - _survival(a + width)


@jax.jit
def _mills(z: Array) -> Array:
    """Survival function over density, for z >= TAIL, by Laplace's continued fraction."""
    inverse_square = 1 / z**2
    top = bottom = jnp.ones_like(z)
    for term in range(FRACTION_DEPTH, 0, -1):
        top, bottom = bottom, bottom + term * inverse_square * top
    return top / (bottom * z)


def _hazard(a: Array, offset: Array) -> Array:
    """Minus the log of the share of the tail beyond `a` that lies beyond `a + offset`."""
    return NormalTail.decay(a, offset) - jnp.log(_mills(a + offset) / _mills(a))
