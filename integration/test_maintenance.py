"""Compaction as real engines see it, and the worked example."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas
import polars
import pyarrow
import pyarrow.parquet
from deltalake import write_deltalake

from harness import duck
from harness.gateway import ZONES
from harness.s3 import data_files
from harness.tools import BINARY, REPOSITORY, run

TABLE = "processed/orders"


def parquet(table, **options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, **options)
    return file.getvalue()


def orders(number, rows=5):
    ids = range(number * rows, (number + 1) * rows)
    return pyarrow.table(
        {
            "id": ids,
            "merchant": [f"m{it * 7 % 50}" if it % 11 else None for it in ids],
            "amount": pyarrow.array([Decimal(it) / 100 for it in ids], pyarrow.decimal128(12, 2)),
            "tags": [["a"] * (it % 3) for it in ids],
        }
    )


def only_file(key, prefix):
    [name] = data_files(key.files(f"{prefix}/"))
    return pyarrow.parquet.ParquetFile(io.BytesIO(key.get(name)))


def duck_table(key, pattern, order="id"):
    """The types, and the rows as DuckDB prints them."""
    db, source = duck.connect(key), f"read_parquet('{key.url(pattern)}')"
    types = [column[:2] for column in db.execute(f"DESCRIBE FROM {source}").fetchall()]
    return types, db.execute(f"SELECT COLUMNS(*)::VARCHAR FROM (FROM {source} ORDER BY {order})").fetchall()


def test_2000_files_become_20_and_engines_get_the_same_rows_before_during_and_after(start_gateway, spark):
    lake = start_gateway(rules=ZONES)
    root = lake.root
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda it: root.put(f"{TABLE}/day={it % 20}/{it}.parquet", parquet(orders(it))), range(2000)))
    session = spark.using(root)

    def spark_rows(frame):
        return sorted(frame.collect(), key=lambda row: row.id)

    # Spark lists when a frame is made, and reads the files each time it is used.
    listed_before = session.read.parquet(root.url(TABLE, "s3a"))
    by_spark, by_duck = spark_rows(listed_before), duck_table(root, f"{TABLE}/*/*.parquet")
    assert len(by_spark) == len(by_duck[1]) == 10_000

    with ThreadPoolExecutor() as pool:
        during = [
            pool.submit(duck_table, root, f"{TABLE}/*/*.parquet"),
            pool.submit(spark_rows, listed_before.select("*")),
        ]
        job = lake.cli("compact", TABLE)
        assert [reader.result() for reader in during] == [by_duck, by_spark]
    assert (job["files_before"], job["files_after"], len(root.files(TABLE))) == (2000, 20, 20)
    assert spark_rows(session.read.parquet(root.url(TABLE, "s3a"))) == by_spark
    assert duck_table(root, f"{TABLE}/*/*.parquet") == by_duck
    assert root.get(f"{TABLE}/day=0/0.parquet") == parquet(orders(0))
    lake.assert_settled()


def test_what_spark_wrote_keeps_its_types_and_its_metadata(start_gateway, backing, spark):
    lake = start_gateway(backing=backing, rules=ZONES)
    session, url = spark.using(lake.root), lake.root.url(TABLE, "s3a")
    frame = session.range(12, numPartitions=3).selectExpr(
        "id",
        "if(id = 5, null, timestamp'9999-12-31 23:59:59.999999' - make_dt_interval(id * 7 % 12 * 200000)) AS at",
        "timestamp_ntz'2026-05-01 12:00:00' AS local",
        "cast(id / 3 AS decimal(30, 10)) AS wide",
        "cast(id AS tinyint) AS tiny",
        "make_ym_interval(1, cast(id AS int)) AS term",
        "map('k', array(named_struct('when', timestamp'2026-05-01 00:00:00', 'raw', X'00FF'))) AS nested",
    )
    frame.withMetadata("id", {"comment": "the key"}).write.parquet(url)

    def as_spark_reads():
        read = session.read.parquet(url)
        return read.schema.json(), read.orderBy("id").selectExpr("cast(struct(*) AS string)").collect()

    before = as_spark_reads(), duck_table(lake.root, f"{TABLE}/*.parquet")
    assert lake.cli("compact", TABLE, "--cluster-by", "at")["left"] == []
    assert (as_spark_reads(), duck_table(lake.root, f"{TABLE}/*.parquet")) == before
    merged = only_file(lake.root, TABLE)
    assert merged.schema.column(1).physical_type == "INT96"
    assert merged.read(["id"])["id"].to_pylist() == [10, 3, 8, 1, 6, 11, 4, 9, 2, 7, 0, 5]


def test_what_duckdb_wrote_keeps_its_logical_types(start_gateway):
    lake = start_gateway(rules=ZONES)
    db = duck.connect(lake.root)
    for number in range(3):
        row = f"""
            {number} AS id, uuid() AS key, '{{"a": 1}}'::JSON AS doc, INTERVAL '14 months 3 days 2 seconds' AS term,
            -1.5::DECIMAL(20, 3) AS wide, 18446744073709551615::UBIGINT AS large, TIME '12:30:00' AS noon,
            TIMESTAMP_NS '2026-05-01 00:00:00.123456789' AS fine, 'nan'::DOUBLE AS odd, 'a'::ENUM('a', 'b') AS kind,
            MAP {{1: [{{'x': DATE '2026-05-01'}}, NULL]}} AS nested
        """
        db.execute(f"COPY (SELECT {row}) TO '{lake.root.url(TABLE)}/{number}.parquet' (COMPRESSION zstd)")
    before = duck_table(lake.root, f"{TABLE}/*.parquet")
    assert lake.cli("compact", TABLE)["left"] == []
    assert duck_table(lake.root, f"{TABLE}/*.parquet") == before
    assert only_file(lake.root, TABLE).metadata.row_group(0).column(0).compression == "ZSTD"


def test_pandas_and_polars_get_their_own_types_back(start_gateway):
    lake = start_gateway(rules=ZONES)

    def with_pandas(ids):
        columns = {
            "id": pandas.array([*ids, None], "Int64"),
            "kind": pandas.Categorical([*map(str, ids), None]),
            "at": pandas.Timestamp(2026, 5, 1, tz="Europe/Paris"),
            "wait": pandas.Timedelta(seconds=90),
        }
        return pandas.DataFrame(columns)

    frames = [with_pandas(range(100)), with_pandas(range(100, 190))]
    row = {"kind": "b", "wait": timedelta(1), "pair": [1, 2], "at": datetime(2026, 5, 1)}
    types = {"kind": polars.Enum(["b", "a"]), "pair": polars.Array(polars.Int8, 2)}
    by_polars, file = polars.DataFrame([row], schema_overrides=types), io.BytesIO()
    by_polars.write_parquet(file)
    for number, frame in enumerate(frames):
        lake.root.put(f"sandbox/pandas/{number}.parquet", frame.to_parquet())
        lake.root.put(f"sandbox/polars/{number}.parquet", file.getvalue())
    for table in ["sandbox/pandas", "sandbox/polars"]:
        assert lake.cli("compact", table)["files_after"] == 1

    expected = pandas.concat(frames, ignore_index=True).astype({"kind": "category"})
    merged = only_file(lake.root, "sandbox/pandas").read().to_pandas()
    pandas.testing.assert_frame_equal(merged, expected, check_categorical=False)
    merged = polars.read_parquet(lake.root.get(lake.root.files("sandbox/polars")[0]))
    assert (merged.schema, merged.rows()) == (by_polars.schema, by_polars.rows() * 2)


def test_a_table_partitioned_too_finely_becomes_one_that_is_clustered(start_gateway, spark):
    lake = start_gateway(rules=ZONES)
    root, flat = lake.root, "processed/flat"
    for number in range(120):
        day, shop = date(2026, 5, 1 + number % 12), f"shop%20{number // 12}"
        root.put(f"{TABLE}/date={day}/shop={shop}/0.parquet", parquet(orders(number, 100)))
    flags = ["--into", flat, "--partition-by", "none", "--cluster-by", "date,shop", "--target-size", "10KiB"]
    job = lake.cli("compact", TABLE, *flags)
    assert job["files_before"] == 120 > job["files_after"] >= 12

    assert duck_table(root, f"{flat}/*.parquet") == duck_table(root, f"{TABLE}/*/*/*.parquet")
    session = spark.using(root)
    fine, merged = (session.read.parquet(root.url(name, "s3a")).orderBy("id") for name in [TABLE, flat])
    assert (merged.dtypes, merged.collect()) == (fine.dtypes, fine.collect())
    lake.settle()
    assert 0 < lake.cli("dataset", "plan", flat, "--where", "date = '2026-05-03'")["bytes"] < job["bytes_written"] / 4


def test_a_real_delta_table_is_refused(start_gateway):
    lake = start_gateway(rules=ZONES)
    for number in range(2):
        write_deltalake(lake.root.url(TABLE), orders(number), mode="append", storage_options=lake.root.env)
    refused = lake.run("compact", TABLE, check=False)
    assert refused.returncode == 1
    assert "belongs to Delta Lake" in refused.stderr


def test_a_job_resumes_on_another_gateway_when_its_own_is_killed(start_gateway, minio, postgres):
    shared = {"backing": minio.new_bucket(), "catalog": postgres.new_database(), "rules": ZONES}
    first = start_gateway(**shared, flags=["--compaction-memory", "64MiB"])
    for number in range(40):
        first.root.put(f"{TABLE}/day={number % 20}/{number}.parquet", parquet(orders(number, 2000)))
    before = duck_table(first.root, f"{TABLE}/*/*.parquet")
    second = start_gateway(**shared, like=first)

    job = second.cli("compact", TABLE, "--cluster-by", "merchant", "--no-wait")
    second.process.wait_until(lambda: second.root.api("GET", f"jobs/{job['id']}")[1]["version"], "a first commit")
    first.kill()
    job = second.cli("jobs", "show", job["id"], "--wait")
    assert (job["files_before"], job["files_after"]) == (40, 20)
    assert duck_table(second.root, f"{TABLE}/*/*.parquet") == before


def test_the_worked_example_refreshes_only_the_days_that_changed(start_gateway):
    example, gold = REPOSITORY / "examples" / "merchant-daily", "gold/fct_merchant_daily"
    lake = start_gateway(rules=(example / "rules.toml").read_text())
    ingest = lake.key("shop-ingest").env
    tools = {"PATH": f"{BINARY.parent}:/usr/bin:/bin", "DUCKDB_HTTPFS": duck.HTTPFS}
    refresher = lake.cli_env(lake.key("refresher")) | tools

    def land_and_refresh(*days):
        run(sys.executable, example / "ingest.py", *days, env=ingest)
        return run(sys.executable, example / "refresh.py", env=refresher).stdout.splitlines()[-1]

    days = ["2026-05-01", "2026-05-02", "2026-05-03"]
    assert land_and_refresh(*days) == f"Refreshed: {', '.join(days)}"
    version = lake.cli("status")["version"]
    assert land_and_refresh(days[1]) == f"Refreshed: {days[1]}"
    assert land_and_refresh() == "Refreshed: nothing"
    changed = lake.cli_lines("diff", f"v{version}", f"v{lake.cli('status')['version']}", "gold/")
    assert [line["key"] for line in changed] == [f"{gold}/day={days[1]}/data.parquet"]

    db = duck.connect(lake.root)
    expected = """
        SELECT ingestion_date, merchant_id, count(*), sum(amount_cents), sum(amount_cents * refunded::INT)
        FROM 's3://lake/raw/source=shop/entity=payments/*/*.parquet' GROUP BY ALL ORDER BY ALL
    """
    actual = f"SELECT day, * EXCLUDE day FROM 's3://lake/{gold}/*/*.parquet' ORDER BY ALL"
    assert db.execute(actual).fetchall() == db.execute(expected).fetchall()
    shown = lake.cli("dataset", "show", gold)
    assert (shown["rows"], shown["upstream"], shown["freshness"]) == (60, ["processed/payments"], "30m")
    assert shown["comment"].startswith("One row for each merchant_id and day")
    assert lake.cli("dataset", "show", "processed/payments")["upstream"] == ["raw/source=shop/entity=payments"]
