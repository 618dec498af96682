"""A history as plain data: sources, entries and the steps that are applied to them.

Days are indexes from `FIRST_DAY`, so a saved history can be replayed on any date. A step whose
precondition is false does nothing, so every subsequence of a history is a valid history.
"""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from pydantic import TypeAdapter

# Day 3 is the first of a month. BigQuery accepts streamed rows for the last ten years only.
FIRST_DAY = date(datetime.now(UTC).year - 1, 1, 29)
DAY_COUNT = 7
NULL_DAY = -1

SourceKind = Literal["day", "month", "timestamp", "ingestion", "range", "none", "shards"]
KeyKind = Literal["default", "none", "region", "day", "utc-day", "tokyo-day", "month", "modulo"]
TermKind = Literal[
    "key", "from-day", "to-day", "timestamp", "number", "hour", "status", "unnest", "lookup",
    "clock",
]  # fmt: skip
ChangeKind = Literal[
    "insert", "update", "set-status", "delete", "move", "restore", "truncate", "recreate",
    "expire", "clear-expiration", "buffer", "flush", "flush-to-unpartitioned", "update-lookup",
    "add-column", "fill-column", "drop-column", "rename-column", "relax-column", "widen-column",
    "add-field",
]  # fmt: skip
Format = Literal["parquet", "avro", "iceberg"]
Transfer = Literal["extract", "stream"]
Strategy = Literal["unset", "UPSERT", "PROPAGATE_DELETES"]
Mode = Literal["FULL", "FULL_OVERWRITE", "METADATA_UPDATE"]
Catalog = Literal["hive", "glue"]
Flag = Literal["--force", "--archive-missing", "--allow-data-loss", "--start-over"]
Concurrency = Literal["single", "overlap", "shards"]
DamageKind = Literal["data-file", "metadata"]


@dataclass(frozen=True)
class SourceDefinition:
    name: str
    kind: SourceKind
    # A DATETIME column makes a Hive table in Parquet need a query.
    has_datetime: bool = False


@dataclass(frozen=True)
class Term:
    """One conjunct of `partition-filter`. `operand` is a day index, or selects a constant."""

    kind: TermKind
    operand: int = 0


@dataclass(frozen=True)
class Entry:
    name: str
    source: str
    is_view: bool = False
    key: KeyKind = "default"
    terms: tuple[Term, ...] = ()
    partition_limit: int | None = None
    excluded_columns: tuple[str, ...] = ()
    strategy: Strategy = "unset"
    mode: Mode = "FULL"
    format: Format = "parquet"
    transfer: Transfer = "extract"
    location_index: int = 0


@dataclass(frozen=True)
class Change:
    """A change to a source. It applies to the rows of `days`, or only to the first of them."""

    source: str
    kind: ChangeKind
    days: tuple[int, ...] = ()
    is_single_row: bool = False
    target_day: int = 0
    column: str = ""
    # The new status, the column's new name or its type, depending on `kind`.
    argument: str = ""


@dataclass(frozen=True)
class Reconfigure:
    """Replaces the entry that has the name of `entry`."""

    entry: Entry


@dataclass(frozen=True)
class Damage:
    """Deletes a data file of one partition, or all of `_bqferry/`."""

    entry_name: str
    damage: DamageKind
    partition_index: int = 0


@dataclass(frozen=True)
class Run:
    command: Literal["run", "housekeep"]
    flags: tuple[Flag, ...] = ()
    # If set, only the entries of this source take part.
    only_source: str | None = None
    from_day: int | None = None
    to_day: int | None = None
    concurrency: Concurrency = "single"
    has_grace_period: bool = True
    # SIGKILL is sent once this fraction of the tables has logged a publication.
    kill_fraction: float | None = None
    # Applied just before the BigQuery job with index `concurrent_job_index`.
    concurrent_changes: tuple[Change, ...] = ()
    concurrent_job_index: int = 0
    # The run sees an expiry time on these sources' oldest partitions, which passes after the run.
    expiring_sources: tuple[str, ...] = ()


Step = Change | Reconfigure | Damage | Run


@dataclass(frozen=True)
class History:
    seed: int
    catalog: Catalog
    sources: tuple[SourceDefinition, ...]
    entries: tuple[Entry, ...]
    steps: tuple[Step, ...]


_ADAPTER = TypeAdapter(History)


def format_history(history: History) -> str:
    """Returns JSON with one source, entry or step on each line."""
    members = []
    for name, value in _ADAPTER.dump_python(history, mode="json", exclude_defaults=True).items():
        text = json.dumps(value)
        if isinstance(value, list):
            text = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
        members.append(f' "{name}": {text}')
    return "{\n" + ",\n".join(members) + "\n}\n"


def parse_history(text: str) -> History:
    return _ADAPTER.validate_json(text, extra="forbid")


def get_date(day_index: int) -> date:
    return FIRST_DAY + timedelta(days=day_index)


def get_today() -> date:
    return datetime.now(UTC).date()
