import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

from dpsynth_jax import new_synth_budget, pumba
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames import inference
from dpsynth_jax.frames.inference.formula import read_formula
from dpsynth_jax.frames.inference.variables import Source

HOSTILE = "<b>$\\x$"
SCHEMA = {
    "x": {"type": "real", "lower": -2, "upper": 3},
    "y": {"type": "real", "lower": 0, "upper": 20},
    "kids": {"type": "integer", "lower": 0, "upper": 2},
    "group": {"type": "categorical", "categories": ["!", HOSTILE]},
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, member = rng.uniform(-2, 3, 5000), rng.random(5000) < 0.2
    y = 8 + x + 2 * member + rng.uniform(-1, 1, 5000) * (1 + 3 * member)
    frame = pd.DataFrame({"x": x, "y": y, "group": np.where(member, HOSTILE, "!")})
    frame.loc[:499, "x"] = np.nan
    return frame.assign(kids=rng.integers(0, 3, 5000), rich=y > 10)


@pytest.fixture(scope="module")
def published(data):
    return inference.dp_release_regression(data, "y ~ x + group", 500, 0, schema=SCHEMA, key=0)


def test_a_generous_budget_gives_statsmodels_robust_fit_on_complete_rows(data, published):
    fit, ours = smf.ols("y ~ x + group", data).fit(cov_type="HC0"), published.infer(key=0)
    plain = smf.ols("y ~ x + group", data).fit()
    names = ours.params.index
    assert (abs(ours.params - fit.params[names]) < 0.3 * fit.bse[names]).all()
    np.testing.assert_allclose(ours.bse, np.maximum(fit.bse, plain.bse)[names], rtol=0.06)
    assert ours.bse.iloc[-1] > 1.5 * plain.bse[names[-1]]
    assert (ours.pvalues < 0.001).all()
    assert published.privacy_report.epsilon == pytest.approx(500)
    assert published.privacy_report.reproducible


def test_saved_sums_give_the_same_draws_and_bad_files_are_named(published, tmp_path):
    path = tmp_path / "sums.json"
    published.save(path)
    loaded = inference.load_published(path)
    pd.testing.assert_frame_equal(loaded.infer(key=1).draws, published.infer(key=1).draws)
    assert loaded.privacy_report == published.privacy_report

    saved = json.loads(path.read_text())
    for content, message in (saved | {"version": 2}, "newer"), (saved | {"sums": {}}, "damaged"):
        path.write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            inference.load_published(path)


def test_labels_stay_text_in_the_summary_and_the_plot(published):
    result = published.infer(key=0)
    assert f"group[T.{HOSTILE}]" in str(result.summary())
    assert "<b>" not in result._repr_html_()
    assert "&lt;b&gt;" in result._repr_html_()
    ax = inference.forest_plot({HOSTILE: result, "again": result}, ax=Figure().subplots())
    ax.figure.draw_without_rendering()  # TeX would choke on the label.
    drawn = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(drawn, result.conf_int()[1:])


def test_a_table_is_charged_once_and_answers_by_label(data, tmp_path):
    budget = new_synth_budget(30)
    frame = data.assign(group=data.group.where(data.index >= 100, "undeclared"))
    request = {"columns": ["rich", "group"], "epsilon": 20, "delta": 0, "budget": budget}
    inference.dp_release_table(frame, schema=SCHEMA, key=0, **request).save(tmp_path / "t.json")
    assert budget.epsilon_spent == pytest.approx(20)
    with pytest.raises(InputError, match="overspend"):
        inference.dp_release_table(frame, schema=SCHEMA, **request)

    saved = json.loads((tmp_path / "t.json").read_text())
    (tmp_path / "t.json").write_text(json.dumps(saved, sort_keys=True))
    table = inference.load_published(tmp_path / "t.json")
    counts = data[100:].groupby(["rich", "group"]).size()
    assert table.counts.to_dict() == counts.to_dict()
    a, b, c, d = counts
    woolf = np.log(a * d / (b * c)) + np.array([-1.96, 1.96]) * np.sqrt((1 / counts).sum())
    found = table.odds_ratio({"rich": True}, {"group": HOSTILE}, key=0)
    np.testing.assert_allclose(np.log(found.conf_int().iloc[0]), woolf, atol=0.015)
    with pytest.raises(InputError, match="not among the levels"):
        table.proportion({"group": "undeclared"})


def test_formula_terms_match_statsmodels_and_stay_within_their_bounds(data):
    formula = "np.log1p(y) ~ x * group + I(x**2) + C(kids) + rich"
    response, predictors = read_formula(formula, Source.of(data, SCHEMA))
    model = smf.ols(formula, data)
    expected = dict(zip(model.exog_names, model.exog.T, strict=True))
    expected |= {"rich": expected["rich[T.True]"], response.name: model.endog}
    assert len(predictors) == model.exog.shape[1] - 1
    for name, values, lower, upper in [response, *predictors]:
        np.testing.assert_allclose(values[500:], expected[name])
        assert lower <= np.nanmin(values)
        assert 0.8 * upper < np.nanmax(values) <= upper


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"schema": None}, "lacks bounds"),
        ("y ~ age", {}, "no column 'age'"),
        ("y ~ I(x - x.mean())", {}, "add it to the table"),
        ("y ~ log(x)", {}, "not finite"),
        ("y ~ x - 1", {}, "intercept"),
        ("y ~ x:group", {}, "needs x too"),
        ("group ~ x", {}, "numeric response"),
        ("y + x", {}, "Cannot read"),
        ("y ~ x", {"bounds": {"x": (1, 1)}}, "apart"),
        ("y ~ x", {"epsilon": 0}, "positive"),
        ("y ~ x", {"epsilon": 1e-6, "delta": 0}, "too small"),
    ],
)
def test_a_bad_request_is_named_and_costs_nothing(data, formula, options, message):
    budget = new_synth_budget(10, 1e-3)
    with pytest.raises(InputError, match=message):
        inference.dp_release_regression(
            data, formula, budget=budget, **{"schema": SCHEMA} | options
        )
    assert not budget.steps


def test_a_formula_of_rates_with_no_noise_is_least_squares():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(50, 500, (200, 4)), columns=["a", "b c", "own", "area"])
    rates = pd.DataFrame({"people": table.a + table["b c"]})
    rates = rates.assign(y=table.own, share=table["b c"], density=rates.people**2 / table.area)
    rates = rates.div(rates.people, axis=0)
    plain, robust = (
        smf.ols("y ~ share + density", rates).fit(cov_type=c) for c in ("nonrobust", "HC3")
    )

    options = {"public": ["area"], "totals": {"people": ["a", "b c"]}, "key": 0}
    noise = pumba.Gaussian({"a": 1e-6, "b c": 1e-6, "own": 2e-6})
    formula = "own/people ~ `b c`/people + (a + `b c`)/area"
    found = inference.rate_regression(table, formula, noise, **options)
    assert found.names == ["Intercept", "b c/people", "(a + b c)/area"]
    np.testing.assert_allclose(found.params, plain.params, rtol=1e-4)
    np.testing.assert_allclose(found.bse, np.maximum(plain.bse, robust.bse), rtol=1e-4)
    with pytest.raises(InputError, match="collinear"):
        inference.rate_regression(table, "own/people ~ a/people + `b c`/people", noise, **options)
    with pytest.raises(InputError, match="not a column or a sum"):
        inference.rate_regression(table, "own/people ~ a * area", noise, **options)
