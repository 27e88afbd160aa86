"""What a distant database or store is asked, counted by a relay. The counts do not depend on the machine."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from harness.distance import at_distance, most_under_lock, requests
from harness.gateway import ZONES, grant
from harness.process import eventually
from harness.provider import run_provider, session_key

RULES = ZONES + grant("etl", "list read write delete", "processed/*")
SHARED = ("_lakegate/ledger/", "_lakegate/owner.json", "_lakegate/access/")


def put_all(key, names):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: key.put(name, name.encode()), names))


def names_any(trip, rows):
    """`key:` is not `signing-key:`, which the access log reads on a timer."""
    return any(row in trip.sent.replace(b"signing-key:", b"") for row in rows)


def about_files(trips):
    """Leaves out the heartbeats and idle jobs, which ask about none of these tables."""
    tables = b"live: content: slot: overlay past: ended: retired: transaction: absorbed: key: job- part:".split()
    return [trip for trip in trips if re.search(b"(?s)INSERT.*intent:", trip.sent) or names_any(trip, tables)]


@pytest.fixture
def far(start_gateway, postgres, minio):
    """A leader beside the database, and a key of a second gateway, which does no background work and is far away."""
    url, bucket = postgres.new_database(), minio.new_bucket()
    leader = start_gateway(catalog=url, backing=bucket, rules=RULES)
    with at_distance(postgres.port, 0.003) as relay:
        second = start_gateway(
            catalog=url.replace(f":{postgres.port}/", f":{relay.port}/"), backing=bucket, like=leader
        )
        near = leader.key("etl")
        yield leader, near, replace(near, endpoint=second.endpoint), relay


def test_postgresql_is_asked_a_few_times_whatever_the_number_of_files(far):
    leader, near, key, relay = far

    def fewest(work):
        """The first request with a key finds out which rows it needs."""
        return min((about_files(relay.during(lambda n=number: work(n))) for number in range(3)), key=len)

    for name in (lambda n: f"processed/new/{n}", lambda _: "processed/new/0"):
        trips = fewest(lambda n, name=name: key.put(name(n), b"x" * (n + 1)))
        assert len(trips) <= 4, trips
        assert most_under_lock(trips) <= 2

    put_all(near, [f"processed/t/p={n % 100}/old-{n}" for n in range(200)])
    leader.settle()

    def listing(_):
        assert len(key.s3.list_objects_v2(Bucket="lake", Prefix="processed/t/", Delimiter="/")["CommonPrefixes"]) == 100

    assert len(fewest(listing)) <= 3

    transaction, job = leader.begin(near, "--replace", "processed/t/")
    put_all(job, [f"processed/t/p={n % 100}/new-{n}" for n in range(200)])
    replies = []
    trips = relay.during(lambda: replies.append(key.api("POST", f"transactions/{transaction}/commit")))
    assert (replies[0][1]["written"], replies[0][1]["deleted"]) == (200, 200)
    assert len(about_files(trips)) <= 20


def test_no_work_on_many_files_holds_the_lock_for_a_round_trip_each(start_gateway, postgres, minio):
    url, bucket, names = postgres.new_database(), minio.new_bucket(), [f"{n}.csv" for n in range(60)]
    with at_distance(postgres.port, 0) as relay:
        catalog = url.replace(f":{postgres.port}/", f":{relay.port}/")
        lake = start_gateway(
            catalog=catalog, backing=bucket, rules=RULES + '[zones.brief]\nprefix = "brief/"\nhistory = "1s"\n'
        )

        def transaction(end):
            id, job = lake.begin(lake.root)
            put_all(job, [f"brief/{name}" for name in names])
            lake.run("txn", end, id)

        def delete(folder):
            lake.root.s3.delete_objects(Bucket="lake", Delete={"Objects": [{"Key": folder + name} for name in names]})

        def delete_and_collect():
            delete("brief/")
            eventually(lambda: len(lake.cli_lines("log", "--action", "collect")) == len(names), "history was collected")

        def scratch():
            put_all(lake.root, [f"processed/j/_temporary/0/{name}" for name in names])
            delete("processed/j/_temporary/0/")

        def adopt():
            put_all(bucket, [f"processed/old/{name}" for name in names])
            lake.run("adopt", "processed/old/", "--hash")

        for work in [lambda: transaction("abort"), lambda: transaction("commit"), delete_and_collect, scratch, adopt]:
            assert most_under_lock(relay.during(lambda work=work: (work(), lake.settle()))) <= 30, work


def test_a_session_asks_postgresql_no_more_often_than_a_key(far, tmp_path):
    leader, _, key, relay = far
    with run_provider(tmp_path) as provider:
        leader.apply_rules(RULES + grant("corp:job", "read write", "processed/*") + provider.rules)
        (tmp_path / "token").write_text(provider.job_token())
        session = session_key(key, tmp_path / "token")

    def trips(work, runs):
        """Those that name a file of the test, and those for the head or the policy alone, which jobs make too."""
        rows = b"processed/counted head: key: subject:".split()
        for number in range(runs):
            yield sum(names_any(trip, rows) for trip in relay.during(lambda n=number: work(f"processed/counted/{n}")))

    def assert_no_more(by_session, by_key):
        """A job only adds to a count, so one run that none falls into is enough. On a busy machine those are rare."""
        most = min(trips(by_key, 15))
        assert 0 < next((count for count in trips(by_session, 300) if count <= most), 0) <= most

    assert_no_more(lambda name: session.put(f"{name}-session", b"x"), lambda name: key.put(f"{name}-key", b"x"))
    assert_no_more(lambda _: session.get("processed/counted/0-key"), lambda _: key.get("processed/counted/0-key"))


def test_a_transaction_costs_the_store_under_three_requests_a_file(start_gateway, minio):
    bucket, files = minio.new_bucket(), 200
    with at_distance(bucket.port, 0.02) as relay:
        lake = start_gateway(backing=replace(bucket, endpoint=f"http://127.0.0.1:{relay.port}"), rules=RULES)
        transaction, job = lake.begin(lake.root)

        def work():
            put_all(job, [f"processed/t/{n}.csv" for n in range(files)])
            lake.run("txn", "commit", transaction)
            lake.settle()

        asked = [line for line in requests(relay.during(work)) if not any(own in line for own in SHARED)]
        assert 2 * files <= len(asked) <= 3 * files
        assert len(bucket.files("processed/")) == files
        assert bucket.files("_lakegate/blobs/") == []
