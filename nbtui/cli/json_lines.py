"""Parse the lines of a `classify --jsonl` stream, and detect JSON Lines that is sent as raw text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from nbtui.cli.streams import InvalidLine
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_quoted_list
from nbtui.core.labels import get_label_key
lazy from nbtui.corpus.formats.json.values import JsonObject, format_json_cell, get_nested_value
lazy from nbtui.corpus.schema.profile import rank_text_column_name

# It is strict, unlike the decoder of corpus files, because each accepted line is copied to the output.
# Numbers stay literals, as `format_json_cell` expects.
_DECODER = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode, parse_constant=lambda _: None)
_STRING_OR_NON_FINITE_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')


class JsonLine(str):
    """The text of a JSON object, with the whole object in `json_row`."""

    json_row: str

    def __new__(cls, text: str, json_row: str) -> JsonLine:
        line = super().__new__(cls, text)
        line.json_row = json_row
        return line


class JsonLineParser:
    """Extracts the text from each object of a stream."""

    def __init__(self, text_keys: Sequence[str], training_keys: Sequence[str]) -> None:
        """Choose where the text is.

        Args:
            text_keys: The keys that the user named, with dots between nested keys. They may be empty.
            training_keys: The text columns of the model's corpus, which are tried without `text_keys`.
        """
        self._text_keys = text_keys
        self._training_keys = training_keys

    def parse_line(self, line: str, line_number: int) -> JsonLine | InvalidLine:
        """Parse `line`. An error message names its 1-based `line_number`."""
        if isinstance(line, InvalidLine):
            return line
        try:
            record = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            return InvalidLine(f"Line {line_number:,} is not valid JSON: {error.msg} (column {error.colno}).")
        except RecursionError:
            return InvalidLine(f"Line {line_number:,} is nested too deeply.")
        if not isinstance(record, dict):
            return InvalidLine(f"Line {line_number:,} is not a JSON object.")
        json_row = _normalize_json_row(line)
        values = self._find_text_values(record)
        if not values:
            expected_keys = format_quoted_list(self._text_keys or self._training_keys or ["text"])
            message = f"Line {line_number:,} has no key {expected_keys}. Name the text's key with --text."
            return InvalidLine(message, json_row)
        try:
            cells = [format_json_cell(value) for value in values if value is not None]
        except RecursionError:
            return InvalidLine(f"Line {line_number:,} is nested too deeply.")
        return JsonLine("\n".join(filter(None, cells)), json_row)

    def _find_text_values(self, record: JsonObject) -> list[object]:
        if self._text_keys:
            return _get_values(record, self._text_keys)
        return _get_values(record, self._training_keys) or _get_values(record, _infer_text_keys(*record))


def reject_json_lines(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    """Yield `batches` of raw text, or raise `InputError` if the first non-blank line is a JSON object."""
    batches = iter(batches)
    for batch in batches:
        first_line = next(filter(None, map(str.strip, batch)), "")
        if _is_json_object(first_line):
            raise InputError(
                "Standard input is JSON Lines, whose keys would be classified as words. "
                "Add --jsonl to classify the text of each object."
            )
        yield batch
        if first_line:
            break
    yield from batches


def _is_json_object(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return line.startswith("{") and isinstance(_DECODER.decode(line), dict)
    return False


def _normalize_json_row(line: str) -> str:
    """Return a decodable `line` as standard JSON without line breaks. Python may write NaN for null."""
    if "NaN" in line or "Infinity" in line:
        line = _STRING_OR_NON_FINITE_NUMBER.sub(lambda match: match[1] or "null", line)
    return line.strip().replace("\r", " ")


def _get_values(record: JsonObject, keys: Sequence[str]) -> list[object]:
    """Return the values of those `keys` that `record` has. A key may differ in case, or be a dotted path."""
    values = []
    for key in keys:
        *parent_path, last_key = [key] if key in record else key.split(".")
        parent = get_nested_value(record, tuple(parent_path))
        if not isinstance(parent, dict):
            continue
        if last_key in parent:
            values.append(parent[last_key])
        else:
            values += [parent[name] for name in parent if get_label_key(name) == get_label_key(last_key)][:1]
    return values


@lru_cache(maxsize=16)
def _infer_text_keys(*keys: str) -> list[str]:
    """Return the one of `keys` whose name most suggests a text, or none."""
    return sorted(filter(rank_text_column_name, keys), key=rank_text_column_name, reverse=True)[:1]
