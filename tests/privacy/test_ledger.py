import math

import pytest

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.privacy import Neighbours, PrivacyReport, Step, rho_for
from dpsynth_jax.privacy.ledger import check_synth_budget, new_synth_budget, spend_synth

pytestmark = pytest.mark.filterwarnings("error")
each_accounting = pytest.mark.parametrize("accounting", ["basic", "advanced", "rdp"])
REQUEST = {"epsilon": 1, "delta": 1e-6, "neighbours": "replace", "description": "first release"}


def test_spending_updates_the_ledger(capsys):
    budget = new_synth_budget(2, 1e-5)
    assert spend_synth(spend_synth(budget, 0.2, 1e-6, "means"), 0.3) is budget
    assert (budget.epsilon_spent, budget.delta_spent) == (0.5, 1e-6)
    assert [step.description for step in budget.steps] == ["means", ""]
    status = check_synth_budget(budget)
    assert (status.remaining_epsilon, status.spent_epsilon, status.fraction_used) == (
        1.5,
        0.5,
        0.25,
    )
    assert "epsilon 0.5 of 2" in capsys.readouterr().out


@each_accounting
def test_with_delta_0_every_accounting_is_the_plain_sum(accounting):
    budget = new_synth_budget(30, 0, accounting)
    for _ in range(300):
        spend_synth(budget, 0.1)
    assert (budget.epsilon_spent, budget.delta_spent) == (pytest.approx(30), 0)


@each_accounting
def test_no_accounting_passes_the_plain_sum(accounting):
    budget = new_synth_budget(0.3, 1e-6, accounting)
    for _ in range(3):
        spend_synth(budget, 0.1)
    assert (budget.epsilon_spent, budget.delta_spent) == (pytest.approx(0.3), 0)


@pytest.mark.parametrize(("step", "total"), [((1.5, 0), "epsilon"), ((0.1, 1e-5), "delta")])
def test_passing_either_total_warns_and_is_recorded(step, total):
    budget = new_synth_budget(1, 1e-6)
    with pytest.warns(ReleaseWarning, match=f"exceeded: {total}"):
        spend_synth(budget, *step)
    assert (budget.epsilon_spent, budget.delta_spent) == step
    assert check_synth_budget(budget).remaining_epsilon == max(0, 1 - step[0])


@each_accounting
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"epsilon": 1.1}, "overspend.*epsilon"),
        ({"epsilon": None, "rho": 0.5}, "overspend.*epsilon"),
        ({"delta": 2e-6}, "overspend.*delta"),
        ({"neighbours": "add_remove"}, "neighbouring relation"),
        ({"unit": "household"}, "privacy unit"),
        ({"epsilon": math.nan}, "epsilon must"),
        ({"thresholding_delta": 1e-5}, "between 0 and delta"),
    ],
)
def test_a_refused_step_never_runs_and_costs_nothing(accounting, change, cause):
    budget = new_synth_budget(2, 2e-6, accounting)
    with budget.charge(**REQUEST):
        pass
    budget.check(**REQUEST)
    with pytest.raises(InputError, match=cause):
        budget.check(**REQUEST | change)
    with pytest.raises(InputError, match=cause), budget.charge(**REQUEST | change):
        pytest.fail("The release ran.")
    assert len(budget.steps) == 1


def test_a_failed_release_stays_charged():
    budget = new_synth_budget(1, 1e-6)
    with pytest.raises(MemoryError), budget.charge(**REQUEST):
        raise MemoryError
    assert (budget.epsilon_spent, budget.delta_spent) == (1, 1e-6)


def test_settling_lowers_its_own_entry_to_what_was_spent():
    budget = new_synth_budget(2, 1e-6)
    steps = [Step("counts", "Laplace", (5, 5), rho=0.08, epsilon=0.4)]
    with budget.charge(**REQUEST) as charge:
        spend_synth(budget, 0.1)
        charge.settle(PrivacyReport.from_steps(steps, 1e-6, Neighbours.REPLACE, False))
    assert (budget.epsilon_spent, budget.delta_spent) == (0.5, 0)
    assert budget.steps[0].rho == pytest.approx(0.08)
    assert budget.steps[0].description == "first release"


def test_gaussian_releases_share_one_delta_under_rdp():
    budget = new_synth_budget(2.2, 1e-6, "rdp")
    request = REQUEST | {"rho": rho_for(1, 1e-6)}
    for _ in range(4):
        with budget.charge(**request):
            pass
    with pytest.raises(InputError, match="overspend"):
        budget.check(**request)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: new_synth_budget(0), "epsilon"),
        (lambda: new_synth_budget(1, 1), "delta"),
        (lambda: new_synth_budget(1, 0, "moments"), "accounting"),
        (lambda: spend_synth(new_synth_budget(1), -0.5), "epsilon"),
        (lambda: spend_synth(new_synth_budget(1), 0.5, -1e-6), "delta"),
        (lambda: check_synth_budget(1.0), "new_synth_budget"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
