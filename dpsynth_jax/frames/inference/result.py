"""Named estimates with their intervals, in the manner of statsmodels."""

import dataclasses
import html
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.special import ndtr

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.inference.forest import forest_plot
from dpsynth_jax.privacy import KeyLike, as_key
from dpsynth_jax.pumba import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Enough that a limit's Monte Carlo error is about 1% of the interval's width.
N_DRAWS = 4000


def analysis_key(key: KeyLike) -> Array:
    """Inference protects nothing, so a fresh key need not be a secure one."""
    return as_key(secrets.randbits(64) if key is None else key)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A table of estimates under a few facts, for a terminal or a notebook."""

    title: str
    facts: Mapping[str, str]
    table: pd.DataFrame

    def _cells(self) -> pd.DataFrame:
        formats = {"p": "{:.3f}", "noise share": "{:.0%}"}
        return self.table.apply(lambda c: c.map(formats.get(str(c.name), "{:.4g}").format))

    def __repr__(self) -> str:
        header, *rows = self._cells().to_string(col_space=10).splitlines()
        double, single = "=" * len(header), "-" * len(header)
        facts = [f"{name + ':':<13}{value}" for name, value in self.facts.items()]
        return "\n".join([self.title, double, *facts, double, header, single, *rows, double])

    def _repr_html_(self) -> str:
        facts = "<br>".join(html.escape(f"{name}: {value}") for name, value in self.facts.items())
        heading = f"<p><strong>{html.escape(self.title)}</strong><br>{facts}</p>"
        # The classes keep Jupyter's MathJax from reading a label's dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{heading}{self._cells().to_html()}</div>'
        )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Inference:
    """A posterior with names. `null` is the value that `pvalues` test."""

    posterior: Posterior
    names: list[str]
    title: str
    facts: Mapping[str, str]
    null: float

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        names: Sequence[str] | None = None,
        title: str = "PUMBA",
        facts: Mapping[str, str] | None = None,
        null: float = 0,
    ) -> "Inference":
        """Name one posterior from the array layer, to summarise or plot it."""
        posterior = jax.device_get(posterior)
        if posterior.draws.ndim != 2:
            raise InputError("Summarise one posterior at a time, not a batch of them.")
        count = len(posterior.mean)
        names = [f"value {j}" for j in range(count)] if names is None else list(map(str, names))
        if len(names) != count:
            raise InputError(f"There are {len(names)} names for {count} parameters.")
        if not np.isfinite(posterior.draws).all():
            raise InputError("Some draws are not finite: the estimate is undefined on these data.")
        return cls(posterior, names, title, dict(facts or {}), null)

    def _series(self, values: Any) -> pd.Series:
        return pd.Series(np.asarray(values), self.names)

    @property
    def draws(self) -> pd.DataFrame:
        return pd.DataFrame(np.asarray(self.posterior.draws), columns=self.names)

    @property
    def params(self) -> pd.Series:
        """Posterior medians: where noise dominates, a ratio's mean need not exist."""
        if self.posterior.pooled_covariance is not None:
            return self._series(self.posterior.mean)
        return self._series(np.median(self.posterior.draws, 0))

    @property
    def bse(self) -> pd.Series:
        return self._series(self.posterior.sd)

    @property
    def pvalues(self) -> pd.Series:
        """Twice the smaller posterior tail at `null`, and so in step with `conf_int`."""
        if self.posterior.pooled_covariance is not None:
            return self._series(2 * ndtr(-np.abs(self.params - self.null) / self.bse))
        draws = np.asarray(self.posterior.draws)
        tail = np.minimum((draws <= self.null).sum(0), (draws >= self.null).sum(0))
        return self._series(np.minimum(2 * (tail + 1) / (len(draws) + 1), 1))

    @property
    def noise_share(self) -> pd.Series:
        return self._series(self.posterior.noise_share)

    @property
    def n_gibbs(self) -> int:
        return int(self.posterior.n_gibbs)

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(np.asarray(self.posterior.covariance), self.names, self.names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        if not 0 < alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, such as 0.05, not {alpha}.")
        lower, upper = map(self._series, self.posterior.interval(1 - alpha))
        return pd.DataFrame({"lower": lower, "upper": upper})

    def summary(self, alpha: float = 0.05) -> Summary:
        limits = self.conf_int(alpha)
        table = {
            "coef": self.params,
            "std err": self.bse,
            "p": self.pvalues,
            f"[{alpha / 2:g}": limits["lower"],
            f"{1 - alpha / 2:g}]": limits["upper"],
            "noise share": self.noise_share,
        }
        count = len(self.posterior.draws)
        facts = {"Draws": f"{count:,}, of which {self.n_gibbs:,} needed Gibbs"} | dict(self.facts)
        return Summary(self.title, facts, pd.DataFrame(table))

    def plot(self, alpha: float = 0.05, **options: Any) -> "Axes":
        """A forest plot; see `forest_plot`."""
        return forest_plot({self.title: self}, alpha, **options)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
