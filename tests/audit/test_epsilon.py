import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpsynth_jax as dp
from dpsynth_jax.audit import epsilon as array_layer
from dpsynth_jax.audit import epsilon_bounds as bounds
from dpsynth_jax.frames import epsilon_audit
from dpsynth_jax.frames import epsilon_audit_targets as targets
from dpsynth_jax.frames.methods import METHODS
from dpsynth_jax.privacy import Cost, Neighbours, measure, release

pytestmark = pytest.mark.filterwarnings("error")
RUNS = 20_000
# Two counts each. A row changes so that only the first moves.
COUNTS = np.array([5, 7]), np.array([6, 7])
SCHEMA = {"x": {"type": "integer", "lower": 0, "upper": 1}}


def audit(mechanism, first=0.0, second=1.0, **terms):
    return dp.audit_epsilon(mechanism, first, second, **{"runs": RUNS, "key": 0} | terms)


def test_the_bare_laplace_mechanism_shows_nearly_all_its_epsilon():
    def laplace(key, counts):
        return measure(key, counts, Neighbours.REPLACE.single_count, Cost(1.0, pure=True)).value

    found = audit(laplace, *COUNTS, runs=100_000, delta=0)
    assert 0.9 <= found.epsilon_lower <= 1
    assert not found.violated
    assert "No violation" in str(found)


def test_gaussian_noise_shows_its_mu_when_spread_over_many_numbers():
    found = audit(lambda key, x: x / 8 + jax.random.normal(key, (64,)), rho=0.5)
    assert 0.85 < found.mu_lower < found.mu == pytest.approx(1)
    assert found.mu_estimate == pytest.approx(1, abs=0.06)
    assert not found.violated


@pytest.mark.parametrize(
    ("noise", "claim"),
    [(jax.random.laplace, {"epsilon": 1}), (jax.random.normal, {"rho": 0.5})],
    ids=["laplace", "gaussian"],
)
def test_half_the_noise_is_caught(noise, claim):
    found = audit(lambda key, x: x + noise(key) / 2, **claim)
    assert found.violated
    assert "VIOLATION" in str(found)


@pytest.mark.parametrize("from_data", [False, True])
def test_bounds_read_off_the_data_are_caught(from_data):
    def total(key, values):
        width = values.max() - values.min() if from_data else 10
        return values.sum() + width * jax.random.laplace(key)

    # The sums are equal, so only the scale of the noise differs.
    found = audit(total, np.array([4.0, 5, 6]), np.array([2.0, 5, 8]))
    assert found.violated == from_data


@pytest.mark.parametrize("reused", [False, True])
def test_a_reused_key_is_caught(reused):
    def two_counts(key, counts):
        keys = (key, key) if reused else jax.random.split(key)
        return [count + 2 * jax.random.laplace(k) for k, count in zip(keys, counts, strict=True)]

    assert audit(two_counts, *COUNTS).violated == reused


@pytest.mark.parametrize("sign", [np.nan, np.inf, -1e308])
def test_a_rare_leak_through_an_odd_value_is_caught_unless_delta_covers_it(sign):
    def leaky(key, x):
        return jnp.where(jax.random.uniform(key) < 0.02 * x, sign, 0.0)

    assert audit(leaky).violated
    assert not audit(leaky, delta=0.03).violated


def test_a_leak_is_found_among_a_thousand_numbers():
    def wide(key, x):
        return jax.random.uniform(key, (1_000,), jnp.float32).at[789].add(np.float32(0.5) * x)

    assert audit(wide, np.float32(0), np.float32(1), runs=2_000).violated


def test_a_true_zcdp_claim_is_not_refuted_by_mu():
    """Randomized response at epsilon 1 is 1/2-zCDP, yet its mu is 1.23."""
    found = audit(lambda key, x: jax.random.bernoulli(key, jax.nn.sigmoid(2 * x - 1)), rho=0.5)
    assert found.mu_lower > found.mu
    assert not found.violated
    assert "If all the noise is Gaussian" in str(found)


def test_a_constant_output_is_reported_as_saying_little():
    found = audit(lambda key, x: jnp.zeros(3))
    assert (found.epsilon_lower, found.mu_lower, found.rho_lower) == (0, 0, 0)
    assert "says little" in str(found)


@pytest.mark.parametrize("on_training_runs", [False, True])
def test_pure_noise_raises_few_alarms_because_the_runs_are_split(
    on_training_runs, monkeypatch, x64
):
    rng = np.random.default_rng(0)

    def noise(*_):
        outputs = rng.normal(size=(2, 200, 20))
        return np.tile(outputs[:, :50], (1, 4, 1)) if on_training_runs else outputs

    monkeypatch.setattr(array_layer, "collect", noise)
    key = jax.random.key(0)
    alarms = sum(array_layer.audit_epsilon(key, None, 0, 1, runs=400).mu > 0 for _ in range(40))
    assert alarms > 30 if on_training_runs else alarms <= 2


def test_the_limits_are_clopper_and_pearsons_and_the_bounds_are_exact():
    p, q = bounds.limits(np.array([80]), np.array([10]), 100, 0.025)
    assert p == pytest.approx(stats.binomtest(80, 100).proportion_ci().low)
    assert q == pytest.approx(stats.binomtest(10, 100).proportion_ci().high)
    p, q = np.array([0.75]), np.array([0.25])
    assert bounds.least_epsilon(p, q, 0) == pytest.approx(np.log(3))
    assert bounds.least_epsilon(p, q, 0.25) == pytest.approx(np.log(2))
    # Randomized response is exactly epsilon tanh(epsilon / 2)-zCDP.
    assert bounds.least_rho(p, q) == pytest.approx(np.log(3) / 2, rel=1e-3)


def test_a_function_of_data_frames_runs_plainly():
    frames = pd.DataFrame({"x": ["a", "b"]}), pd.DataFrame({"x": ["a", "a"]})

    def exact_count(key, frame):
        return {"count": (frame["x"] == "a").sum()}

    assert audit(exact_count, *frames, runs=200, vectorize=False).violated
    with pytest.raises(dp.InputError, match="vectorize=False"):
        audit(exact_count, *frames)


def test_a_synthesizer_passes_by_name_and_fails_with_half_its_noise(monkeypatch, capsys):
    assert epsilon_audit.run_audit("marginals", runs=6_000, key=0) == 0
    assert 0.3 < float(capsys.readouterr().out.split(">= ")[1].split(";")[0]) <= 1

    # The column's name keeps this faulty program apart from all others in JAX's cache.
    monkeypatch.setattr(release, "MARGIN", 0.5)
    one_row, schema = pd.DataFrame({"halved": [0]}), {"halved": SCHEMA["x"]}
    terms = {"schema": schema, "neighbours": "add_remove", "runs": 2_000}
    assert audit("marginals", one_row, one_row[:0], **terms).violated


@pytest.mark.parametrize("method", METHODS)
def test_each_synthesizer_has_a_pair_and_a_compact_output(method, x64):
    """Running them all takes minutes, and is left to the benchmark."""
    for relation in (Neighbours.ADD_REMOVE, Neighbours.REPLACE):
        table, _ = targets.encode_pair(*targets.built_in_pair(method, relation), relation)
    mechanism = targets.as_mechanism(method, {"epsilon": 1.0})
    seen = jax.eval_shape(mechanism, jax.random.key(0), table)
    # The noisy counts of both columns come first. A pilot would miss them among thousands.
    assert (seen[0].shape[0], seen[0].dtype) == (2, np.int64)
    assert sum(part.size for part in seen) < 3_000


def frame(*values):
    return pd.DataFrame({"x": values})


@pytest.mark.parametrize(
    ("arguments", "terms", "cause"),
    [
        (["bayes"], {}, "method must be"),
        ([3, 0, 1], {}, "name, or a function"),
        ([max], {}, "two neighbouring inputs"),
        ([max, 0, 1], {"n_bins": 2}, "only for a named"),
        ([max, 0, 1], {"runs": 10}, "runs must be"),
        ([max, 0, 1], {"confidence": 95}, "confidence must be"),
        ([max, 0, 1], {"epsilon": 0}, "epsilon must be"),
        ([lambda key, x: np.asarray(x), 0, 1], {}, "vectorize=False"),
        ([lambda key, x: "text", 0, 1], {"vectorize": False}, "must return numbers"),
        ([lambda key, x: None, 0, 1], {"vectorize": False}, "no numbers"),
        ([lambda key, x: np.zeros(x), 1, 2], {"vectorize": False}, "size .* varies"),
        (["copula"], {"K": 2}, "no option 'K'"),
        (["copula", frame(0), frame(1)], {}, "complete schema"),
        (["copula", frame(0, 0), frame(1, 1)], {"schema": SCHEMA}, "not neighbours"),
        (["copula", frame(0, 1), frame(1, 0)], {"schema": SCHEMA}, "not neighbours"),
        (["copula", frame(0, 1), frame(1)], {"schema": SCHEMA}, "not neighbours"),
    ],
)
def test_bad_input_names_its_cause(arguments, terms, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.audit_epsilon(*arguments, **terms)
