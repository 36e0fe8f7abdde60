"""How the budget is shared, and which requests it cannot serve. All from public values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.privacy import Cost, Neighbours, calibrate
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.synth.pate.teachers import CHOOSE, MAX_TEACHERS, SEATS, plan_seating
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import count_rows

MODES = ("student", "per_record")
MAX_RECORDS = 2**17
# The choice of ballots gets this share of what the column stage leaves, and the votes the rest.
COLUMN_SHARE, CHOICE_SHARE = 0.3, 2 / 7
# The signal is the voters, in sds of the noise if the votes had the whole budget. Below the typical
# one a student can learn less, so the column stage gets more, by a power of their ratio.
TYPICAL_ROWS, TYPICAL_SIGNAL, COLUMN_POWER, COLUMN_LIMITS = 40_000, 1_600, 0.3, (0.1, 0.9)
# With fewer voters than this many sds of the noise, a vote that is at all divided is lost in it.
LEAST_SDS = 10
SD_LIMITS = 1e-6, 1e12


class Costs(NamedTuple):
    columns: Cost
    choice: Cost
    votes: Cost


def vote_sd(cost: Cost, neighbours: Neighbours) -> Array:
    """Of the noise on a tally, in votes. It is finite even for a cost that is not valid."""
    return jnp.nan_to_num(calibrate(neighbours.votes, cost).scale, nan=jnp.inf).clip(*SD_LIMITS)


def _costs(cost: Cost, column_share: Scalar, n_columns: int) -> Costs:
    rest, choice_share = cost * (1 - column_share), CHOICE_SHARE * (n_columns > 1)
    return Costs(cost * column_share, rest * choice_share, rest * (1 - choice_share))


def share_budget(
    table: Table, cost: Cost, neighbours: Neighbours, n_teachers: Scalar, *, per_record: bool
) -> Costs:
    """Where the row count is private and not yet measured, TYPICAL_ROWS stands in for it."""
    n_columns = len(table.domain.shapes)
    if per_record:
        return _costs(cost, COLUMN_SHARE, n_columns)
    if n_columns == 1:
        return _costs(cost, 1.0, n_columns)
    n_rows = jnp.int64(TYPICAL_ROWS) if neighbours.hides_row_count else count_rows(table)
    voters = plan_seating(n_rows.clip(min=1), n_teachers).expected_voters
    signal = voters / vote_sd(cost / n_columns, neighbours)
    share = COLUMN_SHARE * (TYPICAL_SIGNAL / signal) ** COLUMN_POWER
    return _costs(cost, share.clip(*COLUMN_LIMITS), n_columns)


def _is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def public_rows(table: Table, neighbours: Neighbours) -> int | None:
    """The row count, if it is public and not traced."""
    n_rows = None if neighbours.hides_row_count else count_rows(table)
    return None if n_rows is None or _is_traced(n_rows) else int(n_rows)


def check_options(mode: str, n_teachers: Scalar) -> Scalar:
    """The number of teachers, as `spend` takes it."""
    if not isinstance(mode, str) or mode not in MODES:
        raise InputError(f'mode must be "student" or "per_record", not {mode!r}.')
    if n_teachers is not None and not _is_traced(n_teachers):
        check_count("n_teachers", n_teachers, 1, MAX_TEACHERS)
    return CHOOSE if n_teachers is None else n_teachers


def check_records(
    n_synth: int | None,
    n_rows: int | None,
    n_columns: int,
    n_teachers: Scalar,
    cost: Cost,
    neighbours: Neighbours,
) -> int:
    """The number of records to vote on, unless their votes would be only noise.

    `n_rows` is the row count, if it is public. Traced values cannot be checked, and pass.
    """
    n_records = n_rows if n_synth is None else n_synth
    if n_records is None:
        raise InputError('mode="per_record" needs n_synth here, since each record is paid for.')
    check_count('With mode="per_record", n_synth', n_records, 1, MAX_RECORDS)
    if _is_traced(n_teachers, cost.amount):
        return n_records
    with jax.ensure_compile_time_eval():
        # The most teachers vote when there is a row for each seat.
        most_rows = jnp.float64(SEATS if n_rows is None else max(n_rows, 1))
        voters = float(plan_seating(most_rows, n_teachers).expected_voters)
        query_cost = _costs(cost, COLUMN_SHARE, n_columns).votes / (n_records * n_columns)
        sd = float(vote_sd(query_cost, neighbours))
    if voters < LEAST_SDS * sd:
        affordable = int(n_records * (voters / (LEAST_SDS * sd)) ** 2)
        fewer = f", ask for at most {affordable:,} records," if affordable else ""
        more = "epsilon" if n_teachers == CHOOSE else "epsilon or n_teachers"
        raise InputError(
            f"The votes on {n_records:,} records would be only noise: about {voters:,.0f} teachers "
            f'can vote, and the noise has sd {sd:,.1f}. Use mode="student"{fewer} or raise {more}.'
        )
    return n_records
