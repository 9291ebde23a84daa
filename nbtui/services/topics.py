"""Find the topics of a corpus, and write each document's topic into a copy of its table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy import polars as pl

from nbtui.clustering.options import TopicOptions
from nbtui.clustering.topics import find_topics
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.files import OutputKind
from nbtui.services.results import JsonRecord, PrintableResult
from nbtui.text.normalization import TextColumn
lazy from nbtui.corpus.append_columns import write_with_predictions
lazy from nbtui.corpus.deliverables import make_table_kind
lazy from nbtui.corpus.documents import deduplicate_names
lazy from nbtui.corpus.editable import Corpus
lazy from nbtui.report.layout import TextLines
lazy from nbtui.report.topics import render_topics

_TOPIC_COLUMN = "topic"


@dataclass(frozen=True)
class TopicRow(JsonRecord):
    topic: int  # counted from 1, the largest first
    documents: int
    terms: list[str]  # the most distinctive first
    examples: list[str]  # the most typical first

    def to_dict(self) -> dict[str, Any]:
        return {
            "topic": self.topic,
            "documents": self.documents,
            "terms": self.terms,
            "examples": self.examples,
        }


@dataclass(frozen=True, eq=False, repr=False)
class TopicsResult(PrintableResult):
    """The result of `nbtui.topics` and of the `topics` command. It is also a sequence of its `topics`."""

    topics: list[TopicRow]
    assignments: list[int | None]  # the topic of each text, or None

    def __iter__(self) -> Iterator[TopicRow]:
        return iter(self.topics)

    def __len__(self) -> int:
        return len(self.topics)

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.topics[key]

    def to_dict(self) -> dict[str, Any]:
        return {"topics": [topic.to_dict() for topic in self], "assignments": self.assignments}

    def render_lines(self, width: int) -> TextLines:
        return render_topics(self.topics, len(self.assignments), width)


def discover_topics(
    texts: TextColumn, options: TopicOptions, progress: ProgressCallback = ignore_progress
) -> TopicsResult:
    """Return the topics of `texts`. See `find_topics`."""
    topics = find_topics(
        texts, options.count, embeddings=options.embeddings, seed=options.seed, progress=progress
    )
    assignments = np.full(len(texts), None)
    rows = []
    for number, topic in enumerate(topics, 1):
        assignments[topic.document_indices] = number
        examples = [texts[index] for index in topic.example_indices.tolist()]
        rows.append(TopicRow(number, len(topic.document_indices), topic.terms, examples))
    return TopicsResult(rows, assignments.tolist())


def make_topics_kind(corpus: Corpus) -> OutputKind:
    """Describe to the output guard an earlier result of `write_topic_column` for the table of `corpus`."""
    rows = corpus.source_rows
    names = deduplicate_names([*rows.column_names, _TOPIC_COLUMN])

    def is_unedited(frame: pl.DataFrame) -> bool:
        if frame.columns != names or not frame[names[-1]].str.contains(r"^\d*$").all():
            return False
        source_rows = [row for batch in rows.batches for row in batch.cells.fill_null("").rows()]
        return frame.drop(names[-1]).rows() == source_rows

    return make_table_kind("an earlier, unedited table of this corpus's topics", is_unedited)


def write_topic_column(corpus: Corpus, result: TopicsResult, path: Path) -> list[str]:
    """Write every row of `corpus` to `path` with its topic in `result`, and return notes on the output."""
    columns = pl.DataFrame({_TOPIC_COLUMN: result.assignments}, {_TOPIC_COLUMN: pl.Int64})
    indices = np.arange(len(corpus.documents))
    return write_with_predictions(corpus, corpus.documents, indices, columns, path, corpus.source_paths)
