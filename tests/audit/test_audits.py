import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import confint_proportions_2indep

import dpsynth_jax as dp
from dpsynth_jax.audit import guessing
from dpsynth_jax.audit.rates import contrast
from dpsynth_jax.frames.audits.hosted import Hosted
from dpsynth_jax.frames.pairing import pair

N = 8_000


def people(seed, n=N, steps=None):
    """With `steps` to a standard deviation, the numbers are coarse and many rows are equal."""
    random = np.random.default_rng(seed)
    x, y, z = random.normal(size=(3, n))
    numbers = np.array([x, y + x, z + y])
    numbers = np.rint(numbers * steps) if steps else numbers
    return pd.DataFrame(dict(zip("xyz", numbers, strict=True)) | {"ill": x + z > 0})


ORIG, FRESH, HOLDOUT = people(0), people(1), people(2)
controls = pytest.mark.parametrize("holdout", [None, HOLDOUT], ids=["no holdout", "holdout"])


def jittered(table):
    noise = np.random.default_rng(9).normal(0, 1e-3, (len(table), 3))
    return table.assign(**(table[[*"xyz"]] + noise))


@controls
def test_a_copy_is_found_by_every_audit(holdout):
    risk = dp.audit_risk(ORIG.sample(frac=1, random_state=0), ORIG, holdout=holdout)
    assert risk.membership.risk_score == risk.linkage.linkage_rate == 1
    assert risk.exact_copies.copy_rate == risk.singling_out.singling_out_rate == 1
    assert risk.membership.auc == (None if holdout is None else 1)
    assert all(audit.found for audit in risk.audits.values())


@controls
@pytest.mark.parametrize("size", [N // 10, N, 3 * N])
def test_a_fresh_sample_of_any_size_matches_its_control(size, holdout):
    risk = dp.audit_risk(people(1, size), ORIG, holdout=holdout)
    assert risk.membership.risk_score == pytest.approx(0.05, abs=0.015)
    assert risk.linkage.linkage_rate == pytest.approx(0.05, abs=0.015)
    assert holdout is None or risk.membership.auc == pytest.approx(0.5, abs=0.02)
    assert not risk.found


def test_rows_near_to_very_many_widen_the_interval_of_a_guess():
    """Each row has a neighbour of its own, but all share the other four and their luck."""
    rows = np.vstack([np.arange(4, 1_004), np.arange(4).repeat(1_000).reshape(4, -1)])
    rows[1:, 500:] += 2_000
    lucky, mixed = np.arange(1_000) < 500, np.arange(1_000) % 2 == 0
    assert guessing._worth(rows, lucky, 2_004) < 3
    assert guessing._worth(rows, mixed, 2_004) == pytest.approx(1_000)


@controls
def test_one_percent_of_jittered_rows_are_found(holdout):
    synth = pd.concat([jittered(ORIG[: N // 100]), FRESH[N // 100 :]])
    risk = dp.audit_risk(synth, ORIG, holdout=holdout)
    excess = risk.membership.strict.excess
    assert risk.membership.found
    assert 0.005 < excess.lower < 0.01 < excess.upper
    assert set(range(N // 100)) <= set(risk.linkage.linked_records)
    assert not risk.exact_copies.found


@controls
def test_near_copies_are_found_among_many_chance_twins(holdout):
    orig, fresh, other = (people(seed, steps=30) for seed in range(3))
    holdout = None if holdout is None else other
    synth = pd.concat([jittered(orig[: N // 100]), fresh[N // 100 :]])
    assert dp.audit_exact_copies(fresh, orig).copy_rate > 0.003
    assert dp.audit_membership_risk(synth, orig, holdout=holdout).strict.excess.lower > 0.005
    assert not dp.audit_membership_risk(fresh, orig, holdout=holdout).strict.found


@pytest.mark.parametrize("with_holdout", [False, True])
def test_chance_twins_are_no_disclosure_but_copies_among_them_are(with_holdout):
    orig, fresh, holdout = (people(seed, steps=4) for seed in range(3))
    holdout = holdout if with_holdout else None
    risk = dp.audit_risk(fresh, orig, holdout=holdout)
    assert risk.exact_copies.copy_rate > 0.3
    assert risk.membership.risk_score == pytest.approx(0.05, abs=0.015)
    assert not risk.found
    for synth in orig, jittered(orig):
        risk = dp.audit_risk(synth, orig, holdout=holdout)
        assert min(risk.membership.risk_score, risk.linkage.linkage_rate) >= 0.95
        assert risk.linkage.threshold > 0
        assert risk.linkage.unique_share == (~orig.duplicated(keep=False)).mean()


def test_false_alarms_are_rare_and_intervals_cover():
    risks = [dp.audit_risk(people(2 * s, 500, 8), people(2 * s + 1, 500, 8)) for s in range(60)]
    assert sum(risk.found for risk in risks) <= 2
    for name in risks[0].audits:
        excesses = [risk.audits[name].contrast.excess for risk in risks]
        assert np.mean([e.lower <= 0 <= e.upper for e in excesses]) >= 0.88
    assert np.mean([r.linkage.contrast.excess.upper < 0.1 for r in risks]) >= 0.88


def test_the_figures_equal_their_definitions():
    synth, orig, holdout = (table[:400].astype(float) for table in (FRESH, ORIG, HOLDOUT))
    s, o, h = (t / (orig.max() - orig.min()) for t in (synth, orig, holdout))
    members, outsiders = cdist(o, s).min(1), cdist(h, s).min(1)
    synth, orig, holdout = (t.astype({"ill": bool}) for t in (synth, orig, holdout))
    risk = dp.audit_risk(synth, orig, holdout=holdout, epsilon=1, delta=1e-3, sensitive_var="z")
    membership, linkage, attribute = risk.membership, risk.linkage, risk.attribute
    assert membership.mean_min_distance == pytest.approx(members.mean(), rel=1e-12)
    scores = -np.concatenate([members, outsiders])
    assert membership.auc == pytest.approx(roc_auc_score(np.repeat([1, 0], 400), scores))
    assert [*membership.high_risk_records] == [*np.flatnonzero(members < np.sort(outsiders)[19])]
    assert membership.tpr == (members < outsiders.min()).mean()
    assert membership.tpr_ceiling == pytest.approx(np.e * membership.fpr + 1e-3)
    assert linkage.threshold == pytest.approx(np.sort(np.sort(cdist(o, o))[:, 1])[19])
    assert [*linkage.linked_records] == [*np.flatnonzero(members < linkage.threshold)]
    assert linkage.contrast.control.value == pytest.approx((outsiders < linkage.threshold).mean())
    rows = cdist(o.drop(columns="z"), s.drop(columns="z")).argsort()[:, :5]
    errors = abs(synth.z.to_numpy()[rows].mean(1) - orig.z) / orig.z.std()
    assert attribute.mean_disclosure_error == pytest.approx(errors.mean())
    assert attribute.high_risk_rate == (errors <= 0.1).mean()


def test_a_vote_counts_only_a_large_majority_as_disclosure():
    synth = pd.DataFrame({"x": np.repeat([0.0, 1, 2], 5), "s": [*"aaaab", *"aaabb", *"bbbbb"]})
    found = dp.audit_attribute_disclosure(synth, pd.DataFrame({"x": [0.0, 1, 2], "s": [*"aac"]}))
    assert found.mean_disclosure_error == pytest.approx(1 / 3)
    assert [*found.high_risk_records] == [0]


def test_leaked_values_single_out_rows_that_are_not_copies():
    synth = FRESH.assign(x=ORIG.x[::-1].to_numpy())
    found = dp.audit_singling_out(synth, ORIG)
    assert found.found
    assert [*found.each["columns"][found.each.rate > 0][:1]] == [("x",)]
    assert not dp.audit_singling_out(synth, ORIG, ["x", "y"]).found
    assert dp.audit_exact_copies(synth, ORIG).copy_rate == 0


def test_exact_copies_are_listed_by_position():
    orig = ORIG[:50].assign(x=lambda t: t.x.mask(t.index == 3, 0.0)).set_axis(range(100, 150))
    synth = pd.concat([FRESH[:7], orig.iloc[[3, 3, 41]].replace(0.0, -0.0)])
    found = dp.audit_exact_copies(synth, orig)
    assert [*found.copied_records] == [3, 41]
    assert (found.copy_rate, found.synthetic_share) == (2 / 50, 3 / 10)


def test_the_limited_search_of_linkage_changes_nothing(monkeypatch):
    quick = dp.audit_linkage_risk(FRESH, ORIG, 0.2)
    monkeypatch.setattr(Hosted, "ample_limit", lambda *_: np.inf)
    assert quick.to_dict() == dp.audit_linkage_risk(FRESH, ORIG, 0.2).to_dict()


def test_a_sample_is_audited_against_all_synthetic_rows_and_says_so():
    first, second = (dp.audit_risk(ORIG, ORIG, max_rows=300, key=key) for key in (1, 2))
    assert (first.linkage.n_audited, first.linkage.linkage_rate) == (300, 1)
    assert first.exact_copies.n_audited == N
    assert "sample of 300 of the 8,000 real rows" in repr(first)
    assert len(np.intersect1d(first.linkage.linked_records, second.linkage.linked_records)) < 30


def test_a_new_row_count_compiles_nothing(caplog):
    dp.audit_risk(FRESH[:50], ORIG[:60])
    with jax.log_compiles():
        dp.audit_risk(FRESH[:3_001], ORIG[:999], holdout=HOLDOUT[:77], key=0)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
    assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("name", "orig", "options", "reason"),
    [
        ("membership", pd.concat([ORIG[:20]] * 2), {}, "every real row has a duplicate"),
        ("singling_out", pd.concat([ORIG[:20]] * 2), {}, "no real row is unique"),
        ("linkage", ORIG[:1], {}, "only one row"),
        ("exact_copies", ORIG[:20], {"holdout": ORIG[:9]}, "no control group"),
        ("attribute", ORIG[:20].assign(ill=True), {}, "only one value"),
        ("attribute", ORIG[:20].assign(z=np.nan), {"sensitive_var": "z"}, "no value of 'z'"),
        ("attribute", ORIG[:20][["ill"]], {}, "no column besides"),
    ],
)
def test_an_audit_that_cannot_run_says_why_and_gives_no_zero(name, orig, options, reason):
    risk = dp.audit_risk(FRESH[:30], orig, **options)
    assert reason in risk.audits[name].skipped
    assert reason in repr(risk)
    assert np.isnan(risk.audits[name].contrast.rate.value)
    assert json.loads(json.dumps(risk.to_dict(), allow_nan=False))[name]["verdict"] == "not run"


def test_names_stay_text_and_one_sided_columns_are_named():
    risk = dp.audit_risk(FRESH[:30].assign(**{"<i>": 1}), ORIG[:30])
    assert risk.only_synth == risk.linkage.only_synth == ("<i>",)
    assert "&lt;i&gt;" in risk._repr_html_()
    assert "<i>" not in risk.attribute._repr_html_()


@pytest.mark.parametrize(
    ("audit", "options", "message"),
    [
        ("audit_membership_risk", {"method": "shadow"}, "Unknown method"),
        ("audit_membership_risk", {"epsilon": -1}, "epsilon must be"),
        ("audit_linkage_risk", {"threshold_quantile": 1}, "between 0 and 1"),
        ("audit_attribute_disclosure", {"sensitive_var": "w"}, "Unknown column 'w'"),
        ("audit_attribute_disclosure", {"sensitive_var": ["x", "y"]}, "one column"),
        ("audit_attribute_disclosure", {"known_vars": ["ill"]}, "cannot be one of"),
        ("audit_attribute_disclosure", {"n_neighbors": 0}, "n_neighbors"),
        ("audit_risk", {"max_rows": 0}, "max_rows"),
        ("audit_risk", {"holdout": HOLDOUT[["x"]]}, "lacks the column"),
    ],
)
def test_bad_input_is_named(audit, options, message):
    with pytest.raises(dp.InputError, match=message):
        getattr(dp, audit)(FRESH[:30], ORIG[:30], **options)


def test_the_excess_has_newcombes_interval():
    excess = contrast(30 / 200, 200, 2 / 90, 90).excess
    expected = confint_proportions_2indep(30, 200, 2, 90, method="newcomb")
    assert (excess.lower, excess.upper) == pytest.approx(expected, abs=1e-6)


def test_the_array_layer_agrees_with_the_front_door(x64):
    frames = people(1, 300, 3), people(0, 500, 3), people(2, 200, 3)
    alone, held = dp.audit_risk(*frames[:2]), dp.audit_risk(*frames[:2], holdout=frames[2])

    @jax.jit
    def audits(synth, orig, holdout):
        return (
            dp.audit.membership(synth, orig, holdout),
            dp.audit.linkage(synth, orig),
            dp.audit.attribute(synth, orig, holdout, secret="ill"),
            dp.audit.exact_copies(synth, orig),
        )

    traced = audits(*pair(*frames).tables())
    expected = held.membership, alone.linkage, held.attribute, alone.exact_copies
    for ours, theirs in zip(traced, expected, strict=True):
        np.testing.assert_allclose(
            *(jax.tree.leaves(a.contrast) for a in (ours, theirs)), atol=1e-12
        )
    assert traced[0].auc == pytest.approx(held.membership.auc)
