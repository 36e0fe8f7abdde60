"""The PUMBA paper's experiment C: home ownership across US counties, from 11 noisy counts each."""

import functools
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsynth_jax import pumba, study
from dpsynth_jax.pumba import Rate, variates
from dpsynth_jax.pumba.rate_regression import least_squares
from dpsynth_jax.pumba.rates import Rates

RACES = ["white", "black", "asian", "indigenous", "other"]
PER_HEAD = ["unemployed", "poverty150", "uninsured"]
COUNTS = [*RACES, *PER_HEAD, "households", "cost_burdened", "owners"]
PEOPLE, HOUSEHOLDS, COST_BURDENED, OWNERS, AREA = (0, 1, 2, 3, 4), 8, 9, 10, 11
RESPONSE = Rate(OWNERS, HOUSEHOLDS)
PREDICTORS = [
    *(Rate(count, PEOPLE) for count in range(1, HOUSEHOLDS)),
    Rate(COST_BURDENED, HOUSEHOLDS),
    Rate(PEOPLE, AREA),
]
NAMES = ["intercept", *RACES[1:], *PER_HEAD, "cost_burdened", "density"]
DEFAULT, PAPER_FORM = "Default (hierarchical)", "Paper's form"


class Counties:
    """The table, with its release and its methods in the form that `study` takes."""

    def __init__(self, data: Path | None, least_population: int = 0) -> None:
        if data is None or not (data / "acs_counties.csv").exists():
            sys.exit("Experiment C needs --data: a folder that holds acs_counties.csv.")
        frame = pd.read_csv(data / "acs_counties.csv").query(f"population >= {least_population}")
        self.counts = jnp.asarray(frame[COUNTS].to_numpy(float))
        self.area = jnp.asarray(frame[["area_sqmi"]].to_numpy())
        self.rates = Rates.build([*PREDICTORS, RESPONSE], len(COUNTS), self.area)
        self.values = jnp.divide(*self.rates.parts(self.counts.T))
        self.methods = {
            "Non-private": lambda key, released: self.ordinary_fit(released[0]),
            "Naive": lambda key, released: self.ordinary_fit(released[1]),
            PAPER_FORM: functools.partial(self.pumba_fit, method="paper"),
            DEFAULT: functools.partial(self.pumba_fit, method="hierarchical"),
        }

    def release(self, key: Array, counts: Array, mu_gdp: Array) -> tuple[Array, Array, Array]:
        """The true counts (for the non-private fit alone), the noisy ones, and the noise's sd."""
        sd = np.sqrt(8) / mu_gdp
        return counts, counts + jnp.round(sd * variates.normal(key, counts.shape)), sd

    def ordinary_fit(self, counts: Array) -> study.Limits:
        """Least squares, with counts stopped at zero and shares at one."""
        numerators, denominators = self.rates.parts(jnp.maximum(counts.T, 0))
        is_share = self.rates.below.any(1, keepdims=True)
        shares = jnp.minimum(numerators / jnp.maximum(denominators, 1), 1)
        values = jnp.where(is_share, shares, numerators / denominators)
        estimate, classical, _ = least_squares(values)
        return study.Limits.normal(estimate, jnp.sqrt(jnp.diagonal(classical)))

    def pumba_fit(self, key: Array, released: tuple, method: str) -> pumba.Posterior:
        _, noisy, sd = released
        options = {"public": self.area, "method": method, "shares": [Rate(HOUSEHOLDS, PEOPLE)]}
        return pumba.infer_rate_regression(
            key, noisy, pumba.Gaussian(sd), RESPONSE, PREDICTORS, **options
        )
