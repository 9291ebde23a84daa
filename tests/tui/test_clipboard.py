"""Copying rows and tables to the clipboard."""

from pathlib import Path

import pytest

from nbtui.tui.runtime.clipboard import sanitize_clipboard_text
from nbtui.tui.widgets.table_model import TableColumn, TableModel
from tests.tui.driver import run_app


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", ' =HYPERLINK("x")', '"=1'])
def test_sanitize_clipboard_text_escapes_formulas(cell):
    assert sanitize_clipboard_text(f"{cell}\t{cell}\n{cell}") == f"'{cell}\t'{cell}\n'{cell}"


def test_sanitize_clipboard_text_keeps_numbers_and_replaces_control_characters():
    assert sanitize_clipboard_text("-2.5\t+3\t-1e-05\t-\ta=b\x1b") == "-2.5\t+3\t-1e-05\t-\ta=b␛"


@pytest.mark.parametrize(("cell", "expected_row_count"), [("x", 30_000), ("x" * 999, 500)])
def test_to_tsv_formats_only_first_rows_of_large_table(cell, expected_row_count):
    requested_stops = []

    def format_cells(rows, width):
        requested_stops.append(rows.stop)
        return [cell] * (rows.stop - rows.start)

    text, copied_row_count = TableModel([TableColumn("title", 5, format_cells)], 1_000_000).to_tsv()
    assert (copied_row_count, text.count("\n")) == (expected_row_count, expected_row_count)
    assert max(requested_stops) <= expected_row_count + 50


async def test_copy_keys_copy_untruncated_row_and_table():
    long_text = "a long text " * 40 + "ends"
    Path("c.csv").write_text(f"text,label\n{long_text},good\n=1+1 bad,bad\n")
    async with run_app("c.csv") as driver:
        await driver.press_keys("f3", "c")
        assert driver.app.clipboard.split("\t")[1::2] == ["good", long_text]
        await driver.press_keys("C")
        header, _, second_row = driver.app.clipboard.split("\n")
        assert header == "#\tlabel\tprediction\ttext"
        assert second_row.endswith("\t'=1+1 bad")
        assert driver.notification_text == "Copied the table's 2 rows to the clipboard."
