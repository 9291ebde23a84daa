"""Confidence on unfamiliar text, and the calibration of one-vs-rest scores."""

from dataclasses import replace

import numpy as np
import pytest

import nbtui
from nbtui.explain.contributions import AnalyzedText
from nbtui.features.dataset import SingleLabelTargets
from nbtui.model.compact import compact_classifier
from nbtui.model.linear import compute_posteriors
from nbtui.model.settings import Settings
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.services.corpus_loading import build_validated_documents, tokenize_documents
from nbtui.training.cross_validation import score_leave_one_out
from nbtui.training.svm_formulations import SvmFormulation
from tests.training.corpora import generate_color_corpus

FAMILIAR_TEXT = "red1 red2 red3 red4 red5 any1"
UNFAMILIAR_TEXTS = ["red1 red2 red3 qzx wvk jjh plm ggt xxw kkq zzv vbn mmq", "red1 red2 " * 20]
SETTINGS = [
    {},
    {"variant": "bernoulli", "unknown_word": True},
    {"variant": "complement", "ngrams": 2, "min_count": 2},
    {"subwords": True, "ignore": ["any1"]},
    {"variant": "fitted", "subwords": True},
    {"learn_unlabelled": True},
]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("red_fraction", [0.5, 0.95])
def test_unfamiliar_text_has_low_confidence(settings, red_fraction):
    model = nbtui.train(*generate_color_corpus(300, 0, red_fraction), **settings)
    assert model.classify(FAMILIAR_TEXT).confidence > 0.9
    for verdict in model.classify_all(UNFAMILIAR_TEXTS):
        assert verdict.confidence < 0.9
        assert verdict.confidence == verdict.calibrated[verdict.label] == max(verdict.calibrated.values())
        assert sum(verdict.calibrated.values()) == pytest.approx(1)


@pytest.mark.parametrize("settings", SETTINGS)
def test_confidence_is_equal_on_every_prediction_path(settings, tmp_path):
    model = nbtui.train(*generate_color_corpus(200), **settings)
    model.save(tmp_path / "a.NB")
    texts = [FAMILIAR_TEXT, *UNFAMILIAR_TEXTS, ""]
    expected = pytest.approx([verdict.confidence for verdict in model.classify_all(texts)])
    for classifier in (nbtui.load(tmp_path / "a.NB").classifier, compact_classifier(model.classifier)):
        assert [classifier.classify(text).confidence for text in texts] == expected
        assert [AnalyzedText.from_text(classifier, text).verdict.confidence for text in texts] == expected


def test_leave_one_out_coverages_equal_those_after_retraining():
    texts = ["sun sky sand", "sun sea sea", "snow " * 12, "snow ice sky sky"]
    labels = ["hot", "hot", "cold", "cold"]
    _, dataset = tokenize_documents(build_validated_documents(texts, labels), Settings())
    statistics = nbtui.train(texts, labels).classifier.statistics
    (batch,) = score_leave_one_out(statistics, dataset)
    assert batch.coverages == pytest.approx([2 / 3, 1 / 3, 3 / 12, 3 / 4])


def test_calibration_without_coverage_keeps_its_confidence(tmp_path):
    classifier = nbtui.train(*generate_color_corpus(200)).classifier
    nbtui.Model(classifier.with_calibration(TemperatureScaling(2.0, 0.5))).save(tmp_path / "a.NB")
    assert "coverage" not in (tmp_path / "a.NB").read_text(encoding="utf-8")
    verdict = nbtui.load(tmp_path / "a.NB").classify(UNFAMILIAR_TEXTS[0])
    scores = np.array(list(verdict.log_joint.values())) / (2.0 * (1 + verdict.known) ** 0.5)
    assert verdict.confidence == pytest.approx(compute_posteriors(scores).max())


def test_unfamiliar_text_does_not_reach_threshold_of_rare_class():
    model = nbtui.train(*generate_color_corpus(400, 0, 0.9), threshold={"blue": 0.3})
    assert model.predict(UNFAMILIAR_TEXTS) == ["red", "red"]


def test_one_vs_rest_probability_follows_own_margin():
    # The first class has the higher margin in the first text, where the leading class is also surer.
    scores = np.array([[-0.5, -1.5], [4.0, 1.0], [-4.0, -1.0]])
    calibration = TemperatureScaling(1, 0)

    def rank_texts(calibration):
        return compute_posteriors(calibration.apply_temperature(scores, np.ones(2), np.ones(2)))[0].argmax()

    assert rank_texts(calibration) == 1
    assert rank_texts(replace(calibration, is_one_vs_rest=True)) == 0
    texts, labels = generate_color_corpus(200)
    assert not nbtui.train(texts, labels, variant="fitted").calibration.is_one_vs_rest
    assert nbtui.train(texts, ["green"] * 9 + labels[9:], variant="fitted").calibration.is_one_vs_rest


@pytest.mark.parametrize(
    ("class_sizes", "expected"), [([6000] * 3, 0.4), ([60, 770, 170], 0.4), ([1200, 15400, 3400], 0.17)]
)
def test_loss_weight_is_lower_only_for_large_imbalanced_corpus(class_sizes, expected):
    targets = SingleLabelTargets(np.arange(3).repeat(class_sizes), 3)
    assert SvmFormulation(3).compute_loss_weight(targets, None) == pytest.approx(expected, abs=0.005)


def test_multi_label_confidence_falls_on_unfamiliar_text():
    texts, labels = generate_color_corpus(300)
    model = nbtui.train(texts, [[label] for label in labels], multi_label=True, ngrams=1)
    familiar, *unfamiliar = model.classify_all([FAMILIAR_TEXT, *UNFAMILIAR_TEXTS])
    assert familiar.confidence > 0.9
    assert max(verdict.confidence for verdict in unfamiliar) < 0.9
