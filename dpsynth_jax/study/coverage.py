"""How often intervals cover, over a grid of sample sizes and budgets."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from rich.console import Console
from rich.progress import Progress

from dpsynth_jax.errors import InputError
from dpsynth_jax.hosts import Hosts
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike, as_key
from dpsynth_jax.privacy.accounting import check_positive
from dpsynth_jax.pumba import checks
from dpsynth_jax.study.simulation import Design, Method, Outcome, Simulator


@with_x64
def coverage_study(
    key: KeyLike,
    generate: Callable[[Array, int], Any],
    release: Callable[[Array, Any, Array], Any],
    methods: Mapping[str, Method],
    truth: Any,
    *,
    n: int | Sequence[int],
    epsilon: float | Sequence[float] = 1.0,
    runs: int = 1000,
    level: float = 0.95,
    null: float | Sequence[float] = 0.0,
    parameters: Sequence[str] | None = None,
    memory: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Simulate `runs` releases for each n and epsilon, and score every method on them.

    Parameters
    ----------
    generate, release, methods
        JAX functions: `generate(key, n)` gives data, `release(key, data, epsilon)` what is
        published, and each `method(key, published)` a `pumba.Posterior` or `study.Limits`.
    truth
        The parameters' true values, or a function of the data for the table's own values.
    null
        The hypothesis tested, by whether the interval leaves it out.
    memory
        The bytes that batches may use on each device.
    progress
        Whether to show a bar. None shows one in a terminal, or in a notebook that has ipywidgets.

    Returns
    -------
    A row for each n, epsilon, method and parameter, with `coverage`, mean `width`, `bias`,
    `type_1_error` (where the null is true) and `power` (where it is not), each beside its Monte
    Carlo standard error in a column ending `_se`. `failures` counts runs whose result was not
    finite; they never cover, and take no part in the other figures.
    """
    sizes, epsilons = np.ravel(n).tolist(), np.ravel(epsilon).tolist()
    if not (sizes and epsilons and isinstance(methods, Mapping) and methods):
        raise InputError("A study needs an n, an epsilon and a dict of methods by name.")
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise InputError(f"n must hold positive whole numbers, not {n!r}.")
    for each in epsilons:
        check_positive("epsilon", each)
    checks.require_several("runs", runs)
    checks.require_level(level)
    if not callable(truth):
        truth = tuple(checks.as_floats("truth", truth).ravel().tolist())
    hosts = Hosts.of_job()
    hosts.require_same([sizes, epsilons, list(methods), runs, level], "study")
    if runs < hosts.count:
        raise InputError(f"{hosts.count} processes need at least as many runs, not {runs}.")
    key, own_runs = hosts.from_leader(as_key(key)), hosts.share(runs)

    console = Console(stderr=True)
    if progress is None:
        has_widgets = console.is_jupyter and importlib.util.find_spec("ipywidgets") is not None
        progress = has_widgets or sys.stderr.isatty()
    tables = []
    with Progress(console=console, disable=not progress) as bar, hosts.failing_together():
        task = bar.add_task("Simulating", total=len(own_runs) * len(sizes) * len(epsilons))
        for size in sizes:
            design = Design(generate, release, tuple(methods.items()), truth, size, level)
            simulator = Simulator(key, design, own_runs, memory)
            for each in epsilons:
                batches = []
                for batch in simulator.batches(each):
                    batches.append(batch)
                    bar.advance(task, len(batch[0].estimate))
                outcomes = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
                outcomes = jax.tree.map(hosts.concatenate, outcomes)
                for name, outcome in zip(methods, outcomes, strict=True):
                    labels = {"n": size, "epsilon": each, "method": name}
                    tables.append(pd.DataFrame(labels | _score(outcome, null, parameters)))
    return pd.concat(tables, ignore_index=True)


def _score(outcome: Outcome, null: Any, parameters: Sequence[str] | None) -> dict[str, Any]:
    estimate, lower, upper, truth = outcome
    count = estimate.shape[1]
    if np.size(null) not in (1, count) or (parameters is not None and len(parameters) != count):
        raise InputError(f"null and parameters must match the methods' {count} parameters.")
    finite = np.isfinite([estimate, lower, upper]).all(0)
    rejected = (lower > null) | (upper < null)
    with np.errstate(invalid="ignore"):
        figures = {
            "coverage": (finite & (lower <= truth) & (truth <= upper), np.ones_like(finite)),
            "width": (upper - lower, finite),
            "bias": (estimate - truth, finite),
            "type_1_error": (rejected, finite & (truth == null)),
            "power": (rejected, finite & (truth != null)),
        }
    scores: dict[str, Any] = {"parameter": range(count) if parameters is None else list(parameters)}
    for name, (values, counted) in figures.items():
        kept = pd.DataFrame(np.where(counted, values, np.nan))
        scores[name], scores[f"{name}_se"] = kept.mean().to_numpy(), kept.sem().to_numpy()
    return scores | {"failures": (~finite).sum(0)}
