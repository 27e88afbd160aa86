"""The catalog against real engines: their files' statistics, its definitions, its plans and their lineage."""

import datetime
import gzip
import io
import math
from decimal import Decimal

import polars
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import pytest

from harness import duck
from harness.gateway import ZONES, grant
from harness.spark import submit

RULES = ZONES + grant("etl", "list read write delete", "raw/*", "processed/*")
TABLE = "processed/orders"
CHARGES = "raw/source=stripe/entity=charges"
DUCKDB_TYPES = {
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "string": "VARCHAR",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    "list<int64>": "BIGINT[]",
    "struct<city: string, floor: int64>": "STRUCT(city VARCHAR, floor BIGINT)",
}


@pytest.fixture
def lake(start_gateway):
    return start_gateway(rules=RULES)


def orders(start):
    numbers = range(start, start + 100)

    def column(value, kind=None):
        return pyarrow.array([None if n % 9 == 4 else value(n) for n in numbers], kind)

    return pyarrow.table(
        {
            "id": pyarrow.array(numbers, pyarrow.int64()),
            "small": column(lambda n: 50 - n, pyarrow.int16()),
            "price": column(lambda n: Decimal(n - 30) / 4, pyarrow.decimal128(10, 2)),
            "huge": column(lambda n: Decimal(30 - n) * 10**20, pyarrow.decimal128(30, 2)),
            "ratio": column(lambda n: n / 7 - 3),
            "name": column(lambda n: ["Zoë", "ann", 'say "hi", then\ngo', "Édith"][n % 4] + str(n)),
            "paid": column(lambda n: n % 2 == 0),
            "day": column(lambda n: datetime.date(1969, 12, 1) + datetime.timedelta(n)),
            "seen": column(lambda n: datetime.datetime(2026, 5, 1) + datetime.timedelta(minutes=n, microseconds=n)),
            "items": column(lambda n: [n, n + 1]),
            "address": column(lambda n: {"city": f"c{n % 5}", "floor": n}),
        }
    )


def connect(key):
    connection = duck.connect(key)
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def upload_parquet(key, path, table):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer, row_group_size=30)
    key.put(path, buffer.getvalue())


def write(request, key, writer, kind, folder, table):
    """Writes the table below `folder` with one engine's defaults."""
    path, buffer = f"{folder}/data.{kind}", io.BytesIO()
    if kind != "parquet":
        table = table.drop_columns(["huge", "items", "address"] if kind == "csv" else ["huge", "price"])
    if writer == "spark":
        session = request.getfixturevalue("spark").using(key)
        session.createDataFrame(table).coalesce(1).write.option("header", True).format(kind).save(
            key.url(folder, "s3a")
        )
    elif writer == "duckdb":
        connection = connect(key)
        connection.register("source", table)
        connection.execute(f"COPY source TO '{key.url(path)}'")
    elif (writer, kind) == ("pyarrow", "parquet"):
        upload_parquet(key, path, table)
    else:
        if writer == "pyarrow":
            pyarrow.csv.write_csv(table, buffer)
        else:
            getattr(polars.DataFrame(table), "write_ndjson" if kind == "json" else f"write_{kind}")(buffer)
        key.put(path, buffer.getvalue())


def same(ours, theirs):
    if isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-15)
    if isinstance(theirs, Decimal):
        return Decimal(ours) == theirs
    if isinstance(theirs, datetime.date):
        return type(theirs).fromisoformat(ours.removesuffix("Z")) == theirs
    return ours == theirs


@pytest.mark.parametrize(
    ("writer", "kind"),
    [
        (writer, kind)
        for writer in ["pyarrow", "polars", "duckdb", "spark"]
        for kind in ["parquet", "json", "csv"]
        if (writer, kind) != ("pyarrow", "json")
    ],
)
def test_statistics_agree_with_duckdb(request, lake, writer, kind):
    etl = lake.key("etl")
    for part in range(2):
        write(request, etl, writer, kind, f"{TABLE}/part={part}", orders(100 * part))
    lake.settle()
    shown = lake.cli("dataset", "show", TABLE)
    connection = connect(etl)
    connection.execute(f"CREATE TABLE scanned AS FROM read_{kind}('{etl.url(TABLE)}/*/*.{kind}')")

    assert (shown["files"], shown["unreadable"]) == (2, 0)
    assert [(shown["rows"],)] == connection.execute("SELECT count(*) FROM scanned").fetchall() == [(200,)]
    ours = {column["name"]: DUCKDB_TYPES.get(column["type"], column["type"].upper()) for column in shown["columns"]}
    theirs = {name: kind for name, kind, *_ in connection.execute("DESCRIBE scanned").fetchall()}
    if kind == "json":
        # DuckDB guesses from a list of formats which JSON strings are times, and knows no zones there.
        assert ours.pop("seen").startswith("TIMESTAMP")
        assert theirs.pop("seen") in ("TIMESTAMP", "VARCHAR")
        # It takes 128 bits for JSON integers of both signs.
        theirs["small"] = theirs["small"].replace("HUGEINT", "BIGINT")
    assert ours == theirs

    nested = [{**field, "name": f"address.{field['name']}"} for c in shown["columns"] for field in c.get("fields", [])]
    for column in shown["columns"] + nested:
        name = column["name"]
        if name in ("items", "address"):
            continue
        value = f"{name}::TIMESTAMP" if name == "seen" else name
        low, high, nulls = connection.execute(
            f"SELECT min({value}), max({value}), count(*) - count({name}) FROM scanned"
        ).fetchone()
        if (writer, kind, name) == ("spark", "parquet", "seen"):
            # Spark's default INT96 timestamps have no order that a footer can be trusted for.
            assert (column["min"], column["max"]) == (None, None)
            assert column["nulls"] in (None, nulls)
        else:
            assert same(column["min"], low), (column, low)
            assert same(column["max"], high), (column, high)
            assert column["nulls"] == nulls, column


def test_a_plan_holds_every_file_in_which_duckdb_finds_a_match(lake):
    etl = lake.key("etl")
    for part, month in enumerate(["5", "05", "6", "__HIVE_DEFAULT_PARTITION__"]):
        table = orders(100 * part).append_column("x", pyarrow.array([math.nan if part == 2 else 1.0] + [0.0] * 99))
        upload_parquet(etl, f"{TABLE}/month={month}/data.parquet", table)
    connection = connect(etl)
    scan = f"read_parquet('{etl.url(TABLE)}/*/*', filename = true, hive_types = {{'month': BIGINT}})"
    connection.execute(f"CREATE TABLE scanned AS FROM {scan}")
    for condition, planned in [
        ("month = 5", 2),
        ("month IS NULL OR id IN (3, 4)", 2),
        ("NOT (id BETWEEN 100 AND 299)", 2),
        ("price >= 42.25 AND huge > -2e22", 2),
        ("day = DATE '1970-01-01'", 1),
        ("seen < '2026-05-01 01:40:00.0001'", 1),
        ("address.floor = 250", 1),
        ("x > 5", 4),
        ("name > 'Ö'", 0),
    ]:
        keys = lake.cli("dataset", "plan", TABLE, "--where", condition)["keys"]
        matched = connection.execute(f"SELECT DISTINCT filename FROM scanned WHERE {condition}").fetchall()
        assert {name for (name,) in matched} <= {etl.url(key) for key in keys}, condition
        assert len(keys) == planned, condition


@pytest.mark.parametrize("engine", ["duckdb", "spark"])
def test_definitions_run(request, lake, engine):
    etl = lake.key("etl")
    upload_parquet(etl, f"{TABLE}/year=2026/month=05/a.parquet", orders(0).drop_columns(["name"]))
    upload_parquet(etl, f"{TABLE}/year=2026/month=06/no-extension", orders(100))
    etl.put(f"{TABLE}/year=2026/month=06/_SUCCESS", b"")
    lines = b'{"id":1,"it\'s":{"tags":["a"]},"at":"2026-05-01T10:00:00Z","none":null,"source":"web"}\n{"id":2}\n'
    etl.put(f"{CHARGES}/ingestion_date=2026-05-01/page=0.jsonl.gz", gzip.compress(lines))
    etl.put("processed/My Sheet/a.CSV", b'id;note\r\n4;"two\nlines ""quoted"""\r\n5;x\r\n')
    lake.cli("dataset", "set", TABLE, "--comment", "Ann's orders; one row each")

    total = sum(price for start in (0, 100) for price in orders(start)["price"].to_pylist() if price)

    for name, query, expected in [
        (TABLE, "count(*), count(name), max(address.floor), max(month), sum(price)", (200, 89, 199, 6, total)),
        (CHARGES, "sum(id), max(ingestion_date), max(year(`at`)), max(source)", (3, "2026-05-01", 2026, "web")),
        ("processed/My Sheet", "sum(id), min(note)", (9, 'two\nlines "quoted"')),
    ]:
        ddl = lake.cli("dataset", "ddl", name, "--for", engine)
        select = f"SELECT {query} FROM {ddl['table']}"
        if engine == "duckdb":
            row = connect(etl).execute(ddl["sql"]).execute(select.replace("`", '"')).fetchone()
        else:
            session = request.getfixturevalue("spark").using(etl)
            for statement in ddl["sql"].split(";\n")[:-1]:
                session.sql(statement)
            [row] = session.sql(select).collect()
            session.sql(f"DROP TABLE {ddl['table']}")
        assert [str(value) for value in row] == [str(value) for value in expected], ddl["sql"]


def test_a_spark_job_under_txn_run_shows_its_lineage(lake):
    etl = lake.key("etl")
    etl.put(f"{CHARGES}/ingestion_date=2026-05-01/page=0.jsonl", b'{"id":1}\n')
    etl.put("processed/unread/a.jsonl", b'{"id":1}\n')

    with lake.txn_run(etl, *submit("spark_convert.py", etl.url(CHARGES, "s3a"), etl.url(TABLE, "s3a"))) as job:
        assert job.wait() == 0, job.tail()

    assert lake.cli("dataset", "show", TABLE)["upstream"] == [CHARGES]
    assert lake.cli("dataset", "show", CHARGES)["downstream"] == [TABLE]
