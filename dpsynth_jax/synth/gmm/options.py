"""What the Gaussian mixture accepts."""

from typing import Literal

from dpsynth_jax.errors import InputError, check_count

MAX_COMPONENTS, MAX_ROUNDS, MAX_FULL_COLUMNS = 100, 1_000, 64
# The arguments of `spend` that shape its program.
STATIC = "neighbours", "K", "covariance", "max_iter"
Count = int | Literal["auto"]


def check_options(K: object, covariance: object, max_iter: object, n_columns: int) -> None:
    if not isinstance(K, str):
        check_count("K", K, 1, MAX_COMPONENTS)
    elif K != "auto":
        raise InputError(f'K must be a number of components or "auto", not {K!r}.')
    check_count("max_iter", max_iter, 1, MAX_ROUNDS)
    if not isinstance(covariance, str) or covariance not in ("diagonal", "full"):
        raise InputError(f'covariance must be "diagonal" or "full", not {covariance!r}.')
    if covariance == "full" and n_columns > MAX_FULL_COLUMNS:
        raise InputError(
            f'covariance="full" takes up to {MAX_FULL_COLUMNS} columns, not {n_columns:,}.'
        )


def not_numeric(name: str) -> InputError:
    return InputError(
        f"Column {name!r} is not numeric, and the Gaussian mixture takes only numbers. "
        'The methods "adaptive" and "copula" take columns of any type.'
    )
