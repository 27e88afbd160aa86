"""Lakes that nobody forged are clean by the independent verifier."""

import secrets
import tarfile

import pytest

import verify_ledger
from harness import fixture
from harness.process import Process, free_port
from harness.tools import BINARY, run


@pytest.mark.parametrize("engine", fixture.ENGINES)
@pytest.mark.parametrize("release", sorted(path.name for path in fixture.FIXTURES.iterdir()))
def test_a_released_lake_has_no_finding(release, engine, tmp_path):
    with tarfile.open(fixture.FIXTURES / release / f"{engine}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    checkpoint = verify_ledger.read_checkpoint(tmp_path / "checkpoint.json")
    assert verify_ledger.verify(tmp_path / "data/bucket", checkpoint) == []


def test_the_demos_lake_has_no_finding(tmp_path):
    address, secret = f"127.0.0.1:{free_port()}", secrets.token_hex(20)
    env = {"LAKEGATE_ROOT_ACCESS_KEY": "demo-root", "LAKEGATE_ROOT_SECRET_KEY": secret, "TMPDIR": str(tmp_path)}
    caller = {
        "LAKEGATE_ENDPOINT": f"http://{address}",
        "LAKEGATE_ACCESS_KEY": "demo-root",
        "LAKEGATE_SECRET_KEY": secret,
    }
    with Process([BINARY, "demo", "--listen", address], tmp_path / "demo.log", env) as server:
        server.wait_until(lambda: "Ctrl-C" in server.output(), "the demo was ready")
        (bucket,) = tmp_path.glob("lakegate-demo-*/bucket")
        # The demo keeps one file from settling, and says to remove what is in its way.
        (bucket / "sandbox/forecast/accounts.csv").unlink()
        run(BINARY, "status", "--wait", env=caller)
        assert verify_ledger.verify(bucket) == []
