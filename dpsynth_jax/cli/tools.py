"""The commands around a release: its schema, its budget, its report and the audit of a method."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dpsynth_jax.cli import options
from dpsynth_jax.cli.options import positive
from dpsynth_jax.frames.paths import check_outputs, table_files

Ledger = Annotated[Path, Argument(metavar="FILE", help="The ledger.")]
budget = typer.Typer(help="Keep a privacy budget in a file, for `synthesize --budget` to charge.")


def _inputs(*sources: Path | None) -> list[Path]:
    return [path for source in sources if source for path in (source, *table_files(source))]


def evaluate(
    synthetic: Annotated[Path, Argument(metavar="SYNTH", help="A synthetic table, from any tool.")],
    original: Annotated[Path, Argument(metavar="ORIG", help="The real table.")],
    holdout: Annotated[
        Path | None, Option(help="Real rows that the synthesizer never saw, as a control group.")
    ] = None,
    target: Annotated[str | None, Option(help="A column to predict from the others.")] = None,
    schema: Annotated[Path | None, Option(help="JSON with the columns' types.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
    report: options.Report = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Measure a synthetic table's utility and disclosure risk. The result is confidential."""
    inputs = [*_inputs(synthetic, original, holdout), *filter(None, [schema])]
    check_outputs([report] if report else [], inputs)
    from dpsynth_jax.frames.files import ReadOptions
    from dpsynth_jax.frames.reports.job import evaluate_files

    tables = [synthetic], [original], [holdout] if holdout else None
    reading = ReadOptions(encoding)
    evaluate_files(*tables, as_json, report, reading, target_var=target, schema=schema)


def schema(
    source: options.Input,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The JSON file to write.", show_default="print")
    ] = None,
    public: Annotated[
        bool, Option("--public", help="IN is not confidential: read bounds and labels off it.")
    ] = False,
    encoding: options.Encoding = "utf-8",
    header_row: options.HeaderRow = None,
    first_row: options.FirstRow = None,
    sheet: options.Sheet = None,
) -> None:
    """Write a schema to fill in, from a table's column names alone."""
    check_outputs([output] if output else [], _inputs(source))
    from dpsynth_jax.frames.files import ReadOptions
    from dpsynth_jax.frames.files.templates import write_schema

    write_schema(source, output, ReadOptions(encoding, header_row, first_row, sheet), public)


def audit(
    method: options.Method = "marginals",
    epsilon: Annotated[float, Option(callback=positive, help="The budget to test.")] = 1.0,
    delta: options.Delta = 1e-6,
    neighbours: options.Neighbours = options.Relation.replace_row,
    runs: Annotated[
        int | None, Option(min=1, help="Releases to make.", show_default="by method")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Makes the audit repeatable.")] = None,
) -> None:
    """Attack a synthesizer on two neighbouring tables. The status is 1 if it breaks its claim."""
    from dpsynth_jax.frames.epsilon_audit import run_audit

    claim = {"epsilon": epsilon, "delta": delta, "neighbours": neighbours.value}
    raise typer.Exit(run_audit(method, runs=runs, key=seed, **claim))


@budget.command()
def new(
    path: Ledger,
    epsilon: Annotated[float, Option(callback=positive, help="The total for all releases.")],
    delta: options.Delta = 1e-5,
    accounting: Annotated[str, Option(help="basic, advanced or rdp.")] = "basic",
) -> None:
    """Start a ledger."""
    from dpsynth_jax.privacy.ledger import check_synth_budget, new_synth_budget

    check_synth_budget(new_synth_budget(epsilon, delta, accounting, path=path))


@budget.command()
def show(path: Ledger) -> None:
    """List what has been spent."""
    from dpsynth_jax.privacy.ledger import check_synth_budget

    check_synth_budget(path)
