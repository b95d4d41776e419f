"""What delays that wait for the clock cost an idle gateway."""

import os
import time

from gauges import cpu_seconds, running, settled_cpu_seconds, show

SENSORS = 10_000
SECONDS = float(os.environ.get("IDLE_SECONDS", "30"))
RULES = """
[[rule]]
name = "hot"
match = "*/temp"
kind = "threshold"
above = 80
for = "1h"

[[rule]]
name = "source"
match = "*"
kind = "source"
"""


def idle_percent(value: float, pending: int) -> float:
    """Of one core, after each sensor has sent that value."""
    with running(RULES) as gateway:
        gateway.api("POST", "readings", [{"sensor": f"m{index}/temp", "value": value} for index in range(SENSORS)])
        definitions = gateway.api("GET", f"events?kind=definition&limit={2 * SENSORS}")["rows"]
        assert sum(row["defines"] == "delay" for row in definitions) == pending
        before, started = settled_cpu_seconds(gateway.process.pid), time.monotonic()
        time.sleep(SECONDS)
        return 100 * (cpu_seconds(gateway.process.pid) - before) / (time.monotonic() - started)


def delays() -> None:
    calm, waiting = idle_percent(20, pending=0), idle_percent(90, pending=SENSORS)
    show("idle, percent of a core", no_delay=calm, pending_10_000=waiting, ratio=waiting / calm)
