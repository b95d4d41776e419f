"""The built-in broker's shared subscriptions, restarts, topic rights and published topics, against real clients."""

import json
import queue
import signal

import paho.mqtt.client as paho
from brokers import Client
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from rig import HOST, PATIENCE_S, Case, end, wait_for
from test_mqtt import run, source

HOT = '[[rule]]\nname = "hot"\nmatch = "*/temp"\nkind = "threshold"\nabove = 70\n'


def drain(client):
    messages = []
    while not client.messages.empty():
        messages.append(client.receive())
    return messages


def write(gateway, values):
    gateway.api("POST", "readings", [{"sensor": sensor, "value": value} for sensor, value in values.items()])


class SharedSubscriptions(Case):
    def test_paho_and_mosquitto_sub_share_the_work_and_one_takes_over_from_the_other(self):
        gateway = self.gateway()
        port, output = gateway.mqtt_port, self.folder() / "output"
        first = Client(self, port, paho.MQTTv5).subscribe("$share/workers/jobs/#")
        device = Client(self, port)
        with output.open("w") as file:
            options = ["-h", HOST, "-p", port, "-q", 1, "-t", "$share/workers/jobs/#"]
            second = self.spawn("mosquitto_sub", *options, stdout=file)
        wait_for("the second member", lambda: device.publish("jobs/a", "-1") or output.read_text())

        device.publish("jobs/a", *map(str, range(100)))
        mine = []

        def both():
            mine.extend(int(message.payload) for message in drain(first))
            shares = [[n for n in share if n >= 0] for share in (mine, map(int, output.read_text().split()))]
            return shares if sum(map(len, shares)) >= 100 else None

        shares = wait_for("every message", both)
        self.assertEqual(([len(share) for share in shares], sorted(sum(shares, []))), ([50, 50], list(range(100))))

        # It takes its turns and acknowledges none, and then it is gone.
        second.send_signal(signal.SIGSTOP)
        device.publish("jobs/a", *map(str, range(100, 120)))
        end(second)
        missing = set(range(100, 120))
        while missing:
            missing.discard(int(first.receive().payload))


class Restarts(Case):
    def test_retained_messages_and_a_sessions_queue_outlive_a_stop_and_a_crash(self):
        for version, crashes in (("311", False), ("5", True)):
            with self.subTest(version):
                gateway = self.gateway('[mqtt]\nsave_interval = "100ms"' if crashes else "")
                port = gateway.mqtt_port
                scada = ["-V", version, "-i", "scada", "-c", "-q", 2]
                self.assertEqual(run("mosquitto_sub", port, *scada, "-t", "line/#", "-E").returncode, 0)
                device = Client(self, port)
                device.publish("line/count", *map(str, range(300)), qos=2)
                device.publish("setpoint/gone", "1", "", retain=True)
                device.publish("setpoint/kept", "79", "80", retain=True)
                device.close()
                if crashes:
                    self.await_save(gateway)
                    gateway.kill()
                else:
                    self.assertEqual(gateway.stop(), 0)

                gateway.start()
                queued = run("mosquitto_sub", port, *scada, "-t", "unused", "-C", 300)
                self.assertEqual(queued.stdout.split(), list(map(str, range(300))))
                retained = run("mosquitto_sub", port, "-t", "setpoint/#", "-v", "-C", 1)
                self.assertEqual(retained.stdout, "setpoint/kept 80\n")
                self.assertEqual(len(gateway.rows("readings", sensor="line/count")), 300)

    def await_save(self, gateway):
        """The second save from now is sure to have begun after what came before."""
        for _ in range(2):
            saves = source(gateway, "mqtt_listener")["counters"].get("saves", 0)

            def has_saved(saves=saves):
                run("mosquitto_pub", gateway.mqtt_port, "-t", "tick", "-n")
                return source(gateway, "mqtt_listener")["counters"].get("saves", 0) > saves

            wait_for("a save", has_saved)

    def test_pahos_default_version_5_client_reconnects_by_itself(self):
        gateway = self.gateway()
        client, connections = Client(self, gateway.mqtt_port, paho.MQTTv5), queue.SimpleQueue()
        client.paho.on_connect = lambda _client, _data, _flags, code, _properties: connections.put(code.value)
        gateway.stop()
        gateway.start()
        self.assertEqual(connections.get(timeout=PATIENCE_S), 0)
        properties = Properties(PacketTypes.PUBLISH)
        properties.MessageExpiryInterval = 0
        client.paho.publish("a", "1", 1, properties=properties).wait_for_publish(PATIENCE_S)
        self.assertEqual(gateway.latest(), {"a": 1})

    def test_a_sparkplug_death_after_a_crash_reaches_the_metrics(self):
        gateway = self.gateway()
        # One metric: the name "x", the type Int32, and the value 5.
        birth = bytes([0x12, 7, 0x0A, 1, ord("x"), 0x20, 3, 0x50, 5])
        node = Client(self, gateway.mqtt_port)
        for topic in ("NBIRTH/n", "DBIRTH/n/d", "NBIRTH/other"):
            node.publish(f"spBv1.0/g/{topic}", birth)
        node.close()
        gateway.kill()
        Client(self, gateway.start().mqtt_port).publish("spBv1.0/g/NDEATH/n", b"")
        self.assertEqual(gateway.latest(), {"g/n/x": None, "g/n/d/x": None, "g/other/x": 5})


class Rights(Case):
    def test_one_token_works_within_its_topics_and_what_is_refused_can_be_seen(self):
        gateway = self.gateway(
            '[[token]]\nname = "flow"\nsecret = "flow-secret"\nrole = "ingest"\n'
            'publish = ["plant/#"]\nsubscribe = ["plant/#"]\n'
            '[[token]]\nname = "admin"\nsecret = "admin-secret"\nrole = "admin"\n'
        )
        gateway.token, port = "admin-secret", gateway.mqtt_port
        flow = Client(self, port, login=("flow", "flow-secret")).subscribe("plant/+")
        flow.publish("office/a", b"\xff")
        flow.publish("plant/a", '{"temp": 1}')
        self.assertEqual((flow.receive().topic, gateway.latest()), ("plant/a", {"plant/a/temp": 1}))
        self.assertIn("denied", run("mosquitto_sub", port, "-u", "flow", "-P", "flow-secret", "-t", "#").stderr)
        heard = [(row["topic"], row["encoding"], row["payload"]) for row in gateway.rows("mqtt/topics")]
        self.assertEqual(heard, [("office/a", "hex", "ff"), ("plant/a", "text", '{"temp": 1}')])
        self.assertEqual(len(gateway.rows("mqtt/topics", topic="plant/#")), 1)

        run("mosquitto_pub", port, "-i", "fan-3", "-u", "fan", "-P", "guess", "-t", "a", "-m", 1)
        (refused,) = wait_for("the refusal", lambda: source(gateway, "mqtt_listener").get("refused_clients"))
        self.assertEqual((refused["client_id"], refused["user"]), ("fan-3", "fan"))


class PublishedTopics(Case):
    def test_a_subscriber_gets_the_tables_and_then_their_changes(self):
        gateway = self.gateway('[mqtt]\npublish = "edge"\n' + HOT)
        write(gateway, {"a/temp": 90, "L1+L2": 1})
        late = run("mosquitto_sub", gateway.mqtt_port, "-t", "edge/latest/L1%2BL2", "-C", 1, "--retained-only")
        self.assertEqual(json.loads(late.stdout)["sensor"], "L1+L2")

        scada, seen = Client(self, gateway.mqtt_port).subscribe("edge/+/#"), {}

        def receive_until(is_done):
            while not is_done():
                message = scada.receive()
                seen[message.topic] = json.loads(message.payload or "null")

        receive_until(lambda: len(seen) == 3)
        alert, value = "edge/alerts/hot/a/temp", "edge/latest/a/temp"
        self.assertEqual((seen[alert]["active"], seen[value]["value"]), (True, 90))
        write(gateway, {"a/temp": 20})
        receive_until(lambda: seen[value]["value"] == 20 and not seen[alert]["active"])
        gateway.api("POST", f"alerts/{seen[alert]['id']}/ack", {})
        receive_until(lambda: seen[alert] is None)
        gateway.api("DELETE", "sensors", sensor="a/temp")
        receive_until(lambda: seen[value] is None)
        self.assertEqual(gateway.latest(), {"L1+L2": 1})

    def test_a_table_larger_than_the_queue_arrives_whole_and_so_does_a_flood_of_changes(self):
        gateway = self.gateway('[mqtt]\npublish = "edge"\nqueue_size = "64KiB"')
        names = [f"m{n}/speed" for n in range(3000)]
        write(gateway, dict.fromkeys(names, 1))
        scada = Client(self, gateway.mqtt_port).subscribe("edge/latest/#")
        for value in (1, 2):
            missing = set(names)
            while missing:
                row = json.loads(scada.receive().payload)
                if row["value"] == value:
                    missing.discard(row["sensor"])
            write(gateway, dict.fromkeys(names, value + 1))

    def test_a_session_that_was_away_gets_the_present_values_and_no_backlog(self):
        gateway = self.gateway('[mqtt]\npublish = "edge"')
        scada = ["-i", "scada", "-c", "-q", 1]
        run("mosquitto_sub", gateway.mqtt_port, *scada, "-t", "edge/#", "-E")
        witness = Client(self, gateway.mqtt_port).subscribe("edge/#")
        for value in (1, 2, 3):
            write(gateway, {"a": value})
            wait_for("the change", lambda value=value: json.loads(witness.receive().payload)["value"] == value)
        back = run("mosquitto_sub", gateway.mqtt_port, *scada, "-t", "unused", "-C", 1)
        self.assertEqual(json.loads(back.stdout)["value"], 3)
