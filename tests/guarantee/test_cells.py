"""Every sensitivity assumes that a cell is read in the same way whatever stands beside it."""

import numpy as np
import pytest

from dpsynth_jax.table import text

CELLS = [
    *("12", "-3.5", "1e308", "1e999", "inf", "nan", "1,234", "1.234,5", "(3.50)", "$5", "9" * 400),
    *("2024-01-31", "2024-01-31 10:00:00", "2024-01-31T10:00+05:30", "2024-01-31 10:00 UTC"),
    *("2024-01-31 1:02 pm", "2024-01-31 10:00:00.123456789", "0001-01-01", "9999-12-31 23:59:59"),
    *("0001-01-01 00:00+14:00", "2024-02-30", "01/02/2024", "20240131", "31 Jan 2024"),
    *("1 \N{LATIN SMALL LETTER LONG S}ep 2024", "31 Jan 2024\n10:00", "2 days 01:30:00", "49:30"),
    *("true", "word", "", " ", None),
]
READERS = {
    "looks": text.looks,
    **{
        f"{kind}, {form}": lambda cells, terms=(kind, form): text.parse(cells, *terms)
        for kind, form in [
            ("real", "decimal_point"),
            ("real", "decimal_comma"),
            ("datetime", "day_first"),
            ("duration", None),
            ("boolean", None),
        ]
    },
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_no_cell_changes_how_another_is_read(read):
    alone = np.concatenate([read([cell]) for cell in CELLS])
    random = np.random.default_rng(0)
    for _ in range(20):
        order = random.permutation(len(CELLS))
        cells = [CELLS[place] for place in order]
        together = read(cells)
        same = (together == alone[order]) | (np.isnan(together) & np.isnan(alone[order]))
        assert [cell for cell, is_same in zip(cells, same, strict=True) if not is_same] == []
