"""The export of final labels, and its summary sheet."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import nbtui
from nbtui.core.labels import UNLABELED, decode_labels
from nbtui.corpus.table import ReadOptions
from nbtui.evaluation.active_learning import build_active_learning_queue
from nbtui.evaluation.prevalence import estimate_positive_count
from nbtui.model.settings import SettingsOverrides
from nbtui.workbench.edits import make_bulk_relabel_change, make_relabel_change
from nbtui.workbench.labeling import compute_final_label_codes, make_new_classes_change
from nbtui.workbench.persistence import open_workbench
from nbtui.workbench.predictions import write_final_labels
from tests.embedding_models import generate_topic_texts, write_embedding_model
from tests.multi_label.corpora import generate_tagged_texts
from tests.workbench.support import refit_stale_weights, run_first_stage

TEXTS, TOPICS = generate_topic_texts(60)


def open_table(table, **options):
    table.write_csv("c.csv")
    return open_workbench("c.csv", ReadOptions(**options), SettingsOverrides()).workbench


def list_random_sample(workbench, size):
    """With equal margins, the whole queue is in the random order."""
    queue = build_active_learning_queue(workbench.dataset, np.zeros(len(workbench.dataset)))
    return queue.document_indices[:size].tolist()


def read_summary(path):
    rows = list(openpyxl.load_workbook(path)["Summary"].values)
    class_rows = rows[4 : next(index for index, row in enumerate(rows) if row[0] == "All documents")]
    return {row[0]: dict(zip(rows[3], row, strict=True)) for row in class_rows}


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet", "out.xlsx"])
def test_user_label_outranks_prediction_and_predictions_read_back_as_model_labels(name):
    labels = ["money", *TOPICS[1:60], *[None] * 120]
    sources = [None, "model", *[None] * 178]
    write_final_labels(
        open_table(pl.DataFrame({"theme": labels, "text": TEXTS, "label_source": sources})), Path(name)
    )
    contents = nbtui.read(name, label="theme", member="Documents" if name == "out.xlsx" else None)
    assert list(contents.labels) == ["money", *TOPICS[1:]]
    is_model_labeled = [isinstance(label, nbtui.ModelLabel) for label in contents.labels]
    assert is_model_labeled == [False, True, *[False] * 58, *[True] * 120]


def test_workbook_has_counts_intervals_and_every_row():
    table = pl.DataFrame({"review": [*TEXTS, "=1+1", None], "stars": [1, 5] * 91})
    workbench = open_table(table, new_label="theme")
    for index in list_random_sample(workbench, 30):
        workbench.apply_change(make_relabel_change(workbench.documents, index, [*TOPICS, "food"][index]))
    assert write_final_labels(workbench, Path("out.xlsx")) == []
    sheet = openpyxl.load_workbook("out.xlsx")["Documents"]
    header, *rows = sheet.values
    assert header == ("review", "stars", "theme", "label_source")
    assert (sheet.freeze_panes, sheet.auto_filter.ref, sheet["A182"].data_type) == ("A2", "A1:D183", "s")
    assert rows[1][1] == 5
    assert [row[3] for row in rows].count("user") == 30
    summary = read_summary("out.xlsx")
    assert sum(row["Estimated true"] for row in summary.values()) == pytest.approx(1)
    for label, row in summary.items():
        assert row["Documents"] == [cells[2] for cells in rows].count(label)
        assert row["Percent"] == pytest.approx(row["Documents"] / 181)
        assert 0.1 < row["95% lower"] < 1 / 3 < row["95% upper"] < 0.6


def open_with_topic_classes(overrides, user_class="other"):
    """Model labels cover most of sport and food. Money is `user_class`, which has only the user's labels."""
    texts, topics = generate_topic_texts(200)
    noise_texts = np.random.default_rng(0).permutation(texts)
    texts = [f"{text} {' '.join(noise.split()[:4])}" for text, noise in zip(texts, noise_texts, strict=True)]
    true_labels = np.where(np.array(topics) == "money", user_class, topics)
    pl.DataFrame({"text": texts}).write_csv("c.csv")
    workbench = open_workbench("c.csv", ReadOptions(), SettingsOverrides(overrides)).workbench
    workbench.apply_change(make_new_classes_change(workbench, f"sport, food, {user_class}", []))
    for label in ("sport", "food"):
        indices = np.flatnonzero(true_labels == label)[-160:]
        change = make_bulk_relabel_change(workbench.documents, indices, label)
        workbench.apply_change(replace(change, is_model_labeled=np.ones(len(indices), bool)))
    for index in range(30):
        workbench.apply_change(make_relabel_change(workbench.documents, index, str(true_labels[index])))
    return workbench, true_labels


@pytest.fixture(params=["words", "embeddings"])
def overrides(request, tmp_path):
    if request.param == "words":
        return {"learn_unlabelled": True}
    return {"embeddings": write_embedding_model(tmp_path / "embeddings")}


@pytest.mark.parametrize("user_class", ["other", "rest"])
def test_model_labels_do_not_shrink_class_with_only_user_labels(overrides, user_class):
    workbench, true_labels = open_with_topic_classes(overrides, user_class)
    indices = np.flatnonzero(workbench.documents.labels == UNLABELED)
    batches = refit_stale_weights(workbench).predict_dataset(workbench.dataset.select_rows(indices))
    predicted_labels = [label for _, predictions in batches for label in predictions.labels]
    true_share = np.mean(true_labels[indices] == user_class)
    # The tolerance allows for embeddings, with which the priors are enforced only in part.
    assert np.mean(np.array(predicted_labels) == user_class) == pytest.approx(true_share, abs=0.2)


def test_export_equals_labels_on_screen_before_and_after_validation(overrides):
    workbench, _ = open_with_topic_classes(overrides)
    # The saved model learns these model labels, and the model on screen does not.
    indices = np.arange(302, 600, 3)
    change = make_bulk_relabel_change(workbench.documents, indices, "sport")
    workbench.apply_change(replace(change, is_model_labeled=np.ones(len(indices), bool)))
    write_final_labels(workbench, Path("pending.csv"))
    refit_stale_weights(workbench)
    assert workbench.commit_validation(run_first_stage(workbench))
    write_final_labels(workbench, Path("validated.csv"))
    classes, codes = compute_final_label_codes(workbench)
    for name in ("pending.csv", "validated.csv"):
        assert pl.read_csv(name)["label"].to_list() == decode_labels(codes, classes)


def test_summary_has_no_intervals_without_random_sample():
    workbench = open_table(pl.DataFrame({"text": TEXTS, "label": [*TOPICS[:6], *[None] * 174]}))
    assert "no intervals" in write_final_labels(workbench, Path("out.xlsx"))[0]
    assert "95% lower" not in read_summary("out.xlsx")["sport"]


def test_multi_label_summary_counts_each_label():
    texts, label_lists = generate_tagged_texts(200)
    cells = ["; ".join(labels) or "(none)" for labels in label_lists]
    sample = set(list_random_sample(open_table(pl.DataFrame({"text": texts})), 80))
    table = pl.DataFrame(
        {"text": texts, "tags": [cell if index in sample else None for index, cell in enumerate(cells)]}
    )
    write_final_labels(open_table(table, label="tags", multi_label=True), Path("out.xlsx"))
    final_lists = nbtui.read("out.xlsx", label="tags", multi_label=True, member="Documents").labels
    summary = read_summary("out.xlsx")
    assert summary.keys() == {label for labels in label_lists for label in labels}
    for label, row in summary.items():
        assert row["Documents"] == sum(label in labels for labels in final_lists)
        assert row["95% lower"] < np.mean([label in labels for labels in label_lists]) < row["95% upper"]


@pytest.mark.parametrize(("prevalence", "sample_size"), [(0.3, 30), (0.03, 50), (0.3, 300)])
def test_interval_covers_true_count_despite_biased_predictions(prevalence, sample_size):
    generator = np.random.default_rng(0)
    groups = np.arange(1_000)
    is_covered = []
    for _ in range(400):
        labels = generator.random(sample_size + len(groups)) < prevalence
        predictions = generator.random(len(labels)) < np.where(labels, 0.9, 0.2)
        _, lower, upper = estimate_positive_count(
            labels[:sample_size], predictions[:sample_size], predictions[sample_size:], groups
        )
        is_covered.append(lower <= labels[sample_size:].sum() <= upper)
    assert np.mean(is_covered) > 0.94
