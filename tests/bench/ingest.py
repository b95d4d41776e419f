"""How fast readings are taken in, and at what cost in CPU, memory and disk, alone and beside the peers."""

import contextlib
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gauges import folder_bytes, load, memory_mb, over_mqtt, running, scratch, settled_cpu_seconds, show
from rig import HOST, accepts, spare_port, wait_for

MAINTENANCE_ROUND_S = 1.5
SCALARS: dict[str, Any] = {"count": 5_000_000, "sensors": 1000, "clients": 2, "interval": "10s"}
MESSAGES: dict[str, Any] = {"count": 2_000_000, "sensors": 1000, "inflight": 1000, "batch": 100}
# What sensors really do: many of them, each waiting for its acknowledgement.
CROWD: dict[str, Any] = {"count": 100_000, "rate": 5000, "clients": 500, "inflight": 1, "batch": 1}


def measure(pid: int, target: list[str], options: dict[str, Any]) -> dict[str, float]:
    idle = settled_cpu_seconds(pid)
    report = load(target, **options)
    cpu = (settled_cpu_seconds(pid) - idle) / report["acknowledged"] * 1e6
    return {"per_s": report["per_second"], "cpu_s_per_million": cpu, "peak_mb": memory_mb(pid)}


def ours(options: dict[str, Any], mqtt: bool = False) -> dict[str, float]:
    with running() as gateway:
        target = over_mqtt(gateway.mqtt_port) if mqtt else ["--url", gateway.url]
        figures = measure(gateway.process.pid, target, options)
        stored = sum(row["count"] for row in gateway.rows("hourly", limit=250_000))
        assert stored == options["count"], f"{stored} readings are stored"
        # A stop seals the last log, and the next start merges what is due.
        gateway.stop()
        gateway.start()
        time.sleep(MAINTENANCE_ROUND_S)
        settled_cpu_seconds(gateway.process.pid)
        gateway.stop()
        return figures | {"bytes_each": folder_bytes(gateway.data) / stored}


def mqtt() -> None:
    show("JSON, one client", **ours(MESSAGES, mqtt=True))
    show("binary frames", **ours(MESSAGES | {"payload": "frames"}, mqtt=True))
    one_by_one = {"count": 500_000, "clients": 500, "inflight": 1, "batch": 1}
    show("500 clients, one in flight each", **ours(MESSAGES | one_by_one, mqtt=True))


def scalars() -> None:
    show("1,000 sensors in turn", **ours(SCALARS))
    show("in random order", **ours(SCALARS | {"order": "random"}))
    show("values with every bit used", **ours(SCALARS | {"values": "full"}))
    show("100,000 sensors", **ours(SCALARS | {"sensors": 100_000}))
    show("the same for ten times as long", **ours(SCALARS | {"sensors": 100_000, "count": 50_000_000}))


@contextlib.contextmanager
def peer(arguments: list[str | Path], port: int) -> Iterator[int]:
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(f"{arguments[0]} to listen", lambda: accepts(port))
            yield process.pid
        finally:
            process.terminate()


def influxdb(folder: Path) -> dict[str, float]:
    port, config = spare_port(), folder / "influxdb.conf"
    config.write_text(
        f'reporting-enabled = false\nreporting-disabled = true\nbind-address = "{HOST}:{spare_port()}"\n'
        f'meta = {{ dir = "{folder}/meta" }}\ndata = {{ dir = "{folder}/data", wal-dir = "{folder}/wal" }}\n'
        f'http = {{ bind-address = "{HOST}:{port}", log-enabled = false }}\nmonitor = {{ store-enabled = false }}\n'
    )
    with peer(["influxd", "run", "-config", config], port) as pid:
        urllib.request.urlopen(f"http://{HOST}:{port}/query", b"q=CREATE+DATABASE+load").close()
        return measure(pid, ["--url", f"http://{HOST}:{port}"], SCALARS)


def victoria_metrics(folder: Path) -> dict[str, float]:
    port = spare_port()
    with peer(["victoria-metrics", f"-httpListenAddr={HOST}:{port}", f"-storageDataPath={folder}"], port) as pid:
        return measure(pid, ["--url", f"http://{HOST}:{port}"], SCALARS)


def mosquitto(folder: Path, options: dict[str, Any]) -> dict[str, float]:
    port, config = spare_port(), folder / "mosquitto.conf"
    config.write_text(f"listener {port} {HOST}\nallow_anonymous true\nset_tcp_nodelay true\nmax_inflight_messages 0\n")
    with peer(["mosquitto", "-c", config], port) as pid:
        return measure(pid, over_mqtt(port), options)


def peers() -> None:
    """Each peer that is installed, with how many times better Millrace is on the same load."""
    lines, flood, crowd = ours(SCALARS), ours(MESSAGES, mqtt=True), ours(CROWD, mqtt=True)
    races: list[tuple[str, str, dict[str, float], Callable[[Path], dict[str, float]]]] = [
        ("line protocol", "influxd", lines, influxdb),
        ("line protocol", "victoria-metrics", lines, victoria_metrics),
        ("one client's flood", "mosquitto", flood, lambda folder: mosquitto(folder, MESSAGES)),
        ("500 clients", "mosquitto", crowd, lambda folder: mosquitto(folder, CROWD)),
    ]
    for title, program, mine, run in races:
        show(f"Millrace, {title}", **mine)
        if not shutil.which(program):
            print(f"{program} is not installed")
            continue
        with scratch() as folder:
            theirs = run(folder)
        show(program, **theirs)
        costs = {name: theirs[name] / mine[name] for name in ("cpu_s_per_million", "peak_mb")}
        show("  Millrace's lead", per_s=mine["per_s"] / theirs["per_s"], **costs)
