"""DuckDB with `httpfs` from its PyPI package, so that it downloads nothing."""

from importlib.resources import files
from typing import Any

import duckdb

from harness.s3 import Key
from harness.tools import REGION

HTTPFS = str(files("duckdb_extension_httpfs") / "extensions" / f"v{duckdb.__version__}" / "httpfs.duckdb_extension")


def connect(key: Key) -> Any:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.load_extension(HTTPFS)
    connection.execute(
        "CREATE SECRET (TYPE s3, ENDPOINT ?, KEY_ID ?, SECRET ?, REGION ?, URL_STYLE 'path', USE_SSL false)",
        [key.address, key.access_key, key.secret_key, REGION],
    )
    return connection
