"""The stored forms of the types that Python and Arrow have no exact type for."""

import json
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple

from sandbox.bigquery.storage.schema import BIGNUMERIC_KEY

EXACT = Context(prec=200, rounding=ROUND_HALF_UP)

_BIGNUMERIC_OFFSET = 1 << 255
_CANONICAL_INTERVAL = re.compile(r"([-+]?)(\d+)-(\d+) ([-+]?\d+) (\S+)")
_CLOCK = re.compile(r"([-+]?)(\d+):(\d+):(\d+)(?:\.(\d{1,6}))?")


def round_decimal(value: Decimal, scale: int) -> Decimal:
    return value.quantize(Decimal(1).scaleb(-scale), context=EXACT)


def pack_bignumeric(value: Decimal) -> dict[str, str]:
    """Offset and zero-padded, so that DuckDB's text order is the numbers' order."""
    shifted = int(round_decimal(value, 38).scaleb(38, EXACT)) + _BIGNUMERIC_OFFSET
    if not 0 <= shifted < 2 * _BIGNUMERIC_OFFSET:
        raise ValueError(f"BIGNUMERIC overflow: {value}")
    return {BIGNUMERIC_KEY: f"{shifted:078d}"}


def to_decimal(value: Any) -> Decimal:
    """Any stored number, or the text of one."""
    if isinstance(value, dict):
        return Decimal(int(value[BIGNUMERIC_KEY]) - _BIGNUMERIC_OFFSET).scaleb(-38, EXACT)
    try:
        number = Decimal(str(value).strip())
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite():
        raise ValueError(f"Invalid NUMERIC value: {value}")
    return number


class Interval(NamedTuple):
    """Stored as DuckDB's text, because Arrow's nanoseconds overflow within BigQuery's range."""

    months: int
    days: int
    micros: int

    @classmethod
    def parse(cls, text: str) -> "Interval":
        """From BigQuery's `1-2 3 4:5:6` or DuckDB's `1 year 2 months 3 days 04:05:06`."""
        if canonical := _CANONICAL_INTERVAL.fullmatch(text):
            sign, years, months, days, clock = canonical.groups()
            return cls(int(f"{sign}{int(years) * 12 + int(months)}"), int(days), _micros(clock))
        parts = {unit: int(n) for n, unit in re.findall(r"(-?\d+) (year|month|day|micro)", text)}
        if not parts and not _CLOCK.fullmatch(text):
            raise ValueError(f"Invalid INTERVAL value '{text}'")
        total_months = parts.get("year", 0) * 12 + parts.get("month", 0)
        return cls(total_months, parts.get("day", 0), parts.get("micro", 0) + _micros(text))

    def stored(self) -> str:
        return f"{self.months} months {self.days} days {self.micros} microseconds"


def _micros(text: str) -> int:
    clock = _CLOCK.search(text)
    if clock is None:
        return 0
    sign, hours, minutes, seconds, fraction = clock.groups()
    whole = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
    return int(f"{sign}{whole}{(fraction or '').ljust(6, '0')}")


def canonical_json(text: str) -> str:
    """BigQuery keeps no whitespace, sorts keys, and keeps the first of two equal keys."""
    value = json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    return json.dumps(
        value, separators=(",", ":"), sort_keys=True, ensure_ascii=False, allow_nan=False
    )


def canonical_wkt(text: str) -> str:
    return re.sub(r"([A-Z]) \(", r"\1(", text)
