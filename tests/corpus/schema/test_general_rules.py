"""The rules for every table: explicit options, header rows, one-hot columns and confirmed labels."""

import csv
import io
import json

import polars as pl
import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.append_columns import append_columns
from nbtui.corpus.editable import read_corpus, read_term_class_table
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from tests.corpus.helpers import (
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
    reread_pairs,
)
from tests.corpus.samples import build_parquet, build_workbook

ROWS = REVIEW_ROWS * 3


def build_csv(rows):
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def build_records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


BUILDERS_BY_SUFFIX = {
    "csv": build_csv,
    "xlsx": lambda rows: build_workbook(Data=rows),
    "parquet": lambda rows: build_parquet(pl.DataFrame(build_records(rows))),
    "json": lambda rows: json.dumps(build_records(rows)),
    "jsonl": lambda rows: "".join(json.dumps(record) + "\n" for record in build_records(rows)),
}


@pytest.fixture(params=BUILDERS_BY_SUFFIX)
def read_table_rows(request, read_as_corpus):
    """Return a function that reads a header and rows as a corpus, once for each table format."""

    def read_rows(rows, **options):
        return read_as_corpus(BUILDERS_BY_SUFFIX[request.param](rows), f"corpus.{request.param}", **options)

    return read_rows


def assert_edits_are_saved(corpus, **edits):
    """Save `edits` in place and as a new CSV file, and check that both read back."""
    edited = build_edited_documents(corpus, **edits)
    copy = corpus.save_as(edited, corpus.path.with_name("copy.tsv"))
    corpus.save(edited)
    assert reread_pairs(corpus) == reread_pairs(copy) == get_text_label_pairs(edited)


# Explicit options.


@pytest.mark.parametrize("separator", ["||", "::", " - ", "<SEP>", " | ", "\t\t"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"header": True, "text": ("text",), "label": "label"},
        {"text": ("2",), "label": "3"},
        {"label": "label"},
    ],
)
def test_long_separator_splits_every_column(read_as_corpus, separator, options):
    content = ("id,text,label\n" + format_template_rows("{n},{text},{label}", ROWS)).replace(",", separator)
    corpus = read_as_corpus(content, "corpus.txt", separator=separator, **options)
    assert get_text_label_pairs(corpus) == ROWS
    assert_edits_are_saved(corpus, labels={0: "neg"}, texts={1: f"one{separator}two\nthree", 2: "ends in |"})


def test_space_separator_splits_named_columns(read_pairs):
    content = "id phrase mood\n" + format_template_rows('{n} "{text}" {label}', ROWS)
    assert read_pairs(content, "corpus.txt", separator="space", text=("phrase",), label="mood") == ROWS


@pytest.mark.parametrize(
    "options", [{"label": "pos"}, {"text": ("What did you think of the film overall.",)}]
)
def test_column_name_implies_header(read_pairs, options):
    content = "What did you think of the film overall.,pos\n" + format_template_rows("{text},{label}", ROWS)
    assert read_pairs(content, **options) == ROWS


def test_column_name_finds_header_below_titles(read_pairs):
    rows = [["Export", "March"], ["Q7", "Q8"], *ROWS]
    assert (
        read_pairs(build_csv(rows), label="q8") == read_pairs(build_workbook(Data=rows), label="Q8") == ROWS
    )


@pytest.mark.parametrize("options", [{"text": ("1",), "label": "3"}, {"label": "3"}])
def test_equal_cell_counts_are_not_ragged(read_pairs, options):
    names = "Resumen,Clave,Tipo,Creada," + ",".join(
        f"Campo personalizado (Motivo del cambio {index})" for index in range(9)
    )
    content = f"{names}\n" + format_template_rows("{text},HD-{n},{label},01/jul/26 9:15 AM" + "," * 9, ROWS)
    assert read_pairs(content, **options) == ROWS


def test_column_numbers_rule_out_word_lists(read_pairs):
    rows = [("smith", "english"), ("dupont", "french"), ("jones", "english"), ("martin", "french")]
    assert read_pairs(format_template_rows("{text},{label},male", rows), text=("1",), label="2") == rows


def test_label_option_accepts_distinct_labels(read_pairs):
    rows = [("some words", f"name{index}") for index in range(40)]
    assert read_pairs(build_csv([["text", "who"], *rows]), label="who") == rows


# Header rows.

QUALTRICS_ROWS = [
    ["StartDate", "Finished", "Q1", "Q2"],
    ["Start Date", "Finished", "How was it?", "Tell us more, in your own words"],
    [json.dumps({"ImportId": name}) for name in ("startDate", "finished", "QID1", "QID2_TEXT")],
    *(["2026-03-01 10:00:00", "True", label, text] for text, label in ROWS),
]
SURVEY_MONKEY_ROWS = [
    ["Respondent ID", "Start Date", "How was it?", "Tell us more"],
    ["", "", "Response", "Open-Ended Response"],
    *([str(1100 + index), "2026-03-01 10:00:00", label, text] for index, (text, label) in enumerate(ROWS)),
]
TRANSLATED_SURVEY_ROWS = [
    SURVEY_MONKEY_ROWS[0],
    ["", "", "Antwort", "Offene Antwort"],
    *SURVEY_MONKEY_ROWS[2:],
]
ORANGE_ROWS = [["Message", "Topic"], ["string", "discrete"], ["meta", "class"], *ROWS]
ABBREVIATED_ORANGE_ROWS = [["Message", "Topic"], ["s", "neg pos"], ["meta", "class"], *ROWS]


@pytest.mark.parametrize(
    "rows",
    [
        QUALTRICS_ROWS,
        [row[2:] for row in QUALTRICS_ROWS],
        SURVEY_MONKEY_ROWS,
        TRANSLATED_SURVEY_ROWS,
        ORANGE_ROWS,
        ABBREVIATED_ORANGE_ROWS,
    ],
)
def test_extra_header_rows_are_skipped_and_saved(read_table_rows, rows):
    corpus = read_table_rows(rows)
    assert get_text_label_pairs(corpus) == ROWS
    assert any("continuing the header" in note for note in corpus.notes)
    assert_edits_are_saved(corpus, labels={0: "neg"}, add=[("one more film", "pos")])
    assert read_corpus(corpus.source).skipped_row_count == len(rows) - len(ROWS) - 1


def test_extra_header_rows_get_no_predictions(write_file, tmp_path):
    output = tmp_path / "output.csv"
    source = str(write_file(build_csv(QUALTRICS_ROWS)))
    append_columns(
        source, ReadOptions(), output, lambda texts: pl.DataFrame({"length": texts.str.len_chars()})
    )
    assert pl.read_csv(output)["length"].to_list()[:3] == [0, 0, len(ROWS[0][0])]


@pytest.mark.parametrize("row", [("wow", "surprise"), ("what you thought of it", "Was it any good?")])
def test_uncertain_header_row_requires_option(read_table_rows, row):
    rows = [["text", "label"], row, *ROWS]
    with pytest.raises(AmbiguousInputError, match=r"--header-rows 2.*--header"):
        read_table_rows(rows)
    assert get_text_label_pairs(read_table_rows(rows, header=True)) == [row, *ROWS]
    corpus = read_table_rows(rows, header_rows=2)
    assert get_text_label_pairs(corpus) == ROWS
    assert_edits_are_saved(corpus, labels={0: "neg"})


@pytest.mark.parametrize(
    "rows",
    [
        [("hard to say much about it", "mixed"), *ROWS],
        [("review", "pos"), *ROWS],
        [("review", "topic"), *ROWS * 5, ("a film about many things", "topic")],
        [("wow", "surprise"), *ROWS * 40, ("what a twist that was", "surprise")],
    ],
)
def test_first_document_of_rare_class_is_retained(read_table_rows, rows):
    assert get_text_label_pairs(read_table_rows([["text", "label"], *rows])) == rows


@pytest.mark.parametrize(
    ("header", "template"), [("text,pos", "{text},{label}"), ("Nr,Inhalt,pos", "{n},{text},{label}")]
)
def test_column_named_like_its_value_is_header(read_pairs, header, template):
    assert read_pairs(f"{header}\n" + format_template_rows(template, ROWS)) == ROWS


def test_uncertain_first_row_requires_header_option(read_as_corpus):
    rows = [
        (f"{text} and then some more", f"intent_{index % 9}") for index, (text, _) in enumerate(ROWS[:14])
    ]
    with pytest.raises(AmbiguousInputError, match="--header or --no-header"):
        read_as_corpus(build_csv([("Inhalt der Meldung", "Bereich"), *rows]))


def test_missing_values_do_not_hide_column_type(read_pairs):
    rows = [[text, label, index % 3 or "n/a"] for index, (text, label) in enumerate(ROWS)]
    assert read_pairs(build_csv([["Inhalt der Meldung", "Bereich", "Stufe"], *rows]), label="2") == ROWS


# One-hot columns.


def build_one_hot_rows(true_value=1, false_value=0):
    values = {"neg": [true_value, false_value], "pos": [false_value, true_value]}
    return [["text", "neg", "pos"], *([text, *values[label]] for text, label in ROWS)]


@pytest.mark.parametrize("literals", [(1, 0), (1.0, 0.0), (True, False)])
def test_one_hot_columns_are_one_label_column(read_table_rows, literals):
    corpus = read_table_rows(build_one_hot_rows(*literals))
    assert get_text_label_pairs(corpus) == ROWS
    assert corpus.read_options.label == "neg,pos"
    assert_edits_are_saved(corpus, labels={0: "neg", 1: None}, add=[("one more film", "pos")])
    assert read_corpus(corpus.source).source_rows.column_names == ["text", "neg", "pos"]


def test_new_class_adds_indicator_column(read_table_rows):
    corpus = read_table_rows(build_one_hot_rows())
    assert_edits_are_saved(corpus, labels={0: "mixed"})
    assert read_corpus(corpus.source).read_options.label == "neg,pos,mixed"


def test_one_hot_edit_changes_only_indicators(read_as_corpus):
    content = build_csv(build_one_hot_rows("TRUE", "FALSE"))
    corpus = read_as_corpus(content, require_labels=False)
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert corpus.path.read_text() == content.replace("FALSE,TRUE", "TRUE,FALSE", 1)


def test_one_hot_columns_are_found_beside_flag(read_pairs):
    names, *rows = build_one_hot_rows()
    assert read_pairs(build_csv([["verified", *names], *([1, *row] for row in rows)])) == ROWS


def test_label_option_selects_indicator_columns(read_as_corpus, read_pairs):
    names, *rows = build_one_hot_rows()
    content = build_csv([[*names, "verified"], *([*row, index % 3 % 2] for index, row in enumerate(rows))])
    with pytest.raises(AmbiguousInputError, match="--label"):
        read_as_corpus(content)
    assert read_pairs(content, label="neg,pos") == read_pairs(content, label="2,3") == ROWS
    assert read_as_corpus(content, label="pos").documents.classes == ("1", "0")


def test_indicators_beyond_sample_are_checked(read_as_corpus):
    names, *rows = build_one_hot_rows()
    content = build_csv([names, *(rows * 40)[:600]])
    assert read_as_corpus(content + "the last film,1,1\n").documents.classes[-1].labels == ("neg", "pos")
    with pytest.raises(AmbiguousInputError, match="'pos' has '2' at line 602"):
        read_as_corpus(content + "the last film,0,2\n")


# Count tables.


@pytest.mark.parametrize("classes", [("x", "y"), ("y", "n"), ("class_a", "class_b"), ("topic", "other")])
def test_term_class_table_accepts_classes_named_like_labels(write_file, classes):
    path = write_file(f"word,{','.join(classes)}\ngoal,5,0\nbank,0,4\nwin,2,1\n")
    assert read_term_class_table(str(path)).classes == classes


@pytest.mark.parametrize(
    "header", ["Doc No.,goal,bank,win,Prediction", "id,goal,bank,win,Outcome", ",goal,bank,win,y"]
)
def test_document_term_table_accepts_short_labels(read_pairs, header):
    content = f"{header}\nDoc 1,2,0,1,x\nDoc 2,1,0,0,x\nDoc 3,0,2,1,y\nDoc 4,0,1,0,y\n"
    assert read_pairs(content) == [
        ("goal goal win", "x"),
        ("goal", "x"),
        ("bank bank win", "y"),
        ("bank", "y"),
    ]


# Flattened annotation exports.

CONFIRMED_ROWS = [(text, label if index % 3 else None) for index, (text, label) in enumerate(REVIEW_ROWS)]


def build_argilla_rows():
    names = ["text", "label.responses", "label.responses.users", "label.responses.status", "label.suggestion"]
    statuses = ["discarded", "submitted", "submitted", "draft", "submitted", "submitted"]
    rows = [
        [text, [label], ["u1"], [status], "pos"]
        for (text, label), status in zip(REVIEW_ROWS, statuses, strict=True)
    ]
    return [names, *rows]


def build_argilla_1_rows():
    rows = [
        [
            text,
            [{"user_id": "u1", "value": label or "pos", "status": "submitted" if label else "discarded"}],
            "neg",
        ]
        for text, label in CONFIRMED_ROWS
    ]
    return [["text", "label", "label-suggestion"], *rows]


def build_prodigy_rows():
    rows = [[text, label or "pos", "accept" if label else "reject"] for text, label in CONFIRMED_ROWS]
    return [["text", "label", "answer"], *rows]


def build_label_studio_task_rows():
    def build_annotation(label):
        result = {
            "value": {"choices": [label or "pos"]},
            "from_name": "mood",
            "to_name": "text",
            "type": "choices",
        }
        return {"result": [result], "was_cancelled": label is None}

    return [
        ["annotations", "data.text"],
        *([[build_annotation(label)], text] for text, label in CONFIRMED_ROWS),
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "build_rows", [build_argilla_rows, build_argilla_1_rows, build_prodigy_rows, build_label_studio_task_rows]
)
def test_flat_export_has_only_confirmed_labels(read_as_corpus, build_rows, suffix):
    corpus = read_as_corpus(BUILDERS_BY_SUFFIX[suffix](build_rows()), f"export.{suffix}")
    assert get_text_label_pairs(corpus) == CONFIRMED_ROWS
    assert_edits_are_saved(corpus, labels={0: "neg", 1: "pos", 2: None}, add=[("one more film", "pos")])


@pytest.mark.parametrize("build_rows", [build_argilla_rows, build_prodigy_rows])
def test_csv_copy_of_json_export_retains_edits(read_as_corpus, build_rows):
    corpus = read_as_corpus(BUILDERS_BY_SUFFIX["jsonl"](build_rows()), "export.jsonl")
    assert_edits_are_saved(corpus, labels={0: "neg", 2: None})


def test_flat_export_parses_numpy_arrays(read_pairs):
    rows = [
        *build_argilla_rows(),
        ["it's so so", "['neg' \"pos\"]", "['u1'\n 'u2']", "['draft' 'submitted']", "neg"],
    ]
    assert read_pairs(build_csv(rows)) == [*CONFIRMED_ROWS, ("it's so so", "pos")]


def test_label_option_selects_suggestions(read_as_corpus):
    corpus = read_as_corpus(build_csv(build_argilla_rows()), label="label.suggestion")
    assert corpus.documents.classes == ("pos",)


def test_label_studio_csv_ignores_metadata_and_rejects_disagreement(read_as_corpus, read_pairs):
    content = "annotation_id,annotator,choice,id,lead_time,text\n" + "".join(
        f"{index},{index % 3},{label},{index},2.5,{text}\n" for index, (text, label) in enumerate(ROWS)
    )
    assert read_pairs(content) == ROWS
    with pytest.raises(InputError, match="annotators of task 0 disagree"):
        read_as_corpus(content + f"99,1,neg,0,2.5,{ROWS[0][0]}\n")
