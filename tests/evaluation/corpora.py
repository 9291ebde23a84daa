"""Synthetic corpora with known structure."""

import csv
import random
from pathlib import Path


def generate_topical_corpus(size=200, classes=("bad", "good"), seed=0, signal=0.3):
    """Return distinct texts and their labels. A word is specific to its class with probability `signal`."""
    rng = random.Random(seed)
    labels = [classes[index % len(classes)] for index in range(size)]

    def generate_word(label):
        if rng.random() < signal:
            return f"c{classes.index(label)}w{rng.randrange(8)}"
        return f"w{rng.randrange(200)}"

    return [
        " ".join(["the", f"id{index}", *(generate_word(label) for _ in range(8))])
        for index, label in enumerate(labels)
    ], labels


def generate_bigram_corpus(size=200):
    """Return a corpus whose two classes differ only in a bigram."""
    texts, labels = generate_topical_corpus(size, signal=0)
    pairs = {"bad": "man bites", "good": "bites man"}
    return [f"{text} {pairs[label]} dog" for text, label in zip(texts, labels, strict=True)], labels


def shuffle_corpus(texts, labels, seed=1):
    rows = list(zip(texts, labels, strict=True))
    random.Random(seed).shuffle(rows)
    return [text for text, _ in rows], [label for _, label in rows]


def write_csv(name, texts, labels):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    return name
