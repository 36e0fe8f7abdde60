"""Checks that every synthesizer's `fit` makes before it is traced."""

import numbers

from dpsynth_jax.errors import InputError

MAX_BINS = 65_000


def check_count(name: str, value: object, least: int, most: int) -> None:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if value is not None and not (is_integer and least <= int(value) <= most):  # type: ignore[call-overload]
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def check_bins(n_bins: object) -> None:
    check_count("n_bins", n_bins, 1, MAX_BINS)
