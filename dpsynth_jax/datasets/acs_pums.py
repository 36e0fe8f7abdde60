"""Adults in and out of work, with columns like those of American Community Survey microdata."""

from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.datasets.drawing import Population, as_frame, grade
from dpsynth_jax.table import Schema

COLUMNS: dict[str, dict[str, Any]] = {
    "age": {"type": "integer", "lower": 18, "upper": 95},
    "income": {"type": "integer", "lower": 0, "upper": 1_000_000},
    "educ": {
        "type": "categorical",
        "categories": ["No diploma", "High school", "Some college", "Bachelor", "Graduate"],
    },
    "married": {"type": "boolean"},
    "weeks_worked": {"type": "integer", "lower": 0, "upper": 52},
}


def acs_pums_schema() -> Schema:
    """The public bounds and categories of `acs_pums_sample`."""
    return Schema.from_dict({name: spec | {"nullable": False} for name, spec in COLUMNS.items()})


def acs_pums_sample(n: int = 500, *, seed: int = 0) -> pd.DataFrame:
    """`n` generated people. Income is pay for the weeks worked, and for the old a pension."""
    people = Population(n, seed)
    age = 18 + 52 * people.uniform() + 25 * people.uniform() ** 5
    youth, old_age = np.maximum(32 - age, 0) / 10, np.maximum(age - 57, 0) / 10
    schooling = people.normal() + 0.1 - 0.5 * youth**2 - 0.12 * old_age
    married = people.coin(0.55 - 2.8 * youth - 0.15 * old_age + 0.3 * schooling)

    works = people.coin(1.6 + 0.5 * schooling - 0.3 * youth - 2 * old_age)
    all_year = people.coin(1.6 + 0.2 * schooling - 1.3 * youth - 0.5 * old_age)
    weeks = works * np.where(all_year, 52, np.ceil(51 * (1 - people.uniform()) ** 0.75))

    log_pay = 6.8 + 0.35 * schooling - 0.55 * youth + 0.15 * married + 0.65 * people.normal()
    pension = people.coin((age - 64) / 2) * np.exp(9.8 + 0.3 * schooling + 0.6 * people.normal())
    return as_frame(
        COLUMNS,
        age=age,
        # Respondents round their income.
        income=100 * np.round((weeks * np.exp(log_pay) + pension) / 100),
        educ=grade(schooling, [-1.25, -0.3, 0.5, 1.2]),
        married=married,
        weeks_worked=weeks,
    )
