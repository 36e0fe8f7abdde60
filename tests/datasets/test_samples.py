import pandas as pd
import pytest

from dpsynth_jax import datasets
from dpsynth_jax.errors import InputError

ADULT = "age workclass education_num marital_status hours_per_week sex capital_gain income"
ACS = "age income educ married weeks_worked"


@pytest.mark.parametrize(
    ("sample", "columns"), [(datasets.adult_sample, ADULT), (datasets.acs_pums_sample, ACS)]
)
def test_samples_are_complete_and_seeded(sample, columns):
    assert list(sample()) == columns.split()
    assert (len(sample()), len(sample(n=0))) == (500, 0)
    assert sample().notna().all(axis=None)
    assert sample().equals(sample())
    assert not sample().equals(sample(seed=1))
    with pytest.raises(InputError, match="n must"):
        sample(n=1.5)


@pytest.mark.parametrize(
    ("sample", "schema"),
    [
        (datasets.adult_sample, datasets.adult_schema),
        (datasets.acs_pums_sample, datasets.acs_pums_schema),
    ],
)
def test_schemas_are_complete_and_hold_every_row(x64, sample, schema):
    frame = sample(20_000)
    decoded = schema().decode(schema().encode(frame))
    pd.testing.assert_frame_equal(decoded.astype(str), frame.astype(str))


def test_adults_depend_on_their_circumstances():
    adults = datasets.adult_sample(50_000)
    rich = adults["income"] == ">50K"
    assert 0.2 < rich.mean() < 0.3
    assert 0.35 < (adults["hours_per_week"] == 40).mean() < 0.6
    assert (adults["capital_gain"] == 0).mean() > 0.85
    for cause in (adults["education_num"], adults["marital_status"] == "Married"):
        assert rich.corr(cause) > 0.25
    age = adults.groupby("marital_status", observed=True)["age"].mean()
    assert age["Never-married"] + 10 < age["Married"] < age["Widowed"] - 10


def test_survey_income_follows_schooling_and_work():
    people = datasets.acs_pums_sample(50_000)
    assert people.groupby("educ", observed=True)["income"].median().is_monotonic_increasing
    assert people["income"].skew() > 2
    assert people["income"].corr(people["weeks_worked"]) > 0.3
    weeks = people.groupby(people["age"] > 70)["weeks_worked"].median()
    assert weeks.tolist() == [52, 0]
