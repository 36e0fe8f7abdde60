"""Faults of the kinds that published audits found, each planted in the product and then caught.

The same checks pass on the same tables without the faults, in `test_replay.py`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpsynth_jax.privacy import curator, noise, release
from dpsynth_jax.synth.pate import model as pate
from dpsynth_jax.table.discovery import learn
from tests.guarantee import checks, tables
from tests.guarantee.replay import pairs, replay

DECLARED = {"schema": tables.TINY, "epsilon": 1}


def first(family, count):
    return dict(list(family.items())[:count])


def test_half_the_noise_breaks_its_law(monkeypatch):
    sample = noise._sample
    monkeypatch.setattr(noise, "_sample", lambda key, scale, *rest: sample(key, scale / 2, *rest))
    runs = replay(first(tables.every_tiny_row(), 2), "half noise", method="marginals", **DECLARED)
    with pytest.raises(AssertionError, match="breaks its law"):
        checks.check_laws(runs)


def test_bounds_read_off_the_data_show_in_the_release(monkeypatch):
    learn_bounds = learn._learn_bounds

    def with_true_maximum(table, *terms):
        learned = learn_bounds(table, *terms)
        return learned | {"pay": learned["pay"].replace(upper=float(np.nanmax(table.values[0])))}

    monkeypatch.setattr(learn, "_learn_bounds", with_true_maximum)
    family = first(tables.objects(), 1)
    family["rich"] = family["usual"].assign(pay=[*family["usual"]["pay"][:-1], 250.5])
    with pytest.raises(AssertionError, match="'rich' shows in"):
        checks.check_outputs(replay(family, method="marginals", epsilon=8))


def test_a_reused_key_is_seen(monkeypatch):
    subkey = curator.subkey
    monkeypatch.setattr(curator, "subkey", lambda key, purpose: subkey(key, "0"))
    with pytest.raises(AssertionError, match="key is reused"):
        checks.check_keys(replay(first(tables.objects(), 1), method="marginals", epsilon=8))


@pytest.fixture(scope="module")
def faulty_pate():
    """Two faults share one compilation. The first changes no statistic, and the second no noise."""
    fit_teachers = pate.fit_teachers

    def overlapping(*terms):
        """The next teacher learns each row too."""
        real = fit_teachers(*terms)
        shift = real.n_remembered
        again = jax.tree.map(lambda rows: jnp.roll(rows, shift, axis=-1), real[:3])
        is_copy = jnp.arange(len(real.owner)) >= shift
        bins, owner, points = (jnp.where(is_copy, b, a) for a, b in zip(real, again, strict=False))
        return real._make([bins, owner + is_copy, points, 2 * shift])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(release, "_gumbel", lambda key, shape: jnp.zeros(shape))
        patch.setattr(pate, "fit_teachers", overlapping)
        return replay(first(tables.every_tiny_row(), 8), "faulty", method="pate", **DECLARED)


def test_a_selection_on_unnoised_scores_breaks_its_law(faulty_pate):
    with pytest.raises(AssertionError, match=r"pate\.choice breaks its law"):
        checks.check_laws(faulty_pate)


def test_overlapping_teachers_pass_the_sensitivity(faulty_pate):
    with pytest.raises(AssertionError, match=r"pate\.model moves 2 sensitivities"):
        checks.check_sensitivities(pairs(faulty_pate))


def test_a_step_left_out_of_the_report_is_missed_in_the_accounts(monkeypatch):
    steps = curator.Curator.steps.fget
    monkeypatch.setattr(curator.Curator, "steps", property(lambda self: steps(self)[1:]))
    (run,) = replay(first(tables.objects(), 1), method="marginals", epsilon=8)
    with pytest.raises(AssertionError, match="the report leaves out"):
        checks.check_accounts(run, epsilon=8)
