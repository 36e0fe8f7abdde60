"""Both searches, the host's and the traced one, against brute force in float64."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import InputError, audit
from dpsynth_jax.audit import comparison, tree
from dpsynth_jax.audit.matching import ORIG, SYNTH
from dpsynth_jax.frames.audits import searching
from dpsynth_jax.frames.audits.auditor import Auditor
from dpsynth_jax.frames.pairing import pair


def brute_force(orig, among, k):
    squared = np.zeros((len(orig), len(orig if among is None else among)))
    for name, column in orig.items():
        ours = column.to_numpy()[:, None]
        theirs = (orig if among is None else among)[name].to_numpy()
        if column.dtype.kind == "f":
            term = ((ours - theirs) / ((column.max() - column.min()) or 1)) ** 2
        else:
            term = ours != theirs
        holes = pd.isna(ours), pd.isna(theirs)
        squared += np.where(holes[0] | holes[1], holes[0] != holes[1], term)
    if among is None:
        np.fill_diagonal(squared, np.inf)
    mantissa, exponent = np.frexp(squared)  # Distances that agree to 41 bits are tied.
    rows = np.argsort(
        np.ldexp(np.floor(mantissa * 2**41 + 0.5), exponent - 41), axis=1, kind="stable"
    )[:, :k]
    return np.sqrt(np.take_along_axis(squared, rows, 1)), rows


def assert_exact(found, orig, among, k):
    distances, rows = brute_force(orig, among, k)
    np.testing.assert_allclose(found.distances[: len(orig)], distances, rtol=1e-12, atol=0)
    np.testing.assert_array_equal(found.rows[: len(orig)], rows)


def table(seed, n, case="smooth"):
    """Every case has the same kinds of column, and so the same compiled search."""
    random = np.random.default_rng(seed)
    x, y, z = random.normal(size=(3, n))
    labels = random.integers(0, 4, n)
    if case == "ties":
        x, y, z = np.rint([x, y, z])
    elif case == "crowds":
        x, y, z, labels = 1.0 * (x > 1), 0 * y, 0 * z, labels // 3
    elif case == "below float32":
        x, y, z = np.sign([x, y, z]) + 1e9 + 1e-6 * random.random((3, n))
    elif case == "outlier":
        x[0], y[1] = 1e15, -1e15
    elif case == "far away":
        x, z = x + 1e4 * seed, z * 10**seed
    elif case == "names":
        labels = np.where(labels == 0, np.arange(n), np.arange(n) + n * (seed + 1))
    z[random.random(n) < 0.2] = np.nan
    words = pd.Series([f"w{label}" for label in labels]).mask(random.random(n) < 0.1)
    return pd.DataFrame({"label": words, "z": z, "x": x, "y": y})


CASES = ["smooth", "ties", "crowds", "below float32", "outlier", "far away", "names"]


@pytest.mark.parametrize("case", CASES)
def test_the_host_search_equals_brute_force(case):
    orig, synth = table(0, 1_100, case), table(1, 777, case)
    tables = Auditor(pair(synth, orig)).tables
    assert_exact(tables.search(ORIG, SYNTH, 5), orig, synth, 5)
    assert_exact(tables.search(ORIG, ORIG, 2), orig, None, 2)


def test_rows_ordered_block_by_block_are_all_found(monkeypatch):
    monkeypatch.setattr(tree, "CACHED_ROWS", 128)
    orig, synth = table(0, 600), table(1, 700)
    assert_exact(Auditor(pair(synth, orig)).tables.search(ORIG, SYNTH), orig, synth, 1)


def test_the_front_door_of_a_gpu_gives_the_same_rows(monkeypatch):
    monkeypatch.setattr(searching, "plan", lambda n_columns: (128, 8))
    orig, synth = table(0, 600, "ties"), table(1, 700, "ties")
    assert_exact(Auditor(pair(synth, orig)).tables.search(ORIG, SYNTH, 3), orig, synth, 3)


@pytest.mark.parametrize("columns", [["label"], ["z"]])
def test_a_single_column(columns):
    orig, synth = table(0, 200)[columns], table(1, 200)[columns]
    assert_exact(Auditor(pair(synth, orig)).tables.search(ORIG, SYNTH, 2), orig, synth, 2)


def test_a_wide_table_and_many_neighbours():
    values = np.random.default_rng(0).normal(size=(2, 200, 27))
    orig, synth = (pd.DataFrame(side).add_prefix("x") for side in values)
    assert_exact(Auditor(pair(synth, orig)).tables.search(ORIG, SYNTH, 7), orig, synth, 7)


def test_a_limit_hides_only_what_lies_beyond_it():
    orig, synth = table(0, 500), table(1, 500)
    exact = brute_force(orig, synth, 1)[0]
    found = Auditor(pair(synth, orig)).tables.search(ORIG, SYNTH, limit=np.median(exact))
    np.testing.assert_allclose(found.distances, np.where(exact <= np.median(exact), exact, np.inf))


def test_too_few_rows_leave_blanks():
    found = Auditor(pair(table(1, 2), table(0, 40))).tables.search(ORIG, SYNTH, 4)
    assert (np.sort(found.rows) == [-1, -1, 0, 1]).all()
    assert np.isinf(found.distances[:, 2:]).all()


@pytest.mark.parametrize("few_rows", [0, 4_096], ids=["tree", "no tree"])
def test_the_array_layer_equals_brute_force_under_jit_and_vmap(x64, monkeypatch, few_rows):
    monkeypatch.setattr(comparison, "FEW_ROWS", few_rows)
    orig = table(0, 300, "ties")
    synths = [table(1, 260, "ties"), table(2, 400), table(3, 90, "far away")]
    whole, real = pair(pd.concat(synths), orig).tables()
    part = np.repeat([0, 1, 2, 3], [*map(len, synths), len(whole.valid) - 750])

    def search(valid):
        return audit.nearest(real, dataclasses.replace(whole, valid=valid), k=3)

    found = jax.jit(jax.vmap(search))(part == np.arange(3)[:, None])
    for index, synth in enumerate(synths):
        rows = np.asarray(found.rows[index]) - (part < index).sum()
        one = dataclasses.replace(found, distances=found.distances[index], rows=rows)
        assert_exact(one, orig, synth, 3)
    assert np.isnan(found.distances[:, len(orig) :]).all()


def test_the_array_layer_names_bad_input(x64):
    synth, orig = pair(table(1, 9), table(0, 9)).tables()
    with pytest.raises(InputError, match="Unknown column 'w'"):
        audit.nearest(orig, synth, columns=["w"])
    with pytest.raises(InputError, match="k must be"):
        audit.nearest(orig, synth, k=0)
    with pytest.raises(InputError, match="same columns"):
        audit.membership(pair(table(1, 9), table(0, 9), columns="x").tables()[0], orig)
    with pytest.raises(InputError, match="cannot be one of the known"):
        audit.attribute(synth, orig, secret="x", known=["x", "y"])
