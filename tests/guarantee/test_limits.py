"""The largest sums that a table within the row limit can give."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpsynth_jax as dp
from dpsynth_jax.privacy import Cost, Sensitivity, measure
from dpsynth_jax.privacy.noise import MAX_SCALE
from dpsynth_jax.synth.copula.latents import MAX_SCORE
from dpsynth_jax.synth.gmm.statistic import WHOLE
from dpsynth_jax.table.driver import sum_rows
from dpsynth_jax.table.roles import WEIGHT_RANGE, Roles
from dpsynth_jax.table.rows import MAX_ROWS, WEIGHT_BITS
from tests.guarantee import tables

pytestmark = pytest.mark.usefixtures("x64")
HEAVIEST = 2**WEIGHT_BITS - 1


@pytest.mark.parametrize("cap", [*WEIGHT_RANGE, 1, np.nextafter(1, 0), 4_095.9, 4_096])
def test_no_weight_passes_the_declared_one_or_its_bits(cap):
    roles = Roles(weights="w", max_weight=cap)
    levels = roles.weight_levels(np.array([cap, np.inf, 1e308, np.nan, -1]))
    assert levels.min() == 0
    assert levels.max() == roles.neighbours("replace").weight <= HEAVIEST


def test_weights_multiply_a_chunks_sums_in_64_bits():
    table = dp.Schema(tables.TINY).encode(tables.bits())
    table = dataclasses.replace(table, weights=np.full(table.valid.shape, HEAVIEST, np.int32))
    total = sum_rows(lambda chunk: WHOLE * chunk.valid.sum(dtype=jnp.int32), table)
    assert total == len(tables.bits()) * HEAVIEST * WHOLE > 2**32


def test_at_the_row_limit_every_sum_has_room_for_its_noise_and_keeps_its_last_bit():
    largest = MAX_ROWS * HEAVIEST * max(WHOLE, MAX_SCORE**2)
    assert largest + 10_000 * MAX_SCALE < 2**62
    sums = np.array([[0, 0], [largest, -largest]]) + 1
    noisy = jax.vmap(lambda s: measure(jax.random.key(0), s, Sensitivity(9.0, 9.0), Cost(1.0)))(
        sums
    )
    noise = np.asarray(noisy.value) - sums
    assert noise.any()
    assert (noise[0] == noise[1]).all()


def test_at_the_row_limit_the_adaptive_scores_are_exact_floats():
    sixteenths = 16 * 2 * MAX_ROWS * HEAVIEST
    assert sixteenths < 2**53
