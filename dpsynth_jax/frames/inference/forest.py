"""A forest plot of one or more fits."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dpsynth_jax.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "osD^v"


def forest_plot(
    fits: Mapping[str, Any],
    alpha: float = 0.05,
    *,
    terms: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Estimates and intervals side by side, of results from here or from statsmodels' formulas.

    `terms` chooses and orders the rows. By default they are all but the intercept.
    """
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        raise ImportError("Plots need matplotlib: install dpsynth-jax[report].") from None

    known = list(dict.fromkeys(name for fit in fits.values() for name in fit.params.index))
    terms = list(terms or [name for name in known if name != "Intercept"] or known)
    if unknown := [name for name in terms if name not in known]:
        raise InputError(f"No fit has the term {unknown[0]!r}.")
    if not terms:
        raise InputError("A forest plot needs at least one fit.")
    if ax is None:
        height = 1.2 + len(terms) * (0.2 + 0.15 * len(fits))
        _, ax = plt.subplots(figsize=(7, height), layout="constrained")

    handles = []
    for number, fit in enumerate(fits.values()):
        rows = np.arange(len(terms)) + 0.7 * ((number + 0.5) / len(fits) - 0.5)
        lower, upper = fit.conf_int(alpha).reindex(terms).to_numpy().T
        (points,) = ax.plot(fit.params.reindex(terms), rows, MARKERS[number % len(MARKERS)])
        ax.hlines(rows, lower, upper, color=points.get_color())
        handles.append(points)
    for null in {getattr(fit, "null", 0) for fit in fits.values()}:
        ax.axvline(null, color="0.6", linewidth=0.8, zorder=0)

    # Without parse_math=False, a label with two dollar signs would be read as TeX.
    ax.set_yticks(range(len(terms)), terms, parse_math=False)
    ax.set(ylim=(len(terms) - 0.5, -0.5), xlabel=f"Estimate and {100 * (1 - alpha):g}% interval")
    ax.spines[["top", "right"]].set_visible(False)
    if len(fits) == 1:
        ax.set_title(next(iter(fits)), parse_math=False, wrap=len(next(iter(fits))) > 60)
    else:
        for label in ax.legend(handles, list(fits), frameon=False).get_texts():
            label.set_parse_math(False)
    return ax
