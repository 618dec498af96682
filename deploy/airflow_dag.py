"""Runs bqferry every night from Airflow 3. Copy it into your DAGs folder."""

from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG(
    dag_id="bqferry_nightly",
    schedule="0 3 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    # A run finds what has changed by itself, so missed nights need no run of their own.
    catchup=False,
    max_active_runs=1,
):
    BashOperator(
        task_id="replicate",
        # The last line of output is the JSON report, which becomes the task's XCom.
        bash_command='exec bqferry run --config "$CONFIG" --max-cost 20 --json',
        env={"CONFIG": "/etc/bqferry/nightly.yml"},
        append_env=True,
        # A retry copies only what the last try did not publish. A timeout cancels the jobs.
        retries=2,
        retry_delay=timedelta(minutes=10),
        execution_timeout=timedelta(hours=6),
    )
