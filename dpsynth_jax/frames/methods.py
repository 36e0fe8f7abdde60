"""The synthesizers by name. Importing this loads none of them."""

import importlib
from typing import TYPE_CHECKING, Any

from dpsynth_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from dpsynth_jax.frames.result import Synthesis

METHODS = ("adaptive", "copula", "gmm", "marginals", "pate")


def _module(method: str) -> Any:
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    return importlib.import_module(f"dpsynth_jax.frames.{method}")


def result_type(method: str) -> "type[Synthesis]":
    return getattr(_module(method), f"{method.title()}Result")


def dp_synthesize(
    data: "pd.DataFrame",
    method: str = "copula",
    n_synth: int | None = None,
    epsilon: float = 1,
    delta: float = 1e-6,
    utility_eval: bool = False,
    risk_audit: bool = False,
    **options: Any,
) -> "Synthesis":
    """Run the named synthesizer with `options` as its keywords."""
    if utility_eval or risk_audit:
        raise InputError("This version has no utility reports or risk audits.")
    synthesize = getattr(_module(method), f"dp_{method}_synth")
    return synthesize(data, n_synth=n_synth, epsilon=epsilon, delta=delta, **options)
