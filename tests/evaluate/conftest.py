import numpy as np
import pandas as pd
import pytest


def draw(n, seed, link=0.8, shift=0.0, missing=0.0):
    """People whose columns all depend on one trait, through `link`."""
    random = np.random.default_rng(seed)
    trait = random.normal(size=n)

    def related():
        return link * trait + np.sqrt(1 - link**2) * random.normal(size=n)

    frame = pd.DataFrame(
        {
            "height": 170 + 10 * (related() + shift),
            "visits": np.floor(np.exp(related())),
            "gain": np.where(related() > 0.8, random.gamma(2, 1000, n), 0),
            "region": pd.cut(related(), [-9, -1, 0, 0.5, 9], labels=list("nesw")).astype(str),
            "smoker": np.where(related() > 0.5, "yes", "no"),
        }
    )
    return frame.mask(random.random(frame.shape) < missing)


@pytest.fixture(scope="session")
def people():
    return draw
