"""Detect a corpus whose language an embedding model does not cover.

A tokenizer has whole tokens for most words of the language that it was built for. It splits the words of
another language into fragments, whose vectors mean little, and has no tokens at all for some scripts.
"""

import re
from typing import NamedTuple

import numpy as np

from nbtui.core.arrays import FloatArray
from nbtui.core.errors import InputError, OptionReference
from nbtui.features.dataset import Dataset
from nbtui.features.matrix import EMPTY_MATRIX, DocumentTermMatrix
from nbtui.text.embedding_model import EmbeddingModel
from nbtui.text.normalization import NEGATED_PREFIX

_MAX_SAMPLED_DOCUMENTS = 200
_MIN_MULTILINGUAL_TOKEN_COUNT = 100_000  # such a tokenizer splits many words of the languages that it covers
_MIN_WORD_COUNT = 20
_MIN_WORDS_PER_DOCUMENT = 3  # shorter documents are names or codes, in no language
# These are fractions of the word occurrences. With the English model, whole tokens cover 81 to 96% of English
# corpora, and at most 46% of other languages that are written with spaces.
_MIN_WHOLE_WORD_FRACTION = 0.55
_MAX_UNSUPPORTED_SCRIPT_FRACTION = 0.1
# English jargon is split too, but function words are over 11% of English corpora, and under 4% of others.
_MIN_ENGLISH_FRACTION = 0.06
_WORD = re.compile(r"[^\W\d][^\s\d]*")  # not a number, a code, a punctuation mark or an n-gram
_ENGLISH_FUNCTION_WORD = re.compile(
    "(?i)the|and|of|to|is|that|it|for|with|you|this|was|are|not|have|what|how|my|but|be|from|they|can|would"
    "|there|which|your|were|been"
)


class _WordSample(NamedTuple):
    words: list[str]
    fractions: FloatArray  # of the word occurrences

    @property
    def is_english(self) -> bool:
        is_function_word = [bool(_ENGLISH_FUNCTION_WORD.fullmatch(word)) for word in self.words]
        return bool(self.fractions[is_function_word].sum() >= _MIN_ENGLISH_FRACTION)


def check_corpus_language(dataset: Dataset, model: EmbeddingModel) -> None:
    """Raise `InputError` unless `model` covers the language of most of `dataset`, whatever its labels."""
    if len(model.table) >= _MIN_MULTILINGUAL_TOKEN_COUNT:
        return
    sample = _sample_words(dataset)
    if sample is None or sample.is_english:
        return
    _, token_counts = model.tokenize_words(sample.words)
    is_unsupported = (token_counts == 0) & ~np.array([word.isascii() for word in sample.words])
    if (
        sample.fractions[token_counts == 1].sum() < _MIN_WHOLE_WORD_FRACTION
        or sample.fractions[is_unsupported].sum() > _MAX_UNSUPPORTED_SCRIPT_FRACTION
    ):
        raise InputError(
            f"The corpus seems to be in a language that the embedding model {model.identity.model_id} does "
            "not cover. Use ",
            OptionReference("embeddings", "multilingual"),
            ".",
        )


def suggest_embedding_model(dataset: Dataset) -> str:
    """Return "english" or "multilingual" for the language of `dataset`, without loading either."""
    sample = _sample_words(dataset)
    return "english" if sample is None or sample.is_english else "multilingual"


def _sample_words(dataset: Dataset) -> _WordSample | None:
    """Count the words of some documents, or return None if they are too few or short for a language."""
    indices = np.sort(dataset.document_fingerprints.argsort()[:_MAX_SAMPLED_DOCUMENTS])
    matrix = DocumentTermMatrix.concatenate_rows([EMPTY_MATRIX, *dataset.select_rows(indices).blocks])
    term_ids, inverse = np.unique(matrix.term_ids, return_inverse=True)
    terms = [term.removeprefix(NEGATED_PREFIX) for term in dataset.vocabulary.decode_terms(term_ids)]
    word_indices = [index for index, term in enumerate(terms) if _WORD.fullmatch(term)]
    counts = np.bincount(inverse, matrix.counts, len(terms))[word_indices]
    if counts.sum() < max(_MIN_WORD_COUNT, _MIN_WORDS_PER_DOCUMENT * len(matrix)):
        return None
    return _WordSample([terms[index] for index in word_indices], counts / counts.sum())
