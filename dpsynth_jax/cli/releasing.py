"""The commands that write synthetic rows."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dpsynth_jax.cli import options
from dpsynth_jax.cli.options import UNITS, positive
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.paths import check_outputs, output_format, table_files

RESCUE_SUFFIX = ".unfinished"


def _join(slurm: bool, coordinator: str | None, count: int | None, index: int | None) -> None:
    given = [each is not None for each in (coordinator, count, index)]
    if any(given) and not all(given):
        raise InputError("Give all of --coordinator, --processes and --process-id, or none.")
    if count is not None and index is not None and index >= count:
        raise InputError(f"--process-id counts from 0, so it must be below {count}.")
    if slurm or any(given):
        from dpsynth_jax.hosts import join_job

        join_job(coordinator, count, index)


def synthesize(
    source: options.Input,
    output: options.Output,
    schema: options.SchemaFile = None,
    method: options.Method = "copula",
    epsilon: Annotated[
        float | None, Option(callback=positive, help="The privacy budget.", show_default="1")
    ] = None,
    delta: options.Delta = 1e-6,
    rho: Annotated[
        float | None, Option(callback=positive, help="The budget in zCDP, in place of --epsilon.")
    ] = None,
    rows: Annotated[
        int | None, Option(min=0, help="Rows to write.", show_default="as many as IN has")
    ] = None,
    neighbours: options.Neighbours = options.Relation.replace_row,
    seed: options.Seed = None,
    budget: Annotated[
        Path | None, Option(help="A ledger to charge. The run is refused if it would overspend.")
    ] = None,
    save_model: Annotated[
        Path | None, Option(help="Also save the model, which gives more rows at no privacy cost.")
    ] = None,
    report: options.Report = None,
    card: Annotated[
        Path | None, Option(help="Also write an HTML release card, which may be published.")
    ] = None,
    person: Annotated[
        str | None, Option(help="The column of identifiers to protect.", rich_help_panel=UNITS)
    ] = None,
    max_rows: Annotated[
        int | None, Option(min=1, help="The most rows kept of a person.", rich_help_panel=UNITS)
    ] = None,
    weights: Annotated[
        str | None, Option(help="The column of survey weights.", rich_help_panel=UNITS)
    ] = None,
    max_weight: Annotated[
        float | None, Option(callback=positive, help="Their public cap.", rich_help_panel=UNITS)
    ] = None,
    by: Annotated[
        str | None, Option(help="The column of areas, listed in the schema.", rich_help_panel=UNITS)
    ] = None,
    encoding: options.Encoding = "utf-8",
    header_row: options.HeaderRow = None,
    first_row: options.FirstRow = None,
    sheet: options.Sheet = None,
    slurm: options.Slurm = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Read a confidential table and write a private synthetic one."""
    if epsilon is not None and rho is not None:
        raise InputError("Give --epsilon or --rho, not both.")
    output_format(output)
    rescue = output.with_name(output.name + RESCUE_SUFFIX)
    if rescue.exists():
        raise InputError(
            f"An earlier run left its model in {rescue}. Finish it at no privacy cost with "
            f"`dpsynth-jax sample {rescue} -o {output}`, or delete that file."
        )
    check_outputs(
        [path for path in (output, save_model or rescue, report, card) if path],
        [path for path in (source, *table_files(source), schema, budget) if path],
    )
    _join(slurm, coordinator, processes, process_id)
    from dpsynth_jax.frames.files import ReadOptions
    from dpsynth_jax.frames.jobs import Outputs, synthesize_files

    synthesize_files(
        source,
        Outputs(output, save_model or rescue, save_model is not None, report, card),
        schema=schema,
        read_options=ReadOptions(encoding, header_row, first_row, sheet),
        method=method,
        n_synth=rows,
        epsilon=epsilon or 1.0,
        delta=delta,
        rho=rho,
        neighbours=neighbours.value,
        key=seed,
        budget=budget,
        person=person,
        max_rows=max_rows,
        weights=weights,
        max_weight=max_weight,
        by=by,
    )


def sample(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    output: options.Output,
    rows: Annotated[
        int | None,
        Option(min=0, help="Draw this many fresh rows.", show_default="the release's own"),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Draw fresh rows that can be repeated.")] = None,
    slurm: options.Slurm = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Write rows from a saved model. It costs no privacy."""
    output_format(output)
    check_outputs([output], [model])
    _join(slurm, coordinator, processes, process_id)
    from dpsynth_jax.frames.jobs import sample_file

    is_rescue = model.resolve() == output.with_name(output.name + RESCUE_SUFFIX).resolve()
    sample_file(model, output, rows, seed)
    if is_rescue:
        print(f"{model} can now be deleted, or kept under another name to give more rows.")


def demo(output: options.Output = Path("demo.csv"), seed: options.Seed = None) -> None:
    """Synthesize the built-in sample, and compare the result with it."""
    output_format(output)
    check_outputs([output], [])
    from dpsynth_jax.cli.demonstration import run_demo

    run_demo(output, seed)
