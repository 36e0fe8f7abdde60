"""The job of `dpsynth-jax schema`: a schema to fill in, or the full one of a public table."""

import os
from pathlib import Path
from typing import Any

from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.frames.files.opening import open_source
from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.table import Schema
from dpsynth_jax.table.column import APPLIES_TO
from dpsynth_jax.table.encoding import read_frame
from dpsynth_jax.table.schema import as_json

BLANKS = ("lower", "upper", "categories")


def schema_text(data: Any, options: ReadOptions | None = None, public: bool = False) -> str:
    """A schema as JSON. Unless the table is `public`, it shows only names and storage types.

    A null declares nothing, so a template is valid as it stands and can be filled in by stages.
    """
    source = open_source(data, options)
    if public:
        return as_json(Schema.from_public(source.read()).to_dict())
    template = {}
    for name, column in Schema({}).for_table(read_frame(source.template)).items():
        blanks = [key for key in BLANKS if column.type in (None, *APPLIES_TO[key])]
        template[name] = {"type": column.type} | dict.fromkeys(blanks)
    return as_json(template)


def write_schema(
    data: Any,
    output: str | os.PathLike[str] | None = None,
    options: ReadOptions | None = None,
    public: bool = False,
) -> None:
    """Write the schema to `output`, or print it."""
    text = schema_text(data, options, public)
    if output is None:
        print(text)
        return
    with atomic_write(Path(output)) as draft:
        draft.write_text(f"{text}\n", encoding="utf-8")
