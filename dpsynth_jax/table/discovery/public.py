"""Describing a column that is not confidential, exactly and with no noise."""

import numpy as np

from dpsynth_jax.table.column import BOUNDED, UNLEARNABLE, Column
from dpsynth_jax.table.conform import conform
from dpsynth_jax.table.discovery.kinds import Tally, count_votes
from dpsynth_jax.table.discovery.labels import commonest, count_labels, in_public_order
from dpsynth_jax.table.encoding import Cells
from dpsynth_jax.table.records import votes_on_kind


def describe_public(name: str, cells: Cells) -> Column:
    column = conform(name, Column(), cells.storage)
    if votes_on_kind(column, cells.storage):
        tally = Tally(count_votes(cells, None))
        column = Column("categorical" if tally.others else tally.kind)
        if column.type != "categorical":
            column = column.replace(format=tally.format(name, column), missing=tally.missing_word)
    if column.type == "categorical":
        labels = commonest(count_labels(cells))
        column = column.replace(categories=in_public_order(labels, cells))

    values = cells.encode(column).astype(float)
    finite = values[np.isfinite(values)]
    if not len(finite) and not column.categories:
        return UNLEARNABLE
    if column.type in BOUNDED:
        column = column.replace(lower=float(finite.min()), upper=float(finite.max()))
    return column.replace(nullable=bool(np.isnan(values).any()))
