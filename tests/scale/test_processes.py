"""Real processes: two that share a job on loopback, and ones that die."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.cli import run
from dpsynth_jax.table.streaming.spill import Spill

RELEASE = "synthesize parts --method marginals --person id --max-rows 2 --seed 0"
MAIN = "from dpsynth_jax.cli import main; main()"
STUDY = """
import jax
from dpsynth_jax import study
def method(key, mean):
    return study.Limits.normal(mean, 0.3)
found = study.coverage_study(
    0, lambda key, n: jax.random.normal(key, (n,)), lambda key, x, epsilon: x.mean(),
    {"only": method}, 0.0, n=9, runs=101,
)
print(found.coverage.item(), found.bias.item())
"""


def dying(name, how="SIGKILL"):
    """The command line, in which a call of the function `name` sends the process a signal."""
    kill = f"lambda *_: (os.kill(os.getpid(), signal.{how}), time.sleep(1))"
    return f"import os, signal, time, unittest.mock as m; m.patch({name!r}, {kill}).start(); {MAIN}"


@pytest.fixture(autouse=True)
def folder(people, tmp_path, monkeypatch):
    """People whose rows lie in both files."""
    monkeypatch.chdir(tmp_path)
    table = people.assign(id=np.arange(len(people)) % 1_999)
    Path("parts").mkdir()
    table[:2_900].to_parquet("parts/a.parquet")
    table[2_900:].to_parquet("parts/b.parquet")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def together(commands, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", *command],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for command in commands
    ]
    try:
        return [(process.communicate(timeout=600)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def job(arguments, programs=(MAIN, MAIN), devices=1):
    arguments = f"{arguments} --coordinator {free_address()} --processes 2 --process-id".split()
    return together([[code, *arguments, str(i)] for i, code in enumerate(programs)], devices)


def here():
    return sorted(os.listdir())


def test_two_processes_of_four_devices_make_the_release_of_one():
    shared = f"{RELEASE} --rows 1100000"
    dp.new_synth_budget(1, 1e-6, path="ledger")
    flags = "-o two.parquet --save-model two --budget ledger"
    (leader, status), (follower, other_status) = job(f"{shared} {flags}", devices=4)
    assert (status, other_status) == (0, 0), leader + follower
    assert "Privacy: epsilon 1" in leader
    assert "Privacy" not in follower
    assert len(dp.open_synth_budget("ledger").steps) == 1
    assert run(f"{shared} -o one.parquet --save-model one".split()) == 0

    assert len(os.listdir("two.parquet")) == 2
    pd.testing.assert_frame_equal(pd.read_parquet("two.parquet"), pd.read_parquet("one.parquet"))
    one, two = dp.load("one"), dp.load("two")
    assert one.schema == two.schema
    jax.tree.map(np.testing.assert_array_equal, one.model, two.model)


def test_a_study_on_two_processes_is_the_study_on_one(capsys):
    address = free_address()
    join = "from dpsynth_jax.hosts import join_job; join_job({!r}, 2, {})"
    outputs = together([[join.format(address, index) + STUDY] for index in range(2)])
    exec(STUDY, {})
    expected = capsys.readouterr().out
    assert all(status == 0 and expected in output for output, status in outputs), outputs


def test_slurms_variables_start_a_job():
    address = free_address()
    shared = {"JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_COORDINATOR_PORT": address[10:]}
    shared |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    saved = Path(__file__).parents[1] / "frames" / "saved" / "v1-marginals.zip"
    commands = [
        [f"import os; os.environ.update({own}); {MAIN}", "sample", saved, "-oout.csv", "--slurm"]
        for own in (shared | {"SLURM_PROCID": index, "SLURM_LOCALID": "0"} for index in "01")
    ]
    outputs = together(commands)
    assert [status for _, status in outputs] == [0, 0], outputs
    assert sorted(os.listdir("out.csv")) == ["part-00000.csv", "part-00001.csv"]


def test_one_hosts_corrupt_part_ends_both():
    data = bytearray(Path("parts/b.parquet").read_bytes())
    data[4:400] = bytes(396)
    Path("parts/b.parquet").write_bytes(data)
    for output, status in job(f"{RELEASE} -o out.csv"):
        assert status == 2
        assert "Cannot read parts/b.parquet" in output
    assert here() == ["parts"]


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_host_ends_the_other(lost):
    programs = [MAIN, MAIN]
    programs[lost] = dying("dpsynth_jax.table.records.Records.read")
    output, status = job(f"{RELEASE} -o out.csv", programs)[1 - lost]
    assert status == 2, output
    assert "Error: Lost the connection to another process" in output
    assert here() == ["parts"]


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_a_kill_while_writing_costs_no_second_release(how, capsys):
    Path("out.csv").write_text("old")
    command = f"{RELEASE} -o out.csv".split()
    code = dying("dpsynth_jax.frames.files.writer.TableWriter.write", how)
    ((_, status),) = together([[code, *command]])
    assert status in (-signal.SIGKILL, 128 + signal.SIGTERM)
    assert Path("out.csv").read_text() == "old"
    drafts = [name for name in here() if name not in ("parts", "out.csv", "out.csv.unfinished")]
    assert [name.rsplit(".")[-1] for name in drafts] == ["partial"] * (how == "SIGKILL")

    assert run(command) == 2
    assert "dpsynth-jax sample out.csv.unfinished -o out.csv" in capsys.readouterr().err
    assert run(["sample", "out.csv.unfinished", "-o", "out.csv"]) == 0
    assert run(f"{RELEASE} -o whole.csv".split()) == 0
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()
    assert not Path("whole.csv.unfinished").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="It needs a device that is full.")
def test_a_full_temporary_folder_is_named_and_costs_nothing(monkeypatch, capsys):
    def full(*_, **options):
        return Path("/dev/full").open("rb+", **options)

    monkeypatch.setattr("tempfile.SpooledTemporaryFile", full)
    budget = dp.new_synth_budget(1, 1e-6, path="ledger")
    assert run(f"{RELEASE} -o out.csv --budget ledger".split()) == 2
    assert "No space left on device for the encoded rows; set TMPDIR" in capsys.readouterr().err
    assert budget.epsilon_spent == 0


def test_spilled_rows_have_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("dpsynth_jax.table.streaming.spill.MEMORY_BYTES", 10)
    spill = Spill()
    receipt = spill.put(np.arange(99))
    assert here() == ["parts"]
    assert os.fstat(spill._file.fileno()).st_mode & 0o077 == 0
    assert spill.get(receipt).sum() == 4_851
    spill.close()
