"""The schema, encoding, private discovery of what a schema omits, and summing over rows."""

from dpsynth_jax.table.column import Column
from dpsynth_jax.table.domain import Domain
from dpsynth_jax.table.rows import Table
from dpsynth_jax.table.schema import Schema

__all__ = ["Column", "Domain", "Schema", "Table"]
