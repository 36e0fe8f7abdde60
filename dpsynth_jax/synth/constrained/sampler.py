"""Draw rows from the mixture, given some of their values and within the rules.

A condition reweights the components by its likelihood and restricts each column, so no draw is
wasted however rare it is. A row that then breaks a rule is drawn again, which leaves exactly the
model's law on valid rows. If that keeps failing, its columns are drawn one at a time, each among
the values that the rules still allow.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.synth.adaptive import Adaptive
from dpsynth_jax.synth.constrained.options import Constraints, Options, State
from dpsynth_jax.synth.constrained.rules import Rule, sets_on
from dpsynth_jax.table import Schema
from dpsynth_jax.table.conditions import ValueSet
from dpsynth_jax.table.domain import Lattice, lattice_rows
from dpsynth_jax.table.pieces import Pieces

PLAIN_ROUNDS, GUIDED_ROUNDS = 12, 40
CHUNK_CELLS = 2**21
# Values that the model rules out keep this much, for when the rules or a given row need them.
LAST_RESORT = 1e-10


def _all_open(pieces: Pieces, nullable: bool, has_values: bool = True) -> Options:
    is_missing = np.arange(len(pieces.first)) == 0
    return Options.of(pieces, np.where(is_missing, nullable, has_values))


def check_satisfiable(rules: Sequence[Rule], schema: Mapping) -> None:
    """Refuse rules that no row of the public domain satisfies."""
    pieces, state = {}, {}
    for index, (name, column) in enumerate(schema.items()):
        if any(index in rule.columns for rule in rules):
            lattice = Lattice(*map(np.array, lattice_rows(name, column)[-1]))  # type: ignore[arg-type]
            pieces[index] = Pieces.cut(lattice, np.zeros(0, int), sets_on(index, rules))
            state[index] = _all_open(
                pieces[index], column.nullable is not False, column.categories != ()
            )
    if not Constraints(rules, pieces).satisfiable(state):
        raise InputError("No row within the schema's domain can satisfy all the rules.")


def _choose_component(rng: np.random.Generator, posterior: np.ndarray, n_rows: int) -> np.ndarray:
    """With a posterior for each row, a block is drawn first, since running sums are slow."""
    rows = np.arange(n_rows)
    if len(posterior) == 1:
        return _choose(rng, posterior, np.zeros_like(rows))
    blocks = posterior.reshape(n_rows, -1, math.gcd(posterior.shape[1], 64))
    block = _choose(rng, blocks @ np.ones(blocks.shape[2], np.float32), rows)
    return block * blocks.shape[2] + _choose(rng, blocks[rows, block], rows)


def _choose(rng: np.random.Generator, weights: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each entry of `group`, an index drawn by that row of `weights`."""
    through = np.cumsum(weights, axis=1, dtype=float)
    through = np.divide(
        through, through[:, -1:], out=np.ones_like(through), where=through[:, -1:] > 0
    )
    ladder = (through + np.arange(len(weights))[:, None]).ravel()
    spots = group + rng.random(len(group)) * (1 - 1e-9)
    return np.searchsorted(ladder, spots, side="right") - group * weights.shape[1]


@dataclasses.dataclass(frozen=True)
class ColumnLaw:
    """One column: a bin by the component's `probabilities`, then a piece by its `share` of that."""

    pieces: Pieces
    probabilities: np.ndarray
    bin: np.ndarray
    share: np.ndarray
    in_model: np.ndarray

    @classmethod
    def of(cls, model: Adaptive, index: int, sets: set[ValueSet]) -> "ColumnLaw":
        columns, layout = model.columns, model.bins.layout
        starts, offset = np.asarray(columns.starts[index]), layout.offsets[index]
        lattice = jax.tree.map(lambda field: field[index, 0], columns.lattice)
        pieces = Pieces.cut(lattice, starts, sets)
        leaf = pieces.leaves(starts)
        part = np.append(1, (pieces.last - pieces.first + 1)[1:] / np.diff(starts)[leaf[1:]])
        bins = np.asarray(model.bins.of_leaf)[index, leaf] - offset
        probabilities = np.asarray(model.probabilities)[:, offset : offset + layout.widths[index]]
        counts = np.asarray(columns.counts)[index, leaf]
        mass = (counts + LAST_RESORT) * part
        # A value with a bin to itself is in the model even if the column stage missed it.
        is_alone = np.bincount(bins, minlength=probabilities.shape[1])[bins] == 1
        in_model = ((counts > 0) | is_alone) & (probabilities.sum(axis=0)[bins] > 0)
        share = mass / np.bincount(bins, mass)[bins]
        return cls(pieces, probabilities + np.float32(LAST_RESORT), bins, share, in_model)

    @functools.cached_property
    def _members(self) -> np.ndarray:
        return self.bin == np.arange(self.probabilities.shape[1])[:, None]

    def _weights(self, options: Options) -> np.ndarray:
        if ((options.low == options.high) | np.isinf(options.low) & np.isinf(options.high)).all():
            return options.open * self.share  # No limit cuts through a piece of several.
        first, last = options.ends()
        part = (last - first + 1).clip(min=0) / (self.pieces.last - self.pieces.first + 1).clip(
            min=1
        )
        part[:, 0] = 1
        return options.open * self.share * part

    def likelihood(self, options: Options) -> np.ndarray:
        """By row and component, up to a factor for each row."""
        by_bin = self._weights(options) @ self._members.T
        by_bin /= by_bin.max(axis=1, keepdims=True).clip(min=1e-300)
        return by_bin.astype(np.float32) @ self.probabilities.T

    def draw(self, rng: np.random.Generator, options: Options, component: np.ndarray) -> np.ndarray:
        weights, (first, last) = self._weights(options), options.ends()
        by_bin, rows = weights @ self._members.T, np.arange(len(component))
        if len(weights) == 1:
            bins = _choose(rng, self.probabilities * by_bin, component)
            piece = _choose(rng, self._members * weights, bins)
        else:
            bins = _choose(rng, self.probabilities[component] * by_bin, rows)
            piece = _choose(rng, self._members[bins] * weights, rows)
        first, last = (ends[rows % len(ends), piece] for ends in (first, last))
        values = self.pieces.lattice.value(rng.integers(first, np.maximum(first, last) + 1))
        values = np.where(options.low == options.high, options.low, values)
        return np.where(piece == 0, np.nan, values)


class Sampler:
    """The model's law on valid rows in which each column of `wanted` lies in its set."""

    def __init__(
        self, model: Adaptive, schema: Schema, rules: Sequence[Rule], wanted: Mapping[int, ValueSet]
    ) -> None:
        model = jax.device_get(model)
        self._weights, self._wanted = np.asarray(model.weights), wanted
        self._laws, self._state = [], {}
        for index, column in enumerate(schema.values()):
            given = {wanted[index]} if index in wanted else set()
            law = ColumnLaw.of(model, index, sets_on(index, rules) | given)
            options = _all_open(law.pieces, bool(column.nullable), column.categories != ())
            self._laws.append(law)
            self._state[index] = options.within(law.pieces.inside(*given)) if given else options
        self._constraints = Constraints(rules, dict(enumerate(law.pieces for law in self._laws)))
        self.broken = self._constraints.broken

    def check_possible(self, names: Sequence[str], point: np.ndarray) -> None:
        """Refuse a condition of probability zero. `point` has its single values, or NaN."""
        state = self._given(point[:, None])
        for index in {*self._wanted, *np.flatnonzero(~np.isnan(point))}:
            if not (state[index].open & self._laws[index].in_model).any():
                raise InputError(
                    f"The condition has probability zero: the model has no such value of "
                    f"{names[index]!r}."
                )
        if not self._constraints.satisfiable(state):
            raise InputError("The condition has probability zero: the rules forbid it.")

    def _given(self, partial: np.ndarray) -> State:
        known = ~np.isnan(partial)
        return {
            index: options.fixed(partial[index], known[index]) if known[index].any() else options
            for index, options in self._state.items()
        }

    def _propose(
        self, rng: np.random.Generator, partial: np.ndarray, n_rows: int, guided: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and which are valid. `partial` has one row for all of them, or one for each."""
        constraints, known = self._constraints, ~np.isnan(partial)
        state = constraints.narrow(self._given(partial))
        posterior = self._weights[None]
        informative = {*constraints.columns, *self._wanted, *np.flatnonzero(known.any(axis=1))}
        for index in sorted(informative, key=lambda index: len(state[index].open)):
            posterior = posterior * self._laws[index].likelihood(state[index])
            posterior /= posterior.max(axis=1, keepdims=True).clip(min=1e-37)
        component = _choose_component(rng, posterior, n_rows)

        values, valid = np.empty((len(state), n_rows)), np.ones(n_rows, bool)
        for index in rng.permutation(len(state)):
            valid &= state[index].open.any(axis=1)
            is_given = known[index].all()
            draw = self._laws[index].draw
            values[index] = partial[index] if is_given else draw(rng, state[index], component)
            if guided and index in constraints.columns:
                state = constraints.narrow(state | {index: state[index].fixed(values[index])})
        return values, valid & ~constraints.broken(values)

    def complete(self, rng: np.random.Generator, partial: np.ndarray, n_rows: int) -> np.ndarray:
        """Fill in the NaNs of `partial`, which has one row for all `n_rows` or one for each."""
        values, pending = np.empty((len(partial), n_rows)), np.arange(n_rows)
        widest = max(len(self._weights), *(len(law.bin) for law in self._laws))
        for attempt in range(PLAIN_ROUNDS + GUIDED_ROUNDS):
            guided, is_shared = attempt >= PLAIN_ROUNDS, partial.shape[1] == 1
            size = CHUNK_CELLS // (1 if is_shared and not guided else widest)
            failed = [pending[:0]]
            for start in range(0, len(pending), size):
                rows = pending[start : start + size]
                given = partial if is_shared else partial[:, rows]
                values[:, rows], valid = self._propose(rng, given, len(rows), guided)
                failed.append(rows[~valid])
            if not len(pending := np.concatenate(failed)):
                return values
        raise InputError(f"Row {pending[0]} cannot be completed without breaking a rule.")
