"""People with several rows and survey weights, through the front door."""

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.intake import Intake
from dpsynth_jax.table.streaming import shuffle

FLAG = {"flag": {"type": "boolean", "nullable": False}}


def kept(data, cap):
    """The positions of the rows that stay."""
    schema = {"row": {"type": "integer", "lower": 0, "upper": 10**7}}
    with Intake.of(data, schema, person="id", max_rows=cap).read() as (records, _):
        column = dp.Schema(schema)["row"]
        batches = (records.store.get(batch["row"]) for batch in records.batches)
        return np.concatenate(
            [b if isinstance(b, np.ndarray) else b.encode(column) for b in batches]
        )


def with_rows(ids):
    return pd.DataFrame({"id": ids, "row": np.arange(len(ids))})


@pytest.mark.parametrize("dtype", ["int64", "float64", "Int32", "string", object])
def test_each_person_keeps_up_to_the_cap_across_files(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("dpsynth_jax.frames.files.part.BATCH_ROWS", 256)
    monkeypatch.setattr(shuffle, "HELD_ROWS", 500)
    table = with_rows(pd.Series(np.random.default_rng(0).integers(600, size=2_000)).astype(dtype))
    rows = kept(table, 3)
    counts = table["id"].value_counts()
    assert (table["id"][rows].value_counts()[counts.index] == counts.clip(upper=3)).all()

    table[:777].to_parquet(tmp_path / "a.parquet")
    table[777:].to_parquet(tmp_path / "b.parquet")
    if dtype is not object:
        np.testing.assert_array_equal(kept(tmp_path, 3), rows)


def test_a_person_with_a_million_rows_changes_only_their_own():
    random = np.random.default_rng(0)
    ids = random.permutation(np.append(random.integers(1, 500, 3_000), np.zeros(10**6, int)))
    table = with_rows(ids)
    with_them, without = kept(table, 4), kept(table[ids > 0], 4)
    assert (ids[with_them] == 0).sum() == 4
    np.testing.assert_array_equal(with_them[ids[with_them] > 0], without)


def test_no_place_among_a_persons_rows_is_favoured():
    places = kept(with_rows(np.repeat(np.arange(4_000), 4)), 1) % 4
    np.testing.assert_allclose(np.bincount(places) / 4_000, 0.25, atol=0.03)


@pytest.mark.parametrize("ids", [[1, np.nan, 2], ["a", None, "b"], ["a", " ", "b"]])
def test_a_row_that_names_nobody_is_dropped(ids):
    assert kept(with_rows(ids), 5).tolist() == [0, 2]


def test_noise_grows_with_the_cap_and_identifiers_stay_out(tmp_path):
    table = pd.DataFrame({"id": [f"person{i // 2}" for i in range(4_000)], "flag": True})
    scales = []
    for cap in 1, 5:
        result = dp.dp_marginals_synth(table, schema=FLAG, person="id", max_rows=cap, key=0)
        scales.append(result.privacy_report.steps[-1].noise_scale[0])
        assert len(result.synthetic_data) == pytest.approx(2_000 * min(cap, 2), rel=0.05)
    assert scales[1] == pytest.approx(5 * scales[0])
    assert list(result.synthetic_data) == ["flag"]
    assert "one person, with at most 5 rows (the row count is private)" in str(result)
    with pytest.raises(dp.InputError, match="person="):
        result.infer({"flag": True})


def test_one_persons_label_is_not_released_however_many_rows_have_it():
    ids = np.append(np.arange(1, 20_001), np.zeros(5_000, int))
    table = pd.DataFrame({"id": ids, "job": np.where(ids, "clerk", "monarch")})
    options = {"n_synth": 1, "epsilon": 50, "key": 0}
    protected = dp.dp_marginals_synth(table, person="id", max_rows=100, **options)
    assert protected.schema["job"].categories == ("clerk",)
    assert "monarch" in dp.dp_marginals_synth(table[["job"]], **options).schema["job"].categories


def test_a_ledger_holds_to_one_unit():
    table, budget = with_rows(np.arange(9)).assign(flag=True), dp.new_synth_budget(9)
    dp.spend_synth(budget, 1, unit="row")
    with pytest.raises(dp.InputError, match="privacy unit"):
        dp.dp_marginals_synth(table[["id", "flag"]], person="id", max_rows=1, budget=budget)


@pytest.mark.parametrize("chunk_rows", [None, 1_024])
def test_weights_give_a_population(chunk_rows):
    flag = np.arange(4_000) < 1_000
    table = pd.DataFrame({"w": np.where(flag, 7.5, 2.5), "flag": flag})
    table.loc[:3, "w"] = [1e300, np.nan, -np.inf, np.inf]
    options = {"schema": FLAG, "weights": "w", "max_weight": 10, "chunk_rows": chunk_rows}
    result = dp.dp_marginals_synth(table, key=0, **options)
    assert list(result.synthetic_data) == ["flag"]
    assert len(result.synthetic_data) == pytest.approx(15_000, rel=0.02)
    assert len(result.synthetic_data) != 14_990
    assert result.synthetic_data["flag"].mean() == pytest.approx(0.5, abs=0.02)
    assert "weight at most 10" in str(result.privacy_report)


def test_weights_are_read_in_the_files_own_format(tmp_path):
    (tmp_path / "in.csv").write_text("w;flag\n" + "2,5;true\n" * 4_000)
    result = dp.dp_marginals_synth(
        tmp_path / "in.csv", schema=FLAG, weights="w", max_weight=3, key=0
    )
    assert result.rows.count == pytest.approx(10_000, rel=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"person": "who", "max_rows": 1}, "person must name"),
        ({"person": "id"}, "go together"),
        ({"max_weight": 2}, "go together"),
        ({"person": "id", "max_rows": 0}, "max_rows"),
        ({"weights": "id", "max_weight": np.nan}, "max_weight"),
        ({"weights": "flag", "max_weight": 2}, "must be numbers"),
        ({"weights": "id", "max_weight": 2, "by": "id"}, "different columns"),
        ({"by": "id"}, "public list of areas"),
        ({"person": "id", "max_rows": 1, "by": "flag"}, "public list of areas"),
        ({"chunk_rows": 3}, "chunk_rows"),
    ],
)
def test_bad_roles_are_named(options, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.dp_marginals_synth(pd.DataFrame({"id": [1, 2], "flag": True}), **options)
