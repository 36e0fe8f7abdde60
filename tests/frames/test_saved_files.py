"""Files that released versions saved. They are never regenerated: later versions must open them."""

from pathlib import Path

import pandas as pd
import pytest

import dpsynth_jax as dp

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("method", ["marginals", "copula", "adaptive"])
def test_version_1_opens_whole(method):
    result = dp.load(SAVED / f"v1-{method}.zip")
    rows = pd.read_csv(SAVED / f"v1-{method}.csv")
    pd.testing.assert_frame_equal(result.synthetic_data, rows)
    assert (result.method, result.epsilon) == (method, pytest.approx(5))
    assert result.marginals["colour"]["share"][0] == pytest.approx(0.25, abs=0.02)
    fresh = result.sample(1_000, key=0)
    assert (fresh["colour"] == "red").mean() == pytest.approx(0.25, abs=0.04)
    assert ((fresh["colour"] == "red") & (fresh["size"] > 2)).any() == (method != "adaptive")
    assert result.infer({"colour": "red"}, key=0).params.item() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("name", ["pate", "gmm", "areas", "model-only"])
def test_version_1_of_other_models_opens_whole(name):
    result = dp.load(SAVED / f"v1-{name}.zip")
    pd.testing.assert_frame_equal(result.synthetic_data, pd.read_csv(SAVED / f"v1-{name}.csv"))
    assert result.epsilon == pytest.approx(5)
    fresh = result.sample(1_000, key=0)
    assert fresh["size"].mean() == pytest.approx(1.5, abs=0.12)
    if name == "areas":
        shares = (fresh["colour"] == "red").groupby(fresh["area"]).mean()
        assert shares.to_dict() == pytest.approx({"north": 0.57, "south": 0.08}, abs=0.07)
