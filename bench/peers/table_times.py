"""The quickest script for a quiet night: one query, and one modification time for each table.

It counts each replica's partitions, so that it notices one that was dropped, as bqferry does.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import metastore
from bench.peers import clients

TABLES = f"SELECT table_id, last_modified_time FROM {clients.DATASET}.__TABLES__"


def main(database: str, concurrency: dict[str, int]) -> None:
    """Prints how many tables were unchanged."""
    calls = concurrency["metastore_calls"]
    with ThreadPoolExecutor(calls + 1) as pool, metastore.connect() as client:
        rows = pool.submit(lambda: clients.bigquery().query_and_wait(TABLES))
        tables = client.get_table_objects_by_name(database, client.get_all_tables(database))
        shares = pool.map(_whole, (tables[first::calls] for first in range(calls)))
        held = {
            table.tableName: int(table.parameters["source_modified"])
            for share in shares
            for table in share
        }
        print(sum(held.get(name) == modified for name, modified in rows.result()))


def _whole(tables: list[Any]) -> list[Any]:
    with metastore.connect() as client:
        return [
            table
            for table in tables
            if len(client.get_partition_names(table.dbName, table.tableName, -1))
            == int(table.parameters["partitions"])
        ]
