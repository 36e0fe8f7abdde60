import dataclasses

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.files import open_source
from dpsynth_jax.frames.reports import large_tables, report_on_release
from dpsynth_jax.frames.result import SyntheticRows


def test_a_sample_of_a_file_is_spread_over_all_of_it(tmp_path):
    pd.DataFrame({"row": np.arange(1_000_000)}).to_parquet(tmp_path / "rows.parquet")
    source = open_source(tmp_path / "rows.parquet")
    sample, n_rows = source.sample(10_000)
    rows = sample["row"].to_numpy()
    assert (len(rows), n_rows) == (10_000, 1_000_000)
    assert (np.diff(rows) > 0).all()
    # Each tenth holds 1,000 rows, with a standard deviation of 30.
    assert np.bincount(rows // 100_000) == pytest.approx([1_000] * 10, abs=120)
    assert len(source.sample(1_000_000)[0]) == 1_000_000


def test_a_file_gets_the_report_of_its_frame(result, tables, schema, tmp_path):
    tables[1].to_parquet(tmp_path / "real.parquet")
    filed = dp.dp_synthesize(tmp_path / "real.parquet", "marginals", None, 5, schema=schema, key=0)
    assert filed.utility.marginals.tv2 == pytest.approx(result.utility.marginals.tv2)
    assert filed.risk.linkage.linkage_rate == result.risk.linkage.linkage_rate
    assert (filed.report.n_original, filed.report.remarks) == (1_000, ())


def test_tables_too_large_to_hold_are_sampled(result, tables, tmp_path, monkeypatch):
    tables[1].to_csv(tmp_path / "real.csv", index=False)
    monkeypatch.setattr(large_tables, "HELD_CELLS", 3 * 900)
    huge = dataclasses.replace(result, rows=SyntheticRows(10**9, result.rows.key))
    report = report_on_release(huge, tmp_path / "real.csv")
    assert (report.n_synthetic, report.n_original, report.n_compared) == (10**9, 1_000, (900, 900))
    assert "random 900 of its 1,000 rows" in report.to_html()
    assert "random 900 of its 1,000,000,000 rows" in repr(report)
    assert huge.rows.values is None


def test_a_weighted_release_is_judged_against_the_population(tables, schema):
    real = tables[1].assign(w=np.where(tables[1]["height"] > 170, 4, 1))
    result = dp.dp_synthesize(
        real, "marginals", 1_000, 50, schema=schema, key=0, weights="w", max_weight=4
    )
    assert result.utility.univariate["ks_stat"][0] < 0.08
    assert dp.evaluate_univariate(result.synthetic_data, real)["ks_stat"][0] > 0.2
    assert result.report.only_orig == ()
