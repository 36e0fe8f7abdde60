"""Saved releases: a ZIP of NumPy arrays and one JSON manifest, with no pickle.

The only key in it is the one that draws the synthetic rows, which says nothing of the noise.
"""

import dataclasses
import json
import os
import zipfile
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.archive import MANIFEST, read_archive
from dpsynth_jax.frames.methods import result_type
from dpsynth_jax.frames.result import Synthesis, SyntheticRows
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import PrivacyReport
from dpsynth_jax.privacy.keys import as_key, key_from_text, key_to_text
from dpsynth_jax.pytree import REGISTRY
from dpsynth_jax.table import Column, Schema
from dpsynth_jax.table.rows import MAX_ROWS
from dpsynth_jax.table.storage import Storage

FORMAT, VERSION = "dpsynth-jax release", 1
MAX_CELL_BYTES = 2**16


def _describe(node: Any, arrays: list[np.ndarray]) -> Any:
    """A model as JSON, with its arrays moved to `arrays`."""
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        arrays.append(np.asarray(node))
        return {"array": len(arrays) - 1}
    if dataclasses.is_dataclass(node):
        return {"node": type(node).__name__} | _describe(vars(node), arrays)
    if isinstance(node, dict):
        return {"fields": {name: _describe(value, arrays) for name, value in node.items()}}
    return [_describe(value, arrays) for value in node] if isinstance(node, tuple) else node


def _rebuild(node: Any, arrays: Any) -> Any:
    if isinstance(node, list):
        return tuple(_rebuild(value, arrays) for value in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        # Each is used once, so that a short manifest cannot ask for many copies.
        return jax.device_put(arrays.pop(f"arr_{node['array']}"))
    fields = {name: _rebuild(value, arrays) for name, value in node["fields"].items()}
    return REGISTRY[node["node"]](**fields) if "node" in node else fields


def _describe_areas(by: Any, arrays: list[np.ndarray]) -> dict[str, Any]:
    described = {"column": by.column.to_dict(), "storage": by.storage.to_dict()}
    return vars(by) | described | {"models": _describe(by.models, arrays)}


def _rebuild_areas(fields: dict[str, Any], arrays: Any) -> Any:
    from dpsynth_jax.frames.by_area import AreaColumn

    label, place = fields["label"], fields["place"]
    column, storage = (
        Column.from_dict(label, fields["column"]),
        Storage.from_dict(fields["storage"]),
    )
    return AreaColumn(_rebuild(fields["models"], arrays), label, place, column, storage)


def _rebuild_rows(draw: list | None, arrays: Any) -> SyntheticRows:
    if draw is None:
        values = arrays["rows"]
        return SyntheticRows(values.shape[1], as_key(0), values)
    count, key = draw
    check_count("The saved number of rows", count, 0, MAX_ROWS)
    return SyntheticRows(count, key_from_text(key))


def save(result: Synthesis, path: str | os.PathLike, with_rows: bool) -> None:
    arrays: list[np.ndarray] = []
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "method": result.method,
        "privacy_report": result.privacy_report.to_dict(),
        "column_labels": result.column_labels.tolist(),
        "schema": result.schema.to_dict(),
        "storage": {name: storage.to_dict() for name, storage in result.storage.items()},
        "model": _describe(result.model, arrays),
        "rules": _describe(result.rules, arrays),
        "by": result.by and _describe_areas(result.by, arrays),
        "draw": None if with_rows else [result.rows.count, key_to_text(result.rows.key)],
    }
    named = {f"arr_{i}": array for i, array in enumerate(arrays)}
    named |= {"rows": result.encoded_rows} if with_rows else {}
    with (
        atomic_write(path) as temporary,
        # The fastest level already removes most of the padding and of the categories' zeros.
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(MANIFEST, json.dumps(manifest, default=str))
        for name, array in named.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _restore(manifest: Any, arrays: dict[str, np.ndarray]) -> Synthesis:
    result = result_type(manifest["method"])(
        model=_rebuild(manifest["model"], arrays),
        schema=Schema(manifest["schema"]),
        storage={name: Storage.from_dict(s) for name, s in manifest["storage"].items()},
        column_labels=pd.Index(manifest["column_labels"]),
        privacy_report=PrivacyReport.from_dict(manifest["privacy_report"]),
        rows=_rebuild_rows(manifest.get("draw"), arrays),
        by=manifest.get("by") and _rebuild_areas(manifest["by"], arrays),
        rules=_rebuild(manifest["rules"], arrays),
    )
    if list(result.schema) != list(result.storage) or any(c.lacks for c in result.schema.values()):
        raise ValueError("The schema does not describe the columns.")
    if any(storage.numpy_dtype.itemsize > MAX_CELL_BYTES for storage in result.storage.values()):
        raise ValueError("A few cells of so wide a type would fill any memory.")
    repr(result)  # It decodes a few rows and writes the report, so that a fault shows here.
    return result


@with_x64
def load(path: str | os.PathLike) -> Synthesis:
    """Read back a release that `save` wrote."""
    try:
        with open(path, "rb") as file:
            manifest, arrays = read_archive(file)
        if manifest["format"] != FORMAT:
            raise ValueError
        if not manifest["version"] > VERSION:
            return _restore(manifest, arrays)
    except MemoryError:
        raise
    except Exception as error:  # On damaged bytes, the parsers raise errors of any type.
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        cause = f": {error}".rstrip(".") if isinstance(error, InputError) else ""
        raise InputError(f"{path} is not a saved release, or it is damaged{cause}.") from None
    raise InputError(f"{path} was saved by a newer dpsynth_jax; upgrade to open it.")
