"""Builders for test corpora and for edits of them."""

from dataclasses import replace

import numpy as np
import polars as pl

from nbtui.core.labels import DELETED, UNLABELED
from nbtui.corpus.documents import Documents
from nbtui.corpus.editable import read_corpus

REVIEW_ROWS = [
    ("a fine and moving film", "pos"),
    ("dull from start to end", "neg"),
    ("warm funny and wise", "pos"),
    ("two hours badly spent", "neg"),
    ("best thing this year", "pos"),
    ("nobody should see it", "neg"),
]
DELETED_SENTINEL = object()


def format_template_rows(template, rows=REVIEW_ROWS, end="\n"):
    """Format each of `rows` with `template`, whose fields are `text`, `label` and the row index `n`."""
    return "".join(
        template.format(text=text, label=label, n=index) + end for index, (text, label) in enumerate(rows)
    )


def get_text_label_pairs(documents):
    """Return (text, label or None) for each document that is not deleted. A `Corpus` is accepted too."""
    documents = getattr(documents, "documents", documents)
    return [
        (text, None if label == UNLABELED else documents.classes[label])
        for text, label in zip(documents.texts, documents.labels, strict=True)
        if label != DELETED
    ]


def reread_pairs(corpus, require_labels=True):
    """Read the source of `corpus` again with its resolved options, and return the (text, label) pairs."""
    return get_text_label_pairs(
        read_corpus(corpus.source, corpus.read_options, require_labels=require_labels)
    )


def build_documents_from_rows(rows):
    """Return `Documents` for (text, label) `rows`, where a label may be None or `DELETED_SENTINEL`."""
    classes = tuple(dict.fromkeys(label for _, label in rows if isinstance(label, str)))
    codes = {None: UNLABELED, DELETED_SENTINEL: DELETED} | {name: code for code, name in enumerate(classes)}
    labels = np.array([codes[label] for _, label in rows], np.int32)
    return Documents(pl.Series("text", [text for text, _ in rows], pl.String), labels, classes)


def build_edited_documents(corpus, labels=None, texts=None, add=()):
    """Return the documents of `corpus` with new `labels` and `texts` by index, and `add` appended."""
    rows = [
        ((texts or {}).get(index, text), (labels or {}).get(index, label))
        for index, (text, label) in enumerate(get_text_label_pairs(corpus))
    ]
    extra_columns = corpus.documents.with_appended_rows(
        pl.Series([text for text, _ in add], dtype=pl.String), {}
    ).extra_columns
    return replace(build_documents_from_rows([*rows, *add]), extra_columns=extra_columns)
