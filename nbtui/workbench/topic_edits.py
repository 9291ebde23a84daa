"""Find, split, merge and discard the topics of a workbench, and turn one into a class."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
import polars as pl

from nbtui.clustering.topics import find_topics
from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.core.labels import UNLABELED
from nbtui.workbench.document_query import DocumentQuery, create_query_task
from nbtui.workbench.edits import make_bulk_relabel_change
from nbtui.workbench.history import Change
from nbtui.workbench.labeling import (
    find_class_documents,
    is_catch_all,
    select_unassigned_words,
    with_declared_classes,
)
from nbtui.workbench.persistence import get_topics_path
from nbtui.workbench.state import Workbench
from nbtui.workbench.topic_sets import CorpusTopic, TopicScope, TopicSet

type TopicTask[T] = Callable[[ProgressCallback], T]

_KEYWORDS_PER_TOPIC = 4


def _find_corpus_topics(
    texts: pl.Series,
    document_indices: IntArray,
    topic_count: int | None,
    embeddings: str,
    seed: int,
    progress: ProgressCallback,
) -> tuple[CorpusTopic, ...]:
    """Return the topics of those `texts` that are at `document_indices`, the largest first."""
    topics = find_topics(
        texts.gather(document_indices), topic_count, embeddings=embeddings, seed=seed, progress=progress
    )
    return tuple(
        CorpusTopic(tuple(topic.terms), document_indices.take(topic.document_indices)) for topic in topics
    )


def create_discovery_task(
    workbench: Workbench, scope: TopicScope, topic_count: int | None = None, seed: int = 0
) -> TopicTask[TopicSet]:
    """Return a task for another thread that finds the topics of `scope`.

    Without a `topic_count`, it chooses one. It clusters the model's embeddings if there are any.
    """
    texts = workbench.documents.texts
    embeddings = workbench.settings.embeddings
    class_indices = find_class_documents(workbench, scope.label) if scope.label else None
    query = DocumentQuery(search_text=scope.search_text, term=scope.term, subset_indices=class_indices)
    run_query = create_query_task(workbench, query)

    def find_scope_topics(progress: ProgressCallback) -> TopicSet:
        indices = run_query(progress).document_indices
        topics = _find_corpus_topics(texts, indices, topic_count, embeddings, seed, progress)
        return TopicSet(scope, topics, len(indices), seed=seed)

    return find_scope_topics


def create_restore_task(workbench: Workbench) -> TopicTask[list[TopicSet]]:
    """Return a task for another thread that reads the topics that an earlier session shaped."""
    texts = workbench.documents.texts
    path = get_topics_path(workbench)
    return lambda _: workbench.topic_store.read_topic_sets(path, texts) if path else []


def _make_topics_change(description: str, topic_set: TopicSet, topics: Sequence[CorpusTopic]) -> Change:
    return Change(description, topic_set=replace(topic_set, topics=tuple(topics), is_edited=True))


def make_replace_topics_change(topic_set: TopicSet) -> Change:
    """Return the change that puts `topic_set` in place of the topics of its scope."""
    return _make_topics_change("find topics again", topic_set, topic_set.topics)


def create_split_task(workbench: Workbench, topic_set: TopicSet, topic_index: int) -> TopicTask[Change]:
    """Return a task for another thread that makes the change that splits one topic in two."""
    texts = workbench.documents.texts
    embeddings = workbench.settings.embeddings
    topics = topic_set.topics

    def split_topic(progress: ProgressCallback) -> Change:
        indices = np.sort(topics[topic_index].document_indices)
        parts = _find_corpus_topics(texts, indices, 2, embeddings, topic_set.seed, progress)
        if len(parts) < 2:
            raise InputError("This topic has too few distinct documents to split.")
        return _make_topics_change(
            "split a topic", topic_set, [*topics[:topic_index], *parts, *topics[topic_index + 1 :]]
        )

    return split_topic


def make_merge_topics_change(topic_set: TopicSet, topic_index: int, other_index: int) -> Change:
    """Return the change that merges two topics, at the lower of their indices.

    Their terms alternate and their documents are interleaved by quantile, so both parts stay recognizable.
    """
    first_index, second_index = sorted((topic_index, other_index))
    topics = list(topic_set.topics)
    parts = topics[first_index], topics.pop(second_index)
    terms = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*(part.terms for part in parts)))))
    quantiles = [np.linspace(0, 1, len(part.document_indices), endpoint=False) for part in parts]
    indices = np.concatenate([part.document_indices for part in parts])
    topics[first_index] = CorpusTopic(
        tuple(terms)[: max(len(part.terms) for part in parts)],
        indices.take(np.argsort(np.concatenate(quantiles), kind="stable")),
    )
    return _make_topics_change("merge two topics", topic_set, topics)


def make_discard_topic_change(topic_set: TopicSet, topic_index: int) -> Change:
    """Return the change that removes a topic. Its documents stay in the corpus, with their labels."""
    topics = topic_set.topics
    return _make_topics_change("discard a topic", topic_set, topics[:topic_index] + topics[topic_index + 1 :])


def make_topic_class_change(
    workbench: Workbench, topic_set: TopicSet, topic_index: int, label: str
) -> Change:
    """Return the change that gives a topic's documents the class `label`, as model labels.

    A user's label is kept, and a document of the random sample stays unlabelled. Model labels do not train
    the reference model, which predicts the rest of the corpus. So if the settings accept keywords, the
    class also gets the topic's first terms.
    """
    topic = topic_set.topics[topic_index]
    documents = workbench.documents
    indices = topic.document_indices[documents.true_labels.take(topic.document_indices) == UNLABELED]
    indices = np.setdiff1d(indices, workbench.hidden_prediction_indices)
    settings = with_declared_classes(workbench, [label])
    keywords = tuple(select_unassigned_words(settings, topic.terms)[:_KEYWORDS_PER_TOPIC])
    if keywords and settings.accepts_unlabeled and not is_catch_all(settings, label):
        settings = replace(settings, keywords=(*settings.keywords, (label, keywords)))
    return replace(
        make_bulk_relabel_change(documents, indices, label),
        description="label a topic",
        is_model_labeled=np.ones(len(indices), bool),
        settings=settings,
        topic_set=replace(topic_set, is_edited=True),
    )


def find_majority_label(label_codes: IntArray, topic: CorpusTopic) -> tuple[int, float] | None:
    """Return the most frequent of `label_codes` in `topic` and its fraction of the topic, if it has any."""
    codes = label_codes.take(topic.document_indices)
    counts = np.bincount(codes[codes >= 0])
    return (int(counts.argmax()), float(counts.max() / len(codes))) if len(counts) else None
