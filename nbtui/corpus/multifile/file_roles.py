"""Infer the role of a file in a corpus from its name and its first bytes.

A file can be a table, a shard of one, a document, a class, a list of labels or metadata. File names here are
paths relative to a `FileContainer`, with forward slashes.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from nbtui.core.errors import InputError
from nbtui.corpus.formats.registry import read_table
from nbtui.corpus.schema.profile import (
    COMMON_LABELS,
    ColumnProfile,
    profile_columns,
    rank_label_column_name,
    rank_text_column_name,
)
from nbtui.corpus.sources.archives import FileContainer
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.sources.compression import remove_compression_suffix
from nbtui.corpus.table import ReadOptions, Table
lazy from nbtui.corpus.formats.lines import LinesTable
lazy from nbtui.corpus.formats.mail import MAX_MAIL_HEADER_BYTES, is_mail

CLASS_FILE_SUFFIXES = (".neg", ".neu", ".pos")
SEPARATORS_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}

_TABLE_EXTENSIONS = "csv|tsv|tab|json|jsonl|ndjson|parquet|arrows?|feather|xlsx?|ods|arff"
_COMPRESSION_EXTENSIONS = "gz|bz2|xz|zstd?"
_TABLE_SUFFIX = rf"(?i)\.(?:{_TABLE_EXTENSIONS}|{_COMPRESSION_EXTENSIONS})$"
_DATA_SUFFIXES = (
    rf"(?i)(?<=.)(?:\.(?:{_TABLE_EXTENSIONS}|{_COMPRESSION_EXTENSIONS}"
    r"|txt|text|md|dat|data|log|eml|mbox|mbx|pq|snappy))+$"
)
_NON_TEXT_SUFFIX = (
    r"(?i)\.(?:pdf|png|jpe?g|gif|docx?|py|ipynb|nb|sqlite|db|pkl|npy|zip|tgz|feat|vocab"
    rf"|tar(?:\.(?:{_COMPRESSION_EXTENSIONS}))?)$"
)
_METADATA_NAME = (
    r"(?i)(?:.*[._-])?(?:read_?me|licen[cs]e|copying|changelog|citation|dataset_(?:infos?|dict))(?:\..*)?"
    r"|(?-i:_SUCCESS|_(?:common_)?metadata|_(?:started|committed)_\d+)"
)
_DATASET_STATE_NAME = r"state\.json|cache-\w+\.arrow"

_SPLIT_NAMES = frozenset(("train", "training", "test", "testing", "dev", "val", "valid", "validation"))
# Tokens that distinguish files by when or how they were made, and not by the class of their rows.
_BATCH_TOKEN = (
    r"(?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day|mon|tue|wed|thu|fri|sat|sun"
    r"|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|first|second|third|one|two|three|old|new|more|extra|copy"
    r"|part|batch|shard|chunk|fold|week|day|data|corpus|all|[a-z]"
)
_COMMON_FILE_LABELS = COMMON_LABELS | {"fake", "real"}
_MAX_LABEL_TOKENS = 5

_HIVE_PARTITION = re.compile(r"(?!split=)([^=]+)=(.*)")
_HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NUMBERED_SHARD_NAME = r"(.+)-\d+-of-\d+(?:[-.].*)?"
_PART_NAME = r"part-(?:[mr]-)?\d{5}.*|(?:data_\d+|\d{4,})\.parquet"
_TABLE_PART_NAME = r"part[-._]?\d+\b.*"  # Less specific, so it also needs the extension of a table.

_EXTENSION_TOKENS = ("txt", "csv", "tsv", "dat", "gz", "bz2", "xz", "zst")
_TEXT_FILE_TOKENS = ("x", "data", "input", "inputs", "in", "src", "source")
_LABEL_FILE_TOKENS = ("classes", "categories", "lbl", "lab")
_MAX_SIBLING_FILES = 1000

_MAX_SAMPLED_FILES = 40
_MAX_SAMPLED_LINES = 2000
_MARKUP_LINE = re.compile(r"\s*(?:[<{}\[]|#+ |[\w.-]+ ?==? ?\S+$)")
_SENTENCE_ENDINGS = tuple(".!?\"')”。")


class ParallelFilePair(NamedTuple):
    """A file of texts, and the file that has their labels line by line."""

    text_file: str
    label_file: str


@dataclass(frozen=True)
class FileInspector:
    """Answers questions about the files in `container` by reading the start of each."""

    container: FileContainer
    read_options: ReadOptions

    def peek_mail_bytes(self, name: str) -> bytes:
        """Return the first bytes of the file `name` if it is mail, and otherwise b""."""
        with self.container.open_data_file(name, self.read_options.encoding) as file:
            prefix = file.peek_bytes(MAX_MAIL_HEADER_BYTES)
            return prefix if is_mail(file.name, prefix) else b""

    def contains_mail(self, names: Sequence[str]) -> bool:
        """Return whether any of `names` has a mail extension, or any of an even sample has mail headers."""
        if any(name.lower().endswith((".eml", ".mbox")) for name in names):
            return True
        step = len(names) // _MAX_SAMPLED_FILES + 1
        return any(map(self.peek_mail_bytes, [*names[::step], *names[-1:]]))

    def sample_table(self, name: str, require_labels: bool = False) -> Table | None:
        """Return the file `name` as a table, or None if it cannot be read as one.

        The file is closed, so only the columns and `sample_rows` are usable.
        """
        options = self.read_options
        layout_options = ReadOptions(header=options.header, separator=options.separator, quote=options.quote)
        try:
            with self.container.open_data_file(name, options.encoding) as file:
                return read_table(file, layout_options, require_labels)
        except InputError:
            return None

    def has_multiple_columns(self, name: str) -> bool:
        table = self.sample_table(name)
        return table is not None and len(table.column_names) > 1

    def has_label_column(self, name: str) -> bool:
        """Return whether the file `name` has its own label column.

        A label at one end of each plain line does not count, because all the texts may start alike.
        """
        table = self.sample_table(name)
        if table is None or isinstance(table, LinesTable):
            return False
        return has_named_label_column(table) or (
            not table.has_column_names
            and any(column.is_certain_label_column for column in _profile_table(table))
        )

    def profile_label_file(self, name: str) -> ColumnProfile | None:
        """Return the profile of the file `name` if it has one label per line, and otherwise None.

        A list of the class names does not qualify, because no value is repeated.
        """
        try:
            lines = self._sample_lines(name)
            with self.container.open_data_file(name, self.read_options.encoding) as file:
                profile = ColumnProfile(parse_label_lines(file, lines))
        except InputError:
            return None
        # A table of labels may have an index column, but no others.
        if is_table_file(name) and any(len(re.findall("[,\t]", line)) >= 2 for line in lines):
            return None
        return profile if profile.duplicate_fraction and profile.is_possible_label_column else None

    def find_non_line_corpus_files(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that do not have one document per line.

        These are the files of markup or numbers. If there are none, they are the files that are a single
        document each, provided that most are.
        """
        lines_by_file = {name: lines for name in names if (lines := self._sample_lines(name))}
        if non_prose_files := [name for name, lines in lines_by_file.items() if not _is_prose(lines)]:
            return non_prose_files
        document_files = [
            name for name, lines in lines_by_file.items() if len(lines) == 1 or _is_hard_wrapped(lines)
        ]
        return document_files if 2 * len(document_files) > len(lines_by_file) else []

    def _sample_lines(self, name: str) -> list[str]:
        with self.container.open_data_file(name, self.read_options.encoding) as file:
            lines, _ = file.peek_lines()
        return [line.rstrip("\r") for line in lines if line.strip()][:_MAX_SAMPLED_LINES]


# File names.


def get_base_name(name: str) -> str:
    return name.rpartition("/")[2]


def get_parent_directory(name: str) -> str:
    return name.rpartition("/")[0]


def get_file_stem(name: str) -> str:
    """Return the base name without its known extensions, so that sci.med.txt gives sci.med."""
    return re.sub(_DATA_SUFFIXES, "", get_base_name(name))


def tokenize_file_name(name: str) -> list[str]:
    """Split `name` into case-folded words and numbers, at punctuation and at camelCase boundaries."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def sanitize_file_name(name: str) -> str:
    """Replace the surrogates that stand for non-UTF-8 bytes in `name` with `?`."""
    return name.encode(errors="replace").decode()


def is_table_file(name: str) -> bool:
    return bool(re.search(_TABLE_SUFFIX, name))


def is_possible_text_file(name: str) -> bool:
    return not re.search(_NON_TEXT_SUFFIX, name)


def is_metadata_file(name: str) -> bool:
    """Return whether `name` is that of a README, a licence, a Spark marker file or the like."""
    return bool(re.fullmatch(_METADATA_NAME, get_base_name(name)))


def find_dataset_state_files(names: Iterable[str]) -> set[str]:
    """Return the state and cache files among `names`, which lie beside the data of a Hugging Face dataset."""
    candidates = {name for name in names if name.endswith((".json", ".arrow"))}
    return {
        name
        for name in candidates
        if re.fullmatch(_DATASET_STATE_NAME, base_name := get_base_name(name))
        and name.removesuffix(base_name) + "dataset_info.json" in candidates
    }


def is_split_name(name: str) -> bool:
    """Return whether the base name of `name` contains a word such as train, dev or test."""
    return not _SPLIT_NAMES.isdisjoint(re.split(r"[._=-]", get_base_name(name).lower()))


def has_numbered_names(names: Sequence[str]) -> bool:
    """Return whether some of `names` differ only in their digits."""
    return len({re.sub(r"\d+", "", name) for name in names}) < len(set(names))


# File names as labels.


def is_common_label_set(labels: Iterable[str]) -> bool:
    """Return whether all `labels` are well-known class names, such as pos and neg."""
    return all(label.casefold() in _COMMON_FILE_LABELS for label in labels)


def infer_file_labels(names: Sequence[str]) -> list[str]:
    """Return the label that each of `names` would imply: its stem, or the part of its path that differs."""
    table_names = [get_shard_group(name) or name for name in names]
    stems = list(map(get_file_stem, table_names))
    has_distinct_stems = len(set(stems)) > 1
    # The extension is the label in rt-polarity.pos, or in files that differ only by an unknown extension.
    prefixes = {stem.rpartition(".")[0] for stem in stems}
    has_shared_prefix = len(prefixes) == 1 and "" not in prefixes
    if all(stem.endswith(CLASS_FILE_SUFFIXES) for stem in stems) or (
        has_distinct_stems and has_shared_prefix and stems == list(map(get_base_name, names))
    ):
        return [stem.rpartition(".")[2] for stem in stems]
    directories = [get_base_name(get_parent_directory(name)) for name in table_names]
    if not has_distinct_stems and all(directories) and len(set(directories)) > 1:
        return directories
    return stems


def is_plausible_label_set(labels: Sequence[str]) -> bool:
    """Return whether `labels` differ as class names do, and not as the names of shards, days or splits do."""
    if is_common_label_set(labels):
        return True
    token_sets = [set(tokenize_file_name(label)) for label in labels]
    shared_tokens = set.intersection(*token_sets)
    distinct_token_sets = [tokens - shared_tokens for tokens in token_sets]
    split_count = sum(not _SPLIT_NAMES.isdisjoint(tokens) for tokens in distinct_token_sets)
    if has_numbered_names(labels) or 2 * split_count >= len(labels):
        return False
    # A majority is enough, because one of many classes may well be called "new" or "data".
    plausible_count = sum(
        len(tokens) <= _MAX_LABEL_TOKENS and not all(map(_is_batch_token, tokens))
        for tokens in distinct_token_sets
    )
    return 2 * plausible_count > len(labels)


def _is_batch_token(token: str) -> bool:
    return token.isdecimal() or bool(re.fullmatch(_BATCH_TOKEN, token))


# Shards.


def get_shard_group(name: str) -> str | None:
    """Return the name that all shards of a table share, or None if `name` is not a shard."""
    *directories, base_name = name.split("/")
    group = directories
    if "=" in name:
        group = [directory for directory in directories if not _HIVE_PARTITION.fullmatch(directory)]
    is_partitioned = group != directories
    if is_table_file(base_name) and (match := re.fullmatch(_NUMBERED_SHARD_NAME, base_name)):
        return "/".join([*group, match[1]])
    if re.fullmatch(_PART_NAME, base_name) or (
        is_table_file(base_name) and (is_partitioned or re.fullmatch(_TABLE_PART_NAME, base_name))
    ):
        return "/".join(group)
    return None


def parse_hive_partitions(name: str) -> dict[str, str | None]:
    """Return the column values in the directories of `name`: label=pos/0.parquet gives {"label": "pos"}."""
    directories = sanitize_file_name(name).split("/")[:-1]
    partitions = [match.groups() for match in map(_HIVE_PARTITION.fullmatch, directories) if match]
    return {unquote(key): None if value == _HIVE_NULL_VALUE else unquote(value) for key, value in partitions}


# Pairs of a text file and a label file.


def is_pairable_file(name: str) -> bool:
    """Return whether `name` can be half of a `ParallelFilePair`: plain text, CSV or TSV."""
    uncompressed_name = remove_compression_suffix(name.lower())
    return is_possible_text_file(name) and (
        not is_table_file(uncompressed_name) or uncompressed_name.endswith(tuple(SEPARATORS_BY_SUFFIX))
    )


def iter_name_pairs(names: Sequence[str]) -> Iterator[ParallelFilePair]:
    """Yield pairs of `names` that are equal except for a word for labels and, optionally, one for texts."""
    tokens_by_file = {
        name: [token for token in tokenize_file_name(get_base_name(name)) if token not in _EXTENSION_TOKENS]
        for name in filter(is_pairable_file, names)
    }
    text_files_by_key: dict[tuple[str, ...], list[str]] = {}
    keys_by_label_file: dict[str, tuple[str, ...]] = {}
    for name, tokens in tokens_by_file.items():
        other_tokens = [token for token in tokens if not _is_text_token(token) and not _is_label_token(token)]
        key = (get_parent_directory(name), *other_tokens)
        if any(map(_is_label_token, tokens)):
            keys_by_label_file[name] = key
        else:
            text_files_by_key.setdefault(key, []).append(name)
    for label_file, key in keys_by_label_file.items():
        candidates = text_files_by_key.get(key, [])
        explicit_candidates = [name for name in candidates if any(map(_is_text_token, tokens_by_file[name]))]
        candidates = explicit_candidates or candidates
        if len(candidates) == 1:
            yield ParallelFilePair(candidates[0], label_file)


def find_name_pairs_for_file(name: str, names: Sequence[str]) -> list[ParallelFilePair]:
    """Return the pairs of `iter_name_pairs(names)` that include `name`."""
    directory = get_parent_directory(name)
    siblings = [sibling for sibling in names if get_parent_directory(sibling) == directory]
    # This runs for every local file that is opened, so it returns early where no pair is likely.
    if len(siblings) > _MAX_SIBLING_FILES:
        return []
    if not any(map(_is_label_token, set(tokenize_file_name(" ".join(siblings))))):
        return []
    return [pair for pair in iter_name_pairs(siblings) if name in pair]


def parse_label_lines(file: DataFile, lines: list[str]) -> list[str]:
    """Return the label in each of the `lines` of `file`.

    In CSV or TSV it is the last cell, because pandas writes its index first.
    """
    if file.suffix not in SEPARATORS_BY_SUFFIX:
        return lines
    try:
        rows = csv.reader(lines, delimiter=SEPARATORS_BY_SUFFIX[file.suffix])
        return [row[-1] if row else "" for row in rows]
    except csv.Error as error:
        raise InputError(f"Cannot read {file.name}: {error}.") from error


def _is_text_token(token: str) -> bool:
    return token in _TEXT_FILE_TOKENS or rank_text_column_name(token) > 0


def _is_label_token(token: str) -> bool:
    return token in _LABEL_FILE_TOKENS or rank_label_column_name(token) >= 3


# Sampled content.


def has_named_label_column(table: Table) -> bool:
    """Return whether the header or the format of `table` identifies a label column."""
    has_label_name = table.has_column_names and any(
        rank_label_column_name(name) >= 2 for name in table.column_names
    )
    return has_label_name or table.has_explicit_labels


def has_constant_label_column(table: Table, label: str) -> bool:
    """Return whether some column of `table` has `label` in every sampled row."""
    return any(column.value_counts.keys() == {label.casefold()} for column in _profile_table(table))


def has_possible_label_column(table: Table) -> bool:
    """Return whether a column of `table` could be the labels, even with an uninformative name or none."""
    if not table.has_column_names:
        return any(column.is_possible_label_column for column in _profile_table(table))
    return any(
        (column.has_common_labels or rank_label_column_name(name))
        and column.unique_count > 1
        and column.is_possible_label_column
        for name, column in zip(table.column_names, _profile_table(table), strict=True)
    )


def _profile_table(table: Table) -> list[ColumnProfile]:
    return profile_columns(table.sample_rows, len(table.column_names))


def _is_prose(lines: list[str]) -> bool:
    """Return whether most `lines` have letters and are not markup or configuration."""
    prose_count = sum(1 for line in lines if re.search(r"[^\W\d_]", line) and not _MARKUP_LINE.match(line))
    return 2 * prose_count > len(lines)


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Return whether at least half of `lines` end near a typical right margin, in mid-sentence."""
    margin = max(map(len, lines))
    wrapped_count = sum(
        len(line) > margin - 15 and not line.rstrip().endswith(_SENTENCE_ENDINGS) for line in lines
    )
    has_sentences = any(". " in line or line.endswith(".") for line in lines)
    return 55 <= margin <= 100 and has_sentences and 2 * wrapped_count >= len(lines)
