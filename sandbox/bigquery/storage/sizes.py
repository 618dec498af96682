"""BigQuery's logical sizes, which decide numBytes and what a query is billed."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sandbox.bigquery.storage.schema import Field

Sizes = NDArray[np.int64]

_FIXED_SIZES = {"BOOLEAN": 1, "NUMERIC": 16, "BIGNUMERIC": 32, "INTERVAL": 16, "RANGE": 16}


def row_sizes(rows: pa.Table, fields: Iterable[Field]) -> Sizes:
    total = np.zeros(len(rows), np.int64)
    for field in fields:
        total += _value_sizes(rows[field.name].combine_chunks(), field)
    return total


def running_total(sizes: Sizes) -> Sizes:
    """Starts at zero, so that the sum of `sizes[a:b]` is `total[b] - total[a]`."""
    return np.concatenate(([0], np.cumsum(sizes)))


def _value_sizes(values: pa.Array, field: Field) -> Sizes:
    if field.repeated:
        elements = running_total(_value_sizes(values.flatten(), field.element))
        return np.diff(elements[running_total(_numbers(pc.list_value_length(values)))])
    if field.type == "RECORD":
        children = zip(values.flatten(), field.fields, strict=True)
        return sum((_value_sizes(*child) for child in children), np.zeros(len(values), np.int64))
    if field.type in ("STRING", "BYTES", "JSON"):
        return _numbers(pc.add(pc.binary_length(values), 2))
    if field.type == "GEOGRAPHY":
        # 16 bytes, and 24 for each vertex.
        return _numbers(pc.add(pc.multiply(pc.count_substring(values, ","), 24), 40))
    return _numbers(values.is_valid().cast(pa.int64())) * _FIXED_SIZES.get(field.type, 8)


def _numbers(values: pa.Array) -> Sizes:
    """NULL takes no space."""
    return np.asarray(values.fill_null(0), np.int64)
