"""The samplers beside OpenDP's, and the accountant beside Google's dp-accounting."""

import math

import dp_accounting
import jax
import numpy as np
import opendp.prelude as opendp
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.pld.common import DifferentialPrivacyParameters
from scipy.stats import chi2_contingency

from dpsynth_jax.privacy import (
    Cost,
    DiscreteGaussian,
    DiscreteLaplace,
    Neighbours,
    calibrate,
    epsilon_for,
    select,
    total_cost,
)
from dpsynth_jax.privacy.gaussian_scale import CALIBRATIONS
from dpsynth_jax.privacy.ledger import new_synth_budget, spend_synth
from tests.privacy.laws import REJECT

opendp.enable_features("contrib")
pytestmark = pytest.mark.usefixtures("x64")
DRAWS, WRONG = 20_000, 1.25


@jax.jit
def draw(law, key):
    return law.sample(key, (DRAWS,))


def same_law(ours, theirs):
    """OpenDP takes no seed, so a true match is allowed to fail only once in 1e9 runs."""
    pooled = np.concatenate([ours, theirs])
    edges = np.unique(np.quantile(pooled, np.linspace(0.002, 0.998, 40), method="lower"))
    cells = [np.searchsorted(edges, draws) for draws in (ours, theirs)]
    counts = np.array([np.bincount(each, minlength=len(edges) + 1) for each in cells])
    return chi2_contingency(counts[:, counts.any(axis=0)]).pvalue > REJECT


@pytest.mark.parametrize("scale", [0.7, 3.0, 1e5])
@pytest.mark.parametrize(
    ("law", "make", "distance"),
    [
        (DiscreteLaplace, opendp.m.make_laplace, opendp.l1_distance),
        (DiscreteGaussian, opendp.m.make_gaussian, opendp.l2_distance),
    ],
    ids=["laplace", "gaussian"],
)
def test_noise_has_the_law_of_opendps(law, make, distance, scale, chacha_key):
    integers = opendp.vector_domain(opendp.atom_domain(T=int))
    theirs = make(integers, distance(T=int), scale=scale)([0] * DRAWS)
    assert same_law(draw(law(scale), chacha_key), theirs)
    assert not same_law(draw(law(scale * WRONG), chacha_key), theirs)


def test_selection_has_the_law_and_the_cost_of_opendps(chacha_key):
    scores, cost = np.array([0.0, 3.0, 5.0]), Cost(1 / 8)
    choose = jax.jit(jax.vmap(lambda k, c: select(k, scores[:, None], 1.0, c, 1), (0, None)))
    keys = jax.random.split(chacha_key, DRAWS)
    ours, _, spending = choose(keys, cost)
    floats = opendp.vector_domain(opendp.atom_domain(T=float, nan=False))
    noisy_max = opendp.m.make_noisy_max(
        floats,
        opendp.linf_distance(T=float),
        opendp.zero_concentrated_divergence(),
        scale=float(spending.scale[0]),
    )
    assert cost.amount * (1 - 1e-6) < noisy_max.map(1.0) <= cost.amount
    theirs = [noisy_max(scores.tolist()) for _ in range(1_500)]
    assert same_law(ours[:, 0], theirs)
    assert not same_law(choose(keys, cost * 4)[0][:, 0], theirs)


@pytest.mark.parametrize("delta", [1e-10, 1e-6, 1e-3])
@pytest.mark.parametrize("rho", [1e-4, 0.02, 5])
def test_the_conversion_is_that_of_googles_renyi_accountant(rho, delta):
    theirs = dp_accounting.rdp.RdpAccountant(1 + np.geomspace(0.02, 1e4, 2_000))
    theirs.compose(dp_accounting.GaussianDpEvent((2 * rho) ** -0.5))
    assert epsilon_for(rho, delta) == pytest.approx(theirs.get_epsilon(delta), rel=1e-4)


@pytest.mark.parametrize("epsilon", [0.3, 1, 8])
def test_a_release_of_discrete_gaussians_is_within_its_budget_by_its_exact_loss(epsilon):
    """Three histograms, in each of which a replaced row moves two cells by 1."""
    total = total_cost(epsilon, 1e-6)
    loss = pld.identity(value_discretization_interval=1e-3)
    for share in (0.2, 0.3, 0.5):
        sd = float(calibrate(Neighbours.REPLACE.histogram, total * share).scale)
        cell = pld.from_discrete_gaussian_mechanism(sd, value_discretization_interval=1e-3)
        loss = loss.compose(cell).compose(cell)
    assert 0.88 * epsilon < loss.get_epsilon_for_delta(1e-6) <= epsilon


@pytest.mark.parametrize(("accounting", "slack"), [("advanced", 1.35), ("rdp", 1.15)])
def test_a_ledger_covers_the_exact_loss_of_its_worst_steps(accounting, slack):
    budget, loss = new_synth_budget(20, 1e-5, accounting), pld.identity()
    for count, epsilon, delta in [(60, 0.05, 1e-8), (40, 0.1, 0)]:
        step = pld.from_privacy_parameters(DifferentialPrivacyParameters(epsilon, delta))
        loss = loss.compose(step.self_compose(count))
        for _ in range(count):
            spend_synth(budget, epsilon, delta)
    exact = loss.get_epsilon_for_delta(budget.delta_spent)
    assert exact <= budget.epsilon_spent < slack * exact


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-9), (1, 1e-6), (12, 1e-3)])
def test_the_tight_gaussian_sd_is_googles(epsilon, delta):
    theirs = dp_accounting.get_sigma_gaussian(epsilon, delta)
    assert math.isclose(CALIBRATIONS["tight"](epsilon, delta), theirs, rel_tol=1e-6)
