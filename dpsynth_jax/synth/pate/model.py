"""The fit: the column stage, the teachers, the choice of ballots, and the noisy votes.

Every step's cost is fixed by public or noised values before it runs, and they add up to the
budget, so zCDP composes. No bound depends on how well the teachers agree.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Float64, Int64, Key

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import (
    Cost,
    Measurement,
    Neighbours,
    Spending,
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
from dpsynth_jax.synth.pate.budget import (
    check_options,
    check_records,
    public_rows,
    share_budget,
    vote_sd,
)
from dpsynth_jax.synth.pate.choice import choose_ballots
from dpsynth_jax.synth.pate.records import vote_records
from dpsynth_jax.synth.pate.sampling import cumulate, draw_bins
from dpsynth_jax.synth.pate.student import learn_ballot
from dpsynth_jax.synth.pate.teachers import (
    CHOOSE,
    POINTS,
    fit_teachers,
    plan_seating,
    vote_sensitivity,
)
from dpsynth_jax.table import Table
from dpsynth_jax.table.rows import padded_size

# A ballot with more answers gets more of the budget, by this power of their number.
SIZE_POWER = 0.5
STUDENT_VOTES, RECORD_VOTES = "teachers' votes", "votes on records"
NO_MORE_RECORDS = (
    'With mode="per_record" each row is paid for, so no more can be drawn. '
    'mode="student" gives any number.'
)


@pytree
class Pate:
    """`ballots` and `conditionals` follow the chosen order. `votes` are raw tallies, in points.

    A student has `votes` and `conditionals`. In their place, mode "per_record" has `records`.
    """

    columns: Columns
    bins: Bins
    n_teachers: Int64[Array, ""]
    expected_voters: Float64[Array, ""]
    ballots: Ballots
    spending: dict[str, Spending]
    votes: Measurement | None = None
    conditionals: Float32[Array, "ballots contexts bins"] | None = None
    records: Table | None = None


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

    `n_teachers=None` chooses their number from the row count, which is public or noised. The fit
    makes the column stage's passes, and one more.
    """
    require_x64()
    n_teachers = check_options(mode, n_teachers)
    cost, relation = total_cost(epsilon, delta, rho), Neighbours(neighbours)
    if mode == "student":
        if n_synth is not None:
            raise InputError('n_synth is for mode="per_record". Draw a student\'s with `sample`.')
        return spend(key, table, cost, relation, n_teachers)
    n_rows, n_columns = public_rows(table, relation), len(table.domain.shapes)
    n_records = check_records(n_synth, n_rows, n_columns, n_teachers, cost, relation)
    return spend(key, table, cost, relation, n_teachers, n_records, padded_size(n_records))


@functools.partial(jax.jit, static_argnames=("neighbours", "room"))
def spend(
    key: Array,
    table: Table,
    cost: Cost,
    neighbours: Neighbours,
    n_teachers: Scalar = CHOOSE,
    n_records: Scalar = 1,
    room: int | None = None,
) -> Pate:
    """`fit`, for a budget that is already a `Cost`. With `room` for them, it votes on records."""
    layout, sensitivity = narrow_layout(table.domain.shapes), vote_sensitivity(neighbours)
    costs = share_budget(table, cost, neighbours, n_teachers, per_record=room is not None)
    columns_key, seats_key, choice_key, votes_key = jax.random.split(key, 4)

    columns = refine(fit_columns(columns_key, table, costs.columns, neighbours))
    bins = make_bins(columns, layout)
    seating = plan_seating(columns.n_rows / (neighbours.weight or 1), n_teachers)
    teachers = fit_teachers(seats_key, table, columns, bins, seating, neighbours)

    query_cost = costs.votes / (layout.n_columns * n_records)
    sd = vote_sd(query_cost, neighbours)
    ballots, choice = choose_ballots(choice_key, teachers, bins, sd, costs.choice, neighbours)
    spending = columns.spending | {"order and parents": choice}
    model = functools.partial(
        Pate, columns, bins, seating.n_teachers, seating.expected_voters, ballots
    )
    if room is not None:
        records = vote_records(
            votes_key, teachers, ballots, columns, bins, n_records, room, query_cost, neighbours
        )
        spending[RECORD_VOTES] = Spending(costs.votes, sd, "discrete Gaussian")
        return model(spending, records=records)

    groups, bin_shares = groups_of(bins), shares_of(columns, bins)
    tallies = jax.lax.map(lambda ballot: tally_ballot(teachers, ballot, groups), ballots)
    weights = ballots.n_answers.astype(float)[:, None] ** SIZE_POWER
    votes = measure(votes_key, tallies, sensitivity, costs.votes * (weights / weights.sum()))
    sds = vote_sd(votes.cost, neighbours)
    learn = functools.partial(
        learn_ballot, n_voters=seating.expected_voters, groups=groups, shares=bin_shares
    )
    conditionals = jax.lax.map(
        lambda each: learn(*each), (ballots, votes.value / POINTS, sds[:, 0])
    )
    spending[STUDENT_VOTES] = dataclasses.replace(votes.spending, scale=sds)
    return model(spending, votes, conditionals.astype(jnp.float32))


@functools.partial(jax.jit, static_argnames="n")
def sample(key: Key[Array, ""], model: Pate, n: int) -> Table:
    """`n` rows from the student, at no further cost."""
    if model.conditionals is None:
        raise InputError(NO_MORE_RECORDS)
    through, groups = cumulate(model.conditionals), groups_of(model.bins)
    values_of, n_columns = BinValues.build(model.columns, model.bins), len(groups)

    def transform(uniforms: Array) -> Array:
        def draw(position: Array, context: Array) -> Array:
            return draw_bins(through[position], context, uniforms[position])

        drawn = draw_in_order(model.ballots, groups, uniforms.shape[1], draw)
        return values_of(drawn + model.bins.layout.offsets[:, None], uniforms[n_columns:] / UNIT)

    return sample_rows(key, model.columns.domain, n, 2 * n_columns, transform)
