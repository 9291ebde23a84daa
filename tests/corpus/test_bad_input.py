"""Damaged and oversized files raise `InputError` with a clear message."""

import gzip
import os
import random
import subprocess
import sys

import pytest

from nbtui.core.errors import InputError
from nbtui.core.limits import MAX_CLASSES, MAX_COLUMNS, MAX_DOCUMENT_BYTES, MAX_JSON_DEPTH
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.preview import preview_corpus
from nbtui.corpus.table import AmbiguousInputError
from tests.corpus.helpers import DELETED_SENTINEL, build_edited_documents, get_text_label_pairs
from tests.corpus.samples import REVIEWS_BY_FORMAT, REVIEWS_BY_TEXT_LAYOUT, build_workbook, build_zip
from tests.platforms import needs_memory_limit

SYNTAX_FRAGMENTS = [
    *(bytes([byte]) for byte in b"\"',;\t\n\r \\{}[]:\0\xff%?"),
    b"__label__",
    b"\xef\xbb\xbf",
    b"1e999",
]


def corrupt_bytes(content, rng):
    for _ in range(rng.randrange(1, 5)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 5, len(content) * rng.randrange(2)])
        content = (
            content[:start]
            + rng.choice([b"", content[start // 2 : start], *SYNTAX_FRAGMENTS])
            + content[end:]
        )
    return content


@pytest.mark.parametrize("case_name", REVIEWS_BY_TEXT_LAYOUT | REVIEWS_BY_FORMAT)
def test_damaged_file_is_read_or_raises_input_error(write_file, case_name):
    rng = random.Random(case_name)
    content = (REVIEWS_BY_TEXT_LAYOUT | REVIEWS_BY_FORMAT)[case_name]
    for _ in range(int(os.environ.get("NBTUI_ROUNDS", 60)) // 4):
        damaged = corrupt_bytes(content if isinstance(content, bytes) else content.encode(), rng)
        path = str(write_file(damaged))
        try:
            corpus = read_corpus(path, require_labels=rng.random() < 0.7)
        except AmbiguousInputError as error:
            assert "--" in str(error), damaged
            preview_corpus(path)
        except InputError as error:
            assert str(error).endswith(".") and "\n" not in str(error), damaged
        else:
            assert all(text.strip() for text, _ in get_text_label_pairs(corpus)), damaged
            edited = build_edited_documents(
                corpus, labels={0: "new", 1: DELETED_SENTINEL}, texts={2: "new text"}
            )
            if corpus.find_save_error(edited) is None:
                corpus.save(edited)
                corpus.save(corpus.documents)
                assert corpus.path.read_bytes() == damaged


def build_gzip_bomb(prefix, filler, megabytes):
    return gzip.compress(prefix) + gzip.compress(filler * (2**20 // len(filler))) * megabytes


DEEP_JSON = "[" * 100_000 + "]" * 100_000
JSON_ROW = '{"text": "a", "label": "b"}\n'
OVERSIZED_CASES = {
    "long document": (lambda: f"text,label\n{'a' * (MAX_DOCUMENT_BYTES + 1)},x\n", "16 MiB"),
    "endless line": (lambda: build_gzip_bomb(b"text,label\n", b"a", 3000), "16 MiB"),
    "endless quote": (lambda: build_gzip_bomb(b'text,label\n"', b"a" * 99_999 + b"\n", 3000), "16 MiB"),
    "gzip bomb": (lambda: build_gzip_bomb(b"text,label\n", b"a" * 99 + b",b\n", 3000), "unpacks"),
    "gzip of blank lines": (lambda: build_gzip_bomb(b"text,label\n", b"\n", 3000), "unpacks"),
    "zip bomb": (lambda: build_zip({"a.csv": b"a,b\n" * 17_000_000}), "unpacks"),
    "classes": (
        lambda: "text,label\n" + "".join(f"a b,{n // 2}\n" for n in range(2 * MAX_CLASSES + 2)),
        "classes",
    ),
    "columns": (lambda: "text,label" + ",x" * MAX_COLUMNS + "\n", "columns"),
    "deep JSON": (lambda: DEEP_JSON, f"{MAX_JSON_DEPTH} levels"),
    "deep late line": (lambda: JSON_ROW * 9000 + f'{{"x": {DEEP_JSON}}}\n', "line 9001 is nested"),
    "far cell": (lambda: build_sparse_workbook(), "cells"),
}
READ_WITH_MEMORY_LIMIT_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
for path in sys.argv[1:]:
    try:
        print(len(read_corpus(path).documents))
    except InputError as error:
        print(error)
"""


def build_sparse_workbook():
    return build_workbook(Data=[["text", "label"], *[[]] * 1_000_000, [None] * 9000 + ["stray"]])


@needs_memory_limit
def test_oversized_files_are_rejected_within_memory_limit(write_file):
    paths = [
        write_file(build_content(), f"{number}.dat")
        for number, (build_content, _) in enumerate(OVERSIZED_CASES.values())
    ]
    environment = os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", READ_WITH_MEMORY_LIMIT_SCRIPT, *paths], capture_output=True, env=environment
    )
    assert result.returncode == 0, (result.stdout, result.stderr[-500:])
    for message, (case_name, (_, cause)) in zip(
        result.stdout.decode().splitlines(), OVERSIZED_CASES.items(), strict=True
    ):
        assert cause in message, case_name
