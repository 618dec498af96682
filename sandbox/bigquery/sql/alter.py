"""ALTER TABLE, ALTER VIEW and ALTER SCHEMA."""

from dataclasses import replace

from sandbox.bigquery.errors import Json, invalid_query, unsupported
from sandbox.bigquery.sql import ddl, ddl_options
from sandbox.bigquery.sql.ddl_reader import DdlReader, with_column_options
from sandbox.bigquery.sql.session import Session
from sandbox.bigquery.storage import values
from sandbox.bigquery.storage.schema import Field, check_schema, find_field
from sandbox.bigquery.storage.table import Table


def alter(session: Session, reader: DdlReader) -> Json:
    if reader.accept("SCHEMA"):
        return _alter_dataset(session, reader)
    what = reader.accept_any(*ddl.TABLE_KINDS)
    if what is None:
        raise reader.unexpected("TABLE, VIEW or SCHEMA")
    if_exists = reader.accept("IF EXISTS")
    name = session.name(*reader.path())
    with session.catalog.writing(name, session.location) as dataset:
        if if_exists and not dataset.find(name.table):
            return ddl.outcome(f"ALTER {what}", "SKIP", name)
        table = _apply(reader, session.catalog.table(name, session.location))
        while reader.accept(","):
            table = _apply(reader, table)
        reader.expect_end()
        if not session.dry_run and table.name == name:
            dataset.update(table.touched())
        elif not session.dry_run:
            dataset.create(table.touched())
            dataset.drop(name.table)
    return ddl.outcome(f"ALTER {what}", "ALTER", name)


def _alter_dataset(session: Session, reader: DdlReader) -> Json:
    dataset = session.catalog.dataset(*ddl.dataset_name(session, reader), session.location)
    dataset.check_writable()
    reader.expect("SET")
    known = ddl_options.DATASET_OPTIONS
    properties = ddl_options.with_options(dataset.properties, reader.options(), known)
    reader.expect_end()
    if not session.dry_run:
        dataset.properties = properties
    return ddl.outcome("ALTER SCHEMA", "ALTER")


def _apply(reader: DdlReader, table: Table) -> Table:
    if reader.accept("SET"):
        return ddl_options.with_table_options(table, reader.options())
    if reader.accept("RENAME TO"):
        return replace(table, name=table.name._replace(table=reader.path()[-1]))
    if reader.accept("ADD COLUMN"):
        if_missing, added = reader.accept("IF NOT EXISTS"), reader.column()
        if added.mode == "REQUIRED":
            raise invalid_query("Cannot add required fields to an existing schema.")
        if if_missing and find_field(table.schema, added.name):
            return table
        return table.with_schema((*table.schema, added))
    action = reader.accept_any("DROP COLUMN", "RENAME COLUMN", "ALTER COLUMN")
    if action is None:
        raise unsupported("this ALTER TABLE action")
    if_exists, name = reader.accept("IF EXISTS"), reader.identifier()
    column = find_field(table.schema, name)
    if column is None:
        if not if_exists:
            raise invalid_query(f"Column not found: {name}")
        if action != "DROP COLUMN":
            reader.until(",")
        return table
    if action == "ALTER COLUMN":
        return _with_column(table, column, _altered(reader, column))
    if table.partitioning and table.partitioning.column.lower() == name.lower():
        raise invalid_query(f"Column {name} cannot be changed, because it partitions the table")
    if action == "DROP COLUMN":
        return table.with_schema(tuple(field for field in table.schema if field is not column))
    reader.expect("TO")
    return _with_column(table, column, replace(column, name=reader.identifier()))


def _altered(reader: DdlReader, column: Field) -> Field:
    if reader.accept("DROP NOT NULL"):
        return replace(column, mode="NULLABLE") if column.mode == "REQUIRED" else column
    if reader.accept("SET DATA TYPE"):
        retyped = reader.column_schema(column.name)
        return replace(retyped, mode=column.mode, extra=column.extra | retyped.extra)
    reader.expect("SET")
    return with_column_options(column, reader.options())


def _with_column(table: Table, old: Field, new: Field) -> Table:
    schema = tuple(new if field is old else field for field in table.schema)
    check_schema(schema)
    data = values.assign(table.rows[old.name].combine_chunks(), old, new)
    rows = table.rows.set_column(table.schema.index(old), new.name, data)
    return replace(table, schema=schema, rows=rows)
