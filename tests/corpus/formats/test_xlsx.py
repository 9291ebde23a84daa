"""Reading, writing and patching xlsx workbooks."""

import io
import os
import random
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from openpyxl.utils.escape import unescape

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.xlsx.reader import read_workbook
from nbtui.corpus.formats.xlsx.writer import write_workbook
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import ColumnSelection, OriginalFile, ReadOptions, RowEdits, UnsupportedEditError
from tests.corpus.helpers import REVIEW_ROWS, build_edited_documents, get_text_label_pairs

SEED_COUNT = int(os.environ.get("NBTUI_ROUNDS", 25))
SHEET_PART_NAME = "xl/worksheets/sheet1.xml"
EDGE_CASE_TEXTS = [
    "=1+1",
    "007",
    "1e5",
    "TRUE",
    "http://a.example",
    "<r>&amp;</r>",
    " a\r\nb\t ",
    "é好😀",
    "-",
]


def build_workbook(populate_sheet, **options):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True, **options}) as workbook:
        populate_sheet(workbook, workbook.add_worksheet("Data"))
    return content.getvalue()


def build_review_workbook(customize=lambda workbook, sheet: None, **options):
    def populate_sheet(workbook, sheet):
        for number, row in enumerate([("text", "label"), *REVIEW_ROWS]):
            sheet.write_row(number, 0, row)
        customize(workbook, sheet)

    return build_workbook(populate_sheet, **options)


def serialize_frames(*frames):
    write_workbook(frames, content := io.BytesIO())
    return content.getvalue()


def read_parts(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_zip(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def open_sheet(content, **options):
    file = DataFile("book.xlsx", io.BytesIO(content), len(content), None, ignore_progress)
    return read_workbook(file, ReadOptions(**options), True)


def apply_edits(content, changed=(), deleted=(), added=(), new_columns=()):
    table = open_sheet(content, member="Data", header=True)
    edits = RowEdits([*table.column_names, *new_columns], dict(changed), list(deleted), list(added))
    patcher = table.create_patcher(ColumnSelection((0,), None))
    return patcher(OriginalFile(content, np.empty((0, 2), np.int64)), edits)


def load_with_openpyxl(content, **options):
    return openpyxl.load_workbook(io.BytesIO(content), **options)


def test_write_workbook_stores_every_string_as_text():
    texts = [*EDGE_CASE_TEXTS, "a\x00\x01\x1fb", "_x0041_", "_x005F_x0041_", "x" * 32_767]
    content = serialize_frames(pl.DataFrame({"=name": texts[:4]}), pl.DataFrame({"=name": texts[4:]}))
    cells = load_with_openpyxl(content).active["A"]
    assert [(unescape(cell.value), cell.data_type) for cell in cells] == [
        (text, "s") for text in ["=name", *texts]
    ]
    assert next(open_sheet(content, header=True).iter_batches(None)).cells.to_series().to_list() == texts


def test_write_workbook_stores_values_exactly_or_as_text():
    unchanged_values = [
        0.1 + 0.2,
        1.5e-12,
        10**15 - 1,
        True,
        datetime(2024, 1, 2, 3, 4, 5),
        time(1, 2),
        timedelta(hours=30),
    ]
    conversions = [
        (date(2024, 2, 29), datetime(2024, 2, 29)),  # openpyxl reads every date as a datetime.
        (2**53 + 1, "9007199254740993"),
        (Decimal("0.12345678901234567891"), "0.12345678901234567891"),
        (float("inf"), "inf"),
        (date(1850, 1, 1), "1850-01-01"),
        (datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02 00:00:00+00:00"),
        ({"a": [1, "é"]}, '{"a": [1, "é"]}'),
    ]
    values = [*unchanged_values, *(value for value, _ in conversions)]
    content = serialize_frames(pl.DataFrame({"mixed": pl.Series(values, dtype=pl.Object)}))
    expected = ["mixed", *unchanged_values, *(converted for _, converted in conversions)]
    assert [(cell.value, type(cell.value)) for cell in load_with_openpyxl(content).active["A"]] == [
        (value, type(value)) for value in expected
    ]


def test_write_workbook_converts_polars_dtypes():
    frame = pl.DataFrame(
        {"a": pl.Series([0.1], dtype=pl.Float32), "b": [time(1)], "c": [[1, 2]], "d": [np.nan]}
    )
    assert list(load_with_openpyxl(serialize_frames(frame)).active.values)[1] == (
        0.1,
        time(1),
        "[1, 2]",
        None,
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["x" * 32_768], "row 2 has 32,768 characters"),
        (["😀" * 20_000], "32,767"),
        ([None] * 2**20, "1,048,576"),
    ],
)
def test_write_workbook_rejects_data_over_excel_limits(column, message):
    with pytest.raises(InputError, match=rf"{message}.*\.parquet"):
        serialize_frames(pl.DataFrame({"a": column}))


def test_reader_preserves_values_and_types():
    columns = {
        "number": [1.5e-12, 0.123456789012345, 7.0],
        "id": [123456789012345, None, 7],
        "when": [datetime(2024, 1, 2, 3, 4, 5), datetime(2024, 1, 3), None],
        "mixed": pl.Series(["1", 1, True], dtype=pl.Object),
    }
    batch = next(open_sheet(serialize_frames(pl.DataFrame(columns)), header=True).iter_batches(None))
    assert batch.cells.rows() == [
        ("1.5e-12", "123456789012345", "2024-01-02 03:04:05", "1"),
        ("0.123456789012345", None, "2024-01-03", "1"),
        ("7", "7", None, "true"),
    ]
    assert batch.get_typed_frame().dtypes == [pl.Float64, pl.Int64, pl.Datetime, pl.Object]
    assert [column.to_list() for column in batch.get_typed_frame()] == [
        list(column) for column in columns.values()
    ]
    assert list(map(type, batch.get_typed_frame()[:, 3])) == [str, int, bool]


def test_reader_keeps_error_value_only_in_typed_frame():
    content = build_review_workbook(lambda workbook, sheet: sheet.write_formula("B2", "=NA()", None, "#N/A"))
    batch = next(open_sheet(content).iter_batches(None))
    assert (batch.cells[0, 1], batch.get_typed_frame()[0, 1]) == (None, "#N/A")


@pytest.mark.parametrize("reference_xml", [b't="s"><v>', b"t = 's' >\n<v>", b't="s"><v>&#48;'])
def test_size_check_counts_each_shared_string_reference(reference_xml):
    repeated_texts = ["ab" * 16_000] * 5000
    members = read_parts(
        build_review_workbook(
            lambda workbook, sheet: workbook.add_worksheet().write_column("C1", repeated_texts)
        )
    )
    part_name = "xl/worksheets/sheet2.xml"
    members["elsewhere.dat"] = members.pop(part_name).replace(b't="s"><v>', reference_xml)
    with pytest.raises(InputError, match="200 times its size"):
        open_sheet(build_zip(members))


def test_size_check_accepts_repeated_labels_and_one_long_text():
    def populate_sheet(workbook, sheet):
        sheet.write_column("A1", ["text", "long " * 6000, *[REVIEW_ROWS[0][0]] * 10_000])
        sheet.write_column("B1", ["label", *["pos"] * 10_001])

    assert (
        sum(batch.cells.height for batch in open_sheet(build_workbook(populate_sheet)).iter_batches(None))
        == 10_001
    )


def test_size_check_rejects_oversized_bounding_rectangle():
    with pytest.raises(InputError, match="stray cells"):
        open_sheet(build_review_workbook(lambda workbook, sheet: sheet.write("XFD1000000", 1)))


def build_random_workbook(rng, top, left, row_count):
    def populate_sheet(workbook, sheet):
        cell_formats = [
            None,
            workbook.add_format({"bold": True}),
            workbook.add_format({"num_format": "0.00%"}),
        ]
        date_format = workbook.add_format({"num_format": "dd/mm/yyyy"})
        header = ["text", "label", "mixed", "day"]
        if top:
            sheet.merge_range(0, left, 0, left + 3, "A title", cell_formats[1])
        sheet.write_row(top, left, header, cell_formats[1])
        for row in range(top + 1, top + 1 + row_count):
            if row < top + row_count and rng.random() < 0.1:
                continue
            sheet.write_string(row, left, rng.choice(REVIEW_ROWS)[0], rng.choice(cell_formats))
            sheet.write(
                row,
                left + 1,
                rng.choice([0, 1, None]) if row < top + row_count else 1,
                rng.choice(cell_formats),
            )
            sheet.write(
                row,
                left + 2,
                rng.choice([*EDGE_CASE_TEXTS, rng.random(), True, None]),
                rng.choice(cell_formats),
            )
            sheet.write_datetime(row, left + 3, date(2020, 1, rng.randint(1, 28)), date_format)
        sheet.set_column(left, left, 40)
        sheet.freeze_panes(top + 1, 0)
        table_bounds = top, left, top + row_count, left + 3
        if rng.random() < 0.5:
            sheet.autofilter(*table_bounds)
        else:
            sheet.add_table(*table_bounds, {"columns": [{"header": name} for name in header]})
        workbook.add_worksheet("Other").write_row("B2", [REVIEW_ROWS[0][0], 0.25])

    return build_workbook(
        populate_sheet, strings_to_formulas=False, strings_to_urls=False, date_1904=rng.random() < 0.3
    )


def get_cell_properties(sheet, row_count, column_count):
    """Return the rows of `sheet`, with (value, type, is formula, number format, is bold) for each cell."""
    return [
        [
            (cell.value, type(cell.value), cell.data_type == "f", cell.number_format, cell.font.b)
            for cell in row
        ]
        for row in sheet.iter_rows(max_row=row_count, max_col=column_count)
    ]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_patcher_changes_only_edited_cells(seed):
    rng = random.Random(seed)
    top = rng.choice([0, 2])
    left = rng.choice([0, 1])
    row_count = rng.randint(4, 12)
    content = build_random_workbook(rng, top, left, row_count)
    new_columns = ["added"] * rng.randint(0, 1)
    # For each column, the value that each cell text must be saved as.
    values_by_text = [
        {text: text for text in [*EDGE_CASE_TEXTS, "12"]},
        {"0": 0, "2.5": 2.5, "01": "01", "spam": "spam", "": None},
        {"": None, "=A1": "=A1"},
        {"2021-03-04": datetime(2021, 3, 4), "soon": "soon"},
        *[{"=x": "=x", "1": "1"}] * len(new_columns),
    ]

    def generate_cells():
        return {
            index: rng.choice(list(values_by_text[index]))
            for index in rng.sample(range(len(values_by_text)), 2)
        }

    deleted = sorted(rng.sample(range(row_count), rng.randint(0, 3)))
    changed = {row: generate_cells() for row in range(row_count) if row not in deleted and rng.random() < 0.4}
    added = [{0: "new"} | generate_cells() for _ in range(rng.randint(0, 2))]
    values_by_text[0]["new"] = "new"
    patched = apply_edits(content, changed, deleted, added, new_columns)

    original = load_with_openpyxl(content)
    result = load_with_openpyxl(patched)
    last_row_number = top + 1 + row_count + len(added)
    original_rows = get_cell_properties(original["Data"], last_row_number + 2, 8)
    patched_rows = get_cell_properties(result["Data"], last_row_number + 2, 8)
    expected = {
        (top + 1 + row, left + column): values_by_text[column][text]
        for row, cells in (changed | dict(enumerate(added, row_count))).items()
        for column, text in cells.items()
    } | {(top, column): name for column, name in enumerate(new_columns, left + 4)}
    retained_row_indices = [row for row in range(len(original_rows)) if row - top - 1 not in deleted]
    for row, cells in zip(retained_row_indices, patched_rows, strict=False):
        for column, cell in enumerate(cells):
            if (row, column) in expected:
                assert cell[:3] == (expected[row, column], type(expected[row, column]), False)
            else:
                assert cell == original_rows[row][column]
    assert get_cell_properties(result["Other"], 3, 4) == get_cell_properties(original["Other"], 3, 4)
    assert_table_range(result["Data"], top, left, last_row_number - len(deleted), len(values_by_text))


def assert_table_range(sheet, top, left, bottom, column_count):
    expected_range = f"{'AB'[left]}{top + 1}:{'ABCDEF'[left + column_count - 1]}{bottom}"
    assert (sheet.auto_filter.ref or sheet.tables["Table1"].ref) == expected_range
    assert all(len(table.tableColumns) == column_count for table in sheet.tables.values())
    assert sheet.freeze_panes == f"A{top + 2}"
    assert sheet.column_dimensions["AB"[left]].width == 40.7109375


def add_bar_chart(workbook, sheet):
    chart = workbook.add_chart({"type": "bar"})
    chart.add_series({"values": "=Data!$B$2:$B$7"})
    sheet.insert_chart("E2", chart)


CUSTOMIZERS_BY_FEATURE = {
    "charts": add_bar_chart,
    "comments": lambda workbook, sheet: sheet.write_comment("A5", "check this"),
    "formulas": lambda workbook, sheet: workbook.add_worksheet().write_formula(
        "A1", "=LEN(Data!A5)", None, 21
    ),
    "merged cells": lambda workbook, sheet: sheet.merge_range("D4:E5", ""),
    "page breaks": lambda workbook, sheet: sheet.set_h_pagebreaks([4]),
    "links to cells": lambda workbook, sheet: workbook.add_worksheet().write_url("A1", "internal:Data!A5"),
    "name Some": lambda workbook, sheet: workbook.define_name("Some", "=OFFSET(Data!$A$5,1,1)"),
}


@pytest.mark.parametrize("name", CUSTOMIZERS_BY_FEATURE)
def test_cell_references_allow_relabeling_but_block_deletion(name):
    content = build_review_workbook(CUSTOMIZERS_BY_FEATURE[name])
    original = read_parts(content)
    result = read_parts(apply_edits(content, {0: {1: "neg"}}))
    assert list(result) == list(original)
    assert {SHEET_PART_NAME} == {part for part in original if original[part] != result[part]} - {
        "xl/workbook.xml"
    }
    with pytest.raises(UnsupportedEditError, match=name):
        apply_edits(content, deleted=[0])


def test_patcher_preserves_formulas_and_cached_results():
    def add_formula_column(workbook, sheet):
        sheet.write("C1", "length")
        for row, (text, _) in enumerate(REVIEW_ROWS, 2):
            sheet.write_formula(f"C{row}", f"=LEN(A{row})", None, len(text))

    content = build_review_workbook(add_formula_column)
    members = read_parts(content)
    members["xl/workbook.xml"] = members["xl/workbook.xml"].replace(b' fullCalcOnLoad="1"', b"")
    patched = apply_edits(build_zip(members), {0: {1: "neg"}})
    assert [cell.value for cell in load_with_openpyxl(patched).active[2]] == [
        REVIEW_ROWS[0][0],
        "neg",
        "=LEN(A2)",
    ]
    assert load_with_openpyxl(patched, data_only=True).active["C2"].value == len(REVIEW_ROWS[0][0])
    assert b'fullCalcOnLoad="1"' in read_parts(patched)["xl/workbook.xml"]
    with pytest.raises(UnsupportedEditError, match="C2 holds a formula"):
        apply_edits(content, {0: {2: "1"}})


@pytest.mark.parametrize(
    ("message", "customize"),
    [
        (
            "rich text",
            lambda workbook, sheet: sheet.write_rich_string(
                "B3", "n", workbook.add_format({"bold": 1}), "eg"
            ),
        ),
        ("merged", lambda workbook, sheet: sheet.merge_range("B2:B3", "pos")),
        ("result of a formula", lambda workbook, sheet: sheet.write_array_formula("B2:B3", "{=A2:A3}")),
    ],
)
def test_patcher_rejects_overwriting_protected_cell(message, customize):
    with pytest.raises(UnsupportedEditError, match=message):
        apply_edits(build_review_workbook(customize), {1: {1: "pos"}})


def test_patcher_rejects_unknown_part():
    with pytest.raises(UnsupportedEditError, match="digital signature"):
        apply_edits(
            build_zip(read_parts(build_review_workbook()) | {"_xmlsignatures/sig1.xml": b"<a/>"}),
            {0: {1: "neg"}},
        )


def test_patcher_rejects_text_over_cell_limit():
    with pytest.raises(UnsupportedEditError, match="A2 would have 40,000 characters"):
        apply_edits(build_review_workbook(), {0: {0: "x" * 40_000}})


def test_patcher_shifts_ranges_with_their_rows():
    def add_ranges(workbook, sheet):
        sheet.data_validation("B2:B7", {"validate": "list", "source": ["pos", "neg"]})
        sheet.write_url("A6", "http://a.example", string=REVIEW_ROWS[4][0])
        workbook.define_name("Last", "=Data!$A$6:$B$7")

    workbook = load_with_openpyxl(
        apply_edits(build_review_workbook(add_ranges), deleted=[0, 1], added=[{0: "new"}])
    )
    assert str(workbook.active.data_validations.dataValidation[0].sqref) == "B2:B6"
    assert workbook.active["A4"].value == REVIEW_ROWS[4][0]
    assert workbook.active["A4"].hyperlink.target == "http://a.example"
    assert workbook.defined_names["Last"].value == "Data!$A$4:$B$5"


def test_patcher_erases_shared_string_of_deleted_row():
    all_xml = b"".join(
        read_parts(apply_edits(build_review_workbook(), {1: {0: "other"}}, deleted=[0])).values()
    )
    assert [text.encode() in all_xml for text, _ in REVIEW_ROWS[:3]] == [False, False, True]


def test_patcher_erases_shared_string_of_changed_cell():
    all_xml = b"".join(read_parts(apply_edits(build_review_workbook(), {1: {0: "redacted"}})).values())
    assert [text.encode() in all_xml for text, _ in REVIEW_ROWS[:3]] == [True, False, True]


def test_patcher_returns_original_bytes_without_edits():
    content = build_review_workbook()
    assert apply_edits(content) == content


@pytest.mark.parametrize("writer", ["polars", "pandas", "nbtui"])
def test_corpus_save_round_trips_workbooks_of_each_writer(tmp_path, writer):
    frame = pl.DataFrame(REVIEW_ROWS, ["text", "label"], orient="row")
    path = tmp_path / "book.xlsx"
    writers = {
        "polars": lambda: frame.write_excel(path),
        "pandas": lambda: pd.DataFrame(REVIEW_ROWS, columns=frame.columns).to_excel(path, engine="openpyxl"),
        "nbtui": lambda: path.write_bytes(serialize_frames(frame)),
    }
    writers[writer]()
    corpus = read_corpus(str(path))
    expected = build_edited_documents(corpus, labels={0: "neg"}, add=[("=new text", "mixed")])
    corpus.save(expected)
    assert get_text_label_pairs(read_corpus(str(path))) == get_text_label_pairs(expected)


@pytest.mark.parametrize(
    ("name", "header"), [("c.xlsx", []), ("c.xlsx", [["key", "subject"]]), ("c.csv", [["key", "subject"]])]
)
def test_saved_read_options_find_newly_added_label_column(name, header):
    rows = [[f"Q{number * 7:05}", f"a question about part {number} of it"] for number in range(700)]
    if name == "c.csv":
        Path(name).write_text("".join(f"{key},{text}\n" for key, text in header + rows))
    else:
        workbook = openpyxl.Workbook()
        for row in header + rows:
            workbook.active.append(row)
        workbook.save(name)
    corpus = read_corpus(name, require_labels=False)
    assert len(corpus.documents) == len(rows)
    corpus.save(build_edited_documents(corpus, labels={650: "late"}))
    reopened = read_corpus(name, corpus.read_options).documents
    assert reopened.texts.to_list() == [text for _, text in rows]
    assert np.flatnonzero(reopened.labels >= 0).tolist() == [650]
