import socket
import struct
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from sandbox import clients
from sandbox.addresses import (
    BUCKET,
    HOST,
    METASTORE_CONTROL_PORT,
    METASTORE_PROXY_PORT,
    S3_PROXY_PORT,
)
from sandbox.tests.support import fault, logged, unique

DATA = bytes(range(256)) * 12_000


def test_signed_requests_pass_through() -> None:
    s3, key = clients.s3(S3_PROXY_PORT), unique("proxy") + "/day=a b%3A+é/x"
    s3.put_object(Bucket=BUCKET, Key=key, Body=DATA)
    assert s3.head_object(Bucket=BUCKET, Key=key)["ContentLength"] == len(DATA)
    assert s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() == DATA
    upload = s3.create_multipart_upload(Bucket=BUCKET, Key=key)["UploadId"]
    s3.abort_multipart_upload(Bucket=BUCKET, Key=key, UploadId=upload)
    s3.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": key}]})
    assert s3.list_objects_v2(Bucket=BUCKET, Prefix=key)["KeyCount"] == 0


@pytest.mark.parametrize(("action", "code"), [("error", "SlowDown"), ("corrupt", "Mismatch")])
def test_a_failed_upload_stores_nothing(action: str, code: str) -> None:
    s3, key = clients.s3(S3_PROXY_PORT), unique("proxy")
    with fault(S3_PROXY_PORT, f"PUT .*{key}", action), pytest.raises(ClientError, match=code):
        s3.put_object(Bucket=BUCKET, Key=key, Body=DATA)
    assert s3.list_objects_v2(Bucket=BUCKET, Prefix=key)["KeyCount"] == 0


def test_an_upload_whose_reply_is_lost_is_stored() -> None:
    s3, key = clients.s3(S3_PROXY_PORT), unique("proxy")
    with fault(S3_PROXY_PORT, f"PUT .*{key}", "lose-reply"), pytest.raises(ConnectionClosedError):
        s3.put_object(Bucket=BUCKET, Key=key, Body=DATA)
    assert s3.head_object(Bucket=BUCKET, Key=key)["ContentLength"] == len(DATA)


def test_shift_clock_backdates_listed_objects() -> None:
    s3, key = clients.s3(S3_PROXY_PORT), unique("proxy")
    with fault(S3_PROXY_PORT, key, "shift-clock", seconds=86_400):
        s3.put_object(Bucket=BUCKET, Key=key, Body=b"")
        listing = s3.list_objects_v2(Bucket=BUCKET, Prefix=key)
    age = datetime.now(UTC) - listing["Contents"][0]["LastModified"]
    assert abs(age - timedelta(days=1)) < timedelta(minutes=1)


def get_database(name: str) -> bytes:
    """The start of the reply to a Thrift get_database call; empty if the connection closed."""
    call = b"\x80\x01\x00\x01" + struct.pack(">i12si", 12, b"get_database", 1)
    call += struct.pack(">bhi", 11, 1, len(name)) + name.encode() + b"\x00"
    with socket.create_connection((HOST, METASTORE_PROXY_PORT), timeout=60) as connection:
        connection.sendall(call)
        return connection.recv(4096)


@pytest.mark.parametrize(("action", "status"), [("drop", None), ("lose-reply", 200)])
def test_thrift_faults_close_the_connection(action: str, status: int | None) -> None:
    name = unique("db")
    with fault(METASTORE_CONTROL_PORT, f"THRIFT get_database {name}", action):
        assert get_database(name) == b""
        assert name.encode() in get_database(name)
    call = {"method": "THRIFT", "path": "get_database", "body": name}
    assert logged(METASTORE_CONTROL_PORT, name) == [call | {"status": s} for s in (status, 200)]


def test_min_bytes_spares_small_calls() -> None:
    name = unique("db")
    with fault(METASTORE_CONTROL_PORT, name, "drop", min_bytes=100):
        assert get_database(name) != b""
        assert get_database(name + "x" * 80) == b""
