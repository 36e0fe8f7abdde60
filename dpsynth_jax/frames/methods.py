"""The synthesizers by name. Importing this loads none of them."""

import copy
import importlib
from typing import TYPE_CHECKING, Any

from dpsynth_jax.errors import InputError

if TYPE_CHECKING:
    from dpsynth_jax.frames.intake import TableLike
    from dpsynth_jax.frames.result import Synthesis

METHODS = ("adaptive", "copula", "gmm", "marginals", "pate")


def _module(method: str) -> Any:
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    return importlib.import_module(f"dpsynth_jax.frames.{method}")


def result_type(method: str) -> "type[Synthesis]":
    return getattr(_module(method), f"{method.title()}Result")


def dp_synthesize(
    data: "TableLike",
    method: str = "copula",
    n_synth: int | None = None,
    epsilon: float = 1,
    delta: float = 1e-6,
    utility_eval: bool = True,
    risk_audit: bool = True,
    **options: Any,
) -> "Synthesis":
    """Run the named synthesizer with `options` as its keywords, and report on the result.

    `result.report`, with its `utility` and `risk`, reads the real rows and is confidential.
    """
    synthesize = getattr(_module(method), f"dp_{method}_synth")
    result = synthesize(data, n_synth=n_synth, epsilon=epsilon, delta=delta, **options)
    if not (utility_eval or risk_audit):
        return result
    from dpsynth_jax.frames.reports import report_on_release

    report = report_on_release(result, data, utility_eval, risk_audit, **options)
    reported = copy.copy(result)  # Unlike `dataclasses.replace`, this keeps the decoded rows.
    object.__setattr__(reported, "report", report)
    return reported
