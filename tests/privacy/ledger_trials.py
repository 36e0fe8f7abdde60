"""Race and kill processes on ledgers in the given folder, and print what came of it as JSON."""

import contextlib
import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import filelock

from dpsynth_jax import InputError, new_synth_budget, open_synth_budget
from dpsynth_jax.privacy import PrivacyReport, ledger_file
from dpsynth_jax.privacy.ledger import charged
from dpsynth_jax.privacy.ledger_record import Record

REQUEST = {"epsilon": 1, "delta": 0, "neighbours": "replace"}
HALF = PrivacyReport(0.5, 0, 0.125, "replace", (), False)


def start(job, *arguments):
    if child := os.fork():
        return child
    try:
        job(*arguments)
        os._exit(0)
    finally:
        os._exit(1)


def race(folder):
    """Six processes ask for 60 releases of a budget that holds 20."""
    budget, require_room = new_synth_budget(20, path=folder / "ledger"), Record.require_room

    def dawdle(record, entry):
        require_room(record, entry)
        time.sleep(0.02)

    def compete():
        for attempt in range(10):
            with contextlib.suppress(InputError), charged(folder / "ledger", **REQUEST):
                (folder / f"{os.getpid()}-{attempt}.csv").touch()

    with mock.patch.object(Record, "require_room", dawdle):
        for child in [start(compete) for _ in range(6)]:
            assert os.waitpid(child, 0)[1] == 0
    return {"released": len(list(folder.glob("*.csv"))), "recorded": len(budget.steps)}


def release_until_killed(ledger, output, last_call):
    """Be killed on return from a call to the operating system or on a file."""
    calls = itertools.count()

    def watch(frame, event, function):
        if event == "c_return":
            owner = function.__module__ or type(function.__self__).__module__
            is_system = owner in {"posix", "fcntl", "io", "_io"} and function is not os.fspath
            if is_system and function not in {os.stat, os.lstat} and next(calls) == last_call:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    with charged(ledger, **REQUEST) as settle:
        output.touch()
        settle(HALF)


def kills(folder):
    """The distinct outcomes, in order, of killing a release at each call in turn."""
    outcomes = []
    for last_call in itertools.count():
        ledger, output = folder / str(last_call), folder / f"{last_call}.csv"
        new_synth_budget(2, path=ledger)
        _, status = os.waitpid(start(release_until_killed, ledger, output, last_call), 0)
        try:
            outcomes.append([open_synth_budget(ledger).epsilon_spent, output.exists()])
        except InputError:
            return [["damaged", output.exists()]]
        with charged(ledger, **REQUEST):
            pass  # The dead process's lock is gone.
        if os.waitstatus_to_exitcode(status) != -signal.SIGKILL:
            assert status == 0
            return [outcome for outcome, _ in itertools.groupby(outcomes)]


if __name__ == "__main__":
    no_lock = mock.patch.object(filelock, "FileLock", return_value=contextlib.nullcontext())
    in_place = mock.patch.object(ledger_file, "atomic_write", contextlib.nullcontext)
    results = {}
    for name, trial, fault in [
        ("race", race, contextlib.nullcontext()),
        ("race without the lock", race, no_lock),
        ("kills", kills, contextlib.nullcontext()),
        ("kills of writes in place", kills, in_place),
    ]:
        folder = Path(sys.argv[1], name)
        folder.mkdir()
        with fault:
            results[name] = trial(folder)
    print(json.dumps(results))
