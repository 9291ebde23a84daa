"""Writing predictions into a copy of a workbook, the notes of other outputs, and sheet selection."""

from datetime import datetime
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font

from nbtui.corpus.append_columns import append_columns
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from nbtui.model.settings import Settings
from nbtui.workbench.edits import make_add_change, make_delete_change, make_relabel_change
from nbtui.workbench.predictions import get_prediction_indices, write_predictions
from nbtui.workbench.state import Workbench
from tests.corpus.formats.test_xlsx import build_zip, read_parts
from tests.corpus.helpers import REVIEW_ROWS, get_text_label_pairs
from tests.platforms import needs_unix_permissions

LAST_ROW_NUMBER = len(REVIEW_ROWS) + 3


def write_styled_workbook(customize=lambda sheet: None):
    """Write in.xlsx with the reviews, a row with no text, a row with no label, and a summary sheet."""
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "News"
    sheet.append(["id", "day", "text", "length", "label"])
    for row, (text, label) in enumerate([*REVIEW_ROWS, (None, None), ("warm and fine", None)], 2):
        sheet.append([f"{row:04}", datetime(2024, 1, row), text, f"=LEN(C{row})", label])
        sheet.cell(row, 2).number_format = "dd/mm/yyyy"
    sheet["E1"].font = sheet["G3"].font = Font(bold=True)
    sheet["C3"].comment = Comment("check", "me")
    sheet["C4"].hyperlink = "https://a.example"
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = f"A1:E{LAST_ROW_NUMBER}"
    sheet.column_dimensions["C"].width = 80
    summary = workbook.create_sheet("Summary")
    summary.append(["rows", "=COUNTA(News!A:A)"])
    summary.append(["total length", "=SUM(News!D:D)"])
    chart = BarChart()
    chart.add_data(Reference(summary, 2, 1, 2, 2))
    summary.add_chart(chart)
    customize(sheet)
    workbook.save("in.xlsx")


def compute_columns(texts):
    return pl.DataFrame(
        {"predicted": "=" + texts.replace("", None), "probability": texts.str.len_chars() / 8}
    )


def run_append_columns(output="out.xlsx", source="in.xlsx", **options):
    return "\n".join(append_columns(source, ReadOptions(**options), Path(output), compute_columns).notes)


def get_cell_properties(name, width):
    return [
        (
            cell.value,
            cell.data_type,
            cell.number_format,
            cell.font.b,
            bool(cell.comment),
            bool(cell.hyperlink),
        )
        for row in openpyxl.load_workbook(name)["News"].iter_rows(max_col=width)
        for cell in row
    ]


def open_workbench(require_labels=True):
    corpus = read_corpus("in.xlsx", require_labels=require_labels)
    workbench = Workbench(corpus.documents, Settings())
    workbench.corpus = corpus
    return workbench


def run_write_predictions(workbench, name="out.xlsx", **filters):
    return "\n".join(write_predictions(workbench, get_prediction_indices(workbench, **filters), Path(name)))


def test_append_columns_copies_workbook_and_adds_columns():
    write_styled_workbook()
    notes = run_append_columns()
    assert "Copied the whole workbook" in notes
    assert "stored result" not in notes
    original_parts = read_parts(Path("in.xlsx").read_bytes())
    output_parts = read_parts(Path("out.xlsx").read_bytes())
    assert list(output_parts) == list(original_parts)
    changed = {part for part in original_parts if original_parts[part] != output_parts[part]}
    assert changed == {"xl/workbook.xml", "xl/worksheets/sheet1.xml"}
    assert get_cell_properties("out.xlsx", 5) == get_cell_properties("in.xlsx", 5)
    sheet = openpyxl.load_workbook("out.xlsx")["News"]
    assert list(sheet.iter_rows(min_col=6, values_only=True)) == [
        ("predicted", "probability"),
        *[(f"={text}", len(text) / 8) for text, _ in REVIEW_ROWS],
        (None, 0),
        ("=warm and fine", 13 / 8),
    ]
    assert (sheet["F2"].data_type, sheet["G1"].font.b, sheet["G3"].font.b) == ("s", True, True)
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", f"A1:G{LAST_ROW_NUMBER}")
    assert sheet.column_dimensions["C"].width == 80


def test_append_columns_adds_no_header_to_headerless_sheet():
    pl.DataFrame(REVIEW_ROWS, orient="row").write_excel("in.xlsx", include_header=False, position="B3")
    assert "the new columns are 'predicted', 'probability'" in run_append_columns(header=False)
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet["D"]] == [None, None, *(f"={text}" for text, _ in REVIEW_ROWS)]


@pytest.mark.parametrize(
    ("customize", "message"),
    [
        (lambda sheet: sheet.merge_cells("G4:H4"), "cell G4 is merged"),
        (lambda sheet: sheet.cell(5, 7, "=1+1"), "cell G5 holds a formula"),
    ],
)
def test_append_columns_falls_back_to_new_workbook_for_protected_cells(customize, message):
    write_styled_workbook(customize)
    assert f"has the table alone, because {message}" in run_append_columns()
    workbook = openpyxl.load_workbook("out.xlsx")
    assert (workbook.sheetnames, workbook.active.max_row) == (["Sheet1"], LAST_ROW_NUMBER)
    assert workbook.active["F2"].value == f"={REVIEW_ROWS[0][0]}"


def test_append_columns_does_not_copy_macro_workbook_as_xlsx():
    write_styled_workbook()
    members = read_parts(Path("in.xlsx").read_bytes())
    members["[Content_Types].xml"] = members["[Content_Types].xml"].replace(
        b"openxmlformats-officedocument.spreadsheetml.sheet.main", b"ms-excel.sheet.macroEnabled.main"
    )
    Path("in.xlsm").write_bytes(build_zip(members))
    assert "only a workbook that is itself .xlsx" in run_append_columns(source="in.xlsm")
    assert openpyxl.load_workbook("out.xlsx").sheetnames == ["Sheet1"]


def test_export_note_counts_formulas_without_cached_result():
    write_styled_workbook()
    note = f"Left {LAST_ROW_NUMBER - 1} cells empty"
    assert note in run_append_columns("out.csv")
    workbench = open_workbench()
    assert note in run_write_predictions(workbench, "app.csv")
    assert note in workbench.corpus.save_as(workbench.documents, Path("saved.csv")).notes[0]


@pytest.mark.parametrize("cell_xml", [b'"><f>A1</f><v>0</v>', b'" t="str"><f>A1</f><v></v>'])
def test_export_note_excludes_zero_or_empty_cached_result(cell_xml):
    write_styled_workbook()
    members = read_parts(Path("in.xlsx").read_bytes())
    part_name = "xl/worksheets/sheet1.xml"
    head, tail = members[part_name].split(b'<c r="D2')
    members[part_name] = head + b'<c r="D2' + cell_xml + tail[tail.index(b"</c>") :]
    Path("in.xlsx").write_bytes(build_zip(members))
    assert f"Left {LAST_ROW_NUMBER - 2} cells empty" in run_append_columns("out.csv")


@pytest.mark.parametrize("only_unlabeled", [False, True])
def test_write_predictions_copies_workbook_with_edits(only_unlabeled):
    write_styled_workbook()
    workbench = open_workbench()
    workbench.apply_change(make_relabel_change(workbench.documents, 0, "neg"))
    workbench.apply_change(make_add_change(workbench.documents, "wise", "pos"))
    workbench.apply_change(make_add_change(workbench.documents, "dull hours", ""))
    run_write_predictions(workbench, only_unlabeled=only_unlabeled)
    workbook = openpyxl.load_workbook("out.xlsx")
    assert workbook.sheetnames == ["News", "Summary"]
    rows = list(workbook["News"].iter_rows(min_row=2, values_only=True))
    assert rows[0][2:5] == (REVIEW_ROWS[0][0], "=LEN(C2)", "neg")
    labels = ["neg", *(label for _, label in REVIEW_ROWS[1:])]
    expected_predictions = [*labels, None, "pos", "pos", "neg"]
    if only_unlabeled:
        expected_predictions = [*[None] * len(labels), None, "pos", None, "neg"]
    assert [row[5] for row in rows] == expected_predictions
    assert [isinstance(row[6], float) for row in rows] == [
        prediction is not None for prediction in expected_predictions
    ]


def test_write_predictions_aligns_rows_after_deletion_and_new_label_column():
    pl.DataFrame({"id": range(6), "text": [text for text, _ in REVIEW_ROWS]}).write_excel("in.xlsx")
    workbench = open_workbench(require_labels=False)
    for index, (_, label) in enumerate(REVIEW_ROWS):
        workbench.apply_change(make_relabel_change(workbench.documents, index, label))
    workbench.apply_change(make_delete_change([1]))
    assert "Copied" in run_write_predictions(workbench)
    rows = [row[1:4] for row in openpyxl.load_workbook("out.xlsx").active.values]
    retained_rows = [REVIEW_ROWS[0], *REVIEW_ROWS[2:]]
    assert rows == [("text", "label", "predicted"), *((text, label, label) for text, label in retained_rows)]
    assert REVIEW_ROWS[1][0].encode() not in b"".join(read_parts(Path("out.xlsx").read_bytes()).values())


def test_write_predictions_explains_fallback_after_deletion():
    write_styled_workbook()
    workbench = open_workbench()
    workbench.apply_change(make_delete_change([0]))
    assert "out.xlsx has the table alone, because the workbook holds" in run_write_predictions(workbench)
    assert openpyxl.load_workbook("out.xlsx").active["C2"].value == REVIEW_ROWS[1][0]


@needs_unix_permissions
def test_workbook_copy_inherits_private_permissions():
    write_styled_workbook()
    Path("in.xlsx").chmod(0o600)
    run_append_columns()
    run_write_predictions(open_workbench(), "app.xlsx")
    assert [Path(name).stat().st_mode & 0o077 for name in ("out.xlsx", "app.xlsx")] == [0, 0]


def write_sheets(**sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save("in.xlsx")


@pytest.mark.parametrize(
    "other_rows",
    [
        [("rows", 3000), ("cost", 12.5)],
        [("figure", "value"), *((f"Total of week {week}", week) for week in range(10))],
        [("x", "y"), *((index, index % 2) for index in range(100))],
        [("These reviews were collected in March, by our own staff.",), ("Ask before sharing them.",)],
    ],
)
def test_sheet_selection_skips_non_corpus_sheet(other_rows):
    write_sheets(Summary=other_rows, Data=[("text", "label"), *REVIEW_ROWS])
    corpus = read_corpus("in.xlsx")
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    assert corpus.notes[0].startswith("Took the sheet 'Data', and found no corpus in 'Summary'.")


def test_sheet_selection_prefers_text_column_to_summary():
    texts = [f"review number {number}" for number in range(30)]
    write_sheets(Summary=[("rows", 30), ("cost", 2)], Data=[(text,) for text in ["text", *texts]])
    assert read_corpus("in.xlsx", require_labels=False).documents.texts.to_list() == texts


@pytest.mark.parametrize(
    "other_rows",
    [
        REVIEW_ROWS[:2],
        [("good", 1), ("bad", 0), ("fine", 1)],
        [(index, f"name{index}") for index in range(30)],
    ],
)
def test_sheet_selection_rejects_two_candidates_as_ambiguous(other_rows):
    write_sheets(Data=[("text", "label"), *REVIEW_ROWS * 50], Other=other_rows)
    with pytest.raises(AmbiguousInputError, match="more than one sheet that could be the corpus"):
        read_corpus("in.xlsx")
    with pytest.raises(AmbiguousInputError, match=r"'Third'\. Choose a sheet"):
        read_corpus("in.xlsx", ReadOptions(member="Third"))
