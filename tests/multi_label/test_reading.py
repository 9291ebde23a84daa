"""Detect multi-label files in every notation, and save edits in the same notation."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.core.label_sets import LabelSet, is_multi_label
from nbtui.core.labels import UNLABELED, merge_class_lists
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.preview import find_paste_candidates, is_labeled_paste, preview_corpus
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from nbtui.services.corpus_loading import reload_corpus

NAMES = ["billing", "bug", "login"]
# The empty list means that no label applies, and None that the row is not labelled.
LABELS = [
    ["billing", "bug"],
    ["bug"],
    ["bug", "login"],
    [],
    None,
    ["billing"],
    ["login"],
    ["billing", "login"],
]
TEXTS = [
    f"the customer wrote {word} about it"
    for word in ["one", "two", "three", "four", "five", "six", "seven", "eight"]
]
ROWS = list(zip(TEXTS, LABELS, strict=True))
EDITED_LABELS = [["bug"], ["billing", "urgent"], [], ["login"], ["bug", "login"], None, *LABELS[6:]]
ADDED_ROWS = [("a new tagged text", ["urgent"]), ("a new open text", None), ("a new other text", [])]


def format_csv(header, rows):
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows([header, *rows])
    return output.getvalue()


def make_csv(format_cell, header=("text", "tags")):
    return lambda rows: format_csv(
        header, [(text, "" if labels is None else format_cell(labels)) for text, labels in rows]
    )


def make_separated(separator, empty_cell="(none)"):
    return make_csv(lambda labels: separator.join(labels) or empty_cell)


def make_json_lines(make_record):
    return lambda rows: "".join(json.dumps(make_record(*row)) + "\n" for row in rows)


def list_names(rows):
    return sorted({label for _, labels in rows for label in labels or ()})


def make_indicators(rows):
    names = list_names(rows)
    cells = [
        [text, *("" if labels is None else int(name in labels) for name in names)] for text, labels in rows
    ]
    return format_csv(["text", *names], cells)


def make_fasttext(rows):
    def format_tags(labels):
        return "" if labels is None else "".join(f"__label__{label} " for label in labels or ["(none)"])

    return "".join(f"{format_tags(labels)}{text}\n" for text, labels in rows)


def make_spacy(text, labels):
    return {"text": text, "cats": {} if labels is None else {name: float(name in labels) for name in NAMES}}


def make_task(text, labels):
    result = {"value": {"choices": labels}, "from_name": "topic", "to_name": "text", "type": "choices"}
    annotations = [] if labels is None else [{"result": [result] if labels else [], "was_cancelled": False}]
    return {"annotations": annotations, "data": {"text": text}}


def make_min_records(rows):
    return [
        {"text": text, "id": index}
        | ({} if labels is None else {"topic": labels[0] if len(labels) == 1 else {"choices": labels}})
        | {"annotator": 1, "annotation_id": index}
        for index, (text, labels) in enumerate(rows)
    ]


def make_min_csv(rows):
    names = ["annotation_id", "annotator", "id", "text", "topic"]
    values = [[record.get(name) for name in names] for record in make_min_records(rows)]
    return format_csv(
        names, [[json.dumps(cell) if isinstance(cell, dict) else cell for cell in row] for row in values]
    )


def make_argilla(text, labels):
    responses = {} if labels is None else {"topic": [{"value": labels, "user_id": "u"}]}
    return {"fields": {"text": text}, "responses": responses, "suggestions": {}, "status": "completed"}


def make_parquet(rows):
    output = io.BytesIO()
    pq.write_table(pa.table({"text": [text for text, _ in rows], "tags": [tags for _, tags in rows]}), output)
    return output.getvalue()


def make_class_label_parquet(rows):
    codes = [None if labels is None else list(map(NAMES.index, labels)) for _, labels in rows]
    features = {"labels": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    output = io.BytesIO()
    pq.write_table(pa.table({"text": TEXTS, "labels": codes}, metadata=metadata), output)
    return output.getvalue()


def make_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(make_separated(", ")(rows))):
        workbook.active.append([cell or None for cell in row])
    output = io.BytesIO()
    workbook.save(output)
    return output.getvalue()


# A save of these equals what the writer gives for the edited rows.
EXACT_WRITERS = {
    "semicolon.csv": make_separated("; "),
    "bar.csv": make_separated("|", "|"),
    "comma.csv": make_separated(",", "[]"),
    "doccano.csv": make_separated("#"),
    "json.csv": make_csv(json.dumps),
    "python.csv": make_csv(repr),
    "numpy.csv": make_csv(lambda labels: str(np.array(labels))),
    "indicators.csv": make_indicators,
    "fasttext.txt": make_fasttext,
    "lists.jsonl": make_json_lines(lambda text, labels: {"text": text, "label": labels}),
    "strings.jsonl": make_json_lines(
        lambda text, labels: {"text": text, "tags": None if labels is None else "|".join(labels) or "(none)"}
    ),
    "lists.json": lambda rows: json.dumps([{"text": text, "intents": labels} for text, labels in rows]),
}
WRITERS = EXACT_WRITERS | {
    "spacy.jsonl": make_json_lines(make_spacy),
    "doccano.jsonl": make_json_lines(
        lambda text, labels: {"text": text, "label": labels or [], "is_confirmed": labels is not None}
    ),
    "prodigy.jsonl": make_json_lines(
        lambda text, labels: {
            "text": text,
            "accept": labels or [],
            "answer": "ignore" if labels is None else "accept",
        }
    ),
    "argilla.jsonl": make_json_lines(make_argilla),
    "label_studio.json": lambda rows: json.dumps([make_task(*row) for row in rows]),
    "label_studio_min.json": lambda rows: json.dumps(make_min_records(rows)),
    "label_studio.csv": make_min_csv,
    "spacy.csv": lambda rows: format_csv(
        ["text", "cats"], [(text, json.dumps(make_spacy(text, labels)["cats"])) for text, labels in rows]
    ),
    "lists.parquet": make_parquet,
    "class_labels.parquet": make_class_label_parquet,
    "tags.xlsx": make_workbook,
}


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def list_rows(documents):
    labels = [None if code < 0 else list(documents.classes[code].labels) for code in documents.labels]
    return list(zip(documents.texts, labels, strict=True))


def edit_documents(documents):
    edited = documents.with_appended_rows(pl.Series([text for text, _ in ADDED_ROWS]), {})
    label_lists = EDITED_LABELS + [labels for _, labels in ADDED_ROWS]
    classes, codes = merge_class_lists(edited.classes, [LabelSet(labels or ()) for labels in label_lists])
    codes = np.where([labels is None for labels in label_lists], UNLABELED, codes).astype(np.int32)
    return replace(edited, labels=codes, classes=classes)


def read_cells(tmp_path, cells, **options):
    rows = [(f"a text with the number {index}", cell) for index, cell in enumerate(cells * 4)]
    return read_corpus(
        write_file(tmp_path / "c.csv", format_csv(["text", "label"], rows)), ReadOptions(**options)
    )


@pytest.mark.parametrize("name", WRITERS)
def test_notation_is_detected_and_saved(tmp_path, name):
    path = tmp_path / name
    corpus = read_corpus(write_file(path, WRITERS[name](ROWS)))
    assert list_rows(corpus.documents) == ROWS
    assert "multi-label" in corpus.source_description
    edited = edit_documents(corpus.documents)
    corpus.save(edited)
    assert list_rows(read_corpus(str(path), corpus.read_options).documents) == list_rows(edited)
    assert list_rows(read_corpus(str(path)).documents) == list_rows(edited)
    if name in EXACT_WRITERS:
        # An edited CSV cell keeps its quotes.
        assert path.read_text().replace('"', "") == WRITERS[name](list_rows(edited)).replace('"', "")


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("name", WRITERS)
def test_copy_in_another_format_reads_back(tmp_path, name, suffix):
    corpus = read_corpus(write_file(tmp_path / name, WRITERS[name](ROWS)))
    edited = edit_documents(corpus.documents)
    copy = corpus.save_as(edited, tmp_path / f"copy{suffix}")
    assert list_rows(read_corpus(copy.source, copy.read_options).documents) == list_rows(edited)


def test_class_label_lists_stay_codes(tmp_path):
    path = tmp_path / "c.parquet"
    corpus = read_corpus(write_file(path, make_class_label_parquet(ROWS)))
    corpus.save(edit_documents(corpus.documents))
    assert pq.read_table(path)["labels"].to_pylist()[:6] == [[1], [0, 3], [], [2], [1, 2], None]


def test_integer_lists_stay_integers(tmp_path):
    path = tmp_path / "c.jsonl"
    write = make_json_lines(lambda text, labels: {"text": text, "labels": labels})
    corpus = read_corpus(write_file(path, write(zip(TEXTS, [[0, 2], [1], [1, 2]], strict=False))))
    corpus.save(replace(corpus.documents, labels=np.array([2, 0, 2], np.int32)))
    assert path.read_text() == write(zip(TEXTS, [[1, 2], [0, 2], [1, 2]], strict=False))


def test_fasttext_text_edit_keeps_every_label(tmp_path):
    path = tmp_path / "c.txt"
    corpus = read_corpus(write_file(path, "__label__b __label__a one\ntwo __label__a __label__c\n"))
    corpus.save(replace(corpus.documents, texts=pl.Series(["first", "second"])))
    assert path.read_text() == "__label__b __label__a first\nsecond __label__a __label__c\n"


@pytest.mark.parametrize(
    "cells",
    [
        ["Arts, Culture", "Food, Drink", "Sport"],
        ["Yes, often", "Yes, rarely", "No, often", "No, rarely", "Unsure"],
        ["sports|tennis", "sports|other", "news|world", "news|other", "news|local", "other"],
        ["Payday loan", "Payday loan, title loan, or personal loan", "Mortgage"],
        ["1,5", "2,5", "4,5", "5"],
        ["c#", "f#", "java"],
    ],
)
def test_class_names_with_separators_stay_classes(tmp_path, cells):
    assert read_cells(tmp_path, cells).documents.classes == tuple(cells)


def test_ambiguous_cells_name_both_options(tmp_path):
    cells = ["red", "blue", "red, blue"]
    with pytest.raises(AmbiguousInputError, match=r"add --multi-label\. .* --no-multi-label"):
        read_cells(tmp_path, cells)
    assert read_cells(tmp_path, cells, multi_label=False).documents.classes == tuple(cells)
    assert read_cells(tmp_path, cells, multi_label=True).documents.classes[2].labels == ("blue", "red")
    with pytest.raises(AmbiguousInputError, match=r"--label-separator '\+'"):
        read_cells(tmp_path, ["red", "blue", "red+blue"])


def test_reloading_a_single_label_corpus_skips_detection(tmp_path):
    source = write_file(tmp_path / "c.csv", make_separated(";")(ROWS))
    assert not is_multi_label(
        reload_corpus(source, ReadOptions(label="tags"), lambda *_: None).documents.classes
    )


def test_vectors_are_not_label_sets(tmp_path):
    for options in ({}, {"multi_label": True}):
        with pytest.raises(InputError, match="vectors of 0 and 1"):
            read_cells(tmp_path, ["[0, 1, 1]", "[1, 0, 0]"], **options)


def test_two_indicator_columns_need_an_option(tmp_path):
    rows = [(text, index % 2, int(index < 4)) for index, text in enumerate(TEXTS)]
    source = write_file(tmp_path / "c.csv", format_csv(["text", "bug", "late, again"], rows))
    with pytest.raises(AmbiguousInputError, match="--multi-label"):
        read_corpus(source)
    expected = [["late, again"], ["bug", "late, again"]] * 2 + [[], ["bug"]] * 2
    for options in ({"multi_label": True}, {"label": ["bug", "late, again"]}, {"label": ["2", "3"]}):
        assert list(nbtui.read(source, **options).labels) == expected


def test_rarely_repeated_sets_outrank_an_unnamed_category(tmp_path):
    tags = [f"{first};{second}" for first in "abcdefg" for second in "abcdefg" if first < second]
    rows = [
        (f"a text with the number {index}", ["low", "high"][index % 2], cell)
        for index, cell in enumerate(tags)
    ]
    corpus = read_corpus(write_file(tmp_path / "c.csv", format_csv(["text", "priority", "tags"], rows)))
    assert corpus.read_options.label == "tags"


def test_preview_shows_the_label_set_of_each_row(tmp_path):
    preview = preview_corpus(write_file(tmp_path / "c.csv", make_indicators(ROWS)))
    assert [row[0] for row in preview.rows] == TEXTS
    assert preview.label_sets[:5] == ["billing; bug", "bug", "bug; login", "(none)", ""]
    assert preview.source_description.endswith("multi-label")


@pytest.mark.parametrize("name", ["semicolon.csv", "indicators.csv", "fasttext.txt"])
def test_paste_has_label_sets(name):
    text = WRITERS[name](ROWS)
    assert is_labeled_paste(text)
    assert list_rows(find_paste_candidates(text)[0].documents) == ROWS
