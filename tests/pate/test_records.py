import re

import jax
import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax import InputError
from dpsynth_jax.synth import pate


@pytest.fixture(scope="module")
def voted(synthesize):
    return synthesize(n_synth=1_000, epsilon=5, mode="per_record")


def test_voted_records_keep_dependence(voted, people, joint_error, independent_error):
    rows = voted.synthetic_data
    assert len(rows) == 1_000
    pd.testing.assert_series_equal(rows.dtypes, people.dtypes)
    assert joint_error(rows) < independent_error / 2


def test_records_share_the_budget(voted, synthesize):
    fewer = synthesize(n_synth=250, epsilon=5, mode="per_record")
    assert fewer.rho_per_record == pytest.approx(4 * voted.rho_per_record)
    for result in (voted, fewer):
        step, (n_records, n_columns) = result.privacy_report.steps[-1], result.synthetic_data.shape
        assert 5 * (1 - 1e-6) < result.epsilon <= 5
        assert step.rho == pytest.approx(n_records * result.rho_per_record)
        # Each cell is one query, which a teacher moves by sqrt(2).
        assert n_columns * 2 / (2 * step.noise_scale[0] ** 2) == pytest.approx(
            result.rho_per_record
        )


def test_no_unpaid_record_is_kept_or_drawn(voted, tmp_path):
    voted.save(tmp_path / "records.zip")
    loaded = dp.load(tmp_path / "records.zip")
    pd.testing.assert_frame_equal(loaded.synthetic_data, voted.synthetic_data)
    assert (loaded.mode, loaded.rho_per_record) == ("per_record", voted.rho_per_record)
    assert not np.asarray(loaded.model.records.values)[:, 1_000:].any()
    with pytest.raises(InputError, match="no more can be drawn"):
        loaded.sample(1)
    with jax.enable_x64(), pytest.raises(InputError, match="no more can be drawn"):
        pate.sample(jax.random.key(0), loaded.model, 1)


def test_votes_that_would_be_noise_are_refused_with_a_remedy_that_works(synthesize):
    with pytest.raises(InputError, match=r"16,000 records would be only noise.*student") as refusal:
        synthesize(epsilon=0.2, mode="per_record")
    most = int(re.search(r"at most (\d+) records", str(refusal.value))[1])
    with pytest.raises(InputError, match="only noise"):
        synthesize(n_synth=most + 1, epsilon=0.2, mode="per_record")
    assert len(synthesize(n_synth=most, epsilon=0.2, mode="per_record").synthetic_data) == most


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_synth": 100, "n_teachers": 10}, "only noise.* raise epsilon or n_teachers"),
        ({"neighbours": "add_remove"}, "needs n_synth"),
        ({"n_synth": 0}, "n_synth must be a whole number from 1"),
        ({"n_synth": 2**17 + 1}, "n_synth must be"),
    ],
)
def test_a_refusal_of_the_arguments_costs_nothing(synthesize, options, message):
    budget = dp.new_synth_budget(1, 1e-6)
    with pytest.raises(InputError, match=message):
        synthesize(mode="per_record", budget=budget, **options)
    assert budget.epsilon_spent == 0


@pytest.mark.usefixtures("x64")
def test_the_array_layer_refuses_from_public_values_only(people, schema):
    def trace(**options):
        table = schema.encode(people.head(50))
        return jax.eval_shape(lambda: pate.fit(jax.random.key(0), table, **options))

    with pytest.raises(InputError, match="only noise"):
        pate.fit(jax.random.key(0), schema.encode(people.head(50)), mode="per_record")
    with pytest.raises(InputError, match="only noise"):
        trace(mode="per_record", n_synth=50, n_teachers=10)
    with pytest.raises(InputError, match="n_synth is for"):
        trace(n_synth=50)
    hidden = trace(mode="per_record", n_synth=50, neighbours="add_remove")
    assert hidden.records.values.shape == (4, 1_024)
