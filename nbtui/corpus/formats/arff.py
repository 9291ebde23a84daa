"""Read Weka's ARFF format.

ARFF has its own quoting and backslash escapes, and SciPy's reader does not support string attributes.
"""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from nbtui.core.errors import InputError
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.table import ColumnSelection, ReadOptions, RowBatch, Table, build_string_frame

_MAX_BATCH_LINES = 5000
_RELATION_PATTERN = re.compile(r"(?i)(?:%[^\r\n]*+\s*+)*+@relation\s")
_QUOTED_PATTERN = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# The groups are the attribute's name and its type.
_ATTRIBUTE_PATTERN = re.compile(rf"(?i)@attribute\s+({_QUOTED_PATTERN}|[^\s{{]+)\s*(.*)")
# The groups are the value and, if another value follows, the separator before that.
_COMMA_VALUE_PATTERN = re.compile(rf"""\s*+({_QUOTED_PATTERN}|(?!['"])[^,\t%]*+) *+(?:\s*+%.*|([,\t])|$)""")
_WHITESPACE_VALUE_PATTERN = re.compile(
    rf"""[ \t,]*+({_QUOTED_PATTERN}|\{{[^{{}}]*+\}}|(?!['"])[^ \t,%]++)(?:[ \t,]*+(?:%.*|$)|([ \t,]*+))"""
)
_WEIGHT_PATTERN = re.compile(r"\{\s*+([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)\s*+\}\s*+$")
_NOMINAL_TYPE_PATTERN = re.compile(rf"\{{((?:{_QUOTED_PATTERN}|[^}}])*+)")
_ESCAPE_PATTERN = re.compile(r"\\(?:u([0-9a-fA-F]{4})|([0-3][0-7]{2}|[0-7]{1,2})|(.))")
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}


class ArffTable(Table):
    """A dense ARFF file. If it has one string and one nominal attribute, they are the text and the label."""

    format_name = "ARFF"

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self.column_names = []
        attribute_types: list[str] = []
        self._nominal_values: dict[int, set[str | None]] = {}  # By attribute index.
        for line_number, line in chain.from_iterable(self._iter_line_batches()):
            if match := _ATTRIBUTE_PATTERN.match(line):
                self.column_names.append(_parse_value(match[1]) or "")
                if nominal_type := _NOMINAL_TYPE_PATTERN.match(match[2]):
                    tokens = _split_values(nominal_type[1], _WHITESPACE_VALUE_PATTERN)
                    self._nominal_values[len(attribute_types)] = {None, *map(_parse_value, tokens)}
                attribute_types.append(match[2].lower())
            elif line.lower().startswith("@data") and attribute_types:
                self._data_line_number = line_number
                break
        else:
            raise InputError(f"{file.name} starts as ARFF, but has no @attribute lines followed by @data.")
        string_indices = [index for index, name in enumerate(attribute_types) if name.startswith("string")]
        nominal_indices = list(self._nominal_values)
        if len(string_indices) == len(nominal_indices) == 1:
            self.fixed_selection = ColumnSelection((string_indices[0],), nominal_indices[0])
        self.load_sample_rows()

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        for numbered_lines in self._iter_line_batches():
            data_lines = {number: line for number, line in numbered_lines if number > self._data_line_number}
            if data_lines:
                rows = [self._parse_row(line, line_number) for line_number, line in data_lines.items()]
                yield RowBatch(
                    build_string_frame(rows, len(self.column_names)), np.fromiter(data_lines, np.int64)
                )

    def _iter_line_batches(self) -> Iterator[list[tuple[int, str]]]:
        """Yield lists of (line number, stripped line), without blank lines and comments."""
        for first_line_number, lines in self.file.iter_line_batches():
            for start in range(0, len(lines), _MAX_BATCH_LINES):
                stripped_lines = lines.slice(start, _MAX_BATCH_LINES).str.strip_chars()
                numbered_lines = enumerate(stripped_lines, first_line_number + start)
                yield [(number, line) for number, line in numbered_lines if line and line[0] != "%"]

    def _parse_row(self, line: str, line_number: int) -> list[str | None]:
        """Return the values in `line`.

        Weka separates values with any run of commas and whitespace. Commas and tabs alone are tried first,
        because other programs leave a value with spaces unquoted, or leave a value empty.
        """
        if line.startswith("{"):
            raise InputError(f"Line {line_number} is sparse ARFF, which holds word counts and not the texts.")
        attribute_count = len(self.column_names)
        tokens = _remove_weight(_split_values(line, _COMMA_VALUE_PATTERN), line_number)
        if len(tokens) == attribute_count + 1 and not tokens[-1]:
            tokens.pop()  # The line ends with a separator.
        if len(tokens) == attribute_count:
            return list(map(_parse_value, tokens))
        whitespace_tokens = _remove_weight(_split_values(line, _WHITESPACE_VALUE_PATTERN), line_number)
        if len(whitespace_tokens) != attribute_count:
            value_count = len(tokens or whitespace_tokens)
            if not value_count:
                raise InputError(f"Line {line_number} has an unmatched quote.")
            raise InputError(
                f"Line {line_number} has {value_count} values, but there are {attribute_count} attributes."
            )
        cells = list(map(_parse_value, whitespace_tokens))
        # Without this check, the last word of an unquoted text with no label would become a class.
        for index, declared_values in self._nominal_values.items():
            if cells[index] not in declared_values:
                raise InputError(
                    f"Line {line_number} has the value {cells[index]!r}, which the attribute "
                    f"{self.column_names[index]!r} does not declare."
                )
        return cells


def read_arff(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return the table in `file`, or None unless it starts with `@relation` after any comments."""
    return ArffTable(file) if _RELATION_PATTERN.match(file.leading_text) else None


def _split_values(line: str, value_pattern: re.Pattern[str]) -> list[str]:
    """Return the values in `line` with their quotes, or [] if `value_pattern` does not match all of it."""
    tokens = []
    offset = 0
    while match := value_pattern.match(line, offset):
        tokens.append(match[1])
        if match[2] is None:
            return tokens
        offset = match.end()
    return []


def _remove_weight(tokens: list[str], line_number: int) -> list[str]:
    """Return `tokens` without a final instance weight. Raise `InputError` if the weight is not 1."""
    weight = _WEIGHT_PATTERN.search(tokens[-1]) if tokens else None
    if not weight:
        return tokens
    if float(weight[1]) != 1:
        raise InputError(
            f"Line {line_number} has the instance weight {{{weight[1]}}}, but every document has weight 1. "
            "Delete the weight, or repeat the row."
        )
    last_value = tokens[-1][: weight.start()]
    return [*tokens[:-1], last_value] if last_value else tokens[:-1]


def _parse_value(token: str) -> str | None:
    """Remove the quotes and escapes from `token`. Return None for "?", the missing value."""
    if not token.startswith(("'", '"')):
        value = token.strip()
        return None if value == "?" else value
    value = _ESCAPE_PATTERN.sub(_decode_escape, token[1:-1])
    if "\\u" in token:  # Java escapes a character such as an emoji as a surrogate pair.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _decode_escape(match: re.Match[str]) -> str:
    hexadecimal, octal, character = match.groups()
    if character:
        return _CONTROL_CHARACTERS.get(character, character)
    return chr(int(hexadecimal, 16) if hexadecimal else int(octal, 8))
