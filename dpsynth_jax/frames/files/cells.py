"""Bring a part's columns to the table's types. Each cell is judged alone."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.frames.files.part import is_text, value_type
from dpsynth_jax.table.encoding import MAX_CELL_CHARACTERS


def as_type(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    """The column in exactly this type, with no copy if it has it."""
    if column.type == wanted:
        return column
    if value_type(column.type) == pa.null():
        return pa.nulls(len(column), wanted)
    if not pa.types.is_dictionary(wanted):
        return column.cast(wanted)
    if not pa.types.is_dictionary(column.type):
        column = column.cast(wanted.value_type).dictionary_encode()
    indices, labels = column.indices.cast(wanted.index_type), column.dictionary
    return pa.DictionaryArray.from_arrays(
        indices, labels.cast(wanted.value_type), ordered=wanted.ordered, safe=False
    )


def conformed(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """The column in the table's type, without oversized cells. Text in a dictionary stays there."""
    if pa.types.is_dictionary(column.type) and is_text(wanted):
        wanted = pa.dictionary(pa.int32(), wanted)
    chunks = [as_type(chunk, wanted) for chunk in column.chunks]
    if pa.types.is_dictionary(wanted):
        chunks = [_with_sound_labels(chunk) for chunk in chunks]
    return pa.chunked_array(map(_without_oversized, chunks), wanted)


def tidy(cells: pa.Array) -> pa.Array:
    """Text without surrounding space, with accents in one spelling, and null for an empty cell."""
    # The least signed byte shows at once that most columns are ASCII, and many without spaces.
    least = np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127)
    if least < 0:
        cells = _composed(cells)
    if least <= ord(" "):
        cells = pc.utf8_trim_whitespace(cells)
    is_empty = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(is_empty, None, cells) if is_empty.true_count else cells


def _composed(cells: pa.Array) -> pa.Array:
    """macOS writes an accent as a character of its own. Older versions of Arrow cannot join it."""
    coded = cells.dictionary_encode()
    labels = [unicodedata.normalize("NFC", label) for label in coded.dictionary.to_pylist()]
    return pa.array(labels, cells.type).take(coded.indices)


def _without_oversized(cells: pa.Array) -> pa.Array:
    # Counting bytes needs only the offsets, and a character takes at least one.
    longest = pc.max(pc.binary_length(cells)).as_py() if is_text(cells.type) else 0
    if (longest or 0) <= MAX_CELL_CHARACTERS:
        return cells
    return pc.if_else(pc.greater(pc.utf8_length(cells), MAX_CELL_CHARACTERS), None, cells)


def _with_sound_labels(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """A Categorical may not list a missing label, so those cells get a missing index."""
    labels = _without_oversized(column.dictionary)
    is_missing = labels.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if not is_missing.any():
        return column
    places = pa.array(np.cumsum(~is_missing, dtype=np.int32) - 1, mask=is_missing)
    return pa.DictionaryArray.from_arrays(
        places.take(column.indices), labels.filter(~is_missing), ordered=column.type.ordered
    )
