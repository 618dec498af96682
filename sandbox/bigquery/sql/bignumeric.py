"""Exact BIGNUMERIC arithmetic, which DuckDB's 38 digits cannot do.

Operations on anything that may be a BIGNUMERIC are sent to Python. The guess goes by name, so
these functions take other numbers too. An operation that is missed meets a struct and fails.
"""

import functools
from collections.abc import Callable, Iterable
from decimal import ROUND_DOWN, Decimal
from typing import Any

from sqlglot import exp

from sandbox.bigquery.storage.scalars import EXACT, pack_bignumeric, round_decimal, to_decimal
from sandbox.bigquery.storage.schema import BIGNUMERIC_KEY, Field

Type = exp.DataType.Type

_OPERATIONS: dict[str, Callable[..., Decimal]] = {
    "add": EXACT.add,
    "sub": EXACT.subtract,
    "mul": EXACT.multiply,
    "div": EXACT.divide,
    "mod": EXACT.remainder,
    "neg": EXACT.minus,
    "abs": EXACT.abs,
    "round": lambda x, digits=0: round_decimal(x, int(digits)),
    "trunc": lambda x, digits=0: x.quantize(Decimal(1).scaleb(-digits), ROUND_DOWN, EXACT),
    "sum": lambda *terms: functools.reduce(EXACT.add, terms),
    "same": lambda x: x,
}
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs, exp.Round, exp.Trunc)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_CHOICES = (exp.If, exp.Case, exp.Coalesce, exp.Greatest, exp.Least, exp.Nullif, exp.Array)
_PASS_THROUGH = (
    exp.Paren,
    exp.Alias,
    exp.Subquery,
    exp.Bracket,
    exp.Min,
    exp.Max,
    exp.AnyValue,
    exp.Sum,
)
_CAST_SCALES = {Type.DECIMAL: 9, Type.BIGINT: 0, Type.DOUBLE: 38}


def convert(value: Any, safe: bool) -> dict[str, str] | None:
    try:
        return None if value is None else pack_bignumeric(to_decimal(value))
    except ValueError:
        if safe:
            return None
        raise


def rounded_text(value: Any, scale: int) -> str | None:
    if isinstance(value, dict):
        return f"{round_decimal(to_decimal(value), scale):f}"
    return None if value is None else str(value)


def compare(left: Any, right: Any) -> int | None:
    if left is None or right is None:
        return None
    if isinstance(left, dict) or isinstance(right, dict):
        left, right = to_decimal(left), to_decimal(right)
    return int(left > right) - int(left < right)


def compute(operation: str, type_name: str, *operands: Any) -> str | None:
    """The result as text that DuckDB can cast to `type_name`."""
    if operation == "sum":
        operands = tuple(term for term in operands[0] or () if term is not None)
    if not operands or None in operands:
        return None
    if operation in ("div", "mod") and not to_decimal(operands[1]):
        raise ValueError("division by zero")
    result = _OPERATIONS[operation](*map(to_decimal, operands))
    if BIGNUMERIC_KEY in type_name:
        return str(pack_bignumeric(result))
    if "INT" in type_name and result != int(result):
        raise ValueError("The sandbox mistook an integer for a BIGNUMERIC of the same name")
    return f"{round_decimal(result, 9) if 'DECIMAL' in type_name else result:f}"


def call(name: str, *arguments: Any) -> exp.Anonymous:
    return exp.Anonymous(this=name, expressions=[exp.convert(value) for value in arguments])


def rewrite(tree: exp.Expr, columns: Iterable[Field]) -> None:
    names = {f.name.lower() for column in columns for f in column.walk() if f.type == "BIGNUMERIC"}
    if names or any(kind.this == Type.BIGDECIMAL for kind in tree.find_all(exp.DataType)):
        _Rewriter(names).run(tree)


def _operands(node: exp.Expr) -> list[exp.Expr]:
    """The arguments whose type the result takes."""
    if isinstance(node, exp.If):
        return [node.args[key] for key in ("true", "false") if node.args.get(key)]
    if isinstance(node, exp.Case):
        default = node.args.get("default")
        return [branch.args["true"] for branch in node.args["ifs"]] + ([default] if default else [])
    if isinstance(node, exp.Select | exp.Unnest):
        return list(node.expressions)
    if isinstance(node, _PASS_THROUGH):
        return [node.this]
    return list(node.iter_expressions()) if isinstance(node, _ARITHMETIC + _CHOICES) else []


class _Rewriter:
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def run(self, tree: exp.Expr) -> None:
        while aliases := self._new_aliases(tree):
            self._names |= aliases
        for node in reversed(list(tree.dfs())):
            was_wide = self._is_wide(node)
            if (replacement := self._replacement(node)) is not None:
                replacement.meta["bignumeric"] = was_wide
                node.replace(replacement)

    def _new_aliases(self, tree: exp.Expr) -> set[str]:
        found = set()
        for node in tree.find_all(exp.Alias, exp.PropertyEQ, exp.Unnest):
            if isinstance(node, exp.PropertyEQ):
                found |= {node.name} if self._is_wide(node.expression) else set()
            elif self._is_wide(node):
                found |= {node.alias, *node.alias_column_names}
        return {name.lower() for name in found if name} - self._names

    def _is_wide(self, node: exp.Expr) -> bool:
        if isinstance(node, exp.Column | exp.Dot):
            return node.name.lower() in self._names
        if isinstance(node, exp.Cast):
            return any(kind.this == Type.BIGDECIMAL for kind in node.to.find_all(exp.DataType))
        return bool(node.meta.get("bignumeric")) or any(map(self._is_wide, _operands(node)))

    def _replacement(self, node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if isinstance(node, _COMPARISONS) and any(map(self._is_wide, node.iter_expressions())):
            order = call("_decimal_compare", node.this, node.expression)
            return type(node)(this=order, expression=exp.convert(0))
        if not isinstance(node, (*_ARITHMETIC, *_CHOICES, exp.Sum)):
            return None
        operands = _operands(node)
        model = next(filter(self._is_wide, operands), None)
        if model is None:
            return None
        if isinstance(node, exp.Sum):
            return _computed("sum", exp.AnyValue(this=model.copy()), call("list", model))
        if isinstance(node, _ARITHMETIC):
            return _computed(node.key, model, *operands)
        for operand in operands:
            if operand.is_number:
                operand.replace(_computed("same", model, exp.convert(operand.sql())))
        return None

    def _cast(self, cast: exp.Cast) -> exp.Expr | None:
        if cast.to.this == Type.BIGDECIMAL:
            value = cast.this.sql() if cast.this.is_number else cast.this
            return call("_bignumeric", value, isinstance(cast, exp.TryCast))
        if cast.to.this in _CAST_SCALES and self._is_wide(cast.this):
            cast.set("this", call("_decimal_text", cast.this, _CAST_SCALES[cast.to.this]))
        return None


def _computed(operation: str, model: exp.Expr, *operands: exp.Expr) -> exp.Expr:
    text = call("_decimal_compute", operation, call("typeof", model.copy()), *operands)
    return call("cast_to_type", text, model.copy())
