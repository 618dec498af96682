"""The batch endpoint. Each call is replayed against this server, so it is logged and can fail."""

import email
import re
import uuid
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

from sandbox.addresses import http
from sandbox.gcs.protocol import invalid

routes = web.RouteTableDef()

MAX_CALLS = 100
MAX_BYTES = 10 << 20
CALL = re.compile(r"([A-Z]+) (?:https?://[^/\s]+)?(/storage/v1/\S+)[^\n]*\n?(.*)", re.DOTALL)


@dataclass
class Call:
    content_id: str | None
    method: str
    path: str
    body: str


@routes.post("/batch/storage/v1")
async def run_batch(request: web.Request) -> web.Response:
    body = await request.read()
    head = f"Content-Type: {request.headers.get('Content-Type')}\r\n\r\n".encode()
    message = email.message_from_bytes(head + body)
    if request.content_type != "multipart/mixed" or not message.is_multipart():
        raise invalid("A batch must be multipart/mixed.")
    calls = [_parse_call(part) for part in message.walk() if part is not message]
    if len(calls) > MAX_CALLS or len(body) > MAX_BYTES:
        raise invalid(f"A batch holds at most {MAX_CALLS} calls and 10 MB.")

    _, port = request.get_extra_info("sockname")
    boundary = f"batch_{uuid.uuid4().hex}"
    async with aiohttp.ClientSession() as session:
        parts = [f"--{boundary}\r\n{await _replay(session, port, call)}\r\n" for call in calls]
    return web.Response(
        body=f"{''.join(parts)}--{boundary}--\r\n".encode(),
        headers={"Content-Type": f"multipart/mixed; boundary={boundary}"},
    )


def _parse_call(part: Message) -> Call:
    found = CALL.fullmatch(str(part.get_payload()).lstrip())
    if part.get_content_type() != "application/http" or found is None:
        raise invalid("Each part of a batch must be an application/http call to /storage/v1/.")
    method, path, headers_and_body = found.groups()
    body = str(email.message_from_string(headers_and_body).get_payload())
    return Call(part.get("Content-ID"), method, path, body.strip())


async def _replay(session: aiohttp.ClientSession, port: int, call: Call) -> str:
    url = URL(http(port) + call.path, encoded=True)
    headers = {"Content-Type": "application/json"}
    try:
        async with session.request(call.method, url, data=call.body, headers=headers) as reply:
            status, body = reply.status, await reply.text(errors="replace")
    except aiohttp.ClientError:
        status, body = 503, ""
    lines = ["Content-Type: application/http"]
    if call.content_id:
        lines.append(f"Content-ID: <response-{call.content_id.strip('<>')}>")
    lines += [
        "",
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        "Content-Type: application/json; charset=UTF-8",
        f"Content-Length: {len(body.encode())}",
        "",
        body,
    ]
    return "\r\n".join(lines)
