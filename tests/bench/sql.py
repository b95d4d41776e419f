"""How fast aggregates scan, and what ten windowed views cost ingest."""

import time
from typing import Any

from gauges import cpu_seconds, load, running, settled_cpu_seconds, show
from rig import Gateway

COUNT = 20_000_000
READINGS: dict[str, Any] = {"count": COUNT, "sensors": 100, "clients": 2, "interval": "100ms"}
QUERIES = {
    "count, avg and max": "SELECT count(*), avg(value), max(value) FROM readings",
    "by sensor, with stddev": "SELECT sensor, min(value), avg(value), stddev(value) FROM readings GROUP BY sensor",
    "in one-minute windows": "SELECT max(value) FROM readings WINDOW TUMBLING (SIZE 1 MINUTE) GROUP BY sensor",
    "by time_bucket": "SELECT max(value) FROM readings GROUP BY sensor, time_bucket(INTERVAL '1' MINUTE, time)",
    "with a condition on value": "SELECT avg(value) FROM readings WHERE value > {mean} GROUP BY sensor",
    "of value * value": "SELECT sqrt(avg(value * value)) FROM readings GROUP BY sensor",
    "of a function of value": "SELECT max(abs(value - 20)) FROM readings GROUP BY sensor",
    "by local day": "SELECT max(value) FROM readings GROUP BY sensor, date_trunc('day', time, 'Europe/Berlin')",
    "with the catalog": "SELECT avg(r.value) FROM readings r JOIN sensors s ON r.sensor = s.sensor GROUP BY s.unit",
    "near the maximum": "SELECT count(*) FROM readings WHERE value > {high}",
    "top ten": "SELECT sensor, time, value FROM readings ORDER BY value DESC LIMIT 10",
    "with lag": "SELECT max(d) FROM (SELECT lag(value) OVER (PARTITION BY sensor ORDER BY time) d FROM readings)",
}


def first_value(gateway: Gateway, sql: str) -> object:
    return next(iter(gateway.api("POST", "sql", {"sql": sql})["rows"][0].values()))


def scans() -> float:
    """Returns the rate of ingest without views."""
    with running() as gateway:
        alone: float = load(["--url", gateway.url], **READINGS)["per_second"]
        mean = first_value(gateway, "SELECT avg(value) FROM readings")
        high = first_value(gateway, "SELECT max(value) - (max(value) - min(value)) / 20 FROM readings")
        for title, query in QUERIES.items():
            before = settled_cpu_seconds(gateway.process.pid)
            for _ in range(3):
                first_value(gateway, query.format(mean=mean, high=high))
            show(title, million_per_cpu_s=3 * COUNT / 1e6 / (cpu_seconds(gateway.process.pid) - before))
    return alone


def sql() -> None:
    alone = scans()
    with running() as gateway:
        for minutes in range(1, 11):
            window = f"WINDOW TUMBLING (SIZE {minutes} MINUTES, GRACE PERIOD 10 MINUTES)"
            query = f"SELECT sensor, windowstart, count(*) AS n, avg(value), max(value) FROM readings {window}"
            first_value(gateway, f"CREATE TABLE v{minutes} AS {query} GROUP BY sensor")
        acknowledged, ended = load(["--url", gateway.url], **READINGS)["per_second"], time.monotonic()
        assert all(first_value(gateway, f"SELECT sum(n) FROM v{minutes}") == COUNT for minutes in range(1, 11))
        in_views = COUNT / (COUNT / acknowledged + time.monotonic() - ended)
        show("ingest with ten views, of alone", acknowledged=acknowledged / alone, in_every_view=in_views / alone)
