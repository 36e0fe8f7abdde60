import numpy as np
import pandas as pd
import pytest

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.clip import clip_data

FRAME = pd.DataFrame(
    {
        "count": [-5, 3, 2**62 + 1],
        "real": [np.nan, -np.inf, 0.5],
        "label": ["a", "b", None],
        "small": pd.array([100, None, -100], "Int8"),
        "mixed": [99, "text", None],
    },
    index=[7, 7, 9],
)


def test_numbers_are_clamped_and_all_else_is_kept():
    before = FRAME.copy()
    expected = FRAME.assign(
        count=[0, 3, 10],
        real=[np.nan, 0, 0.5],
        small=pd.array([10, None, 0], "Int8"),
        mixed=[10, "text", None],
    )
    pd.testing.assert_frame_equal(clip_data(FRAME, {"lower": 0, "upper": 10}), expected)
    pd.testing.assert_frame_equal(clip_data(FRAME, [-np.inf, np.inf]), before, check_exact=True)
    pd.testing.assert_frame_equal(FRAME, before)


@pytest.mark.parametrize("bounds", [{"lower": [1, 5], "upper": 6}, np.array([[1, 5], [6, 6]])])
def test_bounds_are_recycled_across_columns(bounds):
    clipped = clip_data(np.arange(8).reshape(2, 4), bounds)
    assert clipped.tolist() == [[1, 5, 2, 5], [4, 5, 6, 6]]


def test_named_bounds_are_matched_by_name():
    bounds = pd.DataFrame({"b": [5, 6], "a": [1, 2]})
    assert clip_data(pd.DataFrame({"a": [0], "b": [0]}), bounds).iloc[0].tolist() == [1, 5]
    assert clip_data(pd.Series([0, 9], name="a"), bounds[["a"]]).tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("bounds", [(0.1, 2.7), (300.1, 400.1)])
def test_the_bounds_alone_decide_the_dtype(dtype, bounds):
    for values in ([1, 2], [0, 3]):
        clipped = clip_data(np.array(values, dtype), bounds)
        assert clipped.dtype == np.float64
        assert clipped.tolist() == np.clip(values, *bounds).tolist()


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ([2, 1], "above its upper"),
        ([0, 1, 2], "two rows"),
        ({"lower": 0}, "two rows"),
        ([np.nan, 1], "must be a number"),
        ([[0] * 6, 1], "6 values for 5 columns"),
        ({"lower": {"cuont": 0}, "upper": 1}, "'cuont'"),
    ],
)
def test_bad_bounds_name_their_cause(bounds, cause):
    with pytest.raises(InputError, match=cause):
        clip_data(FRAME, bounds)
