"""The bucket endpoints."""

import re
import zlib
from typing import Any

from aiohttp import web

from sandbox.gcs import protocol
from sandbox.gcs.protocol import STORE, ApiError, existing_bucket, invalid, required
from sandbox.gcs.store import Resource

routes = web.RouteTableDef()

DAY_SECONDS = 86_400
SETTINGS = (
    "labels",
    "lifecycle",
    "softDeletePolicy",
    "iamConfiguration",
    "storageClass",
    "encryption",
)
DEFAULTS: Resource = {
    "storageClass": "STANDARD",
    "softDeletePolicy": {"retentionDurationSeconds": str(7 * DAY_SECONDS)},
    "iamConfiguration": {
        "uniformBucketLevelAccess": {"enabled": False},
        "publicAccessPrevention": "inherited",
    },
}
LOCATION = re.compile(r"US|EU|ASIA|(ASIA|EUR|NAM)\d|[A-Z]+-[A-Z]+\d+")


@routes.post("/storage/v1/b")
async def insert_bucket(request: web.Request) -> web.Response:
    project = required(request.query, "project")
    given = protocol.parse_resource(await request.read())
    name = required(given, "name")
    if not _is_valid_name(name):
        raise invalid(f"Invalid bucket name: '{name}'")
    location = str(given.get("location") or "US").upper()
    if not LOCATION.fullmatch(location):
        raise invalid("The specified location constraint is not valid.")
    store = request.app[STORE]
    if taken := store.bucket(name):
        raise ApiError(409, "conflict", _conflict_message(taken, project))
    bucket = {
        "kind": "storage#bucket",
        "id": name,
        "name": name,
        "projectNumber": _project_number(project),
        "location": location,
        "metageneration": "0",
        "timeCreated": protocol.now(),
        **DEFAULTS,
    }
    bucket = _with_settings(bucket, given)
    store.add_bucket(project, bucket)
    return web.json_response(bucket)


@routes.get("/storage/v1/b")
async def list_buckets(request: web.Request) -> web.Response:
    query = request.query
    project, prefix = required(query, "project"), query.get("prefix", "")
    found = request.app[STORE].buckets(project, prefix, protocol.page_start(query))
    return protocol.page(query, "storage#buckets", found)


@routes.get("/storage/v1/b/{bucket}")
async def get_bucket(request: web.Request) -> web.Response:
    return web.json_response(existing_bucket(request))


@routes.patch("/storage/v1/b/{bucket}")
async def patch_bucket(request: web.Request) -> web.Response:
    given = protocol.parse_resource(await request.read())
    bucket = existing_bucket(request)
    protocol.check_preconditions(request.query, bucket)
    bucket = _with_settings(bucket, given)
    request.app[STORE].update_bucket(bucket)
    return web.json_response(bucket)


@routes.delete("/storage/v1/b/{bucket}")
async def delete_bucket(request: web.Request) -> web.Response:
    bucket = existing_bucket(request)
    protocol.check_preconditions(request.query, bucket)
    if any(request.app[STORE].objects(bucket["name"])):
        raise ApiError(409, "conflict", "The bucket you tried to delete is not empty.")
    request.app[STORE].delete_bucket(bucket["name"])
    return web.Response(status=204)


@routes.get("/storage/v1/b/{bucket}/iam/testPermissions")
async def grant_all_permissions(request: web.Request) -> web.Response:
    existing_bucket(request)
    required(request.query, "permissions")
    granted = request.query.getall("permissions")
    return web.json_response({"kind": "storage#testIamPermissionsResponse", "permissions": granted})


def _is_valid_name(name: str) -> bool:
    return (
        re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name) is not None
        and all(0 < len(part) <= 63 for part in name.split("."))
        and not re.search(r"^goog|g[o0]{2}gle|^\d+(\.\d+){3}$", name)
    )


def _project_number(project: str) -> str:
    return str(10**11 + zlib.crc32(project.encode()))


def _conflict_message(taken: Resource, project: str) -> str:
    if taken["projectNumber"] == _project_number(project):
        return "Your previous request to create the named bucket succeeded and you already own it."
    return (
        "The requested bucket name is not available. The bucket namespace is shared by all users"
        " of the system. Please select a different name and try again."
    )


def _with_settings(bucket: Resource, given: Resource) -> Resource:
    changed: Resource = _merge(bucket, {key: given[key] for key in SETTINGS if key in given})
    for key, value in changed.get("labels", {}).items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}"):
            raise invalid(f"Invalid label: {key}={value}")
    for rule in changed.get("lifecycle", {}).get("rule", []):
        if not rule.get("action", {}).get("type") or not rule.get("condition"):
            raise invalid("A lifecycle rule needs an action and at least one condition.")
    retention = str(changed.get("softDeletePolicy", {}).get("retentionDurationSeconds", 0))
    if retention != "0" and not (
        retention.isdecimal() and 7 * DAY_SECONDS <= int(retention) <= 90 * DAY_SECONDS
    ):
        raise invalid("Soft delete retention must be 0, or between 7 and 90 days.")
    return {
        **changed,
        "softDeletePolicy": {"retentionDurationSeconds": retention},
        "metageneration": str(int(bucket["metageneration"]) + 1),
        "updated": protocol.now(),
    }


def _merge(current: Any, patch: Any) -> Any:
    """JSON merge patch (RFC 7386): null removes a key."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(current) if isinstance(current, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged
