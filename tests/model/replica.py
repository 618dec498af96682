"""What a reader sees in a replica, as plain data."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from tests.model.source import Column, FrozenRow, Row, Value, freeze_row

# A multiset of rows, with values by column name. The fields of a struct have dotted names.
Rows = Counter[FrozenRow]

# The declared types of the columns whose type a history can change.
REPLICA_TYPES = {"INT64": "bigint", "NUMERIC": "decimal(38,9)", "STRING": "string"}


@dataclass(frozen=True)
class Partition:
    rows: Rows = field(default_factory=Counter)
    # The object keys of the data files that contain rows.
    files: tuple[str, ...] = ()
    # The columns in the files, declared or not, and those of them that have a non-NULL value.
    file_columns: frozenset[str] = frozenset()
    populated_columns: frozenset[str] = frozenset()
    # Whether an Iceberg manifest lists a file that does not exist.
    has_missing_file: bool = False


@dataclass(frozen=True)
class Replica:
    exists: bool = False
    column_types: Mapping[str, str] = field(default_factory=dict)
    partitions: Mapping[Value, Partition] = field(default_factory=dict)


def project_source_rows(rows: Iterable[Row], columns: Collection[Column]) -> Rows:
    return Counter(freeze_row({c.name: row.get(c.identity) for c in columns}) for row in rows)


def project_rows(rows: Rows, names: Collection[str]) -> Rows:
    return Counter(frozenset(item for item in row if item[0] in names) for row in rows.elements())


def format_rows(rows: Rows) -> str:
    return f"ids {sorted(str(dict(row).get('id')) for row in rows.elements())}".replace("'", "")


def format_difference(expected: Rows, actual: Rows) -> str:
    """Names the ids if they differ, and otherwise the values of the first row that differs."""
    if format_rows(expected) != format_rows(actual) or expected == actual:
        return format_rows(expected)
    expected_row = next(iter(expected - actual))
    row_id = dict(expected_row).get("id")
    actual_row = next(row for row in actual - expected if dict(row).get("id") == row_id)
    missing, unexpected = dict(expected_row - actual_row), dict(actual_row - expected_row)
    return f"id {row_id} with {missing} instead of {unexpected}"
