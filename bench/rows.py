"""Invented rows, with the mix of unique, skewed, repeated and missing values that tables have."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FIRST_MICROSECOND = 1_704_067_200_000_000


class Columns:
    """Makes columns of one length, the same ones every time."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.random = np.random.default_rng(rows)

    def skewed(self, distinct: int) -> Any:
        return pa.array(self.random.zipf(1.2, self.rows) % distinct)

    def words(self, prefix: str, distinct: int) -> Any:
        return pc.binary_join_element_wise(prefix, self.skewed(distinct).cast(pa.string()), "")

    def unique(self) -> Any:
        offsets = pa.py_buffer(np.arange(self.rows + 1, dtype=np.int32) * 32)
        digits = pa.py_buffer(self.random.bytes(self.rows * 16).hex().encode())
        return pa.StringArray.from_buffers(self.rows, offsets, digits)

    def times(self) -> Any:
        return pa.array(FIRST_MICROSECOND + self.random.integers(0, 86_400_000_000, self.rows))

    def amounts(self) -> Any:
        return pa.array(self.random.lognormal(3, 1, self.rows).round(2))

    def flags(self, share: float) -> Any:
        return pa.array(self.random.random(self.rows) < share)

    def sometimes(self, share: float, values: Any) -> Any:
        return pc.if_else(self.flags(share), values, None)

    def days(self) -> Any:
        return pa.repeat(date(2024, 1, 1), self.rows)

    def record(self, **distinct: int) -> Any:
        return _struct(**{name: self.words(f"{name} ", count) for name, count in distinct.items()})

    def lists(self, mean: float) -> tuple[Any, "Columns"]:
        """Offsets, and a maker of the elements."""
        offsets = np.concatenate([[0], self.random.poisson(mean, self.rows).cumsum()])
        return pa.array(offsets, pa.int32()), Columns(int(offsets[-1]))

    def parameters(self, mean: float) -> Any:
        offsets, each = self.lists(mean)
        is_text = each.flags(0.6)
        value = _struct(
            string_value=pc.if_else(is_text, each.words("https://shop.example/p/", 50_000), None),
            int_value=pc.if_else(is_text, None, each.skewed(1 << 31)),
            float_value=pa.nulls(each.rows, pa.float64()),
            double_value=each.sometimes(0.02, each.amounts()),
        )
        return pa.ListArray.from_arrays(offsets, _struct(key=each.words("key_", 40), value=value))


def _struct(**columns: Any) -> Any:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def flat(rows: int) -> Any:
    make = Columns(rows)
    return pa.table(
        {
            "day": make.days(),
            "order_id": pa.array(np.arange(rows)),
            "ordered_at": make.times().cast(pa.timestamp("us", "UTC")),
            "customer_id": make.skewed(5_000_000),
            "session": make.unique(),
            "country": make.words("country ", 200),
            "status": make.words("status ", 6),
            "page": make.words("https://shop.example/products/", 200_000),
            "quantity": make.skewed(20),
            "amount": make.amounts(),
            "coupon": make.sometimes(0.1, make.words("coupon ", 1000)),
            "is_gift": make.flags(0.05),
        }
    )


def ga4(rows: int) -> Any:
    """Shaped like Google Analytics 4's export: records, and lists of keys and values."""
    make = Columns(rows)
    offsets, each = make.lists(0.3)
    item = _struct(
        item_id=each.words("SKU", 20_000),
        item_name=each.words("item ", 20_000),
        price=each.amounts(),
        quantity=each.skewed(10),
        item_params=each.parameters(1),
    )
    return pa.table(
        {
            "event_date": pa.repeat("20240101", rows),
            "event_timestamp": make.times(),
            "event_name": make.words("event ", 30),
            "event_params": make.parameters(10),
            "event_value_in_usd": make.sometimes(0.02, make.amounts()),
            "user_id": make.sometimes(0.2, make.words("user ", 1_000_000)),
            "user_pseudo_id": make.unique(),
            "user_properties": make.parameters(1),
            "user_first_touch_timestamp": make.times(),
            "device": make.record(
                category=3, mobile_brand_name=40, operating_system=8, language=60, browser=20
            ),
            "geo": make.record(continent=6, country=200, region=2000, city=20_000),
            "traffic_source": make.record(name=300, medium=8, source=500),
            "platform": make.words("platform ", 3),
            "is_active_user": make.flags(0.8),
            "items": pa.ListArray.from_arrays(offsets, item),
        }
    )


def wide(columns: int, rows: int = 10) -> Any:
    make = Columns(rows)
    kinds = [make.skewed(100), make.unique(), make.amounts()]
    others = {f"column_{index}": kinds[index % len(kinds)] for index in range(1, columns)}
    return pa.table({"day": make.days(), **others})
