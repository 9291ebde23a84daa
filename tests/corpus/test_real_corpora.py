"""Reading and saving public corpora. These tests need `NBTUI_DATA`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.reader import stream_documents
from nbtui.corpus.table import AmbiguousInputError, ReadOptions


@pytest.mark.parametrize(
    ("name", "encoding", "document_count", "class_count", "max_class_size", "skipped_row_count"),
    [
        ("uci/imdb_labelled.txt", None, 1000, 2, 500, 0),
        ("uci/amazon_cells_labelled.txt", None, 1000, 2, 500, 0),
        ("rt-polarity.all", "latin-1", 10662, 2, 5331, 0),
        ("custrev.all", None, 3771, 2, 2405, 4),
        ("TREC.train.all", "latin-1", 5452, 6, 1250, 0),
        ("emotion_train.txt", None, 16000, 6, 5362, 0),
        ("waimai_10k.csv", None, 11987, 2, 7987, 0),
        ("ReutersCorn-test.arff", None, 604, 2, 580, 0),
    ],
)
def test_public_corpus_has_expected_counts(
    data_dir, name, encoding, document_count, class_count, max_class_size, skipped_row_count
):
    corpus = read_corpus(str(data_dir / name), ReadOptions(encoding=encoding))
    class_sizes = np.bincount(corpus.documents.labels)
    assert (class_sizes.sum(), len(class_sizes), class_sizes.max(), corpus.skipped_row_count) == (
        document_count,
        class_count,
        max_class_size,
        skipped_row_count,
    )
    if encoding:
        with pytest.raises(AmbiguousInputError, match="--encoding"):
            read_corpus(str(data_dir / name))


def test_readme_is_rejected_as_prose(data_dir):
    with pytest.raises(InputError, match="prose"):
        read_corpus(str(data_dir / "uci/readme.txt"))


def test_imdb_stream_matches_polars(imdb_csv):
    batches = list(stream_documents(str(imdb_csv)))
    assert len(batches) > 5
    assert pl.concat(batch.texts for batch in batches).equals(pl.read_csv(imdb_csv)["text"])


def test_saving_nine_labels_changes_nine_lines(imdb_csv, write_file):
    original_content = imdb_csv.read_bytes()
    corpus = read_corpus(str(write_file(original_content)))
    labels = corpus.documents.labels.copy()
    labels[::3000] = 1 - labels[::3000]
    corpus.save(replace(corpus.documents, labels=labels))
    rows = zip(original_content.split(b"\n"), corpus.path.read_bytes().split(b"\n"), strict=True)
    assert [line for line, (old, new) in enumerate(rows) if old != new] == list(range(1, 25001, 3000))
