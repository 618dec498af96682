"""Executes a history against the sandbox, and compares each replica after each run."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import assert_never

from trino.exceptions import TrinoQueryError

from tests.model import statements
from tests.model.changes import apply_change, complete_expiry, schedule_expiry
from tests.model.compare import Comparison, MismatchError, TableResult
from tests.model.coverage import RECONFIGURABLE_SETTINGS, Feature, list_features
from tests.model.history import Change, Damage, Entry, History, Reconfigure, Run, Step, get_today
from tests.model.keys import Key, get_key
from tests.model.product import Product, Reports, get_location_prefix
from tests.model.reader import ReplicaReader
from tests.model.replica import Replica, Rows, format_difference
from tests.model.rules import Ambiguity, Rule, TableState
from tests.model.selection import Selection, is_included
from tests.model.services import Services
from tests.model.source import Source, define_source
from tests.model.table_oracle import has_untraceable_change

_MIN_EXPIRY_DELAY_SECONDS = 3.0
_MAX_ATTEMPTS = 4


@dataclass(frozen=True)
class Mismatch:
    entry_name: str
    step_index: int
    category: str
    message: str


@dataclass(frozen=True)
class Options:
    binary: Path
    # Omits the flags and report fields that older releases lack.
    is_legacy: bool = False
    on_mismatch: Callable[[Mismatch], None] | None = None


@dataclass
class Report:
    passed_count: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    coverage: Counter[Feature] = field(default_factory=Counter)


class _ClockError(Exception):
    """A run outlasted a scheduled expiry or the UTC date, so its result is not predictable."""


def execute_history(history: History, options: Options) -> Report:
    max_run_seconds = 0.0
    for _ in range(_MAX_ATTEMPTS):
        services = Services()
        execution = _Execution(history, options, services, max_run_seconds)
        try:
            return execution.execute_steps()
        except _ClockError:
            max_run_seconds = 1.5 * execution.max_run_seconds
        finally:
            services.delete_datasets()
    raise RuntimeError(f"seed {history.seed}: a run outlasted its expiry {_MAX_ATTEMPTS} times")


class _Execution:
    def __init__(
        self, history: History, options: Options, services: Services, max_run_seconds: float
    ) -> None:
        self.history, self.options, self.services = history, options, services
        self.sources = {source.name: define_source(source) for source in history.sources}
        # An entry is removed at its first mismatch.
        self.entries = {entry.name: entry for entry in history.entries}
        self.states: dict[str, TableState] = defaultdict(TableState)
        # The features that each entry has met since its last comparison.
        self.pending_features: dict[str, set[Feature]] = defaultdict(set)
        self.reader = ReplicaReader(services, history.catalog)
        self.product = Product(options.binary, services.name, history.catalog, self.sources)
        self.report = Report()
        self.step_index = 0
        self.start_date = get_today()
        self.max_run_seconds = max_run_seconds

    def execute_steps(self) -> Report:
        for source in self.sources.values():
            self.services.execute_operations(statements.build_setup(source))
        for index, step in enumerate(self.history.steps):
            self.step_index = index
            self._execute_step(step)
        self._compare_with_trino()
        if get_today() != self.start_date:
            raise _ClockError
        return self.report

    def _execute_step(self, step: Step) -> None:
        match step:
            case Change():
                self._apply_change(step)
            case Reconfigure(entry):
                if previous := self.entries.get(entry.name):
                    self.entries[entry.name] = entry
                    self.pending_features[entry.name].update(
                        ("changed setting", name)
                        for name in RECONFIGURABLE_SETTINGS
                        if getattr(entry, name) != getattr(previous, name)
                    )
            case Damage():
                if step.entry_name in self.entries:
                    self._apply_damage(self.entries[step.entry_name], step)
            case Run():
                self._execute_run(step)
            case _:
                assert_never(step)

    def _add_source_feature(self, source_name: str, feature: Feature) -> None:
        for entry in self.entries.values():
            if entry.source == source_name:
                self.pending_features[entry.name].add(feature)

    def _apply_change(self, change: Change) -> None:
        self.sources[change.source], operations = apply_change(self.sources[change.source], change)
        self.services.execute_operations(operations)
        if operations:
            self._add_source_feature(change.source, ("change", change.kind))

    def _get_key(self, entry: Entry) -> Key | None:
        return get_key(entry, self.sources[entry.source].kind)

    def _apply_damage(self, entry: Entry, damage: Damage) -> None:
        state = self.states[entry.name]
        partitions = state.replica.partitions
        values = sorted((value for value in partitions if partitions[value].files), key=str)
        if not values:
            return
        if damage.damage == "metadata":
            prefix = f"{get_location_prefix(entry)}/_bqferry/"
            self.services.delete_objects(self.services.list_objects(prefix))
            state = replace(state, is_metadata_deleted=True)
        else:
            value = values[damage.partition_index % len(values)]
            self.services.delete_objects(partitions[value].files[:1])
            [replica] = self._read_replicas([entry])
            damaged = state.damaged_partitions | {value}
            state = replace(state, replica=replica, damaged_partitions=damaged)
        self.states[entry.name] = state
        self.pending_features[entry.name].add(("damage", damage.damage))

    def _read_replicas(self, entries: Sequence[Entry]) -> list[Replica]:
        objects = self.services.list_objects()
        return [self.reader.read_replica(entry, self._get_key(entry), objects) for entry in entries]

    def _execute_run(self, run: Run) -> None:
        if self.options.is_legacy:
            new_flags = ("--archive-missing", "--allow-data-loss")
            run = replace(run, flags=tuple(flag for flag in run.flags if flag not in new_flags))
        delay = _MIN_EXPIRY_DELAY_SECONDS + 1.5 * self.max_run_seconds
        expiry_time = datetime.now(UTC) + timedelta(seconds=delay)
        for name in run.expiring_sources:
            self.sources[name], operations = schedule_expiry(self.sources[name], expiry_time)
            self.services.execute_operations(operations)

        entries = [e for e in self.entries.values() if is_included(e, self.sources[e.source], run)]
        try:
            start_time = time.monotonic()
            reports, versions = self._run_with_changes(entries, run)
            self.max_run_seconds = max(self.max_run_seconds, time.monotonic() - start_time)
            expired_sources = self._complete_expiries(expiry_time)
            verifiable = self._compare_replicas(entries, run, reports, versions)
            self._verify_replicas([e for e in verifiable if e.source not in expired_sources], run)
        except MismatchError as error:
            for entry in entries:
                self._record_mismatch(entry, error)

    def _complete_expiries(self, expiry_time: datetime) -> list[str]:
        """Waits until `expiry_time`, and returns the names of the sources that it changes."""
        names = [name for name, source in self.sources.items() if source.expiring_partition]
        if names:
            remaining_seconds = (expiry_time - datetime.now(UTC)).total_seconds()
            if remaining_seconds <= 0:
                raise _ClockError
            # The emulator rounds the expiration to milliseconds.
            time.sleep(remaining_seconds + 0.01)
        for name in names:
            self.sources[name], operations = complete_expiry(self.sources[name])
            self.services.execute_operations(operations)
            is_sharded = self.sources[name].kind == "shards"
            feature = "expire-shard" if is_sharded else "expire-partition"
            self._add_source_feature(name, ("change", feature))
        return names

    def _run_with_changes(
        self, entries: Sequence[Entry], run: Run
    ) -> tuple[list[Reports | None], dict[str, list[Source]]]:
        """Returns the reports, and each version of each source that the run could have read."""
        versions = {name: [source] for name, source in self.sources.items()}
        changes, script = [], []
        for change in run.concurrent_changes:
            source, operations = apply_change(versions[change.source][-1], change)
            # The model has no version for the state between two statements of one change.
            if len(operations) == 1 and isinstance(operations[0], str):
                versions[change.source].append(source)
                changes.append(change)
                script.append(operations[0])
        fault_id = script and self.services.add_sql_fault(script, run.concurrent_job_index)
        try:
            reports = self.product.execute_run(entries, run) if entries else []
        finally:
            is_fired = bool(fault_id and self.services.remove_fault(fault_id))
        if not is_fired:
            return reports, {name: sources[:1] for name, sources in versions.items()}
        for change in changes:
            self.sources[change.source] = versions[change.source][-1]
            is_schema_change = change.kind.endswith("-column") and change.kind != "fill-column"
            feature = ("concurrent change", "schema" if is_schema_change else "rows")
            self._add_source_feature(change.source, feature)
        return reports, versions

    def _compare_replicas(
        self,
        entries: Sequence[Entry],
        run: Run,
        reports: list[Reports | None],
        versions: dict[str, list[Source]],
    ) -> list[Entry]:
        """Returns the entries that `verify --deep` must accept."""
        replicas = self._read_replicas(entries)
        # A catalog may still be executing the last request of a killed process.
        while None in reports and (latest := self._read_replicas(entries)) != replicas:
            replicas = latest
        verifiable = []
        for entry, replica in zip(entries, replicas, strict=True):
            state, catalog = self.states[entry.name], self.history.catalog
            selections = [Selection(entry, source, run) for source in versions[entry.source]]
            if any(has_untraceable_change(selection, state) for selection in selections):
                self.report.coverage["ambiguity", Ambiguity.UNTRACEABLE_SCHEMA.name] += 1
                del self.entries[entry.name]
                continue
            result = self._build_result(entry, run, reports)
            comparison = Comparison(selections, state, replica, catalog == "glue")
            try:
                if run.command == "housekeep":
                    self.states[entry.name] = comparison.check_housekeeping(result)
                else:
                    self.states[entry.name] = comparison.check_result(result)
            except MismatchError as error:
                self._record_mismatch(entry, error)
                continue
            if comparison.is_verifiable:
                verifiable.append(entry)
            features = set(list_features(entry, self.sources[entry.source].kind, catalog, run))
            if run.command == "run":
                features |= self.pending_features.pop(entry.name, set())
            for reason in comparison.reasons:
                features.add(("rule" if isinstance(reason, Rule) else "ambiguity", reason.name))
            status = "killed" if result.is_killed else "failed" if result.errors else "succeeded"
            self.report.coverage.update({*features, ("result", status)})
            self.report.passed_count += 1
        return verifiable

    def _build_result(self, entry: Entry, run: Run, reports: list[Reports | None]) -> TableResult:
        tables = [report[entry.name] for report in reports if report]
        errors = tuple(table["error"] for table in tables if table["error"])
        has_total = run.command == "run" and run.concurrency == "single" and tables
        is_counted = has_total and not self.options.is_legacy
        count = tables[0].get("partitions_archived", -1) if is_counted else None
        return TableResult(errors, None in reports, count)

    def _verify_replicas(self, entries: Sequence[Entry], run: Run) -> None:
        reports = self.product.execute_verify(entries, run) if entries else {}
        for entry in entries:
            report = reports[entry.name]
            if report["status"] == "matches":
                self.report.coverage["result", "verified"] += 1
            else:
                self.report.passed_count -= 1
                detail = str(report["error"] or report["differences"])
                self._record_mismatch(entry, MismatchError("verify", detail))

    def _compare_with_trino(self) -> None:
        """Checks this test's own reader, on one undamaged replica of each format."""
        entries = {
            entry.format: entry
            for entry in self.entries.values()
            if self.states[entry.name].records and not self.states[entry.name].damaged_partitions
            # The sandbox's Trino finds Iceberg tables only in the metastore.
            if (entry.format, self.history.catalog) != ("iceberg", "glue")
        }
        for entry in entries.values():
            replica = self.states[entry.name].replica
            expected = sum((partition.rows for partition in replica.partitions.values()), Rows())
            try:
                actual = self.reader.query_trino(entry, self._get_key(entry), replica)
            except TrinoQueryError as error:
                self._record_mismatch(entry, MismatchError("trino", error.message))
                continue
            if actual == expected:
                self.report.coverage["result", "read-by-trino"] += 1
            else:
                detail = f"expected {format_difference(expected, actual)}"
                self._record_mismatch(entry, MismatchError("trino", detail))

    def _record_mismatch(self, entry: Entry, error: MismatchError) -> None:
        if self.entries.pop(entry.name, None):
            mismatch = Mismatch(entry.name, self.step_index, error.category, str(error))
            self.report.mismatches.append(mismatch)
            if self.options.on_mismatch:
                self.options.on_mismatch(mismatch)
