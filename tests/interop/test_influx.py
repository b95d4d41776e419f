"""InfluxDB's own Python clients, for 1.x and 2.x, write to the gateway unchanged."""

from datetime import UTC, datetime

import influxdb
import influxdb_client
from influxdb_client.client.write_api import SYNCHRONOUS, WriteOptions
from influxdb_client.rest import ApiException
from rig import HOST, Case

TOKENS = """
token = [{ name = "writer", secret = "writer-secret", role = "ingest" },
         { name = "reader", secret = "reader-secret", role = "read" }]
"""
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


class InfluxClients(Case):
    def setUp(self):
        self.edge = self.gateway(TOKENS)
        self.edge.token = "reader-secret"

    def version_2(self, token="writer-secret", **options):
        return self.enterContext(influxdb_client.InfluxDBClient(self.edge.url, token, org="plant", **options))

    def version_1(self, **options):
        client = influxdb.InfluxDBClient(HOST, self.edge.http_port, "writer", "writer-secret", "plant", **options)
        self.addCleanup(client.close)
        return client

    def test_version_2_with_escapes_types_and_gzip(self):
        client = self.version_2(enable_gzip=True)
        self.assertTrue(client.ping())
        point = influxdb_client.Point("fan 1,a").tag("hall", "east wing").tag("as=set", "p,7").time(NOON)
        point.field("value", 2.5).field("r pm", -1480).field("on", True).field("note", 'says "hi", twice')
        client.write_api(SYNCHRONOUS).write("any", record=point)
        name = "fan 1,a/as=set=p,7/hall=east wing"
        self.assertEqual(self.edge.latest(), {name: 2.5, f"{name}/r pm": -1480, f"{name}/on": 1})
        self.assertEqual(self.edge.rows("sensors")[0]["tags"], {"hall": "east wing", "as=set": "p,7"})

    def test_every_precision_gives_the_same_time(self):
        for precision in ("s", "ms", "us", "ns"):
            point = influxdb_client.Point(f"v2-{precision}").field("value", 1).time(NOON, precision)
            self.version_2().write_api(SYNCHRONOUS).write("any", record=point)
        for precision in ("h", "m", "s", "ms", "u", "n", None):
            point = {"measurement": f"v1-{precision}", "time": NOON, "fields": {"value": 1}}
            self.version_1(gzip=True).write_points([point], time_precision=precision)
        self.assertEqual([row["time"] for row in self.edge.rows("latest")], ["2026-03-02T12:00:00Z"] * 11)

    def test_the_batching_writer_delivers_everything(self):
        with self.version_2().write_api(WriteOptions(batch_size=700)) as writer:
            lines = [f"n value={n} {int(NOON.timestamp()) + n}" for n in range(3000)]
            writer.write("any", record=lines, write_precision="s")
        self.assertEqual([row["value"] for row in self.edge.rows("readings")], list(range(3000)))

    def test_a_partial_write_is_an_error_that_names_the_line(self):
        with self.assertRaises(ApiException) as refusal:
            self.version_2().write_api(SYNCHRONOUS).write("any", record="a value=1\nb value=")
        self.assertEqual(refusal.exception.status, 400)
        self.assertRegex(refusal.exception.message, "^partial write: line 2")
        with self.assertRaisesRegex(influxdb.exceptions.InfluxDBClientError, "partial write: line 1"):
            self.version_1().write_points(["c", "d value=4"], protocol="line")
        self.assertEqual(self.edge.latest(), {"a": 1, "d": 4})

    def test_a_wrong_token_is_refused(self):
        with self.assertRaises(ApiException) as refusal:
            self.version_2("other").write_api(SYNCHRONOUS).write("any", record="a value=1")
        self.assertEqual((refusal.exception.status, self.edge.latest()), (401, {}))

    def test_version_1_can_ping_and_create_its_database_first(self):
        client = self.version_1()
        self.assertTrue(client.ping())
        client.create_database("plant")
        with self.assertRaisesRegex(influxdb.exceptions.InfluxDBClientError, "needs the role read"):
            client.query("SELECT * FROM a", method="POST")

    def test_version_2_reads_the_health_and_is_told_that_there_is_no_flux(self):
        client = self.version_2("reader-secret")
        self.assertEqual(influxdb_client.HealthService(client.api_client).get_health().status, "pass")
        with self.assertRaisesRegex(ApiException, "Flux is not supported"):
            client.query_api().query('from(bucket: "any")')
