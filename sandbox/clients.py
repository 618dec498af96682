"""Official clients, pointed at the sandbox with dummy credentials."""

from contextlib import suppress
from typing import Any

import boto3
import botocore.config
import trino
from google.api_core.client_options import ClientOptions
from google.auth.credentials import AnonymousCredentials
from google.cloud.bigquery import Client as BigQueryClient
from google.cloud.storage import Client as StorageClient

from sandbox import addresses


def bigquery() -> BigQueryClient:
    options = ClientOptions(api_endpoint=addresses.http(addresses.BIGQUERY_PORT))
    return BigQueryClient(addresses.PROJECT, AnonymousCredentials(), client_options=options)


def storage(project: str = addresses.PROJECT) -> StorageClient:
    options = ClientOptions(api_endpoint=addresses.http(addresses.GCS_PORT))
    return StorageClient(project, AnonymousCredentials(), client_options=options)


def s3(port: int = addresses.S3_PORT) -> Any:
    return boto3.client(
        "s3",
        endpoint_url=addresses.http(port),
        aws_access_key_id=addresses.ACCESS_KEY,
        aws_secret_access_key=addresses.SECRET_KEY,
        region_name=addresses.REGION,
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )


def create_bucket() -> None:
    client = s3()
    with suppress(client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket=addresses.BUCKET)


def query_trino(sql: str, port: int = addresses.TRINO_PORT) -> tuple[list[str], list[list[Any]]]:
    """Column names and rows."""
    with trino.dbapi.connect(addresses.HOST, port, user="sandbox", catalog="hive") as connection:
        cursor = connection.cursor()
        rows = cursor.execute(sql).fetchall()
        return [column.name for column in cursor.description or []], rows
