"""A synthetic corpus for semi-supervised training."""

import random

KEYWORDS = {"red": ["red0", "red1"], "blue": ["blue0", "blue1"]}


def generate_color_corpus(size, seed=0, red_fraction=0.5):
    """Return texts and labels. Each class has 60 words, so a few labels or keywords cover few of them."""
    rng = random.Random(seed)
    labels = rng.choices(["red", "blue"], [red_fraction, 1 - red_fraction], k=size)

    def generate_text(label):
        class_words = [f"{label}{rng.randrange(60)}" for _ in range(6)]
        common_words = [f"any{rng.randrange(200)}" for _ in range(6)]
        return " ".join(class_words + common_words)

    return [generate_text(label) for label in labels], labels


def keep_first_labels(labels, count):
    """Replace all but the first `count` of `labels` with None."""
    return [*labels[:count], *[None] * (len(labels) - count)]
