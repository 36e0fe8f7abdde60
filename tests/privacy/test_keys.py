import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy import as_key, is_secure, secure_key
from dpsynth_jax.privacy.chacha import blocks
from dpsynth_jax.privacy.keys import draw_words
from tests.privacy.laws import ACCEPT, REJECT, fit_p_value

# RFC 8439, section 2.3.2 and appendix A.1: key, counter, nonce and key stream.
VECTORS = [
    (
        bytes(range(32)),
        1,
        bytes.fromhex("000000090000004a00000000"),
        "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
        "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e",
    ),
    (
        bytes(32),
        0,
        bytes(12),
        "76b8e0ada0f13d90405d6ae55386bd28bdd219b8a08ded1aa836efcc8b770dc7"
        "da41597c5157488d7724e03fb8d84a376a43b8f41518a11cc387b669b2ee6586",
    ),
    (
        bytes(32),
        1,
        bytes(12),
        "9f07e7be5551387a98ba977c732d080dcb0f29a048e3656912c6533e32ee7aed"
        "29b721769ce64e43d57133b074d839d531ed1f28510afb45ace10a1f4b794d6f",
    ),
    (
        bytes(31) + b"\x01",
        1,
        bytes(12),
        "3aeb5224ecf849929b9d828db1ced4dd832025e8018b8160b82284f3c949aa5a"
        "8eca00bbb4a73bdad192b5c42f73f2fd4e273644c8b36125a64addeb006c13a0",
    ),
    (
        b"\x00\xff" + bytes(30),
        2,
        bytes(12),
        "72d54dfbf12ec44b362692df94137f328fea8da73990265ec1bbbea1ae9af0ca"
        "13b25aa26cb4a648cb9b9d1be65b2c0924a66c54d545ec1b7374f4872e99f096",
    ),
    (
        bytes(32),
        0,
        bytes(11) + b"\x02",
        "c2c64d378cd536374ae204b9ef933fcd1a8b2288b3dfa49672ab765b54ee27c7"
        "8a970e0e955c14f3a88e741b97c286f75f8fc299e8148362fa198a39531bed6d",
    ),
]


def words(data):
    return np.frombuffer(data, "<u4")


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_block_function_gives_the_rfc_vectors(batched, wide):
    keys, counters, nonces, streams = zip(*VECTORS, strict=True)
    inputs = [*map(words, keys)], np.uint32(counters)[:, None], [*map(words, nonces)]
    with jax.enable_x64(wide):
        if batched:
            results = jax.jit(jax.vmap(blocks))(*map(np.array, inputs))
        else:
            results = map(jax.jit(blocks), *inputs)
        assert tuple(np.asarray(block, "<u4").tobytes().hex() for block in results) == streams


def test_random_bits_are_the_key_stream(chacha_key):
    zero_key = jax.random.wrap_key_data(words(bytes(32)), impl=jax.random.key_impl(chacha_key))
    first, second = np.asarray(jax.random.bits(zero_key, (16, 2), jnp.uint32)).T
    assert (first.tobytes().hex(), second.tobytes().hex()) == (VECTORS[1][3], VECTORS[2][3])


def derived_words(key):
    children = [jax.random.split(key, 2), jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)]
    parts = [jax.random.bits(key, (64,), jnp.uint32), *map(jax.random.key_data, children)]
    return jnp.concatenate([part.ravel() for part in parts])


def test_uses_of_a_key_share_no_words_and_vmap_equals_a_loop(chacha_key):
    keys = jax.random.split(chacha_key, 3)
    looped = np.array([jax.jit(derived_words)(key) for key in keys])
    np.testing.assert_array_equal(jax.jit(jax.vmap(derived_words))(keys), looped)
    assert len(np.unique(looped)) == looped.size


def test_every_byte_of_wide_draws_is_uniform(x64, chacha_key):
    octets = np.asarray(jax.random.bits(chacha_key, (50_000,), jnp.uint64)).view(np.uint8)
    counts = [np.bincount(place, minlength=256) for place in octets.reshape(-1, 8).T]
    assert fit_p_value(counts, np.ones((8, 256))) > ACCEPT
    assert fit_p_value(counts, np.tile(np.linspace(0.9, 1.1, 256), 8)) < REJECT


def test_drawn_words_hold_no_part_of_the_next_key(either_key):
    draw = jax.jit(draw_words, static_argnums=1)
    next_key, first = draw(either_key, (32,))
    seen = np.concatenate([jax.random.key_data(next_key), first, draw(next_key, (32,))[1]])
    assert len(np.unique(seen)) == len(seen)


def test_default_keys_are_secure_and_fresh():
    first, second = (jax.random.key_data(as_key(None)) for _ in range(2))
    assert first.nbytes == 32
    assert (first != second).sum() >= 7
    assert is_secure(secure_key())
    assert not is_secure(as_key(0))


def test_a_secure_key_is_never_compiled_into_a_program():
    with pytest.raises(RuntimeError, match="outside jit"):
        jax.jit(lambda: jax.random.bits(secure_key()))()


def test_seeds_keep_64_bits_and_raw_keys_are_accepted():
    assert jax.random.key_data(as_key(2**40 + 5)).tolist() == [2**8, 5]
    assert as_key(jax.random.PRNGKey(7)) == as_key(7)


def test_bad_keys_are_refused():
    several, misshapen = jax.random.split(jax.random.key(0)), jnp.zeros(3, jnp.uint32)
    for key in (-1, 2**64, 1.5, True, "7", several, misshapen, jnp.zeros(2)):
        with pytest.raises(InputError, match=r"seed"):
            as_key(key)
