"""Reading Arrow IPC files and streams, and the directories that Hugging Face's `save_to_disk` writes."""

import io
import json
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.arrow import ArrowTable
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import ReadOptions
from tests.corpus.formats.test_parquet import LABELS, LONG_TEXT, TEXTS, build_dictionary_array
from tests.corpus.formats.test_parquet_types import CASES
from tests.corpus.helpers import REVIEW_ROWS, get_text_label_pairs

WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def serialize_arrow(table, create_writer=pa.ipc.new_stream, compression=None, batch_size=4):
    output = io.BytesIO()
    with create_writer(
        output, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table, batch_size)
    return output.getvalue()


def open_arrow(content):
    return ArrowTable(DataFile("data.arrow", io.BytesIO(content), len(content), None, ignore_progress))


def read_column(content, index=0):
    return [cell for batch in open_arrow(content).iter_batches(None) for cell in batch.cells[:, index]]


@pytest.mark.parametrize("create_writer", WRITERS)
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_reader_reads_every_record_batch(create_writer, compression):
    table = pa.table({"text": TEXTS, "label": pa.array(LABELS).dictionary_encode()})
    content = serialize_arrow(table, create_writer, compression)
    assert (read_column(content, 0), read_column(content, 1)) == (TEXTS, LABELS)


def test_reader_reads_file_written_by_polars():
    content = pl.DataFrame({"text": TEXTS}).write_ipc(None, compression="zstd").getvalue()
    assert read_column(content) == TEXTS


def test_reader_converts_types_as_in_parquet(capfd):
    for data_type, value, expected_cell in CASES.values():
        table = pa.table({"a": pa.array([value, None], data_type)})
        assert read_column(serialize_arrow(table)) == [expected_cell, None]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("column", "expected_cells"),
    [
        (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]), ["a", "a", "b"]),
        (
            pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]),
            ["1", "b"],
        ),
        (
            pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
            ["MonthDayNano(months=1, days=2, nanoseconds=3)"],
        ),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), ["[1,2]", None]),
        (pa.array([], pa.string()), []),
    ],
)
def test_reader_converts_arrow_only_types(column, expected_cells):
    assert read_column(serialize_arrow(pa.table({"a": column}))) == expected_cells


BOMB_COLUMNS = {
    "compressed": lambda: pa.array([LONG_TEXT] * 80),
    "dictionary": lambda: build_dictionary_array(LONG_TEXT),
    "run": lambda: pa.RunEndEncodedArray.from_arrays([300], [LONG_TEXT]),
    "list view": lambda: pa.ListViewArray.from_arrays([0] * 300, [1] * 300, pa.array([LONG_TEXT])),
    "nulls": lambda: pa.nulls(20_000_000),
}


@pytest.mark.parametrize("create_writer", WRITERS)
@pytest.mark.parametrize("name", BOMB_COLUMNS)
def test_reader_rejects_decompression_bomb(name, create_writer, monkeypatch):
    content = serialize_arrow(pa.table({"a": BOMB_COLUMNS[name]()}), create_writer, "zstd", None)
    monkeypatch.delattr(ArrowTable, "_iter_record_batches" if name == "compressed" else "_iter_frames")
    with pytest.raises(InputError, match="times"):
        open_arrow(content)


@pytest.mark.parametrize("create_writer", WRITERS)
def test_reader_rejects_truncated_file(create_writer):
    with pytest.raises(InputError, match=r"Cannot read data\.arrow as Arrow"):
        open_arrow(serialize_arrow(pa.table({"text": TEXTS}), create_writer)[:-30])


def write_dataset(directory, shard_count):
    class_names = sorted(set(LABELS))
    info = {"features": {"label": {"_type": "ClassLabel", "names": class_names}}}
    table = pa.table({"text": TEXTS, "label": [class_names.index(label) for label in LABELS]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": info})})
    directory.mkdir(parents=True)
    names = [f"data-{index:05}-of-{shard_count:05}.arrow" for index in range(shard_count)]
    shard_size = len(table) // shard_count
    for index, name in enumerate(names):
        (directory / name).write_bytes(serialize_arrow(table.slice(index * shard_size, shard_size)))
    (directory / "cache-0123456789abcdef.arrow").write_bytes(serialize_arrow(table))
    (directory / "dataset_info.json").write_text(json.dumps(info))
    (directory / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))


def test_feather_file_is_detected():
    Path("data.feather").write_bytes(
        serialize_arrow(pa.table({"text": TEXTS, "label": LABELS}), pa.ipc.new_file)
    )
    assert get_text_label_pairs(read_corpus("data.feather")) == list(REVIEW_ROWS)


@pytest.mark.parametrize("shard_count", [1, 2])
def test_saved_dataset_is_read_by_class_name(shard_count):
    write_dataset(Path("reviews"), shard_count)
    assert get_text_label_pairs(read_corpus("reviews")) == list(REVIEW_ROWS)


def test_saved_dataset_dict_needs_a_split():
    write_dataset(Path("reviews/train"), 2)
    write_dataset(Path("reviews/test"), 1)
    Path("reviews/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(InputError, match="train"):
        read_corpus("reviews")
    assert get_text_label_pairs(read_corpus("reviews", ReadOptions(member="train"))) == list(REVIEW_ROWS)


def test_feather_version_1_is_rejected_by_name():
    Path("old.feather").write_bytes(b"FEA1" + bytes(64) + b"FEA1")
    with pytest.raises(InputError, match="Feather version 1"):
        read_corpus("old.feather")
