import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import dpsynth_jax
from dpsynth_jax.cli import run
from dpsynth_jax.cli.demonstration import DEMO_ROWS
from dpsynth_jax.datasets import adult_sample, adult_schema
from dpsynth_jax.frames import release
from dpsynth_jax.frames.utility import evaluate_marginals

REAL = adult_sample(5000)[["age", "sex", "income"]]
QUICK = "--schema schema.json --method marginals"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    REAL.to_csv("in.csv", index=False)
    adult_schema().to_json("schema.json")
    Path("parts").mkdir()
    REAL[:2000].to_parquet("parts/a.parquet")
    REAL[2000:].to_parquet("parts/b.parquet")


def command(line):
    return run(line.split())


def synthesize(arguments):
    return command(f"synthesize {arguments}")


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_csv_to_csv_without_a_schema(capsys):
    assert synthesize("in.csv -o out.csv --seed 0") == 0
    synthetic = pd.read_csv("out.csv")
    assert (list(synthetic), len(synthetic)) == (list(REAL), len(REAL))
    assert evaluate_marginals(synthetic, REAL, 1).tv1 < 0.05
    printed = capsys.readouterr()
    assert "Wrote 5,000 rows to out.csv" in printed.out
    assert "Privacy: epsilon" in printed.out
    assert printed.err == ""


@pytest.mark.parametrize("source", ["in.csv", "parts"])
def test_parquet_output_is_typed(source):
    assert synthesize(f"{source} -o out.parquet {QUICK} --seed 0") == 0
    schema = pq.read_schema("out.parquet")
    assert schema.field("age").type == "int64"
    assert str(schema.field("sex").type).startswith("dictionary")
    synthetic = pd.read_parquet("out.parquet")
    assert len(synthetic) == len(REAL)
    assert evaluate_marginals(synthetic, REAL, 1).tv1 < 0.05


def test_flags_reach_the_release():
    flags = "--rho 0.125 --delta 1e-7 --rows 123 --neighbours add_remove --save-model model"
    assert synthesize(f"in.csv -o out.tsv {QUICK} --seed 0 {flags}") == 0
    assert pd.read_csv("out.tsv", sep="\t").shape == (123, 3)
    saved = dpsynth_jax.load("model")
    assert (saved.method, saved.privacy_report.neighbours) == ("marginals", "add_remove")
    assert saved.privacy_report.rho == pytest.approx(0.125)
    assert saved.privacy_report.delta <= 1e-7


def test_only_a_seed_repeats_a_release(capsys):
    def released(flags):
        assert synthesize(f"in.csv -o out.csv {QUICK} --epsilon 0.5 {flags}") == 0
        return Path("out.csv").read_text(), capsys.readouterr().out

    seeded, summary = released("--seed 0")
    assert "epsilon 0.5" in summary
    assert "Simulation only" in summary
    assert released("--seed 0")[0] == seeded
    secure, summary = released("")
    assert "Simulation only" not in summary
    assert released("")[0] != secure


def test_warnings_are_plain_lines(capsys):
    REAL.to_csv("indexed.csv")
    assert synthesize(f"indexed.csv -o out.csv {QUICK} --seed 0") == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Warning: The first column")


def test_the_demo_writes_a_close_table(capsys):
    assert command("demo --seed 0") == 0
    assert evaluate_marginals(pd.read_csv("demo.csv"), adult_sample(DEMO_ROWS), 1).tv1 < 0.02
    assert "Privacy: epsilon" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.csv", "--output"),
        ("in.csv -o out.csv --epsilon 0", "--epsilon"),
        ("in.csv -o out.csv --epsilon nan", "--epsilon"),
        ("in.csv -o out.csv --epsilon 1 --rho 1", "not both"),
        ("in.csv -o out.csv --delta 1", "--delta"),
        ("in.csv -o out.csv --rows -1", "--rows"),
        ("in.csv -o out.csv --method best", "copula"),
        ("in.csv -o out.csv --neighbours swap", "add_remove"),
        ("in.csv -o out.csv --encoding klingon", "--encoding"),
        ("in.csv -o out.xlsx", ".parquet"),
        ("in.csv -o absent/out.csv", "no folder"),
        ("in.csv -o out.csv --save-model absent/model", "no folder"),
        ("in.csv -o out.csv --save-model parts", "not a file"),
        ("in.csv -o out.csv --save-model out.csv", "Two outputs"),
        ("in.csv -o out.csv --schema absent.json", "absent.json"),
        ("in.csv -o out.csv --schema reversed.json", "'age'"),
        ("absent.csv -o out.csv", "absent.csv"),
        ("broken.parquet -o out.csv", "broken.parquet"),
        ("in.csv -o parts/../in.csv", "overwrite"),
        ("in.csv -o soft.csv", "overwrite"),
        ("soft.csv -o in.csv", "overwrite"),
        ("in.csv -o hard.csv", "overwrite"),
        ("in.csv -o out.csv --save-model in.csv", "overwrite"),
        ("in.csv -o out.csv --schema schema.json --save-model schema.json", "overwrite"),
        ("parts -o parts/a.parquet", "parts/a.parquet"),
        ("parts -o parts/new.parquet", "input folder"),
    ],
)
def test_bad_input_is_one_line_and_spends_and_changes_nothing(
    monkeypatch, capsys, arguments, cause
):
    os.symlink("in.csv", "soft.csv")
    os.link("in.csv", "hard.csv")
    Path("broken.parquet").write_text("not Parquet")
    Path("reversed.json").write_text(json.dumps({"age": {"type": "real", "lower": 2, "upper": 1}}))
    monkeypatch.setattr(release, "charged", lambda *_, **__: pytest.fail("Budget was spent."))
    before = files_here()
    assert synthesize(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert cause in line
    assert files_here() == before


def test_a_full_disk_leaves_the_old_output(monkeypatch, capsys):
    def fill_disk(encoder, table):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("dpsynth_jax.frames.files.csv_writer.CsvEncoder.write", fill_disk)
    Path("out.csv").write_text("old")
    before = files_here()
    assert synthesize(f"in.csv -o out.csv {QUICK} --seed 0 --save-model model") == 2
    printed = capsys.readouterr().err
    assert "No space left" in printed
    assert "dpsynth-jax sample model -o out.csv" in printed
    assert len(dpsynth_jax.load("model").synthetic_data) == len(REAL)
    assert files_here() == before | {Path("model"): Path("model").read_bytes()}


def run_process(*arguments):
    environment = {name: value for name, value in os.environ.items() if "JAX" not in name}
    environment["XDG_CACHE_HOME"] = os.path.abspath("cache")
    command = [sys.executable, "-X", "importtime", "-m", "dpsynth_jax", *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    return process.returncode, {line.split()[-1] for line in process.stderr.splitlines() if line}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("--help", 0), ("in.csv -o out.csv --method best", 2), ("in.csv -o in.csv", 2)],
)
def test_help_and_argument_errors_do_not_import_jax(arguments, status):
    returned, imported = run_process("synthesize", *arguments.split())
    assert returned == status
    assert "typer" in imported
    assert not {"jax", "pandas"} & imported


def test_compiled_programs_are_cached_for_the_user():
    assert run_process("synthesize", "in.csv", "-o", "out.csv", *QUICK.split())[0] == 0
    assert any(Path("cache/dpsynth-jax").iterdir())


def test_pages_are_written_only_when_asked_for():
    pages = "--report report.html --card card.html"
    assert synthesize(f"in.csv -o out.csv {QUICK} --seed 0 {pages}") == 0
    report, card = Path("report.html").read_text(), Path("card.html").read_text()
    assert "5,000 synthetic rows against 5,000 real rows, in 3 columns" in report
    assert "not run" not in report
    assert "Confidential" not in card
    before = set(files_here())
    assert synthesize(f"in.csv -o out.csv {QUICK} --seed 0") == 0
    assert set(files_here()) == before


def test_evaluate_prints_json_and_writes_a_report(capsys):
    assert command("evaluate in.csv parts --json --target income --report report.html") == 0
    fields = json.loads(capsys.readouterr().out)
    assert fields["utility"]["marginals"]["tv2"] == 0
    assert fields["utility"]["downstream"]["utility_ratio"] == pytest.approx(1, abs=0.01)
    assert Path("report.html").exists()
    assert command("evaluate in.csv parts --target wealth") == 2
    assert "'wealth'" in capsys.readouterr().err


def test_a_schema_holds_no_cell_unless_the_table_is_public():
    assert command("schema in.csv -o template.json") == 0
    assert list(dpsynth_jax.Schema.from_json("template.json")) == list(REAL)
    assert "Female" not in Path("template.json").read_text()
    assert command("schema in.csv -o full.json --public") == 0
    assert set(dpsynth_jax.Schema.from_json("full.json")["sex"].categories) == {"Female", "Male"}


def test_a_ledger_refuses_the_run_that_would_overspend(capsys):
    assert command("budget new ledger --epsilon 1.5") == 0
    assert synthesize(f"in.csv -o first.csv {QUICK} --seed 0 --budget ledger") == 0
    assert synthesize(f"in.csv -o second.csv {QUICK} --seed 1 --budget ledger") == 2
    assert not Path("second.csv").exists()
    assert command("budget new ledger --epsilon 9") == 2
    capsys.readouterr()
    assert command("budget show ledger") == 0
    assert "marginals" in capsys.readouterr().out
    assert dpsynth_jax.check_synth_budget("ledger").spent_epsilon == pytest.approx(1)


def test_sample_repeats_the_release_or_draws_fresh_rows():
    assert synthesize(f"in.csv -o out.csv {QUICK} --seed 0 --save-model model") == 0
    assert command("sample model -o again.csv") == 0
    assert Path("again.csv").read_text() == Path("out.csv").read_text()
    assert command("sample model -o few.csv --rows 4500 --seed 1") == 0
    assert not pd.read_csv("few.csv").equals(pd.read_csv("out.csv")[:4500])
    assert len(pd.read_csv("few.csv")) == 4500
