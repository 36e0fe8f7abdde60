"""The marginals that matter most, and how much they raise the tables that cover them."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from dpsynth_jax.errors import InputError

MAX_WAY, MAX_MARGINALS = 3, 2_000
# An error in the heaviest marginal, or beside the target, counts this many times over.
EMPHASIS, TARGET_EMPHASIS = 4.0, 2.5


@dataclasses.dataclass(frozen=True)
class Marginal:
    """One to three columns whose joint distribution matters, `weight` relative to the others.

    A `required` one is measured at the finest view, whatever the data. So is any single column.
    """

    columns: Sequence[Hashable]
    weight: float = 1.0
    required: bool = False


@dataclasses.dataclass(frozen=True)
class Workload:
    """Marginals by column position, with the largest weight 1. It fixes compiled shapes."""

    preferred: tuple[tuple[tuple[int, ...], float], ...] = ()
    required: tuple[tuple[tuple[int, ...], float], ...] = ()
    target: int | None = None

    def pair_weights(self, n_columns: int) -> np.ndarray:
        """How much an error in each pair counts."""
        weights = np.ones((n_columns, n_columns))
        if self.target is not None:
            weights[self.target, :] = weights[:, self.target] = TARGET_EMPHASIS
        for columns, weight in self.preferred:
            for pair in itertools.permutations(columns, 2):
                weights[pair] = max(weights[pair], 1 + (EMPHASIS - 1) * weight)
        return weights

    def triple_weights(self) -> dict[tuple[int, ...], float]:
        """How much an error in each listed triple counts."""
        return {c: 1 + (EMPHASIS - 1) * weight for c, weight in self.preferred if len(c) == 3}


NO_WORKLOAD = Workload()


def _position(name: Hashable, names: Sequence[str], argument: str) -> int:
    if not isinstance(name, Hashable) or str(name) not in names:
        raise InputError(f"{argument} names {name!r}, which is not a column.")
    return names.index(str(name))


def _checked(entry: object, names: Sequence[str]) -> tuple[tuple[int, ...], float, bool]:
    marginal = entry if isinstance(entry, Marginal) else Marginal(entry)  # type: ignore[arg-type]
    listed = marginal.columns if isinstance(marginal.columns, tuple | list) else [marginal.columns]
    columns = tuple(sorted({_position(name, names, "workload") for name in listed}))
    if len(columns) != len(listed) or not 1 <= len(columns) <= MAX_WAY:
        raise InputError(
            f"A workload marginal has 1 to {MAX_WAY} distinct columns, not {listed!r}."
        )
    weight = marginal.weight
    if not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
        raise InputError(f"A workload weight must be a positive, finite number, not {weight!r}.")
    return columns, float(weight), bool(marginal.required) or len(columns) == 1


def resolve(workload: object, target: Hashable | None, names: Sequence[str]) -> Workload:
    """Check the arguments: marginals, each a `Marginal` or its columns, or a dict of weights."""
    if isinstance(workload, dict):
        workload = [Marginal(columns, weight) for columns, weight in workload.items()]
    workload = () if workload is None else workload
    if isinstance(workload, str) or not isinstance(workload, Iterable):
        raise InputError(f"workload must be a list of marginals, not {workload!r}.")
    entries = list(itertools.islice(workload, MAX_MARGINALS + 1))
    if len(entries) > MAX_MARGINALS:
        raise InputError(f"A workload may hold at most {MAX_MARGINALS:,} marginals.")
    checked = [_checked(entry, names) for entry in entries]
    heaviest = max((weight for _, weight, _ in checked), default=1.0)
    weights: dict[bool, dict[tuple[int, ...], float]] = {False: {}, True: {}}
    for columns, weight, required in checked:
        weights[required][columns] = max(weights[required].get(columns, 0), weight / heaviest)
    return Workload(
        preferred=tuple(weights[False].items()),
        required=tuple(weights[True].items()),
        target=None if target is None else _position(target, names, "target"),
    )
