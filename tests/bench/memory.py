"""The most memory that legal loads take with default settings: each alone, then all at once under a cap.

The cap is a limit on the process's data segment, which needs no privileges. It counts pages that were never touched
or have been given back, so it lies well above the peak resident size, which is what is judged.
"""

import contextlib
import gzip
import http.client
import itertools
import json
import socket
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from gauges import memory_mb, scratch, show
from rig import HOST, Gateway

RESIDENT_MIB_MAX = 256
DATA_CAP_MIB = 512
IDLE_MB_MAX = 4
MIXED_SECONDS = 45
START = 1_750_000_000
RULES = """
[[rule]]
name = "hot"
match = "plc/temp"
kind = "threshold"
above = 80

[[rule]]
name = "silent"
match = "dev/*"
kind = "stale"
after = "1s"
"""
DENSE_LINES = b"a v=1\n" * 2_500_000
CHART = "/api/v1/readings?sensor=c*&points=4900"
GROUPS = {"sql": "SELECT sensor, time, max(value) AS top FROM readings GROUP BY sensor, time ORDER BY top LIMIT 10"}

Load = Callable[[Gateway], int]


def table(rows: int, step_s: int, prefix: str) -> bytes:
    header = "time" + "".join(f",{prefix}{column}" for column in range(200))
    lines = (f"{START - (rows - row) * step_s}" + f",4{row % 7}.5" * 200 for row in range(rows))
    return "\n".join([header, *lines]).encode()


def send(gateway: Gateway, target: str, body: bytes | None = None, encoding: str = "identity") -> int:
    """Takes the whole answer without keeping it, and gives its status."""
    with contextlib.closing(http.client.HTTPConnection(HOST, gateway.http_port, timeout=300)) as connection:
        connection.request("POST" if body else "GET", target, body, {"Content-Encoding": encoding})
        response = connection.getresponse()
        while response.read(1 << 20):
            pass
        return response.status


def poster(target: str, body: bytes, encoding: str = "identity") -> Load:
    return lambda gateway: send(gateway, target, body, encoding)


def getter(target: str) -> Load:
    return lambda gateway: send(gateway, target)


def stalled(target: str, clients: int) -> Load:
    """Clients that ask, and take nothing for a while."""

    def load(gateway: Gateway) -> int:
        with contextlib.ExitStack() as stack:
            for _ in range(clients):
                client = stack.enter_context(socket.create_connection((HOST, gateway.http_port)))
                client.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            time.sleep(4)
        return 200

    return load


def mqtt_packet(kind: int, body: bytes) -> bytes:
    header, length = bytearray([kind]), len(body)
    while length >= 128:
        header.append(length % 128 + 128)
        length //= 128
    return bytes(header) + bytes([length]) + body


def publisher(payload: bytes) -> Load:
    """One message at QoS 1. A connection that is closed instead of the acknowledgement counts as 503."""

    def load(gateway: Gateway) -> int:
        with socket.create_connection((HOST, gateway.mqtt_port), timeout=300) as client:
            client.sendall(mqtt_packet(0x10, b"\0\4MQTT\4\2\0\0\0\0"))
            client.recv(4)
            with contextlib.suppress(ConnectionError):
                client.sendall(mqtt_packet(0x32, struct.pack(">H", 4) + b"bulk\0\1" + payload))
                if client.recv(4)[:1] == b"\x40":
                    return 200
            return 503

    return load


def fill(gateway: Gateway) -> None:
    assert send(gateway, "/api/v1/readings?format=csv", table(5000, 60, "c")) == 200


def add_sensors(gateway: Gateway, count: int, prefix: str = "dev") -> None:
    """Those under `dev` go stale, and each has an alert."""
    for first in range(0, count, 10_000):
        lines = "".join(f"{prefix}/{number:036x} value=21\n" for number in range(first, first + 10_000))
        assert send(gateway, "/write", lines.encode()) == 204
    time.sleep(3)


def fill_catalog(gateway: Gateway) -> None:
    """Sensors with long names, until one is refused. The PLC comes first."""
    assert send(gateway, "/write", b"plc/temp value=20") == 204
    for first in itertools.count(0, 10_000):
        lines = "".join(f"{number:0250x} value=21\n" for number in range(first, first + 10_000))
        if send(gateway, "/write", lines.encode()) != 204:
            return


@contextlib.contextmanager
def capped() -> Iterator[Gateway]:
    with scratch() as folder:
        gateway = Gateway(folder, RULES)
        gateway.program = ["prlimit", f"--data={DATA_CAP_MIB << 20}", *gateway.program]
        try:
            yield gateway.start()
        finally:
            if gateway.process.poll() is not None:
                print(gateway.log.read_text()[-2000:], file=sys.stderr)
            gateway.kill()


def mib(gateway: Gateway, field: str) -> float:
    return memory_mb(gateway.process.pid, field) * 1e6 / 2**20


def report(title: str, gateway: Gateway, statuses: Counter[int], **more: float) -> float:
    time.sleep(2)
    answers = {f"status_{status}": count for status, count in sorted(statuses.items())}
    show(title, peak_mib=mib(gateway, "VmHWM"), after_mib=mib(gateway, "VmRSS"), **answers, **more)
    return mib(gateway, "VmHWM")


def alone(title: str, loads: list[Load], prepare: Callable[[Gateway], None] = lambda _: None) -> float:
    with capped() as gateway, ThreadPoolExecutor(len(loads)) as pool:
        prepare(gateway)
        statuses = Counter(pool.map(lambda load: load(gateway), loads))
        assert min(statuses) < 300, f"{title}: nothing succeeded: {statuses}"
        return report(title, gateway, statuses)


def mixed(title: str, loads: list[Load], prepare: Callable[[Gateway], None] = lambda _: None) -> float:
    """Each load repeats, beside a PLC whose every reading must be stored and whose alert must come."""
    done = threading.Event()

    def repeat(load: Load) -> Counter[int]:
        statuses: Counter[int] = Counter()
        while not done.is_set():
            status = load(gateway)
            statuses[status] += 1
            done.wait(2 if status == 503 else 0.2)
        return statuses

    with capped() as gateway, ThreadPoolExecutor(len(loads)) as pool:
        fill(gateway)
        prepare(gateway)
        running = [pool.submit(repeat, load) for load in loads]
        slowest_s, end = 0.0, time.monotonic() + MIXED_SECONDS
        try:
            while (started := time.monotonic()) < end:
                assert send(gateway, "/write", b"plc/temp value=20") == 204
                slowest_s = max(slowest_s, time.monotonic() - started)
                time.sleep(0.1)
            assert send(gateway, "/write", b"plc/temp value=120") == 204
            assert gateway.rows("alerts", sensor="plc/temp")
        finally:
            done.set()
        statuses = sum((load.result() for load in running), Counter[int]())
        return report(title, gateway, statuses, slowest_live_write_s=slowest_s)


def memory() -> None:
    with capped() as gateway:
        time.sleep(2)
        idle_mb = memory_mb(gateway.process.pid, "RssAnon")
        show("idle, without mapped code", mb=idle_mb)
    year = poster("/api/v1/readings?format=csv", table(8760, 3600, "h"))
    lines = poster("/write", DENSE_LINES)
    packed_lines = poster("/write", gzip.compress(DENSE_LINES), "gzip")
    message = publisher(b'{"value":1}\n' * 1_300_000)
    chart = getter(CHART)
    query = poster("/api/v1/sql", json.dumps(GROUPS).encode())
    feeds = stalled("/api/v1/events/stream?after=0", 200)
    pages = stalled("/api/v1/overview/stream", 8)
    hours = stalled("/api/v1/tables/hourly/changes?from=2020-01-01T00:00:00Z&sensor=h1*", 4)
    peaks = [
        alone("a year of 200 sensors, twice", [year, year]),
        alone("4 bodies of 2.5 M readings", [lines, lines, packed_lines, packed_lines]),
        alone("4 MQTT messages of 15 MiB", [message] * 4),
        alone("4 charts of 1 M rows", [chart] * 4, fill),
        alone("200 stalled feeds", [feeds], fill),
        alone("90,000 stale sensors, 8 pages", [pages], lambda gateway: add_sensors(gateway, 90_000)),
    ]
    everything = [
        year,
        lines,
        packed_lines,
        message,
        chart,
        chart,
        stalled(CHART, 4),
        query,
        query,
        feeds,
        pages,
        hours,
    ]
    peaks.append(mixed("all at once", everything))
    peaks.append(mixed("all at once, 90,000 sensors", everything, lambda gateway: add_sensors(gateway, 90_000, "any")))
    peaks.append(mixed("all at once, a full catalog", everything, fill_catalog))
    # Rules and alerts are never refused, so the budget makes no promise for this one.
    mixed("all at once, 90,000 stale sensors", everything, lambda gateway: add_sensors(gateway, 90_000))
    if max(peaks) > RESIDENT_MIB_MAX or idle_mb > IDLE_MB_MAX:
        sys.exit(f"the gateway may hold {RESIDENT_MIB_MAX} MiB at most, and {IDLE_MB_MAX} MB when idle")
