"""The trained classifier, composed of a vectorizer, a linear model and a decision rule."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.core.concurrency import prefetch_items
from nbtui.features.coverage import compute_coverages
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import DocumentTermMatrix
from nbtui.features.vectorizer import BatchVectorizer, TextTerms, Vectorizer, list_unknown_words
from nbtui.model.counts import ClassTermCounts
from nbtui.model.decision import DecisionRule, Predictions, Verdict, validate_decision_settings
from nbtui.model.embedding_weights import EmbeddingParameters, EmbeddingScorer, EmbeddingScores
from nbtui.model.learned import LearnedModel, LearnedParameters, SemiSupervisedParameters
from nbtui.model.linear import MAX_DENSE_CLASS_COUNT, CachedLinearModel, LinearModel, compute_scores
from nbtui.model.multi_label import MultiLabelDecisionRule
from nbtui.model.naive_bayes import LikelihoodTableModel, NaiveBayesModel
from nbtui.model.one_vs_rest import OneVsRestNaiveBayesModel
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.model.sketch import DocumentSketch
from nbtui.model.statistics import CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.model.variants import Variant
from nbtui.text.normalization import TextColumn, validate_texts
from nbtui.text.tokenizer import TokenBatch, Tokenizer
from nbtui.text.vocabulary import Vocabulary

_COLUMN_OPTIONS = ("text", "label", "header", "label_from_file", "multi_label", "label_separator")
_MAX_BATCHES_WITHOUT_PREFETCH = 4


def select_column_options(read_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the read options that also apply to a later file, whose encoding and separator may differ."""
    options = {name: read_options[name] for name in _COLUMN_OPTIONS if name in read_options}
    # Repairs are on by default, so only their absence is recorded.
    return options | {"repair": False} if read_options.get("repair") is False else options


@dataclass(frozen=True)
class CorpusReference:
    """The location of a model's training corpus, so that opening the model can open the corpus."""

    source: Path | str  # a file or directory, or the name of a bundled corpus
    read_options: dict[str, Any]
    fingerprint: str


@dataclass(frozen=True)
class Provenance:
    """What a model records about its training data. None of it affects a prediction."""

    corpus_reference: CorpusReference | None = None
    column_options: dict[str, Any] = field(default_factory=dict)  # used if there is no `corpus_reference`
    sketch: DocumentSketch | None = None  # None unless it covers every labelled document

    @property
    def read_options(self) -> dict[str, Any]:
        """The options that the training documents were read with; empty if they are unknown."""
        return self.corpus_reference.read_options if self.corpus_reference else self.column_options

    @property
    def corpus_paths(self) -> list[Path]:
        """The path of the training corpus, if it is a local file or directory."""
        source = self.corpus_reference.source if self.corpus_reference else None
        return [source] if isinstance(source, Path) else []

    def is_trained_on(self, dataset: Dataset) -> bool:
        """Return whether `dataset` has the fingerprint of the referenced corpus."""
        reference = self.corpus_reference
        return reference is not None and reference.fingerprint == dataset.corpus_fingerprint


@dataclass(frozen=True, eq=False)
class Classifier:
    """An immutable trained model of any variant.

    A text passes through three parts: `vectorizer` gives its features, `model` gives a score for each class,
    and `decision_rule` turns the scores into probabilities and a label.
    """

    settings: Settings
    vectorizer: Vectorizer
    model: LinearModel
    decision_rule: DecisionRule
    statistics: CountStatistics  # the training counts, for explanations, merging and the model file
    provenance: Provenance

    @classmethod
    def from_counts(
        cls,
        counts: ClassTermCounts,
        settings: Settings,
        calibration: TemperatureScaling | None = None,
        *,
        learned_parameters: LearnedParameters | None = None,
    ) -> Classifier:
        """Build a classifier from raw counts. See `from_statistics`."""
        return cls.from_statistics(
            CountStatistics(counts, settings), calibration, learned_parameters=learned_parameters
        )

    @classmethod
    def from_statistics(
        cls,
        statistics: CountStatistics,
        calibration: TemperatureScaling | None = None,
        *,
        learned_parameters: LearnedParameters | None = None,
    ) -> Classifier:
        """Build the classifier that the settings of `statistics` describe, with empty provenance.

        Args:
            statistics: The training counts under the model's settings.
            calibration: The temperature scaling of the scores, if one was fitted.
            learned_parameters: Required for a linear SVM or a semi-supervised model, and otherwise unused.
                They may be older than the counts.
        """
        settings = statistics.settings
        training_priors = statistics.empirical_priors
        model: LinearModel
        if settings.has_learned_weights:
            assert learned_parameters is not None
            parameters = learned_parameters.with_term_count(statistics.term_count)
            vectorizer = statistics.create_vectorizer(parameters.term_scales > 0)
            model = LearnedModel(statistics, parameters)
            training_priors = parameters.get_training_priors(statistics)
        elif statistics.has_explicit_likelihoods:
            vectorizer = statistics.vectorizer
            model = LikelihoodTableModel(statistics)
        elif settings.multi_label:
            vectorizer = statistics.vectorizer
            model = OneVsRestNaiveBayesModel(statistics)
        else:
            vectorizer = statistics.vectorizer
            model = NaiveBayesModel.from_statistics(statistics, settings.alpha)
        rule_type = MultiLabelDecisionRule if settings.multi_label else DecisionRule
        decision_rule = rule_type.from_statistics(statistics, training_priors, calibration)
        return cls(settings, vectorizer, model, decision_rule, statistics, Provenance())

    def with_calibration(self, calibration: TemperatureScaling | None) -> Classifier:
        """Return a classifier with this calibration. It is `self` if the calibration is unchanged."""
        if calibration == self.calibration:
            return self
        return replace(self, decision_rule=replace(self.decision_rule, calibration=calibration))

    def with_provenance(self, **changes: Any) -> Classifier:
        """Return a classifier whose `provenance` has other values for the named fields."""
        return replace(self, provenance=replace(self.provenance, **changes))

    def with_decision_overrides(self, overrides: SettingsOverrides) -> Classifier:
        """Return a classifier with other priors or thresholds, and the same model and calibration.

        Raises:
            InputError: If `overrides` names a class that the model lacks, or the priors do not sum to 1.
        """
        settings = self.settings.with_overrides(overrides)
        statistics = self.statistics.with_decision_settings(settings)
        validate_decision_settings(statistics)
        training_priors = self.decision_rule.training_priors
        decision_rule = self.decision_rule.from_statistics(statistics, training_priors, self.calibration)
        return replace(self, settings=settings, decision_rule=decision_rule, statistics=statistics)

    def with_all_terms(self) -> Classifier:
        """Return this classifier as a plain dataclass. A `StoredClassifier` parses every row for it."""
        return self

    def restrict_to_terms(self, terms: Collection[str]) -> Classifier:
        """Return a classifier that equals this one on the distinct normalized `terms`. It may lack others."""
        return self

    def restrict_to_texts(self, texts: TextColumn) -> Classifier:
        """Return a classifier that predicts `texts` as this one does. It may lack all other terms."""
        return self

    @property
    def header_statistics(self) -> CountStatistics:
        """`statistics`, to read only classes and totals from. It may lack terms, and never parses a row."""
        return self.statistics

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names in label order, which is the row order of every array of scores."""
        return self.header_statistics.classes

    @property
    def counts(self) -> ClassTermCounts:
        return self.statistics.counts

    @property
    def vocabulary(self) -> Vocabulary:
        return self.vectorizer.vocabulary

    @property
    def variant(self) -> Variant:
        return self.header_statistics.variant

    @property
    def calibration(self) -> TemperatureScaling | None:
        return self.decision_rule.calibration

    @property
    def learned_parameters(self) -> LearnedParameters | None:
        """The weights of a linear SVM or a semi-supervised model; None for Naive Bayes."""
        return self.model.parameters if isinstance(self.model, LearnedModel) else None

    @property
    def semi_supervised_parameters(self) -> SemiSupervisedParameters | None:
        parameters = self.learned_parameters
        return parameters if isinstance(parameters, SemiSupervisedParameters) else None

    @property
    def embedding_parameters(self) -> EmbeddingParameters | None:
        parameters = self.learned_parameters
        return parameters if isinstance(parameters, EmbeddingParameters) else None

    @cached_property
    def embedding_scorer(self) -> EmbeddingScorer | None:
        """The part of the score that `model` lacks, if the classifier has embeddings."""
        parameters = self.embedding_parameters
        return EmbeddingScorer.from_parameters(parameters, self.statistics) if parameters else None

    def classify(self, text: str) -> Verdict:
        """Return the prediction for one text."""
        (verdict,) = self.predict_text(text)
        return verdict

    def classify_all(self, texts: Iterable[str]) -> list[Verdict]:
        """Return the prediction for each text. It is much faster than calling `classify` in a loop."""
        batches = BatchPredictor(self, with_unknown=True).iter_predictions(validate_texts(texts))
        return [verdict for batch in batches for verdict in batch]

    def predict(self, texts: Iterable[str]) -> list[str | None]:
        """Return the predicted label of each text, or None where no class is predicted."""
        return [label for batch in self.iter_predictions(texts) for label in batch.labels]

    def predict_probability_matrix(
        self, texts: Iterable[str], column_indices: IntArray, column_count: int
    ) -> FloatArray:
        """Return `Predictions.compute_probability_matrix` for all of `texts`."""
        matrices = [
            batch.compute_probability_matrix(column_indices, column_count)
            for batch in self.iter_predictions(texts)
        ]
        return np.concatenate([np.zeros((0, column_count)), *matrices])

    def iter_predictions(self, texts: Iterable[str]) -> Iterator[Predictions]:
        """Yield the predictions for `texts` in batches."""
        return BatchPredictor(self).iter_predictions(validate_texts(texts))

    def predict_text(self, text: str) -> Predictions:
        """Return the predictions for a batch of one text, without the start-up cost of a batch."""
        terms = TextTerms.from_text(validate_texts([text])[0], self.settings)
        matrix, is_known = self.vectorizer.vectorize_text(terms)
        is_known = is_known & ~self.vectorizer.compute_unknown_entry_mask(terms)
        if not self.embedding_scorer:
            return self.predict_matrix(matrix, [list_unknown_words(terms, is_known)])
        embedding = self.embedding_scorer.score_text(terms)
        unknown_words = list_unknown_words(terms, is_known | embedding.entry_mask)
        return self.predict_matrix(matrix, [unknown_words], embedding=embedding.total)

    def predict_dataset(self, dataset: Dataset) -> Iterator[tuple[slice, Predictions]]:
        """Yield each batch's rows and predictions, for a `dataset` that has the model's vocabulary."""
        cached_model = CachedLinearModel(self.model)
        scorer = self.embedding_scorer
        for rows, matrix in dataset.iter_batches():
            embedding = scorer.score_documents(matrix, dataset.vocabulary) if scorer else None
            yield (
                rows,
                self.predict_matrix(self.select_active_features(matrix), None, cached_model, embedding),
            )

    def select_active_features(self, matrix: DocumentTermMatrix) -> DocumentTermMatrix:
        """Return the features of documents that have the model's vocabulary, ready for `predict_matrix`."""
        keep_zeros = not self.settings.has_learned_weights and len(self.classes) <= MAX_DENSE_CLASS_COUNT
        return self.vectorizer.select_active_features(matrix, keep_zeros=keep_zeros)

    def predict_matrix(
        self,
        matrix: DocumentTermMatrix,
        unknown_words: list[list[str]] | None = None,
        cached_model: CachedLinearModel | None = None,
        embedding: EmbeddingScores | None = None,
    ) -> Predictions:
        """Return the predictions for documents that are already vectorized.

        Args:
            matrix: A row of active features for each document.
            unknown_words: The unknown words of each document, if the predictions should list them.
            cached_model: A cache of `model`, which speeds up a long series of calls.
            embedding: The result of `embedding_scorer` for the documents, if the classifier has one.
        """
        model = cached_model or self.model
        known_term_counts = matrix.sum_by_row(model.get_multiplicities(matrix))
        scores = compute_scores(model, matrix)
        if embedding is not None:
            scores += embedding.scores
            known_term_counts = np.maximum(known_term_counts, embedding.word_counts)
        coverages = compute_coverages(self.vectorizer, matrix)
        return self.predict_from_scores(scores, known_term_counts, coverages, unknown_words)

    def predict_from_scores(
        self,
        scores: FloatArray,
        known_term_counts: IntArray,
        coverages: FloatArray,
        unknown_words: list[list[str]] | None = None,
    ) -> Predictions:
        """Apply the decision rule to `scores`, of shape (class_count, document_count)."""
        return self.decision_rule.make_predictions(scores, known_term_counts, coverages, unknown_words)


class BatchPredictor:
    """Classifies a stream of texts, with caches that last for the stream. Use it from one thread."""

    def __init__(self, classifier: Classifier, *, with_unknown: bool = False) -> None:
        """With `with_unknown`, each prediction lists its text's unknown words."""
        self._classifier = classifier
        self._with_unknown = with_unknown
        self._tokenizer = Tokenizer(classifier.settings, is_scratch=True)
        self._scorer: _TokenScorer | None = None

    def iter_predictions(self, texts: TextColumn) -> Iterator[Predictions]:
        """Yield the predictions for `texts` in batches."""
        scorer = self._get_scorer(texts)
        for tokens in self._tokenizer.iter_batches(texts):
            for _, predictions in scorer.predict_tokens(tokens):
                yield predictions

    def iter_predictions_with_tokens(
        self, texts: TextColumn
    ) -> Iterator[tuple[TokenBatch, IntArray, Iterator[Predictions]]]:
        """Yield each batch's tokens, the model's id for each term of their vocabulary, and predictions.

        The ids are those of `restrict_to_texts`, so to use them, predict with `Classifier.with_all_terms`.
        """
        scorer = self._get_scorer(texts)
        for tokens in self._tokenizer.iter_batches(texts):
            term_ids = scorer.vectorizer.map_term_ids(tokens.vocabulary)
            yield tokens, term_ids, (predictions for _, predictions in scorer.predict_tokens(tokens))

    def predict_stream(self, chunks: Iterable[TextColumn]) -> Iterator[tuple[TextColumn, Predictions]]:
        """Yield batches of texts with their predictions. No prediction waits for a later chunk."""
        for tokens, texts, chunk_rows in self._tokenizer.tokenize_stream((texts, texts) for texts in chunks):
            batch_texts = texts[chunk_rows]
            for rows, predictions in self._get_scorer(batch_texts).predict_tokens(tokens):
                yield batch_texts[rows], predictions

    def _get_scorer(self, texts: TextColumn) -> _TokenScorer:
        classifier = self._classifier.restrict_to_texts(texts)
        if self._scorer is None or self._scorer.classifier is not classifier:
            self._scorer = _TokenScorer(classifier, self._tokenizer.vocabulary, self._with_unknown)
        return self._scorer


class _TokenScorer:
    """Classifies batches of tokens, with the caches that depend on the term ids of one classifier."""

    def __init__(self, classifier: Classifier, scratch_vocabulary: Vocabulary, with_unknown: bool) -> None:
        self.classifier = classifier
        self.vectorizer = BatchVectorizer(classifier.vectorizer, scratch_vocabulary)
        self._with_unknown = with_unknown
        self._cached_model = CachedLinearModel(classifier.model)

    def predict_tokens(self, tokens: TokenBatch) -> Iterator[tuple[slice, Predictions]]:
        classifier = self.classifier
        matrix = self.vectorizer.vectorize_tokens(tokens)
        unknown_words = self.vectorizer.find_unknown_words(tokens) if self._with_unknown else None
        scorer = classifier.embedding_scorer
        embedding = scorer.score_tokens(tokens) if scorer else None
        if scorer and unknown_words:
            unknown_words = scorer.remove_embedded_words(unknown_words)
        batches = list(matrix.iter_batches(len(classifier.classes)))
        results = (
            (
                rows,
                classifier.predict_matrix(
                    batch,
                    unknown_words and unknown_words[rows],
                    self._cached_model,
                    embedding and embedding.slice_rows(rows),
                ),
            )
            for rows, batch in batches
        )
        # With many classes, scoring takes about as long as converting the scores to probabilities.
        yield from prefetch_items(results) if len(batches) > _MAX_BATCHES_WITHOUT_PREFETCH else results
