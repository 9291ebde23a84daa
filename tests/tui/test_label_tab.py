"""The Label tab's keywords, documents, predictions, classes and switches."""

import re
from pathlib import Path

import pytest

from nbtui.workbench.edits import get_document_label
from tests.embedding_models import generate_topic_texts, write_embedding_model
from tests.tui.driver import run_app

ADD_SPORT_KEYS = ("a", *"sport", "tab", *"goal", "enter")
ADD_FOOD_KEYS = ("a", *"food", "tab", *"soup", "enter")
ADD_NAMES_KEYS = ("a", *"sport, money, food", "enter")


@pytest.fixture
def news_path():
    topics = ("goal match team", "soup bread salt", "bank money loan")
    rows = (f"N{index},about {topics[index % 3]} and w{index} today\n" for index in range(60))
    Path("news.csv").write_text("id,text\n" + "".join(rows))
    return "news.csv"


@pytest.fixture
def topic_labels(monkeypatch):
    """Write texts.csv, make the offered embedding model a tiny local one, and return the true labels."""
    model_path = write_embedding_model(Path("vectors").absolute())
    monkeypatch.setattr("nbtui.workbench.embedding_offer.suggest_embedding_model", lambda _: model_path)
    texts, labels = generate_topic_texts(20)
    Path("texts.csv").write_text("text\n" + "\n".join(texts))
    return labels


def get_document_index(driver):
    return int(re.search(r"Document (\d+)", driver.text)[1]) - 1


async def test_semi_supervised_switch_changes_variant_and_is_undone():
    Path("c.csv").write_text("text,label\ngood fun,pos\nbad dull,neg\nso good,\nso dull,\n")
    async with run_app("c.csv", (80, 24), variant="bernoulli") as driver:
        await driver.press_keys("ctrl+g")
        assert "Semi-supervised learning ○── off" in driver.normalized_text
        await driver.click_text("Semi-supervised learning")
        assert "Semi-supervised learning ━━● on" in driver.normalized_text
        assert driver.workbench.settings.variant == "multinomial"
        await driver.press_keys("space")
        assert not driver.workbench.settings.is_semi_supervised
        await driver.press_keys("ctrl+z", "ctrl+z")
        assert driver.workbench.settings.variant == "bernoulli"
        await driver.press_keys("f2")
        await driver.run_palette_command("turn semi-supervised")
        assert driver.workbench.settings.learn_unlabelled


async def test_document_is_skipped_labeled_by_click_and_restored_by_undo():
    Path("c.csv").write_text("text,label\ngood fun,pos\nbad dull,neg\nso good,\nso dull,\n")
    async with run_app("c.csv", (80, 24)) as driver:
        await driver.press_keys("ctrl+g")
        skipped_index = get_document_index(driver)
        assert not driver.workbench.uses_validation_sample
        await driver.press_keys("n")
        labeled_index = get_document_index(driver)
        assert labeled_index != skipped_index
        await driver.click_text(" 2 pos ")
        assert get_document_label(driver.workbench.documents, labeled_index) == "pos"
        assert driver.workbench.uses_validation_sample
        assert get_document_index(driver) == skipped_index
        await driver.press_keys("ctrl+z")
        assert get_document_index(driver) == labeled_index
        await driver.press_keys("l", *"new", "enter", "1")
        assert driver.workbench.classes == ["neg", "pos", "new"]
        assert "Every document has a label" in driver.text


async def test_keyword_suggestions_are_shown_in_context_and_accepted_moved_or_rejected(news_path):
    async with run_app(news_path) as driver:
        await driver.press_keys(*ADD_SPORT_KEYS, *ADD_FOOD_KEYS)
        await driver.click_text("Keywords")
        suggestions = []
        for key in ("y", "1", "n"):
            suggestions.append(re.search(r"▌ (\w+) +(sport|food)", driver.text).groups())
            assert f"“{suggestions[-1][0]}” in context" in driver.text
            await driver.press_keys(key)
        (accepted, accepted_label), (moved, _), (rejected, _) = suggestions
        keywords = dict(driver.workbench.settings.keywords)
        assert accepted in keywords[accepted_label]
        assert moved in keywords["sport"]
        assert driver.workbench.settings.ignore == (rejected,)


async def test_reopening_corpus_restores_keywords_and_class_order(news_path):
    async with run_app(news_path, (80, 24)) as driver:
        await driver.press_keys(*ADD_SPORT_KEYS, *ADD_FOOD_KEYS, "tab", "tab")
        assert re.search(r"id N\d+", driver.normalized_text)
        assert "0/10" in driver.text
        await driver.press_keys("1", "@save")
        assert "1/10" in driver.text
        settings = driver.workbench.settings
    async with run_app(news_path) as driver:
        assert "Resumed with the settings of news.NB" in driver.notification_text
        assert (driver.workbench.settings, driver.workbench.classes) == (settings, ["sport", "food"])


async def test_class_is_listed_edited_renamed_and_removed(news_path):
    async with run_app(news_path) as driver:
        workbench = driver.workbench
        await driver.press_keys(*ADD_SPORT_KEYS, *ADD_FOOD_KEYS, "tab", "tab", "1", "tab", "tab", "enter")
        assert "labelled or predicted as sport" in driver.text
        await driver.press_keys("escape", "e", *"free kick", "enter", "r", *"games", "enter")
        assert dict(workbench.settings.keywords)["games"] == ("free kick", "goal")
        await driver.press_keys("d", "y")
        assert workbench.classes == ["food"]
        assert not (workbench.documents.labels >= 0).any()
        await driver.press_keys("ctrl+z")
        assert workbench.classes == ["games", "food"]


async def test_class_names_alone_give_explained_predictions(topic_labels):
    async with run_app("texts.csv") as driver:
        workbench = driver.workbench
        assert "Embeddings recommended" in driver.normalized_text
        await driver.press_keys(*ADD_NAMES_KEYS)
        assert "No text leaves" in " ".join(driver.text.replace("│", "").split())
        assert not workbench.settings.embeddings
        await driver.press_keys("y")
        assert workbench.classes == ["sport", "money", "food"]
        predictions = [workbench.documents.classes[code] for code in workbench.validation.suggested_codes]
        assert predictions == topic_labels
        index = get_document_index(driver)
        assert f"prediction {topic_labels[index]}" in driver.normalized_text
        assert "margin" in driver.text
        await driver.press_keys("y")
        assert get_document_label(workbench.documents, index) == topic_labels[index]
        assert not workbench.documents.model_labeled_count
        await driver.press_keys("w")
        assert driver.app.screen.active_tab.TITLE == "Explore"
        await driver.press_keys("escape")
        assert "● Predictions" in driver.text


async def test_declined_embeddings_leave_classes_to_label_and_can_be_switched_on(topic_labels):
    async with run_app("texts.csv", (80, 24)) as driver:
        await driver.press_keys(*ADD_NAMES_KEYS, "escape", "tab")
        assert "knows only the class names" in driver.text
        await driver.press_keys("tab", "2", "tab", "tab", "tab", "space", "y")
        assert driver.workbench.classifier.statistics.document_count == 1
        assert "Embeddings ━━● on" in driver.normalized_text
        await driver.press_keys("space")
        assert not driver.workbench.settings.embeddings


async def test_empty_corpus_says_how_to_get_documents():
    Path("new.txt").write_text("first new text\nsecond new text\n")
    async with run_app() as driver:
        await driver.press_keys("ctrl+n", "ctrl+g", "tab", "1")
        assert "There are no documents to label yet." in driver.text
        assert "ctrl+o" in driver.notification_text
        await driver.press_keys("i", *"new.txt", "enter")
        assert len(driver.workbench.documents) == 2
        assert "No class yet" in driver.text
