"""Exported files in Apache Arrow and Python's own readers, and their files imported."""

import csv
import decimal
import wave
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from rig import Case, millrace

START = 1_772_442_000


class Files(Case):
    def succeed(self, gateway, *arguments):
        finished = millrace(*arguments, "--url", gateway.url)
        self.assertEqual(finished.returncode, 0, finished.stderr)

    def test_arrow_reads_an_export_of_several_row_groups(self):
        gateway, file, count = self.gateway(), self.folder() / "all.parquet", 100_500
        lines = "".join(f"a value={index / 4} {START * 10**9 + index}\n" for index in range(count))
        self.assertEqual(gateway.request("POST", "/write", lines.encode()).status, 204)
        gateway.api("POST", "readings", {"sensor": "Öl", "time": START, "value": "NaN", "unit": "°C"})
        self.succeed(gateway, "export", "-o", file)
        table = pq.read_table(file)
        self.assertEqual(pq.ParquetFile(file).num_row_groups, 2)
        self.assertEqual(table.schema.field("time").type, pa.timestamp("ns", "UTC"))
        self.assertEqual(table["value"].to_pylist(), [index / 4 for index in range(count)] + [None])
        self.assertEqual(table["time"][count - 1].value, START * 10**9 + count - 1)
        last = table.select(["sensor", "quality", "unit", "reason"]).slice(count).to_pylist()
        self.assertEqual(last, [{"sensor": "Öl", "quality": "bad", "unit": "°C", "reason": "not_finite"}])

    def test_arrow_reads_text_states_and_resampled_rows(self):
        config = '[[sensor]]\nmatch = "lot"\ntype = "text"\n[[sensor]]\nmatch = "run"\nstates = { 1 = "on" }\n'
        gateway, folder = self.gateway(config), self.folder()
        gateway.api("POST", "readings", {"sensor": "lot", "time": START, "value": "007"})
        gateway.api("POST", "readings", {"sensor": "run", "time": START + 0.25, "value": 1})

        def exported(name, *flags):
            self.succeed(gateway, "export", "-o", folder / name, *flags)
            return (pq.read_table if name.endswith("parquet") else pyarrow.csv.read_csv)(folder / name)

        table = exported("a.parquet")
        self.assertEqual(table.select(["text", "state"]).to_pydict(), {"text": ["007", None], "state": [None, "on"]})
        self.assertEqual(exported("a.csv")["time"].to_pylist(), table["time"].to_pylist())
        self.assertEqual({len(line.split(",")[1]) for line in (folder / "a.csv").read_text().splitlines()[1:]}, {30})
        buckets = ("--from", START, "--to", START + 120, "--every", "1m")
        self.assertEqual(exported("long.parquet", *buckets)["on_s"].to_pylist(), [None, None, 59.75, 60])
        for name in ("wide.parquet", "wide.csv"):
            wide = exported(name, *buckets, "--wide", "covered_s")
            self.assertEqual(wide.drop_columns("time").to_pydict(), {"lot": [60, 60], "run": [59.75, 60]})

    def test_a_wide_table_from_arrow_is_imported_in_every_kind_of_timestamp(self):
        gateway, file = self.gateway(), self.folder() / "wide.parquet"
        columns = {"rpm": pa.array([1480], pa.uint16()), "on": [True], "bar": [decimal.Decimal("-2.50")], "by": ["me"]}
        for unit in ("ms", "us", "ns"):
            for zone, time in (("UTC", datetime(2026, 3, 2, 9, tzinfo=UTC)), (None, datetime(2026, 3, 2, 10))):
                pq.write_table(pa.table({"Time": pa.array([time], pa.timestamp(unit, zone))} | columns), file)
                self.succeed(gateway, "import", file, "--sensor", "p", "--timezone", "Europe/Berlin")
        found = {(row["sensor"], row["time"], row["value"]) for row in gateway.rows("readings")}
        values = {"p/rpm": 1480, "p/on": 1, "p/bar": -2.5}
        self.assertEqual(found, {(sensor, "2026-03-02T09:00:00Z", value) for sensor, value in values.items()})

    def test_python_reads_exported_csv_and_wav(self):
        gateway, folder = self.gateway(), self.folder()
        block = {"sensor": "=fan, left", "time": START, "sample_rate_hz": 800, "samples": [1, -300]}
        gateway.api("POST", "readings", block)
        for name in ("a.csv", "a.wav"):
            self.succeed(gateway, "export", "--sensor", block["sensor"], "-o", folder / name)
        (row,) = csv.DictReader((folder / "a.csv").read_text().splitlines())
        self.assertEqual((row["sensor"], float(row["value"])), ("'=fan, left", 300))
        with wave.open(str(folder / "a.wav")) as sound:
            self.assertEqual((sound.getframerate(), sound.readframes(9)), (800, b"\x01\x00\xd4\xfe"))
