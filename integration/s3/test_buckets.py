"""Buckets, tags, and the operations that are refused, against the AWS API reference."""

from dataclasses import replace

import pytest

from harness.bucket import Bucket, refusal, status


def tag_set(*pairs):
    return {"TagSet": [{"Key": key, "Value": value} for key, value in pairs]}


def named(bucket, name):
    return Bucket(replace(bucket.key, bucket=name))


def test_a_bucket_is_deleted_only_when_empty_and_comes_back_empty(bucket):
    assert refusal(bucket.create_bucket) == (409, "BucketAlreadyOwnedByYou")
    bucket.put("k")
    bucket.put_bucket_tagging(Tagging=tag_set(("a", "b")))
    assert refusal(bucket.delete_bucket) == (409, "BucketNotEmpty")
    bucket.delete_object(Key="k")
    bucket.begin("unfinished")
    assert status(bucket.delete_bucket()) == 204
    bucket.create_bucket(CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}, ACL="private")
    assert bucket.get_bucket_location()["LocationConstraint"] == bucket.head_bucket()["BucketRegion"] == "eu-west-1"
    assert bucket.keys() == []
    assert "Uploads" not in bucket.list_multipart_uploads()
    assert refusal(bucket.get_bucket_tagging) == (404, "NoSuchTagSet")


def test_every_operation_names_a_missing_bucket(bucket):
    absent = named(bucket, "no-such-bucket")
    for operation in ["delete_bucket", "list_objects", "list_objects_v2", "list_multipart_uploads", "get_bucket_acl"]:
        assert refusal(getattr(absent, operation)) == (404, "NoSuchBucket"), operation
    for operation in ["get_object", "put_object", "delete_object", "create_multipart_upload", "get_object_tagging"]:
        assert refusal(getattr(absent, operation), Key="k") == (404, "NoSuchBucket"), operation
    assert refusal(absent.delete_objects, Delete={"Objects": [{"Key": "k"}]}) == (404, "NoSuchBucket")
    assert refusal(absent.head_bucket) == (404, "404")


def test_bucket_names_follow_the_rules_of_aws(bucket):
    for name in ["ab", "a" * 64, "Upper", "under_score", "-lead", "trail-", "two..dots", "a.-b", "a-.b", "10.0.0.1"]:
        assert named(bucket, name).request("PUT").outcome == (400, "InvalidBucketName"), name
    for name in ["1st", "z" * 63, "with.dots", "two--hyphens"]:
        assert named(bucket, name).request("PUT").headers["Location"] == f"/{name}"


def test_buckets_are_listed_by_prefix_and_in_pages(bucket):
    names = [bucket.name, f"{bucket.name}-a", f"{bucket.name}-b"]
    for name in names[:0:-1]:
        named(bucket, name).create_bucket()
    pages = bucket.client.get_paginator("list_buckets").paginate(Prefix=bucket.name, PaginationConfig={"PageSize": 2})
    assert [[entry["Name"] for entry in page["Buckets"]] for page in pages] == [names[:2], names[2:]]
    assert {"lake", *names} <= {entry["Name"] for entry in bucket.client.list_buckets()["Buckets"]}
    assert refusal(bucket.client.list_buckets, MaxBuckets=0) == (400, "InvalidArgument")


def test_a_bucket_is_private_and_unversioned(bucket):
    bucket.put("k")
    assert bucket.head_bucket()["BucketRegion"] == "us-east-1"
    assert bucket.get_bucket_location()["LocationConstraint"] is None
    assert "Status" not in bucket.get_bucket_versioning()
    assert refusal(bucket.get_object_lock_configuration) == (404, "ObjectLockConfigurationNotFoundError")
    for acl in bucket.get_bucket_acl(), bucket.get_object_acl(Key="k"):
        assert acl["Grants"] == [{"Grantee": acl["Owner"] | {"Type": "CanonicalUser"}, "Permission": "FULL_CONTROL"}]


def test_object_tags_change_without_touching_the_object(bucket):
    bucket.put("k", Tagging="b=x%20y&a")
    before = bucket.list_objects_v2()["Contents"]
    assert bucket.get_object_tagging(Key="k")["TagSet"] == tag_set(("a", ""), ("b", "x y"))["TagSet"]
    most = tag_set(*((f"{number}{'é' * 127}", "é" * 256) for number in range(10)))
    bucket.put_object_tagging(Key="k", Tagging=most)
    assert bucket.get_object_tagging(Key="k")["TagSet"] == most["TagSet"]
    assert bucket.request("HEAD", "/k").headers["x-amz-tagging-count"] == "10"
    assert status(bucket.delete_object_tagging(Key="k")) == 204
    assert bucket.get_object_tagging(Key="k")["TagSet"] == []
    assert bucket.list_objects_v2()["Contents"] == before
    assert refusal(bucket.put_object_tagging, Key="absent", Tagging=most) == (404, "NoSuchKey")


def test_invalid_tags_are_refused(bucket):
    bucket.put("k")
    too_many = [(str(number), "") for number in range(11)]
    for pairs in [too_many, [("k" * 129, "")], [("", "v")], [("k", "v" * 257)], [("k", "")] * 2, [("aws:k", "")]]:
        assert refusal(bucket.put_object_tagging, Key="k", Tagging=tag_set(*pairs)) == (400, "InvalidTag")
        assert refusal(bucket.put, "k", Tagging="&".join(map("=".join, pairs))) == (400, "InvalidTag")
    assert bucket.get_object_tagging(Key="k")["TagSet"] == []


def test_a_bucket_takes_fifty_tags(bucket):
    pairs = [(f"{number:02}{'k' * 126}", "v" * 256) for number in range(51)]
    assert refusal(bucket.put_bucket_tagging, Tagging=tag_set(*pairs)) == (400, "InvalidTag")
    bucket.put_bucket_tagging(Tagging=tag_set(*pairs[:50]))
    assert bucket.get_bucket_tagging()["TagSet"] == tag_set(*pairs[:50])["TagSet"]
    assert status(bucket.delete_bucket_tagging()) == 204
    assert refusal(bucket.get_bucket_tagging) == (404, "NoSuchTagSet")


@pytest.mark.parametrize("target", ["", "/k"])
def test_every_other_sub_resource_in_the_sdk_is_501_and_changes_nothing(bucket, target):
    supported = {"tagging", "uploads", "delete", "restore"}
    readable = {"acl", "attributes", "list-type=2", "location", "object-lock", "versioning", "versions"}
    if target:
        bucket.put("k")
    model = bucket.client.meta.service_model
    asked = 0
    for name in model.operation_names:
        http = model.operation_model(name).http
        path, _, query = http["requestUri"].partition("?")
        served = query in supported or (http["method"] == "GET" and query in readable)
        if query and ("Key" in path) == bool(target) and not served:
            assert bucket.request(http["method"], f"{target}?{query}").outcome == (501, "NotImplemented"), name
            asked += 1
    assert asked > 10
    assert bucket.keys() == (["k"] if target else [])
    assert not target or bucket.get("k") == b"content"
