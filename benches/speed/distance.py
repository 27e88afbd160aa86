"""A store that is 20 ms away, and a PostgreSQL that is 1 ms away, each way. A relay delays and counts."""

import os
import secrets
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.distance import Distance, Trip, at_distance, most_under_lock, requests, until_committed
from harness.s3 import Key
from harness.servers import run_minio, run_postgres
from speed.load import KIB, Bystander, Signer, one_by_one, put_all, spread, table, wrk
from speed.servers import Server, lakegate, subfolder

BODY = os.urandom(4 * KIB)
FILES = 500
REPLACED = 1500
UPLOADS_AT_ONCE = 16
# Requests for these are shared by all the work of their time.
SHARED = ("_lakegate/ledger/", "_lakegate/owner.json", "_lakegate/access/")
# Every gateway asks for these tables on a timer, and no commit does.
POLLED = (b"erasure-open:", b"intent:", b"node:")


def names(count: int, prefix: str = "") -> list[str]:
    prefix = prefix or f"processed/{secrets.token_hex(4)}/"
    return [f"{prefix}p={number % 100}/{secrets.token_hex(4)}.bin" for number in range(count)]


def put_time(key: Key) -> float:
    return statistics.median(one_by_one(key, "PUT", [Signer(key).path("PUT", name) for name in names(30)], BODY))


def timed(relay: Distance, work: Callable[[], object]) -> tuple[float, int]:
    """The seconds that it takes, and its requests of the store."""
    began = time.perf_counter()
    asked = requests(relay.during(work))
    return time.perf_counter() - began, sum(not any(own in line for own in SHARED) for line in asked)


def commit(key: Key, transaction: str) -> None:
    status, reply = key.api("POST", f"transactions/{transaction}/commit")
    assert status == 200, reply


def store_round(server: Server, direct: Key, relay: Distance) -> list[float]:
    gateway, prefix = server.gateway, f"processed/{secrets.token_hex(4)}/"
    assert gateway
    files = [f"{prefix}{number}.bin" for number in range(FILES)]

    def upload(*flags: str) -> tuple[float, int]:
        transaction, key = gateway.begin(server.key, *flags)

        def work() -> None:
            put_all(key, files, os.urandom(4 * KIB), UPLOADS_AT_ONCE)
            commit(server.key, transaction)
            server.settle()

        return timed(relay, work)

    def overwrite() -> None:
        server.key.put(files[0], os.urandom(4 * KIB))
        server.settle()

    put = put_time(server.key) / put_time(direct)
    server.settle()
    theirs, _ = timed(relay, lambda: put_all(direct, files, BODY, UPLOADS_AT_ONCE))
    (new, asked), (replacing, _) = upload(), upload("--replace", prefix)
    return [put, timed(relay, overwrite)[1], asked / FILES, new / theirs, replacing / theirs]


def store(folder: Path, options: Namespace) -> None:
    with run_minio(subfolder(folder, "minio")) as minio, at_distance(minio.root.port, 0.02) as relay:
        direct, backing = (replace(minio.new_bucket(), endpoint=f"http://127.0.0.1:{relay.port}") for _ in range(2))
        with lakegate(folder, backing) as server:
            rounds = [store_round(server, direct, relay) for _ in range(options.rounds)]
    labels = [
        "A new small PUT, against the same PUT sent direct",
        "Requests of the store for one overwrite, with history",
        f"A transaction of {FILES} files: requests for each file",
        "The same, from the first PUT until settled, against direct uploads",
        f"The same, when it replaces {FILES} files",
    ]
    table(["Store 20 ms away", "Figure"], zip(labels, map(spread, zip(*rounds, strict=True)), strict=True))


def rate(keys: Sequence[Key], seconds: int) -> float:
    """The PUTs a second of 32 writers, spread over the keys' gateways."""

    def load(key: Key) -> float:
        paths = map(Signer(key).path, ["PUT"] * 3000 * seconds, names(3000 * seconds))
        answered, elapsed = wrk(key, paths, "PUT", 4 * KIB, -(-32 // len(keys)), seconds)
        return answered / elapsed

    with ThreadPoolExecutor(len(keys)) as pool:
        return sum(pool.map(load, keys))


def counts(leader: Server, far: Key, relay: Distance) -> list[list[str]]:
    """`far` is of a gateway that does not lead, so that the relay sees little but the requests' own work."""
    prefix = f"processed/{secrets.token_hex(4)}/"

    def fewest(work: Callable[[], object]) -> list[Trip]:
        return min((until_committed(relay.during(work)) for _ in range(50)), key=len)

    put = fewest(lambda: far.put(names(1)[0], BODY))
    put_all(leader.key, names(REPLACED, prefix), BODY)
    leader.settle()
    listing = fewest(lambda: far.s3.list_objects_v2(Bucket=far.bucket, Prefix=prefix, Delimiter="/"))

    def replacing() -> Callable[[], None]:
        assert leader.gateway
        leader.settle()
        transaction, job = leader.gateway.begin(leader.key, "--replace", prefix)
        put_all(job, names(REPLACED, prefix), BODY)
        return lambda: commit(far, transaction)

    def own(trips: list[Trip]) -> int:
        return sum(not any(table in trip.sent for table in POLLED) for trip in trips)

    # Other work on timers cannot be told from the commit's, so the fewest has the least of it.
    trips, last = min(own(relay.during(replacing())) for _ in range(3)), replacing()
    with Bystander(leader.key) as other:
        began = time.perf_counter()
        last()
        seconds = time.perf_counter() - began
    leader.settle()
    return [
        ["Round trips for a PUT", f"{len(put)}, and {most_under_lock(put)} under the lock"],
        ["Round trips for a listing of 100 folders", str(len(listing))],
        [f"A commit that replaces {REPLACED:,} files", f"{trips} round trips, {seconds:.2f} s; {other}"],
    ]


def database(folder: Path, options: Namespace) -> None:
    with ExitStack() as stack:
        minio, postgres = (
            stack.enter_context(run_minio(subfolder(folder, "minio"))),
            stack.enter_context(run_postgres()),
        )
        relay = stack.enter_context(at_distance(postgres.port, 0.001))

        def lake(*ports: int) -> tuple[Server, list[Key]]:
            """One gateway for each port, with the first as leader."""
            url, bucket = postgres.new_database(), minio.new_bucket()
            urls = [url.replace(f":{postgres.port}/", f":{port}/") for port in ports]
            first = stack.enter_context(lakegate(folder, bucket, urls[0]))
            others = [stack.enter_context(lakegate(folder, bucket, url, like=first)) for url in urls[1:]]
            return first, [server.key for server in (first, *others)]

        leader, (_, far) = lake(postgres.port, relay.port)
        rows = counts(leader, far, relay)
        distant, three = lake(relay.port, relay.port, relay.port)
        loads = [(leader, [leader.key]), (distant, three[:1]), (distant, three)]

        def settled_rate(server: Server, keys: list[Key]) -> float:
            found = rate(keys, options.seconds)
            server.settle()
            return found

        rounds = [[settled_rate(*load) for load in loads] for _ in range(options.rounds)]
    near = statistics.median(each[0] for each in rounds)
    for column, label in [
        (1, f"PUTs a second from 32 writers, against {near:,.0f} on loopback"),
        (2, "With three gateways"),
    ]:
        rows.append([label, spread([each[column] / each[0] for each in rounds])])
    table(["PostgreSQL 1 ms away", "Figure"], rows)
