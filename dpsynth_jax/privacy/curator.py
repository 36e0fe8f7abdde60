"""Spending a budget step by step from the host, where labels are strings."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Key

from dpsynth_jax.compiling import for_size
from dpsynth_jax.hosts import ALONE, Hosts
from dpsynth_jax.privacy.accounting import Cost
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.privacy.neighbours import Neighbours, Sensitivity
from dpsynth_jax.privacy.noise import Noise
from dpsynth_jax.privacy.release import Spending, calibrate, measure
from dpsynth_jax.privacy.report import Step, steps_of

# Counts are noised in blocks of one size, so that one compiled program serves them all.
BLOCK = 1_024
ROW_COUNT_SHARE = 0.02
_measure = jax.jit(measure)


@dataclasses.dataclass(frozen=True)
class NoisyCounts:
    values: np.ndarray
    noise: Noise
    pure: bool
    reach: int = 1

    @property
    def sd(self) -> float:
        return float(self.noise.scale) * (math.sqrt(2) if self.pure else 1)

    def surprise(self, total: np.ndarray, cells: int = 1) -> np.ndarray:
        """Minus the log of Chernoff's bound on noise alone reaching `total` over `cells` cells."""
        # Whatever the noise, one person is never a surprise.
        height = np.maximum(total - self.reach, 0) / float(self.noise.scale)
        if not self.pure:
            return height**2 / (2 * cells)
        tilt = height / (np.hypot(cells, height) + cells)
        return tilt * height + cells * np.log1p(-np.minimum(tilt**2, 1 - 1e-15))


class Curator:
    """Releases counts until its caller takes what is left of `total`.

    Later costs may follow from earlier answers: with a fixed total, such choices compose.
    Every host must bring the same counts, and all get the leader's answers.
    """

    def __init__(
        self,
        key: Key[Array, ""],
        total: Cost,
        neighbours: Neighbours,
        n_rows: int,
        hosts: Hosts = ALONE,
    ) -> None:
        self.total, self.neighbours, self._hosts = total, neighbours, hosts
        self._key, self._n_rows, self._draws = key, n_rows, 0
        self._spent: dict[str, list[Spending]] = {}

    @functools.cached_property
    def n_rows(self) -> float:
        """The number of rows, noised and paid for if it is private."""
        if not self.neighbours.hides_row_count:
            return self._n_rows
        amount, count = self.total.amount * ROW_COUNT_SHARE, np.array([self._n_rows])
        noisy = self._release("rough row count", count, self.neighbours.single_count, amount)
        return max(float(noisy.values[0]), 1)

    def price(self, sd: float) -> float:
        """The cost of a histogram whose noise has this standard deviation."""
        l1, l2 = self.neighbours.histogram
        return math.sqrt(2) * l1 / sd if self.total.pure else l2**2 / (2 * sd**2)

    def histogram(self, measured: str, counts: np.ndarray, amount: float) -> NoisyCounts:
        """Counts on public cells, in at most one of which each row falls."""
        return self._release(measured, counts, self.neighbours.histogram, amount)

    def frequent(
        self, measured: str, parts: Iterable[tuple[Any, np.ndarray]], amount: float, delta: float
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """The cells, themselves private, whose noisy counts pass a threshold, with those counts.

        `parts` holds arrays of cells and their counts. With k rows to a person, cells of up to k
        rows are never candidates. A cell that is one in only one of two neighbouring tables so has
        at most 2k rows there, and passes with probability at most `delta` / k; each table has at
        most k such cells. On the rest, this is a histogram.
        """
        reach, noised = self.neighbours.reach, 0
        add_noise = self._step(measured, self.neighbours.histogram, amount)
        threshold = 2 * reach + add_noise(np.zeros(0), 0).noise.tail(delta / reach)
        for cells, counts in parts:
            candidates = np.flatnonzero(counts > reach)
            noisy = add_noise(counts[candidates], noised).values
            noised += len(candidates)
            passed = noisy > threshold
            yield cells.take(candidates[passed]), noisy[passed]

    def _release(
        self, measured: str, counts: np.ndarray, sensitivity: Sensitivity, amount: float
    ) -> NoisyCounts:
        return self._step(measured, sensitivity, amount)(counts, 0)

    def _step(
        self, measured: str, sensitivity: Sensitivity, amount: float
    ) -> Callable[[np.ndarray, int], NoisyCounts]:
        """Pay for a long vector of counts. The result noises the stretch of it at an offset."""
        if not 0 < amount <= self.remaining.amount:
            raise RuntimeError(f"The step {measured!r} does not fit the budget.")
        # One key for each step, so that how many blocks it needs shifts no other step's noise.
        key, self._draws = subkey(self._key, str(self._draws)), self._draws + 1
        cost = Cost(np.float64(amount), self.total.pure)
        noise, measure_block = calibrate(sensitivity, cost), for_size(_measure, BLOCK)
        self._spent.setdefault(measured, []).append(Spending.of(noise, cost))

        def add_noise(counts: np.ndarray, offset: int) -> NoisyCounts:
            # Two stretches may share a block. Each keeps the noise of its own cells alone.
            first, before = divmod(offset, BLOCK)
            padded = np.pad(counts.astype(np.int64), (before, -(before + len(counts)) % BLOCK))
            for index, block in enumerate(padded.reshape(-1, BLOCK), first):
                block[:] = measure_block(subkey(key, str(index)), block, sensitivity, cost).value
            values = self._hosts.from_leader(padded[before : before + len(counts)])
            return NoisyCounts(values, noise, cost.pure, self.neighbours.reach)

        return add_noise

    @property
    def remaining(self) -> Cost:
        spent = sum(part.cost.amount for parts in self._spent.values() for part in parts)
        return Cost(np.float64(self.total.amount - spent), self.total.pure)

    @property
    def steps(self) -> list[Step]:
        stack = functools.partial(jax.tree.map, lambda *leaves: np.stack(leaves))
        return steps_of({name: stack(*parts) for name, parts in self._spent.items()})
