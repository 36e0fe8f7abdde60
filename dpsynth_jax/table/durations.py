"""Durations, which are encoded as seconds, to and from their stored and written forms."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SECONDS_A_DAY, NANOSECONDS = 86_400, 10**9
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": NANOSECONDS}
# From this many seconds, a float's last bit is about a nanosecond.
LONG_SECONDS = 2**22

# As pandas and Python print them. Beside days the clock is never negative.
WITH_DAYS = r"-?\d+ days?,? \+?\d\d?:[0-5]\d:[0-5]\d(?:\.\d+)?"
_PARTS = (
    r"^(?P<sign>-?)(?:(?P<days>\d+) days?,? ?\+?)?"
    r"(?:(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?$"
)


def longest(unit: str) -> float:
    """A whole number of seconds that fits a count of `unit`, and one of microseconds."""
    return float(2**63 // max(TICKS_A_SECOND[unit], TICKS_A_SECOND["us"]) - 1)


def seconds(stored: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """An Arrow column of durations, with NaN where it is null."""
    ticks = stored.cast(pa.int64()).to_numpy(zero_copy_only=False)
    return ticks / TICKS_A_SECOND[stored.type.unit]


def _split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole seconds and nanoseconds, without the digits that are only a float's rounding."""
    present = np.nan_to_num(values).clip(-longest("s"), longest("s"))
    whole, step = np.floor(present), np.where(abs(present) < LONG_SECONDS, 1, 1_000)
    nanoseconds = np.rint((present - whole) * (NANOSECONDS / step)).astype(np.int64) * step
    carry, nanoseconds = np.divmod(nanoseconds, NANOSECONDS)
    return whole.astype(np.int64) + carry, nanoseconds


def as_timedelta64(values: np.ndarray, unit: str) -> np.ndarray:
    (whole, nanoseconds), per_second = _split(values), TICKS_A_SECOND[unit]
    ticks = whole * per_second + nanoseconds // (NANOSECONDS // per_second)
    return np.where(np.isnan(values), np.iinfo(np.int64).min, ticks).view(f"timedelta64[{unit}]")


def parse(texts: pa.Array) -> np.ndarray:
    """`2 days 01:30:00`, `2 days` and `49:30` as seconds; NaN for anything else."""
    parts = pc.extract_regex(texts, _PARTS)
    sign, *fields = (pc.struct_field(parts, place).fill_null("") for place in range(5))
    days, hours, minutes, rest = (
        pc.if_else(pc.equal(field, ""), None, field).cast(pa.float64()).to_numpy(False)
        for field in fields
    )
    direction = np.where(pc.equal(sign, "-").to_numpy(zero_copy_only=False), -1, 1)
    with np.errstate(all="ignore"):  # One cell with hundreds of digits must not cause a warning.
        clock = 3_600 * hours + 60 * minutes + np.nan_to_num(rest)
        with_days = direction * SECONDS_A_DAY * days + np.nan_to_num(clock)
    return np.where(np.isnan(days), direction * clock, with_days)


def write(values: np.ndarray) -> pa.Array:
    """As pandas prints them, and so reads them: `2 days 01:30:00`, `-1 days +23:59:59.5`."""
    whole, nanoseconds = _split(values)
    days, clock = np.divmod(whole, SECONDS_A_DAY)
    clock = pa.array(clock * NANOSECONDS + nanoseconds, pa.time64("ns")).cast(pa.string())
    return pc.binary_join_element_wise(
        pa.array(days, mask=np.isnan(values)).cast(pa.string()),
        pc.if_else(days < 0, " days +", " days "),
        pc.utf8_rtrim(pc.utf8_rtrim(clock, "0"), "."),
        "",
    )
