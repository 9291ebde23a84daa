"""Read format 1, which has two counts and a likelihood for every term and class, and no checksum."""

import re

import numpy as np
from numpy.typing import ArrayLike

from nbtui.core.arrays import FloatArray, IntArray
from nbtui.model.classifier import Classifier
from nbtui.model.counts import EMPTY_COUNT_TABLE, ClassTermCounts, CountTable
from nbtui.model.nbfile.header import (
    END_MARKER,
    SERIALIZED_RELATIVE_TOLERANCE,
    HeaderClassRow,
    ModelFileHeader,
    serialize_json_value,
)
from nbtui.model.nbfile.tables import iter_line_chunks
from nbtui.model.statistics import CountStatistics
from nbtui.text.normalization import MAX_NGRAM_LENGTH
from nbtui.text.vocabulary import Vocabulary

_CLASSES_HEADER = "class\tdocuments\ttokens\tprior"


def read_legacy_model(header: ModelFileHeader, data: bytes) -> Classifier:
    """Rebuild the model from the counts in the file `data`. Raises `InputError` if other values disagree."""
    class_rows = header.parse_class_rows(_CLASSES_HEADER)
    labels = [serialize_json_value(row.label) for row in class_rows]
    class_columns = [f"count({label})\tdocuments({label})\tP(word|{label})" for label in labels]
    column_names = ("\t".join(["word", *class_columns]) + "\n").encode()
    if not data.startswith(column_names, header.table_offset):
        cause = "the header of the words does not match the classes"
        header.raise_format_error(header.table_line_number, cause)
    table_end = len(data) - len(END_MARKER) - 1
    while data[table_end - 2 : table_end] == b"\n\n":
        table_end -= 1
    reader = _WordTableReader(header, class_rows)
    for chunk in iter_line_chunks(data, header.table_offset + len(column_names), table_end):
        reader.read_rows(chunk)
    return reader.build_classifier()


class _WordTableReader:
    """Accumulates the rows of the [words] section."""

    def __init__(self, header: ModelFileHeader, class_rows: list[HeaderClassRow]) -> None:
        self._header = header
        self._class_rows = class_rows
        self._class_sizes = np.array([row.document_count for row in class_rows], np.int64)
        self._row_pattern = re.compile(rb"[^\t]+(?:\t\d{1,14}\t\d{1,14}\t[\d.e-]*+){%d}" % len(class_rows))
        self._vocabulary = Vocabulary()
        self._tables = [EMPTY_COUNT_TABLE]
        # For each chunk: its first line number, its term ids and the likelihoods that it states.
        self._chunks: list[tuple[int, IntArray, FloatArray]] = []
        self._line_number = header.table_line_number + 1

    def read_rows(self, chunk: bytes) -> None:
        """Parse the next `chunk` of complete lines."""
        # An editor may have stripped the tab before a final likelihood that is blank.
        tab_count = 3 * len(self._class_rows)
        lines = [
            line + b"\t" if line.count(b"\t") == tab_count - 1 else line for line in chunk.split(b"\n")[:-1]
        ]
        is_well_formed = [bool(self._row_pattern.fullmatch(line)) for line in lines]
        cause = "expected a word, then two counts and a likelihood for each class"
        self._validate_rows(is_well_formed, self._line_number, cause)
        cause = "the table of words cannot be read from here on"
        with self._header.translate_parse_errors(self._line_number, cause):
            ngrams = [line[: line.index(b"\t")].decode().split(" ") for line in lines]
            numeric_text = b"\t\n".join(line[line.index(b"\t") + 1 :] for line in lines) + b"\t"
            values = np.loadtxt(numeric_text.replace(b"\t\t", b"\tnan\t").split(b"\n"), ndmin=2)
        lengths = np.array(list(map(len, ngrams)))
        self._validate_rows(lengths <= MAX_NGRAM_LENGTH, self._line_number, "a term has too many words")
        word_ids = self._vocabulary.add_words([word for ngram in ngrams for word in ngram])
        term_ids = self._vocabulary.add_terms(word_ids, np.append(0, lengths.cumsum()))
        self._add_counts(term_ids, values[:, 0::3].astype(np.int64), values[:, 1::3].astype(np.int64))
        self._chunks.append((self._line_number, term_ids, values[:, 2::3].astype(np.float32)))
        self._line_number += len(lines)

    def build_classifier(self) -> Classifier:
        """Return the model, after checking the totals and likelihoods that the file states."""
        labels = tuple(row.label for row in self._class_rows)
        counts = ClassTermCounts(
            self._vocabulary, labels, self._class_sizes, CountTable.sum_tables(self._tables)
        )
        classifier = self._header.build_classifier(counts)
        self._validate_distinct_terms()
        self._header.validate_token_counts(self._class_rows, counts)
        self._validate_likelihoods(classifier.statistics)
        return classifier

    def _add_counts(self, term_ids: IntArray, occurrence_counts: IntArray, document_counts: IntArray) -> None:
        """Both arrays of counts have shape (len(term_ids), class_count)."""
        min_document_counts = occurrence_counts > 0
        max_document_counts = np.minimum(occurrence_counts, self._class_sizes)
        is_possible = (document_counts >= min_document_counts) & (document_counts <= max_document_counts)
        self._validate_rows(is_possible.all(axis=1), self._line_number, "its counts are impossible")
        rows, class_codes = np.nonzero(occurrence_counts)
        table = CountTable(
            term_ids.take(rows),
            class_codes.astype(np.int16),
            occurrence_counts[rows, class_codes],
            document_counts[rows, class_codes],
        )
        self._tables.append(table)

    def _validate_distinct_terms(self) -> None:
        all_term_ids = np.concatenate(
            [EMPTY_COUNT_TABLE.terms, *(term_ids for _, term_ids, _ in self._chunks)]
        )
        _, first_indices = np.unique(all_term_ids, return_index=True)
        is_first = np.zeros(len(all_term_ids), bool)
        is_first[first_indices] = True
        self._validate_rows(is_first, self._header.table_line_number + 1, "a word is listed twice")

    def _validate_likelihoods(self, statistics: CountStatistics) -> None:
        for line_number, term_ids, stated_likelihoods in self._chunks:
            is_in_vocabulary = statistics.vocabulary_mask.take(term_ids)
            is_close = np.isclose(
                stated_likelihoods.T[statistics.class_codes],
                np.where(is_in_vocabulary, statistics.compute_likelihoods(term_ids), np.nan),
                rtol=SERIALIZED_RELATIVE_TOLERANCE,
                atol=0,
                equal_nan=True,
            )
            cause = "a likelihood does not follow from the counts and settings"
            self._validate_rows(is_close.all(axis=0), line_number, cause)

    def _validate_rows(self, is_valid: ArrayLike, first_line_number: int, cause: str) -> None:
        if not np.all(is_valid):
            self._header.raise_format_error(first_line_number + int(np.argmin(is_valid)), cause)
