"""Training from keywords and unlabelled documents."""

import pickle
import random

import numpy as np
import pytest

import nbtui
from nbtui.explain.contributions import AnalyzedText, compute_source_contributions
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from nbtui.training.class_priors import sharpen_scores, shrink_class_priors
from tests.model_files import load_restricted_classifier
from tests.training.corpora import KEYWORDS, generate_color_corpus, keep_first_labels


def test_learn_unlabelled_learns_words_that_labeled_documents_lack():
    texts, labels = generate_color_corpus(600)
    labels = keep_first_labels(labels, 6)
    supervised = nbtui.train(texts, labels)
    semi_supervised = nbtui.train(texts, labels, learn_unlabelled=True)
    test_corpus = generate_color_corpus(300, seed=1)
    assert semi_supervised.score(*test_corpus).accuracy > 0.97
    assert supervised.score(*test_corpus).accuracy < 0.9
    assert semi_supervised.document_count == 6
    assert semi_supervised.classifier.semi_supervised_parameters.totals.unlabeled_document_count == 594


@pytest.mark.parametrize("red_fraction", [0.5, 0.1])
def test_keywords_without_labels_recover_classes_and_priors(red_fraction):
    texts, _ = generate_color_corpus(1500, 0, red_fraction)
    model = nbtui.train(texts, keywords=KEYWORDS, learn_unlabelled=True)
    score = model.score(*generate_color_corpus(500, 1, red_fraction))
    assert min(metrics.f1 for metrics in score.per_class.values()) > 0.85
    priors = model.classifier.decision_rule.training_priors
    assert priors[model.classes.index("red")] == pytest.approx(red_fraction, abs=0.15)


def test_keywords_define_a_class_without_occurring_in_documents():
    model = nbtui.train(
        ["sun sky", "sun sand", "snow ice"], ["hot", "hot", None], keywords="Wet=RAIN,big storm"
    )
    assert model.classes == ("hot", "Wet")
    assert model.predict(["rain", "storm", "sun"]) == ["Wet", "Wet", "hot"]
    assert model.classify("snow").known == 0


@pytest.mark.parametrize("settings", [{}, {"subwords": True}, {"ngrams": 2, "min_count": 2, "alpha": 0}])
def test_source_contributions_sum_to_scores_and_survive_saving(settings, tmp_path):
    texts, labels = generate_color_corpus(300)
    labels = keep_first_labels(labels, 8)
    settings = {"keywords": KEYWORDS, "learn_unlabelled": True, **settings}
    model = nbtui.train(texts, labels, **settings)
    path = tmp_path / "a.NB"
    model.save(path)
    text = "red0 red33 blue7 any4"
    loaded_classifier = nbtui.load(path).classifier
    for classifier in (
        model.classifier,
        loaded_classifier,
        load_restricted_classifier(path, text),
        pickle.loads(pickle.dumps(model)).classifier,
    ):
        analyzed_text = AnalyzedText.from_text(classifier, text)
        contributions = compute_source_contributions(analyzed_text)
        total = sum(contributions.values()) + classifier.model.intercepts
        assert total == pytest.approx(analyzed_text.scores[:, 0])
        assert analyzed_text.verdict.log_joint == pytest.approx(model.classify_all([text])[0].log_joint)
        assert contributions["keywords"][model.classes.index("red")] > 0
    reversed_model = nbtui.train(texts[::-1], labels[::-1], **settings)
    assert serialize_classifier(reversed_model.classifier) == path.read_bytes()
    assert serialize_classifier(loaded_classifier) == path.read_bytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keywords": ["goal"]}, "a class and its words"),
        ({"keywords": {"sport": []}}, "a class and its words"),
        ({"keywords": {"sport": ["?!"]}}, "holds no word"),
        ({"learn_unlabelled": True, "variant": "fitted"}, "multinomial or binary"),
        ({"learn_unlabelled": True}, "name the classes with keywords="),
    ],
)
def test_train_rejects_invalid_semi_supervised_settings(settings, message):
    with pytest.raises(nbtui.InputError, match=message):
        nbtui.train(["a b", "c"], **settings)


def test_tune_and_evaluate_use_unlabeled_rows():
    texts, labels = generate_color_corpus(900)
    texts = [" ".join(text.split()[3:]) for text in texts]
    assert nbtui.tune(texts, keep_first_labels(labels, 30)).settings.learn_unlabelled
    supervised = nbtui.evaluate(texts, keep_first_labels(labels, 60))
    semi_supervised = nbtui.evaluate(texts, keep_first_labels(labels, 60), learn_unlabelled=True)
    assert semi_supervised.estimate.accuracy > supervised.estimate.accuracy


@pytest.mark.parametrize("label_count", [6, 10, 24])
def test_tune_selects_default_for_few_labels(label_count):
    texts, labels = generate_color_corpus(300)
    result = nbtui.tune(texts, keep_first_labels(labels, label_count))
    assert result.settings == Settings(learn_unlabelled=True, subwords=True)
    assert "too few labels" in " ".join(str(result).split())


def test_tune_with_few_labels_keeps_fixed_settings():
    texts, labels = generate_color_corpus(300)
    labels = keep_first_labels(labels, 24)
    assert nbtui.tune(texts, labels, subwords=False).settings == Settings(learn_unlabelled=True)
    assert not nbtui.tune(texts, labels, learn_unlabelled=False).settings.learn_unlabelled
    assert nbtui.tune(texts, labels, variant="fitted").settings.is_fitted


@pytest.mark.parametrize("label", ["red", "blue", "green"])
def test_one_label_barely_changes_keyword_priors(label):
    texts, _ = generate_color_corpus(1500, 0, 0.1)

    def train_priors(labels):
        model = nbtui.train(texts, labels, keywords=KEYWORDS, learn_unlabelled=True)
        return dict(zip(model.classes, model.classifier.decision_rule.training_priors, strict=True))

    priors = train_priors(None)
    new_priors = train_priors(keep_first_labels([label] * len(texts), 1))
    assert priors["blue"] > 0.75
    assert new_priors == pytest.approx({label: 0} | priors, abs=0.07)


def test_keyword_priors_are_uniform_if_context_does_not_identify_classes():
    rng = random.Random(0)
    keyword_rates = {"first": 0.9, "second": 0.6, "third": 0.6, "fourth": 0.3}
    texts = [
        " ".join(
            [f"any{rng.randrange(300)}" for _ in range(20)]
            + [keyword for keyword, rate in keyword_rates.items() if rng.random() < rate]
        )
        for _ in range(400)
    ]
    model = nbtui.train(texts, keywords={word: [word] for word in keyword_rates}, learn_unlabelled=True)
    assert model.classifier.decision_rule.training_priors == pytest.approx([0.25] * 4)


def test_sharpen_scores_scales_only_flat_scores():
    scores = np.array([[1.0, -1.0], [-1.0, 1.0]])
    assert sharpen_scores(scores / 10) == pytest.approx(2 * scores)
    assert sharpen_scores(5 * scores) == pytest.approx(5 * scores)
    assert not sharpen_scores(0 * scores).any()


def test_shrink_class_priors_follows_many_labels_but_not_one():
    base_priors = np.array([0.2, 0.3, 0.5])
    assert shrink_class_priors(np.array([1, 0, 0]), base_priors)[0] < 0.21
    assert shrink_class_priors(np.array([160, 20, 20]), base_priors)[0] > 0.75
