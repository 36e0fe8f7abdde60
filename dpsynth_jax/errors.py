"""What the package raises and warns with."""

import numbers
from typing import Any


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


class HostError(RuntimeError):
    """Another process of a distributed job failed, or was lost."""


class ReleaseWarning(UserWarning):
    """Something about a release that follows from public or noised values alone."""


def check_count(name: str, value: Any, least: int, most: int) -> None:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_integer and least <= value <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
