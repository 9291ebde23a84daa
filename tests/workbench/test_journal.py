"""Recovering unsaved changes from the journal. Closing a journal without deleting it simulates a crash."""

import json
import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.workbench.edits import (
    get_document_label,
    make_add_change,
    make_bulk_add_change,
    make_bulk_relabel_change,
    make_delete_change,
    make_edit_change,
    make_relabel_change,
    make_rename_class_change,
    make_settings_change,
)
from nbtui.workbench.journal import connect_journal, find_recoverable_journal
from nbtui.workbench.persistence import write_corpus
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
    open_test_workbench,
    refit_stale_weights,
    restore_from_journal,
    start_journal,
    undo_change,
)


@pytest.mark.parametrize("seed", range(25))
def test_journal_restores_random_changes_and_saves(seed):
    rng = random.Random(seed)
    workbench = open_minimal_workbench(**INITIAL_OVERRIDES[seed % len(INITIAL_OVERRIDES)])
    journal = start_journal(workbench)
    for _ in range(15):
        workbench.apply_change(generate_random_change(rng, workbench))
        if rng.random() < 0.15:
            workbench.mark_corpus_saved(write_corpus(workbench, None))
            workbench.mark_model_saved(workbench.model_path, None)
            journal.reset_baseline()
    workbench.apply_change(make_add_change(workbench.documents, "the last word", "x"))
    assert find_recoverable_journal("c.csv") is None  # an open journal is locked
    journal.close()
    assert find_recoverable_journal("other.csv") is None
    restored = restore_from_journal()
    assert sorted(get_workbench_rows(restored)) == sorted(get_workbench_rows(workbench))
    assert restored.settings == workbench.settings
    assert build_canonical_counts(restored.classifier) == build_canonical_counts(workbench.classifier)
    expected_scores = compute_scores_by_class(refit_stale_weights(workbench), "a b word")
    assert compute_scores_by_class(refit_stale_weights(restored), "a b word") == expected_scores


def test_journal_restores_bulk_changes_and_model_labels_after_save():
    workbench = open_messages_workbench()
    journal = start_journal(workbench)
    accept_all_suggestions(workbench)
    workbench.apply_change(make_delete_change([0]))
    workbench.mark_corpus_saved(write_corpus(workbench, None))
    journal.reset_baseline()
    workbench.apply_change(make_bulk_relabel_change(workbench.documents, np.array([1, 7]), "x"))
    undo_change(workbench)
    workbench.apply_change(make_bulk_relabel_change(workbench.documents, np.array([2, 6]), "y"))
    journal.close()
    restored, journal = find_recoverable_journal("c.csv").restore_workbench()
    journal.delete_file()
    model_labeled_texts = restored.documents.texts.gather(restored.dataset.model_labeled_indices)
    assert model_labeled_texts.to_list() == ["good fun eight"]
    assert restored.documents.get_label_names(np.array([0, 1, 5])) == ["top up", "y", "y"]
    undo_change(restored)
    assert restored.documents.get_label_names(np.array([1, 5])) == ["top up", "neg"]


def test_journal_without_model_label_key_restores_user_labels():
    workbench = open_messages_workbench()
    journal = start_journal(workbench)
    accept_all_suggestions(workbench)
    journal.close()
    with closing(connect_journal(find_recoverable_journal("c.csv").path)) as connection:
        connection.execute("UPDATE entries SET json = json_remove(json, '$.guessed')")
    restored = restore_from_journal()
    assert get_document_label(restored.documents, 6) == "neg"
    assert len(restored.dataset.model_labeled_indices) == 0


def test_journal_restores_threshold_of_renamed_class():
    Path("c.csv").write_text("text,label\ngood fun,pos\nbad dull,neg\nso good,\n")
    workbench = open_test_workbench()
    journal = start_journal(workbench)
    workbench.apply_change(make_settings_change(replace(workbench.settings, threshold=(("pos", 0.9),))))
    workbench.apply_change(make_rename_class_change(workbench.documents, "pos", "liked", workbench.settings))
    journal.close()
    assert restore_from_journal().settings.threshold == (("liked", 0.9),)


def test_journal_restores_extra_cells_of_added_and_undeleted_rows():
    Path("c.csv").write_text("id,text,label\nT1,a b,y\nT2,b c,x\n")
    Path("new.csv").write_text("id,text\nT3,c d\n")
    workbench = open_test_workbench()
    workbench.apply_change(make_delete_change([0]))
    workbench.mark_corpus_saved(write_corpus(workbench, None))
    journal = start_journal(workbench)
    undo_change(workbench)
    new_documents = read_corpus("new.csv", require_labels=False).documents
    workbench.apply_change(make_bulk_add_change(workbench.documents, new_documents))
    journal.close()
    write_corpus(restore_from_journal(), None)
    assert Path("c.csv").read_text() == "id,text,label\nT2,b c,x\nT1,a b,y\nT3,c d,\n"


def test_journal_is_rejected_and_exported_after_rows_are_reordered():
    workbench = open_minimal_workbench()
    journal = start_journal(workbench)
    workbench.apply_change(make_edit_change(workbench.documents, 0, "my long edit", "x"))
    journal.close()
    Path("c.csv").write_text("text,label\nb c,x\na b,y\nc d,y\nd a,x\n")
    recoverable_journal = find_recoverable_journal(None)
    with pytest.raises(InputError, match="has changed"):
        recoverable_journal.restore_workbench()
    assert "my long edit" in recoverable_journal.convert_to_json_lines().read_text()


@pytest.mark.parametrize("new_row", ["a b,x", "A b!,y", "b a,y"])
def test_journal_is_rejected_and_exported_with_texts_after_row_changes(new_row):
    workbench = open_minimal_workbench()
    journal = start_journal(workbench)
    workbench.apply_change(make_relabel_change(workbench.documents, 2, "z"))
    workbench.apply_change(make_delete_change([3]))
    journal.close()
    Path("c.csv").write_text(Path("c.csv").read_text().replace("a b,y", new_row))
    recoverable_journal = find_recoverable_journal("c.csv")
    with pytest.raises(InputError, match="has changed"):
        recoverable_journal.restore_workbench()
    exported_lines = recoverable_journal.convert_to_json_lines().read_text().splitlines()
    assert list(map(json.loads, exported_lines)) == [
        {"edit": "change a label", "document": 3, "text": "c d", "label": "z"},
        {"edit": "delete", "document": 4, "text": "d a", "label": None},
    ]
