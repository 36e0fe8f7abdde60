"""What the commands do once their arguments are known to be sound."""

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any

from dpsynth_jax.frames.methods import dp_synthesize
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.frames.saving import load
from dpsynth_jax.frames.terminal import progress
from dpsynth_jax.frames.writing import require_new_folder
from dpsynth_jax.hosts import Hosts


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The `model` is saved before any row is drawn. Unless it is kept, it goes once they are."""

    rows: Path
    model: Path
    keeps_model: bool
    report: Path | None
    card: Path | None


def _require_writable(path: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_output(
    result: Synthesis, output: Path, n: int | None = None, seed: int | None = None
) -> None:
    with progress():
        result.write(output, n, seed)
    if result.rows.hosts.leads:
        print(f"Wrote {result.rows.count if n is None else n:,} rows to {output}.")


def synthesize_files(data: Path, outputs: Outputs, **arguments: Any) -> None:
    hosts = Hosts.of_job()
    with hosts.failing_together():
        # A place that cannot be written must cost no budget.
        for path in filter(None, (outputs.rows, outputs.model, outputs.report, outputs.card)):
            _require_writable(path)
        if hosts.count > 1:
            require_new_folder(outputs.rows)
    with progress():
        result = dp_synthesize(data, utility_eval=False, risk_audit=False, **arguments)
    with hosts.failing_together():
        if hosts.leads:
            result.save(outputs.model, rows=False)
    try:
        write_output(result, outputs.rows)
    except BaseException:
        finish = f"dpsynth-jax sample {outputs.model} -o {outputs.rows}"
        print(f"The model is saved. To finish at no privacy cost: {finish}", file=sys.stderr)
        raise
    if not hosts.leads:
        return
    if outputs.keeps_model:
        print(f"Saved the model to {outputs.model}.")
    else:
        outputs.model.unlink()
    print(result.privacy_report)
    print("Public names:", ", ".join(map(str, result.head(0).columns)))
    if outputs.card or outputs.report:
        _write_pages(result, data, outputs, arguments)


def _write_pages(result: Synthesis, data: Path, outputs: Outputs, options: dict[str, Any]) -> None:
    from dpsynth_jax.frames.reports import report_on_release

    if outputs.card:
        result.release_card().save(outputs.card)
        print(f"Wrote the release card to {outputs.card}.")
    if outputs.report:
        with progress("Comparing"):
            report_on_release(result, data, **options).save(outputs.report)
        print(f"Wrote the confidential report to {outputs.report}.")


def sample_file(model: Path, output: Path, n: int | None, seed: int | None) -> None:
    hosts = Hosts.of_job()
    with hosts.failing_together():
        result = load(model)
    result.rows.hosts = hosts
    write_output(result, output, n, seed)
