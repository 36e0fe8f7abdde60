"""Which files a run reads, and whether it may write where it is asked to."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from dpsynth_jax.errors import InputError

OUTPUT_FORMATS = {".csv": "CSV", ".tsv": "CSV", ".parquet": "Parquet", ".pq": "Parquet"}
FORMATS = (
    OUTPUT_FORMATS
    | dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "Excel")
    | {".dta": "Stata", ".sas7bdat": "SAS", ".xpt": "SAS transport"}
)
MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def table_format(path: Path, formats: Mapping[str, str] = FORMATS) -> str:
    if path.suffix.lower() not in formats:
        raise InputError(f"The name of a table must end in one of {', '.join(formats)}: {path}.")
    return formats[path.suffix.lower()]


def output_format(path: Path) -> str:
    return table_format(path, OUTPUT_FORMATS)


def usual_delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def table_files(source: Path) -> list[Path]:
    """The file itself, or a folder's tables in order of name.

    Read the folder, not this list: the names of its subfolders may hold columns.
    """
    if not source.exists():
        raise InputError(f"There is no file or folder {source}.")
    if not source.is_dir():
        table_format(source)
        return [source]
    found = (path for path in source.rglob("*") if _is_table(path.relative_to(source)))
    files = sorted(path for path in found if not path.is_dir())
    if not files:
        raise InputError(f"The folder {source} holds no table, such as a CSV or Parquet file.")
    for path in files:
        partition_values(path, source)
    check_one_table(files)
    return files


def partition_values(path: Path, source: Path) -> dict[str, str | None]:
    """The cells that subfolders such as `state=Ohio` give to every row of a file."""
    values: dict[str, str | None] = {}
    for folder in path.relative_to(source).parts[:-1]:
        name, is_partition, value = folder.partition("=")
        if not (name and is_partition):
            raise InputError(
                f"The tables must lie directly in {source}, or in subfolders named column=value, "
                f"and {path} does not."
            )
        values[unquote(name)] = None if value == MISSING_PARTITION else unquote(value)
    return values


def check_one_table(files: Sequence[Path]) -> None:
    if not files:
        raise InputError("The list of files is empty.")
    seen: dict[tuple[int, int | str], Path] = {}
    for path in files:
        if table_format(path) != table_format(files[0]):
            raise InputError(f"The table mixes formats: {files[0]} and {path}.")
        if not path.is_file():
            raise InputError(f"{path} is not a file that can be read.")
        # Rows that are read twice would have less protection than the report says.
        status = path.stat()
        identity = status.st_dev, status.st_ino or os.path.realpath(path)
        if identity in seen:
            raise InputError(f"The table holds one file twice, as {seen[identity]} and {path}.")
        seen[identity] = path


def _is_table(relative: Path) -> bool:
    """Hidden files, Spark's markers and Excel's locks are not."""
    is_hidden = any(part.startswith((".", "_", "~$")) for part in relative.parts)
    return relative.suffix.lower() in FORMATS and not is_hidden


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse an output that is an input, is another output, or would join an input folder."""
    for position, output in enumerate(outputs):
        target = Path(os.path.realpath(output))
        for source in inputs:
            if _is_same(output, source):
                raise InputError(f"Writing {output} would overwrite the input {source}.")
            is_inside = any(_is_same(folder, source) for folder in target.parents)
            if is_inside and _is_table(Path(target.name)):
                raise InputError(f"{output} is in the input folder: a later run would read it.")
        if any(_is_same(output, other) for other in outputs[:position]):
            raise InputError(f"Two outputs would both be written to {output}.")
        if not target.parent.is_dir():
            raise InputError(f"There is no folder {target.parent} to write {output.name} in.")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise InputError(f"{output} is not a file that can be written.")


def _is_same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)
