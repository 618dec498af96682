"""One state of a table. States never change, so jobs and time travel read them without locks."""

import dataclasses
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sandbox.bigquery.errors import BigQueryError, Json, invalid
from sandbox.bigquery.storage import sizes, values
from sandbox.bigquery.storage.partitioning import (
    MAX_PARTITIONS_PER_JOB,
    MAX_PARTITIONS_PER_TABLE,
    NULL_PARTITION,
    PARTITION_TIME,
    STREAMING,
    UNPARTITIONED,
    Partitioning,
    TimePartitioning,
    partition_field,
)
from sandbox.bigquery.storage.schema import Field, Schema, check_clustering, check_schema

# The hidden column with each row's partition id. No real column may have this prefix.
PARTITION_ID = "_PARTITION_ID"
WHOLE_TABLE = ""  # the only partition of an unpartitioned table


def now_millis() -> int:
    return time.time_ns() // 1_000_000


class TableName(NamedTuple):
    project: str
    dataset: str
    table: str

    @classmethod
    def from_json(cls, reference: Json) -> "TableName":
        return cls(reference["projectId"], reference["datasetId"], reference["tableId"])

    def to_json(self) -> Json:
        return {"projectId": self.project, "datasetId": self.dataset, "tableId": self.table}

    def split_decorator(self) -> tuple["TableName", str | None]:
        table, dollar, partition = self.table.partition("$")
        return self._replace(table=table), partition if dollar else None

    def __str__(self) -> str:
        return f"{self.project}:{self.dataset}.{self.table}"


class Partition(NamedTuple):
    offset: int
    rows: int
    logical_bytes: int
    modified: int


class RowPolicy(NamedTuple):
    predicate: str
    has_grantees: bool
    created: int


@dataclass(frozen=True, eq=False)
class Table:
    name: TableName
    schema: Schema
    kind: str = "TABLE"
    partitioning: Partitioning | None = None
    # Parts of the REST resource that are kept as given: description, view, labels and so on.
    properties: Json = dataclasses.field(default_factory=dict)
    policies: dict[str, RowPolicy] = dataclasses.field(default_factory=dict)
    created: int = dataclasses.field(default_factory=now_millis)
    modified: int = 0
    # Sorted by partition id, so that a partition is a slice.
    rows: pa.Table = None
    partitions: dict[str, Partition] = dataclasses.field(default_factory=dict)
    # The streaming buffer counts in neither total.
    total_rows: int = 0
    total_bytes: int = 0

    def emptied(self) -> "Table":
        """A checked table with this definition and no rows."""
        check_schema(self.schema)
        check_clustering(self.clustering, self.schema)
        if self.partitioning:
            partition_field(self.partitioning, self.schema)
        elif self.properties.get("requirePartitionFilter"):
            raise invalid("Cannot require a partition filter on a table that is not partitioned.")
        rows = values.rows_from_records([], (*self.stored_schema, Field(PARTITION_ID, "STRING")))
        empty = replace(self, rows=rows, partitions={}, total_rows=0, total_bytes=0)
        return replace(empty, modified=self.modified or self.created)

    @property
    def by_ingestion_time(self) -> bool:
        return self.partitioning is not None and self.partitioning.column == PARTITION_TIME.name

    @property
    def clustering(self) -> list[str]:
        return list((self.properties.get("clustering") or {}).get("fields") or ())

    @property
    def layout(self) -> str:
        """The partitioning and clustering that a job must agree with, as errors spell them."""
        parts = [str(self.partitioning)] if self.partitioning else []
        if self.clustering:
            parts.append(f"clustering({','.join(self.clustering)})")
        return " ".join(parts) or "none"

    @property
    def stored_schema(self) -> Schema:
        return (*self.schema, PARTITION_TIME) if self.by_ingestion_time else self.schema

    @property
    def view_query(self) -> str | None:
        definition = self.properties.get("view") or self.properties.get("materializedView")
        return definition["query"] if definition else None

    def touched(self) -> "Table":
        return replace(self, modified=max(now_millis(), self.modified + 1))

    def with_times(self, created: int, modified: int, partition_times: dict[str, int]) -> "Table":
        """Replace the metadata times, in epoch milliseconds. Unlisted partitions keep theirs."""
        if unknown_ids := sorted(partition_times.keys() - self.partitions.keys()):
            raise invalid(f"Table {self.name} has no partitions with the ids {unknown_ids}")
        partitions = {
            key: partition._replace(modified=partition_times.get(key, partition.modified))
            for key, partition in self.partitions.items()
        }
        return replace(self, created=created, modified=modified, partitions=partitions)

    def check_decorator(self, partition_id: str) -> None:
        if self.partitioning is None:
            raise invalid(
                f"Cannot read partition information from a table that is not "
                f"partitioned: {self.name}${partition_id}"
            )
        try:
            if partition_id not in (NULL_PARTITION, UNPARTITIONED):
                self.partitioning.start(partition_id)
        except ValueError as error:
            message = f'Invalid partition key "{partition_id}" for table {self.name}'
            raise invalid(message) from error

    def settled_rows(self, partition_id: str | None = None) -> pa.Table:
        """One partition or all of them, without the streaming buffer."""
        if partition_id is None:
            return self.rows_outside([STREAMING]) if STREAMING in self.partitions else self.rows
        self.check_decorator(partition_id)
        partition = self.partitions.get(partition_id, Partition(0, 0, 0, 0))
        return self.rows.slice(partition.offset, partition.rows)

    def rows_in(self, partition_ids: Collection[str]) -> pa.Table:
        return self.rows.filter(self._is_in(partition_ids))

    def rows_outside(self, partition_ids: Collection[str]) -> pa.Table:
        return self.rows.filter(pc.invert(self._is_in(partition_ids)))

    def _is_in(self, partition_ids: Collection[str]) -> pa.ChunkedArray:
        return pc.is_in(self.rows[PARTITION_ID], pa.array(list(partition_ids), pa.string()))

    def placed(self, rows: pa.Table, decorator: str | None = None) -> pa.Table:
        """New rows with their hidden columns filled in."""
        if decorator is not None:
            self.check_decorator(decorator)
        if self.by_ingestion_time and PARTITION_TIME.name not in rows.column_names:
            arrival = pa.scalar(self._arrival(decorator), PARTITION_TIME.arrow_type())
            rows = rows.append_column(PARTITION_TIME.name, pa.repeat(arrival, len(rows)))
        rows = rows.select([field.name for field in self.stored_schema])
        if self.partitioning is None:
            return in_partition(rows, WHOLE_TABLE)
        column = partition_field(self.partitioning, self.schema).name
        ids = self.partitioning.ids(rows[column].combine_chunks())
        if decorator is not None and set(ids.unique().to_pylist()) - {decorator}:
            raise invalid(
                f"Some rows belong to different partitions rather than destination partition "
                f"{decorator}"
            )
        return rows.append_column(PARTITION_ID, ids)

    def _arrival(self, decorator: str | None) -> datetime:
        assert isinstance(self.partitioning, TimePartitioning)
        return self.partitioning.start(decorator or self.partitioning.id_at(datetime.now(UTC)))

    def with_rows(
        self,
        kept: pa.Table,
        added: pa.Table | None = None,
        also_changed: Collection[str] = (),
        by: str = "query",
    ) -> "Table":
        """The next state. Losing rows alone does not advance a partition's time."""
        changed = set(also_changed)
        if added is not None:
            changed |= set(added[PARTITION_ID].unique().to_pylist())
            kept = pa.concat_tables([kept, added])
        if by != "copy":
            check_partition_count(len(changed))
        return self._indexed(kept, changed)

    def buffered(self, added: pa.Table) -> "Table":
        """With more rows in the streaming buffer. Nothing is copied, as this happens so often."""
        later = {key: p for key, p in self.partitions.items() if key > STREAMING}
        end = len(self.rows) - sum(partition.rows for partition in later.values())
        rows = [self.rows.slice(0, end), in_partition(added, STREAMING), self.rows.slice(end)]
        old = self.partitions.get(STREAMING, Partition(end, 0, 0, now_millis()))
        size = old.logical_bytes + int(sizes.row_sizes(added, self.schema).sum())
        partitions = self.partitions | {
            STREAMING: old._replace(rows=old.rows + len(added), logical_bytes=size),
            **{key: p._replace(offset=p.offset + len(added)) for key, p in later.items()},
        }
        filled = pa.concat_tables(part for part in rows if len(part))
        return replace(self, rows=filled, partitions=dict(sorted(partitions.items())))

    def _indexed(self, rows: pa.Table, changed: set[str]) -> "Table":
        rows = rows.sort_by(PARTITION_ID).combine_chunks()
        stamp = self.touched().modified
        total = sizes.running_total(sizes.row_sizes(rows, self.schema)).tolist()
        partitions, offset = {}, 0
        for run in pc.value_counts(rows[PARTITION_ID]).to_pylist():
            partition_id, count = run["values"], run["counts"]
            size = total[offset + count] - total[offset]
            old = None if partition_id in changed else self.partitions.get(partition_id)
            if old and old.rows == count:
                size = old.logical_bytes  # a dropped column keeps its space until a rewrite
            partitions[partition_id] = Partition(
                offset, count, size, old.modified if old else stamp
            )
            offset += count
        settled = [partition for key, partition in partitions.items() if key != STREAMING]
        if len(settled) > MAX_PARTITIONS_PER_TABLE:
            raise BigQueryError(
                "resourcesExceeded",
                f"Table {self.name} will have {len(settled)} partitions when the job finishes, "
                f"exceeding limit {MAX_PARTITIONS_PER_TABLE}.",
            )
        return replace(
            self,
            rows=rows,
            partitions=partitions,
            modified=stamp,
            total_rows=sum(partition.rows for partition in settled),
            total_bytes=sum(partition.logical_bytes for partition in settled),
        )

    def with_schema(self, schema: Schema) -> "Table":
        """Match columns by name. Every partition keeps its time and its bytes."""
        changed = replace(self.touched(), schema=schema)
        changed.emptied()
        stored = changed.stored_schema
        rows = values.widen(self.rows, self.stored_schema, stored) if stored else self.rows
        ids = self.rows[PARTITION_ID]
        return replace(changed, rows=rows.append_column(PARTITION_ID, ids) if stored else rows)

    def flushed(self, to_partitions: bool) -> "Table":
        """Empty the streaming buffer. Placing also takes up rows that were left unplaced."""
        if not to_partitions and self.partitioning:
            moved = in_partition(self.rows_in([STREAMING]), UNPARTITIONED)
            return self.with_rows(self.rows_outside([STREAMING]), moved)
        placed = self.placed(self.rows)
        moves = pc.not_equal(placed[PARTITION_ID], self.rows[PARTITION_ID])
        return self.with_rows(self.rows.filter(pc.invert(moves)), placed.filter(moves))


def check_partition_count(changed: int) -> None:
    if changed > MAX_PARTITIONS_PER_JOB:
        raise BigQueryError(
            "resourcesExceeded",
            f"Too many partitions produced by query, allowed {MAX_PARTITIONS_PER_JOB}, "
            f"query produces at least {changed} partitions",
        )


def in_partition(rows: pa.Table, partition_id: str) -> pa.Table:
    if PARTITION_ID in rows.column_names:
        rows = rows.drop_columns(PARTITION_ID)
    return rows.append_column(PARTITION_ID, pa.repeat(partition_id, len(rows)))
