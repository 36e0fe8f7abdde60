"""Complete a schema with part of the budget: kinds and formats, then categories, then bounds."""

import dataclasses
import itertools
import math
import warnings

import numpy as np

from dpsynth_jax.errors import ReleaseWarning
from dpsynth_jax.privacy.curator import Curator, NoisyCounts
from dpsynth_jax.table import text
from dpsynth_jax.table.column import BOUNDED, UNLEARNABLE, Column, Label
from dpsynth_jax.table.discovery import bounds
from dpsynth_jax.table.discovery.kinds import CHOICES, TRUE_FALSE_FORMATS, Tally, count_votes
from dpsynth_jax.table.discovery.labels import ordered, release_labels
from dpsynth_jax.table.discovery.purse import Need, Purse
from dpsynth_jax.table.discovery.worth import Worth, appraise_labels
from dpsynth_jax.table.domain import FEW_VALUES, build_domain
from dpsynth_jax.table.records import Records, may_need_labels, votes_on_kind
from dpsynth_jax.table.rows import Table
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.table.streaming import driven
from dpsynth_jax.threads import THREADED_ROWS, in_threads

# For each stage, what is nice to have and what it cannot do without.
KIND_NEEDS = Need(300, 0.06), Need(10, 0.25)
BOUND_NEEDS = Need(5_000, 0.15), Need(25, 0.4)
ZOOM_NEEDS = Need(2_000, 0.04), Need(12, 0.12)
MAX_ZOOMS = 7
SECOND_LOOK_SD, SECOND_LOOK_SHARE = 2, 0.5
# Learned bounds are up to four times too wide, and float64 holds the integers up to 2^53.
ROUNDED_INTEGERS = 2**55
STRAY_VOTE = 1e-4
UNREAD_SHARE = 0.05


@dataclasses.dataclass(frozen=True)
class Learned:
    """`columns` are those of the table's values."""

    columns: dict[str, Column]
    storage: dict[str, Storage]
    table: Table


def _warn(message: str) -> None:
    warnings.warn(message, ReleaseWarning, stacklevel=2)


def _tally(votes: np.ndarray, storage: Storage, purse: Purse) -> Tally:
    votes = votes if storage.is_object else votes[:1]
    noisy = purse.curator.histogram("kinds and formats", votes.ravel(), purse.take(*KIND_NEEDS))
    stands = noisy.values > noisy.reach + noisy.noise.tail(STRAY_VOTE)
    if not stands.any():
        # With too few rows for a clear winner, choose among the usual suspects only.
        usual = [text.Look.WORD, text.Look.INTEGER, text.Look.DECIMAL_POINT]
        stands[usual[noisy.values[usual].argmax()]] = True
    clear = np.where(stands, noisy.values.clip(min=1), 0)
    return Tally(np.pad(clear, (0, 2 * CHOICES - len(clear))).reshape(2, CHOICES))


def _word_for_missing(tally: Tally, released: dict[Label, float]) -> str | None:
    """In a mix of typed cells and words, the word that stands for missing, as N does in a census
    file. None if the frequent labels cover the typed cells too, so that categories lose nothing.
    """
    spellings = [text.spell(label) for label in released]
    is_flag = np.isin(text.boolean_format(spellings), range(TRUE_FALSE_FORMATS))
    words = list(itertools.compress(released, (text.looks(spellings) == text.Look.WORD) & ~is_flag))
    in_words = sum(released[word] for word in words)
    uncovered = tally.typed - (sum(released.values()) - in_words)
    if uncovered <= max(0.1 * (tally.typed + tally.others), tally.others - in_words):
        return None
    return str(words[0]) if words else ""


def _is_mostly_labels(column: Column, tally: Tally | None) -> bool:
    is_wordy = tally is None or tally.kind == "categorical" or tally.others > tally.typed
    return may_need_labels(column) and is_wordy


def _learn_kind_and_labels(
    name: str,
    records: Records,
    column: Column,
    tally: Tally | None,
    worth: Worth,
    purse: Purse,
    delta: float,
) -> tuple[Column, Storage]:
    storage, released = records.storage[name], None
    if tally is not None:
        kind, missing = column.type or tally.kind, column.missing or tally.missing_word
        is_mixed = tally.others or tally.tells_absences_apart
        if column.type is None and kind != "categorical" and is_mixed:
            # It may yet need bounds, so it cannot spend all.
            released = release_labels(records, name, purse.curator, Worth.USUAL.take(purse), delta)
            word = _word_for_missing(tally, released)
            kind, missing = "categorical" if word is None else kind, word or missing
        if kind != "categorical":
            unread = tally.of(text.Look.WORD) - (released or {}).get(missing or "", 0)
            if unread > UNREAD_SHARE * (tally.typed + unread) and column.missing is None:
                _warn(f"Many cells of column {name!r} are not {kind} values, and count as missing.")
            column = column.replace(type=kind, missing=missing)
            # Whole numbers that are written 1,234 can only be grouped.
            is_settled = column.type == "integer" and column.lacks is None
            if not (is_settled and tally.of(text.Look.EITHER_COMMA)):
                column = column.replace(format=tally.format(name, column))
            return column, dataclasses.replace(storage, as_text=tally.as_text)
    if not may_need_labels(column):
        return column, storage

    if released is None:
        released = release_labels(records, name, purse.curator, worth.take(purse), delta)
    if not released:
        return UNLEARNABLE, storage
    return column.replace(type="categorical", categories=ordered(released, records, name)), storage


def _look_at_magnitudes(
    counts: np.ndarray, kind: str, purse: Purse
) -> tuple[NoisyCounts, bounds.Extent | None]:
    """A column that seems all zero or missing needs little else, so it gets a closer look."""
    curator, first = purse.curator, purse.take(*BOUND_NEEDS)
    noisy = curator.histogram("bounds", counts, first)
    extent = bounds.first_extent(noisy, curator.n_rows, kind)
    second = purse.offer(Need(curator.n_rows / SECOND_LOOK_SD, SECOND_LOOK_SHARE))
    if (extent is None or extent.is_zero) and second > 2 * first:
        noisy = curator.histogram("bounds", counts, purse.pay(second))
        extent = bounds.first_extent(noisy, curator.n_rows, kind)
    return noisy, extent


def _learn_bounds(
    table: Table, columns: dict[str, Column], storage: dict[str, Storage], purses: dict[str, Purse]
) -> dict[str, Column]:
    """The columns that lacked bounds, completed. All are counted together, in each pass."""
    rows = {name: row for row, (name, column) in enumerate(columns.items()) if column.lacks}
    count_cells = driven(bounds.count_cells, table, next(iter(purses.values())).curator.neighbours)
    windows = np.full((len(columns), 2), np.nan)
    counts = np.asarray(count_cells(table, windows))
    extents, learned = {}, {}
    for name, row in rows.items():
        column = columns[name]
        noisy, extents[name] = _look_at_magnitudes(counts[row], str(column.type), purses[name])
        surprises = noisy.surprise(noisy.values[[bounds.NAN, bounds.INFINITE]])
        has_missing, has_infinite = (surprises > bounds.CLEAR).tolist()
        learned[name] = column.replace(nullable=has_missing) if column.nullable is None else column
        if has_infinite and extents[name]:
            _warn(f"Column {name!r} has infinite cells, which come back as its finite bounds.")

    for _ in range(MAX_ZOOMS):
        narrow = {
            name: extent
            for name, extent in extents.items()
            if extent and extent.narrow
            if columns[name].type in bounds.FRACTIONAL
            or extent.upper - extent.lower > 2 * FEW_VALUES
        }
        if not narrow:
            break
        for name, extent in narrow.items():
            windows[rows[name]] = extent.lower, extent.upper
        counts = np.asarray(count_cells(table, windows))[:, : bounds.ZOOM_CELLS]
        for name, extent in narrow.items():
            purse = purses[name]
            noisy = purse.curator.histogram("bounds", counts[rows[name]], purse.take(*ZOOM_NEEDS))
            extents[name] = bounds.zoomed(noisy, extent)
    return {name: _bounded(learned[name], storage[name], extents[name]) for name in rows}


def _bounded(column: Column, storage: Storage, extent: bounds.Extent | None) -> Column:
    if extent is None:
        return UNLEARNABLE.replace(missing=column.missing)
    step = None if column.decimals is None else 10.0**-column.decimals
    step = {"real": step, "duration": 1e-6}.get(str(column.type), 1)
    lower, upper = extent.lower, extent.upper
    if step:
        lower, upper = math.floor(lower / step) * step, math.ceil(upper / step) * step
    least, most = storage.limits(str(column.type))
    least = least if column.lower is None else column.lower
    most = most if column.upper is None else column.upper
    lower, upper = (float(np.clip(bound, least, most)) for bound in (lower, upper))
    return column.replace(
        lower=lower if column.lower is None else least,
        upper=upper if column.upper is None else most,
    )


def _warn_of_losses(name: str, declared: Column, column: Column) -> None:
    if column.categories == () and declared.categories is None:
        suspects = (
            "identifiers, free text and empty columns"
            if may_need_labels(declared)
            else "empty columns"
        )
        _warn(
            f"Nothing about column {name!r} stands out from the noise, so it comes back missing, "
            f"as {suspects} do. If it is something else, declare it in the schema, or use more "
            "rows or a larger epsilon."
        )
    elif column.type == "integer" and max(map(abs, column.limits)) > ROUNDED_INTEGERS:
        _warn(
            f"Column {name!r} reaches past 2^53, so its integers keep about 16 digits. If they are "
            "codes, declare it categorical, which keeps them exact."
        )


def learn(
    records: Records,
    declared: dict[str, Column],
    curator: Curator,
    delta: float,
    block_rows: int | None = None,
) -> Learned:
    """Complete the columns and encode the table. `delta` pays for thresholding labels."""
    purses = {name: Purse(curator, len(declared)) for name in declared}
    delta_each = delta / max(sum(map(may_need_labels, declared.values())), 1)

    def votes_of(name: str) -> np.ndarray | None:
        if not votes_on_kind(declared[name], records.storage[name]):
            return None
        votes = records.map(lambda cells: count_votes(cells, declared[name].type), name)
        return sum(votes, np.zeros((2, CHOICES), np.int64))

    tallies: dict[str, Tally] = {}
    worths = dict.fromkeys(declared, Worth.USUAL)
    each = in_threads if records.is_whole and sum(records.sizes) >= THREADED_ROWS else map
    for name, votes in zip(declared, each(votes_of, declared), strict=True):
        if votes is not None:
            tallies[name] = _tally(records.hosts.total(votes), records.storage[name], purses[name])
        if _is_mostly_labels(declared[name], tallies.get(name)):
            worths[name] = appraise_labels(records, name, purses[name], delta_each)
        if worths[name] is Worth.NOTHING:
            purses.pop(name).hand_over(purses.values())

    columns, storage = dict.fromkeys(declared, UNLEARNABLE), dict(records.storage)
    for name, purse in purses.items():
        columns[name], storage[name] = _learn_kind_and_labels(
            name, records, declared[name], tallies.get(name), worths[name], purse, delta_each
        )
    table = records.table(columns, block_rows)
    columns = {name: c for name, c in columns.items() if records.roles.is_modelled(name)}
    if any(column.type in BOUNDED and column.lacks for column in columns.values()):
        unweighted = dataclasses.replace(table, weights=None, areas=None)
        columns |= _learn_bounds(unweighted, columns, storage, purses)
    for name, column in columns.items():
        _warn_of_losses(name, declared[name], column)

    # Where the storage type rules missing cells out, rare labels are dropped and not filled in.
    by_user = [
        declared[n].nullable is not None and not may_need_labels(declared[n]) for n in columns
    ]
    storage = {name: storage[name] for name in columns}
    domain = build_domain(columns, by_user, [s.float_error for s in storage.values()])
    return Learned(columns, storage, dataclasses.replace(table, domain=domain))
