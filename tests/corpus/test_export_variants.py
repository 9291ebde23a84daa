"""Exports as other programs and people write them: each differs from a plain file in one way."""

import io
import json
import zipfile
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nbtui.core.errors import InputError
from nbtui.core.label_options import read_word_list
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.parquet import reader as parquet_reader
from nbtui.corpus.table import ReadOptions
from tests.corpus.helpers import (
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
    reread_pairs,
)
from tests.corpus.samples import build_workbook

ROWS = REVIEW_ROWS * 3


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("header_rows", ["d\tstring\nclass\t\n", "discrete\ts\n\tinclude=True\n"])
def test_rows_of_types_and_flags_are_skipped(read_pairs, header_rows):
    content = "Category\tText\n" + header_rows + format_template_rows("{label}\t{text}")
    assert read_pairs(content, "corpus.tab") == REVIEW_ROWS


def test_extra_header_row_marks_label_column(read_pairs):
    header = "Shared\tAuthor\tContent\ndiscrete\tdiscrete\tstring\n\tclass\tmeta\n"
    body = "".join(f"{index % 3 == 0}\t{label}\t{text}\n" for index, (text, label) in enumerate(ROWS))
    assert read_pairs(header + body, "corpus.tab") == ROWS


def test_header_rows_may_outnumber_responses(read_pairs):
    content = (
        'Q1,Q2\nHow was it?,Why?\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\ngood,warm staff\n'
    )
    assert read_pairs(content, text=("Q2",), label="Q1") == [("warm staff", "good")]


def format_one_hot_csv(last_row):
    rows = (
        f"{text},{index % 3 == 0:d},{index % 3 == 1:d},{index % 3 == 2:d}\n"
        for index, (text, _) in enumerate(ROWS)
    )
    return "text,red,green,blue\n" + "".join(rows) + last_row


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "2"])
def test_stray_indicator_cell_is_reported(read_pairs, cell):
    with pytest.raises(InputError, match=r"'red' has .* at line 20"):
        read_pairs(format_one_hot_csv(f"one more film,{cell},0,0\n"))


def test_total_row_below_indicators_is_skipped(read_pairs):
    labels = [label for _, label in read_pairs(format_one_hot_csv("Total,6,6,6\n"))]
    assert labels == ["red", "green", "blue"] * 6


def test_unknown_status_does_not_confirm_rejected_labels(read_pairs):
    answers = ["Accept ", "reject", "unsure", "accept", "accept", "REJECT"]
    records = [
        {"text": text, "label": label, "answer": answer}
        for (text, label), answer in zip(REVIEW_ROWS, answers, strict=True)
    ]
    labels = [label for _, label in read_pairs(format_json_lines(records), "corpus.jsonl")]
    assert labels == ["pos", None, None, "neg", "pos", None]


def test_categories_may_be_numeric_strings(read_pairs):
    records = [
        {"text": text, "cats": {name: str(float(name == label)) for name in ("pos", "neg")}}
        for text, label in ROWS
    ]
    assert read_pairs(format_json_lines(records), "corpus.jsonl") == ROWS


def build_invalid_utf8_file(suffix, invalid_column, row_count, is_dictionary=False):
    """Return a file whose `invalid_column` is not UTF-8 in its last row."""
    texts, labels = zip(*(REVIEW_ROWS * row_count)[:row_count], strict=True)
    columns = {"text": texts, "label": labels, "source": ["web"] * row_count}
    values = [value.encode() for value in columns[invalid_column][:-1]] + [b"caf\xe9"]
    array = pa.array(values, pa.binary()).view(pa.string())
    table = pa.table(columns | {invalid_column: array.dictionary_encode() if is_dictionary else array})
    output = io.BytesIO()
    if suffix == "parquet":
        pq.write_table(table, output, row_group_size=100, write_statistics=False)
    else:
        with pa.ipc.new_file(output, table.schema) as writer:
            writer.write_table(table)
    return output.getvalue()


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(("row_count", "is_dictionary"), [(6, False), (6, True), (900, False)])
def test_invalid_utf8_in_unused_column_is_read(read_pairs, monkeypatch, suffix, row_count, is_dictionary):
    monkeypatch.setattr(parquet_reader, "_SLICE_BYTES", 5000)
    content = build_invalid_utf8_file(suffix, "source", row_count, is_dictionary)
    assert read_pairs(content, f"corpus.{suffix}") == REVIEW_ROWS * (row_count // 6)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_invalid_utf8_in_text_column_is_rejected(read_pairs, suffix):
    with pytest.raises(InputError, match="'text' is not valid UTF-8"):
        read_pairs(build_invalid_utf8_file(suffix, "text", 6), f"corpus.{suffix}")


def test_shared_strings_are_found_by_relationship(read_as_corpus):
    source = zipfile.ZipFile(io.BytesIO(build_workbook(Sheet=[("text", "label"), *REVIEW_ROWS])))
    assert "xl/sharedStrings.xml" in source.namelist()
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name in source.namelist():
            content = source.read(name).replace(b"sharedStrings.xml", b"strings1.xml")
            archive.writestr(name.replace("sharedStrings", "strings1"), content)
    corpus = read_as_corpus(output.getvalue(), "corpus.xlsx")
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert reread_pairs(corpus) == [(REVIEW_ROWS[0][0], "neg"), *REVIEW_ROWS[1:]]


@pytest.mark.parametrize("content", ['"the","of"\n";)"\n', "the;of;;\n;)\n"])
def test_word_list_may_come_from_spreadsheet(write_file, content):
    assert read_word_list(write_file(content)) == ["the", "of", ";)"]


@pytest.mark.parametrize("label", ["y", "feedback"])
def test_short_first_document_with_name_like_label_is_kept(read_pairs, label):
    rows = [("great app", label), *ROWS]
    assert read_pairs("text,label\n" + format_template_rows("{text},{label}", rows), header=True) == rows


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_renamed_class_keeps_its_indicator_column(read_as_corpus, suffix):
    table = [
        ("text", "pos", "neg"),
        *((text, int(label == "pos"), int(label == "neg")) for text, label in ROWS),
    ]
    csv_content = "".join(",".join(map(str, row)) + "\n" for row in table)
    corpus = read_as_corpus(
        csv_content if suffix == "csv" else build_workbook(Sheet=table), f"corpus.{suffix}"
    )
    corpus.save(replace(corpus.documents, classes=("good", "neg")))
    assert reread_pairs(corpus) == [(text, label.replace("pos", "good")) for text, label in ROWS]
    assert read_corpus(corpus.source).source_rows.column_names == ["text", "good", "neg"]


def test_stored_options_keep_first_row_that_resembles_header(write_file):
    rows = [("thanks", "topic"), *ROWS]
    path = write_file("text,label\n" + format_template_rows("{text},{label}", rows))
    options = ReadOptions.from_resolved_dict({"text": ["text"], "label": "label", "header": True})
    assert get_text_label_pairs(read_corpus(str(path), options)) == rows
