"""The second row driver: the same mechanisms, over a table that is larger than memory."""

import functools
from collections.abc import Callable
from typing import Any

from dpsynth_jax.compiling import for_size
from dpsynth_jax.privacy import Neighbours
from dpsynth_jax.table.rows import Table
from dpsynth_jax.table.streaming.interpreter import is_spilled, stream


def driven(
    function: Callable[..., Any], table: Table, neighbours: Neighbours, *static_argnames: str
) -> Callable[..., Any]:
    """A jitted `function` of `table`, under the driver that suits where its rows are."""
    if is_spilled(table.values):
        return functools.partial(stream, function, static_argnames)
    # The choice of compiler can show in the last bits, so a private size must not make it.
    cells = 0 if neighbours.hides_row_count else table.values.size
    return for_size(function, cells, *static_argnames)
