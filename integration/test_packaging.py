"""The Dockerfile's and the Compose example's settings, run without a container engine."""

import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from harness.process import Process, free_port
from harness.s3 import Key
from harness.tools import BINARY, run

REPOSITORY = Path(__file__).parent.parent
DOCKERFILE = (REPOSITORY / "Dockerfile").read_text().replace("\\\n", " ")
RAW = "raw/source=stripe/entity=charges/ingestion_date=2026-05-01/page=00000.jsonl"


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[-1]


@contextmanager
def container(environment) -> Iterator[dict[str, str]]:
    """The binary alone in a folder, run as the image runs it but on loopback. Gives its variables once healthy."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="lakegate-image-") as name:
        folder = Path(name)
        shutil.copy(BINARY, folder / "lakegate")
        if user:
            shutil.chown(folder, user)
        env = dict(pair.split("=") for pair in instruction("ENV").split())
        assert env["LAKEGATE_DATA"] == instruction("VOLUME")
        assert env["LAKEGATE_LISTEN"] == f"0.0.0.0:{instruction('EXPOSE')}"
        address = f"127.0.0.1:{free_port()}"
        env |= {"LAKEGATE_DATA": f"{name}/data", "LAKEGATE_LISTEN": address, "LAKEGATE_ENDPOINT": f"http://{address}"}
        env |= environment
        check = instruction("HEALTHCHECK").split("CMD", 1)[1]

        def is_healthy():
            return run("sh", "-c", check, env=env, check=False).returncode == 0

        program, *arguments = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
        with Process([folder / program, *arguments], folder / "log", env, user) as server:
            server.wait_until(is_healthy, "the health check passed")
            yield env
            assert server.stop() == 0
            assert not is_healthy()


def land_a_file(env):
    """Uses the command line as `docker exec` would, with the container's variables."""
    begun = json.loads(run(BINARY, "txn", "begin", "--json", env=env).stdout)
    Key(env["LAKEGATE_ENDPOINT"], begun["access_key"], begun["secret_key"]).put(RAW, b"{}\n")
    run(BINARY, "txn", "commit", begun["id"], env=env)
    run(BINARY, "status", "--wait", env=env)


def test_the_image_needs_no_settings():
    with container({}) as env:
        land_a_file(env)
        assert Path(env["LAKEGATE_DATA"], "bucket", RAW).read_bytes() == b"{}\n"


def test_the_compose_example_lands_a_file_in_minio(minio, postgres):
    chosen = {
        "LAKEGATE_ROOT_ACCESS_KEY": "admin",
        "LAKEGATE_ROOT_SECRET_KEY": secrets.token_hex(20),
        "LAKEGATE_MASTER_KEY": secrets.token_hex(32),
        "MINIO_PASSWORD": secrets.token_hex(20),
        "POSTGRES_PASSWORD": secrets.token_hex(20),
    }
    text = re.sub(
        r"\$\{(\w+):\?\}", lambda name: chosen[name[1]], (REPOSITORY / "examples/compose/compose.yaml").read_text()
    )
    store = minio.new_bucket()
    text = text.replace("minio:9000", store.address).replace("postgres:5432", f"127.0.0.1:{postgres.port}")
    services = yaml.safe_load(re.sub(r"(s3:/|store)/lake\b", rf"\1/{store.bucket}", text))["services"]

    # The shared servers get the accounts that the example's own would be created with.
    account, database = services["minio"]["environment"], services["postgres"]["environment"]
    admin = {"MC_HOST_store": f"http://{store.access_key}:{store.secret_key}@{store.address}"}
    run("mc", "admin", "user", "add", "store", account["MINIO_ROOT_USER"], account["MINIO_ROOT_PASSWORD"], env=admin)
    run("mc", "admin", "policy", "attach", "store", "readwrite", "--user", account["MINIO_ROOT_USER"], env=admin)
    postgres.sql(f"CREATE ROLE {database['POSTGRES_USER']} LOGIN PASSWORD '{database['POSTGRES_PASSWORD']}'")
    postgres.sql(f"CREATE DATABASE {database['POSTGRES_USER']} OWNER {database['POSTGRES_USER']}")
    run(*services["bucket"]["entrypoint"], env=services["bucket"]["environment"])

    with container(services["lakegate"]["environment"] | {"LAKEGATE_BUCKET": "lake"}) as env:
        land_a_file(env)
    assert store.get(RAW) == b"{}\n"
