"""Applying, undoing and redoing changes."""

import random

import numpy as np
import pytest

from nbtui.core import limits
from nbtui.core.errors import InputError
from nbtui.model.settings import Settings
from nbtui.workbench.edits import make_add_change, make_relabel_change, make_rename_class_change
from nbtui.workbench.term_query import TermQuery, run_term_query
from tests.support import build_canonical_counts, compute_scores_by_class
from tests.workbench.corpora import (
    INITIAL_OVERRIDES,
    accept_all_suggestions,
    generate_random_change,
    open_messages_workbench,
    open_minimal_workbench,
)
from tests.workbench.support import (
    get_workbench_rows,
    refit_stale_weights,
    replay_history,
    train_from_scratch,
    undo_change,
)

PROBE_TEXT = "a b c goods"


def assert_term_list_is_complete_and_sorted(classifier, expected_terms):
    """Assert that sorting by word lists `expected_terms` alphabetically, with subwords last."""
    terms = classifier.vocabulary.decode_terms(run_term_query(classifier, TermQuery("word")))
    expected_order = sorted(expected_terms, key=lambda term: (term[0] in "‹…", term))
    assert [term for term in terms if term in expected_terms] == expected_order


@pytest.mark.parametrize("seed", range(28))
def test_random_changes_and_undos_match_training_from_scratch(seed):
    overrides = INITIAL_OVERRIDES[seed % len(INITIAL_OVERRIDES)]
    rng = random.Random(seed)
    workbench = open_minimal_workbench(**overrides)
    initial_rows = get_workbench_rows(workbench)
    for _ in range(25):
        workbench.apply_change(generate_random_change(rng, workbench))
        reference = train_from_scratch(workbench)
        expected_counts = build_canonical_counts(reference)
        assert build_canonical_counts(workbench.classifier) == expected_counts
        assert_term_list_is_complete_and_sorted(workbench.classifier, expected_counts[1])
        if workbench.has_stale_weights:
            stale_scores = compute_scores_by_class(workbench.classifier, PROBE_TEXT)
            assert np.isfinite(list(stale_scores.values())).all()
            if rng.random() < 0.4:
                continue  # apply the next change on top of stale weights
            refit_stale_weights(workbench)
        expected_scores = compute_scores_by_class(reference, PROBE_TEXT)
        assert compute_scores_by_class(workbench.classifier, PROBE_TEXT) == expected_scores
    replay_history(workbench, undoing=True)
    assert get_workbench_rows(workbench) == initial_rows
    assert workbench.settings == Settings(**overrides)
    assert not workbench.is_modified


def test_apply_change_beyond_size_limit_changes_nothing(monkeypatch):
    workbench = open_minimal_workbench()
    initial_counts = build_canonical_counts(workbench.classifier)
    monkeypatch.setattr(limits, "MAX_TERM_CLASS_PAIRS", 100)
    with pytest.raises(InputError, match="limit"):
        workbench.apply_change(make_add_change(workbench.documents, " ".join(map(str, range(500))), "x"))
    assert build_canonical_counts(workbench.classifier) == initial_counts
    assert not workbench.is_modified


def test_undo_restores_model_labeled_marks():
    workbench = open_messages_workbench()
    accept_all_suggestions(workbench)
    assert workbench.dataset.model_labeled_indices.tolist() == [6, 7]
    workbench.apply_change(make_rename_class_change(workbench.documents, "neg", "top up"))
    workbench.apply_change(make_relabel_change(workbench.documents, 7, "top up"))
    assert workbench.dataset.model_labeled_indices.tolist() == [6]
    undo_change(workbench)
    assert workbench.dataset.model_labeled_indices.tolist() == [6, 7]
    undo_change(workbench)
    undo_change(workbench)
    assert workbench.dataset.model_labeled_indices.tolist() == []
    assert workbench.documents.get_label_names(np.array([6, 7])) == ["top up", ""]
