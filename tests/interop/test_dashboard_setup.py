"""Adding devices in Chromium with no terminal: mosquitto_pub, pymodbus and asyncua are the devices."""

import hashlib
import json
import re
import subprocess

from browser import BrowserCase
from opcua_server import PASSWORD, USERNAME
from playwright.sync_api import expect
from plc import Plc, certificate
from rig import HOST, wait_for
from test_modbus import Server
from test_opcua import TEMP, nodes, server

TAG = "<img src=x>"


class Setup(BrowserCase):
    def type(self, label, text, within=None):
        place = self.page.get_by_role("group", name=within, exact=True) if within else self.page
        place.get_by_label(label, exact=True).fill(text)

    def choose(self, way):
        self.page.get_by_role("link", name=re.compile(f"^{way} ")).click()

    def lands_on(self, edge, sensor, value):
        expect(self.page.locator("h1")).to_have_text(sensor)
        expect(self.page.locator(".tile").first).to_contain_text(value)
        expect(self.page.locator(".chart canvas").first).to_be_visible()
        wait_for("the alert", lambda: [alert["sensor"] for alert in edge.rows("alerts")] == [sensor])

    def test_fields_of_a_payload_become_sensors_and_their_fragment_is_edited_and_deleted(self):
        edge = self.gateway()

        def publish(topic, payload):
            where = ["-h", HOST, "-p", str(edge.mqtt_port), "-t", topic]
            subprocess.run(["mosquitto_pub", *where, "-q", "1", "-m", payload], check=True)

        oven = json.dumps({"at": "2026-03-02T09:15:00", "probe": {"t/1": 915}, "lot": TAG, "rssi": -70})
        page = self.open(edge)
        self.follow("Add a device")
        self.choose("MQTT")
        self.sees(f"publish to mqtt://{HOST}:{edge.mqtt_port}")
        publish("tele/oven/SENSOR", oven)
        publish("tank/level", "415")
        self.press("tank/level")
        self.press("Pick the payload")
        self.type("Multiply by", "0.01")
        self.sees(re.compile(r"level/value\s+4\.15"))

        self.press("tele/oven/SENSOR")
        self.press("Pick /probe/t~11")
        self.press("Pick /lot")
        for label, text in {"Sensor name": "temp", "Multiply by": "0.1", "Unit": "°C", "Alert above": "80"}.items():
            self.type(label, text, within="/probe/t~11")
        page.get_by_label("Time of a reading").select_option("/at")
        self.sees(re.compile(r"oven/temp\s+91\.5 °C\s+2 Mar.*09:15:00.*This would raise an alert"))
        page.get_by_label("Time of a reading").select_option("")
        page.reload()
        self.sees(re.compile(rf"oven/lot\s+{TAG}"))
        self.fits("setup-mqtt")
        self.press("Save and start")
        self.sees("Waiting for oven/temp")
        publish("tele/oven/SENSOR", oven)
        self.lands_on(edge, "oven/temp", "91.5")
        self.assertEqual(edge.rows("latest", sensor="oven/lot")[0]["text"], TAG)

        self.follow("Setup")
        self.follow("Edit oven")
        self.sees("It fits the config")
        text = page.get_by_label("TOML").input_value()
        page.get_by_label("TOML").fill(text.replace("above", "abve"))
        self.sees("did you mean `above`")
        self.press("Save")
        self.sees("Not saved")
        self.fits("setup-editor")
        page.route("**/api/v1/config/oven?*", lambda route: route.abort())
        page.get_by_label("TOML").fill(text.replace("above = 80", "above = 95"))
        self.sees("does not answer")
        page.unroute("**/api/v1/config/oven?*")
        self.sees("It fits the config")
        self.type("Try its maps on the topic", "tele/oven/SENSOR")
        self.sees("91.5 °C")
        self.type("Comment", "runs warm")
        self.press("Save")
        self.sees("runs warm")
        self.assertIn(b"above = 95", edge.request("GET", "/api/v1/config/oven").body)

        edge.config.write_text('[[rule]]\nname = "oven-temp"\nmatch = "*"\nkind = "threshold"\nabove = 1e9\n')
        edge.api("POST", "reload")
        self.sees(re.compile("Disabled.*two rules are named", re.DOTALL))
        page.get_by_text(re.compile("^File ")).click()
        self.sees('kind = "threshold"')
        self.fits("setup-list")
        self.press("Delete oven")
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        self.sees("No fragments")

    def test_the_register_that_looks_right_is_charted_and_a_second_device_joins_its_bus(self):
        meter, edge = Server(self, "rtu"), self.gateway()
        page = self.open(edge, "setup")
        self.choose("Modbus")
        self.type("Address", meter.url)
        self.type("First register", "39999")
        self.press("Read")
        expect(page.locator("main .problem")).to_contain_text("unit 1")
        self.type("First register", "30025")
        self.press("Read")
        expect(page.get_by_label("Pick 30025 f32 CDAB")).to_have_text("-1234.6")
        self.press("Pick 30025 f32 CDAB")
        self.type("Device name", "meter")
        for label, text in {"Sensor name": "power", "Multiply by": "-2", "Unit": "W", "Alert above": "2000"}.items():
            self.type(label, text)
        self.sees(re.compile(r"meter/power\s+2469\.1 W"))
        self.fits("setup-modbus")
        self.press("Save and start")
        self.lands_on(edge, "meter/power", "2469.1")

        self.go("add?way=modbus")
        self.type("Address", meter.url)
        self.type("First register", "40005")
        self.press("Read")
        self.sees("a bus has one master")
        self.press("Add 40005 unread")
        self.type("Device name", "meter")
        self.sees('there is a fragment "meter" already')
        self.type("Device name", "counter")
        self.press("Save and start")
        wait_for("both devices", lambda: edge.latest() == {"meter/power": 2469.125, "counter/r40005": 54321})

    def test_variables_are_picked_from_an_open_server_and_from_one_whose_login_is_in_the_file(self):
        folder = self.folder()
        cert, key = certificate(folder, "plc")
        plc, locked = Plc().start(), Plc(cert, key, folder / "trusted.der", "anonymous").start()
        self.addCleanup(plc.kill)
        self.addCleanup(locked.kill)
        login = f'username = "{USERNAME}"\npassword = "{PASSWORD}"\ntrust = ["{cert}"]\ntimeout = "30s"\n'
        edge = self.gateway(server(locked.url, nodes(temp=TEMP) + login, name="locked"))
        page = self.open(edge, "setup")
        self.choose("OPC UA")
        self.type("Address", plc.url.removeprefix("opc.tcp://"))
        for name in ["Browse", "Line1", "Pick ns=2;s=Line1/Batch", "Pump", f"Pick ns=2;s={TEMP}"]:
            self.press(name)
        self.type("Device name", "line-1")
        self.type("Alert below", "50")
        self.sees(re.compile(r"line-1/Batch\s+004711\s+line-1/Temp\s+41\.5 °C"))
        self.fits("setup-opcua")
        self.press("Save and start")
        self.lands_on(edge, "line-1/Temp", "41.5")
        self.assertEqual(edge.rows("latest", sensor="line-1/Batch")[0]["text"], "004711")

        self.go("add?way=opcua")
        self.type("Address", locked.url)
        page.get_by_label("Security").select_option("Basic256Sha256")
        self.press("Browse")
        self.sees(hashlib.sha1(cert.read_bytes()).hexdigest().upper())
        own = edge.data / "opcua/gateway.der"
        wait_for("the gateway's certificate", own.exists)
        (folder / "trusted.der").write_bytes(own.read_bytes())
        for name in ["Trust this certificate", "Line2", "Pick ns=2;s=Line2/Speed"]:
            self.press(name)
        page.get_by_text("The fragment that is saved").click()
        self.sees('trust = ["')

        page.get_by_label("Connection and login").select_option("locked")
        for name in ["Browse", "Line2", "Pick ns=2;s=Line2/Speed"]:
            self.press(name)
        self.type("Device name", "line-2")
        self.sees('connection = "locked"')
        self.press("Save and start")
        expect(page.locator("h1")).to_have_text("line-2/Speed")
        wait_for("its reading", lambda: edge.latest().get("line-2/Speed") == 364)
