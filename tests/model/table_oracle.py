"""The rules that fail a whole table before it publishes anything."""

from collections.abc import Iterator, Sequence

from tests.model.partition_oracle import ALLOW_DATA_LOSS, is_overwrite
from tests.model.replica import REPLICA_TYPES
from tests.model.rules import Ambiguity, Failure, Mark, Rule, TableState
from tests.model.selection import Selection
from tests.model.source import Column, Value


def predict_failures(selection: Selection, state: TableState) -> list[Failure]:
    """The table must fail if a result's reason is a `Rule`, and may if it is an `Ambiguity`."""
    checks = (_check_existence, _check_types, _check_exclusions, _check_filter, _check_upsert)
    return [failure for check in checks for failure in check(selection, state)]


def has_untraceable_change(selection: Selection, state: TableState) -> bool:
    """Whether columns were replaced although the schema looks as if it was only appended to."""
    columns = selection.source_columns
    return any(
        _is_prefix(previous, columns, "name") and not _is_prefix(previous, columns, "identity")
        for previous, _ in state.previous_schemas
    )


def has_changed_row_terms(selection: Selection, state: TableState) -> list[bool]:
    """Compares the row terms with those of each entry that the replica may have recorded."""
    return [selection.list_row_terms(e) != selection.row_terms for e in state.previous_entries]


def _is_prefix(previous: Sequence[Column], current: Sequence[Column], attribute: str) -> bool:
    def list_values(columns: Sequence[Column]) -> list[str]:
        return [getattr(column, attribute) for column in columns if "." not in column.name]

    expected = list_values(previous)
    return list_values(current)[: len(expected)] == expected


def _compare_with_previous(
    rule: Rule, message_part: str, verdicts: list[bool], selection: Selection, state: TableState
) -> Iterator[Failure]:
    """`verdicts` tells whether `rule` applies, for each state that the replica may be in."""
    if not any(verdicts):
        return
    if selection.entry.mode != "FULL" or is_overwrite(selection):
        yield Failure(Ambiguity.OTHER_MODE, message_part)
    elif all(verdicts) and not state.is_metadata_deleted:
        yield Failure(rule, message_part)
    else:
        yield Failure(Ambiguity.PREVIOUS_SETTINGS, message_part)


def _check_existence(selection: Selection, state: TableState) -> Iterator[Failure]:
    entry, source = selection.entry, selection.source
    if entry.mode == "METADATA_UPDATE":
        if not state.replica.exists:
            yield Failure(Rule.NO_REPLICA_TO_UPDATE)
        elif "--start-over" in selection.run.flags:
            yield Failure(Ambiguity.OTHER_MODE)
    has_deletes = entry.strategy == "PROPAGATE_DELETES" and entry.mode == "FULL" and state.records
    if source.kind == "shards" and not source.shard_dates and not has_deletes:
        yield Failure(Ambiguity.NO_SHARD)


def _has_schema(selection: Selection) -> bool:
    """Date shards have the columns of the chosen shards, so none if no shard is chosen."""
    return selection.source.kind != "shards" or bool(selection.certainly_chosen)


def _check_types(selection: Selection, state: TableState) -> Iterator[Failure]:
    """A type cannot change while the replica has partitions that were written with the old one."""
    if not state.replica.partitions:
        return
    declared = state.replica.column_types
    for column in selection.columns:
        expected = REPLICA_TYPES.get(column.type)
        if expected is None or declared.get(column.name, expected) == expected:
            continue
        if selection.entry.mode == "METADATA_UPDATE":
            yield Failure(Ambiguity.OTHER_MODE)
        elif selection.key and not is_overwrite(selection):
            reason = Rule.TYPE_CHANGED if _has_schema(selection) else Ambiguity.NO_SHARD
            yield Failure(reason, column.name)


def _check_exclusions(selection: Selection, state: TableState) -> Iterator[Failure]:
    excluded, declared = selection.entry.excluded_columns, state.replica.column_types
    for name in set(excluded) - {column.name for column in selection.source_columns}:
        if name not in state.known_columns:
            reason = Rule.UNKNOWN_EXCLUSION if _has_schema(selection) else Ambiguity.NO_SHARD
            yield Failure(reason, name)
        elif name not in declared and name not in state.purged_columns:
            yield Failure(Ambiguity.STALE_EXCLUSION, name)
        elif is_overwrite(selection):
            yield Failure(Ambiguity.OTHER_MODE, name)

    replicated = {column.identity for column in selection.columns}
    is_leaked = [
        any(c.name in names and c.name in excluded and c.identity in replicated for c in columns)
        for columns, names in state.previous_schemas
    ]
    rule = Rule.EXCLUDED_COLUMN_RENAMED
    yield from _compare_with_previous(rule, "exclude-columns", is_leaked, selection, state)
    for columns, _ in state.previous_schemas:
        if _may_hide_rename(columns, selection):
            yield Failure(Ambiguity.POSSIBLE_RENAME, "exclude-columns")

    stored = {name for p in state.replica.partitions.values() for name in p.file_columns}
    purged = [name for name in excluded if name in declared or name in stored]
    if purged and selection.entry.mode == "METADATA_UPDATE":
        yield Failure(Ambiguity.OTHER_MODE)
    added_types = {REPLICA_TYPES.get(c.type) for c in selection.columns if c.name not in declared}
    has_archives = any(
        value not in selection.partitions or record.mark is not Mark.NONE
        for value, records in state.records.items()
        for record in records
    )
    is_possible_rename = any(declared.get(name, "") in added_types for name in purged)
    if is_possible_rename and has_archives and ALLOW_DATA_LOSS not in selection.run.flags:
        yield Failure(Ambiguity.POSSIBLE_RENAME, ALLOW_DATA_LOSS)


def _may_hide_rename(previous: Sequence[Column], selection: Selection) -> bool:
    """Whether a replicated column has a type that an excluded column of `previous` can have."""
    if _is_prefix(previous, selection.source_columns, "name"):
        return False
    is_text = {c.type == "STRING" for c in previous if c.name in selection.entry.excluded_columns}
    # Drops move columns to lower indexes, so those before the first difference are unaffected.
    unchanged = {a for a, b in zip(previous, selection.source_columns, strict=False) if a == b}
    last_unchanged = max(unchanged, key=previous.index, default=None)
    candidates = [c for c in selection.columns if c not in unchanged or c == last_unchanged]
    return any((column.type == "STRING") in is_text for column in candidates)


def _check_filter(selection: Selection, state: TableState) -> Iterator[Failure]:
    if not selection.row_terms or not state.records or ALLOW_DATA_LOSS in selection.run.flags:
        return
    is_changed = has_changed_row_terms(selection, state)
    is_text_changed = any(entry.terms != selection.entry.terms for entry in state.previous_entries)

    def has_match(value: Value) -> bool:
        return bool(selection.filter_rows(selection.partitions.get(value, ())))

    if not is_text_changed:
        return
    if any(map(has_match, selection.certainly_chosen)):
        return
    refreshed = [value for value in state.records if selection.is_outside(value) is not True]
    removes_rows = any(
        selection.is_outside(value) is False
        and selection.partitions.get(value)
        and all(record.mark is Mark.NONE for record in state.records[value])
        for value in refreshed
    )
    if removes_rows and not any(map(has_match, [*selection.possibly_chosen, *refreshed])):
        rule = Rule.NEW_FILTER_MATCHES_NOTHING
        yield from _compare_with_previous(rule, ALLOW_DATA_LOSS, is_changed, selection, state)
    yield Failure(Ambiguity.EMPTY_FILTER, ALLOW_DATA_LOSS)


def _check_upsert(selection: Selection, state: TableState) -> Iterator[Failure]:
    if selection.key or selection.entry.strategy != "UPSERT" or not selection.row_terms:
        return
    reads_clock = any(term.kind == "clock" for term in selection.row_terms)
    verdicts = [True] if reads_clock else has_changed_row_terms(selection, state)
    yield from _compare_with_previous(
        Rule.UPSERT_AS_INCREMENT, "UPSERT", verdicts, selection, state
    )
