"""Starts and steers the asyncua server of opcua_server.py, in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

from rig import HOST, end, spare_port


def certificate(folder: Path, name: str) -> tuple[Path, Path]:
    cert, key = folder / f"{name}.der", folder / f"{name}.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-days", "2"]
    files = ["-addext", f"subjectAltName=URI:urn:example:{name}", "-outform", "DER", "-out", cert, "-keyout", key]
    subprocess.run([*request, *map(str, files)], check=True, capture_output=True)
    return cert, key


class Plc:
    def __init__(self, *security: Path | str) -> None:
        self.port, self.security = spare_port(), security
        self.url = f"opc.tcp://{HOST}:{self.port}"

    def start(self) -> "Plc":
        program = [sys.executable, str(Path(__file__).with_name("opcua_server.py")), str(self.port)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([*program, *self.security], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._await_answer()
        return self

    def do(self, action: str, *arguments: object, **options: object) -> None:
        """Calls that method of the server's `Plant`."""
        assert self.process.stdin
        self.process.stdin.write(json.dumps([action, arguments, options]).encode() + b"\n")
        self.process.stdin.flush()
        self._await_answer()

    def _await_answer(self) -> None:
        assert self.process.stdout and self.process.stdout.readline(), "the OPC UA server has ended"

    def kill(self) -> None:
        with self.process:
            end(self.process)
