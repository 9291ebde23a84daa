"""A generated multi-label corpus, in which each tag has its own words."""

import csv
import random

from tests.support import make_unique_words

TAG_WORDS = {
    "billing": ["invoice", "refund", "charge", "payment"],
    "bug": ["crash", "error", "freeze", "broken"],
    "login": ["password", "account", "locked", "signin"],
    "urgent": ["asap", "today", "critical", "now"],
}
TAG_RATES = {"billing": 0.4, "bug": 0.35, "login": 0.25, "urgent": 0.12}
FILLER_WORDS = ["please", "the", "my", "app", "help", "with", "about", "hello", "thanks", "team"]


def generate_tagged_texts(count=200, seed=0, noise=0.0):
    """Return texts and the sorted tags of each. With probability `noise`, a tag's words are left out."""
    generator = random.Random(seed)
    texts = []
    tag_lists = []
    for index in range(count):
        tags = [tag for tag, rate in TAG_RATES.items() if generator.random() < rate]
        words = generator.choices(FILLER_WORDS, k=4)
        for tag in tags:
            if generator.random() >= noise:
                words += generator.choices(TAG_WORDS[tag], k=2)
        generator.shuffle(words)
        texts.append(" ".join([*words, make_unique_words((seed + 1) * 10_000 + index)]))
        tag_lists.append(tags)
    return texts, tag_lists


def write_tagged_csv(path, count=200, seed=0, noise=0.0, separator="; "):
    """Write the columns text and tags, and return the result of `generate_tagged_texts`."""
    texts, tag_lists = generate_tagged_texts(count, seed, noise)
    with open(path, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        cells = [separator.join(tags) or "(none)" for tags in tag_lists]
        csv.writer(file).writerows([("text", "tags"), *zip(texts, cells, strict=True)])
    return texts, tag_lists
