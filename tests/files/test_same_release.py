"""However a table was saved, one seed gives one release."""

import numpy as np
import pandas as pd
import pytest

from dpsynth_jax import Schema, dp_marginals_synth
from dpsynth_jax.frames.files import ReadOptions, read_table
from dpsynth_jax.frames.files.templates import write_schema

RANDOM, N_ROWS = np.random.default_rng(0), 2000
PEOPLE = pd.DataFrame(
    {
        "pay": RANDOM.normal(2000, 500, N_ROWS).round(2),
        "kids": RANDOM.integers(0, 4, N_ROWS),
        "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(RANDOM.integers(0, 9999, N_ROWS), "D"),
        "town": RANDOM.choice(["Ely", "Köln"], N_ROWS),
    }
)


def saved(frame=PEOPLE, **options):
    return frame.to_csv(index=False, **options)


SAVED_AS = {
    "windows": "\ufeff" + saved(lineterminator="\r\n"),
    "german": saved(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american": saved(sep="\t", date_format="%m/%d/%Y"),
    "month names": saved(date_format="%d%b%Y").replace(",", ", "),
    "title and empty rows": "Payroll\n\n" + saved().replace("\n", "\n,,,\n"),
    "capitals": saved(PEOPLE.rename(columns=str.upper)),
    "whole numbers with a point": saved(PEOPLE.astype({"kids": float})),
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    (folder / "in.csv").write_bytes(saved().encode())
    write_schema(folder / "in.csv", folder / "schema.json")
    template = Schema.from_json(folder / "schema.json")

    def release_of(content, schema=template):
        (folder / "in.csv").write_bytes(content.encode())
        frame = read_table(folder / "in.csv", ReadOptions(declared=schema or ()))
        return dp_marginals_synth(frame, epsilon=8, schema=schema, key=0).synthetic_data

    return release_of


@pytest.fixture(scope="module")
def clean(release):
    return release(saved(), None)


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_the_release_is_that_of_the_clean_file(release, clean, content):
    pd.testing.assert_frame_equal(release(content), clean)


def test_a_misread_file_would_give_another_release(release, clean):
    assert clean.notna().all(axis=None)
    assert not release(saved(PEOPLE.assign(pay=PEOPLE["pay"] * 100))).equals(clean)
