"""The example firmware on an emulated Cortex-M4: the real gateway stores what comes out of its UARTs."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig import HOST, ROOT, SIMULATOR, TARGET, Case, wait_for

TRIPLE = "thumbv7em-none-eabihf"
EXAMPLE = ROOT / "firmware-shim/example"
BUILT = TARGET / "firmware" / TRIPLE / "release"
RAM_START, RAM_BYTES, STACK_PAINT = 0x2000_0000, 32 << 10, b"\xcc"

MODBUS = """
[[modbus]]
url = "rtu://{port}?baud=19200&parity=none"
timeout = "3s"

[[modbus.device]]
name = "polled"
unit_id = 1
points = [
  {{ name = "temp", table = "input", address = 0, type = "f32" }},
  {{ name = "peak", table = "holding", address = 2, type = "f32" }},
  {{ name = "beyond", table = "holding", address = 100, type = "f32" }},
]
"""


def cargo(command, *arguments):
    options = ["--release", "--locked", "--quiet", "--target-dir", TARGET / "firmware"]
    subprocess.run([ROOT / "config/packaging/cross", TRIPLE, command, *options, *arguments], cwd=EXAMPLE, check=True)


def setUpModule():
    cargo("build")


def qemu():
    """Unpacked rather than installed, since installing it can remove a newer qemu-utils."""
    unpacked = TARGET / "tools/qemu/usr/bin/qemu-system-arm"
    if not (found := shutil.which(unpacked.name)) and not unpacked.exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["apt-get", "-qq", "download", unpacked.name], cwd=folder, check=True)
            unpacked.parents[2].mkdir(parents=True, exist_ok=True)
            subprocess.run(["dpkg", "-x", *Path(folder).glob("*.deb"), unpacked.parents[2]], check=True)
    return found or unpacked


def accelerometer(tick):
    return (abs(tick % 64 - 32) - 16) * 30 + tick % 251 - 125


class Board:
    def __init__(self, case, firmware, uart0):
        machine = ["-M", "mps2-an386", "-nodefaults", "-display", "none", "-kernel", BUILT / firmware]
        uarts = ["-serial", uart0, "-serial", "pty", "-qmp", "stdio"]
        self.process = case.spawn(qemu(), *machine, *uarts, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        self.process.stdin.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        for line in self.process.stdout:
            assert not line.startswith(b'{"error"'), line
            if line.startswith(b'{"return"'):
                return json.loads(line)["return"]
        raise AssertionError("QEMU ended")

    def port(self, uart):
        (device,) = (device for device in self.ask("query-chardev") if device["label"] == f"serial{uart}")
        return device["filename"].removeprefix("pty:")

    def ram_used(self, dump):
        """Start-up paints the stack, so the longest run of paint is what was never touched."""
        self.ask("pmemsave", val=RAM_START, size=RAM_BYTES, filename=str(dump))
        return RAM_BYTES - max(map(len, re.findall(STACK_PAINT + b"+", dump.read_bytes())))


def flash_used(firmware):
    text, data = subprocess.check_output(["size", BUILT / firmware], text=True).splitlines()[1].split()[:2]
    return int(text) + int(data)


class Firmware(Case):
    def blocks(self, gateway, count):
        """Waits for that many, and checks that each holds what the accelerometer gave."""
        blocks = wait_for("blocks", lambda: rows if len(rows := gateway.rows("waveform")) >= count else None)
        for block in blocks:
            self.assertEqual((block["sensor"], block["sample_rate_hz"], block["scale"]), ("m4/vib", 2500, 0.001))
            ticks = range(len(block["samples"]))
            starts = (start for start in range(64 * 251) if accelerometer(start) == block["samples"][0])
            self.assertIn(block["samples"], ([accelerometer(start + tick) for tick in ticks] for start in starts))
        return blocks

    def test_bare_frames_and_modbus_registers_reach_the_gateway_within_the_memory_budget(self):
        board = Board(self, "serial", "pty")
        gateway = self.gateway(MODBUS.format(port=board.port(1)))
        self.spawn(SIMULATOR, "replay", board.port(0), "--baud", 460800, "--mqtt", f"{HOST}:{gateway.mqtt_port}")
        self.blocks(gateway, 30)
        latest = wait_for("readings", lambda: now if (now := gateway.latest()).get("polled/peak") else None)
        self.assertAlmostEqual(latest["polled/temp"], 36.4, places=4)
        self.assertTrue(0.5 < latest["polled/peak"] < 0.61, latest)
        wait_for(
            "the refusal", lambda: [row["reason"] for row in gateway.rows("latest", sensor="*/beyond")] == ["refused"]
        )
        wait_for("a frame of readings", lambda: gateway.latest().get("m4/temp") == 36.4)

        flash, ram = flash_used("serial"), board.ram_used(self.folder() / "ram")
        print(f"\nserial firmware: {flash} bytes of flash, {ram} of RAM")
        self.assertLess(flash, 16_000)
        self.assertLess(ram, 8_000)

    def test_minimq_publishes_through_a_crash_of_the_gateway(self):
        gateway = self.gateway()
        board = Board(self, "mqtt", f"tcp:{HOST}:{gateway.mqtt_port},nodelay=on,reconnect=1")
        before = self.blocks(gateway, 30)
        gateway.kill()
        gateway.start()
        wait_for("the outbox to own up to its losses", lambda: gateway.latest().get("m4/dropped_frames"))
        after = self.blocks(gateway, len(before) + 30)
        self.assertEqual([block for block in before if block not in after], [])
        self.assertEqual(gateway.latest()["m4/temp"], 36.4)
        print(f"\nmqtt firmware: {flash_used('mqtt')} bytes of flash, {board.ram_used(self.folder() / 'ram')} of RAM")

    def test_the_example_is_formatted_and_lint_free_though_outside_the_workspace(self):
        subprocess.run(["cargo", "fmt", "--check"], cwd=EXAMPLE, check=True)
        cargo("clippy", "--", "-D", "warnings")
