"""The queries in docs/ask/grafana.md give the columns that it names."""

import re
import time
from datetime import datetime

from rig import ROOT, Case

CONFIG = """
[[rule]]
name = "hot"
match = "*/temp"
kind = "threshold"
above = 80

[[token]]
name = "device"
secret = "secret-of-the-device"
role = "ingest"

[[token]]
name = "grafana"
secret = "secret-of-grafana"
role = "read"
"""
FITS = {
    "Time": lambda value: datetime.fromisoformat(value).tzinfo is not None,
    "String": lambda value: isinstance(value, str),
    "Number": lambda value: isinstance(value, int | float),
}


class Recipe(Case):
    def test_every_query_gives_its_columns_within_the_range(self):
        edge, hour = self.gateway(CONFIG), int(time.time()) // 3600 * 3600 - 7200
        edge.token = "secret-of-the-device"
        history = [(hour - 3600, 1), (hour + 60, 90), (hour + 3660, 2)]
        edge.api("POST", "readings", [{"time": at, "value": value} for at, value in history], sensor="pump-7/temp")
        edge.token = "secret-of-grafana"

        queries = re.findall(r"^\|[^|]+\| `(/api/\S+)` \|(.+)\|$", (ROOT / "docs/ask/grafana.md").read_text(), re.M)
        self.assertEqual(len(queries), 5)
        for url, columns in queries:
            with self.subTest(url):
                filled = url.replace("${__from}", str(hour * 1000)).replace("${__to}", str((hour + 3600) * 1000))
                [row] = edge.request("GET", filled).json()["rows"]
                for name, kind in re.findall(r"`(\w+)` \((\w+)\)", columns):
                    self.assertTrue(FITS[kind](row[name]), name)
                    if kind == "Number":
                        self.assertEqual(row[name], 90)
