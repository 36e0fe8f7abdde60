"""What the user says about how to read a file."""

import dataclasses
from collections.abc import Collection

from dpsynth_jax.errors import InputError, check_count

MAX_LEADING_ROWS = 10_000


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Rows count from 1, as an editor or a spreadsheet shows them.

    `header_row` holds the column names. `first_row` is the first record, where units or notes
    stand under the header. `sheet` names a workbook's sheet. `declared` is the schema's column
    names, or the schema itself.
    """

    encoding: str = "utf-8"
    header_row: int | None = None
    first_row: int | None = None
    sheet: str | None = None
    declared: Collection[str] = ()

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{self.encoding!r} is not a known text encoding.") from None
        for name in ("header_row", "first_row"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1, MAX_LEADING_ROWS)
