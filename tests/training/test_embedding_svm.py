"""The linear SVM with embeddings, through the Python API, on a tiny embedding model."""

import pickle
import re
import shutil
from itertools import pairwise

import numpy as np
import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.explain.counterfactuals import find_counterfactual
from nbtui.explain.explanation import build_full_explanation
from nbtui.model.nbfile.reader import deserialize_classifier
from nbtui.model.nbfile.writer import serialize_classifier
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.model.variants import VARIANTS
from nbtui.training.class_descriptions import format_class_name
from tests.embedding_models import TOPIC_WORDS, generate_topic_texts, write_embedding_model
from tests.model_files import load_restricted_classifier

TEXTS, LABELS = generate_topic_texts(20)
CLASSES = sorted(TOPIC_WORDS)
# Their content words are in no training text.
UNSEEN_TEXTS = ["the dessert of a kitchen", "a mortgage and the invoices", "the referee in the stadium"]
SETTINGS_CASES = [
    {},
    {"ngrams": 1, "subwords": False, "punctuation": False},
    {"negation": True, "subwords": False, "ignore": ["soup"]},
]


@pytest.fixture
def embeddings(tmp_path):
    return write_embedding_model(tmp_path / "vectors")


def keep_first_labels(count):
    return [*LABELS[:count], *[None] * (len(LABELS) - count)]


@pytest.mark.parametrize("label_count", [0, 1, 6, len(LABELS)])
def test_unseen_words_are_classified(embeddings, label_count):
    model = nbtui.train(TEXTS, keep_first_labels(label_count), embeddings=embeddings, classes=CLASSES)
    assert model.settings.variant == "fitted"
    assert model.predict(TEXTS) == LABELS
    assert model.predict(UNSEEN_TEXTS) == CLASSES


@pytest.mark.parametrize("classes", [CLASSES, CLASSES[:2]])
def test_class_names_suffice_without_documents(embeddings, classes):
    assert (
        nbtui.train([], embeddings=embeddings, classes=classes).predict(UNSEEN_TEXTS[: len(classes)])
        == classes
    )


def test_keywords_describe_classes_with_meaningless_names(embeddings):
    model = nbtui.train(TEXTS, embeddings=embeddings, keywords={0: ["pasta"], 1: ["profit"], 2: ["striker"]})
    assert model.predict(UNSEEN_TEXTS) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("card_arrival", "card arrival"),
        ("PlayMusic", "play music"),
        ("0", ""),
        ("B", ""),
        ("C3", ""),
        ("好", "好"),
    ],
)
def test_class_name_is_reduced_to_meaningful_words(name, expected):
    assert format_class_name(name, Settings()) == expected


def test_row_order_does_not_change_the_file(embeddings):
    labels = keep_first_labels(6)
    first, second = (nbtui.train(TEXTS[::step], labels[::step], embeddings=embeddings) for step in (1, -1))
    assert serialize_classifier(first.classifier) == serialize_classifier(second.classifier)


@pytest.mark.parametrize("settings", SETTINGS_CASES)
def test_every_prediction_path_gives_the_same_scores(embeddings, tmp_path, settings):
    model = nbtui.train(TEXTS, LABELS, embeddings=embeddings, **settings)
    model.save(tmp_path / "full.NB")
    model.save(tmp_path / "compact.NB", compact=True)
    texts = ["Not goals, goals or soup! zebra referee 踢足球", "zebra", ""]
    copies = [
        nbtui.load(tmp_path / "full.NB"),
        nbtui.load(tmp_path / "compact.NB"),
        pickle.loads(pickle.dumps(model)),
    ]
    for text, expected in zip(texts, model.classify_all(texts), strict=True):
        partial = load_restricted_classifier(tmp_path / "full.NB", text)
        for classifier in [model, partial, *copies]:
            verdict = classifier.classify(text)
            assert verdict.log_joint == pytest.approx(expected.log_joint, abs=1e-5)
            assert (verdict.known, verdict.unknown) == (expected.known, expected.unknown)
    assert "referee" not in model.classify(texts[0]).unknown
    assert (tmp_path / "full.NB").read_text(encoding="utf-8").count("checksum = ") == 1


@pytest.mark.parametrize("settings", SETTINGS_CASES)
def test_explanation_is_an_exact_sum_with_one_line_for_each_word(embeddings, settings):
    explanation = nbtui.train(TEXTS, LABELS, embeddings=embeddings, **settings).explain(
        "goal goal referee bank"
    )
    word_lines = [line for line in explanation.lines if line.has_subwords]
    assert [line.term for line in word_lines] == ["goal", "referee", "bank"]
    for lines in (explanation.lines, build_full_explanation(explanation.analyzed_text, 0).lines):
        np.testing.assert_allclose(sum(line.logs for line in lines), explanation.scores)
    for line in word_lines:
        np.testing.assert_allclose(sum(part.logs for part in explanation.parts(line.term)), line.logs)
    assert [part.kind for part in explanation.parts("goal")][:2] == ["word", "embedding"]
    assert explanation.parts("referee")[0].kind == "embedding"
    assert list(explanation.nearest_words) == ["referee"]
    assert {word for word, _ in explanation.nearest_words["referee"]} <= set(TOPIC_WORDS["sport"])
    assert len(explanation.nearest_words["referee"]) == 3


def test_ngram_of_unspaced_characters_has_the_vector_of_its_token(embeddings):
    model = nbtui.train(TEXTS, LABELS, embeddings=embeddings, ngrams=2)
    assert model.predict(["我爱足球"]) == ["sport"]
    explanation = model.explain("我爱足球")
    assert [line.term for line in explanation.lines[1:]] == ["足 球"]
    np.testing.assert_allclose(sum(line.logs for line in explanation.lines), explanation.scores)


@pytest.mark.parametrize(("overrides", "expected"), [({}, 2), ({"ngrams": 1}, 1)])
def test_multilingual_model_implies_bigrams(overrides, expected):
    overrides = SettingsOverrides({"embeddings": "multilingual", **overrides})
    for texts in (["short"], ["long " * 200]):
        assert Settings().with_overrides(overrides, texts).ngrams == expected


def test_counterfactual_removes_unseen_words(embeddings):
    model = nbtui.train(TEXTS, LABELS, embeddings=embeddings)
    counterfactual = find_counterfactual(model.explain("referee stadium the dessert").analyzed_text)
    assert set(counterfactual.removed_words) <= {"referee", "stadium"}
    assert counterfactual.label == model.classify(counterfactual.remaining_text).label == "food"


def test_missing_or_changed_embeddings_are_an_error(embeddings, tmp_path):
    nbtui.train(TEXTS, LABELS, embeddings=embeddings).save(tmp_path / "model.NB")
    shutil.rmtree(embeddings)
    with pytest.raises(InputError, match="Cannot read the embedding model"):
        nbtui.load(tmp_path / "model.NB")
    write_embedding_model(tmp_path / "vectors", seed=1)
    with pytest.raises(InputError, match="differs from the one"):
        nbtui.load(tmp_path / "model.NB")


def test_settings_cannot_name_another_model_to_download(embeddings, tmp_path):
    data = serialize_classifier(nbtui.train(TEXTS, LABELS, embeddings=embeddings).classifier)
    data = re.sub(rb"\nembeddings = .*", b'\nembeddings = "someone/vectors"', data)
    with pytest.raises(InputError, match="not the one in the settings"):
        deserialize_classifier(re.sub(rb"\npath = .*", b"", data))


def test_model_moves_together_with_its_embeddings(tmp_path):
    embeddings = write_embedding_model(tmp_path / "before" / "vectors")
    nbtui.train(TEXTS, LABELS, embeddings=embeddings).save(tmp_path / "before" / "model.NB")
    (tmp_path / "before").rename(tmp_path / "after")
    model = nbtui.load(tmp_path / "after" / "model.NB")
    assert model.settings.embeddings == str(tmp_path / "after" / "vectors")
    assert model.predict(UNSEEN_TEXTS) == CLASSES


@pytest.mark.parametrize(
    "text", ["Der Trainer hat das Spiel am Samstag verloren, Nummer {}", "送餐很快，味道也很好吃 {}"]
)
def test_uncovered_language_names_the_multilingual_model(embeddings, text):
    with pytest.raises(InputError, match="embeddings='multilingual'"):
        nbtui.train([text.format(index) for index in range(10)], embeddings=embeddings, classes=CLASSES)


def test_multi_label_model_uses_embeddings(embeddings):
    texts = [*TEXTS, *(f"{first} {second}" for first, second in pairwise(TEXTS))]
    labels = [*([label] for label in LABELS), *(list(pair) for pair in pairwise(LABELS))]
    model = nbtui.train(texts, labels, multi_label=True, embeddings=embeddings)
    verdicts = model.classify_all(UNSEEN_TEXTS)
    assert [max(verdict.probabilities, key=verdict.probabilities.get) for verdict in verdicts] == CLASSES


@pytest.mark.parametrize(
    "settings", [{"variant": "bernoulli"}, {"unknown_word": True}, {"embeddings": "a b"}]
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError):
        Settings(**{"embeddings": "english"} | settings)


@pytest.mark.parametrize(
    "settings", [*({"variant": name} for name in VARIANTS), {"alpha": 0}, {"priors": "uniform"}]
)
def test_declared_class_without_documents_is_never_predicted(tmp_path, settings):
    nbtui.train(TEXTS, LABELS, classes="Sport, travel", **settings).save(tmp_path / "model.NB")
    model = nbtui.load(tmp_path / "model.NB")
    assert list(model.classes) == [*CLASSES, "travel"]
    assert model.predict(TEXTS) == LABELS
    explanation = model.explain("goal")
    np.testing.assert_allclose(sum(line.logs for line in explanation.lines), explanation.scores)
    assert "sport" in repr(explanation)


def test_class_names_need_embeddings_or_labels():
    with pytest.raises(InputError, match="embeddings='english'"):
        nbtui.train(TEXTS, classes=CLASSES)


def test_class_names_round_trip_through_text():
    option_type = Settings.get_declarations()["classes"].option_type
    classes = Settings(classes=['say "a, b"', "World", "world", 1.0]).classes
    assert classes == ("1", 'say "a, b"', "World")
    assert Settings(classes=option_type.format_value(classes)).classes == classes
