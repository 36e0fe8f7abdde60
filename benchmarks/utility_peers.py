"""The utility metrics in SciPy and scikit-learn, with NumPy wherever it is faster than they are.

They take tables without missing cells, which spares them work that the package does.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.spatial.distance import jensenshannon
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.preprocessing import PolynomialFeatures, scale


def _split(synth: pd.DataFrame, orig: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Both tables' numbers, and their labels as codes."""
    both = pd.concat([synth, orig], ignore_index=True)
    numbers = both.select_dtypes("number")
    return numbers, {name: pd.factorize(both[name])[0] for name in both if name not in numbers}


def univariate(synth: pd.DataFrame, orig: pd.DataFrame) -> float:
    scores = []
    for name in orig:
        if orig[name].dtype.kind in "if":
            a, b = synth[name].to_numpy(), orig[name].to_numpy()
            span = min(a.min(), b.min()), max(a.max(), b.max())
            p, q = (np.histogram(x, 20, span)[0] / len(x) for x in (a, b))
            distance = np.linalg.norm(np.sqrt(p) - np.sqrt(q)) / np.sqrt(2)
            ks = stats.ks_2samp(a, b, method="asymp").statistic
            scores.append((ks, distance, a.mean() / b.mean(), a.std() / b.std()))
        else:
            counts = synth[name].value_counts().align(orig[name].value_counts(), fill_value=0)
            scores.append((0, jensenshannon(*counts, base=2)))
    return max(score[0] for score in scores)


def marginals(synth: pd.DataFrame, orig: pd.DataFrame) -> float:
    numbers, codes = _split(synth, orig)
    for name, column in numbers.items():
        shares = orig[name].value_counts(normalize=True) if column.dtype.kind == "i" else None
        points = [] if shares is None else shares.index[shares >= 0.1]
        rest = orig[name][~orig[name].isin(points)]
        cuts = np.quantile(rest, np.linspace(0, 1, 11 - len(points))[1:-1], method="lower")
        codes[name] = sum(column.to_numpy() > cut for cut in cuts)
        for place, point in enumerate(points):
            codes[name][column.to_numpy() == point] = 10 - place
    columns = [(each.astype(np.int32), int(each.max()) + 1) for each in codes.values()]
    for way in (1, 2, 3):
        distances = []
        for (cells, size), *others in itertools.combinations(columns, way):
            for other, other_size in others:
                cells, size = cells * other_size + other, size * other_size
            p, q = (np.bincount(x, minlength=size) / len(x) for x in np.split(cells, [len(synth)]))
            distances.append(np.abs(p - q).sum() / 2)
    return float(np.mean(distances))


def multivariate(synth: pd.DataFrame, orig: pd.DataFrame) -> float:
    matrices, others = [], []
    for table in synth, orig:
        numbers = table.select_dtypes("number")
        values = numbers.to_numpy(float).T
        matrices.append(np.corrcoef(values))
        codes = [pd.factorize(table[name])[0] for name in table if name not in numbers]
        for a, b in itertools.combinations(codes, 2):
            counts = np.bincount(a * (b.max() + 1) + b, minlength=(a.max() + 1) * (b.max() + 1))
            others.append(stats.contingency.association(counts.reshape(a.max() + 1, -1)))
        for labels in codes:
            sizes = np.bincount(labels)
            others += [(np.bincount(labels, x) ** 2 / sizes).sum() for x in values]
    return float(np.linalg.norm(matrices[0] - matrices[1]) / np.linalg.norm(matrices[1]))


def _design(synth: pd.DataFrame, orig: pd.DataFrame) -> np.ndarray:
    numbers, codes = _split(synth, orig)
    scaled = scale(numbers.to_numpy(float))
    hot = [sparse.eye(each.max() + 1, format="csr")[each][:, 1:] for each in codes.values()]
    return np.hstack([scaled, sparse.hstack(hot).toarray()]) if hot else scaled


def _logistic(solver: str) -> LogisticRegression:
    # L-BFGS stops well short of the fit at its default tolerance.
    return LogisticRegression(C=np.inf, solver=solver, tol=1e-6, max_iter=1_000)


def propensity(
    synth: pd.DataFrame, orig: pd.DataFrame, solver: str, interactions: bool = False
) -> float:
    design = _design(synth, orig)
    if interactions:
        design = PolynomialFeatures(include_bias=False).fit_transform(design)
    is_synth = np.arange(len(design)) < len(synth)
    fitted = _logistic(solver).fit(design, is_synth).predict_proba(design)[:, 1]
    return float(np.mean((fitted - is_synth.mean()) ** 2))


def downstream(
    synth: pd.DataFrame, orig: pd.DataFrame, holdout: pd.DataFrame, target: str, solver: str
) -> float:
    real = pd.concat([orig, holdout])
    design = _design(synth.drop(columns=target), real.drop(columns=target))
    response = pd.concat([synth[target], real[target]])
    is_label = response.dtype.kind not in "if"
    response = pd.factorize(response)[0] if is_label else response.to_numpy()
    ends, errors = [len(synth), len(synth) + len(orig)], []
    *training, (x_test, y_test) = zip(np.split(design, ends), np.split(response, ends), strict=True)
    for x, y in training:
        if is_label:
            predicted = _logistic(solver).fit(x, y).predict_proba(x_test)[:, 1]
            roc_auc_score(y_test, predicted)
        else:
            predicted = Ridge(1e-9, solver="cholesky").fit(x, y).predict(x_test)
        errors.append(root_mean_squared_error(y_test, predicted))
    return errors[0]
