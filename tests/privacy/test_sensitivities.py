import itertools

import numpy as np
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy import Neighbours

each_relation = pytest.mark.parametrize("neighbours", [Neighbours.REPLACE, Neighbours.ADD_REMOVE])


def largest_change(neighbours, contributions):
    """In L1 and L2, over all neighbours, given everything that one row can add to the sums."""
    rows = np.array(contributions, float)
    changes = rows[:, None] - rows if neighbours is Neighbours.REPLACE else rows
    return tuple(np.linalg.norm(changes, order, axis=-1).max() for order in (1, 2))


@each_relation
def test_counts_and_histograms(neighbours):
    assert neighbours.single_count == largest_change(neighbours, [[0], [1]])
    one_cell_or_none = np.eye(5, 4)
    assert neighbours.histogram == pytest.approx(largest_change(neighbours, one_cell_or_none))


@each_relation
def test_bounded_sums(neighbours):
    lower, upper = [-3, 2, -7], [1, 5, -6]
    corners = list(itertools.product(*zip(lower, upper, strict=True)))
    assert neighbours.bounded_sums(lower, upper) == pytest.approx(
        largest_change(neighbours, corners)
    )


@each_relation
@pytest.mark.parametrize("size", [2, 3, 4, 6])
def test_cross_products(neighbours, size):
    rows = itertools.product([-2, 0, 2] if size > 4 else range(-2, 3), repeat=size)
    products = [np.outer(row, row)[np.triu_indices(size, 1)] for row in rows]
    l1, l2 = largest_change(neighbours, products)
    stated = neighbours.cross_products(size, 2)
    assert l1 <= stated.l1 <= 2 * l1
    assert l2 <= stated.l2 * (1 + 1e-12)
    if size % 2 == 0:
        assert l2 == pytest.approx(stated.l2)


def test_an_unknown_relation_is_refused():
    with pytest.raises(InputError, match="add_remove"):
        Neighbours("swap")


@each_relation
def test_grouped_sums(neighbours):
    rows = itertools.product([-3, 0, 3], repeat=2)
    placed = [np.outer(group, row).ravel() for row in rows for group in np.eye(3)]
    assert neighbours.grouped_sums(2, 3) == pytest.approx(largest_change(neighbours, placed))


def shared_rows():
    """What one row can add to two groups' counts and two sums each, out of 10."""
    angles = np.arange(8) * np.pi / 4
    vectors = [[1, 0, 0], *np.column_stack([np.ones(8), np.cos(angles), np.sin(angles)])]
    return [
        np.concatenate([np.multiply(first, one), np.multiply(second, other)])
        for first, second in [(0, 0), (10, 0), (0, 10), (3, 7), (5, 2)]
        for one, other in itertools.product(vectors, repeat=2)
    ]


@each_relation
def test_shared_sums(neighbours):
    assert neighbours.shared_sums(2, 10) == pytest.approx(largest_change(neighbours, shared_rows()))


@pytest.mark.parametrize("relation", ["replace", "add_remove"])
@pytest.mark.parametrize("method", ["shared_sums", "weighted_products", "cross_products"])
def test_a_person_of_several_weighted_rows_counts_as_that_many_rows(relation, method):
    one, several = Neighbours(relation), Neighbours(relation, rows=3, weight=5)
    assert getattr(several, method)(4, 10) == pytest.approx(
        15 * np.array(getattr(one, method)(4, 10))
    )
