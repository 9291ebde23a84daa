"""Write a model file in format 2. The same model always gives the same bytes."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nbtui.core.arrays import IntArray, argsort_rows, factorize_rows, factorize_values
from nbtui.core.concurrency import map_in_threads, run_in_background
from nbtui.core.files import OutputKind, check_output_path, write_atomically
from nbtui.model.classifier import Classifier, CorpusReference
from nbtui.model.counts import CountTable
from nbtui.model.learned import LearnedParameters, SemiSupervisedParameters, SemiSupervisedTotals
from nbtui.model.multi_label import PlattScaling
from nbtui.model.nbfile.embeddings import format_embedding_entries
from nbtui.model.nbfile.header import (
    CLASSES_HEADER,
    COUNTS_HEADER,
    COUNTS_SECTION,
    DOCUMENT_COUNT_KEY,
    EXPECTED_COUNTS_HEADER,
    EXPECTED_COUNTS_SECTION,
    MODEL_FILE_SIGNATURE,
    MODEL_FORMAT_VERSION,
    SKETCH_KEY,
    WEIGHTS_HEADER,
    WEIGHTS_SECTION,
    is_model_file,
    serialize_decimal,
    serialize_json_value,
    serialize_trailer,
)
from nbtui.model.settings import Settings
from nbtui.model.statistics import CountStatistics
from nbtui.text.string_array import EMPTY_STRING_INDEX, StringArray
from nbtui.text.vocabulary import Vocabulary

MODEL_OUTPUT_KIND = OutputKind("an nbtui model", is_model_file, can_update_input=True)

_OPTIONAL_SETTINGS = ("multi_label", "embeddings", "classes", "catch_all")  # written only if they are set
_MAX_LISTED_LIKELIHOODS = 2_000  # [likelihoods] is only for people, and nobody would read a longer one
_CELLS_PER_CHUNK = 1 << 15
_SMALL_COUNT_LIMIT = 256

# Cells recur, so they are dictionary-encoded: each cell's index into a list of formatted strings.
type _EncodedCells = tuple[IntArray, list[str]]


def save_classifier(
    classifier: Classifier, path: Path, source_paths: Iterable[Path] = (), *, force: bool = False
) -> None:
    """Write `classifier` to `path` atomically.

    Args:
        classifier: The model to save.
        path: The output file.
        source_paths: Input files to protect from being overwritten, besides the model's own corpus.
        force: Whether `path` may replace an existing file that is not a model. See `check_output_path`.
    """
    input_paths = {*source_paths, *classifier.provenance.corpus_paths}
    check_output_path(path, MODEL_OUTPUT_KIND, input_paths, force=force)
    with write_atomically(path, input_paths) as file:
        file.writelines(_append_trailer(serialize_sections(classifier, path.resolve().parent)))


def serialize_classifier(classifier: Classifier) -> bytes:
    """Return the contents of the model file, as if it were saved in the working directory."""
    return b"".join(_append_trailer(serialize_sections(classifier, Path.cwd())))


def serialize_sections(classifier: Classifier, directory: Path) -> Iterator[bytes]:
    """Yield the file up to its checksum, in chunks. The corpus path is relative to `directory`."""
    statistics = classifier.statistics
    lines = [
        f"{MODEL_FILE_SIGNATURE}{MODEL_FORMAT_VERSION}",
        *_format_settings(classifier.settings),
        *_format_provenance(classifier, directory),
        *_format_source_table(statistics),
        *_format_calibration(classifier),
        *_format_classes(statistics),
        *_format_totals(classifier),
        *_format_variant_section(classifier),
        *_format_embeddings(classifier, directory),
    ]
    yield "\n".join([*lines, "", COUNTS_SECTION, COUNTS_HEADER]).encode()
    # The file numbers the classes from 1, in label order.
    class_number_by_code = statistics.get_class_indices(np.arange(len(classifier.counts.classes))) + 1
    yield from _serialize_counts(classifier, class_number_by_code)
    if parameters := classifier.learned_parameters:
        yield from _serialize_learned_table(classifier.vocabulary, parameters, class_number_by_code)
    yield b"\n"


def _append_trailer(chunks: Iterable[bytes]) -> Iterator[bytes]:
    crc32 = 0
    for chunk in chunks:
        crc32 = zlib.crc32(chunk, crc32)
        yield chunk
    yield serialize_trailer(crc32)


def _format_section(name: str, entries: dict[str, Any]) -> list[str]:
    return ["", f"[{name}]", *(f"{key} = {serialize_json_value(value)}" for key, value in entries.items())]


def _format_settings(settings: Settings) -> list[str]:
    entries = {
        name: value for name, value in settings.to_dict().items() if value or name not in _OPTIONAL_SETTINGS
    }
    return _format_section("settings", entries)


def _format_provenance(classifier: Classifier, directory: Path) -> list[str]:
    provenance = classifier.provenance
    if provenance.corpus_reference:
        return _format_corpus_reference(provenance.corpus_reference, directory)
    return _format_section("columns", provenance.column_options) if provenance.column_options else []


def _format_corpus_reference(reference: CorpusReference, directory: Path) -> list[str]:
    if isinstance(reference.source, str):
        location = {"example": reference.source}
    else:
        path = reference.source.parent.resolve() / reference.source.name
        with suppress(ValueError):  # Windows has no relative path to another drive
            path = Path(os.path.relpath(path, directory))
        location = {"path": path.as_posix()}
    entries = {**location, "options": reference.read_options, "fingerprint": reference.fingerprint}
    return _format_section("corpus", entries)


def _format_source_table(statistics: CountStatistics) -> list[str]:
    table = statistics.counts.source_table
    if table is None:
        return []
    entries: dict[str, Any] = {"words": table.words}
    if table.likelihoods is not None:
        entries["likelihoods"] = table.likelihoods[statistics.class_codes].tolist()
    return _format_section("table", entries)


def _format_calibration(classifier: Classifier) -> list[str]:
    calibration = classifier.calibration
    if calibration is None:
        return []
    entries: dict[str, Any] = {"scale": calibration.base_temperature, "exponent": calibration.length_exponent}
    if calibration.coverage_slope:
        entries["coverage_slope"] = calibration.coverage_slope
    if calibration.min_coverage:
        entries["min_coverage"] = calibration.min_coverage
    if calibration.is_one_vs_rest:
        entries["one_vs_rest"] = True
    if isinstance(calibration, PlattScaling):
        entries |= {
            "positive_slope": calibration.positive_slope,
            "shared": calibration.shared_sigmoid,
            "labels": calibration.get_sigmoids(classifier.classes),
        }
    return _format_section("calibration", entries)


def _format_classes(statistics: CountStatistics) -> list[str]:
    rows = zip(
        range(1, len(statistics.classes) + 1),
        map(serialize_json_value, statistics.classes),
        statistics.class_document_counts,
        statistics.counts.sum_by_class(use_occurrences=True).take(statistics.class_codes),
        map(serialize_decimal, statistics.empirical_priors),
        strict=True,
    )
    return ["", "[classes]", CLASSES_HEADER, *("\t".join(map(str, row)) for row in rows)]


def _format_totals(classifier: Classifier) -> list[str]:
    """Format the corpus-wide values. With these, a text can be classified from its own terms' rows."""
    statistics = classifier.statistics
    entries: dict[str, Any] = {
        "vocabulary": statistics.vocabulary_size,
        "tokens": statistics.class_token_counts.tolist(),
    }
    if classifier.settings.multi_label:
        entries[DOCUMENT_COUNT_KEY] = statistics.document_count
    if classifier.variant.has_absence_factors:
        entries["terms_by_count"] = statistics.count_histogram.to_lists(len(classifier.classes))
    if classifier.provenance.sketch:
        entries[SKETCH_KEY] = classifier.provenance.sketch.to_base64()
    return _format_section("totals", entries)


def _format_variant_section(classifier: Classifier) -> list[str]:
    if parameters := classifier.semi_supervised_parameters:
        return _format_semi_supervised_totals(classifier, parameters.totals)
    if classifier.learned_parameters:
        return _format_section("fitted", {"bias": classifier.model.intercepts.tolist()})
    if classifier.statistics.vocabulary_size * len(classifier.classes) <= _MAX_LISTED_LIKELIHOODS:
        return _format_likelihoods(classifier.statistics)
    return []


def _format_embeddings(classifier: Classifier, directory: Path) -> list[str]:
    parameters = classifier.embedding_parameters
    if parameters is None:
        return []
    class_codes = classifier.statistics.class_codes.tolist()
    return _format_section("embeddings", format_embedding_entries(parameters, class_codes, directory))


def _format_semi_supervised_totals(classifier: Classifier, totals: SemiSupervisedTotals) -> list[str]:
    class_codes = classifier.statistics.class_codes.tolist()
    entries = {
        "bias": classifier.model.intercepts.tolist(),
        "amounts": [totals.expected_counts[code] for code in class_codes],
        "shares": [totals.class_proportions[code] for code in class_codes],
        "terms": totals.term_count,
        "smoothing": totals.smoothing,
        "unlabelled": totals.unlabeled_document_count,
    }
    return _format_section("taught", entries)


def _format_likelihoods(statistics: CountStatistics) -> list[str]:
    term_ids = statistics.vocabulary.sort_alphabetically(np.flatnonzero(statistics.vocabulary_mask))
    terms = statistics.vocabulary.decode_terms(term_ids)
    likelihoods = statistics.compute_likelihoods(term_ids).T.tolist()
    column_names = ["word", *(f"P(word|{serialize_json_value(label)})" for label in statistics.classes)]
    rows = [[term, *map(serialize_decimal, values)] for term, values in zip(terms, likelihoods, strict=True)]
    return ["", "[likelihoods]", *map("\t".join, [column_names, *rows])]


def _serialize_counts(classifier: Classifier, class_number_by_code: IntArray) -> Iterator[bytes]:
    table = classifier.counts.merged_table
    if classifier.settings.multi_label:
        # The totals are written as class 0.
        totals = classifier.counts.corpus_counts.merged_table
        total_codes = np.full(len(totals), len(class_number_by_code), np.int16)
        table = CountTable.sum_tables([table, replace(totals, classes=total_codes)])
        class_number_by_code = np.pad(class_number_by_code, (0, 1))
    class_numbers = class_number_by_code.take(table.classes)
    encode_cells = partial(_encode_count_cells, table, class_numbers)
    return _serialize_rows(classifier.vocabulary, table.terms, class_numbers, encode_cells)


def _encode_count_cells(table: CountTable, class_numbers: IntArray) -> _EncodedCells:
    # Cells with the same class and the same small counts share a key. Each other cell gets a unique key.
    keys = table.occurrence_counts * _SMALL_COUNT_LIMIT
    keys += table.document_counts
    large_cells = np.flatnonzero(table.occurrence_counts >= _SMALL_COUNT_LIMIT)
    keys[large_cells] = _SMALL_COUNT_LIMIT**2 + np.arange(len(large_cells))
    keys *= class_numbers.max(initial=0) + 1
    keys += class_numbers
    _, codes = factorize_values(keys)
    representatives = _find_representatives(codes)
    columns = (class_numbers, table.occurrence_counts, table.document_counts)
    distinct_cells = zip(*(column.take(representatives).tolist() for column in columns), strict=True)
    strings = [
        f"\t{class_number}:{occurrence_count}"
        if occurrence_count == document_count
        else f"\t{class_number}:{occurrence_count}/{document_count}"
        for class_number, occurrence_count, document_count in distinct_cells
    ]
    return codes, strings


def _serialize_learned_table(
    vocabulary: Vocabulary, parameters: LearnedParameters, class_number_by_code: IntArray
) -> Iterator[bytes]:
    if isinstance(parameters, SemiSupervisedParameters):
        yield f"\n\n{EXPECTED_COUNTS_SECTION}\n{EXPECTED_COUNTS_HEADER}".encode()
        values = parameters.expected_counts
    else:
        yield f"\n\n{WEIGHTS_SECTION}\n{WEIGHTS_HEADER}".encode()
        values = parameters.coefficients[None]
    # `cells` has a column for each cell: its class number and then its values. A term's scale is treated
    # as a cell of class 0, so that it sorts first.
    scaled_term_ids = np.flatnonzero(parameters.term_scales)
    scale_count = len(scaled_term_ids)
    cells = np.zeros((1 + len(values), scale_count + len(parameters.term_ids)), np.int64)
    cells[1, :scale_count] = parameters.term_scales.take(scaled_term_ids)
    cells[0, scale_count:] = class_number_by_code.take(parameters.class_codes)
    cells[1:, scale_count:] = values
    term_ids = np.append(scaled_term_ids, parameters.term_ids)
    yield from _serialize_rows(vocabulary, term_ids, cells[0], partial(_encode_learned_cells, cells))


def _encode_learned_cells(cells: IntArray) -> _EncodedCells:
    _, codes = factorize_rows([factorize_values(field - field.min(initial=0))[1] for field in cells])
    distinct_cells = cells.take(_find_representatives(codes), axis=1).T.tolist()
    strings = [
        f"\t{class_number}:{'/'.join(map(str, values))}" if class_number else f"\t{values[0]}"
        for class_number, *values in distinct_cells
    ]
    return codes, strings


def _find_representatives(codes: IntArray) -> IntArray:
    """Return for each distinct code the index of one element of `codes` that has it."""
    indices = np.zeros(int(codes.max(initial=-1)) + 1, np.intp)
    indices[codes] = np.arange(len(codes))
    return indices


def _serialize_rows(
    vocabulary: Vocabulary,
    term_ids: IntArray,
    class_numbers: IntArray,
    encode_cells: Callable[[], _EncodedCells],
) -> Iterator[bytes]:
    """Yield a table's rows in chunks, sorted by term and then by class. Each row starts with its newline.

    `term_ids` and `class_numbers` have an element for each cell. For speed, the rows are assembled from an
    array of fragments, without a Python object for any row.
    """
    get_encoded_cells = run_in_background(encode_cells)
    order = argsort_rows([*vocabulary.get_word_ranks(term_ids), class_numbers])
    cell_codes, cell_strings = get_encoded_cells()
    word_count = len(vocabulary.string_pool)  # read once, because the app may add words during a save
    fragments = _build_fragments(vocabulary.string_pool.select_strings(np.arange(word_count)), cell_strings)

    def serialize_chunk(start: int) -> bytes:
        cell_indices = order[start : start + _CELLS_PER_CHUNK]
        chunk_term_ids = term_ids.take(cell_indices)
        previous_term_id = term_ids[order[start - 1]] if start else -1
        starts_row = np.diff(chunk_term_ids, prepend=previous_term_id) != 0
        # Every cell has a fragment for each word of its term, but they are empty unless it starts a row.
        word_fragments = np.where(
            starts_row, vocabulary.get_string_indices(chunk_term_ids), EMPTY_STRING_INDEX
        )
        word_fragments[1:] += word_count
        cell_fragments = cell_codes.take(cell_indices) + 2 * word_count
        fragment_indices = np.column_stack([*word_fragments, cell_fragments]).ravel()
        return fragments.pack_bytes(fragment_indices)[0].tobytes()

    return map_in_threads(serialize_chunk, range(0, len(order), _CELLS_PER_CHUNK))


def _build_fragments(words: StringArray, cell_strings: list[str]) -> StringArray:
    """Return each of `words` after a newline, then each of them after a space, and then `cell_strings`."""
    # In the vocabulary's string pool, a newline precedes each word.
    starts = np.maximum(words.starts - 1, 0)
    lengths = words.lengths + 1
    lengths[EMPTY_STRING_INDEX] = 0
    first_words = StringArray(words.data, starts, lengths)
    later_words = StringArray(np.where(words.data == ord("\n"), ord(" "), words.data), starts, lengths)
    return first_words.concatenate_with(later_words).concatenate_with(StringArray.from_strings(cell_strings))
