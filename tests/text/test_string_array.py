import random

import numpy as np
import pytest

from nbtui.text.string_array import StringArray


@pytest.mark.parametrize("max_length", [0, 3, 16, 17, 70])
@pytest.mark.parametrize("size", [0, 1, 20_000])
def test_pack_bytes_concatenates_the_selected_strings(size, max_length):
    rng = random.Random(size)
    strings = ["".join(rng.choices("abcé", k=rng.randint(0, max_length))) for _ in range(200)]
    indices = rng.choices(range(len(strings)), k=size)
    data, offsets = StringArray.from_strings(strings).pack_bytes(np.array(indices, np.intp))
    assert data.tobytes().decode() == "".join(strings[index] for index in indices)
    assert np.diff(offsets).tolist() == [len(strings[index].encode()) for index in indices]
    assert StringArray.from_strings(strings).to_strings() == strings
