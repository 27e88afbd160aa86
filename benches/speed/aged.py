"""A lake aged by churn: 1,000 keys are overwritten again and again, and their history expires."""

import shutil
import statistics
import threading
import time
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from speed.load import MIB, put_all, table
from speed.servers import RULES, Server, lakegate, raw

KEYS = 1000
BRIEF = '\n[zones.churn]\nprefix = "churn/"\nhistory = "1s"\n'


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def churn(server: Server, versions: int) -> float:
    """Gives the longest time for which the statistics were behind meanwhile."""
    gateway, done, lags = server.gateway, threading.Event(), [0.0]
    assert gateway

    def watch() -> None:
        while not done.wait(0.5):
            lags.append(server.metric("lakegate_statistics_lag_seconds"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    put_all(gateway.root, (f"churn/t/{n % KEYS}.csv" for n in range(versions)), b"a,b\n1,2\n", connections=64)
    done.set()
    watcher.join()
    server.settle()
    return max(lags)


def look(server: Server, lag: float) -> list[str]:
    gateway = server.gateway
    assert gateway
    log = statistics.median(seconds(lambda: gateway.cli_lines("log", raw("rare"))) for _ in range(5))
    size = server.catalog_bytes()

    # A scheduled verification renews the snapshot. The one after it is what a lake that is kept up costs.
    gateway.stop()
    gateway.flags += ["--verify-every", "1s"]
    gateway.start()
    verdicts = ["log", "--action", "verify", "--from", datetime.now(UTC).isoformat()]
    gateway.process.wait_until(lambda: gateway.cli_lines(*verdicts), "a verification")
    gateway.stop()
    del gateway.flags[-2:]
    gateway.start()
    verify = seconds(lambda: gateway.cli("audit", "verify", "--from-snapshot"))
    verified = f"{verify:.1f} s, {server.peak_mib():.0f} MiB"

    gateway.stop()
    kept = gateway.folder / "kept"
    kept.mkdir()
    for file in gateway.data.glob("catalog*"):
        shutil.move(file, kept)
    rebuild = seconds(gateway.start) + seconds(lambda: gateway.cli("status"))
    rebuilt = f"{rebuild:.1f} s, {server.peak_mib():.0f} MiB"
    server.settle()
    shutil.rmtree(kept)
    return [f"{size / MIB:.0f} MiB", f"{log:.2f} s", verified, rebuilt, f"{lag:.0f} s"]


def main(folder: Path, options: Namespace) -> None:
    rows, written, aged = [], 0, options.files * 2 // 9
    with lakegate(folder, rules=RULES + BRIEF) as server:
        server.key.put(raw("rare", "one.bin"), b"x")
        for age in [aged // 10, aged // 2, aged, 2 * aged]:
            rows.append([f"{age:,}", *look(server, churn(server, age - written))])
            written = age
    table(["Overwrites", "Catalog", "`log` of a rare prefix", "Verification", "Rebuild", "Statistics lag"], rows)
