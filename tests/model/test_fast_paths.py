"""The fast paths for large inputs give the same results as the simple ones."""

import random

import numpy as np
import pytest

import nbtui
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from nbtui.model.variants import NAIVE_BAYES_VARIANTS
from nbtui.training import calibration
from nbtui.training.calibration import CalibrationSample
from tests.support import build_test_dataset, generate_random_corpus


def build_random_dataset(seed, settings, size=60):
    return build_test_dataset(*generate_random_corpus(random.Random(seed), size), settings)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("variant", NAIVE_BAYES_VARIANTS)
def test_dense_coefficients_equal_those_of_each_term(variant, alpha, seed):
    settings = Settings(variant=variant, alpha=alpha, ngrams=2)
    dataset = build_random_dataset(seed, settings)
    removed_counts = ClassTermCounts.from_dataset(dataset.select_rows(np.arange(3)))
    classifier = Classifier.from_counts(ClassTermCounts.from_dataset(dataset) - removed_counts, settings)
    for model in filter(None, (classifier.model, classifier.model.zero_factor_model)):
        columns = [model.get_coefficients(np.array([term_id])) for term_id in range(model.term_count)]
        assert model.dense_coefficients == pytest.approx(np.hstack(columns))


def test_select_terms_by_index_equals_binary_search(monkeypatch):
    table = ClassTermCounts.from_dataset(build_random_dataset(0, Settings(ngrams=2))).base_table
    term_ids = np.array([5, -1, 0, table.terms[-1], table.terms[-1] + 1, 10_000, 5])
    expected = table.select_terms(term_ids)
    monkeypatch.setattr("nbtui.model.counts._MAX_BINARY_SEARCH_TERMS", 0)
    for name, column in vars(table.select_terms(term_ids)).items():
        assert column.tolist() == getattr(expected, name).tolist() != []


@pytest.mark.parametrize(("max_documents", "max_entries"), [(40, 10_000), (1_000, 150), (1_000, 10_000)])
def test_calibration_sample_from_dataset_equals_streamed_sample(max_documents, max_entries, monkeypatch):
    monkeypatch.setattr(calibration, "_MAX_DOCUMENTS", max_documents)
    monkeypatch.setattr(calibration, "_MAX_ENTRIES", max_entries)
    monkeypatch.setattr(calibration, "_MAX_LONG_DOCUMENTS", 10)
    dataset = build_random_dataset(1, Settings(), 400).exclude_documents(np.arange(20))
    streamed = CalibrationSample()
    for start in range(0, len(dataset), 7):
        batch = dataset.select_rows(np.arange(start, min(start + 7, len(dataset))))
        for matrix, labels in batch.iter_blocks_with_labels():
            streamed.add_documents(matrix, labels)

    def list_contents(sample):
        sampled = sample.to_dataset(ClassTermCounts.from_dataset(dataset))
        weights = sample.sample_weights
        return sorted(
            zip(
                sampled.document_fingerprints.tolist(), sampled.labels.tolist(), weights.tolist(), strict=True
            )
        )

    assert list_contents(CalibrationSample.from_dataset(dataset)) == list_contents(streamed) != []


@pytest.mark.parametrize("cache_capacity", [1, 40, 10_000])
@pytest.mark.parametrize("variant", [*NAIVE_BAYES_VARIANTS, "fitted"])
def test_cached_coefficients_score_as_dense_ones_do(variant, cache_capacity, monkeypatch):
    texts, labels = generate_random_corpus(random.Random(2), 300)

    def compute_scores():
        model = nbtui.train(texts[:100], labels[:100], variant=variant, ngrams=2)
        return np.hstack([batch.scores for batch in model.classifier.iter_predictions(texts)])

    expected = compute_scores()
    monkeypatch.setattr("nbtui.model.linear._MAX_DENSE_COEFFICIENTS", 0)
    monkeypatch.setattr("nbtui.model.linear._MAX_CACHED_COEFFICIENTS", cache_capacity)
    monkeypatch.setattr("nbtui.features.matrix._MAX_BATCH_ENTRIES", 60)
    assert compute_scores() == pytest.approx(expected)


@pytest.mark.parametrize("chunk_size", [1, 2, 7])
@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
def test_serialization_is_independent_of_chunk_size(variant, chunk_size, monkeypatch):
    model = nbtui.train(*generate_random_corpus(random.Random(0), 60), variant=variant, ngrams=3)
    expected = serialize_classifier(model.classifier)
    monkeypatch.setattr("nbtui.model.nbfile.writer._CELLS_PER_CHUNK", chunk_size)
    assert serialize_classifier(model.classifier) == expected
