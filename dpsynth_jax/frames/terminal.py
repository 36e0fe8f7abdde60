"""What a run of the command line shows while it works."""

import contextlib
import contextvars
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

from dpsynth_jax.errors import ReleaseWarning

Rows = TypeVar("Rows", bound=Sized)
_show: contextvars.ContextVar[Callable[[str], None]] = contextvars.ContextVar("show")


@contextlib.contextmanager
def progress(activity: str = "Starting") -> Iterator[None]:
    """Show what the block is doing on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(activity, total=None)
        token = _show.set(lambda doing: bar.update(task, description=doing))
        try:
            yield
        finally:
            _show.reset(token)


def show(activity: str) -> None:
    """Outside `progress`, this does nothing."""
    _show.get(lambda _: None)(activity)


def counted(batches: Iterable[Rows], activity: str) -> Iterator[Rows]:
    n_rows = 0
    for batch in batches:
        n_rows += len(batch)
        show(f"{activity}: {n_rows:,} rows")
        yield batch


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning as one line, without Python's file name and source."""

    def one_line(message: Warning | str, *origin: object, **stream: object) -> None:
        print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ReleaseWarning)
        warnings.showwarning = one_line
        yield
