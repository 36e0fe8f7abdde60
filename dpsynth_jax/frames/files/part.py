"""What every reader gives: one file or fragment of a table, of which only the header is read."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from dpsynth_jax.errors import InputError

BATCH_ROWS, BATCH_CELLS, BATCH_BYTES = 2**17, 2**22, 2**26


@dataclasses.dataclass(frozen=True)
class Part:
    """`read` takes a range of the pieces that can be read alone, which have the given `sizes`."""

    name: str
    schema: pa.Schema
    read: Callable[[range], Iterable[pa.Table]]
    sizes: Sequence[int]
    n_rows: int | None = None


def batch_rows(n_columns: int) -> int:
    """A power of two, so that batches divide the usual row groups."""
    return min(BATCH_ROWS, BATCH_CELLS >> max(n_columns - 1, 0).bit_length()) or 1


def text_schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema([(name, pa.large_string()) for name in names])


def with_constants(part: Part, constants: Mapping[str, pa.Scalar]) -> Part:
    """Add the columns that a partitioned data set keeps in its folders' names."""
    added = {name: value for name, value in constants.items() if name not in part.schema.names}

    def repeated(value: pa.Scalar, n_rows: int) -> pa.Array:
        if is_text(value.type) and value.is_valid:
            zeros = pa.repeat(pa.scalar(0, pa.int32()), n_rows)
            return pa.DictionaryArray.from_arrays(zeros, pa.repeat(value, 1))
        return pa.repeat(value, n_rows)

    def read(pieces: range) -> Iterator[pa.Table]:
        for table in part.read(pieces):
            for name, value in added.items():
                table = table.append_column(name, repeated(value, len(table)))
            yield table

    schema = pa.schema([*part.schema, *((name, value.type) for name, value in added.items())])
    return dataclasses.replace(part, schema=schema, read=read)


def is_text(arrow: pa.DataType) -> bool:
    return arrow in (pa.string(), pa.large_string(), pa.string_view())


def value_type(arrow: pa.DataType) -> pa.DataType:
    return arrow.value_type if pa.types.is_dictionary(arrow) else arrow


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    """Name the file in whatever goes wrong. On damaged bytes, parsers raise errors of any type."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if not isinstance(error, InputError) and not getattr(error, "errno", None):
            cause = f"it is damaged, cut short or of another format ({cause.strip()[:200]})"
        printable = "".join(c for c in " ".join(cause.split()) if c.isprintable())
        raise InputError(f"Cannot read {name}: {printable.rstrip('.')}.") from None


@contextlib.contextmanager
def decoding(encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"it is not {encoding} text; give its --encoding, such as cp1252 or utf-16"
        ) from None
