"""The array routines agree with Python's own sorting."""

import numpy as np
import pytest

from nbtui.core.arrays import argsort_rows, factorize_rows, factorize_values, sort_with_indices


def generate_columns(row_count, bit_widths):
    """Return a column for each of `bit_widths`. Each has only four distinct values, so that rows tie."""
    rng = np.random.default_rng(0)
    return [rng.choice(rng.integers(0, 1 << bit_width, 4), row_count) for bit_width in bit_widths]


def transpose_columns(columns):
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("bit_width", [1, 20, 53, 54, 62])
@pytest.mark.parametrize("size", [0, 1, 1000])
def test_sort_with_indices_is_stable_at_any_bit_width(size, bit_width, sign):
    values = sign * generate_columns(size, [bit_width])[0]
    sorted_values, order = sort_with_indices(values)
    assert order.tolist() == sorted(range(size), key=values.__getitem__)
    assert sorted_values.tolist() == sorted(values)


@pytest.mark.parametrize("bit_width", [3, 30, 62])
@pytest.mark.parametrize("size", [0, 1, 1000])
def test_factorize_values_returns_unique_values_and_inverse(size, bit_width):
    (values,) = generate_columns(size, [bit_width])
    unique_values, inverse = factorize_values(values)
    assert unique_values.tolist() == sorted(set(values))
    assert unique_values[inverse].tolist() == values.tolist()


@pytest.mark.parametrize("bit_widths", [(2, 2), (17, 17, 2), (30, 30), (26, 26, 26, 14), (1, 31, 1, 31)])
@pytest.mark.parametrize("row_count", [0, 1, 1000])
def test_argsort_rows_and_factorize_rows_match_tuple_order(row_count, bit_widths):
    columns = generate_columns(row_count, bit_widths)
    rows = transpose_columns(columns)
    assert argsort_rows(columns).tolist() == sorted(range(row_count), key=rows.__getitem__)
    unique_columns, inverse = factorize_rows(columns)
    assert transpose_columns(unique_columns) == sorted(set(rows))
    assert transpose_columns([column[inverse] for column in unique_columns]) == rows
