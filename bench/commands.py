"""Each command without a peer. The services answer at once, and the catalog is Glue in memory."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bench import data
from bench.harness import GLUE, Harness, logged, median
from bench.report import Row
from bench.world import INSTANT, Table, Usage, World, expect

# (step, command, each table's status)
STEPS = [
    ("plan", "plan", "replicate"),
    ("first-run", "run", "replicated"),
    ("quiet-run", "run", "unchanged"),
    ("verify", "verify", "matches"),
    ("housekeep", "housekeep", None),
]
FILE_BYTES = 16 << 10
# Or the times would be the quota's, and not the command's.
UNPACED = "--concurrency.requests-per-second=1000"
ICEBERG = "--table-replications[0].replica-table.format=iceberg"


def _world(shape: data.Shape, tables: int, partitions: int) -> World:
    return World(shape, {f"table_{i:04}": Table(partitions) for i in range(tables)}, INSTANT)


def _partitions(tables: int, count: int) -> World:
    return _world(data.parquet(FILE_BYTES), tables, max(1, count // tables))


# The usual count of each thing, and a world with so many. A table has at most 10,000 partitions.
INPUTS: dict[str, tuple[int, Callable[[int], World]]] = {
    "partitions": (10_000, partial(_partitions, 10)),
    # Many tables, since each gathers its slices for a snapshot.
    "iceberg-partitions": (10_000, partial(_partitions, 100)),
    "tables": (300, lambda count: _world(data.parquet(FILE_BYTES), count, 3)),
    "columns": (1000, lambda count: _world(data.wide_parquet(max(2, count)), 1, 30)),
}


def commands(harness: Harness) -> list[Row]:
    return [row for what in INPUTS for row in _time(harness, what, 1)]


def scale(harness: Harness) -> list[Row]:
    """At ten times the size, a growth of 10 is linear."""
    rows = []
    for what in INPUTS:
        usual = _time(harness, what, 1)
        rows += usual
        for small, large in zip(usual, _time(harness, what, 10), strict=True):
            growth = {
                "wall_growth": large.ours / small.ours,
                "cpu_growth": large.more["cpu"] / small.more["cpu"],
            }
            rows.append(replace(large, more=large.more | growth))
    return rows


def _time(harness: Harness, what: str, times: int) -> list[Row]:
    usual, make = INPUTS[what]
    count = harness.scaled(usual) * times
    print(f" {count} {what}", file=sys.stderr)
    rounds = [
        _steps(harness, make(count), what.startswith("iceberg")) for _ in range(harness.rounds)
    ]
    medians = map(median, zip(*rounds, strict=True))
    return [
        Row(f"{step}-{count}-{what}", "s", it.wall, more={"cpu": it.cpu, "memory_mb": it.memory})
        for (step, _, _), it in zip(STEPS, medians, strict=True)
    ]


def _steps(harness: Harness, world: World, is_iceberg: bool) -> list[Usage]:
    usages = []
    own = [UNPACED, ICEBERG] if is_iceberg else [UNPACED]
    harness = replace(harness, overrides=(*own, *harness.overrides))
    with harness.serve(world) as services:
        for step, command, status in STEPS:
            usage, tables = harness.bqferry(services, command, "lake", GLUE)
            done = sum(status is None or table["status"] == status for table in tables)
            expect(f"{step}'s finished tables", done, len(world.tables))
            usages.append(logged(step, usage))
        in_glue = 0 if is_iceberg else world.partitions
        services.expect(**world.copied, partitions=in_glue, extracts=world.partitions)
    return usages
