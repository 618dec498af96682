"""One table's history, from BigQuery into an empty replica."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date, timedelta
from functools import cache, partial
from itertools import batched
from typing import Any

from bench import data, metastore
from bench.harness import Harness, logged
from bench.report import Row, row
from bench.world import CLOUD, REQUESTS_PER_SECOND, Services, Table, Usage, World, expect

FILE_BYTES = 1 << 20
PARTITIONS_PER_CALL = 250


def beside_expert(harness: Harness) -> list[Row]:
    world = _world(harness.scaled(1000))
    sides = harness.interleave(
        ours=partial(_ours, harness, world),
        peer=partial(_peer, harness, world, "expert"),
    )
    if not harness.ours_only:
        sides["metastore"] = registration = logged("metastore", _registration(world))
        extracts = harness.concurrency["extracts"]
        sides["floor"] = Usage(floor(world.partitions, extracts, registration.wall))
    return [row("backfill", sides, "wall", target=2)]


def beside_circus_train(harness: Harness) -> list[Row]:
    sides = {} if harness.ours_only else {"peer": start_circus_train(harness).result()}
    if sides:
        logged("peer, a model, once", sides["peer"])
    sides |= harness.interleave(partial(_ours, harness, _world(harness.scaled(200))))
    return [row("backfill-circus-train", sides, "wall", target=10)]


@cache
def start_circus_train(harness: Harness) -> Future[Usage]:
    """It does little but wait for five minutes, so it runs once, and in the background."""
    world = _world(harness.scaled(200))
    return ThreadPoolExecutor().submit(_peer, harness, world, "circus_train")


def floor(partitions: int, extracts: int, registration: float) -> float:
    """The least time in which any tool could finish, given endless CPU and perfect polling."""
    request = CLOUD.request_seconds
    job = request + CLOUD.job_seconds
    # Listing the export, reading it and writing it.
    copy = 3 * request
    starts: list[float] = []
    for index in range(partitions):
        free_slot = starts[index - extracts] + job if index >= extracts else 0
        starts.append(max(free_slot, (index + 1) / REQUESTS_PER_SECOND - 1))
    # Once a partition is copied, it and all later ones have still to be registered.
    ends = (
        start + job + copy + registration * (partitions - index) / partitions
        for index, start in enumerate(starts)
    )
    # A query finds the partitions first.
    return job + max(ends)


def register(world: World, database: str, folder: str, **parameters: str) -> None:
    """Gives the metastore the tables of `world` that it lacks, in batches."""
    with metastore.connect() as client:
        present = client.get_all_tables(database)
        for name, source in world.tables.items():
            count = {"partitions": str(source.partitions)}
            table = metastore.table(database, name, world.shape.fields, **parameters, **count)
            if name not in present:
                client.create_table(table)
            elif client.get_partition_names(database, name, 1):
                continue
            # bench/services/world.rs has the same first day.
            days = (str(date(1990, 1, 1) + timedelta(index)) for index in range(source.partitions))
            each = [metastore.partition(table, d, f"{folder}/day={d}", **parameters) for d in days]
            for batch in batched(each, PARTITIONS_PER_CALL, strict=False):
                metastore.add_partitions(client, list(batch))


def _world(partitions: int) -> World:
    return World(data.parquet(FILE_BYTES), {"events": Table(partitions)})


def _ours(harness: Harness, world: World) -> Usage:
    return _fill(harness, world, lambda services, name: harness.bqferry(services, "run", name))


def _peer(harness: Harness, world: World, script: str) -> Usage:
    return _fill(harness, world, lambda services, name: harness.peer(services, script, name))


def _fill(
    harness: Harness, world: World, run: Callable[[Services, str], tuple[Usage, Any]]
) -> Usage:
    with harness.serve(world) as services, metastore.scratch_database() as database:
        usage, _ = run(services, database)
        services.expect(**world.copied, staged_files=0)
        expect("partitions", metastore.count_partitions(database), world.partitions)
    return usage


def _registration(world: World) -> Usage:
    with metastore.scratch_database() as database:
        started = time.monotonic()
        register(world, database, "run")
        return Usage(time.monotonic() - started)
