"""Reconcile a declared column with its storage type, which is public too."""

import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.table.column import BOUNDED, TIMES, UNLEARNABLE, Column
from dpsynth_jax.table.decoding import stored_label
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.table.text import MICROSECONDS_A_DAY


def conform(name: str, column: Column, storage: Storage) -> Column:
    """Add what the storage type implies, and take away the values that it cannot hold."""

    def refuse(claim: str) -> InputError:
        return InputError(
            f"Column {name!r} is stored as {storage.dtype}, which cannot hold {claim}."
        )

    if storage.is_null:
        return UNLEARNABLE
    kind = column.type or ("categorical" if storage.categorical else storage.kind)
    if kind != "categorical" and storage.kind is not None:
        is_flag = storage.kind == "boolean" and kind != "boolean"
        is_other_duration = (kind == "duration") != (storage.kind == "duration")
        if is_flag or is_other_duration or (kind in TIMES) != (storage.kind in TIMES):
            raise refuse(f"the schema's type {kind}")
        if (kind, storage.kind) in (("real", "integer"), ("datetime", "date")):
            column = _coarsened(column, storage.kind)
            kind = storage.kind
    column = column.replace(type=kind)
    if not storage.holds_missing:
        column = column.replace(nullable=False)
    if kind == "categorical" and storage.ordered and column.categories is None:
        column = column.replace(ordered=True)
    if kind == "real" and column.decimals is None and storage.decimal_type is not None:
        column = column.replace(decimals=min(storage.decimal_type.scale, 22))
    if column.categories and storage.kind is not None:
        stored = {stored_label(label, storage): label for label in reversed(column.categories)}
        stored.pop(None, None)
        if not stored:
            raise refuse("any of the schema's categories")
        kept = {id(label) for label in stored.values()}
        column = column.replace(categories=tuple(c for c in column.categories if id(c) in kept))
    if kind in BOUNDED:
        least, most = storage.limits(kind)
        lower = None if column.lower is None else max(column.lower, least)
        upper = None if column.upper is None else min(column.upper, most)
        if (least if lower is None else lower) > (most if upper is None else upper):
            raise refuse("any value within the schema's bounds")
        column = column.replace(lower=lower, upper=upper)
    return column


def _coarsened(column: Column, kind: str) -> Column:
    """A real column's bounds as integers, or a datetime's as dates."""
    unit = MICROSECONDS_A_DAY if kind == "date" else 1
    lower = None if column.lower is None else float(np.ceil(column.lower / unit))
    upper = None if column.upper is None else float(np.floor(column.upper / unit))
    return column.replace(lower=lower, upper=upper, decimals=None)
