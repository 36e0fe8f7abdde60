"""Record every private statistic on its way into `privacy/`, and force the answer that comes out.

`measure` and `select` run as they are, and a host callback then logs the call and may replace its
answer. Calls are matched by their keys. The real noise is drawn afresh in every run, with the key
salted, so that each replay also adds to the test of the noise's law.
"""

import contextlib
import dataclasses
import functools
import importlib
import pkgutil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
from jax.experimental import io_callback

from dpsynth_jax import synth
from dpsynth_jax.privacy import curator, release
from tests.guarantee.tables import TINY

# Part of every jit cache's key, so that tapped programs and the real ones never mix.
_programs = jax.make_user_context()


@dataclasses.dataclass
class Call:
    """`drawn` is the real answer, and `answer` the one that the release went on with."""

    site: str
    pure: bool
    statistic: np.ndarray
    sensitivity: np.ndarray
    cost: np.ndarray
    drawn: np.ndarray
    answer: np.ndarray
    selects: bool = False
    pays: bool = True
    on_labels: bool = False


@dataclasses.dataclass
class Threshold:
    """One column's labels: the exact count of each candidate, and the parts that passed."""

    counts: dict[tuple, int]
    reach: int
    passed: list
    payment: Call


@dataclasses.dataclass
class Tape:
    """The calls of one release, by key. With `forced`, they get that tape's answers."""

    salt: int
    forced: "Tape | None" = None
    calls: dict[bytes, Call] = dataclasses.field(default_factory=dict)
    thresholds: list[Threshold] = dataclasses.field(default_factory=list)
    reused_keys: list[str] = dataclasses.field(default_factory=list)
    marks: dict[str, bool] = dataclasses.field(default_factory=dict)

    def log(self, key, statistic, sensitivity, cost, drawn, *, site, pure, selects):
        name = key.tobytes()
        if name in self.calls:
            self.reused_keys.append(site)
            name += str(len(self.reused_keys)).encode()
        earlier = self.forced and not self.marks.get("on_labels") and self.forced.calls.get(name)
        answer = earlier.answer if earlier and earlier.answer.shape == drawn.shape else drawn
        values = statistic, sensitivity, cost, drawn, answer
        self.calls[name] = Call(site, pure, *values, selects, **self.marks)
        return answer

    @contextlib.contextmanager
    def marking(self, **marks):
        outer, self.marks = self.marks, self.marks | marks
        try:
            yield
        finally:
            self.marks = outer


class Deck:
    tape: Tape


def _on_host(function, like, *arrays):
    """Values cross as 32-bit words, since the callback's thread is not in 64-bit mode."""

    def narrow(array):
        return jax.lax.bitcast_convert_type(array, jnp.uint32).ravel()

    types = [(array.dtype, array.shape) for array in arrays]

    def call(*words):
        wide = [np.array(w).view(t).reshape(s) for w, (t, s) in zip(words, types, strict=True)]
        return np.ascontiguousarray(function(*wide), np.int64).reshape(-1, 1).view(np.uint32)

    words = io_callback(call, jax.ShapeDtypeStruct((like.size, 2), np.uint32), *map(narrow, arrays))
    return jax.lax.bitcast_convert_type(words, jnp.int64).reshape(like.shape).astype(like.dtype)


def _salted(key):
    salt = _on_host(lambda: Deck.tape.salt, np.uint32(0))
    return jax.random.wrap_key_data(jax.random.key_data(key) ^ salt, impl=jax.random.key_impl(key))


def _logged(site, key, statistic, sensitivity, cost, drawn, selects=False):
    def log(*values):
        return Deck.tape.log(*values, site=site, pure=cost.pure, selects=selects)

    terms = (jnp.asarray(term, jnp.float64) for term in (sensitivity, cost.amount))
    return _on_host(log, drawn, jax.random.key_data(key), statistic, *terms, drawn)


def _measure(site, key, sums, sensitivity, cost):
    noisy = release.measure(_salted(key), sums, sensitivity, cost)
    if site == "synth.areas.model":  # One call holds a histogram for each column, each at `cost`.
        sensitivity, cost = sensitivity.stacked(len(TINY)), cost * len(TINY)
    norm = sensitivity.l1 if cost.pure else sensitivity.l2
    value = _logged(site, key, sums.astype(jnp.int64), norm, cost, noisy.value)
    return dataclasses.replace(noisy, value=value)


def _select(site, key, scores, sensitivity, cost, picks):
    *drawn, spending = release.select(_salted(key), scores, sensitivity, cost, picks)
    drawn = jnp.stack(drawn).astype(jnp.int64)
    return *_logged(site, key, scores, sensitivity, cost, drawn, selects=True), spending


@jax.jit
def _measure_for_curator(key, sums, sensitivity, cost):
    return _measure("privacy.curator", key, sums, sensitivity, cost)


def _step(self, measured, sensitivity, amount, real=curator.Curator._step):
    """A curator pays once for a step, and then noises its counts block by block."""
    add_noise, pure = real(self, measured, sensitivity, amount), self.total.pure
    norm, nothing = sensitivity.l1 if pure else sensitivity.l2, np.zeros(1, np.int64)
    terms = np.array(self._draws), nothing, np.array(norm, float), np.array(amount), nothing[:0]
    Deck.tape.log(*terms, site="privacy.curator", pure=pure, selects=False)

    def already_paid(*stretch):
        with Deck.tape.marking(pays=False):
            return add_noise(*stretch)

    return already_paid


def _frequent(self, measured, parts, *terms, real=curator.Curator.frequent):
    """Labels are private cells, so they are matched by name and not by position."""
    tape, parts = Deck.tape, list(parts)
    place, first_call = len(tape.thresholds), len(tape.calls)
    with tape.marking(on_labels=True):
        passed = list(real(self, measured, parts, *terms))
    if tape.forced and place < len(tape.forced.thresholds):
        passed = tape.forced.thresholds[place].passed
    labels = (tuple(row.values()) for row in pa.concat_tables(c for c, _ in parts).to_pylist())
    counts, reach = np.concatenate([n for _, n in parts]), self.neighbours.reach
    candidates = {label: n for label, n in zip(labels, counts, strict=True) if n > reach}
    payment = list(tape.calls.values())[first_call]
    tape.thresholds.append(Threshold(candidates, reach, passed, payment))
    return iter(passed)


@functools.cache
def _taps() -> list[tuple[Any, str, Any]]:
    names = (found.name for found in pkgutil.walk_packages(synth.__path__, f"{synth.__name__}."))
    return [
        (curator, "_measure", _measure_for_curator),
        (curator.Curator, "_step", _step),
        (curator.Curator, "frequent", _frequent),
        *(
            (module, name, functools.partial(tap, module.__name__.removeprefix("dpsynth_jax.")))
            for module in map(importlib.import_module, names)
            for name, tap in (("measure", _measure), ("select", _select))
            if getattr(module, name, None) is getattr(release, name)
        ),
    ]


@contextlib.contextmanager
def running(tape, variant):
    """Send the block's releases through `tape`. Each `variant` of the code compiles on its own."""
    Deck.tape = tape
    with pytest.MonkeyPatch.context() as patch, _programs(variant):
        for tap in _taps():
            patch.setattr(*tap)
        yield
        jax.effects_barrier()
