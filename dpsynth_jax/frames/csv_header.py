"""A CSV file's header: the only part of it that is public, and so may say how to read the rest."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Container, Iterable, Iterator

from dpsynth_jax.errors import InputError

DELIMITERS = ",;\t|"
NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d.,/:-]*")
YEAR = re.compile(r"(19|20)\d\d([-/]\d\d)?")


@dataclasses.dataclass(frozen=True)
class Header:
    """`names` has an empty one for each unnamed column. `line` counts from 1."""

    names: list[str]
    delimiter: str
    line: int


def read_header(lines: Iterable[str]) -> Header:
    """The first line with any content, split at the delimiter that gives the most columns."""
    delimiters, lines = DELIMITERS, iter(lines)
    for number, line in enumerate(lines, 1):
        if hint := re.fullmatch(
            r'"?sep=([,;\t|:^~])"?\s*', line
        ):  # Excel's way to name a delimiter.
            delimiters = hint[1]
        elif set("".join(line.split())) - set(f'{DELIMITERS}{delimiters}"'):
            return _split(itertools.chain([line], lines), delimiters, number)
    raise InputError("it is empty")


def _split(lines: Iterator[str], delimiters: str, number: int) -> Header:
    headers = []
    for delimiter, copy in zip(delimiters, itertools.tee(lines, len(delimiters)), strict=True):
        names = next(csv.reader(copy, delimiter=delimiter, skipinitialspace=True))
        headers.append(Header([name.strip() for name in names], delimiter, number))
    best, *others = sorted(headers, key=lambda header: -len(header.names))
    if others and len(best.names) == len(others[0].names) > 1:
        raise InputError(
            f"its header splits as well at {best.delimiter!r} as at {others[0].delimiter!r}; "
            "put the column names in double quotes"
        )
    return best


def require_names(header: Header, declared: Container[str]) -> None:
    """Column names are published, so a file without a header would give away its first row."""
    if header.names == [str(position) for position in range(len(header.names))]:
        return
    for name in header.names:
        if NUMBER_OR_DATE.fullmatch(name) and not YEAR.fullmatch(name) and name not in declared:
            raise InputError(
                f"line {header.line} looks like a record, not column names; "
                "add a header, or declare its numeric names in a schema"
            )
