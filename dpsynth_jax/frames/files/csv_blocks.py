"""Cut CSV text into blocks of whole rows.

Arrow's own streaming reader lets a stray quote swallow the rows after it, and takes a quote that
follows a space for part of the cell. Both are settled here, before it sees a block.
"""

import itertools
import re
from collections.abc import Iterator
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError

BLOCK_CHARACTERS, MAX_ROW_CHARACTERS = 2**21, 2**26
INSIDE_QUOTES = r'(?:[^"]++|"")*+'


def whole_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_ROW_CHARACTERS):
        if len(line) == MAX_ROW_CHARACTERS:
            raise InputError(f"a line has {MAX_ROW_CHARACTERS:,} characters or more")
        yield line


def blocks(file: TextIO, skipped: int, delimiter: str) -> Iterator[tuple[int, str]]:
    """Each block below the skipped lines, after the number of its first line."""
    lines = whole_lines(file)
    number = 1 + sum(1 for _ in itertools.islice(lines, skipped))
    while block := file.read(BLOCK_CHARACTERS):
        block += next(lines, "")
        block = block if block.endswith("\n") else f"{block}\n"
        if '"' in block and not _is_plainly_quoted(block, delimiter):
            block = _with_closed_quotes(block, number, lines, delimiter)
        yield number, block
        number += block.count("\n")


def _is_plainly_quoted(block: str, delimiter: str) -> bool:
    """Whether each pair of quotes encloses a whole cell on one line. RE2 tells that quickly."""
    end = rf"\x{ord(delimiter):02x}\n"
    pattern = rf'^(?:(?:(?:"[^"\n]*")+|[^"{end}]*)[{end}])*$'
    return pc.match_substring_regex(pa.scalar(block.encode(errors="replace")), pattern).as_py()


def _with_closed_quotes(block: str, number: int, lines: Iterator[str], delimiter: str) -> str:
    """The block, with no space before an opening quote, and with the rest of its last row."""
    end = rf"{re.escape(delimiter)}\n"
    quoted = re.compile(rf'(?<![^{end}]) *+("{INSIDE_QUOTES}("?))(?=( *+[{end}])?)')
    done, position = [], 0
    while cell := quoted.search(block, position):
        text, is_closed, ends_cell = cell.groups()
        if not is_closed and (rest := _rest_of_cell(lines)):
            block += rest
            continue
        # Within one line, a misplaced quote harms no other row.
        if "\n" in text and not (is_closed and ends_cell):
            line = number + block.count("\n", 0, cell.start())
            raise InputError(f"a quote on line {line} is not closed where it should be")
        done += [block[position : cell.start()], text]
        position = cell.end()
    return "".join([*done, block[position:]])


def _rest_of_cell(lines: Iterator[str]) -> str | None:
    """The lines up to a closing quote, if one comes in time."""
    rest, length = [], 0
    for line in lines:
        rest.append(line)
        if not re.fullmatch(INSIDE_QUOTES, line):
            return "".join(rest).removesuffix("\n") + "\n"
        if (length := length + len(line)) > MAX_ROW_CHARACTERS:
            break
    return None
