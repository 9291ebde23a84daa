"""Measure confidence on unfamiliar text, and how calibrated probabilities rank a rare class."""

import random
import string

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nbtui
from tests.benchmarks.corpora import (
    CLINC,
    GERMAN_NEWS,
    HATE_SPEECH,
    load_clinc_split,
    load_train_and_test,
)
from tests.benchmarks.tables import format_percentages, print_header, print_row

DEVELOPMENT_CORPORA = ("ag-news", "banking77", "emotion", "TREC", "custrev", "rt-polarity", CLINC)
HELD_OUT_CORPORA = ("IMDb sentences", "Amazon sentences", GERMAN_NEWS)
SETTINGS_BY_NAME = {"default": {}, "fitted": {"variant": "fitted"}}
TRAIN_SIZE = 3_000
HIGH_CONFIDENCE = 0.9
REPEATED_TEXT = "de la " * 20
RARE_CLASS = "0"
SEEDS = range(4)


def benchmark_unfamiliar_text():
    columns = ("Calibration error", f"Random texts at {HIGH_CONFIDENCE}", "*de la* × 20")
    print_header("Corpus", "Model", *columns, title="unfamiliar text")
    random_texts = generate_random_texts(1_000)
    confident_fractions = []
    repetition_confidences = []
    areas = {}
    for name in DEVELOPMENT_CORPORA + HELD_OUT_CORPORA:
        train, test = load_train_and_test(name)
        train = train.select_rows(np.random.default_rng(0).permutation(len(train.texts))[:TRAIN_SIZE])
        for model_name, settings in SETTINGS_BY_NAME.items():
            model = nbtui.train(*train, **settings)
            confident_fractions.append(np.mean(compute_confidences(model, random_texts) >= HIGH_CONFIDENCE))
            repetition_confidences.append(model.classify(REPEATED_TEXT).confidence)
            print_row(
                name,
                model_name,
                f"{model.score(*test).calibration_error:.3f}",
                *format_percentages(confident_fractions[-1:]),
                f"{repetition_confidences[-1]:.2f}",
            )
            if name == CLINC:
                areas[model_name] = compute_out_of_scope_auroc(model, test.texts)
    print_header("Model", "AUROC", title="clinc, in scope against out of scope")
    for model_name, area in areas.items():
        print_row(model_name, *format_percentages([area]))
    return {
        "under 1% of random texts have a high confidence": max(confident_fractions) < 0.01,
        "a repeated phrase has no high confidence": max(repetition_confidences) < HIGH_CONFIDENCE,
        "the default model's out-of-scope AUROC is at least 83": areas["default"] >= 0.83,
    }


def benchmark_rare_class():
    print_header("Model", "Recall at 50% precision", "Average precision", title="hate speech, four splits")
    results = {}
    for seed in SEEDS:
        train, test = load_train_and_test(HATE_SPEECH, seed)
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        peer = make_pipeline(vectorizer, LinearSVC(C=0.3)).fit(*train)
        scores = {"LinearSVC": peer.decision_function(test.texts)[:, list(peer.classes_).index(RARE_CLASS)]}
        models = {
            "default": nbtui.train(*train),
            "fitted": nbtui.train(*train, variant="fitted"),
            "fitted, bigrams": nbtui.train(*train, variant="fitted", ngrams=2),
        }
        for name, model in models.items():
            scores[name] = model.predict_proba(test.texts)[:, model.classes.index(RARE_CLASS)]
        is_rare = test.labels == RARE_CLASS
        for name, class_scores in scores.items():
            precisions, recalls, _ = precision_recall_curve(is_rare, class_scores)
            recall = recalls[precisions >= 0.5].max()
            results.setdefault(name, []).append((recall, average_precision_score(is_rare, class_scores)))
    means = {name: np.mean(values, axis=0) for name, values in results.items()}
    for name, values in means.items():
        print_row(name, *format_percentages(values))
    recall_gap = means["LinearSVC"][0] - means["fitted, bigrams"][0]
    return {"recall of a rare class is within 2 points of LinearSVC's": recall_gap <= 0.02}


def generate_random_texts(count):
    """Return texts of 1 to 30 words, each of 2 to 8 random letters."""
    rng = random.Random(0)

    def generate_word():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8)))

    return [" ".join(generate_word() for _ in range(rng.randint(1, 30))) for _ in range(count)]


def compute_confidences(model, texts):
    return np.array([verdict.confidence for verdict in model.classify_all(texts)])


def compute_out_of_scope_auroc(model, in_scope_texts):
    texts = in_scope_texts + load_clinc_split("oos_test").texts
    return roc_auc_score(np.arange(len(texts)) < len(in_scope_texts), compute_confidences(model, texts))
