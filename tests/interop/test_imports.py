"""Workbooks from openpyxl and Parquet from Arrow, imported."""

import datetime
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from rig import Case, millrace

START = 1_772_442_000
OPEN_DOCUMENT = """<office:document-content><office:body><office:spreadsheet><table:table table:name="Log">
<table:table-row><table:table-cell office:value-type="string"><text:p>time</text:p></table:table-cell>\
<table:table-cell office:value-type="string"><text:p>temp</text:p></table:table-cell></table:table-row>
<table:table-row table:number-rows-repeated="{rows}">\
<table:table-cell office:value-type="date" office:date-value="2026-03-02T09:00:00"/>\
<table:table-cell table:number-columns-repeated="{columns}" office:value-type="float" office:value="1.234"/>\
</table:table-row>
<table:table-row table:number-rows-repeated="1000000"><table:table-cell table:number-columns-repeated="1000"/>\
</table:table-row></table:table></office:spreadsheet></office:body></office:document-content>"""


class Imports(Case):
    def imported(self, file, *flags):
        gateway = self.gateway()
        finished = millrace("import", file, "--url", gateway.url, *flags)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        return [(row["sensor"], row["time"][11:], row["value"]) for row in gateway.rows("readings")]

    def assertRefused(self, file, reason):
        finished = millrace("import", file, "--dry-run")
        self.assertEqual(finished.returncode, 1)
        self.assertIn(reason, finished.stderr)

    def test_the_sheet_with_the_table_is_found_and_two_are_asked_about(self):
        file, book = self.folder() / "log.xlsx", openpyxl.Workbook()
        book.active.append(["Started", datetime.date(2026, 3, 1)])
        book.active.append(["Points", 2])
        sheet = book.create_sheet("Data")
        for row in (
            ["Hall 2"],
            [None, "Date", "Time", "temp", "flow"],
            [None, datetime.date(2026, 3, 2), datetime.time(10, 0, 1, 250_000), 1.234, "2,5"],
            [None, datetime.date(2026, 3, 2), datetime.time(10, 1), "#DIV/0!"],
        ):
            sheet.append(row)
        book.save(file)
        wanted = [("flow", "09:00:01.25Z", 2.5), ("temp", "09:00:01.25Z", 1.234), ("temp", "09:01:00Z", None)]
        self.assertEqual(self.imported(file, "--timezone", "Europe/Berlin"), wanted)
        book.copy_worksheet(sheet)
        book.save(file)
        self.assertRefused(file, "--sheet")
        self.assertEqual(self.imported(file, "--timezone", "+01:00", "--sheet", "3"), wanted)

    def test_a_workbook_that_expands_too_far_is_refused_even_if_it_lies(self):
        file = self.folder() / "bomb.xlsx"
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as book:
            book.writestr("xl/workbook.xml", b" " * (40 << 20))
        self.assertRefused(file, "limit of 32 MiB")
        file.write_bytes(file.read_bytes().replace((40 << 20).to_bytes(4, "little"), (100).to_bytes(4, "little")))
        self.assertRefused(file, "past the size that it states")

    def test_an_open_document_is_read_unless_its_repeats_are_too_many(self):
        file = self.folder() / "log.ods"

        def write(rows, columns):
            with zipfile.ZipFile(file, "w") as book:
                book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
                book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
                book.writestr("content.xml", OPEN_DOCUMENT.format(rows=rows, columns=columns).replace("\n", ""))

        write(1, 1)
        self.assertEqual(self.imported(file, "--timezone", "UTC"), [("temp", "09:00:00Z", 1.234)])
        write(100_000, 900)
        self.assertRefused(file, "cells, past the limit")

    def test_parquet_in_every_codec_keeps_nanoseconds_nulls_and_series(self):
        file = self.folder() / "long.parquet"
        times = pa.array([START * 10**9 + 1 + index // 2 for index in range(600)], pa.timestamp("ns", "UTC"))
        values = [None if index % 5 == 0 else index / 8 for index in range(600)]
        table = pa.table({"taken": times, "leg": ["L1", "L2"] * 300, "m": [{"amps": value} for value in values]})
        for codec, int96 in (("none", True), ("gzip", False), ("zstd", True)):
            pq.write_table(table, file, compression=codec, use_deprecated_int96_timestamps=int96, row_group_size=400)
            rows = self.imported(file)
            self.assertEqual(rows[0], ("L1/m/amps", "09:00:00.000000002Z", 0.25))
            self.assertEqual([row[2] for row in rows], [one for one in values[::2] + values[1::2] if one is not None])
        pq.write_table(table, file, compression="brotli")
        self.assertRefused(file, "BROTLI")

    def test_parquet_that_expands_too_far_is_refused(self):
        file = self.folder() / "bomb.parquet"
        pq.write_table(pa.table({"a": pa.nulls(30_000_000, pa.bool_())}), file, max_rows_per_page=2**30)
        self.assertRefused(file, "past the limit")
