"""The services of bench/services/, started afresh for each run, and what runs against them."""

import json
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench import BenchError
from bench.data import FOLDER, Shape
from sandbox import addresses
from sandbox.dev import layout

LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]


@dataclass(frozen=True)
class Model:
    request_seconds: float
    job_seconds: float
    quotas: bool


CLOUD = Model(request_seconds=0.03, job_seconds=2, quotas=True)
INSTANT = Model(request_seconds=0, job_seconds=0, quotas=False)
# What bench/services/quota.rs allows of a method at once, and then each second.
REQUESTS_PER_SECOND = 100


@dataclass(frozen=True)
class Table:
    """Daily partitions, or none, each of so many files or Arrow batches."""

    partitions: int
    pieces: int = 1


@dataclass(frozen=True)
class World:
    """bench/services/world.rs says what each field means."""

    shape: Shape
    tables: dict[str, Table]
    model: Model = CLOUD
    documents: dict[str, str] = field(default_factory=dict)
    staged: str | None = None
    identity: str | None = None

    @property
    def partitions(self) -> int:
        return sum(table.partitions for table in self.tables.values())

    @property
    def pieces(self) -> int:
        return sum(max(table.partitions, 1) * table.pieces for table in self.tables.values())

    @property
    def copied(self) -> dict[str, int]:
        """The counters once every file is in S3."""
        rows, size = self.pieces * self.shape.rows, self.pieces * self.shape.file_bytes
        return {"files": self.pieces, "rows": rows, "bytes": size}


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float = 0
    memory: float = 0
    # Megabytes written, where the sides may differ in that.
    output: float = 0


class Services:
    def __init__(self, ports: Mapping[str, int], identity: str | None) -> None:
        scheme = "https" if identity else "http"
        urls = {name: f"{scheme}://{addresses.HOST}:{port}" for name, port in ports.items()}
        self._google, self._identity = urls["google"], identity
        self._environment = {
            **layout.client_environment(),
            "BIGQUERY_EMULATOR_HOST": self._google,
            "STORAGE_EMULATOR_HOST": self._google,
            "BIGQUERY_STORAGE_EMULATOR_HOST": f"{addresses.HOST}:{ports['read']}",
            "AWS_ENDPOINT_URL_S3": urls["s3"],
            "AWS_ENDPOINT_URL_GLUE": urls["glue"],
            # With the file alone, Go would load the system's certificates too, and Rust would not.
            **({"SSL_CERT_FILE": identity, "SSL_CERT_DIR": "/etc/ssl/certs"} if identity else {}),
            # Whatever the caller's settings, no peer spends its time compiling its imports.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(FOLDER / "bytecode"),
        }

    def variable(self, name: str) -> str:
        return self._environment[name]

    def measure(self, command: Sequence[str | Path]) -> tuple[Usage, str]:
        """Also gives the command's standard output."""
        with tempfile.NamedTemporaryFile("r") as result:
            done = subprocess.run(
                [*LAUNCHER, result.name, *command],
                cwd=layout.CHECKOUT,
                env=self._environment,
                capture_output=True,
                text=True,
            )
            if done.returncode != 0:
                shown = " ".join(map(str, command))
                raise BenchError(f"`{shown}` failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
            return Usage(*map(float, result.read().split())), done.stdout

    def counter(self, name: str) -> int:
        return int(self._ask("counters").get(name, 0))

    def documents(self) -> dict[str, str]:
        return self._ask("documents")

    def expect(self, **wanted: int) -> None:
        counters = self._ask("counters")
        for name, count in wanted.items():
            expect(name, counters.get(name, 0), count)
        if refused := counters.get("rate_limited"):
            print(f"  BigQuery's quotas refused {refused} requests", file=sys.stderr)

    def _ask(self, what: str) -> dict[str, Any]:
        trusting = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=self._identity)
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)
        with direct.open(f"{self._google}/bench/{what}") as reply:
            return dict(json.load(reply))


def new_identity() -> str:
    """The file of a self-signed certificate for the services, and of its key."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    file = str(FOLDER / "identity.pem")
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 "
        f"-subj /CN=bench -addext subjectAltName=IP:{addresses.HOST} "
        "-addext basicConstraints=CA:FALSE"
    )
    subprocess.run([*request.split(), "-keyout", file, "-out", file], check=True)
    return file


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"the last run ended with {what} = {found}, not {wanted}")


@contextmanager
def serve(program: Path, world: World) -> Iterator[Services]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(asdict(world), file)
        file.flush()
        command = [str(program), "serve", file.name]
        # Leaving this block closes its standard input, which ends it.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            if not (process.stdout and (ports := process.stdout.readline())):
                raise BenchError(f"{program} did not start")
            yield Services(json.loads(ports), world.identity)
