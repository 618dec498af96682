"""One table, from the Storage Read API to Parquet in S3."""

from dataclasses import replace
from functools import partial

from bench import data, metastore, rows
from bench.harness import Harness
from bench.peers.storage_read import UNIQUE
from bench.report import Row, row
from bench.world import Services, Table, Usage, World, expect
from sandbox import addresses

ARROW_BYTES = 2 << 30
MEMORY_LIMIT_MB = 512
WIDE_ROWS = 12_800


def stream(harness: Harness) -> list[Row]:
    found = []
    for make in (rows.flat, rows.ga4):
        shape, name = data.arrow(make.__name__, make), f"stream-{make.__name__}"
        batches = harness.scaled(ARROW_BYTES // shape.logical_bytes)
        world = World(shape, {"events": Table(partitions=0, pieces=batches)})
        sides = harness.interleave(
            partial(_ours, harness, world),
            peer=partial(_peer, harness, world),
            floor=partial(_relay, harness, world),
        )
        memory = row(f"{name}-memory", sides, "memory", target=None)
        found += [
            row(f"{name}-wall", sides, "wall", target=2),
            row(f"{name}-output", sides, "output", target=1),
            replace(memory, more={"limit": MEMORY_LIMIT_MB}),
        ]
    return found


def wide(harness: Harness) -> list[Row]:
    """The same rows at two widths, with no peer."""
    found = []
    for columns in map(harness.scaled, (1000, 10_000)):
        shape = data.arrow(f"wide-{columns}", partial(rows.wide, columns))
        world = World(shape, {"events": Table(partitions=0, pieces=WIDE_ROWS // shape.rows)})
        it = harness.interleave(partial(_ours, harness, world))["ours"]
        more = {"cpu": it.cpu, "memory_mb": it.memory}
        found.append(Row(f"stream-{columns}-columns", "s", it.wall, more=more))
    return found


def _ours(harness: Harness, world: World) -> Usage:
    with harness.serve(world) as services, metastore.scratch_database() as database:
        usage, _ = harness.bqferry(services, "run", database, transfer="stream")
        expect("tables", metastore.tables(database), list(world.tables))
        return _checked(usage, services, world)


def _peer(harness: Harness, world: World) -> Usage:
    with harness.serve(world) as services:
        usage, _ = harness.peer(services, "storage_read", "stream")
        return _checked(usage, services, world)


def _relay(harness: Harness, world: World) -> Usage:
    with harness.serve(world) as services:
        words = ["stream", "events", f"{addresses.BUCKET}/stream", *UNIQUE]
        usage, _ = services.measure([harness.services_program, *words])
        return _checked(usage, services, world)


def _checked(usage: Usage, services: Services, world: World) -> Usage:
    services.expect(rows=world.pieces * world.shape.rows, extracts=0)
    return replace(usage, output=services.counter("bytes") / 1e6)
