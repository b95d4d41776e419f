"""The store over time: a long history, a ring that keeps turning, real waveforms, and the wear on the flash."""

import array
import contextlib
import csv
import itertools
import os
import random
import re
import socket
import socketserver
import struct
import threading
import time
from pathlib import Path

from gauges import folder_bytes, load, median_ms, memory_mb, over_mqtt, running, settled_cpu_seconds, show, start_load
from rig import HOST, Gateway


def metric(gateway: Gateway, name: str) -> float:
    found = re.search(rf"^millrace_{name} (\S+)", gateway.request("GET", "/metrics").body.decode(), re.MULTILINE)
    assert found, f"there is no metric {name}"
    return float(found[1])


def history() -> None:
    """10,000 sensors, with 10 and with 100 million readings."""
    for count in (10_000_000, 100_000_000):
        with running() as gateway:
            report = load(["--url", gateway.url], count=count, sensors=10_000, clients=2, interval="10s")
            peak = memory_mb(gateway.process.pid)
            gateway.kill()
            restart_ms = median_ms(gateway.start, 1)
            middle = time.time() - count / 10_000 * 10 / 2

            def snapshot(gateway: Gateway = gateway, at: float = middle) -> bytes:
                return gateway.request("GET", "/api/v1/snapshot", at=at, sensor="load/*7").body

            assert snapshot().count(b'"sensor"') == 1000
            figures = {"peak_mb": peak, "serving_after_kill_ms": restart_ms, "snapshot_ms": median_ms(snapshot)}
            show(
                f"{count:,} readings",
                per_s=report["per_second"],
                **figures,
                bytes_each=folder_bytes(gateway.data) / count,
            )


def withdrawal_ms(days: int, step_s: int) -> float:
    """The median time to withdraw one reading from the middle of a store of ten sensors."""
    start = (int(time.time()) // 86_400 - days) * 86_400
    with running() as gateway:
        for day in range(days):
            seconds = range(start + day * 86_400, start + (day + 1) * 86_400, step_s)
            lines = "".join(f"s{n} value={random.randrange(1000)} {second}\n" for second in seconds for n in range(10))
            assert gateway.request("POST", "/write", lines.encode(), precision="s").status == 204
        # Both stores are then sealed, so that the reading lies in a segment.
        gateway.stop()
        gateway.start()
        times = itertools.count(start + days // 2 * 86_400, step_s)

        def withdraw() -> None:
            at = next(times)
            assert gateway.api("POST", "corrections", {"sensor": "s3", "from": at, "to": at + 1})["readings"] == 1

        return median_ms(withdraw)


def correction() -> None:
    """One reading withdrawn from a week's store and from a year's. MILLRACE_STEP_S is the time between readings."""
    step_s = int(os.environ.get("MILLRACE_STEP_S", "10"))
    week, year = (withdrawal_ms(days, step_s) for days in (7, 365))
    show("withdrawing one reading", week_ms=week, year_ms=year, ratio=year / week)


def ring() -> None:
    """The smallest budget, values that do not compress, and an SSE reader that never reads."""
    budget = 16 << 20
    with running('[store]\nreadings_size = "16MiB"\n') as gateway, socket.socket() as stalled:
        stalled.connect((HOST, gateway.http_port))
        stalled.sendall(f"GET /api/v1/events/stream?after=0 HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        count, fullest, resident = 60_000_000, 0, []
        with start_load(["--url", gateway.url], count=count, clients=2, values="full") as sender:
            while sender.poll() is None:
                fullest = max(fullest, folder_bytes(gateway.data))
                resident.append(memory_mb(gateway.process.pid, "VmRSS"))
                time.sleep(0.01)
        assert sender.returncode == 0
        quarter, turns = len(resident) // 4, count / metric(gateway, "retained_readings")
        early, late = max(resident[:quarter]), max(resident[-quarter:])
        show("16 MiB", turns=turns, fullest_of_budget=fullest / budget, first_quarter_mb=early, last_quarter_mb=late)


def waveforms() -> None:
    """The CWRU fault recordings, from the folder that MILLRACE_DATA names, a second to a message."""
    if "MILLRACE_DATA" not in os.environ:
        print("MILLRACE_DATA is not set")
        return
    folder, samples = Path(os.environ["MILLRACE_DATA"]) / "cwru", 0
    with running() as gateway, (folder / "index.csv").open() as index:
        for record in (record for record in csv.DictReader(index) if record["fault"] != "healthy"):
            signal, rate = array.array("h", (folder / record["file"]).read_bytes()).tolist(), int(record["rate_hz"])
            shape = {"sensor": record["file"], "sample_rate_hz": rate, "scale": float(record["scale_g"]), "unit": "g"}
            for second in range(len(signal) // rate):
                block = signal[second * rate : (second + 1) * rate]
                gateway.api("POST", "readings", shape | {"time": 1_780_000_000 + second, "samples": block})
                samples += rate
        cpu, peak = settled_cpu_seconds(gateway.process.pid) / samples * 1e6, memory_mb(gateway.process.pid)
        gateway.stop()
        show(
            f"{samples:,} samples", cpu_s_per_million=cpu, peak_mb=peak, bytes_each=folder_bytes(gateway.data) / samples
        )


class NoisyRegisters(socketserver.StreamRequestHandler):
    """A Modbus TCP device whose every register has changed at every poll."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            while len(request := self.rfile.read(12)) == 12:
                count = int.from_bytes(request[10:], "big")
                registers = struct.pack(f">{count}H", *(round(random.gauss(600, 5)) for _ in range(count)))
                head = request[:4] + struct.pack(">H", 3 + 2 * count) + request[6:8]
                self.wfile.write(head + bytes([2 * count]) + registers)


def recycle_logs(gateway: Gateway) -> None:
    """Fills two logs, after which the store writes into used ones, as it does from a plant's second hour on."""
    while metric(gateway, "segments") < 2:
        load(over_mqtt(gateway.mqtt_port), count=50_000, sensors=20, batch=100, prefix="earlier")
    settled_cpu_seconds(gateway.process.pid)


def spend_burst(gateway: Gateway, syncs_per_second: int) -> None:
    """Uses up the burst of small syncs, which would last some minutes. Earlier loads have spent part of it."""
    target = over_mqtt(gateway.mqtt_port)
    while load(target, count=20, sensors=1, inflight=1, prefix="burst")["per_second"] > 2 * syncs_per_second:
        pass


def wear() -> None:
    """200 Modbus points at 1 Hz and 20 MQTT sensors at QoS 1, for two minutes, scaled to a day.

    The device's count takes in every program, so point TMPDIR at a file system that nothing else writes to.
    """
    with socketserver.ThreadingTCPServer((HOST, 0), NoisyRegisters) as device:
        device.daemon_threads = True
        threading.Thread(target=device.serve_forever, daemon=True).start()
        points = ",".join(f'{{name="p{n}",table="holding",address={n},type="u16",scale=0.1}}' for n in range(200))
        plant = f'[[modbus]]\nurl = "tcp://{HOST}:{device.server_address[1]}"\n'
        plant += f'[[modbus.device]]\nname = "plc"\nunit_id = 1\ninterval = "1s"\npoints = [{points}]\n'
        for title, rate, syncs in (("every 10 s", 2, 100), ("every second", 20, 100), ("every second", 20, 1)):
            with running(f"[store]\nsmall_syncs_per_second = {syncs}\n{plant}") as gateway:
                target = over_mqtt(gateway.mqtt_port)
                recycle_logs(gateway)
                if rate > syncs:
                    spend_burst(gateway, syncs)
                os.sync()
                counters = {"device": "device_written_bytes_total", "counted": "written_bytes_total"}
                before = {key: metric(gateway, name) for key, name in counters.items()}
                started = time.monotonic()
                load(target, count=120 * rate, sensors=20, clients=20, rate=rate)
                days = (time.monotonic() - started) / 86_400
                written = {key: metric(gateway, name) - before[key] for key, name in counters.items()}
                show(
                    f"MQTT {title}, {syncs} syncs/s",
                    **{f"{key}_gb_per_day": written[key] / days / 1e9 for key in written},
                )
        device.shutdown()
