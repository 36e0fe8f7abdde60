"""Lower confidence bounds on a mechanism's privacy loss, from attacking it.

A quarter of the runs train scores, and a quarter choose two events: one for epsilon and one for
mu. The other half, which chose nothing, counts those events. So the counts are binomial whatever
the mechanism is, and the bounds are exact for any number of runs.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Key

from dpsynth_jax.audit.epsilon_attack import choose_events, learn_scores
from dpsynth_jax.audit.epsilon_bounds import least_epsilon, least_mu, least_rho, limits
from dpsynth_jax.audit.epsilon_runs import Mechanism, collect
from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy.accounting import check_delta
from dpsynth_jax.privacy.keys import typed_key

MIN_RUNS, MAX_RUNS = 100, 4_000_000
BATCH_SIZE = 250


class LowerBounds(NamedTuple):
    """The three hold together, with the audit's confidence.

    `mu_estimate` is the attack's point estimate, with half a run added to each count.
    """

    epsilon: float
    mu: float
    rho: float
    mu_estimate: float


def audit_epsilon(
    key: Key[Array, ""],
    mechanism: Mechanism,
    first: Any,
    second: Any,
    *,
    runs: int = 100_000,
    delta: float = 0.0,
    confidence: float = 0.95,
    batch_size: int | None = BATCH_SIZE,
    advance: Callable[[int], None] = lambda runs: None,
) -> LowerBounds:
    """Run `mechanism(key, table)` `runs` times in all, half on each of two neighbouring tables.

    It returns any pytree of numbers. It runs under `vmap` in batches of `batch_size`, with 1 in a
    compiled loop, and with None as a plain function. `advance` hears of the runs as they finish.
    The attack and the bounds are computed on the host, so this function cannot itself be traced.
    """
    require_x64()
    check_count("runs", runs, MIN_RUNS, MAX_RUNS)
    check_delta(delta, allow_zero=True)
    if not (isinstance(confidence, numbers.Real) and 0.5 <= confidence < 1):
        raise InputError(f"confidence must be at least 0.5 and below 1, not {confidence!r}.")
    if batch_size is not None:
        check_count("batch_size", batch_size, 1, MAX_RUNS)

    keys, quarter = jax.random.split(typed_key(key), (2, runs // 2)), runs // 8
    outputs = collect(keys, mechanism, (first, second), batch_size, quarter, advance)
    training, choosing, testing = np.split(outputs, [quarter, 2 * quarter], axis=1)
    scores_of = learn_scores(training)
    epsilon_of = functools.partial(least_epsilon, delta=float(delta))
    events = choose_events(scores_of(choosing), epsilon_of, least_mu)

    scores, trials = scores_of(testing), testing.shape[1]
    counts = np.array([event.counts(scores) for event in events]).T
    p, q = limits(counts[0], counts[1], trials, (1 - confidence) / counts.size)
    bounds = (float(bound(p, q).max()) for bound in (epsilon_of, least_mu, least_rho))
    estimate = least_mu(*(counts[:, -1] + 0.5) / (trials + 1))
    return LowerBounds(*bounds, mu_estimate=float(estimate))
