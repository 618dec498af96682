"""Partition keys: the `partition-by` text of each kind, and its value for a source row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Literal

from tests.model.history import Entry, SourceKind
from tests.model.source import PARTITION_DATE, RANGE_INTERVAL, Row, Value, get_next_month

# The key value of the only partition of an unpartitioned replica.
WHOLE_TABLE = "(table)"
_TOKYO_OFFSET = timedelta(hours=9)


@dataclass(frozen=True)
class Key:
    name: str
    input_column: str
    unit: Literal["day", "month", "integer", "string"]
    transform: Callable[[Any], Value] = lambda value: value
    # Returns the lowest and highest input of a partition. Set for period and range keys only.
    get_bounds: Callable[[Any], tuple[Value, Value]] | None = None
    # None for the source's own partitioning, which needs no `partition-by`.
    sql: str | None = None

    @property
    def is_column(self) -> bool:
        return self.name == self.input_column

    @property
    def is_time(self) -> bool:
        return self.unit in ("day", "month")

    def get_value(self, row: Row) -> Value:
        value = row.get(self.input_column)
        return None if value is None else self.transform(value)

    def parse_value(self, text: str) -> Value:
        if self.is_time:
            return date.fromisoformat(f"{text}-01"[:10])
        return int(text) if self.unit == "integer" else text


def _get_day_bounds(day: date) -> tuple[Value, Value]:
    return datetime.combine(day, time.min, UTC), datetime.combine(day, time.max, UTC)


def _get_month_bounds(start: date) -> tuple[Value, Value]:
    return start, get_next_month(start) - timedelta(days=1)


_DAY = Key("day", "day", "day")
_MONTH = Key("day_month", "day", "month", lambda day: day.replace(day=1), _get_month_bounds)
_UTC_DAY = Key("ts_day", "ts", "day", datetime.date, _get_day_bounds)

_DEFAULT_KEYS = {
    "day": _DAY,
    "month": _MONTH,
    "timestamp": _UTC_DAY,
    "ingestion": Key("partition_day", PARTITION_DATE, "day"),
    "shards": Key("shard_day", PARTITION_DATE, "day"),
    "range": Key(
        "n_range",
        "n",
        "integer",
        lambda number: number - number % RANGE_INTERVAL,
        lambda start: (start, start + RANGE_INTERVAL - 1),
    ),
}
_EXPLICIT_KEYS = {
    "region": Key("region", "region", "string", sql="region"),
    "day": replace(_DAY, sql="day"),
    "utc-day": replace(_UTC_DAY, name="utc_day", sql="DATE(ts) AS utc_day"),
    "month": replace(_MONTH, name="month_start", sql="DATE_TRUNC(day, MONTH) AS month_start"),
    "tokyo-day": Key(
        "tokyo_day",
        "ts",
        "day",
        lambda timestamp: (timestamp + _TOKYO_OFFSET).date(),
        sql="DATE(ts, 'Asia/Tokyo') AS tokyo_day",
    ),
    "modulo": Key("bucket", "id", "integer", lambda id_: id_ % 3, sql="MOD(id, 3) AS bucket"),
}


def get_key(entry: Entry, source_kind: SourceKind) -> Key | None:
    """Returns None for an unpartitioned replica."""
    if entry.key == "default":
        return None if entry.is_view else _DEFAULT_KEYS.get(source_kind)
    return _EXPLICIT_KEYS.get(entry.key)
