"""Parquet columns of types and values that polars, JSON or xlsx lack."""

import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.append_columns import append_columns
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions, UnsupportedEditError
from tests.corpus.formats.test_parquet import (
    LONG_TEXT,
    apply_edits,
    build_dictionary_array,
    open_parquet,
    serialize_parquet,
)
from tests.corpus.helpers import get_text_label_pairs

OFFSET_TYPE = pa.timestamp("us", "-03:30")
EPOCH_TEXT = "1970-01-01 00:00:00.000000+00:00"
EPOCH_JSON = '"1970-01-01 00:00:00+00:00"'
MAX_INT64 = 2**63 - 1
ROWS = [("a fine film", "pos"), ("a dull film", "neg")]
# The type of a column, its first value, and the cell that this is read as. The second value is null.
CASES = {
    "offset": (OFFSET_TYPE, 0, EPOCH_TEXT),
    "whole-hour offset": (pa.timestamp("us", "+02:00"), 0, "1970-01-01 02:00:00.000000+02:00"),
    "compact offset": (pa.timestamp("us", "+0200"), 0, "1970-01-01 02:00:00.000000+02:00"),
    "unknown zone": (pa.timestamp("us", "tzlocal()"), 0, EPOCH_TEXT),
    "offset in list": (pa.list_(OFFSET_TYPE), [0], f"[{EPOCH_JSON}]"),
    "offset in struct": (pa.struct({"at": OFFSET_TYPE}), {"at": 0}, f'{{"at": {EPOCH_JSON}}}'),
    "offset in map": (
        pa.map_(pa.string(), OFFSET_TYPE),
        [("a", 0)],
        f'[{{"key": "a", "value": {EPOCH_JSON}}}]',
    ),
    "wide decimal": (pa.decimal256(60, 2), Decimal(10**50), f"{10**50}.00"),
    "list view": (pa.list_view(pa.string()), ["a"], '["a"]'),
    "integer keys": (pa.map_(pa.int8(), pa.int8()), [(1, 2)], '{"1": 2}'),
    "date keys": (pa.map_(pa.date32(), pa.int8()), [(date(1970, 1, 2), 2)], '[{"key":1,"value":2}]'),
    "infinite timestamp": (pa.timestamp("us", "UTC"), MAX_INT64, str(MAX_INT64)),
    "infinite date": (pa.date32(), 2**31 - 1, str(2**31 - 1)),
    "year 15659": (pa.date32(), 5_000_000, "+15659-07-15"),
    "year 15659 in list": (pa.list_(pa.date32()), [5_000_000], "[5000000]"),
    "long duration": (pa.duration("ms"), 86_400_000 * 10**10, "P10000000000D"),
    "image": (pa.struct({"bytes": pa.binary()}), {"bytes": b"\xff"}, '{"bytes": "/w=="}'),
    "uuid": (pa.uuid(), b"\xff" * 16, "/////////////////////w=="),
    "json": (pa.json_(), "[1]", "[1]"),
    "half float": (pa.float16(), 1.5, "1.5"),
}


def build_table(column):
    texts, labels = zip(*ROWS, strict=True)
    return pa.table({"text": texts, "label": labels, "extra": column})


def read_extra_cells(content):
    return [cell for batch in open_parquet(content).iter_batches(None) for cell in batch.cells[:, 2]]


@pytest.mark.parametrize("name", CASES)
def test_unused_column_is_read_saved_and_exported(name, capfd):
    data_type, value, expected_cell = CASES[name]
    content = serialize_parquet(build_table(pa.array([value, None], data_type)))
    assert read_extra_cells(content) == [expected_cell, None]

    patched = pq.read_table(apply_edits(content, changed={0: {1: "neg"}}, added=[{0: "new"}]))
    assert patched["extra"].combine_chunks().equals(pa.array([value, None, None], data_type))

    Path("in.parquet").write_bytes(content)
    options = ReadOptions(text=("text",), label="label")
    for output in ("out.csv", "out.jsonl", "out.xlsx", "out.parquet"):
        append_columns("in.parquet", options, Path(output), lambda texts: pl.DataFrame({"copy": texts}))
        assert get_text_label_pairs(read_corpus(output, options)) == ROWS
    assert capfd.readouterr().err == ""


def test_edited_timestamp_keeps_its_offset():
    content = serialize_parquet(build_table(pa.array([5, 6], OFFSET_TYPE)))
    patched = pq.read_table(apply_edits(content, changed={0: {2: EPOCH_TEXT}}))
    assert patched["extra"].combine_chunks().equals(pa.array([0, 6], OFFSET_TYPE))


def test_reader_renames_duplicate_columns_and_fields():
    struct = pa.StructArray.from_arrays([pa.array([1, 2])] * 2, ["a", "a"])
    table = open_parquet(serialize_parquet(build_table(struct).rename_columns(["text", "label", "text"])))
    assert len(set(table.column_names)) == 3
    assert next(table.iter_batches(None)).cells[:, 2].str.count_matches(":1").to_list() == [2, 0]


@pytest.mark.parametrize("row_count", [0, 70_000])
def test_arrow_decoder_reads_every_row_group(row_count):
    texts = [f"text {index}" for index in range(row_count)]
    table = pa.table({"at": pa.nulls(row_count, OFFSET_TYPE), "text": pa.array(texts, pa.string())})
    batches = list(open_parquet(serialize_parquet(table, row_group_size=30_000)).iter_batches(None))
    assert [text for batch in batches for text in batch.cells[:, 1]] == texts
    assert [number for batch in batches for number in batch.line_numbers] == list(range(1, row_count + 1))


@pytest.mark.parametrize("is_nested", [False, True])
def test_arrow_decoder_rejects_decompression_bomb_before_decoding(is_nested, monkeypatch):
    texts = build_dictionary_array(LONG_TEXT)
    column = pa.ListArray.from_arrays(range(301), texts) if is_nested else texts
    table = pa.table({"a": column, "b": pa.nulls(300, pa.decimal256(60, 2))})
    content = serialize_parquet(table, store_schema=False)
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(InputError, match="times"):
        open_parquet(content)


def test_interval_column_is_read_but_not_saved_as_bytes(capfd):
    content = serialize_parquet(
        build_table(pa.array([b"\xff" * 12, None], pa.binary(12))), store_schema=False
    )
    # pyarrow cannot write INTERVAL, so add converted_type (field 6) = 21 to the Thrift schema element.
    footer_size = int.from_bytes(content[-8:-4], "little") + 2
    body = content[:-8].replace(b"\x18\x05extra", b"\x18\x05extra\x25\x2a", 1)
    content = body + footer_size.to_bytes(4, "little") + b"PAR1"
    assert read_extra_cells(content) == ["/" * 16, None]
    assert capfd.readouterr().err == ""
    with pytest.raises(UnsupportedEditError, match="INTERVAL"):
        apply_edits(content, deleted=[0])


@pytest.mark.parametrize("list_type", ["List", "LargeList", "Sequence", None])
def test_list_of_class_labels_is_read_by_name(list_type):
    class_label = {"_type": "ClassLabel", "names": ["neg", "pos"]}
    feature = {"_type": list_type, "feature": class_label} if list_type else [class_label]
    metadata = {b"huggingface": json.dumps({"info": {"features": {"extra": feature}}}).encode()}
    content = serialize_parquet(build_table([[1], [0, 1]]).replace_schema_metadata(metadata))
    assert read_extra_cells(content) == ['["pos"]', '["neg", "pos"]']
    patched = pq.read_table(apply_edits(content, deleted=[0]))
    assert (patched["extra"].to_pylist(), patched.schema.metadata) == ([[0, 1]], metadata)
