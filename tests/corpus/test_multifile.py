"""Corpora made of several files: parallel files, one table per class, and shards."""

import gzip
import json

import polars as pl
import pytest
from click.testing import CliRunner

from nbtui.cli import cli
from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.multifile.related_files import check_sources_independent
from nbtui.corpus.preview import preview_corpus
from nbtui.corpus.reader import open_table, stream_documents
from nbtui.corpus.table import MAX_SAMPLE_ROWS, AmbiguousInputError, ReadOptions
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs
from tests.corpus.samples import (
    CLASS_DIRECTORY_FILES,
    REVIEW_CSV,
    REVIEW_FRAME,
    build_parquet,
    build_workbook,
    build_zip,
)

TEXTS, LABELS = format_template_rows("{text}"), format_template_rows("{label}")
LABEL_FROM_FILE = ReadOptions(label_from_file=True)


@pytest.fixture
def write_directory(write_file, tmp_path):
    """Return a function that writes `{name: content}` into a new directory, and returns its path."""

    def write_directory(files):
        for name, content in files.items():
            write_file(content, f"corpus/{name}")
        return str(tmp_path / "corpus")

    return write_directory


def get_class_rows(label):
    return [row for row in REVIEW_ROWS if row[1] == label]


def format_class_csv(label):
    return "id,text,desk\n" + format_template_rows("{n},{text},city", get_class_rows(label))


@pytest.mark.parametrize(
    "names",
    [
        ("train_text.txt", "train_labels.txt"),
        ("X.txt", "y.txt"),
        ("a.text", "a.label"),
        ("reviews.txt", "labels.txt"),
        ("train.txt", "train.labels"),
    ],
)
def test_parallel_files_are_paired_by_name(write_directory, names):
    path = write_directory({names[0]: TEXTS, names[1]: LABELS, "mapping.txt": "0\tneg\n1\tpos\n"})
    for source in (path, *(f"{path}/{name}" for name in names)):
        corpus = read_corpus(source)
        assert (
            get_text_label_pairs(corpus)
            == get_text_label_pairs(read_corpus(source, corpus.read_options))
            == REVIEW_ROWS
        )
    with pytest.raises(InputError, match="the texts and the labels of one corpus"):
        check_sources_independent([f"{path}/{name}" for name in names], ReadOptions())


def test_parallel_files_are_paired_by_content(write_directory):
    path = write_directory({"answers.txt": LABELS, "stuff.txt": TEXTS})
    assert get_text_label_pairs(read_corpus(path)) == REVIEW_ROWS
    with pytest.raises(InputError, match="seems to hold the labels"):
        check_sources_independent([f"{path}/stuff.txt", f"{path}/answers.txt"], ReadOptions())


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        ("text\n" + TEXTS, "label\n" + LABELS),
        (
            ",review\n" + format_template_rows("{n},{text}"),
            ",sentiment\n" + format_template_rows("{n},{label}"),
        ),
        ("0\n" + TEXTS, "0\n" + LABELS),
        (TEXTS, LABELS),
    ],
)
def test_parallel_csv_files_are_paired(write_directory, texts, labels):
    assert (
        get_text_label_pairs(read_corpus(write_directory({"X_train.csv": texts, "y_train.csv": labels})))
        == REVIEW_ROWS
    )


def test_parallel_files_stay_aligned_across_blank_lines(write_directory):
    path = write_directory(
        {"text.txt": "\na fine film\n\ndull\u2028stuff\nodd\n\n\n", "labels.txt": "a\nb\na\nc\n\n"}
    )
    assert get_text_label_pairs(read_corpus(path)) == [
        ("a fine film", "b"),
        ("dull\u2028stuff", "c"),
        ("odd", None),
    ]


@pytest.mark.parametrize(
    ("texts", "labels", "counts"),
    [(TEXTS + "one more\n", LABELS, "7 texts.*6 labels"), (TEXTS, LABELS + "pos\n", "6 texts.*7 labels")],
)
def test_parallel_files_of_unequal_length_are_rejected(write_directory, texts, labels, counts):
    with pytest.raises(InputError, match=counts):
        read_corpus(write_directory({"text.txt": texts, "labels.txt": labels}))


def test_member_selects_split_of_parallel_files(write_directory):
    files = {"train_text.txt": TEXTS, "train_labels.txt": LABELS, "mapping.txt": "0\tneg\n1\tpos\n"}
    files |= {"test_text.txt": "a b\nc d\n", "test_labels.txt": "pos\npos\n"}
    path = write_directory(
        {f"{task}/{name}": content for task in ("hate", "irony") for name, content in files.items()}
    )
    with pytest.raises(
        AmbiguousInputError, match=r"--member: 'hate/test_text.txt', 'hate/train_text.txt', 'irony"
    ):
        read_corpus(path)
    with pytest.raises(AmbiguousInputError, match=r"--member: 'test_text.txt', 'train_text.txt'\."):
        read_corpus(f"{path}/hate")
    for member in ("train", "train_text.txt", "train_labels.txt"):
        assert get_text_label_pairs(read_corpus(f"{path}/hate", ReadOptions(member=member))) == REVIEW_ROWS


@pytest.mark.parametrize("labels", ["pos\nneg\n", "a\na\nb\n"])
def test_labeled_table_ignores_sibling_label_file(write_directory, labels):
    path = write_directory({"data.csv": REVIEW_CSV, "labels.txt": labels})
    assert (
        get_text_label_pairs(read_corpus(f"{path}/data.csv"))
        == get_text_label_pairs(read_corpus(path))
        == REVIEW_ROWS
    )


WRAPPED_PROSE = (
    "It was a long day. The rain fell on the roofs of the town and nobody went\n" * 3 + "out at all.\n"
)


@pytest.mark.parametrize(
    "files",
    [
        {"monday.txt": TEXTS, "tuesday.txt": TEXTS},
        {"letter.txt": WRAPPED_PROSE, "story.txt": WRAPPED_PROSE.replace("long", "grey")},
        {"apples.txt": "just one document", "pears.txt": "and here is another"},
        {"texts.txt": TEXTS, "vocab.txt": "film\nfine\ndull\n"},
    ],
)
def test_file_per_class_without_evidence_requires_option(write_directory, files):
    with pytest.raises(AmbiguousInputError, match="--label-from-file"):
        read_corpus(write_directory(files))
    assert read_corpus(write_directory(files), LABEL_FROM_FILE).documents.classes == tuple(
        name[:-4] for name in files
    )


def test_file_per_class_is_detected_from_class_names(write_directory):
    path = write_directory({"comedy.txt": "fun, couple\nlove, fun\n", "action.txt": "fast, furious\nshoot\n"})
    assert read_corpus(path).documents.classes == ("action", "comedy")


def test_file_per_class_tolerates_one_implausible_name(write_directory):
    path = write_directory({"new.txt": "a single text", "card_lost.txt": TEXTS, "refund.txt": TEXTS})
    assert read_corpus(path).documents.classes == ("card_lost", "new", "refund")


def test_nested_corpora_are_not_classes(write_directory):
    path = write_directory(
        {
            f"{mailbox}/{name}": text
            for mailbox in ("enron1", "enron2")
            for name, text in CLASS_DIRECTORY_FILES.items()
        }
    )
    with pytest.raises(AmbiguousInputError, match="--member: 'enron1', 'enron2'"):
        read_corpus(path)


def test_label_from_file_reads_one_table_per_class(write_directory, read_as_corpus):
    files = {"pos.csv": format_class_csv("pos"), "neg.csv": format_class_csv("neg")}
    path = write_directory(files)
    with pytest.raises(AmbiguousInputError, match="--label-from-file"):
        read_corpus(path)
    assert preview_corpus(path).rows
    corpus = read_corpus(path, LABEL_FROM_FILE)
    assert sorted(get_text_label_pairs(corpus)) == sorted(REVIEW_ROWS)
    assert get_text_label_pairs(
        read_corpus(path, ReadOptions.from_dict(corpus.read_options.to_dict()))
    ) == get_text_label_pairs(corpus)
    assert get_text_label_pairs(
        read_as_corpus(build_zip(files), label_from_file=True)
    ) == get_text_label_pairs(corpus)
    assert preview_corpus(path, LABEL_FROM_FILE).column_names == ["id", "text", "desk", "label"]
    with pytest.raises(AmbiguousInputError, match="Give just one"):
        read_corpus(path, ReadOptions(label="desk", label_from_file=True))


def test_labeled_tables_are_listed_as_members(write_directory):
    with pytest.raises(AmbiguousInputError, match="more than one possible corpus"):
        read_corpus(write_directory({"films.csv": REVIEW_CSV, "books.csv": REVIEW_CSV}))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sci.med.csv.gz", gzip.compress(REVIEW_CSV.encode())),
        ("sci.med.parquet", build_parquet(REVIEW_FRAME)),
        ("sci.med.jsonl", REVIEW_FRAME.write_ndjson()),
        ("sci.med.xlsx", build_workbook(Data=[["text", "label"], *REVIEW_ROWS])),
        ("sci.med.txt", TEXTS),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_label_from_file_labels_single_file(read_as_corpus, name, content):
    corpus = read_as_corpus(content, name, label_from_file=True)
    assert get_text_label_pairs(corpus) == [(text, "sci.med") for text, _ in REVIEW_ROWS]
    assert get_text_label_pairs(read_corpus(corpus.source, corpus.read_options)) == get_text_label_pairs(
        corpus
    )


def test_shard_without_text_column_is_rejected(write_directory):
    path = write_directory(
        {"neg.csv": format_class_csv("neg"), "pos.csv": format_class_csv("pos").replace("text", "body", 1)}
    )
    with pytest.raises(AmbiguousInputError, match=r"In pos\.csv: There is no column 'text'"):
        read_corpus(path, ReadOptions(text=("text",), label_from_file=True))
    assert sorted(
        get_text_label_pairs(read_corpus(path, ReadOptions(("text", "body"), label_from_file=True)))
    ) == sorted(REVIEW_ROWS)


def test_train_on_one_table_per_class_requires_label_from_file(write_directory, tmp_path):
    path = write_directory({"True.csv": format_class_csv("pos"), "Fake.csv": format_class_csv("neg")})
    command = ["train", f"{path}/True.csv", f"{path}/Fake.csv", "-o", str(tmp_path / "m.NB")]
    result_without_option = CliRunner().invoke(cli, command)
    assert result_without_option.exit_code
    assert "--label-from-file" in result_without_option.output
    result = CliRunner().invoke(cli, [*command, "--label-from-file"])
    assert result.exit_code == 0
    assert "Fake" in result.output


@pytest.mark.parametrize(
    ("names", "header"),
    [
        (("monday.csv", "tuesday.csv"), "text,desk\n"),
        (("sales_jan.csv", "sales_feb.csv"), "text,desk\n"),
        (("train.csv", "test.csv"), "text,desk\n"),
        (("batch1.csv", "batch2.csv"), "text,desk\n"),
        (("amazon.csv", "yelp.csv"), "text,label\n"),
        (("amazon.txt", "yelp.txt"), ""),
    ],
)
def test_train_accepts_sources_with_label_columns(write_directory, names, header):
    path = write_directory(dict.fromkeys(names, header + format_template_rows("{text},{label}s")))
    sources = [f"{path}/{name}" for name in names]
    result = CliRunner().invoke(cli, ["train", *sources, "-o", f"{path}/m.NB"])
    assert result.exit_code == 0
    assert "negs" in result.output


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part-0000{}-ab.snappy.parquet", build_parquet),
        ("part-0000{}.csv", pl.DataFrame.write_csv),
        ("part-0000{}.csv", lambda frame: frame.write_csv(include_header=False)),
        ("part-{}.jsonl", pl.DataFrame.write_ndjson),
        ("data/train-0000{}-of-00002.parquet", build_parquet),
    ],
)
def test_shards_are_concatenated(write_directory, name, content):
    path = write_directory(
        {name.format(0): content(REVIEW_FRAME[:5]), name.format(1): content(REVIEW_FRAME[5:]), "_SUCCESS": ""}
    )
    corpus = read_corpus(path)
    assert (
        get_text_label_pairs(corpus)
        == get_text_label_pairs(read_corpus(path, corpus.read_options))
        == REVIEW_ROWS
    )


def test_train_accepts_sources_whose_label_column_matches_file_name(write_directory):
    path = write_directory(
        {
            f"{label}.csv": format_template_rows("{text},{label}", get_class_rows(label))
            for label in ("pos", "neg")
        }
    )
    result = CliRunner().invoke(cli, ["train", f"{path}/pos.csv", f"{path}/neg.csv", "-o", f"{path}/m.NB"])
    assert "6 documents in 2 classes" in result.output


def test_member_selects_split_of_shards(write_directory):
    files = {
        f"data/train-0000{n}-of-00002.parquet": build_parquet(REVIEW_FRAME[3 * n : 3 * n + 3]) for n in (0, 1)
    }
    path = write_directory(
        files | {"data/test-00000-of-00001.parquet": build_parquet(REVIEW_FRAME[:2]), "README.md": "Hello"}
    )
    with pytest.raises(AmbiguousInputError, match=r"'data/test-00000-of-00001.parquet', 'data/train'\."):
        read_corpus(path)
    for member in ("data/train", "train"):
        assert get_text_label_pairs(read_corpus(path, ReadOptions(member=member))) == REVIEW_ROWS


def test_hive_partitions_become_columns(write_directory):
    partitions = {
        "very%20good": REVIEW_FRAME[:2],
        "bad": REVIEW_FRAME[2:4],
        "__HIVE_DEFAULT_PARTITION__": REVIEW_FRAME[4:],
    }
    path = write_directory(
        {
            f"year=1/label={name}/a.parquet": build_parquet(frame.drop("label"))
            for name, frame in partitions.items()
        }
    )
    labels = ["very good", "very good", "bad", "bad", None, None]
    corpus = read_corpus(path)
    assert dict(get_text_label_pairs(corpus)) == dict(zip(REVIEW_FRAME["text"], labels, strict=True))
    assert get_text_label_pairs(read_corpus(path, corpus.read_options)) == get_text_label_pairs(corpus)


def test_shards_are_matched_by_column_name_and_keep_types(write_directory):
    second_shard = REVIEW_FRAME[3:].select("label", "text", stars=pl.Series([1, 2, 3]))
    path = write_directory(
        {
            "part-00000.parquet": build_parquet(REVIEW_FRAME[:3]),
            "part-00001.parquet": build_parquet(second_shard),
        }
    )
    assert get_text_label_pairs(read_corpus(path)) == REVIEW_ROWS
    with open_table(path, ReadOptions(), ignore_progress, True) as opened:
        typed = pl.concat(
            [rows.get_typed_frame() for rows in opened.table.iter_batches(None)], how="vertical_relaxed"
        )
    assert typed.to_series(2).to_list() == [None, None, None, 1, 2, 3]


def format_json_lines(extra_keys, marked_index):
    """Return more rows than the column sample, of which the one at `marked_index` is model-labelled."""
    rows = [{"text": f"a film number {index}"} | extra_keys for index in range(MAX_SAMPLE_ROWS + 10)]
    rows[marked_index]["label_source"] = "model"
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("first_marked_index", [0, -1], ids=["in one sample", "in no sample"])
@pytest.mark.parametrize(
    ("name_template", "has_label_key", "options"),
    [
        ("label={label}/part-0.jsonl", False, ReadOptions()),
        ("{label}.jsonl", False, LABEL_FROM_FILE),
        ("part-0000{index}.jsonl", True, ReadOptions()),
    ],
)
def test_stream_finds_label_source_after_the_sample_of_a_shard(
    write_directory, name_template, has_label_key, options, first_marked_index
):
    path = write_directory(
        {
            name_template.format(label=label, index=index): format_json_lines(
                {"label": label} if has_label_key else {}, marked_index
            )
            for index, (label, marked_index) in enumerate([("neg", first_marked_index), ("pos", -1)])
        }
    )
    streamed_mask = [flag for batch in stream_documents(path, options) for flag in batch.is_model_labeled]
    assert sum(streamed_mask) == 2
    assert streamed_mask == read_corpus(path, options).documents.is_model_labeled.tolist()
