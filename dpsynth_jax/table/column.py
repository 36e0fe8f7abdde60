"""What a schema says about one column."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, Literal, get_args

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import durations, text

Kind = Literal["integer", "real", "categorical", "boolean", "date", "datetime", "duration"]
Label = str | int | float | bool
KINDS: tuple[Kind, ...] = get_args(Kind)
TIMES: tuple[Kind, ...] = ("date", "datetime")
BOUNDED: tuple[Kind, ...] = ("integer", "real", "duration", *TIMES)
MAX_CATEGORIES = 65_000
MAX_MAGNITUDE = 1e300

FORMATS: dict[str, tuple[str, ...]] = {
    "integer": text.NUMBER_FORMATS,
    "real": text.NUMBER_FORMATS,
    "date": text.DATE_FORMATS,
    "datetime": text.DATE_FORMATS,
    "boolean": text.BOOLEAN_FORMATS,
}
APPLIES_TO: dict[str, tuple[str, ...]] = {
    "lower": BOUNDED,
    "upper": BOUNDED,
    "categories": ("categorical",),
    "ordered": ("categorical",),
    "decimals": ("real",),
    "format": tuple(FORMATS),
}


@dataclasses.dataclass(frozen=True)
class Column:
    """A column's public description. None means undeclared.

    Bounds are held as encoded numbers: days since 1970 for dates, microseconds for datetimes, and
    seconds for durations.
    """

    type: Kind | None = None
    lower: float | None = None
    upper: float | None = None
    categories: tuple[Label, ...] | None = None
    nullable: bool | None = None
    ordered: bool | None = None
    decimals: int | None = None
    format: str | None = None
    missing: str | None = None

    @property
    def lacks(self) -> str | None:
        """What must still be declared or learned before the column can be encoded."""
        if self.type is None:
            return "a type"
        if self.type == "categorical" and self.categories is None:
            return "categories"
        if self.type in BOUNDED and (self.lower is None or self.upper is None):
            return "bounds"
        return None

    @property
    def limits(self) -> tuple[float, float]:
        """The least and greatest encoded value of a complete column."""
        if self.type in BOUNDED:
            assert self.lower is not None
            assert self.upper is not None
            return self.lower, self.upper
        return 0, 1 if self.type == "boolean" else max(len(self.categories or ()) - 1, 0)

    def replace(self, **changes: Any) -> "Column":
        return dataclasses.replace(self, **changes)

    @classmethod
    def from_dict(cls, name: str, fields: Any) -> "Column":
        try:
            return _parse(fields)
        except InputError as error:
            raise InputError(f"Schema, column {name!r}: {error}.") from None

    def to_dict(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if value is not None}
        for side in fields.keys() & {"lower", "upper"}:
            if self.type in TIMES:
                fields[side] = str(text.as_datetime64(fields[side], self.type))
            elif self.type == "integer":
                fields[side] = int(fields[side])
        if self.categories is not None:
            fields["categories"] = list(self.categories)
        if self.nullable is None and fields.keys() & {"lower", "upper", "categories"}:
            fields["nullable"] = None
        return fields


# A column with no values to give: all its cells are missing.
UNLEARNABLE = Column("categorical", categories=(), nullable=True)


def _parse(fields: Any) -> Column:
    if not isinstance(fields, Mapping):
        raise InputError('expected an object such as {"type": "real"}')
    known = [field.name for field in dataclasses.fields(Column)]
    if unknown := [key for key in fields if key not in known]:
        raise InputError(f"unknown field {unknown[0]!r}; the fields are {', '.join(known)}")
    given = {key: value for key, value in fields.items() if value is not None}
    if not given:  # A template's entry that is not filled in yet.
        return Column()
    kind = given.get("type")
    if kind not in KINDS:
        raise InputError(f"type must be one of {', '.join(KINDS)}, not {kind!r}")
    for key in given:
        if kind not in APPLIES_TO.get(key, KINDS):
            raise InputError(f"{key} does not apply to type {kind}")
    for key, expected in ("nullable", bool), ("ordered", bool), ("decimals", int), ("missing", str):
        if key in given and type(given[key]) is not expected:
            raise InputError(f"{key} must be of type {expected.__name__}, not {given[key]!r}")
    if "format" in given and given["format"] not in FORMATS[kind]:
        raise InputError(f"format must be one of {', '.join(FORMATS[kind])}")
    if abs(given.get("decimals", 0)) > 22:
        raise InputError("decimals must lie between -22 and 22")

    for side in given.keys() & {"lower", "upper"}:
        given[side] = _parse_bound(side, given[side], kind)
    if given.get("lower", -math.inf) > given.get("upper", math.inf):
        raise InputError(f"no {kind} lies between {fields['lower']!r} and {fields['upper']!r}")
    if "categories" in given:
        given["categories"] = _parse_categories(given["categories"])
    if "nullable" not in fields and given.keys() & {"lower", "upper", "categories"}:
        given["nullable"] = False
    if given.get("categories") == () and not given.get("nullable"):
        raise InputError("it has no categories and is not nullable")
    return Column(**given)


def _parse_bound(side: str, bound: Any, kind: str) -> float:
    if kind in TIMES:
        value = text.parse([text.spell(bound)], kind, "year_first")[0]
        if math.isnan(value):
            raise InputError(f"{side} must be a {kind} such as 2024-01-31, not {bound!r}")
        return float(value)
    if kind == "duration":
        value = text.parse([text.spell(bound)], kind, None)[0]
        if not abs(value) <= durations.longest("us"):
            raise InputError(f'{side} must be seconds or a duration like "2 days", not {bound!r}')
        return float(value)
    is_number = isinstance(bound, numbers.Real) and not isinstance(bound, bool)
    if not (is_number and abs(bound) <= MAX_MAGNITUDE):
        raise InputError(f"{side} must be a number within +-{MAX_MAGNITUDE:g}, not {bound!r}")
    if kind == "integer":
        return float(math.ceil(bound) if side == "lower" else math.floor(bound))
    return float(bound)


def _parse_categories(categories: Any) -> tuple[Label, ...]:
    if isinstance(categories, str | Mapping | set) or not hasattr(categories, "__iter__"):
        raise InputError("categories must be a list")
    labels = tuple(label.item() if hasattr(label, "item") else label for label in categories)
    if len(labels) > MAX_CATEGORIES:
        raise InputError(f"it has {len(labels):,} categories; the limit is {MAX_CATEGORIES:,}")
    seen = set()
    for label in labels:
        if not isinstance(label, Label) or label != label:
            raise InputError(f"a category must be text, a number or a boolean, not {label!r}")
        if (spelling := text.spell(label)) in seen:
            raise InputError(f"category {label!r} is repeated")
        seen.add(spelling)
    return labels
