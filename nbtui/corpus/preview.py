"""Preview a file or pasted text, so that the user can choose how to read it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import polars as pl

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, UserMessage
from nbtui.core.label_sets import is_multi_label, list_labels
from nbtui.core.labels import UNLABELED
from nbtui.corpus.documents import Documents
from nbtui.corpus.editable import read_pasted_text
from nbtui.corpus.formats.exercises.pages import (
    MAX_PAGE_CHARACTERS,
    HeadingsParseCandidate,
    PageParseCandidate,
    find_page_candidates,
)
from nbtui.corpus.reader import DEFAULT_READ_OPTIONS, DocumentBatch, DocumentStream, open_table
from nbtui.corpus.schema.label_sets import create_label_encoder
from nbtui.corpus.schema.new_label import create_column_selector
from nbtui.corpus.schema.validation import TEST_DOCUMENT_LABEL
from nbtui.corpus.table import (
    NO_SEPARATOR,
    AmbiguousInputError,
    AmbiguousMemberError,
    ReadOptions,
    TermClassTable,
)

_MAX_PREVIEW_ROWS = 20
_MAX_CELL_CHARACTERS = 500
_MAX_VALIDATED_BATCHES = 16

_MIN_PASTE_ROWS = 3
_MAX_CLASSES_PER_ROW = 0.7
_MIN_LABELED_LINE_FRACTION = 0.9
_MAX_PROSE_CHARACTERS = 500  # Enough for the question that accompanies an exercise.
_REVIEW_HEADINGS = {"pros", "cons", "the good", "the bad", "likes", "dislikes"}


@dataclass
class CorpusPreview:
    """The first rows of a source, and the options that they were read with."""

    read_options: ReadOptions
    column_names: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    label_sets: list[str] = field(default_factory=list)  # Of each row, if the table is multi-label.
    members: list[str] = field(default_factory=list)  # The values that the `member` option could take.
    error_message: UserMessage | None = None  # Why reading with the requested options would fail.
    source_description: str = ""


class PasteParseCandidate(NamedTuple):
    """One way to parse pasted text."""

    description: str
    documents: Documents
    notes: list[str]
    test_text: str | None


def preview_corpus(
    source: str,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    progress: ProgressCallback = ignore_progress,
    require_labels: bool = True,
) -> CorpusPreview:
    """Preview `source`, and validate up to its first 64 MiB. The arguments are as in `read_corpus`.

    An error that a read option could fix is returned in `error_message`, with rows if any can be read.

    Raises:
        InputError: The source cannot be opened with any options.
    """
    preview = CorpusPreview(options)
    try:
        _populate_preview(preview, source, options, progress, require_labels, validate=True)
    except AmbiguousInputError as error:
        preview.error_message = error.message
        if isinstance(error, AmbiguousMemberError):
            preview.members = error.members
            options = replace(options, member=error.members[0])
        # Retry with increasingly permissive options, until there are rows to show.
        without_columns = replace(options, text=(), label=None)
        as_latin1 = replace(without_columns, encoding="latin-1")
        fallbacks = (options, without_columns, as_latin1, replace(as_latin1, separator=NO_SEPARATOR))
        for fallback, needs_labels in product(fallbacks, (require_labels, False)):
            if preview.column_names:
                break
            with suppress(InputError):
                _populate_preview(preview, source, fallback, progress, needs_labels, validate=False)
        preview.read_options = replace(preview.read_options, encoding=options.encoding)
    return preview


def find_paste_candidates(text: str) -> list[PasteParseCandidate] | TermClassTable:
    """Return the distinct parses of `text`, most likely first, or its table of terms by classes.

    The user confirms one of them, so they include parses that are too uncertain to apply to a file.

    Raises:
        InputError: `text` has no likely parse.
    """
    pages = find_page_candidates(text)
    likely = [_convert_page(page) for page in pages if page.is_likely]
    is_assignment = bool(likely) and pages[0].is_assignment
    unlikely = [_convert_page(page) for page in pages if not (page.is_likely or is_assignment)]
    try:
        corpus = read_pasted_text(text)
    except InputError:
        if not likely:
            raise
        return _deduplicate_candidates([*likely, _parse_lines(text), *unlikely])
    if isinstance(corpus, TermClassTable):
        return _deduplicate_candidates([*likely, _parse_lines(text)]) if is_assignment else corpus
    as_file = PasteParseCandidate(corpus.source_description, corpus.documents, corpus.notes, corpus.test_text)
    if not pages:
        return [as_file]
    is_page_preferred = is_assignment or (likely and _has_better_classes(likely[0], as_file))
    ranked = [*likely, as_file] if is_page_preferred else [as_file, *likely]
    return _deduplicate_candidates([*ranked, _parse_lines(text), *unlikely])


def is_labeled_paste(text: str) -> bool:
    """Return whether the start of `text` is a labelled corpus or a term table, and not one document."""
    if len(text) > MAX_PAGE_CHARACTERS:
        text = text[:MAX_PAGE_CHARACTERS].rpartition("\n")[0]
    if len(text.strip().splitlines()) < _MIN_PASTE_ROWS:
        return False
    page = next((page for page in find_page_candidates(text) if page.is_likely), None)
    if page and page.is_assignment:
        return True
    if page and _is_list_in_prose(page):
        return False
    with suppress(InputError):
        candidates = find_paste_candidates(text)
        return isinstance(candidates, TermClassTable) or _is_labeled_corpus(candidates[0].documents, text)
    return False


def _populate_preview(
    preview: CorpusPreview,
    source: str,
    options: ReadOptions,
    progress: ProgressCallback,
    require_labels: bool,
    *,
    validate: bool,
) -> None:
    """Fill in `preview` step by step, so that it keeps what was read before any error."""
    with open_table(source, options, progress, require_labels) as opened:
        table = opened.table
        preview.members = preview.members or opened.list_members()
        selector = create_column_selector(table, opened.read_options, require_labels)
        preview.column_names = table.column_names
        preview.rows = _truncate_rows(table.sample_rows[:_MAX_PREVIEW_ROWS])
        # The inferred quote is omitted: it depends on the separator, which the user may be about to change.
        preview.read_options = replace(opened.resolve_options(selector.selection), quote=options.quote)
        preview.source_description = opened.describe_source(selector.selection)
        if not validate:
            return
        if selector.ambiguity_error:
            raise selector.ambiguity_error
        stream = DocumentStream(source, options, progress, require_labels)
        try:
            for batch in islice(stream.iter_batches(opened, selector), _MAX_VALIDATED_BATCHES):
                preview.source_description = stream.source_description
                if not preview.label_sets and is_multi_label(stream.classes):
                    _add_label_sets(preview, batch)
        except InputError as error:
            preview.error_message = error.message


def _add_label_sets(preview: CorpusPreview, batch: DocumentBatch) -> None:
    """Show the first documents of `batch`, each with its label set."""
    cells = batch.rows.filter_rows(batch.is_document).cells.head(_MAX_PREVIEW_ROWS)
    preview.rows = _truncate_rows(cells.fill_null("").rows())
    preview.label_sets = batch.documents.get_label_names(np.arange(cells.height))


def _truncate_rows(rows: Iterable[Sequence[str]]) -> list[list[str]]:
    return [[cell[:_MAX_CELL_CHARACTERS] for cell in row] for row in rows]


def _is_list_in_prose(page: PageParseCandidate) -> bool:
    """Return whether the rows of `page` are only a list in a document, such as a review's pros and cons."""
    if page.evidence_count:
        return False
    if isinstance(page, HeadingsParseCandidate):
        return bool(page.skipped_lines) or page.label_profile.value_counts.keys() <= _REVIEW_HEADINGS
    skipped_length = sum(len(line.raw_text) for line in page.skipped_lines)
    row_length = sum(len(row.line.raw_text) for row in page.rows)
    return skipped_length > row_length


def _is_labeled_corpus(documents: Documents, text: str) -> bool:
    """Return whether the labels of `documents` repeat, and little of `text` is outside the labelled rows."""
    is_labeled = documents.labels != UNLABELED
    labeled_count = int(is_labeled.sum())
    has_repeated_labels = 2 <= len(list_labels(documents.classes)) <= _MAX_CLASSES_PER_ROW * labeled_count
    if labeled_count < _MIN_PASTE_ROWS or not has_repeated_labels:
        return False
    line_count = sum(1 for line in text.splitlines() if line.strip())
    if labeled_count >= _MIN_LABELED_LINE_FRACTION * line_count:
        return True
    labeled_length = documents.texts.filter(is_labeled).str.len_chars().sum()
    return len(text) - labeled_length <= _MAX_PROSE_CHARACTERS


def _has_better_classes(as_page: PasteParseCandidate, as_file: PasteParseCandidate) -> bool:
    """Return whether `as_file` has under two classes, or has extra ones, as prose parsed as rows gives."""
    file_class_count = len(list_labels(as_file.documents.classes))
    return file_class_count < 2 or len(as_page.documents.classes) < file_class_count


def _convert_page(page: PageParseCandidate) -> PasteParseCandidate:
    labels = ["" if row.label == TEST_DOCUMENT_LABEL else row.label for row in page.rows]
    documents = _build_documents([row.text for row in page.rows], labels)
    return PasteParseCandidate(page.description, documents, page.get_notes(), page.test_text)


def _parse_lines(text: str) -> PasteParseCandidate:
    texts = [line for line in text.split("\n") if line.strip()]
    return PasteParseCandidate("One text a line", _build_documents(texts, [""] * len(texts)), [], None)


def _build_documents(texts: list[str], labels: list[str]) -> Documents:
    cells = pl.Series(labels, dtype=pl.String)
    encoder = create_label_encoder(DEFAULT_READ_OPTIONS, cells)
    label_codes = encoder.encode_labels(cells)
    return Documents(pl.Series("text", texts, pl.String), label_codes, encoder.encoded_classes)


def _deduplicate_candidates(candidates: list[PasteParseCandidate]) -> list[PasteParseCandidate]:
    """Keep the first of each group of `candidates` that has the same texts and classes."""
    candidates_by_content: dict[object, PasteParseCandidate] = {}
    for candidate in candidates:
        documents = candidate.documents
        content = (tuple(documents.texts.str.strip_chars()), documents.classes)
        candidates_by_content.setdefault(content, candidate)
    return list(candidates_by_content.values())
