"""Topic discovery."""

import itertools

import numpy as np
import polars as pl
import pytest

import nbtui
from nbtui.clustering import topics as topics_module
from nbtui.clustering.topics import find_topics
from nbtui.core.errors import OperationCanceledError
from tests.embedding_models import TOPIC_WORDS, generate_topic_texts, write_embedding_model


def list_topic_texts(topics, texts):
    return [[texts[index] for index in topic.document_indices] for topic in topics]


def list_topic_labels(topics, labels):
    return sorted(sorted({labels[index] for index in topic.document_indices}) for topic in topics)


def test_find_topics_separates_subjects_without_stop_words_or_markup_in_any_row_order():
    texts = [f"{text}<br />" for text in nbtui.read("example:support").texts]
    topics = find_topics(texts)
    topic_by_word = {word: index for index, topic in enumerate(topics) for word in topic.terms}
    assert len({topic_by_word[word] for word in ("password", "invoice", "courier", "app")}) == 4
    assert not {"the", "br", "my"} & set(topic_by_word)
    reversed_topics = find_topics(pl.Series(texts[::-1]))
    assert [topic.terms for topic in reversed_topics] == [topic.terms for topic in topics]
    assert list_topic_texts(reversed_topics, texts[::-1]) == list_topic_texts(topics, texts)


def test_find_topics_selects_count():
    texts, labels = generate_topic_texts(40)
    assert list_topic_labels(find_topics(texts), labels) == [["food"], ["money"], ["sport"]]


def test_find_topics_assigns_texts_outside_sample(monkeypatch):
    monkeypatch.setattr(topics_module, "_MAX_SAMPLE_SIZE", 45)
    monkeypatch.setattr(topics_module, "_ASSIGNMENT_BATCH_ENTRIES", 100)
    texts, labels = generate_topic_texts(60)
    topics = find_topics(texts, 3)
    assert list_topic_labels(topics, labels) == [["food"], ["money"], ["sport"]]
    assert sum(len(topic.document_indices) for topic in topics) > 0.9 * len(texts)


def test_embeddings_group_texts_without_shared_words(tmp_path):
    texts = [word for words in TOPIC_WORDS.values() for word in words]
    labels = [label for label, words in TOPIC_WORDS.items() for _ in words]
    assert find_topics(texts, 3) == []
    topics = find_topics(texts, 3, embeddings=write_embedding_model(tmp_path))
    assert list_topic_labels(topics, labels) == [["food"], ["money"], ["sport"]]


def test_short_and_duplicate_texts_form_no_topics():
    texts, labels = generate_topic_texts(30)
    praise = list(map(" ".join, itertools.product(["great", "good", "nice", "super"], ["", "app", "stuff"])))
    topics = find_topics([*texts, *praise * 30, *[texts[0]] * 200], 3)
    all_labels = [*labels, *["praise"] * 30 * len(praise), *[labels[0]] * 200]
    assert list_topic_labels(topics, all_labels) == [["food"], ["money"], ["sport"]]
    assert len(topics[0].document_indices) > 200
    assert (topics[0].example_indices < len(texts)).all()


def test_find_topics_returns_character_bigrams_for_chinese():
    texts = [f"{word}{chr(0x5000 + index)}" for word in ("味道", "速度") for index in range(20)]
    assert sorted(topic.terms for topic in find_topics(texts)) == [["味道"], ["速度"]]


@pytest.mark.parametrize("texts", [[], ["!"], ["one text"], ["same words"] * 40, ["red", "green", ""]])
def test_find_topics_returns_nothing_for_too_little_text(texts):
    assert find_topics(texts) == []


@pytest.mark.parametrize("count", [1, 2, 7, 500])
def test_find_topics_returns_disjoint_topics_up_to_count(count):
    texts, _ = generate_topic_texts(4)
    topics = find_topics(texts, count)
    indices = np.concatenate([topic.document_indices for topic in topics])
    assert 1 <= len(topics) <= count
    assert len(set(indices)) == len(indices)


def test_progress_increases_and_can_cancel():
    texts, _ = generate_topic_texts(20)
    fractions = []
    find_topics(texts, progress=lambda _, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions)

    def cancel(step, fraction):
        if fraction > 0.5:
            raise OperationCanceledError

    with pytest.raises(OperationCanceledError):
        find_topics(texts, progress=cancel)
