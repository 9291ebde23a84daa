"""Editing, undoing, recovering and saving a multi-label corpus."""

import random

import numpy as np
import pytest

from nbtui.core.errors import InputError
from nbtui.core.label_sets import LabelSet
from nbtui.core.labels import DELETED
from nbtui.explain.one_vs_rest import build_binary_classifier
from nbtui.workbench.edits import (
    make_accept_suggestions_change,
    make_add_change,
    make_assign_change,
    make_bulk_add_change,
    make_delete_change,
    make_rename_class_change,
)
from nbtui.workbench.labeling import make_remove_class_change
from nbtui.workbench.persistence import write_corpus
from tests.multi_label.corpora import write_tagged_csv
from tests.support import build_canonical_counts, compute_scores_by_class
from tests.workbench.corpora import open_minimal_workbench
from tests.workbench.support import (
    get_workbench_rows,
    open_test_workbench,
    replay_history,
    restore_from_journal,
    start_journal,
    train_from_scratch,
)

NEW_LABELS = ["aaa", "zzz", "BUG", "login", "x; y", "[z]"]
TEXT = "refund the crash now"


def open_tagged_workbench(variant="multinomial"):
    write_tagged_csv("c.csv", 60)
    return open_test_workbench(variant=variant)


def generate_change(workbench, rng):
    documents = workbench.documents
    indices = rng.sample(np.flatnonzero(documents.labels != DELETED).tolist(), rng.choice([1, 5]))
    label = rng.choice(workbench.classes)
    match rng.randrange(8):
        case 0:
            return make_rename_class_change(documents, label, rng.choice(NEW_LABELS), workbench.settings)
        case 1:
            return make_add_change(documents, f"text {rng.random()}", f"new; {rng.choice(NEW_LABELS)}")
        case 2:
            return make_delete_change(indices[:1])
        case 3 if len(workbench.classes) > 3:
            return make_remove_class_change(workbench, label)
        case 4:
            workbench.commit_validation(workbench.create_validation_runner().run_cross_validation())
            return make_accept_suggestions_change(workbench, np.flatnonzero(documents.labels != DELETED)[:9])
        case 5 if change := workbench.history.peek_change(undoing=True):
            return change
    return make_assign_change(documents, indices, rng.choice([label, *NEW_LABELS, LabelSet(), ""]))


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_match_training_and_survive_crash_save_and_undo(seed):
    rng = random.Random(seed)
    workbench = open_tagged_workbench()
    initial_rows = get_workbench_rows(workbench)
    journal = start_journal(workbench)
    for _ in range(25):
        workbench.apply_change(generate_change(workbench, rng))
        retrained = train_from_scratch(workbench)
        assert build_canonical_counts(workbench.classifier) == build_canonical_counts(retrained)
    rows = get_workbench_rows(workbench)
    journal.close()
    workbench.listeners.clear()
    restored = restore_from_journal()
    assert get_workbench_rows(restored) == rows
    assert restored.classes == workbench.classes
    write_corpus(workbench, None)
    assert get_workbench_rows(open_test_workbench(variant="multinomial")) == rows
    replay_history(workbench, undoing=True)
    assert get_workbench_rows(workbench) == initial_rows


def test_renaming_a_label_keeps_its_weights_and_digit():
    workbench = open_tagged_workbench("fitted")
    scores = compute_scores_by_class(workbench.classifier, TEXT)
    workbench.apply_change(make_rename_class_change(workbench.documents, "billing", "zzz"))
    assert workbench.classes == ["zzz", "bug", "login", "urgent"]
    scores["zzz"] = scores.pop("billing")
    assert compute_scores_by_class(workbench.classifier, TEXT) == pytest.approx(scores)


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli", "fitted"])
def test_binary_classifier_has_the_score_of_its_label_after_an_edit(variant):
    workbench = open_tagged_workbench(variant)
    workbench.apply_change(make_add_change(workbench.documents, "refund now please", "billing; bug"))
    for label, score in compute_scores_by_class(workbench.classifier, TEXT).items():
        scores = compute_scores_by_class(build_binary_classifier(workbench.classifier, label), TEXT)
        assert scores[label] - scores[f"not {label}"] == pytest.approx(score)


def test_single_label_corpus_refuses_label_sets():
    tagged_documents = open_tagged_workbench().documents
    with pytest.raises(InputError, match="sets of labels"):
        make_bulk_add_change(open_minimal_workbench().documents, tagged_documents)
