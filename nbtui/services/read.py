"""Read a corpus into plain Python values, for `nbtui.read`."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from nbtui.core.errors import UserMessage, format_as_keyword
from nbtui.core.files import expand_user_path
from nbtui.core.label_sets import ModelLabelList, export_label, get_set_labels
from nbtui.core.labels import ModelLabel, decode_labels
from nbtui.core.options import to_builtin
from nbtui.corpus.editable import Corpus
from nbtui.corpus.table import ReadOptions
from nbtui.services.corpus_loading import read_corpus_with_optional_labels
from nbtui.services.results import PrintableResult
lazy from nbtui.report.layout import TextLines
lazy from nbtui.report.summary import render_corpus_summary


@dataclass(frozen=True, eq=False, repr=False)
class CorpusContents(PrintableResult):
    """The documents of a corpus as lists, with an entry for each document."""

    texts: list[str]
    # A list for each row if multi-label. A model-labelled row has a marker type, which metrics ignore.
    labels: list[str | list[str] | None]
    model_labelled: list[bool]
    cells: dict[str, list[str]]  # the other columns, by name
    classes: dict[str, int]  # the document count of each class
    skipped: int  # the number of rows that are not documents
    notes: list[str]  # a description of the format, then what was skipped or merged

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> CorpusContents:
        documents = corpus.documents
        labels = decode_labels(documents.labels, documents.classes)
        model_labeled_flags = (documents.labels != documents.true_labels).tolist()
        return cls(
            texts=documents.texts.to_list(),
            labels=[
                _mark_model_label(export_label(label)) if is_model_labeled else export_label(label)
                for label, is_model_labeled in zip(labels, model_labeled_flags, strict=True)
            ],
            model_labelled=model_labeled_flags,
            cells={name: column.fill_null("").to_list() for name, column in documents.extra_columns.items()},
            classes=dict(Counter(label for name in filter(None, labels) for label in get_set_labels(name))),
            skipped=corpus.skipped_row_count,
            notes=[
                UserMessage(note).format_with(format_as_keyword)
                for note in (corpus.source_description, *corpus.notes)
            ],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "texts": list(self.texts),
            "labels": list(self.labels),
            "model_labelled": list(self.model_labelled),
            "cells": {name: list(column) for name, column in self.cells.items()},
            "classes": dict(self.classes),
            "skipped": self.skipped,
            "notes": list(self.notes),
        }

    def render_lines(self, width: int) -> TextLines:
        return render_corpus_summary(len(self.texts), self.classes, list(self.cells), self.notes, width)


def read_corpus_contents(source: str | os.PathLike[str], options: Mapping[str, object]) -> CorpusContents:
    """Read `source`, which may have no labels. `options` holds the keyword arguments of `nbtui.read`."""
    # A path object is made absolute, so that it cannot be mistaken for a URL, an example or standard input.
    source_name = source if isinstance(source, str) else str(expand_user_path(source).absolute())
    corpus = read_corpus_with_optional_labels(source_name, _parse_read_options(options))
    return CorpusContents.from_corpus(corpus)


def _mark_model_label(label: str | list[str] | None) -> str | list[str]:
    return ModelLabelList(label) if isinstance(label, list) else ModelLabel(label)


def _parse_read_options(options: Mapping[str, object]) -> ReadOptions:
    """Build `ReadOptions` from keywords, where a column may be an integer and `text` a single column."""
    options = {name: to_builtin(value) for name, value in options.items()}
    text_columns = options.get("text")
    if not isinstance(text_columns, list | tuple):
        text_columns = [] if text_columns is None else [text_columns]
    columns = {
        "text": [_normalize_column(column) for column in text_columns],
        "label": _normalize_column(options.get("label")),
    }
    return ReadOptions.from_dict({**options, **columns})


def _normalize_column(column: object) -> object:
    return str(column) if isinstance(column, Integral) else column
