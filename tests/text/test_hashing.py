import numpy as np

from nbtui.model.settings import Settings
from nbtui.text.hashing import MISSING_ID, HashIndex, mix_hash
from tests.support import build_test_dataset


def test_fingerprints_are_stable_across_releases():
    """Saved models and seeded splits depend on them."""
    dataset = build_test_dataset(["b a é", "É, a B", "a b"], "xxy", Settings())
    fingerprints = dataset.document_fingerprints
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert dataset.corpus_fingerprint == "8771d0c0ecb05923"


def test_hash_index_matches_a_dict():
    rng = np.random.default_rng(0)
    index = HashIndex()
    expected_ids = {}
    for size in (1, 10, 5000, 0, 20000):
        hashes = mix_hash(rng.integers(0, 9000, size))
        keys = hashes.tolist()
        assert index.find_ids(hashes).tolist() == [expected_ids.get(key, MISSING_ID) for key in keys]
        ids, new_indices = index.add_hashes(hashes)
        new_keys = [key for key in dict.fromkeys(keys) if key not in expected_ids]
        assert hashes[new_indices].tolist() == new_keys
        expected_ids |= {key: key_id for key_id, key in enumerate(new_keys, len(expected_ids))}
        assert ids.tolist() == [expected_ids[key] for key in keys]
        assert len(index) == len(expected_ids)
