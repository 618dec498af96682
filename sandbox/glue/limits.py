"""Glue's limits on lengths, batches and characters, read from AWS's own model of the API."""

import re
from collections.abc import Iterator
from typing import Any

import botocore.session

_MODEL = botocore.session.get_session().get_service_model("glue")

# The model's patterns are Java's, which spells the upper planes as pairs of surrogates.
_SURROGATE_RANGE = r"\uD800\uDC00-\uDBFF\uDFFF"


def violations(operation: str, request: dict[str, Any]) -> list[str]:
    return list(_check(request, _MODEL.operation_model(operation).input_shape, operation))


def _check(value: Any, shape: Any, path: str) -> Iterator[str]:
    if shape.type_name == "structure":
        yield from (f"{path}.{n} is required" for n in shape.required_members if n not in value)
        for name, member in value.items():
            if name in shape.members and member is not None:
                yield from _check(member, shape.members[name], f"{path}.{name}")
    elif shape.type_name == "list":
        yield from _bounds(len(value), shape, path)
        for item in value:
            yield from _check(item, shape.member, f"{path}[]")
    elif shape.type_name == "map":
        yield from _bounds(len(value), shape, path)
        for key, item in value.items():
            yield from _check(key, shape.key, f"{path}.key")
            yield from _check(item, shape.value, f"{path}.{key}")
    elif shape.type_name == "string":
        # Glue's guide gives lengths in bytes, which is the stricter reading.
        yield from _bounds(len(value.encode()), shape, path)
        pattern = shape.metadata.get("pattern", "")
        if _SURROGATE_RANGE in pattern:
            allowed = pattern.replace(_SURROGATE_RANGE, r"\U00010000-\U0010FFFF")
            if not re.fullmatch(allowed, value):
                yield f"{path} must satisfy regular expression pattern: {pattern}"
    elif shape.type_name == "integer":
        yield from _bounds(value, shape, path)


def _bounds(size: int, shape: Any, path: str) -> Iterator[str]:
    least, most = shape.metadata.get("min", size), shape.metadata.get("max", size)
    if size < least:
        yield f"{path} must be at least {least}, not {size}"
    if size > most:
        yield f"{path} must be at most {most}, not {size}"
