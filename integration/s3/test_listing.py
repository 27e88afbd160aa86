"""ListObjects, ListObjectsV2 and ListObjectVersions, against the AWS API reference."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.bucket import AWKWARD_KEYS, etag, refusal

LISTINGS = ["list_objects", "list_objects_v2", "list_object_versions"]


def names(page):
    """The keys and the common prefixes of a page."""
    entries = page.get("Contents", page.get("Versions", []))
    return [entry["Key"] for entry in entries], [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]


def expected(keys, prefix, delimiter):
    """Keys and common prefixes together, in byte order."""
    found = set()
    for key in keys:
        if key.startswith(prefix):
            head, separator, _ = key[len(prefix) :].partition(delimiter or "\0")
            found.add((prefix + head + separator, bool(separator)))
    return sorted(found, key=lambda item: item[0].encode())


@pytest.mark.parametrize("operation", LISTINGS)
def test_pages_of_any_size_hold_each_key_and_prefix_once_in_byte_order(bucket, operation):
    bucket.fill(*AWKWARD_KEYS)
    queries = [("", delimiter) for delimiter in ["", "/", "a", " ", "%", "+", ".", "//", "\n", "é", "absent"]]
    queries += [(prefix, "/") for prefix in ["a", "a/", "/", "a ", "a+", "%", "é", "\x01", "absent"]] + [("a/", "/b")]
    for prefix, delimiter in queries:
        wanted = expected(AWKWARD_KEYS, prefix, delimiter)
        for size in [1000, 7] + [1] * (delimiter == "/"):
            pages = bucket.client.get_paginator(operation).paginate(
                Bucket=bucket.name, Prefix=prefix, Delimiter=delimiter, PaginationConfig={"PageSize": size}
            )
            slices = [wanted[start : start + size] for start in range(0, max(len(wanted), 1), size)]
            assert [names(page) for page in pages] == [
                ([name for name, common in part if not common], [name for name, common in part if common])
                for part in slices
            ], (prefix, delimiter, size)


@pytest.mark.parametrize("operation", LISTINGS)
def test_the_request_is_echoed(bucket, operation):
    listing = getattr(bucket, operation)
    page = listing()
    assert (page["Name"], page["Prefix"], page["MaxKeys"], page["IsTruncated"]) == (bucket.name, "", 1000, False)
    assert "Delimiter" not in listing(Delimiter="")
    page = listing(Prefix="a=b c\n", Delimiter="%", MaxKeys=5000)
    assert (page["Prefix"], page["Delimiter"], page["MaxKeys"]) == ("a=b c\n", "%", 5000)


@pytest.mark.parametrize("operation", LISTINGS)
def test_max_keys_starts_at_zero(bucket, operation):
    bucket.put("k")
    listing = getattr(bucket, operation)
    page = listing(MaxKeys=0)
    assert (names(page), page["IsTruncated"]) == (([], []), False)
    for bad in [{"MaxKeys": -1}, {"MaxKeys": "many"}, {"EncodingType": "base64"}]:
        assert refusal(listing, **bad) == (400, "InvalidArgument")


def test_a_page_holds_at_most_a_thousand_keys(bucket):
    keys = [f"{number:04}" for number in range(1001)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(bucket.put, keys))
    for operation in LISTINGS:
        page = getattr(bucket, operation)(MaxKeys=5000)
        assert (names(page), page["IsTruncated"]) == ((keys[:1000], []), True)


def test_markers_need_not_be_keys(bucket):
    bucket.fill("a", "b/1", "b/2", "c")
    for marker, rest in [
        ("\n", ["a", "b/1", "b/2", "c"]),
        ("a", ["b/1", "b/2", "c"]),
        ("b/10", ["b/2", "c"]),
        ("z", []),
    ]:
        first, second = bucket.list_objects(Marker=marker), bucket.list_objects_v2(StartAfter=marker)
        assert names(first) == names(second) == names(bucket.list_object_versions(KeyMarker=marker)) == (rest, [])
        assert first["Marker"] == second["StartAfter"] == marker
    assert names(bucket.list_objects(Marker="b/", Delimiter="/")) == (["c"], [])
    assert names(bucket.list_objects(Marker="a", Prefix="b/")) == (["b/1", "b/2"], [])


def test_next_marker_comes_only_with_a_delimiter(bucket):
    bucket.fill("a/1", "b")
    assert "NextMarker" not in bucket.list_objects(MaxKeys=1)
    assert bucket.list_objects(MaxKeys=1, Delimiter="/")["NextMarker"] == "a/"
    assert "NextMarker" not in bucket.list_objects(MaxKeys=2, Delimiter="/")


def test_a_token_overrides_start_after_and_keeps_its_view(bucket):
    bucket.fill("a", "b", "c", "d")
    token = bucket.list_objects_v2(StartAfter="a", MaxKeys=1)["NextContinuationToken"]
    bucket.delete_object(Key="c")
    bucket.put("e")
    page = bucket.list_objects_v2(StartAfter="a", ContinuationToken=token)
    assert (names(page), page["KeyCount"]) == ((["c", "d"], []), 2)
    assert (page["StartAfter"], page["ContinuationToken"]) == ("a", token)
    assert refusal(bucket.list_objects_v2, ContinuationToken="made up") == (400, "InvalidArgument")


def test_a_listing_goes_on_while_its_keys_are_deleted(bucket):
    bucket.fill(*map(str, range(9)))
    for page in bucket.client.get_paginator("list_object_versions").paginate(Bucket=bucket.name, MaxKeys=2):
        entries = [{"Key": entry["Key"], "VersionId": entry["VersionId"]} for entry in page["Versions"]]
        bucket.delete_objects(Delete={"Objects": entries, "Quiet": True})
    assert bucket.keys() == []


def test_keys_are_encoded_only_on_request(bucket):
    bucket.fill("a b+/1", "é<\r")
    plain = bucket.request("GET", "?delimiter=%2F").body
    assert "<Key>é&lt;&#13;</Key>".encode() in plain
    assert b"<Prefix>a b+/</Prefix>" in plain
    assert names(bucket.list_objects_v2(Delimiter="/", EncodingType="url")) == (["%C3%A9%3C%0D"], ["a%20b%2B/"])


def test_an_entry_agrees_with_head_and_names_its_owner_when_asked(bucket):
    bucket.put("k")
    modified = bucket.head_object(Key="k")["LastModified"]
    version = bucket.list_object_versions()["Versions"][0]
    assert (version["VersionId"], version["IsLatest"]) == ("null", True)
    for entry in version, bucket.list_objects()["Contents"][0], bucket.list_objects_v2(FetchOwner=True)["Contents"][0]:
        assert (entry["ETag"], entry["Size"], entry["StorageClass"]) == (etag(b"content"), 7, "STANDARD")
        assert entry["LastModified"].replace(microsecond=0) == modified
        assert entry["Owner"] == bucket.get_object_acl(Key="k")["Owner"] == {"ID": "root", "DisplayName": "root"}
    assert "Owner" not in bucket.list_objects_v2()["Contents"][0]
