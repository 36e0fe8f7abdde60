"""The warning of noise is true: it follows the measured error, and its advice works."""

import re

import numpy as np
import pandas as pd
import pytest

from dpsynth_jax.datasets import adult_sample, adult_schema
from tests.ordinary.tables import N, mean_error, released


def outcome(frame, **options):
    """The measured error, and the warning's advice by unit, if it came."""
    result, messages = released(frame, **options)
    warning = "".join(message for message in messages if "swamps" in message)
    advice = {unit: float(n) for unit, n in re.findall(r"(epsilon|rho) ([\d.]*\d)", warning)}
    if rows := re.search(r"([\d,]+) rows", warning):
        advice["rows"] = int(rows[1].replace(",", ""))
    return mean_error(frame, result.synthetic_data), advice


@pytest.mark.parametrize("key", range(3))
def test_it_is_silent_on_the_manuals_sample_and_speaks_where_the_error_is_large(key):
    usable = outcome(adult_sample(), schema=adult_schema(), key=key)
    swamped = outcome(adult_sample(), schema=adult_schema(), key=key, epsilon=0.25)
    assert usable[0] < 0.15 < 0.25 < swamped[0]
    assert (set(usable[1]), set(swamped[1])) == (set(), {"epsilon", "rows"})


@pytest.mark.parametrize(("unit", "budget"), [("epsilon", 0.5), ("epsilon", 1), ("rho", 0.01)])
@pytest.mark.parametrize("key", range(3))
def test_the_budget_and_the_row_count_that_it_names_would_do(unit, budget, key):
    options = {"schema": adult_schema(), "key": key}
    _, advice = outcome(adult_sample(100), **options, **{unit: budget})
    for rows, amount in (100, advice[unit]), (advice["rows"], budget):
        error, further_advice = outcome(adult_sample(rows), **options, **{unit: amount})
        assert (error < 0.2, further_advice) == (True, {})


@pytest.mark.parametrize("neighbours", ["replace", "add_remove"])
def test_they_would_do_for_labels_that_were_lost(neighbours):
    def labels(rows):
        return pd.DataFrame({"x": np.resize(list("abcd"), rows)})

    lost, advice = outcome(labels(60), epsilon=0.5, neighbours=neighbours)
    assert lost == 1
    for rows, epsilon in (60, advice["epsilon"]), (advice["rows"], 0.5):
        error, further_advice = outcome(labels(rows), epsilon=epsilon, neighbours=neighbours)
        assert (error < 0.15, further_advice) == (True, {})


def test_unused_declared_labels_raise_no_alarm_but_used_ones_do():
    schema = {"x": {"type": "categorical", "categories": list(range(1_000))}}
    sparse, dense = (
        outcome(
            pd.DataFrame({"x": pd.Categorical(np.arange(N) % used)}), schema=schema, epsilon=0.1
        )
        for used in (3, 1_000)
    )
    assert sparse[0] < 0.05 < 0.3 < dense[0]
    assert (bool(sparse[1]), bool(dense[1])) == (False, True)


def test_a_short_table_keeps_its_commonest_label_under_pure_epsilon():
    """At an eighth of epsilon 1, as for each column of the manual's sample."""
    frame = adult_sample()[["income"]].set_axis(["x"], axis=1)
    kept = [released(frame, epsilon=1 / 8, key=key)[0].schema["x"].categories for key in range(10)]
    assert kept.count(("<=50K",)) >= 9
