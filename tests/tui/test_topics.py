"""The Label tab's Topics step."""

import os
import random
import re
from pathlib import Path

import pytest

from nbtui.workbench.topic_sets import TopicScope
from tests.tui.driver import run_app
from tests.workbench.corpora import generate_long_topic_texts

TEXTS, LABELS = generate_long_topic_texts(20)
THREE_TOPICS_KEYS = ("p", "3", "enter")
RANDOM_KEY_SEQUENCES = [
    *([key] for key in ("S", "d", "f", "R", "1", "2", "down", "right", "enter", "ctrl+z", "ctrl+y")),
    *([key, "enter"] for key in "yrKp"),
    ["/", *"soup", "enter"],
    ["a", *"other", "enter"],
    ["tab", "y"],
    ["tab", "tab", "1"],
    ["tab", "tab", "tab", "y"],
    ["shift+tab", "shift+tab", "d", "y"],
    ["shift+tab", "shift+tab", "r", *"renamed", "enter"],
    ["f3", "d"],
]


@pytest.fixture(autouse=True)
def write_texts():
    Path("texts.csv").write_text("text\n" + "\n".join(TEXTS))


def get_topics(driver, scope=None):
    return driver.workbench.topic_store.topic_sets[scope or TopicScope()].topics


def list_sizes(driver):
    return [len(topic.document_indices) for topic in get_topics(driver)]


async def test_topics_are_found_without_a_change_and_read_in_typical_order():
    async with run_app("texts.csv") as driver:
        topic = get_topics(driver)[1]
        assert driver.workbench.history.peek_change(undoing=True) is None
        await driver.click_text(", ".join(topic.terms[:3]))
        assert f"• {TEXTS[topic.document_indices[0]]}" in driver.text
        await driver.press_keys("enter")
        assert f"Document {topic.document_indices[0] + 1} " in driver.text
        assert f"{len(topic.document_indices)} documents" in driver.text
        await driver.press_keys("escape")
        assert "● Topics" in driver.text


async def test_shaped_topics_are_undone_and_survive_a_restart():
    async with run_app("texts.csv", (80, 24)) as driver:
        await driver.press_keys(*THREE_TOPICS_KEYS, "r", "3", "enter")
        assert list_sizes(driver) == [40, 20]
        await driver.press_keys("S")
        assert list_sizes(driver) == [20, 20, 20]
        await driver.press_keys("d")
        assert "2 topics in 60 documents · 20 in none" in driver.text
        await driver.press_keys("ctrl+z", "ctrl+z")
        assert not driver.workbench.is_modified
        terms = [topic.terms for topic in get_topics(driver)]
    async with run_app("texts.csv") as driver:
        assert list_sizes(driver) == [40, 20]
        assert [topic.terms for topic in get_topics(driver)] == terms
        await driver.press_keys("R", "ctrl+z")
        assert list_sizes(driver) == [40, 20]


async def test_topics_become_classes_whose_labels_the_user_confirms():
    async with run_app("texts.csv") as driver:
        workbench = driver.workbench
        await driver.press_keys(*THREE_TOPICS_KEYS, "y", *"first", "enter", "y", "enter", "1")
        topics = get_topics(driver)
        assert workbench.classes == ["first", topics[1].terms[0]]
        label_codes = [set(workbench.documents.labels[topic.document_indices]) - {-1} for topic in topics]
        assert label_codes == [{0}, {1}, {0}]
        assert not (workbench.documents.true_labels >= 0).any()
        model_labeled_count = workbench.documents.model_labeled_count
        await driver.click_text("Predictions")
        index = int(re.search(r"Document (\d+)", driver.text)[1]) - 1
        assert "model-labelled" in driver.text
        await driver.press_keys("y", "@save")
        assert workbench.documents.true_labels[index] >= 0
    async with run_app("texts.csv") as driver:
        assert driver.workbench.documents.model_labeled_count == model_labeled_count - 1


async def test_selected_term_becomes_a_keyword():
    async with run_app("texts.csv") as driver:
        terms = get_topics(driver)[0].terms
        await driver.press_keys("right", "right", "K", *"one", "enter")
        assert driver.workbench.settings.keywords == (("one", (terms[1],)),)
        await driver.press_keys("K")
        assert not driver.workbench.settings.keywords


async def test_topics_are_found_in_the_current_search_and_in_a_typed_one():
    async with run_app("texts.csv") as driver:
        await driver.press_keys(*THREE_TOPICS_KEYS, "f3", "/", *"soup", "enter", "f4", "f")
        assert "Topics in “soup”" in driver.text
        indices = [
            index for topic in get_topics(driver, TopicScope("soup")) for index in topic.document_indices
        ]
        assert indices
        assert all("soup" in TEXTS[index] for index in indices)
        await driver.press_keys("/", *"no such words", "enter")
        assert "too few words recur in 0 documents" in driver.text
        await driver.press_keys("f")
        assert "3 topics in 60 documents" in driver.text


async def test_catch_all_class_collects_the_unnamed_topic_and_reveals_it():
    async with run_app("texts.csv") as driver:
        workbench = driver.workbench
        await driver.press_keys(*THREE_TOPICS_KEYS, "y", "enter", "y", "enter", "a", *"Other", "enter")
        assert workbench.settings.catch_all == "Other"
        assert "(catch-all)" in driver.text
        unnamed_label = LABELS[get_topics(driver)[2].document_indices[0]]
        await driver.press_keys("f")
        assert "Topics in Other" in driver.text
        topics = get_topics(driver, TopicScope(label="Other"))
        assert {LABELS[index] for topic in topics for index in topic.document_indices} == {unnamed_label}
        await driver.press_keys("shift+tab", "shift+tab", "G", "space")
        assert not workbench.settings.catch_all
        assert workbench.classes[-1] == "Other"


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBTUI_STRESS_ROUNDS", "1"))))
async def test_random_topic_edits_keep_topics_disjoint_and_are_all_undone(seed):
    rng = random.Random(seed)
    async with run_app("texts.csv", rng.choice([(80, 24), (200, 50)])) as driver:
        workbench = driver.workbench
        initial_settings = workbench.settings
        initial_sizes = list_sizes(driver)
        for keys in rng.choices(RANDOM_KEY_SEQUENCES, k=15):
            await driver.press_keys(*keys, "escape", "f4")
            await driver.click_text("Topics", line_index=2)
            for topic_set in workbench.topic_store.topic_sets.values():
                indices = [index for topic in topic_set.topics for index in topic.document_indices]
                assert len(indices) == len(set(indices)) <= topic_set.scope_size
        while workbench.history.peek_change(undoing=True):
            await driver.press_keys("ctrl+z")
        assert (workbench.settings, workbench.is_modified) == (initial_settings, False)
        assert not any(topic_set.is_edited for topic_set in workbench.topic_store.topic_sets.values())
        assert list_sizes(driver) == initial_sizes
