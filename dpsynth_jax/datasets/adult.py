"""Working adults, with the columns of the census-income table."""

from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.datasets.drawing import Population, as_frame, grade
from dpsynth_jax.table import Schema

COLUMNS: dict[str, dict[str, Any]] = {
    "age": {"type": "integer", "lower": 17, "upper": 90},
    "workclass": {"type": "categorical", "categories": ["Private", "Government", "Self-employed"]},
    "education_num": {"type": "integer", "lower": 1, "upper": 16},
    "marital_status": {
        "type": "categorical",
        "categories": ["Never-married", "Married", "Divorced", "Widowed"],
    },
    "hours_per_week": {"type": "integer", "lower": 1, "upper": 99},
    "sex": {"type": "categorical", "categories": ["Female", "Male"]},
    "capital_gain": {"type": "integer", "lower": 0, "upper": 100_000},
    "income": {"type": "categorical", "categories": ["<=50K", ">50K"]},
}
# Cuts on a standard normal, wide where people stop: school (9), some college (10), a degree (13).
SCHOOLING_CUTS = [
    -2.9,
    -2.5,
    -2.2,
    -1.9,
    -1.7,
    -1.45,
    -1.25,
    -1.1,
    -0.1,
    0.45,
    0.57,
    0.68,
    1.4,
    1.9,
    2.3,
]


def adult_schema() -> Schema:
    """The public bounds and categories of `adult_sample`."""
    return Schema.from_dict(COLUMNS)


def adult_sample(n: int = 500, *, seed: int = 0) -> pd.DataFrame:
    """`n` generated adults. Income rises with schooling, hours, marriage and middle age."""
    people = Population(n, seed)
    age = 17 + 25 * (-np.log1p(-people.uniform())) ** 0.6
    decades = (age - 40) / 10
    off_peak = np.minimum(((age - 47) / 20) ** 2, 3)
    male = people.coin(0.65 + 0.1 * decades)
    schooling = people.normal() + 0.2 - 0.25 * off_peak
    education = 1 + grade(schooling, SCHOOLING_CUTS)

    ever_married = people.coin(1.3 + 1.3 * decades + 0.4 * male)
    widowed = people.coin(-3.2 + decades - 1.8 * male)
    divorced = people.coin(-0.1 - 1.6 * male - 0.2 * schooling)
    marital = ever_married * np.where(widowed, 3, 1 + divorced)

    self_employed = people.coin(-2.6 + 0.35 * decades + 0.7 * male)
    government = people.coin(-1.8 + 0.2 * decades + 0.45 * schooling)
    usual = 40 + 5 * male + 2.5 * schooling + 5 * self_employed - 7 * off_peak
    full_time = people.coin(0.3 - 0.5 * off_peak - 0.9 * self_employed)
    hours = np.where(full_time, 40, 5 * np.round((usual + 13 * people.normal()) / 5))

    standing = 0.95 * schooling + 0.035 * (hours - 40) + 2 * (marital == 1) - 1.1 * off_peak
    high_income = people.coin(standing - 2.1 + 0.3 * male)
    invests = people.coin(-3.1 + 1.7 * high_income + 0.15 * decades)
    gain = invests * np.exp(8 + 1.1 * high_income + 0.8 * people.normal())
    return as_frame(
        COLUMNS,
        age=age,
        workclass=np.where(self_employed, 2, government),
        education_num=education,
        marital_status=marital,
        hours_per_week=hours,
        sex=male,
        capital_gain=gain,
        income=high_income,
    )
