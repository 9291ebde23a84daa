"""Find the corpus among the files of a directory or an archive.

`CorpusFinder` tries each supported layout in turn. Every layout needs positive evidence. Without it, the
error lists the values that the `member` option could take.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.formatting import format_count, format_quoted_list
from nbtui.corpus.multifile.file_roles import (
    FileInspector,
    find_dataset_state_files,
    get_base_name,
    get_parent_directory,
    get_shard_group,
    has_numbered_names,
    infer_file_labels,
    is_common_label_set,
    is_metadata_file,
    is_plausible_label_set,
    is_possible_text_file,
    is_split_name,
    is_table_file,
    parse_hive_partitions,
    tokenize_file_name,
)
from nbtui.corpus.multifile.label_files import (
    DocumentFilesTable,
    FilePerClassTable,
    MailFilesTable,
    ParallelFilesTable,
    iter_pairs_by_content,
    iter_verified_pairs,
    open_pair_for_file,
)
from nbtui.corpus.multifile.related_files import check_file_names_as_labels
from nbtui.corpus.multifile.shards import concatenate_class_files, concatenate_shards
from nbtui.corpus.sources.archives import FileContainer
from nbtui.corpus.table import (
    AmbiguousFileLabelsError,
    AmbiguousInputError,
    AmbiguousMemberError,
    MissingLabelsError,
    ReadOptions,
    Table,
)

_MAX_CLASS_FILES = 100  # More files than this are taken to be documents.
_MAX_LISTED_DIRECTORY_FILES = 20  # The files of a larger directory are not offered individually.
_MAILDIR_SUBDIRECTORIES = {"cur", "new", "tmp"}
_MAIL_INDEX_NAME = re.compile(r"cmds|table_of_contents|.*\.msf")
_SINGLE_MESSAGE_NAME = r"(?i)^\d+(?:\.(?!mbox)|$)|\.eml$"
_AUXILIARY_FILE_STEM = re.compile(
    r"(?i)vocab(?:ulary)?|stop_?words|mapping|labels?|classes|requirements|notes"
)


@dataclass(frozen=True)
class FileTree:
    """The candidate files, located relative to the deepest directory that contains all the data files."""

    all_files: list[str]  # Including metadata and binary files.
    data_files: list[str]
    common_directory: str
    # For each possible text file, the directories between `common_directory` and the file.
    subdirectories_by_file: dict[str, list[str]]

    @classmethod
    def from_files(cls, inspector: FileInspector, names: list[str]) -> FileTree:
        directories_by_file = _assign_directories(inspector, list(filter(is_possible_text_file, names)))
        data_files = _filter_data_files(directories_by_file)
        common_directory = _find_common_directory(directories_by_file[name] for name in data_files)
        prefix = posixpath.join(common_directory, "")
        segments_by_directory = {
            directory: list(filter(None, directory[len(prefix) :].split("/")))
            for directory in set(directories_by_file.values())
        }
        subdirectories_by_file = {
            name: segments_by_directory[directory]
            for name, directory in directories_by_file.items()
            if f"{directory}/".startswith(prefix)
        }
        return cls(names, data_files, common_directory, subdirectories_by_file)

    @property
    def is_flat(self) -> bool:
        """Whether all the data files are directly in `common_directory`."""
        return not any(self.subdirectories_by_file[name] for name in self.data_files)

    @property
    def is_maildir(self) -> bool:
        """Whether `common_directory` is a Maildir, whose messages are stored one level below it."""
        return self.is_flat and get_parent_directory(self.data_files[0]) != self.common_directory


@dataclass(frozen=True)
class CorpusFinder:
    """Finds the corpus in `container`. Each `_detect_*` method returns None if its layout does not apply."""

    container: FileContainer
    read_options: ReadOptions
    require_labels: bool
    progress: ProgressCallback

    @property
    def inspector(self) -> FileInspector:
        return FileInspector(self.container, self.read_options)

    def find_corpus(self) -> str | Table:
        """Return the name of the one file that is the corpus, or a table that combines several files.

        Raises:
            AmbiguousInputError: The layout is unclear without another read option.
            InputError: There are no data files.
        """
        member = self.read_options.member
        if member and (name := _find_member_file(self.container, member)):
            return self._detect_pair_for_file(name) or name
        names = _resolve_member_files(self.inspector, member) if member else self.container.file_names
        tree = FileTree.from_files(self.inspector, names)
        if not tree.data_files:
            raise InputError(f"There are no files to read in {self.container.name}.")
        if self.read_options.label_from_file:
            return self._open_with_file_labels(tree)
        for detect_layout in (
            self._detect_shards,
            self._detect_single_file,
            self._detect_class_directories,
            self._detect_parallel_files,
            self._detect_flat_files,
        ):
            if corpus := detect_layout(tree):
                return corpus
        raise self._make_ambiguity_error(tree)

    def _detect_pair_for_file(self, name: str) -> Table | None:
        """Detect a text file and its label file, where `name` is either of them."""
        if not self.require_labels or self.read_options.label_from_file:
            return None
        return open_pair_for_file(self.inspector, name, self.progress)

    def _open_with_file_labels(self, tree: FileTree) -> str | Table:
        """Apply the `label_from_file` option."""
        names = tree.data_files
        if tree.is_maildir:  # Like an mbox, it counts as one file.
            label = get_base_name(tree.common_directory) or self.container.name
            return self._open_document_files(tree, dict.fromkeys(names, label))
        if len(names) == 1:
            return names[0]
        if any(is_split_name(directory) for name in names for directory in tree.subdirectories_by_file[name]):
            raise self._make_ambiguity_error(tree)
        if self._has_document_files(tree) and not tree.is_flat:
            raise AmbiguousInputError(
                f"The folders in {self.container.name} are its classes. Leave out ",
                OptionReference("label_from_file", True),
                ".",
            )
        return concatenate_class_files(self.container, names, self.read_options, self.progress)

    def _detect_shards(self, tree: FileTree) -> Table | None:
        names = tree.data_files
        group = get_shard_group(names[0])
        if group is None or any(get_shard_group(name) != group for name in names):
            return None
        if len(names) == 1 and not parse_hive_partitions(names[0]):
            return None
        return concatenate_shards(
            self.container, names, self.read_options, self.require_labels, self.progress
        )

    def _detect_single_file(self, tree: FileTree) -> str | None:
        return tree.data_files[0] if len(tree.data_files) == 1 else None

    def _detect_class_directories(self, tree: FileTree) -> Table | None:
        """Detect documents in one subdirectory per class. Splits and nested corpora are not classes."""
        nested_paths = [path for name in tree.data_files if (path := tree.subdirectories_by_file[name])]
        top_level_count = len(tree.data_files) - len(nested_paths)
        corpus_file_count = sum(map(_is_corpus_file, tree.data_files))
        if len(nested_paths) <= max(top_level_count, 2 * corpus_file_count):
            return None
        classes = {path[0] for path in nested_paths}
        if any(map(is_split_name, classes)):
            return None
        second_level_names = {path[1] for path in nested_paths if len(path) > 1}
        if second_level_names and is_common_label_set(second_level_names):
            return None
        # Inside a class directory, even a file with a metadata name such as LICENSE is a document.
        labels_by_file = {
            name: path[0] for name, path in tree.subdirectories_by_file.items() if path and path[0] in classes
        }
        return self._open_document_files(tree, labels_by_file)

    def _detect_parallel_files(self, tree: FileTree) -> Table | None:
        names = tree.data_files
        if not tree.is_flat or len(names) > _MAX_CLASS_FILES:
            return None
        pairs = list(iter_verified_pairs(self.inspector, names))
        if not pairs and not is_common_label_set(infer_file_labels(names)):
            pairs = list(iter_pairs_by_content(self.inspector, names))
        if not pairs:
            return None
        if len(pairs) > 1 or any(_is_corpus_file(name) for name in names if name not in pairs[0]):
            raise self._make_ambiguity_error(tree)
        return ParallelFilesTable(self.container, pairs[0], self.read_options, self.progress)

    def _detect_flat_files(self, tree: FileTree) -> str | Table | None:
        """Detect mail, one table or plain text files in a directory with no subdirectories."""
        if not tree.is_flat:
            return None
        table_files = list(filter(is_table_file, tree.data_files))
        if self.inspector.contains_mail(table_files or tree.data_files):
            return self._detect_flat_mail(tree)
        if not table_files:
            return self._detect_flat_text_files(tree)
        if len(table_files) == 1:
            return table_files[0]
        hint = UserMessage("Otherwise choose one with ", OptionReference("member"), ".")
        check_file_names_as_labels(self.inspector, table_files, hint)
        return None

    def _detect_flat_mail(self, tree: FileTree) -> Table | None:
        names = [name for name in tree.data_files if not _is_mail_index(name)]
        labels = infer_file_labels(names)
        if len(names) > _MAX_CLASS_FILES or not all(map(self._is_mailbox, names)):
            return self._open_flat_documents(tree)
        if is_plausible_label_set(labels):
            return self._open_document_files(tree, dict(zip(names, labels, strict=True)))
        return None if self.require_labels else self._open_flat_documents(tree)

    def _detect_flat_text_files(self, tree: FileTree) -> Table | None:
        """Detect either one document per file, or one class per file with one document per line."""
        names = tree.data_files
        if len(names) > _MAX_CLASS_FILES:
            return self._open_flat_documents(tree)
        labels = infer_file_labels(names)
        if is_common_label_set(labels) and not has_numbered_names(names):
            if any(map(self.inspector.has_label_column, names)):
                return None
        elif any(map(self.inspector.has_multiple_columns, names)):
            return None
        elif not self.require_labels or has_numbered_names(names):
            return self._open_flat_documents(tree)
        else:
            self._validate_class_files(names, labels)
        labels_by_file = dict(zip(names, labels, strict=True))
        return FilePerClassTable(self.container, labels_by_file, self.read_options, self.progress, [])

    def _validate_class_files(self, names: list[str], labels: list[str]) -> None:
        """Raise unless `labels` look like class names, and the files `names` have one document per line."""
        alternative = "If each is one document, put them in one folder a class."
        if not is_plausible_label_set(labels) or any(map(_AUXILIARY_FILE_STEM.fullmatch, labels)):
            quoted_names = format_quoted_list(names)
            problem = f"The files {quoted_names} have no labels, and are not named as classes are."
            raise AmbiguousFileLabelsError(names, problem, alternative)
        if invalid_names := self.inspector.find_non_line_corpus_files(names):
            quoted_names = format_quoted_list(invalid_names)
            problem = f"The files have no labels, and there is not one text a line in {quoted_names}."
            raise AmbiguousFileLabelsError(names, problem, alternative)

    def _open_flat_documents(self, tree: FileTree) -> Table:
        """Open one document per file. If labels are required, their subdirectory is their only class."""
        label = ""
        if self.require_labels and not self.read_options.member:
            label = get_base_name(tree.common_directory)
        if self.require_labels and not (label and self._has_document_files(tree)):
            raise MissingLabelsError(
                f"The files in {self.container.name} have no labels. Put them in one folder a class."
            )
        return self._open_document_files(tree, dict.fromkeys(tree.data_files, label))

    def _open_document_files(self, tree: FileTree, labels_by_file: dict[str, str]) -> Table:
        table_type = DocumentFilesTable
        if self.inspector.contains_mail(list(labels_by_file)):
            table_type = MailFilesTable
            labels_by_file = {
                name: label for name, label in labels_by_file.items() if not _is_mail_index(name)
            }
        notes = []
        if skipped_files := [name for name in tree.all_files if name not in labels_by_file]:
            notes.append(
                f"Left out {format_count(len(skipped_files), 'file')} of other kinds or places: "
                f"{format_quoted_list(skipped_files, 3)}."
            )
        return table_type(self.container, labels_by_file, self.read_options, self.progress, notes)

    def _has_document_files(self, tree: FileTree) -> bool:
        """Return whether each file seems to be one document: it is numbered, or is a single message."""
        names = [name for name in tree.data_files if not _is_corpus_file(name)]
        return has_numbered_names(names) or (
            self.inspector.contains_mail(names) and not self._is_mailbox(names[0])
        )

    def _is_mailbox(self, name: str) -> bool:
        """Return whether `name` is an mbox. A single message in that format is numbered or ends in .eml."""
        if re.search(_SINGLE_MESSAGE_NAME, get_base_name(name)):
            return False
        is_empty = not self.container.get_member_size(name)
        return is_empty or self.inspector.peek_mail_bytes(name).startswith(b"From ")

    def _make_ambiguity_error(self, tree: FileTree) -> AmbiguousMemberError:
        candidates = list_member_candidates(self.inspector, tree.all_files)
        return AmbiguousMemberError(self.container.name, candidates)


def list_member_candidates(inspector: FileInspector, names: list[str]) -> list[str]:
    """Return the useful values of the `member` option among the files `names`.

    They are tables, text files that have a label file, the files of small directories, and directories that
    have several subdirectories.
    """
    names = _filter_data_files(names)
    file_counts = Counter(map(get_parent_directory, names))
    small_directory_files = [
        name for name in names if file_counts[get_parent_directory(name)] <= _MAX_LISTED_DIRECTORY_FILES
    ]
    table_files = [name for name in names if is_table_file(name) or get_shard_group(name) is not None]
    if pairs := list(iter_verified_pairs(inspector, small_directory_files)):
        other_tables = set(_collapse_shards(table_files)) - {pair.label_file for pair in pairs}
        return sorted({pair.text_file for pair in pairs} | other_tables)
    document_directories = file_counts.keys() - set(map(get_parent_directory, table_files))
    child_counts = Counter(get_parent_directory(directory) for directory in document_directories if directory)
    common_length = len(_find_common_directory(file_counts))
    corpus_directories = sorted(
        directory for directory, count in child_counts.items() if count > 1 and len(directory) > common_length
    )
    if corpus_directories:
        return corpus_directories + _collapse_shards(table_files)
    file_candidates = _collapse_shards(sorted({*table_files, *small_directory_files}))
    return file_candidates or sorted(filter(None, file_counts)) or names


def _find_member_file(container: FileContainer, member: str) -> str | None:
    """Return the file whose path is `member`, or else the only file with that base name."""
    matches = [name for name in container.file_names if member in (name, get_base_name(name))]
    if member in matches:
        return member
    return matches[0] if len(matches) == 1 else None


def _resolve_member_files(inspector: FileInspector, member: str) -> list[str]:
    """Return the files of `member`: a directory, a sharded table, a base name or a split such as train."""
    container = inspector.container
    member_name = member.rstrip("/")
    directory_prefix = _resolve_directory(container, member_name) + "/"
    predicates: list[Callable[[str], bool]] = [
        lambda name: name.startswith(directory_prefix),
        lambda name: _get_member_name(name) == member_name,
        lambda name: get_base_name(name) == member_name,
        lambda name: (
            is_split_name(member_name)
            and tokenize_file_name(member_name)[0] in tokenize_file_name(get_base_name(name))
        ),
    ]
    for predicate in predicates:
        matches = list(filter(predicate, container.file_names))
        if _filter_data_files(matches):
            return matches
    raise AmbiguousMemberError(
        container.name, list_member_candidates(inspector, container.file_names), member
    )


def _resolve_directory(container: FileContainer, path_suffix: str) -> str:
    """Return the path of the only directory that ends in `path_suffix`, or else `path_suffix` itself."""
    directories = set(map(get_parent_directory, container.file_names))
    partitions = (f"/{directory}/".partition(f"/{path_suffix}/") for directory in directories)
    parents = {parent for parent, match, _ in partitions if match}
    return f"{parents.pop()}/{path_suffix}"[1:] if len(parents) == 1 else path_suffix


def _get_member_name(name: str) -> str:
    """Return the `member` value that selects the file `name`, together with any other shards."""
    group = get_shard_group(name)
    return name if group is None else group or "."


def _collapse_shards(names: list[str]) -> list[str]:
    """Replace each group of two or more shards in `names` with the name of the group."""
    member_names = list(map(_get_member_name, names))
    file_counts = Counter(member_names)
    collapsed_names = (
        member_name if file_counts[member_name] > 1 else name
        for name, member_name in zip(names, member_names, strict=True)
    )
    return list(dict.fromkeys(collapsed_names))


def _assign_directories(inspector: FileInspector, names: list[str]) -> dict[str, str]:
    """Return the directory of each of `names`.

    A message in a Maildir is assigned to the Maildir itself, whose index files and `tmp` are omitted. If the
    Maildir contains other Maildirs, its own messages are assigned to `INBOX` beside them.
    """
    directories_by_file = {name: get_parent_directory(name) for name in names}
    children_by_directory: dict[str, set[str]] = {}
    for directory in filter(None, sorted(set(directories_by_file.values()))):
        children_by_directory.setdefault(get_parent_directory(directory), set()).add(get_base_name(directory))
    messages_by_maildir = {}
    maildir_directories: set[str] = set()
    for maildir, children in children_by_directory.items():
        if not ("cur" in children or ("new" in children and children <= _MAILDIR_SUBDIRECTORIES)):
            continue
        message_directories = {f"{maildir}/{child}".lstrip("/") for child in ("cur", "new")}
        messages = [name for name in names if get_parent_directory(name) in message_directories]
        if inspector.contains_mail(messages):
            maildir_directories |= {maildir, f"{maildir}/tmp".lstrip("/"), *message_directories}
            messages_by_maildir[maildir] = messages
    parent_directories = set(map(get_parent_directory, filter(None, messages_by_maildir)))
    mailboxes_by_message: dict[str, str] = {}
    for maildir, messages in messages_by_maildir.items():
        if maildir in parent_directories:
            directory = f"{maildir}/INBOX"
        else:
            directory = f"{get_parent_directory(maildir)}/{_decode_mailbox_name(get_base_name(maildir))}"
        mailboxes_by_message |= dict.fromkeys(messages, directory.lstrip("/"))
    # A hidden directory is listed only because it might be a Maildir.
    return {
        name: mailboxes_by_message.get(name, directory)
        for name, directory in directories_by_file.items()
        if name in mailboxes_by_message or not (directory in maildir_directories or "/." in f"/{directory}")
    }


def _decode_mailbox_name(name: str) -> str:
    """Decode a Maildir++ directory `name`, which is a dot and then IMAP's modified UTF-7."""
    if not name.startswith("."):
        return name

    def decode_run(match: re.Match[str]) -> str:
        return f"+{match[1].replace(',', '/')}-".encode().decode("utf-7") if match[1] else "&"

    with suppress(UnicodeError):
        return re.sub(r"&([\w+,]*)-", decode_run, name[1:])
    return name[1:]


def _find_common_directory(directories: Iterable[str]) -> str:
    levels = zip(*(directory.split("/") for directory in set(directories)), strict=False)
    return "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _filter_data_files(names: Collection[str]) -> list[str]:
    state_files = find_dataset_state_files(names)
    return [
        name
        for name in names
        if is_possible_text_file(name) and not is_metadata_file(name) and name not in state_files
    ]


def _is_corpus_file(name: str) -> bool:
    """Return whether `name` is that of a table or a split, and so suggests many documents and not one."""
    base_name = get_base_name(name)
    is_split = is_split_name(base_name) and not re.search(r"\d", base_name)
    return is_split or is_table_file(base_name)


def _is_mail_index(name: str) -> bool:
    return bool(_MAIL_INDEX_NAME.fullmatch(get_base_name(name)))
