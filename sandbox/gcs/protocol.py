"""What the endpoints share: errors, parameters, preconditions and paging."""

import base64
import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice

from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.control import google_error
from sandbox.gcs.store import Resource, Store

STORE = web.AppKey("store", Store)

# Google may return short pages. A tiny first one exposes a client that ignores the token.
FIRST_PAGE_SIZE = 2
LATER_PAGE_SIZE = 50


class ApiError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


def invalid(message: str) -> ApiError:
    return ApiError(400, "invalid", message)


@web.middleware
async def report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return google_error(error.status, error.reason, str(error))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def required(values: Mapping[str, object], name: str) -> str:
    if not values.get(name):
        raise ApiError(400, "required", f"Required parameter: {name}")
    return str(values[name])


def integer(query: Mapping[str, str], name: str) -> int | None:
    if name not in query:
        return None
    if not query[name].isdecimal():
        raise invalid(f"Invalid long value: '{query[name]}' for {name}.")
    return int(query[name])


def parse_resource(body: bytes) -> Resource:
    try:
        resource = json.loads(body or b"{}")
    except ValueError as error:
        raise ApiError(400, "parseError", "Parse Error") from error
    if not isinstance(resource, dict):
        raise ApiError(400, "parseError", "Parse Error")
    return resource


def existing_bucket(request: web.Request) -> Resource:
    bucket = request.app[STORE].bucket(request.match_info["bucket"])
    if bucket is None:
        raise ApiError(404, "notFound", "The specified bucket does not exist.")
    return bucket


def check_preconditions(query: Mapping[str, str], resource: Resource | None) -> None:
    """Something that does not exist counts as generation 0."""
    conditions = {"ifGenerationMatch": "generation", "ifMetagenerationMatch": "metageneration"}
    for parameter, field in conditions.items():
        if integer(query, parameter) not in (None, int((resource or {}).get(field, 0))):
            message = "At least one of the pre-conditions you specified did not hold."
            raise ApiError(412, "conditionNotMet", message)


def page_start(query: Mapping[str, str]) -> str:
    """The name that the previous page ended with."""
    try:
        return base64.b64decode(query.get("pageToken", ""), validate=True).decode()
    except ValueError as error:
        raise invalid("Invalid pageToken.") from error


def page(query: Mapping[str, str], kind: str, entries: Iterator[Resource | str]) -> web.Response:
    """One page of a listing. A string among the entries is a common prefix."""
    size = LATER_PAGE_SIZE if query.get("pageToken") else FIRST_PAGE_SIZE
    size = min(size, integer(query, "maxResults") or size)
    shown = list(islice(entries, size))
    listing: Resource = {"kind": kind}
    for entry in shown:
        listing.setdefault("prefixes" if isinstance(entry, str) else "items", []).append(entry)
    if next(entries, None) is not None:
        last = shown[-1] if isinstance(shown[-1], str) else shown[-1]["name"]
        listing["nextPageToken"] = base64.b64encode(last.encode()).decode()
    return web.json_response(listing)
