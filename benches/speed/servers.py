"""The servers under test. Each gets a folder of its own, and listens on loopback only."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.gateway import ZONES, Gateway, grant
from harness.process import Process, free_port, is_listening
from harness.s3 import Key
from harness.tools import REGION, run

SOURCE = "raw/source=bench"
RULES = (
    ZONES
    + grant("bench", "list read write", f"{SOURCE}/*")
    + grant("bench", "list read write delete", "processed/*")
    + grant("narrow", "list read", "raw/source=*/entity=small/*")
)


def raw(entity: str, name: str = "", date: str = "2026-05-01") -> str:
    return f"{SOURCE}/entity={entity}/ingestion_date={date}/{name}"


@dataclass(frozen=True)
class Server:
    name: str
    key: Key
    gateway: Gateway | None = None

    def settle(self) -> None:
        if self.gateway:
            self.gateway.settle()

    def peak_mib(self) -> float:
        """The most memory that the gateway has had resident."""
        assert self.gateway
        status = Path(f"/proc/{self.gateway.process.child.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def reset_peak(self) -> None:
        assert self.gateway
        Path(f"/proc/{self.gateway.process.child.pid}/clear_refs").write_text("5")

    def catalog_bytes(self) -> int:
        assert self.gateway
        return (self.gateway.data / "catalog.redb").stat().st_blocks * 512

    def metric(self, name: str) -> float:
        assert self.gateway
        return float(re.findall(rf"^{name} (\S+)$", self.gateway.unsigned("metrics")[1], re.M)[0])


def subfolder(parent: Path, name: str) -> Path:
    folder = parent / f"{name}-{secrets.token_hex(3)}"
    folder.mkdir()
    return folder


@contextmanager
def lakegate(
    parent: Path, backing: Key | None = None, catalog: str = "redb", rules: str = RULES, like: Server | None = None
) -> Iterator[Server]:
    """A gateway as it ships, and a key that is granted one source. `like` is another gateway of the same lake."""
    gateway = Gateway(
        subfolder(parent, "lakegate"),
        backing=backing,
        catalog=catalog,
        rules=rules,
        like=like.gateway if like else None,
    )
    gateway.start()
    try:
        yield Server("lakegate on MinIO" if backing else "lakegate", gateway.key("bench"), gateway)
    finally:
        gateway.process.close()


@contextmanager
def nginx(parent: Path, upstream: Key) -> Iterator[Server]:
    """A pass-through that keeps its connections open and buffers no body: the least that a proxy can cost."""
    folder, port = subfolder(parent, "nginx"), free_port()
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (folder / "nginx.conf").write_text(f"""
        {"user root root;" if os.geteuid() == 0 else ""}
        daemon off; worker_processes auto; pid nginx.pid; events {{}}
        http {{
            access_log off; client_max_body_size 0; keepalive_requests 1000000;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            upstream store {{ server {upstream.address}; keepalive 64; keepalive_requests 1000000; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://store; proxy_http_version 1.1;
                    proxy_set_header Host $http_host; proxy_set_header Connection "";
                    proxy_buffering off; proxy_request_buffering off;
                    proxy_buffer_size 256k; proxy_buffers 4 256k; client_body_buffer_size 256k;
                }}
            }}
        }}""")
    with Process(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log") as process:
        process.wait_until(lambda: is_listening(port), "nginx listened")
        yield Server("nginx on MinIO", replace(upstream, endpoint=f"http://127.0.0.1:{port}"))


@contextmanager
def seaweedfs(parent: Path) -> Iterator[Server]:
    """As it ships, which is without fsync."""
    folder, port = subfolder(parent, "seaweedfs"), free_port()
    key = Key(f"http://127.0.0.1:{port}", "bench", secrets.token_hex(20))
    credentials = [{"accessKey": key.access_key, "secretKey": key.secret_key}]
    identity = {"name": "bench", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ["master", "volume", "filer"]
    ports = [f"-{service}.port{kind}={free_port()}" for service in services for kind in ["", ".grpc"]]
    ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=.", "-volume.max=100"]
    command = ["weed", "server", *options, *ports, "-master.volumeSizeLimitMB=1024", "-s3", "-s3.config=s3.json"]
    with Process(command, folder / "weed.log") as process:
        process.wait_until(lambda: is_listening(port), "SeaweedFS listened")
        key.s3.create_bucket(Bucket=key.bucket)
        key.put("ready", b"its first volume is made on demand")
        yield Server("SeaweedFS", key)


@contextmanager
def garage(parent: Path) -> Iterator[Server]:
    """One node, with fsync and TCP_NODELAY on."""
    folder, port, rpc = subfolder(parent, "garage"), free_port(), f"127.0.0.1:{free_port()}"
    key = Key(f"http://127.0.0.1:{port}", f"GK{secrets.token_hex(12)}", secrets.token_hex(32))
    settings = folder / "garage.toml"
    settings.write_text(f"""
        metadata_dir = "{folder}/meta"
        data_dir = "{folder}/data"
        metadata_fsync = true
        data_fsync = true
        replication_factor = 1
        rpc_bind_addr = "{rpc}"
        rpc_public_addr = "{rpc}"
        rpc_secret = "{secrets.token_hex(32)}"
        [s3_api]
        s3_region = "{REGION}"
        api_bind_addr = "{key.address}"
        """)

    def command(*arguments: str) -> str:
        return run("garage", "-c", settings, *arguments).stdout.strip()

    run("cc", "-shared", "-fPIC", "-o", folder / "nodelay.so", Path(__file__).parent.with_name("nodelay.c"))
    env = {"RUST_LOG": "warn", "LD_PRELOAD": str(folder / "nodelay.so")}
    with Process(["garage", "-c", settings, "server"], folder / "garage.log", env) as process:
        process.wait_until(lambda: is_listening(port), "Garage listened")
        command("layout", "assign", "-z", "here", "-c", "50G", command("node", "id", "-q").partition("@")[0])
        command("layout", "apply", "--version", "1")
        command("bucket", "create", key.bucket)
        command("key", "import", "--yes", key.access_key, key.secret_key)
        command("bucket", "allow", "--read", "--write", key.bucket, "--key", key.access_key)
        yield Server("Garage", key)
