"""A small corpus with extra columns, and random edits to apply to a workbench."""

from pathlib import Path

import numpy as np

from nbtui.core.labels import DELETED
from nbtui.corpus.documents import Documents, to_text_series
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import Settings
from nbtui.model.variants import VARIANTS
from nbtui.workbench.edits import (
    make_accept_change,
    make_add_change,
    make_bulk_add_change,
    make_delete_change,
    make_edit_change,
    make_relabel_change,
    make_rename_class_change,
    make_settings_change,
)
from nbtui.workbench.state import Workbench
from tests.embedding_models import generate_topic_texts
from tests.support import generate_random_settings, generate_random_text
from tests.workbench.support import open_test_workbench, validate_workbench

# Document 6 has the wrong label, document 7 has none, and the row with no text is not a document.
MESSAGES_CSV = """id,text,label,sent by
1,good fun one,top up,Ann Lee
2,good fun two,top up,Bo
3,good fun see re: you,top up,
10,bad dull four,neg,Bo
11,bad dull label:neg,neg,Ann Lee
12,bad dull at 10:30,neg,Bo
13,bad dull seven,top up,Bo
14,good fun eight,,Bo
15,,neg,Nobody
"""
INITIAL_OVERRIDES = [{}, {"variant": "fitted"}, {"variant": "fitted", "subwords": True}, {"subwords": True}]


def open_messages_workbench():
    """Write `MESSAGES_CSV` to c.csv, and return its workbench after validation."""
    Path("c.csv").write_text(MESSAGES_CSV)
    corpus = read_corpus("c.csv", ReadOptions(("text",), "label"))
    workbench = Workbench(corpus.documents, Settings())
    workbench.corpus = corpus
    validate_workbench(workbench)
    return workbench


def accept_all_suggestions(workbench):
    documents = workbench.documents
    suggested_codes = workbench.validation.suggested_codes
    workbench.apply_change(make_accept_change(documents, np.arange(len(documents)), suggested_codes))


def open_minimal_workbench(**overrides):
    """Write four documents of two words to c.csv, and return its workbench."""
    Path("c.csv").write_text("text,label\na b,y\nb c,x\nc d,y\nd a,x\n")
    return open_test_workbench(**overrides)


def generate_random_change(rng, workbench):
    """Return a random edit, settings change, undo or redo that is valid for `workbench`."""
    documents = workbench.documents
    text = f"t {generate_random_text(rng)}"
    label = rng.choice(["x", "y", "z", "X", "new", ""])
    variant = rng.choice([*VARIANTS, "fitted", "fitted"])
    settings = generate_random_settings(rng, variant=variant, subwords=rng.random() < 0.4)
    new_documents = Documents(to_text_series([text, "b c"]), np.array([0, -1], np.int32), ("w",))
    candidates = [
        make_add_change(documents, text, label),
        make_bulk_add_change(documents, new_documents),
        make_settings_change(settings),
        *[workbench.history.peek_change(undoing=True)] * 3,
        *[workbench.history.peek_change(undoing=False)] * 2,
    ]
    if existing_indices := np.flatnonzero(documents.labels != DELETED).tolist():
        index = rng.choice(existing_indices)
        candidates += [
            make_edit_change(documents, index, text.strip(), label),
            make_relabel_change(documents, index, label),
            make_delete_change(rng.choices(existing_indices, k=2)),
        ]
    if workbench.classes and label:
        candidates.append(make_rename_class_change(documents, rng.choice(workbench.classes), label))
    return rng.choice([change for change in candidates if change])


def generate_long_topic_texts(count_per_topic):
    """Return texts and their topics. Each has enough words of its topic to be clustered."""
    parts = [generate_topic_texts(count_per_topic, seed) for seed in range(3)]
    texts = [" ".join(words) for words in zip(*(texts for texts, _ in parts), strict=True)]
    return texts, parts[0][1]
