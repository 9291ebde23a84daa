"""Reading a corpus in batches."""

import csv
import gzip
import io
import random
import tracemalloc

import polars as pl
import pytest

from nbtui.core.errors import OperationCanceledError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.reader import stream_documents
from nbtui.corpus.sources.byte_stream import DataFile
from tests.corpus.helpers import (
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
)

LONG_TEXT = "word " * 2000


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson", "write_parquet"])
def test_label_codes_are_stable_across_batches(tmp_path, writer):
    labels = ["B"] * 500 + ["a"] * 100 + ["b"] * 600
    getattr(pl.DataFrame({"text": LONG_TEXT, "label": labels}), writer)(path := tmp_path / "corpus")
    stream = stream_documents(str(path))
    batches = list(stream)
    assert len(batches) >= 3
    assert [label for batch in batches for label in batch.labels] == [0] * 500 + [1] * 100 + [0] * 600
    assert (batches[0].classes, stream.classes) == (("B",), ("b", "a"))
    assert (stream.path, stream.read_options.label, stream.skipped_row_count) == (path, "label", 0)


def test_gzip_file_is_streamed_in_bounded_memory(write_file):
    content = b"text,label\n" + f"{LONG_TEXT},pos\n".encode() * 6000
    path = write_file(gzip.compress(content, 1))
    tracemalloc.start()
    try:
        document_count = sum(map(len, stream_documents(str(path))))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert document_count == 6000
    assert peak_bytes < len(content) / 2


@pytest.mark.parametrize("seed", range(12))
def test_csv_rows_may_span_blocks(read_as_corpus, monkeypatch, seed):
    rng = random.Random(seed)
    fragments = ["word", " ", ",", '"', "\n", "\r\n", "好"]
    rows = [("w" + "".join(rng.choices(fragments, k=rng.randrange(9))), rng.choice("ab")) for _ in range(40)]
    csv.writer(content := io.StringIO()).writerows([("text", "label"), *rows])
    iter_line_blocks = DataFile.iter_line_blocks
    monkeypatch.setattr(
        DataFile, "iter_line_blocks", lambda file: iter_line_blocks(file, rng.randrange(3, 90))
    )
    corpus = read_as_corpus(content.getvalue() + 'a 5" disk,b\r\n' + content.getvalue().partition("\n")[2])
    assert get_text_label_pairs(corpus) == [*rows, ('a 5" disk', "b"), *rows]
    corpus.save(edited := build_edited_documents(corpus, labels=dict.fromkeys(range(0, 81, 3), "c")))
    assert get_text_label_pairs(read_corpus(corpus.source)) == get_text_label_pairs(edited)


def test_read_corpus_accepts_very_long_documents(read_as_corpus):
    rows = [((text + ",\n") * 20000, label) for text, label in REVIEW_ROWS]
    assert get_text_label_pairs(read_as_corpus(format_template_rows('"{text}",{label}', rows))) == rows


def test_progress_callback_can_cancel_read(write_file):
    def cancel_read(stage, fraction):
        if fraction:
            raise OperationCanceledError

    with pytest.raises(OperationCanceledError):
        read_corpus(str(write_file(format_template_rows("{text},{label}"))), progress=cancel_read)
