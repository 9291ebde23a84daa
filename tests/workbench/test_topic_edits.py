"""Shaping topics, turning them into classes, and storing them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.labels import UNLABELED
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import SettingsOverrides
from nbtui.workbench.edits import get_document_label, make_relabel_change
from nbtui.workbench.labeling import DocumentQueue, compute_final_label_codes
from nbtui.workbench.persistence import get_topics_path, open_workbench, store_topics
from nbtui.workbench.topic_edits import (
    create_discovery_task,
    create_restore_task,
    create_split_task,
    make_discard_topic_change,
    make_merge_topics_change,
    make_topic_class_change,
)
from nbtui.workbench.topic_sets import CorpusTopic, TopicScope
from tests.workbench.corpora import generate_long_topic_texts
from tests.workbench.support import refit_stale_weights

TEXTS, LABELS = generate_long_topic_texts(20)
ALL_DOCUMENTS = TopicScope()


def open_texts(texts=TEXTS, **overrides):
    Path("texts.csv").write_text("text\n" + "\n".join(texts))
    return open_workbench("texts.csv", ReadOptions(), SettingsOverrides(overrides)).workbench


def discover_topics(workbench, scope=ALL_DOCUMENTS, topic_count=3):
    topic_set = create_discovery_task(workbench, scope, topic_count)(ignore_progress)
    workbench.topic_store.topic_sets[scope] = topic_set
    return topic_set


def get_topic_set(workbench):
    return workbench.topic_store.topic_sets[ALL_DOCUMENTS]


def list_true_labels(topic_set):
    return [{LABELS[index] for index in topic.document_indices} for topic in topic_set.topics]


def undo_change(workbench):
    workbench.apply_change(workbench.history.peek_change(undoing=True))


def test_merge_split_and_discard_are_undone_without_touching_the_model():
    workbench = open_texts()
    initial_set = discover_topics(workbench)
    first, second, third = list_true_labels(initial_set)
    workbench.apply_change(make_merge_topics_change(initial_set, 2, 0))
    assert list_true_labels(get_topic_set(workbench)) == [first | third, second]
    assert get_topic_set(workbench).topics[0].terms[:2] == tuple(
        topic.terms[0] for topic in initial_set.topics[::2]
    )
    workbench.apply_change(create_split_task(workbench, get_topic_set(workbench), 0)(ignore_progress))
    assert list_true_labels(get_topic_set(workbench)) in ([first, third, second], [third, first, second])
    workbench.apply_change(make_discard_topic_change(get_topic_set(workbench), 2))
    assert second not in list_true_labels(get_topic_set(workbench))
    assert (workbench.revision, workbench.is_modified) == (0, False)
    for _ in range(3):
        undo_change(workbench)
    assert get_topic_set(workbench) is initial_set


def test_deleted_documents_leave_their_topics():
    topic_set = discover_topics(open_texts())
    is_removed = np.array([label == "sport" for label in LABELS])
    is_removed[LABELS.index("food")] = True
    remaining_set = topic_set.without_documents(is_removed)
    assert sorted(len(topic.document_indices) for topic in remaining_set.topics) == [19, 20]
    assert remaining_set.scope_size == 39


def test_topic_of_one_document_cannot_be_split():
    workbench = open_texts()
    topic_set = replace(discover_topics(workbench), topics=(CorpusTopic(("goal",), np.array([0])),))
    with pytest.raises(InputError, match="too few"):
        create_split_task(workbench, topic_set, 0)(ignore_progress)


def test_topics_of_a_search_index_the_corpus():
    workbench = open_texts()
    topic_set = discover_topics(workbench, TopicScope("the"), None)
    indices = np.concatenate([topic.document_indices for topic in topic_set.topics])
    assert topic_set.scope_size == sum("the" in text for text in TEXTS)
    assert all("the" in TEXTS[index] for index in indices)


@pytest.mark.parametrize(("overrides", "has_keywords"), [({}, True), ({"variant": "bernoulli"}, False)])
def test_topic_becomes_model_labels_and_keeps_user_labels(overrides, has_keywords):
    workbench = open_texts(**overrides)
    topic_set = discover_topics(workbench)
    user_index, *other_indices = topic_set.topics[0].document_indices.tolist()
    workbench.apply_change(make_relabel_change(workbench.documents, user_index, "mine"))
    workbench.apply_change(make_topic_class_change(workbench, topic_set, 0, "named"))
    documents = workbench.documents
    assert get_document_label(documents, user_index) == "mine"
    assert {get_document_label(documents, index) for index in other_indices} == {"named"}
    assert np.flatnonzero(documents.is_model_labeled).tolist() == sorted(other_indices)
    assert bool(workbench.settings.keywords) == has_keywords
    undo_change(workbench)
    assert (workbench.classes, workbench.documents.model_labeled_count) == (["mine"], 0)


def test_final_labels_omit_stale_predictions_of_an_undone_class():
    workbench = open_texts()
    topic_set = discover_topics(workbench)
    for topic_index, label in enumerate("abc"):
        workbench.apply_change(make_topic_class_change(workbench, topic_set, topic_index, label))
    refit_stale_weights(workbench)
    workbench.commit_validation(workbench.create_validation_runner().run_first_stage())
    undo_change(workbench)
    assert set(compute_final_label_codes(workbench)[1].tolist()) == {UNLABELED, 0, 1}


def test_random_sample_can_be_labeled_when_every_document_is_model_labeled():
    workbench = open_texts()
    topic_set = discover_topics(workbench)
    for topic_index, (label,) in enumerate(list_true_labels(topic_set)):
        workbench.apply_change(make_topic_class_change(workbench, topic_set, topic_index, label))
    assert workbench.documents.model_labeled_count == len(TEXTS)
    queue = DocumentQueue(workbench)
    for _ in range(30):
        refit_stale_weights(workbench)
        runner = workbench.create_validation_runner()
        workbench.commit_validation(runner.measure_sample_accuracy(runner.run_first_stage()))
        index = queue.get_current_document()
        workbench.apply_change(make_relabel_change(workbench.documents, index, LABELS[index]))
    assert workbench.validation.sample_accuracy.accuracy == 1


def test_stored_topics_follow_their_texts_when_rows_change():
    workbench = open_texts()
    workbench.apply_change(make_merge_topics_change(discover_topics(workbench), 0, 1))
    store_topics(workbench)
    edited_texts = ["a new first row", *TEXTS[:0:-1]]
    (restored_set,) = create_restore_task(open_texts(edited_texts))(ignore_progress)
    assert restored_set.scope_size == len(TEXTS) - 1
    for restored, stored in zip(restored_set.topics, get_topic_set(workbench).topics, strict=True):
        assert restored.terms == stored.terms
        expected_texts = [TEXTS[index] for index in stored.document_indices if index]
        assert [edited_texts[index] for index in restored.document_indices] == expected_texts


def test_topics_file_is_removed_by_undo_and_ignored_if_damaged():
    workbench = open_texts()
    path = get_topics_path(workbench)
    workbench.apply_change(make_discard_topic_change(discover_topics(workbench), 0))
    store_topics(workbench)
    content = path.read_bytes()
    for length in (0, 20, len(content) // 2):
        path.write_bytes(content[:length])
        assert create_restore_task(workbench)(ignore_progress) == []
    undo_change(workbench)
    store_topics(workbench)
    assert not path.exists()
