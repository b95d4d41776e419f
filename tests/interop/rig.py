"""A real gateway in a temporary folder, and the programs around it. Everything listens on 127.0.0.1."""

import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import tempfile
import time
import unittest
import urllib.parse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

HOST = "127.0.0.1"
ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
MILLRACE = Path(os.environ.get("MILLRACE", ROOT / "target/release/millrace"))
SIMULATOR = MILLRACE.with_name("millrace-sim")
PATIENCE_S = 60

T = TypeVar("T")


def wait_for(what: str, probe: Callable[[], T | None], patience_s: float = PATIENCE_S) -> T:
    """Asks until the probe's answer is true, and returns that answer."""
    give_up = time.monotonic() + patience_s
    while not (answer := probe()):
        if time.monotonic() > give_up:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return answer


def spare_port() -> int:
    """For a program that cannot pick a port and say which."""
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def accepts(port: int) -> bool:
    try:
        socket.create_connection((HOST, port), timeout=PATIENCE_S).close()
    except OSError:
        return False
    return True


def end(process: subprocess.Popen[bytes], how: signal.Signals = signal.SIGKILL) -> int:
    process.send_signal(how)
    return process.wait(PATIENCE_S)


def millrace(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end."""
    return subprocess.run([MILLRACE, *map(str, arguments)], capture_output=True, text=True, timeout=5 * PATIENCE_S)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Gateway:
    """It picks its own ports at its first start, and keeps them across restarts."""

    def __init__(self, folder: Path, config: str = "", command: str = "run") -> None:
        self.folder, self.command = folder, command
        self.config, self.data, self.log = folder / "millrace.toml", folder / "data", folder / "gateway.log"
        self.program: list[str | Path] = [MILLRACE]
        self.http_port = self.mqtt_port = 0
        self.token: str | None = None
        self.tls: ssl.SSLContext | None = None
        self.config.write_text(config)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{HOST}:{self.http_port}"

    def start(self) -> "Gateway":
        arguments: list[str | Path] = [self.command, "--data-dir", self.data]
        arguments += ["--http", f"{HOST}:{self.http_port}", "--mqtt", f"{HOST}:{self.mqtt_port}"]
        arguments += ["--config", self.config] if self.command == "run" else []
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*self.program, *arguments], stdout=log, stderr=log)
        self.http_port, self.mqtt_port = map(int, wait_for("the gateway to be ready", self._ready).groups())
        return self

    def _ready(self) -> re.Match[str] | None:
        assert self.process.poll() is None, f"the gateway ended:\n{self.log.read_text()}"
        return re.search(r"ready http=\S+:(\d+) mqtt=\S+:(\d+)\s", self.log.read_text())

    def stop(self) -> int:
        return end(self.process, signal.SIGTERM)

    def kill(self) -> None:
        if hasattr(self, "process"):
            end(self.process)

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None, **query: object
    ) -> Reply:
        """A body that is not bytes goes as JSON. `from_` stands for the parameter `from`."""
        connection: http.client.HTTPConnection
        if self.tls:
            connection = http.client.HTTPSConnection(HOST, self.http_port, timeout=PATIENCE_S, context=self.tls)
        else:
            connection = http.client.HTTPConnection(HOST, self.http_port, timeout=PATIENCE_S)
        sent = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        if not isinstance(body, bytes | None):
            body, sent["Content-Type"] = json.dumps(body).encode(), "application/json"
        if query:
            path += "?" + urllib.parse.urlencode({name.removesuffix("_"): query[name] for name in query}, doseq=True)
        try:
            connection.request(method, path, body, sent | dict(headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def api(self, method: str, route: str, body: Any = None, **query: object) -> Any:
        """The JSON of a request under /api/v1 that must succeed."""
        reply = self.request(method, f"/api/v1/{route}", body, None, **query)
        assert reply.status == 200, f"{method} {route} answered {reply.status}: {reply.body!r}"
        return reply.json()

    def rows(self, route: str, **query: object) -> list[dict[str, Any]]:
        """The rows of all pages."""
        rows: list[dict[str, Any]] = []
        while True:
            page = self.api("GET", route, **query)
            rows += page["rows"]
            if not page.get("next"):
                return rows
            query["cursor"] = page["next"]

    def latest(self, **query: object) -> dict[str, float | None]:
        return {row["sensor"]: row["value"] for row in self.rows("latest", **query)}


class Authority:
    """A certificate authority made with OpenSSL. Its certificates are good for 127.0.0.1, as server or client."""

    def __init__(self, folder: Path, name: str = "authority") -> None:
        self.folder = folder
        self.cert, self.key = self._make(name)

    def issue(self, name: str) -> tuple[Path, Path]:
        """A certificate and its key."""
        extensions = ["-addext", f"subjectAltName=IP:{HOST},DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        return self._make(name, "-CA", self.cert, "-CAkey", self.key, *extensions)

    def _make(self, name: str, *options: str | Path) -> tuple[Path, Path]:
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files: list[str | Path] = ["-subj", f"/CN={name}", "-days", "2", "-out", cert, "-keyout", key]
        subprocess.run([*request, *files, *options], check=True, capture_output=True)
        return cert, key


class Case(unittest.TestCase):
    """Whatever a test starts through these methods ends with it."""

    def folder(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory(prefix="millrace-")))

    def gateway(self, config: str = "", command: str = "run") -> Gateway:
        gateway = Gateway(self.folder(), config, command)
        self.addCleanup(gateway.kill)
        return gateway.start()

    def spawn(self, *arguments: object, port: int | None = None, **options: Any) -> subprocess.Popen[bytes]:
        """Starts a program, and if a port is given, waits until it listens there."""
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        process = self.enterContext(subprocess.Popen(list(map(str, arguments)), **options))
        self.addCleanup(end, process)
        if port is not None:
            wait_for(f"{arguments[0]} to listen", lambda: accepts(port))
        return process


def influxd(case: Case, http_settings: str = "") -> int:
    """Starts InfluxDB, and gives its port."""
    folder, port = case.folder(), spare_port()
    (folder / "config").write_text(
        f'reporting-enabled = false\nreporting-disabled = true\nbind-address = "{HOST}:{spare_port()}"\n'
        f'[meta]\ndir = "{folder}/meta"\n[data]\ndir = "{folder}/data"\nwal-dir = "{folder}/wal"\n'
        f'[monitor]\nstore-enabled = false\n[http]\nbind-address = "{HOST}:{port}"\n{http_settings}\n'
    )
    case.spawn("influxd", "run", "-config", folder / "config", port=port)
    return port
