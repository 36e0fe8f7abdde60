"""Column names, and the one schema that the parts of a table must share."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence

import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.part import Part, is_text, reading, value_type
from dpsynth_jax.table.encoding import MAX_COLUMNS

PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def folded(name: str) -> str:
    """What the spellings of one name share, whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def respelled(names: Sequence[str], known: Collection[str]) -> list[str]:
    """Each name as `known` spells it, where that leaves no doubt."""
    spellings = collections.defaultdict(list)
    for name in set(known) - set(names):
        spellings[folded(name)].append(name)
    unknown = collections.Counter(folded(name) for name in names if name not in known)
    match = {key: each[0] for key, each in spellings.items() if len(each) == unknown[key] == 1}
    return [name if name in known else match.get(folded(name), name) for name in names]


def check_width(n_columns: int) -> None:
    if not 0 < n_columns <= MAX_COLUMNS:
        raise InputError(f"it has {n_columns:,} columns, and a table needs 1 to {MAX_COLUMNS:,}")


def own_names(part: Part, known: Collection[str]) -> dict[str, str]:
    """The part's own name for each of the table's columns."""
    names = [name for name in part.schema.names if not PANDAS_INDEX.fullmatch(name)]
    with reading(part.name):
        check_width(len(names))
        name, count = collections.Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"the column name {name!r} is repeated")
        if nested := [field for field in part.schema if pa.types.is_nested(field.type)]:
            raise InputError(f"column {nested[0].name!r} holds lists or records, not single values")
    return dict(zip(respelled(names, known), names, strict=True))


def common_schema(parts: Sequence[Part], names: Sequence[dict[str, str]]) -> pa.Schema:
    for part, own in zip(parts, names, strict=True):
        if odd := sorted(own.keys() ^ names[0].keys()):
            raise InputError(
                f"Only one of {parts[0].name} and {part.name} has the column {odd[0]!r}."
            )
    fields = []
    for name in names[0]:
        types = [p.schema.field(own[name]).type for p, own in zip(parts, names, strict=True)]
        fields.append((name, _common_type(name, types, parts)))
    return pa.schema(fields)


def _common_type(name: str, types: Sequence[pa.DataType], parts: Sequence[Part]) -> pa.DataType:
    kinds: dict[pa.DataType, tuple[pa.DataType, str]] = {}
    for held, part in zip(types, parts, strict=True):
        values = value_type(held)
        if values != pa.null():  # Writers use it for a column that is all missing in one part.
            kinds.setdefault(pa.string() if is_text(values) else values, (held, part.name))
    if len(kinds) > 1:
        (one, here), (other, there), *_ = kinds.values()
        raise InputError(f"Column {name!r} is {one} in {here}, but {other} in {there}.")
    held = next(iter(kinds.values()))[0] if kinds else types[0]
    # pandas cannot compute on these two.
    values = value_type(held)
    values = pa.large_string() if values in (pa.null(), pa.string_view()) else values
    typed = [each for each in types if value_type(each) != pa.null()]
    ordered = all(getattr(each, "ordered", False) for each in typed or types)
    return pa.dictionary(pa.int32(), values, ordered) if pa.types.is_dictionary(held) else values
