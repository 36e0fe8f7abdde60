import pandas as pd
import pytest

from dpsynth_jax.frames.files.writer import write_table


@pytest.mark.parametrize("dtype", ["m8[ms]", "m8[ns]", "str"])
def test_durations_are_written_as_pandas_reads_them(tmp_path, dtype):
    waits = pd.Series(pd.to_timedelta([90, -1.5, None, 200_000], "s"))
    write_table(pd.DataFrame({"wait": waits.astype(dtype), "row": 1}), tmp_path / "out.csv")
    assert (
        pd.to_timedelta(pd.read_csv(tmp_path / "out.csv")["wait"]).astype(waits.dtype).equals(waits)
    )
