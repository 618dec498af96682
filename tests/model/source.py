"""The model of a BigQuery source: an immutable value with its columns, rows and expiration."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta

from tests.model.history import NULL_DAY, SourceDefinition, SourceKind, get_date

Value = int | str | date | datetime | None
# Values by `Column.identity`, so a rename does not change a row.
Row = Mapping[str, Value]
# The non-NULL values of a row, in a form that can be hashed.
FrozenRow = frozenset[tuple[str, Value]]

# The pseudocolumn with a row's ingestion date or shard date.
PARTITION_DATE = "_partition_date"
REGIONS = ("ap", "eu", "us")
RANGE_INTERVAL = 10
NUMBERS_PER_DAY = 5


@dataclass(frozen=True)
class Column:
    """A column, or a field of a struct if `name` has a dot."""

    identity: str
    name: str
    type: str
    is_required: bool = False


def _define_columns(**types: str) -> tuple[Column, ...]:
    return tuple(Column(name, name, type_name) for name, type_name in types.items())


# Filters, keys and views use these columns, so no schema change drops or renames them.
FIXED_COLUMNS = (
    Column("id", "id", "INT64", is_required=True),
    *_define_columns(
        day="DATE", ts="TIMESTAMP", n="INT64", status="STRING", region="STRING", version="INT64"
    ),
)
_STRUCT_FIELDS = (Column("info.a", "info.a", "INT64"), Column("info.b", "info.b", "STRING"))


@dataclass(frozen=True)
class Source:
    name: str
    kind: SourceKind
    columns: tuple[Column, ...]
    rows: tuple[Row, ...] = ()
    deleted_rows: tuple[Row, ...] = ()
    buffered_ids: frozenset[Value] = frozenset()
    shard_dates: frozenset[date] = frozenset()
    # The contents of the lookup table that the `lookup` term reads.
    lookup_regions: tuple[str, ...] = REGIONS[:2]
    # The table's present setting expires the source partitions that start before this date.
    expiration_cutoff: date | None = None
    # The source partition whose expiry time passes after the current run.
    expiring_partition: date | None = None
    # Counts the changes, and gives the last one that wrote to each source partition.
    revision: int = 0
    partition_revisions: Mapping[date | None, int] = field(default_factory=dict)
    next_id: int = 1

    @property
    def partition_column(self) -> str | None:
        """The column by whose time the source is partitioned or sharded."""
        columns = {"day": "day", "month": "day", "timestamp": "ts"}
        return PARTITION_DATE if self.kind in ("ingestion", "shards") else columns.get(self.kind)

    def get_partition(self, row: Row) -> date | None:
        """Returns the first day of the time partition or shard that contains `row`."""
        value = row.get(self.partition_column or "")
        if not isinstance(value, date):
            return None
        return self.get_partition_start(value.date() if isinstance(value, datetime) else value)

    def get_partition_start(self, day: date) -> date:
        return day.replace(day=1) if self.kind == "month" else day

    def get_partition_end(self, start: date) -> date:
        return get_next_month(start) if self.kind == "month" else start + timedelta(days=1)

    def list_partitions(self, rows: Iterable[Row]) -> list[date]:
        return sorted({start for row in rows if (start := self.get_partition(row))})

    def is_expired(self, partition: date | None) -> bool:
        return bool(partition and self.expiration_cutoff and partition < self.expiration_cutoff)

    def find_column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)


def define_source(definition: SourceDefinition) -> Source:
    datetimes = _define_columns(created="DATETIME") if definition.has_datetime else ()
    mutable = _define_columns(email="STRING", price="INT64")
    columns = (*FIXED_COLUMNS, *_STRUCT_FIELDS, *datetimes, *mutable)
    return Source(definition.name, definition.kind, columns)


def get_next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)


def build_time_values(row_id: int, day_index: int) -> dict[str, Value]:
    """Returns the values that decide a row's partition under each kind of partitioning."""
    if day_index == NULL_DAY:
        return {"day": None, "ts": None, "n": None, PARTITION_DATE: get_date(0)}
    day = get_date(day_index)
    # 20:00 UTC is on the next day in Tokyo.
    timestamp = datetime.combine(day, time(20 if row_id % 2 else 3), UTC)
    number = day_index * NUMBERS_PER_DAY + row_id % NUMBERS_PER_DAY
    return {"day": day, "ts": timestamp, "n": number, PARTITION_DATE: day}


def build_row(source: Source, row_id: int, day_index: int) -> Row:
    generator = random.Random(row_id)
    return {
        **{c.identity: build_value(c, row_id, source.revision) for c in source.columns},
        **build_time_values(row_id, day_index),
        "id": row_id,
        "status": generator.choice(("open", "open", "closed")),
        "region": generator.choice((*REGIONS, *REGIONS, None)),
    }


def build_value(column: Column, row_id: int, revision: int) -> Value:
    """Returns a value that differs from those of other rows, columns and revisions."""
    if column.type == "STRING":
        return f"{column.identity}-{revision}-{row_id}"
    if column.type == "DATETIME":
        return datetime(2020, 1, 1) + timedelta(seconds=row_id, microseconds=revision)
    return (sum(column.identity.encode()) * 1000 + revision) * 1000 + row_id


def freeze_row(row: Row) -> FrozenRow:
    return frozenset((name, value) for name, value in row.items() if value is not None)
