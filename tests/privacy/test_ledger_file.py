"""The ledger on disk, with real processes that race and are killed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames import release
from dpsynth_jax.privacy import PrivacyReport, ledger_file
from dpsynth_jax.privacy.ledger import charged, ensure_affordable

PINNED = Path(__file__).parent / "saved" / "v1-ledger.json"
REQUEST = {"epsilon": 1, "delta": 0, "neighbours": "replace"}
FRAME = pd.DataFrame({"x": ["a", "b"] * 50})
SCHEMA = {"x": {"type": "categorical", "categories": ["a", "b"]}}


@pytest.fixture
def path(tmp_path):
    dp.new_synth_budget(2, 1e-5, path=tmp_path / "ledger.json")
    return tmp_path / "ledger.json"


def charge(budget, **changes):
    with charged(budget, **REQUEST | changes):
        pass


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    if not hasattr(os, "fork"):
        pytest.skip("The trials fork, so that JAX is imported only once.")
    script, folder = Path(__file__).with_name("ledger_trials.py"), tmp_path_factory.mktemp("trials")
    run = subprocess.run([sys.executable, script, folder], stdout=subprocess.PIPE, check=True)
    return json.loads(run.stdout)


def test_racing_processes_get_exactly_the_budget(trials):
    assert trials["race"] == {"released": 20, "recorded": 20}


def test_without_the_lock_the_same_race_overspends(trials):
    assert trials["race without the lock"]["released"] > 20


def test_a_kill_at_any_call_leaves_a_whole_ledger_that_covers_the_release(trials):
    # Epsilon spent, and whether the release ran: uncharged, charged, run, and settled.
    assert trials["kills"] == [[0, False], [1, False], [1, True], [0.5, True]]


def test_the_same_kills_damage_a_ledger_that_is_written_in_place(trials):
    assert ["damaged", False] in trials["kills of writes in place"]


def test_a_synthesizer_is_charged_on_disk_before_it_draws_noise(path, monkeypatch):
    def fail(*_, **__):
        assert json.loads(path.read_text())["steps"][0]["epsilon"] == 1.5
        raise MemoryError

    monkeypatch.setattr(release, "Curator", fail)
    with pytest.raises(MemoryError):
        dp.dp_marginals_synth(FRAME, epsilon=1.5, schema=SCHEMA, budget=path)
    with pytest.raises(dp.InputError, match="overspend"):
        dp.dp_marginals_synth(FRAME, schema=SCHEMA, budget=str(path))


def test_a_charge_that_cannot_be_saved_stops_the_release(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dp.InputError, match="No space left"), charged(path, **REQUEST):
        pytest.fail("The release ran.")
    assert not dp.open_synth_budget(path).steps


def test_every_handle_and_link_sees_every_charge(path, capsys):
    opened, link = dp.open_synth_budget(path), path.with_name("link.json")
    link.symlink_to(path)
    charge(link, description="Zürich", unit="household")
    dp.spend_synth(path, 0.5)
    assert opened.epsilon_spent == 1.5
    assert dp.check_synth_budget(link).remaining_epsilon == 0.5
    assert all(map(capsys.readouterr().out.__contains__, ["Zürich", "household", "replace"]))
    assert link.is_symlink()
    assert not link.with_name("link.json.lock").exists()


@pytest.mark.parametrize("attempt", [charge, lambda b, **c: ensure_affordable(b, **REQUEST | c)])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"epsilon": 1.1}, "overspend"),
        ({"neighbours": "add_remove"}, "neighbouring relation"),
        ({"unit": "person"}, 'unit "row", not "person"'),
        ({"unit": 3}, "unit must be"),
    ],
)
def test_a_refusal_leaves_the_file_alone(path, attempt, change, cause):
    charge(path)
    before = path.read_bytes()
    ensure_affordable(path, **REQUEST)
    with pytest.raises(dp.InputError, match=cause):
        attempt(path, **change)
    assert path.read_bytes() == before


def test_settling_never_lowers_another_release(path):
    with charged(path, **REQUEST) as settle:
        path.unlink()
        dp.spend_synth(dp.new_synth_budget(5, path=path), 3)
        with pytest.raises(dp.InputError, match="no longer holds"):
            settle(PrivacyReport(0.5, 0, 0.125, "replace", (), False))
    assert dp.open_synth_budget(path).epsilon_spent == 3


def test_a_wrong_path_neither_starts_nor_resets_a_ledger(path):
    files = set(path.parent.iterdir())
    for wrong in (path.with_name("typo.json"), path.parent, ""):
        with pytest.raises(dp.InputError, match="no ledger"):
            charge(wrong)
    with pytest.raises(dp.InputError, match="never replaces"):
        dp.new_synth_budget(9, path=path)
    with pytest.raises(dp.InputError, match="no folder"):
        dp.new_synth_budget(9, path=path.parent / "absent" / "ledger.json")
    assert set(path.parent.iterdir()) == files
    assert dp.open_synth_budget(path).epsilon_total == 2


def test_a_hard_link_is_refused_as_it_would_double_the_budget(path):
    path.with_name("twin.json").hardlink_to(path)
    with pytest.raises(dp.InputError, match="hard links"):
        charge(path)


def test_a_stuck_holder_is_named(path, monkeypatch):
    monkeypatch.setattr(ledger_file, "LOCK_SECONDS", 0)
    with filelock.FileLock(f"{path}.lock"), pytest.raises(dp.InputError, match="has held"):
        charge(path)


def test_version_1_opens_and_goes_on(tmp_path):
    """The file is never regenerated: later versions must open it."""
    budget = dp.open_synth_budget(shutil.copy(PINNED, tmp_path))
    assert (budget.epsilon_total, budget.delta_total, budget.accounting) == (3, 1e-5, "rdp")
    assert [step.description for step in budget.steps] == ["copula", "mean age"]
    assert (budget.steps[0].rho, budget.steps[0].thresholding_delta) == (0.02, 5e-7)
    assert (budget.epsilon_spent, budget.delta_spent) == (1.25, 1e-6)
    with pytest.raises(dp.InputError, match="person"):
        charge(budget)
    charge(budget, unit="person")
    assert len(budget.steps) == 3


def test_no_cut_or_changed_byte_is_misread(path):
    whole, expected = PINNED.read_bytes().rstrip(), dp.open_synth_budget(PINNED).steps
    for position, byte in enumerate(whole):
        for rest in (b"", bytes([byte ^ 1]) + whole[position + 1 :]):
            path.write_bytes(whole[:position] + rest)
            with pytest.raises(dp.InputError, match=r"damaged|newer"):
                dp.open_synth_budget(path)
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert dp.open_synth_budget(path).steps == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": "dpsynth-jax ledger", "version": 2}', "newer"),
        ('{"format": "dpsynth-jax sums", "version": 2}', "not a ledger"),
        ("name,age\nsecret,40\n", "not a ledger"),
        ("[" * 100_000, "not a ledger"),
        ("null", "not a ledger"),
    ],
    ids=range(5),
)
def test_another_file_is_named_and_left_alone(path, content, cause):
    path.write_text(content)
    with pytest.raises(dp.InputError, match=cause):
        charge(path)
    assert path.read_text() == content
