"""The chunked payload forms as real SDKs write them, and refusals that meet a body on its way."""

import io
import random

import boto3
from botocore.config import Config

from harness.bucket import checksum, refusal
from harness.tools import REGION, run

BODY = random.Random(0).randbytes(3_000_001)


def test_boto3_over_tls_sends_its_checksum_as_a_trailer(start_gateway, tmp_path):
    certificate, private_key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-keyout",
        private_key,
        "-out",
        certificate,
    )
    root = start_gateway(flags=["--tls-cert", certificate, "--tls-key", private_key]).root
    client = boto3.client(
        "s3",
        REGION,
        endpoint_url=f"https://{root.address}",
        verify=str(certificate),
        aws_access_key_id=root.access_key,
        aws_secret_access_key=root.secret_key,
        config=Config(retries={"total_max_attempts": 1}),
    )
    trailers = []
    client.meta.events.register(
        "before-send.s3.PutObject", lambda request, **_: trailers.append(request.headers["X-Amz-Trailer"])
    )
    place = {"Bucket": "lake", "Key": "sandbox/file"}
    for body in b"", BODY:
        client.put_object(**place, Body=io.BytesIO(body), ChecksumAlgorithm="SHA256", ContentEncoding="gzip")
        reply = client.get_object(**place)
        assert (reply["ChecksumSHA256"], reply["ContentEncoding"]) == (checksum("SHA256", body), "gzip")
        assert reply["Body"].read() == body
    assert trailers == [b"x-amz-checksum-sha256"] * 2
    assert refusal(client.put_object, Bucket="lake", Key="outside", Body=BODY * 9) == (400, "LayoutViolation")


def test_mc_sends_its_checksum_as_a_trailer(bucket, tmp_path):
    (tmp_path / "file").write_bytes(BODY)
    key = bucket.key
    alias = {"MC_HOST_gate": f"http://{key.access_key}:{key.secret_key}@{key.address}"}
    sent = run("mc", "--debug", "cp", "--checksum", "SHA1", tmp_path / "file", f"gate/{bucket.name}/k", env=alias)
    assert "X-Amz-Trailer: x-amz-checksum-sha1" in sent.stdout + sent.stderr
    reply = bucket.get_object(Key="k")
    assert (reply["ChecksumSHA1"], reply["Body"].read()) == (checksum("SHA1", BODY), BODY)


def test_a_client_carries_on_after_refused_and_empty_uploads(bucket):
    bucket.put("k")
    for body in [b"", b"small", BODY * 5] * 5:
        assert refusal(bucket.put, "k", body, IfNoneMatch="*") == (412, "PreconditionFailed")
        bucket.put("empty", b"")
        assert bucket.get("k") == b"content"
