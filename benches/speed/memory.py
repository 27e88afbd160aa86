"""Peak resident memory during the largest single requests."""

import http.client
import os
from argparse import Namespace
from pathlib import Path

from harness.servers import run_minio
from speed.load import MIB, Signer, table
from speed.servers import Server, lakegate, raw, subfolder


def send(server: Server, path: str, mebibytes: int) -> str:
    """PUTs a large body, and returns its ETag."""
    block, connection = os.urandom(MIB), http.client.HTTPConnection(server.key.address)
    connection.request("PUT", path, (block for _ in range(mebibytes)), {"Content-Length": str(mebibytes * MIB)})
    reply = connection.getresponse()
    if reply.status != 200:
        raise RuntimeError(f"{server.name} answered {reply.status}: {reply.read()!r}")
    return reply.headers["ETag"]


def measure(server: Server) -> list[str]:
    signer, s3 = Signer(server.key), server.key.s3
    send(server, signer.path("PUT", raw("huge", "whole.bin")), 1024)
    after_put = server.peak_mib()
    where = {"Bucket": server.key.bucket, "Key": raw("huge", "parts.bin")}
    upload = s3.create_multipart_upload(**where)["UploadId"]
    etag = send(server, signer.path("PUT", where["Key"], {"partNumber": "1", "uploadId": upload}), 512)
    s3.complete_multipart_upload(**where, UploadId=upload, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": etag}]})
    server.settle()
    return [server.name, f"{after_put:.0f}", f"{server.peak_mib():.0f}"]


def main(folder: Path, _: Namespace) -> None:
    rows = []
    with run_minio(subfolder(folder, "minio")) as minio:
        for backing in (None, minio.new_bucket()):
            with lakegate(folder, backing) as server:
                rows.append(measure(server))
    table(["Gateway", "Peak MiB after a 1 GiB PUT", "And after a 512 MiB part has settled"], rows)
