"""Write a tiny static embedding model, in which the words of a topic have similar vectors."""

import json

import numpy as np
from safetensors.numpy import save_file

TOPIC_WORDS = {
    "sport": ["sport", "goal", "match", "team", "player", "coach", "league", "striker", "referee", "stadium"],
    "food": ["food", "soup", "bread", "cheese", "recipe", "oven", "salad", "pasta", "dessert", "kitchen"],
    "money": ["money", "bank", "loan", "tax", "price", "market", "stock", "profit", "mortgage", "invoice"],
}
FUNCTION_WORDS = ["the", "a", "of", "and", "to", "in", "is", "was", "for", "with"]
SUFFIX_TOKENS = ["##s", "##ing"]
DIMENSION = 16
_SPECIAL_TOKENS = ["[PAD]", "[UNK]"]


def write_embedding_model(directory, seed=0):
    """Write the model into `directory`, and return its path as a string."""
    generator = np.random.default_rng(seed)
    vectors = {token: np.ones(DIMENSION) for token in _SPECIAL_TOKENS}
    vectors |= {token: generator.normal(0, 0.05, DIMENSION) for token in FUNCTION_WORDS + SUFFIX_TOKENS}
    for axis, words in zip(np.eye(DIMENSION), TOPIC_WORDS.values(), strict=False):
        vectors |= {word: axis + generator.normal(0, 0.1, DIMENSION) for word in words}
    vectors["足球"] = vectors["sport"]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, **flags} for index, token in enumerate(_SPECIAL_TOKENS)
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: index for index, token in enumerate(vectors)},
        },
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    save_file({"embeddings": np.array(list(vectors.values()), np.float32)}, directory / "model.safetensors")
    return str(directory)


def generate_topic_texts(count_per_topic, seed=0, word_count=7):
    """Return texts and their topics. They use the words of a topic after its name, up to `word_count`."""
    generator = np.random.default_rng(seed)
    texts = []
    labels = []
    for _ in range(count_per_topic):
        for topic, words in TOPIC_WORDS.items():
            text_words = [*generator.choice(words[1:word_count], 3), *generator.choice(FUNCTION_WORDS, 3)]
            texts.append(" ".join(generator.permutation(text_words)))
            labels.append(topic)
    return texts, labels
