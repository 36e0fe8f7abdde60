import jax
import numpy as np
import pytest
from scipy import stats

from dpsynth_jax.synth.columns.draw import UNIT, stratified_uniforms

pytestmark = pytest.mark.usefixtures("x64")


def uniforms(block_bits, start=0):
    draw = jax.jit(stratified_uniforms, static_argnums=(1, 3, 4))
    return np.asarray(draw(np.uint64(7), 6, np.int64(start), 2**16, block_bits)) / UNIT


def independence(first, second):
    table = np.histogram2d(first, second, 16, [[0, 1], [0, 1]])[0]
    return stats.chi2_contingency(table).pvalue


@pytest.mark.parametrize("block_bits", [8, 12])
def test_every_block_visits_every_stratum_and_streams_are_independent(block_bits):
    u = uniforms(block_bits)
    strata = np.sort((u * 2**block_bits).astype(int).reshape(-1, 2**block_bits))
    assert (strata == np.arange(2**block_bits)).all()
    pairs = [independence(u[i], u[j]) for i in range(6) for j in range(i)]
    assert min(pairs) > 1e-4
    assert independence(u[0], np.where(u[2] < 0.05, u[0], u[1])) < 1e-4


def test_later_rows_repeat_no_earlier_draws():
    assert not np.intersect1d(uniforms(12), uniforms(12, start=2**16)).size
