import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import requests
from google.api_core.exceptions import BadRequest, Forbidden, NotFound
from google.cloud.bigquery import LoadJobConfig, PolicyTagList, SchemaField, Table, TimePartitioning

from sandbox.tests.bigquery_support import Project, finish

DAILY = """
CREATE TABLE d.t (day DATE, n INT64, s STRING) PARTITION BY day;
INSERT d.t VALUES ('2024-01-01', 1, 'a'), ('2024-01-02', 2, 'bb'), ('2024-01-02', 3, NULL)
"""
TIMES = "UNIX_MILLIS(last_modified_time)"


@pytest.mark.parametrize(
    ("kind", "key", "expected"),
    [
        ("DATE", "c", "20240305"),
        ("DATE", "DATE_TRUNC(c, MONTH)", "202403"),
        ("DATE", "DATE_TRUNC(c, YEAR)", "2024"),
        ("TIMESTAMP", "DATE(c)", "20240305"),
        ("TIMESTAMP", "TIMESTAMP_TRUNC(c, HOUR)", "2024030500"),
        ("DATETIME", "DATE(c)", "20240305"),
        ("DATETIME", "DATETIME_TRUNC(c, MONTH)", "202403"),
    ],
)
def test_time_partitions(kind: str, key: str, expected: str) -> None:
    project = Project(
        f"CREATE TABLE d.t (c {kind}) PARTITION BY {key};"
        "INSERT d.t VALUES ('2024-03-05'), (NULL), ('9999-12-31'), ('1959-12-31')"
    )
    assert project.partitions() == {expected: 1, "__NULL__": 1, "__UNPARTITIONED__": 2}
    assert project.client.get_table(f"d.t${expected}").num_rows == 1
    with pytest.raises(BadRequest, match="Invalid partition key"):
        project.client.get_table("d.t$20240")


def test_range_partitions() -> None:
    project = Project(
        "CREATE TABLE d.t PARTITION BY RANGE_BUCKET(n, GENERATE_ARRAY(-10, 20, 10)) AS "
        "SELECT n FROM UNNEST([-1, 0, 9, 20]) AS n"
    )
    assert project.partitions() == {"-10": 1, "0": 2, "__UNPARTITIONED__": 1}
    project.client.delete_table("d.t$0")
    assert project.client.get_table("d.t").num_rows == 2


def test_ingestion_time_is_hidden_and_null_while_buffered() -> None:
    project = Project(
        "CREATE TABLE d.t (n INT64) PARTITION BY _PARTITIONDATE;"
        "INSERT d.t (_PARTITIONTIME, n) VALUES (TIMESTAMP '2024-01-01', 1)"
    )
    finish(project.client.load_table_from_json([{"n": 2}], "d.t$20240102"))
    assert project.client.insert_rows_json("d.t", [{"n": 3}]) == []
    assert project.sql("SELECT *, _PARTITIONDATE AS day FROM d.t ORDER BY n") == [
        (1, date(2024, 1, 1)),
        (2, date(2024, 1, 2)),
        (3, None),
    ]
    assert project.extracted("d.t$20240102").to_pylist() == [{"n": 2}]
    project.sql("CREATE TABLE d.h (n INT64) PARTITION BY TIMESTAMP_TRUNC(_PARTITIONTIME, HOUR)")
    with pytest.raises(BadRequest, match="Unrecognized name"):
        project.sql("SELECT _PARTITIONDATE FROM d.h")


def test_one_job_writes_at_most_4000_partitions() -> None:
    project = Project("CREATE TABLE d.t (day DATE) PARTITION BY day")
    insert = "INSERT d.t SELECT DATE_FROM_UNIX_DATE(n) FROM UNNEST(GENERATE_ARRAY({}, {})) AS n"
    with pytest.raises(BadRequest, match="allowed 4000"):
        project.sql(insert.format(0, 4000))
    project.sql(f"{insert.format(1, 4000)}; {insert.format(4001, 8000)}")
    assert len(project.partitions()) == 8000
    with pytest.raises(BadRequest, match="limit 10000"):
        project.sql(insert.format(8001, 10001))


@pytest.mark.parametrize(
    ("statement", "advanced", "total"),
    [
        ("INSERT d.t (day, n) VALUES ('2024-01-01', 10)", {"20240101"}, 16),
        ("UPDATE d.t SET n = 1 WHERE TRUE", {"20240102"}, 3),
        ("DELETE FROM d.t WHERE n = 3", set(), 3),
        ("ALTER TABLE d.t ADD COLUMN x STRUCT<a INT64>, ADD COLUMN y ARRAY<DATE>", set(), 6),
        ("ALTER TABLE d.t DROP COLUMN s", set(), 6),
        ("ALTER TABLE d.t RENAME COLUMN s TO `new name`", set(), 6),
        (
            "MERGE d.t AS t USING (SELECT * FROM UNNEST([2, 7]) AS n) AS u ON t.n = u.n "
            "WHEN MATCHED THEN UPDATE SET n = 20 "
            "WHEN NOT MATCHED THEN INSERT (day, n) VALUES ('2024-01-02', u.n) "
            "WHEN NOT MATCHED BY SOURCE AND t.n = 3 THEN DELETE",
            {"20240102"},
            28,
        ),
    ],
)
def test_only_changed_partitions_advance(statement: str, advanced: set[str], total: int) -> None:
    project = Project(DAILY)
    before, table = project.partitions(TIMES), project.client.get_table("d.t")
    project.sql(statement)
    assert {
        key for key, time in project.partitions(TIMES).items() if time > before[key]
    } == advanced
    assert project.client.get_table("d.t").modified > table.modified
    assert project.sql("SELECT SUM(n) FROM d.t") == [(total,)]


def test_logical_bytes_survive_a_dropped_column() -> None:
    project = Project(DAILY + "; ALTER TABLE d.t DROP COLUMN s")
    assert project.partitions("total_logical_bytes") == {"20240101": 19, "20240102": 36}
    assert project.client.get_table("d.t").num_bytes == 55


def test_streamed_rows_wait_in_the_buffer() -> None:
    project = Project(DAILY)
    assert project.client.insert_rows_json("d.t", [{"day": "2024-01-01", "n": 4}]) == []
    assert project.client.insert_rows_json("d.t", [{"other": 1}])[0]["index"] == 0
    table = project.client.get_table("d.t")
    assert (table.num_rows, table.streaming_buffer.estimated_rows) == (3, 1)
    assert len(project.extracted("d.t")) == 3
    assert project.sql("SELECT COUNT(*) FROM d.t") == [(4,)]
    assert project.partitions()["__STREAMING_UNPARTITIONED__"] == 1
    with pytest.raises(BadRequest, match="streaming buffer"):
        project.sql("DELETE d.t WHERE n = 4")
    project.control("flush", table=f"{project.id}.d.t", to="unpartitioned")
    assert project.partitions() == {"20240101": 1, "20240102": 2, "__UNPARTITIONED__": 1}
    project.control("flush", table=f"{project.id}.d.t", to="partitions")
    assert project.partitions() == {"20240101": 2, "20240102": 2}


@pytest.mark.filterwarnings("ignore:Loading.*DataFrame")
def test_loads_and_copies() -> None:
    project = Project(DAILY)
    client = project.client
    truncate = LoadJobConfig(write_disposition="WRITE_TRUNCATE")
    text = io.BytesIO(b'2024-01-02,5,"x,y"\n')
    finish(client.load_table_from_file(text, "d.t$20240102", job_config=truncate))
    frame = pd.DataFrame({"day": [date(2024, 1, 3)], "n": [6], "s": ["z"]})
    finish(client.load_table_from_dataframe(frame, "d.t"))
    with pytest.raises(BadRequest, match="different partitions"):
        finish(client.load_table_from_json([{"day": "2024-01-09"}], "d.t$20240101"))
    finish(client.copy_table("d.t", "d.copy"))
    assert project.sql("SELECT n, s FROM d.copy ORDER BY n") == [(1, "a"), (5, "x,y"), (6, "z")]
    assert client.get_table("d.copy").time_partitioning.field == "day"
    finish(client.load_table_from_json([{"a": {"b": [1]}, "c": 1.5}], "d.detected"))
    assert [tuple(row) for row in client.list_rows("d.detected")] == [({"b": [1]}, 1.5)]


def test_schema_updates_may_only_add_and_relax() -> None:
    project = Project()
    inner = SchemaField("x", "NUMERIC", precision=5, scale=2)
    table = Table(f"{project.id}.d.my-table", [SchemaField("s", "STRUCT", fields=[inner])])
    table.time_partitioning = TimePartitioning()
    table = project.client.create_table(table)
    finish(project.client.load_table_from_json([{"s": {"x": "1.005"}}], table))
    table = project.client.get_table(table)
    tagged = SchemaField("w", "STRING", policy_tags=PolicyTagList(["tag"]))
    table.schema = [SchemaField("s", "RECORD", fields=[tagged, inner])]
    table = project.client.update_table(table, ["schema"])
    assert table.schema[0].fields == (tagged, inner)
    assert project.sql("SELECT s FROM d.`my-table`") == [({"w": None, "x": Decimal("1.01")},)]
    table.schema = [SchemaField("s", "RECORD", fields=[inner])]
    with pytest.raises(BadRequest, match="missing in new schema"):
        project.client.update_table(table, ["schema"])


def test_row_policies_hide_rows_silently() -> None:
    project = Project(
        DAILY + "; CREATE ROW ACCESS POLICY few ON d.t GRANT TO ('allAuthenticatedUsers') "
        "FILTER USING (n > 2)"
    )
    listed = project.rest("GET", "datasets/d/tables/t/rowAccessPolicies").json()
    assert listed["rowAccessPolicies"][0]["filterPredicate"] == "n > 2"
    assert project.sql("SELECT n FROM d.t") == [(3,)]
    assert (len(project.extracted("d.t")), project.client.get_table("d.t").num_rows) == (1, 3)
    project.sql("DROP ALL ROW ACCESS POLICIES ON d.t")
    assert project.rest("GET", "datasets/d/tables/t/rowAccessPolicies").json() == {}


def test_every_kind_of_table_is_queried_but_only_some_are_extracted() -> None:
    project = Project(DAILY)
    project.bucket.blob("rows/1.csv").upload_from_string("n\n6\n")
    project.sql(f"""
        CREATE VIEW d.v AS SELECT n FROM d.t;
        CREATE MATERIALIZED VIEW d.m AS SELECT day, SUM(n) AS n FROM d.t GROUP BY day;
        CREATE EXTERNAL TABLE d.e (n INT64) OPTIONS (
            format = 'CSV', skip_leading_rows = 1, uris = ['gs://{project.bucket.name}/rows/*']);
        CREATE SNAPSHOT TABLE d.s CLONE d.t;
        CREATE TABLE d.c CLONE d.t""")
    kinds = {"v": "VIEW", "m": "MATERIALIZED_VIEW", "e": "EXTERNAL", "s": "SNAPSHOT", "c": "TABLE"}
    for name, kind in kinds.items():
        assert project.client.get_table(f"d.{name}").table_type == kind
        assert project.sql(f"SELECT SUM(n) FROM d.{name}") == [(6,)]
    for name in "vme":
        with pytest.raises(BadRequest, match="not allowed"):
            project.extract(f"d.{name}")
        with pytest.raises(BadRequest, match="Time travel"):
            project.sql(f"SELECT * FROM d.{name} FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()")
    assert len(project.extracted("d.s$20240102")) == 2


def test_time_travel() -> None:
    project = Project(DAILY)
    project.client.insert_rows_json("d.t", [{"n": 4}])
    [(then,)] = project.sql("SELECT UNIX_MICROS(CURRENT_TIMESTAMP())")
    project.sql("TRUNCATE TABLE d.t")
    query = "SELECT SUM(n) FROM d.t FOR SYSTEM_TIME AS OF TIMESTAMP_MICROS({})"
    assert project.sql(query.format(then)) == [(10,)]
    for moment in (then - 10**9, then + 10**9):
        with pytest.raises(BadRequest, match="Invalid snapshot time"):
            project.sql(query.format(moment))


def test_datasets_keep_their_settings_and_page_their_tables() -> None:
    project = Project(";".join(f"CREATE TABLE d.t{n} (n INT64)" for n in range(60)), "EU")
    assert len(project.rest("GET", "datasets/d/tables").json()["tables"]) < 60
    assert len(list(project.client.list_tables("d"))) == 60
    patch = {"defaultTableExpirationMs": "3600000", "labels": {"a": "b"}}
    assert project.rest("PATCH", "datasets/d", patch).json().items() >= patch.items()
    project.sql("CREATE TABLE d.t (n INT64 NOT NULL OPTIONS (description = 'count'))")
    table = project.client.get_table("d.t")
    assert (table.location, table.schema[0].description) == ("EU", "count")
    assert table.expires > datetime.now(UTC)
    with pytest.raises(BadRequest, match="cannot be null"):
        project.sql("INSERT d.t VALUES (NULL)")
    project.sql("ALTER TABLE d.t ALTER COLUMN n DROP NOT NULL; INSERT d.t VALUES (NULL)")
    project.sql("DROP TABLE d.t")
    with pytest.raises(NotFound):
        project.client.get_table("d.t")


def test_a_read_only_dataset_refuses_every_write() -> None:
    project = Project(DAILY)
    project.control("read-only", dataset=f"{project.id}.d")
    for statement in ("DELETE d.t WHERE TRUE", "CREATE TABLE d.u (n INT64)", "DROP TABLE d.t"):
        with pytest.raises(Forbidden):
            project.sql(statement)
    with pytest.raises(Forbidden):
        project.client.delete_table("d.t")
    assert len(project.extracted("d.t")) == 3


def test_times_endpoint_sets_table_and_partition_times_until_the_next_write() -> None:
    project = Project(DAILY)
    table, times_before = f"{project.id}.d.t", project.partitions(TIMES)
    project.control("times", table=table, created=1000, modified=3000, partitions={"20240101": 2})
    resource = project.rest("GET", "datasets/d/tables/t").json()
    assert (resource["creationTime"], resource["lastModifiedTime"]) == ("1000", "3000")
    assert project.partitions(TIMES) == times_before | {"20240101": 2}

    project.sql("UPDATE d.t SET n = 4 WHERE day = '2024-01-01'")
    assert project.partitions(TIMES)["20240101"] >= times_before["20240101"]
    with pytest.raises(requests.HTTPError, match="400"):
        project.control("times", table=table, created=1, modified=3, partitions={"19990101": 2})
