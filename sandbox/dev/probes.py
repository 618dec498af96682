"""Checks of whether a service answers."""

from __future__ import annotations

import json
import socket
import urllib.request
from http.client import HTTPException

from sandbox.addresses import HOST, http

_TIMEOUT_SECONDS = 20
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def accepts_connections(port: int) -> bool:
    try:
        socket.create_connection((HOST, port), _TIMEOUT_SECONDS).close()
    except OSError:
        return False
    return True


def answers(port: int, path: str) -> bool:
    return _fetch(urllib.request.Request(http(port) + path)) is not None


def trino_runs_queries(port: int) -> bool:
    """Trino's own status turns healthy before it has a worker, so ask for a table scan."""
    headers = {"X-Trino-User": "sandbox"}
    query = b"SELECT count(*) FROM hive.information_schema.schemata"
    request = urllib.request.Request(f"{http(port)}/v1/statement", query, headers)
    while (body := _fetch(request)) is not None:
        page = json.loads(body)
        if "nextUri" not in page:
            return "error" not in page
        request = urllib.request.Request(page["nextUri"], headers=headers)
    return False


def _fetch(request: urllib.request.Request) -> bytes | None:
    try:
        with _direct.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            return bytes(reply.read())
    except (OSError, HTTPException):
        return None
