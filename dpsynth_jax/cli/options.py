"""The arguments and options that the commands share."""

import enum
import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dpsynth_jax.frames.methods import METHODS

METHOD_NAMES = ", ".join(METHODS)
READING, UNITS, SCALE = "Reading files", "People, weights and areas", "Several processes"


class Relation(enum.StrEnum):
    replace_row = "replace"
    add_remove = "add_remove"


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"{value:g} is not a positive, finite number.")
    return value


def _probability(value: float) -> float:
    if not 0 <= value < 1:
        raise typer.BadParameter(f"{value:g} is not at least 0 and below 1.")
    return value


def _known_method(name: str) -> str:
    if name not in METHODS:
        raise typer.BadParameter(f"{name!r} is not one of {METHOD_NAMES}.")
    return name


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not a known text encoding.") from None
    return name


Input = Annotated[
    Path,
    Argument(metavar="IN", help="A CSV, Parquet, Excel, Stata or SAS file, or a folder of them."),
]
Output = Annotated[Path, Option("--output", "-o", help="The CSV or Parquet file to write.")]
SchemaFile = Annotated[
    Path | None, Option(help="JSON with public types and bounds. The rest is learned privately.")
]
Method = Annotated[str, Option(callback=_known_method, help=f"One of {METHOD_NAMES}.")]
Delta = Annotated[float, Option(callback=_probability, help="The budget's delta.")]
Neighbours = Annotated[Relation, Option(help="add_remove also hides the number of rows.")]
Seed = Annotated[
    int | None,
    Option(min=0, help="For simulation only: whoever has the seed can remove the noise."),
]
Report = Annotated[
    Path | None, Option(help="Also write a confidential HTML report of utility and risk.")
]

Encoding = Annotated[
    str, Option(callback=_known_encoding, help="The encoding of text.", rich_help_panel=READING)
]
HeaderRow = Annotated[
    int | None, Option(min=1, help="The row of column names, from 1.", rich_help_panel=READING)
]
FirstRow = Annotated[
    int | None,
    Option(min=1, help="The first record, if units stand above it.", rich_help_panel=READING),
]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.", rich_help_panel=READING)]

Slurm = Annotated[
    bool, Option("--slurm", help="Join the other tasks that srun started.", rich_help_panel=SCALE)
]
Coordinator = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="By hand: where process 0 listens.", rich_help_panel=SCALE),
]
Processes = Annotated[
    int | None, Option(min=1, help="By hand: how many there are.", rich_help_panel=SCALE)
]
ProcessId = Annotated[
    int | None, Option(min=0, help="By hand: which this is, from 0.", rich_help_panel=SCALE)
]
