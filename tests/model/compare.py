"""Compares a replica after a run with the oracle's prediction, and derives the next state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tests.model.partition_oracle import is_overwrite, predict_partition
from tests.model.replica import (
    REPLICA_TYPES,
    Partition,
    Replica,
    Rows,
    format_difference,
    format_rows,
    project_rows,
    project_source_rows,
)
from tests.model.rules import Action, Ambiguity, Failure, Mark, Outcome, Reason, Rule, TableState
from tests.model.selection import Selection
from tests.model.source import Value
from tests.model.table_oracle import has_changed_row_terms, predict_failures

Outcomes = Mapping[Value, set[Outcome]]


class MismatchError(Exception):
    """`category` identifies the kind of mismatch, which shrinking must preserve."""

    def __init__(self, category: str, detail: str) -> None:
        super().__init__(f"{category}: {detail}")
        self.category = category


@dataclass(frozen=True)
class TableResult:
    """What the processes of one run reported about a table."""

    errors: tuple[str, ...] = ()
    is_killed: bool = False
    # None if no report has the total, as under --shard.
    archived_count: int | None = None


class Comparison:
    """One replica after one run. `versions` has one selection for each version of the source."""

    def __init__(
        self, versions: Sequence[Selection], state: TableState, replica: Replica, is_glue: bool
    ) -> None:
        self.versions, self.state, self.replica = versions, state, replica
        self.selection = versions[-1]
        self.entry, self.run = self.selection.entry, self.selection.run
        self.is_recreated_in_glue = (
            is_glue and self.entry.format != "iceberg" and is_overwrite(self.selection)
        )
        values = {*state.records, *replica.partitions, *(v for s in versions for v in s.partitions)}
        self.allowed: Outcomes = {
            value: {o for version in versions for o in predict_partition(version, state, value)}
            for value in sorted(values, key=str)
        }
        self.table_failures = [predict_failures(version, state) for version in versions]
        # The rules and ambiguities that explain the observed result.
        self.reasons: set[Reason] = set()
        # Whether the replica must now equal the source's last version, so that `verify` passes.
        self.is_verifiable = False

    def check_result(self, result: TableResult) -> TableState:
        """Returns the next state, or raises MismatchError."""
        if result.is_killed:
            return self._build_state(self._match_partial_run(), is_complete=False)
        if result.errors:
            return self._check_failure(result.errors)
        return self._check_success(result)

    def check_housekeeping(self, result: TableResult) -> TableState:
        if result.errors and not self.state.is_metadata_deleted:
            raise MismatchError("failed", f"housekeep failed: {result.errors[0]}")
        return self._check_unchanged()

    def _check_unchanged(self) -> TableState:
        candidates = {value: self._list_unchanged(value) for value in self.allowed}
        self._match_outcomes("rows changed", candidates, is_covered=False)
        return replace(self.state, replica=self.replica)

    def _check_success(self, result: TableResult) -> TableState:
        required = [[f for f in fs if isinstance(f.reason, Rule)] for fs in self.table_failures]
        if all(required):
            raise MismatchError("succeeded", f"expected a failure by {required[0][0].reason}")
        successes = {v: {o for o in os if not o.failure} for v, os in self.allowed.items()}
        for value, outcomes in successes.items():
            if not outcomes:
                names = {outcome.reason.name for outcome in self.allowed[value]}
                rows = format_rows(self._get_partition(value).rows)
                detail = f"expected a failure by {names} for partition {value}, which has {rows}"
                raise MismatchError("succeeded", detail)
        is_complete = len(self.versions) == 1 and self.entry.mode != "METADATA_UPDATE"
        is_filter_changed = any(has_changed_row_terms(self.selection, self.state))
        if self.run.concurrency == "shards" and self.selection.row_terms and is_filter_changed:
            is_complete = False
            for value, outcomes in successes.items():
                if any(outcome.action is Action.DROP for outcome in outcomes):
                    outcomes |= self._list_unchanged(value, Ambiguity.EMPTY_FILTER)
        matched = self._match_outcomes("rows", successes)
        state = self._build_state(matched, is_complete)
        if is_complete:
            self._check_purge()
            self._check_archived_count(matched, result.archived_count)
        if len(self.versions) == 1:
            self._check_columns()
        reasons = {outcome.reason for outcomes in matched.values() for outcome in outcomes}
        self.is_verifiable = (
            is_complete
            and self.replica.exists
            and not state.damaged_partitions
            and Ambiguity.EMPTY_OVERWRITE not in reasons
        )
        return state

    def _check_failure(self, errors: Sequence[str]) -> TableState:
        if len(self.versions) > 1:
            self.reasons.add(Ambiguity.CONCURRENT_CHANGE)
            return self._build_state(self._match_partial_run(), is_complete=False)
        outcomes = [outcome for outcomes in self.allowed.values() for outcome in outcomes]
        allowed = [*self.table_failures[0], *(o.failure for o in outcomes if o.failure)]
        failures: list[Failure] = []
        for error in errors:
            explanations = [failure for failure in allowed if failure.message_part in error]
            if not explanations:
                expected = {f"{f.reason.name} ({f.message_part})" for f in allowed} or "success"
                raise MismatchError("failed", f"expected {expected}, got: {error}")
            failures += explanations
        self.reasons.update(failure.reason for failure in failures)
        is_blocking = [failure.is_blocking for failure in failures]
        if all(is_blocking) and self.run.concurrency != "shards":
            return self._check_unchanged()
        if any(is_blocking) or self.run.concurrency != "single":
            return self._build_state(self._match_partial_run(), is_complete=False)
        if required := [f for f in self.table_failures[0] if isinstance(f.reason, Rule)]:
            raise MismatchError("failed", f"expected {required[0].reason}, got: {errors[0]}")
        matched = self._match_outcomes("rows after a partial failure", self.allowed)
        # The specification does not say whether a run marks the partition that fails it.
        matched = {
            value: outcomes | self._list_unchanged(value)
            if any(outcome.failure for outcome in outcomes)
            else outcomes
            for value, outcomes in matched.items()
        }
        return self._build_state(matched, is_complete=False)

    def _match_partial_run(self) -> Outcomes:
        """Requires each partition to be wholly old or wholly new."""
        candidates = {v: os | self._list_unchanged(v) for v, os in self.allowed.items()}
        if self.is_recreated_in_glue:
            for outcomes in candidates.values():
                outcomes.add(Outcome(Ambiguity.GLUE_RECREATION, Action.DROP))
        return self._match_outcomes("rows after a partial run", candidates, is_covered=False)

    def _list_unchanged(self, value: Value, reason: Reason = Rule.NOT_SELECTED) -> set[Outcome]:
        records = self.state.records.get(value) or [None]
        return {Outcome(reason, Action.KEEP, record) for record in records}

    def _get_partition(self, value: Value) -> Partition:
        return self.replica.partitions.get(value, Partition())

    def _match_outcomes(
        self, category: str, candidates: Outcomes, is_covered: bool = True
    ) -> Outcomes:
        matched = {}
        for value, outcomes in candidates.items():
            actions = {a for a in {o.action for o in outcomes} if self._matches_action(value, a)}
            if not actions:
                raise MismatchError(category, self._format_mismatch(value, outcomes))
            matched[value] = {outcome for outcome in outcomes if outcome.action in actions}
            if is_covered:
                self.reasons.update(outcome.reason for outcome in matched[value])
        return matched

    def _matches_action(self, value: Value, action: Action) -> bool:
        partition = self._get_partition(value)
        if action is Action.KEEP:
            return self._is_unchanged(value)
        if partition.has_missing_file:
            return False
        if action is Action.DROP:
            is_damaged = value in self.state.damaged_partitions and self.selection.key
            return not partition.rows and not (is_damaged and value in self.replica.partitions)
        # A column that the source has dropped is NULL, unless the partition was not copied again.
        is_unchanged = self._is_unchanged(value)
        return any(
            expected == (project_rows(partition.rows, names) if is_unchanged else partition.rows)
            for names, expected in self._list_expected_rows(value)
        )

    def _list_expected_rows(self, value: Value) -> list[tuple[set[str], Rows]]:
        """Returns the rows of each version of the source, under the schema of each version."""
        return [
            ({column.name for column in schema.columns}, project_source_rows(rows, schema.columns))
            for version in self.versions
            if (rows := version.filter_rows(version.partitions.get(value, [])))
            for schema in self.versions
        ]

    def _is_unchanged(self, value: Value) -> bool:
        before = self.state.replica.partitions.get(value, Partition())
        after = self._get_partition(value)
        if value in self.state.damaged_partitions and value not in self.replica.partitions:
            return False
        declared = self.state.replica.column_types
        # Values that were in the files but undeclared may become visible again.
        ignored = {*self.entry.excluded_columns, *(before.file_columns - declared.keys())}
        names = {*declared, *self.replica.column_types} - ignored
        return before.has_missing_file == after.has_missing_file and project_rows(
            before.rows, names
        ) == project_rows(after.rows, names)

    def _format_mismatch(self, value: Value, outcomes: set[Outcome]) -> str:
        actual = self._get_partition(value)
        alternatives = set()
        for outcome in outcomes:
            rows = Rows()
            if outcome.action is Action.KEEP:
                rows = self.state.replica.partitions.get(value, Partition()).rows
            elif outcome.action is Action.COPY:
                rows = self._list_expected_rows(value)[-1][1]
            difference = format_difference(rows, actual.rows)
            alternatives.add(f"{outcome.action.name} by {outcome.reason.name} ({difference})")
        observed = format_rows(actual.rows) + " and a missing file" * actual.has_missing_file
        return f"partition {value} has {observed}, expected {' or '.join(sorted(alternatives))}"

    def _check_purge(self) -> None:
        for value, partition in self.replica.partitions.items():
            if leaked := partition.populated_columns.intersection(self.entry.excluded_columns):
                detail = f"the files of partition {value} have values of {sorted(leaked)}"
                raise MismatchError("excluded column", detail)

    def _check_columns(self) -> None:
        selection = self.selection
        if not self.replica.exists or not any(
            selection.filter_rows(selection.partitions[v]) for v in selection.certainly_chosen
        ):
            return
        for column in selection.columns:
            declared = self.replica.column_types.get(column.name)
            if declared is None or declared != REPLICA_TYPES.get(column.type, declared):
                detail = f"{column.name} {column.type} is declared as {declared}"
                raise MismatchError("columns", detail)
        removed = self.state.replica.column_types.keys() - self.replica.column_types.keys()
        removed -= {name for _, names in self.state.previous_schemas for name in names}
        removed -= set(self.entry.excluded_columns)
        if removed and selection.key and not is_overwrite(selection):
            raise MismatchError("columns", f"{sorted(removed)} are no longer declared")

    def _check_archived_count(self, matched: Outcomes, reported: int | None) -> None:
        minimum = maximum = 0
        for value, outcomes in matched.items():
            is_marked = [bool(o.record and o.record.mark is not Mark.NONE) for o in outcomes]
            is_outside = self.selection.is_outside(value)
            minimum += all(is_marked) and is_outside is False
            maximum += any(is_marked) and is_outside is not True
        if reported is not None and not minimum <= reported <= maximum:
            detail = f"partitions_archived is {reported}, expected {minimum} to {maximum}"
            raise MismatchError("report", detail)

    def _build_state(self, matched: Outcomes, is_complete: bool) -> TableState:
        state, entry = self.state, self.entry
        known = state.known_columns.union(c.name for s in self.versions for c in s.source_columns)
        if not self.replica.exists:
            return TableState(known_columns=known)
        records, damaged = {}, set()
        for value, outcomes in matched.items():
            if possible := frozenset(outcome.record for outcome in outcomes if outcome.record):
                records[value] = possible
                if value in state.damaged_partitions and self._is_unchanged(value):
                    damaged.add(value)
        actions = {outcome.action for outcomes in matched.values() for outcome in outcomes}
        kept = [o for os in matched.values() for o in os if o.action is Action.KEEP and o.record]
        is_recorded = is_complete and (Action.COPY in actions or self.selection.key is None)
        schemas = frozenset((s.source_columns, entry.excluded_columns) for s in self.versions)
        purged = state.purged_columns.union(state.replica.column_types if is_complete else ())
        return TableState(
            replica=self.replica,
            records=records,
            damaged_partitions=frozenset(damaged),
            is_metadata_deleted=state.is_metadata_deleted and not is_recorded,
            previous_entries=frozenset(
                [entry] if is_recorded and not kept else [entry, *state.previous_entries]
            ),
            previous_schemas=schemas if is_recorded else schemas | state.previous_schemas,
            purged_columns=purged.intersection(
                () if is_overwrite(self.selection) else entry.excluded_columns
            ),
            known_columns=known,
        )
