"""Listing, reading and deleting objects."""

from collections.abc import AsyncIterator, Iterator
from typing import BinaryIO

from aiohttp import web

from sandbox.control import send_reply
from sandbox.gcs import protocol
from sandbox.gcs.protocol import STORE, ApiError, existing_bucket
from sandbox.gcs.store import Resource, StoredObject

routes = web.RouteTableDef()

# As at Google, a slash in an object's name must be percent-encoded.
OBJECT_PATH = "/storage/v1/b/{bucket}/o/{name:[^/]+}"
CHUNK_BYTES = 1 << 20


@routes.get("/storage/v1/b/{bucket}/o")
async def list_objects(request: web.Request) -> web.Response:
    query = request.query
    prefix, after = query.get("prefix", ""), protocol.page_start(query)
    bucket = existing_bucket(request)
    found = request.app[STORE].objects(bucket["name"], prefix, after)
    if bucket.get("encryption", {}).get("defaultKmsKeyName"):
        # Under a customer-managed key, only a request for one object gives its checksum.
        found = ({key: item[key] for key in item if key != "crc32c"} for item in found)
    entries = _group(found, prefix, query.get("delimiter", ""), after)
    return protocol.page(query, "storage#objects", entries)


@routes.get(OBJECT_PATH, allow_head=False)
@routes.get("/download" + OBJECT_PATH, allow_head=False)
async def get_object(request: web.Request) -> web.StreamResponse:
    stored = _existing_object(request)
    if request.query.get("alt") == "media":
        return await _download(request, stored)
    return web.json_response(stored.resource)


@routes.delete(OBJECT_PATH)
async def delete_object(request: web.Request) -> web.Response:
    resource = _existing_object(request).resource
    request.app[STORE].delete_object(resource["bucket"], resource["name"])
    return web.Response(status=204)


def _group(
    objects: Iterator[Resource], prefix: str, delimiter: str, last_group: str
) -> Iterator[Resource | str]:
    for resource in objects:
        rest = resource["name"].removeprefix(prefix)
        if not delimiter or delimiter not in rest:
            yield resource
        elif (group := prefix + rest.partition(delimiter)[0] + delimiter) != last_group:
            last_group = group
            yield group


def _existing_object(request: web.Request) -> StoredObject:
    bucket, name = existing_bucket(request)["name"], request.match_info["name"]
    stored = request.app[STORE].object(bucket, name)
    generation = protocol.integer(request.query, "generation")
    if stored is None or generation not in (None, int(stored.resource["generation"])):
        raise ApiError(404, "notFound", f"No such object: {bucket}/{name}")
    protocol.check_preconditions(request.query, stored.resource)
    return stored


async def _download(request: web.Request, stored: StoredObject) -> web.StreamResponse:
    resource = stored.resource
    size = int(resource["size"])
    reply = web.StreamResponse(
        headers={
            "Content-Type": resource["contentType"],
            # Of the whole object, even in reply to a range.
            "x-goog-hash": f"crc32c={resource['crc32c']}",
            "x-goog-generation": resource["generation"],
            "x-goog-metageneration": resource["metageneration"],
            "x-goog-stored-content-length": resource["size"],
            "x-goog-stored-content-encoding": "identity",
        }
    )
    start, stop = 0, size
    if (wanted := _requested_range(request)) is not None:
        start, stop, _ = wanted.indices(size)
        if start >= stop:
            raise ApiError(416, "requestedRangeNotSatisfiable", "Request range not satisfiable")
        reply.set_status(206)
        reply.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    reply.content_length = stop - start
    with stored.path.open("rb") as file:
        file.seek(start)
        return await send_reply(request, reply, _read(file, stop - start))


def _requested_range(request: web.Request) -> slice | None:
    try:
        return request.http_range if "Range" in request.headers else None
    except ValueError:
        return None  # HTTP lets a server ignore a malformed range.


async def _read(file: BinaryIO, remaining: int) -> AsyncIterator[bytes]:
    while chunk := file.read(min(CHUNK_BYTES, remaining)):
        remaining -= len(chunk)
        yield chunk
