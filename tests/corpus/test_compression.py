"""Reading and writing gzip, bzip2, xz and zstd."""

import bz2
import gzip
import lzma
from compression import zstd

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.predictions_guard import _has_json_predictions
from nbtui.corpus.sources import byte_stream
from tests.corpus.helpers import (
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
)

JSON_LINES = format_template_rows('{{"text": "{text}", "label": "{label}"}}').encode()

pytestmark = pytest.mark.parametrize(
    ("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma), (".zst", zstd)]
)


@pytest.mark.parametrize("has_suffix", [True, False])
def test_save_keeps_compression(read_as_corpus, suffix, module, has_suffix):
    concatenated_streams = module.compress(JSON_LINES[:70]) + module.compress(JSON_LINES[70:])
    corpus = read_as_corpus(concatenated_streams, "a.jsonl" + suffix * has_suffix)
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    assert corpus.copy_suffix == f".jsonl{suffix}"
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert module.decompress(corpus.path.read_bytes()) == JSON_LINES.replace(b"pos", b"neg", 1)


@pytest.mark.parametrize("format_suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_copy_is_compressed_by_extension(read_as_corpus, tmp_path, suffix, module, format_suffix):
    corpus = read_as_corpus(JSON_LINES, "a.jsonl")
    path = tmp_path / f"copy{format_suffix}{suffix}"
    corpus.save_as(build_edited_documents(corpus), path)
    assert module.decompress(path.read_bytes())
    assert get_text_label_pairs(read_corpus(str(path))) == REVIEW_ROWS


def test_compressed_shards_are_concatenated(write_file, tmp_path, suffix, module):
    for index in range(2):
        write_file(module.compress(JSON_LINES), f"train-0000{index}-of-00002.jsonl{suffix}")
    assert get_text_label_pairs(read_corpus(str(tmp_path))) == REVIEW_ROWS * 2


def test_compressed_json_predictions_are_recognized(write_file, suffix, module):
    assert _has_json_predictions(
        write_file(module.compress(b'{"probabilities": {}, "known": 0, "row": 1}\n'), f"a{suffix}")
    )
    assert not _has_json_predictions(write_file(module.compress(JSON_LINES), f"b{suffix}"))


def test_truncated_or_nested_stream_raises(read_as_corpus, suffix, module):
    with pytest.raises(InputError, match="damaged or cut short"):
        read_as_corpus(module.compress(JSON_LINES)[:-9], f"a.jsonl{suffix}")
    with pytest.raises(InputError, match="compressed twice"):
        read_as_corpus(gzip.compress(module.compress(JSON_LINES)), f"a.jsonl{suffix}.gz")


def test_compression_ratio_is_limited(read_as_corpus, monkeypatch, suffix, module):
    monkeypatch.setattr(byte_stream, "MIN_RATIO_CHECK_BYTES", 2**16)
    with pytest.raises(InputError, match="200 times"):
        read_as_corpus(module.compress(b"text,label\n" + b"a b,pos\nc d,neg\n" * 2**15), f"a.csv{suffix}")
