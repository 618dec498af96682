"""Avro in the layout of BigQuery's own exports."""

import io
import json
import os
import re
import zlib
from typing import Any

import fastavro
import pyarrow as pa

from sandbox.bigquery.errors import Json, invalid
from sandbox.bigquery.storage import spelling
from sandbox.bigquery.storage.scalars import EXACT, to_decimal
from sandbox.bigquery.storage.schema import Field, Schema

CODECS = ("NONE", "DEFLATE", "SNAPPY")

_TYPES: Json = {
    "INTEGER": "long",
    "FLOAT": "double",
    "BOOLEAN": "boolean",
    "BYTES": "bytes",
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-micros"},
    "JSON": {"type": "string", "sqlType": "JSON"},
    "GEOGRAPHY": {"type": "string", "sqlType": "GEOGRAPHY"},
}
_LOGICAL_TYPES: Json = {
    "DATE": {"type": "int", "logicalType": "date"},
    "TIME": {"type": "long", "logicalType": "time-micros"},
    "DATETIME": {"type": "string", "logicalType": "datetime"},
}
_FULL_WIDTHS = {"NUMERIC": (38, 9), "BIGNUMERIC": (77, 38)}


def check_schema(schema: Schema) -> None:
    for column in schema:
        for field in column.walk():
            if field.type in ("INTERVAL", "RANGE"):
                raise invalid(f"Type {field.type} is not currently supported for Avro exports.")
            if not re.fullmatch(r"[A-Za-z_]\w*", field.name, re.ASCII):
                raise invalid(f"Illegal character in Avro field name: {field.name}")


def encode(rows: pa.Table, schema: Schema, codec: str, logical: bool) -> bytes:
    layout = {"type": "record", "name": "Root", "fields": _fields(schema, "root", logical)}
    parsed, block = fastavro.parse_schema(layout), io.BytesIO()
    for row in rows.to_pylist():
        fastavro.schemaless_writer(block, parsed, _record(row, schema, logical))
    # The container is framed here: fastavro's needs another package for Snappy.
    metadata = {
        "avro.codec": codec.lower().replace("none", "null"),
        "avro.schema": json.dumps(layout),
    }
    marker = os.urandom(16)
    file = b"Obj\x01" + _datum({"type": "map", "values": "string"}, metadata) + marker
    if len(rows):
        file += (
            _datum("long", len(rows)) + _datum("bytes", _compress(block.getvalue(), codec)) + marker
        )
    return file


def _datum(kind: Any, value: Any) -> bytes:
    sink = io.BytesIO()
    fastavro.schemaless_writer(sink, kind, value)
    return sink.getvalue()


def _compress(block: bytes, codec: str) -> bytes:
    if codec == "SNAPPY":
        return bytes(pa.compress(block, "snappy")) + zlib.crc32(block).to_bytes(4)
    return zlib.compress(block, wbits=-15) if codec == "DEFLATE" else block


def _fields(schema: Schema, namespace: str, logical: bool) -> list[Json]:
    return [{"name": field.name, "type": _type(field, namespace, logical)} for field in schema]


def _type(field: Field, namespace: str, logical: bool) -> Any:
    if field.repeated:
        return {"type": "array", "items": _type(field.element, namespace, logical)}
    if field.mode == "NULLABLE":
        return ["null", _type(field.element, namespace, logical)]
    if field.type == "RECORD":
        return {
            "type": "record",
            "namespace": namespace,
            "name": field.name[0].upper() + field.name[1:],
            "fields": _fields(field.fields, f"{namespace}.{field.name}", logical),
        }
    if field.type in _FULL_WIDTHS:
        precision, scale = _width(field)
        return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}
    return (_TYPES | _LOGICAL_TYPES if logical else _TYPES).get(field.type, "string")


def _width(field: Field) -> tuple[int, int]:
    return (field.precision, field.scale or 0) if field.precision else _FULL_WIDTHS[field.type]


def _record(row: Json, schema: Schema, logical: bool) -> Json:
    return {field.name: _value(row[field.name], field, logical) for field in schema}


def _value(value: Any, field: Field, logical: bool) -> Any:
    if value is None:
        return None
    if field.repeated:
        return [_value(item, field.element, logical) for item in value]
    if field.type == "RECORD":
        return _record(value, field.fields, logical)
    if field.type in _FULL_WIDTHS:
        unscaled = int(to_decimal(value).scaleb(_width(field)[1], EXACT))
        return unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)
    if field.type == "TIMESTAMP":
        return spelling.unix_micros(value)
    if field.type == "DATETIME" or (field.type in _LOGICAL_TYPES and not logical):
        return value.isoformat()
    return value
