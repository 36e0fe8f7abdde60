"""Two generated samples for examples and benchmarks. No row describes a real person."""

from dpsynth_jax.datasets.acs_pums import acs_pums_sample, acs_pums_schema
from dpsynth_jax.datasets.adult import adult_sample, adult_schema

__all__ = ["acs_pums_sample", "acs_pums_schema", "adult_sample", "adult_schema"]
