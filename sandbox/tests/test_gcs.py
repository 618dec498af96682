import io
import random

import pytest
import requests
from google.api_core import exceptions
from google.cloud.storage import Bucket

from sandbox import clients
from sandbox.addresses import GCS_PORT, http
from sandbox.tests.support import fault, logged, unique

BUCKETS = f"{http(GCS_PORT)}/storage/v1/b"
DATA = random.Random(0).randbytes(700_000)


@pytest.fixture
def bucket() -> Bucket:
    return clients.storage(unique("project")).create_bucket(unique("bucket"))


@pytest.fixture
def media_url(bucket: Bucket) -> str:
    bucket.blob("data").upload_from_string(DATA)
    return f"{BUCKETS}/{bucket.name}/o/data?alt=media"


def test_bucket_names_are_global_but_listings_are_per_project() -> None:
    ours, theirs = clients.storage(unique("ours")), clients.storage(unique("theirs"))
    names = sorted(ours.create_bucket(unique("bucket")).name for _ in range(3))
    with pytest.raises(exceptions.Conflict, match="not available"):
        theirs.create_bucket(names[0])
    assert [bucket.name for bucket in ours.list_buckets()] == names
    assert list(theirs.list_buckets()) == []


@pytest.mark.parametrize("name", ["ab", "Upper", "goog-x", "a" * 64, "a..b"])
def test_bad_bucket_names_are_refused(name: str) -> None:
    assert requests.post(f"{BUCKETS}?project=p", json={"name": name}).status_code == 400


def test_bucket_settings_are_kept(bucket: Bucket) -> None:
    assert bucket.soft_delete_policy.retention_duration_seconds == 7 * 86_400
    bucket.labels = {"owner": "me"}
    bucket.add_lifecycle_delete_rule(age=1)
    bucket.soft_delete_policy.retention_duration_seconds = 0
    bucket.patch()
    stored = bucket.client.get_bucket(bucket.name)
    assert stored.labels == {"owner": "me"}
    assert [rule["condition"] for rule in stored.lifecycle_rules] == [{"age": 1}]
    assert stored.soft_delete_policy.retention_duration_seconds == 0
    assert stored.test_iam_permissions(["storage.objects.get"]) == ["storage.objects.get"]


@pytest.mark.parametrize("resumable", [False, True])
def test_an_upload_reads_back(bucket: Bucket, resumable: bool) -> None:
    name = "a/b c%2F+{é}$"
    blob = bucket.blob(name, chunk_size=256 << 10)
    blob.upload_from_file(io.BytesIO(DATA), size=None if resumable else len(DATA))
    stored = bucket.get_blob(name)
    assert (stored.size, stored.md5_hash) == (len(DATA), None)
    assert stored.download_as_bytes(checksum="crc32c") == DATA
    assert stored.download_as_bytes(start=5, end=9) == DATA[5:10]
    assert stored.download_as_bytes(start=-8) == DATA[-8:]


def test_media_upload_has_the_standard_checksum(bucket: Bucket) -> None:
    url = f"{http(GCS_PORT)}/upload/storage/v1/b/{bucket.name}/o?uploadType=media&name=x"
    assert requests.post(url, data=b"123456789").json()["crc32c"] == "4waSgw=="


def test_generations_are_enforced(bucket: Bucket) -> None:
    first = bucket.blob("x")
    first.upload_from_string("1", if_generation_match=0)
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("x").upload_from_string("2", if_generation_match=0)
    bucket.blob("x").upload_from_string("2")
    with pytest.raises(exceptions.NotFound):
        bucket.blob("x", generation=first.generation).download_as_bytes()
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("x").download_as_bytes(if_generation_match=first.generation)


def test_listings_come_in_short_pages(bucket: Bucket) -> None:
    assert "items" not in requests.get(f"{BUCKETS}/{bucket.name}/o").json()
    names = ["p/a", "p/b/1", "p/b/2", "p/c", "p/d/1"]
    for name in ["o", *names, "q"]:
        bucket.blob(name).upload_from_string("")
    pages = [[blob.name for blob in page] for page in bucket.list_blobs(prefix="p/").pages]
    assert pages == [names[:2], names[2:]]
    folder = bucket.list_blobs(prefix="p/", delimiter="/")
    assert [blob.name for blob in folder] == ["p/a", "p/c"]
    assert folder.prefixes == {"p/b/", "p/d/"}


def test_calls_in_a_batch_fail_one_by_one(bucket: Bucket) -> None:
    for name in ("d/1", "d/2"):
        bucket.blob(name).upload_from_string("")
    refusal = fault(GCS_PORT, f"DELETE .*{bucket.name}/o/d/1", "error", status=403)
    with refusal, bucket.client.batch(raise_exception=False):
        bucket.delete_blobs(["d/1", "d/2"])
    assert [blob.name for blob in bucket.list_blobs()] == ["d/1"]
    with pytest.raises(exceptions.Conflict):
        bucket.delete()


def test_error_faults_skip_then_fire_then_end(bucket: Bucket) -> None:
    url = f"{BUCKETS}/{bucket.name}/o"
    with fault(GCS_PORT, f"{bucket.name}/o", "error", status=429, reason="slow", skip=1, times=2):
        replies = [requests.get(url) for _ in range(4)]
    assert replies[1].json()["error"]["errors"][0]["reason"] == "slow"
    statuses = [entry["status"] for entry in logged(GCS_PORT, f"{bucket.name}/o")]
    assert statuses == [reply.status_code for reply in replies] == [200, 429, 429, 200]


def test_a_lost_reply_still_does_the_work() -> None:
    name = unique("bucket")
    with fault(GCS_PORT, f"POST .*{name}", "lose-reply"), pytest.raises(requests.ConnectionError):
        requests.post(f"{BUCKETS}?project={name}", json={"name": name})
    assert requests.get(f"{BUCKETS}/{name}").status_code == 200


def test_corrupt_flips_the_middle_byte(bucket: Bucket, media_url: str) -> None:
    with fault(GCS_PORT, f"{bucket.name}/o/data", "corrupt"):
        received = requests.get(media_url).content
    changed = [i for i, (a, b) in enumerate(zip(DATA, received, strict=True)) if a != b]
    assert changed == [len(DATA) // 2]


@pytest.mark.parametrize(("action", "symptom"), [("cut", "IncompleteRead"), ("stall", "timed out")])
def test_a_download_stops_halfway(
    bucket: Bucket, media_url: str, action: str, symptom: str
) -> None:
    with fault(GCS_PORT, f"{bucket.name}/o/data", action, seconds=30):
        reply = requests.get(media_url, stream=True, timeout=2)
        assert reply.raw.read(len(DATA) // 2) == DATA[: len(DATA) // 2]
        with pytest.raises(requests.RequestException, match=symptom):
            next(reply.iter_content())
