"""Runs against the services of `./dev up`, for work that needs real SQL or real files.

Wall time is mostly the stand-ins' own work. CPU time and memory are bqferry's alone.
"""

import json
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import BenchError
from bench.world import LAUNCHER, Usage
from sandbox import addresses, clients
from sandbox.dev import layout

THRIFT = addresses.thrift(addresses.METASTORE_PORT)


@dataclass(frozen=True)
class Site:
    """One size's dataset, Hive database and folders, which all have the same name."""

    binary: Path
    folder: Path
    name: str
    rows: int

    def table(self, name: str) -> str:
        return f"{addresses.PROJECT}.{self.name}.{name}"

    def run(self, *words: str, stdin: str = "/dev/null") -> tuple[Usage, dict[str, Any]]:
        result = self.folder / "usage"
        result.write_text("")
        with (self.folder / stdin).open("rb") as records:
            done = subprocess.run(
                [*LAUNCHER, result, self.binary, *words, "--json"],
                cwd=self.folder,
                env=layout.client_environment(),
                stdin=records,
                capture_output=True,
                text=True,
            )
        if done.returncode != 0:
            raise BenchError(f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
        document = json.loads(done.stdout)
        return Usage(*map(float, result.read_text().split())), document.get("tables", [document])[0]


@contextmanager
def fresh_site(binary: Path, rows: int) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(binary.resolve(), Path(folder), f"bench{uuid.uuid4().hex[:8]}", rows)
        yield site
    # The stand-in keeps its tables in memory.
    clients.bigquery().delete_dataset(site.name, delete_contents=True)


def cell(usage: Usage) -> str:
    return f"{usage.wall:.2f} / {usage.cpu:.2f} / {usage.memory:.0f}"
