import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp

ATTACK = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="session")
def tables():
    """Three samples of one population, with markup as a column's name and as a label."""
    random = np.random.default_rng(0)
    trait = random.normal(size=3_000)
    people = pd.DataFrame(
        {
            "height": 170 + 10 * trait,
            "weight": 70 + 8 * trait + 4 * random.normal(size=len(trait)),
            ATTACK: np.where(trait + random.normal(size=len(trait)) > 0, ATTACK, "plain"),
        }
    )
    return [people[start : start + 1_000].reset_index(drop=True) for start in (0, 1_000, 2_000)]


@pytest.fixture(scope="session")
def schema():
    number = {"type": "real", "lower": 0, "upper": 250}
    labels = {"type": "categorical", "categories": [ATTACK, "plain"]}
    return {"height": number, "weight": number, ATTACK: labels}


@pytest.fixture(scope="session")
def result(tables, schema):
    return dp.dp_synthesize(tables[1], "marginals", epsilon=5, schema=schema, key=0)


@pytest.fixture(scope="session")
def report(tables, result):
    """With every section that a page can have."""
    fresh, real, holdout = tables
    return dp.compare(
        fresh.assign(**{f"{ATTACK}!": 0}),
        real,
        holdout=holdout,
        privacy_report=result.privacy_report,
        target_var=ATTACK,
    )
