"""Generates a history from a seed."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, get_args

from tests.model.changes import apply_change
from tests.model.coverage import RECONFIGURABLE_SETTINGS
from tests.model.history import (
    DAY_COUNT,
    FIRST_DAY,
    NULL_DAY,
    Catalog,
    Change,
    ChangeKind,
    Damage,
    DamageKind,
    Entry,
    Flag,
    Format,
    History,
    KeyKind,
    Reconfigure,
    Run,
    SourceDefinition,
    SourceKind,
    Step,
    Term,
    TermKind,
)
from tests.model.keys import get_key
from tests.model.source import FIXED_COLUMNS, REGIONS, Column, Source, define_source

_SOURCE_COUNT = 3
_ENTRIES_PER_SOURCE = 4
_ROUND_COUNT = 8
_IMMUTABLE_NAMES = {"created", *(column.name for column in FIXED_COLUMNS)}

# A repeated name is drawn more often.
_ROW_CHANGES = (
    "insert", "insert", "late-row", "late-row", "update", "set-status", "delete", "delete-oldest",
    "delete-row", "move", "move-oldest", "move-row", "restore", "restore", "truncate", "recreate",
    "expire", "expire", "buffer", "buffer", "flush", "update-lookup",
)  # fmt: skip
_SCHEMA_CHANGES = (
    "add-column", "add-column", "drop-column", "rename-column", "drop-and-rename",
    "rename-and-add", "add-dropped", "relax-column", "widen-column", "add-field",
)  # fmt: skip
# A change is often followed, one run later, by one of these on the same source.
_FOLLOW_UPS = {
    "delete": ("late-row", "restore"),
    "delete-oldest": ("late-row", "restore"),
    "expire": ("late-row", "restore", "expire", "insert"),
    "late-row": ("restore", "delete-oldest"),
    "truncate": ("restore",),
    "buffer": ("flush",),
    "add-column": ("drop-and-rename",),
    "drop-column": ("add-dropped",),
}
_CONCURRENT_CHANGES = (
    "insert", "add-column", "update", "move", "rename-column", "delete-row", "drop-column",
    "add-column",
)  # fmt: skip
_RUN_KINDS = (
    "plain", "plain", "days", "days", "shards", "overlap", "kill", "kill", "concurrent",
    "concurrent", "expiry", "expiry", "force", "archive-missing", "allow-data-loss",
    "start-over", "housekeep",
)  # fmt: skip


def generate_history(seed: int) -> History:
    return _Generator(seed).generate()


class _Generator:
    def __init__(self, seed: int) -> None:
        self.seed, self.random = seed, random.Random(seed)
        self.remaining_choices: dict[Sequence[Any], list[Any]] = {}
        self.sources: dict[str, Source] = {}
        self.entries: dict[str, Entry] = {}
        self.steps: list[Step] = []
        self.follow_ups: dict[str, list[str]] = {}
        self.dropped_columns: dict[str, list[Column]] = {}

    def draw_choice[T](self, choices: Sequence[T]) -> T:
        """Samples without replacement, so that a short history has many different features."""
        remaining = self.remaining_choices.setdefault(choices, [])
        if not remaining:
            remaining += self.random.sample(choices, len(choices))
        choice: T = remaining.pop()
        return choice

    def draw_bool(self, probability: float) -> bool:
        return self.random.random() < probability

    def generate(self) -> History:
        # Consecutive seeds rotate through the kinds of source and the catalogs.
        kinds: tuple[SourceKind, ...] = (*get_args(SourceKind), "timestamp", "day")
        definitions = tuple(
            SourceDefinition(
                f"t{i}",
                kinds[(self.seed * _SOURCE_COUNT + i * 4) % len(kinds)],
                self.draw_bool(0.25),
            )
            for i in range(_SOURCE_COUNT)
        )
        for definition in definitions:
            source = self.sources[definition.name] = define_source(definition)
            days = (*sorted(self.random.sample(range(DAY_COUNT - 1), 4)), NULL_DAY)
            self.add_changes([Change(source.name, "insert", days[: self.random.choice((4, 4, 5))])])
            for _ in range(_ENTRIES_PER_SOURCE):
                entry = self.generate_entry(f"e{len(self.entries)}", source)
                self.entries[entry.name] = entry
        entries = tuple(self.entries.values())
        self.add_run(self.random.choice(("plain", "plain", "days", "shards", "overlap", "kill")))
        for _ in range(_ROUND_COUNT):
            self.add_round()
        self.add_run("plain")
        catalog = get_args(Catalog)[self.seed % 2]
        return History(self.seed, catalog, definitions, entries, tuple(self.steps))

    def generate_entry(self, name: str, source: Source) -> Entry:
        keys: tuple[KeyKind, ...] = get_args(KeyKind)
        key = "default" if self.draw_bool(0.35) else self.draw_choice(keys)
        coarser_key: dict[str, KeyKind] = {"day": "month", "timestamp": "tokyo-day"}
        if self.draw_bool(0.3):
            key = coarser_key.get(source.kind, key)
        if (source.kind, key) in (("month", "month"), ("timestamp", "utc-day"), ("day", "day")):
            key = self.random.choice((key, "default"))
        formats: tuple[Format, ...] = (*get_args(Format), "parquet", "iceberg")
        is_view = source.kind != "shards" and self.draw_bool(0.15)
        entry = Entry(name, source.name, is_view, key, format=self.draw_choice(formats))
        probabilities = {
            "terms": 0.55, "partition_limit": 0.15, "excluded_columns": 0.2, "strategy": 0.7,
            "transfer": 0.4,
        }  # fmt: skip
        for setting, probability in probabilities.items():
            if self.draw_bool(probability):
                entry = self.change_setting(entry, setting)
        return self.change_setting(entry, "mode") if self.draw_bool(0.1) else entry

    def change_setting(self, entry: Entry, setting: str) -> Entry:
        source, choose = self.sources[entry.source], self.random.choice
        has_key = get_key(entry, source.kind) is not None
        columns = self.list_mutable_columns(source) + self.dropped_columns.get(source.name, [])
        names = [column.name for column in columns] * 3 + ["info.b", "info.b", "email", "misspelt"]
        generators: dict[str, Callable[[], Any]] = {
            "terms": lambda: self.generate_terms(entry),
            "partition_limit": lambda: (
                choose((1, 2, 3)) if has_key and not entry.partition_limit else None
            ),
            "excluded_columns": lambda: (
                ()
                if entry.is_view or (entry.excluded_columns and self.draw_bool(0.5))
                else tuple(sorted({*entry.excluded_columns, choose(names)}))
            ),
            "strategy": lambda: self.draw_choice(("unset", "UPSERT", "PROPAGATE_DELETES")),
            "mode": lambda: self.draw_choice(("FULL_OVERWRITE", "METADATA_UPDATE")),
            "transfer": lambda: (
                "stream" if entry.transfer == "extract" and entry.format != "avro" else "extract"
            ),
            "location_index": lambda: entry.location_index + 1,
        }
        return replace(entry, **{setting: generators[setting]()})

    def generate_terms(self, entry: Entry) -> tuple[Term, ...]:
        if entry.terms and self.draw_bool(0.5):
            # A moving window, or another constant.
            return tuple(replace(t, operand=(t.operand + 1) % 5) for t in entry.terms)
        if entry.terms and self.draw_bool(0.4):
            return ()
        kinds: tuple[TermKind, ...] = (*get_args(TermKind), "key", "status")
        kind = self.draw_choice(kinds)
        operand = self.random.choice((0, 0, 1) if kind == "status" else (1, 2, 3))
        has_second_term = kind != "status" and self.draw_bool(0.25)
        return (Term(kind, operand + 2 * (kind == "to-day")), *[Term("status")] * has_second_term)

    def list_mutable_columns(self, source: Source) -> list[Column]:
        return [c for c in source.columns if c.name not in _IMMUTABLE_NAMES and "." not in c.name]

    def add_changes(self, changes: Sequence[Change]) -> None:
        self.steps += changes
        self.update_sources(changes)

    def update_sources(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self.sources[change.source], _ = apply_change(self.sources[change.source], change)

    def reconfigure_entry(self, entry: Entry) -> None:
        if entry != self.entries[entry.name]:
            self.entries[entry.name] = entry
            self.steps.append(Reconfigure(entry))

    def add_round(self) -> None:
        self.resolve_failures()
        for name in self.sources:
            kinds = self.follow_ups.pop(name, [])
            kinds += [
                self.draw_choice(_ROW_CHANGES) for _ in range(self.random.choice((0, 1, 1, 2)))
            ]
            if self.draw_bool(0.35):
                kinds.append(self.draw_choice(_SCHEMA_CHANGES))
            for kind in kinds:
                self.add_changes(self.generate_changes(name, kind))
                if kind in _FOLLOW_UPS and self.draw_bool(0.6):
                    follow_up = self.random.choice(_FOLLOW_UPS[kind])
                    self.follow_ups.setdefault(name, []).append(follow_up)
        for entry in self.random.sample(list(self.entries.values()), 3):
            setting = self.draw_choice(
                (*RECONFIGURABLE_SETTINGS, "terms", "strategy", "excluded_columns")
            )
            self.reconfigure_entry(self.change_setting(entry, setting))
        for _ in range(self.random.choice((0, 1, 2))):
            damage: DamageKind = self.draw_choice(("data-file", "data-file", "metadata"))
            name = self.random.choice(list(self.entries))
            self.steps.append(Damage(name, damage, self.random.choice((0, 0, 1, 2))))
        self.add_run(self.draw_choice(_RUN_KINDS))

    def resolve_failures(self) -> None:
        """Undoes settings that would otherwise fail or idle an entry in every later run."""
        for entry in list(self.entries.values()):
            source = self.sources[entry.source]
            if entry.mode == "METADATA_UPDATE" or (entry.mode != "FULL" and self.draw_bool(0.4)):
                entry = replace(entry, mode="FULL")
            if self.draw_bool(0.5):
                present = tuple(filter(source.find_column, entry.excluded_columns))
                entry = replace(entry, excluded_columns=present)
            is_increment = entry.terms and get_key(entry, source.kind) is None
            if entry.strategy == "UPSERT" and is_increment and self.draw_bool(0.5):
                entry = replace(entry, strategy="unset")
            self.reconfigure_entry(entry)

    def add_run(self, kind: str) -> None:
        run = Run("run", has_grace_period=self.draw_bool(0.5))
        name = self.random.choice(list(self.sources))
        if kind != "start-over" and self.draw_bool(0.2):
            run = replace(
                run, flags=(self.draw_choice(("--archive-missing", "--allow-data-loss")),)
            )
        match kind:
            case "days":
                first, last = self.random.choice(((1, None), (3, None), (None, 2), (1, 3), (2, 4)))
                run = replace(run, from_day=first, to_day=last)
            case "shards":
                run = replace(run, concurrency="shards")
            case "overlap":
                run = replace(run, concurrency="overlap")
            case "kill":
                run = replace(run, kill_fraction=self.random.choice((0.0, 0.1, 0.2, 0.4)))
                run = replace(run, concurrency=self.random.choice(("single", "single", "shards")))
            case "concurrent":
                changes = self.generate_concurrent_changes()
                index = self.random.choice((0, 0, 1, 2, 4, 8))
                run = replace(run, concurrent_changes=changes, concurrent_job_index=index)
            case "expiry":
                run = replace(run, expiring_sources=tuple(self.sources))
            case "force":
                run = replace(run, flags=("--force",))
            case "archive-missing":
                run = replace(run, flags=("--archive-missing",))
            case "allow-data-loss":
                run = replace(run, flags=("--allow-data-loss",))
            case "start-over":
                self.steps.append(replace(run, flags=("--start-over",), only_source=name))
            case "housekeep":
                self.steps += [run, Run("housekeep", has_grace_period=False)]
                return
        self.steps.append(run)
        for name in run.expiring_sources:
            if self.draw_bool(0.7):
                self.add_changes([Change(name, "clear-expiration")])
            if self.draw_bool(0.4):
                self.follow_ups.setdefault(name, []).append(
                    self.draw_choice(("late-row", "restore"))
                )
        # A type change fails partitioned replicas until they start over.
        for name in self.list_widened_sources():
            flags: tuple[Flag, ...] = ("--start-over", "--allow-data-loss")
            self.steps.append(Run("run", flags=flags, only_source=name))

    def list_widened_sources(self) -> list[str]:
        """Returns the sources with a column that was widened just before the last run."""
        names = []
        for step in reversed(self.steps[:-1]):
            if isinstance(step, Run):
                break
            if isinstance(step, Change) and step.kind == "widen-column":
                names.append(step.source)
        return names

    def generate_concurrent_changes(self) -> tuple[Change, ...]:
        changes = []
        for name in self.sources:
            changes += self.generate_changes(name, self.draw_choice(_CONCURRENT_CHANGES))
        self.update_sources(changes)
        return tuple(changes)

    def generate_changes(self, name: str, kind: str) -> list[Change]:
        if kind in _SCHEMA_CHANGES:
            return self.generate_schema_changes(name, kind)
        return self.generate_row_changes(name, kind)

    def generate_row_changes(self, name: str, kind: str) -> list[Change]:
        source, choose = self.sources[name], self.random.choice
        days = _list_days(source.rows) or [0]
        deleted_days = [day for day in _list_days(source.deleted_rows) if day not in days] or days
        oldest = next((day for day in days if day != NULL_DAY), 0)
        any_day = choose((*range(DAY_COUNT), DAY_COUNT - 1, NULL_DAY))
        # Inserts into expired partitions are discarded while the expiration is set.
        clear = [Change(name, "clear-expiration")] if source.expiration_cutoff else []
        base: Any = kind.removesuffix("-oldest").removesuffix("-row")
        match kind:
            case "insert" | "buffer":
                changes = [Change(name, base, (any_day,), self.draw_bool(0.5))]
                is_unplaced = kind == "buffer" and self.draw_bool(0.4)
                return changes + [Change(name, "flush-to-unpartitioned")] * is_unplaced
            case "late-row":
                return [*clear, Change(name, "insert", (choose(deleted_days),), True)]
            case "restore":
                return [*clear, Change(name, "restore", (choose(deleted_days),))]
            case "set-status":
                selected = days if self.draw_bool(0.3) else [choose(days)]
                return [Change(name, base, tuple(selected), argument=choose(("closed", "open")))]
            case "truncate" | "recreate":
                retained = tuple(days[choose((0, 1)) :]) if kind == "recreate" else ()
                inserts = [Change(name, "insert", tuple(self.random.sample(range(DAY_COUNT), 2)))]
                return [Change(name, base, retained), *inserts * self.draw_bool(0.6)]
            case "expire":
                cutoff = 3 if source.kind == "month" else oldest + 1
                return [Change(name, "expire", target_day=cutoff)]
            case "update-lookup":
                return [Change(name, base, argument=choose(REGIONS))]
        day = oldest if kind.endswith("-oldest") else choose(days)
        target_day = any_day if base == "move" else 0
        return [Change(name, base, (day,), kind.endswith("-row"), target_day)]

    def generate_schema_changes(self, name: str, kind: str) -> list[Change]:
        source, choose = self.sources[name], self.random.choice
        columns, new_name = self.list_mutable_columns(source), f"c{source.revision}"
        days = _list_days(source.rows)
        filled_days = tuple(days if self.draw_bool(0.5) else days[:1])
        dropped = self.dropped_columns.setdefault(name, [])

        def build_change(kind: ChangeKind, column: str, argument: str = "") -> Change:
            return Change(name, kind, column=column, argument=argument)

        def add_and_fill(column: str, type_name: str) -> list[Change]:
            add = build_change("add-field" if "." in column else "add-column", column, type_name)
            return [add, Change(name, "fill-column", filled_days, column=column)]

        pairs = [(a, b) for a in columns for b in columns if a != b and a.type == b.type]
        integers = [column for column in columns if column.type == "INT64"]
        match kind:
            case "relax-column":
                return [build_change("relax-column", "id")]
            case "add-field":
                return add_and_fill(f"info.{new_name}", "INT64")
            case "widen-column" if integers:
                return [build_change("widen-column", choose(integers).name)]
            case "add-dropped" if dropped:
                column = dropped.pop()
                return add_and_fill(column.name, column.type)
            case "drop-column" if columns:
                dropped.append(choose(columns))
                return [build_change("drop-column", dropped[-1].name)]
            case "rename-column" if columns:
                return [build_change("rename-column", choose(columns).name, new_name)]
            case "rename-and-add" if columns:
                column = columns[0]
                rename = build_change("rename-column", column.name, new_name)
                return [rename, *add_and_fill(column.name, column.type)]
            case "drop-and-rename" if pairs:
                old, new = choose(pairs)
                drop = build_change("drop-column", old.name)
                return [drop, build_change("rename-column", new.name, old.name)]
        return add_and_fill(new_name, choose(("INT64", "STRING")))


def _list_days(rows: Sequence[Any]) -> list[int]:
    return sorted({(row["day"] - FIRST_DAY).days if row["day"] else NULL_DAY for row in rows})
