"""Tables as streams of rows, in and out. No dtype of a frame read here depends on its rows."""

from dpsynth_jax.frames.files.opening import open_source, read_table
from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.frames.files.source import TEXT, Source
from dpsynth_jax.frames.files.writer import TableWriter, table_writer, write_table

__all__ = [
    "TEXT",
    "ReadOptions",
    "Source",
    "TableWriter",
    "open_source",
    "read_table",
    "table_writer",
    "write_table",
]
