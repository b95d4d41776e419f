"""Tansu, Mosquitto, and paho clients for Mosquitto or for the gateway's own broker."""

import getpass
import os
import queue
import signal
from pathlib import Path

import paho.mqtt.client as paho
from confluent_kafka import Message
from confluent_kafka.admin import AdminClient
from links import consume
from rig import HOST, PATIENCE_S, ROOT, TARGET, Authority, Case, end, spare_port, wait_for


class Tansu:
    """A Kafka-protocol broker of one node, which keeps its topics and users in SQLite. It compacts when it starts."""

    # What an uplink to it needs: it takes batches in Snappy, but cannot serve them.
    KEYS = 'compression = "gzip"\n'

    def __init__(self, case: Case) -> None:
        if os.environ.get("MILLRACE_NO_TANSU"):
            case.skipTest("MILLRACE_NO_TANSU is set")
        self.case, self.folder = case, case.folder()
        self._listens = self.port = spare_port()
        self._options: list[str] = []
        self._login: dict[str, str] = {}
        self.start()

    def start(self) -> None:
        options = ["--listener-url", f"tcp://{HOST}:{self._listens}", "--storage-engine", "sqlite://tansu.db"]
        options += ["--advertised-listener-url", f"tcp://{HOST}:{self.port}", *self._options]
        program = TARGET / "tools/bin/tansu"
        self.process = self.case.spawn(program, "broker", *options, port=self._listens, cwd=self.folder)

    def kill(self) -> None:
        end(self.process)

    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": f"{HOST}:{self.port}"})

    def lock(self, authority: Authority, username: str, password: str) -> None:
        """From now on it needs a login, and `port` speaks TLS. Tansu has no TLS of its own, so that is socat's."""
        self.kill()
        self.port, self._options = spare_port(), ["--authentication"]
        self._login = {"security.protocol": "sasl_ssl", "ssl.ca.location": str(authority.cert)}
        self._login |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": username, "sasl.password": password}
        self.start()
        cert, key = authority.issue("tansu")
        near = f"OPENSSL-LISTEN:{self.port},bind={HOST},fork,nodelay,verify=0,cert={cert},key={key}"
        self.case.spawn("socat", near, f"TCP:{HOST}:{self._listens},nodelay", port=self.port)

    def read(self, topic: str) -> list[Message]:
        return consume(self.port, topic, self._login)


class Mosquitto:
    """It runs with the recommended config, and keeps its queues across a clean restart."""

    def __init__(self, case: Case, settings: str = "allow_anonymous true", recommended: bool = True) -> None:
        self.case, self.port, folder = case, spare_port(), case.folder()
        self.config = folder / "mosquitto.conf"
        base = (ROOT / "config/mosquitto.conf").read_text() if recommended else ""
        own = f"user {getpass.getuser()}\npersistence_location {folder}/\nlistener {self.port} {HOST}\n"
        self.config.write_text(f"{base}{own}{settings}\n")
        self.start()

    def start(self) -> None:
        self.process = self.case.spawn("mosquitto", "-c", self.config, port=self.port)

    def stop(self) -> None:
        end(self.process, signal.SIGTERM)


class Client:
    """A connected paho client with its own network thread."""

    def __init__(
        self,
        case: Case,
        port: int,
        protocol: paho.MQTTProtocolVersion = paho.MQTTv311,
        login: tuple[str, str] | None = None,
        ca: Path | None = None,
    ) -> None:
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol)
        self.messages: queue.SimpleQueue[paho.MQTTMessage] = queue.SimpleQueue()
        self._granted: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.paho.on_message = lambda _client, _data, message: self.messages.put(message)
        self.paho.on_subscribe = lambda _client, _data, _id, codes, _properties: self._granted.put(codes[0].value)
        self.paho.max_inflight_messages_set(500)
        if login:
            self.paho.username_pw_set(*login)
        if ca:
            self.paho.tls_set(str(ca))
        self.paho.connect(HOST, port)
        self.paho.loop_start()
        case.addCleanup(self.close)
        wait_for("paho to connect", self.paho.is_connected)

    def close(self) -> None:
        self.paho.disconnect()
        self.paho.loop_stop()

    def subscribe(self, topic: str, qos: int = 1) -> "Client":
        self.paho.subscribe(topic, qos)
        assert self._granted.get(timeout=PATIENCE_S) == qos
        return self

    def publish(self, topic: str, *payloads: str | bytes, qos: int = 1, retain: bool = False) -> None:
        """Returns once all are acknowledged."""
        for sent in [self.paho.publish(topic, payload, qos, retain) for payload in payloads]:
            sent.wait_for_publish(PATIENCE_S)
            assert sent.is_published()

    def receive(self) -> paho.MQTTMessage:
        return self.messages.get(timeout=PATIENCE_S)
