"""Power cuts under mixed load. The lake lies on an ext4 image, and a cut keeps only what had reached that image.

Mounting needs root, so these run only when named: integration/run integration/as_root
"""

import os
import random
import time

import pytest

from harness.gateway import ZONES, Gateway
from harness.load import Load
from harness.process import eventually
from harness.tools import run

CUTS = int(os.environ.get("LAKEGATE_CUTS", "10"))
# Enough for files to share a sync of the file system.
WRITERS = 8


def mount(image, folder):
    # Without the long interval, ext4 would soon make durable what nobody had synced.
    run("mount", "-o", "loop,commit=600", image, folder)


@pytest.mark.timeout(600 + 60 * CUTS)
@pytest.mark.parametrize("engine", ["redb", "sled"])
def test_a_power_cut_loses_nothing(tmp_path, engine):
    image, survivor, lake = tmp_path / "disk", tmp_path / "survivor", Gateway(tmp_path, catalog=engine, rules=ZONES)
    lake.data.mkdir()
    run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", image, "2G")
    mount(image, lake.data)
    try:
        lake.start()
        load, moments = Load(lake.root, seed=1, writers=WRITERS), random.Random(1)
        for _ in range(CUTS):
            before = load.acknowledged
            with load.running():
                eventually(lambda before=before: load.acknowledged > before + WRITERS, "the first writes")
                time.sleep(moments.uniform(0, 0.5))
                lake.kill()
            run("cp", "--sparse=always", image, survivor)
            run("umount", lake.data)
            survivor.replace(image)
            mount(image, lake.data)
            lake.start()
            load.assert_nothing_lost()
            lake.assert_verified()
    finally:
        lake.process.close()
        run("umount", lake.data)
