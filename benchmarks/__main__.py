"""Run benchmark suites, print their tables, and with --write put them into the docs.

A suite is a module of `benchmarks/suites/` with `run(data: Path | None) -> DataFrame`. Its table
replaces the text between `<!-- NAME -->` and `<!-- /NAME -->` wherever that stands in `docs/`.
"""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from benchmarks.harness import device_kind

HERE = Path(__file__).parent
SUITES = sorted(module.name for module in pkgutil.iter_modules([str(HERE / "suites")]))


def describe_machine() -> str:
    return (
        f"Device: {device_kind()}; {os.cpu_count()} {platform.machine()} cores; "
        f"Python {platform.python_version()}, JAX {version('jax')}, NumPy {version('numpy')}"
    )


def as_markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return str(value)

    rows = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in rows)


def write_into_docs(suite: str, text: str) -> None:
    slot = re.compile(f"(<!-- {suite} -->).*?(<!-- /{suite} -->)", re.DOTALL)
    pages = [page for page in (HERE.parent / "docs").glob("*.md") if slot.search(page.read_text())]
    if not pages:
        sys.exit(f"No page of docs/ has a <!-- {suite} --> slot.")
    for page in pages:
        page.write_text(slot.sub(lambda m: f"{m[1]}\n{text}\n{m[2]}", page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: {' '.join(SUITES)}")
    parser.add_argument("--data", type=Path, help="folder with the real tables")
    parser.add_argument("--write", action="store_true", help="update the tables in docs/")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(sorted(unknown))}")

    if len(args.suites) != 1:
        # A child's peak memory starts from its parent's, so each suite gets a process of its own.
        options = ["--write"] * args.write + (["--data", args.data] if args.data else [])
        for suite in args.suites or SUITES:
            subprocess.run([sys.executable, "-m", "benchmarks", suite, *options], check=True)
        return

    # Suites share the device with the processes that they time.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    (suite,) = args.suites
    table = importlib.import_module(f"benchmarks.suites.{suite}").run(args.data)
    text = f"{as_markdown(table)}\n\n`python -m benchmarks {suite}`. {describe_machine()}."
    print(f"## {suite}\n\n{text}\n", flush=True)
    if args.write:
        write_into_docs(suite, text)


if __name__ == "__main__":
    main()
