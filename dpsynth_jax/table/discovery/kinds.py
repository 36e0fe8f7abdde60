"""The vote on what a column of text or objects holds, and how it is written."""

import dataclasses
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.table import text
from dpsynth_jax.table.column import TIMES, Column, Kind
from dpsynth_jax.table.encoding import Spelled
from dpsynth_jax.table.text import BOOLEAN_FORMATS, MISSING_WORDS, Look

# A row votes for one of: a look, a look with a time of day, a boolean format, a word for missing.
TIMED, BOOLEANS = len(Look), 2 * len(Look)
ABSENT = BOOLEANS + len(BOOLEAN_FORMATS)
CHOICES = ABSENT + len(MISSING_WORDS)
# Only true and false make a column boolean. The other pairs are as likely to be labels or codes.
TRUE_FALSE_FORMATS = 3
NUMBERS = range(Look.INTEGER, Look.YEAR_FIRST)


def count_votes(cells: Spelled, declared: Kind | None) -> np.ndarray:
    """Exact counts of each choice, by whether the cell is a string (row 0) or another object."""
    codes, spellings = cells.distinct
    # Measurements are nearly all distinct, so they are spared the other tests.
    is_open = ~text.is_plain_decimal(spellings) | (declared == "duration")
    choices = np.full(len(spellings), Look.DECIMAL_POINT)
    choices[is_open] = _choices(spellings.filter(is_open), declared)
    votes = choices.take(codes) + CHOICES * cells.is_native
    return np.bincount(votes, minlength=2 * CHOICES).reshape(2, CHOICES)


def _choices(spellings: pa.Array, declared: Kind | None) -> np.ndarray:
    choice = text.looks(text.with_dashes(spellings) if declared in TIMES else spellings)
    choice += TIMED * ((choice >= Look.YEAR_FIRST) & text.has_time(spellings))
    if declared == "duration":  # Only a declaration tells 1:30 from a label or a time of day.
        choice[~np.isnan(text.parse(spellings, declared, None))] = Look.DURATION
    boolean = text.boolean_format(spellings)
    formats = len(BOOLEAN_FORMATS) if declared == "boolean" else TRUE_FALSE_FORMATS
    choice = np.where((boolean >= 0) & (boolean < formats), BOOLEANS + boolean, choice)
    absent = (
        pc.index_in(spellings, pa.array(MISSING_WORDS, spellings.type)).fill_null(-1).to_numpy()
    )
    return np.where(absent >= 0, ABSENT + absent, choice)


@dataclasses.dataclass(frozen=True)
class Tally:
    """The votes that stand clear of the noise, with zeros for the rest."""

    votes: np.ndarray

    def of(self, *looks: int) -> float:
        return float(self.votes[:, looks].sum())

    def dates(self, *looks: Look) -> float:
        return self.of(*looks, *(TIMED + look for look in looks))

    @property
    def _decimal_marks(self) -> tuple[float, float]:
        """The votes that only a decimal comma explains, and those that only a point does."""
        floats = float(self.votes[1, Look.EITHER_POINT])
        return (
            self.of(Look.DECIMAL_COMMA, Look.POINT_GROUPS),
            self.of(Look.DECIMAL_POINT, Look.COMMA_GROUPS) + floats,
        )

    @property
    def by_kind(self) -> dict[Kind, float]:
        date_looks = [look for look in Look if look >= Look.YEAR_FIRST]
        has_time = self.dates(*date_looks) > self.of(*date_looks)
        comma, point = self._decimal_marks
        either = Look.EITHER_COMMA if comma > point else Look.EITHER_POINT
        has_fraction = self.of(Look.DECIMAL_POINT, Look.DECIMAL_COMMA, either) > 0
        return {
            "real" if has_fraction else "integer": self.of(*NUMBERS),
            "datetime" if has_time else "date": self.dates(*date_looks),
            "boolean": self.of(*range(BOOLEANS, ABSENT)),
            "duration": self.of(Look.DURATION),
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

    @property
    def tells_absences_apart(self) -> bool:
        """Two words for nothing in one column are likely labels, and so is None beside blanks."""
        words = self.votes[:, ABSENT:].sum(axis=0) > 0
        return bool(words.sum() > 1 or (words[MISSING_WORDS.index("None")] and self.of(Look.BLANK)))

    def format(self, name: str, column: Column) -> str | None:
        """The format of a column of known type; an error if its cells all read two ways."""
        if column.type == "boolean":
            return BOOLEAN_FORMATS[self.votes[:, BOOLEANS:ABSENT].sum(axis=0).argmax()]
        if column.type in TIMES:
            return self._date_format(name)
        return None if column.type == "duration" else self._number_format(name, column)

    def _date_format(self, name: str) -> str | None:
        day, month = self.dates(Look.DAY_FIRST), self.dates(Look.MONTH_FIRST)
        if day or month:
            return "day_first" if day >= month else "month_first"
        if self.dates(Look.ZONED) > self.dates(Look.YEAR_FIRST):
            return "utc"
        if self.dates(Look.EITHER_FIRST):
            raise InputError(_two_ways(name, "01/02/2024", "day_first", "month_first"))
        if self.of(*NUMBERS) > self.dates(Look.YEAR_FIRST):
            message = (
                f"Column {name!r} seems to hold numbers, such as a spreadsheet's count of days. "
                "They count as missing; save them as dates."
            )
            warnings.warn(message, ReleaseWarning, stacklevel=2)
        return None

    def _number_format(self, name: str, column: Column) -> str | None:
        comma, point = self._decimal_marks
        if comma or point:
            return "decimal_comma" if comma >= point else "decimal_point"
        if self.of(Look.EITHER_COMMA):
            raise InputError(_two_ways(name, "1,234", *text.NUMBER_FORMATS))
        if not self.of(Look.EITHER_POINT):
            return None
        if column.type == "integer":  # Only a declaration gives these votes that type.
            return "decimal_comma"
        doubt = _two_ways(name, "1.234", *text.NUMBER_FORMATS)
        if self.of(Look.INTEGER):  # 883 beside 1.405 suggests thousands; three fixed places do not.
            raise InputError(doubt)
        warnings.warn(f"{doubt} Here the point is read as decimal.", ReleaseWarning, stacklevel=2)
        return "decimal_point"


def _two_ways(name: str, example: str, *formats: str) -> str:
    return (
        f"Column {name!r} has cells such as {example} that read two ways; in the schema, "
        f'give it a type and "format": "{formats[0]}" or "{formats[1]}".'
    )
