import jax
import pytest


@pytest.fixture
def x64():
    """The array layer needs 64 bits. Front-door tests go without, as their users do."""
    with jax.enable_x64():
        yield
