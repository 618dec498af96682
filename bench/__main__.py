"""./dev bench's command line."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench import BenchError, backfill, commands, copies, quiet_night, report, stream
from bench.harness import Harness
from bench.report import Row
from sandbox.dev import SandboxError, java_services, layout, lifecycle

Benchmark = Callable[[Harness], list[Row]]

WITH_PEERS: dict[str, Benchmark] = {
    "backfill": backfill.beside_expert,
    "backfill-circus-train": backfill.beside_circus_train,
    "copy-large": copies.large,
    "copy-large-tls": copies.large_over_tls,
    "copy-small": copies.small,
    "quiet-night": quiet_night.quiet_night,
    "stream": stream.stream,
}
# These need no metastore.
ON_GLUE: dict[str, Benchmark] = {"commands": commands.commands, "scale": commands.scale}
ALONE: dict[str, Benchmark] = {**ON_GLUE, "stream-wide": stream.wide}
BUILD = "cargo build --release --locked --bin bqferry --example bench-services"


def main() -> None:
    arguments, overrides = _arguments()
    benchmarks = {**WITH_PEERS, **ALONE}
    chosen = [arguments.name] if arguments.name else list(WITH_PEERS)
    binaries = arguments.binaries or _build()
    if arguments.name not in ON_GLUE:
        lifecycle.up([java_services.bench_metastore()])
    rounds = arguments.rounds or (1 if arguments.name == "scale" else 3)
    harness = Harness(binaries.resolve(), rounds, arguments.scale, arguments.ours_only, overrides)
    if not arguments.name and not arguments.ours_only:
        backfill.start_circus_train(harness)
    rows = []
    for name in chosen:
        print(name, file=sys.stderr)
        found = benchmarks[name](harness)
        print(report.text(found), file=sys.stderr if arguments.json else sys.stdout, flush=True)
        rows += found
    if arguments.json:
        print(json.dumps([row.document() for row in rows], indent=2))


def _arguments() -> tuple[argparse.Namespace, tuple[str, ...]]:
    parser = argparse.ArgumentParser(prog="./dev bench", description="See docs/performance.md.")
    add = parser.add_argument
    add("name", nargs="?", choices=[*WITH_PEERS, *ALONE], help="by default, all that have a peer")
    add("--json", action="store_true", help="print a list of {name, ours, peer, ratio}")
    add("--rounds", type=int, metavar="N", help="runs of each side: 3, or 1 for `scale`")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply the work by F")
    add("--ours-only", action="store_true", help="run no peer and measure no floor")
    add("--binaries", type=Path, metavar="DIR", help="use builds such as target/debug as they are")
    arguments, overrides = parser.parse_known_args()
    if unknown := [word for word in overrides if not re.match(r"--[\w-]+\..*=", word)]:
        parser.error(f"{unknown[0]} is neither a flag nor bqferry's --some.key=value")
    if (arguments.rounds is not None and arguments.rounds < 1) or not arguments.scale > 0:
        parser.error("--rounds and --scale must be above zero")
    return arguments, tuple(overrides)


def _build() -> Path:
    subprocess.run(BUILD.split(), cwd=layout.CHECKOUT, stdout=sys.stderr, check=True)
    return layout.CHECKOUT / (os.environ.get("CARGO_TARGET_DIR") or "target") / "release"


if __name__ == "__main__":
    try:
        main()
    except (BenchError, SandboxError, subprocess.CalledProcessError, FileNotFoundError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
