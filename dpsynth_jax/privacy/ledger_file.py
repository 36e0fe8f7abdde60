"""A ledger kept as JSON, which processes share.

Every change reads, checks and writes under the operating system's lock, which dies with its
holder. The new content reaches the disk before it takes the old one's name, so a kill or a power
cut leaves the ledger as it was before the change or after it.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy.composition import Entry
from dpsynth_jax.privacy.ledger_record import Record
from dpsynth_jax.privacy.neighbours import Relation

FORMAT, VERSION = "dpsynth-jax ledger", 1
MAX_BYTES = 2**26
# The lock is held for one change, never for a whole release.
LOCK_SECONDS = 60


class LedgerFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        # All links to a ledger must lead to one lock, whatever the working folder becomes.
        self.path = Path(os.path.realpath(path))

    def create(self, record: Record) -> None:
        self._require_absent()
        with self._locked():
            self._require_absent()
            self._write(record)

    def read(self) -> Record:
        try:
            if not self.path.is_file():
                raise InputError(
                    f"There is no ledger {self.path}. Start one with `dpsynth-jax budget new` "
                    "or new_synth_budget(..., path=...)."
                )
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES)
        except OSError as error:
            raise InputError(f"Cannot read the ledger {self.path}: {error.strerror}.") from None
        try:
            fields = json.loads(content)
            if fields["format"] != FORMAT:
                raise ValueError
            if not fields["version"] > VERSION:
                return _rebuild(fields)
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise InputError(f"{self.path} is not a ledger, or is damaged or edited.") from None
        raise InputError(f"{self.path} was saved by a newer dpsynth_jax; upgrade to open it.")

    @contextlib.contextmanager
    def editing(self) -> Iterator[Record]:
        """The record, which is saved if the block changes its steps."""
        self.read()  # A wrong path gets no lock file.
        status = self.path.stat()
        if status.st_nlink > 1:
            raise InputError(
                f"The ledger {self.path} has hard links, which would part from it unnoticed. "
                "Use symbolic links."
            )
        if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            raise InputError(f"The ledger {self.path}, or its folder, is read-only.")
        with self._locked():
            record = self.read()
            before = list(record.steps)
            yield record
            if record.steps != before:
                self._write(record)

    def _require_absent(self) -> None:
        if self.path.exists():
            raise InputError(f"{self.path} exists, and a new ledger never replaces a file.")
        if not self.path.parent.is_dir():
            raise InputError(f"There is no folder {self.path.parent} to keep the ledger in.")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        import filelock

        try:
            with filelock.FileLock(f"{self.path}.lock", LOCK_SECONDS):
                yield
        except filelock.Timeout:
            raise InputError(
                f"Another process has held the ledger {self.path} for {LOCK_SECONDS} seconds."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write the ledger {self.path}: {error.strerror}.") from None

    def _write(self, record: Record) -> None:
        fields = {"format": FORMAT, "version": VERSION} | dataclasses.asdict(record)
        content = json.dumps(fields | {"sha256": _checksum(fields)}, indent=1)
        if len(content) >= MAX_BYTES:
            raise InputError(f"A ledger holds at most {MAX_BYTES:,} bytes, and this one is full.")
        with atomic_write(self.path) as temporary:
            temporary.write_text(f"{content}\n", encoding="utf-8")
        if os.name == "posix":
            # The new name lasts only once its folder is on the disk too.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _checksum(fields: dict[str, Any]) -> str:
    """Of the values and not their layout. A changed digit would otherwise still be valid JSON."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _rebuild(fields: dict[str, Any]) -> Record:
    if fields.pop("sha256") != _checksum(fields):
        raise ValueError
    steps = [
        Entry(**step | {"neighbours": step["neighbours"] and Relation(step["neighbours"])})
        for step in fields["steps"]
    ]
    for step in steps:
        if not all(0 <= cost < math.inf for cost in (step.epsilon, step.delta, step.rho or 0)):
            raise ValueError
        if not (0 <= step.thresholding_delta <= step.delta and isinstance(step.unit, str | None)):
            raise ValueError
    return Record(fields["epsilon_total"], fields["delta_total"], fields["accounting"], steps)
