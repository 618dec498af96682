"""How BigQuery spells stored values: in CAST, in TO_JSON_STRING and in REST rows."""

import base64
import json
import math
from datetime import UTC, datetime, time, timedelta
from typing import Any

from sandbox.bigquery.errors import Json
from sandbox.bigquery.storage.scalars import Interval, canonical_json, canonical_wkt, to_decimal
from sandbox.bigquery.storage.schema import RANGE_BOUNDS, Field, Schema

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LARGEST_JSON_INTEGER = 1 << 53
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def unix_micros(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def cast_to_string(value: Any, field: Field) -> str:
    if field.repeated or field.type in ("RECORD", "JSON", "GEOGRAPHY"):
        raise ValueError(f"Invalid cast from {field.sql_type()} to STRING")
    match field.type:
        case "BOOLEAN":
            return "true" if value else "false"
        case "FLOAT":
            return _float(value + 0.0)  # CAST drops the sign of zero
        case "NUMERIC" | "BIGNUMERIC":
            text = f"{to_decimal(value):f}"
            return text.rstrip("0").rstrip(".") if "." in text else text
        case "BYTES":
            return bytes(value).decode()
        case "TIME":
            return _clock(value)
        case "DATETIME":
            return f"{value.date()} {_clock(value.time())}"
        case "TIMESTAMP":
            return f"{value.date()} {_clock(value.time())}+00"
        case "INTERVAL":
            return _interval(Interval.parse(value))
        case "RANGE":
            return _range([_or_none(cast_to_string, value[b], field.bound) for b in RANGE_BOUNDS])
    return str(value)


def to_json_string(value: Any, field: Field) -> str:
    if value is None:
        return "null"
    if field.repeated:
        element = field.element
        return f"[{','.join(to_json_string(item, element) for item in value)}]"
    match field.type:
        case "RECORD":
            members = (f"{_quote(f.name)}:{to_json_string(value[f.name], f)}" for f in field.fields)
            return f"{{{','.join(members)}}}"
        case "RANGE":
            start, end = (to_json_string(value[bound], field.bound) for bound in RANGE_BOUNDS)
            return f'{{"start":{start},"end":{end}}}'
        case "JSON":
            return canonical_json(value)
        case "BOOLEAN":
            return cast_to_string(value, field)
        case "FLOAT":
            return _float(value) if math.isfinite(value) else _quote(_NON_FINITE[str(value)])
        case "INTEGER" | "NUMERIC" | "BIGNUMERIC":
            text = cast_to_string(value, field)
            return (
                text if "." not in text and abs(int(text)) <= _LARGEST_JSON_INTEGER else f'"{text}"'
            )
        case "DATETIME":
            return f'"{value.date()}T{_clock(value.time())}"'
        case "TIMESTAMP":
            return f'"{value.date()}T{_clock(value.time())}Z"'
        case "INTERVAL":
            return _quote(_iso_duration(Interval.parse(value)))
        case "BYTES" | "GEOGRAPHY":
            return _quote(rest_scalar(value, field))
    return _quote(cast_to_string(value, field))


def rest_row(row: Json, schema: Schema, int64_timestamps: bool) -> Json:
    return {"f": [{"v": _rest_cell(row[f.name], f, int64_timestamps)} for f in schema]}


def _rest_cell(value: Any, field: Field, int64_timestamps: bool) -> Any:
    if field.repeated:
        return [{"v": _rest_cell(item, field.element, int64_timestamps)} for item in value or ()]
    if value is None:
        return None
    if field.type == "RECORD":
        return rest_row(value, field.fields, int64_timestamps)
    if field.type == "TIMESTAMP" and not int64_timestamps:
        return f"{to_decimal(unix_micros(value)).scaleb(-6).normalize():E}".replace("E+", "E")
    return rest_scalar(value, field)


def rest_scalar(value: Any, field: Field) -> str:
    match field.type:
        case "FLOAT":
            return _NON_FINITE.get(str(value), str(value))
        case "BYTES":
            return base64.b64encode(value).decode()
        case "TIMESTAMP":
            return str(unix_micros(value))
        case "DATETIME" | "TIME":
            return str(value.isoformat())
        case "JSON":
            return str(value)
        case "GEOGRAPHY":
            return canonical_wkt(value)
        case "RANGE":
            return _range([_or_none(rest_scalar, value[b], field.bound) for b in RANGE_BOUNDS])
    return cast_to_string(value, field)


def _or_none(spell: Any, value: Any, field: Field) -> str | None:
    return None if value is None else str(spell(value, field))


def _range(bounds: list[str | None]) -> str:
    return f"[{bounds[0] or 'UNBOUNDED'}, {bounds[1] or 'UNBOUNDED'})"


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _float(value: float) -> str:
    short = f"{value:.15g}"
    return short if float(short) == value else f"{value:.17g}"


def _fraction(micros: int) -> str:
    """None, three or six digits."""
    return f".{micros:06d}".removesuffix("000") if micros else ""


def _clock(value: time) -> str:
    return value.isoformat("seconds") + _fraction(value.microsecond)


def _split_clock(micros: int) -> tuple[int, int, int, int]:
    seconds, fraction = divmod(abs(micros), 1_000_000)
    return seconds // 3600, seconds // 60 % 60, seconds % 60, fraction


def _interval(interval: Interval) -> str:
    years, months = divmod(abs(interval.months), 12)
    hours, minutes, seconds, fraction = _split_clock(interval.micros)
    return (
        f"{'-' * (interval.months < 0)}{years}-{months} {interval.days} "
        f"{'-' * (interval.micros < 0)}{hours}:{minutes}:{seconds}{_fraction(fraction)}"
    )


def _iso_duration(interval: Interval) -> str:
    def spell(negative: bool, amounts: tuple[Any, ...], units: str) -> str:
        pairs = zip(amounts, units, strict=True)
        return "".join(f"{'-' * negative}{n}{unit}" for n, unit in pairs if float(n))

    hours, minutes, seconds, fraction = _split_clock(interval.micros)
    exact_seconds = f"{seconds}{_fraction(fraction).rstrip('0')}"
    date = spell(interval.months < 0, divmod(abs(interval.months), 12), "YM")
    date += spell(False, (interval.days,), "D")
    clock = spell(interval.micros < 0, (hours, minutes, exact_seconds), "HMS")
    return f"P{date}{'T' * bool(clock)}{clock}" if date or clock else "P0Y"
