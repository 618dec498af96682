"""Tests of the model test itself, which need no service."""

from dataclasses import replace

import pytest

from tests.model.changes import apply_change
from tests.model.compare import Comparison, MismatchError, TableResult
from tests.model.execute import Mismatch, Report
from tests.model.generate import generate_history
from tests.model.history import (
    Change,
    Entry,
    History,
    Run,
    SourceDefinition,
    format_history,
    get_date,
    parse_history,
)
from tests.model.replica import REPLICA_TYPES, Partition, Replica, project_source_rows
from tests.model.rules import TableState
from tests.model.selection import Selection
from tests.model.shrink import shrink_history
from tests.model.source import Source, Value, define_source

ENTRY = Entry("e", "t")
RUN = Run("run")
SUCCESS = TableResult()


def apply_changes(source: Source, *changes: Change) -> Source:
    for change in changes:
        source, _ = apply_change(source, change)
    return source


SOURCE = apply_changes(define_source(SourceDefinition("t", "day")), Change("t", "insert", (0, 1)))


def build_replica(*day_sources: Source | None) -> Replica:
    """Returns a replica whose partition for day N is copied from `day_sources[N]`."""
    partitions: dict[Value, Partition] = {}
    types: dict[str, str] = {}
    for index, source in enumerate(day_sources):
        if source:
            rows = [row for row in source.rows if row["day"] == get_date(index)]
            types |= {c.name: REPLICA_TYPES.get(c.type, c.type) for c in source.columns}
            names = frozenset(column.name for column in source.columns)
            projected = project_source_rows(rows, source.columns)
            partitions[get_date(index)] = Partition(projected, ("file",), names, names)
    return Replica(True, types, partitions)


def check_run(
    state: TableState,
    source: Source,
    replica: Replica,
    result: TableResult = SUCCESS,
    entry: Entry = ENTRY,
    run: Run = RUN,
) -> TableState:
    return Comparison([Selection(entry, source, run)], state, replica, False).check_result(result)


@pytest.fixture
def state() -> TableState:
    return check_run(TableState(), SOURCE, build_replica(SOURCE, SOURCE))


def test_rejects_unexplained_failure() -> None:
    with pytest.raises(MismatchError, match="expected success"):
        check_run(TableState(), SOURCE, Replica(), TableResult(errors=("unavailable",)))


def test_requires_failure_before_publishing_when_rows_move(state: TableState) -> None:
    moved = apply_changes(SOURCE, Change("t", "move", (0,), target_day=1))
    failure = TableResult(errors=("set replication-strategy",))
    check_run(state, moved, state.replica, failure)
    with pytest.raises(MismatchError, match="MISSING_WITHOUT_EVIDENCE"):
        check_run(state, moved, build_replica(SOURCE, moved))
    with pytest.raises(MismatchError, match="rows changed"):
        check_run(state, moved, build_replica(SOURCE, moved), failure)


def test_late_row_replaces_archive_only_with_allow_data_loss(state: TableState) -> None:
    expired = apply_changes(SOURCE, Change("t", "expire", target_day=1))
    state = check_run(state, expired, state.replica, TableResult(archived_count=1))
    late = apply_changes(expired, Change("t", "clear-expiration"), Change("t", "insert", (0,)))
    with pytest.raises(MismatchError, match="ARCHIVE_CONFLICT"):
        check_run(state, late, build_replica(late, late))
    check_run(state, late, build_replica(late, late), run=Run("run", ("--allow-data-loss",)))


def test_killed_run_may_publish_some_partitions_but_lose_none(state: TableState) -> None:
    updated = apply_changes(SOURCE, Change("t", "update", (0, 1)))
    killed = TableResult(is_killed=True)
    check_run(state, updated, build_replica(SOURCE, updated), killed)
    with pytest.raises(MismatchError, match="rows after a partial run"):
        check_run(state, updated, build_replica(None, updated), killed)
    with pytest.raises(MismatchError, match="version"):
        check_run(state, updated, build_replica(SOURCE, updated))


def test_rejects_excluded_values_in_live_files(state: TableState) -> None:
    entry = replace(ENTRY, excluded_columns=("email",))
    with pytest.raises(MismatchError, match="excluded column"):
        check_run(state, SOURCE, state.replica, entry=entry)


@pytest.mark.parametrize("seed", range(5))
def test_history_is_deterministic_and_round_trips_through_json(seed: int) -> None:
    assert parse_history(format_history(generate_history(seed))) == generate_history(seed)


def test_shrinking_keeps_only_the_steps_that_the_mismatch_needs() -> None:
    history = generate_history(0)
    entry, cause = history.entries[0], Change(history.entries[0].source, "truncate", (99,))
    history = replace(history, steps=(*history.steps[:9], cause, *history.steps[9:], RUN))

    def execute(candidate: History) -> Report:
        mismatch = Mismatch(entry.name, len(candidate.steps) - 1, "rows", "")
        return Report(mismatches=[mismatch] if cause in candidate.steps else [])

    shrunk, _ = shrink_history(history, execute(history).mismatches[0], execute, 600)
    assert shrunk.steps == (cause, RUN)
    assert shrunk.entries == (Entry(entry.name, entry.source),)
