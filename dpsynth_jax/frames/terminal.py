"""What a run of the command line shows while it works."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator

from dpsynth_jax.errors import ReleaseWarning


@contextlib.contextmanager
def progress(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. Yields the function that moves it on."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda steps: bar.advance(task, steps)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning as one line, without Python's file name and source."""

    def show(message: Warning | str, *origin: object, **stream: object) -> None:
        print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ReleaseWarning)
        warnings.showwarning = show
        yield
