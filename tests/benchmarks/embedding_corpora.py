"""The corpora of the embeddings benchmark, each cut to 3,000 training and 1,000 test rows.

Besides those of `corpora`, NBTUI_DATA must hold clinc/data_full.json, hate-speech/labeled_data.csv,
10kGNAD/train.csv, and the training files of tweeteval/emotion, offensive and sentiment.
"""

import os
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from tests.benchmarks.corpora import LabeledTexts, load_clinc_split, load_train_and_test

TRAINING_SIZE = 3_000
TEST_SIZE = 1_000
MAIN_CORPORA = ("ag-news", "banking77", "emotion", "TREC", "custrev", "rt-polarity", "clinc")
# The constants were chosen on these and on `MAIN_CORPORA`.
SKEWED_CORPORA = ("hate-speech", "tweeteval/offensive", "Reuters corn")
# These were first measured after the constants were fixed.
HELD_OUT_CORPORA = (
    "tweeteval/emotion",
    "tweeteval/sentiment",
    "Amazon sentences",
    "IMDb reviews",
)
MULTILINGUAL_CORPORA = ("10kGNAD", "waimai")

_POLARITY_NAMES = ("negative", "positive")
# Model-chosen names for numeric labels, in the order of the numbers.
_CLASS_NAMES = {
    "TREC": ("description", "entity", "abbreviation", "person", "location", "number"),
    "custrev": _POLARITY_NAMES,
    "rt-polarity": _POLARITY_NAMES,
    "Amazon sentences": _POLARITY_NAMES,
    "IMDb reviews": _POLARITY_NAMES,
    "waimai": ("差评", "好评"),
    "Reuters corn": ("other", "corn"),
    "hate-speech": ("hate speech", "offensive language", "neither"),
    "tweeteval/emotion": ("anger", "joy", "optimism", "sadness"),
    "tweeteval/offensive": ("polite", "offensive"),
    "tweeteval/sentiment": ("negative", "neutral", "positive"),
}


@cache
def load_cut_corpus(name):
    """Return the training and test `LabeledTexts` of a corpus, with a word for each class."""
    generator = np.random.default_rng(0)
    parts = []
    for part, size in zip(_load_split(name), (TRAINING_SIZE, TEST_SIZE), strict=True):
        texts, labels = part.select_rows(generator.permutation(len(part.texts))[:size])
        if name in _CLASS_NAMES:
            labels = np.array(_CLASS_NAMES[name])[labels.astype(int)]
        parts.append(LabeledTexts(texts, labels))
    return parts


def _load_split(name):
    if name == "clinc":
        return load_clinc_split("train"), load_clinc_split("test")
    if name == "hate-speech":
        table = pl.read_csv(_get_path("hate-speech/labeled_data.csv"))
        texts = table["tweet"].to_list()
        labels = table["class"].to_list()
    elif name == "10kGNAD":
        labels, texts = zip(*(line.split(";", 1) for line in _read_lines("10kGNAD/train.csv")), strict=True)
    elif name.startswith("tweeteval/"):
        texts = _read_lines(f"{name}/train_text.txt")
        labels = _read_lines(f"{name}/train_labels.txt")
    else:
        return load_train_and_test(name)
    corpus = LabeledTexts(list(texts), np.array(labels))
    indices = np.random.default_rng(0).permutation(len(texts))
    return corpus.select_rows(indices[TEST_SIZE:]), corpus.select_rows(indices[:TEST_SIZE])


def _read_lines(path):
    return _get_path(path).read_text(encoding="utf-8").removesuffix("\n").split("\n")


def _get_path(path):
    return Path(os.environ["NBTUI_DATA"], path)
