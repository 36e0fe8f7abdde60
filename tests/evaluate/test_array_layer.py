"""The compiled metrics give the front door's figures, under `jit` and `vmap`."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpsynth_jax as dp
from dpsynth_jax import evaluate
from dpsynth_jax.evaluate import rows, terms
from dpsynth_jax.frames.utility import scoring

COLUMNS = ["height", "gain", "region"]
SCHEMA = dp.Schema(
    {
        "height": {"type": "real", "lower": 0, "upper": 300, "nullable": True},
        "gain": {"type": "real", "lower": 0, "upper": 1e5, "nullable": True},
        "region": {"type": "categorical", "categories": list("ensw"), "nullable": True},
    }
)
METRICS = {
    "univariate": (
        lambda *t: evaluate.univariate(*t[:2]).hellinger,
        lambda *t: dp.evaluate_univariate(*t[:2])["hellinger"],
    ),
    "marginals": (
        lambda *t: jnp.stack([*vars(evaluate.total_variation(*t[:2], [2])[2]).values()][1:], 1),
        lambda *t: dp.evaluate_marginals(*t[:2], 2).each[["distance", "floor", "chance"]],
    ),
    "multivariate": (
        lambda *t: evaluate.multivariate(*t[:2]).association_synth,
        lambda *t: dp.evaluate_multivariate(*t[:2]).association_synth,
    ),
    "interactions": (
        lambda *t: evaluate.propensity(*t[:2], interactions=True).null_ratio,
        lambda *t: dp.evaluate_propensity(*t[:2], interactions=True).null_ratio,
    ),
    "regression": (
        lambda *t: evaluate.downstream(*t, "height").utility_ratio,
        lambda *t: dp.evaluate_downstream(*t[:2], "height", holdout=t[2]).utility_ratio,
    ),
    "classification": (
        lambda *t: evaluate.downstream(*t, "region").AUC_synthetic_training,
        lambda *t: dp.evaluate_downstream(*t[:2], "region", holdout=t[2]).AUC_synthetic_training,
    ),
}


@pytest.mark.parametrize("name", METRICS)
def test_a_batch_of_tables_scores_as_each_does_at_the_front_door(x64, people, monkeypatch, name):
    # Chunks that do not divide the rows, and more labels than a model may have.
    monkeypatch.setattr(rows, "DEVICE_CHUNK_CELLS", 3_000)
    monkeypatch.setattr(terms, "MAX_LABELS", 3)
    *synths, orig, test = (people(1000 - 70 * k, k, missing=0.1)[COLUMNS] for k in range(4))
    batch = jax.tree.map(lambda *each: jnp.stack(each), *map(SCHEMA.encode, synths))
    compiled, front_door = METRICS[name]
    real = SCHEMA.encode(orig), SCHEMA.encode(test)
    scores = jax.jit(jax.vmap(lambda synth: compiled(synth, *real)))(batch)
    expected = [np.asarray(front_door(synth, orig, test)) for synth in synths]
    np.testing.assert_allclose(scores, expected, rtol=1e-6)


def test_the_accelerator_path_agrees_and_compiles_once_for_a_size_bucket(people, monkeypatch):
    synth, orig = people(900, 0, missing=0.1), people(800, 1)
    expected = dp.evaluate_univariate(synth[:700], orig)
    monkeypatch.setattr(scoring, "_on_accelerator", lambda sides: True)
    dp.evaluate_univariate(synth, orig)
    with jax.no_tracing():
        scores = dp.evaluate_univariate(synth[:700], orig)
    np.testing.assert_allclose(scores.select_dtypes("number"), expected.select_dtypes("number"))


def test_the_front_door_compiles_nothing_on_a_cpu(people):
    with jax.no_tracing():
        utility = dp.evaluate_utility(people(77, 0), people(99, 1), target_var="smoker")
    assert utility.propensity.c == 77 / 176


def test_tables_of_two_schemas_are_refused(x64, people):
    table = SCHEMA.encode(people(10, 0)[COLUMNS])
    other = dataclasses.replace(table, domain=SCHEMA.encode(people(10, 0)[COLUMNS[::-1]]).domain)
    with pytest.raises(dp.InputError, match="one schema"):
        evaluate.univariate(table, other)
