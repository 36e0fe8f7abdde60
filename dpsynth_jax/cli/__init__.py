"""The `dpsynth-jax` command. JAX and pandas are imported only once the arguments are sound."""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from dpsynth_jax.cli import releasing, tools
from dpsynth_jax.errors import HostError, InputError
from dpsynth_jax.frames.terminal import plain_warnings

# typer does not export this class, and the module that holds it differs between its versions.
UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Differentially private synthetic data.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in releasing.synthesize, releasing.sample, releasing.demo:
    app.command()(command)
for tool in tools.schema, tools.evaluate, tools.audit:
    app.command()(tool)
app.add_typer(tools.budget, name="budget")


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status. Bad input is one line on standard error, and 2."""
    try:
        with plain_warnings():
            return app(arguments or ["--help"], prog_name="dpsynth-jax", standalone_mode=False) or 0
    except UsageError as error:
        cause = error.format_message()
    except (InputError, HostError) as error:
        cause = str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError:
        cause = "There is not enough memory for this table."
    print("Error:", *cause.splitlines(), file=sys.stderr)
    return 2


def _use_compilation_cache() -> None:
    """JAX reads these when it is imported. With no place for a cache, runs are only slower."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):
            usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
            root = os.getenv("XDG_CACHE_HOME") or os.getenv("LOCALAPPDATA") or usual
            cache = Path(root, "dpsynth-jax")
            # JAX runs the code that it finds there, and the programs' shapes tell a table's size.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(cache, os.W_OK):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)


def main() -> None:
    _use_compilation_cache()
    # Imports and tracing make many lasting objects, which the collector would scan again and again.
    gc.set_threshold(200_000)
    # Unwinding removes the drafts of files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status = run(sys.argv[1:])
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        os._exit(status)  # JAX would wait for the other processes, which may be gone.
    gc.freeze()
    sys.exit(status)
