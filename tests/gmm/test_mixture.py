"""The front door. Two programs are compiled: the default one, and one for awkward columns."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.mixture import GaussianMixture

import dpsynth_jax as dp
from benchmarks.gmm_cases import Case, reference_score


@functools.cache
def fitted(seed, epsilon=1.0, case=Case(), **options):  # noqa: B008
    train, held_out, schema = case.draw(seed)
    result = dp.dp_gmm_synth(train, epsilon=epsilon, schema=schema, key=seed, **options)
    return result, train, held_out


@functools.cache
def reference(seed, case):
    return reference_score(*case.draw(seed)[:2], len(case.weights), "diagonal", most_rows=10_000)


def shortfall(seed, epsilon=1.0, case=Case()):  # noqa: B008
    """In held-out nats a row."""
    result, _, held_out = fitted(seed, epsilon, case)
    return reference(seed, case) - result.log_prob(held_out).mean()


def test_the_fit_is_nearly_as_good_as_one_without_privacy_and_one_gaussian_is_not():
    assert max(shortfall(seed) for seed in range(3)) < 0.02
    _, train, held_out = fitted(0)
    single = GaussianMixture(covariance_type="diag", reg_covar=0).fit(train).score(held_out)
    assert reference(0, Case()) - single > 1


def test_the_error_falls_as_epsilon_grows():
    errors = [np.mean([shortfall(seed, eps) for seed in range(3)]) for eps in (0.1, 1.0, 10.0)]
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("case", [Case(bounds=1e6), Case(weights=(0.9, 0.08, 0.02))], ids=repr)
def test_loose_bounds_and_small_clusters_cost_little(case):
    assert shortfall(1, case=case) < 0.02


def test_parameters_and_rows_are_in_the_datas_units():
    result, train, _ = fitted(0)
    parameters, rows = result.parameters, result.synthetic_data
    np.testing.assert_allclose(parameters.weights, Case().weights, atol=0.01)
    mean = parameters.weights @ parameters.centers
    variance = parameters.weights @ (parameters.variances + (parameters.centers - mean) ** 2)
    for centre, sd in (mean, variance**0.5), (rows.mean(), rows.std()):
        assert (abs(centre - train.mean()) < 0.02 * train.std()).all()
        np.testing.assert_allclose(sd, train.std(), rtol=0.02)
    np.testing.assert_allclose(rows.corr(), train.corr(), atol=0.03)
    np.testing.assert_allclose(parameters.covariances.sum(axis=1), parameters.variances)
    assert "centers" in repr(parameters)


@pytest.mark.parametrize("epsilon", [1e-3, 1.0, 1e3])
def test_the_report_sums_to_the_budget_and_k_is_honoured(epsilon):
    result, *_ = fitted(0, epsilon)
    assert epsilon * (1 - 1e-6) < result.epsilon <= epsilon
    assert len(result.parameters.weights) == 3
    assert np.isfinite(result.synthetic_data).all(axis=None)


def test_rounds_stop_well_short_of_max_iter_once_the_fit_has_settled():
    costs = np.asarray(fitted(0)[0].model.spending["rounds of EM"].cost.amount)
    used = np.count_nonzero(costs)
    assert used <= 10
    assert costs[used - 1] > costs.sum() / 2


def test_a_saved_release_gives_the_same_rows_and_densities(tmp_path):
    result, _, held_out = fitted(0)
    result.save(tmp_path / "model.zip")
    loaded = dp.load(tmp_path / "model.zip")
    pd.testing.assert_frame_equal(loaded.synthetic_data, result.synthetic_data)
    pd.testing.assert_frame_equal(loaded.sample(20_000, key=1), result.sample(20_000, key=1))
    pd.testing.assert_frame_equal(loaded.parameters.centers, result.parameters.centers)
    pd.testing.assert_series_equal(
        loaded.log_prob(held_out.iloc[:, ::-1]), result.log_prob(held_out)
    )
    with pytest.raises(dp.InputError, match="lacks the model's column 'x0'"):
        loaded.log_prob(held_out.iloc[:, 1:])


@pytest.fixture(scope="module")
def awkward():
    """Two clusters. Within each, x and y correlate; only one of them has gaps."""
    rng, n_rows = np.random.default_rng(0), 16_000
    second, (x, noise) = rng.random(n_rows) < 0.4, rng.normal(size=(2, n_rows))
    y = np.where(second, -0.8, 0.8) * x + 0.6 * noise
    frame = pd.DataFrame(
        {
            "x": np.float32(x + 12 * second),
            "y": pd.Series(np.rint(50 + 10 * y)).mask(second & (rng.random(n_rows) < 0.25)),
            7: np.full(n_rows, 3, np.int16),
        }
    ).astype({"y": "Int64"})
    frame.loc[:1, "x"] = np.float32([np.inf, -1e30])
    bounds = {"lower": [-2.5, 0.5, 3], "upper": [1e3, 1e4, 3]}
    options = {"bounds": bounds, "covariance": "full", "neighbours": "add_remove", "key": 0}
    return frame, dp.dp_gmm_synth(frame, K="auto", epsilon=3, **options)


def test_auto_and_full_find_the_clusters_and_their_correlations(awkward):
    parameters = awkward[1].parameters
    np.testing.assert_allclose(parameters.weights, [0.6, 0.4], atol=0.02)
    sds = np.sqrt(parameters.variances)
    correlations = parameters.covariances[:, 0, 1] / (sds["x"] * sds["y"])
    np.testing.assert_allclose(correlations, [0.8, -0.8], atol=0.04)


def test_rows_keep_their_bounds_types_and_gaps(awkward):
    frame, result = awkward
    rows = result.synthetic_data
    pd.testing.assert_series_equal(rows.dtypes, frame.dtypes)
    assert 0 < abs(len(rows) - len(frame)) < 200
    assert result.bounds["lower"].to_dict() == {"x": -2.5, "y": 1, 7: 3}
    assert rows["x"].min() == -2.5
    pd.testing.assert_frame_equal(dp.clip_data(rows, result.bounds), rows)
    assert rows["x"].notna().all()
    np.testing.assert_allclose(rows["y"].isna().groupby(rows["x"] > 6).mean(), [0, 0.25], atol=0.02)


@pytest.mark.parametrize(
    "column", [pd.Categorical([1, 2]), [True, False], pd.to_datetime(["2020-01-01"] * 2)]
)
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_column_that_is_not_numeric_is_refused_before_anything_is_spent(column, bounds):
    budget = dp.new_synth_budget(5, 1e-5)
    with pytest.raises(dp.InputError, match=r"'kind' is not numeric.*copula"):
        dp.dp_gmm_synth(pd.DataFrame({"x": [1, 2], "kind": column}), bounds=bounds, budget=budget)
    assert budget.epsilon_spent == 0


def test_text_is_refused_once_its_vote_finds_words():
    with pytest.raises(dp.InputError, match="'sex' is not numeric"):
        dp.dp_gmm_synth(pd.DataFrame({"sex": ["f", "m"] * 500}), key=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 0}, "K must be"),
        ({"K": 2.5}, "K must be"),
        ({"K": "many"}, "K must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"covariance": "tied"}, "covariance must be"),
        ({"covariance": "full"}, "up to 64 columns"),
        ({"bounds": (2, 1)}, "above its upper"),
        ({"bounds": (np.inf, np.inf)}, "lower must be a number"),
        ({"bounds": 3}, "bounds must be"),
        ({"delta": 0}, "delta must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(dp.InputError, match=message):
        dp.dp_gmm_synth(pd.DataFrame(np.zeros((2, 65))), **options)
