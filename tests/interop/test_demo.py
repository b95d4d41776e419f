"""The story that `millrace demo` tells. It is in this tier because a day of waveforms is slow on a debug build."""

from datetime import UTC, datetime, timedelta

from rig import Case, wait_for


class Demo(Case):
    def test_it_opens_on_a_failing_bearing_and_a_second_run_changes_nothing_past(self):
        demo = self.gateway(command="demo")

        def past():
            wait_for("the history", lambda: "sent its history" in demo.log.read_text())
            return demo.rows("readings", sensor=["*/temp", "*/vib", "*/vib/rms"], to=before_start.isoformat())

        before_start = datetime.now(UTC) - timedelta(minutes=10)
        first = past()
        self.assertGreater(len(first), 5 * 23 * 60)
        alerts = wait_for("four alerts", lambda: rows if len(rows := demo.rows("alerts", all="true")) >= 4 else None)
        story = [(alert["sensor"], alert["rule"], alert.get("fault")) for alert in alerts]
        expected = [
            ("blower-6/vib", "unbalance", None),
            ("compressor-1/temp", "hot", None),
            ("motor-5/vib/y", "bearing", "inner_race"),
            ("pump-7/vib", "bearing", "outer_race"),
        ]
        self.assertEqual(story, expected)
        self.assertEqual((alerts[3]["stage"], alerts[3]["severity"]), ("quadrupled", "critical"))
        age = before_start - datetime.fromisoformat(alerts[3]["raised_at"])
        self.assertTrue(timedelta(hours=3) < age < timedelta(hours=16), age)

        self.assertEqual(demo.stop(), 0)
        demo.start()
        self.assertEqual(past(), first)
        counts = [(row["id"], row["count"]) for row in alerts]
        self.assertEqual([(row["id"], row["count"]) for row in demo.rows("alerts")], counts)
