import jax
import numpy as np
import pytest

from dpsynth_jax.privacy.chacha import CHACHA20


@pytest.fixture
def chacha_key():
    """A secure key's generator with a fixed state, so that tests are repeatable."""
    return jax.random.wrap_key_data(np.arange(8, dtype=np.uint32), impl=CHACHA20)


@pytest.fixture(params=["threefry", "chacha"])
def either_key(request, chacha_key):
    return chacha_key if request.param == "chacha" else jax.random.key(0)
