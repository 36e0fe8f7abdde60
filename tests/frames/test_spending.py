import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.methods import METHODS
from dpsynth_jax.privacy import epsilon_for

FRAME = pd.DataFrame({"x": np.resize(["a", "b", "c"], 1_000)})
SCHEMA = {"x": {"type": "categorical", "categories": ["a", "b", "c"]}}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(({"epsilon": bad}, "epsilon must be") for bad in (0, -1, np.nan, np.inf, "1", None)),
        *(({"delta": bad}, "delta must be") for bad in (-0.1, 1, np.nan)),
        ({"delta": 0}, "delta"),
        ({"rho": -1}, "rho must be"),
        ({"n_synth": 2.5}, "n_synth must be"),
        ({"neighbours": "swap"}, "neighbours must be"),
        ({"key": "seed"}, "key must be"),
        ({"data": FRAME[:0]}, "no rows"),
        ({"data": FRAME[[]]}, "0 columns"),
        ({"data": FRAME[["x", "x"]]}, "'x' is repeated"),
        ({"data": [1, 2]}, "must be a pandas or Polars"),
        ({"data": pd.DataFrame({"x": [1j]})}, "unsupported type complex"),
        ({"schema": {"X": SCHEMA["x"]}}, "column 'X' that the table lacks"),
        ({"data": pd.DataFrame({"x": [1]}), "schema": SCHEMA}, "cannot hold any"),
        ({"data": pd.DataFrame({"x": [1]}), "schema": {"x": {"type": "date"}}}, "cannot hold"),
        ({"epsilon": 3}, "overspend"),
    ],
)
def test_bad_input_gets_one_line_and_costs_nothing(method, arguments, cause):
    budget = dp.new_synth_budget(2, 1e-5)
    with pytest.raises(dp.InputError, match=cause) as error:
        dp.dp_synthesize(**{"data": FRAME, "method": method, "budget": budget} | arguments)
    assert "\n" not in str(error.value)
    assert not budget.steps


def test_marginals_spend_delta_only_on_undeclared_categories():
    budget = dp.new_synth_budget(2, 1e-6)
    declared = dp.dp_marginals_synth(FRAME, schema=SCHEMA, budget=budget, key=0)
    assert (declared.epsilon, declared.delta) == (pytest.approx(1), 0)
    assert {step.noise for step in declared.privacy_report.steps} == {"discrete Laplace"}
    learned = dp.dp_marginals_synth(FRAME, budget=budget, key=0)
    assert (learned.epsilon, learned.delta) == (pytest.approx(1), 1e-6)
    assert sum(step.epsilon for step in learned.privacy_report.steps) == pytest.approx(1)
    assert (budget.epsilon_spent, budget.delta_spent) == (pytest.approx(2), 1e-6)


def test_rho_takes_the_place_of_epsilon():
    report = dp.dp_marginals_synth(FRAME, rho=0.5, key=0).privacy_report
    assert report.rho == pytest.approx(0.5) == sum(step.rho for step in report.steps)
    assert report.epsilon == pytest.approx(epsilon_for(0.5, 5e-7))


def test_the_noise_has_the_reported_scale():
    releases = [dp.dp_marginals_synth(FRAME, 0, 0.2, schema=SCHEMA, key=k) for k in range(150)]
    noise = [np.asarray(r.model.columns.first_counts.value)[0, 4:] for r in releases]
    (scale, _) = releases[0].privacy_report.steps[0].noise_scale
    assert scale == pytest.approx(2 / 0.2)
    assert np.mean(np.abs(noise)) == pytest.approx(scale, rel=0.03)


def test_a_release_that_fails_after_drawing_noise_stays_charged():
    budget = dp.new_synth_budget(2, 1e-5)
    with pytest.raises(dp.InputError, match="read two ways"):
        dp.dp_copula_synth(pd.DataFrame({"x": ["01/02/2024"] * 1_000}), budget=budget, key=0)
    assert budget.epsilon_spent == 1


def test_the_default_key_is_secure_and_a_seed_repeats():
    def noisy(key):
        result = dp.dp_marginals_synth(FRAME, schema=SCHEMA, key=key)
        counts = np.asarray(result.model.columns.first_counts.value).tolist()
        return counts, result.privacy_report.reproducible

    assert noisy(1) == noisy(1) != noisy(2)
    assert noisy(None) != noisy(None)
    assert (noisy(1)[1], noisy(None)[1]) == (True, False)


def test_importing_changes_no_setting_and_loads_nothing_slow():
    program = (
        "import sys, dpsynth_jax as dp; assert 'jax' not in sys.modules; import jax;"
        "before = dict(jax.config.values); dp.dp_copula_synth, dp.load;"
        "assert before.items() <= jax.config.values.items();"
        "assert not {'numpyro', 'optax', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_an_unknown_option_is_named():
    with pytest.raises(dp.InputError, match="\"copula\" has no option 'shema'"):
        dp.dp_synthesize(dp.datasets.adult_sample(), shema={})
