"""Storage types: what a pandas dtype makes public, and how it is saved."""

import base64
import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.table import durations
from dpsynth_jax.table.column import MAX_MAGNITUDE, TIMES, Kind
from dpsynth_jax.table.text import MICROSECONDS_A_DAY

FIRST_DAY, LAST_DAY = -719_162, 2_932_896  # Years 1 to 9999.
NANOSECOND_DAYS = 106_750


@dataclasses.dataclass(frozen=True)
class Storage:
    """A column's dtype, without a Categorical's categories, which are private.

    Their dtype is private too, since one label can change it, so they count as objects. `as_text`
    says that objects hold numbers and dates as strings, which only a noisy vote may set.
    """

    dtype: Any
    categorical: bool = False
    ordered: bool = False
    as_text: bool = False

    @classmethod
    def of(cls, dtype: Any) -> "Storage":
        if isinstance(dtype, pd.CategoricalDtype):
            return cls(np.dtype(object), True, bool(dtype.ordered))
        return cls(dtype)

    @property
    def is_object(self) -> bool:
        return isinstance(self.dtype, np.dtypes.ObjectDType)

    @property
    def is_null(self) -> bool:
        """Arrow's type for a column without a single value."""
        return isinstance(self.dtype, pd.ArrowDtype) and pa.types.is_null(self.dtype.pyarrow_dtype)

    @property
    def is_text(self) -> bool:
        return self.is_object or self.is_null or pd.api.types.is_string_dtype(self.dtype)

    @property
    def kind(self) -> Kind | None:
        """The kind of value that the dtype holds; None for text and for unsupported types."""
        if isinstance(self.dtype, pd.ArrowDtype):
            if pa.types.is_date(self.dtype.pyarrow_dtype):
                return "date"
            if pa.types.is_decimal(self.dtype.pyarrow_dtype):
                return "real"
        kinds: dict[str, Kind] = {
            "i": "integer", "u": "integer", "f": "real", "b": "boolean",
            "M": "datetime", "m": "duration",
        }  # fmt: skip
        return None if self.numpy_dtype.itemsize > 8 else kinds.get(self.dtype.kind)

    @property
    def holds_missing(self) -> bool:
        return not (isinstance(self.dtype, np.dtype) and self.dtype.kind in "iub")

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(getattr(self.dtype, "numpy_dtype", getattr(self.dtype, "base", object)))

    @property
    def tick(self) -> str:
        """The unit in which it counts durations."""
        return np.datetime_data(self.numpy_dtype)[0] if self.kind == "duration" else "us"

    @property
    def decimal_type(self) -> pa.DataType | None:
        arrow = getattr(self.dtype, "pyarrow_dtype", pa.null())
        return arrow if pa.types.is_decimal(arrow) else None

    @property
    def float_error(self) -> float:
        """How far, relative to its size, a stored decimal may be from the true one."""
        narrow = self.numpy_dtype.kind == "f" and self.numpy_dtype.itemsize < 8
        return float(np.finfo(self.numpy_dtype).eps) / 2 if narrow else 2.0**-50

    def limits(self, kind: str) -> tuple[float, float]:
        """The least and greatest encoded values that survive the trip back to this dtype."""
        if kind in TIMES:
            narrow = self.numpy_dtype == np.dtype("datetime64[ns]")
            first, last = (-NANOSECOND_DAYS, NANOSECOND_DAYS) if narrow else (FIRST_DAY, LAST_DAY)
            unit = 1 if kind == "date" else MICROSECONDS_A_DAY
            return float(first * unit), float(last * unit)
        if kind == "duration":
            return -durations.longest(self.tick), durations.longest(self.tick)
        if self.decimal_type is not None:
            digits, places = self.decimal_type.precision, self.decimal_type.scale
            largest = 10.0 ** (digits - places) - 10.0 ** (max(digits - 14, 0) - places)
            return -largest, largest
        if self.numpy_dtype.kind == "f":
            largest = min(float(np.finfo(self.numpy_dtype).max), MAX_MAGNITUDE)
            return -largest, largest
        if kind == "integer" and not self.is_text:
            info = np.iinfo(self.numpy_dtype if self.numpy_dtype.kind in "iu" else np.int64)
            return float(info.min), float(np.floor(np.nextafter(info.max + 1.0, 0)))
        return -MAX_MAGNITUDE, MAX_MAGNITUDE

    def to_dict(self) -> dict[str, Any]:
        if isinstance(self.dtype, pd.ArrowDtype):
            # Not every Arrow type has a name that pandas can read back.
            schema = pa.schema([("", self.dtype.pyarrow_dtype)]).serialize()
            dtype = {"arrow": base64.b64encode(schema).decode()}
        elif isinstance(self.dtype, pd.DatetimeTZDtype):
            # A zone's own name may be a file's path, or that of another zone.
            zone = pa.timestamp(self.dtype.unit, self.dtype.tz).tz
            zone = f"dateutil/{zone}" if str(self.dtype.tz).startswith("tzfile") else zone
            dtype = {"name": f"datetime64[{self.dtype.unit}, {zone}]"}
        else:
            dtype = {"name": str(self.dtype)}
        return vars(self) | {"dtype": dtype}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Storage":
        flags = dict(fields)
        saved = flags.pop("dtype")
        if "arrow" in saved:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved["arrow"])))
            return cls(pd.ArrowDtype(schema.types[0]), **flags)
        return cls(pd.api.types.pandas_dtype(saved["name"]), **flags)
