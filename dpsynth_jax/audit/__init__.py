"""Exact nearest neighbours and disclosure audits on encoded tables. Keep them confidential."""

from dpsynth_jax.audit.closeness import tpr_ceiling
from dpsynth_jax.audit.tables import (
    attribute,
    exact_copies,
    linkage,
    membership,
    nearest,
    singling_out,
)

__all__ = [
    "attribute",
    "exact_copies",
    "linkage",
    "membership",
    "nearest",
    "singling_out",
    "tpr_ceiling",
]
