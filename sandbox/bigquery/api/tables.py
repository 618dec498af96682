"""The tables, tabledata and rowAccessPolicies methods."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.bigquery.api import common
from sandbox.bigquery.errors import Json, invalid
from sandbox.bigquery.jobs.query import check_query
from sandbox.bigquery.sql.ddl import with_derived_schema
from sandbox.bigquery.sql.engine import Engine
from sandbox.bigquery.sql.session import Session
from sandbox.bigquery.storage import resources
from sandbox.bigquery.storage.catalog import Catalog, Dataset, check_labels
from sandbox.bigquery.storage.partitioning import (
    TimePartitioning,
    partitioning_from_json,
)
from sandbox.bigquery.storage.schema import Schema, check_evolution, schema_from_json
from sandbox.bigquery.storage.table import Table, TableName

_KINDS = {
    "view": "VIEW",
    "materializedView": "MATERIALIZED_VIEW",
    "externalDataConfiguration": "EXTERNAL",
}
_SETTABLE = (
    *_KINDS,
    *("description", "friendlyName", "labels", "expirationTime", "requirePartitionFilter"),
    *("clustering", "encryptionConfiguration", "tableConstraints", "biglakeConfiguration"),
)

Write = Callable[[web.Request, Dataset, TableName, Json], Json | None]


class TablesApi:
    def __init__(self, catalog: Catalog, engine: Engine) -> None:
        self._catalog, self._engine = catalog, engine

    def routes(self) -> list[web.RouteDef]:
        tables = common.PROJECT + "/datasets/{dataset}/tables"
        table = tables + "/{table}"
        return [
            web.get(tables, self._list),
            web.post(tables, self._writer(self._insert)),
            web.get(table, self._get),
            web.patch(table, self._writer(self._update)),
            web.put(table, self._writer(self._update)),
            web.delete(table, self._writer(self._delete)),
            web.get(f"{table}/data", self._list_rows),
            web.get(f"{table}/rowAccessPolicies", self._list_policies),
            web.post(f"{table}:testIamPermissions", self._test_permissions),
            web.post("/sandbox/flush", self._flush),
            web.post("/sandbox/times", self._set_times),
        ]

    def _writer(self, write: Write) -> Handler:
        """Writes wait for the dataset's lock, so they stay off the event loop."""

        def locked(request: web.Request, body: Json) -> Json | None:
            name = _name(request)
            with self._catalog.writing(name) as dataset:
                return write(request, dataset, name, body)

        async def handle(request: web.Request) -> web.Response:
            body = json.loads(await request.read() or "{}")
            reply = await asyncio.to_thread(locked, request, body)
            return web.Response(status=204) if reply is None else web.json_response(reply)

        return handle

    def _session(self, name: TableName) -> Session:
        location = self._catalog.dataset(name.project, name.dataset).location
        return Session(self._catalog, self._engine, name.project, location)

    async def _list(self, request: web.Request) -> web.Response:
        tables = self._catalog.dataset(*_name(request)[:2]).tables()
        page, more = common.list_page(request, tables)
        listed = common.unless_empty("tables", list(map(resources.table_summary, page)))
        return web.json_response(
            {"kind": "bigquery#tableList", "totalItems": len(tables), **more, **listed}
        )

    async def _get(self, request: web.Request) -> web.Response:
        name, partition_id = _name(request).split_decorator()
        location = self._catalog.dataset(name.project, name.dataset).location
        basic = request.query.get("view") in ("BASIC", "1")
        table = self._catalog.table(name)
        return web.json_response(resources.table_resource(table, location, partition_id, basic))

    def _insert(self, _: web.Request, dataset: Dataset, name: TableName, body: Json) -> Json:
        name = name._replace(table=body["tableReference"]["tableId"])
        kind = next((kind for key, kind in _KINDS.items() if body.get(key)), "TABLE")
        if kind == "VIEW":
            check_query(body["view"])
        schema = _schema(body) or _schema(body.get("externalDataConfiguration") or {})
        properties = common.patched({}, _settable(body))
        table = Table(name, schema, kind, partitioning_from_json(body), properties)
        table = with_derived_schema(self._session(name), table).emptied()
        return resources.table_resource(dataset.create(table), dataset.location)

    def _update(self, request: web.Request, dataset: Dataset, name: TableName, body: Json) -> Json:
        table = self._catalog.table(name)
        common.check_etag(request, table.modified)
        kept = table.properties
        if request.method == "PUT":
            kept = {key: value for key, value in kept.items() if key not in _SETTABLE}
        table = replace(table, properties=common.patched(kept, _settable(body)))
        check_labels(table.properties.get("labels"))
        if (partitioning := partitioning_from_json(body)) is not None:
            current = table.partitioning
            if isinstance(current, TimePartitioning) and isinstance(partitioning, TimePartitioning):
                current = replace(current, expiration_ms=partitioning.expiration_ms)
            if current != partitioning:
                raise invalid("Cannot change the partitioning of an existing table.")
            table = replace(table, partitioning=partitioning)
        if body.get("view"):
            table = with_derived_schema(self._session(name), table).emptied()
        elif schema := _schema(body):
            check_evolution(table.schema, schema, str(name))
            table = table.with_schema(schema)
        table.emptied()  # checks the new clustering
        return resources.table_resource(dataset.update(table.touched()), dataset.location)

    def _delete(self, _: web.Request, dataset: Dataset, name: TableName, __: Json) -> None:
        name, partition_id = name.split_decorator()
        table = self._catalog.table(name)
        if partition_id is None:
            dataset.drop(name.table)
        else:
            table.check_decorator(partition_id)
            dataset.update(table.with_rows(table.rows_outside([partition_id])))

    async def _list_rows(self, request: web.Request) -> web.Response:
        name, partition_id = _name(request).split_decorator()
        table = self._catalog.table(name)
        if table.kind not in ("TABLE", "SNAPSHOT"):
            raise invalid(f"Cannot list a table of type {table.kind}.")
        rows = table.rows if partition_id is None else table.settled_rows(partition_id)
        wanted = request.query.get("selectedFields", "").lower().split(",")
        schema = tuple(f for f in table.schema if f.name.lower() in wanted) or table.schema
        page = common.rows_page(request.query, schema, self._session(name).visible(table, rows))
        return web.json_response({"kind": "bigquery#tableDataList", **page})

    async def _list_policies(self, request: web.Request) -> web.Response:
        table = self._catalog.table(_name(request))
        policies = [
            {
                "rowAccessPolicyReference": table.name.to_json() | {"policyId": policy_id},
                "filterPredicate": policy.predicate,
                "creationTime": _rfc3339(policy.created),
                "lastModifiedTime": _rfc3339(policy.created),
            }
            for policy_id, policy in table.policies.items()
        ]
        return web.json_response(common.unless_empty("rowAccessPolicies", policies))

    async def _test_permissions(self, request: web.Request) -> web.Response:
        self._catalog.table(_name(request))
        return web.json_response({"permissions": (await request.json())["permissions"]})

    async def _flush(self, request: web.Request) -> web.Response:
        body = await request.json()
        name = TableName(*body["table"].rsplit(".", 2))
        to_partitions = {"partitions": True, "unpartitioned": False}[body.get("to", "partitions")]
        dataset = self._catalog.dataset(name.project, name.dataset)

        def flush() -> None:
            with dataset.lock:  # BigQuery's own work, so a read-only dataset does not stop it
                dataset.update(self._catalog.table(name).flushed(to_partitions))

        await asyncio.to_thread(flush)
        return web.json_response({})

    async def _set_times(self, request: web.Request) -> web.Response:
        body = await request.json()
        name = TableName(*body["table"].rsplit(".", 2))
        created, modified = int(body["created"]), int(body["modified"])
        partition_times = {key: int(time) for key, time in body.get("partitions", {}).items()}

        def set_times() -> None:
            with self._catalog.writing(name) as dataset:
                table = self._catalog.table(name)
                dataset.update(table.with_times(created, modified, partition_times))

        await asyncio.to_thread(set_times)
        return web.json_response({})


def _name(request: web.Request) -> TableName:
    path = request.match_info
    return TableName(path["project"], path["dataset"], path.get("table", ""))


def _schema(body: Json) -> Schema:
    return schema_from_json((body.get("schema") or {}).get("fields") or ())


def _settable(body: Json) -> Json:
    settable = {k: str(v) if type(v) is int else v for k, v in body.items() if k in _SETTABLE}
    if (body.get("timePartitioning") or {}).get("requirePartitionFilter"):
        settable.setdefault("requirePartitionFilter", True)
    return settable


def _rfc3339(millis: int) -> str:
    return f"{datetime.fromtimestamp(millis / 1000, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
