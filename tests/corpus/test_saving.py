"""Saving a corpus in place and to a new file."""

import errno
import json
import os
import random
import subprocess
import sys
import time

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import Corpus, read_corpus
from tests.corpus.helpers import (
    DELETED_SENTINEL,
    REVIEW_ROWS,
    build_documents_from_rows,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
)
from tests.platforms import needs_unix_permissions

IRREGULAR_CSV = '\ufeffMy title\r\nid;"text";label;x\r\n'
IRREGULAR_CSV += '1;"two\nlines";POS;"a"\r\n\r\n2;;neg;b\r\n3;so; so;"neg";c\r\n4;end;pos;d'


def test_save_changes_only_edited_cells(read_as_corpus):
    corpus = read_as_corpus(IRREGULAR_CSV)
    corpus.save(build_edited_documents(corpus, labels={1: "pos"}, texts={2: "the; end"}))
    assert corpus.path.read_bytes().decode() == IRREGULAR_CSV.replace('"neg"', '"pos"').replace(
        "end", '"the; end"'
    )


def test_save_deletes_adds_and_restores_rows(read_as_corpus):
    corpus = read_as_corpus(IRREGULAR_CSV)
    corpus.save(
        build_edited_documents(
            corpus,
            labels={0: DELETED_SENTINEL},
            add=[("new", "meh"), ("never", DELETED_SENTINEL), ("bare", None)],
        )
    )
    expected = IRREGULAR_CSV.replace('1;"two\nlines";POS;"a"\r\n', "") + "\r\n;new;meh;\r\n;bare;;\r\n"
    assert corpus.path.read_bytes().decode() == expected
    corpus.save(corpus.documents)
    assert corpus.path.read_bytes().decode() == IRREGULAR_CSV


def test_save_renames_class(read_as_corpus):
    corpus = read_as_corpus(format_template_rows("{label} {text}"))
    documents = corpus.documents
    corpus.save(type(documents)(documents.texts, documents.labels, ("good", "neg", "unused")))
    assert corpus.path.read_text() == format_template_rows("{label} {text}").replace("pos", "good")


def test_save_preserves_json_lines_bytes_and_types(read_as_corpus):
    content = '{"n":1.50,"meta":{"label":0},"text":"caf\\u00e9","label":0}\n{"text":"b"}\n'
    corpus = read_as_corpus(content)
    corpus.save(build_edited_documents(corpus, labels={0: "1", 1: "meh"}, add=[("é", "0")]))
    assert corpus.path.read_text().splitlines() == [
        '{"n":1.50,"meta":{"label":0},"text":"caf\\u00e9","label":1}',
        '{"text":"b","label":"meh"}',
        '{"text":"\\u00e9","label":0}',
    ]


@pytest.mark.parametrize(
    ("codec", "encoding"),
    [("cp1252", "cp1252"), ("utf-16-be", "utf-16"), ("utf-16-le", "utf-16"), ("utf-8", "utf-8-sig")],
)
def test_save_preserves_encoding(read_as_corpus, codec, encoding):
    content = "\ufeff" * codec.startswith("utf") + format_template_rows("{text} é\t{label}")
    corpus = read_as_corpus(content.encode(codec), encoding=encoding)
    corpus.save(build_edited_documents(corpus, labels={0: "süß"}))
    assert corpus.path.read_bytes() == content.replace("pos", "süß", 1).encode(codec)


@pytest.mark.parametrize(
    ("content", "options", "change", "reason"),
    [
        (format_template_rows("{label} {text}"), {}, {"texts": {1: "a\nb"}}, "Line 2 .*line break"),
        (format_template_rows("{label} {text}"), {}, {"labels": {0: "two words"}}, "label"),
        (format_template_rows("{label} {text}"), {}, {"labels": {0: None}}, "label"),
        (
            format_template_rows("__label__{label} {text}"),
            {},
            {"add": [("a __label__b", "pos")]},
            "A new row",
        ),
        (format_template_rows('5" {text}\t{label}'), {}, {"texts": {0: "a\tb"}}, "no quoting"),
        (
            format_template_rows("{text},{label}"),
            {"encoding": "latin-1"},
            {"texts": {0: "好"}},
            "has no '好'",
        ),
        (format_template_rows("{text}"), {"require_labels": False}, {"labels": {0: "pos"}}, "column 'label'"),
    ],
)
def test_save_rejects_edit_that_format_cannot_hold(read_as_corpus, content, options, change, reason):
    corpus = read_as_corpus(content, **options)
    assert corpus.find_save_error(build_edited_documents(corpus, labels={0: DELETED_SENTINEL})) is None
    assert corpus.find_save_error(build_edited_documents(corpus, **change))
    with pytest.raises(InputError, match=reason):
        corpus.save(build_edited_documents(corpus, **change))
    assert corpus.path.read_text() == content


def test_has_changed_on_disk_detects_external_write(read_as_corpus):
    corpus = read_as_corpus(format_template_rows("{text},{label}"))
    assert not corpus.has_changed_on_disk()
    corpus.path.write_text("something else")
    assert corpus.has_changed_on_disk()
    corpus.save(edited := build_edited_documents(corpus, labels={0: "neg"}))
    assert not corpus.has_changed_on_disk()
    assert get_text_label_pairs(read_corpus(corpus.source)) == get_text_label_pairs(edited)


@needs_unix_permissions
def test_save_preserves_symlink_and_permissions(write_file, tmp_path):
    target = write_file(format_template_rows("{text},{label}"))
    target.chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(target)
    corpus = read_corpus(str(link))
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert target.read_text().count("neg") == 4


def test_save_on_full_disk_keeps_old_file(read_as_corpus, monkeypatch, tmp_path):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    corpus = read_as_corpus(IRREGULAR_CSV)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert [path.read_bytes().decode() for path in tmp_path.iterdir()] == [IRREGULAR_CSV]


TEXT_FRAGMENTS = [
    *"ab ,;\t|\"'\\\n\r=-#{}é好😀\x85\u2028\ufeff\x1b",
    "\r\n",
    '""',
    "null",
    " - ",
    "word",
    "__label__",
]
LABELS = ["pos", "neg", "so so", "a,b", 'q"', "=1", "好", "0", "NA", None]
WRITABLE_FILES = {
    "CSV": "text,label\n" + format_template_rows("{text},{label}"),
    "CSV with more columns": "id,label,text,x\r\n"
    + format_template_rows('{n},{label},"{text}",y', end="\r\n"),
    "CSV with no header": format_template_rows("{text},{label}"),
    "spaced CSV": "label, text\n" + format_template_rows("{label}, {text}"),
    "typed CSV": format_template_rows("{text}," + "x," * 2 + "{label}") + "a,b,pos\n" * 3,
    "old Mac CSV": "text;label\r" + format_template_rows("{text};{label}", end="\r"),
    "apostrophe CSV": format_template_rows("'{text}','{label}'"),
    "TSV": format_template_rows("{text}\t{label}"),
    "literal TSV": format_template_rows('{label}\t"{text}'),
    "label space text": format_template_rows("{label} {text}"),
    "text dash label": format_template_rows("{text} - {label}"),
    "fastText": format_template_rows("__label__{label} {text}"),
    "JSON Lines": "".join(json.dumps({"label": label, "text": text}) + "\n" for text, label in REVIEW_ROWS),
}


def generate_row(rng):
    fragments = [*rng.choices(TEXT_FRAGMENTS, k=rng.randrange(6)), "w"]
    return "".join(rng.sample(fragments, len(fragments))), rng.choice(LABELS)


@pytest.mark.parametrize("format_name", WRITABLE_FILES)
def test_random_edits_saved_in_place_round_trip(read_as_corpus, format_name):
    rng = random.Random(format_name)
    corpus = read_as_corpus(WRITABLE_FILES[format_name])
    saved_count = 0
    for _ in range(int(os.environ.get("NBTUI_ROUNDS", 60))):
        text, label = generate_row(rng)
        edited = build_edited_documents(
            corpus,
            labels={rng.randrange(6): rng.choice([label, DELETED_SENTINEL])},
            texts={rng.randrange(6): text},
            add=[generate_row(rng) for _ in range(rng.randrange(2))],
        )
        if corpus.find_save_error(edited) is None:
            corpus.save(edited)
            saved_count += 1
            assert get_text_label_pairs(
                read_corpus(corpus.source, corpus.read_options)
            ) == get_text_label_pairs(edited), corpus.path.read_bytes()
    assert saved_count >= 10


@pytest.mark.parametrize(
    "name", ["new.csv", "new.tsv", "new.jsonl", "new.json", "new.parquet", "new.xlsx", "new.csv.gz", "new"]
)
def test_random_rows_saved_as_new_file_round_trip(tmp_path, name):
    rng = random.Random(name)
    for _ in range(int(os.environ.get("NBTUI_ROUNDS", 60)) // 3):
        rows = [generate_row(rng) for _ in range(rng.randrange(30))] + [("some words", "pos")]
        corpus = Corpus().save_as(build_documents_from_rows(rows), tmp_path / name)
        assert get_text_label_pairs(read_corpus(corpus.source, corpus.read_options)) == rows
        assert get_text_label_pairs(read_corpus(corpus.source)) == rows


def test_deletion_can_be_undone_after_save_as(tmp_path):
    corpus = Corpus().save_as(
        build_documents_from_rows([("=kept", "a"), ("gone", DELETED_SENTINEL), ("last", "b")]),
        tmp_path / "new.csv",
    )
    assert corpus.path.read_text() == "text,label\n=kept,a\nlast,b\n"
    corpus.save(build_documents_from_rows([("=kept", "a"), ("gone", "b"), ("last", "b")]))
    assert corpus.path.read_text() == "text,label\n=kept,a\ngone,b\nlast,b\n"
    assert not corpus.has_changed_on_disk()


def test_save_as_rejects_unwritable_extension(tmp_path):
    with pytest.raises(InputError, match=r"use \.csv"):
        Corpus().save_as(build_documents_from_rows(REVIEW_ROWS), tmp_path / "new.ods")


SAVE_LOOP_SCRIPT = """
import sys
from dataclasses import replace
from nbtui.corpus.editable import read_corpus
corpus = read_corpus(sys.argv[1])
labels = corpus.documents.labels.copy()
labels[[0, -1]] = 1, 0
edited = replace(corpus.documents, labels=labels)
corpus.save(edited)
print(flush=True)
while True:
    corpus.save(corpus.documents)
    corpus.save(edited)
"""


def test_killed_save_leaves_complete_file(write_file):
    rows = [(text * 20, label) for text, label in REVIEW_ROWS] * 500
    relabeled_rows = [(rows[0][0], "neg"), *rows[1:-1], (rows[-1][0], "pos")]
    versions = [
        format_template_rows("{text},{label}", version).encode() for version in (rows, relabeled_rows)
    ]
    rng = random.Random(0)
    for _ in range(int(os.environ.get("NBTUI_KILLS", 8))):
        path = write_file(versions[0])
        with subprocess.Popen(
            [sys.executable, "-c", SAVE_LOOP_SCRIPT, path], stdout=subprocess.PIPE
        ) as process:
            ready_line = process.stdout.readline()
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        assert ready_line
        assert path.read_bytes() in versions
