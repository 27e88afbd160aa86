"""Several gateways on one PostgreSQL, and the way there from an embedded catalog."""

import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from harness.balancer import run_nginx
from harness.gateway import ZONES, grant
from harness.load import RAW, Load
from harness.process import eventually, is_listening
from harness.servers import run_postgres
from harness.tools import failure_of, run

RULES = ZONES + grant("etl", "list read write delete", "processed/*", "sandbox/*")


@pytest.fixture
def fleet(start_gateway, postgres, minio):
    """Three gateways, started together on an empty database and bucket."""
    options = {"catalog": postgres.new_database(), "backing": minio.new_bucket(), "rules": RULES, "wait": False}
    first = start_gateway(**options)
    gateways = [first, start_gateway(like=first, **options), start_gateway(like=first, **options)]
    for gateway in gateways:
        gateway.process.wait_until(lambda port=gateway.port: is_listening(port), "the gateway listened")
    return gateways


def at(gateway, key):
    return replace(key, endpoint=gateway.endpoint)


def race(keys, path):
    """Sends different bytes to one raw key from each client at once. Gives those that were acknowledged."""

    def send(numbered):
        body = b"writer %d" % numbered[0]
        try:
            numbered[1].put(path, body)
        except Exception as error:
            if "ImmutableObject" not in str(error):
                raise
            return None
        return body

    with ThreadPoolExecutor(len(keys)) as pool:
        return [body for body in pool.map(send, enumerate(keys)) if body]


def test_spark_and_racing_writers_lose_nothing_through_nginx_while_a_gateway_is_killed(fleet, spark, tmp_path):
    leader = eventually(lambda: next((it for it in fleet if it.leads()), None), "a leader")
    survivor = next(gateway for gateway in fleet if gateway is not leader)
    with run_nginx(tmp_path, [gateway.port for gateway in fleet]) as endpoint, ThreadPoolExecutor() as pool:
        root, etl = (replace(key, endpoint=endpoint) for key in (leader.root, leader.key("etl")))
        session, table = spark.using(etl), etl.url("processed/events", "s3a")
        rows = session.range(6000, numPartitions=4).write.option("maxRecordsPerFile", 100)
        job = pool.submit(rows.parquet, table)
        eventually(lambda: job.done() or any(key.endswith(".parquet") for key in etl.keys("processed/")), "a file")

        load, winners = Load(root, seed=1), {}
        with load.running():
            for number in range(6):
                path = f"{RAW.replace('load', 'race')}{number}.bin"
                racing = pool.submit(race, [root] * 8, path)
                if number == 1:
                    assert not job.done()
                    leader.kill()
                (winners[path],) = racing.result()
            job.result()

        load.assert_nothing_lost()
        assert {path: root.get(path) for path in winners} == winners
        assert session.read.parquet(table).selectExpr("count(*)", "count(DISTINCT id)").first() == (6000, 6000)

    survivor.assert_settled()
    survivor.assert_verified()
    assert [line["key"] for line in survivor.cli_lines("log", "raw/source=race/")] == sorted(winners)


def test_what_one_gateway_acknowledges_holds_on_the_next_at_once(fleet):
    one, two, three = fleet
    etl = one.key("etl")
    for number in range(6):
        at(fleet[number % 3], etl).put("sandbox/a", b"%d" % number)
        assert at(fleet[(number + 1) % 3], etl).get("sandbox/a") == b"%d" % number
    assert len(race([gateway.root for gateway in fleet] * 4, f"{RAW}contested.bin")) == 1

    upload = {"Bucket": "lake", "Key": "sandbox/parts"}
    upload["UploadId"] = at(one, etl).s3.create_multipart_upload(**upload)["UploadId"]
    bodies = {1: bytes(5 << 20), 2: b"end"}
    parts = [
        {"PartNumber": n, "ETag": at(fleet[n], etl).s3.upload_part(**upload, PartNumber=n, Body=body)["ETag"]}
        for n, body in bodies.items()
    ]
    at(one, etl).s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
    assert at(three, etl).get("sandbox/parts") == b"".join(bodies.values())

    transaction, staging = one.begin(etl)
    at(two, staging).put("processed/t/a", b"staged")
    assert at(three, etl).files("processed/") == []
    three.cli("txn", "commit", transaction, key=etl)
    assert at(one, etl).get("processed/t/a") == b"staged"

    two.apply_rules(ZONES + grant("etl", "read", "sandbox/*"))
    assert all("AccessDenied" in failure_of(at(gateway, etl).put, "sandbox/a", b"") for gateway in fleet)
    three.cli("key", "revoke", etl.access_key)
    assert all("InvalidAccessKeyId" in failure_of(at(gateway, etl).get, "sandbox/a") for gateway in fleet)
    one.assert_settled()
    one.assert_verified()


def test_a_stalled_leader_is_replaced_and_does_no_harm_when_it_wakes(fleet):
    leader = eventually(lambda: next((it for it in fleet if it.leads()), None), "a leader")
    other = next(gateway for gateway in fleet if gateway is not leader)
    load = Load(other.root, seed=2)
    with load.running():
        eventually(lambda: load.acknowledged > 20, "some writes")
        leader.process.child.send_signal(signal.SIGSTOP)
        eventually(lambda: any(it.leads() for it in fleet if it is not leader), "a new leader")
    load.assert_nothing_lost()
    other.assert_settled()

    leader.process.child.send_signal(signal.SIGCONT)
    eventually(lambda: leader.unready() is None, "the stalled gateway to be ready")
    assert not leader.leads()
    leader.root.put("sandbox/awake", b"again")
    load.assert_nothing_lost()
    leader.assert_settled()
    leader.assert_verified()


def test_a_gateway_with_another_master_key_refuses_to_join(start_gateway, postgres, minio):
    options = {"catalog": postgres.new_database(), "backing": minio.new_bucket()}
    member = start_gateway(**options)
    stranger = start_gateway(wait=False, **options)
    assert stranger.process.wait() == 1
    assert "another master key" in stranger.process.output()
    member.root.put("sandbox/a", b"unharmed")
    member.assert_settled()


@pytest.mark.parametrize("engine", ["redb", "sled"])
def test_a_lake_moves_to_postgresql_with_its_open_work(start_gateway, postgres, minio, engine):
    backing, url = minio.new_bucket(), postgres.new_database()
    old = start_gateway(catalog=engine, backing=backing, rules=RULES)
    etl = old.key("etl")
    etl.put("sandbox/a", b"before")
    etl.put("processed/_temporary/0/part", b"scratch")
    transaction, staging = old.begin(etl)
    staging.put("processed/t/a", b"staged")
    log = old.cli_lines("log")
    move = ["catalog", "move", "--data", old.data, "--to", url]
    assert "is locked" in old.run(*move, check=False).stderr

    old.stop()
    assert old.cli(*move)["rows"] > 0
    new = start_gateway(catalog=url, backing=backing, like=old)

    assert new.cli_lines("log") == log
    assert at(new, etl).get("processed/_temporary/0/part") == b"scratch"
    new.cli("txn", "commit", transaction, key=etl)
    assert [at(new, etl).get(path) for path in ("sandbox/a", "processed/t/a")] == [b"before", b"staged"]
    new.assert_verified()
    old.start(wait=False)
    assert old.process.wait() == 1
    assert "has moved" in old.process.output()


def test_postgresql_is_reached_over_tls_and_its_certificate_is_checked(start_gateway, tmp_path):
    def certificate(name):
        files = tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        subject = ["-subj", "/CN=db", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-out", files[0], "-keyout", files[1])
        return files

    own, foreign = certificate("own"), certificate("foreign")
    with run_postgres(tls=own) as server:
        for query in ("sslmode=require", f"sslmode=verify-full&sslrootcert={own[0]}"):
            lake = start_gateway(catalog=f"{server.new_database()}?{query}")
            lake.root.put("sandbox/a", b"encrypted")
            sessions = "FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'lakegate'"
            assert server.sql(f"SELECT DISTINCT ssl {sessions}") == "t"
            lake.stop()

        deceived = start_gateway(
            catalog=f"{server.url('postgres')}?sslmode=verify-full&sslrootcert={foreign[0]}", wait=False
        )
        assert deceived.process.wait() == 1
        assert "certificate" in deceived.process.output()
