"""The plant at a glance, and acting where one looks, in real Chromium."""

import re
import time
import tomllib

from browser import BrowserCase
from playwright.sync_api import expect
from rig import wait_for
from test_dashboard import DAY, HOT, HOUR, TAG, iso, post, send

TWO_LEVELS = HOT.replace('severity = "critical"', "critical = { above = 100 }")
MEANINGS = """
[[sensor]]
match = "*/temp"
unit = "°C"
[[sensor]]
match = "*/state"
states = { 0 = "stopped", 1 = "running", 4 = "tripped" }
on_change = true
[[sensor]]
match = "*/batch"
type = "text"
[[sensor]]
match = "*/energy"
counter_max = 65535
"""
ROLES = ["read", "operate", "engineer", "admin"]
TOKENS = "".join(f'[[token]]\nname = "{role}"\nrole = "{role}"\nsecret = "secret-of-{role}"\n' for role in ROLES)


class PlantCase(BrowserCase):
    def tile(self, machine):
        return self.page.locator(f'.machine-tile[data-key="{machine}"]')

    def cells(self, first):
        """Of the table row whose first cell has this text."""
        return self.page.locator(f'tr:has(> td:first-child:text-is("{first}")) > td')


class Glancing(PlantCase):
    def test_fifty_machines_fit_a_screen_worst_first_and_every_page_fits_a_phone(self):
        lines = "".join(f'[[sensor]]\nmatch = "pump-{n}*"\ntags = {{ line = "{n}" }}\n' for n in range(1, 5))
        edge = self.gateway(TWO_LEVELS + MEANINGS + lines)
        now = time.time()
        for n in [9, *range(10, 59)]:
            end = now - (5 * HOUR if n == 20 else 0)
            post(edge, *[(f"pump-{n}/temp", end - 1800 * back, 50 + (n + back) % 7) for back in range(48, 0, -1)])
            post(edge, (f"pump-{n}/state", now - DAY, 1), (f"pump-{n}/flow", end, n))
        post(edge, *[(f"pump-{n}/temp", now, value) for n, value in [(11, 81), (12, 99), (31, 95), (42, 120)]])
        post(edge, ("pump-42/state", now - HOUR, 4), ("pump-42/batch", now, f"004711 {TAG}"))
        edge.request("POST", "/api/v1/readings", b"NaN", sensor="pump-55/flow")
        edge.api("POST", f"alerts/{edge.rows('alerts', sensor='pump-12/temp')[0]['id']}/ack", {})
        items = [{"kind": kind, "sensors": [f"pump-{n}/temp"]} for kind in ["value", "trend"] for n in [42, 20, 13, 11]]
        edge.api("PUT", "boards/Hall", {"span": "8h", "items": items})

        page = self.open(edge)
        expect(page.locator(".machine-tile")).to_have_count(50)
        order = page.locator(".machine-tile strong").all_inner_texts()
        self.assertEqual(order[:8], [f"pump-{n}" for n in [42, 31, 11, 12, 55, 20, 9, 10]])
        expect(page.locator(".machine-tile").last).to_be_in_viewport(ratio=1)
        for machine, text in [("pump-42", "Critical.*120 °C"), ("pump-20", "Silent"), ("pump-10", "Normal.*running")]:
            expect(self.tile(machine)).to_contain_text(re.compile(text))

        self.press("Sensors")
        expect(page.locator(".machine h2")).to_contain_text(order[:4])
        self.press("Machines")
        page.get_by_label("Group by").select_option("line")
        expect(page.locator(".group h2")).to_contain_text(["line: 4", "line: 3", "line: 1", "No line", "line: 2"])
        self.go(f"plant?at={iso(now - 5 * HOUR)}")
        expect(self.tile("pump-42")).to_contain_text("Normal")
        expect(self.tile("pump-20")).to_contain_text("Normal")
        self.press("Live")

        self.tile("pump-42").click()
        expect(page.locator("h1")).to_have_text("pump-42")
        expect(page.locator(".trend-card h2")).to_have_text(["temp", "state", "flow", "batch"])
        expect(self.row("pump-42/state").locator(".value")).to_have_text("tripped")
        expect(self.row("pump-42/batch").locator(".value")).to_have_text(f"004711 {TAG}")
        expect(page.locator("main img")).to_have_count(0)

        views = ["plant", "plant?group=line", "plant?show=main", f"plant?vs={iso(now - HOUR)}", "machine?name=pump-42"]
        views += ["sensor?sensor=pump-42/temp", "sensor?sensor=pump-42/batch", "alerts", "activity", "boards"]
        views += ["board?name=Hall", "kiosk?name=Hall", "kiosk", "rules?rule=hot", "report?machine=pump-42"]
        views += ["sources", "sql", "setup"]
        self.tour(*views)

    def test_a_board_is_saved_and_its_kiosk_follows_it_and_admits_a_lost_gateway(self):
        edge = self.gateway(HOT + MEANINGS)
        send(edge, "pump-7/temp", 60, 61.5, step=600)
        send(edge, "pump-7/state", 1)
        send(edge, "pump-8/temp", 40, 41, ago=5 * HOUR)
        name = f"Line 1/2 {TAG}"
        page = self.open(edge, "sensor?sensor=pump-7/temp&with=pump-8/temp")
        self.press("Add to a board")
        self.confirm("Add", Name_of_the_new_board=name)
        self.follow("Boards")
        self.press("New board")
        page.get_by_label("Name", exact=True).fill(name)
        self.press("Create")
        expect(page.get_by_role("dialog")).to_contain_text("There already is a board")
        self.press("Cancel")
        self.follow(name)
        for sensor in ["pump-7/temp", "pump-8/temp", "pump-7/state"]:
            self.press("Add a value")
            self.confirm("Add", Sensor=sensor)
        self.press("Move the value of pump-7/state earlier")
        expect(page.locator(".gauge strong")).to_have_text(["61.5°C", "running", "41°C"])
        expect(page.locator(".gauge .badge")).to_have_text(["Normal", "Normal", "Silent"])
        self.press("Remove the value of pump-8/temp")
        expect(page.locator(".gauge")).to_have_count(2)

        self.follow("Kiosk")
        page.reload()
        expect(page.locator("h1")).to_have_text(name)
        expect(page.locator(".legend")).to_contain_text("pump-8/temp")
        expect(page.locator("nav:visible, main button")).to_have_count(0)
        send(edge, "pump-7/temp", 90)
        expect(page.locator(".gauge").first).to_contain_text(re.compile("90.*Critical"))

        edge.kill()
        expect(page.locator(".kiosk-lost")).to_contain_text("No connection")
        expect(page.locator(".gauge strong")).to_have_text(["–", "–"])
        expect(page.locator("main")).not_to_contain_text("Normal")
        self.screenshot("kiosk-lost")
        edge.start()
        expect(page.locator(".gauge strong")).to_have_text(["90°C", "running"])
        expect(page.locator(".kiosk-lost")).to_be_hidden()

        self.go("kiosk")
        expect(self.tile("pump-7")).to_contain_text("Critical")
        # The feed goes on, and only the verdict is missing.
        page.route("**/api/v1/machines*", lambda route: route.abort())
        expect(page.locator(".problem")).to_contain_text("does not answer")
        expect(self.tile("pump-7")).to_be_hidden()
        page.unroute("**/api/v1/machines*")
        expect(self.tile("pump-7")).to_be_visible()
        edge.kill()
        expect(page.locator(".verdict")).to_contain_text(["Unknown", "Unknown"])


class Acting(PlantCase):
    def test_many_alerts_are_counted_and_acknowledged_but_not_one_that_got_worse(self):
        edge = self.gateway(TWO_LEVELS)
        now = time.time()
        post(edge, *[(f"big/{n}/temp", now - 9, 85) for n in range(230)], ("quiet/temp", now, 20))
        post(edge, ("small/1/temp", now - 5, 85), ("small/2/temp", now - 4, 85))
        page = self.open(edge, "alerts")
        expect(self.panel("big").locator("header")).to_contain_text("230 alerts, 198 shown")

        def alert_on(sensor):
            return page.locator(".alert").filter(has_text=f"hot on {sensor}")

        comment = alert_on("small/1/temp").get_by_role("button", name="Comment")
        comment.focus()
        post(edge, ("small/0/temp", now - 3, 85), ("big/7/temp", now - 3, 120))
        expect(page.locator(".alert").first).to_contain_text("big/7/temp")
        expect(comment).to_be_focused()

        for sensor in ["small/0/temp", "small/2/temp"]:
            page.get_by_label(f"Select hot on {sensor}").check()
        self.press("Acknowledge 2 selected")
        self.confirm("Acknowledge", Comment="known")
        self.press("Acknowledge all 231")
        post(edge, ("big/9/temp", now - 2, 130))
        self.confirm("Acknowledge")
        self.sees_toast("230 alerts acknowledged. 1 had been raised again")
        self.assertEqual([row["sensor"] for row in edge.rows("alerts") if not row["acknowledged"]], ["big/9/temp"])

        self.press("Silence a machine")
        page.get_by_role("dialog").get_by_label("Machine").select_option("quiet")
        self.confirm("Silence", Comment="new seal")
        send(edge, "quiet/temp", 99)
        self.assertEqual(edge.rows("alerts", sensor="quiet/*"), [])
        self.go("plant")
        expect(self.tile("quiet")).to_contain_text("Silenced")
        expect(self.tile("small")).not_to_contain_text("Silenced")

    def test_a_limit_is_tried_and_saved_and_shows_in_the_audit_trail(self):
        edge = self.gateway(HOT + 'exclude = ["x/*"]\n' + MEANINGS)
        send(edge, "pump-7/temp", 60, 85, 60, 83, 60, 95, 60, 82, ago=60, step=600)
        send(edge, "pump-8/temp", 60, 81, 60, ago=60, step=600)
        page = self.open(edge, "activity")
        worst = self.panel("Worst alarms").locator("tbody tr")
        expect(worst).to_have_text([re.compile("pump-7/tempCritical480%3[0-9] min"), re.compile("pump-8.*10 min")])
        worst.first.get_by_role("link", name="Tune").click()

        above, problem = page.get_by_label("Above (°C)"), page.locator(".bench .problem")
        above.fill("9o")
        expect(problem).to_contain_text("Above: “9o” is not a number")
        above.fill("90")
        page.get_by_label("Below (°C)").fill("95")
        expect(problem).to_contain_text("below", ignore_case=True)
        expect(problem).not_to_contain_text("rules")
        page.get_by_label("Below (°C)").fill("")
        expect(page.locator(".bench .tile strong")).to_have_text(["4 alerts", "1 alert"])

        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        above.press("End")
        above.press_sequentially(".5")
        self.press("Copy")
        self.sees_toast("Copied.")
        [copied] = tomllib.loads(page.evaluate("navigator.clipboard.readText()"))["rule"]
        self.assertEqual(copied["overrides"], [{"match": "pump-7/temp", "above": 90.5}])
        self.assertEqual((copied["above"], copied["exclude"]), (80, ["x/*"]))

        self.submit("Save", "runs warm")
        expect(page.locator(".override")).to_contain_text("runs warm")
        expect(page.locator(".bench .tile strong")).to_have_text(["1 alert", "1 alert"])
        self.assertEqual([row["limits"]["above"] for row in edge.rows("rules")], [90.5, 80])
        page.get_by_label("Deadband (°C)").fill("2")
        self.submit("Save", "chatter")
        self.assertEqual(edge.rows("overrides")[0]["limits"], {"above": 90.5, "deadband": 2})
        self.follow("Try it on all its sensors")
        expect(page.locator(".bench .tile strong")).to_have_text(["2 alerts", "2 alerts"])
        self.submit("Remove", "back")
        expect(page.locator(".bench .tile strong")).to_have_text(["5 alerts", "5 alerts"])

        self.follow("Activity")
        expected = ["Removed.*back", "deadband: none → 2chatter", "Override hot.*above: 90.5.*runs warm"]
        expect(self.panel("Audit trail").locator("tbody tr")).to_have_text([re.compile(text) for text in expected])

    def test_a_spike_is_withdrawn_and_a_note_is_put_on_the_trend(self):
        edge = self.gateway()
        send(edge, "pump-7/temp", *[20, 21] * 450, 3276.7, 3276.7, *[20, 21] * 450, step=2)
        page = self.open(edge, "sensor?sensor=pump-7/temp&span=1h")
        self.sees(re.compile(r"Highest in the trend\s+3276.7"))
        self.press("Withdraw readings")
        self.drag(0.4, 0.6)
        expect(page.get_by_label("Only the spike: 2 readings")).to_be_checked()
        self.screenshot("withdraw")
        self.confirm("Withdraw", Comment="loose wire")
        self.sees(re.compile(r"Highest in the trend\s+21"))
        self.assertEqual(len(edge.rows("readings")), 1800)

        self.press("Add a note")
        self.confirm("Save", Note="<b>wire</b> replaced", Your_name="Ann")
        expect(self.panel("Notes")).to_contain_text("<b>wire</b> replacedAnn")
        self.sees_drawn("<b>wire</b> replaced")
        self.press("Delete")
        self.confirm("Delete")
        self.assertEqual(
            [(row["action"], row["comment"]) for row in edge.rows("audit")][0], ("correction", "loose wire")
        )
        self.assertEqual(edge.rows("notes"), [])

    def test_each_role_is_offered_only_what_it_may_do(self):
        edge = self.gateway(HOT + TOKENS)
        edge.token = "secret-of-admin"
        send(edge, "pump-7/temp", 90)
        edge.api("PUT", "boards/Hall", {"span": "1h", "items": [{"kind": "value", "sensors": ["pump-7/temp"]}]})
        offers = [
            ("alerts", ".alert", "operate", ["Acknowledge", "Shelve", "Silence", "Silence a machine"]),
            ("machine?name=pump-7", ".alert", "operate", ["Acknowledge", "Silence"]),
            ("board?name=Hall", ".gauge", "operate", ["Add a trend", "Remove the value of pump-7/temp"]),
            ("sensor?sensor=pump-7/temp", ".chart canvas", "operate", ["Add a note", "Add to a board"]),
            ("sensor?sensor=pump-7/temp", ".chart canvas", "engineer", ["Withdraw readings"]),
            ("rules?rule=hot", ".bench pre", "engineer", ["Save"]),
        ]
        page = self.open(edge, "alerts")
        for role in ROLES:
            if role != "read":
                self.press("Token")
            self.confirm("Sign in", Token=f"secret-of-{role}")
            expect(page.locator(".account")).to_contain_text(role)
            for view, content, least, names in offers:
                self.go(view)
                expect(page.locator("body")).to_have_attribute("data-view", view.split("?")[0])
                expect(page.locator(content)).to_be_visible()
                for name in names:
                    offered = int(ROLES.index(role) >= ROLES.index(least))
                    expect(page.get_by_role("button", name=name, exact=True)).to_have_count(offered)
            expect(page.locator("nav a", has_text="Setup")).to_have_count(int(role == "admin"))
            self.go("add?way=modbus")
            self.sees("First register" if role == "admin" else "Setup needs a token with the role admin")


class Reporting(PlantCase):
    def test_a_report_shows_the_past_as_it_was_and_never_prints_another_machine(self):
        edge = self.gateway(TWO_LEVELS.replace("*/temp", "*/zone/temp") + MEANINGS)
        start = (time.time() // HOUR) * HOUR - 20 * DAY
        temps = [(0, 60), (60, 85), (70, 60), (300, 86), (310, 60), (1439, 60), (20 * 1440, 130)]
        for minute, value in temps:
            post(edge, ("pump-7/zone/temp", start + 60 * minute, value))
        post(edge, *[("pump-7/running", start + HOUR * at, on) for at, on in [(-5, 1), (2, 0), (4, 1), (7.5, 0)]])
        post(edge, *[("pump-7/fan", start + 60 * minute, 1) for minute in range(57 + 1)])
        post(edge, *[("pump-7/energy", start + HOUR * at, kwh) for at, kwh in [(-1, 65000), (1, 65500), (2, 100)]])
        post(edge, *[("pump-7/state", start + HOUR * at, code) for at, code in [(-1, 1), (20, 4)]])
        post(edge, ("pump-7/batch", start, "004711"), ("pump-7/hz", start, 49.96), ("pump-7/hz", start + 1, 50.04))
        post(edge, *[(f"pump-7/a{n}", start, 5 + n) for n in range(12)], ("plc/9", start, 3.2))
        post(edge, ("pump-7/later", start + 2 * DAY, 7), ("pump-8/flow", start - DAY, 7))
        edge.api("PUT", "sensors", {"tags": {"machine": "pump-7"}}, sensor="plc/9")
        edge.api("DELETE", "sensors", sensor=["plc/9", "pump-7/a0"])
        edge.api("POST", "notes", {"sensor": "pump-7/hz", "time": iso(start + HOUR), "text": "bearing replaced"})
        self.assertEqual([(row["severity"], row["active"]) for row in edge.rows("alerts")], [("critical", True)])

        page = self.open(edge, f"report?machine=pump-7&from={iso(start)}&to={iso(start + DAY)}")
        episodes = page.locator("tr").filter(has_text="hot on")
        expect(episodes).to_have_text([re.compile(f"^Warning.*lasted 10 min.*{value}") for value in [85, 86]])
        expect(page.locator(".paper")).not_to_contain_text(re.compile("Critical|later"))
        expect(self.cells("running")).to_have_text(["running", "5.5", "1", "23%", "24"])
        # It repeated its value each minute and then died, so it did not run all day.
        expect(self.cells("fan")).to_have_text(["fan", "1", "0", "100%", "1"])
        expect(self.cells("energy")).to_have_text(["energy", "", "65000", "100", "636"])
        expect(self.cells("state")).to_have_text(["state", "running", "tripped", "running: 20 htripped: 4 h", "1"])
        expect(self.cells("batch").nth(1)).to_have_text("004711")
        expect(self.cells("hz")).to_contain_text(["49.96", "50", "50.04"])
        expect(self.cells("plc/9")).to_contain_text(["3.2"])
        expect(self.cells("a0")).to_contain_text(["5"])
        expect(page.locator("figure h3").first).to_have_text("zone/temp")
        self.sees("bearing replaced")
        self.screenshot("report-past")

        held = []
        page.route("**/api/v1/hourly*", lambda route: held.append(route))
        page.get_by_label("Machine").select_option("pump-8")
        expect(page.get_by_role("button", name="Print")).to_be_disabled()
        expect(page.locator(".paper")).not_to_contain_text("pump-7")
        wait_for("the request", lambda: page.evaluate("true") and held)
        held[0].continue_()
        expect(page.get_by_role("button", name="Print")).to_be_enabled()
        expect(page.locator(".paper .tile strong").first).to_have_text("No data")
