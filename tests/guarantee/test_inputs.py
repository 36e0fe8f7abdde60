"""Storage and array-layer inputs that could smuggle a private fact past the noise."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.synth import marginals
from tests.guarantee import tables


def test_a_parquet_file_without_its_dictionary_does_not_show_the_first_label(tmp_path):
    def released(first):
        grades = pd.Categorical([first, *"abc" * 300], list("abc"), ordered=True)
        pd.DataFrame({"grade": grades}).to_parquet(tmp_path / "in.parquet", use_dictionary=False)
        return dp.dp_marginals_synth(tmp_path / "in.parquet", key=0).schema["grade"].categories

    assert released("a") == released("c") == tuple("abc")


def test_the_array_layer_refuses_weights_that_its_noise_would_not_cover(x64):
    table = dp.Schema(tables.TINY).encode(tables.bits())
    table = dataclasses.replace(table, weights=np.full(table.valid.shape, 9, np.int32))
    with pytest.raises(dp.InputError, match="weights"):
        marginals.fit(jax.random.key(0), table)
