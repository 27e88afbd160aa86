"""CopyObject, DeleteObject and DeleteObjects, against the AWS API reference."""

from datetime import timedelta

from harness.bucket import AWKWARD_KEYS, MIN_PART, Bucket, checksum, etag, refusal, status


def described(bucket, key):
    head = bucket.head_object(Key=key)
    return head["ContentType"], head["Metadata"], bucket.get_object_tagging(Key=key)["TagSet"]


def test_directives_choose_between_the_source_and_the_request(bucket):
    bucket.put("from", ContentType="text/old", Metadata={"old": "1"}, Tagging="old=1")
    new = {"CopySource": bucket.source("from"), "ContentType": "text/new", "Metadata": {"new": "2"}, "Tagging": "new=2"}
    old_tags, new_tags = [{"Key": "old", "Value": "1"}], [{"Key": "new", "Value": "2"}]
    assert bucket.copy_object(Key="to", **new)["CopyObjectResult"]["ETag"] == etag(b"content")
    assert described(bucket, "to") == ("text/old", {"old": "1"}, old_tags)
    bucket.copy_object(Key="to", MetadataDirective="REPLACE", **new)
    assert described(bucket, "to") == ("text/new", {"new": "2"}, old_tags)
    bucket.copy_object(Key="to", TaggingDirective="REPLACE", **new)
    assert described(bucket, "to") == ("text/old", {"old": "1"}, new_tags)
    assert refusal(bucket.copy_object, Key="to", MetadataDirective="MERGE", **new) == (400, "InvalidArgument")


def test_a_copy_onto_itself_must_change_something(bucket):
    bucket.put("k")
    assert refusal(bucket.copy_object, Key="k", CopySource=bucket.source("k")) == (400, "InvalidRequest")
    bucket.copy_object(Key="k", CopySource=bucket.source("k"), MetadataDirective="REPLACE", Metadata={"a": "b"})
    assert (bucket.get("k"), bucket.head_object(Key="k")["Metadata"]) == (b"content", {"a": "b"})


def test_a_copy_between_buckets_outlives_its_source(bucket, shared_gateway):
    lake, other = Bucket(shared_gateway.root), Bucket.create(shared_gateway.root)
    other.put("k")
    other.put("empty", b"")
    bucket.copy_object(Key="k", CopySource=other.source("k") | {"VersionId": "null"})
    bucket.copy_object(Key="empty", CopySource=f"/{other.name}/empty")
    lake.copy_object(Key="sandbox/copied", CopySource=other.source("k"))
    other.delete_objects(Delete={"Objects": [{"Key": "k"}, {"Key": "empty"}]})
    other.delete_bucket()
    shared_gateway.settle()
    assert (bucket.get("k"), bucket.get("empty"), lake.get("sandbox/copied")) == (b"content", b"", b"content")


def test_a_bad_source_is_named(bucket):
    assert refusal(bucket.copy_object, Key="to", CopySource=bucket.source("absent")) == (404, "NoSuchKey")
    assert refusal(bucket.copy_object, Key="to", CopySource="no-such-bucket/k") == (404, "NoSuchBucket")
    for source in ["", "no-key", f"{bucket.name}/", f"{bucket.name}/k?versionId=7"]:
        assert bucket.request("PUT", "/to", {"x-amz-copy-source": source}).outcome == (400, "InvalidArgument")
    assert bucket.keys() == []


def test_conditions_on_the_source_and_on_the_target(bucket):
    tag = bucket.put("from")["ETag"]
    now = bucket.head_object(Key="from")["LastModified"]
    before = now - timedelta(days=1)

    def copy(**conditions):
        bucket.copy_object(Key="to", CopySource=bucket.source("from"), **conditions)

    for failing in [
        {"CopySourceIfMatch": '"other"'},
        {"CopySourceIfNoneMatch": tag},
        {"CopySourceIfModifiedSince": now},
        {"CopySourceIfUnmodifiedSince": before},
        {"CopySourceIfNoneMatch": tag, "CopySourceIfModifiedSince": before},
    ]:
        assert refusal(copy, **failing) == (412, "PreconditionFailed"), failing
    copy(CopySourceIfMatch=tag, CopySourceIfUnmodifiedSince=before, IfNoneMatch="*")
    assert refusal(copy, IfNoneMatch="*") == (412, "PreconditionFailed")
    assert refusal(copy, IfMatch='"other"') == (412, "PreconditionFailed")
    copy(CopySourceIfNoneMatch="other", IfMatch=tag)


def test_a_copy_keeps_the_checksum_or_takes_another(bucket):
    bucket.put("from")
    kept = bucket.copy_object(Key="to", CopySource=bucket.source("from"))["CopyObjectResult"]
    assert kept["ChecksumCRC32"] == checksum("CRC32", b"content")
    for key in "to", "from":
        bucket.copy_object(Key=key, CopySource=bucket.source("from"), ChecksumAlgorithm="SHA1")
        assert bucket.head_object(Key=key, ChecksumMode="ENABLED")["ChecksumSHA1"] == checksum("SHA1", b"content")


def test_a_copy_of_a_multipart_object_has_the_same_bytes(bucket):
    upload = bucket.begin("from")
    upload.complete([upload.part(1, b"a" * MIN_PART), upload.part(2, b"b")])
    copied = bucket.copy_object(Key="to", CopySource=bucket.source("from"))["CopyObjectResult"]
    assert bucket.head_object(Key="to")["ETag"] == copied["ETag"]
    assert bucket.get("to") == b"a" * MIN_PART + b"b"


def test_deleting_what_is_not_there_succeeds(bucket):
    assert status(bucket.delete_object(Key="absent")) == 204
    assert bucket.delete_objects(Delete={"Objects": [{"Key": "absent"}]})["Deleted"] == [{"Key": "absent"}]


def test_conditional_deletes(bucket):
    tag = bucket.put("k")["ETag"]
    time = bucket.head_object(Key="k")["LastModified"]
    for failing in [{"IfMatch": '"other"'}, {"IfMatchSize": 8}, {"IfMatchLastModifiedTime": time - timedelta(days=1)}]:
        assert refusal(bucket.delete_object, Key="k", **failing) == (412, "PreconditionFailed")
    bucket.delete_object(Key="k", IfMatch=tag, IfMatchSize=7, IfMatchLastModifiedTime=time)
    assert bucket.keys() == []


def test_each_entry_of_a_bulk_delete_has_its_own_outcome(bucket):
    bucket.fill("a", "b", "c", "d", "e")
    time = bucket.head_object(Key="a")["LastModified"]
    entries = [
        {"Key": "k" * 1025},
        {"Key": "a", "ETag": etag(b"content"), "Size": 7, "LastModifiedTime": time},
        {"Key": "b", "ETag": '"other"'},
        {"Key": "c", "VersionId": "7"},
        {"Key": "d", "VersionId": "null"},
        {"Key": "d"},
        {"Key": "e", "LastModifiedTime": time - timedelta(days=1)},
    ]
    reply = bucket.delete_objects(Delete={"Objects": entries})
    assert reply["Deleted"] == [{"Key": "a"}, {"Key": "d", "VersionId": "null"}, {"Key": "d"}]
    codes = [error["Code"] for error in reply["Errors"]]
    assert codes == ["KeyTooLongError", "PreconditionFailed", "InvalidArgument", "PreconditionFailed"]
    quiet = bucket.delete_objects(Delete={"Objects": entries, "Quiet": True})
    assert ("Deleted" in quiet, quiet["Errors"]) == (False, reply["Errors"])
    assert bucket.keys() == ["b", "c", "e"]


def test_a_bulk_delete_takes_awkward_keys(bucket):
    # XML 1.0 has no way to write the other control characters.
    keys = [key for key in AWKWARD_KEYS if "\x01" not in key]
    bucket.fill(*keys)
    deleted = bucket.delete_objects(Delete={"Objects": [{"Key": key} for key in keys]})["Deleted"]
    assert [entry["Key"] for entry in deleted] == keys
    assert bucket.keys() == []


def test_a_bulk_delete_takes_up_to_a_thousand_keys(bucket):
    entries = [{"Key": str(number)} for number in range(1001)]
    assert len(bucket.delete_objects(Delete={"Objects": entries[:1000]})["Deleted"]) == 1000
    assert refusal(bucket.delete_objects, Delete={"Objects": entries}) == (400, "MalformedXML")
    assert refusal(bucket.delete_objects, Delete={"Objects": []}) == (400, "MalformedXML")


def test_a_bulk_delete_needs_a_checksum_that_holds(bucket):
    bucket.put("k")
    body = b"<Delete><Object><Key>k</Key></Object></Delete>"
    for headers, code in [
        ({}, "InvalidRequest"),
        ({"Content-MD5": checksum("MD5", b"")}, "BadDigest"),
        ({"x-amz-checksum-crc32": checksum("CRC32", b"")}, "BadDigest"),
    ]:
        assert bucket.request("POST", "?delete", headers, body).outcome == (400, code)
    assert bucket.keys() == ["k"]
