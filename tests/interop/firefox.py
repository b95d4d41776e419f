"""Headless Firefox as Debian ships it, driven through Marionette, its own protocol, which needs no driver program.

A message is its length, a colon and JSON. A command is `[0, id, name, parameters]`, and its answer is
`[1, id, error, result]`.
"""

import base64
import json
import os
import shutil
import socket
from pathlib import Path
from typing import Any

from rig import HOST, PATIENCE_S, Case, wait_for

END, LEFT, ENTER = "\ue010", "\ue012", "\ue007"
PREFERENCES = {
    # Port 0 is a free one, which Firefox then names in its profile.
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "fission.autostart": False,
}
NOTE_FAULTS = """
window.faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
"""


class MarionetteError(AssertionError):
    pass


class Firefox:
    def __init__(self, case: Case) -> None:
        program = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
        assert program, "install firefox-esr, or name it in the variable FIREFOX"
        profile = case.folder()
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
        (profile / "user.js").write_text("".join(lines))
        environment = os.environ | {"HOME": str(profile), "TZ": "Europe/Berlin"}
        case.spawn(program, "--headless", "--marionette", "--no-remote", "--profile", profile, env=environment)
        named = profile / "MarionetteActivePort"
        port = wait_for("Firefox to listen", lambda: named.exists() and named.read_text(), 3 * PATIENCE_S)
        connection = case.enterContext(socket.create_connection((HOST, int(port)), timeout=3 * PATIENCE_S))
        self.stream = case.enterContext(connection.makefile("rwb"))
        self._receive()
        self.command("NewSession")
        self.command("SetWindowRect", width=1440, height=1000)

    def _receive(self) -> Any:
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox has ended"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def command(self, name: str, **parameters: object) -> Any:
        message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._receive()
        if error:
            raise MarionetteError(f"{error['error']}: {error['message']}")
        return result.get("value") if isinstance(result, dict) else result

    def evaluate(self, body: str, *arguments: object) -> Any:
        return self.command("ExecuteScript", script=body, args=arguments)

    def open(self, url: str) -> None:
        self.command("Navigate", url=url)
        self.evaluate(NOTE_FAULTS)

    def faults(self) -> list[str]:
        return list(self.evaluate("return window.faults"))

    def _find(self, selector: str, text: str) -> str | None:
        """The first element in sight that the selector takes, and that holds the text."""
        script = """const [selector, text] = arguments;
            const fits = (element) => element.checkVisibility() && (element.innerText ?? "").includes(text);
            return [...document.querySelectorAll(selector)].find(fits);"""
        found = self.evaluate(script, selector, text)
        return found and str(*found.values())

    def sees(self, selector: str, text: str = "") -> None:
        self._act(None, selector, text)

    def _act(self, name: str | None, selector: str, holding: str, **parameters: object) -> None:
        def attempt() -> bool:
            try:
                element = self._find(selector, holding)
                if element and name:
                    self.command(name, id=element, **parameters)
            except MarionetteError as error:
                # A live update may replace the element between finding it and naming or using it.
                if "stale element" not in str(error):
                    raise
                return False
            return bool(element)

        wait_for(f"{selector} with {holding!r}", attempt)

    def click(self, selector: str, text: str = "") -> None:
        self._act("ElementClick", selector, text)

    def type(self, selector: str, keys: str) -> None:
        self._act("ElementSendKeys", selector, "", text=keys)

    def screenshot(self, name: str) -> None:
        """Only if the variable SCREENSHOTS names a folder."""
        if folder := os.environ.get("SCREENSHOTS"):
            (Path(folder) / f"{name}.png").write_bytes(base64.b64decode(self.command("TakeScreenshot")))
