"""Random time-series queries against DuckDB's answers on the same rows.

Each query is written once. Where the dialects differ, `«ours¦theirs»` gives both spellings.
"""

import datetime
import math
import random
import re

import duckdb
from rig import Case

SENSORS = ("a/temp", "a/rms", "b/temp", "b/rms", "ö")
# Europe's clocks go back within the first stretch, and the second holds a new year whose first week starts early.
STARTS = (1_761_350_400, 1_767_052_800)
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe")
QUERIES_OF_A_KIND = 150
OFFSET = '"offset"'


def seconds(expression):
    """Times and intervals are compared as numbers."""
    return f"epoch({expression})"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.zone = self.pick(*ZONES)

    def pick(self, *choices):
        return self.random.choice(choices)

    def moment(self):
        second = self.pick(*STARTS) + self.random.randrange(120) * 1800
        return f"«TIMESTAMP¦TIMESTAMPTZ» '{datetime.datetime.fromtimestamp(second, datetime.UTC).isoformat()}'"

    def condition(self, table=""):
        return self.pick(
            "TRUE",
            f"{table}value {self.pick('<', '>=', '<>')} {self.random.randrange(8)}",
            f"{table}sensor LIKE '{self.pick('a/%', '%/temp', 'ö')}'",
            f"{table}time {self.pick('<', '>=')} {self.moment()}",
            f"{table}{OFFSET} % 3 > 0",
        )

    def number(self):
        return self.pick("value", "value", "value * value - 3", f"{OFFSET} % 7", "abs(value - 2)")

    def direction(self):
        return f"{self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}"

    def rows(self):
        return f"(SELECT sensor, time, value, {OFFSET} FROM readings WHERE {self.condition()})"

    def aggregate(self):
        """One that does not depend on the order of its rows."""
        x, y = self.number(), self.pick(self.number(), OFFSET)
        call = self.pick(
            "count(*)",
            f"{self.pick('count', 'sum', 'avg', 'min', 'max', 'median', 'var_pop', 'stddev_samp')}({x})",
            f"{self.pick('count', 'sum')}(DISTINCT {x})",
            f"«percentile¦quantile_cont»({x}, {self.pick(0, 0.1, 0.75, 0.99, 1)})",
            f"{self.pick('arg_min', 'arg_max')}({x}, {OFFSET} * 7919 % 10007)",
            f"{self.pick('regr_slope', 'regr_intercept', 'regr_r2', 'corr', 'covar_pop', 'covar_samp')}({x}, {y})",
        )
        return call + self.pick("", f" FILTER (WHERE {self.condition()})")

    def grouped(self):
        x = self.number()
        by_time = f"{self.pick('first', 'last')}({x}«)¦ ORDER BY time, {OFFSET}) FILTER (WHERE {x} IS NOT NULL)»"
        # DuckDB loses digits to numbers as large as these times, so it is given the seconds into the stretch.
        slope = f"regr_slope(value, «time¦{seconds('time')} - {STARTS[0]}») FILTER (WHERE epoch(time) < {STARTS[1]})"
        key = self.pick("sensor", "1 = 1", "value > 2", self.calendar())
        columns = f"{key} AS k, {self.aggregate()} AS a, {self.aggregate()} AS b, {by_time} AS c, {slope} AS d"
        return f"SELECT {columns} FROM readings WHERE {self.condition()} GROUP BY 1"

    def frame(self, distance):
        first, last = sorted(self.random.randint(-4, 4) for _ in range(2))
        start, end = (
            f"{distance(abs(n))} {'PRECEDING' if n < 0 else 'FOLLOWING'}" if n else "CURRENT ROW" for n in (first, last)
        )
        start, end = self.pick(start, start, "UNBOUNDED PRECEDING"), self.pick(end, end, "UNBOUNDED FOLLOWING")
        return f"BETWEEN {start} AND {end}"

    def window_call(self):
        partition = self.pick("PARTITION BY sensor", "PARTITION BY sensor", "PARTITION BY value > 2, sensor", "")
        with_ties = f"{partition} ORDER BY {self.pick('time', 'value')} {self.direction()}"
        in_line = f"{with_ties}, {OFFSET}"
        by_rows = f"{in_line} ROWS {self.frame(str)}"
        by_time = f"{partition} ORDER BY time {self.direction()} RANGE {self.frame(lambda n: f'INTERVAL {n} HOURS')}"
        by_value = f"{partition} ORDER BY value {self.direction()} RANGE {self.frame(lambda n: n / 2)}"
        x = self.number()
        return self.pick(
            f"{self.pick('lag', 'lead')}({x}{self.pick('', ', 2', ', 0', ', 3, -1')}) OVER ({in_line})",
            f"row_number() OVER ({in_line})",
            f"{self.pick('rank', 'dense_rank')}() OVER ({with_ties})",
            f"{self.pick('first_value', 'last_value')}({x}) OVER ({by_rows})",
            f"{self.pick('«first¦first_value»', '«last¦last_value»')}({x}«¦ IGNORE NULLS») OVER ({by_rows})",
            *(f"{self.aggregate()} OVER ({over})" for over in (partition, with_ties, by_rows, by_time, by_value)),
        )

    def over(self):
        columns = f"sensor, {OFFSET}, {self.window_call()} AS a, {self.window_call()} AS b"
        plain = f"SELECT {columns} FROM {self.pick('readings', 'readings', 'latest', self.rows())}"
        of_groups = (
            "SELECT sensor, sum(count(*)) OVER (PARTITION BY sensor ORDER BY max(time)), "
            "max(value) - lag(max(value)) OVER (PARTITION BY sensor ORDER BY max(time)) "
            f"FROM readings WHERE {self.condition()} GROUP BY sensor, {self.calendar(of_steps=True)}"
        )
        outer = self.pick("sensor = 'a/rms'", f"{OFFSET} % 2 = 0")
        return self.pick(plain, plain, plain, f"SELECT * FROM ({plain}) WHERE {outer}", of_groups)

    def asof(self):
        # Of right rows that tie DuckDB takes any, so each sensor has one for a time, and a row is of one sensor.
        one_a_time = "(SELECT sensor, time, max(value) AS value FROM readings GROUP BY 1, 2)"
        right = self.pick(one_a_time, f"(SELECT * FROM readings WHERE {OFFSET} IN (SELECT * FROM firsts))")
        key = self.pick("l.sensor = r.sensor", "r.sensor = 'b/rms'", "r.sensor = replace(l.sensor, 'temp', 'rms')")
        if "'b/rms'" in key:
            right, key = f"(SELECT * FROM {right} WHERE sensor = 'b/rms')", "TRUE"
        nearest = self.pick("l.time {} r.time", "r.time {} l.time").format(self.pick(">=", ">", "<=", "<"))
        return (
            f"WITH firsts AS (SELECT min({OFFSET}) FROM readings GROUP BY sensor, time) "
            f"SELECT l.{OFFSET}, {seconds('r.time')}, {self.pick('r.value', 'r.sensor', '0')} "
            f"FROM {self.pick('readings', 'latest', self.rows())} l ASOF {self.pick('', 'LEFT')} JOIN {right} r "
            f"ON {nearest} {'' if key == 'TRUE' else 'AND ' + key} "
            f"WHERE {self.condition('l.')} AND {self.pick('TRUE', 'r.value > 1', 'r.time IS NULL OR l.value > 3')}"
        )

    def subqueries(self):
        limit = f"LIMIT {self.random.randrange(12)} OFFSET {self.pick(0, 0, 5)}"
        top = (
            f"(SELECT * FROM {self.rows()} ORDER BY {self.pick('value', 'time')} {self.direction()}, {OFFSET} {limit})"
        )
        union = f"(SELECT * FROM {self.rows()} UNION ALL SELECT * FROM {top} UNION ALL {self.pick(top, self.rows())})"
        mixed = f"(SELECT sensor, time, value, {OFFSET} FROM latest UNION ALL SELECT sensor, time, 3, 0 FROM {top})"
        source = self.pick(top, top, union, mixed, self.rows())
        column = self.pick("sensor", "value", "time")
        extreme = f"(SELECT {self.pick('min', 'max')}({column}) FROM {source})"
        negate = self.pick("", "NOT")
        return self.pick(
            f"SELECT {OFFSET}, value / 2 FROM {source} WHERE {self.condition()}",
            f"SELECT sensor, count(*), median(value) FROM {source} GROUP BY 1",
            f"SELECT {OFFSET} FROM readings WHERE {column} {self.pick('=', '<', '>=')} {extreme}",
            f"SELECT {OFFSET} FROM readings WHERE {column} {negate} IN (SELECT {column} FROM {source})",
            f"SELECT {OFFSET}, value {negate} IN (SELECT value FROM {source}) AS found FROM readings",
            f"WITH q AS {source}, m AS (SELECT sensor, avg(value) AS mean FROM q GROUP BY 1) "
            f"SELECT r.{OFFSET}, r.value - m.mean, (SELECT count(*) FROM q) "
            f"FROM readings r {self.pick('', 'LEFT')} JOIN m ON r.sensor = m.sensor WHERE {self.condition('r.')}",
        )

    def calendar(self, of_steps=False):
        """DuckDB takes the zone from its session, where it has no argument for one."""
        unit = self.pick("year", "quarter", "month", "week", "day", "hour", "minute")
        field = self.pick(unit, "dow", "isodow", "doy", "isoyear", "second")
        size = self.pick("15 MINUTES", "90 MINUTES", "8 HOURS", "1 DAY", "3 DAYS", "1 WEEK", "2 WEEKS")
        # In the first of the two hours that the end of summer time makes of one, DuckDB's date_trunc gives the second.
        by_hand = {
            "minute": "time - to_seconds(second(time))",
            "hour": "time - to_seconds(60 * minute(time) + second(time))",
        }
        theirs = by_hand.get(unit, f"date_trunc('{unit}', time)")
        steps = [
            seconds(f"«date_trunc('{unit}', time, '{self.zone}')¦{theirs}»"),
            seconds(f"time_bucket(INTERVAL {size}, time, '{self.zone}')"),
        ]
        fields = [
            f"extract({field} FROM time AT TIME ZONE '{self.zone}')",
            f"date_part('{field}', time«, '{self.zone}'¦»)",
        ]
        return self.pick(*steps, *([] if of_steps else fields))

    def dated(self):
        return f"SELECT {OFFSET}, {self.calendar()} AS a, {self.calendar()} AS b FROM readings"

    def query(self, kind):
        both = kind(self)
        return [re.sub("«(.*?)¦(.*?)»", side, both) for side in (r"\1", r"\2")]


def comparable(rows):
    """In an order of their own. What has no value is NULL here, and may be NaN in DuckDB."""

    def cell(value):
        if value is None or isinstance(value, str):
            return value
        return float(value) if math.isfinite(value) else None

    def order(row):
        return [(value is None, round(value, 6) if isinstance(value, float) else value or "") for value in row]

    return sorted(([cell(value) for value in row] for row in rows), key=order)


def same(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        # A time must be right to the second.
        return math.isclose(ours, theirs, rel_tol=1e-10, abs_tol=1e-7)
    return ours == theirs


class Series(Case):
    def setUp(self):
        self.ours, chance = self.gateway(), random.Random(1)
        values = ["NaN", "NaN", *(quarter / 4 for quarter in range(-4, 28))]
        # They come out of order, and some tie. Two thirds are sealed by the restarts, and the rest stay in the log.
        for _ in range(3):
            self.ours.stop()
            self.ours.start()
            times = [
                chance.choice(STARTS) + chance.randrange(120) * 1800 + chance.choice((0, 0, 61)) for _ in range(80)
            ]
            readings = [{"sensor": chance.choice(SENSORS), "time": t, "value": chance.choice(values)} for t in times]
            self.ours.api("POST", "readings", readings)
        self.duck = self.enterContext(duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}))
        for table in ("readings", "latest"):
            self.duck.execute(f"CREATE TABLE {table} (sensor TEXT, time TIMESTAMPTZ, value DOUBLE, {OFFSET} BIGINT)")
            rows = [[row[name] for name in ("sensor", "time", "value", "offset")] for row in self.ours.rows(table)]
            self.duck.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", rows)

    def compare(self, kind):
        answered = 0
        for seed in range(QUERIES_OF_A_KIND):
            writer = Writer(seed)
            our_sql, their_sql = writer.query(kind)
            with self.subTest(seed=seed, sql=our_sql):
                self.duck.execute(f"SET TimeZone = '{writer.zone}'")
                theirs = comparable(self.duck.execute(their_sql).fetchall())
                ours = comparable(row.values() for row in self.ours.api("POST", "sql", {"sql": our_sql})["rows"])
                self.assertEqual(len(ours), len(theirs))
                for our, their in zip(ours, theirs, strict=True):
                    self.assertTrue(all(map(same, our, their)), f"{our} and {their}")
                answered += bool(ours)
        self.assertGreater(answered, QUERIES_OF_A_KIND / 2)

    def test_aggregates(self):
        self.compare(Writer.grouped)

    def test_calls_with_over(self):
        self.compare(Writer.over)

    def test_asof_joins(self):
        self.compare(Writer.asof)

    def test_subqueries_and_unions(self):
        self.compare(Writer.subqueries)

    def test_the_calendar(self):
        self.compare(Writer.dated)
