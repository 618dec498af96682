"""Media, multipart and resumable uploads."""

import re
import uuid
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from aiohttp import BodyPartReader, MultipartReader, web

from sandbox.gcs import protocol
from sandbox.gcs.protocol import STORE, ApiError, existing_bucket, invalid
from sandbox.gcs.store import Draft, Resource

routes = web.RouteTableDef()

UPLOAD_PATH = "/upload/storage/v1/b/{bucket}/o"
CHUNK_BYTES = 1 << 20
CONTENT_RANGE = re.compile(r"bytes (?:(?P<first>\d+)-(?:\d+|\*)|\*)/(?:(?P<total>\d+)|\*)")


@dataclass
class Upload:
    name: str
    given: Resource
    conditions: Mapping[str, str]
    draft: Draft
    result: Resource | None = None


SESSIONS = web.AppKey("resumable_uploads", dict[str, Upload])


@routes.post(UPLOAD_PATH)
async def start_upload(request: web.Request) -> web.Response:
    existing_bucket(request)
    match request.query.get("uploadType"):
        case "media":
            upload = _begin(request, {"contentType": request.content_type})
            return await _receive_whole(request, upload, _body(request))
        case "multipart":
            return await _multipart_upload(request)
        case "resumable":
            given = protocol.parse_resource(await request.read())
            given.setdefault("contentType", request.headers.get("X-Upload-Content-Type"))
            upload_id = uuid.uuid4().hex
            request.app[SESSIONS][upload_id] = _begin(request, given)
            location = request.url.with_query(uploadType="resumable", upload_id=upload_id)
            return web.Response(headers={"Location": str(location)})
        case other:
            raise invalid(f"Invalid uploadType: {other}")


@routes.put(UPLOAD_PATH)
async def continue_upload(request: web.Request) -> web.Response:
    upload = request.app[SESSIONS].get(request.query.get("upload_id", ""))
    if upload is None:
        raise ApiError(404, "notFound", "No such upload.")
    if upload.result:
        return web.json_response(upload.result)
    if "Content-Range" not in request.headers:
        return await _receive_whole(request, upload, _body(request))
    declared = CONTENT_RANGE.fullmatch(request.headers["Content-Range"])
    if declared is None:
        raise invalid("Failed to parse Content-Range header.")

    draft = upload.draft
    offset = int(declared["first"] or draft.size)
    if offset > draft.size:
        raise invalid(f"The upload offset is {offset}, but only {draft.size} bytes were received.")
    async for chunk in _body(request):
        draft.append(chunk[draft.size - offset :])  # A retry may repeat bytes that we have.
        offset += len(chunk)
    if declared["total"] is None or draft.size < int(declared["total"]):
        received = {"Range": f"bytes=0-{draft.size - 1}"} if draft.size else {}
        return web.Response(status=308, headers=received)
    if draft.size > int(declared["total"]):
        raise invalid("The upload is longer than its declared size.")
    return _finish(request, upload)


async def _multipart_upload(request: web.Request) -> web.Response:
    if request.content_type != "multipart/related":
        raise invalid("A multipart upload must be multipart/related.")
    parts = await request.multipart()
    given = protocol.parse_resource(await (await _next_part(parts)).read())
    media = await _next_part(parts)
    given.setdefault("contentType", media.headers.get("Content-Type"))

    async def chunks() -> AsyncIterator[bytes]:
        while not media.at_eof():
            yield bytes(await media.read_chunk(CHUNK_BYTES))

    return await _receive_whole(request, _begin(request, given), chunks())


async def _next_part(parts: MultipartReader) -> BodyPartReader:
    part = await parts.next()
    if not isinstance(part, BodyPartReader):
        raise invalid("A multipart upload has two parts: metadata and media.")
    return part


async def _body(request: web.Request) -> AsyncIterator[bytes]:
    if request.content_type == "application/json":
        yield await request.read()  # The request log has already drained the stream.
    else:
        async for chunk in request.content.iter_chunked(CHUNK_BYTES):
            yield chunk


def _begin(request: web.Request, given: Resource) -> Upload:
    name = request.query.get("name") or protocol.required(given, "name")
    if len(name.encode()) > 1024 or name in (".", "..") or re.search("[\r\n]", name):
        raise invalid("The specified object name is not valid.")
    return Upload(name, given, request.query, request.app[STORE].new_draft())


async def _receive_whole(
    request: web.Request, upload: Upload, chunks: AsyncIterator[bytes]
) -> web.Response:
    try:
        async for chunk in chunks:
            upload.draft.append(chunk)
        return _finish(request, upload)
    finally:
        if upload.result is None:
            upload.draft.discard()


def _finish(request: web.Request, upload: Upload) -> web.Response:
    store, draft = request.app[STORE], upload.draft
    bucket = existing_bucket(request)
    replaced = store.object(bucket["name"], upload.name)
    protocol.check_preconditions(upload.conditions, replaced.resource if replaced else None)
    in_header = re.search(r"crc32c=([^,\s]+)", request.headers.get("x-goog-hash", ""))
    claimed = in_header[1] if in_header else upload.given.get("crc32c")
    if claimed not in (None, draft.crc32c):
        raise invalid(
            f'Provided CRC32C "{claimed}" doesn\'t match calculated CRC32C "{draft.crc32c}".'
        )
    generation, created = store.next_generation(), protocol.now()
    # No md5Hash: composite objects have none, so clients must not count on it.
    resource = {
        "kind": "storage#object",
        "id": f"{bucket['name']}/{upload.name}/{generation}",
        "bucket": bucket["name"],
        "name": upload.name,
        "generation": str(generation),
        "metageneration": "1",
        "contentType": upload.given.get("contentType") or "application/octet-stream",
        "storageClass": bucket["storageClass"],
        "size": str(draft.size),
        "crc32c": draft.crc32c,
        "timeCreated": created,
        "updated": created,
    }
    if upload.given.get("metadata"):
        resource["metadata"] = upload.given["metadata"]
    store.put_object(resource, draft)
    upload.result = resource
    return web.json_response(resource)
