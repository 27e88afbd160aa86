"""The multipart family, against the AWS API reference."""

import base64
import io
import random

import pytest

from harness.bucket import MIN_PART, Upload, checksum, etag, refusal, status

FIRST, LAST = random.Random(1).randbytes(MIN_PART), b"the last part"


def test_parts_join_in_order_of_number_under_the_first_description(bucket):
    upload = bucket.begin("k", ContentType="text/csv", Metadata={"a": "b"}, Tagging="t=1")
    last, _, first = upload.part(10_000, LAST), upload.part(5, b"left out"), upload.part(3, FIRST)
    assert bucket.keys() == []
    done = upload.complete([first, last], MpuObjectSize=MIN_PART + len(LAST))
    assert (done["Bucket"], done["Key"], done["ETag"]) == (bucket.name, "k", etag(FIRST, LAST, multipart=True))
    reply = bucket.get_object(Key="k")
    assert reply["Body"].read() == FIRST + LAST
    assert (reply["ContentType"], reply["Metadata"], reply["TagCount"]) == ("text/csv", {"a": "b"}, 1)
    assert bucket.get("k", Range=f"bytes={MIN_PART - 2}-{MIN_PART + 1}") == FIRST[-2:] + LAST[:2]
    assert "Uploads" not in bucket.list_multipart_uploads()


@pytest.mark.parametrize("body", [b"", LAST])
def test_a_single_part_may_be_small_and_replaces_the_object(bucket, body):
    bucket.put("k")
    upload = bucket.begin("k")
    part = upload.part(1, body)
    assert bucket.get("k") == b"content"
    assert upload.complete([part | {"ETag": part["ETag"].strip('"')}])["ETag"] == etag(body, multipart=True)
    assert bucket.get("k") == body


def test_the_transfer_manager_uploads_copies_and_downloads_in_parallel_parts(bucket):
    body, received = FIRST * 5, io.BytesIO()
    bucket.upload_fileobj(Fileobj=io.BytesIO(body), Key="k")
    bucket.copy(CopySource=bucket.source("k"), Key="copy")
    bucket.download_fileobj(Key="copy", Fileobj=received)
    assert received.getvalue() == body
    assert bucket.head_object(Key="k")["ETag"] == bucket.head_object(Key="copy")["ETag"]
    assert bucket.head_object(Key="copy", ChecksumMode="ENABLED")["ChecksumType"] == "FULL_OBJECT"


def test_a_bad_completion_is_refused_and_can_be_mended(bucket):
    upload = bucket.begin("k")
    stale, second = upload.part(1, b"small"), upload.part(2, LAST)
    assert refusal(upload.complete, [stale, second]) == (400, "EntityTooSmall")
    first = upload.part(1, FIRST)
    for parts, code in [
        ([], "MalformedXML"),
        ([{"PartNumber": 1}], "MalformedXML"),
        ([stale, second], "InvalidPart"),
        ([first, second | {"PartNumber": 3}], "InvalidPart"),
        ([second, first], "InvalidPartOrder"),
        ([first, first], "InvalidPartOrder"),
    ]:
        assert refusal(upload.complete, parts) == (400, code), parts
    assert refusal(upload.call, "complete_multipart_upload") == (400, "MalformedXML")
    assert refusal(upload.complete, [first, second], MpuObjectSize=1) == (400, "InvalidRequest")
    upload.complete([first, second])
    assert bucket.get("k") == FIRST + LAST


def test_a_repeated_completion_gives_the_first_answer(bucket):
    upload = bucket.begin("k")
    parts = [upload.part(1, LAST)]
    assert upload.complete(parts)["ETag"] == upload.complete(parts)["ETag"]
    assert refusal(upload.part, 2, LAST) == refusal(upload.call, "list_parts") == (404, "NoSuchUpload")


def test_completion_can_be_conditional(bucket):
    tag = bucket.put("k")["ETag"]
    upload = bucket.begin("k")
    parts = [upload.part(1, LAST)]
    assert refusal(upload.complete, parts, IfNoneMatch="*") == (412, "PreconditionFailed")
    assert refusal(upload.complete, parts, IfMatch='"other"') == (412, "PreconditionFailed")
    upload.complete(parts, IfMatch=tag)
    assert bucket.get("k") == LAST


def test_an_aborted_or_unknown_upload_is_404(bucket):
    upload, elsewhere = bucket.begin("k"), bucket.begin("other")
    parts = [upload.part(1, LAST)]
    assert status(upload.call("abort_multipart_upload")) == 204
    for gone in upload, Upload(bucket, "k", "made-up"), Upload(bucket, "k", elsewhere.id):
        assert refusal(gone.part, 1, LAST) == refusal(gone.complete, parts) == (404, "NoSuchUpload")
        assert refusal(gone.call, "list_parts") == refusal(gone.call, "abort_multipart_upload") == (404, "NoSuchUpload")


def test_a_part_needs_a_number_in_range_and_its_checksums(bucket):
    upload = bucket.begin("k")
    for number in [0, -1, 10_001, "one"]:
        assert refusal(upload.part, number, LAST) == (400, "InvalidArgument")
    for wrong in [{"ContentMD5": checksum("MD5", b"")}, {"ChecksumCRC64NVME": checksum("CRC64NVME", b"")}]:
        assert refusal(upload.call, "upload_part", PartNumber=1, Body=LAST, **wrong) == (400, "BadDigest")
    assert "Parts" not in upload.call("list_parts")


def test_parts_are_listed_in_pages(bucket):
    upload = bucket.begin("k")
    for number in [300, 2, 11]:
        upload.part(number, b"x" * number)
    page = upload.call("list_parts", MaxParts=2)
    assert [(part["PartNumber"], part["Size"], part["ETag"]) for part in page["Parts"]] == [
        (number, number, etag(b"x" * number)) for number in [2, 11]
    ]
    assert (page["IsTruncated"], page["NextPartNumberMarker"], page["Initiator"]["ID"]) == (True, 11, "root")
    page = upload.call("list_parts", MaxParts=1, PartNumberMarker=11)
    assert ([part["PartNumber"] for part in page["Parts"]], page["IsTruncated"]) == ([300], False)


@pytest.mark.parametrize("size", [1, 2, 1000])
def test_uploads_are_listed_by_key_and_then_by_age(bucket, size):
    uploads = [(key, bucket.begin(key).id) for key in ["c", "a", "b/2", "a", "b/1", "a"]]

    def listed(**query):
        pages = bucket.client.get_paginator("list_multipart_uploads").paginate(
            Bucket=bucket.name, PaginationConfig={"PageSize": size}, **query
        )
        whole = pages.build_full_result()
        found = [(entry["Key"], entry["UploadId"]) for entry in whole.get("Uploads", [])]
        return found, [entry["Prefix"] for entry in whole.get("CommonPrefixes", [])]

    ordered = sorted(uploads, key=lambda upload: upload[0])
    assert listed() == (ordered, [])
    assert listed(Prefix="b/") == listed(Prefix="b/", KeyMarker="a") == (ordered[3:5], [])
    assert listed(Delimiter="/") == ([*ordered[:3], ordered[5]], ["b/"])


def test_parts_are_copied_by_range(bucket):
    bucket.put("from", FIRST + LAST)
    upload = bucket.begin("k", ChecksumAlgorithm="SHA256")

    def copy(number, **options):
        result = upload.call("upload_part_copy", PartNumber=number, CopySource=bucket.source("from"), **options)
        return {"PartNumber": number} | {name: result["CopyPartResult"][name] for name in ["ETag", "ChecksumSHA256"]}

    for malformed in ["0-2", "bytes=0", "bytes=2-", "bytes=-2", "bytes=2-1", "bytes=0-1,3-4"]:
        assert refusal(copy, 1, CopySourceRange=malformed) == (400, "InvalidArgument")
    assert refusal(copy, 1, CopySourceRange=f"bytes=0-{MIN_PART + len(LAST)}") == (416, "InvalidRange")
    assert refusal(copy, 1, CopySourceIfMatch='"other"') == (412, "PreconditionFailed")
    parts = [copy(1), copy(2, CopySourceRange="bytes=1-3")]
    assert parts[1]["ChecksumSHA256"] == checksum("SHA256", FIRST[1:4])
    upload.complete(parts)
    assert bucket.get("k") == FIRST + LAST + FIRST[1:4]


def test_a_part_is_read_by_its_number(bucket):
    upload = bucket.begin("k", ChecksumAlgorithm="SHA1")
    upload.complete([upload.part(1, FIRST, "SHA1"), upload.part(2, LAST, "SHA1")])
    size = MIN_PART + len(LAST)
    reply = bucket.get_object(Key="k", PartNumber=2)
    assert (status(reply), reply["PartsCount"], reply["ContentRange"]) == (
        206,
        2,
        f"bytes {MIN_PART}-{size - 1}/{size}",
    )
    assert (reply["Body"].read(), reply["ChecksumSHA1"]) == (LAST, checksum("SHA1", LAST))
    assert bucket.head_object(Key="k", PartNumber=1)["ContentLength"] == MIN_PART
    assert refusal(bucket.get, "k", PartNumber=3) == (416, "InvalidPartNumber")
    assert refusal(bucket.get, "k", PartNumber=1, Range="bytes=0-1") == (400, "InvalidRequest")
    bucket.put("plain")
    assert bucket.get("plain", PartNumber=1) == b"content"
    assert refusal(bucket.get, "plain", PartNumber=2) == (416, "InvalidPartNumber")


def test_attributes_list_the_parts_in_pages(bucket):
    upload = bucket.begin("k", ChecksumAlgorithm="SHA256")
    whole = upload.complete([upload.part(1, FIRST, "SHA256"), upload.part(2, LAST, "SHA256")])["ChecksumSHA256"]
    reply = bucket.get_object_attributes(Key="k", ObjectAttributes=["ObjectParts", "Checksum"], MaxParts=1)
    assert reply["Checksum"] == {"ChecksumSHA256": whole.removesuffix("-2"), "ChecksumType": "COMPOSITE"}
    assert reply["ObjectParts"] == {
        "TotalPartsCount": 2,
        "PartNumberMarker": 0,
        "NextPartNumberMarker": 1,
        "MaxParts": 1,
        "IsTruncated": True,
        "Parts": [{"PartNumber": 1, "Size": MIN_PART, "ChecksumSHA256": checksum("SHA256", FIRST)}],
    }
    rest = bucket.get_object_attributes(Key="k", ObjectAttributes=["ObjectParts"], PartNumberMarker=1)["ObjectParts"]
    assert ([part["PartNumber"] for part in rest["Parts"]], rest["IsTruncated"]) == ([2], False)


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [(name, "COMPOSITE") for name in ["CRC32", "CRC32C", "SHA1", "SHA256"]]
    + [(name, "FULL_OBJECT") for name in ["CRC32", "CRC32C", "CRC64NVME"]],
)
def test_an_upload_has_a_composite_or_a_full_checksum(bucket, algorithm, kind):
    field, upload = f"Checksum{algorithm}", bucket.begin("k", ChecksumAlgorithm=algorithm, ChecksumType=kind)
    parts = [upload.part(1, FIRST, algorithm), upload.part(2, LAST, algorithm)]
    listed = upload.call("list_parts")
    assert (listed["ChecksumAlgorithm"], listed["ChecksumType"]) == (algorithm, kind)
    assert [part[field] for part in listed["Parts"]] == [part[field] for part in parts]

    if kind == "COMPOSITE":
        whole = checksum(algorithm, b"".join(base64.b64decode(part[field]) for part in parts)) + "-2"
    else:
        whole = checksum(algorithm, FIRST + LAST)
    wrong, other_kind = checksum(algorithm, b""), {"COMPOSITE": "FULL_OBJECT", "FULL_OBJECT": "COMPOSITE"}[kind]
    assert refusal(upload.complete, parts, **{field: wrong}) == (400, "BadDigest")
    assert refusal(upload.complete, parts, ChecksumType=other_kind) == (400, "BadDigest")
    assert refusal(upload.complete, [parts[0], parts[1] | {field: wrong}]) == (400, "InvalidPart")
    first, repeated = (upload.complete(parts, ChecksumType=kind, **{field: whole}) for _ in range(2))
    for reply in first, repeated, bucket.head_object(Key="k", ChecksumMode="ENABLED"):
        assert (reply[field], reply["ChecksumType"]) == (whole, kind)


def test_a_declared_algorithm_binds_the_parts(bucket):
    upload = bucket.begin("k", ChecksumAlgorithm="SHA256")
    assert refusal(upload.part, 1, LAST, "SHA1") == (400, "InvalidRequest")
    part = upload.part(1, LAST, "SHA256")
    assert refusal(upload.complete, [{"PartNumber": 1, "ETag": part["ETag"]}]) == (400, "InvalidRequest")


def test_impossible_kinds_of_checksum_are_refused(bucket):
    for options in [
        {"ChecksumAlgorithm": "SHA256", "ChecksumType": "FULL_OBJECT"},
        {"ChecksumAlgorithm": "CRC64NVME", "ChecksumType": "COMPOSITE"},
        {"ChecksumAlgorithm": "ADLER32"},
        {"ChecksumType": "COMPOSITE"},
    ]:
        assert refusal(bucket.begin, "k", **options) == (400, "InvalidRequest")
