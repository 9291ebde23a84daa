"""Reading and patching Parquet files."""

import io
import json
import os
import random
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.parquet.reader import ParquetTable
from nbtui.corpus.formats.parquet.values import cast_to_strings
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import ColumnSelection, OriginalFile, RowEdits, UnsupportedEditError
from tests.corpus.helpers import REVIEW_ROWS, build_edited_documents, get_text_label_pairs

SEED_COUNT = int(os.environ.get("NBTUI_ROUNDS", 25))
TEXTS, LABELS = map(list, zip(*REVIEW_ROWS, strict=True))


def serialize_parquet(table, **options):
    output = io.BytesIO()
    if isinstance(table, pa.Table):
        pq.write_table(table, output, **options)
    else:
        table.write_parquet(output, **options)
    return output.getvalue()


def open_parquet(content):
    return ParquetTable(DataFile("data.parquet", io.BytesIO(content), len(content), None, ignore_progress))


def apply_edits(content, changed=(), deleted=(), added=(), new_columns=()):
    table = open_parquet(content)
    edits = RowEdits([*table.column_names, *new_columns], dict(changed), list(deleted), list(added))
    original = OriginalFile(content, np.empty((0, 2), np.int64))
    return io.BytesIO(table.create_patcher(ColumnSelection((0,), None))(original, edits))


def build_hugging_face_file():
    entry = {"info": {"features": {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}}}
    table = pa.table({"text": TEXTS, "label": [1, 0, 1, 0, -1, None]})
    return serialize_parquet(table.replace_schema_metadata({"huggingface": json.dumps(entry)}))


def test_reader_decodes_class_label_codes():
    batch = next(open_parquet(build_hugging_face_file()).iter_batches(None))
    assert batch.cells[:, 1].to_list() == ["pos", "neg", "pos", "neg", None, None]
    assert batch.get_typed_frame()["label"].to_list() == ["pos", "neg", "pos", "neg", None, None]


def test_save_appends_new_class_to_class_label_names(tmp_path):
    path = tmp_path / "data.parquet"
    path.write_bytes(build_hugging_face_file())
    corpus = read_corpus(str(path))
    edited = build_edited_documents(corpus, labels={0: None, 1: "pos", 4: "mixed"})
    corpus.save(edited)
    assert get_text_label_pairs(read_corpus(str(path))) == get_text_label_pairs(edited)
    patched = pq.read_table(path)
    assert patched["label"].to_pylist() == [-1, 1, 1, 0, 2, None]
    features = json.loads(patched.schema.metadata[b"huggingface"])["info"]["features"]
    assert features["label"]["names"] == ["neg", "pos", "mixed"]


@pytest.mark.parametrize("entry", ["{", "[]", '{"info": {"features": 3}}'])
def test_patcher_preserves_malformed_metadata(entry):
    metadata = {b"huggingface": entry.encode(), b"pandas": entry.encode()}
    content = serialize_parquet(
        pa.table({"text": TEXTS, "label": [0, 1] * 3}).replace_schema_metadata(metadata)
    )
    assert pq.read_schema(apply_edits(content, deleted=[0])).metadata == metadata


def test_cast_to_strings_encodes_numeric_lists_as_json():
    assert cast_to_strings(pl.Series([[1, None], None, []])).to_list() == ["[1,null]", None, "[]"]


LONG_TEXT = "good film " * 100_000


def build_dictionary_array(value, row_count=300):
    return pa.DictionaryArray.from_arrays(pa.array([0] * row_count, pa.int32()), pa.array([value]))


DECOMPRESSION_BOMBS = {
    "text": lambda: serialize_parquet(pa.table({"a": build_dictionary_array(LONG_TEXT)}), store_schema=False),
    "category": lambda: serialize_parquet(pa.table({"a": build_dictionary_array(LONG_TEXT)})),
    "bytes": lambda: serialize_parquet(
        pa.table({"a": build_dictionary_array(LONG_TEXT.encode())}), store_schema=False
    ),
    "list": lambda: serialize_parquet(
        pa.table({"a": pa.ListArray.from_arrays([0, 300], build_dictionary_array(LONG_TEXT))})
    ),
    "struct": lambda: serialize_parquet(
        pa.table({"a": pa.StructArray.from_arrays([build_dictionary_array(LONG_TEXT)], ["b"])})
    ),
    "late": lambda: serialize_parquet(
        pl.select(a=pl.lit(pl.Series(["x", LONG_TEXT])).gather([0] * 600 + [1] * 300))
    ),
    "run of rows": lambda: serialize_parquet(pa.table({"a": pa.nulls(20_000_000)})),
    "run in a list": lambda: serialize_parquet(
        pa.table({"a": pa.ListArray.from_arrays([0, 2**25], pa.nulls(2**25))})
    ),
    "one page": lambda: serialize_parquet(pa.table({"a": [LONG_TEXT * 70]}), compression="zstd"),
}


@pytest.mark.parametrize("name", DECOMPRESSION_BOMBS)
def test_reader_rejects_decompression_bomb(name):
    with pytest.raises(InputError, match="200 times its size"):
        list(open_parquet(DECOMPRESSION_BOMBS[name]()).iter_batches(None))


def test_reader_accepts_repeated_texts_and_labels():
    content = serialize_parquet(pl.DataFrame({"text": TEXTS * 100_000, "label": LABELS * 100_000}))
    assert sum(batch.cells.height for batch in open_parquet(content).iter_batches(None)) == 600_000


VALUES_BY_TYPE = {
    pa.int8(): -3,
    pa.uint64(): 2**64 - 1,
    pa.float16(): 0.5,
    pa.float32(): 0.1,
    pa.bool_(): True,
    pa.large_string(): "é",
    pa.string_view(): "a text too long to be held inline",
    pa.binary(2): b"\xff\x00",
    pa.date32(): date(2024, 2, 29),
    pa.time32("ms"): time(1, 2),
    pa.timestamp("ns", "Europe/Paris"): 1_700_000_000_123_456_789,
    pa.duration("s"): 5,
    pa.decimal128(30, 5): Decimal("1234567890123456789.12345"),
    pa.list_(pa.int32()): [1, None],
    pa.list_(pa.float32(), 2): [1.0, 2.0],
    pa.map_(pa.string(), pa.int16()): [("a", 1)],
    pa.struct({"bytes": pa.binary(), "path": pa.string()}): {"bytes": b"\xff", "path": None},
    pa.dictionary(pa.int8(), pa.string()): "a",
    pa.uuid(): b"\xff" * 16,
    pa.null(): None,
}
LABELS_BY_TYPE = {
    pa.string(): {"a": "a", "1": "1", "new": "new"},
    pa.dictionary(pa.int8(), pa.string()): {"a": "a", "b": "b", "new": "new"},
    pa.int16(): {"0": 0, "1": 1, "-7": -7},
    pa.float64(): {"0": 0.0, "1": 1.0, "2.5": 2.5},
    pa.bool_(): {"true": True, "false": False},
}


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_patcher_changes_only_edited_cells(seed):
    rng = random.Random(seed)
    row_count = rng.randint(4, 12)
    label_type, labels = rng.choice(list(LABELS_BY_TYPE.items()))
    columns = {
        "text": pa.array(rng.choices(TEXTS, k=row_count), rng.choice([pa.string(), pa.string_view()])),
        "label": pa.array(rng.choices(list(labels.values())[:2], k=row_count), label_type),
    }
    for data_type, value in rng.sample(list(VALUES_BY_TYPE.items()), 8):
        nulls = [] if pa.types.is_fixed_size_list(data_type) else [None]
        columns[str(data_type)] = pa.array(rng.choices([value, *nulls], k=row_count), data_type)
    table = pa.table(columns, metadata={"source": "a test"})
    content = serialize_parquet(
        table, row_group_size=rng.choice([3, 100]), compression=rng.choice(["none", "zstd", "lz4"])
    )
    new_columns = ["added"] * rng.randint(0, 1)
    # For each editable column index, the value that each cell text must be saved as.
    values_by_text = {0: {"=new": "=new"}, 1: labels | {"": None}}
    if new_columns:
        values_by_text[10] = {"1": "1"}

    def generate_cells():
        column_indices = rng.sample(list(values_by_text), rng.randint(1, 2))
        return {index: rng.choice(list(values_by_text[index])) for index in column_indices}

    deleted = sorted(rng.sample(range(row_count), rng.randint(0, 3)))
    changed = {
        index: generate_cells() for index in range(row_count) if index not in deleted and rng.random() < 0.4
    }
    added = [generate_cells() for _ in range(rng.randint(0, 2))]
    patched = apply_edits(content, changed, deleted, added, new_columns)

    expected = [[*row, *[None] * len(new_columns)] for row in pl.read_parquet(content).rows()]
    expected += [[None] * (10 + len(new_columns)) for _ in added]
    for row_index, cells in (changed | dict(enumerate(added, row_count))).items():
        for column_index, text in cells.items():
            expected[row_index][column_index] = values_by_text[column_index][text]
    assert pl.read_parquet(patched).rows() == [
        tuple(row) for index, row in enumerate(expected) if index not in deleted
    ]
    original_table = pq.read_table(io.BytesIO(content))
    patched_table = pq.read_table(patched)
    assert patched_table.select(range(10)).schema.equals(original_table.schema, check_metadata=True)
    unedited_columns = original_table.slice(0, row_count).select(range(2, 10))
    if not deleted:
        assert (
            patched_table.slice(0, row_count).select(range(2, 10)).to_pylist() == unedited_columns.to_pylist()
        )


def test_patcher_preserves_pandas_dtypes():
    months = pd.period_range("2024-01", periods=6, freq="M")
    frame = pd.DataFrame(
        {"text": TEXTS, "label": pd.Categorical(LABELS, ["pos", "unused", "neg"]), "m": months}
    )
    patched = pd.read_parquet(
        apply_edits(frame.to_parquet(), {0: {1: "new", 3: "x"}}, [5], new_columns=["note"])
    )
    assert list(patched["label"]) == ["new", *LABELS[1:5]]
    assert list(patched["label"].cat.categories) == ["pos", "unused", "neg", "new"]
    assert list(patched["m"]) == list(months[:5])
    assert patched["note"].isna().tolist() == [False, True, True, True, True]


def test_patcher_appends_new_class_to_polars_enum():
    frame = pl.DataFrame({"text": TEXTS, "label": pl.Series(LABELS, dtype=pl.Enum(["pos", "neg", "unused"]))})
    patched = pl.read_parquet(apply_edits(serialize_parquet(frame), {0: {1: "né"}, 1: {1: "unused"}}))[
        "label"
    ]
    assert patched.dtype == pl.Enum(["pos", "neg", "unused", "né"])
    assert patched[:3].to_list() == ["né", "unused", "pos"]


@pytest.mark.parametrize("null_column", [pa.nulls(6), pa.array([np.nan] * 6)])
def test_patcher_converts_null_column_to_strings(null_column):
    patched = apply_edits(
        serialize_parquet(pa.table({"text": TEXTS, "label": null_column})), {1: {1: "spam"}}
    )
    assert pl.read_parquet(patched)["label"].to_list() == [None, "spam", *[None] * 4]


@pytest.mark.parametrize(
    ("label", "message"), [("spam", "int8"), ("01", "int8"), ("300", "int8"), ("", "empty")]
)
def test_patcher_rejects_value_that_does_not_fit_column(label, message):
    schema = pa.schema([("text", pa.string()), pa.field("label", pa.int8(), nullable=False)])
    with pytest.raises(UnsupportedEditError, match=f"'label'.*{message}"):
        apply_edits(serialize_parquet(pa.table([TEXTS, [0, 1] * 3], schema=schema)), {0: {1: label}})


def test_patcher_preserves_int96_timestamps_or_rejects_overflow():
    def build_spark_file(year):
        table = pa.table({"text": TEXTS, "until": [datetime(year, 12, 31)] * 6})
        return serialize_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)

    patched = apply_edits(build_spark_file(2024), deleted=[0])
    assert pq.read_metadata(patched).schema.column(1).physical_type == "INT96"
    assert pl.read_parquet(patched.getvalue())["until"].to_list() == [datetime(2024, 12, 31)] * 5
    with pytest.raises(UnsupportedEditError, match="timestamps"):
        apply_edits(build_spark_file(9999), deleted=[0])


def test_patcher_returns_original_bytes_without_edits():
    content = build_hugging_face_file()
    assert apply_edits(content).getvalue() == content
