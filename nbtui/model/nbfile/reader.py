"""Load a model file. All of it is verified at once, and its rows are parsed on demand.

The functions raise `InputError` for a file that is missing, damaged or of an unknown format.
"""

import codecs
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from nbtui.core.errors import InputError
from nbtui.core.files import format_os_error
from nbtui.model.classifier import Classifier, CorpusReference
from nbtui.model.embedding_weights import EmbeddingParameters
from nbtui.model.learned import LearnedParameters
from nbtui.model.nbfile.embeddings import read_embedding_parameters
from nbtui.model.nbfile.header import (
    CHECKSUM_SECTION,
    CLASSES_HEADER,
    EXPECTED_COUNTS_SECTION,
    FIRST_TABLE_SECTIONS,
    MODEL_FILE_SIGNATURE,
    MODEL_FORMAT_VERSION,
    WEIGHTS_SECTION,
    ModelFileHeader,
    has_valid_checksum,
)
from nbtui.model.nbfile.stored import open_classifier
from nbtui.model.nbfile.tables import find_term_row, iter_line_chunks, read_counts, read_learned_parameters
from nbtui.model.nbfile.writer import serialize_sections
from nbtui.text.vocabulary import get_redacted_bases
lazy from nbtui.model.nbfile.legacy import read_legacy_model

# Given the start and stop offsets of a table's rows, it returns chunks of the rows to parse.
type _RowSelector = Callable[[int, int], Iterable[bytes]]


def load_classifier(path: Path) -> Classifier:
    """Load the model at `path`. Later changes to the file do not affect it."""
    return _open_model_file(path).read_classifier()


def load_corpus_reference(path: Path) -> CorpusReference | None:
    """Return the corpus that the model at `path` refers to, without parsing its term tables."""
    return _open_model_file(path).header.parse_corpus_reference()


def deserialize_classifier(data: bytes, name: str = "The model", directory: Path = Path()) -> Classifier:
    """Parse the file contents `data`. Errors call it `name`, and its corpus is relative to `directory`."""
    return _ModelFile(data, name, directory).read_classifier()


class _ModelFile:
    def __init__(self, data: bytes, name: str, directory: Path) -> None:
        self._has_valid_checksum = has_valid_checksum(data)
        if not self._has_valid_checksum:
            data = _normalize_whitespace(data)
            self._has_valid_checksum = has_valid_checksum(data)
        self._data = data
        self._directory = directory
        self._version = _parse_format_version(data, name)
        self.header = ModelFileHeader(data, FIRST_TABLE_SECTIONS[self._version], name, directory)
        self.byte_count = len(data)
        self.header_byte_count = self.header.table_offset
        self._embedding_parameters: EmbeddingParameters | None = None

    def read_classifier(self) -> Classifier:
        return open_classifier(self) if self._supports_partial_read() else self.read_all_rows()

    def read_all_rows(self) -> Classifier:
        if self._version == 1:
            return read_legacy_model(self.header, self._data)
        class_rows = self.header.parse_class_rows(CLASSES_HEADER)
        classifier = self._read_tables(partial(iter_line_chunks, self._data))
        if not self._has_valid_checksum:
            self.header.validate_token_counts(class_rows, classifier.counts)
            self._raise_checksum_error(classifier)
        return classifier

    def read_term_rows(self, terms: Collection[str]) -> Classifier:
        """Return a classifier with the totals of the whole file, and the rows of the distinct `terms`."""

        def find_rows(start: int, stop: int) -> list[bytes]:
            rows = b"".join(find_term_row(self._data, start, stop, term) for term in terms)
            return [rows] if rows else []

        return self._read_tables(find_rows, is_partial=True)

    def _supports_partial_read(self) -> bool:
        if self._version == 1 or not self._has_valid_checksum:
            return False
        settings = self.header.get_settings()
        # With α = 0, a term that the text lacks can rule a class out, and the explanation must name it.
        if not settings.alpha:
            return False
        # One-vs-rest Naive Bayes sums the counts of every term.
        if settings.multi_label and not settings.has_learned_weights:
            return False
        # The rows of a compact model may have placeholders where the text has words.
        return not (self.header.has_source_table or get_redacted_bases(settings.ignore))

    def _read_tables(self, select_rows: _RowSelector, *, is_partial: bool = False) -> Classifier:
        header = self.header
        settings = header.get_settings()
        learned_section = EXPECTED_COUNTS_SECTION if settings.is_semi_supervised else WEIGHTS_SECTION
        next_section = learned_section if settings.has_learned_weights else CHECKSUM_SECTION
        start, stop = self._find_row_range(header.table_offset, next_section)
        counts = read_counts(header, header.parse_class_rows(CLASSES_HEADER), select_rows(start, stop))
        if not settings.has_learned_weights:
            return header.build_classifier(counts, is_partial=is_partial)
        start, stop = self._find_row_range(stop + len(learned_section) + 2, CHECKSUM_SECTION)
        # Counting lines takes time, and only a damaged file needs line numbers.
        first_line_number = 0 if self._has_valid_checksum else self._get_line_number(start)
        parameters = read_learned_parameters(header, counts, first_line_number, select_rows(start, stop))
        if settings.embeddings:
            parameters = self._add_embedding_parameters(parameters)
        return header.build_classifier(counts, parameters, is_partial=is_partial)

    def _add_embedding_parameters(self, term_parameters: LearnedParameters) -> EmbeddingParameters:
        """Extend `term_parameters`. Only the first call needs the files of the embedding model."""
        if self._embedding_parameters is None:
            self._embedding_parameters = read_embedding_parameters(self.header, term_parameters)
        cached = self._embedding_parameters
        return EmbeddingParameters.from_term_parameters(
            term_parameters,
            cached.embedding_model,
            cached.vector_weights,
            cached.class_proportions,
            cached.unlabeled_document_count,
        )

    def _find_row_range(self, table_offset: int, next_section: str) -> tuple[int, int]:
        """Return the start and stop offsets of the rows after the column names at `table_offset`."""
        start = self._data.index(b"\n", table_offset) + 1
        stop = self._data.rfind(f"\n\n{next_section}\n".encode(), start - 1) + 1
        if not stop:
            self.header.raise_format_error(self._data.count(b"\n"), f"{next_section} is missing")
        return start, stop

    def _get_line_number(self, offset: int) -> int:
        return self._data.count(b"\n", 0, offset) + 1

    def _raise_checksum_error(self, classifier: Classifier) -> NoReturn:
        """Report the first line that differs from a fresh serialization, or else the checksum's own line."""
        offset = 0
        for expected in serialize_sections(classifier, self._directory):
            actual = self._data[offset : offset + len(expected)].ljust(len(expected), b"\0")
            if actual != expected:
                is_different = np.frombuffer(actual, np.uint8) != np.frombuffer(expected, np.uint8)
                line_number = self._get_line_number(offset + int(is_different.argmax()))
                cause = "it does not follow from the counts and settings, or is out of place"
                self.header.raise_format_error(line_number, cause)
            offset += len(expected)
        cause = "the checksum differs, so the file was changed after it was saved"
        self.header.raise_format_error(self._get_line_number(offset) + 2, cause)


def _open_model_file(path: Path) -> _ModelFile:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"There is no model at {path}. Make one with `nbtui train`.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {format_os_error(error)}.") from error
    return _ModelFile(data, str(path), path.resolve().parent)


def _normalize_whitespace(data: bytes) -> bytes:
    """Undo what editors and version control may add: a BOM, other line endings and trailing whitespace."""
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b" \n" in data:
        data = re.sub(rb" +\n", b"\n", data)
    return data.rstrip(b" \n") + b"\n"


def _parse_format_version(data: bytes, name: str) -> int:
    match = re.match(re.escape(MODEL_FILE_SIGNATURE.encode()) + rb"(\d{1,6})\s", data)
    if not match:
        cause = "its first line is wrong" if data.strip() else "it is empty"
        raise InputError(f"{name} is not an nbtui model: {cause}.")
    version = int(match[1])
    if version not in FIRST_TABLE_SECTIONS:
        raise InputError(
            f"{name} has format {version}, and this nbtui reads up to format {MODEL_FORMAT_VERSION}."
        )
    return version
