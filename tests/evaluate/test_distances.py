import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from dpsynth_jax.errors import InputError
from dpsynth_jax.evaluate import kolmogorov_smirnov, marginal_distances, total_variation

NUMERIC = ["smooth", "zeros", "few", "gappy"]


def make_table(seed, n, shift=0.0):
    random = np.random.default_rng(seed)
    smooth = random.normal(shift, 1, n)
    return pd.DataFrame(
        {
            "smooth": smooth,
            "zeros": np.where(smooth > 0.3, random.poisson(30, n), 0),
            "few": random.integers(0, 3 + int(shift > 0), n),
            "gappy": np.where(random.random(n) < 0.3, np.nan, (smooth * 4).round()),
            "label": random.choice(["a", "b", None, *(["new", "newer"] if shift else [])], n),
            "flag": smooth + random.normal(size=n) > 0,
            "identifier": [f"id{i}" for i in random.integers(0, 10 * n, n)],
        }
    )


def brute_force_namer(column):
    """A function from a cell to the name of its bin."""
    present = [cell for cell in column if not pd.isna(cell)]
    if column.name not in NUMERIC:
        labels = set(present)
        return lambda cell: "missing" if pd.isna(cell) else (cell if cell in labels else "other",)
    points = {cell for cell, count in Counter(present).items() if count >= len(column) / 10}
    rest, bins = sorted(cell for cell in present if cell not in points), 10 - len(points)
    cuts = [rest[(len(rest) - 1) * i // bins] for i in range(1, bins)] if rest else []

    def name(cell):
        if pd.isna(cell):
            return "missing"
        return ("point", cell) if cell in points else sum(cell > cut for cut in cuts)

    return name


def brute_force_tv(synth, orig, way):
    namers = {name: brute_force_namer(orig[name]) for name in orig}
    distances = []
    for names in itertools.combinations(orig, way):
        gap = Counter()
        for table, sign in ((orig, 1), (synth, -1)):
            for row in zip(*(map(namers[name], table[name]) for name in names), strict=True):
                gap[row] += sign / len(table)
        distances.append(sum(map(abs, gap.values())) / 2)
    return np.mean(distances)


@pytest.mark.parametrize("shift", [0.0, 0.7, -0.7])
def test_distances_equal_brute_force(shift):
    orig, synth = make_table(0, 402), make_table(1, 257, shift)
    expected = {f"tv{way}": brute_force_tv(synth, orig, way) for way in (1, 2, 3)}
    each_ks = [ks_2samp(synth[name].dropna(), orig[name].dropna()).statistic for name in NUMERIC]
    expected["ks"] = np.mean(each_ks)
    assert marginal_distances(synth, orig) == pytest.approx(expected, abs=1e-12)
    assert total_variation(synth, orig, 2) == pytest.approx(expected["tv2"])
    assert kolmogorov_smirnov(synth, orig) == pytest.approx(expected["ks"])


def test_order_and_storage_types_do_not_matter():
    orig = make_table(0, 300)
    synth = orig.iloc[::-1, ::-1].astype({"label": "category", "few": "Int8", "gappy": "Float64"})
    assert marginal_distances(synth, orig) == {"tv1": 0, "tv2": 0, "tv3": 0, "ks": 0}


def test_broken_dependence_shows_only_in_pairs():
    orig = pd.DataFrame({"a": list("xxyy"), "b": list("xxyy")})
    assert marginal_distances(orig.assign(b=list("yyxx")), orig) == {"tv1": 0, "tv2": 1}


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_are_compared_as_numbers(zone):
    days = pd.Series(pd.date_range("2020-01-01", periods=100, tz=zone))
    orig = pd.DataFrame({"day": days.reindex(range(101))})
    synth = pd.DataFrame({"day": (days + pd.Timedelta(days=25)).dt.as_unit("s")})
    assert kolmogorov_smirnov(synth, orig) == pytest.approx(0.25)


def test_a_column_that_came_back_missing_is_as_far_as_can_be():
    orig, synth = pd.DataFrame({"x": [1.0, 2.0]}), pd.DataFrame({"x": [None, None]})
    assert marginal_distances(synth, orig) == {"tv1": 1, "ks": 1}
    assert marginal_distances(synth, synth.astype(float)) == {"tv1": 0, "ks": 0}


@pytest.mark.parametrize(
    ("change", "way", "cause"),
    [
        (lambda table: table.drop(columns="few"), 1, "lacks the column 'few'"),
        (lambda table: table.iloc[:0], 1, "with rows"),
        (lambda table: table.astype({"few": str}), 1, "'few' holds numbers"),
        (lambda table: table, 8, "from 1 to 7"),
    ],
)
def test_bad_input_names_its_cause(change, way, cause):
    orig = make_table(0, 20)
    with pytest.raises(InputError, match=cause):
        total_variation(change(orig), orig, way)
