"""The fleet's Flink job gives the tables that the gateways hold themselves."""

import json
import os
import random
import subprocess
from datetime import datetime
from pathlib import Path

from brokers import Client, Mosquitto
from rig import HOST, PATIENCE_S, ROOT, Case, Gateway, millrace, wait_for

START = 1_780_002_000
LATEST = "SELECT sensor, `value`, text, quality FROM latest"
HOURLY = "SELECT sensor, CAST(CAST(`hour` AS TIMESTAMP(0)) AS STRING), top, bottom, mean, n FROM hourly"


def config(port, hall):
    uplink = f'[[uplink]]\nname = "fleet"\nurl = "mqtt://{HOST}:{port}/plant"\n'
    return f'{uplink}gateway = "{hall}"\nsensor_prefix = "{hall}/"\n[[sensor]]\nmatch = "batch"\ntype = "text"\n'


def cursor(gateway):
    return max(
        (row["counters"].get("offset", 0) for row in gateway.rows("sources") if row["kind"] == "uplink"), default=0
    )


def send_a_shift(gateway, chance):
    """Out of order, with bad readings, text, ties, and times that differ only below the millisecond."""
    readings = [
        {
            "sensor": f"s{chance.randrange(8)}",
            "time": START + chance.randrange(3 * 3600),
            "value": chance.randrange(1000) / 4,
            "quality": chance.choice(["good", "good", "uncertain", "bad"]),
        }
        for _ in range(200)
    ]
    readings += [{"sensor": "tied", "time": START, "value": chance.randrange(1000)} for _ in range(12)]
    readings += [{"sensor": "fine", "time": f"2026-05-28T21:00:00.0000{n}Z", "value": n} for n in (5, 9, 1)]
    readings += [{"sensor": "batch", "time": START + chance.randrange(3600), "value": f"LOT-{n}"} for n in range(3)]
    gateway.api("POST", "readings", readings)
    newest = gateway.api("GET", "latest")["offset"]
    wait_for("the uplink to catch up", lambda: cursor(gateway) >= newest)


class Flink(Case):
    def restored(self, gateway):
        backup, successor = self.folder() / "backup.tar", Gateway(self.folder(), gateway.config.read_text())
        millrace("backup", "--url", gateway.url, backup).check_returncode()
        gateway.stop()
        millrace("restore", "--data-dir", successor.data, backup).check_returncode()
        self.addCleanup(successor.kill)
        return successor.start()

    def topics(self, records):
        """As Kafka would hold them: some readings again under another stream id, and the catalog compacted."""
        readings = [record for record in records if record["kind"] == "reading"]
        readings += [record | {"stream_id": "0" * 16} for record in readings[::3]]
        catalog = {record["sensor"]: record for record in records if record["kind"] in ("sensor", "tombstone")}
        sensors = [record for record in catalog.values() if record["kind"] == "sensor"]
        folder = self.folder()
        for name, rows in (("readings", readings), ("sensors", sensors)):
            (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    def flink(self, folder, *queries):
        python = Path(os.environ["FLINK_PYTHON"])
        command = [python, Path(__file__).with_name("job.py"), ROOT / "config/fleet/flink.sql", folder, *queries]
        environment = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
        job = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=10 * PATIENCE_S)
        self.assertEqual(job.returncode, 0, job.stderr[-3000:])
        return json.loads(job.stdout.splitlines()[-1])

    def test_latest_and_hourly_are_those_of_the_gateways_also_after_a_restore(self):
        broker, chance = Mosquitto(self), random.Random(3)
        listener = Client(self, broker.port).subscribe("plant/#")
        halls = {hall: self.gateway(config(broker.port, hall)) for hall in ("east", "west")}
        for gateway in halls.values():
            send_a_shift(gateway, chance)
        halls["west"] = self.restored(halls["west"])
        halls["east"].api("POST", "readings", {"sensor": "gone", "value": 1, "quality": "bad"})
        halls["east"].api("DELETE", "sensors", sensor="gone")
        for gateway in halls.values():
            send_a_shift(gateway, chance)
        Client(self, broker.port).publish("plant/end", "null")
        records = [record for record in iter(lambda: json.loads(listener.receive().payload), None) if "kind" in record]

        latest, hourly = self.flink(self.topics(records), LATEST, HOURLY)

        own_latest, own_hourly = [], []
        for hall, gateway in halls.items():
            for row in gateway.rows("latest"):
                own_latest.append([f"{hall}/{row['sensor']}", row["value"], row.get("text"), row["quality"]])
            for row in gateway.rows("hourly"):
                hour = f"{datetime.fromisoformat(row['hour']):%Y-%m-%d %H:%M:%S}"
                own_hourly.append([f"{hall}/{row['sensor']}", hour, row["max"], row["min"], row["mean"], row["count"]])
        self.assertCountEqual(latest, own_latest)
        self.assertCountEqual(hourly, own_hourly)
