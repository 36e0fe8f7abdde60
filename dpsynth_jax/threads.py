"""Using every core. NumPy, Arrow and XLA all let go of the interpreter."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

MAX_THREADS = 16
# On fewer rows than this, threads only fight over the interpreter.
THREADED_ROWS = 2**14


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)


def in_threads(function: Callable[..., Any], *arguments: Iterable) -> list:
    """`map`, on every core."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(function, *arguments))


def in_turn(
    function: Callable[[Any], Any], items: Iterable, threads: int | None = None
) -> Iterator:
    """`map` on every core, lazily: it works only a few items ahead of its consumer."""
    threads = threads or usable_cores()
    running: collections.deque[Future] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
