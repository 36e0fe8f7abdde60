"""Accuracy and privacy at the front door. Tables share their shapes, to share programs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpsynth_jax as dp

N = 50_000
rng = np.random.default_rng(0)
Z, OTHER = rng.normal(size=(2, N))


def correlated(rho):
    return rho * Z + np.sqrt(1 - rho**2) * OTHER


def ks(real, synthetic):
    return stats.ks_2samp(real, synthetic).statistic


@pytest.mark.parametrize(("rho", "cut"), [(0.8, 0), (0.8, 1.3), (-0.5, 0.5), (0, 0)])
def test_the_correlation_is_the_latent_one(rho, cut):
    frame = pd.DataFrame({"x": Z, "answer": np.where(correlated(rho) > cut, "yes", "no")})
    result = dp.dp_copula_synth(frame, key=1)
    assert result.correlation.loc["x", "answer"] == pytest.approx(rho, abs=0.03)

    def observed(table):
        return table["x"].corr((table["answer"] == "yes") * 1.0)

    assert observed(result.synthetic_data) == pytest.approx(observed(frame), abs=0.025)
    assert rho == 0 or abs(observed(frame) - rho) > 0.03  # Pearson's would not pass.


def test_categories_are_ordered_and_missingness_keeps_its_own_dependence():
    ladder = np.array(list("caebd"))
    grade = ladder[np.digitize(correlated(0.7), [-1, -0.3, 0.3, 1])]
    pay = np.where(rng.random(N) < 0.3, np.nan, correlated(0.9))
    hidden = np.where(Z + rng.normal(size=N) > 1, np.nan, rng.normal(size=N))
    frame = pd.DataFrame({"x": Z, "grade": grade, "pay": pay, "hidden": hidden})
    result = dp.dp_copula_synth(frame, key=2)
    assert "".join(result.category_order["grade"]) in ("caebd", "dbeac")
    assert abs(result.correlation.loc["x", "grade"]) == pytest.approx(0.7, abs=0.03)
    assert result.correlation.loc["x", "pay"] == pytest.approx(0.9, abs=0.03)
    for statistic in (
        lambda t: t["x"][t["hidden"].isna()].mean(),
        lambda t: t["pay"].isna().mean(),
    ):
        assert statistic(result.synthetic_data) == pytest.approx(statistic(frame), abs=0.04)


def test_the_manuals_example():
    distances = []
    for seed in range(15):
        frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(200, 2)), columns=["x", "y"])
        synthetic = dp.dp_copula_synth(frame, epsilon=2, key=seed).synthetic_data
        distances += [ks(frame[name], synthetic[name]) for name in frame]
    assert np.median(distances) < 0.15


def one_column(values, seed=0, **options):
    return dp.dp_marginals_synth(pd.DataFrame({"x": values}), key=seed, **options)


@pytest.mark.parametrize(
    "values", [1e6 + Z, 5e-9 + 1e-9 * Z, np.exp(3 * Z), -1e15 * np.exp(Z), np.sign(Z) + Z / 1e4]
)
def test_bins_follow_the_data(values):
    assert ks(values, one_column(values).synthetic_data["x"]) < 0.01


def test_equal_width_bins_are_honoured_and_cost_accuracy():
    values = np.exp(3 * Z)
    result = one_column(values, n_bins=20)
    widths = result.marginals["x"].eval("upper - lower")
    np.testing.assert_allclose(widths, [widths[0]] * 20)
    assert ks(values, result.synthetic_data["x"]) > 0.1


@pytest.mark.parametrize("atom", [0.0, 40.0, 1 / 3, -0.0506801187398187])
def test_a_shared_value_keeps_its_share_to_the_last_bit(atom):
    values = np.where(OTHER > 0.5, atom, atom * (1 + Z) + (atom == 0) * Z)
    synthetic = one_column(values).synthetic_data["x"]
    assert np.mean(synthetic == atom) == pytest.approx(np.mean(values == atom), abs=0.005)


@pytest.mark.parametrize("places", [0, 1, 2, 5])
def test_decimal_places_are_learned_and_one_row_does_not_change_them(places):
    values = (100 * np.exp(Z)).round(places)
    values[0] = np.pi
    synthetic = one_column(values).synthetic_data["x"]
    assert (synthetic == synthetic.round(places)).all()
    assert (synthetic != synthetic.round(places - 1)).mean() > 0.8


def test_cells_outside_a_declared_domain_are_clamped_or_filled_with_a_warning():
    values = np.select([Z > 1, Z < -1, abs(Z) < 0.1], [np.inf, -7, np.nan], 0.5)
    with pytest.warns(dp.ReleaseWarning, match=r"About [78]\.\d% of column 'x' is missing"):
        result = one_column(values, schema={"x": {"type": "real", "lower": 0, "upper": 1}})
    shares = result.synthetic_data["x"].value_counts(normalize=True)
    np.testing.assert_allclose(shares[[0, 0.5, 1]], [0.238, 0.603, 0.159], atol=0.01)


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_one_unusual_person_shows_nowhere(tmp_path, dtype):
    pay = (50_000 * np.exp(0.3 * Z)).round(2)
    job = np.where(correlated(0.5) > 0, "clerk", "nurse").astype(object)
    pay[0], job[0] = 400 * 50_000, "astronaut"
    frame = pd.DataFrame({"x": pay, "answer": pd.Series(job, dtype=dtype)})
    result = dp.dp_copula_synth(frame, key=3)
    result.save(tmp_path / "model")
    assert result.synthetic_data["x"].max() < 1e6
    assert set(result.synthetic_data["answer"]) == {"clerk", "nurse"}
    with np.load(tmp_path / "model") as saved:
        assert b"nurse" in saved["manifest.json"]
        assert b"astronaut" not in saved["manifest.json"]
        assert not any((saved[name] == pay[0]).any() for name in saved if name != "manifest.json")
    assert "astronaut" not in repr((result, result.synthetic_data["answer"].dtype, result.storage))


def test_add_remove_hides_the_row_count_and_accepts_an_empty_table():
    schema = {"x": {"type": "integer", "lower": 0, "upper": 3}}
    options = {"schema": schema, "neighbours": "add_remove", "epsilon": 0.2}
    sizes = [len(one_column(np.ones(1_000), s, **options).synthetic_data) for s in range(6)]
    assert len(set(sizes)) > 1
    assert np.allclose(sizes, 1_000, atol=60)
    assert len(one_column(np.ones(0), **options).synthetic_data) < 60
