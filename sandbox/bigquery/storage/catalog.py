"""Every project's datasets and tables, with each table's history."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from sandbox.bigquery.errors import BigQueryError, Json, duplicate, invalid, not_found
from sandbox.bigquery.storage.partitioning import TimePartitioning
from sandbox.bigquery.storage.table import Table, TableName, now_millis

CALLER = "sandbox@example.com"
TIME_TRAVEL_MICROS = 7 * 24 * 3600 * 1_000_000

_DEFAULT_ACCESS = [
    {"role": "WRITER", "specialGroup": "projectWriters"},
    {"role": "OWNER", "specialGroup": "projectOwners"},
    {"role": "OWNER", "userByEmail": CALLER},
    {"role": "READER", "specialGroup": "projectReaders"},
]


def now_micros() -> int:
    return time.time_ns() // 1000


def canonical_location(location: str) -> str:
    return location.upper() if location.upper() in ("US", "EU") else location.lower()


def check_labels(labels: Json | None) -> None:
    if len(labels or {}) > 64:
        raise invalid("A resource can have at most 64 labels.")
    for key, value in (labels or {}).items():
        if not re.fullmatch(r"[^\W\d_][\w-]{0,62}", key) or key != key.lower():
            raise invalid(f'Label key "{key}" has invalid characters or length.')
        if value and (not re.fullmatch(r"[\w-]{1,63}", value) or value != value.lower()):
            raise invalid(f'Label value "{value}" has invalid characters or length.')


@dataclass
class Dataset:
    project: str
    name: str
    location: str
    properties: Json
    created: int = field(default_factory=now_millis)
    modified: int = field(default_factory=now_millis)
    read_only: bool = False
    # For each table, its states and the microsecond at which each began.
    histories: dict[str, list[tuple[int, Table]]] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def __str__(self) -> str:
        return f"{self.project}:{self.name}"

    def find(self, table: str) -> Table | None:
        history = self.histories.get(table)
        if not history:
            return None
        current = history[-1][1]
        expiry = current.properties.get("expirationTime")
        return None if expiry and int(expiry) <= now_millis() else current

    def tables(self) -> list[Table]:
        return [table for name in sorted(self.histories) if (table := self.find(name))]

    def check_writable(self) -> None:
        if self.read_only:
            raise BigQueryError(
                "accessDenied",
                f"Access Denied: Dataset {self}: Permission to write denied on dataset {self} "
                "(or it may not exist).",
            )

    def create(self, table: Table, or_replace: bool = False) -> Table:
        """Store a table that starts a new history, under the dataset's default expirations."""
        if not re.fullmatch(r"[\w\- ]{1,1024}", table.name.table):
            raise invalid(f'Invalid table ID "{table.name.table}".')
        if not or_replace and self.find(table.name.table):
            raise duplicate(f"Table {table.name}")
        check_labels(table.properties.get("labels"))
        table = _without_expired_partitions(self._with_defaults(table))
        self.histories[table.name.table] = [(now_micros(), table)]
        return table

    def _with_defaults(self, table: Table) -> Table:
        partitioning = table.partitioning
        partition_lifetime = self.properties.get("defaultPartitionExpirationMs")
        if partition_lifetime and isinstance(partitioning, TimePartitioning):
            lifetime = partitioning.expiration_ms or int(partition_lifetime)
            return replace(table, partitioning=replace(partitioning, expiration_ms=lifetime))
        if table_lifetime := self.properties.get("defaultTableExpirationMs"):
            expiry = {"expirationTime": str(table.created + int(table_lifetime))}
            return replace(table, properties=expiry | table.properties)
        return table

    def update(self, table: Table) -> Table:
        table = _without_expired_partitions(table)
        self.histories[table.name.table].append((now_micros(), table))
        return table

    def drop(self, table: str) -> None:
        del self.histories[table]


def _without_expired_partitions(table: Table) -> Table:
    partitioning = table.partitioning
    if not isinstance(partitioning, TimePartitioning) or not partitioning.expiration_ms:
        return table
    cutoff = datetime.now(UTC) - timedelta(milliseconds=partitioning.expiration_ms)
    oldest = partitioning.id_at(cutoff)
    expired = [key for key in table.partitions if key.isdigit() and key < oldest]
    return table.with_rows(table.rows_outside(expired)) if expired else table


class Catalog:
    def __init__(self) -> None:
        self._datasets: dict[tuple[str, str], Dataset] = {}

    def find_dataset(self, project: str, name: str) -> Dataset | None:
        return self._datasets.get((project, name))

    def dataset(self, project: str, name: str, location: str | None = None) -> Dataset:
        """A job passes its `location`, and sees nothing that lies elsewhere."""
        found = self.find_dataset(project, name)
        if found is None or location not in (None, found.location):
            where = f" was not found in location {location}" if location else ""
            raise not_found(f"Dataset {project}:{name}{where}")
        return found

    def datasets(self, project: str) -> list[Dataset]:
        return [self._datasets[key] for key in sorted(self._datasets) if key[0] == project]

    def create_dataset(self, project: str, name: str, location: str, properties: Json) -> Dataset:
        if not re.fullmatch(r"\w{1,1024}", name, re.ASCII):
            raise invalid(
                f'Invalid dataset ID "{name}". Dataset IDs must be alphanumeric (plus '
                "underscores) and must be at most 1024 characters long."
            )
        check_dataset_properties(properties)
        properties = {"access": _DEFAULT_ACCESS} | properties
        dataset = Dataset(project, name, canonical_location(location), properties)
        if self._datasets.setdefault((project, name), dataset) is not dataset:
            raise duplicate(f"Dataset {dataset}")
        return dataset

    def drop_dataset(self, dataset: Dataset, with_contents: bool) -> None:
        dataset.check_writable()
        if not with_contents and dataset.tables():
            raise BigQueryError("resourceInUse", f"Dataset {dataset} is still in use")
        del self._datasets[dataset.project, dataset.name]

    def table(self, name: TableName, location: str | None = None) -> Table:
        found = self.dataset(name.project, name.dataset, location).find(name.table)
        if found is None:
            where = f" was not found in location {location}" if location else ""
            raise not_found(f"Table {name}{where}")
        return found

    def table_at(self, name: TableName, micros: int, location: str | None = None) -> Table:
        current = self.table(name, location)
        if current.kind not in ("TABLE", "SNAPSHOT"):
            raise invalid(f"Time travel is not supported for {name}, which is a {current.kind}.")
        if not now_micros() - TIME_TRAVEL_MICROS <= micros <= now_micros():
            raise invalid(
                f"Invalid snapshot time {micros // 1000} for table {name}. It cannot be in the "
                "future, or before the time travel window."
            )
        history = self.dataset(name.project, name.dataset).histories[name.table]
        past = next((state for began, state in reversed(history) if began <= micros), None)
        if past is None:
            raise invalid(
                f"Invalid snapshot time {micros // 1000} for table {name}. "
                f"Cannot read before {current.created}"
            )
        return replace(past, policies=current.policies)

    @contextmanager
    def writing(self, name: TableName, location: str | None = None) -> Iterator[Dataset]:
        """Writers to one dataset take turns. Readers never wait."""
        dataset = self.dataset(name.project, name.dataset, location)
        dataset.check_writable()
        with dataset.lock:
            yield dataset


def check_dataset_properties(properties: Json) -> None:
    check_labels(properties.get("labels"))
    if int(properties.get("defaultTableExpirationMs") or 3_600_000) < 3_600_000:
        raise invalid("Default table expiration must be at least 3600000 milliseconds.")
    if int(properties.get("maxTimeTravelHours") or 48) not in range(48, 169, 24):
        raise invalid("The time travel window must be a multiple of 24 from 48 to 168 hours.")
