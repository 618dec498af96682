"""Writes bqferry's configuration and runs the binary."""

import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sandbox import addresses
from sandbox.dev import layout
from tests.model.compare import MismatchError
from tests.model.history import Catalog, Entry, Run, get_date
from tests.model.keys import get_key
from tests.model.selection import build_predicate
from tests.model.source import Source
from tests.model.statements import DATASET, get_view_name

_SHARD_COUNT = 2
_TIMEOUT_SECONDS = 600

# The table reports of one process, by entry name.
Reports = dict[str, dict[str, Any]]


def get_location_prefix(entry: Entry) -> str:
    return f"{entry.name}-{entry.location_index}"


def _omit_none(**members: Any) -> dict[str, Any]:
    return {name.replace("_", "-"): value for name, value in members.items() if value is not None}


def build_entry_config(entry: Entry, source: Source, name: str) -> dict[str, Any]:
    key = get_key(entry, source.kind)
    table = f"{source.name}_YYYYMMDD" if source.kind == "shards" else source.name
    terms = [build_predicate(term, key, source).sql for term in entry.terms]
    partition_by = [key.sql] if key and key.sql else None
    return _omit_none(
        source_table=_omit_none(
            database_name=DATASET,
            table_name=get_view_name(source.name) if entry.is_view else table,
            partition_filter=" AND ".join(terms) or None,
            partition_limit=entry.partition_limit,
            exclude_columns=entry.excluded_columns or None,
        ),
        replica_table=_omit_none(
            database_name=name,
            table_name=entry.name,
            table_location=f"s3://{name}/{get_location_prefix(entry)}",
            partition_by="none" if entry.key == "none" else partition_by,
            format=entry.format,
        ),
        transfer=entry.transfer,
        replication_mode=entry.mode,
        replication_strategy=None if entry.strategy == "unset" else entry.strategy,
    )


def _build_day_arguments(run: Run) -> list[str]:
    days = {"--from": run.from_day, "--to": run.to_day}
    return [f"{flag}={get_date(day)}" for flag, day in days.items() if day is not None]


@dataclass(frozen=True)
class Product:
    binary: Path
    # The name of the project, the bucket and the database.
    name: str
    catalog: Catalog
    sources: Mapping[str, Source]

    def execute_run(self, entries: Sequence[Entry], run: Run) -> list[Reports | None]:
        """Returns the reports of each process, or None for one that was killed."""
        arguments = [run.command, *run.flags, *_build_day_arguments(run)]
        if "--start-over" in run.flags:
            arguments += [f"--table={entry.name}" for entry in entries]
        commands = {
            "single": [arguments],
            "overlap": [arguments, arguments],
            "shards": [[*arguments, f"--shard={i}/{_SHARD_COUNT}"] for i in range(_SHARD_COUNT)],
        }[run.concurrency]
        return self._run_processes(commands, entries, run.has_grace_period, run.kill_fraction)

    def execute_verify(self, entries: Sequence[Entry], run: Run) -> Reports:
        command = ["verify", "--deep", *_build_day_arguments(run)]
        [reports] = self._run_processes([command], entries, True, None)
        assert reports is not None
        return reports

    def _build_config(self, entries: Sequence[Entry], has_grace_period: bool) -> dict[str, Any]:
        metastore = addresses.thrift(addresses.METASTORE_PORT)
        uri = f"glue://{addresses.REGION}" if self.catalog == "glue" else metastore
        return {
            "source-catalog": {"hive-metastore-uris": f"bigquery://{self.name}"},
            "replica-catalog": {"hive-metastore-uris": uri},
            "housekeeping": {"expired-path-duration": "P3D" if has_grace_period else "PT0S"},
            "table-replications": [
                build_entry_config(entry, self.sources[entry.source], self.name)
                for entry in entries
            ],
        }

    def _run_processes(
        self,
        commands: list[list[str]],
        entries: Sequence[Entry],
        has_grace_period: bool,
        kill_fraction: float | None,
    ) -> list[Reports | None]:
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            config = directory / "config.yml"
            config.write_text(json.dumps(self._build_config(entries, has_grace_period)))
            children = []
            for index, command in enumerate(commands):
                stdout = stack.enter_context((directory / f"{index}.out").open("w+"))
                stderr = stack.enter_context((directory / f"{index}.err").open("w+"))
                is_killed = kill_fraction is not None and index == 0
                process = subprocess.Popen(
                    [self.binary, *command, "--config", config, "--json"],
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=subprocess.PIPE if is_killed else stderr,
                    env=layout.client_environment(),
                    text=True,
                )
                stack.enter_context(process)
                stack.callback(process.kill)
                children.append((process, stdout, stderr))
            if kill_fraction is not None:
                self._kill_after_tables(children[0][0], int(kill_fraction * len(entries)))
            return [self._wait_for_reports(*child, entries) for child in children]

    def _kill_after_tables(self, process: subprocess.Popen[str], table_count: int) -> None:
        """Kills `process` once its log has mentioned `table_count` tables for a second time."""
        assert process.stderr
        line_counts = Counter[str]()
        for line in process.stderr:
            # A table's first line is its plan, and later ones follow a publication.
            line_counts.update(set(re.findall(rf"{self.name}\.\w+", line)))
            if line_counts and sum(count > 1 for count in line_counts.values()) >= table_count:
                process.kill()
                return

    def _wait_for_reports(
        self,
        process: subprocess.Popen[str],
        stdout: IO[str],
        stderr: IO[str],
        entries: Sequence[Entry],
    ) -> Reports | None:
        try:
            status = process.wait(_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise MismatchError("process", f"no exit within {_TIMEOUT_SECONDS} s") from None
        if status < 0 and process.stderr:
            return None
        stdout.seek(0)
        stderr.seek(0)
        tables = json.loads(stdout.read() or "{}").get("tables", [])
        reports = {table["replica"].rpartition(".")[2]: table for table in tables}
        has_failure = any(table["error"] or table.get("differences") for table in tables)
        if reports.keys() != {entry.name for entry in entries} or has_failure != (status != 0):
            detail = f"exit status {status} with reports of {sorted(reports)}"
            raise MismatchError("process", f"{detail}: {stderr.read()[-1000:]}")
        return reports
