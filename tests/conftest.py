import gc
import sys

import jax
import pytest


@pytest.fixture
def x64():
    """The array layer needs 64 bits. Front-door tests go without, as their users do."""
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True, scope="session")
def examples_follow_from_the_seed_alone():
    """Hypothesis also draws constants from whichever of our modules happen to be imported."""
    with pytest.MonkeyPatch.context() as patch:
        if providers := sys.modules.get("hypothesis.internal.conjecture.providers"):
            patch.setattr(providers, "_get_local_constants", providers.Constants)
        yield


def pytest_runtest_teardown(item, nextitem):
    """Each compiled program holds memory maps, and Linux aborts a process at 65,530 of them."""
    if nextitem and nextitem.path.parent != item.path.parent:
        jax.clear_caches()
        gc.collect()
