"""The GoogleSQL statements and API requests that write a source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from tests.model.source import (
    FIXED_COLUMNS,
    PARTITION_DATE,
    RANGE_INTERVAL,
    Column,
    Row,
    Source,
    Value,
)

DATASET = "src"

_PARTITION_CLAUSES = {
    "day": "PARTITION BY day",
    "month": "PARTITION BY DATE_TRUNC(day, MONTH)",
    "timestamp": "PARTITION BY DATE(ts)",
    "ingestion": "PARTITION BY _PARTITIONDATE",
    # The last day's rows are out of range, and so in __UNPARTITIONED__.
    "range": f"PARTITION BY RANGE_BUCKET(n, GENERATE_ARRAY(0, 30, {RANGE_INTERVAL}))",
}


@dataclass(frozen=True)
class StreamRows:
    table: str
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class FlushBuffer:
    table: str
    destination: str


@dataclass(frozen=True)
class AddField:
    table: str
    column: Column


# A string is one SQL statement.
Operation = str | StreamRows | FlushBuffer | AddField


def format_literal(value: Value) -> str:
    if isinstance(value, datetime):
        return f"{'TIMESTAMP' if value.tzinfo else 'DATETIME'} '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    return "NULL" if value is None else repr(value)


def get_shard_name(source: Source, day: date) -> str:
    return f"{source.name}_{day:%Y%m%d}"


def get_view_name(source_name: str) -> str:
    return f"view_of_{source_name}"


def get_lookup_name(source: Source) -> str:
    return f"{DATASET}.regions_of_{source.name}"


def list_tables(source: Source) -> list[str]:
    if source.kind == "shards":
        return [get_shard_name(source, day) for day in sorted(source.shard_dates)]
    return [source.name]


def group_by_table(source: Source, rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        shard_date = source.get_partition(row) if source.kind == "shards" else None
        table = get_shard_name(source, shard_date) if shard_date else source.name
        groups.setdefault(table, []).append(row)
    return groups


def _group_fields(source: Source) -> dict[str, list[Column]]:
    """Returns each top-level name with its column, or with the fields of its struct."""
    groups: dict[str, list[Column]] = {}
    for column in source.columns:
        groups.setdefault(column.name.partition(".")[0], []).append(column)
    return groups


def build_create_table(source: Source, table: str) -> str:
    definitions = []
    for name, columns in _group_fields(source).items():
        if columns[0].name == name:
            definitions.append(f"{name} {columns[0].type}" + " NOT NULL" * columns[0].is_required)
        else:
            fields = ", ".join(f"{c.name.partition('.')[2]} {c.type}" for c in columns)
            definitions.append(f"{name} STRUCT<{fields}>")
    clause = _PARTITION_CLAUSES.get(source.kind, "")
    return f"CREATE TABLE {DATASET}.{table} ({', '.join(definitions)}) {clause}"


def build_create_lookup(source: Source) -> str:
    regions = list(source.lookup_regions)
    query = f"SELECT region FROM UNNEST({regions}) AS region"
    return f"CREATE OR REPLACE TABLE {get_lookup_name(source)} AS {query}"


def build_setup(source: Source) -> list[Operation]:
    operations: list[Operation] = [build_create_lookup(source)]
    if source.kind != "shards":
        names = ", ".join(column.name for column in FIXED_COLUMNS)
        query = f"SELECT {names} FROM {DATASET}.{source.name}"
        operations.append(build_create_table(source, source.name))
        operations.append(f"CREATE VIEW {DATASET}.{get_view_name(source.name)} AS {query}")
    return operations


def format_partition_time(row: Row) -> str:
    return f"TIMESTAMP '{row[PARTITION_DATE]}'"


def build_insert(source: Source, table: str, rows: Sequence[Row]) -> str:
    groups = _group_fields(source)
    has_partition_time = source.kind == "ingestion"

    def format_value(row: Row, column: Column) -> str:
        value = row.get(column.identity)
        return f"CAST(NULL AS {column.type})" if value is None else format_literal(value)

    def format_row(row: Row) -> str:
        values = [format_partition_time(row)] if has_partition_time else []
        for name, columns in groups.items():
            text = ", ".join(format_value(row, column) for column in columns)
            values.append(text if columns[0].name == name else f"STRUCT({text})")
        return f"({', '.join(values)})"

    names = ", ".join(["_PARTITIONTIME"] * has_partition_time + list(groups))
    return f"INSERT {DATASET}.{table} ({names}) VALUES {', '.join(map(format_row, rows))}"


def build_stream_rows(source: Source, table: str, rows: Sequence[Row]) -> StreamRows:
    records = []
    for row in rows:
        record: dict[str, Any] = {}
        for column in source.columns:
            if (value := row.get(column.identity)) is not None:
                struct, _, name = column.name.rpartition(".")
                (record.setdefault(struct, {}) if struct else record)[name] = str(value)
        records.append(record)
    return StreamRows(table, records)


def format_id_condition(rows: Iterable[Row]) -> str:
    return f"id IN ({', '.join(str(row['id']) for row in rows)})"


def build_update(table: str, rows: Sequence[Row], columns: Sequence[Column]) -> str:
    """Returns the UPDATE that gives `columns` the values that they have in `rows`."""

    def format_case(row: Row, identity: str) -> str:
        is_time = identity == PARTITION_DATE
        value = format_partition_time(row) if is_time else format_literal(row[identity])
        return f"WHEN {row['id']} THEN {value}"

    assignments = ", ".join(
        f"{column.name} = CASE id {' '.join(format_case(row, column.identity) for row in rows)} END"
        for column in columns
    )
    return f"UPDATE {DATASET}.{table} SET {assignments} WHERE {format_id_condition(rows)}"


def build_set_option(table: str, option: str, value: object) -> str:
    return f"ALTER TABLE {DATASET}.{table} SET OPTIONS ({option} = {value})"
