"""The order of the rows in the term table."""

import random

import numpy as np
import pytest

from nbtui.workbench.term_query import TermOrder


@pytest.mark.parametrize("seed", range(20))
def test_term_order_with_pinned_terms_matches_explicit_list(seed):
    rng = random.Random(seed)
    term_ids = rng.sample(range(20), rng.randint(0, 15))
    pinned_ids = rng.sample(range(25), rng.randint(0, 6))
    expected = pinned_ids + [term_id for term_id in term_ids if term_id not in pinned_ids]
    order = TermOrder.from_term_ids(np.array(term_ids, np.int32)).with_pinned_terms(pinned_ids)
    assert [order.get_term_id(row) for row in range(len(order))] == expected
    assert order.get_term_ids(slice(3, 40)).tolist() == expected[3:]
    for term_id in range(-1, 30):
        assert order.find_row_index(term_id) == (expected.index(term_id) if term_id in expected else None)
