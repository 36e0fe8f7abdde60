"""Time one contender in a process of its own, so that cold starts and peak memory are its alone."""

import dataclasses
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

KIB_PER_MB = 1e6 / 1024


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds for the first call and the median later one, and peak host memory in MB."""

    cold: float
    warm: float
    peak_mb: float


def device_kind() -> str:
    """JAX's name for the default device, asked in a child so that this process leaves it free."""
    ask = "import jax; print(jax.devices()[0].device_kind)"
    return subprocess.check_output([sys.executable, "-c", ask], text=True).strip()


def time_call(prepare: Callable[..., Callable[[], Any]], *args: Any, repeats: int = 3) -> Timing:
    """Time the job that `prepare(*args)` returns; it must block until its result is ready.

    `prepare` is a module-level function. Its own work (imports, making data) is not timed.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_here, prepare, args, repeats).result()


def _time_here(prepare: Callable[..., Callable[[], Any]], args: tuple, repeats: int) -> Timing:
    job = prepare(*args)
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / KIB_PER_MB
    return Timing(seconds[0], statistics.median(seconds[1:]), peak)


def time_command(command: Sequence[str], repeats: int = 3) -> Timing:
    """Time a command with an empty compilation cache (cold), then again with that cache (warm)."""
    cold, warm, peaks = [], [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            for seconds in (cold, warm):
                start = time.perf_counter()
                process = subprocess.Popen(
                    command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                )
                _, status, usage = os.wait4(process.pid, 0)
                seconds.append(time.perf_counter() - start)
                if status:
                    raise subprocess.CalledProcessError(status, command)
                peaks.append(usage.ru_maxrss / KIB_PER_MB)
    return Timing(statistics.median(cold), statistics.median(warm), max(peaks))
