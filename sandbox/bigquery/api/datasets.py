"""The datasets methods."""

from aiohttp import web

from sandbox.bigquery.api import common
from sandbox.bigquery.errors import Json
from sandbox.bigquery.storage.catalog import Catalog, Dataset, check_dataset_properties
from sandbox.bigquery.storage.resources import dataset_resource
from sandbox.bigquery.storage.table import now_millis

_LISTED = ("kind", "id", "datasetReference", "labels", "friendlyName", "location")
_COMPUTED = (
    "kind",
    "etag",
    "id",
    "datasetReference",
    "location",
    "creationTime",
    "lastModifiedTime",
)


class DatasetsApi:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def routes(self) -> list[web.RouteDef]:
        datasets = f"{common.PROJECT}/datasets"
        return [
            web.get(datasets, self._list),
            web.post(datasets, self._insert),
            web.get(datasets + "/{dataset}", self._get),
            web.patch(datasets + "/{dataset}", self._update),
            web.put(datasets + "/{dataset}", self._update),
            web.delete(datasets + "/{dataset}", self._delete),
            web.post("/sandbox/read-only", self._make_read_only),
        ]

    def _dataset(self, request: web.Request) -> Dataset:
        return self._catalog.dataset(request.match_info["project"], request.match_info["dataset"])

    async def _list(self, request: web.Request) -> web.Response:
        datasets = self._catalog.datasets(request.match_info["project"])
        if request.query.get("all", "").lower() != "true":
            datasets = [dataset for dataset in datasets if not dataset.name.startswith("_")]
        page, more = common.list_page(request, datasets)
        listed = [{k: v for k, v in dataset_resource(d).items() if k in _LISTED} for d in page]
        return web.json_response(
            {"kind": "bigquery#datasetList", **more, **common.unless_empty("datasets", listed)}
        )

    async def _insert(self, request: web.Request) -> web.Response:
        body = await request.json()
        dataset = self._catalog.create_dataset(
            request.match_info["project"],
            body["datasetReference"]["datasetId"],
            body.get("location") or "US",
            common.patched({}, _settable(body)),
        )
        return web.json_response(dataset_resource(dataset))

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(dataset_resource(self._dataset(request)))

    async def _update(self, request: web.Request) -> web.Response:
        dataset, body = self._dataset(request), await request.json()
        dataset.check_writable()
        common.check_etag(request, dataset.modified)
        is_patch = request.method == "PATCH"
        kept = dataset.properties if is_patch else {"access": dataset.properties.get("access")}
        properties = common.patched(kept, _settable(body))
        check_dataset_properties(properties)
        dataset.properties, dataset.modified = properties, max(now_millis(), dataset.modified + 1)
        return web.json_response(dataset_resource(dataset))

    async def _delete(self, request: web.Request) -> web.Response:
        with_contents = request.query.get("deleteContents", "").lower() == "true"
        self._catalog.drop_dataset(self._dataset(request), with_contents)
        return web.Response(status=204)

    async def _make_read_only(self, request: web.Request) -> web.Response:
        body = await request.json()
        project, name = body["dataset"].rsplit(".", 1)
        self._catalog.dataset(project, name).read_only = body.get("read_only", True)
        return web.json_response({})


def _settable(body: Json) -> Json:
    """The API takes 64-bit numbers as numbers too, but always answers with strings."""
    return {k: str(v) if type(v) is int else v for k, v in body.items() if k not in _COMPUTED}
