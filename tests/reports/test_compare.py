import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.reports import comparing, report_on_release
from dpsynth_jax.frames.reports.job import evaluate_files
from dpsynth_jax.frames.result import SyntheticRows


def levels(report):
    return {finding.topic: finding.level for finding in report.verdict}


def test_a_fresh_sample_is_close_and_shows_no_copying(report):
    assert levels(report) == {"Usefulness": "good", "Disclosure": "good", "Guarantee": "bad"}
    assert "Simulation only" in report.verdict[2].headline
    assert report.utility.downstream.tested_on == "the holdout"
    assert report.risk.membership.tpr <= report.risk.membership.tpr_ceiling


def test_a_copy_is_close_but_is_caught(tables):
    report = dp.compare(tables[1], tables[1])
    assert levels(report) == {"Usefulness": "good", "Disclosure": "bad", "Guarantee": "unknown"}
    assert "exact copies" in report.verdict[1].detail


def test_the_verdict_names_what_is_wrong(tables):
    fresh, real, _ = tables
    shifted = dp.compare(fresh.assign(weight=fresh["weight"] + 9), real, risk=False).verdict[0]
    assert (shifted.level, shifted.headline) == ("bad", "1 of 3 columns is far from the real.")
    assert "Farthest is weight," in shifted.detail
    broken = dp.compare(fresh.assign(weight=real["weight"]), real, risk=False).verdict[0]
    assert broken.level == "mixed"
    assert "height by weight" in broken.detail


@pytest.mark.parametrize("n", [30, 3_000])
def test_sparse_cells_do_not_make_a_fresh_sample_far(n):
    labels = np.random.default_rng(0).integers([400, 30, 5, 2], size=(2 * n, 4))
    table = pd.DataFrame(labels).astype("category")
    verdict = dp.compare(table[:n], table[n:], risk=False).verdict[0]
    assert verdict.level == "good"
    assert ("so few rows" in verdict.detail) == (n == 30)


def test_a_large_table_is_sampled_and_the_report_says_so(tables, monkeypatch):
    report = dp.compare(*tables[:2], max_rows=400)
    assert (report.n_compared, report.n_original) == ((400, 400), 1_000)
    for shown in repr(report), report.to_html():
        assert "at most 400 rows" in shown
        assert "400 of the 1,000 real rows" in shown
    monkeypatch.setattr(comparing, "MOST_MODEL_WORK", 100_000)
    utility = dp.compare(*tables[:2], risk=False).utility
    assert len(utility.remarks) == 1
    assert "interactions reads a random sample" in utility.remarks[0]
    assert utility.propensity.pMSE == dp.evaluate_propensity(*tables[:2]).pMSE


def test_json_holds_only_its_own_types(report):
    fields = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert fields["confidential"] is True
    assert fields["only_synth"] == list(report.only_synth) != []
    assert fields["utility"]["propensity"]["pMSE"] == report.utility.propensity.pMSE
    assert fields["risk"]["linkage"]["linkage_rate"] == report.risk.linkage.linkage_rate
    assert fields["privacy_report"]["epsilon"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"utility": False, "risk": False}, "utility, risk or both"),
        ({"privacy_report": 1.0}, "privacy_report must be"),
        ({"max_rows": 0}, "max_rows"),
        ({"target_var": "age"}, "Unknown column 'age'"),
        ({"target_var": "height", "utility": False}, "switched off"),
        ({"sensitive_var": "height", "risk": False}, "switched off"),
        ({"original": [1, 2]}, "must be a DataFrame"),
        ({"synthetic": pd.DataFrame()}, "synthetic table is empty"),
        ({"synthetic": pd.DataFrame({"other": [1]})}, "share no column"),
    ],
)
def test_bad_input_is_refused_by_name(tables, options, message):
    with pytest.raises(dp.InputError, match=message):
        dp.compare(**{"synthetic": tables[0], "original": tables[1]} | options)


def test_dp_synthesize_reports_by_default(result, tables):
    expected = dp.evaluate_multivariate(result.synthetic_data, tables[1])
    assert result.utility.multivariate.correlation_distance == expected.correlation_distance
    assert result.risk.membership.risk_score < 0.1
    assert result.risk.linkage.skipped is result.risk.attribute.skipped is None
    assert levels(result.report)["Usefulness"] == "mixed"  # The marginals keep no dependence.


def test_the_reports_change_no_release_and_can_be_left_out(result, tables, schema, tmp_path):
    options = {"method": "marginals", "epsilon": 5, "schema": schema, "key": 0}
    bare = dp.dp_synthesize(tables[1], utility_eval=False, risk_audit=False, **options)
    assert bare.report is bare.utility is bare.risk is None
    pd.testing.assert_frame_equal(bare.synthetic_data, result.synthetic_data)
    assert repr(bare) == repr(result)
    assert bare.release_card().to_html() == result.release_card().to_html()
    result.save(tmp_path / "release.zip")
    assert dp.load(tmp_path / "release.zip").report is None
    assert dp.dp_synthesize(tables[1], risk_audit=False, **options).risk is None


def test_a_new_epsilon_or_row_count_in_a_size_bucket_compiles_nothing(result, tables, schema):
    compiled = []

    def listen(event, seconds, **fields):
        compiled.extend([fields] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        other = dp.dp_synthesize(tables[0][:900], "marginals", epsilon=3, schema=schema, key=1)
        assert (compiled, other.risk.linkage.skipped) == ([], None)
        jax.jit(lambda x: x + 1)(0)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_a_report_that_fails_loses_no_release_and_says_why(result, tables, monkeypatch):
    nothing = dataclasses.replace(result, rows=SyntheticRows(0, result.rows.key))
    report = report_on_release(nothing, tables[1])
    assert "synthetic table is empty" in report.risk.membership.skipped
    assert np.isnan(report.risk.membership.risk_score)
    assert levels(report)["Usefulness"] == levels(report)["Disclosure"] == "unknown"
    assert "not run" in report.to_html()
    assert "0 synthetic rows" in nothing.release_card().to_html()

    def run_out(*tables, **options):
        raise MemoryError

    monkeypatch.setattr(comparing, "audit_risk", run_out)
    report = report_on_release(result, tables[1])
    assert "MemoryError" in repr(report)
    assert report.utility.marginals.tv1 == result.utility.marginals.tv1


def test_files_give_the_same_figures_as_frames(tables, report, tmp_path, capsys):
    files = [[tmp_path / f"{name}.csv"] for name in ("synthetic", "real", "holdout")]
    for table, (path,) in zip(tables, files, strict=True):
        table.to_csv(path, index=False)
    evaluate_files(*files, True, tmp_path / "report.html", None)
    fields = json.loads(capsys.readouterr().out)
    assert fields["utility"]["marginals"]["tv2"] == pytest.approx(report.utility.marginals.tv2)
    assert fields["risk"]["membership"]["auc"] == pytest.approx(report.risk.membership.auc)
    assert "Confidential" in (tmp_path / "report.html").read_text(encoding="utf-8")
    evaluate_files(*files[:2], None, False, None, None)
    assert capsys.readouterr().out.startswith("Usefulness: Every column")
