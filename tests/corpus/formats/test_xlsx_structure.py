"""Workbooks with unusual part names, calculated columns and unbounded ranges."""

from pathlib import Path

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.xlsx.ranges import offset_formula_rows
from tests.corpus.formats.test_xlsx import (
    apply_edits,
    build_review_workbook,
    build_zip,
    load_with_openpyxl,
    read_parts,
)
from tests.corpus.helpers import REVIEW_ROWS, build_edited_documents, get_text_label_pairs


def rename_parts(content, old_name, new_name):
    return build_zip(
        {
            name.replace(old_name, new_name): xml.replace(old_name.encode(), new_name.encode())
            for name, xml in read_parts(content).items()
        }
    )


@pytest.mark.parametrize(
    ("old_name", "new_name"),
    [
        ("workbook.xml", "workbook2.xml"),
        ("xl/", "book/"),
        ("xl/", ""),
        ("worksheets/", "tabs/"),
        ("styles.xml", "formats.xml"),
    ],
)
def test_parts_are_found_by_relationship(old_name, new_name):
    path = Path("book.xlsx")
    content = rename_parts(build_review_workbook(), old_name, new_name)
    path.write_bytes(content)
    corpus = read_corpus(str(path))
    assert get_text_label_pairs(corpus) == list(REVIEW_ROWS)
    edited = build_edited_documents(corpus, labels={0: "mixed"})
    corpus.save(edited)
    assert get_text_label_pairs(read_corpus(str(path))) == get_text_label_pairs(edited)
    assert list(read_parts(path.read_bytes())) == list(read_parts(content))


def test_office_package_without_worksheets_is_rejected():
    parts = read_parts(rename_parts(build_review_workbook(), "xl/workbook.xml", "word/document.xml"))
    Path("letter.docx").write_bytes(build_zip({name: parts[name] for name in parts if "xl/" not in name}))
    with pytest.raises(InputError, match="Office document without worksheets"):
        read_corpus("letter.docx")


@pytest.mark.parametrize(
    ("formula", "expected_formulas"),
    [
        ("LEN([@text])", ["=LEN([[#This Row],text])"] * 2),
        ("LEN(A2)+LEN($A$2)", ["=LEN(A8)+LEN($A$2)", "=LEN(A9)+LEN($A$2)"]),
    ],
)
def test_added_rows_fill_calculated_column(formula, expected_formulas):
    def add_table(workbook, sheet):
        number_format = workbook.add_format({"num_format": "0.0"})
        calculated_column = {"header": "length", "formula": formula, "format": number_format}
        sheet.add_table("A1:C7", {"columns": [{"header": "text"}, {"header": "label"}, calculated_column]})

    added_rows = [{0: "one"}, {0: "two", 2: ""}, {0: "three", 2: "99"}]
    workbook = load_with_openpyxl(apply_edits(build_review_workbook(add_table), added=added_rows))
    sheet = workbook["Data"]
    assert [cell.value for cell in sheet["C"][7:]] == [*expected_formulas, 99]
    assert sheet["C8"].number_format == "0.0"
    assert sheet.tables["Table1"].ref == "A1:C10"
    assert workbook.calculation.fullCalcOnLoad


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("SUM($B$2:B2)+$C2+C$2", "SUM($B$2:B5)+$C5+C$2"),
        ('LOG10(A2)&"A2 ""B2"""', 'LOG10(A5)&"A2 ""B2"""'),
        ("'Q1 A2'!A2+Sheet1!A2", "'Q1 A2'!A5+Sheet1!A5"),
        ("Table1[[#This Row],[Q1]]+Table1[A2']B2]+tax_A2", "Table1[[#This Row],[Q1]]+Table1[A2']B2]+tax_A2"),
        ("SUM(2:3,$1:2,A:A)*1E5+1.5E2", "SUM(5:6,$1:5,A:A)*1E5+1.5E2"),
    ],
)
def test_offset_formula_rows_changes_only_relative_references(formula, expected):
    assert offset_formula_rows(formula, 3) == expected


@pytest.mark.parametrize(
    ("reference", "expected_reference", "expected_name"),
    [("A:B", "A1:C1048576", "$A$1:$C$1048576"), ("1:1048576", "A1:XFD1048576", "$A:$XFD")],
)
def test_unbounded_autofilter_does_not_block_saving(reference, expected_reference, expected_name):
    content = build_review_workbook(lambda workbook, sheet: sheet.autofilter("A1:B7"))
    name = b"$A:$B" if reference == "A:B" else b"$A:$XFD"
    parts = {
        part_name: xml.replace(b'Filter ref="A1:B7"', f'Filter ref="{reference}"'.encode()).replace(
            b"$A$1:$B$7", name
        )
        for part_name, xml in read_parts(content).items()
    }
    patched = apply_edits(build_zip(parts), deleted=[0], added=[{0: "new", 2: "x"}], new_columns=["note"])
    sheet = load_with_openpyxl(patched)["Data"]
    assert sheet.auto_filter.ref == expected_reference
    assert [cell.value for cell in sheet[7]] == ["new", None, "x"]
    assert f"Data!{expected_name}<".encode() in read_parts(patched)["xl/workbook.xml"]
