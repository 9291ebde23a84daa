"""Read the corpora of one training run into a `Trainer`, deciding which of them have labels."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from nbtui.core import limits
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.files import expand_user_path
from nbtui.core.formatting import quote_value
from nbtui.core.labels import get_label_key, merge_class_lists
from nbtui.corpus.documents import Documents
from nbtui.corpus.multifile.related_files import check_sources_independent, open_with_companion_files
from nbtui.corpus.reader import DocumentStream, SourceHandle, open_source, stream_documents
from nbtui.corpus.schema.columns import ColumnSelector
from nbtui.corpus.sources.archives import create_directory_container
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.sources.resolver import EXAMPLE_PREFIX, get_examples_directory
from nbtui.corpus.table import AmbiguousFileLabelsError, AmbiguousInputError, MissingLabelsError, ReadOptions
from nbtui.model.settings import Settings, append_declared_classes
from nbtui.services.column_matching import (
    ColumnMatcher,
    ColumnMatchingStream,
    find_class_columns,
    is_label_column_missing,
)
from nbtui.services.corpus_loading import get_local_paths
from nbtui.training.trainer import SEMI_SUPERVISED_HINT, Trainer

_UNLABELED_SOURCE_HINT = UserMessage(
    "To learn from a file with no labels too, add ", OptionReference("learn_unlabelled", True), "."
)


class _RankedSource(NamedTuple):
    lacks_label_evidence: bool
    source: str
    open_handle: SourceHandle | None  # for a pipe or a download, which can be opened only once


class _BufferedStream:
    """A stream that is read in full before it is used, since only its end can show that it has no labels."""

    def __init__(self, stream: DocumentStream, handle: SourceHandle) -> None:
        self.stream = stream
        self._batches: list[Documents] = []
        byte_count = 0
        for batch in stream.iter_documents(handle):
            byte_count += int(batch.texts.estimated_size())
            if byte_count > limits.MAX_UNCOMPRESSED_BYTES:
                raise InputError(
                    "Learning from keywords or unlabelled documents holds a source's texts in memory, up to "
                    f"{limits.MAX_UNCOMPRESSED_BYTES // 2**20:,} MiB. "
                    "Train on a part and continue with the rest."
                )
            self._batches.append(batch)
        self.classes = stream.classes

    def __iter__(self) -> Iterator[Documents]:
        return iter(self._batches)


@dataclass(frozen=True)
class TrainingSourceReader:
    """Adds corpora to a trainer. For semi-supervised training, any of them may be unlabelled."""

    read_options: ReadOptions  # as the user gave them
    training_read_options: ReadOptions  # of the model that is continued or used as a template
    known_classes: tuple[str, ...]  # of that model
    progress: ProgressCallback
    is_single_source: bool  # counting models as well as corpora

    @property
    def _label_column(self) -> str | None:
        return self.read_options.label or self.training_read_options.label

    def validate_sources(self, sources: Sequence[str], settings: Settings) -> None:
        """Raise if `sources` look like the parts of one corpus whose labels are file names."""
        options = replace(self.read_options, label=self._label_column)
        try:
            check_sources_independent(sources, options)
        except AmbiguousFileLabelsError:
            paths = get_local_paths(source for source in sources if source != "-")
            streams = (self._create_stream(str(path), options) for path in paths)
            if not (settings.accepts_unlabeled and all(map(_lacks_labels, streams))):
                raise

    def add_sources(self, sources: Sequence[str], trainer: Trainer) -> list[DocumentStream]:
        """Add each source to `trainer`, and return their streams in the order of `sources`."""
        if not trainer.settings.accepts_unlabeled:
            return [self._add_labeled_source(source, trainer) for source in sources]
        streams: dict[str, DocumentStream] = {}
        label_column = self._label_column
        # The stream that gave `label_column`, if only its repeating values suggest that it holds labels.
        inferred_from = None
        with ExitStack() as open_handles:
            for lacks_evidence, source, open_handle in self._sort_labeled_first(
                sources, trainer, open_handles
            ):
                classes = append_declared_classes(trainer.classes, trainer.settings)
                with (
                    nullcontext(open_handle)
                    if open_handle
                    else open_source(source, self.read_options, self.progress) as handle
                ):
                    buffered = self._read_with_optional_labels(source, handle, label_column, classes)
                    if inferred_from and not buffered.classes:
                        self._check_no_other_label_column(source, handle, inferred_from)
                trainer.add_stream(buffered)
                streams[source] = buffered.stream
                if buffered.classes and not label_column:
                    label_column = buffered.stream.read_options.label
                    inferred_from = buffered.stream if lacks_evidence else None
        return [streams[source] for source in sources]

    def _sort_labeled_first(
        self, sources: Sequence[str], trainer: Trainer, open_handles: ExitStack
    ) -> list[_RankedSource]:
        """Sort the sources by evidence of labels and then by name, so that their given order has no effect.

        The classes of the labelled sources decide which columns of the others are labels. A source that
        cannot be opened again stays open in `open_handles`.
        """
        if len(sources) == 1:
            return [_RankedSource(False, sources[0], None)]
        classes = append_declared_classes(trainer.classes, trainer.settings)
        ranked_sources = []
        for source in sources:
            with ExitStack() as stack:
                handle = stack.enter_context(open_source(source, self.read_options, self.progress))
                has_evidence = self._has_label_evidence(handle, classes)
                open_handle = None if handle.source.path else handle
                if open_handle:
                    open_handles.enter_context(stack.pop_all())
            ranked_sources.append(_RankedSource(not has_evidence, source, open_handle))
        return sorted(ranked_sources)

    def _has_label_evidence(self, handle: SourceHandle, classes: Sequence[str]) -> bool:
        """Return whether the format, a column's name, or a column that holds `classes` indicates labels."""
        if self._has_companion_files(handle):
            return True
        matcher = ColumnMatcher(self.training_read_options)
        options = matcher.match_text_columns(handle, replace(self.read_options, label=None))
        try:
            opened = handle.open_table(options, require_labels=False)
            selector = ColumnSelector(opened.table, opened.read_options, require_labels=False)
        except AmbiguousInputError:
            return False
        column_keys = map(get_label_key, opened.table.column_names)
        has_named_column = self._label_column is not None and get_label_key(self._label_column) in column_keys
        return (
            has_named_column
            or selector.selection.label_index is not None
            or bool(find_class_columns(opened.table, classes))
        )

    def _has_companion_files(self, handle: SourceHandle) -> bool:
        """Return whether a neighbouring file supplies the labels, as for `films.pos` or `train_text.txt`."""
        path = handle.source.path
        return bool(
            path and path.is_file() and open_with_companion_files(path, self.read_options, self.progress)
        )

    def _check_no_other_label_column(
        self, source: str, handle: SourceHandle, inferred_from: DocumentStream
    ) -> None:
        """Raise if `source`, read without labels, has as likely a label column as `inferred_from`."""
        table = handle.peek_table(self.read_options)
        if not (table and table.has_header):
            return
        label_index = ColumnSelector(table, self.read_options, require_labels=True).selection.label_index
        if label_index is not None:
            raise AmbiguousInputError(
                f"The label column could be {quote_value(inferred_from.read_options.label or '')} in "
                f"{redact_source(inferred_from.source)} or {quote_value(table.column_names[label_index])} in "
                f"{redact_source(source)}. Name it with ",
                OptionReference("label"),
                ".",
            )

    def _add_labeled_source(self, source: str, trainer: Trainer) -> DocumentStream:
        try:
            stream = self._create_labeled_stream(source, self.read_options)
            trainer.add_stream(stream)
        except MissingLabelsError as error:
            hint = SEMI_SUPERVISED_HINT if self.is_single_source else _UNLABELED_SOURCE_HINT
            raise MissingLabelsError(error.message, " ", hint) from None
        return stream

    def _read_with_optional_labels(
        self, source: str, handle: SourceHandle, label_column: str | None, classes: Sequence[str]
    ) -> _BufferedStream:
        """Read `source` with labels if it has any. `label_column` and `classes` are those known so far."""
        options = ColumnMatcher(self.training_read_options).match_text_columns(handle, self.read_options)
        # The label column that the user or the model names may belong to another source.
        fallback_options = options if self.is_single_source else replace(options, label=None)

        def read_without_requiring_labels() -> _BufferedStream:
            return _BufferedStream(
                self._create_stream(source, fallback_options, require_labels=False), handle
            )

        # If that column is missing, a column of shops or countries must not be inferred as the labels.
        are_labels_known = len(classes) > 1 or bool(classes and label_column)
        if (
            are_labels_known
            and is_label_column_missing(handle, fallback_options, label_column, classes)
            and not self._has_companion_files(handle)
        ):
            buffered = read_without_requiring_labels()
            if not buffered.classes:
                return buffered
        try:
            buffered = _BufferedStream(self._create_labeled_stream(source, options), handle)
            is_layout_explicit = fallback_options.separator or fallback_options.label
            if is_layout_explicit or not _may_have_first_words_as_labels(buffered.stream, classes):
                return buffered
        except AmbiguousInputError as error:
            if not (
                isinstance(error, MissingLabelsError)
                or _lacks_labels(self._create_stream(source, fallback_options).iter_documents(handle))
            ):
                raise
        return read_without_requiring_labels()

    def _create_labeled_stream(self, source: str, options: ReadOptions) -> DocumentStream:
        if self.training_read_options.label:
            return ColumnMatchingStream(
                source, options, self.progress, self.training_read_options, self.known_classes
            )
        return self._create_stream(source, options)

    def _create_stream(
        self, source: str, options: ReadOptions, *, require_labels: bool = True
    ) -> DocumentStream:
        return stream_documents(source, options, progress=self.progress, require_labels=require_labels)


def check_distinct_sources(sources: Sequence[str], model_sources: Sequence[str]) -> None:
    """Raise if two of `sources` are the same file or directory, or if a directory contains another corpus."""
    if len(sources) < 2:
        return
    source_index_by_identity: dict[Hashable, int] = {}
    for index, source in enumerate(sources):
        for identity in _iter_source_identities(source, is_model=source in model_sources):
            first_index = source_index_by_identity.setdefault(identity, index)
            if first_index == index:
                continue
            first_name = redact_source(sources[first_index])
            second_name = redact_source(source)
            if first_name == second_name:
                cause = f"{first_name} is named twice"
            else:
                cause = f"{first_name} and {second_name} include the same file"
            raise InputError(f"{cause}, so its documents would be counted twice. Name each source once.")


def _iter_source_identities(source: str, *, is_model: bool) -> Iterator[Hashable]:
    """Yield the name of `source`, and the device and inode of each of its local files."""
    yield source
    if source.startswith(EXAMPLE_PREFIX):
        source = str(get_examples_directory() / f"{source.removeprefix(EXAMPLE_PREFIX)}.csv")
    with suppress(OSError, ValueError):  # The reader reports a source that cannot be opened.
        path = expand_user_path("/dev/stdin" if source == "-" else source)
        paths = [path]
        if path.is_dir():
            paths = [path / name for name in create_directory_container(path, ignore_progress).file_names]
        for status in map(Path.stat, paths):
            if status.st_ino:  # Some file systems report 0 for every file.
                # A model inside a directory is not read as part of that directory's corpus.
                yield is_model, status.st_dev, status.st_ino


def _lacks_labels(batches: Iterable[Documents]) -> bool:
    try:
        return not any(batch.classes for batch in batches)
    except AmbiguousInputError as error:
        return isinstance(error, MissingLabelsError)


def _may_have_first_words_as_labels(stream: DocumentStream, known_classes: Sequence[str]) -> bool:
    """Return whether `stream` was parsed as `label text` lines whose labels are mostly unknown classes.

    Unlabelled lines are parsed that way if many of them start with the same words.
    """
    merged_classes, _ = merge_class_lists(known_classes, stream.classes)
    new_class_count = len(merged_classes) - len(known_classes)
    return stream.read_options.separator == " " and 2 * new_class_count > len(stream.classes)
