"""The real ARM binaries under QEMU, beside the x86-64 one. `tests/arm/run` builds them."""

import gzip
import json
import math
import os
import re
import subprocess
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from rig import HOST, MILLRACE, PATIENCE_S, ROOT, TARGET, Case, Gateway, spare_port, wait_for

START = 1_772_442_000
CONFIG = """
[[sensor]]
match = "*/vib"
rpm = 1480
bearing = { balls = 9, ball_diameter = 7.94, pitch_diameter = 39.04, contact_angle = 0 }

[[rule]]
name = "hot"
match = "pump/temp"
kind = "threshold"
above = 80

[[rule]]
name = "verify"
match = "verify-*/temp"
kind = "threshold"
above = 80
deadband = 2
"""
SCENARIO = """
seed = 5
duration = "20m"

[[machine]]
name = "framed"
via = "frames"
temperature = 70
sample_rate_hz = 1024
readings_every = "3s"
waveform_every = "4m"
fault = [{ kind = "overheating", from = "1m", lasts = "3m", every = "8m" }, { kind = "repeats", severity = 0.2 }]

[[machine]]
name = "plain"
via = "json"
sample_rate_hz = 1024
readings_every = "5s"
waveform_every = "7m"
fault = [{ kind = "reordering", severity = 0.3 }, { kind = "wrong_clock", from = "9m", lasts = "1m", by = "-400000h" }]
"""
VIEW = """CREATE TABLE minutes AS SELECT sensor, windowstart, max(value) AS top, count(*) AS n FROM readings
          WINDOW TUMBLING (SIZE 1 MINUTE) GROUP BY sensor"""
ROUTES = [
    *("latest", "sensors", "readings", "waveform", "events", "hourly", "alerts?all=true"),
    *(f"snapshot?at={START + 5}", "snapshot?offset=300"),
]


def run(*arguments):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=5 * PATIENCE_S)
    assert done.returncode == 0, f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


@dataclass(frozen=True)
class Box:
    architecture: str
    binaries: Path
    emulator: tuple[str, ...] = ()

    @classmethod
    def emulated(cls, architecture, rust_target, triplet):
        emulator = (f"qemu-{triplet.split('-')[0]}", "-L", f"/usr/{triplet}")
        return cls(architecture, TARGET / rust_target / "emulated", emulator)

    def with_pages(self, size):
        return replace(self, emulator=(*self.emulator, "-p", str(size)))

    def program(self, name="millrace"):
        return [*self.emulator, self.binaries / name]

    def start(self, gateway):
        gateway.program = self.program()
        return gateway.start()


AMD64 = Box("amd64", MILLRACE.parent)
ARM64 = Box.emulated("arm64", "aarch64-unknown-linux-gnu", "aarch64-linux-gnu")
ARMHF = Box.emulated("armhf", "armv7-unknown-linux-gnueabihf", "arm-linux-gnueabihf")


class Boxes(Case):
    maxDiff = 2000

    def setUp(self):
        self.edge = Gateway(self.folder(), CONFIG)
        self.addCleanup(self.edge.kill)


class Killed(Boxes):
    """The box's own simulator sends over MQTT, and holds the gateway to its ledger of acknowledgements."""

    def assert_loses_nothing(self, box):
        edge = box.start(self.edge)
        scenario, ledger, report = (edge.folder / name for name in ("scenario.toml", "ledger", "report"))
        scenario.write_text(SCENARIO)
        verify = ["verify", "--mqtt", f"{HOST}:{edge.mqtt_port}", "--url", edge.url, "--ledger", ledger]
        output = self.enterContext(report.open("w"))
        sender = self.spawn(
            *box.program("millrace-sim"), *verify, scenario, "--speed", 150, stdout=output, stderr=output
        )
        wait_for("the first readings", lambda: edge.rows("latest") or sender.poll() is not None)
        edge.kill()
        self.assertIsNone(sender.poll(), f"it ended before the kill:\n{report.read_text()}")
        box.start(edge)
        self.assertEqual(sender.wait(5 * PATIENCE_S), 0, report.read_text())
        self.assertIn("raised live", report.read_text())

        edge.kill()
        box.start(edge)
        run(*AMD64.program("millrace-sim"), *verify, "--check-only")
        self.assertEqual(edge.stop(), 0)
        run(*AMD64.program(), "verify", "--data-dir", edge.data)

    def assert_loses_nothing_with_pages(self, size):
        box = ARM64.with_pages(size)
        told = run(*box.emulator, "-E", "LD_SHOW_AUXV=1", box.binaries / "millrace", "--version")
        self.assertRegex(told, rf"AT_PAGESZ: +{size}\n")
        self.assert_loses_nothing(box)

    def test_arm64(self):
        self.assert_loses_nothing(ARM64)

    def test_armhf(self):
        self.assert_loses_nothing(ARMHF)

    def test_arm64_with_16k_pages(self):
        self.assert_loses_nothing_with_pages(16 << 10)

    def test_arm64_with_64k_pages(self):
        self.assert_loses_nothing_with_pages(64 << 10)


def messages(first):
    """Every kind of value and sample, with times that pass 32 bits in any unit below a second."""
    steps = [round(900 * math.sin(n / 3)) + n % 7 for n in range(500)]
    blocks = [steps, [step / 1000 for step in steps], list(map(math.cbrt, steps))]
    for second, value in enumerate([70.25, 85.5, -(2**53), math.pi * 30], first):
        yield {"sensor": "pump/temp", "time": START + second, "value": value, "unit": "°C"}
    yield [{"sensor": f"many/{n % 3}", "time": START + first + n / 4, "value": n % 11 / 10} for n in range(300)]
    for second, samples in enumerate(blocks, first):
        yield {"sensor": "pump/vib", "time": START + second, "sample_rate_hz": 500, "unit": "g", "samples": samples}


def answers(gateway):
    view = gateway.api("POST", "sql", {"sql": "SELECT * FROM minutes ORDER BY sensor, windowstart"})
    return {route: gateway.api("GET", route)["rows"] for route in ROUTES} | {"view": view["rows"]}


class Moved(Boxes):
    def fill(self, first):
        edge = self.edge
        for message in messages(first):
            self.assertGreater(edge.api("POST", "readings", message)["accepted"], 0)
        edge.api("POST", f"alerts/{edge.rows('alerts')[0]['id']}/ack", {"comment": "seen"})
        edge.api("POST", "pins", {"sensor": "pump/vib", "from": START + first, "to": START + first + 1})
        edge.api("PUT", "sensors", {"unit": "bar", "tags": {"line": str(first)}}, sensor="many/1")
        edge.api("DELETE", "sensors", sensor="many/2")

    def assert_answers(self, expected):
        for route, rows in answers(self.edge).items():
            self.assertTrue(rows, route)
            self.assertEqual(rows, expected[route], route)

    def test_a_folder_goes_from_each_architecture_to_each_other(self):
        """Each hands over segments and tables from a clean stop, and a log from a kill."""
        edge = AMD64.start(self.edge)
        edge.api("POST", "sql", {"sql": VIEW})
        writer = AMD64
        for turn, reader in enumerate([ARM64, ARMHF, AMD64, ARMHF, ARM64, AMD64]):
            sealed, logged = 200 * turn, 200 * turn + 100
            self.fill(sealed)
            self.assertEqual(edge.stop(), 0)
            run(*reader.program(), "verify", "--data-dir", edge.data)
            writer.start(edge)
            self.fill(logged)
            expected = answers(edge)
            edge.kill()

            with self.subTest(writer=writer.architecture, reader=reader.architecture):
                reader.start(edge)
                # Tables that it could not read would be rebuilt, and give the same answers.
                self.assertNotRegex(edge.log.read_text(), "WARN|ERROR")
                self.assert_answers(expected)
                for message in [*messages(sealed), *messages(logged)]:
                    self.assertEqual(edge.api("POST", "readings", message)["accepted"], 0, "a repeat was stored")
            writer = reader

    def test_a_backup_is_restored_with_another_word_size(self):
        edge = ARMHF.start(self.edge)
        edge.api("POST", "sql", {"sql": VIEW})
        for turn, (source, destination) in enumerate([(ARMHF, ARM64), (ARM64, ARMHF)]):
            self.fill(100 * turn)
            expected, backup = answers(edge), edge.folder / f"{turn}.tar"
            run(*source.program(), "backup", backup, "--url", edge.url)
            edge.kill()
            edge.data = edge.folder / destination.architecture
            run(*destination.program(), "restore", backup, "--data-dir", edge.data)
            run(*destination.program(), "verify", "--data-dir", edge.data)
            destination.start(edge)
            self.assert_answers(expected)

    def test_every_released_format_opens(self):
        """Unlike the folders above, these have a base: what retention has folded."""
        fixtures = sorted((ROOT / "tests/fixtures").glob("format-*.tar.gz"))
        self.assertTrue(fixtures)
        for box, fixture in [(box, fixture) for box in (ARM64, ARMHF) for fixture in fixtures]:
            with self.subTest(box=box.architecture, fixture=fixture.name):
                found = []
                for reader in (AMD64, box):
                    edge = Gateway(self.folder())
                    self.addCleanup(edge.kill)
                    with tarfile.open(fixture) as archive:
                        archive.extractall(edge.folder)
                    # The config of format 3 has a webhook, which this test does not listen to.
                    self.enterContext(mock.patch.dict(os.environ, HOOK=f"http://{HOST}:{spare_port()}/"))
                    reader.start(edge)
                    routes = json.loads((edge.folder / "answers.json").read_text())
                    found.append({route: edge.api("GET", route) for route in routes})
                    edge.kill()
                self.assertEqual(*found)


class Packaged(Case):
    def assert_packs(self, box, machine):
        out, root = self.folder(), self.folder()
        package = run(ROOT / "config/packaging/deb", box.architecture, "--binaries", box.binaries, "--out", out).strip()
        self.assertEqual(run("dpkg-deb", "--field", package, "Architecture").strip(), box.architecture)
        run("dpkg-deb", "--extract", package, root)

        depends = run("dpkg-deb", "--field", package, "Depends")
        self.assertRegex(depends, r"libc6 \(>= 2\.\d+\), libgcc-s1")
        for name in ("millrace", "millrace-sim"):
            elf = run("readelf", "--file-header", "--dynamic", root / "usr/bin" / name)
            self.assertRegex(elf, machine)
            for library in re.findall(r"Shared library: \[(.*)\]", elf):
                self.assertRegex(library, r"^(libc|libm|libgcc_s|ld-linux-\w+)\.so", "not in libc6 or libgcc-s1")

        share = root / "usr/share"
        self.assertIn(b"config", gzip.decompress((share / "man/man1/millrace-run.1.gz").read_bytes()))
        completions = {
            "bash": "bash-completion/completions/millrace",
            "zsh": "zsh/vendor-completions/_millrace",
            "fish": "fish/vendor_completions.d/millrace.fish",
        }
        for shell, path in completions.items():
            self.assertIn("backtest", (share / path).read_text(), shell)
        installed = replace(box, binaries=root / "usr/bin")
        run(*installed.program(), "check", "--config", root / "etc/millrace/millrace.toml")

    def test_arm64(self):
        self.assert_packs(ARM64, r"Machine: +AArch64\n")

    def test_armhf(self):
        self.assert_packs(ARMHF, r"(?s)Machine: +ARM\n.*hard-float")

    def test_binaries_of_another_architecture_are_refused(self):
        out = self.folder()
        command = [ROOT / "config/packaging/deb", "amd64", "--binaries", ARM64.binaries, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual((done.returncode, list(out.iterdir())), (2, []))
        self.assertIn("is not built for amd64", done.stderr)
