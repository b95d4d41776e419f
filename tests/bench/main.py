"""Runs the benchmarks named on the command line, or all of them."""

import sys
from collections.abc import Callable

import alarms
import devices
import ingest
import latency
import memory
import plant
import resample
import sql
import storage

BENCHMARKS: dict[str, Callable[[], None]] = {
    "mqtt": ingest.mqtt,
    "scalars": ingest.scalars,
    "peers": ingest.peers,
    "opcua": devices.opcua,
    "latency": latency.latency,
    "slow-disk": latency.slow_disk,
    "history": storage.history,
    "correction": storage.correction,
    "ring": storage.ring,
    "waveforms": storage.waveforms,
    "wear": storage.wear,
    "resample": resample.resample,
    "sql": sql.sql,
    "delays": alarms.delays,
    "memory": memory.memory,
    "plant": plant.plant,
}

if unknown := [name for name in sys.argv[1:] if name not in BENCHMARKS]:
    sys.exit(f"no benchmark is called {unknown[0]}: there are {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n## {name}", flush=True)
    BENCHMARKS[name]()
