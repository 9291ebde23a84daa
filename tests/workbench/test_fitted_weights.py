"""Refitting and saving the weights of a linear SVM, and editing a model that has no corpus."""

from dataclasses import replace
from pathlib import Path

import pytest

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.workbench.edits import (
    make_add_change,
    make_delete_change,
    make_relabel_change,
    make_rename_class_change,
    make_settings_change,
)
from nbtui.workbench.persistence import write_corpus, write_model
from nbtui.workbench.settings_edits import get_next_variant
from tests.support import compute_scores_by_class, run_cli
from tests.workbench.support import open_test_workbench, refit_stale_weights, undo_change, validate_workbench


@pytest.fixture(autouse=True)
def corpus_file():
    rows = (f"word{index % 7} thing{index % 3} item{index},{'abc'[index % 3]}\n" for index in range(80))
    Path("c.csv").write_text("text,label\n" + "".join(rows))


def reopen_without_corpus(workbench):
    """Save the model as m.NB, delete its corpus, and open the model."""
    write_model(workbench, Path("m.NB"))
    Path("c.csv").unlink()
    return open_test_workbench("m.NB")


def test_stale_weights_are_used_until_refit_of_latest_revision_is_committed():
    workbench = open_test_workbench(variant="fitted", subwords=True)
    initial_scores = compute_scores_by_class(workbench.classifier, "thing1")
    workbench.apply_change(make_relabel_change(workbench.documents, 1, "a"))
    assert workbench.has_stale_weights
    assert compute_scores_by_class(workbench.classifier, "thing1") == initial_scores
    outdated_revision = workbench.revision
    outdated_classifier = workbench.create_refit_task()(ignore_progress)
    workbench.apply_change(make_relabel_change(workbench.documents, 4, "a"))
    assert not workbench.commit_weights(outdated_revision, outdated_classifier)
    assert compute_scores_by_class(refit_stale_weights(workbench), "thing1")["a"] > initial_scores["a"]
    workbench.apply_change(make_relabel_change(workbench.documents, 4, "a"))  # the same label again
    assert not workbench.has_stale_weights


def test_refit_task_ignores_terms_added_by_later_change():
    workbench = open_test_workbench(variant="fitted", subwords=True)
    initial = workbench.classifier
    refit_task = workbench.create_refit_task()
    workbench.apply_change(make_add_change(workbench.documents, "quite unheard of", "a"))
    refitted = refit_task(ignore_progress)
    assert refitted.statistics.term_count == initial.statistics.term_count
    assert initial.statistics.term_count < workbench.classifier.statistics.term_count
    expected_scores = compute_scores_by_class(initial, "thing1 unheard")
    assert compute_scores_by_class(refitted, "thing1 unheard") == expected_scores


@pytest.mark.parametrize("is_validated", [False, True])
@pytest.mark.parametrize("variant", ["fitted", "binary"])
def test_write_model_matches_train_command_after_edits(variant, is_validated):
    workbench = open_test_workbench(variant=variant, subwords=True)
    workbench.apply_change(make_delete_change([0, 5]))
    workbench.apply_change(make_add_change(workbench.documents, "quite new words", "d"))
    workbench.apply_change(make_add_change(workbench.documents, "without any label", ""))
    workbench.apply_change(make_rename_class_change(workbench.documents, "a", "z"))
    if is_validated:
        refit_stale_weights(workbench)
        validate_workbench(workbench)
    workbench.mark_corpus_saved(write_corpus(workbench, None))
    write_model(workbench, Path("app.NB"))
    assert run_cli("train", "c.csv", "--variant", variant, "--subwords", "-o", "cli.NB").exit_code == 0
    assert Path("app.NB").read_text(encoding="utf-8") == Path("cli.NB").read_text(encoding="utf-8")


def test_standalone_fitted_model_keeps_its_weights():
    original = open_test_workbench(variant="fitted")
    standalone = reopen_without_corpus(original)
    with pytest.raises(InputError, match="need the weights learned"):
        standalone.apply_change(make_settings_change(replace(standalone.settings, alpha=2)))
    standalone.apply_change(make_settings_change(replace(standalone.settings, variant="complement")))
    assert get_next_variant(standalone, "complement") == "fitted"
    undo_change(standalone)
    expected_scores = compute_scores_by_class(original.classifier, "thing1")
    assert compute_scores_by_class(standalone.classifier, "thing1") == expected_scores
    write_model(standalone, Path("resaved.NB"))
    assert Path("resaved.NB").read_bytes() == Path("m.NB").read_bytes()


def test_get_next_variant_skips_fitted_for_standalone_naive_bayes_model():
    standalone = reopen_without_corpus(open_test_workbench())
    assert get_next_variant(standalone, "complement") == "multinomial"
