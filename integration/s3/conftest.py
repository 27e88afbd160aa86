"""The protocol tests share one gateway for each kind of store, and each gets a further bucket made by root."""

from collections.abc import Iterator

import pytest

from harness.bucket import Bucket
from harness.gateway import Gateway


@pytest.fixture(scope="session", params=["folder", "minio"])
def shared_gateway(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    backing = request.getfixturevalue("minio").new_bucket() if request.param == "minio" else None
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), backing=backing)
    gateway.start()
    with gateway.process:
        yield gateway
    assert "panicked at" not in gateway.process.output()


@pytest.fixture
def bucket(shared_gateway: Gateway) -> Bucket:
    return Bucket.create(shared_gateway.root)
