"""What each column of each row may still be, narrowed by the rules until nothing changes."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.synth.constrained.rules import Boxes, Order, Rule
from dpsynth_jax.table.pieces import Pieces

MAX_SWEEPS, MAX_BRANCHES = 100, 20_000


@dataclasses.dataclass(frozen=True)
class Options:
    """For each row, the pieces of one column that are `open`, and limits on its value."""

    pieces: Pieces
    open: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, pieces: Pieces, open: np.ndarray) -> "Options":
        return cls(pieces, open[None], np.array([-np.inf]), np.array([np.inf]))

    def within(
        self, open: np.ndarray | bool, low: object = -np.inf, high: object = np.inf
    ) -> "Options":
        lows, highs = np.fmax(self.low, np.asarray(low)), np.fmin(self.high, np.asarray(high))
        limited = Options(self.pieces, self.open & open, *np.broadcast_arrays(lows, highs))
        first, last = limited.ends()
        has_room = first <= last
        has_room[:, 0] = True
        return dataclasses.replace(limited, open=limited.open & has_room)

    def fixed(self, values: np.ndarray, known: np.ndarray | bool = True) -> "Options":
        """Rows that are `known` keep only their value; NaN is the missing cell."""
        is_piece = self.pieces.of(values)[:, None] == np.arange(len(self.pieces.first))
        limit = np.where(known, values, np.nan)
        low, high = np.fmax(self.low, limit), np.fmin(self.high, limit)
        # A given value need not lie on the lattice, so its piece stays open without a point.
        possible = np.isnan(values) | (low <= high)
        open = self.open & ((is_piece & possible[:, None]) | ~np.reshape(known, (-1, 1)))
        return Options(self.pieces, open, low, high)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Each piece's first and last position within the limits."""
        is_point = (self.low == self.high)[:, None]
        nearest = self.pieces.nearest(self.low)[:, None]
        first = np.where(is_point, nearest, self.pieces.at_least(self.low)[:, None])
        last = np.where(is_point, nearest, self.pieces.at_most(self.high)[:, None])
        return np.maximum(self.pieces.first, first), np.minimum(self.pieces.last, last)

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest value; no limit for a row that may be missing, or nothing."""
        first, last = self.ends()
        far, value = np.iinfo(np.int64).max // 4, self.pieces.lattice.value
        least = value(np.where(self.open, first, far).min(axis=1))
        most = value(np.where(self.open, last, -far).max(axis=1))
        is_point, is_free = self.low == self.high, self.open[:, 0] | ~self.open.any(axis=1)
        least, most = np.where(is_point, self.low, least), np.where(is_point, self.high, most)
        return np.where(is_free, -np.inf, least), np.where(is_free, np.inf, most)

    def same(self, other: "Options") -> bool:
        pairs = (self.open, other.open), (self.low, other.low), (self.high, other.high)
        return all((mine == theirs).all() for mine, theirs in pairs)


State = dict[int, Options]


class Constraints:
    """Rules over pieces that were cut for them."""

    def __init__(self, rules: Sequence[Rule], pieces: Mapping[int, Pieces]) -> None:
        self.rules, self.pieces = rules, pieces
        self.columns = sorted({column for rule in rules for column in rule.columns})
        # For each rule with boxes, and each of its columns, a matrix of boxes by pieces.
        self._inside = {
            index: [self._matrix(rule, axis) for axis in range(len(rule.columns))]
            for index, rule in enumerate(rules)
            if isinstance(rule, Boxes)
        }

    def _matrix(self, rule: Boxes, axis: int) -> np.ndarray:
        pieces = self.pieces[rule.columns[axis]]
        inside = {each: pieces.inside(each) for each in {box[axis] for box in rule.boxes}}
        rows = [inside[box[axis]] for box in rule.boxes]
        return np.reshape(rows, (len(rows), len(pieces.first))).astype(np.float32)

    def broken(self, values: np.ndarray) -> np.ndarray:
        """Which rows of encoded values, by column, break a rule."""
        broken = np.zeros(values.shape[1], bool)
        piece = {column: self.pieces[column].of(values[column]) for column in self.columns}
        for index, rule in enumerate(self.rules):
            if isinstance(rule, Order):
                broken |= values[rule.columns[0]] > values[rule.columns[1]]
                continue
            # Rows share few combinations of pieces, so each is looked up once.
            pattern = np.zeros(len(broken), np.int64)
            for column in rule.columns:
                keys = pattern * len(self.pieces[column].first) + piece[column]
                _, example, pattern = np.unique(keys, return_index=True, return_inverse=True)
            in_box = np.ones((len(rule.boxes), len(example)), bool)
            for column, inside in zip(rule.columns, self._inside[index], strict=True):
                in_box &= (inside > 0)[:, piece[column][example]]
            broken |= (in_box.any(axis=0) != rule.allowed)[pattern]
        return broken

    def _apply(self, index: int, state: State) -> State:
        rule = self.rules[index]
        options = [state[column] for column in rule.columns]
        if isinstance(rule, Order):
            lower, upper = options
            narrowed = [
                lower.within(True, high=upper.extremes()[1]),
                upper.within(True, low=lower.extremes()[0]),
            ]
            return dict(zip(rule.columns, narrowed, strict=True))
        axes = list(zip(options, self._inside[index], strict=True))
        if rule.allowed:
            reachable = np.all(np.broadcast_arrays(*(o.open @ m.T > 0 for o, m in axes)), axis=0)
            keep = [reachable @ inside > 0 for _, inside in axes]
        else:
            # Where all the other columns are stuck inside the box, this one must leave it.
            can_leave = np.array(np.broadcast_arrays(*(o.open @ (1 - m.T) > 0 for o, m in axes)))
            others_stuck = can_leave.sum(axis=0) - can_leave == 0
            keep = [stuck @ m == 0 for stuck, (_, m) in zip(others_stuck, axes, strict=True)]
        return {
            column: dataclasses.replace(each, open=each.open & kept)
            for column, each, kept in zip(rule.columns, options, keep, strict=True)
        }

    def narrow(self, state: State) -> State:
        """Close what no valid row can use. If the rules form no cycle, all that is left works."""
        for _ in range(MAX_SWEEPS):
            before, state = state, dict(state)
            for index in range(len(self.rules)):
                state |= self._apply(index, state)
            if all(state[column].same(before[column]) for column in self.columns):
                break
        return state

    def satisfiable(self, state: State) -> bool:
        """Whether any row fits a state of one row, by halving the options until one is left."""
        pending = [state]
        for _ in range(MAX_BRANCHES):
            if not pending:
                return False
            state = self.narrow(pending.pop())
            if not all(options.open.any() for options in state.values()):
                continue
            undecided = [c for c in self.columns if state[c].open.sum() > 1]
            if not undecided:
                return True
            column = min(undecided, key=lambda c: state[c].open.sum())
            early = np.cumsum(state[column].open) <= state[column].open.sum() // 2
            pending += [state | {column: state[column].within(half)} for half in (~early, early)]
        raise InputError("The rules are too entangled to tell whether any row can satisfy them.")
