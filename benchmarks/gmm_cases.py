"""Gaussian mixtures with columns in very different units, drawn at random from a seed."""

import dataclasses

import numpy as np
import pandas as pd

HELD_OUT = 20_000


@dataclasses.dataclass(frozen=True)
class Case:
    """Centres have an sd of `separation` components' sds. Bounds lie `bounds` column sds out."""

    rows: int = 50_000
    columns: int = 5
    weights: tuple[float, ...] = (0.5, 0.3, 0.2)
    separation: float = 3.0
    correlated: bool = False
    missing: float = 0.0
    bounds: float | None = 10

    def draw(self, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, dict | None]:
        """The complete training rows, held-out rows, and the schema."""
        rng, shape = np.random.default_rng(seed), (len(self.weights), self.columns)
        drawn = rng.choice(shape[0], self.rows + HELD_OUT, p=self.weights)
        values = rng.normal(size=(len(drawn), self.columns))
        for component in range(shape[0] * self.correlated):
            mixing = rng.normal(size=(self.columns, self.columns)) + np.eye(self.columns)
            values[drawn == component] @= mixing / np.linalg.norm(mixing, axis=0)
        values *= rng.uniform(0.5, 1.5, shape)[drawn]
        values += self.separation * rng.normal(size=shape)[drawn]
        values += rng.uniform(-20, 20, self.columns)
        frame = pd.DataFrame(values * np.geomspace(1e-3, 1e5, self.columns)).add_prefix("x")
        train, held_out = frame[: self.rows], frame[self.rows :]
        if self.bounds is None:
            return train, held_out, None
        schema = {
            name: {"type": "real", "lower": mean - reach, "upper": mean + reach}
            | {"nullable": self.missing > 0}
            for name, mean, reach in zip(
                frame, frame.mean(), self.bounds * frame.std(), strict=True
            )
        }
        return train, held_out, schema

    def with_gaps(self, frame: pd.DataFrame, seed: int) -> pd.DataFrame:
        return frame.mask(np.random.default_rng([seed, 1]).random(frame.shape) < self.missing)


def reference_score(
    train: pd.DataFrame,
    held_out: pd.DataFrame,
    components: int,
    covariance: str,
    most_rows: int | None = None,
) -> float:
    """The mean held-out log density of scikit-learn's fit without privacy, best of 3 starts.

    It gets standardised columns, without which its start and its ridge fail on these units.
    """
    from sklearn.mixture import GaussianMixture

    mean, sd = train.mean(), train.std()
    model = GaussianMixture(components, covariance_type=covariance[:4], n_init=3, random_state=0)
    model.fit((train[:most_rows] - mean) / sd)
    return model.score((held_out - mean) / sd) - np.log(sd).sum()
