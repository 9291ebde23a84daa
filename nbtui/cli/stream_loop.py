"""The loop of `classify` over standard input, in which each line gets one line back."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from nbtui.cli.json_lines import JsonLineParser, reject_json_lines
from nbtui.cli.output import print_notes
from nbtui.cli.prediction_output import StreamPrinter
from nbtui.cli.streams import InvalidLine, iter_stdin_batches
from nbtui.core.concurrency import restore_interrupt_handler
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.corpus.table import ReadOptions
from nbtui.model.classifier import Classifier


class TextStream:
    """Classifies each line of standard input as a text."""

    _TERMINAL_PROMPT = "Type one text a line."

    def __init__(self, read_options: ReadOptions) -> None:
        self._read_options = read_options
        self._invalid_line_count = 0
        self._first_error_message = ""

    def classify_lines(
        self, get_classifier: Callable[[], Classifier], create_printer: Callable[[Classifier], StreamPrinter]
    ) -> None:
        """Print a prediction or an error for each line, and raise `InputError` at the end if any failed.

        Args:
            get_classifier: Returns the current model. It is called after each batch of lines has arrived.
            create_printer: Returns the printer for a model.
        """
        if sys.stdin.isatty():
            print_notes(f"{self._TERMINAL_PROMPT} End with ctrl+d (on Windows, ctrl+z and Enter).")
        restore_interrupt_handler()
        for classifier, batches in groupby(self._iter_batches(), lambda _: get_classifier()):
            parsed_batches = self._parse_batches(batches, classifier)
            create_printer(classifier).print_batches(map(self._count_invalid_lines, parsed_batches))
        if self._invalid_line_count:
            line_count = format_count(self._invalid_line_count, "line")
            raise InputError(f"{line_count} could not be classified. {self._first_error_message}")

    def _iter_batches(self) -> Iterator[list[str]]:
        return reject_json_lines(iter_stdin_batches(self._read_options.encoding))

    def _parse_batches(self, batches: Iterable[list[str]], classifier: Classifier) -> Iterable[list[str]]:
        return batches

    def _count_invalid_lines(self, lines: list[str]) -> list[str]:
        if not all(lines):  # An invalid line is empty.
            for line in lines:
                if isinstance(line, InvalidLine):
                    self._invalid_line_count += 1
                    self._first_error_message = self._first_error_message or line.message
        return lines


class JsonLinesStream(TextStream):
    """Classifies the text of the JSON object on each line of standard input."""

    _TERMINAL_PROMPT = "Type one JSON object a line."
    _line_count = 0

    def _iter_batches(self) -> Iterator[list[str]]:
        return iter_stdin_batches(self._read_options.encoding)

    def _parse_batches(self, batches: Iterable[list[str]], classifier: Classifier) -> Iterable[list[str]]:
        training_keys = ReadOptions.from_dict(classifier.provenance.read_options).text
        # A corpus without a header has numbers for its columns.
        parser = JsonLineParser(
            self._read_options.text, [key for key in training_keys if not key.isdecimal()]
        )
        for lines in batches:
            first_line_number = self._line_count + 1
            self._line_count += len(lines)
            yield [parser.parse_line(line, number) for number, line in enumerate(lines, first_line_number)]
