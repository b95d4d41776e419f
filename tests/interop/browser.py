"""Headless Chromium on a gateway's dashboard. Any script error or breach of the security policy fails the test."""

import os
import re
import shutil
from pathlib import Path

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright
from rig import PATIENCE_S, Case, Gateway, wait_for

DESKTOP, TABLET, PHONE = (1440, 900), (820, 1180), (375, 740)
QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Keeps what is drawn on canvases, and each toast, which a slow test would miss.
NOTE_WHAT_PASSES = """
window.drawn = { texts: new Set(), paths: [] };
const context = CanvasRenderingContext2D.prototype;
const { fillText } = context;
context.fillText = function (text, ...more) { drawn.texts.add(text); fillText.call(this, text, ...more); };
window.Path2D = class extends Path2D {
    constructor(...path) { super(...path); if (typeof path[0] === "string") drawn.paths.push(path[0]); }
};
window.toasts = [];
addEventListener("DOMContentLoaded", () => {
    const shelf = document.getElementById("toasts");
    if (shelf) new MutationObserver(() => toasts.push(shelf.textContent)).observe(shelf, { childList: true });
});
"""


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

        context.add_init_script(NOTE_WHAT_PASSES)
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

    def confirm(self, verb: str, **fields: str) -> None:
        """Fills in the dialog that is open, by its labels, and sends it."""
        dialog = self.page.get_by_role("dialog")
        for label, text in fields.items():
            dialog.get_by_label(label.replace("_", " "), exact=True).fill(text)
        dialog.get_by_role("button", name=verb, exact=True).click()
        expect(dialog).to_have_count(0)

    def submit(self, verb: str, comment: str = "") -> None:
        """Presses a button, and confirms the dialog that it opens."""
        self.press(verb)
        self.confirm(verb, Comment=comment)

    def drag(self, start: float, end: float) -> None:
        """Across the page's one chart, between two shares of its width."""
        over = self.page.locator(".u-over")
        over.hover()
        box = over.bounding_box()
        assert box
        self.page.mouse.move(box["x"] + box["width"] * start, box["y"] + 50)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + box["width"] * end, box["y"] + 50)
        self.page.mouse.up()

    def run_sql(self, statement: str) -> None:
        self.page.get_by_label("SQL statement").fill(statement)
        self.page.keyboard.press("Control+Enter")

    def sees(self, text: str | re.Pattern[str]) -> None:
        expect(self.page.locator("main")).to_contain_text(text, use_inner_text=True)

    def sees_toast(self, text: str) -> None:
        wait_for(f"the toast {text!r}", lambda: any(text in toast for toast in self.page.evaluate("() => toasts")))

    def sees_drawn(self, *texts: str) -> None:
        wait_for(f"{texts} on a chart", lambda: set(texts) <= set(self.page.evaluate("() => [...drawn.texts]")))

    def row(self, sensor: str) -> Locator:
        return self.page.locator(".sensor").filter(has=self.page.get_by_title(sensor, exact=True))

    def panel(self, title: str) -> Locator:
        return self.page.locator(".panel").filter(has=self.page.get_by_role("heading", name=title, exact=True))

    def settle(self) -> None:
        expect(self.page.locator("main h1")).to_be_visible()
        expect(self.page.locator("main [aria-busy=true]")).to_have_count(0)

    def fits(self, name: str) -> None:
        """At each width and in both themes, the page does not scroll sideways and hides no tab."""
        outside = """() => [document.documentElement, ...document.querySelectorAll("nav a")]
            .filter((part) => part.getBoundingClientRect().left + part.scrollWidth > innerWidth)
            .map((part) => part.href ?? "the page")"""
        for theme in ["dark", "light"]:
            self.page.emulate_media(color_scheme="dark" if theme == "dark" else "light")
            expect(self.page.locator("html")).to_have_attribute("data-theme", theme)
            for width, height in [PHONE, TABLET, DESKTOP]:
                self.page.set_viewport_size({"width": width, "height": height})
                self.assertEqual(self.page.evaluate(outside), [], f"{name} at {width} px")
                self.screenshot(f"{name}-{width}-{theme}")

    def tour(self, *views: str) -> None:
        """Each view loads without a problem, and fits."""
        for view in views:
            self.go(view)
            expect(self.page.locator("body")).to_have_attribute("data-view", view.split("?")[0])
            self.settle()
            expect(self.page.locator(".problem")).to_have_count(0)
            self.fits(re.sub(r"\W+", "-", view))

    def screenshot(self, name: str) -> None:
        """Only if the variable SCREENSHOTS names a folder."""
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
