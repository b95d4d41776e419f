"""An asyncua server with a small plant, steered by lines of JSON on standard input. It answers each with a line.

Run as `opcua_server.py PORT [CERT KEY TRUSTED_CLIENT [anonymous]]`. With a certificate it is secure only, and needs the
login unless the last word is given.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asyncua import Node, Server, ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.ua import ua_binary
from cryptography.hazmat.primitives.serialization import Encoding

NAMESPACE = "urn:example:plant"
USERNAME, PASSWORD = "gateway", "open sesame"
SAMPLES = [(at * 37) % 201 - 100 for at in range(5000)]
# Wherever this text is sent, it goes as Latin-1, as some PLCs send theirs.
LATIN_1 = "Öl"
PLANT: dict[str, tuple[Any, str]] = {
    "Line1/Pump/Temp": (41.5, "Double"),
    "Line1/Pump/Running": (True, "Boolean"),
    "Line1/Pump/Vib": (SAMPLES, "Int16"),
    "Line1/Batch": ("004711", "String"),
    "Line2/Speed": (364, "Int16"),
}


class Users:
    def get_user(self, _: object, username: str | None = None, password: str | None = None, **__: object) -> Any:
        is_known = (username, password) == (USERNAME, PASSWORD) or (username is None and "anonymous" in sys.argv)
        return User(role=UserRole.User) if is_known else None


class Plant:
    """Each node's id is its path."""

    def __init__(self, server: Server, namespace: int) -> None:
        self.server, self.namespace = server, namespace
        self.folders = {"": server.nodes.objects}

    def node(self, path: str) -> Node:
        return self.server.get_node(ua.NodeId(path, self.namespace))

    async def folder(self, path: str) -> Node:
        if path not in self.folders:
            parent, _, name = path.rpartition("/")
            self.folders[path] = await (await self.folder(parent)).add_folder(self.node(path).nodeid, name)
        return self.folders[path]

    async def add(self, path: str, value: Any, kind: str = "Double") -> None:
        parent, _, name = path.rpartition("/")
        await (await self.folder(parent)).add_variable(self.node(path).nodeid, name, value, ua.VariantType[kind])

    async def write(self, path: str, value: Any, kind: str = "Double", status: str = "Good", time: float = 0) -> None:
        stamp = datetime.fromtimestamp(time, UTC) if time else datetime.now(UTC)
        code = ua.StatusCode(getattr(ua.StatusCodes, status))
        data = ua.DataValue(ua.Variant(value, ua.VariantType[kind]), StatusCode=code, SourceTimestamp=stamp)
        await self.server.write_attribute_value(self.node(path).nodeid, data)

    async def delete(self, path: str) -> None:
        await self.node(path).delete()

    async def add_crowd(self, count: int) -> None:
        for at in range(count):
            await self.add(f"Crowd/{at // 50}/{at % 50}", 0.0)

    async def write_crowd(self, count: int, value: float) -> None:
        for at in range(count):
            await self.write(f"Crowd/{at // 50}/{at % 50}", value + at)


def send_latin_1() -> None:
    pack = ua_binary.Primitives.String.pack
    raw = ua_binary.Primitives.Bytes.pack(LATIN_1.encode("latin-1"))
    ua_binary.Primitives.String.pack = lambda text: raw if text == LATIN_1 else pack(text)


async def secure(server: Server, cert: str, key: str, trusted_client: str, anonymous: str = "") -> None:
    async def validate(client: Any, _: object) -> None:
        if not Path(trusted_client).exists() or Path(trusted_client).read_bytes() != client.public_bytes(Encoding.DER):
            raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)

    await server.load_certificate(cert)
    await server.load_private_key(key)
    server.set_certificate_validator(validate)
    policies = ua.SecurityPolicyType
    server.set_security_policy([policies.Basic256Sha256_SignAndEncrypt, policies.Aes256Sha256RsaPss_Sign])
    server.set_identity_tokens([ua.UserNameIdentityToken, *([ua.AnonymousIdentityToken] if anonymous else [])])


async def main(port: str, *security: str) -> None:
    send_latin_1()
    server = Server(user_manager=Users() if security else None)
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}/plant")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    if security:
        await secure(server, *security)
    plant = Plant(server, await server.register_namespace(NAMESPACE))
    for path, (value, kind) in PLANT.items():
        await plant.add(path, value, kind)
    celsius = ua.EUInformation(DisplayName=ua.LocalizedText("°C"))
    await plant.node("Line1/Pump/Temp").add_property(plant.node("unit").nodeid, "0:EngineeringUnits", celsius)
    async with server:
        print(flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            action, arguments, options = json.loads(line)
            await getattr(plant, action)(*arguments, **options)
            print(flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
