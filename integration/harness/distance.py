"""A TCP relay that puts a local server at a distance, and notes what is sent to it."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

REQUEST_LINE = re.compile(rb"(?:PUT|GET|HEAD|POST|DELETE) /\S*(?= HTTP/1\.1\r\n)")


@dataclass
class Trip:
    """What a client sent on one connection before it next heard from the server."""

    connection: int
    sent: bytes


class Distance:
    def __init__(self, target: int, seconds: float) -> None:
        self.target, self.seconds = target, seconds
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port: int = self.listener.getsockname()[1]
        self.trips: list[Trip] = []

    def during(self, work: Callable[[], object]) -> list[Trip]:
        self.trips = []
        work()
        return list(self.trips)


class _End(asyncio.Protocol):
    """One side of a connection. What it receives goes to the other side after the delay."""

    def __init__(self, distance: Distance, client: "_End | None" = None) -> None:
        self.distance, self.is_client = distance, client is None
        self.other: _End = client or _End(distance, self)
        self.transport: asyncio.Transport | None = None
        self.waiting: list[bytes] = []
        self.trip: Trip | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport, loop = transport, asyncio.get_running_loop()
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.is_client:
            self.dial = loop.create_task(loop.create_connection(lambda: self.other, "127.0.0.1", self.distance.target))
        for data in self.waiting:
            self.deliver(data)

    def data_received(self, data: bytes) -> None:
        if self.is_client and self.trip is None:
            self.trip = Trip(id(self), b"")
            self.distance.trips.append(self.trip)
        if self.trip:
            self.trip.sent = (self.trip.sent + data[:2048] + data[2048:][-64:])[:16384]
        asyncio.get_running_loop().call_later(self.distance.seconds, self.other.deliver, data)

    def connection_lost(self, _: Exception | None) -> None:
        self.data_received(b"")

    def deliver(self, data: bytes) -> None:
        self.trip = None
        if self.transport is None:
            self.waiting.append(data)
        elif not data:
            self.transport.close()
        elif not self.transport.is_closing():
            self.transport.write(data)


def requests(trips: list[Trip]) -> list[str]:
    """The method and the path of each HTTP request."""
    return [line.group().decode() for trip in trips if (line := REQUEST_LINE.match(trip.sent))]


def until_committed(trips: list[Trip]) -> list[Trip]:
    """Leaves out what follows a file's commit: the shipping of its ledger entry, which no client waits for."""
    ends = [at + 1 for at, trip in enumerate(trips) if b"COMMIT\0" in trip.sent and b"entry:" in trip.sent]
    return trips[: min(ends, default=len(trips))]


def most_under_lock(trips: list[Trip]) -> int:
    """The round trips of the longest PostgreSQL transaction that took the catalog's lock."""
    holding: dict[int, int] = {}
    most = 0
    for trip in trips:
        # A starting gateway also takes it, for the one statement that makes its table.
        if b"pg_advisory_xact_lock" in trip.sent and b"BEGIN" in trip.sent:
            holding[trip.connection] = 0
        if trip.connection in holding:
            holding[trip.connection] += 1
            most = max(most, holding[trip.connection])
        if b"COMMIT\0" in trip.sent or b"ROLLBACK\0" in trip.sent:
            holding.pop(trip.connection, None)
    return most


@contextmanager
def at_distance(target: int, seconds: float) -> Iterator[Distance]:
    """`seconds` is the delay each way."""
    distance, loop = Distance(target, seconds), asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(lambda: _End(distance), sock=distance.listener, backlog=1024))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield distance
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
