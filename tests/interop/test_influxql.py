"""InfluxQL beside InfluxDB itself: the same lines go to both, and the same statements must get the same answers."""

import json
import os
import random
import subprocess
import urllib.parse
import urllib.request

import influxdb
from rig import HOST, PATIENCE_S, Case, influxd

SEED = int(os.environ.get("MILLRACE_SEED", 1))
STATEMENTS = int(os.environ.get("MILLRACE_STATEMENTS", 400))
CONFIG = '[[sensor]]\nmatch = "*/lot"\ntype = "text"\n'
# The clocks in Berlin go forward on the second day after the one, and back on the second day after the other.
SPRING, AUTUMN = 1774569600, 1792713600
HOUR = f"time >= {SPRING}000ms and time <= {SPRING + 3599}000ms"

FILTERS = [
    "\"asset\"::tag = 'p1'",
    '("asset" =~ /^(p1|p3)$/)',
    "asset !~ /2/ AND site != 's9'",
    "(asset = 'p2' OR \"line\" = 'a b,c')",
    "line = ''",
    "rms > 2.5",
    "(temp::field <= 50 OR asset = 'p1')",
    "rms * 10 < temp",
    "lot = 'L-1'",
]
REDUCERS = ["count", "sum", "mean", "median", "min", "max", "spread", "first", "last"]
TRANSFORMS = [
    "derivative({})",
    "derivative({}, 1m)",
    "non_negative_derivative({}, 1s)",
    "difference({})",
    "non_negative_difference({})",
    "cumulative_sum({})",
    "moving_average({}, 3)",
    "elapsed({}, 1s)",
]
FIXED = f"""
SHOW DATABASES
SHOW RETENTION POLICIES on "plant"
SHOW MEASUREMENTS WITH MEASUREMENT =~ /(?i)VI/ LIMIT 100
SHOW MEASUREMENTS WHERE "asset" = 'p1' LIMIT 100
SHOW MEASUREMENTS LIMIT 2 OFFSET 1
SHOW FIELD KEYS
SHOW FIELD KEYS FROM "autogen"."vib"
SHOW TAG KEYS
SHOW TAG KEYS FROM /v/ WHERE asset = 'p1'
SHOW TAG VALUES FROM "vib" WITH KEY = "asset" WHERE "site"::tag = 's1'
SHOW TAG VALUES WITH KEY IN (site, line)
SHOW TAG VALUES WITH KEY !~ /asset/ LIMIT 2
SHOW SERIES
SHOW SERIES FROM vib WHERE line != ''
SELECT * FROM vib LIMIT 9
SELECT *::field, asset FROM plant..vib GROUP BY site LIMIT 3 OFFSET 2
SELECT /m/ FROM /^(vib|energy)$/ GROUP BY /ss/ ORDER BY time DESC LIMIT 2
SELECT * FROM "km/h", "hall/air" GROUP BY *
SELECT time AS t, rms, nothing, -rms, rms / 0, rms % 2, abs(rms - 3), pow(rms, 2) FROM vib LIMIT 4
SELECT rms, temp FROM vib WHERE time > '2026-03-27 00:10:00' AND '2026-03-27T01:12:00+01:00' > time
SELECT mean(*), count(*), last(/lot/), max(*) AS top FROM vib WHERE {HOUR} GROUP BY asset
SELECT max(rms), asset, temp FROM vib
SELECT min(rms), asset, temp FROM vib WHERE {HOUR} GROUP BY time(5m)
SELECT first(rms), site FROM vib WHERE {HOUR} GROUP BY time(7m) fill(none)
SELECT last(lot), count(lot), mode(lot) FROM vib WHERE {HOUR} GROUP BY time(10m), asset fill(previous)
SELECT stddev(rms), percentile(temp, 95), mode(state) FROM vib GROUP BY asset
SELECT percentile(rms, 50) FROM vib WHERE {HOUR} GROUP BY time(10m)
SELECT distinct(state) FROM vib WHERE asset = 'p1' AND {HOUR} GROUP BY time(20m)
SELECT count(distinct(state)) FROM vib WHERE {HOUR} GROUP BY time(5m)
SELECT top(rms, 3) FROM vib WHERE {HOUR} GROUP BY time(20m), site
SELECT bottom(rms, 4), temp FROM vib
SELECT top(rms, asset, 2) FROM vib
SELECT integral(value, 1h) FROM energy WHERE {HOUR}
SELECT integral(rms) FROM vib WHERE {HOUR} AND asset = 'p1' GROUP BY time(4m)
SELECT moving_average(derivative(mean(value), 1s), 2) FROM energy WHERE {HOUR} GROUP BY time(5m)
SELECT mean(value) FROM energy WHERE time < {SPRING + 900}s GROUP BY time(2m)
SELECT first(value), last(value) FROM same WHERE {HOUR} GROUP BY time(30m); SELECT min(value) FROM same; SELECT a FROM b
SELECT mean(rms), rms FROM vib
SELECT derivative(mean(rms)) FROM vib
SELECT rms FROM vib GROUP BY time(1m)
""".strip().splitlines()


def lines(chance):
    """No two series of `vib` share a time, since the order of such rows is open."""
    for second in range(-600, 3900, 20):
        for asset, tags in enumerate(["site=s1", "site=s0", r"line=a\ b\,c,site=s1"], 1):
            if not 600 * asset < second < 600 * asset + 700:
                fields = [f"rms={chance.uniform(1, 5)}", f"state={chance.choice([0, 0, 0, 0, 1, 4])}"]
                fields += [f"temp={chance.uniform(40, 60)}"] * (chance.random() < 0.8)
                fields += [f'lot="L-{second // 1500}"'] * (asset == 1)
                yield f"vib,asset=p{asset},{tags} {','.join(fields)} {SPRING + second + asset}"
        yield f"energy value={second % 2000 * 1.5} {SPRING + second}"
    for second in (start + step for start in (SPRING, AUTUMN) for step in range(0, 5 * 86400, 1700)):
        yield f"meter value={chance.uniform(0, 9)} {second}"
    yield from (f"same,n={n} value={value} {SPRING}" for n, value in enumerate([2, 7, 3]))
    yield f"km/h,car=a/b m3/h=1,value=2 {SPRING}"
    yield f"hall/air value=3,dew/point=4 {SPRING}"


def statement(chance):
    """One that Grafana's builder could send."""

    def maybe(text, share=0.4):
        return text if chance.random() < share else ""

    def reduced():
        return f'{chance.choice(REDUCERS)}("{chance.choice(["rms", "temp"])}")'

    kind = chance.choice(["raw", "whole", "buckets", "buckets", "changes", "raw changes"])
    item = {
        "raw": lambda: chance.choice(['"rms"', '"temp"::field', "rms + temp"]),
        "changes": lambda: chance.choice(TRANSFORMS).format(reduced()),
        "raw changes": lambda: chance.choice(TRANSFORMS).format("rms"),
    }.get(kind, reduced)
    items = [item() + maybe(" * 1.8 + 32", 0.2) + maybe(f' AS "n {n}"', 0.2) for n in range(chance.choice([1, 1, 2]))]
    start = SPRING * 1000 + chance.choice([0, chance.randrange(900_000)])
    where = maybe(chance.choice(FILTERS) + " AND ", 0.6) + f"time >= {start}ms and time <= {start + 2_700_000}ms"
    groups = chance.choice([[], [], ['"asset"::tag'], ["site", "line"], ["*"]])
    fill = ""
    if kind in ("buckets", "changes"):
        groups = [
            f"time({chance.choice(['30s', '1m', '5m', '7m'])}{maybe(chance.choice([', 1m', ', -45s']), 0.2)})",
            *groups,
        ]
        fill = chance.choice(["null", "none", "previous", "0", "linear"])
    # InfluxDB fills and subtracts backwards in time when it sorts backwards.
    may_descend = "changes" not in kind and fill not in ("previous", "linear")
    # It also applies LIMIT to each column by itself, which gives too many rows where their times differ.
    may_limit = "changes" not in kind or len(items) == 1
    return (
        f'SELECT {", ".join(items)} FROM "vib" WHERE {where}'
        + maybe(f" GROUP BY {', '.join(groups)}", bool(groups))
        + maybe(f" fill({fill})", bool(fill))
        + maybe(" ORDER BY time DESC", 0.3 * may_descend)
        + maybe(f" LIMIT {chance.randint(1, 9)}", 0.25 * may_limit)
    )


def close(ours, theirs):
    """Equal, but for the rounding of sums."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(close(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(close, ours, theirs))
    if {type(ours), type(theirs)} in ({float}, {float, int}):
        return abs(ours - theirs) <= 1e-9 * max(1, abs(theirs))
    return ours == theirs


class BesideInfluxDb(Case):
    def setUp(self):
        self.ports = [self.gateway(CONFIG).http_port, influxd(self)]
        body = "\n".join(lines(random.Random(SEED)))
        for port in self.ports:
            self.post(port, "/query", q="CREATE DATABASE plant")
            self.post(port, "/write", body, precision="s")

    def post(self, port, path, body="", **query):
        url = f"http://{HOST}:{port}{path}?{urllib.parse.urlencode(query | {'db': 'plant'})}"
        with urllib.request.urlopen(url, body.encode(), PATIENCE_S) as response:
            return [json.loads(line) for line in response]

    def compare(self, text, **options):
        """Gives how many series the answer has."""
        ours, theirs = (
            self.post(port, "/query", urllib.parse.urlencode({"q": text}), **options) for port in self.ports
        )
        with self.subTest(text):
            if not close(ours, theirs):
                self.assertEqual(ours, theirs)
        return len(theirs[0]["results"][0].get("series", []))

    def test_each_kind_of_statement(self):
        answered = [self.compare(text) > 0 for text in FIXED]
        self.assertEqual(answered.count(False), 3)

    def test_seeded_statements(self):
        chance = random.Random(SEED)
        answered = [self.compare(statement(chance), epoch="ms") > 0 for _ in range(STATEMENTS)]
        self.assertGreater(answered.count(True), 0.9 * STATEMENTS)

    def test_buckets_in_a_zone_while_its_clocks_change(self):
        """But for shifted days, which InfluxDB starts an hour off on the day of the change."""
        for start in (SPRING, AUTUMN):
            for zone in ("Europe/Berlin", "Asia/Kolkata", "America/Chicago"):
                for every in ["1d", "1h", "6h", "1w"] + ["1d, 6h"] * (zone != "Europe/Berlin"):
                    where = f"time >= {start}s AND time < {start}s + 5d"
                    text = (
                        f"SELECT sum(value), last(value) FROM meter WHERE {where} GROUP BY time({every}) tz('{zone}')"
                    )
                    self.assertEqual(self.compare(text), 1)

    def test_chunks_and_units_of_time(self):
        text = "SELECT rms FROM vib GROUP BY asset LIMIT 7; SELECT a FROM nothing; SELECT value FROM energy LIMIT 3"
        for epoch in ("ns", "u", "ms", "s", "m", "h"):
            self.assertEqual(self.compare(text, epoch=epoch, chunked="true", chunk_size=3), 1)

    def test_the_influx_shell_prints_the_same(self):
        script = "SHOW MEASUREMENTS; SHOW SERIES FROM vib; SELECT * FROM energy LIMIT 3; "
        script += f"SELECT max(rms) FROM vib WHERE {HOUR} GROUP BY time(15m), site"
        for style in ("column", "csv"):
            options = [
                "-host",
                HOST,
                "-database",
                "plant",
                "-precision",
                "rfc3339",
                "-format",
                style,
                "-execute",
                script,
            ]
            ours, theirs = (
                subprocess.check_output(["influx", "-port", str(port), *options], text=True, timeout=PATIENCE_S)
                for port in self.ports
            )
            self.assertIn("2026-03-27T00:45:00Z", theirs)
            self.assertEqual(ours, theirs)

    def test_the_python_client_reads_the_same(self):
        def read(port):
            client = influxdb.InfluxDBClient(HOST, port, database="plant", timeout=PATIENCE_S)
            self.addCleanup(client.close)
            text = "SELECT rms FROM vib WHERE asset = $asset AND rms > $least"
            bound = client.query(text, bind_params={"asset": "p2", "least": 4.5})
            quoted = client.query(text, bind_params={"asset": "p2' OR asset != '", "least": 0})
            listed = [client.get_list_measurements(), client.get_list_series(tags={"site": "s1"})]
            return [list(bound.get_points()), list(quoted.get_points()), listed, client.get_list_retention_policies()]

        ours, theirs = map(read, self.ports)
        self.assertEqual((len(theirs[0]) > 5, theirs[1]), (True, []))
        self.assertEqual(ours, theirs)
