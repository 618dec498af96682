"""One history's own project, bucket and database in the sandbox."""

import uuid
from collections.abc import Iterable
from typing import Any, assert_never

import requests

from sandbox import addresses, clients
from tests.model.statements import DATASET, AddField, FlushBuffer, Operation, StreamRows

_BIGQUERY_URL = addresses.http(addresses.BIGQUERY_PORT)
_TIMEOUT_SECONDS = 200


class Services:
    def __init__(self) -> None:
        # The name of the BigQuery project, the S3 bucket and the catalog's database.
        self.name = f"m{uuid.uuid4().hex[:12]}"
        self.s3 = clients.s3()
        self._session = requests.Session()
        self._session.trust_env = False
        self._project_path = f"/bigquery/v2/projects/{self.name}"
        self._dataset = {"projectId": self.name, "datasetId": DATASET}
        self.s3.create_bucket(Bucket=self.name)
        body = {"datasetReference": self._dataset, "location": "US"}
        self._send_request("POST", f"{self._project_path}/datasets", body)

    def _send_request(self, method: str, path: str, body: Any = None) -> Any:
        url = _BIGQUERY_URL + path
        response = self._session.request(method, url, json=body, timeout=_TIMEOUT_SECONDS)
        result = response.json() if response.content else {}
        if not response.ok or result.get("errors") or result.get("insertErrors"):
            raise RuntimeError(f"{method} {path} with body {body} failed: {response.text}")
        return result

    def execute_operations(self, operations: Iterable[Operation]) -> None:
        tables = f"{self._project_path}/datasets/{DATASET}/tables"
        for operation in operations:
            match operation:
                case str(sql):
                    query = {
                        "query": sql,
                        "useLegacySql": False,
                        "timeoutMs": 1000 * _TIMEOUT_SECONDS,
                    }
                    self._send_request("POST", f"{self._project_path}/queries", query)
                case StreamRows(table, rows):
                    records = {"rows": [{"json": row} for row in rows]}
                    self._send_request("POST", f"{tables}/{table}/insertAll", records)
                case FlushBuffer(table, destination):
                    body = {"table": f"{self.name}.{DATASET}.{table}", "to": destination}
                    self._send_request("POST", "/sandbox/flush", body)
                case AddField(table, column):
                    struct_name, _, name = column.name.partition(".")
                    schema = self._send_request("GET", f"{tables}/{table}")["schema"]
                    struct = next(f for f in schema["fields"] if f["name"] == struct_name)
                    struct["fields"].append({"name": name, "type": column.type})
                    self._send_request("PATCH", f"{tables}/{table}", {"schema": schema})
                case _:
                    assert_never(operation)

    def add_sql_fault(self, statements: Iterable[str], job_index: int) -> str:
        """Makes the emulator run `statements` just before this project's job `job_index`."""
        fault = {
            "match": rf"^POST \S*/projects/{self.name}/(jobs|queries)",
            "action": "sql-before",
            "sql": ";\n".join(statements),
            "skip": job_index,
        }
        return str(self._send_request("POST", "/sandbox/faults", fault)["id"])

    def remove_fault(self, fault_id: str) -> bool:
        """Returns whether the fault fired."""
        return bool(self._send_request("DELETE", f"/sandbox/faults/{fault_id}")["fired"])

    def list_objects(self, prefix: str = "") -> set[str]:
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return {item["Key"] for page in pages for item in page.get("Contents", ())}

    def read_object(self, key: str) -> bytes:
        return bytes(self.s3.get_object(Bucket=self.name, Key=key)["Body"].read())

    def delete_objects(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.s3.delete_object(Bucket=self.name, Key=key)

    def delete_datasets(self) -> None:
        """Frees the emulator's memory, in which it keeps every version of each table."""
        path = f"{self._project_path}/datasets"
        for dataset in self._send_request("GET", path).get("datasets", ()):
            name = dataset["datasetReference"]["datasetId"]
            self._send_request("DELETE", f"{path}/{name}?deleteContents=true")
