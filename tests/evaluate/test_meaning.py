"""What the metrics say of good, bad and awkward tables."""

import json

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.utility import METRICS

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("interactions", [False, True])
def test_the_null_ratio_averages_one_for_fresh_samples_only(people, interactions):
    def mean_ratio(shift, n_trials):
        pairs = (
            (
                people(600, 2 * seed, shift=shift, missing=0.05),
                people(1200, 2 * seed + 1, missing=0.05),
            )
            for seed in range(n_trials)
        )
        scores = (dp.evaluate_propensity(*pair, interactions=interactions) for pair in pairs)
        return np.mean([each.null_ratio for each in scores])

    # One ratio has an sd of sqrt(2 / degrees of freedom), at most 0.41; allow three of the mean's.
    assert mean_ratio(0, 40) == pytest.approx(1, abs=0.2)
    assert mean_ratio(0.5, 3) > 1.5


def test_shuffled_columns_show_only_in_the_joint_metrics(people):
    orig, random = people(3000, 0), np.random.default_rng(0)
    shuffled = pd.DataFrame({name: random.permutation(orig[name]) for name in orig})
    utility = dp.evaluate_utility(shuffled, orig, METRICS, "height")
    assert utility.marginals.tv1 == 0
    assert utility.propensity.null_ratio < 1e-6
    assert utility.marginals.tv2 > 4 * utility.marginals.floor2
    assert utility.interactions.null_ratio > 20
    assert utility.multivariate.association_error > 0.3
    assert utility.downstream.utility_ratio > 1.2


def test_separable_and_collinear_tables_give_finite_answers(people):
    synth, orig = people(300, 0, shift=50), people(300, 1)
    synth, orig = (t.assign(twice=2 * t["height"], one=1, again=t["region"]) for t in (synth, orig))
    scores = dp.evaluate_propensity(synth, orig)
    assert (scores.ratio, scores.degrees_of_freedom) == (pytest.approx(1, abs=1e-6), 7)
    assert dp.evaluate_propensity(synth, orig, interactions=True).ratio == pytest.approx(
        1, abs=1e-6
    )
    assert dp.evaluate_downstream(synth, orig, "twice").utility_ratio == 1
    assert dp.evaluate_downstream(orig, orig, "again").accuracy_synthetic_training == 1
    assert np.isfinite(dp.evaluate_multivariate(synth, orig).mi_relative_error)


@pytest.mark.parametrize(("offset", "unit"), [(1e12, 1), (0, 1e-200), (0, 1e200)])
def test_no_metric_depends_on_a_unit(people, offset, unit):
    def figures(*tables):
        utility = dp.evaluate_utility(*tables, METRICS, "visits")
        return [
            *utility.univariate.loc[1, ["ks_stat", "sd_rel_err"]],
            utility.marginals.tv3,
            utility.multivariate.correlation_distance,
            utility.interactions.pMSE,
            utility.downstream.utility_ratio,
        ]

    tables = people(500, 0, link=0.4), people(500, 1)
    moved = (table.assign(visits=table["visits"] * unit + offset) for table in tables)
    assert figures(*moved) == pytest.approx(figures(*tables), rel=1e-6)


def awkward(n):
    rows = np.arange(n)
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows % 50, "D"),
            "flag": pd.array([True, False, None] * n)[:n],
            "name": [f"person {row}" for row in rows],
            "empty": np.nan,
            "no label": pd.Categorical([None] * n, ["a"]),
            "wild": np.resize([np.inf, 1, -1e308, 2, 3], n),
            7: rows % 3,
        }
    )


@pytest.mark.parametrize("n", [2, 700])
def test_a_copy_of_an_awkward_table_is_at_no_distance(n):
    utility = dp.evaluate_utility(
        awkward(n), awkward(n), METRICS, 7, schema={"no label": {"type": "categorical"}}
    )
    assert utility.univariate["hellinger"].tolist() == [0] * 7
    assert utility.marginals.tv3 == utility.multivariate.association_error == 0
    assert utility.interactions.pMSE < 1e-12
    assert np.isfinite(utility.downstream.utility_ratio)
    assert json.loads(json.dumps(utility.to_dict(), allow_nan=False))["marginals"]["tv1"] == 0


def test_a_column_that_came_back_empty_is_as_far_as_can_be(people):
    orig = people(100, 0)
    scores = dp.evaluate_univariate(orig.assign(height=np.nan, region=None), orig)
    assert scores["hellinger"].tolist() == [1, 0, 0, 1, 0]
    assert scores["missing_synth"].tolist() == [1, 0, 0, 1, 0]


def test_many_labels_are_merged_and_many_marginals_are_sampled():
    random = np.random.default_rng(0)
    synth, orig = (
        pd.DataFrame(random.integers(900, size=(500, 36))).astype("category") for _ in "ab"
    )
    marginals = dp.evaluate_marginals(synth.iloc[:, :4], orig.iloc[:, :4])
    assert 0 < marginals.tv3 < marginals.tv1 < 1
    assert dp.evaluate_propensity(synth, orig).degrees_of_freedom <= 512
    triples = dp.evaluate_marginals(synth == 0, orig == 0, 3).each["variables"]
    assert triples.nunique() == len(triples) == 5_000


def test_unshared_columns_are_named_and_names_stay_text(people):
    table = people(50, 0).rename(columns={"gain": "<b>gain\x1b[2J"})
    synth, orig = table.assign(**{"<i>extra": 1}), table.assign(secret=1)
    utility = dp.evaluate_utility(synth, orig, METRICS, "height")
    assert (utility.only_synth, utility.propensity.only_orig) == (("<i>extra",), ("secret",))
    assert dp.evaluate_univariate(synth, orig)["variable"].tolist()[-2:] == ["<i>extra", "secret"]
    assert "<i>extra" in repr(utility)
    assert "Confidential" in repr(utility)
    assert "\x1b" not in repr(utility)
    assert "<i>" not in utility._repr_html_()
    assert "<b>gain" not in utility._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: dp.evaluate_utility(t, t.add_prefix("x")), "share no column"),
        (lambda t: dp.evaluate_utility(t[:0], t), "synthetic table is empty"),
        (lambda t: dp.evaluate_utility(t, t, "pmse"), "Unknown metric 'pmse'"),
        (lambda t: dp.evaluate_utility(t, t, []), "No metric"),
        (lambda t: dp.evaluate_utility(t, t, "downstream"), "needs a target_var"),
        (lambda t: dp.evaluate_downstream(t, t, "weight"), "Unknown column 'weight'"),
        (lambda t: dp.evaluate_downstream(t, t, "gain", ["age"]), "Unknown column 'age'"),
        (lambda t: dp.evaluate_downstream(t, t, "gain", ["gain"]), "its own predictors"),
        (lambda t: dp.evaluate_downstream(t, t, "gain", test_prop=1), "test_prop"),
        (lambda t: dp.evaluate_downstream(t.assign(gain=np.nan), t, "gain"), "all missing"),
        (lambda t: dp.evaluate_downstream(t, t[:1], "gain"), "fewer than 2"),
        (lambda t: dp.evaluate_marginals(t, t, 4), "way"),
        (lambda t: dp.evaluate_marginals(t[["gain"]], t, 2), "too few columns"),
    ],
)
def test_bad_input_is_refused_by_name(people, call, message):
    with pytest.raises(dp.InputError, match=message):
        call(people(20, 0))
