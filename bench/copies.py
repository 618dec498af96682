"""One export, from Cloud Storage to S3."""

import os
from dataclasses import astuple, replace
from functools import partial

from bench import data, metastore
from bench.harness import Harness
from bench.peers import rclone
from bench.report import Row, row
from bench.world import CLOUD, Table, Usage, World, expect, new_identity
from sandbox import addresses

EXPORT_BUCKET = "exports"
FOLDER = f"{addresses.BUCKET}/copy"


def large(harness: Harness) -> list[Row]:
    return _large(harness, "copy-large", None)


def large_over_tls(harness: Harness) -> list[Row]:
    return _large(harness, "copy-large-tls", new_identity())


def _large(harness: Harness, name: str, identity: str | None) -> list[Row]:
    bounds, cores = harness.concurrency, os.process_cpu_count() or 1
    copies = min(bounds["copies"], bounds["large_copies_per_core"] * cores)
    world = replace(_export(harness.scaled(64), 64 << 20), identity=identity)
    sides = _compare(harness, world, copies, buffered=rclone.BEST_BUFFER)
    if buffered := sides.pop("buffered", None):
        # Each measure is held against the setting that is best at it.
        sides["peer"] = Usage(*map(min, astuple(sides["peer"]), astuple(buffered)))
    return [
        row(f"{name}-cpu", sides, "cpu", target=2),
        row(f"{name}-memory", sides, "memory", target=2),
    ]


def small(harness: Harness) -> list[Row]:
    world = _export(harness.scaled(10_000), 64 << 10)
    sides = _compare(harness, world, harness.concurrency["copies"])
    for name in sides.keys() & {"floor", "checked_floor"}:
        # Its export was ready, and no tool that starts from a table can have that.
        sides[name] = replace(sides[name], wall=sides[name].wall + CLOUD.job_seconds)
    return [
        row("copy-small-cpu", sides, "cpu", target=2),
        row("copy-small-wall", sides, "wall", target=2),
    ]


def _export(files: int, size: int) -> World:
    return World(data.parquet(size), {"events": Table(partitions=0, pieces=files)})


def _compare(harness: Harness, world: World, copies: int, **buffers: str) -> dict[str, Usage]:
    exported = replace(world, staged=EXPORT_BUCKET)
    peer = partial(_rclone, harness, exported, copies)
    return harness.interleave(
        ours=partial(_ours, harness, world),
        peer=partial(peer, rclone.NO_BUFFER),
        **{side: partial(peer, buffer) for side, buffer in buffers.items()},
        floor=partial(_relay, harness, exported, copies, "relay"),
        checked_floor=partial(_relay, harness, exported, copies, "checked-relay"),
    )


def _ours(harness: Harness, world: World) -> Usage:
    with harness.serve(world) as services, metastore.scratch_database() as database:
        usage, _ = harness.bqferry(services, "run", database)
        services.expect(**world.copied, staged_files=0)
        expect("tables", metastore.tables(database), list(world.tables))
    return usage


def _rclone(harness: Harness, world: World, copies: int, buffer: str) -> Usage:
    with harness.serve(world) as services:
        usage, _ = services.measure(rclone.command(services, EXPORT_BUCKET, FOLDER, copies, buffer))
        services.expect(**world.copied)
    return usage


def _relay(harness: Harness, world: World, copies: int, mode: str) -> Usage:
    with harness.serve(world) as services:
        words = [mode, EXPORT_BUCKET, FOLDER, str(copies)]
        usage, _ = services.measure([harness.services_program, *words])
        services.expect(**world.copied)
    return usage
