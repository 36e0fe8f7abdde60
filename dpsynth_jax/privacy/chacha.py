"""ChaCha20 (RFC 8439) as a JAX key type.

This is the only file that touches `jax.extend`, which promises no stability.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, UInt32

KEY_WORDS = 8
BLOCK_WORDS = 16
DOUBLE_ROUNDS = 10
CONSTANTS = np.frombuffer(b"expand 32-byte k", "<u4")
# The first nonce word separates the uses of one key, so that no two share a block.
BITS, SPLIT, FOLD_IN = range(3)


def _rotate(words: Array, distance: int) -> Array:
    return (words << distance) | (words >> (32 - distance))


def _round(state: UInt32[Array, "4 4 blocks"], turn: ArrayLike) -> UInt32[Array, "4 4 blocks"]:
    """Four quarter rounds down the columns, then turn the rows to line up the next four."""
    a, b, c, d = state
    for first, second in ((16, 12), (8, 7)):
        a = a + b
        d = _rotate(d ^ a, first)
        c = c + d
        b = _rotate(b ^ c, second)
    return jnp.concatenate([a, b, c, d]).at[turn].get(mode="promise_in_bounds")


def blocks(
    key: UInt32[Array, "8"], counters: UInt32[Array, " blocks"], nonce: UInt32[ArrayLike, "3"]
) -> UInt32[Array, "16 blocks"]:
    """The key stream's blocks at the given counters, one in each column."""
    fixed = jnp.concatenate([CONSTANTS, key, np.zeros(1, np.uint32), jnp.asarray(nonce)])
    is_counter = np.arange(BLOCK_WORDS)[:, None] == 12
    start = jnp.where(is_counter, counters, fixed[:, None])
    # A loop of one round compiles in a fraction of the time that twenty unrolled ones take.
    row, column = np.indices((4, 4), np.int32)

    def step(index: Array, state: Array) -> Array:
        direction = 1 - 2 * (index & 1)
        return _round(state, 4 * row + ((column + direction * row) & 3))

    end = jax.lax.fori_loop(np.int32(0), np.int32(2 * DOUBLE_ROUNDS), step, start.reshape(4, 4, -1))
    return end.reshape(start.shape) + start


def _stream(key: Array, use: int, n_words: int) -> UInt32[Array, " n_words"]:
    n_blocks = max(1, -(-n_words // BLOCK_WORDS))
    if n_blocks > 2**32:
        raise ValueError("One draw from a secure key is limited to 2^36 words.")
    nonce = np.array([use, 0, 0], np.uint32)
    return blocks(key, jnp.arange(n_blocks, dtype=jnp.uint32), nonce).ravel()[:n_words]


def _seed(seed: Array) -> Array:
    raise TypeError("A ChaCha20 key is never made from a seed: call secure_key().")


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    return _stream(key, SPLIT, math.prod(shape) * KEY_WORDS).reshape(*shape, KEY_WORDS)


def _fold_in(key: Array, data: int) -> Array:
    counter = jnp.asarray(data, jnp.uint32)[None]
    return blocks(key, counter, np.array([FOLD_IN, 0, 0], np.uint32))[:KEY_WORDS, 0]


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    size = math.prod(shape)
    if width == 64:
        high, low = _stream(key, BITS, 2 * size).reshape(2, *shape).astype(jnp.uint64)
        return (high << 32) | low
    return _stream(key, BITS, size).reshape(shape).astype(f"uint{width}")


CHACHA20 = define_prng_impl(
    key_shape=(KEY_WORDS,),
    seed=_seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="chacha20",
    tag="chacha20",
)
