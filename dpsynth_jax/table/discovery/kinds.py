"""The vote on what a column of text or objects holds, and how it is written."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import text
from dpsynth_jax.table.column import TIMES, Column, Kind
from dpsynth_jax.table.encoding import Cells
from dpsynth_jax.table.text import BOOLEAN_FORMATS, MISSING_WORDS, Look

# A row votes for one of: a look, a look with a time of day, a boolean format, a word for missing.
TIMED, BOOLEANS = len(Look), 2 * len(Look)
ABSENT = BOOLEANS + len(BOOLEAN_FORMATS)
CHOICES = ABSENT + len(MISSING_WORDS)
# Only true and false make a column boolean. The other pairs are as likely to be labels or codes.
TRUE_FALSE_FORMATS = 3


def count_votes(cells: Cells, declared: Kind | None) -> np.ndarray:
    """Exact counts of each choice, by whether the cell is a string (row 0) or another object."""
    codes, spellings = cells.distinct
    choice = text.looks(spellings)
    choice += TIMED * ((choice >= Look.YEAR_FIRST) & text.has_time(spellings))
    boolean = text.boolean_format(spellings)
    formats = len(BOOLEAN_FORMATS) if declared == "boolean" else TRUE_FALSE_FORMATS
    choice = np.where((boolean >= 0) & (boolean < formats), BOOLEANS + boolean, choice)
    absent = (
        pc.index_in(spellings, pa.array(MISSING_WORDS, spellings.type)).fill_null(-1).to_numpy()
    )
    choice = np.where(absent >= 0, ABSENT + absent, choice)[codes]
    return np.bincount(choice + CHOICES * cells.is_native, minlength=2 * CHOICES).reshape(
        2, CHOICES
    )


@dataclasses.dataclass(frozen=True)
class Tally:
    """The votes that stand clear of the noise, with zeros for the rest."""

    votes: np.ndarray

    def of(self, *looks: int) -> float:
        return float(self.votes[:, looks].sum())

    def dates(self, *looks: Look) -> float:
        return self.of(*looks, *(TIMED + look for look in looks))

    @property
    def by_kind(self) -> dict[Kind, float]:
        date_looks = [look for look in Look if look >= Look.YEAR_FIRST]
        has_time = self.dates(*date_looks) > self.of(*date_looks)
        has_fraction = self.of(Look.DECIMAL_POINT, Look.DECIMAL_COMMA) > 0
        return {
            "real" if has_fraction else "integer": self.of(*range(Look.INTEGER, Look.YEAR_FIRST)),
            "datetime" if has_time else "date": self.dates(*date_looks),
            "boolean": self.of(*range(BOOLEANS, ABSENT)),
        }

    @property
    def kind(self) -> Kind:
        """The leading kind, words aside. Leading zeros mark codes, such as postal ones."""
        kind, votes = max(self.by_kind.items(), key=lambda pair: pair[1])
        return kind if votes > 0 and not self.of(Look.PADDED) else "categorical"

    @property
    def typed(self) -> float:
        return max(self.by_kind.values())

    @property
    def others(self) -> float:
        """The votes for anything but the leading kind or a missing cell."""
        return self.of(*range(Look.WORD, ABSENT)) - self.typed

    @property
    def as_text(self) -> bool:
        strings, objects = self.votes[:, Look.WORD : ABSENT].sum(axis=1)
        return bool(strings > objects)

    @property
    def missing_word(self) -> str | None:
        votes = self.votes[:, ABSENT:].sum(axis=0)
        return MISSING_WORDS[votes.argmax()] if votes.max() > self.of(Look.BLANK) else None

    def format(self, name: str, column: Column) -> str | None:
        """The format of a column of known type; an error if its cells all read two ways."""
        if column.type == "boolean":
            return BOOLEAN_FORMATS[self.votes[:, BOOLEANS:ABSENT].sum(axis=0).argmax()]
        if column.type in TIMES:
            formats, example = ("day_first", "month_first"), "01/02/2024"
            one, other = self.dates(Look.DAY_FIRST), self.dates(Look.MONTH_FIRST)
            either = self.dates(Look.EITHER_FIRST)
        else:
            formats, example = ("decimal_comma", "decimal_point"), "1,234"
            one = self.of(Look.DECIMAL_COMMA, Look.POINT_GROUPS)
            other = self.of(Look.DECIMAL_POINT, Look.COMMA_GROUPS)
            # With a decimal comma, 1.234 is a whole number, yet it votes for a decimal point.
            other = 0 if one and not self.of(Look.COMMA_GROUPS) and 10 * one > other else other
            either = self.of(Look.EITHER_COMMA)
        if either and not (one or other):
            raise InputError(
                f"Column {name!r} has cells such as {example} that read two ways; in the schema, "
                f'give it a type and "format": "{formats[0]}" or "{formats[1]}".'
            )
        return None if not (one or other) else formats[one < other]
