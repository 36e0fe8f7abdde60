"""The labels of a categorical column: those that enough rows share."""

import decimal
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.table import text
from dpsynth_jax.table.column import MAX_CATEGORIES, Label
from dpsynth_jax.table.discovery.purse import Need, Purse
from dpsynth_jax.table.encoding import Cells

LABEL_NEEDS = Need(20_000, 0.4), Need(50, 0.55)


def count_labels(cells: Cells) -> tuple[pa.Array, np.ndarray]:
    """Sorted spellings, with exact counts for each as a string and as another type, in turn.

    They are sorted so that a seeded release does not depend on the order of the rows.
    """
    codes, spellings = cells.distinct
    counts = np.bincount(2 * codes + cells.is_native, minlength=2 * len(spellings)).reshape(-1, 2)
    order = pc.sort_indices(spellings[:-1]).to_numpy()
    return spellings.take(order), counts[order].ravel()


def labels_at(spellings: pa.Array, cells: np.ndarray, counts: np.ndarray) -> dict[Label, float]:
    """The labels of some of `count_labels`' cells, commonest first, with one for each meaning."""
    labels: dict[Label, float] = {}
    seen = set()
    for index in np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]:
        place, is_native = divmod(int(cells[index]), 2)
        spelling = spellings[place].as_py()
        label = text.native(spelling) if is_native else spelling
        if spelling not in seen and label not in labels:
            labels[label] = float(counts[index])
        seen.add(spelling)
    return labels


def release_labels(cells: Cells, purse: Purse, delta: float) -> dict[Label, float]:
    """The labels that pass the noisy threshold, with their noisy counts."""
    spellings, counts = count_labels(cells)
    passed, noisy = purse.curator.frequent("categories", counts, purse.take(*LABEL_NEEDS), delta)
    return labels_at(spellings, passed, noisy.values)


def in_public_order(labels: Iterable[Label], cells: Cells) -> tuple[Label, ...]:
    """An ordered dtype's own order, or else numbers by value and then words."""
    if cells.storage.ordered:
        place = {spelling: i for i, spelling in enumerate(cells.distinct[1].to_pylist())}
        return tuple(sorted(labels, key=lambda label: place[text.spell(label)]))

    def rank(label: Label) -> tuple:
        meaning = text.meaning(str(label))
        return not isinstance(meaning, decimal.Decimal), meaning, str(label)

    return tuple(sorted(labels, key=rank))
