"""Which columns and partitions of a table a query reads, judged from its syntax."""

from collections.abc import Iterator

from sqlglot import exp

_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In, exp.Is)
# The functions of a partition column that BigQuery still prunes by.
_ORDER_PRESERVING = (
    *(exp.Paren, exp.Date, exp.Timestamp, exp.Datetime, exp.TsOrDsToDatetime, exp.TsOrDsToDate),
    *(exp.DateTrunc, exp.TimestampTrunc, exp.DatetimeTrunc),
    *(exp.DateAdd, exp.DateSub, exp.TimestampAdd, exp.TimestampSub),
)


def _readers(select: exp.Select) -> list[exp.Expr]:
    """The FROM items through which other queries read `select`."""
    node: exp.Expr = select
    while isinstance(node.parent, exp.SetOperation | exp.Subquery):
        node = node.parent
    if isinstance(node.parent, exp.From | exp.Join):
        return [node]
    if isinstance(node.parent, exp.CTE):
        name = node.parent.alias.lower()
        uses = [t for t in select.root().find_all(exp.Table) if not t.db and t.name.lower() == name]
        return [use for use in uses if use.find_ancestor(exp.CTE) is not node.parent]
    return []


def columns_read(source: exp.Expr, available: set[str]) -> set[str]:
    """Those of the lower-case names in `available` that are needed from the FROM item."""
    select = source.parent_select
    if select is None:
        return available
    needed: set[str] = set()
    clauses = [
        clause
        for clause in select.iter_expressions()
        if clause.arg_key not in ("expressions", "with_")
    ]
    mentioned = {name for clause in clauses for name in _names(clause, source)}
    for projection in select.expressions:
        if projection.is_star and not isinstance(projection, exp.Subquery):
            star = projection.find(exp.Star) or projection
            hidden = {column.name.lower() for column in star.args.get("except_") or ()}
            if projection.text("table").lower() in ("", source.alias_or_name.lower()):
                needed |= _outputs_read(select, available - hidden)
            for replacement in star.args.get("replace") or ():
                needed |= _names(replacement, source)
        else:
            output = projection.alias_or_name.lower()
            if output in mentioned or _outputs_read(select, {output}):
                needed |= _names(projection, source)
    needed |= mentioned
    whole_row = "*" in needed and source.alias_or_name.lower() not in available
    return available if whole_row else needed & available


def _outputs_read(select: exp.Select, outputs: set[str]) -> set[str]:
    readers = _readers(select)
    group = select.args.get("group")
    by_position = group and any(key.is_number for key in group.expressions)
    in_union = isinstance(select.parent, exp.SetOperation)
    if not readers or by_position or in_union or select.args.get("distinct"):
        return outputs
    return {name for reader in readers for name in columns_read(reader, outputs)}


def _names(clause: exp.Expr, source: exp.Expr) -> set[str]:
    """Column names that may belong to `source`, with `*` for the row as a whole."""
    alias, names = source.alias_or_name.lower(), set()
    for node in clause.walk(prune=lambda inner: inner is source):
        if isinstance(node, exp.Column):
            first, *rest = (part.name.lower() for part in node.parts)
            names |= {first, rest[0] if rest else "*"} if first == alias else {first}
        elif isinstance(node, exp.Join):
            names |= {key.name.lower() for key in node.args.get("using") or ()}
    return names


def pruning_filter(source: exp.Expr, columns: dict[str, exp.Expr]) -> exp.Expr | None:
    """What the filters above a FROM item demand of its partition column, if anything.

    `columns` maps each name that the column goes by to its expression over the table.
    """
    select = source.parent_select
    if select is None or not columns:
        return None
    conditions = [select.args["where"].this] if select.args.get("where") else []
    for join in select.args.get("joins") or ():
        if join.args.get("on") and not join.side:
            conditions.append(join.args["on"])
    alias = source.alias_or_name.lower()
    terms = [_prunable(condition, columns, alias) for condition in conditions]
    if not any(select.args.get(key) for key in ("limit", "qualify")):
        passed_on = dict(_outputs(select, columns, alias))
        outer = [pruning_filter(reader, passed_on) for reader in _readers(select)]
        if outer and None not in outer:
            terms.append(exp.or_(*outer))
    found = [term for term in terms if term is not None]
    return exp.and_(*found) if found else None


def _outputs(
    select: exp.Select, columns: dict[str, exp.Expr], alias: str
) -> Iterator[tuple[str, exp.Expr]]:
    for projection in select.expressions:
        if projection.is_star:
            yield from columns.items()
        elif (value := _over_table(projection.unalias(), columns, alias)) is not None:
            yield projection.alias_or_name.lower(), value


def _prunable(node: exp.Expr, columns: dict[str, exp.Expr], alias: str) -> exp.Expr | None:
    node = node.unnest()
    if isinstance(node, exp.And | exp.Or):
        terms = [_prunable(term, columns, alias) for term in node.flatten()]
        found = [term for term in terms if term is not None]
        if isinstance(node, exp.And):
            return exp.and_(*found) if found else None
        return exp.or_(*found) if len(found) == len(terms) else None
    if isinstance(node, exp.Not) and isinstance(node.this.unnest(), _COMPARISONS):
        negated = _prunable(node.this, columns, alias)
        return None if negated is None else exp.not_(negated)
    if not isinstance(node, _COMPARISONS):
        return None
    comparison = node.copy()
    variable = [side for side in comparison.iter_expressions() if side.find(exp.Column, exp.Select)]
    value = _over_table(variable[0], columns, alias) if len(variable) == 1 else None
    if value is None:
        return None
    variable[0].replace(value)
    return comparison


def _over_table(node: exp.Expr, columns: dict[str, exp.Expr], alias: str) -> exp.Expr | None:
    """`node` in terms of the table's own column, if it preserves that column's order."""
    if isinstance(node, exp.Column):
        found = columns.get(node.name.lower()) if node.table.lower() in ("", alias) else None
        return None if found is None else found.copy()
    to_time = isinstance(node, exp.Cast) and node.to.this in exp.DataType.TEMPORAL_TYPES
    if not (to_time or isinstance(node, _ORDER_PRESERVING)):
        return None
    inner = _over_table(node.this, columns, alias)
    if inner is None or len(list(node.find_all(exp.Column))) != 1:
        return None
    outer = node.copy()
    outer.set("this", inner)
    return outer
