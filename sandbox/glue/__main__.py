"""The server. moto runs in this thread, so each call is one step, as a version check needs."""

import argparse
import json
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

from sandbox.addresses import GLUE_PORT, HOST
from sandbox.control import Control
from sandbox.glue import front

CONTROL = Control(front.aws_error)
MOTO = Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)
HEADERS = web.RequestKey("headers", dict[str, str])
GLUE_TARGET = "AWSGlue."


@web.middleware
async def name_the_call(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every call is a POST to `/`, so give the log and the faults its name and its body."""
    if request.path.startswith("/sandbox/"):
        return await handler(request)
    request[HEADERS] = {
        k.lower(): v for k, v in request.headers.items() if k.lower() != "content-length"
    }
    operation = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
    headers = {**request.headers, "Content-Type": "application/json"}
    headers.pop("content-type", None)
    return await handler(request.clone(rel_url=f"/{operation}", headers=headers))


def call_moto(headers: dict[str, str], body: bytes | str) -> web.Response:
    reply = MOTO.post("/", base_url=f"http://{headers['host']}", headers=headers, data=body)
    kept = {k: v for k, v in reply.headers if k.lower() != "content-length"}
    return web.Response(status=reply.status_code, body=reply.get_data(), headers=kept)


async def serve(request: web.Request) -> web.Response:
    headers, body = request[HEADERS], await request.read()
    if not headers.get("x-amz-target", "").startswith(GLUE_TARGET):
        return call_moto(headers, body)
    document = front.parse(body)
    if account := document.get("CatalogId"):
        # moto itself serves the caller's catalog, whichever is named.
        headers["x-moto-account-id"] = account

    def moto(operation: str, arguments: front.Document) -> Any:
        target = {"x-amz-target": GLUE_TARGET + operation}
        reply = call_moto({**headers, **target}, json.dumps(arguments))
        if reply.status != 200:
            raise front.RefusedError(reply)
        return front.parse(reply.text or "")

    fault = CONTROL.take(request.method, request.path, body.decode(), front.ACTIONS)
    try:
        reply = front.answer(request.path.lstrip("/"), document, fault, moto)
    except front.RefusedError as refusal:
        return refusal.reply
    return web.json_response(reply, content_type=front.JSON)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.glue")
    parser.add_argument("--port", type=int, default=GLUE_PORT)
    app = web.Application(client_max_size=64 << 20)
    CONTROL.install(app)
    app.middlewares.insert(0, name_the_call)
    app.router.add_post("/{path:.*}", serve)
    port = parser.parse_args().port
    web.run_app(app, host=HOST, port=port, access_log=None, shutdown_timeout=0.5)


if __name__ == "__main__":
    main()
