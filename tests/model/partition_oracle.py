"""The allowed results of a run for one partition: the selection, and the archive rule."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date

from tests.model.replica import Partition, project_rows, project_source_rows
from tests.model.rules import (
    Action,
    Ambiguity,
    Failure,
    Mark,
    Outcome,
    Reason,
    Record,
    Rule,
    TableState,
)
from tests.model.selection import Selection
from tests.model.source import PARTITION_DATE, FrozenRow, Value, freeze_row

ALLOW_DATA_LOSS = "--allow-data-loss"


def is_overwrite(selection: Selection) -> bool:
    return selection.entry.mode == "FULL_OVERWRITE" or "--start-over" in selection.run.flags


def predict_partition(selection: Selection, state: TableState, value: Value) -> set[Outcome]:
    """Returns every outcome that is allowed for the partition with the key `value`."""
    oracle = _PartitionOracle(selection, state, value)
    records = state.records.get(value)
    if not records:
        return set(oracle.predict_new())
    return {outcome for record in records for outcome in oracle.predict_existing(record)}


class _PartitionOracle:
    def __init__(self, selection: Selection, state: TableState, value: Value) -> None:
        self.selection, self.value = selection, value
        self.source, self.entry, self.key = selection.source, selection.entry, selection.key
        self.stored = state.replica.partitions.get(value, Partition())
        self.is_damaged = value in state.damaged_partitions
        self.source_rows = selection.partitions.get(value, [])
        self.passing_rows = selection.filter_rows(self.source_rows)
        flags = selection.run.flags
        self.allows_loss = ALLOW_DATA_LOSS in flags
        self.keeps_missing = self.entry.strategy == "UPSERT" or "--archive-missing" in flags
        self.propagates_deletes = self.entry.strategy == "PROPAGATE_DELETES"
        self.follows_source_time = bool(
            self.key
            and not self.entry.is_view
            and self.key.input_column == self.source.partition_column
        )
        # Whether one partition can have rows of several source partitions.
        self.is_coarser = (
            self.follows_source_time
            and self.source.kind != "month"
            and self.entry.key in ("month", "tokyo-day")
        )

    def predict_new(self) -> Iterator[Outcome]:
        if self.entry.mode == "METADATA_UPDATE":
            yield Outcome(Rule.METADATA_ONLY, Action.KEEP)
        else:
            yield from self._predict_chosen(Outcome(Rule.NOT_SELECTED, Action.KEEP))

    def predict_existing(self, record: Record) -> Iterator[Outcome]:
        if self.entry.mode == "METADATA_UPDATE":
            yield Outcome(Rule.METADATA_ONLY, Action.KEEP, record)
        elif is_overwrite(self.selection):
            yield from self._predict_overwrite(record)
        elif self.key is None:
            yield self._copy(Rule.COPIED)
        else:
            is_outside = self.selection.is_outside(self.value)
            if is_outside is not True:
                yield from self._predict_inside(record)
            if is_outside is not False:
                reason = Rule.OUTSIDE_SELECTION if is_outside else Ambiguity.KEY_JUDGEMENT
                yield from self._predict_outside(record, reason)

    def _copy(self, reason: Reason, previous: Record | None = None) -> Outcome:
        if not self.passing_rows:
            return Outcome(Rule.EMPTIED_BY_FILTER if reason is Rule.COPIED else reason, Action.DROP)
        expiring = self.source.expiring_partition
        record = Record(
            Mark.NONE,
            frozenset(map(freeze_row, self.source_rows)),
            frozenset(map(freeze_row, self.passing_rows)),
            self.selection.row_terms,
            self.source.revision,
            frozenset([expiring] if expiring else []),
        )
        if previous and previous.copied_rows == record.copied_rows:
            # A partition with equal content need not be copied again.
            record = replace(record, revision=previous.revision)
        if self.is_damaged and reason is Rule.COPIED:
            reason = Rule.REPAIRED
        return Outcome(reason, Action.COPY, record)

    def _predict_chosen(self, if_not_chosen: Outcome) -> Iterator[Outcome]:
        if self.value in self.selection.certainly_chosen and self.passing_rows:
            yield self._copy(Rule.COPIED)
            return
        yield if_not_chosen
        if self.value in self.selection.possibly_chosen and self.passing_rows:
            yield self._copy(Ambiguity.CHOICE_ORDER)

    def _predict_overwrite(self, record: Record) -> Iterator[Outcome]:
        selection = self.selection
        outcomes = list(self._predict_chosen(Outcome(Rule.DROPPED, Action.DROP)))
        chosen_rows = [row for v in selection.certainly_chosen for row in selection.partitions[v]]
        if self.key and selection.source.rows and not selection.filter_rows(chosen_rows):
            outcomes.append(Outcome(Ambiguity.EMPTY_OVERWRITE, Action.KEEP, record))
        if self.key is None or self.allows_loss or "--start-over" not in selection.run.flags:
            yield from outcomes
            return
        # Compare with what a run without --start-over and --allow-data-loss would do.
        ordinary = list(self._predict_inside(record))
        is_protected = [outcome.action is Action.KEEP for outcome in ordinary]
        if self.passing_rows and self.value not in selection.possibly_chosen:
            is_protected = [True]
        is_exempt = self.propagates_deletes or self.entry.mode == "FULL_OVERWRITE"
        if all(is_protected) and not is_exempt:
            yield _block(Rule.START_OVER_LOSES_DATA, record, ALLOW_DATA_LOSS)
            return
        yield from outcomes
        is_dropped = any(outcome.action is not Action.COPY for outcome in outcomes + ordinary)
        if is_dropped or record.mark is not Mark.NONE:
            yield _block(Ambiguity.START_OVER, record, ALLOW_DATA_LOSS)

    def _predict_outside(self, record: Record, reason: Reason) -> Iterator[Outcome]:
        assert self.key
        if self.value is None and self.key.input_column == PARTITION_DATE:
            # Streamed rows that have received an ingestion time would otherwise be duplicated.
            if not self.source_rows:
                yield Outcome(Rule.NULL_PARTITION_DROPPED, Action.DROP)
                return
            yield self._copy(Ambiguity.KEY_JUDGEMENT)
        yield Outcome(reason, Action.KEEP, record)
        if self.is_damaged:
            ambiguity = Ambiguity.DAMAGE_OUTSIDE_SELECTION
            yield Outcome(ambiguity, Action.KEEP, record, Failure(ambiguity, is_blocking=False))

    def _predict_inside(self, record: Record) -> Iterator[Outcome]:
        if self.propagates_deletes:
            yield (
                self._copy(Rule.COPIED) if self.source_rows else Outcome(Rule.DROPPED, Action.DROP)
            )
            if "--archive-missing" in self.selection.run.flags and not self.source_rows:
                yield self._retain(Ambiguity.CONFLICTING_REQUESTS, record, self._get_mark())
        elif not self.source_rows:
            yield from self._predict_missing(record)
        elif record.mark is Mark.ARCHIVED:
            yield from self._predict_reappeared(record)
        else:
            outcomes = set(self._predict_present(record, record.source_rows))
            yield from outcomes
            for outcome in set(self._predict_present(record, record.copied_rows)) - outcomes:
                yield replace(outcome, reason=Ambiguity.SOURCE_DAYS)

    def _get_mark(self) -> Mark:
        return Mark.ARCHIVED if self.key and self.key.is_time else Mark.KEPT

    def _list_source_partitions(self, rows: Iterable[FrozenRow]) -> list[date]:
        return self.source.list_partitions(map(dict, rows)) if self.follows_source_time else []

    def _is_expired(self, record: Record, partition: date) -> bool:
        return partition in record.expired_partitions or self.source.is_expired(partition)

    def _retain(self, reason: Reason, record: Record, mark: Mark) -> Outcome:
        record = replace(record, mark=mark)
        if self.is_damaged:
            return self._reject(Rule.ARCHIVE_DAMAGED, record)
        return Outcome(reason, Action.KEEP, record)

    def _reject(self, reason: Reason, record: Record) -> Outcome:
        if self.allows_loss:
            return self._copy(Rule.DATA_LOSS_ALLOWED)
        failure = Failure(reason, ALLOW_DATA_LOSS, is_blocking=False)
        return Outcome(reason, Action.KEEP, record, failure)

    def _predict_missing(self, record: Record) -> Iterator[Outcome]:
        if self.value is None:
            yield Outcome(Rule.NULL_PARTITION_DROPPED, Action.DROP)
            return
        if record.mark is not Mark.NONE:
            yield self._retain(Rule.ARCHIVE_RETAINED, record, record.mark)
            return
        partitions = self._list_source_partitions(record.source_rows)
        expired = [partition for partition in partitions if self._is_expired(record, partition)]
        if expired and expired == partitions:
            is_by_setting = self.source.is_expired(expired[-1])
            rule = Rule.ARCHIVED_BY_SETTING if is_by_setting else Rule.ARCHIVED_BY_RECORDED_EXPIRY
            yield self._retain(rule, record, Mark.ARCHIVED)
        elif self.keeps_missing:
            mark = self._get_mark()
            rule = Rule.KEPT_ON_REQUEST if mark is Mark.KEPT else Rule.ARCHIVED_ON_REQUEST
            yield self._retain(rule, record, mark)
        else:
            yield _block(Rule.MISSING_WITHOUT_EVIDENCE, record, "replication-strategy")
            if expired:
                yield self._retain(Ambiguity.PARTIAL_EVIDENCE, record, Mark.ARCHIVED)

    def _predict_present(self, record: Record, rows: frozenset[FrozenRow]) -> Iterator[Outcome]:
        """Decides for an unarchived partition whose source days are those of `rows`."""
        previous = self._list_source_partitions(rows)
        current = self.source.list_partitions(self.source_rows)
        if self.is_coarser and previous and previous[0] < current[0]:
            is_oldest = previous[0] < self.source.list_partitions(self.source.rows)[0]
            if self._is_expired(record, previous[0]) or (self.keeps_missing and is_oldest):
                yield from self._predict_partially_expired(record)
                return
        if record.expired_partitions.intersection(previous):
            # It expired and was written again between two runs.
            if 2 * self._count_matching_rows() >= self.stored.rows.total() and not self.is_damaged:
                yield self._copy(Rule.ARCHIVE_SUPERSEDED)
            else:
                yield from self._predict_reappeared(replace(record, mark=Mark.ARCHIVED))
            if self.is_coarser:
                yield self._copy(Ambiguity.PARTIAL_EVIDENCE)
                yield self._reject(Ambiguity.PARTIAL_EVIDENCE, replace(record, mark=Mark.ARCHIVED))
            return
        yield self._copy(Rule.COPIED, record)

    def _predict_partially_expired(self, record: Record) -> Iterator[Outcome]:
        record = replace(record, mark=Mark.ARCHIVED)
        if not record.source_rows.issuperset(map(freeze_row, self.passing_rows)):
            yield self._reject(Rule.ARCHIVE_CONFLICT, record)
            return
        yield self._retain(Rule.PARTIALLY_EXPIRED, record, Mark.ARCHIVED)
        revisions = self.source.partition_revisions
        first_remaining = self.source.list_partitions(self.source_rows)[0]
        days = {*self._list_source_partitions(record.source_rows)}
        days.update(self.source.list_partitions(self.source_rows))
        is_written = any(revisions[day] > record.revision for day in days if day >= first_remaining)
        is_filtered_alike = record.copied_rows.issuperset(map(freeze_row, self.passing_rows))
        if is_written or not is_filtered_alike or record.row_terms != self.selection.row_terms:
            yield self._reject(Ambiguity.REMAINING_DAYS, record)

    def _predict_reappeared(self, record: Record) -> Iterator[Outcome]:
        if self.is_damaged:
            yield self._reject(Rule.ARCHIVE_DAMAGED, record)
        elif self._count_matching_rows() == self.stored.rows.total():
            yield self._copy(Rule.ARCHIVE_SUPERSEDED)
        elif self.is_coarser:
            yield from self._predict_partially_expired(record)
        elif self.passing_rows:
            yield self._reject(Rule.ARCHIVE_CONFLICT, record)
        else:
            yield Outcome(Rule.ARCHIVE_RETAINED, Action.KEEP, record)

    def _count_matching_rows(self) -> int:
        """Counts the stored rows that are among the new rows, on the columns of their files."""
        names = self.stored.file_columns - set(self.entry.excluded_columns)
        new_rows = project_source_rows(self.passing_rows, self.selection.columns)
        if not names <= {column.name for column in self.selection.columns}:
            return 0
        return (project_rows(self.stored.rows, names) & project_rows(new_rows, names)).total()


def _block(reason: Reason, record: Record, message_part: str) -> Outcome:
    return Outcome(reason, Action.KEEP, record, Failure(reason, message_part))
