"""A real bearing's recording through the broker, beside a polled PLC. MILLRACE_DATA names the folder with `cwru/`."""

import array
import csv
import json
import os
import time
import unittest
from datetime import datetime
from pathlib import Path

from brokers import Client
from rig import Case, wait_for
from test_modbus import Server, device

DATA = Path(os.environ.get("MILLRACE_DATA", ""))
# What a sensor that samples at 6.667 kHz sends each second. Its last piece is one that a codec may stumble on.
BLOCK_SAMPLES = 6667
ON_DELAY_S = 3

CONFIG = f"""
[[sensor]]
match = "motor/de"
unit = "g"
rpm = 1797
bearing = {{ balls = 9, ball_diameter = 0.3126, pitch_diameter = 1.537 }}

[[rule]]
name = "bearing"
match = "motor/de"
kind = "bearing"

[[rule]]
name = "hot"
match = "plc/temp"
kind = "threshold"
above = 80
for = "{ON_DELAY_S}s"
"""


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@unittest.skipUnless("MILLRACE_DATA" in os.environ, "MILLRACE_DATA is not set")
class Cwru(Case):
    def test_a_fault_is_named_from_odd_blocks_while_a_plc_alerts_on_time(self):
        with open(DATA / "cwru/index.csv") as index:
            record = next(row for row in csv.DictReader(index) if row["file"] == "IR007_0hp_105.i16")
        samples = array.array("h", (DATA / "cwru" / record["file"]).read_bytes()).tolist()
        rate = int(record["rate_hz"])
        plc = Server(self, "tcp").config + device("plc", ['name="temp", table="holding", address=28, type="f64"'])
        gateway = self.gateway(CONFIG + plc)
        sensor = Client(self, gateway.mqtt_port)

        start_ns = time.time_ns()
        for block, first in enumerate(range(0, len(samples), BLOCK_SAMPLES)):
            # A block to each poll, so that they keep coming while the PLC's delay runs.
            wait_for("a poll", lambda block=block: len(gateway.rows("readings", sensor="plc/temp")) > block)
            message = {"time": start_ns + first * 10**9 // rate, "sample_rate_hz": rate}
            message |= {"scale": float(record["scale_g"]), "samples": samples[first : first + BLOCK_SAMPLES]}
            sensor.publish("motor/de", json.dumps(message))
        wait_for("both alerts", lambda: len(gateway.rows("alerts")) == 2)
        polled = len(gateway.rows("readings", sensor="plc/temp"))
        wait_for("a poll after the alert", lambda: len(gateway.rows("readings", sensor="plc/temp")) > polled)

        alerts = {alert["rule"]: alert for alert in gateway.rows("alerts")}
        self.assertEqual(alerts["bearing"]["fault"], "inner_race")
        stored = [sample for row in gateway.rows("waveform", sensor="motor/de") for sample in row["samples"]]
        self.assertEqual(stored, samples)

        polls = [seconds(row["time"]) for row in gateway.rows("readings", sensor="plc/temp") if row["value"]]
        due = polls[0] + ON_DELAY_S
        first_after_the_delay = min(poll for poll in polls if poll > due + 0.002)
        self.assertTrue(due - 0.002 <= seconds(alerts["hot"]["raised_at"]) <= first_after_the_delay)
        self.assertEqual(gateway.api("GET", "store")["internal_errors"], 0)
