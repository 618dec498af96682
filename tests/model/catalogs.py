"""Reads a table's definition and partitions from the Hive metastore or from Glue."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import boto3
from hive_metastore import ThriftHiveMetastore
from hive_metastore.ttypes import NoSuchObjectException
from thrift.protocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport

from sandbox import addresses
from tests.model.history import Catalog


@dataclass(frozen=True)
class CatalogTable:
    # Hive types by name, with the partition keys.
    column_types: dict[str, str]
    # By key value. An unpartitioned table has its own location under None.
    locations: dict[str | None, str]
    # Set for an Iceberg table.
    metadata_location: str | None


def load_table(catalog: Catalog, database: str, name: str) -> CatalogTable | None:
    return (_load_glue_table if catalog == "glue" else _load_hive_table)(database, name)


@contextmanager
def _connect_to_metastore() -> Iterator[Any]:
    socket = TSocket.TSocket(addresses.HOST, addresses.METASTORE_PORT)
    transport = TTransport.TBufferedTransport(socket)
    transport.open()
    try:
        yield ThriftHiveMetastore.Client(TBinaryProtocol.TBinaryProtocolAccelerated(transport))
    finally:
        transport.close()


def _load_hive_table(database: str, name: str) -> CatalogTable | None:
    with _connect_to_metastore() as client:
        try:
            table = client.get_table(database, name)
        except NoSuchObjectException:
            return None
        keys = table.partitionKeys or []
        locations: dict[str | None, str] = {None: table.sd.location}
        if keys:
            partitions = client.get_partitions(database, name, -1)
            locations = {partition.values[0]: partition.sd.location for partition in partitions}
    types = {column.name: column.type for column in (*table.sd.cols, *keys)}
    return CatalogTable(types, locations, table.parameters.get("metadata_location"))


@cache
def _get_glue_client() -> Any:
    return boto3.client(
        "glue",
        endpoint_url=addresses.http(addresses.GLUE_PORT),
        aws_access_key_id=addresses.ACCESS_KEY,
        aws_secret_access_key=addresses.SECRET_KEY,
        region_name=addresses.REGION,
    )


def _load_glue_table(database: str, name: str) -> CatalogTable | None:
    client = _get_glue_client()
    try:
        table = client.get_table(DatabaseName=database, Name=name)["Table"]
    except client.exceptions.EntityNotFoundException:
        return None
    descriptor, keys = table["StorageDescriptor"], table.get("PartitionKeys", [])
    locations: dict[str | None, str] = {None: descriptor["Location"]}
    if keys:
        pages = client.get_paginator("get_partitions").paginate(
            DatabaseName=database, TableName=name
        )
        locations = {
            partition["Values"][0]: partition["StorageDescriptor"]["Location"]
            for page in pages
            for partition in page["Partitions"]
        }
    types = {column["Name"]: column["Type"] for column in (*descriptor["Columns"], *keys)}
    return CatalogTable(types, locations, table["Parameters"].get("metadata_location"))
