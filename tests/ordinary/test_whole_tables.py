"""Odd names, indexes and shapes, and the trip through files."""

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from tests.ordinary.tables import N, error, mean_error, released, with_gaps


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    z = rng.normal(size=N)
    days = np.datetime64("1930-01-01", "us") + (3_000 * z).astype("m8[D]")
    columns = {
        0: with_gaps(pd.array(100 + 20 * z.round(), "UInt8"), 0.2, rng),
        -7: pd.Series(days).dt.tz_localize("Etc/GMT+5"),
        "price (EUR) [net]": np.exp(3 + z).round(2),
        " wait, in all ": with_gaps((600 * z).astype("m8[m]").astype("m8[ms]"), 0.1, rng),
        "code": np.array(["NA", "None", "007"])[np.digitize(z, [-0.5, 0.5])],
        "id": [f"person {row}" for row in range(N)],
    }
    return pd.DataFrame(columns).set_axis(np.arange(N) % 3)


@pytest.fixture(scope="module", params=["marginals", "copula"])
def result(request, frame):
    result, (message,) = released(frame, request.param, epsilon=3)
    assert "column 'id'" in message
    assert "identifiers" in message
    return result


def test_names_dtypes_and_distributions_come_back_despite_a_repeated_index(frame, result):
    synthetic = result.synthetic_data
    pd.testing.assert_series_equal(synthetic.dtypes, frame.dtypes)
    assert max(error(frame[name], synthetic[name]) for name in frame.columns[:-1]) < 0.04
    assert synthetic["id"].isna().all()


def test_saving_keeps_them(result, tmp_path):
    result.save(tmp_path / "release")
    pd.testing.assert_frame_equal(
        dp.load(tmp_path / "release").synthetic_data, result.synthetic_data
    )


def test_parquet_keeps_them(result, tmp_path):
    result.write(tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet").astype({"code": "str", "id": "str"})
    pd.testing.assert_frame_equal(written, result.synthetic_data.rename(columns=str))


def test_csv_keeps_them(result, tmp_path):
    result.write(tmp_path / "out.csv")
    cells = pd.read_csv(tmp_path / "out.csv", dtype="str", keep_default_na=False, na_values=[""])
    expected = result.synthetic_data.rename(columns=str).drop(columns=" wait, in all ")
    cells = cells[list(expected)]
    cells["-7"] = pd.to_datetime(cells["-7"]).dt.tz_convert("Etc/GMT+5")
    pd.testing.assert_frame_equal(cells.astype(expected.dtypes), expected)


def test_one_row_comes_back_missing_in_nullable_dtypes():
    frame = pd.DataFrame({"count": np.uint8([3]), "label": ["a"], "wait": np.timedelta64(1, "s")})
    result, messages = released(frame)
    assert result.synthetic_data.dtypes.tolist() == ["UInt8", "str", "m8[s]"]
    assert result.synthetic_data.isna().to_numpy().tolist() == [[True] * 3]
    (swamped,) = (message for message in messages if "swamps" in message)
    assert "rows" in swamped
    assert "epsilon" not in swamped  # No budget shows what one row holds.


def test_200_columns():
    values = np.random.default_rng(0).poisson(np.arange(200) + 1, (N, 200))
    result, messages = released(frame := pd.DataFrame(values), rho=0.5)
    pd.testing.assert_series_equal(result.synthetic_data.dtypes, frame.dtypes)
    assert (messages, mean_error(frame, result.synthetic_data) < 0.03) == ([], True)


@pytest.mark.parametrize("cell", ["{:08}", "{:x}-{:x}", "Seen on day {}, and well."])
def test_an_identifier_takes_little_of_the_budget(cell):
    labels = pd.Series(np.resize(["a", "b", "c"], N))
    identifiers = [cell.format(row, 7 * row) for row in range(N)]
    plain, _ = released(pd.DataFrame({"x": labels}))
    result, (message,) = released(pd.DataFrame({"x": labels, "id": identifiers}))
    assert "'id'" in message
    assert result.epsilon == pytest.approx(1)
    for measured, most in ("categories", 1.25), ("column histograms", 1.7):
        before, after = (
            min(
                step.noise_scale[0]
                for step in each.privacy_report.steps
                if step.measured == measured
            )
            for each in (plain, result)
        )
        assert after < most * before  # An even split would double the noise.
