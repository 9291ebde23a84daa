"""The public Python interface: `Model`, and the functions that validate arguments and call a service."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbtui.core.arrays import FloatArray
from nbtui.core.concurrency import raise_if_forked
from nbtui.core.errors import InputError, OptionReference, use_keyword_option_names
from nbtui.core.label_options import resolve_word_list_files
from nbtui.core.label_sets import export_label, split_label_cells
from nbtui.core.options import BooleanType, DeclaredOptions, IntegerType, OptionValueError, validate_option
from nbtui.model.classifier import Classifier
from nbtui.model.decision import Verdict
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.text.normalization import get_column_values, validate_texts

# Each function imports only the parts of nbtui that it needs.
lazy from nbtui.clustering.options import TopicOptions
lazy from nbtui.evaluation.splits import ExperimentConfig, TuningObjective
lazy from nbtui.explain.contributions import AnalyzedText
lazy from nbtui.explain.explanation import Explanation, build_explanation
lazy from nbtui.model.nbfile.reader import deserialize_classifier
lazy from nbtui.model.nbfile.writer import serialize_classifier
lazy from nbtui.report.explanation import PrintableExplanation
lazy from nbtui.report.summary import format_vocabulary_size
lazy from nbtui.services.audit import AuditResult, audit_labels
lazy from nbtui.services.corpus_loading import build_validated_documents
lazy from nbtui.services.evaluate import ExperimentResult, evaluate_texts
lazy from nbtui.services.model_store import load_model_or_table, save_model
lazy from nbtui.services.multi_label_explain import MultiLabelExplanation, explain_labels
lazy from nbtui.services.read import CorpusContents, read_corpus_contents
lazy from nbtui.services.score import ScoreResult, score_texts
lazy from nbtui.services.topics import TopicsResult, discover_topics
lazy from nbtui.services.train import merge_models, train_from_texts
lazy from nbtui.services.tune import TuningResult, tune_model


class Model:
    """A trained text classifier. `train`, `load`, `merge` and `tune` return one."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.classifier.classes

    @property
    def settings(self) -> Settings:
        """The settings that the model was trained with. `**model.settings` passes them to `train`."""
        return self.classifier.settings

    @property
    def calibration(self) -> TemperatureScaling | None:
        """The temperature scaling behind `Verdict.confidence`; None if the corpus was too small."""
        return self.classifier.calibration

    @property
    def document_count(self) -> int:
        """The number of labelled training documents."""
        return self.classifier.header_statistics.document_count

    @property
    def vocabulary_size(self) -> int:
        """V, the number of terms in the vocabulary."""
        return self.classifier.header_statistics.vocabulary_size

    def __repr__(self) -> str:
        is_from_table = self.classifier.statistics.is_from_table
        source = "from a table" if is_from_table else f"{self.document_count:,} documents"
        return (
            f"<nbtui.Model: {source}, {len(self.classes)} classes, "
            f"{format_vocabulary_size(self.classifier)}, {self.settings.format_summary()}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as the bytes of its .NB file."""
        return deserialize_model, (serialize_classifier(self.classifier),)

    def classify(self, text: str) -> Verdict:
        """Return the label, the probabilities and the other details of the prediction for `text`."""
        return self.classifier.classify(text)

    def classify_all(self, texts: Iterable[str]) -> list[Verdict]:
        """Return the prediction for each of `texts`. It is much faster than calling `classify` in a loop."""
        return self.classifier.classify_all(texts)

    def predict(self, texts: Iterable[str]) -> list[Any]:
        """Return the label of each of `texts` or None, or if the model is multi-label a list of labels."""
        labels = self.classifier.predict(texts)
        return list(map(export_label, labels)) if self.settings.multi_label else labels

    def predict_proba(self, texts: Iterable[str]) -> FloatArray:
        """Return probabilities of shape (text_count, class_count), calibrated if the model is."""
        class_count = len(self.classes)
        return self.classifier.predict_probability_matrix(texts, np.arange(class_count), class_count)

    def explain(self, text: str, label: str | None = None) -> Explanation | MultiLabelExplanation:
        """Return each term's contribution to the scores of `text`.

        A multi-label model explains `label` against its absence, or by default each label that it predicts.
        """
        if self.settings.multi_label:
            return explain_labels(self.classifier, text, label=label)
        if label is not None:
            raise InputError("A single-label model explains all its classes together, so it takes no label.")
        analyzed_text = AnalyzedText.from_text(self.classifier, validate_texts([text])[0])
        return PrintableExplanation(analyzed_text, build_explanation(analyzed_text).lines)

    def score(self, texts: Iterable[str], labels: Iterable[object]) -> ScoreResult:
        """Return accuracy and other metrics on `texts`. Texts whose label is missing are skipped."""
        options = {"multi_label": self.settings.multi_label}
        return score_texts(self.classifier, texts, _create_label_parser(options)(labels))

    @use_keyword_option_names()
    def save(
        self,
        path: str | os.PathLike[str],
        made_from: Iterable[str | os.PathLike[str]] = (),
        *,
        compact: bool = False,
        force: bool = False,
    ) -> None:
        """Write the model to a .NB file, atomically.

        Args:
            path: The file to write.
            made_from: Input files. The model file is no more readable than these or its corpus.
            compact: Whether to omit stop words and terms below `min_count`.
            force: Whether to replace a file that is not a model. An input is never replaced.
        """
        source_paths = [*map(Path, made_from), *self.classifier.provenance.corpus_paths]
        save_model(self.classifier, Path(path), source_paths, compact=compact, force=force)


@use_keyword_option_names()
def read(source: str | os.PathLike[str], **options: Any) -> CorpusContents:
    """Read a corpus as the commands do. It need not have labels.

    Args:
        source: A file, a directory, a URL or `example:NAME`.
        **options: Any of text, label, header, header_rows, separator, quote, encoding, member,
            repair, label_from_file, multi_label and label_separator.
    """
    raise_if_forked("nbtui.read")
    return read_corpus_contents(source, options)


@use_keyword_option_names()
def train(texts: Iterable[str], labels: Iterable[object] | None = None, **settings: Any) -> Model:
    """Train a model.

    Args:
        texts: The documents.
        labels: A label for each text. Labels become strings, and 1.0 becomes "1". A text whose label is
            missing is skipped, unless `learn_unlabelled` is set. With `keywords`, such as
            {"sport": ["goal", "match"]}, `labels` may be omitted. A list of labels for each text makes the
            model multi-label; an empty list means that no label applies.
        **settings: The settings of `nbtui train`, with underscores, such as `alpha` and `min_count`.
    """
    parse_labels = _create_label_parser(settings)
    return Model(
        train_from_texts(texts, None if labels is None else parse_labels(labels), _parse_overrides(settings))
    )


@use_keyword_option_names()
def load(path: str | os.PathLike[str], **settings: Any) -> Model:
    """Load a .NB file, or a table of words by classes. Only a table takes the `settings` of `train`."""
    return Model(load_model_or_table(Path(path), overrides=_parse_overrides(settings)))


@use_keyword_option_names()
def merge(models: Iterable[Model]) -> Model:
    """Add up the counts of `models`, which must have the same tokenization. The first gives the settings."""
    result = merge_models(_iter_named_classifiers(models))
    for note in result.notes:
        warnings.warn(note, stacklevel=3)
    return Model(result.classifier)


@use_keyword_option_names()
def evaluate(
    texts: Iterable[str],
    labels: Iterable[object],
    *,
    test: tuple[Iterable[str], Iterable[object]] | None = None,
    **options: Any,
) -> ExperimentResult:
    """Split into train, dev and test, cross-validate, choose α on dev, and score the test set once.

    Args:
        texts: The documents.
        labels: A label for each text, as for `train`.
        test: The texts and the labels of a separate test set.
        **options: Any of seed, split, folds, alphas and the settings of `train`.
    """
    raise_if_forked("nbtui.evaluate")
    config = _pop_declared_options(ExperimentConfig, options)
    config.require_test_set(is_separate=test is not None)
    parse_labels = _create_label_parser(options)
    overrides = _parse_overrides(options)
    if test is not None and not _is_pair(test):
        raise OptionValueError(OptionReference("test"), " must be a pair: the texts and their labels.")
    test_set = None if test is None else (test[0], parse_labels(test[1]))
    return evaluate_texts((texts, parse_labels(labels)), test_set, overrides, config)


@use_keyword_option_names()
def tune(texts: Iterable[str], labels: Iterable[object], **options: Any) -> TuningResult[Model]:
    """Search for the best settings. The result's `model` is trained with them.

    Args:
        texts: The documents.
        labels: A label for each text, as for `train`.
        **options: Any of metric, precision, seed and the settings of `train`. A setting that is given is
            not searched.
    """
    raise_if_forked("nbtui.tune")
    objective = _pop_declared_options(TuningObjective, options)
    labels = _create_label_parser(options)(labels)
    result = tune_model(build_validated_documents(texts, labels), _parse_overrides(options), objective)
    return result.with_model(Model(result.model))


@use_keyword_option_names()
def audit(
    texts: Iterable[str],
    labels: Iterable[object],
    *,
    top: int | None = None,
    repeats: bool = False,
    **settings: Any,
) -> AuditResult:
    """List the documents that are most likely to be mislabelled.

    Args:
        texts: The documents.
        labels: A label for each text, as for `train`.
        top: How many documents to list.
        repeats: Whether to list duplicates and near-duplicates instead.
        **settings: The settings of `train`.
    """
    raise_if_forked("nbtui.audit")
    max_row_count = None if top is None else validate_option("top", IntegerType(1).validate_value, top)
    only_duplicates = validate_option("repeats", BooleanType().validate_value, repeats)
    labels = _create_label_parser(settings)(labels)
    overrides = _parse_overrides(settings)
    documents = build_validated_documents(texts, labels)
    return audit_labels(documents, overrides, max_row_count=max_row_count, only_duplicates=only_duplicates)


@use_keyword_option_names()
def topics(texts: Iterable[str], count: int | None = None, **options: Any) -> TopicsResult:
    """Find the topics of texts that have no labels.

    Args:
        texts: The documents.
        count: How many topics to find. By default it is selected from the texts.
        **options: `embeddings`, as for `train`, and `seed`.
    """
    return discover_topics(validate_texts(texts), TopicOptions.from_dict(options | {"count": count}))


def deserialize_model(data: bytes) -> Model:
    """Restore a pickled `Model` from the bytes of its .NB file."""
    return Model(deserialize_classifier(data))


def _parse_overrides(settings: dict[str, Any]) -> SettingsOverrides:
    return SettingsOverrides(resolve_word_list_files(settings))


def _create_label_parser(options: dict[str, Any]) -> Callable[[Iterable[object]], Iterable[object]]:
    """Return a function that splits strings into labels if `options` are multi-label, as a file's cells are.

    Any `label_separator` in `options` is replaced by `multi_label`.
    """
    separator = options.pop("label_separator", None)
    if separator is not None:
        if not (separator and isinstance(separator, str)):
            raise OptionValueError(
                OptionReference("label_separator"), f" must be a string, not {separator!r}."
            )
        options["multi_label"] = True
    if not options.get("multi_label"):
        return lambda labels: labels
    return lambda labels: split_label_cells(get_column_values(labels, "labels"), separator)


def _pop_declared_options[T: DeclaredOptions](options_class: type[T], options: dict[str, Any]) -> T:
    """Remove from `options` the entries that `options_class` declares, and build an instance from them."""
    values = {name: options.pop(name) for name in options_class.get_declarations() if name in options}
    return options_class(**values)


def _iter_named_classifiers(models: Iterable[object]) -> Iterator[tuple[str, Classifier]]:
    """Yield each model's classifier with a name for error messages, validating `models` as it is consumed."""
    model_count = 0
    for model_count, model in enumerate(models, 1):
        name = f"Model {model_count}"
        if not isinstance(model, Model):
            raise InputError(f"{name} is {model!r:.40}, not a model. nbtui.load reads a file.")
        yield name, model.classifier
    if not model_count:
        raise InputError("There are no models to merge.")


def _is_pair(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) and len(value) == 2
