"""What the REST methods share: errors, paging and rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.bigquery.errors import BigQueryError, Json, invalid
from sandbox.bigquery.jobs.runner import as_bigquery_error
from sandbox.bigquery.storage.schema import Schema
from sandbox.bigquery.storage.spelling import rest_row
from sandbox.control import google_error

PROJECT = "/bigquery/v2/projects/{project}"

# Far below the real service's, so that a client which ignores page tokens is caught.
MAX_LISTED = 50
MAX_ROWS = 2_000


@web.middleware
async def error_replies(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except KeyError as missing:
        error = invalid(f"Required parameter is missing: {missing}")
    except ValueError as malformed:
        error = invalid(f"Invalid value: {malformed}")
    except Exception as other:
        error = as_bigquery_error(other)
    return google_error(error.http_status, error.reason, error.message)


def _page_bounds(parameters: Mapping[str, Any], total: int, limit: int) -> tuple[int, int, Json]:
    start = int(parameters.get("pageToken") or parameters.get("startIndex") or 0)
    asked = parameters.get("maxResults")
    end = min(total, start + (limit if asked is None else min(int(asked), limit)))
    return start, max(start, end), {"pageToken": str(end)} if end < total else {}


def list_page[T](request: web.Request, items: Sequence[T]) -> tuple[Sequence[T], Json]:
    """One page, and the part of the reply that leads to the next."""
    start, end, more = _page_bounds(request.query, len(items), MAX_LISTED)
    return items[start:end], {"nextPageToken": more["pageToken"]} if more else {}


def unless_empty(key: str, items: list[Json]) -> Json:
    return {key: items} if items else {}


def rows_page(parameters: Mapping[str, Any], schema: Schema, rows: pa.Table) -> Json:
    start, end, more = _page_bounds(parameters, len(rows), MAX_ROWS)
    int64 = str(parameters.get("formatOptions.useInt64Timestamp")).lower() == "true"
    page = [rest_row(row, schema, int64) for row in rows.slice(start, end - start).to_pylist()]
    return {"totalRows": str(len(rows)), **more, **unless_empty("rows", page)}


def patched(properties: Json, patch: Json) -> Json:
    """Null removes a property or a label; other labels stay."""
    merged = properties | patch
    if patch.get("labels"):
        labels = properties.get("labels", {}) | patch["labels"]
        merged["labels"] = {key: value for key, value in labels.items() if value is not None}
    return {key: value for key, value in merged.items() if value is not None}


def check_etag(request: web.Request, modified: int) -> None:
    if request.headers.get("If-Match", str(modified)) != str(modified):
        raise BigQueryError("conditionNotMet", "Precondition check failed.")
