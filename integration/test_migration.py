"""A live bucket on MinIO moves behind the gateway."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.gateway import ZONES, grant
from harness.process import Process
from harness.tools import BINARY, failure_of

SOURCE = "raw/source=legacy/"
DAY = f"{SOURCE}entity=orders/ingestion_date=2026-05-01/"
ODD_NAMES = [
    "a b.json",
    "a+b.json",
    "100%.json",
    "a%20b.json",
    "naïve ☃.json",
    "q?x=1&y=#2",
    "<'\">",
    "tab\there",
    " x ",
]
OFF_LAYOUT = [
    "README",
    "archive/2019/dump.sql",
    "raw/Source=Legacy/x.csv",
    f"{SOURCE}entity=orders/ingestion_date=2026-02-30/x",
    f"{DAY}_temporary/0/left-behind",
    f"{DAY}.part-0.crc",
]


def test_ten_thousand_files_are_adopted_across_a_crash_and_verify_is_clean(minio, start_gateway):
    bucket = minio.new_bucket()
    files = [DAY + name for name in ODD_NAMES] + OFF_LAYOUT
    files += [
        f"raw/source=s{n % 5}/entity=e{n % 3}/ingestion_date=2026-04-{n % 28 + 1:02}/{n}.json"
        for n in range(10_000 - len(files))
    ]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: bucket.put(key, key.encode()), files))
    bucket.put(DAY, b"")
    lake = start_gateway(backing=bucket)
    lake.process.wait_until(lambda: "lakegate adopt" in lake.process.output(), "it said to adopt")

    with Process([BINARY, "adopt"], lake.folder / "adopt.log", lake.cli_env()) as adopting:
        adopting.wait_until(lambda: lake.root.api("GET", "log?action=adopt&limit=1")[1]["items"], "a file was adopted")
        lake.kill()
        assert adopting.wait() == 1
    lake.start()
    before = len(lake.root.keys())
    resumed = lake.cli("adopt")

    assert 0 < before < 10_001
    assert before + resumed["adopted"] == 10_001
    assert lake.root.keys() == bucket.keys("README") + bucket.keys("archive/") + bucket.keys("raw/")
    assert len(lake.cli_lines("log", "--action", "adopt")) == 10_001
    assert [line["key"] for line in lake.cli_lines("adopt", "--off-layout")] == sorted(OFF_LAYOUT)
    assert lake.cli("adopt")["adopted"] == 0
    for key in files[: len(ODD_NAMES) + len(OFF_LAYOUT)]:
        assert lake.root.get(key) == key.encode()
    assert "ImmutableObject" in failure_of(lake.root.put, files[-1], b"other")
    verdict = lake.cli("audit", "verify")
    assert (verdict["ok"], verdict["findings"], verdict["unhashed"]) == (True, [], 10_001)

    hashed = lake.cli("adopt", SOURCE, "--hash")["hashed"]
    verdict = lake.cli("audit", "verify", SOURCE, "--deep")
    assert (hashed, verdict["ok"], verdict["unhashed"]) == (len(bucket.keys(SOURCE)), True, 0)


def test_a_reader_misses_nothing_through_a_cutover_and_then_a_direct_overwrite_is_a_finding(minio, start_gateway):
    bucket = minio.new_bucket()
    enforced = ZONES + grant("job", "list read write", f"{SOURCE}*") + grant("bi", "list read", "raw/*")
    migrating = enforced.replace("immutable = true", f'immutable = true\nmigrating = ["{SOURCE}"]')
    bucket.put(f"{DAY}before", f"{DAY}before".encode())
    lake = start_gateway(backing=bucket, rules=migrating)
    job, reader = lake.key("job"), lake.key("bi")
    acknowledged, rounds = [f"{DAY}before"], []
    moved, finished = threading.Event(), threading.Event()
    writes_directly = threading.Lock()

    def write(name: str, direct: bool) -> None:
        for number in itertools.count():
            key = f"{DAY}{name}-{number}"
            if direct and not moved.is_set():
                with writes_directly:
                    (job if moved.is_set() else bucket).put(key, key.encode())
                    acknowledged.append(key)
            else:
                job.put(key, key.encode())
                acknowledged.append(key)
            if finished.wait(0.02):
                return

    def read() -> None:
        while not finished.is_set():
            newest = acknowledged[-1]
            assert reader.get(newest) == newest.encode()
            expected = set(acknowledged)
            assert expected <= set(reader.keys(SOURCE, page_size=25))
            rounds.append(len(expected))

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(write, "old-job", True), pool.submit(write, "new-job", False), pool.submit(read)]

        def run_a_while() -> None:
            files, looks = len(acknowledged) + 60, len(rounds) + 10
            lake.process.wait_until(
                lambda: any(it.done() for it in workers) or (len(acknowledged) > files and len(rounds) > looks),
                "all three had run",
            )

        try:
            run_a_while()
            with writes_directly:
                moved.set()
            lake.apply_rules(enforced)
            run_a_while()
        finally:
            finished.set()
        for worker in workers:
            worker.result()

    assert reader.keys(SOURCE) == sorted(acknowledged)
    assert lake.cli_lines("log", "--action", "outside")
    lake.assert_settled()
    assert lake.cli("audit", "verify")["ok"]
    bucket.put(f"{DAY}old-job-0", b"overwritten")
    findings = lake.cli("audit", "verify", check=False)["findings"]
    assert [(finding["kind"], finding["key"]) for finding in findings] == [("altered", f"{DAY}old-job-0")]
    assert lake.run("rules", "apply", lake.folder / "rules.toml", check=False).returncode == 1


def test_folders_are_listed_whole_when_one_holds_more_than_a_page(minio, start_gateway):
    bucket = minio.new_bucket()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: bucket.put(key, b"x"), [f"sandbox/a/{n}" for n in range(1100)] + ["sandbox/b/0"]))
    lake = start_gateway(backing=bucket, rules=ZONES + 'migrating = ["sandbox/"]')

    listing = lake.root.s3.list_objects_v2(Bucket="lake", Prefix="sandbox/", Delimiter="/")

    assert [folder["Prefix"] for folder in listing["CommonPrefixes"]] == ["sandbox/a/", "sandbox/b/"]
    assert len(lake.root.keys("sandbox/")) == 1101
