"""The request log and fault injection that every stand-in serves under /sandbox/."""

import asyncio
import re
import uuid
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection
from dataclasses import asdict, dataclass
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.faults import Fault, first_firing

__all__ = [
    "REPLY_FAULT",
    "Control",
    "Fault",
    "flip_byte",
    "google_error",
    "request_path",
    "send_reply",
]

REPLY_ACTIONS = frozenset({"lose-reply", "cut", "stall", "corrupt"})
GENERIC_ACTIONS = REPLY_ACTIONS | {"error", "delay"}

MAX_LOG_ENTRIES = 200_000
MAX_LOG_CHARACTERS = 128 << 20

_STATUS_NAMES = {
    400: ("invalid", "INVALID_ARGUMENT"),
    401: ("authError", "UNAUTHENTICATED"),
    403: ("accessDenied", "PERMISSION_DENIED"),
    404: ("notFound", "NOT_FOUND"),
    409: ("duplicate", "ALREADY_EXISTS"),
    412: ("conditionNotMet", "FAILED_PRECONDITION"),
    429: ("rateLimitExceeded", "RESOURCE_EXHAUSTED"),
    500: ("internalError", "INTERNAL"),
    503: ("backendError", "UNAVAILABLE"),
}

ErrorFormat = Callable[[int, str | None, str], web.Response]

REPLY_FAULT = web.RequestKey("reply_fault", Fault)


@dataclass(slots=True)
class LoggedRequest:
    method: str
    path: str
    body: str
    status: int | None = None  # None until there is a reply


def google_error(status: int, reason: str | None, message: str) -> web.Response:
    usual_reason, name = _STATUS_NAMES.get(status, ("backendError", "UNKNOWN"))
    detail = {"message": message, "domain": "global", "reason": reason or usual_reason}
    error = {"code": status, "message": message, "errors": [detail], "status": name}
    return web.json_response({"error": error}, status=status)


def request_path(request: web.Request) -> str:
    """The path as faults and the log see it: URL-decoded, with the query."""
    return unquote(request.raw_path)


class Control:
    def __init__(self, error_format: ErrorFormat = google_error, read_json: bool = True) -> None:
        """`read_json=False` leaves request bodies alone, for a service that streams them."""
        self._error_format = error_format
        self._read_json = read_json
        self._faults: dict[str, Fault] = {}
        self._log: deque[LoggedRequest] = deque()
        self._log_characters = 0

    def install(self, app: web.Application) -> None:
        """Add the control routes and the outermost middleware. Call before adding catch-alls."""
        app.middlewares.insert(0, self._middleware)
        app.router.add_get("/sandbox/health", self._health)
        app.router.add_get("/sandbox/requests", self._list_requests)
        app.router.add_post("/sandbox/faults", self._add_fault)
        app.router.add_get("/sandbox/faults/{id}", self._get_fault)
        app.router.add_delete("/sandbox/faults/{id}", self._delete_fault)

    def take(
        self, method: str, path: str, body_text: str, actions: Collection[str], size: int = 0
    ) -> Fault | None:
        """Fire and return the first fault with one of `actions` that matches, if any."""
        subject = f"{method} {path} {body_text}"
        return first_firing(self._faults.values(), actions, subject, size or len(body_text))

    def record(self, method: str, path: str, body_text: str) -> LoggedRequest:
        entry = LoggedRequest(method, path, body_text)
        self._log.append(entry)
        self._log_characters += len(path) + len(body_text)
        while len(self._log) > MAX_LOG_ENTRIES or self._log_characters > MAX_LOG_CHARACTERS:
            oldest = self._log.popleft()
            self._log_characters -= len(oldest.path) + len(oldest.body)
        return entry

    @web.middleware
    async def _middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.handler in self._own_handlers():
            return await handler(request)
        body = ""
        if self._read_json and request.content_type == "application/json":
            body = (await request.read()).decode(errors="replace")
        entry = self.record(request.method, request_path(request), body)
        size = request.content_length or 0
        fault = self.take(entry.method, entry.path, body, GENERIC_ACTIONS, size)

        if fault and fault.action == "error":
            await request.release()
            refusal = self._injected_error(fault)
            entry.status = refusal.status
            return refusal
        if fault and fault.action == "delay":
            await asyncio.sleep(fault.seconds)
        elif fault:
            request[REPLY_FAULT] = fault

        try:
            reply = await handler(request)
        except web.HTTPException as error:
            headers = {k: v for k, v in error.headers.items() if k != "Content-Length"}
            reply = web.Response(status=error.status, body=error.body, headers=headers)
        entry.status = reply.status
        if REPLY_FAULT in request and not reply.prepared:
            return await _send_buffered_reply(request, reply)
        return reply

    def _injected_error(self, fault: Fault) -> web.Response:
        status = int(fault.options.get("status", 503))
        if fault.options.get("empty"):
            return web.Response(status=status)
        message = fault.options.get("message", "Fault injected by the sandbox")
        return self._error_format(status, fault.options.get("reason"), message)

    def _own_handlers(self) -> tuple[Handler, ...]:
        return (
            self._health,
            self._list_requests,
            self._add_fault,
            self._get_fault,
            self._delete_fault,
        )

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    async def _list_requests(self, request: web.Request) -> web.Response:
        try:
            pattern = re.compile(request.query.get("match", ""))
        except re.error as error:
            raise web.HTTPBadRequest(text=f"bad regular expression: {error}") from error
        found = [asdict(e) for e in self._log if pattern.search(f"{e.path} {e.body}")]
        return web.json_response(found)

    async def _add_fault(self, request: web.Request) -> web.Response:
        try:
            fault = Fault(await request.json())
        except (KeyError, TypeError, ValueError, re.error) as error:
            raise web.HTTPBadRequest(text=f"bad fault: {error!r}") from error
        fault_id = uuid.uuid4().hex
        self._faults[fault_id] = fault
        return web.json_response({"id": fault_id})

    async def _get_fault(self, request: web.Request) -> web.Response:
        fault = self._faults.get(request.match_info["id"])
        if fault is None:
            raise web.HTTPNotFound(text="no such fault")
        return web.json_response({"fired": fault.fired})

    async def _delete_fault(self, request: web.Request) -> web.Response:
        fault = self._faults.pop(request.match_info["id"], None)
        if fault is None:
            raise web.HTTPNotFound(text="no such fault")
        return web.json_response({"fired": fault.fired})


async def send_reply(
    request: web.Request, reply: web.StreamResponse, chunks: AsyncIterable[bytes]
) -> web.StreamResponse:
    """Stream a reply, damaged as the request's fault (if any) says.

    The middle of the body is found from `reply.content_length`; without one it is the start.
    """
    fault = request.pop(REPLY_FAULT, None)
    try:
        if fault and fault.action == "lose-reply":
            async for _ in chunks:
                pass
            return _hang_up(request, reply)
        middle = (reply.content_length or 0) // 2
        bodiless = reply.content_length == 0 or reply.status == 204 or request.method == "HEAD"
        if fault and fault.action in ("cut", "stall") and bodiless:
            # Headers alone would be the whole reply, so hold them back too.
            await asyncio.sleep(fault.seconds if fault.action == "stall" else 0)
            return _hang_up(request, reply)
        await reply.prepare(request)
        async for chunk in chunks:
            if fault and 0 <= middle < len(chunk):
                if fault.action != "corrupt":
                    await reply.write(chunk[:middle])
                    await asyncio.sleep(fault.seconds if fault.action == "stall" else 0)
                    return _hang_up(request, reply)
                chunk = flip_byte(chunk, middle)
            middle -= len(chunk)
            await reply.write(chunk)
        await reply.write_eof()
    except ConnectionError:
        pass  # The client left, which tests do on purpose.
    return reply


def flip_byte(data: bytes, index: int) -> bytes:
    return data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]


async def _send_buffered_reply(
    request: web.Request, reply: web.StreamResponse
) -> web.StreamResponse:
    whole = reply.body if isinstance(reply, web.Response) else None
    body = bytes(whole) if isinstance(whole, bytes | bytearray) else b""

    async def chunks() -> AsyncIterator[bytes]:
        yield body

    streamed = web.StreamResponse(status=reply.status, headers=reply.headers)
    streamed.content_length = len(body)
    return await send_reply(request, streamed, chunks())


def _hang_up(request: web.Request, reply: web.StreamResponse) -> web.StreamResponse:
    if request.transport is not None:
        request.transport.close()
    return reply
