"""Accuracy against time on Adult, beside dpmm and smartnoise-synth. It takes half an hour.

Each peer is installed once, into its own environment under PEER_ENVIRONMENTS.
"""

import os
import resource
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pandas as pd

from benchmarks import peer_synthesizers
from benchmarks.scoring import RealTable, load_table
from dpsynth_jax.threads import in_threads

OURS, EPSILON, DELTA = "dpsynth_jax", "1", "1e-9"
LIMIT_SECONDS = 1_500
VERSIONS = {"dpmm": "0.1.9", "smartnoise-synth": "1.0.8"}
CASES = (
    ("dpmm", "AIM"),
    *((OURS, method) for method in ("adaptive", "pate", "copula", "marginals")),
    ("dpmm", "MST"),
    ("dpmm", "PrivBayes"),
    ("smartnoise-synth", "MST"),
)
PLOT = Path(__file__).parents[2] / "docs" / "peers.png"


def peer_python(tool: str) -> Path:
    root = os.environ.get("PEER_ENVIRONMENTS", Path.home() / ".cache" / "dpsynth-jax-peers")
    python = Path(root, tool, "bin", "python")
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        subprocess.check_call([python, "-m", "pip", "install", "-q", f"{tool}=={VERSIONS[tool]}"])
    return python


def command(tool: str, method: str, table: RealTable, output: Path) -> list:
    if tool != OURS:
        paths = table.path, table.schema_path, output
        return [peer_python(tool), peer_synthesizers.__file__, tool, method, *paths, EPSILON, DELTA]
    options = ["--method", method, "--epsilon", EPSILON, "--delta", DELTA, "--seed", "0"]
    files = [table.path, "-o", output, "--schema", table.schema_path]
    return [sys.executable, "-m", OURS, "synthesize", *files, *options, "--neighbours=add_remove"]


def measure(tool: str, method: str, table: RealTable) -> dict:
    """Processor time, with imports and compilation. A run that fails or is stopped has no score."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.csv")
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            command(tool, method, table, output), env=environment, stdout=subprocess.DEVNULL
        )
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (LIMIT_SECONDS, LIMIT_SECONDS))
        _, status, usage = os.wait4(process.pid, 0)
        row = {"Tool": tool, "Method": method, "CPU s": usage.ru_utime + usage.ru_stime}
        if status:
            return row | {"Outcome": "stopped" if os.WIFSIGNALED(status) else "failed"}
        synthetic = pd.read_csv(output, dtype="str", keep_default_na=False, na_values=[""])
    return row | table.score(synthetic, "income")


def plot(table: pd.DataFrame) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for (tool, runs), marker in zip(table.groupby("Tool", sort=False), "os^", strict=False):
        axes.scatter(runs["CPU s"], runs["tv2"], s=60, marker=marker, label=tool)
        for method, *point in runs[["Method", "CPU s", "tv2"]].itertuples(index=False):
            axes.annotate(method, point, xytext=(7, -3), textcoords="offset points")
    axes.set(xscale="log", xlabel="Processor seconds, from a cold start", xmargin=0.12)
    axes.set(yscale="log", ylabel="Mean error of all 2-way marginals")
    axes.set_xticks(seconds := [10, 30, 100, 300, 1_000], map(str, seconds))
    axes.set_yticks(errors := [0.02, 0.05, 0.1, 0.2, 0.5], map(str, errors))
    axes.set_title("Adult at epsilon 1: lower and further left is better", loc="left")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(PLOT, dpi=130)


def run(data: Path | None) -> pd.DataFrame:
    adult = load_table(data, "adult")
    for tool in VERSIONS:
        peer_python(tool)
    table = pd.DataFrame(in_threads(lambda case: measure(*case, adult), CASES))
    table = table.sort_values("Tool", key=lambda tools: tools != OURS, kind="stable")
    plot(table.dropna(subset="tv2"))
    return table
