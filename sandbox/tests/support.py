"""What the tests of the stand-ins share. They need the services that `./dev test` starts."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests

from sandbox.addresses import http


def unique(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


@contextmanager
def fault(port: int, match: str, action: str, **options: Any) -> Iterator[None]:
    """Arm a fault for the block, and check that it fired."""
    url = f"{http(port)}/sandbox/faults"
    fault_id = requests.post(url, json={"match": match, "action": action, **options}).json()["id"]
    try:
        yield
        assert requests.get(f"{url}/{fault_id}").json()["fired"] > 0
    finally:
        requests.delete(f"{url}/{fault_id}")


def logged(port: int, match: str) -> list[dict[str, Any]]:
    return list(requests.get(f"{http(port)}/sandbox/requests", params={"match": match}).json())
