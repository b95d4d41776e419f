"""The OPC UA client and `millrace probe` against asyncua's server."""

import hashlib
import json
import os
import signal
import time
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from links import Link
from opcua_server import LATIN_1, NAMESPACE, PASSWORD, SAMPLES, USERNAME
from plc import Plc, certificate
from rig import HOST, PATIENCE_S, Case, Gateway, millrace, wait_for

TEMP, SPEED, BATCH = "Line1/Pump/Temp", "Line2/Speed", "Line1/Batch"
LINE_1 = {"Line1/Pump/Temp": 41.5, "Line1/Pump/Running": 1, "Line1/Batch": "004711"}
STORE = '[store]\nsync_interval = "50ms"\n'


def server(url: str, keys: str, name: str = "plc") -> str:
    return f'[[opcua]]\nname = "{name}"\nurl = "{url}"\ninterval = "50ms"\n{keys}\n'


def nodes(**paths: str) -> str:
    """Each is a node's path, and after a comma any further keys."""
    parts = {name: path.partition(",") for name, path in paths.items()}
    listed = (
        f'{{ name = "{name}", id = "ns=2;s={path}"{comma}{keys} }}' for name, (path, comma, keys) in parts.items()
    )
    return f"nodes = [{', '.join(listed)}]\n"


def shown(gateway: Gateway) -> dict[str, Any]:
    """Each sensor's value, its text, or the reason why it is bad."""
    rows = {row["sensor"].removeprefix("plc/"): row for row in gateway.rows("latest")}
    return {
        name: row["reason"] if row["quality"] == "bad" else row.get("text", row["value"]) for name, row in rows.items()
    }


def source(gateway: Gateway) -> dict[str, Any]:
    return next((row for row in gateway.rows("sources") if row["kind"] == "opcua_server"), {})


class OpcUaCase(Case):
    def plc(self, *security: Path) -> Plc:
        plc = Plc(*security).start()
        self.addCleanup(plc.kill)
        return plc

    def shows(self, gateway: Gateway, expected: dict[str, Any], patience_s: float = PATIENCE_S) -> None:
        try:
            wait_for("the readings", lambda: shown(gateway).items() >= expected.items(), patience_s)
        except AssertionError:
            self.fail(f"{shown(gateway)} lacks {expected}; the source is {source(gateway)}")

    def reload(self, gateway: Gateway, config: str) -> None:
        gateway.config.write_text(STORE + config)
        gateway.api("POST", "reload")


class Subscriptions(OpcUaCase):
    def test_numbers_text_and_arrays_come_with_their_units_times_and_status(self) -> None:
        plc = self.plc()
        keys = 'browse = ["Objects/Line1"]\ntags = { line = "1" }\n' + nodes(
            speed=f'{SPEED}, scale = 0.1, unit = "rpm"',
            vib="Line1/Pump/Vib, sample_rate_hz = 5000, scale = 0.01",
            second="Line1/Pump/Vib, index = 1",
            nobody="Nobody",
        ).replace(f"ns=2;s={SPEED}", f"nsu={NAMESPACE};s={SPEED}")
        plc.do("add", "Line1/Recipe", [1.0, 2.0])
        gateway = self.gateway(STORE + server(plc.url, keys))
        self.shows(gateway, LINE_1 | {"speed": 36.4, "second": SAMPLES[1], "nobody": "refused", "vib": 1})
        self.assertEqual(gateway.rows("waveform", sensor="plc/vib")[0]["samples"], SAMPLES)
        sensors = {row["sensor"]: row for row in gateway.rows("sensors")}
        self.assertEqual((sensors[f"plc/{TEMP}"]["unit"], sensors["plc/speed"]["unit"]), ("°C", "rpm"))
        self.assertEqual(sensors[f"plc/{TEMP}"]["tags"], {"line": "1"})
        self.assertFalse([name for name in sensors if "Engineering" in name or "Recipe" in name])
        report = wait_for("the survey", lambda: (report := source(gateway))["state"] == "degraded" and report)
        self.assertIn("sample_rate_hz", report["rejected_payloads"][0]["reason"])
        self.assertEqual([report["counters"][f"nodes_{kind}"] for kind in ("missing", "skipped")], [1, 1])

        start = int(time.time()) + 1
        statuses = ["Good", "UncertainLastUsableValue", "BadSensorFailure", "Good"]
        for at, status in enumerate(statuses):
            plc.do("write", TEMP, 50.0 + at, status=status, time=start + at)
        plc.do("write", BATCH, "Öl-17", "String")
        self.shows(gateway, {TEMP: 53, BATCH: "Öl-17"})
        rows = gateway.rows("readings", sensor=f"plc/{TEMP}")[1:]
        stored = [
            (datetime.fromisoformat(row["time"]).timestamp() - start, row["value"], row["quality"]) for row in rows
        ]
        self.assertEqual(stored, [(0, 50, "good"), (1, 51, "uncertain"), (2, None, "bad"), (3, 53, "good")])

        # The PLC's clock is set back by a day.
        plc.do("write", SPEED, 999, "Int16", time=start - 86_400)
        self.shows(gateway, {"speed": 99.9})

    def test_a_lost_session_is_bad_and_an_unchanged_value_comes_back(self) -> None:
        plc = self.plc()
        cable = Link(self, plc.port)
        gateway = self.gateway(STORE + server(f"opc.tcp://{HOST}:{cable.port}", 'browse = ["Line1"]\ntimeout = "3s"'))
        outages = [
            (cable.cut, cable.mend, "offline"),
            (
                lambda: plc.process.send_signal(signal.SIGSTOP),
                lambda: plc.process.send_signal(signal.SIGCONT),
                "timeout",
            ),
            (plc.kill, plc.start, "offline"),
        ]
        for begin, finish, reason in outages:
            self.shows(gateway, LINE_1)
            begin()
            self.shows(gateway, dict.fromkeys(LINE_1, reason))
            self.assertEqual(source(gateway)["state"], "down")
            finish()
        self.shows(gateway, LINE_1)
        self.assertLess(len(gateway.log.read_text().splitlines()), 30)

        # Nothing is browsed after this start, yet what was browsed before it must not stay good.
        gateway.kill()
        cable.cut()
        self.shows(gateway.start(), dict.fromkeys(LINE_1, "offline"))
        cable.mend()
        self.shows(gateway, LINE_1)

    def test_a_node_that_vanishes_or_cannot_be_decoded_harms_only_itself(self) -> None:
        plc = self.plc()
        gateway = self.gateway(
            STORE + server(plc.url, 'browse = ["Objects/Line1"]\nrescan = "300ms"\n' + nodes(speed=SPEED))
        )
        self.shows(gateway, LINE_1 | {"speed": 364})
        plc.do("delete", SPEED)
        plc.do("delete", TEMP)
        plc.do("add", "Line1/New*", 7.0)
        self.shows(gateway, {"speed": "refused", "Line1/New_": 7, BATCH: "004711"})
        wait_for("the browsed node to be bad", lambda: shown(gateway)[TEMP] in ("refused", "offline"))
        plc.do("add", SPEED, 1.0)
        plc.do("add", TEMP, 2.0)
        self.shows(gateway, {"speed": 1, TEMP: 2})
        wait_for("the server to be up", lambda: source(gateway)["state"] == "up")
        self.assertEqual(source(gateway)["counters"]["sessions"], 1)

        plc.do("write", BATCH, LATIN_1, "String")
        self.shows(gateway, {BATCH: "corrupt", TEMP: 2})
        plc.do("write", TEMP, 3.0)
        self.shows(gateway, {BATCH: "corrupt", TEMP: 3})
        plc.do("write", BATCH, "plain", "String")
        self.shows(gateway, {BATCH: "plain"})
        self.assertEqual(source(gateway)["counters"]["sessions"], 2)

    def test_a_reload_starts_changes_and_stops_a_server(self) -> None:
        plc = self.plc()
        gateway = self.gateway(STORE)
        self.reload(gateway, server(plc.url, nodes(temp=TEMP, speed=SPEED)))
        self.shows(gateway, {"temp": 41.5, "speed": 364})
        self.reload(gateway, server(plc.url, nodes(speed=f"{SPEED}, scale = 2")))
        self.shows(gateway, {"temp": "offline", "speed": 728})
        self.reload(gateway, "")
        self.shows(gateway, {"speed": "offline"})
        self.assertEqual(source(gateway), {})

    def test_probe_lists_what_browse_would_read(self) -> None:
        plc = self.plc()
        plc.do("add", "Line2/Name", LATIN_1, "String")
        report = millrace("probe", plc.url, "--timeout", "30s")
        self.assertRegex(report.stdout, rf"{TEMP} +ns=2;s={TEMP} +Double +41.5 °C\n", report.stderr)
        self.assertRegex(report.stdout, r"Vib +Int16\[5000\] .*sample_rate_hz")
        self.assertRegex(report.stdout, r"Line2/Name .*cannot be decoded")
        self.assertNotIn("ServerStatus", report.stdout)
        listing = json.loads(millrace("probe", plc.url, "--browse", "ns=2;s=Line1", "--depth", 1, "--json").stdout)
        found = [(node["path"], node["text"]) for node in listing["nodes"]]
        self.assertEqual(found, [("Line1", None), (BATCH, "004711"), ("Line1/Pump", None)])
        wrong = millrace("probe", plc.url, "--browse", "Objects/Line9")
        self.assertEqual(wrong.returncode, 1)
        self.assertIn("Line1, Line2", wrong.stderr)


class Security(OpcUaCase):
    def fails_with(self, gateway: Gateway, words: str) -> None:
        # An unoptimised build takes long to make a key.
        wait_for(f"an error with {words}", lambda: words in (source(gateway).get("last_error") or ""), 4 * PATIENCE_S)
        self.assertEqual(source(gateway)["state"], "down")
        self.shows(gateway, {"temp": "offline"})

    def test_each_side_must_trust_the_other_and_the_password_must_be_right(self) -> None:
        folder = self.folder()
        cert, key = certificate(folder, "plc")
        plc = self.plc(cert, key, folder / "trusted.der")
        thumbprint = hashlib.sha1(cert.read_bytes()).hexdigest().upper()

        def config(keys: str, password: str = PASSWORD) -> str:
            login = f'username = "{USERNAME}"\npassword = "{password}"\ntimeout = "30s"\n'
            return server(plc.url, nodes(temp=TEMP) + login + keys)

        gateway = self.gateway(STORE + server(plc.url, nodes(temp=TEMP)))
        self.fails_with(gateway, "it offers Basic256Sha256 sign_and_encrypt (username)")
        self.reload(gateway, config(f'trust = ["{certificate(folder, "impostor")[0]}"]'))
        self.fails_with(gateway, thumbprint)
        self.reload(gateway, config(f'trust = ["{thumbprint}"]'))
        self.fails_with(gateway, "the server must trust the gateway's certificate")

        self.assertEqual((gateway.data / "opcua/gateway.pem").stat().st_mode & 0o077, 0)
        (folder / "trusted.der").write_bytes((gateway.data / "opcua/gateway.der").read_bytes())
        self.shows(gateway, {"temp": 41.5})
        self.reload(gateway, config(f'trust = ["{cert}"]', password="a wrong guess"))
        self.fails_with(gateway, "check `username` and `password`")
        self.assertNotIn("wrong guess", gateway.log.read_text())

        flags = ["--username", USERNAME, "--trust", thumbprint, "--data-dir", gateway.data, "--timeout", "30s"]
        with mock.patch.dict(os.environ, MILLRACE_OPCUA_PASSWORD=PASSWORD):
            report = millrace("probe", plc.url, *flags)
        self.assertIn("41.5 °C", report.stdout, report.stderr)

        own_cert, own_key = certificate(folder, "own")
        (folder / "trusted.der").write_bytes(own_cert.read_bytes())
        own = f'cert = "{own_cert}"\nkey = "{own_key}"\napplication_uri = "urn:example:own"\n'
        self.reload(gateway, config(f'{own}trust = ["{cert}"]\nsecurity = "Aes256Sha256RsaPss"\nmode = "sign"'))
        self.shows(gateway, {"temp": 41.5})
