"""Handle source files that are only part of a corpus, such as x.pos without x.neg, or texts without labels.

A single source is read together with its companion files. Several sources are checked for files that would be
misread one at a time.
"""

from collections.abc import Sequence
from pathlib import Path

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.files import expand_user_path, format_os_error
from nbtui.core.formatting import format_quoted_list
from nbtui.corpus.multifile.file_roles import (
    CLASS_FILE_SUFFIXES,
    FileInspector,
    find_name_pairs_for_file,
    get_base_name,
    has_constant_label_column,
    has_named_label_column,
    has_possible_label_column,
    infer_file_labels,
    is_common_label_set,
    is_plausible_label_set,
)
from nbtui.corpus.sources.archives import FileContainer, create_file_container, create_sibling_container
from nbtui.corpus.table import AmbiguousFileLabelsError, ReadOptions, Table
lazy from nbtui.corpus.multifile.label_files import (
    FilePerClassTable,
    find_pair_for_file,
    iter_pairs_by_content,
    open_pair_for_file,
)


def open_with_companion_files(path: Path, options: ReadOptions, progress: ProgressCallback) -> Table | None:
    """Open `path` with the sibling files that complete it, or return None if it is a corpus by itself."""
    if path.suffix in CLASS_FILE_SUFFIXES:
        return _open_class_files(path, options, progress)
    container = create_sibling_container(path)
    # The names are tested first, so that an ordinary file does not import `label_files`.
    if not find_name_pairs_for_file(path.name, container.file_names):
        return None
    return open_pair_for_file(FileInspector(container, options), path.name, progress)


def check_sources_independent(sources: Sequence[str], options: ReadOptions) -> None:
    """Raise `InputError` if `sources` would be misread when each is read separately with `options`.

    Only regular files are inspected, because a pipe can be read only once.
    """
    paths = {source: path for source in sources if (path := expand_user_path(source)).is_file()}
    if len(paths) <= 1 or options.label_from_file:
        return
    container = FileContainer(
        "", list(paths), lambda source: paths[source].open("rb"), lambda source: paths[source].stat().st_size
    )
    inspector = FileInspector(container, options)
    try:
        _check_no_companions(list(paths.values()), options)
        if not options.label and len(paths) == len(sources):
            _check_no_label_file(inspector)
            hint = UserMessage("Otherwise name the label's column with ", OptionReference("label"), ".")
            check_file_names_as_labels(inspector, container.file_names, hint)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {format_os_error(error)}.") from error


def check_file_names_as_labels(inspector: FileInspector, names: Sequence[str], alternative: str) -> None:
    """Raise `AmbiguousFileLabelsError` if the files `names` seem to be one table per class.

    Such tables have the same columns, no label column, and names that look like classes. `alternative` ends
    the message.
    """
    labels = infer_file_labels(names)
    if not is_plausible_label_set(labels):
        return
    samples = (
        inspector.sample_table(name, require_labels=True) or inspector.sample_table(name) for name in names
    )
    tables = list(filter(None, samples))
    if len(tables) < len(names) or len({frozenset(table.column_names) for table in tables}) > 1:
        return
    if any(map(has_named_label_column, tables)):
        return
    if all(map(has_constant_label_column, tables, labels, strict=True)):
        return
    if is_common_label_set(labels) or not all(map(has_possible_label_column, tables)):
        base_names = format_quoted_list(list(map(get_base_name, names)))
        problem = f"{base_names} have the same columns, and none is named as a label."
        raise AmbiguousFileLabelsError(list(names), problem, alternative)


def _open_class_files(path: Path, options: ReadOptions, progress: ProgressCallback) -> Table:
    siblings = filter(Path.is_file, map(path.with_suffix, CLASS_FILE_SUFFIXES))
    labels_by_file = {sibling.name: sibling.suffix.removeprefix(".") for sibling in siblings}
    notes = [f"Read {' and '.join(labels_by_file)} together."] if len(labels_by_file) > 1 else []
    container = create_file_container(path.parent, list(labels_by_file))
    return FilePerClassTable(container, labels_by_file, options, progress, notes)


def _check_no_companions(paths: list[Path], options: ReadOptions) -> None:
    """Raise if two of `paths` are companions. Each would load the other, and duplicate every document."""
    first_paths_by_corpus: dict[Path, Path] = {}
    for path in paths:
        if path.suffix in CLASS_FILE_SUFFIXES:
            corpus_key = path.with_suffix(".pos")
            relation = "the classes of one corpus"
        elif pair := find_pair_for_file(FileInspector(create_sibling_container(path), options), path.name):
            corpus_key = path.with_name(pair.label_file)
            relation = "the texts and the labels of one corpus"
        else:
            continue
        first_path = first_paths_by_corpus.setdefault(corpus_key.absolute(), path)
        if first_path != path:
            raise InputError(
                f"{first_path} and {path} are {relation}. Give just {first_path}: the other is read with it."
            )


def _check_no_label_file(inspector: FileInspector) -> None:
    """Raise if the content of two sources shows that one has the labels of the other."""
    pair = next(iter_pairs_by_content(inspector, inspector.container.file_names), None)
    if pair and not inspector.has_multiple_columns(pair.label_file):
        raise InputError(
            f"{pair.label_file} seems to hold the labels of the texts in {pair.text_file}, but each source "
            "is read alone. Put the two in a folder of their own, and give that."
        )
