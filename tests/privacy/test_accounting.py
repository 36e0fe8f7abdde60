import itertools
import json
import math

import jax
import numpy as np
import opendp.prelude as dp
import pytest

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.privacy import (
    Cost,
    Neighbours,
    PrivacyReport,
    Spending,
    Step,
    calibrate,
    epsilon_for,
    rho_for,
    steps_of,
    total_cost,
)
from dpsynth_jax.privacy.ledger import new_synth_budget, spend_synth

dp.enable_features("contrib")
INTEGERS = dp.atom_domain(T=int), dp.absolute_distance(T=int)


def opendp_epsilon(delta, gaussian_rhos=(), laplace_epsilons=()):
    """What OpenDP charges for real mechanisms of these costs, composed in zCDP."""
    parts = [dp.m.make_gaussian(*INTEGERS, scale=(2 * rho) ** -0.5) for rho in gaussian_rhos]
    for epsilon in laplace_epsilons:
        parts.append(dp.c.make_pureDP_to_zCDP(dp.m.make_laplace(*INTEGERS, scale=1 / epsilon)))
    return dp.c.make_zCDP_to_approxDP(dp.c.make_composition(parts)).map(1).epsilon(delta)


@pytest.mark.parametrize("delta", [1e-12, 1e-6, 1e-3])
@pytest.mark.parametrize("epsilon", [0.01, 1, 30])
def test_conversions_match_opendp_and_err_toward_privacy(epsilon, delta):
    rho = float(total_cost(epsilon, delta).amount)
    theirs = opendp_epsilon(delta, [rho])
    assert epsilon * (1 - 1e-4) < theirs <= epsilon_for(rho, delta) * (1 + 1e-12) <= epsilon + 1e-9
    assert opendp_epsilon(delta, [rho * 1.001]) > epsilon


def test_calibrated_scales_cost_no_more_in_opendp(x64):
    one_count = Neighbours.ADD_REMOVE.histogram
    for pure, make in ((True, dp.m.make_laplace), (False, dp.m.make_gaussian)):
        scale = float(calibrate(one_count, Cost(0.3, pure)).scale)
        assert 0.3 - 1e-8 < make(*INTEGERS, scale=scale).map(1) <= 0.3


def test_traced_budgets_equal_plain_ones(x64):
    epsilons, deltas = np.array([0.1, 1, 10]), np.array([1e-9, 1e-6, 1e-3])
    traced = jax.jit(jax.vmap(total_cost))(epsilons, deltas).amount
    np.testing.assert_allclose(traced, list(map(rho_for, epsilons, deltas)), rtol=1e-11)


def test_float32_budgets_are_not_rounded_up(x64):
    delta = 2.0**-21
    assert rho_for(1, np.float32(delta)) == rho_for(1, delta)
    cost = jax.jit(lambda epsilon: total_cost(epsilon, 0, pure=True) * (1 / 3))(np.float32(1))
    assert 3 * float(cost.amount) <= 1


@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf, "1", True, [1.0], 1e-20])
def test_bad_budgets_are_refused(bad):
    with pytest.raises(InputError, match="epsilon"):
        total_cost(bad, 1e-6)
    with pytest.raises(InputError, match="rho"):
        total_cost(1, 1e-6, bad)


@pytest.mark.parametrize("bad", [0, 1, -0.1, math.nan, None])
def test_bad_deltas_are_refused(bad):
    with pytest.raises(InputError, match="delta"):
        total_cost(1, bad)


def test_the_report_adds_up_its_steps():
    pure = Spending(Cost(np.array([0.1, 0, 0.2]), True), np.array([20, np.inf, 10]), "Laplace")
    steps = steps_of({"counts": pure, "unused": Spending(Cost(0.0), np.inf, "Gaussian")})
    report = PrivacyReport.from_steps(steps, 1e-6, Neighbours.REPLACE, reproducible=False)
    assert (report.epsilon, report.delta, report.rho) == pytest.approx((0.3, 0, 0.045))
    assert [step.noise_scale for step in report.steps] == [(10, 20)]

    steps.append(Step("labels", "Gaussian", (5, 5), rho=0.02, delta=4e-7))
    report = PrivacyReport.from_steps(steps, 1e-6, Neighbours.REPLACE, reproducible=True)
    assert report.epsilon == pytest.approx(opendp_epsilon(6e-7, [0.02], [0.3]), rel=1e-5)
    assert report.delta == 1e-6
    assert PrivacyReport.from_dict(json.loads(json.dumps(report.to_dict()))) == report


def test_the_rdp_ledger_matches_opendp():
    budget, rhos, epsilons = new_synth_budget(10, 1e-5, "rdp"), [0.01, 0.05], [0.1, 0.05, 0.2]
    for rho in rhos:
        request = {"delta": 1e-6, "thresholding_delta": 5e-7, "neighbours": "replace"}
        with budget.charge(epsilon=None, rho=rho, **request):
            pass
    for epsilon in epsilons:
        spend_synth(budget, epsilon, 2e-6)
    left = 1e-5 - 2 * 5e-7 - 3 * 2e-6
    assert budget.epsilon_spent == pytest.approx(opendp_epsilon(left, rhos, epsilons), rel=1e-5)
    assert budget.delta_spent == 1e-5


def worst_case_delta(groups, epsilon):
    """The exact delta of the worst (epsilon, delta) steps: randomized response that may fail."""
    delta = 0.0
    for lies in itertools.product(*(range(count + 1) for count, _, _ in groups)):
        chance, loss = 1.0, 0.0
        for lied, (count, each, _) in zip(lies, groups, strict=True):
            chance *= (
                math.comb(count, lied) * math.exp(-each * lied) / (1 + math.exp(-each)) ** count
            )
            loss += each * (count - 2 * lied)
        delta += chance * max(0, -math.expm1(epsilon - loss))
    return 1 - (1 - delta) * math.prod((1 - failure) ** count for count, _, failure in groups)


@pytest.mark.parametrize(("accounting", "slack"), [("advanced", 1.35), ("rdp", 1.12)])
def test_ledgers_cover_the_worst_unequal_steps_and_little_more(accounting, slack):
    groups = [(100, 0.05, 1e-8), (30, 0.1, 0), (4, 0.2, 1e-6)]
    budget = new_synth_budget(10, 1e-5, accounting)
    for count, epsilon, delta in groups:
        for _ in range(count):
            spend_synth(budget, epsilon, delta)
    assert worst_case_delta(groups, budget.epsilon_spent) <= budget.delta_spent
    assert worst_case_delta(groups, budget.epsilon_spent / slack) > budget.delta_spent


def test_a_bare_step_is_not_taken_for_gaussian():
    budget = new_synth_budget(10, 1.5e-6, "rdp")
    spend_synth(budget, 1, 1e-6)
    with pytest.warns(ReleaseWarning, match="delta 2e-06 of 1.5e-06"):
        spend_synth(budget, 1, 1e-6)
    assert budget.epsilon_spent == 2


def test_a_float32_share_of_a_budget_is_refused():
    with pytest.raises(TypeError, match="float32"):
        total_cost(1, 1e-6) * np.float32(1 / 3)
