"""Uplinks against Tansu, a mock Kafka cluster, Mosquitto, InfluxDB and VictoriaMetrics, read back by other clients."""

import base64
import itertools
import json
import random
import ssl
import time
import urllib.parse
import urllib.request
from datetime import datetime

from brokers import Client, Mosquitto, Tansu
from confluent_kafka.admin import NewTopic, ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from influxdb import InfluxDBClient
from links import Kafka, Link, Route
from rig import HOST, PATIENCE_S, Authority, Case, influxd, spare_port, wait_for

START = 1_780_002_000
HOT = '[[rule]]\nname = "hot"\nmatch = "*/temp"\nkind = "threshold"\nabove = 80\n'
TEXT = '[[sensor]]\nmatch = "*/batch"\ntype = "text"\n'
LOTS = ["004711", 'Öl "a", b=c\\', "12"]


def uplink(url, more=""):
    return f'[[uplink]]\nname = "up"\nurl = "{url}"\n{more}\n'


def write(gateway, *readings):
    gateway.api("POST", "readings", [{"sensor": s, "time": START + at, "value": value} for s, at, value in readings])


def source(gateway):
    return next((row for row in gateway.rows("sources") if row["kind"] == "uplink"), {"counters": {}})


def caught_up(gateway):
    newest = gateway.api("GET", "latest")["offset"]
    wait_for("the uplink to catch up", lambda: source(gateway)["counters"].get("offset", 0) >= newest, 3 * PATIENCE_S)
    return source(gateway)


def stream_id(gateway):
    return gateway.api("GET", "sensors")["stream_id"]


def last_error(gateway):
    return wait_for("an error", lambda: source(gateway).get("last_error"))


def fold(records):
    """`latest` and `hourly`, as docs/fleet.md has a consumer make them."""
    latest, hours = {}, {}
    once = {(record["offset"], record["kind"], record["sensor"]): record for record in records}
    for _, record in sorted(once.items()):
        sensor = record["sensor"]
        if record["kind"] == "tombstone":
            latest.pop(sensor, None)
        elif record["kind"] == "reading":
            at = datetime.fromisoformat(record["time"])
            if sensor not in latest or at >= latest[sensor][0]:
                latest[sensor] = (at, record["value"], record["offset"])
            hours.setdefault((sensor, at.replace(minute=0, second=0)), []).append(record["value"])
    return latest, {key: (max(values), min(values), len(values)) for key, values in hours.items()}


def own_tables(gateway, prefix):
    at = datetime.fromisoformat
    return (
        {prefix + row["sensor"]: (at(row["time"]), row["value"], row["offset"]) for row in gateway.rows("latest")},
        {(prefix + r["sensor"], at(r["hour"])): (r["max"], r["min"], r["count"]) for r in gateway.rows("hourly")},
    )


def kafka_records(kafka, *topics):
    for message in (message for topic in topics for message in kafka.read(topic)):
        headers = {key: value.decode() for key, value in message.headers()}
        origin = headers | {"offset": int(headers["offset"]), "sensor": message.key().decode()}
        record = json.loads(message.value()) if message.value() else origin | {"kind": "tombstone"}
        assert origin.items() <= record.items()
        yield record


class Fleet(Case):
    """Three gateways with the same sensor names feed one broker, while they and their links are killed at random."""

    def endure(self, routes, batch=300, halfway=None, keys=""):
        """Each route is a URL and the links on the way to it."""
        chance, gateways = random.Random(9), []
        for number, (url, _) in enumerate(routes):
            gateways.append(self.gateway(uplink(url, f'{keys}gateway = "g{number}"\nsensor_prefix = "g{number}/"')))
        for step in range(90):
            number, action = chance.randrange(3), chance.random()
            gateway, link = gateways[number], chance.choice(routes[number][1])
            sensors = [f"s{chance.randrange(25)}" for _ in range(batch)]
            write(gateway, *[(sensor, chance.randrange(3 * 3600), chance.gauss(50, 9)) for sensor in sensors])
            # So that the blows fall before, during and after a send.
            time.sleep(chance.random() * 0.15)
            if halfway and step == 45:
                halfway()
            if action < 0.2:
                gateway.kill()
                gateway.start()
            elif action < 0.4:
                link.cut()
            elif action < 0.5:
                gateway.api("DELETE", "sensors", sensor=sensors[0])
            else:
                for link in routes[number][1]:
                    link.mend()
        for gateway, (_, links) in zip(gateways, routes, strict=True):
            gateway.api("DELETE", "sensors", sensor="s1*")
            for link in links:
                link.mend()
        for gateway in gateways:
            caught_up(gateway)
        return gateways

    def assert_folds_match(self, gateways, records):
        for number, gateway in enumerate(gateways):
            own = [record for record in records if record["gateway"] == f"g{number}"]
            self.assertEqual({record["stream_id"] for record in own}, {stream_id(gateway)})
            missing = {row["offset"] for row in gateway.rows("readings")} - {record["offset"] for record in own}
            self.assertEqual(sorted(missing), [])
            for folded, table in zip(fold(own), own_tables(gateway, f"g{number}/"), strict=True):
                self.assertEqual(folded.items() - table.items(), table.items() - folded.items())
            seen, newest = set(), {}
            for record in own:
                key = (record["sensor"], record["kind"] == "reading")
                if record["offset"] not in seen:
                    self.assertGreater(record["offset"], newest.get(key, 0), "a sensor's records first come in order")
                    newest[key] = record["offset"]
                seen.add(record["offset"])

    def test_through_tansu_which_is_killed_too(self):
        broker = Tansu(self)
        routes = [
            (f"kafka://{HOST}:{link.port}/plant", [link]) for link in [Route(self, broker.port) for _ in range(3)]
        ]
        gateways = self.endure(routes, batch=30, halfway=lambda: (broker.kill(), broker.start()), keys=Tansu.KEYS)
        self.assert_folds_match(gateways, list(kafka_records(broker, "plant.readings", "plant.sensors")))

    def test_through_a_mock_cluster_of_three(self):
        kafka = Kafka(self)
        routes = [kafka.fronts() for _ in range(3)]
        gateways = self.endure([(f"kafka://{HOST}:{fronts[0].port}/plant", fronts) for fronts in routes])
        self.assert_folds_match(gateways, list(kafka_records(kafka, "plant.readings", "plant.sensors")))

    def test_through_mosquitto(self):
        broker = Mosquitto(self)
        listener = Client(self, broker.port).subscribe("plant/#")
        links = [Link(self, broker.port) for _ in range(3)]
        gateways = self.endure([(f"mqtt://{HOST}:{link.port}/plant", [link]) for link in links])
        Client(self, broker.port).publish("plant/end", "null")
        records = iter(lambda: json.loads(listener.receive().payload), None)
        self.assert_folds_match(gateways, [record for record in records if "kind" in record])


class ToTansu(Case):
    def test_it_creates_its_topics_and_the_records_are_the_events(self):
        broker = Tansu(self)
        gateway = self.gateway(
            uplink(f"kafka://{HOST}:{broker.port}/p", Tansu.KEYS + 'gateway = "g"\npartitions = 3') + HOT
        )
        write(gateway, *[(f"Öl-{n}/temp", 0, 70 + n) for n in range(20)])
        self.assertEqual(caught_up(gateway)["counters"]["errors"], 0)
        topics = broker.admin().list_topics(timeout=PATIENCE_S).topics
        partitions = {name: len(topic.partitions) for name, topic in topics.items()}
        self.assertEqual(partitions, {"p.readings": 3, "p.sensors": 3, "p.alerts": 3})
        origin = {"stream_id": stream_id(gateway), "gateway": "g"}
        for kind in ("reading", "sensor", "alert"):
            records = sorted(kafka_records(broker, f"p.{kind}s"), key=lambda record: record["offset"])
            self.assertEqual(records, [event | origin for event in gateway.rows("events", kind=kind)])

    def test_the_catalog_topic_compacts_to_the_catalog(self):
        broker = Tansu(self)
        admin, topic = broker.admin(), NewTopic("p.sensors", 2, 1, config={"cleanup.policy": "compact"})
        admin.create_topics([topic])[topic.topic].result(PATIENCE_S)
        gateway = self.gateway(uplink(f"kafka://{HOST}:{broker.port}/p", 'compression = "none"'))
        for unit, names in (("K", ["changed", "deleted", "revived", "same"]), ("°C", ["changed"])):
            gateway.api("POST", "readings", [{"sensor": name, "value": 1, "unit": unit} for name in names])
        gateway.api("DELETE", "sensors", sensor=["deleted", "revived"])
        gateway.api("POST", "readings", {"sensor": "revived", "value": 1, "unit": "bar"})
        caught_up(gateway)
        self.assertEqual(len(broker.read("p.sensors")), 8)

        broker.kill()
        broker.start()
        # After compaction, Tansu serves some records more than once.
        wait_for("compaction", lambda: len({(m.partition(), m.offset()) for m in broker.read("p.sensors")}) == 4)
        units = {m.key().decode(): m.value() and json.loads(m.value())["unit"] for m in broker.read("p.sensors")}
        self.assertEqual(units, {"changed": "°C", "deleted": None, "revived": "bar", "same": "K"})
        self.assertEqual(units, {row["sensor"]: row["unit"] for row in gateway.rows("sensors")} | {"deleted": None})

    def test_a_login_over_tls_and_a_wrong_password_skips_nothing(self):
        broker, authority = Tansu(self), Authority(self.folder())
        admin = broker.admin()
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion("me", ScramCredentialInfo(mechanism, 4096), b"hush-hush")
            admin.alter_user_scram_credentials([user])["me"].result(PATIENCE_S)
        del admin
        broker.lock(authority, "me", "hush-hush")
        for mechanism in ("scram-sha-256", "scram-sha-512"):
            login = f'username = "me"\nsasl = "{mechanism}"\ntls = {{ ca = "{authority.cert}" }}\n'
            config = uplink(f"kafkas://{HOST}:{broker.port}/{mechanism}", Tansu.KEYS + login)
            gateway = self.gateway(f'{config}password = "wrong"')
            write(gateway, ("a", 0, 1))
            self.assertIn("sasl", last_error(gateway).lower())
            gateway.stop()
            gateway.config.write_text(f'{config}password = "hush-hush"')
            caught_up(gateway.start())
            self.assertEqual([record["value"] for record in kafka_records(broker, f"{mechanism}.readings")], [1])


class ToMockKafka(Case):
    """What Tansu cannot show: several brokers, the requests themselves, PLAIN, a size limit and a quota."""

    def test_records_are_the_events_keyed_compressed_and_acknowledged_by_all(self):
        kafka = Kafka(self)
        gateway = self.gateway(uplink(f"kafka://{HOST}:{kafka.fronts()[0].port}/p", 'gateway = "g"') + HOT)
        write(gateway, *[(f"Öl-{'x' * n}/temp", 0, 70 + n) for n in range(20)])
        gateway.api("DELETE", "sensors", sensor="Öl-/temp")
        caught_up(gateway)
        origin = {"stream_id": stream_id(gateway), "gateway": "g"}
        for kind in ("reading", "alert"):
            records = sorted(kafka_records(kafka, f"p.{kind}s"), key=lambda record: record["offset"])
            self.assertEqual(records, [event | origin for event in gateway.rows("events", kind=kind)])
        catalog = {message.key().decode(): message.value() for message in kafka.read("p.sensors")}
        self.assertEqual((len(catalog), catalog["Öl-/temp"]), (20, None))
        self.assertEqual(kafka.produced, {(-1, 2)}, "acks=all and Snappy")

        for key in catalog:
            kafka.host.produce("theirs", b"", key)
        kafka.host.flush(PATIENCE_S)
        ours, theirs = ({(m.key(), m.partition()) for m in kafka.read(topic)} for topic in ("p.readings", "theirs"))
        self.assertEqual(ours, theirs, "keys fall where the standard partitioner puts them")

    def test_tls_and_each_sasl_mechanism_and_a_refused_login_skips_nothing(self):
        kafka, authority = Kafka(self), Authority(self.folder())
        kafka.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        kafka.tls.load_cert_chain(*authority.issue("kafka"))
        login = f'username = "me"\npassword = "hush-hush"\ntls = {{ ca = "{authority.cert}" }}\n'
        for mechanism in ("plain", "scram-sha-256", "scram-sha-512"):
            kafka.password = "another"
            url = f"kafkas://{HOST}:{kafka.fronts()[0].port}/{mechanism}"
            gateway = self.gateway(uplink(url, f'{login}sasl = "{mechanism}"'))
            write(gateway, ("a", 0, 1))
            self.assertIn("sasl", last_error(gateway).lower())
            kafka.password = "hush-hush"
            self.assertNotIn("hush", json.dumps(caught_up(gateway)) + gateway.log.read_text())
            self.assertEqual([record["value"] for record in kafka_records(kafka, f"{mechanism}.readings")], [1])
            gateway.kill()

    def test_a_record_that_is_too_large_is_set_aside_and_blocks_nothing(self):
        kafka, chance = Kafka(self), random.Random(1)
        kafka.batch_bytes_max = 5000
        gateway = self.gateway(uplink(f"kafka://{HOST}:{kafka.fronts()[0].port}/p", 'kinds = ["waveform"]'))
        blocks = [[chance.randrange(30000) for _ in range(count)] for count in (300, 9000, 300, 300, 300)]
        sent = [{"time": START + 99 * n, "sample_rate_hz": 100, "samples": block} for n, block in enumerate(blocks)]
        gateway.api("POST", "readings", sent, sensor="v")
        report = caught_up(gateway)
        self.assertEqual([record["samples"] for record in kafka_records(kafka, "p.waveforms")], blocks[:1] + blocks[2:])
        self.assertEqual(report["counters"]["set_aside"], 1)
        self.assertIn("MessageTooLarge", report["rejected_payloads"][0]["reason"])

    def to_readings(self, kafka, more=""):
        fronts = kafka.fronts()
        return fronts, self.gateway(uplink(f"kafka://{HOST}:{fronts[0].port}/p", 'kinds = ["reading"]') + more)

    def test_under_a_quota_each_batch_is_stored_once(self):
        kafka = Kafka(self)
        kafka.throttle_ms = 50
        _, gateway = self.to_readings(kafka)
        for step in range(3):
            write(gateway, *[(f"s{n}", step, 10 * step + n) for n in range(10)])
            self.assertEqual(caught_up(gateway)["counters"]["errors"], 0)
        self.assertEqual(sorted(record["value"] for record in kafka_records(kafka, "p.readings")), list(range(30)))

    def test_a_throttled_reply_that_holds_an_error_loses_nothing(self):
        kafka = Kafka(self)
        kafka.throttle_ms = 50
        _, gateway = self.to_readings(kafka)
        write(gateway, ("a", 0, 1))
        caught_up(gateway)
        kafka.failures = 1
        write(gateway, ("a", 1, 2))
        self.assertIn("throttled", caught_up(gateway)["last_error"])
        self.assertEqual([record["value"] for record in kafka_records(kafka, "p.readings")], [1, 2])

    def test_a_connection_that_was_closed_while_idle_is_no_error(self):
        kafka = Kafka(self)
        fronts, gateway = self.to_readings(kafka)
        for step in range(3):
            write(gateway, ("a", step, step))
            self.assertEqual(caught_up(gateway)["counters"]["errors"], 0)
            for front in fronts:
                front.cut()
                front.mend()
        self.assertEqual([record["value"] for record in kafka_records(kafka, "p.readings")], [0, 1, 2])

    def test_text_keeps_its_spelling(self):
        kafka = Kafka(self)
        _, gateway = self.to_readings(kafka, TEXT)
        write(gateway, *[("line/batch", at, lot) for at, lot in enumerate(LOTS)])
        caught_up(gateway)
        records = [(record["text"], record["value"]) for record in kafka_records(kafka, "p.readings")]
        self.assertEqual(records, [(lot, None) for lot in LOTS])


class ToMqtt(Case):
    def test_text_keeps_its_spelling(self):
        broker = Mosquitto(self)
        listener = Client(self, broker.port).subscribe("site/readings/#")
        gateway = self.gateway(uplink(f"mqtt://{HOST}:{broker.port}/site") + TEXT)
        write(gateway, *[("line/batch", at, lot) for at, lot in enumerate(LOTS)])
        records = [json.loads(listener.receive().payload) for _ in LOTS]
        self.assertEqual([(record["text"], record["value"]) for record in records], [(lot, None) for lot in LOTS])

    def test_a_broker_without_retain_gets_the_records_the_status_and_the_will(self):
        for keys in ("", 'version = "3.1.1"\nretain = false'):
            broker = Mosquitto(self, "allow_anonymous true\nretain_available false")
            listener = Client(self, broker.port).subscribe("site/status/#").subscribe("site/readings/#")
            gateway = self.gateway(uplink(f"mqtt://{HOST}:{broker.port}/site", keys))
            write(gateway, ("a", 0, 1))
            self.assertEqual(caught_up(gateway)["counters"]["errors"], 0)
            gateway.kill()
            online, reading, will = (json.loads(listener.receive().payload) for _ in range(3))
            self.assertEqual((online["online"], reading["value"], will["online"]), (True, 1, False))

    def test_the_retained_status_follows_a_crash_and_a_stop(self):
        broker = Mosquitto(self)
        listener = Client(self, broker.port).subscribe("site/status/#")
        gateway = self.gateway(uplink(f"mqtt://{HOST}:{broker.port}/site", 'gateway = "g"'))
        for online, then in ((True, gateway.kill), (False, gateway.start), (True, gateway.stop), (False, None)):
            self.assertEqual(json.loads(listener.receive().payload)["online"], online)
            retained = Client(self, broker.port).subscribe("site/status/g").receive()
            self.assertEqual((retained.retain, json.loads(retained.payload)["online"]), (True, online))
            if then:
                then()

    def test_odd_names_and_oversized_records_block_nothing(self):
        broker = Mosquitto(self, "allow_anonymous true\nmax_packet_size 4000", recommended=False)
        listener = Client(self, broker.port).subscribe("site/readings/#")
        gateway = self.gateway(uplink(f"mqtt://{HOST}:{broker.port}/site", 'kinds = ["reading", "waveform"]'))
        gateway.api("POST", "readings", {"sample_rate_hz": 1e6, "samples": [1000] * 2000}, sensor="v")
        names = ["L1+L2", "#3", "\uffff", "/" * 250]
        write(gateway, *[(name, 0, 1) for name in names])
        unseen = set(names)
        while unseen:
            unseen.discard(json.loads(listener.receive().payload)["sensor"])
        counters = caught_up(gateway)["counters"]
        self.assertEqual((counters["set_aside"], counters["errors"]), (1, 0))

    def test_an_outage_blocks_no_eviction_and_what_it_took_is_a_gap(self):
        broker, chance = Mosquitto(self), random.Random(1)
        listener, link = (
            Client(self, broker.port).subscribe("site/+/kept/#").subscribe("site/gaps/#"),
            Link(self, broker.port),
        )
        link.cut()
        store = '[store]\nreadings_size = "16MiB"\n'
        gateway = self.gateway(store + uplink(f"mqtt://{HOST}:{link.port}/site", 'sensors = ["kept/*"]'))
        write(gateway, ("kept/a", 0, 1))
        last_error(gateway)
        ticks = itertools.count(START * 10**6)

        def fill():
            lines = "".join(f"filler value={chance.random()} {next(ticks)}000\n" for _ in range(100_000))
            self.assertEqual(gateway.request("POST", "/write", lines.encode()).status, 204)

        fill()
        write(gateway, ("kept/b", 0, 2))
        overtaken = gateway.api("GET", "latest")["offset"]
        while gateway.request("GET", "/api/v1/events", after=overtaken, limit=1).status != 410:
            fill()
        write(gateway, ("kept/a", 1, 3))
        link.mend()
        counters, records = caught_up(gateway)["counters"], []
        while not records or records[-1].get("value") != 3:
            records.append(json.loads(listener.receive().payload))
        gaps = [record for record in records if record["kind"] == "gap"]
        self.assertEqual(sum(gap["last_offset"] - gap["first_offset"] + 1 for gap in gaps), counters["gap_offsets"])
        self.assertTrue(gaps[0]["first_offset"] < overtaken <= gaps[-1]["last_offset"])
        self.assertEqual({record["sensor"] for record in records if record["kind"] == "sensor"}, {"kept/a", "kept/b"})


class ToInfluxDb(Case):
    def influxdb(self):
        port = influxd(self, "auth-enabled = true")
        client = InfluxDBClient(HOST, port, "admin", "admin", "plant", timeout=PATIENCE_S)
        self.addCleanup(client.close)
        client.create_user("admin", "admin", admin=True)
        return client, port

    def test_text_keeps_its_spelling(self):
        influx, port = self.influxdb()
        influx.create_database("plant")
        gateway = self.gateway(uplink(f"http://admin:admin@{HOST}:{port}/write?db=plant") + TEXT)
        write(gateway, *[("line/batch", at, lot) for at, lot in enumerate(LOTS)])
        self.assertEqual(caught_up(gateway)["counters"]["set_aside"], 0)
        self.assertEqual([point["value"] for point in influx.query('SELECT * FROM "line/batch"').get_points()], LOTS)

    def test_all_arrives_once_the_user_and_the_database_exist_but_for_what_conflicts(self):
        influx, port = self.influxdb()
        more = 'username = "edge"\npassword = "hush"\ntags = { site = "hall 2" }\n'
        more += 'kinds = ["reading", "alert", "hourly"]\nhourly_interval = "1s"'
        gateway = self.gateway(uplink(f"http://{HOST}:{port}/write?db=plant", more) + HOT)
        name, values = "Öl, warm=1/temp", [n * 1e-3 for n in range(6000)] + [1e300]
        write(gateway, ("text", 0, 1), ("text", 1, 2), *[(name, at, value) for at, value in enumerate(values)])
        self.assertIn("401 Unauthorized", last_error(gateway))
        influx.create_user("edge", "hush")
        wait_for("the next refusal", lambda: "database not found" in last_error(gateway))
        influx.create_database("plant")
        influx.write_points([{"measurement": "text", "time": START * 10**9, "fields": {"value": "a string"}}])
        influx.grant_privilege("write", "plant", "edge")

        report = caught_up(gateway)
        points = list(influx.query(f'SELECT * FROM "{name}"', epoch="s").get_points())
        self.assertEqual(points, [{"time": START + at, "site": "hall 2", "value": v} for at, v in enumerate(values)])
        self.assertEqual(report["counters"]["set_aside"], 2)
        self.assertIn("field type conflict", report["rejected_payloads"][0]["reason"])
        (alert,) = influx.query("SELECT * FROM millrace_alert").get_points()
        self.assertEqual((alert["sensor"], alert["message"]), (name, gateway.rows("alerts")[0]["message"]))
        hours = wait_for("hourly rows", lambda: list(influx.query(f'SELECT * FROM "{name}/hourly"').get_points()))
        self.assertEqual([row["count"] for row in hours], [3600, 2401])


class ToVictoriaMetrics(Case):
    def deliver(self, route, credentials, *options):
        port = spare_port()
        options += (f"-httpListenAddr={HOST}:{port}", f"-storageDataPath={self.folder()}", "-retentionPeriod=100y")
        more = f'{credentials}\ntags = {{ site = "hall 2" }}\n'
        more += 'kinds = ["reading", "alert", "hourly"]\nhourly_interval = "1s"'
        gateway = self.gateway(uplink(f"http://{HOST}:{port}{route}", more) + HOT)
        name, values = "Öl, warm=1/temp", [n / 100 for n in range(6000)] + [81.5]
        write(gateway, *[(name, at, value) for at, value in enumerate(values)])
        last_error(gateway)
        self.spawn("victoria-metrics", *options, port=port)
        self.assertEqual(caught_up(gateway)["counters"]["set_aside"], 0)

        def export(metric):
            """The labels, and the points by time. They show a moment after they are taken."""
            query = urllib.parse.urlencode({"match[]": f'{{__name__="{metric}"}}', "start": START - 1})
            login = {"Authorization": f"Basic {base64.b64encode(b'edge:hush').decode()}"}
            request = urllib.request.Request(f"http://{HOST}:{port}/api/v1/export?{query}", headers=login)
            with urllib.request.urlopen(request, timeout=PATIENCE_S) as reply:
                blocks = list(map(json.loads, reply))
            points = sorted(point for b in blocks for point in zip(b["timestamps"], b["values"], strict=True))
            return blocks and blocks[0]["metric"], points

        def settled(metric, count):
            wait_for(f"{count} points of {metric}", lambda: len(export(metric)[1]) >= count)
            return export(metric)

        labels, points = settled(f"{name}_value", len(values))
        self.assertEqual(points, [((START + at) * 1000, value) for at, value in enumerate(values)])
        self.assertEqual(labels["site"], "hall 2")
        self.assertEqual(settled(f"{name}/hourly_count", 2)[1], [(START * 1000, 3600), ((START + 3600) * 1000, 2401)])
        labels, ((_, value),) = settled("millrace_alert_value", 1)
        self.assertEqual((labels["sensor"], labels["rule"], value), (name, "hot", 81.5))

    def test_version_1_with_a_password(self):
        login = 'username = "edge"\npassword = "hush"'
        self.deliver("/write?db=plant", login, "-httpAuth.username=edge", "-httpAuth.password=hush")

    def test_version_2(self):
        self.deliver("/api/v2/write?org=works&bucket=plant", 'token = "unchecked"')
