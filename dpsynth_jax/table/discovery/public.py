"""Describing a column that is not confidential, exactly and with no noise."""

import numpy as np

from dpsynth_jax.table.column import BOUNDED, Column
from dpsynth_jax.table.conform import conform
from dpsynth_jax.table.discovery.kinds import Tally, count_votes
from dpsynth_jax.table.discovery.learn import UNLEARNABLE, as_categories, votes_on_kind
from dpsynth_jax.table.encoding import Cells


def describe_public(name: str, cells: Cells) -> Column:
    column = conform(name, Column(), cells.storage)
    if votes_on_kind(column, cells.storage):
        tally = Tally(count_votes(cells, None))
        column = Column("categorical" if tally.others else tally.kind)
        if column.type != "categorical":
            column = column.replace(format=tally.format(name, column), missing=tally.missing_word)
    if column.type == "categorical":
        categories = as_categories(cells.distinct[1][:-1].to_pylist(), cells)
        column = column.replace(categories=categories)

    values = cells.encode(column).astype(float)
    finite = values[np.isfinite(values)]
    if not len(finite) and not column.categories:
        return UNLEARNABLE
    if column.type in BOUNDED:
        column = column.replace(lower=float(finite.min()), upper=float(finite.max()))
    return column.replace(nullable=bool(np.isnan(values).any()))
