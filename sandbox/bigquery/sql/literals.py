"""Gives literals the type that their destination has, as GoogleSQL does and DuckDB does not."""

import functools
import re
from decimal import Decimal
from typing import Any

from local_bigquery.sql.dialect import BigQueryDialect
from sqlglot import exp

from sandbox.bigquery.storage.scalars import Interval
from sandbox.bigquery.storage.schema import Field, Schema

_INTERVAL_PARTS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")
_WRITTEN_AS_STRINGS = ("DATE", "TIME", "DATETIME", "TIMESTAMP")


@functools.cache
def _parse_type(name: str) -> exp.DataType:
    return exp.DataType.build(name, dialect=BigQueryDialect)


def data_type(field: Field) -> exp.DataType:
    return _parse_type(field.sql_type()).copy()


def type_projections(query: exp.Expr, schema: Schema) -> None:
    """Type the literals in a query whose columns go to `schema`, by position."""
    if isinstance(query, exp.SetOperation | exp.Subquery):
        for branch in (query.this, query.args.get("expression")):
            if branch is not None:
                type_projections(branch, schema)
    elif len(query.expressions) == len(schema) and not query.is_star:
        for projection, field in zip(list(query.expressions), schema, strict=True):
            type_literal(projection.unalias(), _parse_type(field.sql_type()))


def type_literal(node: exp.Expr, kind: exp.DataType) -> None:
    """Rewrite `node` in place. Anything but a literal keeps its own type."""
    name = kind.sql(BigQueryDialect) if not kind.expressions else ""
    if isinstance(node, exp.Paren):
        type_literal(node.this, kind)
    elif node.is_number and name in ("NUMERIC", "BIGNUMERIC", "FLOAT64"):
        node.replace(exp.Cast(this=exp.Literal.string(node.sql()), to=kind.copy()))
    elif _coerces(node, name):
        node.replace(exp.Cast(this=node.copy(), to=kind.copy()))
    elif isinstance(node, exp.Array) and kind.is_type("array"):
        for element in list(node.expressions):
            type_literal(element, kind.expressions[0])
    elif isinstance(node, exp.Struct | exp.Tuple) and kind.is_type("struct"):
        _type_struct(node, kind.expressions)


def _coerces(node: exp.Expr, type_name: str) -> bool:
    if isinstance(node, exp.Cast):
        return type_name == "BIGNUMERIC" and node.to.is_type("decimal")
    return isinstance(node, exp.Null) or (node.is_string and type_name in _WRITTEN_AS_STRINGS)


def exact_interval(text: str, first_part: str) -> exp.Expr:
    """A literal such as `'1 2:3' DAY TO MINUTE`. local-bigquery would round it to six digits."""
    amounts = dict.fromkeys(_INTERVAL_PARTS, Decimal(0))
    parts = iter(_INTERVAL_PARTS[_INTERVAL_PARTS.index(first_part.upper()) :])
    for group in text.split():
        for number in re.findall(r"[\d.]+", group):
            amounts[next(parts)] = Decimal(number) * (-1 if group.startswith("-") else 1)
    years, months, days, hours, minutes, seconds = amounts.values()
    micros = int(((hours * 60 + minutes) * 60 + seconds) * 1_000_000)
    stored = Interval(int(years * 12 + months), int(days), micros).stored()
    return exp.Cast(this=exp.Literal.string(stored), to=exp.DataType.build("INTERVAL"))


def _type_struct(node: exp.Expr, members: list[Any]) -> None:
    if len(members) != len(node.expressions):
        return
    named = []
    for position, (given, member) in enumerate(zip(node.expressions, members, strict=True), 1):
        value = given.expression if isinstance(given, exp.PropertyEQ) else given
        has_name = isinstance(member, exp.ColumnDef)
        name = exp.to_identifier(member.name if has_name else f"_field_{position}", quoted=True)
        named.append(exp.PropertyEQ(this=name, expression=value))
        type_literal(value, member.args["kind"] if has_name else member)
    node.replace(exp.Struct(expressions=named))
