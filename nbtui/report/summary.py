"""Summarize a corpus or a model in a line or two.

`train` and the Python API import this module, so everything that needs Rich is imported lazily.
"""

from collections.abc import Mapping, Sequence

from nbtui.core.formatting import format_count
from nbtui.report.formatting import sanitize_text
lazy from nbtui.model.classifier import Classifier
lazy from nbtui.report.layout import TextLines, render_bold, wrap_note, wrap_paragraph

_MAX_DISPLAYED_CLASSES = 8


def count_documents_by_class(classifier: Classifier) -> dict[str, int]:
    return dict(zip(classifier.classes, classifier.statistics.class_document_counts.tolist(), strict=True))


def count_model_terms(classifier: Classifier) -> int:
    """Return the vocabulary size. That of a semi-supervised model includes terms of unlabelled documents."""
    if parameters := classifier.semi_supervised_parameters:
        return parameters.totals.term_count
    if classifier.embedding_parameters:
        return int(classifier.vectorizer.active_mask.sum())
    return classifier.statistics.vocabulary_size


def count_unlabeled_documents(classifier: Classifier) -> int | None:
    """Return how many unlabelled documents the model learned from, or None if its kind cannot."""
    if parameters := classifier.semi_supervised_parameters:
        return parameters.totals.unlabeled_document_count
    embedding_parameters = classifier.embedding_parameters
    return embedding_parameters.unlabeled_document_count if embedding_parameters else None


def format_vocabulary_size(classifier: Classifier) -> str:
    """Return "7 words" or "7 words and 106 subwords", where n-grams count as words, or "7 terms"."""
    settings = classifier.settings
    term_count = count_model_terms(classifier)
    if settings.is_semi_supervised or settings.embeddings:
        return format_count(term_count, "term")
    if not settings.subwords:
        return format_count(term_count, "word")
    active_ids = classifier.vectorizer.active_mask.nonzero()[0]
    subword_count = int(classifier.vocabulary.get_subword_mask(active_ids).sum())
    word_count = term_count - subword_count if settings.has_subword_counts else term_count
    return f"{format_count(word_count, 'word')} and {format_count(subword_count, 'subword')}"


def format_model_summary(classifier: Classifier) -> list[str]:
    """Return a line on the training data, and a line on the vocabulary and the settings."""
    return [
        _describe_training_data(classifier),
        sanitize_text(f"{format_vocabulary_size(classifier)} · {classifier.settings.format_summary()}"),
    ]


def render_corpus_summary(
    document_count: int,
    class_counts: Mapping[str, int],
    other_columns: Sequence[str],
    notes: Sequence[str],
    width: int,
) -> TextLines:
    """Render the size of each class, the reader's `notes`, and the columns that are not text or label."""
    lines = wrap_paragraph(width, render_bold(_format_class_distribution(document_count, class_counts)))
    if other_columns:
        notes = [*notes, f"Other columns: {', '.join(other_columns)}"]
    for note in notes:
        lines += wrap_note(width, sanitize_text(note))
    return lines


def _describe_training_data(classifier: Classifier) -> str:
    statistics = classifier.statistics
    if statistics.is_from_table:
        content = "likelihoods" if statistics.has_explicit_likelihoods else "counts"
        return f"A table of {content} for {format_count(len(classifier.classes), 'class')}"
    noun = "label" if classifier.settings.multi_label else "class"
    description = _format_class_distribution(
        statistics.document_count, count_documents_by_class(classifier), noun
    )
    if unlabeled_count := count_unlabeled_documents(classifier):
        description += f", and {unlabeled_count:,} with no label"
    return description


def _format_class_distribution(
    document_count: int, class_counts: Mapping[str, int], noun: str = "class"
) -> str:
    """Return "5 documents in 2 classes (action 3, comedy 2)"."""
    documents = format_count(document_count, "document")
    if not class_counts:
        return f"{documents} with no labels"
    labels = sorted(class_counts, key=lambda label: -class_counts[label])
    items = [f"{label} {class_counts[label]:,}" for label in labels[:_MAX_DISPLAYED_CLASSES]]
    if len(labels) > _MAX_DISPLAYED_CLASSES:
        items.append("…")
    return sanitize_text(f"{documents} in {format_count(len(labels), noun)} ({', '.join(items)})")
