"""Each lake tool behind the same three verbs, set up as docs/clients.md says.

A load is a list of row ids for one day. Tools write it under names that no other load has.
"""

import gzip
import json
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import deltalake
import dlt
import pandas
import polars
import pyarrow
import pyarrow.dataset
import pyarrow.fs
import s3fs
from pyiceberg.catalog.sql import SqlCatalog

from harness import duck
from harness.s3 import Key
from harness.spark import Spark
from harness.tools import REGION, Argument, run

DAY = "ingestion_date"


def rows(day: str, ids: list[int]) -> Any:
    return pyarrow.table({"id": ids, DAY: [day] * len(ids)})


def json_lines(ids: list[int]) -> bytes:
    return gzip.compress("".join(json.dumps({"id": id}) + "\n" for id in ids).encode(), mtime=0)


def ids_in(page: bytes) -> list[int]:
    return [json.loads(line)["id"] for line in gzip.decompress(page).splitlines()]


class Client(ABC):
    def __init__(self, key: Key, folder: Path) -> None:
        self.key = key
        self.folder = folder

    @abstractmethod
    def write(self, dataset: str, day: str, ids: list[int]) -> None: ...

    @abstractmethod
    def read(self, dataset: str) -> list[int]: ...

    @abstractmethod
    def files(self, dataset: str) -> list[str]:
        """What the tool finds under `dataset`, as keys or as URLs."""


class SparkBatch(Client):
    committer = "default"
    spark: Spark

    def session(self) -> Any:
        return self.spark.using(self.key, self.committer)

    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        frame = self.session().range(min(ids), max(ids) + 1, numPartitions=1).selectExpr("id", f"'{day}' AS {DAY}")
        frame.write.mode("append").partitionBy(DAY).parquet(self.key.url(dataset, "s3a"))

    def read(self, dataset: str) -> list[int]:
        return [row.id for row in self.session().read.parquet(self.key.url(dataset, "s3a")).collect()]

    def files(self, dataset: str) -> list[str]:
        return self.session().read.parquet(self.key.url(dataset, "s3a")).inputFiles()


class SparkMagic(SparkBatch):
    committer = "magic"


class SparkStreaming(SparkBatch):
    """Each load is a micro-batch of one query, which resumes from its checkpoint in the lake."""

    checkpoint = "sandbox/checkpoints/charges"

    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        (self.folder / f"{uuid.uuid4()}.json").write_text("\n".join(map(json.dumps, rows(day, ids).to_pylist())))
        source = self.session().readStream.schema(f"id long, {DAY} string").json(str(self.folder))
        sink = source.writeStream.partitionBy(DAY).option("checkpointLocation", self.key.url(self.checkpoint, "s3a"))
        sink.trigger(availableNow=True).start(self.key.url(dataset, "s3a"), format="parquet").awaitTermination()


class PyArrow(Client):
    def filesystem(self) -> Any:
        return pyarrow.fs.S3FileSystem(
            endpoint_override=self.key.endpoint,
            access_key=self.key.access_key,
            secret_key=self.key.secret_key,
            region=REGION,
        )

    def write(self, dataset: str, day: str, ids: list[int], unique: bool = True) -> None:
        pyarrow.dataset.write_dataset(
            rows(day, ids),
            f"{self.key.bucket}/{dataset}",
            filesystem=self.filesystem(),
            format="parquet",
            partitioning=[DAY],
            partitioning_flavor="hive",
            existing_data_behavior="overwrite_or_ignore",
            basename_template=f"{uuid.uuid4()}-{{i}}.parquet" if unique else None,
        )

    def open(self, dataset: str) -> Any:
        return pyarrow.dataset.dataset(f"{self.key.bucket}/{dataset}", filesystem=self.filesystem())

    def read(self, dataset: str) -> list[int]:
        return self.open(dataset).to_table()["id"].to_pylist()

    def files(self, dataset: str) -> list[str]:
        return self.open(dataset).files


class DuckDb(Client):
    def write(self, dataset: str, day: str, ids: list[int], unique: bool = True) -> None:
        options = f"FORMAT parquet, PARTITION_BY ({DAY}), {'APPEND' if unique else 'OVERWRITE_OR_IGNORE'}"
        with duck.connect(self.key) as db:
            db.register("load", rows(day, ids))
            db.execute(f"COPY load TO '{self.key.url(dataset)}' ({options})")

    def column(self, query: str, dataset: str) -> list[Any]:
        with duck.connect(self.key) as db:
            return [row[0] for row in db.execute(query, [self.key.url(f"{dataset}/*/*.parquet")]).fetchall()]

    def read(self, dataset: str) -> list[int]:
        return self.column("SELECT id FROM read_parquet(?)", dataset)

    def files(self, dataset: str) -> list[str]:
        return self.column("SELECT file FROM glob(?)", dataset)


class Polars(Client):
    def options(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.key.env.items()}

    def write(self, dataset: str, day: str, ids: list[int], unique: bool = True) -> None:
        def name(file: Any) -> str:
            return f"{DAY}={file.partition_keys[DAY].item()}/{uuid.uuid4()}.parquet"

        target = polars.PartitionBy(self.key.url(f"{dataset}/"), key=DAY, file_path_provider=name if unique else None)
        polars.DataFrame(rows(day, ids)).lazy().sink_parquet(target, storage_options=self.options())

    def scan(self, dataset: str) -> Any:
        url = self.key.url(f"{dataset}/**/*.parquet")
        return polars.scan_parquet(url, storage_options=self.options(), include_file_paths="path").collect()

    def read(self, dataset: str) -> list[int]:
        return self.scan(dataset)["id"].to_list()

    def files(self, dataset: str) -> list[str]:
        return self.scan(dataset)["path"].unique().to_list()


class PandasS3fs(Client):
    def options(self) -> dict[str, Any]:
        return {
            "endpoint_url": self.key.endpoint,
            "key": self.key.access_key,
            "secret": self.key.secret_key,
            "skip_instance_cache": True,
        }

    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        frame = rows(day, ids).to_pandas()
        frame.to_parquet(self.key.url(dataset), partition_cols=[DAY], storage_options=self.options())

    def read(self, dataset: str) -> list[int]:
        return pandas.read_parquet(self.key.url(dataset), storage_options=self.options())["id"].tolist()

    def files(self, dataset: str) -> list[str]:
        return s3fs.S3FileSystem(**self.options()).find(self.key.url(dataset))


class DeltaRs(Client):
    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        url = self.key.url(dataset)
        deltalake.write_deltalake(url, rows(day, ids), mode="append", partition_by=[DAY], storage_options=self.key.env)

    def open(self, dataset: str) -> Any:
        return deltalake.DeltaTable(self.key.url(dataset), storage_options=self.key.env)

    def read(self, dataset: str) -> list[int]:
        return self.open(dataset).to_pyarrow_table(engine="datafusion")["id"].to_pylist()

    def files(self, dataset: str) -> list[str]:
        return self.open(dataset).file_uris()


class PyIceberg(Client):
    def open(self, dataset: str) -> Any:
        settings = {
            "uri": f"sqlite:///{self.folder}/iceberg.db",
            "s3.endpoint": self.key.endpoint,
            "s3.access-key-id": self.key.access_key,
            "s3.secret-access-key": self.key.secret_key,
            "s3.region": REGION,
        }
        catalog = SqlCatalog("lake", **settings)
        catalog.create_namespace_if_not_exists("lake")
        schema = rows("", [0]).schema
        return catalog.create_table_if_not_exists(("lake", dataset), schema, location=self.key.url(dataset))

    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        self.open(dataset).append(rows(day, ids))

    def read(self, dataset: str) -> list[int]:
        return self.open(dataset).scan().to_arrow()["id"].to_pylist()

    def files(self, dataset: str) -> list[str]:
        return [task.file.file_path for task in self.open(dataset).scan().plan_files()]


class Dlt(Client):
    def pipeline(self, dataset: str, day: str = "") -> tuple[Any, str]:
        zone, source, entity = dataset.split("/")
        destination = dlt.destinations.filesystem(
            bucket_url=self.key.url(zone),
            credentials={
                "endpoint_url": self.key.endpoint,
                "aws_access_key_id": self.key.access_key,
                "aws_secret_access_key": self.key.secret_key,
                "region_name": REGION,
            },
            layout="entity={table_name}/ingestion_date={day}/{load_id}.{file_id}.{ext}",
            extra_placeholders={"day": day},
            enable_dataset_name_normalization=False,
        )
        pipeline = dlt.pipeline("ingest", str(self.folder), destination=destination, dataset_name=source)
        return pipeline, entity.removeprefix("entity=")

    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        pipeline, table = self.pipeline(dataset, day)
        pipeline.run([{"id": id} for id in ids], table_name=table)

    def read(self, dataset: str) -> list[int]:
        store = self.pipeline(dataset)[0].destination_client().fs_client
        return [id for path in self.files(dataset) for id in ids_in(store.read_bytes(path))]

    def files(self, dataset: str) -> list[str]:
        pipeline, table = self.pipeline(dataset)
        return pipeline.destination_client().list_table_files(table)


class Boto3(Client):
    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        self.key.put(f"{dataset}/{DAY}={day}/page={ids[0]:05}.jsonl.gz", json_lines(ids))

    def read(self, dataset: str) -> list[int]:
        return [id for key in self.files(dataset) for id in ids_in(self.key.get(key))]

    def files(self, dataset: str) -> list[str]:
        return self.key.keys(f"{dataset}/")


class FileTool(Client):
    """A command that copies folders. Every load goes to an outbox, and the whole outbox is sent each time."""

    @abstractmethod
    def tool(self, *arguments: Argument) -> str: ...

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    def remote(self, dataset: str) -> str:
        return self.key.url(f"{dataset}/")

    def write(self, dataset: str, day: str, ids: list[int]) -> None:
        page = self.folder / "outbox" / f"{DAY}={day}" / f"page={ids[0]:05}.jsonl.gz"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_bytes(json_lines(ids))
        self.send(dataset)

    def send(self, dataset: str) -> None:
        self.copy(f"{self.folder}/outbox/", self.remote(dataset))

    def read(self, dataset: str) -> list[int]:
        inbox = self.folder / str(uuid.uuid4())
        self.copy(self.remote(dataset), f"{inbox}/")
        return [id for page in inbox.rglob("*.gz") for id in ids_in(page.read_bytes())]


class AwsCp(FileTool):
    def tool(self, *arguments: Argument) -> str:
        return run("aws", "s3", *arguments, env=self.key.env).stdout

    def copy(self, source: str, target: str) -> None:
        self.tool("cp", "--recursive", source, target)

    def files(self, dataset: str) -> list[str]:
        return [line.split()[-1] for line in self.tool("ls", "--recursive", self.remote(dataset)).splitlines()]


class AwsSync(AwsCp):
    def copy(self, source: str, target: str) -> None:
        self.tool("sync", source, target)


class Rclone(FileTool):
    def tool(self, *arguments: Argument) -> str:
        remote = {
            "RCLONE_CONFIG_GATE_TYPE": "s3",
            "RCLONE_CONFIG_GATE_PROVIDER": "Other",
            "RCLONE_CONFIG_GATE_ENDPOINT": self.key.endpoint,
            "RCLONE_CONFIG_GATE_ACCESS_KEY_ID": self.key.access_key,
            "RCLONE_CONFIG_GATE_SECRET_ACCESS_KEY": self.key.secret_key,
        }
        return run("rclone", *arguments, env=remote).stdout

    def remote(self, dataset: str) -> str:
        return f"gate:{self.key.bucket}/{dataset}/"

    def copy(self, source: str, target: str) -> None:
        self.tool("copy", source, target)

    def files(self, dataset: str) -> list[str]:
        names = self.tool("lsf", "--recursive", "--files-only", self.remote(dataset))
        return [f"{dataset}/{name}" for name in names.splitlines()]


class S5cmd(FileTool):
    def tool(self, *arguments: Argument) -> str:
        return run("s5cmd", *arguments, env=self.key.env | {"S3_ENDPOINT_URL": self.key.endpoint}).stdout

    def copy(self, source: str, target: str) -> None:
        self.tool("sync", f"{source}*", target)

    def files(self, dataset: str) -> list[str]:
        return self.tool("ls", "--show-fullpath", f"{self.remote(dataset)}*").splitlines()


class Mc(FileTool):
    def tool(self, *arguments: Argument) -> str:
        alias = f"http://{self.key.access_key}:{self.key.secret_key}@{self.key.address}"
        return run("mc", "--quiet", *arguments, env={"MC_HOST_gate": alias}).stdout

    def remote(self, dataset: str) -> str:
        return f"gate/{self.key.bucket}/{dataset}/"

    def copy(self, source: str, target: str) -> None:
        self.tool("cp", "--recursive", source, target)

    def files(self, dataset: str) -> list[str]:
        lines = self.tool("ls", "--json", "--recursive", self.remote(dataset)).splitlines()
        return [f"{dataset}/{json.loads(line)['key']}" for line in lines]
