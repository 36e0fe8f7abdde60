"""Read a ZIP of NumPy arrays and a manifest that may be damaged, or may come from a stranger."""

import json
import math
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np

from dpsynth_jax.errors import InputError

MANIFEST = "manifest.json"
# The fastest level of deflate, which `save` uses, shrinks even a run of zeros only 230 times.
MOST_GROWTH, SMALL_BYTES = 256, 2**24


def read_archive(file: BinaryIO) -> tuple[Any, dict[str, np.ndarray]]:
    """The manifest, and the arrays by name. Every checksum is verified, and nothing unpickled."""
    most_bytes = SMALL_BYTES + MOST_GROWTH * os.fstat(file.fileno()).st_size
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > most_bytes or any(
            member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            for member in members
        ):
            raise InputError("it is packed more tightly than any saved release")
        manifest = json.loads(_content(archive, archive.getinfo(MANIFEST)))
        return manifest, {
            member.filename.removesuffix(".npy"): _array(archive, member)
            for member in members
            if member.filename.endswith(".npy")
        }


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size)  # With no size, it would unpack all that is there.


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        # NumPy allocates whatever the header says, and stops before the checksum if it says less.
        if file.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError("An array's header does not fit its size.")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
