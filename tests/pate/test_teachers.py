"""The privacy argument, on actual neighbours."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from dpsynth_jax.privacy import Neighbours
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.privacy.row_draws import row_words
from dpsynth_jax.synth.pate.choice import SCORE_SLOPE, dependence
from dpsynth_jax.synth.pate.sampling import cumulate, draw_bins
from dpsynth_jax.synth.pate.teachers import (
    CHOOSE,
    POINTS,
    fit_teachers,
    given_context,
    plan_seating,
    tally,
    vote_sensitivity,
)

pytestmark = pytest.mark.usefixtures("x64")
N_ROWS, MAX_WEIGHT = 1_000, 4


@jax.jit
def seat(table, model, n_teachers):
    """The teachers, and their tally of job by pay."""
    seating, neighbours = plan_seating(N_ROWS, n_teachers), Neighbours(weight=MAX_WEIGHT)
    teachers = fit_teachers(
        jax.random.key(0), table, model.columns, model.bins, seating, neighbours
    )
    votes = tally(teachers, lambda bins: lambda _: bins[0] * 32 + bins[1], 1, 1, 128)
    return teachers, votes[0]


@pytest.fixture
def table(people, schema):
    rows = schema.encode(people.head(N_ROWS))
    return dataclasses.replace(rows, weights=jnp.full(len(rows.valid), MAX_WEIGHT, jnp.int32))


def neighbours_of(table, row):
    for value in (np.nan, np.inf, 1):
        yield dataclasses.replace(table, values=table.values.at[:, row].set(value))
    yield dataclasses.replace(table, valid=table.valid.at[row].set(False))
    yield dataclasses.replace(table, weights=table.weights.at[row].set(1))


@pytest.mark.parametrize("n_teachers", [1, 300, CHOOSE])
def test_one_row_changes_one_teacher_by_at_most_a_vote(table, student, n_teachers):
    def memories(teachers):
        used = int(teachers.n_remembered)
        fields = np.vstack([teachers.owner, teachers.points, teachers.bins])
        return set(map(tuple, fields[:, :used].T.tolist()))

    teachers, votes = seat(table, student.model, n_teachers)
    moves = []
    for other in (other for row in (0, 500) for other in neighbours_of(table, row)):
        other_teachers, other_votes = seat(other, student.model, n_teachers)
        assert len({row[0] for row in memories(teachers) ^ memories(other_teachers)}) <= 1
        moves.append([np.linalg.norm(np.asarray(votes - other_votes), norm) for norm in (1, 2)])
    worst = np.max(moves, axis=0) / vote_sensitivity(Neighbours.REPLACE)
    assert (worst > 0).all()
    assert (worst <= 1 + 1e-12).all()
    if n_teachers == CHOOSE:
        np.testing.assert_allclose(worst, 1)


def test_teachers_are_drawn_uniformly_and_not_by_cutting(table, student):
    teachers, _ = seat(table, student.model, 20)
    sizes = np.bincount(teachers.owner[: teachers.n_remembered])
    assert len(sizes) == 20
    # Equal parts would give 1, and a lopsided draw 0.
    assert 0.01 < chisquare(sizes).pvalue < 0.99


def test_the_expected_voters_turn_out_in_proportion_to_weight(table, student):
    expected = plan_seating(N_ROWS, CHOOSE).expected_voters
    for weight in (MAX_WEIGHT, 1, 0):
        rows = dataclasses.replace(table, weights=table.weights * 0 + weight)
        votes = seat(rows, student.model, CHOOSE)[1].sum() / POINTS
        assert votes == pytest.approx(expected * weight / MAX_WEIGHT, abs=45 * (weight > 0))


def test_padding_changes_no_teacher(table, student):
    def pad(rows):
        return jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, 70_001)], mode="edge")

    padded = {name: pad(getattr(table, name)) for name in ("values", "valid", "weights")}
    both = (
        seat(rows, student.model, 300) for rows in (table, dataclasses.replace(table, **padded))
    )
    jax.tree.map(np.testing.assert_array_equal, *both)


def test_a_teacher_has_one_vote_in_each_context_that_it_knows(table, student):
    teachers, _ = seat(table, student.model, 100)
    context, used = teachers.bins[0].astype(jnp.int32), int(teachers.n_remembered)
    points = np.asarray(jax.jit(given_context, static_argnums=2)(teachers, context, 4).points)
    pairs = np.asarray(teachers.owner * 4 + context)[:used]
    totals = np.bincount(pairs, points[:used])[np.unique(pairs)]
    assert ((totals <= POINTS) & (totals > 0.999 * POINTS)).all()
    assert not points[used:].any()


def test_a_score_moves_by_at_most_its_slope_and_nearly_by_that():
    rng = np.random.default_rng(0)
    tallies = rng.gamma(0.15, 100, (2, 4_000, 6, 3))
    tallies[1] = tallies[0]
    tallies[1].reshape(4_000, -1)[np.arange(4_000), rng.integers(18, size=4_000)] += 1
    score = jax.jit(jax.vmap(lambda votes: dependence(votes, np.arange(6) // 3, 0.0)))
    assert 0.9 * SCORE_SLOPE < abs(score(tallies[0]) - score(tallies[1])).max() <= SCORE_SLOPE


def test_a_rows_words_follow_from_its_position_alone():
    draw = jax.jit(row_words, static_argnums=(2, 3))
    key, far = subkey(jax.random.key(0), "secure"), 2**42

    def words(first_row, key=key):
        return np.asarray(draw(key, np.int64(first_row), 3_000, 2))

    np.testing.assert_array_equal(words(0)[:, 1_777:], words(1_777)[:, :1_223])
    others = words(0), words(3_000), words(far), words(0, subkey(key, "other"))
    assert len(np.unique(others)) > 0.999 * np.size(others)


def test_bins_are_drawn_by_their_context_and_never_when_empty():
    probabilities = np.array([[0, 0.25, 0, 0.75, 0], [0.5, 0, 0, 0, 0.5]])
    uniforms = np.tile(np.linspace(0, 2**52 - 1, 1_000).astype(np.int64), 2)
    context = np.repeat(np.arange(2, dtype=np.int32), 1_000)
    drawn = jax.jit(draw_bins)(cumulate(probabilities), context, uniforms)
    counts = np.bincount(context * 5 + drawn, minlength=10).reshape(2, 5)
    np.testing.assert_array_equal(counts, 1_000 * probabilities)
