"""Headless Chromium on a gateway's dashboard. Any script error or breach of the security policy fails the test."""

import os
import re
import shutil
from pathlib import Path

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright
from rig import PATIENCE_S, Case, Gateway

DESKTOP, TABLET, PHONE = (1440, 900), (820, 1180), (375, 740)
QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class BrowserCase(Case):
    browser: Browser
    page: Page

    @classmethod
    def setUpClass(cls) -> None:
        program = os.environ.get("CHROMIUM") or shutil.which("chromium")
        assert program, "install chromium, or name it in the variable CHROMIUM"
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = cls.enterClassContext(playwright.chromium.launch(executable_path=program, args=QUIET_FLAGS))
        expect.set_options(timeout=PATIENCE_S * 1000)

    def open(self, gateway: Gateway, view: str = "plant", zone: str = "Europe/Berlin") -> Page:
        """A new visitor, in a zone that is not UTC."""
        size = {"width": DESKTOP[0], "height": DESKTOP[1]}
        context = self.browser.new_context(base_url=gateway.url, timezone_id=zone, locale="en-GB", viewport=size)
        faults: list[str] = []
        self.addCleanup(lambda: self.assertEqual(faults, []))
        self.addCleanup(context.close)

        def note(message: ConsoleMessage) -> None:
            # A refused request is the gateway's answer, which the tests look at themselves.
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                faults.append(message.text)

        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.page.on("console", note)
        self.page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        self.page.on("request", lambda sent: gateway.url in sent.url or faults.append(f"it fetched {sent.url}"))
        self.go(view)
        return self.page

    def go(self, view: str) -> None:
        self.page.goto(f"/#/{view}")

    def press(self, name: str) -> None:
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    def submit(self, verb: str, comment: str = "") -> None:
        """Presses a button, and confirms the dialog that it opens."""
        self.press(verb)
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_label("Comment").fill(comment)
        dialog.get_by_role("button", name=verb).click()
        expect(dialog).to_have_count(0)

    def run_sql(self, statement: str) -> None:
        self.page.get_by_label("SQL statement").fill(statement)
        self.page.keyboard.press("Control+Enter")

    def sees(self, text: str | re.Pattern[str]) -> None:
        expect(self.page.locator("main")).to_contain_text(text, use_inner_text=True)

    def row(self, sensor: str) -> Locator:
        return self.page.locator(".sensor").filter(has=self.page.get_by_title(sensor, exact=True))

    def panel(self, title: str) -> Locator:
        return self.page.locator(".panel").filter(has=self.page.get_by_role("heading", name=title, exact=True))

    def settle(self) -> None:
        expect(self.page.locator("main h1")).to_be_visible()
        expect(self.page.locator("main [aria-busy=true]")).to_have_count(0)

    def screenshot(self, name: str) -> None:
        """Only if the variable SCREENSHOTS names a folder."""
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
