import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dpsynth_jax import Schema
from dpsynth_jax.synth import copula
from dpsynth_jax.synth.columns import Columns, Quantiles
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


def test_the_quicker_quantiles_for_long_samples_give_the_same_values():
    schema = Schema(
        {
            "label": {"type": "categorical", "categories": ["a", "b", "c"], "nullable": True},
            "x": {"type": "integer", "lower": 3, "upper": 9},
        }
    )
    table = schema.encode(pd.DataFrame({"label": ["a", "c", None], "x": [3, 4, 9]}))
    starts = np.array([[0, 0, 1, 2, 3], [3, 3, 4, 6, 10]])
    counts = np.array([[1.0, 2, 0, 1, 0], [0, 1, 1, 2, 0]])
    columns = Columns(table.domain, table.domain.lattices, starts, counts, *[None] * 5)

    @jax.jit
    def both(columns, uniforms):
        quantiles = Quantiles.build(columns)
        return quantiles(uniforms), quantiles.for_rows(columns.domain, 10**6)(uniforms)

    plain, quick = both(columns, np.tile(np.arange(16) * UNIT // 16 + 99, (2, 1)))
    np.testing.assert_array_equal(quick, plain)
    np.testing.assert_array_equal(quick[0], np.repeat([np.nan, 0, 2], [4, 8, 4]))


def test_the_copula_keeps_a_columns_shares_when_its_missingness_correlates_with_it():
    schema = Schema({"x": {"type": "integer", "lower": 0, "upper": 99, "nullable": True}})
    domain = schema.encode(pd.DataFrame({"x": [0]})).domain
    starts, counts = np.array([[0, 0, 100]]), np.array([[3.0, 7, 0]])
    columns = Columns(domain, domain.lattices, starts, counts, *[None] * 5)
    factor = np.linalg.cholesky([[1, -0.4], [-0.4, 1]])
    model = copula.Copula(columns, np.arange(3, dtype=np.int32)[None], factor, {})
    values = np.asarray(copula.sample(jax.random.key(0), model, 40_000).values[0])
    assert np.isnan(values).mean() == pytest.approx(0.3, abs=0.01)
    # Without the correction, the quartiles would be about 31, 58 and 80.
    assert np.nanquantile(values, [0.25, 0.5, 0.75]) == pytest.approx([24.5, 49.5, 74.5], abs=1.5)
