"""Which files a run reads, and whether it may write where it is asked to."""

import os
from collections.abc import Sequence
from pathlib import Path

from dpsynth_jax.errors import InputError

FORMATS = {".csv": "CSV", ".tsv": "CSV", ".parquet": "Parquet", ".pq": "Parquet"}


def table_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"The name of a table must end in one of {', '.join(FORMATS)}: {path}.")
    return FORMATS[path.suffix.lower()]


def table_files(source: Path) -> list[Path]:
    """The file itself, or a folder's tables in order of name."""
    if not source.exists():
        raise InputError(f"There is no file or folder {source}.")
    if not source.is_dir():
        table_format(source)
        return [source]
    files = sorted(path for path in source.rglob("*") if _is_table(path.relative_to(source)))
    if not files:
        raise InputError(f"The folder {source} holds no CSV or Parquet file.")
    # A partitioned data set keeps a private column in its folders' names.
    if nested := [path for path in files if path.parent != source]:
        raise InputError(f"The tables must lie directly in {source}, and {nested[0]} does not.")
    if len(set(map(table_format, files))) > 1:
        raise InputError(f"The folder {source} mixes CSV and Parquet files.")
    return files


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
