"""How long an alert and a query take: on an idle gateway, under load, and on a disk as slow as an SD card."""

import contextlib
import http.client
import itertools
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gauges import load, median_ms, milliseconds, over_mqtt, running, scratch, show, start_load
from ingest import CROWD, measure
from rig import HOST, Gateway, wait_for

RULE = '[[rule]]\nname = "high"\nmatch = "probe"\nkind = "threshold"\nabove = 50\n'
SLOW_SYNC = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>
int fdatasync(int file) { usleep(20000); return syscall(SYS_fdatasync, file); }
int fsync(int file) { usleep(20000); return syscall(SYS_fsync, file); }
"""


@contextlib.contextmanager
def alert_trips(gateway: Gateway) -> Iterator[Callable[[], None]]:
    """Gives an action that publishes across the limit, one way and then the other, and waits for the alert's event."""
    feed, values = http.client.HTTPConnection(HOST, gateway.http_port), itertools.cycle([b"90", b"10"])
    with contextlib.closing(feed), socket.create_connection((HOST, gateway.mqtt_port)) as broker:
        broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        broker.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
        broker.recv(4)
        feed.request("GET", "/api/v1/alerts/stream")
        events = feed.getresponse()

        def trip() -> None:
            broker.sendall(b"\x30\x09\x00\x05probe" + next(values))
            next(line for line in events if line.startswith(b"data:"))

        yield trip


def sync_ms(folder: Path) -> float:
    with (folder / "floor").open("wb", buffering=0) as file:

        def append() -> None:
            file.write(bytes(4096))
            os.fdatasync(file.fileno())

        return median_ms(append, 201)


def show_latencies(title: str, gateway: Gateway, floor_ms: float, runs: int, pause_s: float = 0) -> None:
    """A pause of up to `pause_s` before each alert keeps them from falling into step with a load."""
    alerts, chance = [], random.Random(1)
    with alert_trips(gateway) as trip:
        for _ in range(runs):
            if pause_s:
                time.sleep(chance.uniform(0, pause_s))
            alerts += milliseconds(trip, 1)
    alerts.sort()
    middle = alerts[runs // 2]
    show(f"alert, {title}", median_ms=middle, p99_ms=alerts[runs * 99 // 100], syncs=middle / floor_ms)


def show_queries(title: str, gateway: Gateway) -> None:
    def ask(route: str, **query: object) -> float:
        return median_ms(lambda: gateway.request("GET", f"/api/v1/{route}", None, None, sensor="load/*", **query), 11)

    past = time.time() - 25_000
    show(
        f"1,000 sensors, {title}",
        latest_ms=ask("latest"),
        snapshot_ms=ask("snapshot", at=past),
        hourly_ms=ask("hourly"),
    )


@contextlib.contextmanager
def loaded(gateway: Gateway, begun_after: int, options: dict[str, Any]) -> Iterator[None]:
    """Keeps an MQTT load running, from the moment that it has stored so many events."""
    before = gateway.api("GET", "latest")["offset"]
    with start_load(over_mqtt(gateway.mqtt_port), **options) as sender:
        try:
            wait_for("the load", lambda: gateway.api("GET", "latest", sensor="probe")["offset"] > before + begun_after)
            yield
        finally:
            sender.kill()


def flooded(gateway: Gateway) -> contextlib.AbstractContextManager[None]:
    return loaded(gateway, 100_000, {"count": 200_000_000, "batch": 100, "prefix": "flood"})


def crowded(gateway: Gateway) -> contextlib.AbstractContextManager[None]:
    return loaded(gateway, 10_000, CROWD | {"count": 5_000_000, "prefix": "crowd"})


def latency() -> None:
    with running(RULE) as gateway:
        load(["--url", gateway.url], count=5_000_000, interval="10s")
        floor_ms = sync_ms(gateway.folder)
        show("one fdatasync", median_ms=floor_ms)
        show_latencies("idle", gateway, floor_ms, 400)
        show_queries("idle", gateway)
        with crowded(gateway):
            show_latencies("among 500 clients", gateway, floor_ms, 400, pause_s=0.01)
        with flooded(gateway):
            show_latencies("during full ingest", gateway, floor_ms, 400)
            show_queries("during full ingest", gateway)


def slow_disk() -> None:
    """Every sync takes 20 ms longer."""
    with scratch() as folder:
        library = folder / "slow_sync.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=SLOW_SYNC.encode(), check=True)
        with running(RULE, preload=library) as gateway:
            floor_ms = 20 + sync_ms(folder)
            for inflight in (1000, 10_000):
                report = load(over_mqtt(gateway.mqtt_port), count=inflight * 200, inflight=inflight, prefix=inflight)
                show(f"MQTT, {inflight:,} in flight", per_s=report["per_second"], p99_ms=report["latency_ms"]["p99"])
            report = load(["--url", gateway.url], count=5_000_000, clients=8)
            show("line protocol, 8 clients", per_s=report["per_second"], p99_ms=report["latency_ms"]["p99"])
            show("500 clients, 5,000 a second", **measure(gateway.process.pid, over_mqtt(gateway.mqtt_port), CROWD))
            show_latencies("idle", gateway, floor_ms, 100)
            with crowded(gateway):
                show_latencies("among 500 clients", gateway, floor_ms, 100, pause_s=0.04)
            with flooded(gateway):
                show_latencies("during full ingest", gateway, floor_ms, 100)
