"""Record the replicas that a released binary writes, and restore them into the sandbox.

See tests/fixtures/README.md.
"""

import argparse
import io
import json
import os
import subprocess
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import requests
from hive_metastore import ThriftHiveMetastore, ttypes
from thrift import TSerialization
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.protocol.TJSONProtocol import TJSONProtocolFactory
from thrift.transport import TSocket, TTransport

from sandbox import addresses, clients
from sandbox.dev import layout

type Json = dict[str, Any]

FIXTURES_DIRECTORY = Path(__file__).parent.parent / "tests" / "fixtures"
BIGQUERY_URL = os.environ.get("BIGQUERY_EMULATOR_HOST", addresses.http(addresses.BIGQUERY_PORT))
DATASET = "src"
MANIFEST_NAME = "manifest.json"
OBJECT_PREFIX = "objects/"


def call_bigquery(method: str, path: str, body: Json | None = None) -> Json:
    response = requests.request(method, BIGQUERY_URL + path, json=body)
    if not response.ok:
        raise RuntimeError(f"{method} {path} {body}: {response.status_code} {response.text}")
    return response.json() if response.content else {}


@contextmanager
def connect_metastore() -> Iterator[Any]:
    socket = TSocket.TSocket(addresses.HOST, addresses.METASTORE_PORT)
    with closing(TTransport.TBufferedTransport(socket)) as transport:
        transport.open()
        yield ThriftHiveMetastore.Client(TBinaryProtocol(transport))


def encode_struct(struct: Any) -> Any:
    return json.loads(TSerialization.serialize(struct, TJSONProtocolFactory()))


def decode_struct(struct_type: Any, encoded: Any) -> Any:
    text = json.dumps(encoded, separators=(",", ":")).encode()
    return TSerialization.deserialize(struct_type(), text, TJSONProtocolFactory())


class Namespace:
    """A fixture's project, bucket and Hive database. Fingerprints cover their shared name."""

    def __init__(self, release: str, scenario: str) -> None:
        self.name = f"released{release.replace('.', 'x')}{scenario}"
        self._project_path = f"/bigquery/v2/projects/{self.name}"
        self._s3 = clients.s3()

    def reset(self) -> None:
        """Delete what an earlier use left, and create the empty dataset and bucket."""
        datasets_path = f"{self._project_path}/datasets"
        for dataset in call_bigquery("GET", datasets_path).get("datasets", []):
            dataset_id = dataset["datasetReference"]["datasetId"]
            call_bigquery("DELETE", f"{datasets_path}/{dataset_id}?deleteContents=true")
        call_bigquery("POST", datasets_path, {"datasetReference": {"datasetId": DATASET}})
        with suppress(self._s3.exceptions.BucketAlreadyOwnedByYou):
            self._s3.create_bucket(Bucket=self.name)
        with connect_metastore() as metastore:
            if metastore.get_databases(self.name):
                metastore.drop_database(self.name, deleteData=False, cascade=True)
        self.delete_objects(self.list_keys())

    def run_sql(self, script: str) -> list[list[Any]]:
        request = {
            "query": script,
            "useLegacySql": False,
            "defaultDataset": {"projectId": self.name, "datasetId": DATASET},
            "timeoutMs": 200_000,
        }
        response = call_bigquery("POST", f"{self._project_path}/queries", request)
        return [[cell["v"] for cell in row["f"]] for row in response.get("rows", [])]

    def read_source_metadata(self) -> Json:
        """The times and sizes that fingerprints cover, by table name."""
        tables: Json = {}
        for table, partition_id, modified, row_count, byte_count in self.run_sql(
            "SELECT table_name, partition_id, UNIX_MILLIS(last_modified_time), total_rows, "
            f"total_logical_bytes FROM {DATASET}.INFORMATION_SCHEMA.PARTITIONS WHERE total_rows > 0"
        ):
            metadata = tables.setdefault(table, {"partitions": {}, "sizes": {}})
            metadata["partitions"][partition_id or ""] = modified
            metadata["sizes"][partition_id or ""] = [row_count, byte_count]
        for (table,) in self.run_sql(f"SELECT table_name FROM {DATASET}.INFORMATION_SCHEMA.TABLES"):
            resource = call_bigquery(
                "GET", f"{self._project_path}/datasets/{DATASET}/tables/{table}"
            )
            times = {"created": resource["creationTime"], "modified": resource["lastModifiedTime"]}
            tables.setdefault(table, {}).update(times)
        return tables

    def restore_source(self, scripts: list[str], recorded_metadata: Json) -> None:
        for script in scripts:
            self.run_sql(script)
        for table, metadata in recorded_metadata.items():
            table_name = f"{self.name}.{DATASET}.{table}"
            call_bigquery("POST", "/sandbox/times", {"table": table_name, **metadata})
        if (restored := self.read_source_metadata()) != recorded_metadata:
            raise RuntimeError(
                f"the source of {self.name} has the metadata {restored}, expected "
                f"{recorded_metadata}; the BigQuery emulator must compute sizes as when recorded"
            )

    def read_catalog(self) -> Json:
        with connect_metastore() as metastore:
            names = sorted(metastore.get_all_tables(self.name))
            tables = [metastore.get_table(self.name, name) for name in names]
            partitions = [metastore.get_partitions(self.name, name, -1) for name in names]
            return {
                "tables": [encode_struct(table) for table in tables],
                "partitions": [list(map(encode_struct, group)) for group in partitions if group],
            }

    def restore_catalog(self, catalog: Json) -> None:
        with connect_metastore() as metastore:
            metastore.create_database(ttypes.Database(name=self.name))
            for table in catalog["tables"]:
                metastore.create_table(decode_struct(ttypes.Table, table))
            for group in catalog["partitions"]:
                metastore.add_partitions([decode_struct(ttypes.Partition, p) for p in group])

    def list_keys(self, prefix: str = "") -> list[str]:
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def read_objects(self) -> dict[str, bytes]:
        keys = [key for key in self.list_keys() if not key.endswith("/")]
        return {key: self._s3.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}

    def write_objects(self, objects: dict[str, bytes]) -> None:
        def write_object(key: str) -> None:
            self._s3.put_object(Bucket=self.name, Key=key, Body=objects[key])

        with ThreadPoolExecutor(8) as executor:
            list(executor.map(write_object, objects))

    def delete_objects(self, keys: list[str]) -> None:
        for start in range(0, len(keys), 1000):
            objects = [{"Key": key} for key in keys[start : start + 1000]]
            self._s3.delete_objects(Bucket=self.name, Delete={"Objects": objects})


class Recorder:
    """Executes a scenario's steps, and collects the SQL and the entries that restoring needs."""

    def __init__(self, namespace: Namespace, binary: Path, formats: list[str]) -> None:
        self._namespace, self._binary, self._formats = namespace, binary, formats
        self.scripts: list[str] = []
        self.entries: list[Json] = []

    def run_sql(self, script: str) -> None:
        self._namespace.run_sql(script)
        self.scripts.append(script)

    def record_case(self, case: str, steps: list[Json]) -> None:
        settings: Json = {}
        for step in steps:
            match step:
                case {"settings": changed_settings}:
                    settings |= changed_settings
                case {"sql": script}:
                    self.run_sql(script)
                case {"run": expected_status, "sql_before_listing": script}:
                    with self._inject_sql_before_listing(script):
                        self._run_binary(self._build_entries(case, settings), expected_status)
                case {"run": expected_status}:
                    self._run_binary(self._build_entries(case, settings), expected_status)
                case {"delete_files": partition}:
                    keys = self._namespace.list_keys(f"{case}_")
                    self._namespace.delete_objects([k for k in keys if f"/{partition}/" in k])
                case _:
                    raise ValueError(f"case {case} has the unknown step {step}")
        self.entries += self._build_entries(case, settings)

    def _build_entries(self, case: str, settings: Json) -> list[Json]:
        name = self._namespace.name
        source_table = settings.get("source-table.table-name", case)
        return [
            {
                "source-table.database-name": DATASET,
                "source-table.table-name": source_table,
                "replica-table.database-name": name,
                "replica-table.table-location": f"s3://{name}/{case}_{file_format}",
                "replica-table.format": file_format,
            }
            | ({} if "*" in source_table else {"replica-table.table-name": f"{case}_{file_format}"})
            | settings
            for file_format in self._formats
        ]

    @contextmanager
    def _inject_sql_before_listing(self, script: str) -> Iterator[None]:
        name = self._namespace.name
        pattern = f"POST .*/{name}/.*INFORMATION_SCHEMA.PARTITIONS"
        fault = {"match": pattern, "action": "sql-before", "sql": script}
        fault_path = f"/sandbox/faults/{call_bigquery('POST', '/sandbox/faults', fault)['id']}"
        try:
            yield
            if not call_bigquery("GET", fault_path)["fired"]:
                raise RuntimeError(f"no request matched {pattern}, so `{script}` did not run")
        finally:
            requests.delete(BIGQUERY_URL + fault_path)
        self.scripts.append(script)

    def _run_binary(self, entries: list[Json], expected_status: str) -> None:
        config = {
            "source-catalog.hive-metastore-uris": f"bigquery://{self._namespace.name}",
            "replica-catalog.hive-metastore-uris": addresses.thrift(addresses.METASTORE_PORT),
            "table-replications": entries,
        }
        with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
            json.dump(config, file)
            file.flush()
            result = subprocess.run(
                [self._binary, "run", "--json", "--config", file.name],
                env=layout.client_environment() | {"BIGQUERY_EMULATOR_HOST": BIGQUERY_URL},
                capture_output=True,
                text=True,
            )
        reports = json.loads(result.stdout)["tables"] if result.stdout else []
        if {report["status"] for report in reports} != {expected_status}:
            raise RuntimeError(
                f"expected the status {expected_status} for {entries}, got:\n"
                f"{result.stdout}\n{result.stderr}"
            )


def get_archive_path(release: str, scenario: str) -> Path:
    return FIXTURES_DIRECTORY / release / f"{scenario}.tar.xz"


def record_fixture(release: str, scenario: str, binary: Path) -> None:
    definition = tomllib.loads((FIXTURES_DIRECTORY / "scenarios" / f"{scenario}.toml").read_text())
    namespace = Namespace(release, scenario)
    namespace.reset()
    recorder = Recorder(namespace, binary, definition["formats"])
    recorder.run_sql(definition["setup"])
    for case, steps in definition["cases"].items():
        recorder.record_case(case, steps)
    manifest = {
        "entries": recorder.entries,
        "sql": recorder.scripts,
        "source_metadata": namespace.read_source_metadata(),
        "catalog": namespace.read_catalog(),
    }
    members = {MANIFEST_NAME: json.dumps(manifest, indent=1).encode()}
    members |= {OBJECT_PREFIX + key: body for key, body in namespace.read_objects().items()}
    archive_path = get_archive_path(release, scenario)
    archive_path.parent.mkdir(exist_ok=True)
    with tarfile.open(archive_path, "w:xz") as archive:
        for name, body in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))


def restore_fixture(release: str, scenario: str) -> Json:
    """Return the namespace's name and the configuration's `table-replications`."""
    with tarfile.open(get_archive_path(release, scenario)) as archive:
        members = {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
    manifest = json.loads(members.pop(MANIFEST_NAME))
    namespace = Namespace(release, scenario)
    namespace.reset()
    namespace.restore_source(manifest["sql"], manifest["source_metadata"])
    namespace.write_objects({k.removeprefix(OBJECT_PREFIX): body for k, body in members.items()})
    namespace.restore_catalog(manifest["catalog"])
    return {"name": namespace.name, "entries": manifest["entries"]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.fixtures", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    record, restore = commands.add_parser("record"), commands.add_parser("restore")
    for command in (record, restore):
        command.add_argument("release", help="the version of the binary, such as 0.1.0")
        command.add_argument("scenario", help="a file name in tests/fixtures/scenarios, no suffix")
    record.add_argument("binary", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "record":
        record_fixture(arguments.release, arguments.scenario, arguments.binary.resolve())
    else:
        print(json.dumps(restore_fixture(arguments.release, arguments.scenario)))


if __name__ == "__main__":
    main()
