"""Parquet in the layout of BigQuery's own exports."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sandbox.bigquery.errors import invalid
from sandbox.bigquery.storage.scalars import EXACT, to_decimal
from sandbox.bigquery.storage.schema import Field, Schema

CODECS = ("NONE", "SNAPPY", "GZIP", "ZSTD")

_CONVERTED_IN_PYTHON = ("RECORD", "BIGNUMERIC", "GEOGRAPHY")


def check_schema(schema: Schema) -> None:
    for column in schema:
        for field in column.walk():
            if field.type in ("JSON", "INTERVAL", "RANGE"):
                raise invalid(f"Type {field.type} is not currently supported for parquet exports.")


def encode(rows: pa.Table, schema: Schema, codec: str, wkb: Callable[[str], bytes]) -> bytes:
    layout = pa.schema([_arrow_field(field) for field in schema])
    columns = [_column(rows[field.name], field, wkb) for field in schema]
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        layout,
        version="1.0",
        compression=codec,
        store_schema=False,
        write_time_adjusted_to_utc=True,
    ) as writer:
        writer.write_table(pa.Table.from_arrays(columns, schema=layout))
        if shapes := [f.name for f in schema if f.type == "GEOGRAPHY" and not f.repeated]:
            described = {"encoding": "WKB", "edges": "spherical", "geometry_types": []}
            geo = {
                "version": "1.0.0",
                "primary_column": shapes[0],
                "columns": dict.fromkeys(shapes, described),
            }
            writer.add_key_value_metadata({"geo": json.dumps(geo)})
    return bytes(sink.getvalue())


def _arrow_field(field: Field, raw: bool = False) -> pa.Field:
    """With `raw`, a BIGNUMERIC is its 32 bytes: pyarrow refuses the 77th digit in a decimal."""
    kind = field.arrow_type()
    if field.repeated:
        kind = pa.list_(_arrow_field(field.element, raw).with_name("element"))
    elif field.type == "RECORD":
        kind = pa.struct([_arrow_field(child, raw) for child in field.fields])
    elif field.type == "BIGNUMERIC":
        kind = pa.binary(32) if raw else pa.decimal256(field.precision or 76, _scale(field))
    elif field.precision is not None:
        kind = pa.decimal128(field.precision, field.scale or 0)
    elif field.type == "TIMESTAMP":
        kind = pa.timestamp("us")
    elif field.type == "GEOGRAPHY":
        kind = pa.binary()
    return pa.field(field.name, kind, nullable=field.mode == "NULLABLE")


def _scale(field: Field) -> int:
    return 38 if field.precision is None else field.scale or 0


def _column(column: pa.ChunkedArray, field: Field, wkb: Callable[[str], bytes]) -> Any:
    kind = _arrow_field(field).type
    if field.type not in _CONVERTED_IN_PYTHON:
        return column.cast(kind)
    converted = [_value(value, field, wkb) for value in column.to_pylist()]
    raw = pa.array(converted, _arrow_field(field, raw=True).type)
    return raw if raw.type == kind else raw.view(kind)


def _value(value: Any, field: Field, wkb: Callable[[str], bytes]) -> Any:
    if value is None:
        return None
    if field.repeated:
        return [_value(item, field.element, wkb) for item in value]
    if field.type == "RECORD":
        return {child.name: _value(value[child.name], child, wkb) for child in field.fields}
    if field.type == "BIGNUMERIC":
        unscaled = int(to_decimal(value).scaleb(_scale(field), EXACT))
        return unscaled.to_bytes(32, "little", signed=True)
    return wkb(value) if field.type == "GEOGRAPHY" else value
