"""A workbench that learns from keywords and unlabelled documents."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nbtui.core import limits
from nbtui.corpus.table import ReadOptions
from nbtui.workbench.edits import (
    make_accept_change,
    make_add_change,
    make_bulk_relabel_change,
    make_delete_change,
    make_keywords_change,
    make_relabel_change,
    make_rename_class_change,
    make_settings_change,
)
from nbtui.workbench.persistence import open_workbench, should_save_corpus, write_corpus, write_model
from nbtui.workbench.settings_edits import get_next_variant
from nbtui.workbench.term_query import TermQuery, compute_term_document_counts, run_term_query
from tests.support import compute_scores_by_class, make_unique_words, run_cli
from tests.workbench.support import (
    KEYWORDS,
    open_test_workbench,
    refit_stale_weights,
    replay_history,
    restore_from_journal,
    run_first_stage,
    start_journal,
    write_unlabeled_corpus,
)

ALTERNATING_LABELS = ("sport", "food")


@pytest.fixture
def workbench():
    write_unlabeled_corpus()
    return open_test_workbench()


def test_open_workbench_enables_semi_supervised_learning_for_unlabeled_corpus(workbench):
    assert workbench.settings.learn_unlabelled
    assert not workbench.is_modified
    assert not open_test_workbench(learn_unlabelled=False).settings.is_semi_supervised
    assert not open_test_workbench(variant="complement").settings.is_semi_supervised
    assert open_test_workbench(keywords=KEYWORDS).classes == ["food", "sport"]
    assert get_next_variant(workbench, "multinomial") == "binary"
    assert get_next_variant(workbench, "binary") == "multinomial"


def test_open_workbench_disables_semi_supervised_learning_beyond_size_limit(monkeypatch):
    write_unlabeled_corpus()
    monkeypatch.setattr(limits, "MAX_DOCUMENT_TERM_PAIRS", 10)
    result = open_workbench("c.csv", ReadOptions(), {})
    assert not result.workbench.settings.is_semi_supervised
    assert "without learning" in result.notes[-1]


def test_open_workbench_detects_changed_unlabeled_documents(workbench):
    workbench.apply_change(make_keywords_change(workbench, KEYWORDS))
    write_model(workbench, Path("m.NB"))
    write_unlabeled_corpus(100)
    assert open_workbench("m.NB", ReadOptions(), {}).retrained_workbench


def test_term_document_counts_include_unlabeled_documents_after_edits(workbench):
    workbench.apply_change(make_delete_change([0]))
    workbench.apply_change(make_relabel_change(workbench.documents, 4, "sport"))
    workbench.apply_change(make_add_change(workbench.documents, "goal goal fresh", ""))
    classifier = workbench.classifier
    frequencies = workbench.unlabeled_document_frequencies
    deleted_term = make_unique_words(0).split()[0]
    term_ids = classifier.vectorizer.find_term_ids(["goal", "fresh", deleted_term])
    assert compute_term_document_counts(classifier, frequencies)[term_ids].tolist() == [23, 1, 0]
    sorted_term_ids = run_term_query(classifier, TermQuery(), unlabeled_frequencies=frequencies)
    assert classifier.vocabulary.decode_terms(sorted_term_ids[:1]) == ["the"]


def test_keywords_suggest_labels_without_modifying_corpus(workbench):
    workbench.apply_change(make_keywords_change(workbench, KEYWORDS))
    refit_stale_weights(workbench)
    workbench.commit_validation(run_first_stage(workbench))
    assert workbench.count_suggested_labels() == {"food": 45, "sport": 45}
    assert workbench.is_modified
    assert not should_save_corpus(workbench)
    hidden_indices = workbench.hidden_prediction_indices.tolist()
    assert hidden_indices
    assert {workbench.get_suggested_label(index) for index in hidden_indices} == {None}


def test_first_stage_gives_same_suggestions_as_cross_validation(workbench):
    workbench.apply_change(make_keywords_change(workbench, KEYWORDS))
    workbench.apply_change(make_bulk_relabel_change(workbench.documents, np.arange(0, 60, 2), "sport"))
    refit_stale_weights(workbench)
    first_stage = run_first_stage(workbench)
    cross_validation = workbench.create_validation_runner().run_cross_validation()
    assert not first_stage.has_folds
    assert cross_validation.has_folds
    assert first_stage.queue.document_indices.tolist() == cross_validation.queue.document_indices.tolist()
    assert first_stage.suggested_codes[60:].tolist() == cross_validation.suggested_codes[60:].tolist()


def test_accepted_predictions_do_not_change_sample_accuracy(workbench):
    def run_validation():
        refit_stale_weights(workbench)
        return workbench.create_validation_runner().measure_sample_accuracy(run_first_stage(workbench))

    workbench.apply_change(make_keywords_change(workbench, KEYWORDS))
    for step in range(36):
        index = int(run_validation().queue.document_indices[0])
        workbench.apply_change(make_relabel_change(workbench.documents, index, ALTERNATING_LABELS[step % 2]))
    validation = run_validation()
    accepted_indices = validation.queue.document_indices[1:]
    workbench.apply_change(
        make_accept_change(workbench.documents, accepted_indices, validation.suggested_codes)
    )
    assert validation.sample_accuracy.accuracy is not None
    assert run_validation().sample_accuracy == validation.sample_accuracy


def test_keywords_follow_renamed_class_through_undo_and_recovery(workbench):
    journal = start_journal(workbench)
    workbench.apply_change(make_keywords_change(workbench, KEYWORDS | {"drink": ["salt"]}))
    workbench.apply_change(make_relabel_change(workbench.documents, 0, "sport"))
    workbench.apply_change(
        make_rename_class_change(workbench.documents, "sport", "games", workbench.settings)
    )
    workbench.apply_change(make_rename_class_change(workbench.documents, "drink", "food", workbench.settings))
    assert dict(workbench.settings.keywords) == {"food": ("salt", "soup", "unheard"), "games": ("goal",)}
    expected_scores = compute_scores_by_class(refit_stale_weights(workbench), "team")
    assert list(expected_scores) == ["food", "games"]
    replay_history(workbench, undoing=True)
    assert workbench.classes == []
    assert not workbench.is_modified
    replay_history(workbench, undoing=False)
    journal.close()
    restored = restore_from_journal()
    assert compute_scores_by_class(refit_stale_weights(workbench), "team") == expected_scores
    assert compute_scores_by_class(refit_stale_weights(restored), "team") == expected_scores


@pytest.mark.parametrize("labeled_count", [0, 60])
@pytest.mark.parametrize("subwords", [False, True])
def test_write_model_matches_train_command_and_reopens(workbench, labeled_count, subwords):
    workbench.apply_change(make_keywords_change(workbench, KEYWORDS | {"gone": ["never"]}))
    workbench.apply_change(make_keywords_change(workbench, KEYWORDS))
    workbench.apply_change(make_settings_change(replace(workbench.settings, subwords=subwords)))
    for index in range(labeled_count):
        workbench.apply_change(make_relabel_change(workbench.documents, index, ALTERNATING_LABELS[index % 2]))
    refit_stale_weights(workbench)
    workbench.commit_validation(run_first_stage(workbench))
    if should_save_corpus(workbench):
        workbench.mark_corpus_saved(write_corpus(workbench, None))
    write_model(workbench, Path("app.NB"))
    flags = ["--learn-unlabelled", "--keywords", "sport=goal", "--keywords", "food=soup,unheard"]
    assert run_cli("train", "c.csv", *flags, *["--subwords"] * subwords, "-o", "cli.NB").exit_code == 0
    assert Path("app.NB").read_text(encoding="utf-8") == Path("cli.NB").read_text(encoding="utf-8")

    reopened = open_test_workbench("app.NB")
    assert (reopened.documents.labels >= 0).sum() == labeled_count
    assert len(reopened.documents) == 90

    Path("c.csv").unlink()
    standalone = open_test_workbench("app.NB")
    expected_scores = compute_scores_by_class(workbench.classifier, "team")
    assert compute_scores_by_class(standalone.classifier, "team") == pytest.approx(expected_scores)
    assert get_next_variant(standalone, "multinomial") == "multinomial"
