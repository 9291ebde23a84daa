import random

import numpy as np
import pytest

from nbtui.text.vocabulary import Vocabulary
from tests.support import build_test_model, generate_random_corpus, generate_random_settings


@pytest.mark.parametrize("seed", range(15))
def test_vocabulary_lookup_sort_and_search_match_python_strings(seed):
    rng = random.Random(seed)
    model = build_test_model(*generate_random_corpus(rng, 40), generate_random_settings(rng))
    vocabulary = model.vocabulary
    term_ids = np.arange(len(vocabulary))
    terms = vocabulary.decode_terms(term_ids)
    assert model.vectorizer.find_term_ids(terms).tolist() == term_ids.tolist()
    assert vocabulary.decode_terms(vocabulary.sort_alphabetically(term_ids)) == sorted(terms)
    for substring in ("O", "a ", " b", "d a", "a b a", "t_", "(", " ", "a a a a a"):
        expected = [substring.lower() in term.lower() for term in terms]
        assert vocabulary.match_substring(substring, term_ids).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_sort_alphabetically_handles_long_common_prefixes(seed):
    rng = random.Random(seed)
    fragments = ["abcdefg", "a", "é", "好", "z"]
    all_words = list({"".join(rng.choices(fragments, k=rng.randint(1, 6))) for _ in range(500)})
    vocabulary = Vocabulary()
    for words in (all_words, all_words[:20]):
        sorted_ids = vocabulary.sort_alphabetically(vocabulary.add_words(words))
        assert vocabulary.decode_terms(sorted_ids) == sorted(words)
