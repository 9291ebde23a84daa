"""Load and split the public corpora of the accuracy benchmarks, from the NBTUI_DATA directory."""

import csv
import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.model_selection import train_test_split

from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions
from tests.benchmarks.inputs import load_imdb_reviews

# The path and the encoding of each corpus that is one file. An encoding of None is detected.
SINGLE_FILE_CORPORA = {
    "rt-polarity": ("rt-polarity.all", "latin-1"),
    "custrev": ("custrev.all", None),
    "TREC": ("TREC.train.all", "latin-1"),
    "emotion": ("emotion_train.txt", None),
    "waimai": ("waimai_10k.csv", None),
    "IMDb sentences": ("uci/imdb_labelled.txt", None),
    "Amazon sentences": ("uci/amazon_cells_labelled.txt", None),
    "Reuters corn": ("ReutersCorn-test.arff", None),
}
# Each is a directory with a train.csv and a test.csv.
PRESPLIT_CORPORA = ("banking77", "ag-news", "surnames")
FULL_REUTERS_CORN = "Reuters corn, both files"
IMDB_REVIEWS = "IMDb reviews"
CLINC = "clinc"
GERMAN_NEWS = "German news"
HATE_SPEECH = "hate speech"


class LabeledTexts(NamedTuple):
    """Texts and their class names. It unpacks into the arguments of `fit` and `nbtui.train`."""

    texts: list[str]
    labels: np.ndarray

    def select_rows(self, indices):
        return LabeledTexts([self.texts[index] for index in indices], self.labels[indices])

    def compute_accuracy(self, model):
        """Return the fraction of the labels that `model.predict` reproduces."""
        return float(np.mean(np.array(model.predict(self.texts)) == self.labels))


@cache
def load_documents(name):
    """Return the `Documents` of a single-file corpus, or of the training file of a pre-split one."""
    if name in PRESPLIT_CORPORA:
        return _read_documents(f"{name}/train.csv")
    return _read_documents(*SINGLE_FILE_CORPORA[name])


def load_labeled_texts(name):
    """Return a corpus as `LabeledTexts`, without the test file of a pre-split one."""
    if name == IMDB_REVIEWS:
        reviews = load_imdb_reviews()
        return LabeledTexts(reviews["text"].to_list(), np.array(reviews["label"].to_list()))
    if name == HATE_SPEECH:
        table = pl.read_csv(_get_data_path("hate-speech/labeled_data.csv"), infer_schema=False)
        return LabeledTexts(table["tweet"].to_list(), np.array(table["class"].to_list()))
    if name == FULL_REUTERS_CORN:
        return _to_labeled_texts(_read_documents("ReutersCorn-train.arff"), load_documents("Reuters corn"))
    return _to_labeled_texts(load_documents(name))


def load_train_and_test(name, seed=0):
    """Return the published split of a corpus if it has one, and otherwise a random 75/25 split."""
    if name == CLINC:
        return load_clinc_split("train"), load_clinc_split("test")
    if name == GERMAN_NEWS:
        return _read_german_news("train"), _read_german_news("test")
    corpus = load_labeled_texts(name)
    if name in PRESPLIT_CORPORA:
        return corpus, _to_labeled_texts(_read_documents(f"{name}/test.csv"))
    indices = np.arange(len(corpus.texts))
    train_indices, test_indices = train_test_split(indices, test_size=0.25, random_state=seed)
    return corpus.select_rows(np.sort(train_indices)), corpus.select_rows(np.sort(test_indices))


def load_clinc_split(split_name):
    """Return "train", "test" or "oos_test", which has the out-of-scope queries."""
    rows = json.loads(_get_data_path("clinc/data_full.json").read_bytes())[split_name]
    return LabeledTexts([text for text, _ in rows], np.array([label for _, label in rows]))


def _read_german_news(split_name):
    with _get_data_path(f"10kGNAD/{split_name}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter=";", quotechar="'"))
    return LabeledTexts([text for _, text in rows], np.array([label for label, _ in rows]))


def _get_data_path(path):
    return Path(os.environ["NBTUI_DATA"], path)


def _read_documents(path, encoding=None):
    return read_corpus(str(_get_data_path(path)), ReadOptions(encoding=encoding)).documents


def _to_labeled_texts(*parts):
    """Concatenate one or more `Documents`."""
    texts = pl.concat([documents.texts for documents in parts]).to_list()
    labels = np.concatenate([np.array(documents.classes)[documents.labels] for documents in parts])
    return LabeledTexts(texts, labels)
