import decimal
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpsynth_jax as dp

N = 6_000


def every_type():
    rng = np.random.default_rng(0)
    z, small = rng.normal(size=N), rng.integers(100, size=N)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=N), "D")
    words = rng.choice(["<b>x</b>", "é, ü", ""], N)
    cents = [decimal.Decimal(int(cents)) / 100 for cents in rng.integers(99_999, size=N)]
    columns = {
        "int8": small.astype(np.int8) + np.int8(28),
        "uint64": small.astype(np.uint64) * np.uint64(2**57),
        "float32": z.round(1).astype(np.float32),
        "Int64": pd.Series(small, dtype="Int64").mask(z > 1),
        "bool": z > 0,
        "boolean": pd.Series(z > 0, dtype="boolean").mask(small < 20),
        "str": pd.Series(words, dtype="str").mask(small < 20),
        "object": pd.Series(words, dtype=object),
        "object numbers": pd.Series(small, dtype=object),
        "text numbers": pd.Series(small.astype(str), dtype=object),
        "ordered": pd.Categorical.from_codes(small % 3, [30, 10, 20], ordered=True),
        "datetime": days.astype("datetime64[ns]"),
        "zoned": (days + pd.to_timedelta(8 + small % 9, "h")).tz_localize("Europe/Rome"),
        "arrow date": pd.Series(days.date, dtype="date32[pyarrow]"),
        "arrow decimal": pd.Series(cents, dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        "arrow string": pd.Series(words, dtype=pd.ArrowDtype(pa.string())),
        "constant": np.full(N, 7.25),
        "zero": np.zeros(N),
        7: z,
    }
    return pd.DataFrame(columns).set_axis(np.arange(N) + 10**6)


@pytest.fixture(scope="module")
def frame():
    return every_type()


@pytest.fixture(scope="module")
def result(frame):
    with pytest.warns(dp.ReleaseWarning, match="column 'str' is missing"):
        return dp.dp_copula_synth(frame, epsilon=20, key=0)


def test_columns_order_and_storage_types_are_kept_but_not_the_index(frame, result):
    for synthetic in result.synthetic_data, result.sample(N, key=1), result.sample(0):
        pd.testing.assert_series_equal(synthetic.dtypes, frame.dtypes)
        assert isinstance(synthetic.index, pd.RangeIndex)


def test_values_keep_their_form(frame, result):
    synthetic = result.synthetic_data
    np.testing.assert_allclose(synthetic.isna().mean(), frame.isna().mean(), atol=0.02)
    for name in "int8", "uint64", "float32", "Int64", "arrow decimal", "object numbers":
        real, made = (table[name].astype(float) for table in (frame, synthetic))
        assert abs(made.mean() - real.mean()) < 0.05 * real.std()
    assert (synthetic["constant"] == 7.25).mean() > 0.995
    assert (synthetic["zero"] == 0).all()
    assert (synthetic["float32"] == synthetic["float32"].astype(float).round(1).astype("f4")).all()
    assert (synthetic["datetime"] == synthetic["datetime"].dt.normalize()).all()
    assert (synthetic["zoned"].dt.minute == 0).all()
    assert set(map(type, synthetic["object numbers"])) == {int}
    assert set(map(type, synthetic["text numbers"])) == {str}
    assert result.typed_data()["text numbers"].dtype == np.int64


def test_marginals_and_correlation_cover_every_column(frame, result):
    assert list(result.marginals) == list(result.correlation) == list(frame)
    assert all(table["share"].sum() == pytest.approx(1) for table in result.marginals.values())
    assert result.marginals["ordered"]["value"].tolist() == [30, 10, 20]
    assert result.marginals["Int64"]["lower"].isna().sum() == 1
    assert np.linalg.eigvalsh(result.correlation).min() > 0
    assert result.correlation.loc[7, "bool"] > 0.9


def test_sampling_is_seeded_or_fresh(result):
    assert result.sample(2_000, key=5).equals(result.sample(2_000, key=5))
    assert not result.sample(2_000).equals(result.sample(2_000))
    with pytest.raises(dp.InputError, match="n must be a whole number"):
        result.sample(-1)


def test_printing_shows_the_guarantee_and_escapes_text(result):
    assert "6,000 rows, 19 columns" in repr(result)
    assert "epsilon 20, delta 1e-06" in repr(result)
    assert "reproducible from its seed" in repr(result)
    with pd.option_context("display.max_columns", None):
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>x" not in result._repr_html_()


def test_a_saved_release_opens_whole(result, tmp_path):
    result.save(tmp_path / "release")
    loaded = dp.load(tmp_path / "release")
    pd.testing.assert_frame_equal(loaded.synthetic_data, result.synthetic_data)
    pd.testing.assert_frame_equal(loaded.sample(2_000, key=1), result.sample(2_000, key=1))
    pd.testing.assert_frame_equal(loaded.correlation, result.correlation)
    assert (loaded.privacy_report, loaded.schema) == (result.privacy_report, result.schema)


def test_other_files_are_refused_by_name(result, tmp_path):
    path = tmp_path / "release"
    with pytest.raises(dp.InputError, match="Cannot read"):
        dp.load(path)
    result.save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(dp.InputError, match="damaged"):
        dp.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "manifest.json", json.dumps({"format": "dpsynth-jax release", "version": 99})
        )
    with pytest.raises(dp.InputError, match="newer"):
        dp.load(path)
