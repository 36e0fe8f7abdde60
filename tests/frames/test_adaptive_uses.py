"""Rules, conditional sampling and intervals, on releases of one small table."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpsynth_jax as dp
from dpsynth_jax import Allow, Forbid, NotAbove
from dpsynth_jax.frames.result import Synthesis

N = 12_000
SCHEMA = {
    "age": {"type": "integer", "lower": 0, "upper": 90},
    "status": {"type": "categorical", "categories": ["single", "married", "widowed"]},
    "school": {"type": "categorical", "categories": ["none", "high", "college"]},
    "years": {"type": "integer", "lower": 0, "upper": 20},
    "pay": {"type": "real", "lower": 0, "upper": 1_000, "nullable": True},
    "saved": {"type": "real", "lower": 0, "upper": 1_000},
}
RULES = [
    Forbid({"age": slice(None, 17), "status": ["married", "widowed"]}),
    Allow(["school", "years"], [("none", 0), ("high", range(9, 13)), ("college", slice(13, None))]),
    NotAbove("saved", "pay"),
    NotAbove("years", "age"),
    Forbid({"school": "none", "status": "widowed", "pay": None}),
]


def people(seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(91, size=N)
    level = np.where(age < 20, 0, rng.choice(3, N, p=[0.2, 0.5, 0.3]))
    pay = (40 * (1 + level) * rng.lognormal(0, 0.4, N)).round(2)
    status = np.where(age < 18, 0, rng.choice(3, N, p=[0.4, 0.55, 0.05]))
    columns = {
        "age": age,
        "status": np.array(SCHEMA["status"]["categories"])[status],
        "school": np.array(SCHEMA["school"]["categories"])[level],
        "years": np.choose(level, [0, rng.integers(9, 13, N), rng.integers(13, 19, N)]),
        "pay": np.where((age < 16) & (status == 0), np.nan, pay),
        "saved": (pay * rng.beta(4, 1, N)).round(2),
    }
    return pd.DataFrame(columns)


def breaches(rows):
    allowed = (
        "(school == 'none' and years == 0) or (school == 'high' and 9 <= years <= 12)"
        " or (school == 'college' and years >= 13)"
    )
    tests = (
        *("age <= 17 and status != 'single'", f"not ({allowed})", "saved > pay", "years > age"),
        "school == 'none' and status == 'widowed' and pay != pay",
    )
    return [len(rows.query(test)) for test in tests]


REAL = people(0)
WORKLOAD = [dp.Marginal(("status", other), required=True) for other in ("school", "age")]


def synthesize(**options):
    return dp.dp_adaptive_synth(
        REAL, **{"schema": SCHEMA, "workload": WORKLOAD, "key": 0} | options
    )


@pytest.fixture(scope="module")
def result():
    return synthesize(rules=RULES)


@pytest.fixture(scope="module")
def unruled():
    return synthesize()


def test_no_row_breaks_a_rule_even_after_loading(result, unruled, tmp_path):
    result.save(tmp_path / "release")
    for rows in result.synthetic_data, dp.load(tmp_path / "release").sample(N, key=1):
        assert len(rows) == N
        assert breaches(rows) == [0] * 5
    assert min(breaches(unruled.synthetic_data)[:3]) > 0


def test_the_fit_knows_the_rules(result, unruled):
    def before_repair(release):
        return sum(breaches(Synthesis.sample(release, N, key=1))[:2])

    assert before_repair(result) < 0.5 * before_repair(unruled)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([Forbid({"age": slice(None, 50)}), Forbid({"age": slice(51, None)})], "can satisfy"),
        ([Forbid({"years": slice(0, 9)}), Allow(["age"], [[5]]), RULES[3]], "can satisfy"),
        ([Allow(["age", "years"], [])], "can satisfy"),
        # Three columns that must differ pairwise over two values: no single rule shows it.
        (
            [
                Allow([one, other], [(1, 2), (2, 1)])
                for one, other in (("age", "years"), ("years", "saved"), ("saved", "age"))
            ],
            "can satisfy",
        ),
        ([Forbid({"status": "maried"})], "not among the categories"),
        ([Forbid({"wage": 1})], "no column 'wage'"),
        ([NotAbove("age", "status")], "needs two numbers"),
        ([Allow(["age", "years"], [(1,)])], "needs an entry for each"),
        (["age <= years"], "A rule is"),
    ],
)
def test_bad_rules_are_refused_before_anything_is_spent(rules, cause):
    budget = dp.new_synth_budget(1, 1e-6)
    with pytest.raises(dp.InputError, match=cause):
        synthesize(rules=rules, budget=budget)
    assert not budget.steps


def test_conditional_rows_follow_the_models_own_conditional_law(result):
    everyone = result.sample(10 * N, key=1)
    filtered = everyone.query("30 <= age <= 60 and status in ('married', 'widowed')")
    given = {"age": slice(30, 60), "status": ["married", "widowed"]}
    rows = result.sample(N, key=2, given=given)
    assert rows["age"].between(30, 60).all()
    assert breaches(rows) == [0] * 5
    for name in "age", "years", "saved":
        assert stats.ks_2samp(rows[name], filtered[name]).pvalue > 1e-3
        assert stats.ks_2samp(rows[name], everyone[name]).pvalue < 1e-3


def test_a_condition_too_rare_for_rejection_is_met_within_the_rules(result):
    pay = float(result.synthetic_data["pay"].quantile(0.02, interpolation="nearest"))
    rows = result.sample(500, key=3, given={"pay": pay, "school": "college", "age": 25})
    assert (rows["pay"] == pay).all()
    assert breaches(rows) == [0] * 5
    assert rows["saved"].nunique() > 100
    assert result.sample(50, given={"pay": None})["pay"].isna().all()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"age": 200}, "probability zero"),
        ({"age": 30.5}, "probability zero"),
        ({"saved": None}, "probability zero"),
        ({"status": []}, "probability zero"),
        ({"age": 10, "status": "married"}, "probability zero: the rules"),
        ({"pay": slice(40, 50), "saved": slice(60, 70)}, "probability zero: the rules"),
        ({"status": "engaged"}, "not among the categories"),
        (pd.DataFrame({"age": [30, 200]}), "Row 1 has probability zero"),
        (pd.DataFrame({"age": [30, 10], "status": "married"}), "Row 1 cannot be completed"),
    ],
)
def test_an_impossible_condition_is_refused(result, given, cause):
    with pytest.raises(dp.InputError, match=cause):
        result.sample(2, given=given)


def test_partial_rows_keep_their_cells_and_index_and_inform_the_rest(result):
    truth = people(1)[:3_000].set_axis(np.arange(3_000) * 2)
    partial = truth[["school", "pay"]].assign(age=truth["age"].where(truth.index % 4 == 0))
    rows = result.sample(given=partial, key=4)
    pd.testing.assert_frame_equal(rows[list(partial)].where(partial.notna()), partial)
    pd.testing.assert_series_equal(rows.dtypes, REAL.dtypes)
    assert breaches(rows) == [0] * 5
    assert rows["years"].corr(truth["years"]) > 0.9


def limits(inference):
    return inference.conf_int().to_numpy().ravel()


def test_intervals_hold_the_tables_value_and_reflect_the_noise(result, tmp_path):
    married, college, high = {"status": "married"}, {"school": "college"}, {"school": "high"}
    shares = (REAL["status"] == "married").groupby(REAL["school"]).mean()
    odds = shares / (1 - shares)
    result.save(tmp_path / "release")
    loaded = dp.load(tmp_path / "release")
    for truth, question, options in [
        (REAL["age"].le(17).sum(), [{"age": slice(None, 17)}], {"units": "count"}),
        (REAL["pay"].isna().mean(), [{"pay": None}], {}),
        (
            (REAL["status"][REAL["age"] <= 37] == "married").mean(),
            [married, {"age": slice(37)}],
            {},
        ),
        (shares["college"], [married, college], {}),
        (shares["college"] - shares["high"], [married, college, high], {}),
        (odds["college"] / odds["high"], [married, college, high], {"contrast": "odds_ratio"}),
    ]:
        answer = loaded.infer(*question, target="table", key=0, **options)
        lower, upper = answer.conf_int(0.001).to_numpy().ravel()
        assert lower < truth < upper < lower + max(truth, 0.2)
    table, population = (result.infer(married, target=t, key=0) for t in ("table", "population"))
    assert np.ptp(limits(table)) < np.ptp(limits(population))


def test_an_unanswered_question_names_the_remedy(result):
    marginals = dp.dp_marginals_synth(REAL[["status", "school"]], schema=SCHEMA, key=0)
    with pytest.raises(dp.InputError, match=r"workload=\[Marginal\(\('status', 'school'\), requ"):
        marginals.infer({"status": "married"}, {"school": "high"})
    with pytest.raises(dp.InputError, match=r"'pay' is measured in bins \(bins start at"):
        result.infer({"pay": slice(None, 77.77)})


@pytest.mark.parametrize("neighbours", ["replace", "add_remove"])
def test_intervals_from_marginals_cover_and_naive_ones_do_not(neighbours):
    frame, covered = REAL[["status"]][:1_000], []
    truth = (frame["status"] == "married").mean()
    for seed in range(200):
        options = {"schema": SCHEMA, "key": seed, "neighbours": neighbours}
        release = dp.dp_marginals_synth(frame, 1_000, 0.05, **options)
        lower, upper = limits(release.infer({"status": "married"}, target="table", key=seed))
        naive = (release.synthetic_data["status"] == "married").mean()
        covered.append((lower <= truth <= upper, abs(naive - truth) < 1.96 * 0.5 / np.sqrt(1_000)))
    valid, naive = np.mean(covered, axis=0)
    assert valid > 0.91
    assert naive < 0.88
