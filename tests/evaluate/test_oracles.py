"""Each metric beside the same figure from SciPy, scikit-learn, statsmodels or pandas."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.spatial.distance import jensenshannon
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score, root_mean_squared_error
from sklearn.preprocessing import PolynomialFeatures

import dpsynth_jax as dp

NUMBERS, LABELS = ["height", "visits", "gain"], ["region", "smoker"]


# The second size takes the threaded path, in several chunks and with shared blocks of marginals.
@pytest.fixture(scope="module", params=[(300, 0), (400, 0.1), (30_000, 0.05)], ids=str)
def tables(request, people):
    n, missing = request.param
    return people(n * 4 // 3, 1, link=0.5, shift=0.2, missing=missing), people(
        n, 2, missing=missing
    )


def design(frame):
    numbers = frame.select_dtypes("number")
    flags = numbers.isna().loc[:, numbers.isna().any()].add_suffix(" missing")
    labels = frame.drop(columns=list(numbers)).fillna("missing")
    hot = [pd.get_dummies(labels, drop_first=True)] if labels.shape[1] else []
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    return pd.concat([scaled, flags, *hot], axis=1).to_numpy(float)


def test_univariate(tables):
    scores = dp.evaluate_univariate(*tables).set_index("variable")
    for name in NUMBERS:
        a, b = (table[name].dropna() for table in tables)
        span = min(a.min(), b.min()), max(a.max(), b.max())
        p, q = (np.histogram(x, 20, span)[0] / len(x) for x in (a, b))
        expected = [
            stats.ks_2samp(a, b, method="asymp").statistic,
            np.linalg.norm(np.sqrt(p) - np.sqrt(q)) / np.sqrt(2),
            abs(a.mean() / b.mean() - 1),
            abs(a.std() / b.std() - 1),
        ]
        assert scores.loc[name, "ks_stat":"sd_rel_err"].tolist() == pytest.approx(expected)
    for name in LABELS:
        counts = tables[0][name].value_counts().align(tables[1][name].value_counts())
        assert scores.loc[name, "hellinger"] == pytest.approx(jensenshannon(*counts, base=2))
    assert scores["missing_orig"].tolist() == pytest.approx(tables[1].isna().mean().tolist())


def binned(real, values):
    shares = real.value_counts() / len(real)
    points = shares.index[shares >= 0.1]
    rest = real[~real.isin(points)].dropna()
    cuts = np.quantile(rest, np.linspace(0, 1, 11 - len(points))[1:-1], method="lower")
    cells = pd.Series(np.searchsorted(cuts, values) - 100.0)
    return cells.mask(values.isin(points) | values.isna(), values)


def test_total_variation(tables):
    scores = dp.evaluate_marginals(*tables)
    synth, orig = (t.assign(**{c: binned(tables[1][c], t[c]) for c in NUMBERS}) for t in tables)
    synth, orig = (t.fillna({c: -1 if c in NUMBERS else "?" for c in t}) for t in (synth, orig))
    assert len(scores.each) == 5 + 10 + 10
    for row in scores.each.itertuples():
        p, q = (t.value_counts(list(row.variables), normalize=True) for t in (synth, orig))
        assert row.distance == pytest.approx(p.sub(q, fill_value=0).abs().sum() / 2)
    assert scores.tv2 == pytest.approx(scores.each.query("way == 2")["distance"].mean())


@pytest.mark.parametrize("n", [200, 20_000])
def test_the_floor_is_the_mean_distance_of_a_resample(people, n):
    orig, random = people(n, 0)[LABELS], np.random.default_rng(0)
    shares = orig.value_counts(normalize=True).to_numpy()

    def simulated(m):
        return abs(random.multinomial(m, shares, 20_000) / m - shares).sum(axis=1).mean() / 2

    floor = dp.evaluate_marginals(orig[: n // 2], orig, 2).floor2
    assert floor == pytest.approx(simulated(n // 2), rel=0.01)
    assert floor != pytest.approx(simulated(n), rel=0.1)


@pytest.mark.parametrize(("n_labels", "n"), [(4, 8_000), (3_000, 1_500)])
def test_chance_is_the_mean_distance_of_rows_dealt_at_random(n_labels, n):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"label": pd.Categorical(random.integers(n_labels, size=3 * n))})
    counts = table["label"].value_counts().to_numpy()
    dealt = random.multivariate_hypergeometric(counts, n, 400_000 // n_labels)
    simulated = abs(dealt / n - (counts - dealt) / (2 * n)).sum(axis=1).mean() / 2
    scores = dp.evaluate_marginals(table[:n], table[n:], 1).each.iloc[0]
    assert scores["chance"] == pytest.approx(simulated, rel=0.01)
    assert scores["floor"] < 0.9 * simulated


def test_multivariate(tables):
    scores = dp.evaluate_multivariate(*tables)
    synth, orig = (table[NUMBERS].corr().to_numpy() for table in tables)
    a, b = (-np.log(1 - r[np.triu_indices(3, 1)] ** 2).sum() / 2 for r in (synth, orig))
    assert scores.correlation_distance == pytest.approx(
        np.linalg.norm(synth - orig) / np.linalg.norm(orig)
    )
    assert (scores.mutual_information_synth, scores.mutual_information_orig) == pytest.approx(
        (a, b)
    )
    assert scores.mi_relative_error == pytest.approx(abs(a / b - 1))

    matrix, real = scores.association_orig, tables[1].fillna(dict.fromkeys(LABELS, "?"))
    crossed = pd.crosstab(real["region"], real["smoker"])
    assert matrix.loc["region", "smoker"] == pytest.approx(stats.contingency.association(crossed))
    for number, label in itertools.product(NUMBERS, LABELS):
        rows = real.dropna(subset=number)
        explained = rows.groupby(label)[number].transform("mean").var() / rows[number].var()
        assert matrix.loc[number, label] == matrix.loc[label, number]
        assert matrix.loc[number, label] == pytest.approx(np.sqrt(explained))


def pmse(x, n_synth):
    is_synth = np.arange(len(x)) < n_synth
    fitted = sm.Logit(is_synth, sm.add_constant(x)).fit(disp=False).predict()
    return np.mean((fitted - is_synth.mean()) ** 2)


def test_propensity(tables):
    scores, x = dp.evaluate_propensity(*tables), design(pd.concat(tables))
    c = len(tables[0]) / len(x)
    assert scores.pMSE == pytest.approx(pmse(x, len(tables[0])), rel=1e-6)
    assert (scores.c, scores.ratio) == pytest.approx((c, scores.pMSE / (c * (1 - c))))
    assert scores.degrees_of_freedom == x.shape[1]


def test_propensity_with_squares_and_interactions(tables):
    synth, orig = (table[["height", "visits", "smoker"]].dropna() for table in tables)
    x = PolynomialFeatures(include_bias=False).fit_transform(design(pd.concat([synth, orig])))
    scores = dp.evaluate_propensity(synth, orig, interactions=True)
    # The last term is the square of an indicator.
    assert scores.pMSE == pytest.approx(pmse(x[:, :-1], len(synth)), rel=1e-6)
    assert scores.degrees_of_freedom == 8


def split(tables, target):
    """The three designs and responses, with the end of the original as the holdout."""
    parts = [t.dropna(subset=target) for t in (tables[0], tables[1][:-100], tables[1][-100:])]
    ends, whole = np.cumsum([len(part) for part in parts])[:2], pd.concat(parts)
    x, y = design(whole.drop(columns=target)), whole[target].to_numpy()
    scores = dp.evaluate_downstream(tables[0], tables[1][:-100], target, holdout=tables[1][-100:])
    return scores, *zip(np.split(x, ends), np.split(y, ends), strict=True)


def test_downstream_regression(tables):
    scores, *training, (x, y) = split(tables, "height")
    a, b = (root_mean_squared_error(y, LinearRegression().fit(*t).predict(x)) for t in training)
    assert (scores.RMSE_synthetic_training, scores.RMSE_original_training) == pytest.approx((a, b))
    assert (scores.task, scores.utility_ratio) == ("regression", pytest.approx(a / b))


def logistic(x, y):
    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(x, y)


def test_downstream_with_two_classes(tables):
    scores, training, _, (x, y) = split(tables, "smoker")
    model = logistic(*training)
    shares = model.predict_proba(x)[:, 1]
    rmse = np.sqrt(brier_score_loss(y == "yes", shares))
    assert scores.RMSE_synthetic_training == pytest.approx(rmse, rel=1e-5)
    assert scores.AUC_synthetic_training == pytest.approx(roc_auc_score(y, shares))
    assert scores.accuracy_synthetic_training == pytest.approx(model.score(x, y))


def test_downstream_with_several_classes(tables):
    scores, (x_train, y_train), _, (x, y) = split(tables, "region")
    shares = np.array([logistic(x_train, y_train == c).predict_proba(x)[:, 1] for c in "ensw"])
    auc = roc_auc_score(y, (shares / shares.sum(axis=0)).T, multi_class="ovr")
    assert scores.AUC_synthetic_training == pytest.approx(auc, rel=1e-4)
