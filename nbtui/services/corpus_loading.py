"""Read and tokenize corpora, and create and resolve the reference from a model to its corpus."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.files import expand_user_path
from nbtui.core.label_sets import to_label_sets
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier, CorpusReference
from nbtui.model.settings import Settings, SettingsOverrides, add_keywords
from nbtui.text.normalization import validate_texts
from nbtui.text.tokenizer import Tokenizer
lazy from nbtui.corpus.documents import Documents, to_text_series
lazy from nbtui.corpus.editable import Corpus, read_corpus
lazy from nbtui.corpus.reader import DocumentStream
lazy from nbtui.corpus.sources.http import redact_source
lazy from nbtui.corpus.sources.resolver import EXAMPLE_PREFIX
lazy from nbtui.corpus.table import MissingLabelsError, ReadOptions
lazy from nbtui.training.trainer import validate_and_encode_labels


def read_corpus_with_optional_labels(
    source: str, options: ReadOptions, progress: ProgressCallback = ignore_progress
) -> Corpus:
    """Read `source` with its labels, or as unlabelled texts if it has none."""
    try:
        return read_corpus(source, options, progress=progress)
    except MissingLabelsError:
        return read_corpus(source, options, progress=progress, require_labels=False)


def reload_corpus(source: str, options: ReadOptions, progress: ProgressCallback) -> Corpus:
    """Read `source` with the resolved `options` of a previous read, which may name no label column."""
    has_labels = bool(options.label or options.label_from_file)
    # Edits may have made the classes of a single-label corpus look like label sets.
    corpus = read_corpus(
        source,
        replace(options, multi_label=options.has_label_sets),
        progress=progress,
        require_labels=has_labels,
    )
    return replace(corpus, read_options=replace(corpus.read_options, multi_label=options.multi_label))


def format_source_notes(corpus: Corpus | DocumentStream) -> list[str]:
    """Return a line that names the source and its format, followed by the reader's notes."""
    name = "standard input" if corpus.source == "-" else redact_source(corpus.source)
    return [f"{name}: {corpus.source_description}", *corpus.notes]


def get_local_paths(sources: Iterable[str]) -> list[Path]:
    """Return the files and directories among `sources`, including a file redirected to standard input."""
    paths = [expand_user_path("/dev/stdin" if source == "-" else source) for source in sources]
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113


def build_validated_documents(texts: Iterable[str], labels: Iterable[object]) -> Documents:
    """Convert the `texts` and `labels` of a Python caller to `Documents`, or raise `InputError`."""
    text_column = to_text_series(validate_texts(texts))
    label_codes, classes, is_model_labeled = validate_and_encode_labels(labels, len(text_column))
    return Documents(text_column, label_codes, classes, is_model_labeled=is_model_labeled)


def match_label_kind(
    documents: Documents, overrides: SettingsOverrides
) -> tuple[Documents, SettingsOverrides]:
    """Return `documents` and `overrides`, both multi-label if either is."""
    overrides = overrides.for_classes(documents.classes)
    if overrides.get("multi_label"):
        documents = replace(documents, classes=to_label_sets(documents.classes))
    return documents, overrides


def build_dataset(
    tokenizer: Tokenizer, documents: Documents, progress: ProgressCallback = ignore_progress
) -> Dataset:
    """Tokenize `documents`, adding their terms to the vocabulary of `tokenizer`."""
    return Dataset.from_texts(
        tokenizer,
        documents.texts,
        documents.labels,
        documents.classes,
        progress,
        is_model_labeled=documents.is_model_labeled,
    )


def tokenize_documents(
    documents: Documents, settings: Settings, progress: ProgressCallback = ignore_progress
) -> tuple[Tokenizer, Dataset]:
    """Tokenize `documents` with a new tokenizer, whose vocabulary also gets the keywords of `settings`."""
    tokenizer = Tokenizer(settings)
    dataset = build_dataset(tokenizer, documents, progress)
    add_keywords(tokenizer.vocabulary, settings)
    return tokenizer, dataset


def create_corpus_reference(corpus: Corpus | DocumentStream, fingerprint: str) -> CorpusReference | None:
    """Return the reference to `corpus` that a model stores.

    It is None for standard input, which cannot be read again, and for a URL, which may contain a secret.
    """
    if corpus.path:
        return CorpusReference(corpus.path.absolute(), corpus.read_options.to_dict(), fingerprint)
    if corpus.source.startswith(EXAMPLE_PREFIX):
        return CorpusReference(corpus.source, corpus.read_options.to_dict(), fingerprint)
    return None


def resolve_corpus_reference(reference: CorpusReference | None) -> tuple[str, ReadOptions]:
    """Return the source and the read options of `reference`.

    Raises:
        InputError: If `reference` is None, or its file is missing.
    """
    if reference is None:
        raise InputError("The model does not refer to a single corpus file.")
    source = reference.source
    if isinstance(source, Path):
        source = source.absolute()  # A relative name could be mistaken for a URL or for standard input.
        if not (source.is_file() or source.is_dir()):
            raise InputError(f"Its corpus, {source}, is missing.")
    return str(source), ReadOptions.from_resolved_dict(reference.read_options)


def read_referenced_corpus(classifier: Classifier, progress: ProgressCallback = ignore_progress) -> Corpus:
    """Read the corpus that `classifier` refers to. It may have changed since training."""
    source, options = resolve_corpus_reference(classifier.provenance.corpus_reference)
    return reload_corpus(source, options, progress)


def is_referenced_corpus(reference: CorpusReference | None, source: str, member: str | None) -> bool:
    """Return whether `reference` points to `source`, and to any `member`. Rows are not compared."""
    if reference is None or member not in (None, reference.read_options.get("member")):
        return False
    if isinstance(reference.source, str):
        return reference.source == source
    paths = get_local_paths([source, str(reference.source.absolute())])
    return len(paths) == 2 and paths[0].samefile(paths[1])
