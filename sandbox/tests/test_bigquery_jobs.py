import io
import zlib
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.api_core.exceptions import BadRequest, NotFound

from sandbox.tests.bigquery_support import Project, finish

NUMBERS = "CREATE TABLE d.t AS SELECT n FROM UNNEST(GENERATE_ARRAY(1, 10)) AS n"
WIDEST = "578960446186580977117854925043439539266.34992332820282019728792003956564819967"
TYPED = """
CREATE TABLE d.t (
  id INT64 NOT NULL, ts TIMESTAMP, clock TIME, day DATE, small NUMERIC(10, 2), big BIGNUMERIC,
  owns ARRAY<STRUCT<size BIGNUMERIC(30, 5)>>, s STRUCT<a INT64 NOT NULL>, place GEOGRAPHY);
INSERT d.t VALUES (1, '0001-01-01 00:00:00', '23:59:59.999999', '9999-12-31', 1.25, -1.5,
  [STRUCT(2.5)], NULL, ST_GEOGPOINT(1, 2))
"""


def insert(project: Project, query: str = "SELECT 1", **settings: Any) -> Any:
    configuration = {"query": {"query": query, "useLegacySql": False} | settings}
    reference = {"jobId": "chosen", "location": "US"}
    return project.rest("POST", "jobs", {"jobReference": reference, "configuration": configuration})


def test_a_job_id_is_used_once_and_found_only_with_its_location() -> None:
    project = Project()
    assert insert(project).json()["status"] == {"state": "RUNNING"}
    assert insert(project).status_code == 409
    for path in ("jobs/chosen", "queries/chosen", "jobs/chosen?location=EU"):
        assert project.rest("GET", path).status_code == 404
    assert project.rest("GET", "queries/chosen?location=US").json()["rows"] == [{"f": [{"v": "1"}]}]


def test_failure_is_in_the_job_but_an_http_error_in_its_results() -> None:
    project = Project()
    assert insert(project, "SELECT missing").status_code == 200
    assert project.rest("GET", "queries/chosen?location=US").status_code == 400
    status = project.rest("GET", "jobs/chosen?location=US").json()["status"]
    assert (status["state"], status["errorResult"]["reason"]) == ("DONE", "invalidQuery")


@pytest.mark.parametrize(
    "request_body",
    [
        {"useLegacySql": None},
        {"labels": {"Upper": "x"}},
        {"labels": {"a": "x" * 64}},
        {"query": "SELECT 1" + " " * (1 << 20)},
    ],
)
def test_bad_query_requests(request_body: dict[str, Any]) -> None:
    body = {"query": "SELECT 1", "useLegacySql": False} | request_body
    assert Project().rest("POST", "queries", body).status_code == 400


def test_a_request_id_runs_once() -> None:
    project = Project(NUMBERS)
    body = {"query": "INSERT d.t VALUES (0)", "useLegacySql": False, "requestId": "same"}
    for _ in range(2):
        assert project.rest("POST", "queries", body).json()["numDmlAffectedRows"] == "1"
    assert project.client.get_table("d.t").num_rows == 11


def test_queries_cross_projects_but_not_locations() -> None:
    ours, near, far = Project(NUMBERS), Project(NUMBERS), Project(NUMBERS, "europe-west2")
    assert ours.sql(f"SELECT COUNT(*) FROM d.t, `{near.id}.d.t` AS u") == [(100,)]
    assert len(list(ours.client.query(f"SELECT * FROM {far.id}.d.t").result())) == 10
    with pytest.raises(NotFound, match="not found in location US"):
        ours.sql(f"SELECT 1 FROM d.t, `{far.id}.d.t` AS u")
    with pytest.raises(BadRequest, match="different locations"):
        ours.extract(f"{far.id}.d.t")
    with pytest.raises(NotFound):
        finish(ours.client.extract_table("d.t", "gs://no-such-bucket/*"))


def test_parquet_has_bigquerys_layout() -> None:
    [data] = Project(TYPED).extract("d.t", compression="ZSTD")
    file = pq.ParquetFile(io.BytesIO(data))
    layout = str(file.schema)
    assert "required int64 field_id=-1 id" in layout
    assert "ts (Timestamp(isAdjustedToUTC=false" in layout
    assert "clock (Time(isAdjustedToUTC=true" in layout
    assert "fixed_len_byte_array(5) field_id=-1 small (Decimal(precision=10, scale=2))" in layout
    assert "required group field_id=-1 owns (List)" in layout
    assert "required group field_id=-1 element" in layout
    assert set(file.metadata.metadata) == {b"geo"}
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"
    [row] = file.read().to_pylist()
    assert (row["big"], row["owns"], row["s"]) == (-1.5, [{"size": 2.5}], None)
    assert (row["ts"].year, len(row["place"])) == (1, 21)


def test_avro_has_bigquerys_layout() -> None:
    project = Project(TYPED + f"; UPDATE d.t SET big = BIGNUMERIC '{WIDEST}' WHERE TRUE")
    for logical, day in ((False, "string"), (True, {"type": "int", "logicalType": "date"})):
        [data] = project.extract(
            "d.t", destination_format="AVRO", compression="DEFLATE", use_avro_logical_types=logical
        )
        reader: Any = fastavro.reader(io.BytesIO(data))
        types = {field["name"]: field["type"] for field in reader.writer_schema["fields"]}
        assert (reader.writer_schema["name"], types["day"]) == ("Root", ["null", day])
        assert types["owns"]["items"]["name"] == "root.Owns"
        [row] = reader
        assert (row["big"], str(row["day"])) == (Decimal(WIDEST), "9999-12-31")


def test_snappy_avro_ends_with_the_block_and_its_checksum() -> None:
    project = Project("CREATE TABLE d.t AS SELECT 1 AS n")
    [data] = project.extract("d.t", destination_format="AVRO", compression="SNAPPY")
    block = b"\x02\x02"  # the union's second branch, then 1
    packed = pa.compress(block, "snappy", asbytes=True) + zlib.crc32(block).to_bytes(4)
    assert data[:-16].endswith(bytes([2, 2 * len(packed)]) + packed)


@pytest.mark.parametrize("kind", ["JSON", "INTERVAL", "RANGE<DATE>", "STRUCT<a ARRAY<JSON>>"])
def test_types_that_parquet_extracts_refuse(kind: str) -> None:
    with pytest.raises(BadRequest, match="not currently supported"):
        Project(f"CREATE TABLE d.t (c {kind})").extract("d.t")


def test_extracts_have_several_files_unless_empty() -> None:
    project = Project(NUMBERS + "; CREATE TABLE d.empty LIKE d.t")
    job = project.client.extract_table("d.t", f"gs://{project.bucket.name}/a//part-*.csv")
    [count] = finish(job).destination_uri_file_counts
    assert count > 1
    names = [blob.name for blob in project.bucket.list_blobs()]
    assert names == [f"a/part-{number:012d}.csv" for number in range(count)]
    assert project.extracted("d.t")["n"].to_pylist() == list(range(1, 11))
    assert (len(project.extract("d.empty")), project.extracted("d.empty").shape) == (1, (0, 1))


def test_extract_faults(tmp_path: Path) -> None:
    project = Project(NUMBERS)
    with project.fault("extract-drop-rows", rows=3):
        assert len(project.extracted("d.t")) == 7
    with project.fault("extract-file-count", count=12):
        assert len(project.extract("d.t")) == 12
    (tmp_path / "file").write_bytes(b"as it is")
    with project.fault("extract-files", files=[str(tmp_path / "file")]):
        assert project.extract("d.t") == [b"as it is"]
    with project.fault("extract-missing-file"):
        written = len(project.extract("d.t"))
    job = project.client.get_job(project.jobs()[-1]["id"], location="US")
    assert job.destination_uri_file_counts == [written + 1]
    with project.fault("sql-before", sql="INSERT d.t VALUES (11)"):
        assert len(project.extracted("d.t")) == 11
    failure = project.fault("job-error", reason="invalid", message="on purpose")
    with failure, pytest.raises(BadRequest, match="on purpose"):
        project.extract("d.t")


def test_a_held_job_works_at_the_end_or_is_cancelled() -> None:
    project = Project(NUMBERS)
    with project.fault("job-running", polls=3):
        insert(project, "DELETE d.t WHERE TRUE")
    for _ in range(2):
        assert not project.rest("GET", "queries/chosen?location=US").json()["jobComplete"]
    assert project.client.get_table("d.t").num_rows == 10
    assert project.rest("GET", "queries/chosen?location=US").json()["numDmlAffectedRows"] == "10"
    with project.fault("job-running", seconds=60):
        job = project.client.extract_table("d.t", f"gs://{project.bucket.name}/*")
    job.cancel()
    while not job.done():
        pass
    assert (job.error_result["reason"], list(project.bucket.list_blobs())) == ("stopped", [])
