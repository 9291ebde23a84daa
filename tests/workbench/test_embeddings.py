"""Embeddings and declared classes in the app's state."""

import numpy as np
import pytest

import nbtui
from nbtui.core.concurrency import ignore_progress
from nbtui.corpus.table import ReadOptions
from nbtui.features.embeddings import Embedder
from nbtui.model.settings import EMBEDDING_DEFAULTS, Settings, SettingsOverrides
from nbtui.services.corpus_loading import build_validated_documents
from nbtui.services.evaluate import DatasetReader
from nbtui.workbench.edits import make_relabel_change, make_rename_class_change
from nbtui.workbench.embedding_offer import (
    create_embedding_offer,
    make_embeddings_change,
    should_offer_embeddings,
)
from nbtui.workbench.labeling import make_new_classes_change, suggest_keywords
from nbtui.workbench.persistence import open_workbench
from nbtui.workbench.state import Workbench
from tests.embedding_models import TOPIC_WORDS, generate_topic_texts, write_embedding_model

TEXTS, LABELS = generate_topic_texts(20)


@pytest.fixture
def embeddings(tmp_path):
    return write_embedding_model(tmp_path / "vectors")


def create_unlabeled_workbench(settings, texts=TEXTS):
    return Workbench(build_validated_documents(texts, [None] * len(texts)), settings)


def refit_and_validate(workbench):
    workbench.commit_weights(workbench.revision, workbench.create_refit_task()(ignore_progress))
    workbench.commit_validation(workbench.create_validation_runner().run_cross_validation())


def get_suggested_labels(workbench):
    return np.array(workbench.documents.classes)[workbench.validation.suggested_codes].tolist()


@pytest.mark.parametrize("is_embeddings_first", [False, True])
def test_class_names_give_predictions_for_an_unlabeled_corpus(embeddings, is_embeddings_first):
    workbench = create_unlabeled_workbench(Settings(learn_unlabelled=True))
    assert should_offer_embeddings(workbench)
    steps = [
        lambda: make_new_classes_change(workbench, "sport, food, money", []),
        lambda: make_embeddings_change(workbench, embeddings),
    ]
    for make_change in reversed(steps) if is_embeddings_first else steps:
        workbench.apply_change(make_change())
        refit_and_validate(workbench)
    assert get_suggested_labels(workbench) == LABELS
    assert not should_offer_embeddings(workbench)
    suggestions = suggest_keywords(workbench.classifier)
    assert suggestions
    assert all(set(term.split()) <= set(TOPIC_WORDS[label]) for term, label in suggestions)

    workbench.apply_change(make_embeddings_change(workbench, ""))
    assert workbench.classifier.semi_supervised_parameters


@pytest.mark.parametrize(("repetition_count", "has_implied_terms"), [(1, True), (30, False)])
def test_every_interface_implies_terms_by_text_length(
    embeddings, tmp_path, repetition_count, has_implied_terms
):
    texts = [f"{text} " * repetition_count for text in TEXTS]
    expected = Settings(embeddings=embeddings, **EMBEDDING_DEFAULTS if has_implied_terms else {})
    model = nbtui.train(texts, LABELS, embeddings=embeddings)
    assert model.settings == expected

    workbench = Workbench(build_validated_documents(texts, LABELS), Settings())
    workbench.apply_change(make_embeddings_change(workbench, embeddings))
    refit_and_validate(workbench)
    assert workbench.settings == expected
    assert workbench.classifier.classify("goal soup").log_joint == model.classify("goal soup").log_joint
    workbench.apply_change(make_embeddings_change(workbench, ""))
    assert workbench.settings == Settings(variant="fitted")

    path = tmp_path / "corpus.csv"
    path.write_text("text,label\n" + "\n".join(map(",".join, zip(texts, LABELS, strict=True))))
    overrides = SettingsOverrides({"embeddings": embeddings})
    assert open_workbench(str(path), ReadOptions(), overrides).workbench.settings == expected
    reader = DatasetReader(overrides)
    reader.read_source(str(path), ReadOptions(), ignore_progress)
    assert reader.settings == expected

    estimator = nbtui.TextClassifier(embeddings=embeddings).partial_fit(texts, LABELS, list(TOPIC_WORDS))
    assert estimator.partial_fit(TEXTS, LABELS).model_.settings == expected
    assert estimator.fit(texts, LABELS).partial_fit(TEXTS, LABELS).model_.settings == expected


def test_relabeling_reuses_vectors_and_matches_fresh_training(embeddings, monkeypatch):
    settings = Settings(embeddings=embeddings, classes=tuple(TOPIC_WORDS))
    labels = [*LABELS[:2], *[None] * (len(TEXTS) - 2)]
    expected = nbtui.train(TEXTS, labels, **settings).classify("goal soup referee")
    workbench = create_unlabeled_workbench(settings)
    refit_and_validate(workbench)
    monkeypatch.setattr(Embedder, "embed_matrix", None)
    for index in range(2):
        workbench.apply_change(make_relabel_change(workbench.documents, index, LABELS[index]))
        refit_and_validate(workbench)
    assert workbench.classifier.classify("goal soup referee").log_joint == pytest.approx(expected.log_joint)


def test_renaming_a_declared_class_changes_its_meaning(embeddings):
    workbench = create_unlabeled_workbench(
        Settings(embeddings=embeddings, classes=("sport", "food", "other"))
    )
    workbench.apply_change(
        make_rename_class_change(workbench.documents, "other", "money", workbench.settings)
    )
    refit_and_validate(workbench)
    assert workbench.settings.classes == ("food", "money", "sport")
    assert get_suggested_labels(workbench) == LABELS


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli", "complement", "fitted"])
def test_declared_classes_exist_before_any_label(variant):
    workbench = create_unlabeled_workbench(Settings(variant=variant, classes=tuple(TOPIC_WORDS)))
    refit_and_validate(workbench)
    assert workbench.classes == sorted(TOPIC_WORDS)
    for index in range(6):
        workbench.apply_change(make_relabel_change(workbench.documents, index, LABELS[index]))
        refit_and_validate(workbench)
    assert workbench.classifier.predict(TEXTS[:6]) == LABELS[:6]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (TEXTS, "potion-base-8M (31 MB)"),
        (["Der Trainer hat das Spiel verloren"] * 9, "multilingual-128M (531 MB)"),
    ],
)
def test_offer_names_the_download_for_the_language(tmp_path, monkeypatch, texts, expected):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert expected in create_embedding_offer(create_unlabeled_workbench(Settings(), texts)).message
