"""What it costs to resample a month of one sensor that reports every second."""

import math
import os
import time

from gauges import cpu_seconds, memory_mb, running, settled_cpu_seconds, show

DAYS = int(os.environ.get("MILLRACE_BENCH_DAYS", "30"))
DAY_S = 86_400
RUNS = 5


def resample() -> None:
    start = (int(time.time()) // DAY_S - DAYS) * DAY_S
    with running() as gateway:
        for day in range(DAYS):
            seconds = range(start + day * DAY_S, start + (day + 1) * DAY_S)
            lines = "".join(f"level value={50 + 40 * math.sin(second / 900):.2f} {second}\n" for second in seconds)
            assert gateway.request("POST", "/write", lines.encode()).status == 204
        gateway.stop()
        pid = gateway.start().process.pid
        for every in ("1d", "1h", "1m"):
            query = {"from_": start, "to": start + DAYS * DAY_S, "every": every}
            before = settled_cpu_seconds(pid)
            for _ in range(RUNS):
                assert sum(row["count"] for row in gateway.rows("resample", **query)) == DAYS * DAY_S
            cpu_s = (cpu_seconds(pid) - before) / RUNS
            figures = {"cpu_s": cpu_s, "million_per_cpu_s": DAYS * DAY_S / 1e6 / cpu_s, "peak_mb": memory_mb(pid)}
            show(f"{DAYS} days at 1 Hz, every {every}", **figures)
