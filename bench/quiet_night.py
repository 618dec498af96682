"""Many replicas that are already up to date."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import backfill, data, metastore
from bench.harness import Harness
from bench.report import Row, row
from bench.world import CLOUD, INSTANT, REQUESTS_PER_SECOND, Table, Usage, World, expect

PARTITIONS_PER_TABLE = 100
# As in bench/services/world.rs.
MODIFIED_MS = 1_704_153_600_000


def quiet_night(harness: Harness) -> list[Row]:
    names = (f"table_{index:04}" for index in range(harness.scaled(300)))
    world = World(data.parquet(64 << 10), dict.fromkeys(names, Table(PARTITIONS_PER_TABLE)))
    ours, documents = _our_replicas(harness, world)
    theirs = "" if harness.ours_only else _peers_replicas(world)
    world = replace(world, documents=documents)
    sides = harness.interleave(
        ours=partial(_ours, harness, world, ours),
        peer=partial(_peer, harness, world, theirs, "expert", world.partitions),
        tables_only=partial(_peer, harness, world, theirs, "table_times", len(world.tables)),
    )
    shortcut = sides.pop("tables_only", None)
    if not harness.ours_only:
        sides["floor"] = Usage(_floor(world))
    rows = [row("quiet-night", sides, "wall", target=5)]
    if shortcut:
        rows.append(row("quiet-night-table-times", sides | {"peer": shortcut}, "wall", target=None))
    return rows


def _floor(world: World) -> float:
    """The wait for every table's time in BigQuery, by one query or by a request for each."""
    asking = CLOUD.request_seconds + max(0, len(world.tables) / REQUESTS_PER_SECOND - 1)
    return CLOUD.request_seconds + min(CLOUD.job_seconds, asking)


def _ours(harness: Harness, world: World, database: str) -> Usage:
    with harness.serve(world) as services:
        usage, tables = harness.bqferry(services, "run", database)
        services.expect(extracts=0, files=0)
    expect("unchanged tables", sum(t["status"] == "unchanged" for t in tables), len(world.tables))
    expect("partitions skipped", sum(t["partitions_skipped"] for t in tables), world.partitions)
    return usage


def _peer(harness: Harness, world: World, database: str, script: str, unchanged: int) -> Usage:
    with harness.serve(world) as services:
        usage, output = harness.peer(services, script, database)
        services.expect(extracts=0, files=0)
    expect("unchanged", int(output), unchanged)
    return usage


def _our_replicas(harness: Harness, world: World) -> tuple[str, dict[str, str]]:
    """Their database, and their objects in S3. A run makes whatever is missing."""
    database, documents = _recall(world, "ours")
    with harness.serve(replace(world, model=INSTANT, documents=documents)) as services:
        try:
            harness.bqferry(services, "run", database)
        finally:
            documents = services.documents()
            _remember(world, "ours", database, documents)
    expect("partitions", metastore.count_partitions(database), world.partitions)
    return database, documents


def _peers_replicas(world: World) -> str:
    database, _ = _recall(world, "peer")
    _remember(world, "peer", database, {})
    backfill.register(world, database, "run", source_modified=str(MODIFIED_MS))
    return database


def _recall(world: World, side: str) -> tuple[str, dict[str, str]]:
    """What an earlier invocation set up, while the metastore still has it."""
    file = _record(world, side)
    if file.exists():
        database, documents = json.loads(file.read_text())
        if metastore.has_database(database):
            return database, documents
    print(f"  {side}: registering {world.partitions} partitions, this once", file=sys.stderr)
    return metastore.create_database(), {}


def _remember(world: World, side: str, database: str, documents: dict[str, str]) -> None:
    _record(world, side).write_text(json.dumps([database, documents]))


def _record(world: World, side: str) -> Path:
    return data.FOLDER / f"quiet-{side}-{len(world.tables)}.json"
