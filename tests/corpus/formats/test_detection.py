"""Detection of the formats other than plain text, in files, directories and standard input."""

import io
import json
import sys

import polars as pl
import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.preview import preview_corpus
from nbtui.corpus.sources.resolver import list_example_names
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs, reread_pairs
from tests.corpus.samples import (
    ARFF_HEADER,
    CLASS_DIRECTORY_FILES,
    REVIEW_CSV,
    REVIEW_OBJECTS,
    REVIEWS_BY_FORMAT,
    build_parquet,
    build_workbook,
    build_zip,
)


@pytest.mark.parametrize("format_name", REVIEWS_BY_FORMAT)
def test_format_is_detected_by_content(read_as_corpus, format_name):
    corpus = read_as_corpus(REVIEWS_BY_FORMAT[format_name], "corpus.txt")
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    assert reread_pairs(corpus) == REVIEW_ROWS


@pytest.mark.parametrize("format_name", REVIEWS_BY_FORMAT)
def test_every_format_is_read_from_stdin(monkeypatch, format_name):
    content = (
        REVIEWS_BY_FORMAT[format_name]
        if isinstance(REVIEWS_BY_FORMAT[format_name], bytes)
        else REVIEWS_BY_FORMAT[format_name].encode()
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    corpus = read_corpus("-")
    assert (get_text_label_pairs(corpus), corpus.path) == (REVIEW_ROWS, None)


@pytest.mark.parametrize("format_name", ["JSON array", "Parquet", "xlsx", "gzip", "zip"])
def test_truncated_file_raises(read_as_corpus, format_name):
    with pytest.raises(InputError, match=r"Cannot read|not valid JSON"):
        read_as_corpus(REVIEWS_BY_FORMAT[format_name][:-30])


def test_numeric_labels_are_formatted_as_integers(read_pairs):
    rows = [["one thing", 1.0], ["another thing", 0], ["a third thing", None]]
    expected = [("one thing", "1"), ("another thing", "0"), ("a third thing", None)]
    frame = pl.DataFrame(rows, schema={"text": pl.String, "label": pl.Float64}, orient="row")
    for content in (
        build_parquet(frame),
        frame.write_json(),
        frame.write_ndjson(),
        build_workbook(S=[frame.columns, *rows]),
    ):
        assert read_pairs(content) == expected


def test_json_lines_error_names_line(read_as_corpus):
    with pytest.raises(InputError, match="Line 3 is not valid JSON"):
        read_as_corpus('{"text": "a", "label": "x"}\n\n{"text": "b", label}\n')


def test_json_lone_surrogate_is_replaced(read_pairs):
    assert read_pairs('{"text": "cut \\ud83d", "label": "x"}\n') == [("cut \ufffd", "x")]


def test_arff_parses_escapes_and_missing_labels(read_as_corpus, read_pairs):
    assert read_pairs(ARFF_HEADER + "'it\\'s\\na, b',pos\n\"?\",?\n") == [
        ("it's\na, b", "pos"),
        ("?", None),
    ]
    with pytest.raises(InputError, match="Line 6 is sparse"):
        read_as_corpus(ARFF_HEADER + "{0 1}\n")


@pytest.mark.parametrize(
    ("content", "members"),
    [
        (build_zip({"test.csv": "text\nhello\n", "train.csv": REVIEW_CSV}), ["test.csv", "train.csv"]),
        (build_workbook(Old=REVIEW_ROWS[:2], New=REVIEW_ROWS), ["Old", "New"]),
        (json.dumps({"test": REVIEW_OBJECTS[:2], "train": REVIEW_OBJECTS}), ["test", "train"]),
    ],
    ids=["zip", "workbook", "JSON"],
)
def test_ambiguous_member_error_lists_members(read_as_corpus, content, members):
    with pytest.raises(AmbiguousInputError, match=f"--member: '{members[0]}', '{members[1]}'"):
        read_as_corpus(content)
    with pytest.raises(AmbiguousInputError, match=r"no (member|sheet) 'other'"):
        read_as_corpus(content, member="other")
    corpus = read_as_corpus(content, member=members[1])
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    preview = preview_corpus(corpus.source)
    assert preview.members == members
    assert preview.rows
    assert "--member" in preview.error_message


def test_class_directories_give_labels(write_file, read_pairs, tmp_path):
    extra_files = {"unsup/0.txt": "no label", "urls_pos.txt": "http://x", "pos/.DS_Store": "x"}
    files = {
        f"acl/{split}/{name}": text
        for split in ("train", "test")
        for name, text in (CLASS_DIRECTORY_FILES | extra_files).items()
    }
    for name, text in files.items():
        write_file(text, name)
    expected = {*REVIEW_ROWS, ("no label", None)}
    corpus = read_corpus(str(tmp_path / "acl/train"))
    assert set(get_text_label_pairs(corpus)) == expected
    assert "urls_pos.txt" in corpus.notes[0]
    with pytest.raises(AmbiguousInputError, match="--member: 'test', 'train'"):
        read_corpus(str(tmp_path / "acl"))
    assert (
        set(get_text_label_pairs(read_corpus(str(tmp_path / "acl"), ReadOptions(member="test")))) == expected
    )
    assert set(read_pairs(build_zip(files), member="acl/train")) == expected


def test_class_directories_accept_any_file_name(write_file, tmp_path):
    for name in ("legal/license.txt", "legal/2.txt", "help/readme.txt", "help/4"):
        write_file(name, name)
    assert len(read_corpus(str(tmp_path)).documents) == 4


def test_single_class_directory_is_read(write_file, tmp_path):
    write_file("one", "pos/1.txt")
    write_file("two", "pos/2.txt")
    assert get_text_label_pairs(read_corpus(str(tmp_path))) == [("one", "pos"), ("two", "pos")]


@pytest.mark.parametrize("name", ["films.{}", "{}.txt"])
def test_class_files_give_labels(write_file, tmp_path, name):
    for label in ("pos", "neg"):
        path = write_file(
            format_template_rows("{text}", [row for row in REVIEW_ROWS if row[1] == label]),
            name.format(label),
        )
    assert sorted(get_text_label_pairs(read_corpus(str(tmp_path)))) == sorted(REVIEW_ROWS)
    if path.suffix == ".neg":
        assert sorted(get_text_label_pairs(read_corpus(str(path)))) == sorted(REVIEW_ROWS)


def test_flat_directory_has_no_labels(write_file, tmp_path):
    write_file("one\ntext", "1.txt")
    write_file("another", "2.txt")
    assert get_text_label_pairs(read_corpus(str(tmp_path), require_labels=False)) == [
        ("one\ntext", None),
        ("another", None),
    ]
    with pytest.raises(InputError, match="no labels"):
        read_corpus(str(tmp_path))


def test_every_example_is_readable():
    assert "movie-review" in list_example_names()
    for name in list_example_names():
        corpus = read_corpus(f"example:{name}", require_labels=False)
        assert len(corpus.documents.classes) > 1 or name in ("support", "forecast")
        assert corpus.path is None
        assert "example" in corpus.find_save_error(corpus.documents)
    with pytest.raises(InputError, match="example:movie-review"):
        read_corpus("example:../README")


def test_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_corpus(str(tmp_path / "absent.csv"))
