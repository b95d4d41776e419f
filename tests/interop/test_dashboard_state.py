"""That the dashboard says only what is so, keeps up with the gateway, and loses no input, in real Chromium."""

import re
import time
import tomllib

from browser import PHONE, BrowserCase
from playwright.sync_api import expect
from rig import HOST, spare_port, wait_for
from test_dashboard import HOT, HOUR, iso, post, send

LIST = "plant?show=main"
TOKENS = """
[[token]]
name = "night-shift"
role = "operate"
secret = "secret-of-the-night"

[[token]]
name = "feed"
role = "ingest"
secret = "secret-of-the-feed"
"""


class Truth(BrowserCase):
    def test_silence_is_the_gateways_verdict_at_any_moment(self):
        edge, hour = self.gateway('[[sensor]]\nmatch = "brief/*"\nsilent_after = "3s"\n'), time.time() // HOUR * HOUR
        stop = hour - 4 * HOUR + 10
        post(edge, *[("dead/temp", stop - 60 * back, 5) for back in reversed(range(120))])
        page = self.open(edge, LIST)
        for later, state in [(60, "Normal"), (59 * 60, "Silent"), (61 * 60, "Silent")]:
            self.go(f"{LIST}&at={iso(stop + later)}")
            expect(self.row("dead/temp").locator(".age")).to_have_text(re.compile(f"^{later // 60} min|^60 s"))
            expect(self.row("dead/temp")).to_contain_text(state)

        # A page that has seen an outage must not take it for the sensor's habit.
        self.press("Live")
        send(edge, "dead/temp", 6, ago=600)
        expect(self.row("dead/temp")).to_contain_text(re.compile("6.*1[0-9] min.*Silent"))
        send(edge, "brief/temp", 1)
        expect(self.row("brief/temp")).to_contain_text("Silent")
        page.reload()
        expect(page.locator(".sensor.silent")).to_have_count(2)

    def test_numbers_keep_their_digits_and_compare_lists_both_moments_sensors(self):
        edge = self.gateway()
        first, second = send(edge, "a/count", 0, 1487, ago=60, step=HOUR)
        send(edge, "a/hz", 49.96, 50.04, ago=60, step=HOUR)
        send(edge, "a/total", 12345678901, ago=60)
        edge.api("PUT", "sensors", {"unit": "kWh"}, sensor="a/total")
        page = self.open(edge, f"{LIST}&at={iso(first + 30)}&vs={iso(second + 30)}")
        expect(self.row("a/count")).to_contain_text("▼ 1487")
        expect(self.row("a/hz").locator(".value")).to_have_text(["50.04", "49.96"])
        expect(self.row("a/hz")).to_contain_text("▼ 0.08")
        expect(self.row("a/total").locator("b")).to_have_text(["12345678901", "–"])

        self.go(LIST)
        is_whole = "(b) => b.scrollWidth <= b.clientWidth && b.offsetLeft >= b.parentElement.offsetLeft"
        for width in [1440, PHONE[0]]:
            page.set_viewport_size({"width": width, "height": 900})
            expect(self.row("a/total").locator("b")).to_have_text(["12345678901"])
            self.assertTrue(self.row("a/total").locator("b").evaluate(is_whole), width)
        self.go("report?machine=a")
        self.sees(re.compile(r"49\.96\s+50\s+50\.04"))

        script = """async () => {
            const { apart, number } = await import("./assets/lib/format.js");
            const near = [1000.001, 1000.004];
            return [...[-0, 0.1 + 0.2, 101325.44, -1.5e-7, 1.23456e15, NaN].map(number), ...near.map(apart(near))];
        }"""
        written = ["0", "0.3", "101325.4", "-1.5e-7", "1.2346e+15", "–", "1000.001", "1000.004"]
        self.assertEqual(page.evaluate(script), written)

    def test_a_snapshot_that_fails_or_hangs_does_not_block_time_travel(self):
        edge = self.gateway()
        times = send(edge, "a/temp", 11, 22, 33, 44, step=HOUR)
        page, value = self.open(edge, LIST), self.row("a/temp").locator(".value")
        expect(value).to_have_text("44")
        hung = []
        page.route("**/snapshot?*", lambda route: hung.append(route), times=1)
        with page.expect_request("**/snapshot?*"):
            self.go(f"{LIST}&at={iso(times[0] + 1)}")
        self.go(f"{LIST}&at={iso(times[1] + 1)}")
        expect(value).to_have_text("22")
        hung.pop().abort()

        page.route("**/snapshot?*", lambda route: route.abort())
        self.go(f"{LIST}&at={iso(times[2] + 1)}")
        self.sees("Trying again")
        page.unroute("**/snapshot?*")
        expect(value).to_have_text("33")

        # In the past nothing else would ask again.
        for failing, complaint in [("readings?*", "Trends cannot be shown"), ("alerts?all=*", "cannot be marked")]:
            page.route(f"**/api/v1/{failing}", lambda route: route.abort())
            page.reload()
            expect(page.locator("body")).to_contain_text(complaint)
            page.unroute(f"**/api/v1/{failing}")
            expect(page.locator("body")).not_to_contain_text(complaint)
        expect(self.row("a/temp").locator(".spark")).to_be_visible()

        page.route("**/api/v1/store", lambda route: route.fulfill(status=503))
        self.go("sources")
        self.sees("answered 503")
        page.unroute("**/api/v1/store")
        self.sees("Days retained")

    def test_the_scrubber_takes_every_key_and_relative_times(self):
        edge = self.gateway()
        send(edge, "a/temp", 11, 22, step=HOUR)
        page = self.open(edge, f"{LIST}&at=-15m")
        expect(self.row("a/temp").locator(".value")).to_have_text("11")
        expect(page.locator(".moment")).to_contain_text(re.compile("1[5-9] min ago"))
        self.go(f"{LIST}&reach=15m")
        slider, field = page.get_by_role("slider"), page.get_by_label("Moment shown", exact=True)
        slider.press("ArrowLeft")
        expect(page.locator(".scrubber.past")).to_be_visible()
        before = field.input_value()
        slider.press("ArrowLeft")
        self.assertLess(field.input_value(), before)
        self.go(f"{LIST}&reach=15m&at=-5d")
        expect(page.locator(".moment")).to_contain_text("5 days ago")
        slider.press("End")
        expect(self.row("a/temp").locator(".value")).to_have_text("22")
        self.go(f"{LIST}&at=soon")
        expect(page.locator(".scrubber")).to_contain_text("“soon” in the address is not a time")

    def test_rules_follow_a_reload_and_copy_takes_what_was_just_typed(self):
        edge = self.gateway(HOT)
        send(edge, "pump-7/temp", 60)
        page = self.open(edge, "rules")
        above = page.get_by_label(re.compile("^Above"))
        expect(above).to_have_value("80")
        edge.config.write_text(HOT.replace("80", "72.5"))
        edge.api("POST", "reload")
        expect(above).to_have_value("72.5")
        expect(self.panel("In the config")).to_contain_text("above 72.5")

        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        above.fill("65")
        self.press("Copy")
        self.sees_toast("Copied.")
        self.assertEqual(tomllib.loads(page.evaluate("navigator.clipboard.readText()"))["rule"][0]["above"], 65)

    def test_a_query_keeps_its_draft_its_rows_and_its_place(self):
        edge = self.gateway()
        send(edge, "a/temp", 1, ago=900)
        page = self.open(edge, "sql")
        editor, sent = page.get_by_label("SQL statement"), []
        page.on("request", lambda request: request.url.endswith("/sql") and sent.append(request))
        editor.fill("CREATE STREAM temps AS SELECT sensor, time, value FROM readings")
        page.get_by_role("button", name="Run", exact=True).dblclick(delay=300)
        self.sees(" ms")
        self.assertEqual((len(sent), page.locator(".problem").count()), (1, 0))

        self.run_sql("SELECT sensor, value FROM readings EMIT CHANGES")
        self.sees("Live: 0 rows")
        send(edge, "a/temp", *range(100, 160), ago=60)
        self.sees("Live: 60 rows")
        listing, cell = page.locator(".result .scrolls"), page.get_by_role("cell", name="130", exact=True)
        cell.dblclick()
        send(edge, "a/temp", 200, ago=30)
        self.sees("Live: 61 rows")
        self.assertEqual(page.evaluate("getSelection().toString().trim()"), "130")
        self.assertGreater(listing.evaluate("(listing) => listing.scrollTop"), 300)

        editor.fill("SELECT half a thought")
        self.follow("Sources")
        send(edge, "a/temp", 201, ago=20)
        self.follow("SQL")
        expect(editor).to_have_value("SELECT half a thought")
        self.sees("Live: 62 rows")
        edge.kill()
        self.sees("Cut off: 62 rows")
        edge.start()
        self.sees("Rows of that time may be missing")
        send(edge, "a/temp", 202)
        self.sees("Live: 63 rows")
        page.reload()
        expect(editor).to_have_value("SELECT half a thought")

    def test_focus_follows_its_item_through_a_refresh_and_never_goes_to_a_neighbour(self):
        page = self.open(self.gateway())
        script = """async () => {
            const { fill, h } = await import("./assets/lib/dom.js");
            const [list, clicks] = [document.body.appendChild(h("div")), []];
            const item = (key, round) =>
                h("p", { "data-key": key }, h("button", { onclick: () => clicks.push(key + round) }, key + round));
            const show = (keys, round) => fill(list, [...keys].map((key) => item(key, round)));
            show("abc", 1);
            const button = list.querySelectorAll("button")[1];
            button.focus();
            show("dcab", 2);
            document.activeElement.click();
            const moved = [list.textContent, document.activeElement === button];
            show("dca", 3);
            return [...moved, clicks, document.activeElement === list];
        }"""
        self.assertEqual(page.evaluate(script), ["d2c2a2b2", True, ["b2"], True])

    def test_signing_out_ends_every_window_and_forgets_the_operator(self):
        edge = self.gateway(HOT + TOKENS)
        edge.token = "secret-of-the-feed"
        send(edge, "pump-7/temp", 90)

        def sign_in(window):
            window.get_by_role("dialog").get_by_label("Token", exact=True).fill("secret-of-the-night")
            window.get_by_role("button", name="Sign in", exact=True).click()
            expect(window.locator(".account")).to_have_text("night-shiftoperate")

        page = self.open(edge, "alerts")
        sign_in(page)
        other = page.context.new_page()
        other.goto("/#/alerts")
        sign_in(other)
        self.press("Comment")
        page.get_by_label("Your name").fill("Operator 7")
        page.get_by_role("dialog").get_by_role("textbox", name="Comment").fill("seen")
        page.get_by_role("dialog").get_by_role("button", name="Comment").click()
        self.sees("Operator 7")

        self.press("Token")
        expect(page.get_by_role("dialog")).to_contain_text("act on alerts")
        self.press("Sign out")
        for window in [page, other]:
            expect(window.locator("main")).to_have_text("This gateway needs a token")
        sign_in(page)
        self.press("Comment")
        expect(page.get_by_label("Your name")).to_have_value("")

    def test_a_page_that_is_opened_before_its_sensor_reports_catches_up(self):
        edge = self.gateway()
        page = self.open(edge)
        for sensor in ["first/temp", "second/temp"]:
            self.go(f"sensor?sensor={sensor}")
            expect(page.locator("main h1")).to_contain_text(sensor)
            self.sees("Not in the catalog")
            send(edge, sensor, 41.5)
            expect(page.locator("main")).not_to_contain_text("Not in the catalog")

    def test_sources_finds_a_rejected_topic_keeps_its_place_and_is_not_fooled_by_a_date(self):
        edge = self.gateway()
        page = self.open(edge)
        self.sees(f"mosquitto_pub -h {HOST} -p {edge.mqtt_port} -t")
        for topic in ["hall/press", "yard/crane"]:
            publish = ["-h", HOST, "-p", edge.mqtt_port, "-q", 1, "-t", topic, "-m", "{" + "unfinished\n" * 40]
            self.assertEqual(self.spawn("mosquitto_pub", *publish).wait(), 0)
        self.go("sources")
        rejected = self.panel("Rejected payloads")
        payload = rejected.get_by_role("row", name="hall/press").locator(".payload")
        payload.evaluate("(code) => { code.scrollTop = 90; getSelection().selectAllChildren(code); }")
        # Neither the gateway's first sensor nor a newer rejection takes the place away.
        edge.api("POST", "readings", [{"sensor": "a/temp", "time": "2000-01-01T00:00:00Z", "value": 1}])
        self.sees(re.compile(r"Days retained\s+0\.0\s.*The oldest is dated 1 Jan 2000.*Nothing has been evicted"))
        self.assertEqual(edge.request("POST", "/api/v1/readings", b"{newer", sensor="b").status, 422)
        self.sees("{newer")
        self.assertEqual(
            payload.evaluate("(code) => [code.scrollTop, code.contains(getSelection().anchorNode)]"), [90, True]
        )
        page.get_by_role("searchbox").fill("crane")
        expect(rejected.locator("tbody tr")).to_have_text([re.compile("yard/crane")])

    def test_sources_says_that_eviction_has_begun_what_an_uplink_lost_and_how_long_the_disk_lasts(self):
        edge = self.gateway(
            f'[store]\nmax_age = "1s"\n[[uplink]]\nname = "fleet"\nurl = "mqtt://{HOST}:{spare_port()}/a"\n'
        )
        send(edge, "a/temp", *range(50))
        # A stop seals the log, and only what is sealed can be evicted.
        edge.stop()
        edge.start()
        evicted = wait_for("eviction", lambda: send(edge, "b/temp", 1) and edge.api("GET", "store")["evicted_up_to"])
        page = self.open(edge, "sources")
        self.sees("Eviction has begun")
        self.assertGreaterEqual(evicted, 50)
        self.sees(re.compile(r"The uplink fleet has lost up to \d\d+ events"))
        self.sees("No forecast until it has been filling for ten minutes")

        # The store's own tests let the days pass that a real forecast needs.
        forecast = {"readings_forecast": {"bytes_per_day": 35 << 20, "days_until_full": 30.2, "days_held": 42.4}}
        store = edge.api("GET", "store") | forecast
        page.route("**/api/v1/store", lambda route: route.fulfill(json=store))
        self.sees("Holds about 42 days at 35 MiB a day, and is full in 30 days")
        self.screenshot("sources-evicting")
