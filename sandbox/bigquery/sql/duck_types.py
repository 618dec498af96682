"""The DuckDB type behind each BigQuery type, in both directions."""

from dataclasses import replace

from duckdb.sqltypes import DuckDBPyType
from local_bigquery.engine.types import SCALARS, TO_DUCKDB

from sandbox.bigquery.errors import invalid_query, unsupported
from sandbox.bigquery.storage.schema import BIGNUMERIC_KEY, RANGE_BOUNDS, Field

BIGNUMERIC_TYPE = f"STRUCT({BIGNUMERIC_KEY} VARCHAR)"

_STORED_AS_TEXT = ("JSON", "GEOGRAPHY", "INTERVAL")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def duck_type(field: Field, stored: bool = False) -> str:
    """The type that queries see or, if `stored`, the one that matches `Field.arrow_type`."""
    if field.repeated:
        return f"{duck_type(field.element, stored)}[]"
    if field.type == "RECORD":
        members = (f"{quote(child.name)} {duck_type(child, stored)}" for child in field.fields)
        return f"STRUCT({', '.join(members)})"
    if field.type == "RANGE":
        return f"STRUCT({', '.join(f'{name} {duck_type(field.bound)}' for name in RANGE_BOUNDS)})"
    if field.type == "BIGNUMERIC":
        return BIGNUMERIC_TYPE
    return "VARCHAR" if stored and field.type in _STORED_AS_TEXT else str(TO_DUCKDB[field.type])


def field_of(name: str, kind: DuckDBPyType) -> Field:
    if kind.id in ("list", "array"):
        element = field_of(name, _children(kind)[0][1])
        if element.repeated:
            raise invalid_query("Cannot construct array with element type ARRAY")
        return replace(element, mode="REPEATED")
    if kind.id == "struct":
        members = enumerate(_children(kind), 1)
        fields = tuple(field_of(key or f"_field_{n}", child) for n, (key, child) in members)
        names = tuple(field.name for field in fields)
        if names == (BIGNUMERIC_KEY,):
            return Field(name, "BIGNUMERIC")
        if names == RANGE_BOUNDS:
            return Field(name, "RANGE", range_element=fields[0].type)
        return Field(name, "RECORD", fields=fields)
    if str(kind) == "JSON":
        return Field(name, "JSON")
    if kind.id in ("decimal", "null"):
        return Field(name, "NUMERIC" if kind.id == "decimal" else "INTEGER")
    if kind.id not in SCALARS:
        raise unsupported(f"results of DuckDB's type {kind}")
    return Field(name, SCALARS[kind.id][0])


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return [(name, child) for name, child in kind.children if isinstance(child, DuckDBPyType)]
