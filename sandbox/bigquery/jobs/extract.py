"""Extract jobs."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from sandbox.bigquery import gcs
from sandbox.bigquery.errors import Json, invalid, unsupported
from sandbox.bigquery.jobs import avro, parquet
from sandbox.bigquery.sql.session import Session
from sandbox.bigquery.storage import spelling
from sandbox.bigquery.storage.catalog import canonical_location, now_micros
from sandbox.bigquery.storage.schema import Field, Schema
from sandbox.bigquery.storage.table import Table, TableName

FAULTS = ("extract-files", "extract-drop-rows", "extract-missing-file", "extract-file-count")
MAX_BYTES_WITHOUT_WILDCARD = 1 << 30
_MAX_ROWS_IN_ONE_FILE = 3


def read_source(session: Session, reference: Json) -> tuple[Table, str | None]:
    """The table that an extract or a copy reads, and its partition decorator."""
    name, partition_id = TableName.from_json(reference).split_decorator()
    if "@" in (partition_id or ""):
        raise invalid(f'Invalid table ID "{reference["tableId"]}": two decorators.')
    table_id, at, millis = name.table.partition("@")
    name = name._replace(table=table_id)
    if at:
        micros = int(millis) * 1000 + (now_micros() if int(millis) < 0 else 0)
        table = session.catalog.table_at(name, micros, session.location)
    else:
        table = session.catalog.table(name, session.location)
    if table.kind not in ("TABLE", "SNAPSHOT"):
        raise invalid(
            f"{name} is not allowed for this operation because it is currently a {table.kind}."
        )
    return table, partition_id


def run_extract(session: Session, config: Json, faults: dict[str, Json]) -> Json:
    table, partition_id = read_source(session, config["sourceTable"])
    rows = session.visible(table, table.settled_rows(partition_id))
    encode = _encoder(session, config, table.schema)
    bucket, pattern = _destination(config, session.location)
    partition = table.partitions.get(partition_id or "")
    size = (
        table.total_bytes if partition_id is None else partition.logical_bytes if partition else 0
    )
    if "*" not in pattern and size > MAX_BYTES_WITHOUT_WILDCARD:
        raise invalid(
            f"Table {table.name} too large to be exported to a single file. Specify a uri "
            "including a * to shard export."
        )
    if "extract-drop-rows" in faults:
        rows = rows.slice(int(faults["extract-drop-rows"].get("rows", 1)))
    if "extract-files" in faults:
        files = [Path(path).read_bytes() for path in faults["extract-files"]["files"]]
    elif "extract-file-count" in faults:
        files = list(map(encode, _split(rows, int(faults["extract-file-count"]["count"]))))
    else:
        files = list(map(encode, _shards(rows, table.name.table) if "*" in pattern else [rows]))
    for number, data in enumerate(files):
        gcs.upload(bucket, pattern.replace("*", f"{number:012d}"), data)
    reported = len(files) + ("extract-missing-file" in faults)
    return {"destinationUriFileCounts": [str(reported)], "inputBytes": str(size)}


def _destination(config: Json, location: str) -> tuple[str, str]:
    uris = config.get("destinationUris") or [config["destinationUri"]]
    if len(uris) > 1:
        raise unsupported("several destination URIs")
    bucket, pattern = gcs.split_uri(uris[0])
    if pattern.count("*") > 1 or "*" in pattern.rpartition("/")[0]:
        raise invalid(f"Invalid extract destination URI '{uris[0]}': one * in the file name.")
    bucket_location = canonical_location(gcs.bucket_location(bucket))
    if bucket_location != location:
        raise invalid(
            f"Cannot read and write in different locations: source: {location}, "
            f"destination: {bucket_location}"
        )
    return bucket, pattern


def _split(rows: pa.Table, count: int) -> list[pa.Table]:
    edges = [len(rows) * index // count for index in range(count + 1)]
    return [rows.slice(start, end - start) for start, end in pairwise(edges)]


def _shards(rows: pa.Table, table_id: str) -> list[pa.Table]:
    """Two files or three, of which one may be empty: varied, yet the same on every run."""
    if len(rows) <= _MAX_ROWS_IN_ONE_FILE:
        return [rows]
    variant = (zlib.crc32(table_id.encode()) + len(rows)) % 3
    shards = _split(rows, 3 if variant == 0 else 2)
    if variant == 1:
        shards.insert(1, rows.slice(0, 0))
    return shards


def _encoder(session: Session, config: Json, schema: Schema) -> Callable[[pa.Table], bytes]:
    kind = config.get("destinationFormat") or "CSV"
    codec = config.get("compression") or "NONE"
    codecs = {"PARQUET": parquet.CODECS, "AVRO": avro.CODECS}.get(kind, ("NONE", "GZIP"))
    if codec not in codecs:
        raise invalid(f"Compression {codec} is not supported for {kind} exports.")
    if not schema:
        raise invalid("Cannot export a table that has no schema.")
    if kind == "PARQUET":
        parquet.check_schema(schema)
        return lambda rows: parquet.encode(rows, schema, codec, session.engine.wkb)
    if kind == "AVRO":
        avro.check_schema(schema)
        return lambda rows: avro.encode(
            rows, schema, codec, bool(config.get("useAvroLogicalTypes"))
        )
    if kind not in ("CSV", "NEWLINE_DELIMITED_JSON"):
        raise invalid(f"Invalid destination format: {kind}")
    if kind == "CSV" and any(field.repeated or field.fields for field in schema):
        raise invalid("Operation cannot be performed on a nested schema.")

    def encode_text(rows: pa.Table) -> bytes:
        text = _csv(rows, schema, config) if kind == "CSV" else _json_lines(rows, schema)
        return gzip.compress(text.encode()) if codec == "GZIP" else text.encode()

    return encode_text


def _json_lines(rows: pa.Table, schema: Schema) -> str:
    record = Field("row", "RECORD", fields=schema)
    return "".join(f"{spelling.to_json_string(row, record)}\n" for row in rows.to_pylist())


def _csv(rows: pa.Table, schema: Schema, config: Json) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=config.get("fieldDelimiter") or ",", lineterminator="\n")
    if config.get("printHeader", True):
        writer.writerow(field.name for field in schema)
    for row in rows.to_pylist():
        writer.writerow(_csv_cell(row[field.name], field) for field in schema)
    return text.getvalue()


def _csv_cell(value: object, field: Field) -> str:
    if value is None:
        return ""
    if field.type == "TIMESTAMP":
        return spelling.cast_to_string(value, field).removesuffix("+00") + " UTC"
    return spelling.rest_scalar(value, field)
