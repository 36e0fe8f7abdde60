"""What a synthetic table discloses. These read the real rows, so their results are confidential."""

from dpsynth_jax.frames.audits.attacks import (
    audit_attribute_disclosure,
    audit_exact_copies,
    audit_linkage_risk,
    audit_membership_risk,
    audit_risk,
    audit_singling_out,
)
from dpsynth_jax.frames.audits.results import Risk

__all__ = [
    "Risk",
    "audit_attribute_disclosure",
    "audit_exact_copies",
    "audit_linkage_risk",
    "audit_membership_risk",
    "audit_risk",
    "audit_singling_out",
]
