"""What the benchmarks measure with: a process's CPU and memory, a folder's size, and the load generator."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rig import HOST, SIMULATOR, Gateway


def cpu_seconds(pid: int) -> float:
    """Of all its threads, from the scheduler's own count."""
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    return max(ticks / os.sysconf("SC_CLK_TCK"), sum(int(task.read_text().split()[0]) for task in tasks) / 1e9)


def settled_cpu_seconds(pid: int) -> float:
    """Waits for background work to end, so that it is counted."""
    last = cpu_seconds(pid)
    for _ in range(60):
        time.sleep(0.5)
        last, earlier = cpu_seconds(pid), last
        if last - earlier < 0.02:
            break
    return last


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """VmHWM is the peak resident size, VmRSS the present one."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def milliseconds(action: Callable[[], object], runs: int) -> list[float]:
    taken = []
    for _ in range(runs):
        started = time.perf_counter()
        action()
        taken.append((time.perf_counter() - started) * 1000)
    return sorted(taken)


def median_ms(action: Callable[[], object], runs: int = 21) -> float:
    return statistics.median(milliseconds(action, runs))


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="millrace-bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(config: str = "", preload: Path | None = None) -> Iterator[Gateway]:
    with scratch() as folder:
        gateway = Gateway(folder, config)
        if preload:
            gateway.program = ["env", f"LD_PRELOAD={preload}", *gateway.program]
        try:
            yield gateway.start()
        finally:
            gateway.kill()


def over_mqtt(port: int) -> list[str]:
    return ["--mqtt", f"{HOST}:{port}"]


def start_load(target: list[str], **options: object) -> subprocess.Popen[bytes]:
    flags = [text for name, value in options.items() for text in (f"--{name}", str(value))]
    return subprocess.Popen([SIMULATOR, "load", "--json", *target, *flags], stdout=subprocess.PIPE)


def load(target: list[str], **options: object) -> dict[str, Any]:
    """Runs `millrace-sim load` to its end, and gives its report."""
    report: dict[str, Any] = json.loads(start_load(target, **options).communicate()[0])
    return report


def show(title: str, **figures: float) -> None:
    texts = (f"{name} {value:,.0f}" if value >= 1000 else f"{name} {value:.3g}" for name, value in figures.items())
    print(f"{title:<34}" + "  ".join(texts), flush=True)
