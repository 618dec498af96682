"""A streaming proxy in front of MinIO. The Host header passes through, so signatures hold."""

import argparse
import re
from collections.abc import AsyncIterator, Mapping
from datetime import datetime, timedelta
from xml.sax.saxutils import escape

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from sandbox.addresses import HOST, S3_PORT, S3_PROXY_PORT, http
from sandbox.control import REPLY_FAULT, Control, flip_byte, request_path, send_reply

CONTROL = web.AppKey("control", Control)
UPSTREAM = web.AppKey("upstream", aiohttp.ClientSession)

HOP_HEADERS = {"connection", "expect", "keep-alive", "transfer-encoding"}
LISTED_TIME = re.compile(rb"(<LastModified>|<Initiated>)([-0-9]{10}T[:0-9]{8})")
USUAL_CODES = {400: "InvalidRequest", 403: "AccessDenied", 404: "NoSuchKey", 503: "SlowDown"}


def s3_error(status: int, code: str | None, message: str) -> web.Response:
    code = code or USUAL_CODES.get(status, "InternalError")
    body = (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f"<Error><Code>{escape(code)}</Code><Message>{escape(message)}</Message>"
        "<RequestId>sandbox</RequestId></Error>"
    )
    return web.Response(status=status, text=body, content_type="application/xml")


async def forward(request: web.Request) -> web.StreamResponse:
    try:
        upstream = await request.app[UPSTREAM].request(
            request.method,
            URL(http(S3_PORT) + request.raw_path, encoded=True),
            headers=_end_to_end(request.headers),
            data=_request_body(request) if request.body_exists else None,
            allow_redirects=False,
        )
    except aiohttp.ClientError as error:
        return s3_error(502, "BadGateway", f"MinIO did not answer: {error}")
    async with upstream:
        reply = web.StreamResponse(status=upstream.status, headers=_end_to_end(upstream.headers))
        shift = _clock_shift(request)
        body = _backdated(upstream.content, shift) if shift else upstream.content.iter_any()
        return await send_reply(request, reply, body)


def _end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in HOP_HEADERS)


async def _request_body(request: web.Request) -> AsyncIterator[bytes]:
    fault = request.get(REPLY_FAULT)
    damage_at = -1
    if fault and fault.action == "corrupt":
        del request[REPLY_FAULT]
        length = request.content_length or request.headers.get("x-amz-decoded-content-length", 0)
        damage_at = int(length) // 2
    async for chunk in request.content.iter_any():
        yield flip_byte(chunk, damage_at) if 0 <= damage_at < len(chunk) else chunk
        damage_at -= len(chunk)


def _clock_shift(request: web.Request) -> timedelta | None:
    is_listing = request.method == "GET" and "/" not in request.path.strip("/")
    if not is_listing:
        return None
    fault = request.app[CONTROL].take("GET", request_path(request), "", ["shift-clock"])
    return timedelta(seconds=fault.seconds) if fault else None


async def _backdated(listing: aiohttp.StreamReader, shift: timedelta) -> AsyncIterator[bytes]:
    """Moves the listed times, not the Date header, by which clients correct their signatures."""

    def earlier(time: re.Match[bytes]) -> bytes:
        return (datetime.fromisoformat(time[2].decode()) - shift).isoformat().encode()

    yield LISTED_TIME.sub(lambda time: time[1] + earlier(time), await listing.read())


async def _upstream_session(app: web.Application) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(
        # A streamed body cannot be sent again, so never risk a stale connection.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    ) as app[UPSTREAM]:
        yield


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.proxies.s3")
    parser.add_argument("--port", type=int, default=S3_PROXY_PORT)
    port = parser.parse_args().port

    app = web.Application(handler_args={"auto_decompress": False})
    app[CONTROL] = Control(s3_error, read_json=False)
    app[CONTROL].install(app)
    app.cleanup_ctx.append(_upstream_session)
    app.router.add_route("*", "/{path:(?s:.*)}", forward)
    web.run_app(app, host=HOST, port=port, access_log=None, shutdown_timeout=0.5)


if __name__ == "__main__":
    main()
