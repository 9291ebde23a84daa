"""Every file that nbtui writes reads back with the same texts, labels and ids."""

import csv
import gzip
import io
import json
import os
import random
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from nbtui.core.labels import DELETED
from nbtui.corpus.append_columns import write_document_subset, write_with_predictions
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.csv.formula_guard import FormulaGuard, escape_formula_cells, unescape_formula_cells
from nbtui.corpus.table import ReadOptions
from tests.corpus.helpers import (
    DELETED_SENTINEL,
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
)
from tests.support import run_cli, run_cli_json

ROUND_COUNT = int(os.environ.get("NBTUI_ROUNDS", 20)) // 20
OUTPUT_SUFFIXES = [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"]
OUTPUT_SUFFIXES += [f"{suffix}.gz" for suffix in OUTPUT_SUFFIXES]
SOURCE_FILES = [
    "plain.csv",
    "guarded.csv",
    "guarded.tsv.gz",
    "plain.json",
    "plain.jsonl",
    "plain.xlsx",
    "plain.parquet",
    "class-label.parquet",
    "range-index.parquet",
    "stored-index.parquet",
]
LABEL_SETS = [
    ["+ve", "-ve", "=neutral"],
    ["'+ve", "+ve", "''+ve"],
    ["1", "2", "3"],
    ["-1", "0", "1"],
    ["007", "7", "1e3"],
    ["1.10", "1.1", "2.5"],
    ["2-star", "10", "+1"],
    ["NA", "null", "nan"],
    ["true", "false", "None"],
    ["'yes'", "'no'", "'maybe'"],
    ['say "no"', "a, b", "x\ty"],
    ["#N/A", "2024-01-31", "_x0041_"],
    ["好", "😀", "@é"],
]
ID_FACTORIES = [
    lambda number: 100 + number,
    lambda number: 2**62 + number,
    lambda number: f"{number:05}",
    lambda number: f"{number}e5",
    lambda number: f"-id{number}",
    lambda number: f"'=A{number}",
]
TEXT_TEMPLATES = [
    "{}",
    "@{}",
    "- {}",
    "={}",
    "'{}'",
    "'@{}'",
    "''-{}",
    " {}",
    '"{}',
    "\t{}",
    "{}\r\nend",
    "{},\n;",
]


def generate_rows(rng, source_name):
    """Return (id, text, label) rows. Each text has a word that identifies its class."""
    labels = rng.choice(LABEL_SETS)
    make_id = ID_FACTORIES[0] if source_name.startswith("range") else rng.choice(ID_FACTORIES)
    templates = rng.sample(TEXT_TEMPLATES, rng.choice([1, 4]))
    return [
        (
            make_id(number),
            rng.choice(templates).format(f"a {('fine', 'dull', 'fair')[number % 3]} film number{number}"),
            labels[number % 3],
        )
        for number in range(rng.choice([12, 30]))
    ]


def guard_value(value, is_guarded):
    """Return the CSV cell for one of this module's values, without using nbtui's guard."""
    formula = value.lstrip("'")
    is_formula = formula.startswith(("=", "+", "-", "@", "\t")) and formula not in ("-1", "+1")
    return f"'{value}" if is_formula and (is_guarded or formula != value) else value


def write_parquet(path, rows):
    frame = pd.DataFrame(rows, columns=["id", "text", "label"])
    if path.stem == "range-index":
        frame = frame.drop(columns="id").set_axis(pd.RangeIndex(100, 100 + len(rows), name="id"))
    elif path.stem == "stored-index":
        frame = frame.set_index("id")
    if path.stem != "class-label":
        frame.to_parquet(path, index=None if path.stem == "range-index" else path.stem == "stored-index")
        return
    frame["label"], names = pd.factorize(frame["label"])
    features = {"label": {"names": list(names), "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(frame).replace_schema_metadata(metadata), path)


def write_source(path, rows):
    """Write `rows` with writers other than nbtui's."""
    header = ("id", "text", "label")
    suffix = path.suffixes[0]
    if suffix == ".parquet":
        write_parquet(path, rows)
    elif suffix == ".xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate([header, *rows]):
                for column_index, value in enumerate(row):
                    sheet.write_string(row_index, column_index, str(value))
    elif suffix in (".json", ".jsonl"):
        objects = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
        path.write_text("\n".join(objects) if suffix == ".jsonl" else f"[{','.join(objects)}]")
    else:
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_ALL)
        is_guarded = path.name.startswith("guarded")
        writer.writerows([guard_value(str(value), is_guarded) for value in row] for row in [header, *rows])
        content = buffer.getvalue().encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def read_rows(path, label="label"):
    """Return (id, text, label) rows. Only the columns are given: the format and dialect are detected."""
    documents = read_corpus(str(path), ReadOptions(("text",), label)).documents
    return [
        (row_id, *pair)
        for row_id, pair in zip(documents.extra_columns["id"], get_text_label_pairs(documents), strict=True)
    ]


def generate_cases(source_name, output_name):
    """Yield the source path and its expected rows, once for each round."""
    rng = random.Random(source_name + output_name)
    for _ in range(ROUND_COUNT):
        rows = generate_rows(rng, source_name)
        write_source(Path(source_name), rows)
        expected = [(str(row_id), text, label) for row_id, text, label in rows]
        assert read_rows(source_name) == expected
        yield rng, expected


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
@pytest.mark.parametrize("source", SOURCE_FILES)
def test_classify_output_round_trips(source, suffix):
    for round_index, (rng, expected) in enumerate(generate_cases(source, f"classify{suffix}")):
        model = f"model{round_index}.NB"
        output = f"output{round_index}{suffix}"
        run_cli_json("train", source, "--text", "text", "--label", "label", "-o", model)
        result = run_cli(
            "classify", "-m", model, "--input", source, "-o", output, *rng.choice([[], ["--raw"]])
        )
        assert result.exit_code == 0, result.output
        assert read_rows(output) == expected
        assert read_rows(output, "predicted") == expected


@pytest.mark.parametrize("suffix", ["in place", *OUTPUT_SUFFIXES])
@pytest.mark.parametrize("source", SOURCE_FILES)
def test_saved_and_exported_corpus_round_trips(source, suffix):
    for round_index, (rng, rows) in enumerate(generate_cases(source, suffix)):
        corpus = read_corpus(source, ReadOptions(("text",), "label"))
        relabeled, rewritten, deleted = rng.sample(range(len(rows)), 3)
        new_label = rng.choice(rng.choice(LABEL_SETS))
        new_text = rng.choice(TEXT_TEMPLATES).format("an edited text")
        added_pair = (rng.choice(TEXT_TEMPLATES).format("an added text"), rows[0][2])
        edited = build_edited_documents(
            corpus, {relabeled: new_label, deleted: DELETED_SENTINEL}, {rewritten: new_text}, [added_pair]
        )
        indices = np.flatnonzero(edited.labels != DELETED)
        expected_ids = [row[0] for index, row in enumerate(rows) if index != deleted]
        if suffix == "in place":
            corpus.save(edited)
            paths = [Path(source)]
        else:
            paths = [Path(f"{stem}{round_index}{suffix}") for stem in ("copy", "subset", "predictions")]
            corpus.save_as(edited, paths[0])
            write_document_subset(corpus, edited, indices, paths[1], [])
            predictions = pl.DataFrame({"predicted": edited.get_label_names(indices)})
            write_with_predictions(corpus, edited, indices, predictions, paths[2], [])
            assert read_rows(paths[2], "predicted") == read_rows(paths[2])
        for path in paths:
            saved_rows = read_rows(path)
            assert [row[1:] for row in saved_rows] == get_text_label_pairs(edited), path
            assert [row[0] for row in saved_rows[:-1]] == expected_ids, path


def test_unescape_inverts_escape_and_guard():
    rng = random.Random(0)
    values = pl.Series(["".join(rng.choices("''=+-@ \t\r1.a", k=rng.randrange(6))) for _ in range(5000)])
    assert unescape_formula_cells(escape_formula_cells(values)).equals(values)
    assert unescape_formula_cells(
        FormulaGuard(is_enabled=True).guard_cells(escape_formula_cells(values))
    ).equals(values)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".jsonl"])
@pytest.mark.parametrize(
    ("source", "classes"), [("class-label.parquet", "1 2 3"), ("plain.csv", "+ve -ve =")]
)
def test_score_and_train_accept_classify_output(source, classes, suffix):
    labels = classes.split()
    write_source(Path(source), [(n, f"@a word{n % 3} film number{n}", labels[n % 3]) for n in range(12)])
    run_cli_json("train", source, "-o", "first.NB")
    run_cli("classify", "-m", "first.NB", "--input", source, "-o", f"output{suffix}")
    assert run_cli_json("score", "-m", "first.NB", f"output{suffix}")[0]["accuracy"] == 1
    [summary] = run_cli_json("train", f"output{suffix}", "-o", "second.NB")
    assert sorted(summary["classes"]) == sorted(labels)


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES[:6])
@pytest.mark.parametrize("labels", ["1.10 1.1", "1e3 2.50", '1.10 "other"', "1.0 2.5", "true false"])
def test_json_number_labels_round_trip(read_as_corpus, labels, suffix):
    rows = [(text, labels.split()[index % 2]) for index, (text, _) in enumerate(REVIEW_ROWS)]
    corpus = read_as_corpus(
        format_template_rows('{{"text": "{text}", "label": {label}}}', rows), "corpus.ndjson"
    )
    corpus.save_as(corpus.documents, Path(f"copy{suffix}"))
    assert get_text_label_pairs(read_corpus(f"copy{suffix}")) == get_text_label_pairs(corpus)


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES[:6])
@pytest.mark.parametrize(
    "labels",
    [
        pa.array([Decimal("1.10"), Decimal("2.00")]),
        pa.array([0.1, 0.7], pa.float32()),
        pa.array([datetime(2024, 1, 31), datetime(2024, 2, 1, 12)]),
        pa.array([["pos"], ["neg"]]),
        pa.array([b"pos", b"neg"]),
        pa.array(["1", "02"]).dictionary_encode(),
    ],
    ids=lambda labels: str(labels.type),
)
def test_typed_parquet_labels_round_trip(labels, suffix):
    table = pa.table({"text": [text for text, _ in REVIEW_ROWS], "label": labels.take([0, 1] * 3)})
    pq.write_table(table, "corpus.parquet")
    corpus = read_corpus("corpus.parquet", ReadOptions(label="label"))
    write_document_subset(corpus, corpus.documents, np.arange(6), Path(f"copy{suffix}"), [])
    assert get_text_label_pairs(
        read_corpus(f"copy{suffix}", ReadOptions(label="label"))
    ) == get_text_label_pairs(corpus)


def test_csv_copies_keep_the_guards_of_their_source(read_as_corpus):
    corpus = read_as_corpus(
        "'=text,label\n'@a fine film,'+ve\n@b dull film,'-ve\n", text=("=text",), label="label"
    )
    assert get_text_label_pairs(corpus) == [("@a fine film", "+ve"), ("@b dull film", "-ve")]
    corpus.save_as(corpus.documents, Path("copy.tsv"))
    assert Path("copy.tsv").read_text().splitlines()[1:] == ["'@a fine film\t'+ve", "@b dull film\t'-ve"]
    corpus.save(build_edited_documents(corpus, labels={1: "+ve"}))
    assert pd.read_csv(corpus.path)["label"].tolist() == ["'+ve", "'+ve"]


def test_copy_of_guarded_shards_keeps_columns_aligned(write_file):
    write_file(
        format_template_rows("'@{text},{label}", [("text", "label"), *REVIEW_ROWS]).removeprefix("'@"),
        "shards/part-0.csv",
    )
    write_file(
        format_template_rows("{label},'@{text}", REVIEW_ROWS).join(["label,text\n", ""]), "shards/part-1.csv"
    )
    corpus = read_corpus("shards")
    corpus.save_as(corpus.documents, Path("copy.csv"))
    assert (
        get_text_label_pairs(read_corpus("copy.csv"))
        == [(f"@{text}", label) for text, label in REVIEW_ROWS] * 2
    )


PANDAS_INDEXES = {
    "named range": pd.RangeIndex(100, 106, name="id"),
    "named default range": pd.RangeIndex(6, name="id"),
    "unnamed range": pd.RangeIndex(50, 20, -5),
    "range named as a column": pd.RangeIndex(100, 106, name="text"),
    "integers": pd.Index([5, 3, 8, 9, 1, 2], name="id"),
    "strings": pd.Index(list("abcdef")),
    "multi-level": pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]], names=["group", "id"]),
}


def read_indexed_corpus(index):
    pd.DataFrame(REVIEW_ROWS, index, ["text", "label"]).to_parquet("corpus.parquet")
    return read_corpus("corpus.parquet", ReadOptions(("text",), "label"))


@pytest.mark.parametrize("name", PANDAS_INDEXES)
def test_pandas_index_survives_row_deletion(name):
    corpus = read_indexed_corpus(PANDAS_INDEXES[name])
    edited = build_edited_documents(corpus, labels={1: DELETED_SENTINEL})
    write_document_subset(corpus, edited, np.array([0, 2, 3, 4, 5]), Path("subset.parquet"), [])
    corpus.save(edited)
    for path in ("corpus.parquet", "subset.parquet"):
        frame = pd.read_parquet(path)
        assert frame.index.tolist() == PANDAS_INDEXES[name].delete(1).tolist()
        assert frame.index.names == PANDAS_INDEXES[name].names
        assert frame.columns.tolist() == ["text", "label"]


@pytest.mark.parametrize("name", ["named range", "unnamed range", "integers"])
def test_added_row_gets_an_unused_integer_id(name):
    index = PANDAS_INDEXES[name]
    corpus = read_indexed_corpus(index)
    corpus.save(build_edited_documents(corpus, labels={5: DELETED_SENTINEL}, add=[("a new text", "pos")]))
    assert pd.read_parquet("corpus.parquet").index.tolist() == [*index[:5], index.max() + 1]


def test_relabeling_does_not_materialize_a_range_index():
    corpus = read_indexed_corpus(PANDAS_INDEXES["named range"])
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert pq.read_schema("corpus.parquet").names == ["text", "label"]
    pd.testing.assert_index_equal(
        pd.read_parquet("corpus.parquet").index, PANDAS_INDEXES["named range"], exact=True
    )


def test_default_index_is_not_a_column():
    corpus = read_indexed_corpus(pd.RangeIndex(6))
    corpus.save(build_edited_documents(corpus, labels={1: DELETED_SENTINEL}))
    assert corpus.source_rows.column_names == pq.read_schema("corpus.parquet").names == ["text", "label"]
