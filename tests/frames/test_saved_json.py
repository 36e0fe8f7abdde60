"""JSON files of format 1. They are never regenerated: later versions must open them."""

import json
from pathlib import Path

import pytest

import dpsynth_jax as dp

SAVED = Path(__file__).parent / "saved"


def test_a_schema_keeps_every_field():
    schema = dp.Schema.from_json(SAVED / "v1-schema.json")
    assert schema.to_dict() == json.loads((SAVED / "v1-schema.json").read_bytes())
    assert (schema["born"].lower, schema["size"].categories) == (-7305, ("small", "NA", "groß"))


def test_published_moments_give_the_regression_that_made_them():
    published = dp.load_published(SAVED / "v1-regression.json")
    assert published.privacy_report.epsilon == pytest.approx(5)
    assert list(published.infer(key=0).params) == pytest.approx([0.2, 0.5], abs=0.02)


def test_a_published_table_keeps_its_labels_and_its_noise():
    published = dp.load_published(SAVED / "v1-table.json")
    assert published.counts.to_dict() == pytest.approx({("red",): 1000, ("blue",): 3000}, abs=3)
    assert published.sums.noise.scale == pytest.approx(2 / 5)
