import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax import InputError, ReleaseWarning
from dpsynth_jax.synth.pate.teachers import POINTS


def test_it_keeps_dependence_among_three_columns(student, joint_error, independent_error):
    assert joint_error(student.synthetic_data) < 0.08
    assert independent_error > 0.5
    assert max(map(len, student.parents.values())) >= 2


def test_parents_are_drawn_before_their_children(student, people):
    order = list(student.parents)
    assert sorted(order) == sorted(people)
    for position, parents in enumerate(student.parents.values()):
        assert set(parents) <= set(order[:position])


def test_rows_keep_their_types_bounds_and_missing_share(student, people):
    rows = student.synthetic_data
    assert rows.shape == people.shape
    pd.testing.assert_series_equal(rows.dtypes, people.dtypes)
    assert rows["pay"].dropna().between(0, 1_000).all()
    assert rows["pay"].isna().mean() == pytest.approx(0.2, abs=0.02)


def test_error_falls_with_epsilon_and_the_report_sums_to_it(synthesize, joint_error):
    errors = []
    for epsilon in (0.1, 1, 10):
        result = synthesize(epsilon=epsilon)
        report = result.privacy_report
        assert epsilon * (1 - 1e-6) < report.epsilon <= epsilon
        assert sum(step.rho for step in report.steps) == pytest.approx(report.rho)
        errors.append(joint_error(result.synthetic_data))
    assert errors[0] > 1.2 * errors[1] > 1.2**2 * errors[2]


def test_the_votes_carry_the_noise_that_their_cost_buys(student):
    """A ballot's unused answers hold noise alone. About 4,000 of them fix its sd to 1%."""
    votes, step = student.model.votes, student.privacy_report.steps[-1]
    rhos = np.asarray(votes.cost.amount)[:, 0]
    assert rhos.sum() == pytest.approx(step.rho)
    sizes = np.asarray(student.model.ballots.shape).prod(axis=1)
    for tally, size, rho in zip(np.asarray(votes.value), sizes, rhos, strict=True):
        # One teacher's vote moves by sqrt(2). A histogram's 1 would be 29% less.
        assert tally[size:].std() / POINTS == pytest.approx(np.sqrt(2 / (2 * rho)), rel=0.05)


def test_a_number_of_teachers_is_honoured(synthesize, student, joint_error, independent_error):
    assert student.n_teachers == 8 * len(student.synthetic_data)
    result = synthesize(n_teachers=2_000)
    assert result.n_teachers == 2_000
    assert joint_error(result.synthetic_data) < independent_error / 2


def test_too_few_teachers_warn_and_leave_the_columns_intact(synthesize, people):
    with pytest.warns(ReleaseWarning, match="About 10 teachers .* Leave n_teachers as None"):
        rows = synthesize(n_teachers=10).synthetic_data
    assert rows["owns"].mean() == pytest.approx(people["owns"].mean(), abs=0.02)
    assert rows["pay"].mean() == pytest.approx(people["pay"].mean(), rel=0.03)


def test_a_saved_student_samples_the_same_rows_at_no_cost(student, tmp_path):
    student.save(tmp_path / "model.zip")
    loaded = dp.load(tmp_path / "model.zip")
    assert (loaded.mode, loaded.rho_per_record) == ("student", 0)
    assert (loaded.n_teachers, loaded.parents) == (student.n_teachers, student.parents)
    pd.testing.assert_frame_equal(loaded.synthetic_data, student.synthetic_data)
    pd.testing.assert_frame_equal(loaded.sample(9_000, key=1), student.sample(9_000, key=1))
    assert not loaded.sample(9_000, key=2).equals(loaded.sample(9_000, key=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_teachers": 0}, "n_teachers must be a whole number from 1"),
        ({"n_teachers": 2.5}, "n_teachers must be"),
        ({"n_teachers": 2**18 + 1}, "n_teachers must be"),
        ({"mode": "teacher"}, "mode must be"),
    ],
)
def test_bad_options_are_refused(synthesize, options, message):
    with pytest.raises(InputError, match=message):
        synthesize(**options)


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="PATE takes at most 256 columns, not 257"):
        dp.dp_pate_synth(pd.DataFrame(np.zeros((2, 257))).add_prefix("x"))
