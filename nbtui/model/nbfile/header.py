"""The syntax of the .NB file, and the parser for its header: the sections before the term tables.

Formats 1 and 2 share the header. docs/nb-format.md describes every section.
"""

import codecs
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from nbtui.core.errors import InputError
from nbtui.core.labels import get_label_key
from nbtui.model.classifier import Classifier, CorpusReference
from nbtui.model.counts import ClassTermCounts, SourceTable
from nbtui.model.learned import COUNT_SOURCES, LearnedParameters, SemiSupervisedTotals
from nbtui.model.multi_label import LabelSigmoid, PlattScaling
from nbtui.model.settings import Settings, add_missing_token_rules
from nbtui.model.sketch import DocumentSketch
from nbtui.model.statistics import CountHistogram, CountStatistics
from nbtui.model.temperature_scaling import TemperatureScaling
from nbtui.text.vocabulary import get_fixed_vocabulary

MODEL_FILE_SIGNATURE = "nbtui Naive Bayes model, format "
MODEL_FORMAT_VERSION = 2
MODEL_FILE_SUFFIX = ".NB"
CLASSES_HEADER = "number\tclass\tdocuments\ttokens\tprior"
COUNTS_SECTION = "[counts]"
COUNTS_HEADER = "term\tclass:occurrences, or class:occurrences/documents where the two differ"
WEIGHTS_SECTION = "[weights]"
WEIGHTS_HEADER = "term\tscale\tclass:weight, all in hundredths"
EMBEDDINGS_SECTION = "[embeddings]"
EXPECTED_COUNTS_SECTION = "[amounts]"
EXPECTED_COUNTS_HEADER = "term\tscale in hundredths\tclass:labels/keywords/unlabelled in thousandths"
SKETCH_KEY = "document_hashes"  # in [totals], where readers of format 2 skip unknown keys
DOCUMENT_COUNT_KEY = "documents"  # in [totals] of a multi-label model, whose class 0 has every document
CHECKSUM_SECTION = "[checksum]"
END_MARKER = "[end]"
FIRST_TABLE_SECTIONS = {1: "[words]", MODEL_FORMAT_VERSION: COUNTS_SECTION}  # by format version
SERIALIZED_RELATIVE_TOLERANCE = 1e-5  # the precision of `serialize_decimal`

_MAX_DOCUMENT_COUNT = 10**14
_HEADER_SECTIONS = (
    "[settings]",
    "[corpus]",
    "[columns]",
    "[table]",
    "[calibration]",
    "[classes]",
    "[totals]",
    "[fitted]",
    EMBEDDINGS_SECTION,
    "[taught]",
    "[likelihoods]",
)

type _NumberedLines = list[tuple[int, str]]


@dataclass(frozen=True)
class HeaderClassRow:
    """A row of the [classes] section."""

    line_number: int
    label: str
    document_count: int
    token_count: int
    prior: float


class ModelFileHeader:
    """The header of a model file. Each section is parsed on demand, and raises `InputError` if invalid."""

    def __init__(self, data: bytes, table_section: str, file_name: str, directory: Path) -> None:
        """Split the header into sections.

        Args:
            data: The whole file.
            table_section: The title of the section that follows the header.
            file_name: The name of the file in error messages.
            directory: The directory that the corpus path is relative to.
        """
        self._file_name = file_name
        self._directory = directory
        header_end = data.find(f"\n{table_section}\n".encode())
        if header_end < 0 or not data[-100:].rstrip().endswith(f"\n{END_MARKER}".encode()):
            cause = f"it does not close with {table_section} and {END_MARKER}; it may be truncated"
            self.raise_format_error(data.rstrip().count(b"\n") + 1, cause)
        lines = data[:header_end].split(b"\n")
        # The byte offset and line number of the first table's row of column names.
        self.table_offset = header_end + len(table_section) + 2
        self.table_line_number = len(lines) + 2
        self._sections = self._split_sections(lines)

    def raise_format_error(self, line_number: int, cause: str) -> NoReturn:
        """Raise the `InputError` for a damaged file."""
        raise InputError(
            f"{self._file_name} is damaged at line {line_number}: {cause.rstrip('.')}."
        ) from None

    @contextmanager
    def translate_parse_errors(self, line_number: int, cause: str = "it cannot be read") -> Iterator[None]:
        """Turn a parsing exception into a format error with `cause`. An `InputError` keeps its own text."""
        try:
            yield
        except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
            self.raise_format_error(line_number, str(error) if isinstance(error, InputError) else cause)

    @property
    def has_source_table(self) -> bool:
        return "[table]" in self._sections

    def get_settings(self) -> Settings:
        """Return the model's settings. One that is newer than the file gets the value of that time."""
        return self._settings

    def build_classifier(
        self,
        counts: ClassTermCounts,
        learned_parameters: LearnedParameters | None = None,
        *,
        is_partial: bool = False,
    ) -> Classifier:
        """Combine the header with the term tables. If `is_partial`, `counts` has only some of the terms."""
        column_options = self.parse_section("[columns]")[1] if "[columns]" in self._sections else {}
        if self.has_source_table:
            counts = replace(counts, source_table=self._parse_source_table(len(counts.classes)))
        statistics = CountStatistics(counts, self.get_settings())
        if is_partial:
            self._restore_totals(statistics)
        classifier = Classifier.from_statistics(
            statistics, self._parse_calibration(counts.classes), learned_parameters=learned_parameters
        )
        return classifier.with_provenance(
            corpus_reference=self.parse_corpus_reference(),
            column_options=column_options,
            sketch=self._parse_sketch(),
        )

    def parse_section(self, title: str) -> tuple[int, dict[str, Any]]:
        """Parse a section of `name = JSON value` lines. Return its title's line number and its values."""
        (title_line_number, _), *lines = self._get_section_lines(title)
        entries = {}
        for line_number, line in lines:
            with self.translate_parse_errors(line_number, "expected name = value"):
                key, value = line.split("=", 1)
                entries[key.strip()] = json.loads(value)
        return title_line_number, entries

    def parse_corpus_reference(self) -> CorpusReference | None:
        if "[corpus]" not in self._sections:
            return None
        with self._read_entries("[corpus]", "a path or an example, options and a fingerprint") as entries:
            read_options = dict(entries["options"])
            fingerprint = str(entries["fingerprint"])
            # Accept only a local path or a bundled name: opening a model must not fetch anything.
            if re.fullmatch(r"example:[\w-]+", entries.get("example", "")):
                return CorpusReference(entries["example"], read_options, fingerprint)
            path = Path(os.path.normpath(self._directory / entries["path"]))
            return CorpusReference(path, read_options, fingerprint)

    def find_embedding_directory(self) -> str | None:
        """Return the embedding model's directory, if it is where it was relative to the model file."""
        if EMBEDDINGS_SECTION not in self._sections:
            return None
        with self._read_entries(EMBEDDINGS_SECTION, "a path") as entries:
            if "path" not in entries:
                return None
            path = os.path.abspath(self._directory / entries["path"])  # noqa: PTH100
            return path if Path(path).is_dir() else None

    def parse_intercepts(self, title: str, class_count: int) -> dict[int, float]:
        """Return the intercepts in the section `title`, by class code."""
        with self._read_entries(title, "a bias for each class") as entries:
            intercepts = dict(zip(range(class_count), map(float, entries["bias"]), strict=True))
            if not all(map(math.isfinite, intercepts.values())):
                raise ValueError
            return intercepts

    def parse_semi_supervised_totals(self, class_count: int) -> SemiSupervisedTotals:
        expected = "amounts and shares for each class, then terms, smoothing and unlabelled"
        with self._read_entries("[taught]", expected) as entries:
            totals = SemiSupervisedTotals(
                expected_counts={code: list(map(int, sums)) for code, sums in enumerate(entries["amounts"])},
                class_proportions=dict(enumerate(map(float, entries["shares"]))),
                term_count=int(entries["terms"]),
                smoothing=float(entries["smoothing"]),
                unlabeled_document_count=int(entries["unlabelled"]),
            )
            if not _is_valid_totals(totals, class_count):
                raise ValueError
            return totals

    def parse_class_rows(self, column_names: str) -> list[HeaderClassRow]:
        """Parse [classes], whose first row must be `column_names`. Every format has its last four columns."""
        (title_line_number, _), *lines = self._get_section_lines("[classes]")
        if not lines or lines[0][1] != column_names:
            self.raise_format_error(title_line_number + 1, "expected the header of the classes")
        label_column = column_names.count("\t") - 3
        declared_class_keys = set(map(get_label_key, self.get_settings().declared_classes))
        rows: dict[str, HeaderClassRow] = {}
        for line_number, line in lines[1:]:
            with self.translate_parse_errors(line_number, "expected a quoted label, two counts and a prior"):
                label, document_count, token_count, prior = line.split("\t")[label_column:]
                row = HeaderClassRow(
                    line_number, json.loads(label), int(document_count), int(token_count), float(prior)
                )
                str.encode(row.label)  # raises unless the label is a valid string
            min_document_count = 0 if get_label_key(row.label) in declared_class_keys else 1
            if row.label in rows or not min_document_count <= row.document_count < _MAX_DOCUMENT_COUNT:
                cause = "a class must have documents or be in the settings, and be listed once"
                self.raise_format_error(line_number, cause)
            rows[row.label] = row
        class_document_count = sum(row.document_count for row in rows.values())
        total_document_count = max(self.parse_document_count() or class_document_count, 1)
        for row in rows.values():
            expected_prior = row.document_count / total_document_count
            if not math.isclose(row.prior, expected_prior, rel_tol=SERIALIZED_RELATIVE_TOLERANCE):
                cause = "the prior does not follow from the numbers of documents"
                self.raise_format_error(row.line_number, cause)
        return list(rows.values())

    def parse_document_count(self) -> int | None:
        """Return the number of documents if the model has counts of class 0, and otherwise None."""
        if not self.get_settings().multi_label:
            return None
        with self._read_entries("[totals]", f"{DOCUMENT_COUNT_KEY} to be a count") as entries:
            document_count = int(entries[DOCUMENT_COUNT_KEY])
            if not 0 <= document_count < _MAX_DOCUMENT_COUNT:
                raise ValueError
            return document_count

    def validate_token_counts(self, class_rows: Sequence[HeaderClassRow], counts: ClassTermCounts) -> None:
        """Raise a format error unless each class's stated token count is the sum of its term counts."""
        token_counts = counts.sum_by_class(use_occurrences=True).tolist()
        for row, token_count in zip(class_rows, token_counts, strict=True):
            if token_count != row.token_count:
                cause = f"the class has {row.token_count:,} tokens, but its words add up to {token_count:,}"
                self.raise_format_error(row.line_number, cause)

    def _split_sections(self, lines: list[bytes]) -> dict[str, _NumberedLines]:
        """Return the non-blank lines of each section by its title, which is the first of them."""
        sections: dict[str, _NumberedLines] = {}
        current_section: _NumberedLines | None = None
        for line_number, raw_line in enumerate(lines[1:], 2):
            with self.translate_parse_errors(line_number):
                line = raw_line.decode().rstrip()
            if not line:
                continue
            if line in _HEADER_SECTIONS and line not in sections:
                current_section = sections[line] = []
            if current_section is None:
                self.raise_format_error(line_number, "expected [settings]")
            current_section.append((line_number, line))
        return sections

    def _get_section_lines(self, title: str) -> _NumberedLines:
        if title not in self._sections:
            self.raise_format_error(self.table_line_number - 1, f"{title} is missing")
        return self._sections[title]

    @contextmanager
    def _read_entries(self, title: str, expected: str) -> Iterator[dict[str, Any]]:
        """Yield a section's values. A parsing exception in the block becomes an error at its title."""
        line_number, entries = self.parse_section(title)
        with self.translate_parse_errors(line_number, f"expected {expected}"):
            yield entries

    @cached_property
    def _settings(self) -> Settings:
        line_number, entries = self.parse_section("[settings]")
        if directory := self.find_embedding_directory():
            entries["embeddings"] = directory
        with self.translate_parse_errors(line_number):
            return Settings.from_dict(add_missing_token_rules(entries))

    def _restore_totals(self, statistics: CountStatistics) -> None:
        """Set the cached totals of `statistics` to those of the whole file, whose rows were not all read."""
        with self._read_entries("[totals]", "the vocabulary's size and each class's tokens") as entries:
            statistics.vocabulary_size = int(entries["vocabulary"])
            token_counts = np.array(entries["tokens"], np.int64)
            statistics.class_token_counts = token_counts.reshape(len(statistics.classes))
            if statistics.variant.has_absence_factors:
                statistics.count_histogram = CountHistogram.from_lists(entries["terms_by_count"])

    def _parse_sketch(self) -> DocumentSketch | None:
        if "[totals]" not in self._sections:
            return None
        with self._read_entries("[totals]", f"{SKETCH_KEY} to be ascending hashes in base64") as entries:
            return DocumentSketch.from_base64(entries[SKETCH_KEY]) if SKETCH_KEY in entries else None

    def _parse_source_table(self, class_count: int) -> SourceTable:
        with self._read_entries("[table]", "words, and perhaps each class's likelihoods of them") as entries:
            words = tuple(map(str.strip, entries["words"]))
            normalized_words = get_fixed_vocabulary(words, self.get_settings()).words
            if not words or len(set(normalized_words)) < len(words):
                raise ValueError
            likelihoods = None
            if "likelihoods" in entries:
                likelihoods = np.array(entries["likelihoods"], float).reshape(class_count, len(words))
                if not ((likelihoods >= 0) & (likelihoods <= 1)).all():
                    raise ValueError
            table = SourceTable(words, likelihoods)
            table.validate_settings(self.get_settings())
            return table

    def _parse_calibration(self, classes: tuple[str, ...]) -> TemperatureScaling | None:
        if "[calibration]" not in self._sections:
            return None
        with self._read_entries("[calibration]", "a positive scale and a small exponent") as entries:
            base_temperature = float(entries["scale"])
            length_exponent = float(entries["exponent"])
            if not (1e-30 < base_temperature < 1e30 and abs(length_exponent) < 20):
                raise ValueError
        with self._read_entries(
            "[calibration]", "a small slope, a coverage up to 1 and a boolean"
        ) as entries:
            coverage_slope = float(entries.get("coverage_slope", 0))
            min_coverage = float(entries.get("min_coverage", 0))
            is_one_vs_rest = entries.get("one_vs_rest", False)
            if not (0 <= coverage_slope < 20 and 0 <= min_coverage <= 1 and isinstance(is_one_vs_rest, bool)):
                raise ValueError
        if not self.get_settings().multi_label:
            return TemperatureScaling(
                base_temperature, length_exponent, coverage_slope, min_coverage, is_one_vs_rest
            )
        with self._read_entries(
            "[calibration]", "a slope, an offset and a threshold for each label"
        ) as entries:
            rows = [entries["shared"], *entries["labels"]]
            shared_sigmoid, *sigmoids = (LabelSigmoid._make(map(float, row)) for row in rows)
            positive_slope = float(entries["positive_slope"])
            if not (np.isfinite([shared_sigmoid, *sigmoids]).all() and 0 < positive_slope <= 1):
                raise ValueError
            return PlattScaling(
                base_temperature,
                length_exponent,
                min_coverage=min_coverage,
                positive_slope=positive_slope,
                shared_sigmoid=shared_sigmoid,
                label_sigmoids=tuple(zip(classes, sigmoids, strict=True)),
            )


def load_model_header(path: Path) -> ModelFileHeader:
    """Read only the header of the model at `path`. Damage to its term tables goes unnoticed."""
    table_titles = {title.encode() for title in FIRST_TABLE_SECTIONS.values()}
    with path.open("rb") as file:
        lines = takewhile(lambda line: line.strip() not in table_titles, file)
        data = b"".join(lines) + f"\n{COUNTS_SECTION}\n{END_MARKER}\n".encode()
    return ModelFileHeader(data, COUNTS_SECTION, path.name, path.resolve().parent)


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a readable file that starts with the model signature."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(64).removeprefix(codecs.BOM_UTF8).startswith(MODEL_FILE_SIGNATURE.encode())
    except OSError:
        return False


def is_model_source(source: str) -> bool:
    """Return whether `source` names a model and not a corpus, even if the file is missing or damaged."""
    return source.upper().endswith(MODEL_FILE_SUFFIX) or is_model_file(Path(source))


def serialize_json_value(value: object) -> str:
    """Return `value` as one line of JSON, with non-ASCII characters escaped only if any is unprintable."""
    unescaped = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return unescaped if unescaped.isprintable() else json.dumps(value, sort_keys=True)


def serialize_decimal(value: float) -> str:
    return f"{value:.6g}"


def serialize_trailer(crc32: int) -> bytes:
    """Return the last lines of a file whose preceding bytes have the checksum `crc32`."""
    return f'\n{CHECKSUM_SECTION}\ncrc32 = "{crc32:08x}"\n\n{END_MARKER}\n'.encode()


def has_valid_checksum(data: bytes) -> bool:
    """Return whether the file `data` ends with the trailer for its other bytes."""
    body = memoryview(data)[: -len(serialize_trailer(0))]
    return data.endswith(serialize_trailer(zlib.crc32(body)))


def _is_valid_totals(totals: SemiSupervisedTotals, class_count: int) -> bool:
    class_sums = totals.expected_counts.values()
    counts = [totals.term_count, totals.unlabeled_document_count]
    counts += [count for sums in class_sums for count in sums]
    return (
        len(class_sums) == len(totals.class_proportions) == class_count
        and all(len(sums) == len(COUNT_SOURCES) for sums in class_sums)
        and all(0 <= count < 2**63 for count in counts)
        and all(0 <= proportion <= 1 for proportion in totals.class_proportions.values())
        and 1e-30 < totals.smoothing < 1e30
    )
