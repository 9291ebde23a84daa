"""Opening and saving corpora and models, and recovering unsaved edits."""

import errno
import os
from pathlib import Path

import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.tui.workflows import save as save_flow
from tests.platforms import needs_windows
from tests.support import build_canonical_counts, run_cli
from tests.tui.driver import run_app

CORPUS_CSV = "id,text,label\r\n7,good fun,pos\r\n8,bad dull,neg\r\n9,good plot,pos\r\n10,dull plot,neg\r\n"


@pytest.fixture
def corpus_path():
    Path("c.csv").write_bytes(CORPUS_CSV.encode())
    return Path("c.csv")


async def test_save_writes_edited_example_beside_model():
    async with run_app() as driver:
        await driver.press_keys("tab", "d", "+", "@save")
        expected = build_canonical_counts(driver.workbench.classifier)
    assert sorted(os.listdir()) == ["movie-review.NB", "movie-review.csv"]  # noqa: PTH208
    async with run_app() as driver:
        assert build_canonical_counts(driver.workbench.classifier) == expected
        assert driver.workbench.settings.alpha == 2
        assert "movie-review.csv → movie-review.NB" in driver.text and "4 documents" in driver.text


async def test_first_save_offers_corpus_name_and_reopening_resumes(corpus_path):
    async with run_app(corpus_path) as driver:
        await driver.press_keys("tab", "+", "ctrl+s")
        assert "Save the model" in driver.text and "c.NB" in driver.text
        await driver.press_keys("enter", "+", "ctrl+s")
        assert "Saved c.NB" in driver.notification_text
    assert sorted(os.listdir()) == ["c.NB", "c.csv"]  # noqa: PTH208
    async with run_app(corpus_path) as driver:
        assert driver.workbench.settings.alpha == 5


async def test_corpus_resumes_from_model_with_default_name(corpus_path):
    run_cli("train", corpus_path, "--alpha", "2")
    async with run_app(corpus_path) as driver:
        await driver.press_keys("ctrl+s")
        assert "Saved movie-review.NB" in driver.notification_text
        assert driver.workbench.settings.alpha == 2


async def test_save_writes_same_bytes_as_train_command():
    async with run_app("example:sentiment") as driver:
        await driver.press_keys("@save")
    run_cli("train", "example:sentiment", "-o", "trained.NB")
    assert Path("trained.NB").read_bytes() == Path("sentiment.NB").read_bytes()


async def test_save_rewrites_corpus_file_before_and_after_undo(corpus_path):
    async with run_app(corpus_path) as driver:
        await driver.press_keys("tab", "1", "d", "@save")
        expected = CORPUS_CSV.replace("fun,pos", "fun,neg").replace("8,bad dull,neg\r\n", "")
        assert corpus_path.read_bytes().decode() == expected
        await driver.press_keys("ctrl+z", "ctrl+z", "@save")
    assert corpus_path.read_bytes().decode() == CORPUS_CSV


async def test_save_confirms_before_replacing_another_model(corpus_path):
    run_cli("train", "example:movie-review", "-o", "c.NB")
    original_bytes = Path("c.NB").read_bytes()
    async with run_app(corpus_path) as driver:
        await driver.press_keys("@save")
        assert "c.NB is already there" in driver.normalized_text
        await driver.press_keys("n", "enter")
    assert Path("c.NB").read_bytes() == original_bytes
    assert nbtui.load("c-2.NB").classes == ("neg", "pos")


async def test_save_detects_external_modification(corpus_path):
    async with run_app(corpus_path) as driver:
        corpus_path.write_bytes(CORPUS_CSV.encode() + b"11,new row,pos\r\n")
        await driver.press_keys("tab", "d", "@save")
        assert "Another program has changed c.csv" in driver.normalized_text
        await driver.press_keys("n", "enter")
    assert "new row" in corpus_path.read_text()
    assert "good fun" not in Path("c-edited.csv").read_text()


async def test_save_on_full_disk_preserves_file_and_edits(corpus_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with run_app(corpus_path) as driver:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            await driver.press_keys("tab", "d", "ctrl+q", "s", "enter")
        assert "No space left on device" in driver.notification_text
        assert corpus_path.read_bytes().decode() == CORPUS_CSV
        assert list(Path().iterdir()) == [corpus_path]
        await driver.press_keys("@save")
    assert "good fun" not in corpus_path.read_text()


@needs_windows
async def test_save_preserves_locked_file_and_succeeds_after_unlock(corpus_path):
    async with run_app(corpus_path) as driver:
        with corpus_path.open("rb"):
            await driver.press_keys("tab", "d", "ctrl+q", "s", "enter")
        assert "such as Excel" in driver.notification_text
        assert corpus_path.read_bytes().decode() == CORPUS_CSV
        assert list(Path().iterdir()) == [corpus_path]
        await driver.press_keys("@save")
    assert "good fun" not in corpus_path.read_text()


async def test_open_confirms_before_discarding_edits(corpus_path):
    async with run_app() as driver:
        await driver.press_keys("tab", "d", "ctrl+o", "c", "tab", "enter")
        assert "Save your changes" in driver.normalized_text
        await driver.press_keys("escape")
        assert "4 documents · 7 words" in driver.normalized_text
        await driver.press_keys("ctrl+o", *"c.csv", "enter", "d")
        assert "good fun" in driver.normalized_text
    async with run_app() as driver:
        assert "70.07%" in driver.normalized_text  # Discarded edits are not offered for recovery.


async def test_open_reports_import_format_and_notes(corpus_path):
    corpus_path.write_bytes(
        CORPUS_CSV.encode() + b"11,,pos\r\n12,no label,\r\n13,loud,POS\r\n14,lone one,odd\r\n"
    )
    async with run_app(corpus_path) as driver:
        assert "text from 'text', label from 'label'" in driver.notification_text
        assert "And 3 more" in driver.notification_text
        await driver.run_palette_command("notes")
        assert "'POS' are one class" in driver.normalized_text


async def test_open_failure_keeps_current_corpus():
    Path("bad.NB").write_text("nbtui Naive Bayes model, format 1\n")
    async with run_app() as driver:
        await driver.press_keys("tab", "d", "ctrl+o", *"bad.NB", "enter", "d")
        assert "damaged" in driver.notification_text
        assert "4 documents" in driver.normalized_text


async def test_open_loads_model_with_missing_corpus(corpus_path):
    run_cli("train", corpus_path)
    corpus_path.unlink()
    async with run_app() as driver:
        assert "c.csv, is missing" in driver.notification_text
        await driver.press_keys(*"dull", "tab", "+", "@save", "a")
        assert "Prediction: neg" in driver.normalized_text
        assert "dull 2 0 2" in driver.normalized_text
        assert "needs the documents" in driver.notification_text
    model = nbtui.load("movie-review.NB")
    assert model.settings.alpha == 2
    assert model.classifier.statistics.document_count == 4


@pytest.mark.parametrize(("key", "expected_document_count"), [("r", 5), ("escape", 4)])
async def test_open_offers_retraining_for_modified_corpus(corpus_path, key, expected_document_count):
    run_cli("train", corpus_path)
    corpus_path.write_bytes(CORPUS_CSV.encode() + b"11,new row,pos\r\n")
    async with run_app() as driver:
        assert "c.csv has changed since this model was saved" in driver.normalized_text
        await driver.press_keys(key)
        assert driver.workbench.classifier.statistics.document_count == expected_document_count
        assert driver.workbench.is_modified == (key == "r")


async def test_read_dialog_resolves_ambiguous_encoding_and_model_stores_it():
    Path("c.csv").write_bytes(CORPUS_CSV.replace("good", "très bon").encode("cp1252"))
    async with run_app("c.csv") as driver:
        assert "not valid UTF-8" in driver.normalized_text
        await driver.press_keys(*"cp1252")
        assert "très bon fun" in driver.normalized_text
        await driver.press_keys("enter", "@save")
    async with run_app("c.csv") as driver:
        assert "très bon fun" in driver.normalized_text


async def test_recovery_restores_unsaved_edits(corpus_path):
    async with run_app(corpus_path) as driver:
        await driver.press_keys(
            "tab", "d", "@save", "a", *"new one", "enter", "enter", "ctrl+z", "ctrl+z", "+"
        )
        expected = build_canonical_counts(driver.workbench.classifier)
    async with run_app() as driver:
        assert "unsaved changes to c.csv" in driver.normalized_text
        await driver.press_keys("r")
        assert build_canonical_counts(driver.workbench.classifier) == expected
        assert driver.workbench.settings.alpha == 2
        await driver.press_keys("@save")
    async with run_app("c.NB") as driver:
        assert build_canonical_counts(driver.workbench.classifier) == expected


async def test_recovery_restores_edits_after_partial_save(corpus_path, monkeypatch):
    def raise_input_error(workbench, path):
        raise InputError("The disk is full.")

    monkeypatch.setattr(save_flow, "write_model", raise_input_error)
    async with run_app(corpus_path) as driver:
        await driver.press_keys("tab", "d", "@save", "a", *"new one", "enter", "enter")
        expected = build_canonical_counts(driver.workbench.classifier)
    async with run_app(corpus_path) as driver:
        await driver.press_keys("r")
        assert build_canonical_counts(driver.workbench.classifier) == expected


async def test_read_dialog_takes_labels_from_file_names():
    Path("news").mkdir()
    Path("news/True.csv").write_text("text,desk\nrates rose again,city\nshares fell today,city\n")
    Path("news/Fake.csv").write_text("text,desk\naliens landed here,city\nthe moon is cheese,city\n")
    async with run_app("news", size=(80, 24)) as driver:
        assert "“Label from:" in driver.normalized_text
        await driver.press_keys("right")
        assert "label from the file's name" in driver.normalized_text
        await driver.press_keys("enter")
        assert sorted(driver.workbench.classifier.classes) == ["Fake", "True"]
