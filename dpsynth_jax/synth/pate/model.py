"""The fit: the column stage, the teachers, the choice of ballots, and the noisy votes.

Every step's cost is fixed by public or noised values before it runs, and they add up to the
budget, so zCDP composes. No bound depends on how well the teachers agree.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Int64, Key

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import (
    Cost,
    Measurement,
    Neighbours,
    Spending,
    calibrate,
    measure,
    total_cost,
)
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins, make_bins, refine
from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.columns import Columns, fit_columns, sample_rows
from dpsynth_jax.synth.columns.draw import UNIT
from dpsynth_jax.synth.pate.ballots import (
    Ballots,
    draw_in_order,
    groups_of,
    narrow_layout,
    shares_of,
    tally_ballot,
)
from dpsynth_jax.synth.pate.choice import choose_ballots
from dpsynth_jax.synth.pate.records import vote_records
from dpsynth_jax.synth.pate.sampling import cumulate, draw_bins
from dpsynth_jax.synth.pate.student import learn_ballot
from dpsynth_jax.synth.pate.teachers import (
    MAX_TEACHERS,
    POINTS,
    fit_teachers,
    plan_seating,
    vote_sensitivity,
)
from dpsynth_jax.table import Table
from dpsynth_jax.table.rows import padded_size

MODES = ("student", "per_record")
MAX_RECORDS = 2**17
COLUMN_SHARE, CHOICE_SHARE = 0.3, 0.2
# A ballot with more answers gets more of the budget, by this power of their number.
SIZE_POWER = 0.5
# With fewer voters than this many sds of the noise, a vote that is at all divided is lost in it.
LEAST_SDS = 10
SD_LIMITS = 1e-6, 1e12


@pytree
class Pate:
    """`ballots` and `conditionals` follow the chosen order. `votes` are raw tallies, in points.

    A student has `votes` and `conditionals`. In their place, mode "per_record" has `records`.
    """

    columns: Columns
    bins: Bins
    n_teachers: Int64[Array, ""]
    ballots: Ballots
    spending: dict[str, Spending]
    votes: Measurement | None = None
    conditionals: Float32[Array, "ballots contexts bins"] | None = None
    records: Table | None = None


def _shares(n_columns: int, per_record: bool) -> tuple[float, float, float]:
    """Of the column stage, the choice and the votes. A lone column's student needs no teacher."""
    if n_columns > 1:
        return COLUMN_SHARE, CHOICE_SHARE, 1 - COLUMN_SHARE - CHOICE_SHARE
    return (COLUMN_SHARE, 0, 1 - COLUMN_SHARE) if per_record else (1, 0, 0)


def check_options(mode: str, n_teachers: int | None) -> None:
    if mode not in MODES:
        raise InputError(f'mode must be "student" or "per_record", not {mode!r}.')
    if n_teachers is not None and not isinstance(n_teachers, jax.core.Tracer):
        check_count("n_teachers", n_teachers, 1, MAX_TEACHERS)


def check_records(
    n_synth: int | None, n_columns: int, most_voters: Scalar, cost: Cost, neighbours: Neighbours
) -> None:
    """Refuse records that would be only noise. Every argument is public; traced ones pass."""
    if n_synth is None:
        raise InputError('mode="per_record" needs n_synth, since each record is paid for.')
    check_count('With mode="per_record", n_synth', n_synth, 1, MAX_RECORDS)
    if any(isinstance(value, jax.core.Tracer) for value in (most_voters, cost.amount)):
        return
    rho = float(cost.amount) * _shares(n_columns, per_record=True)[2]
    sd = neighbours.votes.l2 * math.sqrt(n_synth * n_columns / (2 * rho))
    if most_voters < LEAST_SDS * sd:
        affordable = int(n_synth * (most_voters / (LEAST_SDS * sd)) ** 2)
        fewer = f"ask for at most {affordable:,} records, " if affordable else ""
        raise InputError(
            f"The votes on {n_synth:,} records would be only noise: at most {most_voters:,} "
            f'teachers vote, and the noise has sd {sd:,.1f}. Use mode="student", {fewer}'
            "or raise epsilon or the number of voting teachers."
        )


def fit(
    key: Key[Array, ""],
    table: Table,
    epsilon: Scalar = 1.0,
    delta: Scalar = 1e-6,
    *,
    rho: Scalar = None,
    neighbours: str = "replace",
    n_teachers: int | None = None,
    mode: str = "student",
    n_synth: int | None = None,
) -> Pate:
    """Spend (epsilon, delta), or `rho`, on a student, or with mode "per_record" on `n_synth` rows.

    It makes the column stage's passes, and one more.
    """
    require_x64()
    check_options(mode, n_teachers)
    cost, relation = total_cost(epsilon, delta, rho), Neighbours(neighbours)
    if mode == "student":
        if n_synth is not None:
            raise InputError('n_synth is for mode="per_record". Draw a student\'s with `sample`.')
        return spend(key, table, cost, relation, n_teachers)
    most_voters = MAX_TEACHERS if n_teachers is None else n_teachers
    check_records(n_synth, len(table.domain.shapes), most_voters, cost, relation)
    assert n_synth is not None
    return spend(key, table, cost, relation, n_teachers, n_synth, padded_size(n_synth))


def _vote_sd(scale: Array) -> Array:
    return jnp.nan_to_num(scale / POINTS, nan=SD_LIMITS[1]).clip(*SD_LIMITS)


@functools.partial(jax.jit, static_argnames=("neighbours", "room"))
def spend(
    key: Array,
    table: Table,
    cost: Cost,
    neighbours: Neighbours,
    n_teachers: Scalar = None,
    n_records: Scalar = 1,
    room: int | None = None,
) -> Pate:
    """`fit`, for a budget that is already a `Cost`. With `room` for them, it votes on records."""
    layout, sensitivity = narrow_layout(table.domain.shapes), vote_sensitivity(neighbours)
    shares = _shares(layout.n_columns, per_record=room is not None)
    columns_cost, choice_cost, votes_cost = (cost * share for share in shares)
    columns_key, seats_key, choice_key, votes_key = jax.random.split(key, 4)

    columns = refine(fit_columns(columns_key, table, columns_cost, neighbours))
    bins = make_bins(columns, layout)
    seating = plan_seating(columns.n_rows / (neighbours.weight or 1), layout.n_columns, n_teachers)
    teachers = fit_teachers(seats_key, table, columns, bins, seating, neighbours)

    query_cost = votes_cost / (layout.n_columns * n_records)
    scale = calibrate(sensitivity, query_cost).scale
    ballots, choice = choose_ballots(
        choice_key, teachers, bins, _vote_sd(scale), choice_cost, neighbours
    )
    spending = columns.spending | {"order and parents": choice}
    model = functools.partial(Pate, columns, bins, seating.n_teachers, ballots)
    if room is not None:
        records = vote_records(
            votes_key, teachers, ballots, columns, bins, n_records, room, query_cost, neighbours
        )
        spending["votes on records"] = Spending(votes_cost, scale / POINTS, "discrete Gaussian")
        return model(spending, records=records)

    groups, bin_shares = groups_of(bins), shares_of(columns, bins)
    tallies = jax.lax.map(lambda ballot: tally_ballot(teachers, ballot, groups), ballots)
    weights = ballots.n_answers.astype(float)[:, None] ** SIZE_POWER
    votes = measure(votes_key, tallies, sensitivity, votes_cost * (weights / weights.sum()))
    conditionals = jax.lax.map(
        lambda each: learn_ballot(*each, seating.expected_voters, groups, bin_shares),
        (ballots, votes.value / POINTS, _vote_sd(votes.noise.scale[:, 0])),
    )
    in_votes = votes.noise.scale / POINTS
    spending["teachers' votes"] = dataclasses.replace(votes.spending, scale=in_votes)
    return model(spending, votes, conditionals.astype(jnp.float32))


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Pate, n: int) -> Table:
    """`n` rows from the student, at no further cost."""
    if model.conditionals is None:
        raise InputError(
            'With mode="per_record" each row is paid for, so no more can be drawn. '
            'mode="student" gives any number.'
        )
    through, groups = cumulate(model.conditionals), groups_of(model.bins)
    values_of, n_columns = BinValues.build(model.columns, model.bins), len(groups)

    def transform(uniforms: Array) -> Array:
        def draw(position: Array, context: Array) -> Array:
            return draw_bins(through[position], context, uniforms[position])

        drawn = draw_in_order(model.ballots, groups, uniforms.shape[1], draw)
        return values_of(drawn + model.bins.layout.offsets[:, None], uniforms[n_columns:] / UNIT)

    return sample_rows(key, model.columns.domain, n, 2 * n_columns, transform)
