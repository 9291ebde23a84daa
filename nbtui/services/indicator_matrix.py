"""Convert scikit-learn's label indicator matrix, which has a column of 0 and 1 for each label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from nbtui.core.arrays import Array, IntArray
from nbtui.core.errors import InputError
from nbtui.core.label_sets import LabelSet
from nbtui.core.options import is_list_like, to_builtin


def has_label_columns(y: Any) -> bool:
    """Return whether `y` has several values for each text, as an indicator matrix does."""
    if shape := getattr(y, "shape", None):
        return len(shape) == 2 and shape[1] > 1
    rows = to_builtin(y)
    return isinstance(rows, Sequence) and any(is_list_like(row) and len(list(row)) > 1 for row in rows)


def validate_indicator_matrix(y: Any, text_count: int) -> tuple[csr_array, Array]:
    """Return `y`, which may be sparse or a data frame, as a sparse matrix, and the label of each column.

    The labels are a data frame's column names, and otherwise the column indices.

    Raises:
        InputError: If `y` is not a matrix of 0 and 1 with `text_count` rows.
    """
    try:
        matrix = csr_array(y if issparse(y) else np.asarray(y, float), copy=True)
    except ValueError, TypeError:
        matrix = None
    if matrix is None or matrix.ndim != 2 or not np.isin(matrix.data, (0, 1)).all():
        raise InputError(
            "For several labels, y must be a matrix of 0 and 1 with a column for each label. "
            "sklearn.preprocessing.MultiLabelBinarizer makes one from lists, which nbtui.train accepts."
        )
    if matrix.shape[0] != text_count:
        raise InputError(f"There are {text_count:,} texts but {matrix.shape[0]:,} rows of labels.")
    matrix.eliminate_zeros()
    return matrix, np.array(list(getattr(y, "columns", range(matrix.shape[1]))))


def encode_indicator_rows(matrix: csr_array, names: Sequence[str]) -> tuple[IntArray, tuple[str, ...]]:
    """Return a code for each row of `matrix`, and the label sets that those index. Columns are `names`."""
    code_by_columns: dict[tuple[int, ...], int] = {}
    codes = [
        code_by_columns.setdefault(tuple(columns.tolist()), len(code_by_columns))
        for columns in np.split(matrix.indices, matrix.indptr[1:])[:-1]
    ]
    label_sets = tuple(LabelSet(names[column] for column in columns) for columns in code_by_columns)
    return np.array(codes, np.int32), label_sets
