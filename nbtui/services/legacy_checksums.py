"""Recognize a corpus by the checksums that versions 0.1 and 0.2 stored in models, journals and state files.

The checksums of 0.1 depend on its word rules. Those of both versions cover cells with their formula guards.
"""

import unicodedata
import zlib
from dataclasses import replace

import polars as pl

from nbtui.core.labels import get_label_key
from nbtui.corpus.documents import Documents
from nbtui.corpus.editable import Corpus
from nbtui.corpus.schema.validation import LabelEncoder
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.settings import Settings
from nbtui.text.normalization import WordRules, unescape_html_entities
from nbtui.text.tokenizer import Tokenizer


def matches_legacy_fingerprint(classifier: Classifier, documents: Documents) -> bool:
    """Return whether version 0.1 would have given `documents` the corpus fingerprint of `classifier`."""
    model_label_by_key = {get_label_key(label): label for label in classifier.classes}
    classes = tuple(model_label_by_key.get(get_label_key(label), label) for label in documents.classes)
    dataset = _build_legacy_dataset(replace(documents, classes=classes), classifier.settings)
    return classifier.provenance.is_trained_on(dataset)


def compute_legacy_journal_checksum(documents: Documents, settings: Settings) -> int:
    """Return the checksum of `documents` that version 0.1 stored in a journal."""
    return zlib.crc32(_build_legacy_dataset(documents, settings).document_fingerprints.tobytes())


def build_escaped_documents(corpus: Corpus) -> Documents | None:
    """Return the documents with their formula guards, as 0.1 and 0.2 read them. None if no cell has one."""
    rows = corpus.source_rows
    documents = corpus.documents
    if all(batch.escaped_cells is None for batch in rows.batches):
        return None
    batches = [
        batch if batch.escaped_cells is None else replace(batch, cells=batch.escaped_cells)
        for batch in rows.batches
    ]
    row_texts = pl.concat([batch.extract_texts(rows.selection) for batch in batches])
    texts = row_texts.gather(rows.document_row_indices)
    if rows.selection.label_index is None:
        return replace(documents, texts=texts)
    row_labels = pl.concat([batch.cells.to_series(rows.selection.label_index) for batch in batches])
    label_cells = row_labels.gather(rows.document_row_indices).set(pl.Series(documents.labels < 0), "")
    encoder = LabelEncoder()
    labels = encoder.encode_labels(label_cells)
    return replace(documents, texts=texts, labels=labels, classes=encoder.class_names)


def _build_legacy_dataset(documents: Documents, settings: Settings) -> Dataset:
    rules = WordRules("[a-zA-Z][a-zA-Z0-9]*", "'\u200c\u200d", b"'&#;", _normalize_legacy_text)
    tokenizer = Tokenizer(settings, rules=rules)
    return Dataset.from_texts(tokenizer, documents.texts, documents.labels, documents.classes)


def _normalize_legacy_text(text: str, keep_case: bool) -> str:
    text = unicodedata.normalize("NFKC", unescape_html_entities(text))
    return text.replace("’", "'").replace("\xad", "").replace("\ufe0f", "")
