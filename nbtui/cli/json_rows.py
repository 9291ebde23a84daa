"""Format the predictions for a table as JSON lines, with the values for each class formatted in bulk."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import polars as pl

from nbtui.cli.output import format_json_line
from nbtui.cli.prediction_output import format_json_row
from nbtui.core.arrays import FloatArray
from nbtui.model.decision import Predictions
from nbtui.services.serializers import PredictionSerializer


def format_json_rows(
    serializer: PredictionSerializer, texts: Sequence[str], predictions: Predictions, json_rows: Sequence[str]
) -> Iterator[str]:
    """Yield a line for each of `texts`, with its row from `json_rows`. A blank text gets nulls."""
    # Python takes ten times as long as polars to format a float, and a line has three for each class.
    escaped_labels = (label.replace("%", "%%") for label in predictions.classes)
    template = ", ".join(format_json_line({label: 0})[1:-2] + "%s" for label in escaped_labels)
    members_by_key = {
        key: _format_members(template, values)
        for key, values in serializer.get_class_values(predictions).items()
    }
    for row_index, record in enumerate(serializer.iter_records(texts, predictions)):
        if not texts[row_index].strip():
            yield format_json_row(dict.fromkeys(record), json_rows[row_index])
            continue
        keys = [key for key in members_by_key if record[key] is not None]
        remainder = format_json_row(record | dict.fromkeys(keys, 0), json_rows[row_index])
        # These keys precede every nested object, and inside a string their quotes would be escaped.
        parts = []
        for key in keys:
            head, remainder = remainder.split(f'"{key}": 0', 1)
            parts += [head, f'"{key}": {{', members_by_key[key][row_index], "}"]
        yield "".join([*parts, remainder])


def _format_members(template: str, values: FloatArray) -> list[str]:
    """Return the members of each text's object. `values` is (class_count, text_count); -inf becomes null."""
    numbers = pl.Series(np.where(values > -np.inf, values, np.nan).T.ravel(), nan_to_null=True)
    literals = numbers.cast(pl.String).fill_null("null").to_list()
    return [template % row for row in batched(literals, len(values), strict=True)]
