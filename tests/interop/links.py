"""Stand-ins for the network between a gateway and a server: a link that can be cut, and fronts for Kafka."""

import base64
import contextlib
import hashlib
import hmac
import select
import socket
import ssl
import struct
import threading
from collections.abc import Iterator, Mapping

from confluent_kafka import Consumer, Message, Producer, TopicPartition
from rig import HOST, PATIENCE_S, Case

PRODUCE, METADATA, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 3, 17, 18, 36
MESSAGE_TOO_LARGE, NOT_ENOUGH_REPLICAS, SASL_FAILED = 10, 19, 58


class Link:
    """Forwards its own port to another. While it is cut, connections break and new ones are dropped."""

    def __init__(self, case: Case, target: int) -> None:
        self.target, self.is_cut = target, False
        self._sockets: set[socket.socket] = set()
        self._server = socket.create_server((HOST, 0))
        self.port: int = self._server.getsockname()[1]
        case.addCleanup(self._server.close)
        case.addCleanup(self._server.shutdown, socket.SHUT_RDWR)
        case.addCleanup(self.cut)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        self.is_cut = True
        for far in self._sockets.copy():
            with contextlib.suppress(OSError):
                far.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self.is_cut = False

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._server.accept()[0],), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection((HOST, self.target)) as far:
            self._sockets.add(far)
            for side in (near, far):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                if not self.is_cut:
                    self.carry(near, far)
            finally:
                self._sockets.discard(far)

    def carry(self, near: socket.socket, far: socket.socket) -> None:
        while data := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 16):
            (far if ready is near else near).sendall(data)


class Kafka:
    """librdkafka's mock cluster: three brokers that speak the real protocol and keep 5 MB of each partition.

    It has no TLS, SASL, size limit or quota, so a `Front` before each broker adds them.
    """

    def __init__(self, case: Case) -> None:
        self.case = case
        self.host = Producer({"test.mock.num.brokers": 3, "log_level": 0, "partitioner": "murmur2"})
        self.ports = [broker.port for broker in self.host.list_topics(timeout=PATIENCE_S).brokers.values()]
        self.tls: ssl.SSLContext | None = None
        self.password: str | None = None
        self.batch_bytes_max = 1 << 20
        # The pause that each reply to a produce request asks for, and how many of the next ones store nothing.
        self.throttle_ms = self.failures = 0
        # The acks and the compression codec of each produce request.
        self.produced: set[tuple[int, int]] = set()

    def fronts(self) -> list["Front"]:
        """One for each broker. Whoever starts at one of them is told of the others, not of the brokers."""
        fronts: list[Front] = []
        fronts.extend(Front(self, port, fronts) for port in self.ports)
        return fronts

    def read(self, topic: str) -> list[Message]:
        return consume(self.ports[0], topic)


def consume(port: int, topic: str, more: Mapping[str, str] | None = None) -> list[Message]:
    """All that a topic holds, through librdkafka's consumer."""
    settings = {"bootstrap.servers": f"{HOST}:{port}", "group.id": "test", "check.crcs": True, **(more or {})}
    settings |= {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    with contextlib.closing(Consumer(settings)) as consumer:
        unread = set(consumer.list_topics(topic, PATIENCE_S).topics[topic].partitions)
        assert unread, f"there is no topic {topic}"
        consumer.assign([TopicPartition(topic, partition, 0) for partition in unread])
        messages = []
        while unread:
            message = consumer.poll(PATIENCE_S)
            assert message is not None, f"partitions {unread} of {topic} do not end"
            if message.error():
                assert message.error().name() == "_PARTITION_EOF", message.error()
                unread.discard(message.partition())
            else:
                messages.append(message)
        return messages


def _frame(source: socket.socket) -> bytes:
    def take(count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := source.recv(count - len(data))):
                raise ConnectionError
            data += more
        return data

    return take(int.from_bytes(take(4), "big"))


def _sized(data: bytes, width: int) -> bytes:
    return len(data).to_bytes(width, "big") + data


def _address(port: int) -> bytes:
    """A broker's, as it stands in a metadata reply."""
    return HOST.encode() + struct.pack(">i", port)


class Route(Link):
    """A link to a lone Kafka broker. It changes only the address that the broker gives, so that clients stay on it."""

    def carry(self, near: socket.socket, far: socket.socket) -> None:
        while True:
            far.sendall(_sized(_frame(near), 4))
            near.sendall(_sized(_frame(far).replace(_address(self.target), _address(self.port)), 4))


class Front(Link):
    def __init__(self, kafka: Kafka, target: int, peers: list["Front"]) -> None:
        self.kafka, self.peers = kafka, peers
        super().__init__(kafka.case, target)

    def carry(self, near: socket.socket, far: socket.socket) -> None:
        with self.kafka.tls.wrap_socket(near, server_side=True) if self.kafka.tls else near as client:
            requests = self._requests(client)
            if self.kafka.password is None or self._log_in(client, requests):
                for key, request, body in requests:
                    reply = self._refusal(body) if key == PRODUCE else None
                    if reply is None:
                        far.sendall(_sized(request, 4))
                        reply = _frame(far)[4:]
                    if key == PRODUCE:
                        reply = reply[:-4] + struct.pack(">i", self.kafka.throttle_ms)
                    for peer in self.peers if key == METADATA else []:
                        reply = reply.replace(_address(peer.target), _address(peer.port))
                    client.sendall(_sized(request[4:8] + reply, 4))

    @staticmethod
    def _requests(client: socket.socket) -> Iterator[tuple[int, bytes, bytes]]:
        while True:
            request = _frame(client)
            key, _version, _number, id_bytes = struct.unpack_from(">hhih", request)
            yield key, request, request[10 + id_bytes :]

    def _refusal(self, produce: bytes) -> bytes | None:
        _, acks, _, _, name_bytes = struct.unpack_from(">hhiih", produce)
        batch = produce[26 + name_bytes :]
        self.kafka.produced.add((acks, batch[22] & 7))
        if self.kafka.failures:
            self.kafka.failures -= 1
            error = NOT_ENOUGH_REPLICAS
        elif len(batch) > self.kafka.batch_bytes_max:
            error = MESSAGE_TOO_LARGE
        else:
            return None
        return produce[8 : 22 + name_bytes] + struct.pack(">hqqqi", error, -1, -1, -1, 0)

    def _log_in(self, client: socket.socket, requests: Iterator[tuple[int, bytes, bytes]]) -> bool:
        """Answers the exchange that opens a connection. The user is `me`."""
        request = b""

        def exchange(reply: bytes | None, expected: int | None) -> bytes:
            nonlocal request
            if reply is not None:
                client.sendall(_sized(request[4:8] + reply, 4))
            if expected is None:
                return b""
            key, request, body = next(requests)
            assert key == expected
            return body

        def challenge(text: bytes, error: int = 0) -> bytes:
            return struct.pack(">hh", error, -1) + _sized(text, 4)

        exchange(None, API_VERSIONS)
        ranges = [(PRODUCE, 3, 7), (METADATA, 0, 4), (SASL_HANDSHAKE, 1, 1), (SASL_AUTHENTICATE, 0, 0)]
        versions = bytes([0, 0, len(ranges) + 1]) + b"".join(struct.pack(">hhhb", *r, 0) for r in ranges) + bytes(5)
        mechanism, password = exchange(versions, SASL_HANDSHAKE)[2:], (self.kafka.password or "").encode()
        first = exchange(struct.pack(">hi", 0, 1) + _sized(mechanism, 2), SASL_AUTHENTICATE)[4:]
        proved, last = first == b"\0me\0" + password, b""
        if mechanism != b"PLAIN":
            digest, bare = f"sha{mechanism[-3:].decode()}", first.split(b",", 2)[2]
            offer = b"r=%sserver,s=%s,i=4096" % (bare.removeprefix(b"n=me,r="), base64.b64encode(b"salt"))
            final, proof = exchange(challenge(offer), SASL_AUTHENTICATE)[4:].split(b",p=")
            salted, said = hashlib.pbkdf2_hmac(digest, password, b"salt", 4096), b",".join([bare, offer, final])
            key = hmac.digest(salted, b"Client Key", digest)
            signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
            proved = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
            last = b"v=" + base64.b64encode(hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest))
        exchange(challenge(last) if proved else challenge(b"", SASL_FAILED), None)
        return proved
