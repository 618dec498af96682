"""Reads replicas as a query engine does: through the catalog, and by the declared columns."""

import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlparse

import fastavro
import pyarrow.parquet
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata

from sandbox import addresses, clients
from tests.model import catalogs
from tests.model.history import Catalog, Entry
from tests.model.keys import WHOLE_TABLE, Key
from tests.model.replica import Partition, Replica, Rows
from tests.model.services import Services
from tests.model.source import FrozenRow, Value, freeze_row

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ICEBERG_TYPES = {"long": "bigint", "decimal(38, 9)": "decimal(38,9)"}
_ICEBERG_IO = PyArrowFileIO(
    {
        "s3.endpoint": addresses.http(addresses.S3_PORT),
        "s3.region": addresses.REGION,
        "s3.access-key-id": addresses.ACCESS_KEY,
        "s3.secret-access-key": addresses.SECRET_KEY,
    }
)

Record = dict[str, Value]


@dataclass(frozen=True)
class _DataFile:
    key: str
    # What the file stores, and what a reader of the table gets from it.
    stored_records: list[Record]
    visible_records: list[Record]


class ReplicaReader:
    """Caches data files and Iceberg versions, which are immutable."""

    def __init__(self, services: Services, catalog: Catalog) -> None:
        self._services, self._catalog = services, catalog
        self._file_records: dict[str, list[Record]] = {}
        self._iceberg_versions: dict[str, tuple[TableMetadata, list[FileScanTask]]] = {}
        self._iceberg_records: dict[tuple[str, ...], list[Record]] = {}

    def read_replica(self, entry: Entry, key: Key | None, objects: set[str]) -> Replica:
        """`objects` is a current listing of the bucket."""
        table = catalogs.load_table(self._catalog, self._services.name, entry.name)
        if table is None:
            return Replica()
        if table.metadata_location:
            return self._read_iceberg_table(table.metadata_location, key, objects)
        types = _flatten_hive_types(table.column_types)
        partitions = {}
        for text, location in table.locations.items():
            value: Value = WHOLE_TABLE
            if key and text is not None:
                value = None if text == _HIVE_NULL else key.parse_value(text)
            key_values = {key.name: value} if key else {}
            pattern = re.compile(re.escape(_get_object_key(location).rstrip("/")) + "/[^_.][^/]*")
            files = []
            for object_key in sorted(filter(pattern.fullmatch, objects)):
                stored = self._read_file(object_key)
                visible = [{name: r.get(name) for name in types} | key_values for r in stored]
                files.append(_DataFile(object_key, stored, visible))
            partitions[value] = _build_partition(files, key, has_missing_file=False)
        return Replica(True, types, partitions)

    def _read_file(self, key: str) -> list[Record]:
        if key not in self._file_records:
            data = io.BytesIO(self._services.read_object(key))
            records: Iterable[Any] = (
                pyarrow.parquet.ParquetFile(data).read(use_threads=False).to_pylist()
                if data.getvalue().startswith(b"PAR1")
                else fastavro.reader(data)
            )
            self._file_records[key] = [_normalise_record(record) for record in records]
        return self._file_records[key]

    def _read_iceberg_table(self, location: str, key: Key | None, objects: set[str]) -> Replica:
        if location not in self._iceberg_versions:
            metadata = FromInputFile.table_metadata(_ICEBERG_IO.new_input(location))
            tasks = list(DataScan(metadata, _ICEBERG_IO).plan_files())
            self._iceberg_versions[location] = metadata, tasks
        metadata, tasks = self._iceberg_versions[location]
        schema = metadata.schema()
        files: dict[Value, list[_DataFile]] = {}
        damaged = set()
        for task in tasks:
            value = _get_iceberg_key_value(metadata, task, key)
            object_key = _get_object_key(task.file.file_path)
            partition_files = files.setdefault(value, [])
            if object_key not in objects:
                damaged.add(value)
                continue
            cache_key = (object_key, str(schema), str(metadata.name_mapping()))
            if cache_key not in self._iceberg_records:
                table = ArrowScan(metadata, _ICEBERG_IO, schema, AlwaysTrue()).to_table([task])
                self._iceberg_records[cache_key] = list(map(_normalise_record, table.to_pylist()))
            visible = self._iceberg_records[cache_key]
            partition_files.append(_DataFile(object_key, self._read_file(object_key), visible))
        fields = {name: schema.find_type(name) for name in schema.column_names}
        types = {n: _ICEBERG_TYPES.get(str(t), str(t)) for n, t in fields.items() if t.is_primitive}
        partitions = {v: _build_partition(fs, key, v in damaged) for v, fs in files.items()}
        return Replica(True, types, partitions)

    def query_trino(self, entry: Entry, key: Key | None, replica: Replica) -> Rows:
        """Returns all rows of the table, as Trino reads them."""
        catalog = "iceberg" if entry.format == "iceberg" else self._catalog
        names = list(replica.column_types)
        columns = ", ".join('"' + name.replace(".", '"."') + '"' for name in names)
        sql = f"SELECT {columns} FROM {catalog}.{self._services.name}.{entry.name}"
        _, rows = clients.query_trino(sql)
        records = (_normalise_record(dict(zip(names, row, strict=True))) for row in rows)
        return Rows(_freeze_record(record, key) for record in records)


def _get_object_key(uri: str) -> str:
    return urlparse(uri).path.lstrip("/")


def _get_iceberg_key_value(metadata: TableMetadata, task: FileScanTask, key: Key | None) -> Value:
    fields = metadata.specs()[task.file.spec_id].fields
    if key is None or not fields:
        return WHOLE_TABLE
    value = task.file.partition[0]
    source_type = metadata.schema().find_type(fields[0].source_id)
    text = fields[0].transform.to_human_string(source_type, value)
    return None if value is None else key.parse_value(text)


def _flatten_hive_types(types: Mapping[str, str]) -> dict[str, str]:
    flattened: dict[str, str] = {}
    for name, hive_type in types.items():
        if hive_type.startswith("struct<"):
            fields = re.findall(r"(\w+):(\w+)", hive_type)
            flattened |= {f"{name}.{field}": field_type for field, field_type in fields}
        else:
            flattened[name] = hive_type
    return flattened


def _normalise_record(record: Mapping[str, Any], prefix: str = "") -> Record:
    """Flattens structs, and converts each format's representation to the model's."""
    normalised: Record = {}
    for name, value in record.items():
        if isinstance(value, dict):
            normalised |= _normalise_record(value, f"{prefix}{name}.")
        else:
            normalised[prefix + name] = _normalise_value(name, value)
    return normalised


def _normalise_value(name: str, value: Any) -> Any:
    match name, value:
        case "ts", int():
            return _EPOCH + timedelta(microseconds=value)
        case "ts", datetime():
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        case "created", str():
            return datetime.fromisoformat(value)
        case "day", str():
            return date.fromisoformat(value)
        case _, Decimal() if value == int(value):
            return int(value)
    return value


def _freeze_record(record: Record, key: Key | None) -> FrozenRow:
    """Omits a generated key, which is compared as the partition's value."""
    generated = key.name if key and not key.is_column else None
    return freeze_row({name: value for name, value in record.items() if name != generated})


def _build_partition(files: list[_DataFile], key: Key | None, has_missing_file: bool) -> Partition:
    internal = {"bqferry_slice", key.name if key and not key.is_column else None}
    stored = [
        (name, value)
        for file in files
        for record in file.stored_records
        for name, value in record.items()
        if name not in internal
    ]
    return Partition(
        rows=Rows(_freeze_record(record, key) for file in files for record in file.visible_records),
        files=tuple(sorted(file.key for file in files if file.stored_records)),
        file_columns=frozenset(name for name, _ in stored),
        populated_columns=frozenset(name for name, value in stored if value is not None),
        has_missing_file=has_missing_file,
    )
