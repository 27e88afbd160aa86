"""Sends the same seeded, random requests to the gateway and to MinIO, and compares every answer.

Where MinIO departs from the AWS reference, `docs/s3.md` says how, and the requests or the comparison here leave
that one thing out. The other tests in this folder pin the gateway's side of each such difference.
"""

import random
from collections import Counter

import pytest
from botocore.exceptions import ClientError

from harness.bucket import MIN_PART, Bucket, checksum, etag, status

STEPS = 400
FOLDERS = ["", "", "a/", "a/b/", "a b/", "é+/", "%2F/", "a-/"]
# No name is also a folder, and none is empty, `.` or `..`: MinIO keeps keys as paths on its disk.
NAMES = ["x", "X", "x y", "x+y", "x%20y", "100%", "?q=1&r#s", "<&>'\"", "日本語", "😀", "~*", "x.y", "t\tt", "n" * 200]
COMPARED = {
    *["ETag", "ContentLength", "ContentRange", "ContentType", "CacheControl", "ContentDisposition", "Metadata"],
    *["TagSet", "Key", "Size", "Contents", "CommonPrefixes", "IsTruncated", "KeyCount", "Versions", "VersionId"],
    *["IsLatest", "Deleted", "Errors", "Code", "CopyObjectResult", "CopyPartResult", "Parts", "PartNumber", "Body"],
}


def comparable(value, name=None):
    """An answer without what must differ, such as times, ids and owners."""
    if name == "Body":
        return etag(value.read())
    if name == "Metadata":
        return {key.lower(): text for key, text in value.items()}
    if name == "CommonPrefixes":
        return [entry["Prefix"] for entry in value]
    if name in ("TagSet", "Deleted"):
        return sorted(tuple(sorted(entry.items())) for entry in value)
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: comparable(item, key) for key, item in value.items() if key in COMPARED}
    return value


def answer(action, bucket):
    try:
        return comparable(action(bucket))
    except ClientError as error:
        return status(error.response), error.response["Error"]["Code"]


class Script:
    """Each step draws its arguments once, and returns a function that sends them to either bucket."""

    def __init__(self, seed, peer):
        self.peer = peer
        self.random = random.Random(seed)
        self.keys = [self.random.choice(FOLDERS) + self.random.choice(NAMES) for _ in range(24)]
        self.bodies = [self.random.randbytes(size) for size in [1, 2, 100, 70_000]]

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, **options):
        """Each option with one of its values, a third of the time."""
        return {name: self.pick(*values) for name, values in options.items() if self.random.random() < 1 / 3}

    def key(self):
        return self.pick(*self.keys)

    def etags(self):
        return [etag(body) for body in self.bodies]

    def description(self):
        return self.some(
            ContentType=["text/csv", "application/x-odd; a=b"],
            CacheControl=["no-cache"],
            ContentDisposition=['attachment; filename="a b"'],
            Metadata=[{"a": "1"}, {"long-name": "x y", "b": "%20"}],
            Tagging=["a=1", "b=x%20y&c="],
        )

    def put(self):
        key, body = self.key(), self.pick(b"", *self.bodies)
        options = self.description() | self.some(ContentMD5=[checksum("MD5", body)] * 3 + [checksum("MD5", b"?")])
        if "ContentMD5" not in options:
            options |= self.some(IfNoneMatch=["*"])
        return lambda bucket: bucket.put(key, body, **options)

    def read(self):
        operation, key = self.pick("get_object", "head_object"), self.key()
        ranges = [f"bytes={text}" for text in ["0-0", "1-", "50-99", "99-70000", "70000-"]]
        options = self.pick(
            self.some(Range=ranges), self.some(IfMatch=self.etags()), self.some(IfNoneMatch=self.etags())
        )
        return lambda bucket: getattr(bucket, operation)(Key=key, **options)

    def copy(self):
        source, key = self.key(), self.key()
        options = self.some(CopySourceIfMatch=self.etags())
        if self.pick(True, False):
            options |= {"MetadataDirective": "REPLACE", "TaggingDirective": "REPLACE", "ContentType": "text/new"}
            options |= self.description()
        return lambda bucket: bucket.copy_object(Key=key, CopySource=bucket.source(source), **options)

    def delete(self):
        key = self.key()
        return lambda bucket: bucket.delete_object(Key=key)

    def delete_many(self):
        request = {"Objects": [{"Key": key} for key in {self.key(): None for _ in range(3)}]} | self.some(Quiet=[True])
        return lambda bucket: bucket.delete_objects(Delete=request)

    def tag(self):
        key, tags = self.key(), [{"Key": name, "Value": self.pick("", "v w")} for name in self.pick("a", "bc")]
        return self.pick(
            lambda bucket: bucket.put_object_tagging(Key=key, Tagging={"TagSet": tags}),
            lambda bucket: bucket.delete_object_tagging(Key=key),
            lambda bucket: bucket.get_object_tagging(Key=key),
        )

    def listing(self):
        operation, marker = self.pick(
            ("list_objects", "Marker"), ("list_objects_v2", "StartAfter"), ("list_object_versions", "KeyMarker")
        )
        key = self.key()
        options = self.some(Prefix=[key[: self.random.randrange(len(key))]], Delimiter=["/", "/", " ", "x"])
        if options.get("Delimiter", "/") == "/":
            options |= self.some(**{marker: [key]})
        size = self.pick(1, 3, 1000)

        def run(bucket):
            # The gateway's pages must add up to MinIO's single one, since MinIO loses or repeats entries between pages.
            paging = {"PageSize": 1000 if bucket is self.peer else size}
            pages = bucket.client.get_paginator(operation).paginate(
                Bucket=bucket.name, PaginationConfig=paging, **options
            )
            return pages.build_full_result()

        return run

    def multipart(self):
        key, description = self.key(), self.description()
        bodies = self.pick([self.bodies[2]], self.bodies[:2], [b"m" * MIN_PART, self.bodies[3]])
        ending = self.pick("complete", "complete", "reversed", "wrong etag", "abort")

        def run(bucket):
            upload = bucket.begin(key, **description)
            parts = [upload.part(2 * index + 1, body) for index, body in enumerate(bodies)]
            listed = upload.call("list_parts")
            if ending == "abort":
                upload.call("abort_multipart_upload")
            chosen = {"reversed": parts[::-1], "wrong etag": [parts[0] | {"ETag": etag(b"?")}]}.get(ending, parts)
            return [listed, answer(lambda _: upload.complete(chosen), bucket)]

        return run

    def step(self):
        kinds = [self.put, self.read, self.listing, self.copy, self.tag, self.delete, self.delete_many, self.multipart]
        return self.random.choices(kinds, [10, 10, 6, 4, 4, 2, 1, 2])[0]()


@pytest.mark.parametrize("seed", range(4))
def test_the_gateway_and_minio_agree(bucket, minio, seed):
    peer = Bucket.create(minio.root)
    script, outcomes = Script(seed, peer), Counter()
    for number in range(STEPS):
        action = script.step()
        ours, theirs = answer(action, bucket), answer(action, peer)
        arguments = [cell.cell_contents for cell in action.__closure__]
        assert ours == theirs, f"step {number}: {action.__qualname__} with {arguments!r:.1000}"
        outcomes[ours[0] if isinstance(ours, tuple) else 200] += 1
    assert bucket.keys() == peer.keys() != []
    assert outcomes.keys() >= {200, 400, 404, 412}
    assert outcomes[200] > STEPS / 2
