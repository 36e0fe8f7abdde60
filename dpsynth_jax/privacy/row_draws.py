"""Secret random words for each row. They follow from the key and the row's position alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int64, Key, UInt32

from dpsynth_jax.privacy.coins import WORD_BITS
from dpsynth_jax.privacy.keys import typed_key

BLOCK_ROWS = 1_024


def row_words(
    key: Key[Array, ""], first_row: Int64[Array, ""], size: int, words: int
) -> UInt32[Array, "words size"]:
    """Independent words for the `size` rows from `first_row`, however a table is cut into chunks.

    Every row's words have the same law. So adding or removing a row, which shifts the positions of
    later ones, leaves the joint law of the other rows' words as it was.
    """
    first_block, offset = jnp.divmod(first_row, BLOCK_ROWS)

    def draw(block: Array) -> Array:
        halves = jnp.stack([block >> WORD_BITS, block]).astype(jnp.uint32)
        block_key, _ = jax.lax.scan(
            lambda key, half: (jax.random.fold_in(key, half), None), typed_key(key), halves
        )
        return jax.random.bits(block_key, (words, BLOCK_ROWS), jnp.uint32)

    blocks = first_block + np.arange(-(-size // BLOCK_ROWS) + 1)
    drawn = jax.vmap(draw, out_axes=1)(blocks).reshape(words, -1)
    return jax.lax.dynamic_slice_in_dim(drawn, offset, size, axis=1)
