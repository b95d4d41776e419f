"""What it costs to follow a PLC."""

import os
import time

from gauges import cpu_seconds, memory_mb, running, settled_cpu_seconds, show
from plc import Plc
from rig import Gateway, wait_for

NODES = int(os.environ.get("MILLRACE_BENCH_NODES", "5000"))
SECONDS = int(os.environ.get("MILLRACE_BENCH_SECONDS", "60"))


def accepted(gateway: Gateway) -> int:
    sources = gateway.rows("sources")
    return sum(int(source["counters"]["accepted"]) for source in sources if source["kind"] == "opcua_server")


def opcua() -> None:
    """Every node of an asyncua server changes once a second. It needs the package asyncua."""
    plc = Plc().start()
    try:
        plc.do("add_crowd", NODES)
        with running(f'[[opcua]]\nname = "plc"\nurl = "{plc.url}"\ntimeout = "1m"\nbrowse = ["Crowd"]\n') as gateway:
            pid = gateway.process.pid
            wait_for("the first values", lambda: accepted(gateway) == NODES)
            cpu_before, started = settled_cpu_seconds(pid), time.monotonic()
            for second in range(1, SECONDS + 1):
                plc.do("write_crowd", NODES, second * 0.37)
                time.sleep(max(0, started + second - time.monotonic()))
            elapsed = time.monotonic() - started
            cpu = cpu_seconds(pid) - cpu_before
            wait_for("every change", lambda: accepted(gateway) == NODES * (SECONDS + 1))
            # A server that falls behind must not flatter the gateway, so the share is of the nominal time.
            rate = NODES * SECONDS / elapsed
            show(f"{NODES} nodes at 1 Hz", changes_per_s=rate, share_of_a_core=cpu / SECONDS, peak_mb=memory_mb(pid))
    finally:
        plc.kill()
