"""Trino and Spark are set up as the end-to-end tests assume."""

import json
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime

import pytest

from sandbox.addresses import BUCKET, TRINO_LA_PORT
from sandbox.clients import query_trino
from sandbox.dev.layout import CHECKOUT
from sandbox.tests.support import unique


@pytest.fixture
def database() -> Iterator[str]:
    name = unique("readers")
    query_trino(f"CREATE SCHEMA {name} WITH (location = 's3://{BUCKET}/{name}')")
    yield name
    query_trino(f"DROP SCHEMA {name} CASCADE")


def test_trino_reads_microseconds_and_sees_changes_at_once(database: str) -> None:
    query_trino(
        f"CREATE TABLE {database}.t WITH (format = 'PARQUET', partitioned_by = ARRAY['p'])"
        " AS SELECT TIMESTAMP '2020-01-02 03:04:05.123456' AS at, 'a' AS p"
    )
    select = f"SELECT at FROM {database}.t"
    rows = [[datetime(2020, 1, 2, 3, 4, 5, 123456)]]
    assert query_trino(select)[1] == rows
    partition = f"('{database}', 't', ARRAY['p'], ARRAY['a'])"
    query_trino(f"CALL system.unregister_partition{partition}", TRINO_LA_PORT)
    assert query_trino(select)[1] == []
    query_trino(f"CALL system.register_partition{partition}", TRINO_LA_PORT)
    assert query_trino(select)[1] == rows


def test_spark_reads_parquet_and_avro_in_the_given_zone(database: str) -> None:
    statements = []
    for kind in ("PARQUET", "AVRO"):
        query_trino(
            f"CREATE TABLE {database}.t_{kind} WITH (format = '{kind}')"
            " AS SELECT 1 AS n, CAST(NULL AS varchar) AS s"
        )
        statements.append(f"SELECT * FROM {database}.t_{kind}")
    statements += ["SELECT timestamp_seconds(0)", f"SELECT * FROM {database}.absent"]
    output = subprocess.check_output(
        [sys.executable, "-m", "sandbox.spark", "--zone", "America/Los_Angeles"],
        input=json.dumps(statements).encode(),
        cwd=CHECKOUT,
    )
    parquet, avro, epoch, failure = json.loads(output)
    assert parquet == avro == [["1", None]]
    assert epoch == [["1969-12-31 16:00:00"]]
    assert "TABLE_OR_VIEW_NOT_FOUND" in failure["error"]
