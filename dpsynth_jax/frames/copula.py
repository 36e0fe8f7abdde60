"""The Gaussian copula, on DataFrames."""

from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.intake import TableLike
from dpsynth_jax.frames.release import Common, binned_fit, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.synth import copula


class CopulaResult(Synthesis):
    method = "copula"
    sample_table = staticmethod(copula.sample)

    @property
    def correlation(self) -> pd.DataFrame:
        """The latent correlation of all columns; for categories, along `category_order`."""
        matrix = np.clip(jax.device_get(self.model).correlation, -1, 1)
        np.fill_diagonal(matrix, 1)
        return pd.DataFrame(matrix, self.column_labels, self.column_labels)

    @property
    def category_order(self) -> dict[Any, list]:
        """Each categorical column's labels, from its latent's low end to its high end."""
        columns = zip(
            self.column_labels, self.schema.values(), np.asarray(self.model.order), strict=True
        )
        return {
            label: [
                column.categories[leaf - 1] for leaf in order if 0 < leaf <= len(column.categories)
            ]
            for label, column, order in columns
            if column.categories
        }


def dp_copula_synth(
    data: TableLike,
    n_synth: int | None = None,
    epsilon: float = 1,
    delta: float = 1e-6,
    n_bins: int | None = None,
    copula_type: str = "gaussian",
    **common: Unpack[Common],
) -> CopulaResult:
    """Synthesize with each column's own distribution and one correlation for each pair.

    `n_bins` replaces the bins that follow the data by that many of equal width.
    """
    if copula_type != "gaussian":
        raise InputError(f'copula_type must be "gaussian", not {copula_type!r}.')
    fit = binned_fit(copula.spend, n_bins)
    return release(CopulaResult, fit, data, n_synth, epsilon, delta, **common)
