"""Saving a corpus, in any format, changes no cell that the user did not edit."""

import csv
import gzip
import io
import json
import os
import random
import stat
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter

from nbtui.core.errors import InputError
from nbtui.core.labels import DELETED
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions
from nbtui.workbench.edits import (
    get_document_label,
    make_add_change,
    make_bulk_add_change,
    make_delete_change,
    make_edit_change,
    make_relabel_change,
)
from tests.corpus.helpers import build_edited_documents, get_text_label_pairs, reread_pairs
from tests.platforms import needs_unix_permissions

SUFFIXES = [".csv", ".tsv", ".csv.gz", ".jsonl", ".jsonl.gz", ".json", ".parquet", ".xlsx"]
TEXT_FRAGMENTS = [*"ab ,;\t\"'\n=-é好😀", "word", "null", "007"]


def generate_text(rng):
    return "w" + "".join(rng.choices(TEXT_FRAGMENTS, k=rng.randrange(6))) + "z"


def generate_row(rng, row_index):
    return {
        "id": row_index,
        "text": generate_text(rng) if rng.random() < 0.9 else None,
        "code": rng.choice(["007", "=1+1", "1e3", None, generate_text(rng)]),
        "label": rng.choice(["pos", "neg", "POS", None]),
        "amount": rng.choice([1.5e-12, 0.123456789012345, -3.25, None]),
    }


def write_rows(path, rows):
    """Write `rows` in the format of `path`, without using nbtui."""
    suffix = path.suffixes[0]
    buffer = io.BytesIO()
    if suffix in (".csv", ".tsv"):
        writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter=",\t"[suffix == ".tsv"])
        writer.writeheader()
        writer.writerows(rows)
        buffer.write(text.getvalue().encode())
    elif suffix == ".parquet":
        pl.DataFrame(rows).write_parquet(buffer)
    elif suffix == ".xlsx":
        with xlsxwriter.Workbook(buffer, {"strings_to_formulas": False}) as workbook:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate([list(rows[0]), *(list(row.values()) for row in rows)]):
                sheet.write_row(row_index, 0, row)
    else:
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        buffer.write((lines if suffix == ".jsonl" else json.dumps(rows, indent=1)).encode())
    path.write_bytes(gzip.compress(buffer.getvalue()) if path.suffix == ".gz" else buffer.getvalue())


def read_rows(path):
    """Return the rows of `path` as dictionaries, without using nbtui."""
    suffix = path.suffixes[0]
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix == ".gz" else content
    if suffix in (".csv", ".tsv"):
        return list(
            csv.DictReader(io.StringIO(content.decode(), newline=""), delimiter=",\t"[suffix == ".tsv"])
        )
    if suffix == ".parquet":
        return pl.read_parquet(content).to_dicts()
    if suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    return json.loads(content) if suffix == ".json" else list(map(json.loads, content.splitlines()))


def drop_empty_cells(rows, has_types):
    """Return `rows` without empty cells. Unless `has_types`, the values become strings, as in CSV."""
    return [
        {name: value if has_types else str(value) for name, value in row.items() if value not in (None, "")}
        for row in rows
    ]


@pytest.fixture(scope="module")
def added_documents(tmp_path_factory):
    """One document from another file, which has a new column and one whose name differs in case."""
    path = tmp_path_factory.mktemp("added") / "more.csv"
    path.write_text("site,text,ID\nweb,from another file,900\n")
    return read_corpus(str(path), require_labels=False).documents


def apply_random_edits(rng, corpus, rows, added_documents):
    """Return the documents of `corpus` after one edit of each kind, and the rows that saving must write."""
    rows = [dict(row) for row in rows]
    document_rows = [row for row in rows if row["text"]]
    relabeled_index, rewritten_index, deleted_index = rng.sample(range(len(corpus.documents)), 3)
    new_text = generate_text(rng)
    change_factories = [
        lambda documents: make_relabel_change(documents, relabeled_index, "new one"),
        lambda documents: make_edit_change(
            documents, rewritten_index, new_text, get_document_label(documents, rewritten_index)
        ),
        lambda documents: make_delete_change([deleted_index]),
        lambda documents: make_bulk_add_change(documents, added_documents),
        lambda documents: make_add_change(documents, "typed in", "new one"),
    ]
    documents = corpus.documents
    for make_change in change_factories:
        documents = make_change(documents).apply_to_documents(documents)

    document_rows[relabeled_index]["label"] = "new one"
    document_rows[rewritten_index]["text"] = new_text
    rows.remove(document_rows[deleted_index])
    added_rows = [
        {"id": 900, "text": "from another file", "site": "web"},
        {"text": "typed in", "label": "new one"},
    ]
    return documents, rows + added_rows


@pytest.mark.parametrize("target", ["in place", "over itself", *SUFFIXES])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_changes_only_edited_cells(suffix, target, added_documents):
    rng = random.Random(suffix + target)
    source = Path(f"corpus{suffix}")
    path = Path(f"copy{target}") if target in SUFFIXES else source
    has_types = not any(name.suffixes[0] in (".csv", ".tsv") for name in (source, path))
    for _ in range(int(os.environ.get("NBTUI_ROUNDS", 60)) // 20):
        rows = [generate_row(rng, row_index) for row_index in range(rng.randrange(10, 25))]
        write_rows(source, rows)
        corpus = read_corpus(str(source), ReadOptions(("text",), "label"))
        edited, expected = apply_random_edits(rng, corpus, rows, added_documents)
        if target == "in place":
            corpus.save(edited)
        else:
            corpus = corpus.save_as(edited, path)
        assert drop_empty_cells(read_rows(path), has_types) == drop_empty_cells(expected, has_types)
        assert read_corpus(corpus.source, corpus.read_options).documents.checksum == edited.checksum
        corpus.save(corpus.documents)  # This is the state after every edit is undone.
        assert drop_empty_cells(read_rows(path), has_types) == drop_empty_cells(rows, has_types)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_adds_label_column_to_unlabeled_table(suffix):
    rows = [{"id": "T1", "text": "refund my order, please"}, {"id": "T2", "text": "it crashes"}]
    write_rows(path := Path(f"texts{suffix}"), rows)
    corpus = read_corpus(str(path), require_labels=False)
    corpus.save(edited := build_edited_documents(corpus, labels={1: "bug"}))
    assert drop_empty_cells(read_rows(path), True) == [rows[0], rows[1] | {"label": "bug"}]
    assert reread_pairs(corpus) == get_text_label_pairs(edited)


def test_save_quotes_ragged_text_when_adding_column(read_as_corpus):
    corpus = read_as_corpus("text\nwell, well, well\nplain\n", require_labels=False)
    corpus.save(build_edited_documents(corpus, labels={1: "dull"}))
    assert corpus.path.read_text() == 'text,label\n"well, well, well",\nplain,dull\n'


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("Title\nnew body", "Title,new body"),
        ("New\nold\nbody", 'New,"old\nbody"'),
        ("Title", "Title,"),
        ("all new", ",all new"),
    ],
)
def test_save_splits_joined_text_into_columns(read_as_corpus, text, row):
    corpus = read_as_corpus('title,body,label\nTitle,"old\nbody",pos\n', text=("title", "body"))
    corpus.save(build_edited_documents(corpus, texts={0: text}))
    assert list(csv.reader(io.StringIO(corpus.path.read_text())))[1] == next(csv.reader([row + ",pos"]))
    assert reread_pairs(corpus) == [(text, "pos")]


def test_copy_of_directory_retains_file_names(write_file):
    write_file("fine", "films/pos/1.txt")
    write_file("dull", "films/neg/2.txt")
    corpus = read_corpus("films")
    corpus.save_as(corpus.documents, Path("copy.csv"))
    assert Path("copy.csv").read_text() == "label,text,file\nneg,dull,neg/2.txt\npos,fine,pos/1.txt\n"


def test_save_refuses_unsupported_edit_in_place(read_as_corpus):
    corpus = read_as_corpus("pos fine film\nneg dull film\npos good fun\nneg bad day\n", "corpus.txt")
    edited = build_edited_documents(corpus, texts={0: "two\nlines"})
    with pytest.raises(InputError, match="line break"):
        corpus.save_as(edited, corpus.path)
    copy = corpus.save_as(edited, Path("copy.txt"))
    assert "line break" in copy.notes[0]
    assert get_text_label_pairs(read_corpus(copy.source)) == get_text_label_pairs(edited)


def test_deleted_added_rows_add_no_column(read_as_corpus):
    corpus = read_as_corpus("text,label\na b,x\n")
    added_corpus = read_as_corpus("site,text\nweb,c d\n", "more.csv", require_labels=False)
    edited = make_bulk_add_change(corpus.documents, added_corpus.documents).apply_to_documents(
        corpus.documents
    )
    corpus.save(undone := make_delete_change([1]).apply_to_documents(edited))
    assert np.array_equal(undone.labels, [0, DELETED])
    assert corpus.path.read_text() == "text,label\na b,x\n"


@needs_unix_permissions
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_copy_retains_private_permissions(read_as_corpus, suffix):
    corpus = read_as_corpus("text,label\na b,x\n")
    corpus.path.chmod(0o600)
    copy = corpus.save_as(corpus.documents, Path(f"copy{suffix}"))
    assert stat.S_IMODE(copy.path.stat().st_mode) == 0o600
