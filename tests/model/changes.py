"""Applies a change to the model of a source, and lists the operations that do so in BigQuery."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from typing import Any, assert_never

from tests.model import statements
from tests.model.history import NULL_DAY, Change, get_date, get_today
from tests.model.source import (
    PARTITION_DATE,
    REGIONS,
    Column,
    Row,
    Source,
    build_row,
    build_time_values,
    build_value,
)
from tests.model.statements import DATASET, Operation

_ROWS_PER_DAY = 2
_EXPIRATION_OPTION = "partition_expiration_days"


def apply_change(source: Source, change: Change) -> tuple[Source, list[Operation]]:
    editor = _Editor(source)
    editor.apply(change)
    return editor.source, editor.operations


def schedule_expiry(source: Source, expiry_time: datetime) -> tuple[Source, list[Operation]]:
    """Sets the expiration so that the oldest partition or shard expires at `expiry_time`."""
    editor = _Editor(source)
    editor.flush_buffer()
    partitions = source.list_partitions(editor.source.rows)
    if len(partitions) < 2:
        return source, []
    oldest = partitions[0]
    editor.set_fields(expiring_partition=oldest)
    if source.kind == "shards":
        table, option = statements.get_shard_name(source, oldest), "expiration_timestamp"
        value = statements.format_literal(expiry_time)
    else:
        editor.set_fields(expiration_cutoff=oldest)
        end = datetime.combine(source.get_partition_end(oldest), time(), UTC)
        table, option = source.name, _EXPIRATION_OPTION
        value = str((expiry_time - end) / timedelta(days=1))
    return editor.source, [*editor.operations, statements.build_set_option(table, option, value)]


def complete_expiry(source: Source) -> tuple[Source, list[Operation]]:
    """Removes the partition or shard whose scheduled expiry time has passed."""
    partition = source.expiring_partition
    if partition is None:
        return source, []
    editor = _Editor(replace(source, expiring_partition=None))
    if source.kind == "shards":
        editor.remove_rows([row for row in source.rows if source.get_partition(row) == partition])
        editor.set_fields(shard_dates=source.shard_dates - {partition})
    else:
        editor.set_fields(expiration_cutoff=source.get_partition_end(partition))
        editor.remove_expired_rows()
        # The emulator removes expired partitions when their table is next written.
        editor.operations.append(statements.build_set_option(source.name, "description", "NULL"))
    return editor.source, editor.operations


class _Editor:
    def __init__(self, source: Source) -> None:
        self.source = replace(source, revision=source.revision + 1)
        self.operations: list[Operation] = []

    def set_fields(self, **fields: Any) -> None:
        self.source = replace(self.source, **fields)

    def apply(self, change: Change) -> None:
        # BigQuery rejects most DML and DDL on a table that has buffered rows.
        if change.kind not in ("insert", "buffer", "flush-to-unpartitioned", "update-lookup"):
            self.flush_buffer()
        source = self.source
        rows = _select_rows(source.rows, change)
        column = source.find_column(change.column)
        match change.kind:
            case "insert":
                self._insert_rows(self._build_rows(change))
            case "buffer":
                self._buffer_rows(self._build_rows(change))
            case "flush":
                pass
            case "flush-to-unpartitioned":
                if source.buffered_ids and source.kind not in ("none", "shards"):
                    self.operations.append(statements.FlushBuffer(source.name, "unpartitioned"))
            case "update":
                self._fill_column(rows, source.find_column("version"))
            case "fill-column":
                self._fill_column(rows, column)
            case "set-status":
                self._update_rows(rows, lambda _: {"status": change.argument})
            case "delete":
                self._delete_rows(rows)
            case "move":
                self._move_rows(rows, change.target_day)
            case "restore":
                restored = _select_rows(source.deleted_rows, change)
                self.set_fields(deleted_rows=_subtract_rows(source.deleted_rows, restored))
                self._insert_rows(restored)
            case "truncate":
                self.remove_rows(source.rows)
                self._run_on_each_table("TRUNCATE TABLE {}")
            case "recreate":
                self._recreate_table(rows)
            case "expire" | "clear-expiration":
                self._set_expiration(change.target_day if change.kind == "expire" else None)
            case "update-lookup":
                regions = tuple(region for region in REGIONS if region != change.argument)
                self.set_fields(lookup_regions=regions)
                self.operations.append(statements.build_create_lookup(self.source))
            case "add-column" | "add-field":
                if column is None:
                    self._add_column(change.column, change.argument)
            case "drop-column":
                self._alter_column(column, "DROP COLUMN {}")
            case "rename-column":
                if not source.find_column(change.argument):
                    action = f"RENAME COLUMN {{}} TO {change.argument}"
                    self._alter_column(column, action, name=change.argument)
            case "relax-column":
                if column and column.is_required:
                    self._alter_column(column, "ALTER COLUMN {} DROP NOT NULL", is_required=False)
            case "widen-column":
                if column and column.type == "INT64":
                    action = "ALTER COLUMN {} SET DATA TYPE NUMERIC"
                    self._alter_column(column, action, type="NUMERIC")
            case _:
                assert_never(change.kind)
        self.remove_expired_rows()

    def flush_buffer(self) -> None:
        source = self.source
        rows = [row for row in source.rows if row["id"] in source.buffered_ids]
        for table in statements.group_by_table(source, rows):
            self.operations.append(statements.FlushBuffer(table, "partitions"))
        if source.kind == "ingestion":
            rows = [{**row, PARTITION_DATE: get_today()} for row in rows]
        self._store_rows(rows)
        self.set_fields(buffered_ids=frozenset())

    def remove_rows(self, rows: Sequence[Row]) -> None:
        self._record_write(rows)
        deleted_rows = (*self.source.deleted_rows, *rows)
        self.set_fields(rows=_subtract_rows(self.source.rows, rows), deleted_rows=deleted_rows)

    def remove_expired_rows(self) -> None:
        source = self.source
        self.remove_rows(
            [row for row in source.rows if source.is_expired(source.get_partition(row))]
        )

    def _record_write(self, rows: Sequence[Row]) -> None:
        source = self.source
        written = {source.get_partition(row): source.revision for row in rows}
        self.set_fields(partition_revisions={**source.partition_revisions, **written})

    def _store_rows(self, rows: Sequence[Row]) -> None:
        """Adds `rows` to the model, replacing the rows that have their ids."""
        self._record_write(rows)
        self.set_fields(rows=(*_subtract_rows(self.source.rows, rows), *rows))

    def _build_rows(self, change: Change) -> list[Row]:
        days = change.days[:1] if change.is_single_row else sorted(change.days * _ROWS_PER_DAY)
        first_id = self.source.next_id
        self.set_fields(next_id=first_id + len(days))
        return [build_row(self.source, first_id + index, day) for index, day in enumerate(days)]

    def _create_shards(self, rows: Sequence[Row]) -> None:
        source = self.source
        if source.kind == "shards":
            dates = set(source.list_partitions(rows)) - source.shard_dates
            tables = [statements.get_shard_name(source, day) for day in sorted(dates)]
            self.operations += [statements.build_create_table(source, table) for table in tables]
            self.set_fields(shard_dates=source.shard_dates | dates)

    def _insert_rows(self, rows: Sequence[Row]) -> None:
        self._create_shards(rows)
        for table, group in statements.group_by_table(self.source, rows).items():
            self.operations.append(statements.build_insert(self.source, table, group))
        self._store_rows(rows)

    def _buffer_rows(self, rows: Sequence[Row]) -> None:
        source = self.source
        if source.kind == "ingestion":
            rows = [{**row, PARTITION_DATE: None} for row in rows]
        rows = [row for row in rows if not source.is_expired(source.get_partition(row))]
        self._create_shards(rows)
        for table, group in statements.group_by_table(source, rows).items():
            self.operations.append(statements.build_stream_rows(source, table, group))
        self._store_rows(rows)
        self.set_fields(buffered_ids=source.buffered_ids | {row["id"] for row in rows})

    def _update_rows(self, rows: Sequence[Row], get_values: Callable[[int], Row]) -> None:
        updated = [{**row, **get_values(int(str(row["id"])))} for row in rows]
        identities = get_values(0).keys()
        columns = [column for column in self.source.columns if column.identity in identities]
        if self.source.kind == "ingestion" and PARTITION_DATE in identities:
            columns.append(Column(PARTITION_DATE, "_PARTITIONTIME", "TIMESTAMP"))
        for table, group in statements.group_by_table(self.source, updated).items():
            self.operations.append(statements.build_update(table, group, columns))
        self._record_write(rows)
        self._store_rows(updated)

    def _fill_column(self, rows: Sequence[Row], column: Column | None) -> None:
        if column:
            revision = self.source.revision
            self._update_rows(
                rows, lambda id_: {column.identity: build_value(column, id_, revision)}
            )

    def _delete_rows(self, rows: Sequence[Row]) -> None:
        """Deletes `rows`, and drops each shard that would be left empty."""
        self.remove_rows(rows)
        remaining = statements.group_by_table(self.source, self.source.rows)
        for table, group in statements.group_by_table(self.source, rows).items():
            if self.source.kind == "shards" and table not in remaining:
                self.operations.append(f"DROP TABLE {DATASET}.{table}")
                dates = self.source.shard_dates - set(self.source.list_partitions(group))
                self.set_fields(shard_dates=dates)
            else:
                condition = statements.format_id_condition(group)
                self.operations.append(f"DELETE {DATASET}.{table} WHERE {condition}")

    def _move_rows(self, rows: Sequence[Row], day: int) -> None:
        if self.source.kind != "shards":
            self._update_rows(rows, lambda row_id: build_time_values(row_id, day))
            return
        deleted_rows = self.source.deleted_rows
        self._delete_rows(rows)
        self.set_fields(deleted_rows=deleted_rows)
        self._insert_rows([{**row, **build_time_values(int(str(row["id"])), day)} for row in rows])

    def _recreate_table(self, rows: Sequence[Row]) -> None:
        """Drops the table and creates it again with only `rows` and no expiration."""
        self._run_on_each_table("DROP TABLE {}")
        self.remove_rows(_subtract_rows(self.source.rows, rows))
        self.set_fields(shard_dates=frozenset(), expiration_cutoff=None)
        if self.source.kind != "shards":
            self.operations.append(statements.build_create_table(self.source, self.source.name))
        self._insert_rows(rows)

    def _set_expiration(self, cutoff_day: int | None) -> None:
        source = self.source
        if source.partition_column is None or source.kind == "shards":
            return
        cutoff = None if cutoff_day is None else source.get_partition_start(get_date(cutoff_day))
        days = (get_today() - cutoff).days if cutoff else "NULL"
        self.operations.append(statements.build_set_option(source.name, _EXPIRATION_OPTION, days))
        self.set_fields(expiration_cutoff=cutoff)

    def _run_on_each_table(self, template: str) -> None:
        tables = statements.list_tables(self.source)
        self.operations += [template.format(f"{DATASET}.{table}") for table in tables]

    def _add_column(self, name: str, type_name: str) -> None:
        column = Column(f"{name}#{self.source.revision}", name, type_name)
        if "." in name:
            tables = statements.list_tables(self.source)
            self.operations += [statements.AddField(table, column) for table in tables]
        else:
            self._run_on_each_table(f"ALTER TABLE {{}} ADD COLUMN {name} {type_name}")
        self.set_fields(columns=(*self.source.columns, column))

    def _alter_column(self, column: Column | None, action: str, **fields: Any) -> None:
        """Sets `fields` of `column`, or drops it if there are none."""
        if column is None:
            return
        self._run_on_each_table(f"ALTER TABLE {{}} {action.format(column.name)}")
        columns = list(self.source.columns)
        index = columns.index(column)
        columns[index : index + 1] = [replace(column, **fields)] if fields else []
        self.set_fields(columns=tuple(columns))


def _select_rows(rows: Sequence[Row], change: Change) -> list[Row]:
    dates = [None if day == NULL_DAY else get_date(day) for day in change.days]
    selected = [row for row in rows if row["day"] in dates]
    return selected[:1] if change.is_single_row else selected


def _subtract_rows(rows: Sequence[Row], removed: Sequence[Row]) -> tuple[Row, ...]:
    ids = {row["id"] for row in removed}
    return tuple(row for row in rows if row["id"] not in ids)
