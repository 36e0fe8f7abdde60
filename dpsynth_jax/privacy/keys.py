"""Keys: secure ones for releases, ordinary ones for simulation."""

import hmac
import numbers
import secrets

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, UInt32

from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy.chacha import CHACHA20, KEY_WORDS

KeyLike = Array | int | None


def secure_key() -> Key[Array, ""]:
    """A ChaCha20 key holding 256 bits from the operating system. Use it for one release."""
    key = _from_bytes(secrets.token_bytes(4 * KEY_WORDS))
    if isinstance(key, jax.core.Tracer):
        raise RuntimeError("Call secure_key() outside jit, or every call would repeat its noise.")
    return key


def _from_bytes(material: bytes) -> Key[Array, ""]:
    return jax.random.wrap_key_data(jax.device_put(np.frombuffer(material, "<u4")), impl=CHACHA20)


def subkey(key: Key[Array, ""], purpose: str) -> Key[Array, ""]:
    """A ChaCha20 key for one purpose, derived on the host so that nothing has to be compiled.

    It is only as secret as `key`, and reveals nothing about it or about its other subkeys.
    """
    parent = np.asarray(jax.random.key_data(key), "<u4").tobytes()
    return _from_bytes(hmac.digest(parent, purpose.encode(), "sha256"))


def key_to_text(key: Key[Array, ""]) -> str:
    """For a `subkey` that is not secret."""
    return np.asarray(jax.random.key_data(key), "<u4").tobytes().hex()


def key_from_text(text: str) -> Key[Array, ""]:
    return _from_bytes(bytes.fromhex(text))


def is_secure(key: Key[Array, "..."]) -> bool:
    return "chacha20" in str(key.dtype)


def as_key(key: KeyLike) -> Key[Array, ""]:
    """The front door's `key=`: None for a secure key, an integer seed, or any one JAX key."""
    if key is None:
        return secure_key()
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        if not 0 <= int(key) < 2**64:
            raise InputError(f"A seed must lie between 0 and 2^64 - 1, not {key}.")
        words = np.array(divmod(int(key), 2**32), np.uint32)
        return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
    if isinstance(key, jax.Array):
        typed = typed_key(key) if key.ndim == 1 and key.size == 2 else key
        if jnp.issubdtype(typed.dtype, jax.dtypes.prng_key) and typed.shape == ():
            return typed
    raise InputError("key must be None, an integer seed or one JAX key.")


def typed_key(key: Array) -> Key[Array, ""]:
    """Accept the raw keys of `jax.random.PRNGKey` too."""
    return jax.random.wrap_key_data(key) if key.dtype == np.uint32 else key


def draw_words(key: Key[Array, ""], shape: tuple[int, ...]) -> tuple[Array, UInt32[Array, "..."]]:
    """The next key and random words from one call of the generator, which is slow to compile."""
    key_words = jax.random.key_data(key).size
    words = jax.random.bits(key, (key_words + int(np.prod(shape)),), jnp.uint32)
    next_key = jax.random.wrap_key_data(words[:key_words], impl=jax.random.key_impl(key))
    return next_key, words[key_words:].reshape(shape)
