"""Runs `bqferry run` on a Spark cluster, one task for each shard, and prints one JSON report.

    spark-submit spark_launcher.py --shards 8 --binary ./bqferry --config nightly.yml

Any other argument goes to `bqferry run` as it is. The exit status is bqferry's.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from py4j.protocol import Py4JError
from pyspark import AccumulatorParam, SparkConf, SparkContext, SparkFiles, TaskContext

SOME_FAILED, ALL_FAILED = 254, 255
DEFAULT_MAX_COST = 100.0
# Spark refuses a second file of one name, and `--files` may have brought one called bqferry.
SHIPPED_BINARY = "bqferry-for-shards"
PR_SET_PDEATHSIG = 1
COUNTS = (
    "partitions_copied",
    "partitions_skipped",
    "partitions_dropped",
    "partitions_archived",
    "partitions_rewritten",
    "rows",
    "bytes_copied",
    "bytes_billed",
    "read_bytes",
)


@dataclass
class Job:
    """What a task needs. It travels with the task, since Spark's settings get logged."""

    shards: int
    arguments: list[str]
    files: dict[str, bytes]
    environment: dict[str, str]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print(json.dumps({"run_id": None, "tables": [], "error": message}))
        sys.exit(ALL_FAILED)


def parse(typed: list[str]) -> tuple[Path, Job]:
    parser = Parser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--shards", type=int, required=True, metavar="N", help="how many processes share the work")
    add("--binary", type=Path, required=True, help="bqferry, built for the executors")
    add("--config", action="append", required=True, metavar="FILE[,FILE]", help="as for bqferry")
    add("--ship", action="append", default=[], metavar="FILE", help="put it beside each process")
    add("--pass-env", action="append", default=[], metavar="NAME", help="pass this variable on")
    add("--max-cost", type=dollars, default=DEFAULT_MAX_COST, metavar="USD", help="for all shards")
    add("--json", action="store_true", help=argparse.SUPPRESS)
    add("--shard", help=argparse.SUPPRESS)
    options, others = parser.parse_known_args(typed)
    if options.shards < 1 or options.shard is not None:
        parser.error("give --shards N, at least 1, and no --shard; each task gets its own")
    if not options.binary.is_file():
        parser.error(f"--binary: {options.binary} is not a file; give the path of bqferry")
    for name in options.pass_env:
        if name not in os.environ:
            # What follows a `=` may be a secret.
            parser.error(f"--pass-env {name.partition('=')[0]}: export it, and give only its name")

    # A folder for each, because two may have one name.
    paths = [Path(path) for listed in options.config for path in listed.split(",")]
    configs = {f"config-{number}/{path.name}": path for number, path in enumerate(paths)}
    shipped = {Path(path).name: Path(path) for path in options.ship}
    if len(shipped) < len(options.ship):
        parser.error("--ship: two files have one name; rename one")
    try:
        files = {name: path.read_bytes() for name, path in {**configs, **shipped}.items()}
    except OSError as error:
        parser.error(f"cannot read {error.filename} on the driver: {error.strerror}")
    share = options.max_cost / options.shards
    arguments = ["run", "--json", f"--config={','.join(configs)}", f"--max-cost={share}", *others]
    environment = {name: os.environ[name] for name in options.pass_env}
    return options.binary, Job(options.shards, arguments, files, environment)


def dollars(text: str) -> float:
    amount = float(text.lstrip("$"))
    if not (math.isfinite(amount) and amount >= 0):
        raise ValueError(text)
    return amount


def run_shard(job: Job, index: int, is_last_try: bool) -> dict[str, Any]:
    """bqferry's report. If it was killed this raises, so that Spark runs the shard again."""
    command = [SparkFiles.get(SHIPPED_BINARY), *job.arguments, f"--shard={index}/{job.shards}"]
    prctl, worker = ctypes.CDLL(None).prctl, os.getpid()

    def end_with_worker() -> None:
        # On SIGTERM bqferry cancels its jobs, which would otherwise go on being billed.
        prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        if os.getppid() != worker:
            os._exit(ALL_FAILED)

    last_lines: deque[str] = deque(maxlen=10)
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, tempfile.TemporaryFile() as output:
        for name, content in job.files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        with subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **job.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Out of reach of the SIGHUP with which Spark ends its workers.
            start_new_session=True,
            preexec_fn=end_with_worker,
        ) as child:
            for line in child.stderr or ():
                print(f"shard {index}: {line}", end="", file=sys.stderr, flush=True)
                last_lines.append(line)
        output.seek(0)
        try:
            report: dict[str, Any] = json.load(output)
        except ValueError:
            said = "".join(last_lines).strip()
            report = {"error": f"bqferry ended with status {child.returncode}: {said}"}
    # A task that fails for the last time would take the other shards with it.
    if (child.returncode < 0 or report.get("interrupted")) and not is_last_try:
        raise RuntimeError(f"shard {index} was stopped, with status {child.returncode}")
    return report


class Reports(AccumulatorParam):  # type: ignore[type-arg]
    """By shard. Unlike a job's result, it keeps the finished shards' when Spark gives up."""

    def zero(self, value: dict[int, Any]) -> dict[int, Any]:
        return {}

    def addInPlace(self, value1: dict[int, Any], value2: dict[int, Any]) -> dict[int, Any]:
        value1.update(value2)
        return value1


def launch(binary: Path, job: Job) -> list[dict[str, Any]]:
    # A second copy of a slow shard would copy, and pay for, the same slices.
    settings = SparkConf().set("spark.speculation", "false")
    with tempfile.TemporaryDirectory() as folder, SparkContext(conf=settings) as spark:
        shipped = Path(shutil.copyfile(binary, Path(folder, SHIPPED_BINARY)))
        shipped.chmod(0o755)
        spark.addFile(str(shipped))
        tries = int(spark.getConf().get("spark.task.maxFailures", "4"))
        reports = spark.accumulator({}, Reports())

        def task(index: int) -> None:
            context = TaskContext.get()
            attempt = context.attemptNumber() + 1 if context else 1
            reports.add({index: {**run_shard(job, index, attempt >= tries), "attempts": attempt}})

        lost = {"error": "Spark gave up before it finished; see the driver's log, and run again"}
        try:
            spark.parallelize(range(job.shards), job.shards).foreach(task)
        except Py4JError as error:
            print(error, file=sys.stderr, flush=True)
        return [reports.value.get(index, lost) for index in range(job.shards)]


def merge(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """A shard that gave no tables may have had a share of each, so it fails them all."""
    by_name: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for report in reports:
        for table in report.get("tables", []):
            by_name.setdefault((table["source"], table["replica"]), []).append(table)
    return {
        "run_id": None,
        "tables": [merge_table(shares, errors(reports)) for shares in by_name.values()],
        "metadata_bytes_billed": sum(report.get("metadata_bytes_billed", 0) for report in reports),
        "query_usd": sum(report.get("query_usd", 0) for report in reports),
        "read_usd": sum(report.get("read_usd", 0) for report in reports),
        "interrupted": any(report.get("interrupted") for report in reports),
        "error": "\n".join(errors(reports)) or None,
        "shards": [
            {key: report.get(key) for key in ("run_id", "attempts", "error")} for report in reports
        ],
    }


def merge_table(shares: list[dict[str, Any]], shard_errors: list[str]) -> dict[str, Any]:
    error = "\n".join(errors(shares) + shard_errors) or None
    is_changed = any(share["status"] == "replicated" for share in shares)
    schema_changes = [change for share in shares for change in share["schema_changes"]]
    has_left_glob = any(share.get("left_glob") for share in shares)
    return {
        "source": shares[0]["source"],
        "replica": shares[0]["replica"],
        **{count: sum(share[count] for share in shares) for count in COUNTS},
        "schema_changes": list(dict.fromkeys(schema_changes)),
        **({"left_glob": True} if has_left_glob else {}),
        "status": "failed" if error else "replicated" if is_changed else "unchanged",
        "seconds": max(share["seconds"] for share in shares),
        "error": error,
    }


def errors(reports: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(report["error"] for report in reports if report.get("error")))


def exit_status(report: dict[str, Any]) -> int:
    failed = [table["status"] == "failed" for table in report["tables"]]
    if not (report["error"] or any(failed)):
        return 0
    return ALL_FAILED if all(failed) else SOME_FAILED


def main() -> int:
    report = merge(launch(*parse(sys.argv[1:])))
    print(json.dumps(report))
    return exit_status(report)


if __name__ == "__main__":
    sys.exit(main())
