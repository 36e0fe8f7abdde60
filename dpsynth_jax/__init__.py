"""Differentially private synthetic data, and valid inference from privatized statistics.

Names load on first use, so that the command line starts without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpsynth_jax import audit, datasets, evaluate, pumba, study, synth
    from dpsynth_jax.errors import HostError, InputError, ReleaseWarning
    from dpsynth_jax.frames.adaptive import dp_adaptive_synth
    from dpsynth_jax.frames.audits import (
        audit_attribute_disclosure,
        audit_exact_copies,
        audit_linkage_risk,
        audit_membership_risk,
        audit_risk,
        audit_singling_out,
    )
    from dpsynth_jax.frames.clip import clip_data
    from dpsynth_jax.frames.copula import dp_copula_synth
    from dpsynth_jax.frames.epsilon_audit import audit_epsilon
    from dpsynth_jax.frames.files import ReadOptions
    from dpsynth_jax.frames.gmm import dp_gmm_synth
    from dpsynth_jax.frames.inference import (
        Inference,
        dp_release_mean,
        dp_release_regression,
        dp_release_table,
        forest_plot,
        load_published,
        rate_regression,
    )
    from dpsynth_jax.frames.marginals import dp_marginals_synth
    from dpsynth_jax.frames.methods import dp_synthesize
    from dpsynth_jax.frames.pate import dp_pate_synth
    from dpsynth_jax.frames.reports import compare
    from dpsynth_jax.frames.saving import load
    from dpsynth_jax.frames.utility import (
        evaluate_downstream,
        evaluate_marginals,
        evaluate_multivariate,
        evaluate_propensity,
        evaluate_univariate,
        evaluate_utility,
    )
    from dpsynth_jax.privacy.keys import secure_key
    from dpsynth_jax.privacy.ledger import (
        check_synth_budget,
        new_synth_budget,
        open_synth_budget,
        spend_synth,
    )
    from dpsynth_jax.privacy.mechanisms import gaussian_mech, laplace_mech, rlaplace
    from dpsynth_jax.synth.adaptive import Marginal
    from dpsynth_jax.synth.constrained.rules import Allow, Forbid, NotAbove
    from dpsynth_jax.table import Schema

__version__ = "0.1.0"

__all__ = [
    "Allow",
    "Forbid",
    "HostError",
    "Inference",
    "InputError",
    "Marginal",
    "NotAbove",
    "ReadOptions",
    "ReleaseWarning",
    "Schema",
    "audit",
    "audit_attribute_disclosure",
    "audit_epsilon",
    "audit_exact_copies",
    "audit_linkage_risk",
    "audit_membership_risk",
    "audit_risk",
    "audit_singling_out",
    "check_synth_budget",
    "clip_data",
    "compare",
    "datasets",
    "dp_adaptive_synth",
    "dp_copula_synth",
    "dp_gmm_synth",
    "dp_marginals_synth",
    "dp_pate_synth",
    "dp_release_mean",
    "dp_release_regression",
    "dp_release_table",
    "dp_synthesize",
    "evaluate",
    "evaluate_downstream",
    "evaluate_marginals",
    "evaluate_multivariate",
    "evaluate_propensity",
    "evaluate_univariate",
    "evaluate_utility",
    "forest_plot",
    "gaussian_mech",
    "laplace_mech",
    "load",
    "load_published",
    "new_synth_budget",
    "open_synth_budget",
    "pumba",
    "rate_regression",
    "rlaplace",
    "secure_key",
    "spend_synth",
    "study",
    "synth",
]

_NAMES_BY_MODULE = {
    "errors": ["HostError", "InputError", "ReleaseWarning"],
    "frames.adaptive": ["dp_adaptive_synth"],
    "frames.files": ["ReadOptions"],
    "frames.gmm": ["dp_gmm_synth"],
    "frames.pate": ["dp_pate_synth"],
    "frames.audits": [
        "audit_attribute_disclosure",
        "audit_exact_copies",
        "audit_linkage_risk",
        "audit_membership_risk",
        "audit_risk",
        "audit_singling_out",
    ],
    "frames.utility": [
        "evaluate_downstream",
        "evaluate_marginals",
        "evaluate_multivariate",
        "evaluate_propensity",
        "evaluate_univariate",
        "evaluate_utility",
    ],
    "frames.reports": ["compare"],
    "frames.epsilon_audit": ["audit_epsilon"],
    "frames.clip": ["clip_data"],
    "frames.copula": ["dp_copula_synth"],
    "frames.inference": [
        "Inference",
        "dp_release_mean",
        "dp_release_regression",
        "dp_release_table",
        "forest_plot",
        "load_published",
        "rate_regression",
    ],
    "frames.marginals": ["dp_marginals_synth"],
    "frames.methods": ["dp_synthesize"],
    "frames.saving": ["load"],
    "privacy.keys": ["secure_key"],
    "privacy.ledger": [
        "check_synth_budget",
        "new_synth_budget",
        "open_synth_budget",
        "spend_synth",
    ],
    "privacy.mechanisms": ["gaussian_mech", "laplace_mech", "rlaplace"],
    "synth.adaptive": ["Marginal"],
    "synth.constrained.rules": ["Allow", "Forbid", "NotAbove"],
    "table": ["Schema"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
