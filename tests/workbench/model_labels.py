"""A corpus in which most labels are predictions accepted in bulk, and helpers to edit and read it."""

from itertools import product
from pathlib import Path

import numpy as np

from nbtui.core.labels import UNLABELED
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.reader import stream_documents
from nbtui.workbench.edits import (
    make_accept_change,
)
from nbtui.workbench.persistence import (
    save_corpus_metadata,
    write_corpus,
)
from tests.workbench.support import open_test_workbench, run_first_stage

CLASSES = ("anger", "joy", "sadness")
ROW_COUNT = 900
USER_LABEL_COUNT = 90
MODEL_LABEL_COUNT = ROW_COUNT - USER_LABEL_COUNT


def generate_rows(row_count, seed=0):
    """Return (text, label) pairs whose words are weak evidence of the label."""
    rng = np.random.default_rng(seed)
    consonants = "bdfgklmnpr"
    words = np.array(list(map("".join, product(consonants, ("a", "e", "oo"), consonants))))
    rows = []
    for code in rng.integers(len(CLASSES), size=row_count):
        weights = np.where(np.arange(len(words)) % len(CLASSES) == code, 1.8, 1.0)
        rows.append((" ".join(rng.choice(words, 12, p=weights / weights.sum())), CLASSES[code]))
    return rows


ROWS = [
    (text, label if index < USER_LABEL_COUNT else "")
    for index, (text, label) in enumerate(generate_rows(900))
]


def write_lines(name, template, rows=ROWS, header=""):
    Path(name).write_text(header + "".join(template.format(*row) + "\n" for row in rows))
    return name


def write_csv(name="c.csv"):
    return write_lines(name, "{},{}", header="text,label\n")


def accept_predictions(workbench, indices=None):
    if indices is None:
        indices = np.flatnonzero(workbench.documents.labels == UNLABELED)
    suggested_codes = run_first_stage(workbench).suggested_codes
    workbench.apply_change(make_accept_change(workbench.documents, indices, suggested_codes))


def save_corpus(workbench, path=None):
    workbench.mark_corpus_saved(write_corpus(workbench, path))
    save_corpus_metadata(workbench)


def read_marked_indices(source):
    """Return the model-labelled rows of a file, after checking that streaming finds the same ones."""
    documents = read_corpus(source).documents
    streamed_mask = np.concatenate([batch.is_model_labeled for batch in stream_documents(source)])
    assert streamed_mask.tolist() == documents.is_model_labeled.tolist()
    assert set(documents.classes) <= set(CLASSES)
    assert "label_source" not in documents.extra_columns
    return np.flatnonzero(streamed_mask).tolist()


def create_model_labeled_corpus():
    """Write before.csv with the user's labels and c.csv with accepted predictions too. Return c.csv, open."""
    write_csv("before.csv")
    workbench = open_test_workbench(write_csv())
    accept_predictions(workbench)
    save_corpus(workbench)
    return workbench
