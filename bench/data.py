"""The Parquet and Arrow that the services hand out, built once and kept in the cache."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq

from bench import rows
from sandbox.dev import layout

FOLDER = layout.CACHE / "bench"
# Far more than a page or a dictionary holds, so repeating it does not help a writer compress.
DISTINCT_ARROW_BYTES = 128 << 20
BATCH_BYTES = 1 << 20
LEAST_BATCH_ROWS = 64
# In the order of the Storage Read API's numbers.
CODECS = [None, "lz4", "zstd"]
BIGQUERY_TYPES = {
    "int64": "INTEGER",
    "double": "FLOAT",
    "bool": "BOOLEAN",
    "string": "STRING",
    "date32[day]": "DATE",
    "timestamp[us, tz=UTC]": "TIMESTAMP",
}


@dataclass(frozen=True)
class Shape:
    """bench/services/world.rs says what each field means."""

    fields: list[dict[str, Any]]
    rows: int
    logical_bytes: int
    parquet: dict[str, str] | None = None
    arrow: dict[str, Any] | None = None

    @property
    def file_bytes(self) -> int:
        return Path(self.parquet["file"]).stat().st_size if self.parquet else 0


def parquet(size: int) -> Shape:
    """A file of flat rows, within a few hundredths of `size` bytes."""

    def build(file: Path) -> Shape:
        count = 1000
        for _ in range(3):
            shape = _export(rows.flat(count), file)
            count = round(count * size / shape.file_bytes)
        return shape

    return _cached(f"flat-{size}.parquet", build)


def wide_parquet(columns: int) -> Shape:
    return _cached(f"wide-{columns}.parquet", lambda file: _export(rows.wide(columns), file))


def arrow(name: str, make: Callable[[int], Any]) -> Shape:
    """Batches of one length, once in each codec."""

    def build(file: Path) -> Shape:
        row_bytes = make(10_000).nbytes / 10_000
        length = max(LEAST_BATCH_ROWS, round(BATCH_BYTES / row_bytes))
        table = make(length * round(DISTINCT_ARROW_BYTES / row_bytes / length))
        with file.open("wb") as output:

            def store(message: Any) -> tuple[int, int]:
                start = output.tell()
                return start, start + output.write(message.serialize())

            schema = store(table.schema)
            batches = [list(map(store, _messages(table, length, codec))) for codec in CODECS]
        plain_bytes = sum(end - start for start, end in batches[0]) // len(batches[0])
        index = {"file": str(file), "schema": schema, "batches": batches}
        return Shape(list(map(_field, table.schema)), length, plain_bytes, arrow=index)

    return _cached(f"{name}.arrow", build)


def _messages(table: Any, length: int, codec: str | None) -> list[Any]:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=codec)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=length)
    # The first is the schema.
    return list(pa.ipc.MessageReader.open_stream(sink.getvalue()))[1:]


def _export(table: Any, file: Path) -> Shape:
    pq.write_table(table, file, compression="zstd", store_schema=False)
    data = file.read_bytes()
    digests = {"crc32c": google_crc32c.value(data).to_bytes(4), "md5": hashlib.md5(data).digest()}
    described = {name: base64.b64encode(digest).decode() for name, digest in digests.items()}
    fields = list(map(_field, table.schema))
    return Shape(fields, table.num_rows, table.nbytes, parquet={"file": str(file), **described})


def _field(field: Any) -> dict[str, Any]:
    if pa.types.is_list(field.type):
        return {**_field(field.type.value_field), "name": field.name, "mode": "REPEATED"}
    if pa.types.is_struct(field.type):
        return {"name": field.name, "type": "RECORD", "fields": list(map(_field, field.type))}
    return {"name": field.name, "type": BIGQUERY_TYPES[str(field.type)]}


def _cached(name: str, build: Callable[[Path], Shape]) -> Shape:
    sources = Path(__file__).read_bytes() + Path(rows.__file__).read_bytes()
    version, index = hashlib.sha256(sources).hexdigest(), FOLDER / f"{name}.json"
    if not index.exists() or json.loads(index.read_text())["version"] != version:
        FOLDER.mkdir(exist_ok=True)
        index.unlink(missing_ok=True)
        index.write_text(json.dumps({"version": version, "shape": asdict(build(FOLDER / name))}))
    return Shape(**json.loads(index.read_text())["shape"])
