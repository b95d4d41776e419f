"""That the dashboard's charts draw what happened, in real Chromium."""

import math
import re
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from browser import BrowserCase
from playwright.sync_api import expect
from test_dashboard import DAY, HOUR, iso, send

RATE_HZ = 4096
TRACE = """async ([sensor, from, to]) => {
    const { fetchTrace } = await import("./assets/state/history.js");
    return fetchTrace(sensor, { from: from * 1000, to: to * 1000 }, new AbortController().signal);
}"""


def send_tone(gateway, sensor, hz, ago):
    """Two seconds of a sine wave, over a smaller one from a shaft at 1,500 rpm."""
    turns = [2 * math.pi * at / RATE_HZ for at in range(2 * RATE_HZ)]
    samples = [round(math.sin(hz * turn) + 0.2 * math.sin(25 * turn), 5) for turn in turns]
    block = {"time": round(time.time() - ago), "sample_rate_hz": RATE_HZ, "samples": samples, "unit": "g"}
    gateway.api("POST", "readings", block, sensor=sensor)


class Charts(BrowserCase):
    def hover(self, chart, share):
        over = chart.locator(".u-over")
        over.hover(position={"x": over.bounding_box()["width"] * share, "y": 60})

    def test_a_long_trend_shows_bad_readings_and_a_gap_that_fills_no_whole_hour(self):
        edge, start = self.gateway(), time.time() // HOUR * HOUR - 2 * DAY
        bad, gap = range(600, 630), range(1220, 1300)
        rows = [
            {"sensor": "pump-7/temp", "time": start + 60 * minute, "value": 20 + minute % 3}
            | ({"quality": "bad"} if minute in bad else {})
            for minute in range(2 * 24 * 60)
            if minute not in gap
        ]
        edge.api("POST", "readings", rows)
        page = self.open(edge, "sensor?sensor=pump-7/temp&span=30d")
        self.sees("Ticks along the bottom are bad readings. Shaded hours are short of readings.")
        self.screenshot("gaps")
        for days in [15, 365]:
            trace = page.evaluate(TRACE, ["pump-7/temp", time.time() - days * DAY, time.time()])
            self.assertEqual([(hour["from"] / 1000 - start) / HOUR for hour in trace["gaps"]], [10, 20, 21])
            self.assertTrue(trace["bad"] and all((ms / 1000 - start) / 60 in bad for ms in trace["bad"]))

    def test_the_heat_map_follows_the_hours_of_a_half_hour_zone(self):
        edge, zone = self.gateway(), ZoneInfo("Asia/Kolkata")
        midnight = (datetime.now(zone) - timedelta(days=2)).replace(hour=0, minute=0, second=0, microsecond=0)
        values = {-50: 10, -10: 30, 10: 97, 40: 20, 70: 40}
        rows = [{"sensor": "a/t", "time": midnight.timestamp() + 60 * at, "value": values[at]} for at in values]
        edge.api("POST", "readings", rows)
        page = self.open(edge, "sensor?sensor=a/t", zone=zone.key)
        days = page.locator(".heatmap tbody tr")
        expect(days.nth(0).locator("td")).to_have_text([""] * 23 + ["30"])
        expect(days.nth(1).locator("td")).to_have_text(["97", "40"] + [""] * 22)
        expect(days.nth(1).locator("th")).to_contain_text(midnight.strftime("%a %-d"))

    def test_states_are_bands_text_is_text_and_changes_are_steps(self):
        edge = self.gateway("""
            [[sensor]]
            match = "*/state"
            states = { 0 = "stopped", 1 = "running", 4 = "tripped" }
            on_change = true
            [[sensor]]
            match = "*/batch"
            type = "text"
            on_change = true
            [[sensor]]
            match = "*/level"
            on_change = true
        """)
        send(edge, "line/state", 1, 4, 0, ago=6 * HOUR, step=12 * HOUR)
        send(edge, "line/batch", "004711", "LOT <b>17</b>", ago=12 * HOUR, step=DAY)
        send(edge, "line/level", 2, 8, ago=6 * HOUR, step=5 * DAY)
        self.open(edge, "sensor?sensor=line/level&with=line/state&with=line/batch")
        chart = self.panel("Trend")
        expect(chart.locator(".legend")).to_contain_text(re.compile("running.*stopped.*tripped"))
        self.sees_drawn("running", "tripped", "stopped", "004711", "LOT <b>17</b>")
        for share, values in [(0.1, ["2", "running", "004711"]), (0.7, ["2", "tripped", "LOT <b>17</b>"])]:
            self.hover(chart, share)
            expect(chart.locator(".tip b")).to_have_text(values)
        self.screenshot("steps")
        self.go("sensor?sensor=line/state")
        self.hover(chart, 0.98)
        expect(chart.locator(".tip b")).to_have_text("stopped")
        self.screenshot("bands")
        self.go("plant?show=main&spark=1h")
        expect(self.row("line/level").locator(".spark path")).to_have_attribute("d", "M0.0 13.0h0H200.0V13.0")

        # Thinning keeps the first 0 and the first 1 of these, but the last is what holds.
        send(edge, "valve/level", *[0, 1] * 1000, 0, ago=12 * HOUR, step=0.01)
        send(edge, "valve/level", 1)
        self.go("sensor?sensor=valve/level")
        self.sees(re.compile(r"Now\s+1"))
        self.press("7 d")
        self.settle()
        self.hover(chart, 0.97)
        expect(chart.locator(".tip b")).to_have_text("0")

    def test_vibration_appears_with_the_first_waveform_and_its_charts_are_true(self):
        edge = self.gateway("""
            [[sensor]]
            match = "*/vib"
            rpm = 1520
            bands = [{ name = "vanes", orders = [5.8, 6.2] }]
        """)
        send(edge, "pump-7/temp", 1)
        page = self.open(edge, "vibration")
        self.sees("No sensor has sent a waveform")
        for ago in range(20, 0, -1):
            send_tone(edge, "pump-7/vib", 150, ago * 1.1 * HOUR)
        expect(page.locator("h1")).to_have_text("pump-7/vib")
        self.sees(re.compile(r"1× shaft\s+0\.141\d*\s*g\s+RMS at 25\.333 Hz, no speed"))
        self.sees(re.compile(r"Shaft speed\s+1,520\s*rpm\s+As stated"))
        self.sees(re.compile(r"Band vanes\s+0\.70\d+\s*g\s+RMS from 146\.93 to 157\.07 Hz"))
        self.sees(re.compile(r"Bearing\s+Not scored"))

        self.go("vibration?sensor=pump-7/vib&kind=acceleration&fall=acceleration&acceleration=100-200")
        self.sees(re.compile(r"2\d moments"))
        moments = int(re.search(r"(2\d) moments", page.inner_text("main"))[1])
        self.sees_drawn("vanes")
        ridges = [path for path in page.evaluate("drawn.paths") if path.count("L") == 700][-moments:]
        depths = [[float(point.split()[1]) for point in ridge[1:].split("L")] for ridge in ridges]
        self.assertEqual((len(depths), len({round(max(ridge) - min(ridge)) for ridge in depths})), (moments, 1))
        self.assertGreaterEqual(round(min(depths[0])), 0)

        send_tone(edge, "pump-7/vib", 153, ago=10)
        self.go("vibration?sensor=pump-7/vib&kind=acceleration&acceleration=0-1000")
        spectrum = self.panel("Spectrum")
        page.reload()
        self.settle()
        self.hover(spectrum, 0.1515)
        expect(spectrum.locator(".tip")).to_have_text(re.compile(r"^153 Hz.*Shown0\.70.*150 Hz.*Compared0\.70"))

    def test_an_sql_chart_has_a_line_for_each_sensor_signed_bars_and_says_what_was_late(self):
        edge = self.gateway()
        send(edge, "cold/temp", -38, -40, step=60)
        send(edge, "warm/temp", 38, 40, step=60)
        page = self.open(edge, "sql")
        self.run_sql("SELECT quality, sensor, time, value FROM readings")
        expect(page.locator(".legend .key")).to_have_text(["cold/temp", "warm/temp"])
        self.run_sql("SELECT quality, sensor, value FROM latest ORDER BY sensor")
        expect(page.locator(".bars b")).to_have_text(["-40", "40"])
        cold, warm = (bar.bounding_box() for bar in page.locator(".bars i").all())
        self.assertAlmostEqual(cold["x"] + cold["width"], warm["x"], delta=1)
        self.assertAlmostEqual(cold["width"], warm["width"], delta=1)
        self.screenshot("bars")

        send(edge, "warm/temp", 5, ago=HOUR)
        self.run_sql(
            "SELECT sensor, count(*) AS n FROM readings WINDOW TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 1 MINUTE)"
            f" WHERE time > '{iso(time.time() - DAY)}' GROUP BY sensor"
        )
        self.sees("1 late reading came after the grace period")
