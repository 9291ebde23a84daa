"""Multi-label models: their mathematics, calibration, settings and files."""

import pickle
import random
from fractions import Fraction

import numpy as np
import pytest

import nbtui
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings
from tests.embedding_models import TOPIC_WORDS, write_embedding_model
from tests.model_files import load_restricted_classifier
from tests.multi_label.corpora import generate_tagged_texts
from tests.support import compute_reference_scores, generate_random_settings, generate_random_text

QUERY = "refund the invoice after the crash"


@pytest.mark.parametrize("seed", range(12))
def test_naive_bayes_scores_are_the_log_odds_of_two_class_models(seed):
    generator = random.Random(seed)
    variant = ("multinomial", "binary", "bernoulli")[seed % 3]
    settings = generate_random_settings(generator, variant=variant, alpha=generator.choice([1, 0.3]))
    texts = [generate_random_text(generator) for _ in range(14)]
    label_lists = [
        [],
        ["x", "y", "z"],
        *(generator.sample("xyz", generator.randint(0, 3)) for _ in texts[2:]),
    ]
    model = nbtui.train(texts, label_lists, **settings)
    query = generate_random_text(generator, 9)
    verdict = model.classify(query)
    for label in "xyz":
        scores = compute_reference_scores(texts, [label in labels for labels in label_lists], settings, query)
        log_odds = scores[True] - scores[False]
        assert verdict.log_joint[label] == pytest.approx(log_odds)
        assert verdict.probabilities[label] == pytest.approx(1 / (1 + np.exp(-log_odds)))
        explanation = model.explain(query, label).explanations[label]
        actual_scores = dict(zip(explanation.classifier.classes, explanation.scores, strict=True))
        assert actual_scores == pytest.approx({label: scores[True], f"not {label}": scores[False]})


def test_naive_bayes_is_explained_in_fractions():
    model = nbtui.train(["a b", "b c", "c c"], [["x", "y"], ["x"], []], variant="multinomial")
    explanation = model.explain("a c", "x").explanations["x"]
    assert explanation.classifier.classes == ("not x", "x")
    assert explanation.exact_joints == [Fraction(1 * 1 * 3, 3 * 5 * 5), Fraction(2 * 2 * 2, 3 * 7 * 7)]
    with pytest.raises(nbtui.InputError, match="no label 'w'"):
        model.explain("a c", "w")


@pytest.mark.parametrize("variant", ["fitted", "multinomial", "binary", "bernoulli"])
def test_model_finds_every_tag_and_survives_saving(variant, tmp_path):
    texts, tag_lists = generate_tagged_texts()
    model = nbtui.train(texts, tag_lists, variant=variant)
    assert model.score(*generate_tagged_texts(seed=1)).micro_f1 > 0.9
    assert model.predict([QUERY, "hello team please help"]) == [["billing", "bug"], []]

    expected = model.classify(QUERY)
    path = tmp_path / "tags.NB"
    model.save(path)
    assert nbtui.load(path).classify(QUERY) == expected
    assert pickle.loads(pickle.dumps(model)).classify(QUERY) == expected
    assert load_restricted_classifier(path, QUERY).classify(QUERY) == expected
    assert serialize_classifier(nbtui.load(path).classifier) == path.read_bytes()
    reversed_model = nbtui.train(texts[::-1], tag_lists[::-1], variant=variant)
    assert serialize_classifier(reversed_model.classifier) == path.read_bytes()


@pytest.mark.parametrize("variant", ["fitted", "multinomial"])
@pytest.mark.parametrize(
    "settings",
    [
        {"min_count": 3, "ignore": ["the", "refund"]},
        {"negation": True, "keep_case": True, "ngrams": 3},
        {"subwords": True, "alpha": 0.3},
        {"classes": ["bug", "unused"]},
    ],
    ids=str,
)
def test_other_settings_apply_to_compact_models_and_explanations(variant, settings, tmp_path):
    model = nbtui.train(*generate_tagged_texts(80), variant=variant, **settings)
    model.save(tmp_path / "tags.NB", compact=True)
    verdict = model.classify(QUERY)
    assert nbtui.load(tmp_path / "tags.NB").classify(QUERY).probabilities == pytest.approx(
        verdict.probabilities
    )
    assert "bug" in verdict.labels
    assert "unused" not in verdict.labels
    explanation = model.explain(QUERY, "bug").explanations["bug"]
    bug_score, other_score = sum(line.logs for line in explanation.lines)
    assert bug_score - other_score == pytest.approx(verdict.log_joint["bug"])


def test_defaults_depend_on_the_variant():
    corpus = generate_tagged_texts(20)
    svm_settings = Settings("fitted", ngrams=2, subwords=True, punctuation=True, multi_label=True)
    assert nbtui.train(*corpus).settings == svm_settings
    assert not nbtui.train(*corpus, subwords=False).settings.subwords
    assert nbtui.train(*corpus, variant="multinomial").settings == Settings(multi_label=True)
    assert nbtui.train(*corpus, vocabulary=["crash"]).settings.variant == "multinomial"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"variant": "complement"}, "complement already"),
        ({"alpha": 0}, "odds undefined"),
        ({"priors": "uniform"}, "do not compete"),
        ({"learn_unlabelled": True}, "exactly one class"),
        ({"keywords": {"bug": ["crash"]}}, "exactly one class"),
    ],
)
def test_settings_for_exclusive_classes_are_refused(settings, reason):
    with pytest.raises(nbtui.InputError, match=f"^{next(iter(settings))}.*multi-label.*{reason}"):
        nbtui.train(*generate_tagged_texts(20), **settings)


@pytest.mark.parametrize("variant", ["fitted", "multinomial"])
def test_probabilities_are_calibrated(variant):
    model = nbtui.train(*generate_tagged_texts(800, noise=0.3), variant=variant, subwords=False)
    texts, tag_lists = generate_tagged_texts(1500, seed=1, noise=0.3)
    rates = [np.mean([label in tags for tags in tag_lists]) for label in model.classes]
    np.testing.assert_allclose(model.predict_proba(texts).mean(axis=0), rates, atol=0.05)
    assert model.score(texts, tag_lists).calibration_error < 0.07


def test_threshold_changes_only_its_label():
    corpus = generate_tagged_texts()
    expected = nbtui.train(*corpus).classify(QUERY)
    verdict = nbtui.train(*corpus, threshold={"urgent": 0, "bug": 1}).classify(QUERY)
    assert verdict.labels == ["billing", "urgent"]
    assert verdict.probabilities == expected.probabilities
    assert verdict.thresholds == expected.thresholds | {"urgent": 0, "bug": 1}


@pytest.mark.parametrize("variant", ["fitted", "multinomial"])
@pytest.mark.parametrize("tags", [["bug"], ["bug", "login"]])
def test_one_or_two_labels_are_independent_decisions(variant, tags):
    texts, tag_lists = generate_tagged_texts()
    model = nbtui.train(texts, [set(tags).intersection(names) for names in tag_lists], variant=variant)
    assert model.predict(["crash error password locked", "hello team please help"]) == [tags, []]


@pytest.mark.parametrize("variant", ["fitted", "multinomial"])
def test_label_of_every_document_or_of_one_is_valid(variant):
    texts, tag_lists = generate_tagged_texts(80)
    tag_lists = [[*tags, "ticket"] for tags in tag_lists]
    tag_lists[0].append("once")
    labels = nbtui.train(texts, tag_lists, variant=variant).classify(QUERY).labels
    assert ("ticket" in labels, "once" in labels) == (True, False)


def test_naive_bayes_models_merge_and_others_are_refused():
    texts, tag_lists = generate_tagged_texts()
    parts = [nbtui.train(texts[start::2], tag_lists[start::2], variant="binary") for start in (0, 1)]
    expected = nbtui.train(texts, tag_lists, variant="binary").classify(QUERY)
    assert nbtui.merge(parts).classify(QUERY).log_joint == pytest.approx(expected.log_joint)
    with pytest.raises(nbtui.InputError, match="Model 2 is a single-label model"):
        nbtui.merge([parts[0], nbtui.train(["a", "b"], ["x", "y"], variant="binary")])


def test_embeddings_generalize_to_unseen_words(tmp_path):
    generator = random.Random(0)
    label_lists = [generator.sample(sorted(TOPIC_WORDS), generator.randint(1, 2)) for _ in range(120)]
    texts = [
        " ".join(word for label in labels for word in generator.sample(TOPIC_WORDS[label][:-1], 2))
        for labels in label_lists
    ]
    model = nbtui.train(texts, label_lists, embeddings=write_embedding_model(tmp_path / "vectors"))
    query = f"{TOPIC_WORDS['food'][-1]} {TOPIC_WORDS['sport'][-1]}"
    verdict = model.classify(query)
    assert set(verdict.rank_labels()[:2]) == {"food", "sport"}
    assert pickle.loads(pickle.dumps(model)).classify(query) == verdict
    food_score, other_score = sum(
        line.logs for line in model.explain(query, "food").explanations["food"].lines
    )
    assert food_score - other_score == pytest.approx(verdict.log_joint["food"])


def test_model_size_follows_the_labels_that_occur():
    generator = random.Random(0)
    label_lists = [generator.sample(range(300), 2) for _ in range(900)]
    texts = [" ".join(f"w{label}x{generator.randrange(3)}" for label in labels) for labels in label_lists]
    classifier = nbtui.train(texts, label_lists, subwords=False).classifier
    dense_size = len(classifier.classes) * classifier.statistics.vocabulary_size
    assert len(classifier.learned_parameters.coefficients) < dense_size / 20
