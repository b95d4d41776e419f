"""The dashboard in real Chromium, used as an engineer would."""

import re
import time
import tomllib
import urllib.parse
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from browser import TABLET, BrowserCase
from playwright.sync_api import expect
from rig import HOST, spare_port, wait_for

HOUR, DAY = 3600, 86400
HOT = '[[rule]]\nname = "hot"\nmatch = "*/temp"\nkind = "threshold"\nabove = 80\nseverity = "critical"\n'
TAG = '<img src=x onerror="document.title=1">'


def post(gateway, *readings):
    """Each is a sensor, a time and a value."""
    gateway.api("POST", "readings", [{"sensor": name, "time": at, "value": value} for name, at, value in readings])


def send(gateway, sensor, *values, ago=0, step=1):
    """The last value is dated `ago` seconds back, and each of the others `step` before the next."""
    end = time.time() - ago
    times = [round(end - step * back, 3) for back in reversed(range(len(values)))]
    post(gateway, *[(sensor, at, value) for at, value in zip(times, values, strict=True)])
    return times


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class Operating(BrowserCase):
    def test_an_alert_is_followed_from_its_arrival_through_a_restart(self):
        edge = self.gateway(HOT)
        send(edge, "fan-1/temp", 40, 41, step=600)
        send(edge, "pump-7/temp", 60, 61.5, ago=120, step=600)
        page = self.open(edge, "plant?show=main")
        expect(page.locator(".machine h2")).to_have_text(["fan-1", "pump-7"])

        send(edge, "pump-7/temp", 93.5, ago=60)
        expect(page.locator(".machine h2")).to_have_text(["pump-7", "fan-1"])
        expect(self.row("pump-7/temp")).to_contain_text(re.compile("93.5.*Critical"))
        expect(page).to_have_title(re.compile(r"^\(1\)"))
        expect(page.locator(".scrubber .mark")).to_have_count(1)

        page.get_by_role("link", name="hot on pump-7/temp").click()
        expect(page.locator("h1")).to_have_text("pump-7/temp")
        expect(page.locator(".tile").first).to_contain_text("93.5")
        expect(page.locator(".chart canvas")).to_be_visible()

        self.press("Rewind to before it")
        expect(page.locator(".tile").first).to_contain_text("61.5")
        self.sees("No open alert")

        self.submit("Acknowledge", "on my way")
        self.sees("on my way")
        self.screenshot("evidence")
        [alert] = edge.rows("alerts")
        self.assertEqual((alert["acknowledged"], alert["remarks"][0]["comment"]), (True, "on my way"))

        self.follow("Plant")
        self.press("Sensors")
        expect(self.row("pump-7/temp")).to_contain_text(re.compile("61.5.*Normal"))
        self.sees("No open alerts")
        self.press("Live")
        expect(self.row("pump-7/temp")).to_contain_text("93.5")

        edge.kill()
        expect(page.locator(".outage")).to_contain_text("Connection lost")
        self.screenshot("offline")
        edge.start()
        send(edge, "pump-7/temp", 95.5)
        expect(page.locator(".outage")).to_be_hidden()
        expect(self.row("pump-7/temp")).to_contain_text("95.5")
        expect(page.locator(".rail")).to_contain_text("Acknowledged")

    def test_users_text_stays_text_in_every_view(self):
        edge, name = self.gateway(HOT), f"{TAG}/temp"
        send(edge, name, 99)
        edge.api("PUT", "sensors", {"unit": "<b>", "tags": {"note": TAG}}, sensor=name)
        self.assertEqual(edge.request("POST", "/api/v1/readings", b"{" + TAG.encode(), sensor="a").status, 422)
        page = self.open(edge, "alerts")
        self.submit("Comment", f"see {TAG}")
        self.sees(f"see {TAG}")
        sensor = f"sensor?sensor={urllib.parse.quote(name)}"
        for view, text in [("plant", name), (sensor, f"note: {TAG}"), ("sources", "{" + TAG), ("report", f"see {TAG}")]:
            self.go(view)
            self.sees(text)
            expect(page.locator("main img")).to_have_count(0)
        self.assertIn("trusted-types 'none'", edge.request("GET", "/").headers["Content-Security-Policy"])

    def test_an_empty_gateway_asks_for_its_token_and_then_for_a_reading(self):
        tokens = {"admin": "secret-of-the-admin", "read": "secret-of-the-reader"}
        entries = [f'[[token]]\nname = "{role}"\nrole = "{role}"\nsecret = "{tokens[role]}"\n' for role in tokens]
        edge = self.gateway(HOT + "".join(entries))
        edge.token = tokens["admin"]
        page = self.open(edge, "plant?show=main")
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("Token", exact=True).fill("not-a-secret")
        self.press("Sign in")
        expect(dialog).to_contain_text("does not know this token")
        self.screenshot("token")
        dialog.get_by_label("Token", exact=True).fill(tokens["read"])
        self.press("Sign in")
        self.sees(f"{edge.url}/api/v1/readings?sensor=pump-1/temp")
        self.screenshot("empty")

        send(edge, "pump-1/temp", 85)
        expect(self.row("pump-1/temp")).to_contain_text("85")
        self.go("alerts")
        page.reload()
        self.sees("hot on pump-1/temp")
        expect(page.locator(".account")).to_have_text("readread")
        expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)

    def test_dead_and_bad_sensors_do_not_look_healthy(self):
        edge = self.gateway()
        send(edge, "a/fine", 1)
        send(edge, "b/dead", *[5] * 200, ago=5 * 3600)
        self.assertEqual(edge.request("POST", "/api/v1/readings", b"NaN", sensor="c/broken").status, 200)
        page = self.open(edge, "plant?show=main")
        expect(page.locator(".machine")).to_have_text([re.compile(text) for text in ("^cBad", "^bSilent", "^aNormal")])
        expect(self.row("b/dead")).to_contain_text(re.compile(r"5(\.\d)? h"))

    def test_alerts_are_shelved_and_machines_silenced(self):
        edge = self.gateway(HOT)
        send(edge, "pump-7/temp", 90)
        page = self.open(edge, "alerts")
        self.submit("Shelve")
        self.sees("shelved until")
        self.submit("Unshelve")
        expect(page.locator(".alert .badge")).to_have_text("Critical")
        self.press("History")
        expect(page.locator("dialog td:nth-child(2)")).to_have_text(["Unshelved", "Shelved", "Raised"])
        page.keyboard.press("Escape")

        self.submit("Acknowledge")
        send(edge, "pump-7/temp", 50)
        self.sees("No open alerts")
        self.press("Last 24 h")
        expect(page.locator(".alert .badge")).to_have_text("Cleared")

        self.submit("Silence", "new seal")
        self.sees("new seal")
        send(edge, "pump-7/temp", 99)
        self.assertEqual(edge.rows("alerts"), [])
        self.go("plant")
        self.sees("Silenced")
        self.go("alerts")
        self.press("Lift")
        wait_for("the silence to end", lambda: not edge.rows("silences"))

    def test_a_limit_is_tried_on_history(self):
        edge = self.gateway(HOT)
        send(edge, "pump-7/temp", 60, 75, 60, 85, 60, 72, 60, ago=60, step=600)
        page = self.open(edge, "rules")
        page.get_by_label("Above").fill("70")
        page.keyboard.press("Enter")
        expect(page.locator(".bench .tile strong")).to_have_text(["1 alert", "3 alerts"])
        self.assertEqual(tomllib.loads(page.locator("pre").inner_text()), tomllib.loads(HOT.replace("80", "70")))
        page.get_by_label("For", exact=True).fill("soon")
        page.keyboard.press("Enter")
        expect(page.locator(".bench .problem")).to_contain_text("soon")

    def test_an_uplink_shows_its_lag_and_last_error(self):
        edge = self.gateway(f'[[uplink]]\nname = "fleet"\nurl = "mqtt://{HOST}:{spare_port()}/plant"\n')
        send(edge, "pump-7/temp", 1, 2, 3)
        self.open(edge, "sources")
        [uplink] = wait_for("lag", lambda: [row for row in edge.rows("sources") if row["counters"].get("lag", 0) >= 3])
        cells = self.panel("Uplinks and notifiers").get_by_role("cell")
        expect(cells.nth(4)).to_have_text(str(uplink["counters"]["lag"]))
        expect(cells.last).to_contain_text("refused")
        self.screenshot("uplink")


class Looking(BrowserCase):
    def test_two_moments_are_compared_and_the_link_shows_the_same(self):
        edge = self.gateway()
        first, second, _ = send(edge, "pump-7/temp", 50, 75, 20, step=3 * 3600)
        page = self.open(edge, "plant?show=main")
        expect(self.row("pump-7/temp").locator(".value")).to_have_text("20")
        page.get_by_role("slider").press("PageDown")
        expect(self.row("pump-7/temp").locator(".value")).to_have_text("75")

        self.go(f"plant?at={iso(second + 1)}&vs={iso(first + 1)}")
        page.reload()
        expect(self.row("pump-7/temp").locator(".value")).to_have_text(["50", "75"])
        self.sees("▲ 25 (50%)")
        self.sees(datetime.fromtimestamp(second + 1, ZoneInfo("Europe/Berlin")).strftime("%H:%M:%S %Z"))

    def test_a_trend_keeps_a_spike_and_a_gap_and_is_exported(self):
        edge = self.gateway()
        times = send(edge, "pump-7/temp", *[20] * 9000, 97, *[20] * 9000, ago=8 * 3600)
        send(edge, "pump-7/temp", *[21] * 600)
        send(edge, "pump-7/flow", 3, 4)
        page = self.open(edge, "sensor?sensor=pump-7/temp")
        for preset in ["1 y", "24 h"]:
            self.press(preset)
            self.settle()
            self.sees(re.compile(r"Highest in the trend\s+97"))
        page.set_viewport_size({"width": TABLET[0], "height": TABLET[1]})
        expect(page.locator(".heatmap a", has_text="97")).to_be_visible()
        script = """async (span) => {
            const { fetchTrace } = await import("./assets/state/history.js");
            const { times, values } = await fetchTrace("pump-7/temp", span, new AbortController().signal);
            return times.filter((_, at) => values[at] === null);
        }"""
        for days in [1, 100]:
            [gap] = page.evaluate(script, {"from": (time.time() - days * 86400) * 1000, "to": time.time() * 1000})
            self.assertGreater(gap / 1000, times[-1])

        page.get_by_label("Overlay a sensor").fill("pump-7/flow")
        page.keyboard.press("Enter")
        expect(page.locator(".legend").first).to_contain_text("pump-7/flow")
        with page.expect_download() as saved:
            self.press("Readings CSV")
        self.assertEqual(len(Path(saved.value.path()).read_text().splitlines()), 1 + 18001 + 600 + 2)

        self.settle()
        self.drag(0.8, 1.01)
        self.sees(re.compile(r"Highest in the trend\s+21"))

    def test_sql_examples_run_and_push_queries_follow_the_stream(self):
        edge = self.gateway(HOT)
        send(edge, "fan-1/temp", 40, 44, 42, 41, ago=5, step=3000)
        send(edge, "pump-7/temp", 60, 62, 70, 91.5, ago=5, step=3000)
        page = self.open(edge, "sql")
        for example, first_cells, chart in [
            ("Hourly maxima", ["fan-1/temp"], "canvas"),
            ("Hottest now", ["pump-7/temp", "91.5"], ".bars"),
            ("An hour ago", ["pump-7/temp", "62"], ".bars"),
            ("Ten-minute means", ["fan-1/temp"], "canvas"),
            ("Open alerts by rule", ["hot", "1"], ".bars"),
            ("Tables and views", ["latest"], "table"),
        ]:
            with page.expect_response("**/sql"):
                self.press(example)
            expect(page.locator("main [role=status]")).to_contain_text(" ms")
            expect(page.locator(".result td")).to_contain_text(first_cells)
            expect(page.locator(f".result {chart}")).to_be_visible()
            self.screenshot(f"sql-{example.split()[0].lower()}")

        self.press("Live readings")
        self.sees("Live: 0 rows")
        send(edge, "fan-1/temp", 43.25, ago=2)
        expect(page.locator(".result td")).to_contain_text(["fan-1/temp", "43.25"])
        self.run_sql("SELECT sensor FROM latest WHERE value > 80 EMIT CHANGES")
        expect(page.locator(".result td")).to_have_text(["pump-7/temp"])
        send(edge, "pump-7/temp", 50)
        send(edge, "fan-1/temp", 99)
        expect(page.locator(".result td")).to_have_text(["fan-1/temp"])
        self.press("Stop")
        self.sees("Stopped")
        self.run_sql("SELECT valeu FROM latest")
        expect(page.locator(".problem")).to_contain_text("valeu")
        self.screenshot("sql-mistake")

    def test_ten_thousand_sensors_are_searched_and_scrolled_in_few_rows(self):
        edge = self.gateway()
        edge.api("POST", "readings", [{"sensor": f"m{n // 10}/s{n % 10}", "value": n} for n in range(10_000)])
        page = self.open(edge, "plant?show=main")
        self.sees("of 1,000 machines")
        page.keyboard.press("End")
        expect(self.row("m999/s9").locator(".value")).to_have_text("9999")
        expect(self.row("m999/s9").locator(".spark")).to_be_visible()
        self.assertLess(page.locator(".row").count(), 100)
        page.keyboard.press("/")
        page.keyboard.type("m512 s3")
        expect(page.locator(".sensor .value")).to_have_text(["5123"])

    def test_the_demo_names_its_bearing_fault_and_its_views_fit(self):
        edge = self.gateway(command="demo")
        wait_for("the history", lambda: edge.rows("readings", sensor="pump-7/vib/rms", from_="-1m"), 300)
        page = self.open(edge)
        page.get_by_role("link", name="bearing on pump-7/vib").click()
        self.sees("Outer race fault")
        self.sees(re.compile(r"Shaft speed\s+1,7\d\d\s*rpm\s+Measured in the signal"))
        self.sees(re.compile(r"Bearing\s+Outer race\s+Stage \d of 3"))
        self.sees(re.compile(r"1× shaft\s+0\.\d+\s*g\s+RMS at 29\.\d+ Hz"))
        expect(page.get_by_role("button", name="Outer race")).to_have_attribute("aria-pressed", "true")

        self.go("vibration?sensor=pump-7/vib&axis=orders&envelope=50-160")
        self.settle()
        expect(page.locator(".chart canvas")).to_have_count(5)
        envelope = self.panel("Envelope spectrum")
        envelope.locator(".u-over").hover()
        expect(envelope.locator(".tip")).to_contain_text(re.compile(r"10[5-7](\.\d+)? Hz · 3\.\d+× shaft"))
        page.locator(".u-over").first.click(position={"x": 60, "y": 40})
        expect(page.locator(".scrubber.past")).to_be_visible()
        expect(page.locator(".heading p")).not_to_contain_text("fault")

        self.tour("sensor?sensor=pump-7/vib/velocity_rms", "vibration?sensor=pump-7/vib", "report?machine=pump-7")
