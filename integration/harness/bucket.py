"""One bucket, seen through boto3 or through hand-made requests, for tests of the S3 protocol itself."""

import base64
import hashlib
import http.client
import re
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from harness.s3 import Key
from harness.tools import REGION

MIN_PART = 5 << 20
ALGORITHMS = ["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"]
AWKWARD_KEYS = [
    *["a", "a/b", "a/", "a//b", "/lead", "//", ".", "..", "../up", "a/./b", "a/../b", " ", " pad ", "a b", "a+b"],
    *["a%20b", "%", "%2F", "q?x=1&y#z", "file#123", "<&>\"'", "back\\slash", "tab\t", "line\n", "ret\r", "\x01\x7f"],
    *["*", "~", "é", "e\u0301", "日本語", "😀", "\uffe0", "A", "_lakegate/x", "_temporary/0/x", "n" * 300, "é" * 512],
]


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def outcome(self) -> tuple[int, str]:
        """The status and the error's code, if there is one."""
        code = re.search(rb"<Error><Code>(\w+)<", self.body)
        return self.status, code[1].decode() if code else ""


@cache
def _client(key: Key) -> Any:
    return key.client(retries={"total_max_attempts": 1}, parameter_validation=False, max_pool_connections=32)


class Bucket:
    """Every method of a boto3 client, with `Bucket` filled in. Nothing is retried, and nothing validated locally."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.name = key.bucket
        self.client = _client(replace(key, bucket=""))

    @classmethod
    def create(cls, root: Key) -> "Bucket":
        bucket = cls(replace(root, bucket=f"test-{secrets.token_hex(6)}"))
        bucket.create_bucket()
        return bucket

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return partial(getattr(self.client, operation), Bucket=self.name)

    def put(self, key: str, body: bytes = b"content", **options: Any) -> Any:
        return self.put_object(Key=key, Body=body, **options)

    def get(self, key: str, **options: Any) -> bytes:
        return self.get_object(Key=key, **options)["Body"].read()

    def fill(self, *keys: str) -> None:
        for key in keys:
            self.put(key)

    def keys(self) -> list[str]:
        return self.key.keys()

    def source(self, key: str) -> dict[str, str]:
        return {"Bucket": self.name, "Key": key}

    def begin(self, key: str, **options: Any) -> "Upload":
        return Upload(self, key, self.create_multipart_upload(Key=key, **options)["UploadId"])

    def request(
        self, method: str, path: str = "", headers: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Reply:
        """Sends exactly these headers, signed. `path` follows the bucket's name, and is already encoded."""
        signed = AWSRequest(method, f"{self.key.endpoint}/{self.name}{path}", dict(headers or {}), body)
        S3SigV4Auth(Credentials(self.key.access_key, self.key.secret_key), "s3", REGION).add_auth(signed)
        return self.fetch(method, signed.url, dict(signed.headers), body)

    def fetch(self, method: str, url: str, headers: Mapping[str, str] | None = None, body: bytes = b"") -> Reply:
        """Sends a request as it is."""
        connection = http.client.HTTPConnection(self.key.address, timeout=120)
        try:
            encoded = {name: value.encode() for name, value in (headers or {}).items()}
            connection.request(method, url.removeprefix(self.key.endpoint), body, encoded)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()


@dataclass(frozen=True)
class Upload:
    bucket: Bucket
    key: str
    id: str

    def call(self, operation: str, **options: Any) -> Any:
        return getattr(self.bucket, operation)(Key=self.key, UploadId=self.id, **options)

    def part(self, number: int, body: bytes, algorithm: str | None = None) -> dict[str, Any]:
        """Sends a part, and returns what a completion says about it."""
        sums = {f"Checksum{algorithm}": checksum(algorithm, body)} if algorithm else {}
        return {
            "PartNumber": number,
            "ETag": self.call("upload_part", PartNumber=number, Body=body, **sums)["ETag"],
        } | sums

    def complete(self, parts: Sequence[Mapping[str, Any]], **options: Any) -> Any:
        return self.call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **options)


def status(reply: Mapping[str, Any]) -> int:
    return reply["ResponseMetadata"]["HTTPStatusCode"]


def refusal(action: Callable[..., object], *arguments: object, **options: object) -> tuple[int, str]:
    """The status and code with which `action` fails, as it must."""
    try:
        action(*arguments, **options)
    except ClientError as error:
        return status(error.response), error.response["Error"]["Code"]
    raise AssertionError("the request succeeded")


def etag(*parts: bytes, multipart: bool = False) -> str:
    if not multipart:
        return f'"{hashlib.md5(b"".join(parts)).hexdigest()}"'
    return f'"{hashlib.md5(b"".join(hashlib.md5(part).digest() for part in parts)).hexdigest()}-{len(parts)}"'


@cache
def checksum(algorithm: str, body: bytes) -> str:
    """As S3 spells it. `algorithm` is one of `ALGORITHMS`, or `MD5`."""
    if algorithm == "CRC32":
        digest = zlib.crc32(body).to_bytes(4)
    elif algorithm == "CRC32C":
        digest = _crc(body, 0x82F63B78, 4)
    elif algorithm == "CRC64NVME":
        digest = _crc(body, 0x9A6C9329AC4BC9B5, 8)
    else:
        digest = hashlib.new(algorithm.lower(), body).digest()
    return base64.b64encode(digest).decode()


def _crc(body: bytes, polynomial: int, width: int) -> bytes:
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ polynomial * (value & 1) for value in table]
    crc = ones = (1 << 8 * width) - 1
    for byte in body:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return (crc ^ ones).to_bytes(width)
