"""The `dpsynth-jax` command. JAX and pandas are imported only once the arguments are sound."""

import contextlib
import enum
import gc
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.methods import METHODS
from dpsynth_jax.frames.paths import check_outputs, output_format, table_files
from dpsynth_jax.frames.terminal import plain_warnings

# typer does not export this class, and the module that holds it differs between its versions.
UsageError: Any = typer.BadParameter.__base__
METHOD_NAMES = ", ".join(METHODS)

app = typer.Typer(
    help="Differentially private synthetic data.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Relation(enum.StrEnum):
    replace_row = "replace"
    add_remove = "add_remove"


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"{value:g} is not a positive, finite number.")
    return value


def _probability(value: float) -> float:
    if not 0 <= value < 1:
        raise typer.BadParameter(f"{value:g} is not at least 0 and below 1.")
    return value


def _known_method(name: str) -> str:
    if name not in METHODS:
        raise typer.BadParameter(f"{name!r} is not one of {METHOD_NAMES}.")
    return name


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not a known text encoding.") from None
    return name


Output = Annotated[Path, Option("--output", "-o", help="The CSV or Parquet file to write.")]
Seed = Annotated[
    int | None,
    Option(min=0, help="For simulation only: whoever has the seed can remove the noise."),
]


@app.command()
def synthesize(
    source: Annotated[
        Path, Argument(metavar="IN", help="A CSV or Parquet file, or a folder of them.")
    ],
    output: Output,
    schema: Annotated[
        Path | None,
        Option(help="JSON with public types and bounds. The rest is learned privately."),
    ] = None,
    method: Annotated[
        str, Option(callback=_known_method, help=f"One of {METHOD_NAMES}.")
    ] = "copula",
    epsilon: Annotated[
        float | None, Option(callback=_positive, help="The privacy budget.", show_default="1")
    ] = None,
    delta: Annotated[float, Option(callback=_probability, help="The budget's delta.")] = 1e-6,
    rho: Annotated[
        float | None, Option(callback=_positive, help="The budget in zCDP, in place of --epsilon.")
    ] = None,
    rows: Annotated[
        int | None, Option(min=0, help="Rows to write.", show_default="as many as IN has")
    ] = None,
    neighbours: Annotated[
        Relation, Option(help="add_remove also hides how many rows IN has.")
    ] = Relation.replace_row,
    seed: Seed = None,
    save_model: Annotated[
        Path | None, Option(help="Also save the model, which gives more rows at no privacy cost.")
    ] = None,
    encoding: Annotated[
        str, Option(callback=_known_encoding, help="The encoding of CSV input.")
    ] = "utf-8",
) -> None:
    """Read a confidential table and write a private synthetic one."""
    if epsilon is not None and rho is not None:
        raise InputError("Give --epsilon or --rho, not both.")
    output_format(output)
    files = table_files(source)
    check_outputs(
        [path for path in (output, save_model) if path],
        [path for path in (source, *files, schema) if path],
    )
    from dpsynth_jax.frames.jobs import synthesize_files

    synthesize_files(
        source,
        output,
        save_model,
        schema,
        encoding,
        method=method,
        n_synth=rows,
        epsilon=epsilon or 1.0,
        delta=delta,
        rho=rho,
        neighbours=neighbours.value,
        key=seed,
    )


@app.command()
def demo(output: Output = Path("demo.csv"), seed: Seed = None) -> None:
    """Synthesize the built-in sample, and compare the result with it."""
    output_format(output)
    check_outputs([output], [])
    from dpsynth_jax.frames.jobs import run_demo

    run_demo(output, seed)


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status. Bad input is one line on standard error, and 2."""
    try:
        with plain_warnings():
            return app(arguments or ["--help"], prog_name="dpsynth-jax", standalone_mode=False) or 0
    except UsageError as error:
        cause = error.format_message()
    except InputError as error:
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
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
