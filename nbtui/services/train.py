"""Train a model from corpus files, saved models or texts in memory, and warn of likely mistakes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.formatting import format_count, format_quoted_list, quote_value
from nbtui.core.label_sets import EMPTY_SET_NAME, LabelSet
from nbtui.core.labels import get_label_key, normalize_label
from nbtui.features.dataset import Dataset
from nbtui.features.vectorizer import extract_words
from nbtui.model.classifier import Classifier, CorpusReference, select_column_options
from nbtui.model.settings import Settings, SettingsOverrides, group_keywords_by_class_code
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.model.variants import VARIANTS
from nbtui.text.normalization import NEGATED_PREFIX, validate_texts
from nbtui.text.vocabulary import is_digest, normalize_term
from nbtui.training.trainer import Trainer, TrainingSummary, merge_into_trainer, validate_and_encode_labels

# Training on texts in memory needs neither the corpus readers nor the model file.
lazy from nbtui.corpus.documents import Documents
lazy from nbtui.corpus.reader import DocumentStream, stream_documents
lazy from nbtui.corpus.table import ReadOptions, TermClassTableError, format_single_class_notes
lazy from nbtui.model.likelihood_table import build_classifier_from_table
lazy from nbtui.model.nbfile.header import is_model_source
lazy from nbtui.model.nbfile.reader import load_classifier
lazy from nbtui.services.corpus_loading import (
    create_corpus_reference,
    format_source_notes,
    is_referenced_corpus,
    resolve_corpus_reference,
    tokenize_documents,
)
lazy from nbtui.services.model_store import find_threshold_warnings
lazy from nbtui.services.training_sources import TrainingSourceReader, check_distinct_sources
lazy from nbtui.training.class_descriptions import ClassDescriptions


@dataclass(frozen=True)
class TrainingResult:
    classifier: Classifier
    notes: list[str]  # how each corpus was read, then any warnings
    skipped_row_count: int = 0


@dataclass(frozen=True)
class _SourceModel:
    """What is retained of a model after its counts have been added."""

    name: str
    document_count: int
    is_calibrated: bool
    corpus_reference: CorpusReference | None
    classes: tuple[str, ...]


@dataclass(frozen=True)
class _InitialState:
    """The trainer that the corpora are added to, and the columns and classes that they should have."""

    trainer: Trainer
    read_options: dict[str, Any]
    classes: tuple[str, ...]
    source_models: list[_SourceModel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def train_model(
    sources: Sequence[str],
    read_options: ReadOptions,
    overrides: SettingsOverrides,
    progress: ProgressCallback = ignore_progress,
    *,
    template_path: Path | None = None,
) -> TrainingResult:
    """Train one model on all of `sources`, streaming each corpus.

    Args:
        sources: Corpora and .NB files, or a single table of words by classes.
        read_options: How to read the corpora.
        overrides: The settings that the user gave.
        progress: Receives progress reports.
        template_path: A model that gives the other settings and the columns, but no counts. Without it,
            the first model in `sources` gives them.
    """
    model_sources = [source for source in sources if is_model_source(source)]
    corpus_sources = [source for source in sources if source not in model_sources]
    check_distinct_sources(sources, model_sources)
    if template_path and model_sources:
        raise InputError(
            OptionReference("like"),
            f" starts afresh, so the model {model_sources[0]} cannot be a source too.",
        )
    if read_options.has_label_sets:
        overrides = SettingsOverrides(overrides | {"multi_label": True})
    if template_path:
        state = _initialize_from_template(template_path, overrides)
    else:
        state = _initialize_from_models(model_sources, overrides, progress)
    try:
        return _train_on_corpora(state, corpus_sources, read_options, progress)
    except TermClassTableError as error:
        if len(sources) > 1:
            raise
        table = error.table
    classifier = build_classifier_from_table(table, state.trainer.settings)
    priors_note = " The priors are equal." if classifier.settings.priors == "corpus" else ""
    notes = [
        *_iter_input_warnings(TrainingSummary(classifier.classes, 0, []), classifier.settings),
        f"{table.source_description}.{priors_note}",
        *find_threshold_warnings(classifier),
    ]
    return TrainingResult(classifier, notes)


def train_from_texts(
    texts: Iterable[str], labels: Iterable[object] | None, overrides: SettingsOverrides
) -> Classifier:
    """Train on a Python caller's `texts` and `labels`. If `labels` is None, every text is unlabelled."""
    text_column = validate_texts(texts)
    trainer = Trainer(Settings().with_overrides(overrides), overrides)
    trainer.add_documents([(text_column, *validate_and_encode_labels(labels, len(text_column)))])
    return trainer.build_classifier()


def merge_models(named_classifiers: Iterable[tuple[str, Classifier]]) -> TrainingResult:
    """Add up the counts of models, under the settings of the first. The names appear in error messages."""
    trainer, read_options = merge_into_trainer(named_classifiers, SettingsOverrides())
    classifier = trainer.build_classifier()
    notes = []
    if trainer.has_calibrated_input and not classifier.calibration:
        notes.append("No model with the first one's settings is calibrated, so the sum has no confidence.")
    return TrainingResult(
        classifier.with_provenance(column_options=select_column_options(read_options)), notes
    )


def find_dataset_warnings(dataset: Dataset, settings: Settings) -> list[str]:
    """Return the warnings that training on `dataset` would give."""
    return list(_iter_input_warnings(TrainingSummary.from_dataset(dataset, settings), settings))


def find_keyword_warnings(documents: Documents, settings: Settings) -> list[str]:
    """Return warnings about the keywords of `settings` that match no class or term of `documents`."""
    if not settings.keywords:
        return []
    _, dataset = tokenize_documents(documents, settings)
    return list(_iter_keyword_warnings(TrainingSummary.from_dataset(dataset, settings), settings))


def find_undefined_class_warnings(classifier: Classifier) -> list[str]:
    """Warn of declared classes that no document, keyword or embedded name says anything about."""
    statistics = classifier.statistics
    settings = classifier.settings
    if not settings.classes:
        return []
    is_defined = statistics.class_document_counts > 0
    keyword_codes = list(group_keywords_by_class_code(statistics.counts.classes, settings))
    is_defined |= np.isin(statistics.class_codes, keyword_codes)
    is_defined |= np.arange(len(is_defined)) == statistics.catch_all_index
    remedy = UserMessage("Label some, or add ", OptionReference("embeddings", "english"), " to use the name.")
    if scorer := classifier.embedding_scorer:
        is_defined[ClassDescriptions.from_statistics(statistics, scorer.embedder).class_indices] = True
        remedy = UserMessage("Label some, or describe it with ", OptionReference("keywords"), ".")
    labels = list(compress(classifier.classes, ~is_defined))
    cause = f"There is nothing to learn the class {format_quoted_list(labels, 10)} from: no document has it. "
    return [UserMessage(cause, remedy)] if labels else []


def _initialize_from_models(
    model_sources: Sequence[str], overrides: SettingsOverrides, progress: ProgressCallback
) -> _InitialState:
    source_models: list[_SourceModel] = []

    def iter_classifiers() -> Iterator[tuple[str, Classifier]]:
        for name in model_sources:
            progress(f"Adding {name}", None)
            classifier = load_classifier(Path(name))
            source_models.append(
                _SourceModel(
                    name,
                    classifier.statistics.document_count,
                    classifier.calibration is not None,
                    classifier.provenance.corpus_reference,
                    classifier.classes,
                )
            )
            yield name, classifier
            del classifier  # Only one model is in memory at a time.

    trainer, read_options = merge_into_trainer(iter_classifiers(), overrides)
    return _InitialState(trainer, read_options, trainer.classes, source_models)


def _initialize_from_template(path: Path, overrides: SettingsOverrides) -> _InitialState:
    template = load_classifier(path)
    settings = template.settings.with_overrides(overrides)
    if any(map(is_digest, settings.ignore)):
        raise InputError(
            f"{path} is compact, and holds only digests of its stop words. Name them again with ",
            OptionReference("ignore"),
            ", or use the model that was saved in full.",
        )
    notes = []
    # A compact model without subwords stores nothing about its stop words, and looks like a merged model.
    if not (template.provenance.corpus_reference or settings.ignore or settings.subwords):
        notes.append(f"{path} lists no stop words. If it is compact, name any again.")
    return _InitialState(Trainer(settings), template.provenance.read_options, template.classes, notes=notes)


def _train_on_corpora(
    state: _InitialState, sources: Sequence[str], read_options: ReadOptions, progress: ProgressCallback
) -> TrainingResult:
    trainer = state.trainer
    source_models = state.source_models
    is_single_source = len(sources) + len(source_models) == 1
    training_read_options = ReadOptions.from_dict(state.read_options)
    if training_read_options.label_from_file and not read_options.label:
        read_options = replace(read_options, label_from_file=True)
    if trainer.settings.multi_label:
        read_options = read_options.for_multi_label_model(training_read_options)

    reader = TrainingSourceReader(
        read_options, training_read_options, state.classes, progress, is_single_source
    )
    reader.validate_sources(sources, trainer.settings)
    streams = reader.add_sources(sources, trainer)
    trainer.classes = _choose_class_names(trainer.classes, source_models, streams)

    reference = None
    if is_single_source and streams:
        reference = create_corpus_reference(streams[0], trainer.corpus_fingerprint)
    elif is_single_source:
        reference = source_models[0].corpus_reference
    summary = trainer.summarize_input()
    classifier = trainer.build_classifier(reference, progress)
    classifier = classifier.with_provenance(column_options=_choose_column_options(state, streams))
    classifier, calibration_notes = _restore_calibration(classifier, source_models, progress)

    notes = [
        *(note for stream in streams for note in format_source_notes(stream)),
        *_iter_input_warnings(summary, classifier.settings),
        *state.notes,
        *calibration_notes,
        *find_undefined_class_warnings(classifier),
        *([] if classifier.settings.multi_label else format_single_class_notes(classifier.classes)),
        *_iter_double_count_warnings(source_models, sources, read_options.member),
        *find_threshold_warnings(classifier),
    ]
    return TrainingResult(classifier, notes, sum(stream.skipped_row_count for stream in streams))


def _choose_class_names(
    classes: tuple[str, ...], source_models: list[_SourceModel], streams: list[DocumentStream]
) -> tuple[str, ...]:
    """Choose among the sources' names for each class, independently of the order of the sources.

    Precedence: `0` over `0.0`, the name in most models, the name in most corpora, lower case.
    """
    model_counts = Counter(name for model in source_models for name in model.classes)
    corpus_counts = Counter(name for stream in streams for name in stream.classes)
    ranked_names = sorted(
        model_counts | corpus_counts,
        key=lambda name: (
            name != normalize_label(name),
            -model_counts[name],
            -corpus_counts[name],
            name.swapcase(),
        ),
    )
    best_names = {get_label_key(name): name for name in reversed(ranked_names)}
    return tuple(
        name if isinstance(name, LabelSet) else best_names.get(get_label_key(name), name) for name in classes
    )


def _choose_column_options(state: _InitialState, streams: list[DocumentStream]) -> dict[str, Any]:
    """Return the columns of the source models, or else those of the first labelled corpus by name."""
    if state.source_models and state.read_options:
        return select_column_options(state.read_options)
    if not streams:
        return {}
    first_stream = min(streams, key=lambda stream: (not stream.classes, stream.source))
    return select_column_options(first_stream.read_options.to_dict())


def _restore_calibration(
    classifier: Classifier, source_models: list[_SourceModel], progress: ProgressCallback
) -> tuple[Classifier, list[str]]:
    """If merging lost the calibration, refit it on the largest source model's corpus. Also return notes."""
    calibrated_models = [model for model in source_models if model.is_calibrated]
    if classifier.calibration or not calibrated_models:
        return classifier, []
    largest_model = max(
        calibrated_models,
        key=lambda model: (model.corpus_reference is not None, model.document_count, model.name),
    )
    try:
        calibration = _refit_calibration(largest_model.corpus_reference, classifier.settings, progress)
    except InputError as error:
        return classifier, [
            f"The calibration does not hold for these settings, so the model now has no confidence. {error}"
        ]
    return classifier.with_calibration(calibration), ["Fitted the calibration again, on the model's corpus."]


def _refit_calibration(
    reference: CorpusReference | None, settings: Settings, progress: ProgressCallback
) -> TemperatureScaling:
    if not settings.alpha:
        raise InputError("A calibration takes α above 0.")
    trainer = Trainer(settings.scoring_settings)
    source, read_options = resolve_corpus_reference(reference)
    trainer.add_stream(stream_documents(source, read_options, progress=progress))
    if not reference or trainer.corpus_fingerprint != reference.fingerprint:
        raise InputError("Its corpus has changed since it was trained.")
    calibration = trainer.build_classifier(None, progress).calibration
    if not calibration:
        raise InputError("Its corpus has too few different documents.")
    return calibration


def _iter_double_count_warnings(
    source_models: list[_SourceModel], corpus_sources: Sequence[str], member: str | None
) -> Iterator[str]:
    """Warn of a model that is continued on its own corpus. It is allowed, as a new file may reuse a name."""
    for model in source_models:
        for source in corpus_sources:
            if is_referenced_corpus(model.corpus_reference, source, member):
                yield UserMessage(
                    f"{model.name} was trained on {source}, so any row that was there then now counts twice. "
                    "To start afresh with its settings, name the model with ",
                    OptionReference("like"),
                    ", and not as a source.",
                )


def _iter_input_warnings(summary: TrainingSummary, settings: Settings) -> Iterator[str]:
    """Warn of keywords, vocabulary words and unlabelled rows that have no effect."""
    yield from _iter_keyword_warnings(summary, settings)
    yield from _iter_vocabulary_warnings(settings)
    yield from _iter_unlabeled_row_warnings(summary.unlabeled_count, settings)


def _iter_keyword_warnings(summary: TrainingSummary, settings: Settings) -> Iterator[str]:
    class_keys = set(map(get_label_key, summary.classes))
    declared_keys = set(map(get_label_key, settings.classes))
    for label, _ in settings.keywords:
        if class_keys and get_label_key(label) not in class_keys | declared_keys:
            class_list = format_quoted_list(summary.classes, 10)
            yield f"The keywords for {quote_value(label)} make a new class, beside {class_list}."
    # With embeddings, a keyword has an effect through its vector.
    if summary.unmatched_keywords and (class_keys or settings.learn_unlabelled) and not settings.embeddings:
        document_noun = "document" if settings.learn_unlabelled else "labelled document"
        keyword_noun = "keywords" if len(summary.unmatched_keywords) > 1 else "keyword"
        keyword_list = format_quoted_list(summary.unmatched_keywords, 20)
        yield (
            f"No {document_noun} holds the {keyword_noun} {keyword_list}. "
            "A keyword matches only as it is spelled."
        )


def _iter_vocabulary_warnings(settings: Settings) -> Iterator[str]:
    """Warn of words in a fixed vocabulary that the tokenizer can never produce."""
    candidates = (word.removeprefix(NEGATED_PREFIX) for word in settings.vocabulary if not word.isalnum())
    unmatchable_words = [
        word for word in candidates if extract_words(word, settings) != [normalize_term(word, settings)]
    ]
    if unmatchable_words:
        example = unmatchable_words[len(unmatchable_words) // 2]
        yield (
            f"V includes {format_count(len(unmatchable_words), 'vocabulary word')} that no text is cut into, "
            f"such as {quote_value(example)}."
        )


def _iter_unlabeled_row_warnings(row_count: int, settings: Settings) -> Iterator[str]:
    supports_unlabeled = VARIANTS[settings.variant].supports_semi_supervised and not (
        settings.vocabulary or settings.unknown_word
    )
    if row_count and settings.multi_label:
        yield (
            f"A blank cell means not labelled yet, so training left out {format_count(row_count, 'row')}. "
            f"Where no label applies, write {EMPTY_SET_NAME} or []."
        )
    elif row_count and supports_unlabeled and not settings.learn_unlabelled:
        yield UserMessage(
            f"To learn from the {format_count(row_count, 'row')} with no label too, add ",
            OptionReference("learn_unlabelled", True),
            ".",
        )
