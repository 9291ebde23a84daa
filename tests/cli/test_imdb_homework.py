"""The usual IMDb homework, on a small corpus with the directory layout of the real one."""

import csv
import math
import random
from collections import Counter
from pathlib import Path

import pytest

from tests.support import run_cli, run_cli_json

WORDS = {"pos": ["great", "fine", "film", "plot", "dull"], "neg": ["dull", "poor", "film", "plot", "fine"]}
VOCABULARY = ["film", "plot", "great", "fine", "dull", "poor", "unseen", "well-made", ":)"]


def write_split(split, rng):
    """Write the reviews, and return the label and the in-vocabulary words of each, by its text."""
    reviews = {}
    for label, class_words in WORDS.items():
        Path("aclImdb", split, label).mkdir(parents=True)
        for index in range(20):
            words = rng.choices(class_words, [5, 4, 3, 3, 2], k=8)
            text = f"{' '.join(words).capitalize()}.<br /><br />By {split}{label}{index}"
            Path("aclImdb", split, label, f"{index}_7.txt").write_text(text, encoding="utf-8")
            reviews[text] = label, words
    return reviews


def test_class_directories_give_textbook_scores_and_accuracy():
    rng = random.Random(0)
    training = write_split("train", rng)
    test = write_split("test", rng)
    Path("aclImdb/imdb.vocab").write_text("\n".join(VOCABULARY))
    (record,) = run_cli_json("train", "aclImdb/train", "--vocabulary", "aclImdb/imdb.vocab", "-o", "imdb.NB")
    assert (record["documents"], record["vocabulary"]) == (40, 9)
    result = run_cli("classify", "-m", "imdb.NB", "--input", "aclImdb/test", "--scores", "-o", "out.csv")
    assert result.exit_code == 0, result.output

    counts = {label: Counter() for label in WORDS}
    for label, words in training.values():
        counts[label].update(words)
    with Path("out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    correct_count = 0
    for row in rows:
        label, words = test.pop(row["text"])
        scores = {
            name: math.log(1 / 2) + sum(math.log((word_counts[word] + 1) / (160 + 9)) for word in words)
            for name, word_counts in counts.items()
        }
        assert {name: float(row[f"score_{name}"]) for name in WORDS} == pytest.approx(scores, abs=1e-3)
        assert row["predicted"] == max(scores, key=scores.get)
        correct_count += row["predicted"] == label
    assert not test
    assert f"{correct_count} of 40" in result.stderr
    assert run_cli_json("score", "aclImdb/test", "-m", "imdb.NB")[0]["accuracy"] == pytest.approx(
        correct_count / 40
    )
