"""Somewhere to keep encoded rows between passes."""

import pickle
import tempfile
import threading
from typing import Any

MEMORY_BYTES = 2**25


class Store:
    """Keeps objects as they are. What `put` returns is for `get` alone."""

    def put(self, item: Any) -> Any:
        return item

    def get(self, receipt: Any) -> Any:
        return receipt

    def close(self) -> None:
        pass


class Spill(Store):
    """Keeps the first MEMORY_BYTES in memory, and then moves to a temporary file.

    That file has no name: only this process can open it, and it goes when the process does,
    however that ends. So nothing but what `put` pickled is ever unpickled.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES, buffering=0)  # noqa: SIM115
        self._lock, self._end = threading.Lock(), 0

    def put(self, item: Any) -> tuple[int, int]:
        data = memoryview(pickle.dumps(item, protocol=5))
        with self._lock:
            start, self._end = self._end, self._end + len(data)
            try:
                self._file.seek(start)
                while data:
                    data = data[self._file.write(data) :]
            except OSError as error:
                cause = f"{error.strerror} for the encoded rows; set TMPDIR to a folder with room"
                raise OSError(error.errno, cause, tempfile.gettempdir()) from None
            return start, self._end - start

    def get(self, receipt: tuple[int, int]) -> Any:
        start, size = receipt
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return pickle.loads(data)

    def close(self) -> None:
        self._file.close()
