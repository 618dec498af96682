"""A dataset's INFORMATION_SCHEMA.PARTITIONS and INFORMATION_SCHEMA.TABLES."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from sandbox.bigquery.errors import unsupported
from sandbox.bigquery.storage.schema import Field, Schema
from sandbox.bigquery.storage.table import WHOLE_TABLE, Table

MAX_TABLES = 1_000

_NAME = tuple(Field(name, "STRING") for name in ("table_catalog", "table_schema", "table_name"))
_PARTITIONS = (
    *_NAME,
    Field("partition_id", "STRING"),
    Field("total_rows", "INTEGER"),
    Field("total_logical_bytes", "INTEGER"),
    Field("total_billable_bytes", "INTEGER"),
    Field("last_modified_time", "TIMESTAMP"),
    Field("storage_tier", "STRING"),
)
_TABLES = (*_NAME, Field("table_type", "STRING"), Field("creation_time", "TIMESTAMP"))


def read_view(view: str, tables: list[Table]) -> tuple[Schema, pa.Table]:
    schema: Schema
    if view == "PARTITIONS":
        schema, rows = _PARTITIONS, [row for table in tables for row in _partitions(table)]
    elif view == "TABLES":
        schema, rows = _TABLES, [(*t.name, _table_type(t), t.created * 1000) for t in tables]
    else:
        raise unsupported(f"INFORMATION_SCHEMA.{view}")
    columns = {
        field.name: pa.array([row[index] for row in rows], field.arrow_type())
        for index, field in enumerate(schema)
    }
    return schema, pa.table(columns)


def _table_type(table: Table) -> str:
    if table.kind == "TABLE":
        return "CLONE" if "cloneDefinition" in table.properties else "BASE TABLE"
    return table.kind.replace("_", " ")


def _partitions(table: Table) -> Iterator[tuple[Any, ...]]:
    if table.kind not in ("TABLE", "SNAPSHOT"):
        return
    if table.partitioning is None and WHOLE_TABLE not in table.partitions:
        yield *table.name, None, 0, 0, 0, table.modified * 1000, "ACTIVE"
    for partition_id, (_, rows, size, modified) in table.partitions.items():
        yield *table.name, partition_id or None, rows, size, size, modified * 1000, "ACTIVE"
