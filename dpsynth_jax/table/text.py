"""Cells as text: how they are spelled, what they look like, and what they parse to.

Each cell is judged alone. A parser that inferred anything from the column, as pandas' do, would
let one row change how the others are read.
"""

import datetime
import decimal
import enum
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.table import durations

Texts: TypeAlias = pa.Array | Sequence[str | None]

NUMBER_FORMATS = ("decimal_point", "decimal_comma")
DATE_FORMATS = ("year_first", "day_first", "month_first", "utc")
BOOLEAN_FORMATS = (
    *("True/False", "true/false", "TRUE/FALSE", "1/0"),
    *("yes/no", "Yes/No", "YES/NO", "Y/N", "T/F"),
)
MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "?", ".", "-")
MICROSECONDS_A_DAY = 86_400 * 10**6

_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?|[+-]?(?i:inf|infinity)"
_GROUPS = r"[+-]?[1-9]\d{0,2}(?:%s\d{3})+"
_CLOCK, _ZONE = r"[T ]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?", r" ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)"
_TIME = f"(?:{_CLOCK}(?: ?[AaPp][Mm]|{_ZONE})?)"
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"%s[-/.]%s[-/.]\d{4}"
_MONTH, _LATE_DAY = r"(?:0?[1-9]|1[0-2])", r"(?:1[3-9]|2\d|3[01])"


class Look(enum.IntEnum):
    """What a cell looks like. Those in EITHER_ read two ways."""

    BLANK = 0
    WORD = enum.auto()
    PADDED = enum.auto()
    DURATION = enum.auto()
    INTEGER = enum.auto()
    DECIMAL_POINT = enum.auto()
    DECIMAL_COMMA = enum.auto()
    COMMA_GROUPS = enum.auto()
    POINT_GROUPS = enum.auto()
    EITHER_COMMA = enum.auto()
    EITHER_POINT = enum.auto()
    YEAR_FIRST = enum.auto()
    DAY_FIRST = enum.auto()
    MONTH_FIRST = enum.auto()
    EITHER_FIRST = enum.auto()
    ZONED = enum.auto()


# The first pattern that fits a cell is its look.
_PATTERNS = {
    Look.INTEGER: r"[+-]?(?:0|[1-9]\d*)(?:\.00?)?",  # pandas writes 12.0 in a column with gaps.
    Look.PADDED: r"0\d+",
    Look.EITHER_POINT: r"[+-]?[1-9]\d{0,2}\.\d{3}",
    Look.DECIMAL_POINT: rf"{_PLAIN}|{_GROUPS % ','}\.\d+",
    Look.EITHER_COMMA: r"[+-]?[1-9]\d{0,2},\d{3}",
    Look.COMMA_GROUPS: _GROUPS % ",",
    Look.POINT_GROUPS: _GROUPS % r"\.",
    Look.DECIMAL_COMMA: rf"(?:[+-]?\d+|{_GROUPS % '[.]'}),\d+(?:[eE][+-]?\d{{1,3}})?",
    Look.DURATION: durations.WITH_DAYS,
    Look.ZONED: _YEAR_FIRST + _CLOCK + _ZONE,
    Look.YEAR_FIRST: f"{_YEAR_FIRST}{_TIME}?",
    Look.DAY_FIRST: f"{_YEAR_LAST % (_LATE_DAY, _MONTH)}{_TIME}?",
    Look.MONTH_FIRST: f"{_YEAR_LAST % (_MONTH, _LATE_DAY)}{_TIME}?",
    Look.EITHER_FIRST: f"{_YEAR_LAST % (_MONTH, _MONTH)}{_TIME}?",
}


def spell(cell: Any) -> str | None:
    """A Python value as text, the same for 1 and 1.0; None if it is missing."""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, str):
        return cell.encode(errors="replace").decode()
    if isinstance(cell, decimal.Decimal) and cell.is_nan():
        return None
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return str(bool(cell))
    if isinstance(cell, numbers.Integral) and not isinstance(cell, np.timedelta64):
        return str(decimal.Decimal(int(cell)))
    if isinstance(cell, float | np.floating):
        return str(cell + 0).removesuffix(".0")
    if isinstance(cell, datetime.date | np.datetime64):
        return str(cell).replace("T", " ").removesuffix(" 00:00:00")
    try:
        is_duration = isinstance(cell, datetime.timedelta | np.timedelta64)
        return spell(str(pd.Timedelta(cell) if is_duration else cell))
    except Exception:  # Whatever one object does, it must not stop a release.
        return None


def native(spelling: str) -> str | bool | int | float:
    """The boolean or number that `spell` writes this way, or else the text itself."""
    number = meaning(spelling)
    if spelling in ("True", "False"):
        return spelling == "True"
    if isinstance(number, str) or number.adjusted() > 308:
        return spelling
    value = int(number) if number == int(number) and "e" not in spelling else float(number)
    return value if spell(value) == spelling else spelling


def meaning(spelling: str) -> str | decimal.Decimal:
    """What the spellings of one label have in common: `1`, `1.0`, ` 1` and `true` agree."""
    spelling = spelling.strip()
    try:
        number = decimal.Decimal({"true": "1", "false": "0"}.get(spelling.lower(), spelling))
    except decimal.InvalidOperation:
        return spelling
    return number if number.is_finite() and "_" not in spelling else spelling


def _trimmed(texts: Texts) -> pa.Array:
    return pc.utf8_trim_whitespace(pa.array(texts, pa.large_string())).fill_null("")


def _fits(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _undecorated(texts: pa.Array) -> pa.Array:
    """Numbers without currency and percent signs, spaced groups or an accountant's minus."""
    texts = pc.utf8_normalize(texts, "NFKC")  # Wide digits and special spaces become plain ones.
    for pattern, replacement in (
        (r"^\((.*\d.*)\)$|^\x{2212}(.*)$|^([\d.,]+)-$", r"-\1\2\3"),
        (r"^([+-]?)[$€£¥] ?| ?[%€]$", r"\1"),
        (r"[ '\x{2019}](\d{3})\b", r"\1"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _months_as_numbers(texts: pa.Array) -> pa.Array:
    """`31 Jan 2024`, `31JAN2024` and `January 31, 2024` as `2024-1-31`."""
    if not pc.any(_fits(texts, r"(?s).*\pL{3}.*\d{4}.*")).as_py():
        return texts
    for number, name in enumerate(_MONTH_NAMES, 1):
        month, day = rf"(?i:{name})[a-zA-Z]{{0,6}}\.?", r"(\d{1,2})"
        pattern = rf"^(?:{day}\.?[ /-]?{month},?[ /-]?|{month}[ -]{day},?[ -])(\d{{4}})"
        texts = pc.replace_substring_regex(texts, pattern, rf"\3-{number}-\1\2")
    return texts


def with_dashes(texts: pa.Array) -> pa.Array:
    """`20240131` as `2024-01-31`. Only a declared type can tell such a date from a number."""
    return pc.replace_substring_regex(texts, r"^(\d{4})([01]\d)([0-3]\d)$", r"\1-\2-\3")


def looks(texts: Texts) -> np.ndarray:
    """The `Look` of each cell."""
    rest = _trimmed(texts)
    result = np.where(_mask(pc.equal(rest, "")), Look.BLANK, Look.WORD)
    unknown = np.arange(len(result))
    for decorated in (False, True):
        rest = _undecorated(_months_as_numbers(rest)) if decorated else rest
        # One pass sets the words aside, so that they do not meet every pattern in turn.
        is_typed = _mask(_fits(rest, "|".join(_PATTERNS.values())))
        places, typed = unknown[is_typed], rest.filter(is_typed)
        unknown, rest = unknown[~is_typed], rest.filter(~is_typed)
        for look, pattern in _PATTERNS.items():
            fits = _mask(_fits(typed, pattern))
            result[places[fits]] = look
            places, typed = places[~fits], typed.filter(~fits)
    return result


def is_plain_decimal(texts: pa.Array) -> np.ndarray:
    """A quick test for the commonest cells that look like DECIMAL_POINT and like nothing else."""
    return _mask(_fits(texts, r"-?\d+\.(?:[1-9]\d?|0[1-9]|\d{4,})").fill_null(False))


def has_time(texts: Texts) -> np.ndarray:
    return _mask(pc.match_substring(_trimmed(texts), ":"))


def boolean_format(texts: Texts) -> np.ndarray:
    """Each cell's index in BOOLEAN_FORMATS, or -1."""
    words = pa.array("/".join(BOOLEAN_FORMATS).split("/"), pa.large_string())
    return pc.index_in(_trimmed(texts), words).fill_null(-2).to_numpy() // 2


def _plain_numbers(texts: pa.Array) -> np.ndarray:
    numbers = pc.if_else(_fits(texts, _PLAIN), texts, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False, writable=True)


def _numbers(texts: pa.Array, comma: bool) -> np.ndarray:
    values = np.full(len(texts), np.nan) if comma else _plain_numbers(texts)
    unread = np.isnan(values)
    rest = _undecorated(texts.filter(unread))
    point, group = ",." if comma else ".,"
    grouped = _fits(rest, rf"{_GROUPS % f'[{group}]'}(?:[{point}]\d*)?")
    rest = pc.if_else(grouped, pc.replace_substring(rest, group, ""), rest)
    values[unread] = _plain_numbers(pc.replace_substring(rest, point, "."))
    return values


def _microseconds(texts: pa.Array, order: str | None) -> np.ndarray:
    rewrites = [
        (r"(\.\d{6})\d+", r"\1"),  # One cell with nanoseconds would narrow the range for all.
        (r" ?UTC$", "Z"),
        (r"[T ]12(:[\d:.]+ ?[AaPp][Mm])$", r" 00\1"),
        (r" ?[AaPp][Mm]$", ""),
        (r"^(\d{4})[/.](\d+)[/.]", r"\1-\2-"),
    ]
    if order in ("day_first", "month_first"):
        swapped = r"\3-\2-\1" if order == "day_first" else r"\3-\1-\2"
        rewrites.append((r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})", swapped))
    afternoon = _mask(pc.ends_with(pc.ascii_lower(texts), "pm"))
    is_odd = pc.invert(_fits(texts, r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?"))
    odd = _months_as_numbers(with_dashes(texts.filter(is_odd)))
    for pattern, replacement in rewrites:
        odd = pc.replace_substring_regex(odd, pattern, replacement)
    texts = pc.replace_with_mask(texts, is_odd, odd)
    iso = pc.if_else(_fits(texts, f"{_YEAR_FIRST}{_TIME}?"), texts, None).to_pandas()
    times = pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    return from_datetime64(times.to_numpy(), "datetime") + afternoon * MICROSECONDS_A_DAY / 2


def parse(texts: Texts, kind: str, format: str | None) -> np.ndarray:
    """Cells as encoded numbers, NaN where they do not parse."""
    texts = _trimmed(texts)
    if kind == "boolean":
        yes, no = (
            _fits(texts, r"(?i:t|true|y|yes|1|1\.0)"),
            _fits(texts, r"(?i:f|false|n|no|0|0\.0)"),
        )
        return np.where(_mask(yes), 1.0, np.where(_mask(no), 0.0, np.nan))
    if kind in ("date", "datetime"):
        values = _microseconds(texts, format)
        return np.floor(values / MICROSECONDS_A_DAY) if kind == "date" else values
    if kind == "duration":
        return np.fmax(durations.parse(texts), _plain_numbers(texts))
    return _numbers(texts, format == "decimal_comma")


def _unit(kind: str) -> str:
    return "datetime64[D]" if kind == "date" else "datetime64[us]"


def from_datetime64(times: np.ndarray, kind: str) -> np.ndarray:
    return np.where(np.isnat(times), np.nan, times.astype(_unit(kind)).astype(np.int64))


def as_datetime64(values: Any, kind: str) -> np.ndarray:
    ticks = np.where(np.isnan(values), -(2.0**63), values)  # The least int64 is NaT.
    return ticks.astype(np.int64).view(_unit(kind))


def write(values: np.ndarray, kind: str, format: str | None) -> pa.Array:
    """Encoded numbers as text: dates in ISO 8601, numbers with a decimal point and no groups."""
    missing = np.isnan(values)
    if kind == "boolean":
        words = (format or BOOLEAN_FORMATS[0]).split("/")
        return pa.array(words).take(pa.array((values == 0).astype(np.int8), mask=missing))
    if kind in ("date", "datetime"):
        times = pa.array(as_datetime64(values, kind), mask=missing).cast(pa.string())
        times = pc.replace_substring(times, ".000000", "")
        is_zoned = (kind, format) == ("datetime", "utc")
        return pc.binary_join_element_wise(times, "Z", "") if is_zoned else times
    if kind == "duration":
        return durations.write(values)
    return printable_numbers(values, kind).cast(pa.string())


def printable_numbers(values: np.ndarray, kind: str) -> pa.Array:
    """In a type that Arrow prints plainly, with no point in a whole number."""
    missing = np.isnan(values)
    present = np.where(missing, 0, values)
    whole = (present == np.rint(present)) & (abs(present) < 2.0**63)
    if whole.all():
        return pa.array(present.astype(np.int64), mask=missing)
    if kind == "integer":
        return pa.array([f"{value:.0f}" for value in present.tolist()], mask=missing)
    return pa.array(values, mask=missing)
