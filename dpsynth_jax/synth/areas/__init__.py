"""A model for each area of a public list, on top of any synthesizer's national model.

    share = areas.national_share(n_rows, n_areas, cost, neighbours)
    national = method.spend(key, table, cost * share, neighbours)
    rest = cost * (1 - share)
    local = areas.spend(key2, table, national, rest, neighbours, n_areas, method.sample)
    area_of_row = np.repeat(np.arange(n_areas), areas.allot(local, n))
    rows = areas.sample_rows(key3, method.sample, national, local, area_of_row[:block])

`fit` and `sample` do just that. Under rules, `lawful_rows` takes the place of `sample_rows`.
"""

from dpsynth_jax.synth.areas.cells import MAX_AREAS, MAX_HISTOGRAMS, check_size
from dpsynth_jax.synth.areas.model import Areas, ByArea, fit, national_share, spend, unlisted_share
from dpsynth_jax.synth.areas.sampling import allot, lawful_rows, n_candidates, sample, sample_rows

__all__ = [
    "MAX_AREAS",
    "MAX_HISTOGRAMS",
    "Areas",
    "ByArea",
    "allot",
    "check_size",
    "fit",
    "lawful_rows",
    "n_candidates",
    "national_share",
    "sample",
    "sample_rows",
    "spend",
    "unlisted_share",
]
