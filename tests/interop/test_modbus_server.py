"""The gateway's Modbus server, with pymodbus as the PLC."""

import math
import socket

from pymodbus.client import ModbusTcpClient
from rig import HOST, PATIENCE_S, Case, Gateway, spare_port, wait_for

RULES = """
[[rule]]
name = "hot"
match = "*/temp"
kind = "threshold"
above = 70
[[sensor]]
match = "brief/temp"
silent_after = "2s"
"""
POINTS = """
  { ref = "10001", alert = "a/*" },
  { ref = "10002", alert = "b/*" },
  { ref = "10004", alert = "*", min_severity = "critical" },
  { ref = "00001", sensor = "a/temp", invalid = 0 },
  { ref = "30001", sensor = "a/temp" },
  { ref = "30003", sensor = "a/temp", type = "i16", scale = 0.1 },
  { ref = "30005", sensor = "a/temp", type = "u32", order = "CDAB", invalid = 9999 },
  { ref = "40001", heartbeat = true },
  { ref = "40002", sensor = "brief/temp" },
"""


class Server(Case):
    def setUp(self) -> None:
        self.port = spare_port()
        self.edge: Gateway = self.gateway(self.config())
        self.plc = ModbusTcpClient(HOST, port=self.port, timeout=PATIENCE_S, retries=0)
        self.assertTrue(self.plc.connect())
        self.addCleanup(self.plc.close)

    def config(self, points: str = POINTS, keys: str = "") -> str:
        return f'{RULES}[modbus_server]\nlisten = "{HOST}:{self.port}"\n{keys}\npoints = [{points}]\n'

    def write(self, sensor: str, value: float) -> None:
        self.edge.api("POST", "readings", {"sensor": sensor, "value": value})

    def as_float(self, registers: list[int]) -> float:
        return self.plc.convert_from_registers(registers[:2], self.plc.DATATYPE.FLOAT32)

    def connect(self) -> socket.socket:
        return self.enterContext(socket.create_connection((HOST, self.port), timeout=PATIENCE_S))

    def counters(self) -> dict[str, int]:
        return next(row["counters"] for row in self.edge.rows("sources") if row["kind"] == "modbus_server")

    def test_alarm_bits_and_values_follow_the_store_and_a_bad_value_is_never_the_last_good_one(self) -> None:
        invalid = [0x7FC0, 0, 0x8000, 0, 9999, 0]
        self.assertEqual(self.plc.read_input_registers(0, count=6).registers, invalid)
        self.write("a/temp", 90.25)
        registers = self.plc.read_input_registers(0, count=6).registers
        self.assertEqual((self.as_float(registers), registers[2:]), (90.25, [903, 0, 90, 0]))
        self.assertEqual(self.plc.read_discrete_inputs(0, count=4).bits[:4], [True, False, False, False])
        self.assertTrue(self.plc.read_coils(0).bits[0])
        self.write("a/temp", -4000)
        self.assertEqual(self.plc.read_input_registers(2, count=4).registers, invalid[2:])
        self.assertFalse(self.plc.read_discrete_inputs(0).bits[0])
        self.write("a/temp", math.nan)
        self.assertEqual(self.plc.read_input_registers(0, count=6).registers, invalid)
        self.assertFalse(self.plc.read_coils(0).bits[0])

    def test_the_heartbeat_counts_and_a_silent_value_is_nan(self) -> None:
        def brief() -> float:
            return self.as_float(self.plc.read_holding_registers(1, count=2).registers)

        wait_for("the value", lambda: self.write("brief/temp", 20) or brief() == 20)
        wait_for("two beats", lambda: self.plc.read_holding_registers(0).registers[0] >= 2)
        wait_for("the value to be silent", lambda: math.isnan(brief()))

    def test_writes_and_wrong_addresses_get_exceptions(self) -> None:
        refused = [
            self.plc.write_register(0, 1),
            self.plc.write_coil(0, True),
            self.plc.read_input_registers(0, count=7),
            self.plc.read_discrete_inputs(2),
        ]
        self.assertEqual([reply.exception_code for reply in refused], [1, 1, 2, 2])
        self.assertEqual(self.counters()["exceptions"], 4)

    def test_abandoned_connections_give_way_to_the_plc(self) -> None:
        abandoned = []
        for count in range(2, 40):
            abandoned.append(self.connect())
            wait_for("the connection", lambda count=count: self.counters()["connections"] == count)
            self.assertFalse(self.plc.read_coils(0).isError())
        self.assertEqual((abandoned[0].recv(1), self.counters()["connections"]), (b"", 39))

    def test_a_reload_changes_the_points_under_a_connection_and_can_shut_a_client_out(self) -> None:
        self.write("b/temp", 5)
        self.edge.config.write_text(self.config('{ ref = "30101", sensor = "b/temp", type = "u16" }'))
        self.edge.api("POST", "reload")
        self.assertEqual((self.plc.read_input_registers(100).registers, self.counters()["connections"]), ([5], 1))

        earlier = self.connect()
        wait_for("the connection", lambda: self.counters()["connections"] == 2)
        self.edge.config.write_text(self.config(keys='allow = ["127.0.0.2"]'))
        self.edge.api("POST", "reload")
        self.assertEqual((earlier.recv(1), self.connect().recv(1)), (b"", b""))
        self.assertEqual(self.counters()["refused_clients"], 1)

        self.edge.config.write_text(RULES)
        self.edge.api("POST", "reload")
        self.assertRaises(ConnectionRefusedError, self.connect)
