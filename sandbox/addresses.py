"""Where the services listen, and the environment that points clients at them."""

from __future__ import annotations

HOST = "127.0.0.1"

S3_PORT = 19000
S3_PROXY_PORT = 19001
GCS_PORT = 19023
BIGQUERY_PORT = 19050
TRINO_PORT = 19080
TRINO_LA_PORT = 19081
METASTORE_PORT = 19083
METASTORE_PROXY_PORT = 19084
METASTORE_CONTROL_PORT = 19085
GLUE_PORT = 19500

PROJECT = "sandbox"
BUCKET = "sandbox"
ACCESS_KEY = "testkey"
SECRET_KEY = "testsecret"
REGION = "us-east-1"


def http(port: int) -> str:
    return f"http://{HOST}:{port}"


def thrift(port: int) -> str:
    return f"thrift://{HOST}:{port}"


ENVIRONMENT = {
    "BIGQUERY_EMULATOR_HOST": http(BIGQUERY_PORT),
    "STORAGE_EMULATOR_HOST": http(GCS_PORT),
    "AWS_ENDPOINT_URL_S3": http(S3_PORT),
    "AWS_ENDPOINT_URL_GLUE": http(GLUE_PORT),
    "AWS_ENDPOINT_URL_SNS": http(GLUE_PORT),
    "AWS_ENDPOINT_URL_SQS": http(GLUE_PORT),
    "AWS_ENDPOINT_URL_STS": http(GLUE_PORT),
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "SANDBOX_PROJECT": PROJECT,
    "SANDBOX_METASTORE": thrift(METASTORE_PORT),
    "SANDBOX_TRINO": http(TRINO_PORT),
    "SANDBOX_TRINO_LA": http(TRINO_LA_PORT),
    "SANDBOX_S3_PROXY": http(S3_PROXY_PORT),
    "SANDBOX_METASTORE_PROXY": thrift(METASTORE_PROXY_PORT),
    "SANDBOX_METASTORE_CONTROL": http(METASTORE_CONTROL_PORT),
}
