"""Evaluates an entry's filter, limit and days on the rows of a source."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any, assert_never

from tests.model.history import Entry, Run, Term, get_date, get_today
from tests.model.keys import WHOLE_TABLE, Key, get_key
from tests.model.source import (
    FIXED_COLUMNS,
    NUMBERS_PER_DAY,
    Column,
    Row,
    Source,
    Value,
    build_time_values,
)
from tests.model.statements import format_literal, get_lookup_name

STATUSES = ("open", "closed", "void")


@dataclass(frozen=True)
class Predicate:
    sql: str
    # The one column or key that the term names.
    column: str
    test: Callable[[Any], bool]
    is_range: bool = False
    has_subquery: bool = False

    def accepts(self, value: Value) -> bool:
        return value is not None and self.test(value)


def _build_lower_bound(column: str, bound: Any, sql: str | None = None) -> Predicate:
    condition = f"{column} >= {sql or format_literal(bound)}"
    return Predicate(condition, column, lambda value: value >= bound, is_range=True)


def build_predicate(term: Term, key: Key | None, source: Source) -> Predicate:
    day = get_date(term.operand)
    match term.kind:
        case "key" if key:
            row = {**build_time_values(0, term.operand), "id": term.operand, "region": "eu"}
            bound = key.get_value(row)
            is_text = key.unit == "month" and key.sql is None
            return _build_lower_bound(key.name, bound, f"'{bound:%Y-%m}'" if is_text else None)
        case "key" | "from-day":
            return _build_lower_bound("day", day)
        case "to-day":
            return Predicate(f"day <= '{day}'", "day", lambda value: value <= day, is_range=True)
        case "clock":
            age = (get_today() - day).days
            return _build_lower_bound("day", day, f"DATE_SUB(CURRENT_DATE(), INTERVAL {age} DAY)")
        case "timestamp":
            return _build_lower_bound("ts", datetime.combine(day, time(12), UTC))
        case "number":
            return _build_lower_bound("n", term.operand * NUMBERS_PER_DAY + 2)
        case "hour":
            return Predicate("EXTRACT(HOUR FROM ts) < 12", "ts", lambda value: value.hour < 12)
        case "status":
            status = STATUSES[term.operand % len(STATUSES)]
            return Predicate(f"status = '{status}'", "status", lambda value: value == status)
        case "unnest":
            days = [get_date(term.operand + offset) for offset in (0, 1, 3)]
            sql = f"day IN (SELECT d FROM UNNEST([{', '.join(map(format_literal, days))}]) d)"
            return Predicate(sql, "day", lambda value: value in days, has_subquery=True)
        case "lookup":
            sql = f"region IN (SELECT r.region FROM {get_lookup_name(source)} AS r)"
            return Predicate(sql, "region", source.lookup_regions.__contains__, has_subquery=True)
        case _:
            assert_never(term.kind)


class Selection:
    """What `entry` selects from one version of `source` in `run`."""

    def __init__(self, entry: Entry, source: Source, run: Run) -> None:
        self.entry, self.source, self.run = entry, source, run
        self.key = get_key(entry, source.kind)
        self.source_columns = FIXED_COLUMNS if entry.is_view else source.columns
        self.columns: tuple[Column, ...] = tuple(
            column for column in self.source_columns if column.name not in entry.excluded_columns
        )
        self.row_terms = self.list_row_terms(entry)
        self._row_predicates = self._build_predicates(self.row_terms)
        self._partition_predicates = self._build_predicates(set(entry.terms) - self.row_terms)
        # The source's rows before any filter, by replica partition.
        self.partitions: dict[Value, list[Row]] = {} if self.key else {WHOLE_TABLE: []}
        for row in source.rows:
            value = self.key.get_value(row) if self.key else WHOLE_TABLE
            self.partitions.setdefault(value, []).append(row)
        # The partitions that the entry chooses, under each reading of Ambiguity.CHOICE_ORDER.
        choices = [
            self._choose_partitions(is_filtered, is_null_first)
            for is_filtered in (False, True)
            for is_null_first in (False, True)
        ]
        self.certainly_chosen = set.intersection(*choices)
        self.possibly_chosen = set.union(*choices)

    def _build_predicates(self, terms: Iterable[Term]) -> list[Predicate]:
        return [build_predicate(term, self.key, self.source) for term in terms]

    def list_row_terms(self, entry: Entry) -> frozenset[Term]:
        names = (self.key.name, self.key.input_column) if self.key else ()
        pairs = zip(entry.terms, self._build_predicates(entry.terms), strict=True)
        return frozenset(term for term, predicate in pairs if predicate.column not in names)

    def filter_rows(self, rows: Iterable[Row]) -> list[Row]:
        return [r for r in rows if all(p.accepts(r.get(p.column)) for p in self._row_predicates)]

    def _is_within_days(self, value: Value) -> bool:
        first, last = self.run.from_day, self.run.to_day
        if not isinstance(value, date):
            return first is None and last is None
        # A run's days never split a month (see `is_included`), so its first day stands for it.
        is_after_first = first is None or value >= get_date(first)
        return is_after_first and (last is None or value <= get_date(last))

    def _choose_partitions(self, is_filtered: bool, is_null_first: bool) -> set[Value]:
        if self.key is None:
            return {WHOLE_TABLE}
        chosen: list[Any] = []
        for value, rows in self.partitions.items():
            candidates = self.filter_rows(rows) if is_filtered else rows
            if self._is_within_days(value) and any(
                all(
                    predicate.accepts(
                        value if predicate.column == self.key.name else row[predicate.column]
                    )
                    for predicate in self._partition_predicates
                )
                for row in candidates
            ):
                chosen.append(value)
        chosen.sort(key=lambda value: ((value is None) != is_null_first, value))
        return set(chosen[: self.entry.partition_limit])

    def is_outside(self, value: Value) -> bool | None:
        """Whether the key `value` alone excludes a partition. None is Ambiguity.KEY_JUDGEMENT."""
        key = self.key
        if key is None:
            return False
        if not self._is_within_days(value):
            return True
        is_unspecified = False
        for predicate in self._partition_predicates:
            if predicate.column == key.name:
                if not predicate.accepts(value):
                    if not predicate.has_subquery:
                        return True
                    is_unspecified = True
            elif value is None:
                is_unspecified = True
            elif predicate.is_range and key.get_bounds:
                bounds = key.get_bounds(value)
                if not any(map(predicate.accepts, bounds)):
                    return True
        return None if is_unspecified else False


def is_included(entry: Entry, source: Source, run: Run) -> bool:
    """Whether `entry` takes part in `run`. `--from` and `--to` need a time key that they fit."""
    if run.only_source not in (None, entry.source):
        return False
    if run.from_day is None and run.to_day is None:
        return True
    key = get_key(entry, source.kind)
    if key is None or not key.is_time or entry.mode != "FULL":
        return False
    boundaries = (run.from_day, None if run.to_day is None else run.to_day + 1)
    return key.unit == "day" or all(day is None or get_date(day).day == 1 for day in boundaries)
