"""The dashboard's main walk in real Firefox."""

from firefox import END, LEFT, Firefox
from rig import Case
from test_dashboard import HOT, send
from test_dashboard_charts import send_tone

ADMIN = '[[token]]\nname = "control-room"\nrole = "admin"\nsecret = "secret-of-the-admin"\n'


class Walk(Case):
    def test_an_alert_is_followed_from_signing_in_through_a_restart_and_every_view(self):
        edge = self.gateway(HOT + ADMIN)
        edge.token = "secret-of-the-admin"
        send(edge, "pump-7/temp", 60, 61.5, ago=120, step=600)
        send_tone(edge, "pump-7/vib", 100, ago=30)
        browser = Firefox(self)
        browser.open(f"{edge.url}/#/plant?show=main")
        browser.type("dialog [name=secret]", edge.token)
        browser.click("dialog button", "Sign in")
        browser.sees(".account", "control-room")
        browser.sees(".sensor .value", "61.5")

        send(edge, "pump-7/temp", 93.5, ago=60)
        browser.sees(".sensor.critical .value", "93.5")
        browser.click("a", "hot on pump-7/temp")
        browser.sees(".tile", "93.5")
        browser.sees(".chart canvas")
        browser.click("button", "Rewind to before it")
        browser.sees(".tile", "No open alert")
        browser.click("main button", "Acknowledge")
        browser.type("dialog [name=comment]", "on my way")
        browser.click("dialog button", "Acknowledge")
        browser.sees(".remark", "on my way")
        browser.screenshot("firefox-evidence")
        self.assertTrue(edge.rows("alerts")[0]["acknowledged"])

        browser.type("input.at", END)
        browser.sees(".scrubber:not(.past)")
        browser.type("input.at", LEFT)
        browser.sees(".scrubber.past")
        browser.click("button", "Live")

        edge.kill()
        browser.sees(".outage", "Connection lost")
        edge.start()
        send(edge, "pump-7/temp", 95.5)
        browser.sees(".tile", "95.5")

        for tab, selector, text in [
            ("Vibration", ".pair canvas", ""),
            ("Alerts", ".alert", "on my way"),
            ("Rules", "td", "above 80"),
            ("Sources", ".tile", "Days retained"),
            ("Report", ".paper canvas", ""),
            ("SQL", "button", "Live readings"),
        ]:
            browser.click("nav a", tab)
            browser.sees(selector, text)
            browser.screenshot(f"firefox-{tab.lower()}")
        browser.click("button", "Live readings")
        browser.sees("main [role=status]", "Live: 0 rows")
        send(edge, "fan-1/temp", 43.25)
        browser.sees(".result td", "43.25")
        self.assertEqual(browser.faults(), [])

        browser.click(".account")
        browser.click("button", "Sign out")
        browser.sees("main", "needs a token")
