"""Predictions accepted in bulk are trained on, are never ground truth, and stay marked in the corpus file."""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.append_columns import write_document_subset
from nbtui.corpus.editable import read_corpus
from nbtui.evaluation.experiment import run_experiment
from nbtui.evaluation.splits import TuningObjective
from nbtui.services.tune import run_settings_search
from nbtui.workbench.document_query import compute_held_out_document_scores
from nbtui.workbench.edits import (
    get_document_label,
    make_accept_change,
    make_add_change,
    make_bulk_add_change,
    make_relabel_change,
)
from nbtui.workbench.evaluation import create_cross_validation_task
from nbtui.workbench.persistence import (
    build_final_classifier,
    save_corpus_metadata,
    should_save_corpus,
)
from nbtui.workbench.predictions import write_predictions
from tests.workbench.model_labels import (
    CLASSES,
    ROW_COUNT,
    ROWS,
    USER_LABEL_COUNT,
    accept_predictions,
    create_model_labeled_corpus,
    generate_rows,
    read_marked_indices,
    save_corpus,
    write_csv,
    write_lines,
)
from tests.workbench.support import (
    open_test_workbench,
    restore_from_journal,
    start_journal,
    undo_change,
)


@pytest.fixture
def workbench():
    return create_model_labeled_corpus()


def write_workbook(rows):
    with xlsxwriter.Workbook("c.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)


def test_too_few_user_labels_give_no_calibration():
    workbench = open_test_workbench(write_lines("c.csv", "{},{}", ROWS[70:], "text,label\n"))
    accept_predictions(workbench)
    assert build_final_classifier(workbench).calibration is None


@pytest.mark.parametrize("settings", [{}, {"variant": "fitted"}, {"learn_unlabelled": True}])
def test_validation_metrics_do_not_change_when_predictions_are_accepted(workbench, settings):
    def collect_metrics(source):
        workbench = open_test_workbench(source, **settings)
        runner = workbench.create_validation_runner()
        validation = runner.measure_sample_accuracy(runner.run_cross_validation())
        evaluation = create_cross_validation_task(workbench)(ignore_progress)
        curve = evaluation.predictions.compute_curve(evaluation.classes.index("joy"))
        report = run_experiment(workbench.dataset, workbench.settings)
        return (
            validation.accuracy,
            validation.sample_accuracy,
            curve.curve.probabilities.tolist(),
            report.estimate,
        )

    assert collect_metrics("c.csv") == collect_metrics("before.csv")


def test_settings_search_and_held_out_scores_use_only_user_labels(workbench):
    user_labeled = open_test_workbench("before.csv")
    search = run_settings_search(workbench.documents, workbench.settings, TuningObjective(), ignore_progress)
    assert search.validation_document_count < USER_LABEL_COUNT
    np.testing.assert_allclose(
        compute_held_out_document_scores(workbench, 3), compute_held_out_document_scores(user_labeled, 3)
    )


def write_json_lines(rows):
    Path("c.jsonl").write_text(
        "".join(json.dumps({"text": text, "label": label or None}) + "\n" for text, label in rows)
    )


def write_parquet(rows):
    pl.DataFrame(rows, ["text", "label"], orient="row").write_parquet("c.parquet")


def write_json(value):
    Path("c.json").write_text(json.dumps(value))


IN_PLACE_WRITERS = {
    "header.csv": lambda: write_csv("header.csv"),
    "headerless.txt": lambda: write_lines("headerless.txt", "{};{}"),
    "headerless.csv": lambda: write_lines("headerless.csv", "{},{}"),
    "label-first.tsv": lambda: write_lines("label-first.tsv", "{1}\t{0}"),
    "c.jsonl": lambda: write_json_lines(ROWS),
    "c.json": lambda: write_json([{"text": text, "label": label} for text, label in ROWS]),
    "c.parquet": lambda: write_parquet(ROWS),
    "c.xlsx": lambda: write_workbook([("text", "label"), *ROWS]),
}


@pytest.mark.parametrize("name", IN_PLACE_WRITERS)
@pytest.mark.parametrize(
    "indices", [[898, 899], list(range(USER_LABEL_COUNT, ROW_COUNT))], ids=["last", "all"]
)
def test_marks_are_saved_in_place_and_cleared(name, indices):
    IN_PLACE_WRITERS[name]()
    workbench = open_test_workbench(name)
    accept_predictions(workbench, indices)
    save_corpus(workbench)
    assert read_marked_indices(name) == indices

    workbench = open_test_workbench(name)
    assert workbench.documents.texts.to_list() == [text for text, _ in ROWS]
    workbench.apply_change(
        make_relabel_change(workbench.documents, 899, get_document_label(workbench.documents, 899))
    )
    assert should_save_corpus(workbench)
    workbench.apply_change(make_add_change(workbench.documents, "one more text", ""))
    workbench.apply_change(make_add_change(workbench.documents, "and yet another", ""))
    accept_predictions(workbench, [900, 901])
    save_corpus(workbench)
    assert read_marked_indices(name) == [*indices[:-1], 900, 901]
    for suffix in (".csv", ".jsonl", ".parquet", ".xlsx"):
        write_document_subset(
            workbench.corpus, workbench.documents, np.array([0, 1, 2, 898]), Path(f"part{suffix}"), []
        )
        assert read_marked_indices(f"part{suffix}") == [3]
    write_predictions(workbench, np.arange(902), Path("predictions.csv"))
    assert read_marked_indices("predictions.csv") == [*indices[:-1], 900, 901]


LABELED_ROWS = generate_rows(60)
TEXTS_BY_LABEL = {name: [text for text, label in LABELED_ROWS if label == name] for name in CLASSES}
OTHER_WRITERS = {
    "fasttext.txt": lambda: write_lines("fasttext.txt", "__label__{1} {0}", LABELED_ROWS),
    "lines.txt": lambda: write_lines("lines.txt", "{1} {0}", LABELED_ROWS),
    "ragged.csv": lambda: write_lines(
        "ragged.csv",
        "{},{}",
        [(text.replace(" ", ", ", index % 4), label) for index, (text, label) in enumerate(LABELED_ROWS)],
    ),
    "c.arff": lambda: write_lines(
        "c.arff",
        "'{}',{}",
        LABELED_ROWS,
        "@relation r\n@attribute text string\n@attribute class {anger,joy,sadness}\n@data\n",
    ),
    "c.xlsx": lambda: write_workbook(LABELED_ROWS),
    "c.json pairs": lambda: write_json(LABELED_ROWS),
    "c.json columns": lambda: write_json(
        dict(zip(("text", "label"), zip(*LABELED_ROWS, strict=True), strict=True))
    ),
    "c.json groups": lambda: write_json(TEXTS_BY_LABEL),
    "c.json split": lambda: write_json({"columns": ["text", "label"], "data": LABELED_ROWS}),
    "c.json nested": lambda: write_json(
        [{"data": {"text": text, "label": label}} for text, label in LABELED_ROWS]
    ),
    "c.json label-studio": lambda: write_json(
        [
            {
                "id": index,
                "data": {"text": text},
                "annotations": [
                    {"result": [{"from_name": "label", "type": "choices", "value": {"choices": [label]}}]}
                ],
            }
            for index, (text, label) in enumerate(LABELED_ROWS)
        ]
    ),
    "c.json intents": lambda: write_json(
        {"intents": [{"tag": label, "patterns": texts} for label, texts in TEXTS_BY_LABEL.items()]}
    ),
}


@pytest.mark.parametrize("case", OTHER_WRITERS)
def test_write_corpus_preserves_marks_or_requires_copy(case):
    OTHER_WRITERS[case]()
    name = case.split()[0]
    workbench = open_test_workbench(name)
    documents = workbench.documents
    workbench.apply_change(make_accept_change(documents, [4, 5], (documents.labels + 1) % len(CLASSES)))
    if save_error := workbench.corpus.find_save_error(workbench.documents):
        assert "model-labelled" in save_error or name == "c.arff"
        with pytest.raises(InputError, match="in place"):
            save_corpus(workbench)
        name = f"copy{workbench.corpus.copy_suffix}"
    save_corpus(workbench, Path(name))
    saved_texts = read_corpus(name).documents.texts.gather(read_marked_indices(name))
    assert sorted(saved_texts) == sorted(documents.texts.gather([4, 5]))


def test_single_accepted_prediction_is_a_user_label():
    workbench = open_test_workbench(write_csv())
    accept_predictions(workbench, [100])
    save_corpus(workbench)
    assert "label_source" not in Path("c.csv").read_text()
    accept_predictions(workbench, [101, 102])
    accept_predictions(workbench, [101])
    assert workbench.dataset.model_labeled_indices.tolist() == [102]


def test_undo_removes_label_source_column(workbench):
    undo_change(workbench)
    save_corpus(workbench)
    assert Path("c.csv").read_text() == Path("before.csv").read_text()


def test_label_source_values_of_another_tool_are_preserved():
    write_lines("c.csv", "{},{},crowd", header="text,label,label_source\n")
    workbench = open_test_workbench("c.csv")
    accept_predictions(workbench, [100, 101])
    save_corpus(workbench)
    sources = pl.read_csv("c.csv")["label_source"]
    assert (sources == "model").arg_true().to_list() == [100, 101]
    assert (sources == "crowd").sum() == ROW_COUNT - 2


def test_user_label_clears_the_mark_of_a_row_with_no_label():
    write_lines("c.csv", "{},{},model", header="text,label,label_source\n")
    workbench = open_test_workbench("c.csv")
    workbench.apply_change(make_relabel_change(workbench.documents, 100, "joy"))
    save_corpus(workbench)
    assert read_corpus("c.csv").documents.true_labels[100] >= 0


def test_journal_restores_marks_of_added_file(workbench):
    other_workbench = open_test_workbench(write_lines("other.csv", "{},{}", LABELED_ROWS, "text,label\n"))
    journal = start_journal(other_workbench)
    other_workbench.apply_change(
        make_bulk_add_change(other_workbench.documents, read_corpus("c.csv").documents)
    )
    journal.close()
    save_corpus(restore_from_journal("other.csv"))
    assert read_marked_indices("other.csv") == list(range(60 + USER_LABEL_COUNT, 60 + ROW_COUNT))


def test_marks_in_version_0_2_metadata_move_to_corpus_file():
    workbench = open_test_workbench(write_csv())
    save_corpus_metadata(workbench)
    (path,) = Path(os.environ["NBTUI_STATE"]).glob("*.memo")
    # Version 0.2 stored the CRC-32 of each accepted document's label and text.
    hashes = [zlib.crc32((label + text).encode()) for text, label in ROWS[7:9]]
    path.write_text(json.dumps({"classes": CLASSES, "accepted": hashes}))
    workbench = open_test_workbench("c.csv")
    assert should_save_corpus(workbench)
    save_corpus(workbench)
    assert read_marked_indices("c.csv") == [7, 8]
    assert "accepted" not in json.loads(path.read_text())


@pytest.mark.parametrize("user_count", [0, 30, 200])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"variant": "fitted"},
        {"keywords": (("joy", ("bad",)), ("anger", ("bab",))), "learn_unlabelled": True},
        {"threshold": (("sadness", 0.4),)},
        {"priors": "uniform"},
    ],
    ids=["default", "fitted", "keywords", "threshold", "priors"],
)
def test_class_with_only_model_labels_is_trained_but_not_measured(user_count, settings):
    rows = [
        (text, label, "model" if label == "sadness" or index >= user_count else "")
        for index, (text, label) in enumerate(generate_rows(300))
    ]
    workbench = open_test_workbench(
        write_lines("c.csv", "{},{},{}", rows, "text,label,label_source\n"), **settings
    )
    runner = workbench.create_validation_runner()
    validation = runner.measure_sample_accuracy(
        runner.run_cross_validation(previous=runner.run_first_stage())
    )
    workbench.commit_validation(validation)
    assert "sadness" not in validation.out_of_fold.classes
    assert (validation.accuracy is None) == (user_count == 0)
    assert len(compute_held_out_document_scores(workbench, 299)) == len(CLASSES)
    assert build_final_classifier(workbench).classes == CLASSES
