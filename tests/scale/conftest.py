import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def people():
    """Rows that need every stage of discovery: a vote, labels, an order, bounds and decimals."""
    random, n = np.random.default_rng(0), 6_000
    grade = random.integers(3, size=n)
    return pd.DataFrame(
        {
            "pay": np.where(random.random(n) < 0.1, np.nan, random.gamma(3 + grade, 9).round(1)),
            "grade": pd.Categorical.from_codes(grade, ["low", "mid", "high"], ordered=True),
            "town": pd.array(random.choice(["Ada", "Bly", "Cor", "Dun"], n), "string[pyarrow]"),
        }
    )


@pytest.fixture(scope="session")
def parts(people, tmp_path_factory):
    """The same rows in Parquet files of uneven length."""
    folder = tmp_path_factory.mktemp("parts")
    for number, (start, stop) in enumerate([(0, 700), (700, 701), (701, 4_000), (4_000, 6_000)]):
        people[start:stop].to_parquet(folder / f"{number}.parquet", row_group_size=900)
    return folder
