"""Columns as people have them, and how to tell that one came back."""

import warnings

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

import dpsynth_jax as dp

N = 16_000
# Shrinking would make hundreds of releases.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=6,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
generators = st.integers(0, 2**32).map(np.random.default_rng)
gap_shares = st.sampled_from([0, 0.1, 0.4])


def with_gaps(values, share, rng):
    return pd.Series(values).mask(rng.random(len(values)) < share)


def released(frame, method="marginals", key=0, **options):
    """A release under default settings, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", dp.ReleaseWarning)
        result = getattr(dp, f"dp_{method}_synth")(frame, key=key, **options)
        assert list(result.synthetic_data) == list(frame)
    return result, [str(warning.message) for warning in caught]


def error(real, synthetic):
    """Total variation for labels. Else Kolmogorov's distance, with missing as the top value."""
    both = pd.concat([real, synthetic], ignore_index=True)
    is_labelled = both.dtype == "category" or pd.api.types.infer_dtype(both) == "string"
    codes, values = pd.factorize(both, sort=not is_labelled)
    ours, theirs = (
        np.bincount(side % (len(values) + 1), minlength=len(values) + 1) / len(side)
        for side in np.split(codes, [len(real)])
    )
    return abs(ours - theirs).sum() / 2 if is_labelled else abs(np.cumsum(ours - theirs)).max()


def mean_error(real, synthetic):
    return np.mean([error(real[name], synthetic[name]) for name in real])
