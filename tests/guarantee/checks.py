"""What must hold of recorded releases. Noise scales are derived here, not read from the product."""

import collections

import numpy as np
import pytest
from scipy import special, stats

from dpsynth_jax.privacy import epsilon_for
from dpsynth_jax.synth.gmm.statistic import WHOLE
from dpsynth_jax.synth.pate.teachers import POINTS

ROUNDING = 1 + 1e-9
# Some hundreds of laws are tested, and a planted fault falls far below this.
REJECT = 1e-6
MOST_DRAWS = 20_000
# The report gives these steps' scales in rows and votes, and not in fixed-point steps.
UNITS = {"rounds of EM": WHOLE, "teachers' votes": POINTS, "votes on records": POINTS}


def _cost(call):
    return np.where(call.cost > 0, call.cost, 0)


def _scale(call):
    """The one that the call's sensitivity and cost demand."""
    with np.errstate(divide="ignore"):
        if call.selects:
            each = _cost(call) / call.answer.shape[1]
            return 2 * call.sensitivity / (each if call.pure else np.sqrt(8 * each))
        return call.sensitivity / (_cost(call) if call.pure else np.sqrt(2 * _cost(call)))


def _loss(call, change):
    """For each table of the call, its change over its sensitivity, and what that change costs."""
    if call.selects:
        moved = abs(change).max()
    else:
        tables = change.astype(float).reshape(call.cost.size, -1)
        moved = np.linalg.norm(tables, 1 if call.pure else 2, axis=1)
    ratio = moved / call.sensitivity.ravel() * (call.cost.ravel() > 0)
    return ratio.max(), (_cost(call).ravel() * ratio ** (1 if call.pure else 2)).sum()


def _changes(first, second):
    """Each call of two tapes, with how its statistic differs."""
    fixed = [{k: c for k, c in t.calls.items() if not c.on_labels} for t in (first, second)]
    assert fixed[0].keys() == fixed[1].keys(), "different measurements were made"
    for key, one in fixed[0].items():
        other = fixed[1][key]
        for term in "sensitivity", "cost":
            same = np.array_equal(getattr(one, term), getattr(other, term), equal_nan=True)
            assert same, f"the {term} at {one.site} follows the data"
        ruled_out = one.statistic == -np.inf
        assert np.array_equal(ruled_out, other.statistic == -np.inf), "the candidates differ"
        yield one, np.where(ruled_out, 0, one.statistic) - np.where(ruled_out, 0, other.statistic)
    for one, other in zip(first.thresholds, second.thresholds, strict=True):
        # Delta pays for the labels that are candidates in one table alone.
        for own, rival in (one, other), (other, one):
            alone = [n for label, n in own.counts.items() if label not in rival.counts]
            assert len(alone) <= own.reach, "too many labels are new"
            assert max(alone, default=0) <= 2 * own.reach, "a new label has too many rows"
        change = [
            n - other.counts[label] for label, n in one.counts.items() if label in other.counts
        ]
        yield one.payment, np.array([0, *change])


def _budget(report):
    is_pure = all(step.epsilon is not None for step in report.steps)
    return report.epsilon if is_pure else report.rho


def check_sensitivities(pairs):
    """Returns, for each site, the largest part of its sensitivity that any pair used."""
    used = collections.defaultdict(float)
    for first, second in pairs:
        between, total = f"between {first.name!r} and {second.name!r}", 0
        for call, change in _changes(first.tape, second.tape):
            ratio, loss = _loss(call, change)
            assert ratio <= ROUNDING, f"{call.site} moves {ratio:.3g} sensitivities {between}"
            used[call.site], total = max(used[call.site], ratio), total + loss
        assert total <= _budget(first.report) * ROUNDING, f"the loss passes the report {between}"
    return dict(used)


def check_outputs(runs):
    first = runs[0].shown
    for run in runs[1:]:
        differing = [name for name in first | run.shown if first.get(name) != run.shown.get(name)]
        said = [run.shown.get(name) for name in ("error", "warnings") if name in differing]
        assert not differing, f"{run.name!r} shows in {differing} {said}"


def check_keys(runs):
    for run in runs:
        assert not run.tape.reused_keys, f"a key is reused at {run.tape.reused_keys}"


def check_accounts(run, epsilon, delta=1e-6):
    """The calls' costs, the report, the ledger and the request agree, and so do the scales."""
    report, calls = run.report, run.tape.calls.values()
    paid = sum(_cost(call).sum() for call in calls if call.pays)
    assert paid == pytest.approx(_budget(report), rel=1e-9), "the report leaves out some cost"
    if not next(iter(calls)).pure:
        assert epsilon_for(paid, delta - report.thresholding_delta) == pytest.approx(epsilon)
    assert epsilon * (1 - 1e-9) <= report.epsilon <= epsilon
    assert report.delta <= delta
    assert report.thresholding_delta > 0 or not run.tape.thresholds
    (entry,) = run.shown["ledger"]
    assert (entry.epsilon, entry.delta, entry.rho) == (report.epsilon, report.delta, report.rho)

    scales = np.concatenate([np.ravel(_scale(call)) for call in calls])
    for step in report.steps:
        for scale in step.noise_scale:
            unit = UNITS.get(step.measured, 1)
            assert np.isclose(scales, scale * unit, rtol=1e-6).any(), step.measured


def _noise_quantiles(call, random):
    """Uniform if the noise follows its law. A jitter spreads each integer over its mass."""
    scale = np.broadcast_to(_scale(call), call.drawn.shape)
    is_paid = np.isfinite(scale)
    noise, scale = (call.drawn - call.statistic)[is_paid], scale[is_paid]
    kept = random.permutation(len(noise))[:500]
    noise, scale, jitter = noise[kept], scale[kept], random.random(len(kept))
    if call.pure:
        law = stats.dlaplace(1 / scale)
        return law.cdf(noise) - jitter * law.pmf(noise)
    return special.ndtr((noise + jitter - 0.5) / np.sqrt(scale**2 + 1 / 12))


def _choice_quantiles(call, random):
    """The same for the first pick, among the candidates in order of score."""
    scores, picked = call.statistic, tuple(call.drawn[:, 0])
    if not (scores > -np.inf).any():
        return []
    with np.errstate(invalid="ignore"):
        masses = special.softmax(np.where(scores > -np.inf, scores / _scale(call), -np.inf))
    better, tied = masses[scores > scores[picked]].sum(), masses[scores == scores[picked]].sum()
    return [better + random.random() * tied]


def check_laws(runs):
    """At each site, the shape of the noise, and its mean and spread. Returns the draws tested."""
    random, by_site = np.random.default_rng(0), collections.defaultdict(list)
    for call in (call for run in runs for call in run.tape.calls.values() if call.drawn.size):
        quantiles = _choice_quantiles if call.selects else _noise_quantiles
        by_site[call.site].extend(quantiles(call, random))
    for site, quantiles in by_site.items():
        quantiles = random.permutation(quantiles)[:MOST_DRAWS]
        normals = special.ndtri(quantiles.clip(1e-12, 1 - 1e-12))
        spread = stats.chi2(len(normals))
        p_value = min(
            stats.kstest(quantiles, "uniform").pvalue,
            special.erfc(abs(normals.sum()) / np.sqrt(2 * len(normals))),
            spread.cdf(normals @ normals),
            spread.sf(normals @ normals),
        )
        assert p_value > REJECT, f"the noise at {site} breaks its law (p = {p_value:.1g})"
    return {site: min(len(quantiles), MOST_DRAWS) for site, quantiles in by_site.items()}
