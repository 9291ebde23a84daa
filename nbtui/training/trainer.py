"""Accumulate documents and existing models, and build one calibrated `Classifier` from them.

For Naive Bayes, memory depends on the vocabulary and not on the number of documents.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nbtui.core.arrays import BoolArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress, run_in_background
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.label_sets import ModelLabelList, convert_labels, is_multi_label, list_labels, to_label_sets
from nbtui.core.labels import (
    UNLABELED,
    ModelLabel,
    get_label_key,
    merge_class_lists,
    normalize_label,
    remap_label_codes,
    remove_model_labels,
)
from nbtui.features.dataset import CorpusFingerprint, Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import hash_terms
from nbtui.model.classifier import Classifier, CorpusReference
from nbtui.model.counts import ClassTermCounts, CountAccumulator, check_class_count
from nbtui.model.decision import validate_decision_settings
from nbtui.model.settings import (
    Settings,
    SettingsOverrides,
    add_keywords,
    append_declared_classes,
    tokenize_keyword,
)
from nbtui.model.sketch import DocumentSketch
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.text.embedding_model import load_embedding_model
from nbtui.text.hashing import MISSING_ID
from nbtui.text.normalization import TextColumn, get_column_values, select_texts
from nbtui.text.tokenizer import Tokenizer
from nbtui.text.vocabulary import Vocabulary
from nbtui.training.calibration import (
    CalibrationSample,
    calibrate_by_refitting,
    calibrate_from_sample,
    calibrate_with_model_labels,
)
from nbtui.training.learners import InitialModel, check_fit_entry_limit, select_learner

SEMI_SUPERVISED_HINT = UserMessage(
    "To train with no labels, name the classes with ",
    OptionReference("keywords"),
    " and add ",
    OptionReference("learn_unlabelled", True),
    ", or name them with ",
    OptionReference("classes"),
    " and add ",
    OptionReference("embeddings", "english"),
    ".",
)
_CANNOT_MERGE_MESSAGE = (
    "A fitted or semi-supervised model cannot be summed with another model, because weights do not add up as "
    "counts do. Train on their corpora together, or continue that model with the other one's corpus."
)
_RETRAIN_HINT = "Train on its corpus instead."
_MIN_RECALIBRATION_COUNT = 1_000


class LabeledBatch(Protocol):
    """Texts with label codes that index `classes`. A negative code means no label."""

    @property
    def texts(self) -> TextColumn: ...
    @property
    def labels(self) -> IntArray: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def is_model_labeled(self) -> BoolArray: ...


class LabeledBatchStream(Protocol):
    """A stream of batches, whose `classes` are final once it is exhausted."""

    @property
    def classes(self) -> Sequence[str]: ...
    def __iter__(self) -> Iterator[LabeledBatch]: ...


@dataclass(frozen=True)
class TrainingSummary:
    """The facts about training input that warnings about semi-supervised training need."""

    classes: tuple[str, ...]  # of the documents and models, without those that only keywords name
    unlabeled_count: int  # whether or not those documents are trained on
    unmatched_keywords: list[str]  # keywords that occur in no training document

    @classmethod
    def from_dataset(cls, dataset: Dataset, settings: Settings) -> TrainingSummary:
        """Summarize what training on `dataset` with `settings` would read."""
        is_used = select_learner(settings).compute_training_mask(dataset.labels)

        def is_in_training_data(term_id: int) -> bool:
            return term_id != MISSING_ID and bool(dataset.find_documents_with_term(term_id)[is_used].any())

        unmatched_keywords = [
            keyword
            for keyword, term_ids in _find_keyword_term_ids(dataset.vocabulary, settings).items()
            if not all(map(is_in_training_data, term_ids.tolist()))
        ]
        return cls(dataset.classes, int(np.count_nonzero(dataset.labels == UNLABELED)), unmatched_keywords)


@dataclass
class _SampledDocuments:
    """What is retained for a learner that needs only counts: samples to calibrate on."""

    user_sample: CalibrationSample = field(default_factory=CalibrationSample)
    model_labeled_sample: CalibrationSample = field(default_factory=CalibrationSample)
    model_labeled_counts: CountAccumulator | None = None  # None until the first such document

    def add_documents(
        self,
        matrix: DocumentTermMatrix,
        labels: IntArray,
        classes: Sequence[str],
        is_model_labeled: BoolArray,
    ) -> None:
        if is_model_labeled.any():
            if self.model_labeled_counts is None:
                self.model_labeled_counts = CountAccumulator()
            model_labels = np.where(is_model_labeled, labels, UNLABELED)
            self.model_labeled_counts.add_documents(matrix, model_labels, classes)
            self.model_labeled_sample.add_documents(matrix, model_labels, classes)
        self.user_sample.add_documents(matrix, remove_model_labels(labels, is_model_labeled), classes)

    def fit_calibration(self, statistics: CountStatistics) -> TemperatureScaling | None:
        if self.model_labeled_counts is None:
            return calibrate_from_sample(statistics, self.user_sample)
        counts = statistics.counts
        reference_counts = counts - self.model_labeled_counts.build_counts(counts.vocabulary, counts.classes)
        return calibrate_with_model_labels(
            statistics, reference_counts, self.user_sample, self.model_labeled_sample
        )


@dataclass
class _StoredDocuments:
    """What is retained for a learner that needs the documents: all of them."""

    blocks: list[DocumentTermMatrix] = field(default_factory=list)
    labels: list[IntArray] = field(default_factory=list)
    model_labeled_masks: list[BoolArray] = field(default_factory=list)
    entry_count: int = 0

    def add_documents(
        self,
        matrix: DocumentTermMatrix,
        labels: IntArray,
        classes: Sequence[str],
        is_model_labeled: BoolArray,
    ) -> None:
        check_fit_entry_limit(self.entry_count + len(matrix.term_ids))
        self.entry_count += len(matrix.term_ids)
        self.blocks.append(matrix)
        self.labels.append(labels)
        self.model_labeled_masks.append(is_model_labeled)

    def to_dataset(self, vocabulary: Vocabulary, classes: tuple[str, ...]) -> Dataset:
        labels = np.concatenate([np.zeros(0, np.int32), *self.labels])
        is_model_labeled = np.concatenate([np.zeros(0, bool), *self.model_labeled_masks])
        return Dataset(vocabulary, tuple(self.blocks), labels, classes, is_model_labeled)


class _InputCalibration(NamedTuple):
    document_count: int
    calibration: TemperatureScaling


class Trainer:
    """Accumulates documents and models. Labels with the same `get_label_key` are one class."""

    def __init__(self, settings: Settings, overrides: SettingsOverrides | None = None) -> None:
        """The trainer switches to the defaults that suit the label sets and lengths of the first documents.

        That needs `overrides`, the settings that the user gave. Without them, label sets are an error.
        """
        self._overrides = overrides
        self._reset(settings)

    def _reset(self, settings: Settings) -> None:
        self.settings = settings
        self.classes: tuple[str, ...] = ()
        self.has_calibrated_input = False  # whether any added model was calibrated
        self._learner = select_learner(settings)
        self._tokenizer = Tokenizer(settings)
        self._count_accumulator = CountAccumulator()
        self._documents = _StoredDocuments() if self._learner.needs_documents else _SampledDocuments()
        self._unlabeled_count = 0
        self._fingerprint = CorpusFingerprint()
        self._sketch: DocumentSketch | None = DocumentSketch()  # None once a model without one is added
        # The settings of the added model whose learned weights `_learner` continues from, if there is one.
        self._initial_settings: Settings | None = None
        self._initial_model: InitialModel | None = None
        # That of the largest added model that has the same scoring settings.
        self._input_calibration: _InputCalibration | None = None

    @property
    def corpus_fingerprint(self) -> str:
        """The fingerprint of the added documents."""
        return self._fingerprint.compute_digest(self.classes)

    def add_documents(self, batches: Iterable[tuple[TextColumn, IntArray, Sequence[str], BoolArray]]) -> None:
        """Add batches of texts, label codes (negative for none), classes and the model-labelled mask."""
        remaining_batches = iter(batches)
        first_batches = list(islice(remaining_batches, 1))
        for texts, _, classes, _ in first_batches:
            self._adopt_corpus_defaults(texts, classes)
        batches = chain(first_batches, remaining_batches)
        previous_classes: Sequence[str] | None = None
        token_batches = self._tokenizer.tokenize_stream(self._select_training_documents(batches))
        for tokens, (batch_labels, classes, batch_model_mask), rows in token_batches:
            if classes != previous_classes:
                previous_classes = classes
                class_codes = self._add_classes(classes)
            matrix = DocumentTermMatrix.from_batch(tokens)
            labels = remap_label_codes(batch_labels[rows], class_codes)
            is_labeled = labels >= 0
            self._documents.add_documents(matrix, labels, self.classes, batch_model_mask[rows] & is_labeled)
            self._count_accumulator.add_documents(matrix, labels, self.classes)
            self._fingerprint.add_documents(matrix.fingerprints, labels)
            if self._sketch:
                has_only_words = tokens.word_count == len(tokens.term_ids)
                word_hashes = matrix.fingerprints if has_only_words else tokens.word_hashes
                self._sketch = self._sketch.add_documents(word_hashes[is_labeled])

    def add_stream(self, stream: LabeledBatchStream) -> None:
        """Add every batch of `stream`. Its new classes are named as in its final `classes`."""
        previous_class_count = len(self.classes)
        self.add_documents(
            (batch.texts, batch.labels, batch.classes, batch.is_model_labeled) for batch in stream
        )
        # Only an exhausted stream knows the most frequent form of each of its labels.
        name_by_code = dict(zip(self._add_classes(stream.classes), stream.classes, strict=True))
        self.classes = tuple(
            name if code < previous_class_count else name_by_code.get(code, name)
            for code, name in enumerate(self.classes)
        )

    def add_classifier(self, classifier: Classifier, name: str) -> None:
        """Add the counts of `classifier`, and continue from its learned weights if these settings have any.

        Raises:
            InputError: If it is incompatible with the settings. The message refers to it as `name`.
        """
        if classifier.settings.multi_label != self.settings.multi_label:
            kind = "multi-label" if classifier.settings.multi_label else "single-label"
            raise InputError(
                f"{name} is a {kind} model, and cannot be added to the other kind. {_RETRAIN_HINT}"
            )
        self._check_learned_weights(classifier, name)
        self._check_tokenization(classifier, name)
        vocabulary = self._tokenizer.vocabulary
        self._add_classes(classifier.counts.classes)
        _, class_codes = merge_class_lists(list_labels(self.classes), classifier.counts.classes)
        term_ids = vocabulary.add_vocabulary(classifier.vocabulary)
        self._count_accumulator.add_counts(classifier.counts, term_ids, class_codes)
        sketch = classifier.provenance.sketch
        self._sketch = self._sketch.merge_sketch(sketch) if self._sketch and sketch else None

        if self._learner.needs_documents and classifier.learned_parameters:
            counts = self._count_accumulator.build_counts(vocabulary, self.classes)
            parameters = classifier.learned_parameters.remap_ids(term_ids, class_codes)
            self._initial_model = InitialModel(counts, parameters)
            self._initial_settings = classifier.settings
            self._learner = select_learner(self.settings, self._initial_model)

        self.has_calibrated_input |= classifier.calibration is not None
        if classifier.calibration and classifier.settings.scoring_settings == self.settings.scoring_settings:
            candidate = _InputCalibration(classifier.statistics.document_count, classifier.calibration)
            # The parameters break a tie between equal sizes, so that the order of the models does not.
            self._input_calibration = max(
                candidate,
                self._input_calibration or candidate,
                key=lambda entry: (entry.document_count, astuple(entry.calibration)),
            )

    def summarize_input(self) -> TrainingSummary:
        """Summarize the input. Call this before `build_classifier`, which adds keywords and their classes."""
        keyword_term_ids = _find_keyword_term_ids(self._tokenizer.vocabulary, self.settings)
        unmatched_keywords = [
            keyword for keyword, term_ids in keyword_term_ids.items() if (term_ids == MISSING_ID).any()
        ]
        return TrainingSummary(list_labels(self.classes), self._unlabeled_count, unmatched_keywords)

    def build_classifier(
        self, corpus_reference: CorpusReference | None = None, progress: ProgressCallback = ignore_progress
    ) -> Classifier:
        """Fit and calibrate a classifier on all input so far, with `corpus_reference` in its provenance.

        Raises:
            InputError: If there are neither labels nor keywords, or the priors or thresholds are invalid.
        """
        add_keywords(self._tokenizer.vocabulary, self.settings)
        self.classes = append_declared_classes(self.classes, self.settings)
        counts = self._count_accumulator.build_counts(self._tokenizer.vocabulary, self.classes)
        if self.settings.multi_label and not counts.class_document_counts.any():
            raise InputError("No document has a label, so there is nothing to train on.")
        if not (counts.class_document_counts.any() or self.settings.describes_classes):
            hint = (
                UserMessage(" ", SEMI_SUPERVISED_HINT)
                if self._unlabeled_count or self.settings.classes or self.settings.embeddings
                else ""
            )
            raise InputError("There are no labelled documents to train on.", hint)
        if isinstance(self._documents, _StoredDocuments):
            dataset = self._documents.to_dataset(counts.vocabulary, self.classes)
            classifier = self._fit_to_documents(counts, dataset, progress)
        else:
            classifier = self._fit_to_counts(counts, self._documents)
        validate_decision_settings(classifier.statistics)
        return classifier.with_provenance(corpus_reference=corpus_reference, sketch=self._sketch)

    def _fit_to_counts(self, counts: ClassTermCounts, samples: _SampledDocuments) -> Classifier:
        classifier = Classifier.from_counts(counts, self.settings)
        calibration = self._get_reusable_calibration(len(samples.user_sample.sample_weights))
        return classifier.with_calibration(calibration or samples.fit_calibration(classifier.statistics))

    def _fit_to_documents(
        self, counts: ClassTermCounts, dataset: Dataset, progress: ProgressCallback
    ) -> Classifier:
        settings = self.settings
        user_labeled_count = int(np.count_nonzero(dataset.drop_model_labels().targets.labeled_mask))
        calibration = self._get_reusable_calibration(user_labeled_count)
        if self._initial_model and self._initial_settings and not len(dataset):
            if settings.scoring_settings != self._initial_settings.scoring_settings:
                raise InputError(
                    "Changing the settings of learned weights needs their documents. Train on its corpus."
                )
            parameters = self._initial_model.learned_parameters
            return Classifier.from_counts(counts, settings, calibration, learned_parameters=parameters)

        if self._initial_model and settings.multi_label:
            raise InputError(
                "A multi-label linear SVM cannot be continued, because its file does not record which labels "
                "occur together. Train on all the corpora, and take its settings with ",
                OptionReference("like"),
                ".",
            )

        if settings.embeddings and not self._initial_model:
            # The calibration's thread would otherwise start the download, and report no progress.
            load_embedding_model(settings.embeddings, progress)

        def fit_calibration() -> TemperatureScaling | None:
            return calibration or calibrate_by_refitting(
                self._learner, CountStatistics(counts, settings), dataset
            )

        get_calibration = run_in_background(fit_calibration)
        classifier = self._learner.fit_classifier(counts, dataset, progress)
        return classifier.with_calibration(get_calibration())

    def _get_reusable_calibration(self, new_document_count: int) -> TemperatureScaling | None:
        """Return an added model's calibration, unless there are enough new documents to fit another.

        A model file contains no documents to calibrate on.
        """
        if self._input_calibration is None:
            return None
        document_count, calibration = self._input_calibration
        return calibration if new_document_count < min(document_count, _MIN_RECALIBRATION_COUNT) else None

    def _select_training_documents(
        self, batches: Iterable[tuple[TextColumn, IntArray, Sequence[str], BoolArray]]
    ) -> Iterator[tuple[TextColumn, tuple[IntArray, Sequence[str], BoolArray]]]:
        for texts, labels, classes, is_model_labeled in batches:
            self._unlabeled_count += int(np.count_nonzero(labels == UNLABELED))
            indices = np.flatnonzero(self._learner.compute_training_mask(labels))
            training_texts = texts if len(indices) == len(labels) else select_texts(texts, indices)
            yield training_texts, (labels[indices], classes, is_model_labeled[indices])

    def _adopt_corpus_defaults(self, texts: TextColumn, classes: Sequence[str]) -> None:
        if self.classes or self._overrides is None:
            return
        # Stored unlabelled documents are tokenized already. A multi-label model would not use them.
        if self._unlabeled_count and (self.settings.multi_label or not is_multi_label(classes)):
            return
        settings = Settings().with_overrides(self._overrides.for_classes(classes), texts)
        if settings != self.settings:
            self._reset(settings)

    def _add_classes(self, names: Sequence[str]) -> list[int]:
        """Merge `names` into `classes`, and return the code of each."""
        if self.settings.multi_label:
            self.classes, codes = merge_class_lists(self.classes, to_label_sets(names))
            check_class_count(len(list_labels(self.classes)))
            return codes
        if is_multi_label(names):
            raise InputError(
                "Some documents have a set of labels, and the model is single-label. Train on corpora, with ",
                OptionReference("multi_label", True),
                ".",
            )
        classes, codes = merge_class_lists(self.classes, names)
        check_class_count(len(classes))
        # If one input has the label "0.0" and another "0", the class is named "0".
        new_names = set(names)
        self.classes = tuple(
            normalize_label(name) if normalize_label(name) in new_names else name for name in classes
        )
        return codes

    def _check_learned_weights(self, classifier: Classifier, name: str) -> None:
        """Raise `InputError` unless the learner can continue from the kind of model that `classifier` is."""
        if classifier.statistics.is_from_table:
            raise InputError(
                f"{name} was made from a table of words by classes, and has no documents to add up. "
                "Change the table, and train on it again."
            )
        if not self._learner.needs_documents:
            if self.settings.subwords and classifier.settings.subwords and classifier.learned_parameters:
                raise InputError(
                    f"{name} holds weights for its subwords, and no counts of them. {_RETRAIN_HINT}"
                )
            return
        if self._initial_model:
            raise InputError(_CANNOT_MERGE_MESSAGE)
        if not classifier.learned_parameters:
            raise InputError(
                f"{name} holds only counts, and learning weights needs the documents. {_RETRAIN_HINT}"
            )
        if type(select_learner(classifier.settings)) is not type(self._learner):
            raise InputError(f"{name} learned its weights with a different algorithm. {_RETRAIN_HINT}")
        if classifier.settings.embeddings != self.settings.embeddings:
            raise InputError(f"{name} learned its weights with other embeddings. {_RETRAIN_HINT}")
        if classifier.semi_supervised_parameters and not _can_continue(classifier.settings, self.settings):
            raise InputError(
                f"{name} has learned with its keywords, stop words and minimum count, which cannot be "
                f"taken back. {_RETRAIN_HINT}"
            )

    def _check_tokenization(self, classifier: Classifier, name: str) -> None:
        setting_names = self.settings.find_tokenization_differences(classifier.settings)
        if setting_names == ["ignore"]:
            raise InputError(
                f"{name} has subwords, and a stop word yields none, so ",
                OptionReference("ignore"),
                f" cannot change without the documents. {_RETRAIN_HINT}",
            )
        if setting_names == ["token_rules"]:
            versions = (classifier.settings.token_rules, self.settings.token_rules)
            raise InputError(
                f"{name} has version {versions[0]} of the token rules, not {versions[1]}, so its counts "
                "cannot be added. Train the older model again, or the newer one with ",
                OptionReference("token_rules", min(versions)),
                ".",
            )
        if setting_names:
            differences = ", ".join(
                f"{setting} = {getattr(classifier.settings, setting)}, not {getattr(self.settings, setting)}"
                for setting in setting_names
            )
            raise InputError(
                f"{name} was tokenized differently ({differences}), so its counts cannot be added."
            )


def merge_into_trainer(
    named_classifiers: Iterable[tuple[str, Classifier]], overrides: SettingsOverrides
) -> tuple[Trainer, dict[str, Any]]:
    """Return a trainer that contains the classifiers, and the first read options that any of them stores.

    The settings are the first classifier's with `overrides` applied, except that keywords and declared
    classes are appended.

    Raises:
        InputError: If the classifiers cannot be summed.
    """
    trainer = None
    read_options: dict[str, Any] = {}
    for name, classifier in named_classifiers:
        if trainer is None:
            keywords = (*classifier.settings.keywords, *overrides.get("keywords", ()))
            classes = (*classifier.settings.classes, *overrides.get("classes", ()))
            trainer = Trainer(
                replace(classifier.settings.with_overrides(overrides), keywords=keywords, classes=classes)
            )
        discards_weights = (
            classifier.learned_parameters and not select_learner(trainer.settings).needs_documents
        )
        if discards_weights and "variant" not in overrides:
            raise InputError(_CANNOT_MERGE_MESSAGE)
        trainer.add_classifier(classifier, name)
        read_options = read_options or classifier.provenance.read_options
        del classifier  # so that two are never in memory at once
    return trainer or Trainer(Settings().with_overrides(overrides), overrides), read_options


def validate_and_encode_labels(
    labels: Iterable[object] | None, text_count: int, existing_classes: Sequence[str] = ()
) -> tuple[NDArray[np.int32], tuple[str, ...], BoolArray]:
    """Return the code of each label, the classes that those index, and which labels are model-labelled.

    New classes follow `existing_classes`.

    Raises:
        InputError: If the number of `labels` is not `text_count`.
    """
    if labels is None:
        return np.full(text_count, UNLABELED, np.int32), tuple(existing_classes), np.zeros(text_count, bool)
    values = list(get_column_values(labels, "labels"))
    names = convert_labels(values)
    if len(names) != text_count:
        raise InputError(f"There are {text_count:,} texts but {len(names):,} labels.")
    distinct_names = [name for name in dict.fromkeys(names) if name]
    classes, class_codes = merge_class_lists(existing_classes, distinct_names)
    code_by_name = dict(zip(distinct_names, class_codes, strict=True))
    codes = np.array([code_by_name.get(name, UNLABELED) for name in names], np.int32)
    return codes, classes, find_model_labels(values)


def find_model_labels(labels: Iterable[object]) -> BoolArray:
    """Return which of `labels` are instances of `ModelLabel` or `ModelLabelList`."""
    return np.array([type(label) in (ModelLabel, ModelLabelList) for label in labels], bool)


def _find_keyword_term_ids(vocabulary: Vocabulary, settings: Settings) -> dict[str, IntArray]:
    """Return the ids of each keyword's terms, with `MISSING_ID` for a term that `vocabulary` lacks."""
    return {
        keyword: vocabulary.find_ids_by_hash(hash_terms(tokenize_keyword(keyword, settings)))
        for _, keywords in settings.keywords
        for keyword in keywords
    }


def _can_continue(initial_settings: Settings, new_settings: Settings) -> bool:
    """Return whether a semi-supervised model can continue under `new_settings`, which may add keywords."""

    def collect_keywords(settings: Settings) -> set[tuple[str, str]]:
        return {(get_label_key(label), keyword) for label, words in settings.keywords for keyword in words}

    return (
        collect_keywords(initial_settings) <= collect_keywords(new_settings)
        and initial_settings.ignore == new_settings.ignore
        and initial_settings.min_count == new_settings.min_count
    )
