"""A mixed plant for an hour, with the gateway's memory capped: does it stay flat, and does everything keep up?

The cap is a limit on the process's data segment, as in `memory`. MILLRACE_BENCH_SECONDS shortens the run.
"""

import contextlib
import http.server
import os
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator

from gauges import cpu_seconds, memory_mb, over_mqtt, scratch, show, start_load
from rig import HOST, SIMULATOR, Gateway, end, spare_port, wait_for

SECONDS = int(os.environ.get("MILLRACE_BENCH_SECONDS", "3600"))
DATA_CAP_MIB = 256
CLIENTS = 500
VIBRATION_CHANNELS = 8
MODBUS_DEVICES = 20
REFRESH_S = 5
PAGES: dict[str, dict[str, object]] = {
    "machines": {},
    "alerts": {},
    "sources": {},
    "readings": {"sensor": "pump-0/vib/velocity_rms", "from": "-1h", "points": 800},
    "spectrum": {"sensor": "pump-0/vib"},
}


def scenario() -> str:
    overheating = 'fault = [{ kind = "overheating", from = "1m", lasts = "3m", every = "8m" }]'
    failing = 'fault = [{ kind = "outer_race", from = "10m", ramp = "40m" }]'
    pumps = (f'name = "pump-{n}"\nvia = "frames"\n{failing * (n == 0)}' for n in range(VIBRATION_CHANNELS))
    fans = (f'name = "fan-{n}"\nvia = "modbus_tcp"\n{overheating * (n < 4)}' for n in range(MODBUS_DEVICES))
    return "".join(f"[[machine]]\n{machine}\n" for machine in (*pumps, *fans))


class Discard(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(204)
        self.end_headers()


@contextlib.contextmanager
def uplink() -> Iterator[str]:
    """The config of an uplink to a receiver that keeps nothing."""
    with http.server.ThreadingHTTPServer((HOST, 0), Discard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f'[[uplink]]\nname = "office"\nurl = "http://{HOST}:{server.server_port}/write"\n'
        server.shutdown()


def follow_feed(gateway: Gateway) -> None:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{gateway.url}/api/v1/overview/stream") as feed:
        for _ in feed:
            pass


def watch(gateway: Gateway, clients: subprocess.Popen[bytes]) -> list[float]:
    """Does what an open dashboard does until the clients have finished. Gives the gateway's own memory meanwhile."""
    threading.Thread(target=follow_feed, args=[gateway], daemon=True).start()
    own_mb = []
    while clients.poll() is None:
        time.sleep(REFRESH_S)
        for route, query in PAGES.items():
            gateway.api("GET", route, None, **query)
        own_mb.append(memory_mb(gateway.process.pid, "RssAnon"))
    return own_mb


def plant() -> None:
    with scratch() as folder, uplink() as uplink_config, contextlib.ExitStack() as running:
        gateway = Gateway(folder)
        gateway.program = ["prlimit", f"--data={DATA_CAP_MIB << 20}", *gateway.program]
        gateway.mqtt_port = spare_port()
        broker = over_mqtt(gateway.mqtt_port)
        machines_file, written = folder / "scenario.toml", folder / "written.toml"
        machines_file.write_text(scenario())
        flags = [*broker, "--modbus", f"{HOST}:0", "--write-config", str(written)]
        running.callback(end, subprocess.Popen([SIMULATOR, "plant", machines_file, *flags], stderr=subprocess.DEVNULL))
        gateway.config.write_text(
            wait_for("the config", lambda: written.read_text() if written.exists() else None) + uplink_config
        )
        running.callback(gateway.start().kill)
        wait_for("a spectrum", lambda: "pump-0/vib/velocity_rms" in gateway.latest())

        pid, started = gateway.process.pid, time.monotonic()
        cpu_before = cpu_seconds(pid)
        clients = start_load(broker, count=CLIENTS * SECONDS, rate=CLIENTS, clients=CLIENTS, inflight=1, batch=1)
        running.callback(end, clients)
        own_mb = watch(gateway, clients)
        share = (cpu_seconds(pid) - cpu_before) / (time.monotonic() - started)

        stored = sum(row["count"] for row in gateway.rows("hourly", sensor="load/*"))
        assert stored == CLIENTS * SECONDS, f"{stored} of the clients' readings are stored"
        sources = gateway.rows("sources")
        assert not (failing := [source for source in sources if source["state"] in ("down", "degraded")]), failing
        quarter = len(own_mb) // 4
        peaks = {f"quarter_{n + 1}_mb": max(own_mb[n * quarter : (n + 1) * quarter]) for n in range(4)}
        alerts = len(gateway.rows("alerts/episodes"))
        show(f"{SECONDS} s", share_of_a_core=share, peak_mb=memory_mb(pid), **peaks, alerts=alerts)
