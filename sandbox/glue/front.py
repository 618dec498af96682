"""One Glue call: what moto does not check, and failures inside successful replies."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from sandbox.control import Fault
from sandbox.glue import limits

JSON = "application/x-amz-json-1.1"
ACTIONS = ("fail-entries", "leave-unprocessed", "race")
USUAL_CODES = {400: "ThrottlingException", 403: "AccessDeniedException"}

# The list in each batch request, and what a failed entry's values are called in the reply.
BATCHES = {
    "BatchCreatePartition": ("PartitionInputList", "PartitionValues"),
    "BatchUpdatePartition": ("Entries", "PartitionValueList"),
    "BatchDeletePartition": ("PartitionsToDelete", "PartitionValues"),
}

Document = dict[str, Any]


def aws_error(status: int, code: str | None, message: str) -> web.Response:
    body = {"__type": code or USUAL_CODES.get(status, "InternalServiceException")}
    return web.json_response({**body, "Message": message}, status=status, content_type=JSON)


@dataclass
class RefusedError(Exception):
    reply: web.Response


def answer(
    operation: str, request: Document, fault: Fault | None, moto: Callable[[str, Document], Any]
) -> Document:
    """`moto` makes a call, and raises RefusedError unless it succeeds."""
    if problems := limits.violations(operation, request):
        raise RefusedError(aws_error(400, "ValidationException", "; ".join(problems)))
    if operation.startswith("GetColumnStatisticsFor"):
        # Trino asks for them in most queries, and moto has none.
        return {"ColumnStatisticsList": [], "Errors": []}
    action, options = (fault.action, fault.options) if fault else (None, {})
    extra: Document = {}

    if operation == "UpdateTable":
        name = {"DatabaseName": request["DatabaseName"], "Name": request["TableInput"]["Name"]}
        if action == "race":
            rival = moto("GetTable", name)["Table"]
            rival["Parameters"].update(options["parameters"])
            moto("UpdateTable", {"DatabaseName": name["DatabaseName"], "TableInput": rival})
        latest = moto("GetTable", name)["Table"]["VersionId"]
        if request.get("VersionId", latest) != latest:
            words = "Update table failed due to concurrent modifications."
            raise RefusedError(aws_error(400, "ConcurrentModificationException", words))
    elif operation == "BatchGetPartition":
        # Trino needs this list even when it is empty, and moto leaves it out.
        count = options.get("count", 1) if action == "leave-unprocessed" else 0
        keys = request["PartitionsToGet"]
        request["PartitionsToGet"], extra["UnprocessedKeys"] = keys[count:], keys[:count]
    elif operation in BATCHES and action == "fail-entries":
        field, values = BATCHES[operation]
        entries, count = request[field], options.get("count", 1)
        request[field] = entries[count:]
        detail = {
            "ErrorCode": options.get("reason", "InternalServiceException"),
            "ErrorMessage": options.get("message", "Fault injected by the sandbox"),
        }
        extra["Errors"] = [
            {values: entry.get("PartitionInput", entry)["Values"], "ErrorDetail": detail}
            for entry in entries[:count]
        ]

    reply: Document = moto(operation, request)
    return {**reply, **{key: reply.get(key, []) + more for key, more in extra.items()}}


def parse(body: bytes | str) -> Document:
    return dict(json.loads(body or "{}") or {})
