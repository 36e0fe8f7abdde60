"""Release a table through the front door, and then its neighbours with the same noisy answers."""

import contextlib
import dataclasses
import io
import itertools
import tempfile
import warnings
import zipfile
from pathlib import Path

import jax

import dpsynth_jax as dp
from dpsynth_jax.privacy import PrivacyReport
from tests.guarantee.tape import Tape, running

LOWERING = "/jax/core/compile/jaxpr_to_mlir_module_duration"


@dataclasses.dataclass
class Run:
    """`shown` is all that left the release. `compiled` names the programs that it had to build."""

    name: str
    tape: Tape
    shown: dict
    report: PrivacyReport | None
    compiled: list[str]


@contextlib.contextmanager
def _compilations():
    names = []

    def note(event, seconds, **details):
        if event == LOWERING:
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def _outputs(result, folder):
    result.save(folder / "saved")
    with zipfile.ZipFile(folder / "saved") as archive:
        saved = {f"saved {name}": archive.read(name) for name in archive.namelist()}
    rows = result.synthetic_data
    return saved | {"rows": rows.to_csv(), "dtypes": repr(list(rows.dtypes)), "text": repr(result)}


def _release(name, data, tape, variant, **options):
    """`data` is a DataFrame, or the text of a CSV file."""
    budget, printed, report = dp.new_synth_budget(100, 0.1), io.StringIO(), None
    options |= {"key": 0, "budget": budget, "utility_eval": False, "risk_audit": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(tape, variant),
        _compilations() as compiled,
        warnings.catch_warnings(record=True) as warned,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        warnings.simplefilter("always")
        if isinstance(data, str):
            text, data = data, Path(folder) / "in.csv"
            data.write_text(text)
        try:
            result = dp.dp_synthesize(data, **options)
            shown, report = _outputs(result, Path(folder)), result.privacy_report
        except dp.InputError as error:
            shown = {"error": str(error)}
    # A dependency may warn of its own future once, while it is imported or traced.
    messages = [str(w.message) for w in warned if not issubclass(w.category, DeprecationWarning)]
    shown |= {
        "warnings": messages,
        "printed": printed.getvalue(),
        "ledger": [dataclasses.replace(entry, time="") for entry in budget.steps],
    }
    return Run(name, tape, shown, report, compiled)


def replay(tables, variant="as it is", **options):
    """A run for each of the named tables. All get the noisy answers that the first one drew."""
    runs = []
    for salt, (name, data) in enumerate(tables.items()):
        tape = Tape(salt, runs[0].tape if runs else None)
        runs.append(_release(name, data, tape, variant, **options))
    return runs


def pairs(runs, neighbours="replace", **_):
    """Tables that each add one person to the first are its neighbours, and under replacement
    also each other's.
    """
    if neighbours == "replace":
        return list(itertools.combinations(runs, 2))
    return [(runs[0], run) for run in runs[1:]]
