import pytest
from google.api_core.exceptions import BadRequest
from google.cloud.bigquery import QueryJobConfig

from sandbox.tests.bigquery_support import Project

TEN_MB = 10 << 20


@pytest.fixture(scope="module")
def project() -> Project:
    """Each row has 8 bytes in `ts`, 8 in `n` and 5 in `s`."""
    return Project("""
        CREATE TABLE d.t (ts TIMESTAMP, n INT64, s STRING) PARTITION BY DATE(ts);
        INSERT d.t VALUES ('2024-01-01 01:00:00', 1, 'abc'), ('2024-01-01 02:00:00', 2, 'abc'),
            ('2024-01-02 00:00:00', 3, 'abc'), ('2024-01-03 00:00:00', 4, 'abc');
        CREATE VIEW d.v AS SELECT DATE(ts) AS day, n, s FROM d.t;
        CREATE TABLE d.strict (c DATE, n INT64) PARTITION BY c
            OPTIONS (require_partition_filter = TRUE);
        CREATE VIEW d.over_strict AS SELECT * FROM d.strict""")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT * FROM d.t", 84),
        ("SELECT * EXCEPT (s) FROM d.t LIMIT 1", 64),
        ("SELECT COUNT(*) FROM d.t", 0),
        ("SELECT TO_JSON_STRING(t) FROM d.t AS t", 84),
        ("SELECT s FROM d.t WHERE n = 1", 52),
        ("SELECT n FROM d.t WHERE ts = '2024-01-01 01:00:00'", 32),
        ("SELECT n FROM d.t WHERE DATE(ts) IN ('2024-01-02', '2024-01-03') AND n > 0", 32),
        ("SELECT n FROM d.t WHERE ts IS NULL OR ts BETWEEN '2024-01-03' AND '2025-01-01'", 16),
        ("SELECT n FROM d.t WHERE ts > '2024-01-03' OR n = 1", 64),
        ("SELECT n FROM d.t WHERE DATE(ts) = (SELECT DATE '2024-01-03')", 64),
        ("SELECT s FROM d.v", 20),
        ("SELECT s FROM d.v WHERE day = DATE '2024-01-02'", 13),
        ("WITH c AS (SELECT * FROM d.t) SELECT n FROM c WHERE ts >= '2024-01-03'", 16),
    ],
)
def test_bytes_scanned(project: Project, query: str, expected: int) -> None:
    assert project.scanned(query) == expected


@pytest.mark.parametrize(
    ("query", "billed", "data"),
    [
        ("SELECT 1", 0, 0),
        ("SELECT n FROM d.t", TEN_MB, 32),
        ("SELECT * FROM d.INFORMATION_SCHEMA.PARTITIONS", TEN_MB, 0),
    ],
)
def test_the_meter(project: Project, query: str, billed: int, data: int) -> None:
    project.sql(query)
    assert project.jobs()[-1].items() >= {"bytes_billed": billed, "data_bytes": data}.items()


def test_a_query_over_its_limit_fails_without_charge(project: Project) -> None:
    config = QueryJobConfig(maximum_bytes_billed=TEN_MB - 1)
    with pytest.raises(BadRequest, match="exceeded limit"):
        project.client.query_and_wait("CREATE TABLE d.u AS SELECT n FROM d.t", job_config=config)
    job = project.jobs()[-1]
    assert (job["error"]["reason"], job["bytes_billed"]) == ("bytesBilledLimitExceeded", 0)


def test_a_dry_run_gives_the_schema(project: Project) -> None:
    job = project.client.query("SELECT * FROM d.v", QueryJobConfig(dry_run=True))
    assert [field.field_type for field in job.schema] == ["DATE", "INTEGER", "STRING"]


@pytest.mark.parametrize("table", ["strict", "over_strict"])
def test_a_required_filter_must_prune(project: Project, table: str) -> None:
    query = f"SELECT n FROM d.{table} WHERE "
    assert project.sql(query + "(c IS NULL OR c >= DATE '0001-01-01') AND n = 1") == []
    for condition in ("TRUE", "c = c", "c > '2024-01-01' OR n = 1", "EXTRACT(DAY FROM c) = 1"):
        with pytest.raises(BadRequest, match="partition elimination"):
            project.sql(query + condition)
