"""Brings the clustered table and then fct_merchant_daily up to date. Stopped anywhere, it can simply be run again."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

RAW = "raw/source=shop/entity=payments"
CLUSTERED = "processed/payments"
GOLD = "gold/fct_merchant_daily"
GRAIN = "One row for each merchant_id and day, which is the UTC day on which the payments were ingested."
# Names the version that the aggregate was last made from.
TAG = "fct-merchant-daily"
# One transaction replaces at most this many folders.
DAYS_AT_ONCE = 1000


def lakegate(*arguments: str) -> list[Any]:
    result = subprocess.run(["lakegate", "--json", *arguments], check=True, stdout=subprocess.PIPE, text=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


lakegate("compact", RAW, "--into", CLUSTERED, "--cluster-by", "merchant_id")

now = f"v{lakegate('status')[0]['version']}"
is_tagged = any(tag["name"] == TAG for tag in lakegate("tag", "list"))
changes = lakegate("diff", TAG if is_tagged else "v1", now, f"{CLUSTERED}/")
days = sorted({day for change in changes for day in re.findall(r"/ingestion_date=([\d-]+)/", change["key"])})

for start in range(0, len(days), DAYS_AT_ONCE):
    some = days[start : start + DAYS_AT_ONCE]
    replace = [f"--replace={GOLD}/day={day}/" for day in some]
    aggregate = [sys.executable, str(Path(__file__).with_name("aggregate.py")), *some]
    subprocess.run(["lakegate", "txn", "run", *replace, "--allow-empty", "--", *aggregate], check=True)

if days:
    if is_tagged:
        lakegate("tag", "delete", TAG)
    else:
        lakegate("dataset", "set", GOLD, "--owner", "finance", "--comment", GRAIN, "--freshness", "30m")
    lakegate("tag", "create", TAG, "--at", now)
print("Refreshed:", ", ".join(days) or "nothing")
