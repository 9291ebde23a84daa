"""Detect the format of a file and open it as a `Table`, or reject a format that is not supported."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from nbtui.core.errors import InputError, OptionReference
from nbtui.corpus.formats.csv.sniffer import sniff_text_table
from nbtui.corpus.sources.byte_stream import DataFile
from nbtui.corpus.sources.compression import Compression
from nbtui.corpus.table import AmbiguousInputError, MissingLabelsError, ReadOptions, Table
lazy from nbtui.corpus.formats.exercises.pages import read_exercise_page, read_exercise_page_fallback

_SIGNATURE_BYTES = 4096
_MAX_EXERCISE_PAGE_BYTES = 20_000

type TableReader = Callable[[DataFile, ReadOptions, bool], Table | None]


@dataclass(frozen=True)
class TableFormat:
    """A file format: a cheap signature test, and a reader that is imported only if the test passes.

    Attributes:
        matches_signature: Returns whether the start of a file suggests this format. It may give false
            positives, for which the reader returns None.
        reader_name: The `TableReader`, as "module:function" relative to this package.
    """

    matches_signature: Callable[[DataFile], bool]
    reader_name: str

    def import_reader(self) -> TableReader:
        module_name, function_name = self.reader_name.split(":")
        reader: TableReader = getattr(import_module(f".{module_name}", __package__), function_name)
        return reader

    def open_table(self, file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
        """Return the table in `file`, or None if `file` is not in this format."""
        if not self.matches_signature(file):
            return None
        return self.import_reader()(file, options, require_labels)


def _match_bytes(pattern: bytes) -> Callable[[DataFile], bool]:
    """Return a test that `pattern` matches at the first byte of a file."""
    return lambda file: re.match(pattern, file.peek_bytes(_SIGNATURE_BYTES)) is not None


def _match_prefix(*prefixes: str) -> Callable[[DataFile], bool]:
    """Return a test that the text of a file starts with one of `prefixes`, after any whitespace."""
    return lambda file: file.leading_text.startswith(prefixes)


def _match_substring(substring: str) -> Callable[[DataFile], bool]:
    """Return a test that `substring` occurs near the start of a file."""
    return lambda file: substring in file.leading_text


def _match_lines(pattern: str, start: int, stop: int) -> Callable[[DataFile], bool]:
    """Return a test that `pattern` occurs in any of the non-blank lines `[start:stop]` of a file."""
    return lambda file: any(re.search(pattern, line) for line in file.first_lines[start:stop])


def _match_max_size(max_bytes: int) -> Callable[[DataFile], bool]:
    return lambda file: file.size <= max_bytes


# A file starts with its magic string, and a stream with a continuation marker and the size of its schema.
_ARROW_SIGNATURE = rb"(?s)ARROW1\0\0|\xff{4}...\0"
_MAIL_HEADER = rb"(?:\xef\xbb\xbf)?\s*(?:From |[\w.-]+:)"
_TERM_COUNT_PAIR_OR_COMMENT = r"\S:[0-9]|^\s*#"
_ADJACENT_NUMBERS = r"[0-9] [ |]*\.?[0-9]"
_LIST_MARKER = r"(?i)^\s*[(\[]?\w{1,9}(?: [0-9]+)?[.:)\]]|\((?:label|class)\)\s*$"

# Formats are tried in order. These are recognized without decoding the file, so they come first.
BINARY_FORMATS = (
    TableFormat(_match_bytes(rb"PAR1"), "parquet.reader:read_parquet"),
    TableFormat(_match_bytes(_ARROW_SIGNATURE), "arrow:read_arrow"),
    TableFormat(_match_bytes(rb"PK\x03\x04|\xd0\xcf\x11\xe0"), "xlsx.reader:read_workbook"),
    TableFormat(_match_bytes(_MAIL_HEADER), "mail:read_mail"),
)
TEXT_FORMATS = (
    TableFormat(_match_prefix("{"), "json.lines:read_json_lines"),
    TableFormat(_match_prefix("{", "["), "json.document:read_json_document"),
    TableFormat(_match_prefix("%", "@"), "arff:read_arff"),
    TableFormat(_match_substring("__label__"), "lines:read_fasttext"),
    TableFormat(_match_lines(_TERM_COUNT_PAIR_OR_COMMENT, 0, 2), "exercises.vectors:read_count_vectors"),
    TableFormat(_match_lines(_ADJACENT_NUMBERS, 1, 3), "exercises.count_tables:read_aligned_table"),
    TableFormat(_match_max_size(_MAX_EXERCISE_PAGE_BYTES), "exercises.pages:read_exercise_page"),
    TableFormat(_match_lines(_LIST_MARKER, 0, 1), "exercises.lists:read_enumerated_list"),
)


def read_table(file: DataFile, options: ReadOptions, require_labels: bool) -> Table:
    """Open `file` in the first format that accepts it, or else as delimited text or plain lines.

    Args:
        file: The file to read.
        options: The read options that the user set. The format infers the rest.
        require_labels: Whether only a parse that has labels is acceptable.

    Raises:
        InputError: The file is empty, malformed or in an unsupported format.
    """
    for table_format in BINARY_FORMATS:
        if table := table_format.open_table(file, options, require_labels):
            return table
    _reject_unsupported_bytes(file)
    _reject_unsupported_text(file, options)
    for table_format in TEXT_FORMATS:
        if table := table_format.open_table(file, options, require_labels):
            return table
    try:
        return sniff_text_table(file, options, require_labels)
    except MissingLabelsError:
        if table := read_exercise_page_fallback(file, options):
            return table
        raise


# Unsupported formats that users open by mistake. Each pattern maps to the rest of an error message.

_EXPORT_HINT = "which cannot be read. Export it as CSV or JSON Lines."
_UNSUPPORTED_BYTE_SIGNATURES = {
    rb"%PDF-": "is a PDF document, not a corpus.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "is a picture, not a corpus.",
    rb"(?s)FEA1.{0,16}\0": "is a Feather version 1 file. Write it again as version 2, or as Parquet.",
    rb"SQLite format 3\0": "is a database. Export its table as CSV.",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "is a 7z, rar or lz4 file. Unpack it first.",
    rb"PK\x03\x04|(?s:.{257})ustar[\0 ][0 ]": "is an archive inside an archive. Unpack it first.",
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch the real file with `git lfs pull`.",
    rb"\{\\rtf": "is a rich text document. Save it as plain text.",
}
_UNSUPPORTED_TEXT_SIGNATURES = {
    r"nbtui Naive Bayes model, format \d": "is a model, not a corpus. Give the file that it was trained on.",
    r"```\w*[\r\n]": "starts with a Markdown fence. Delete the ``` lines around the data.",
    r'(?:(?://|#|/\*)[^\r\n]*+\s++)++\[?\s*\{\s*"': (
        "starts with a comment, which JSON does not allow. Delete it."
    ),
    r"(?is)(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)?<(?:!doctype html|html|head|body)[\s>]": (
        "is a web page, not data. Use the link to the raw file or its download."
    ),
    r"(?i)<\?xml|<!doctype\s": f"is XML, {_EXPORT_HINT}",
}

_MAX_YAML_SAMPLE_LINES = 200
_MIN_YAML_LINE_FRACTION = 0.9
_YAML_KEY = r"""(?:"[^"\n]*"|'[^'\n]*'|[\w$][\w ./$-]{0,60}):"""
_YAML_DOCUMENT_START = r"(?:---|%YAML)(?:\s.*)?"
_YAML_LINE = rf"\s|-(?:\s|$)|---|\.\.\.|{_YAML_KEY}(?:\s|$)"
# Lines such as `comedy: fun` are a corpus, so YAML must also show one of these kinds of nesting.
_YAML_NESTING = (
    rf"(?m)^(?:- )?{_YAML_KEY}(?: +[|>&][\w+-]*)? *\n(?: +\S|- )"  # a key that opens a block
    rf"|^- +{_YAML_KEY} .*\n +{_YAML_KEY}"  # a list item with a second key
    r"|^- - .*\n +- "  # a list of lists
)

_XML_ROOT_TAG = r"(?s)(?:<!--.*?-->\s*)?<([^\W\d][\w:.-]*)(?:\s[^<>]*)?/?>"
# A document that was scraped from a web page can start with one of these tags.
_HTML_FRAGMENT_TAGS = ("p", "div", "span", "a", "b", "i", "em", "strong", "br")


def _reject_unsupported_bytes(file: DataFile) -> None:
    """Raise before `file` is decoded, because a decoding error would wrongly suggest another encoding."""
    prefix = file.peek_bytes(_SIGNATURE_BYTES)
    if Compression.from_content(prefix):
        raise InputError(f"{file.name} is compressed twice. Unpack it first.")
    for signature, message in _UNSUPPORTED_BYTE_SIGNATURES.items():
        if re.match(signature, prefix):
            raise InputError(f"{file.name} {message}")
    text = prefix.decode(file.codec, "replace").lstrip("\ufeff \t\r\n")
    for pattern, message in _UNSUPPORTED_TEXT_SIGNATURES.items():
        if re.match(pattern, text):
            raise InputError(f"{file.name} {message}")
    if text.count("\0") > max(len(text) // 10, 2):
        raise AmbiguousInputError(
            f"{file.name} is full of zero bytes, so it is binary, or text in a wide encoding with no "
            "byte-order mark. Save it as UTF-8, or give ",
            OptionReference("encoding"),
            " the one that it was saved in.",
        )


def _reject_unsupported_text(file: DataFile, options: ReadOptions) -> None:
    """Raise for text formats whose lines would otherwise be misread as a corpus."""
    if not file.leading_text and file.peek_text()[1]:
        raise InputError(f"There is nothing in {file.name}: it is empty.")
    if options.separator:
        return
    if _is_xml(file.leading_text):
        raise InputError(f"{file.name} is XML, {_EXPORT_HINT}")
    # An exercise with class headings over bulleted lists is also valid YAML.
    if _is_yaml(file.leading_text) and read_exercise_page(file, options, require_labels=True) is None:
        raise InputError(f"{file.name} is YAML, {_EXPORT_HINT}")


def _is_yaml(text: str) -> bool:
    lines = [line for line in text.splitlines()[:_MAX_YAML_SAMPLE_LINES] if line.strip() and line[0] != "#"]
    yaml_line_count = sum(bool(re.match(_YAML_LINE, line)) for line in lines)
    if not lines or yaml_line_count < _MIN_YAML_LINE_FRACTION * len(lines):
        return False
    return bool(re.fullmatch(_YAML_DOCUMENT_START, lines[0]) or re.search(_YAML_NESTING, "\n".join(lines)))


def _is_xml(text: str) -> bool:
    root = re.match(_XML_ROOT_TAG, text)
    if not root or root[1].lower() in _HTML_FRAGMENT_TAGS:
        return False
    # A document may start with a placeholder such as <user>, which is never closed.
    content = text[root.end() :]
    is_closed = root[0].endswith("/>") or f"</{root[1]}>" in content
    has_children = content.lstrip().startswith("<") and ("</" in content or "/>" in content)
    # In a table whose documents contain markup, each line ends with a label and not with a tag.
    first_line, *other_lines = (">" + content).rstrip().splitlines()
    ends_with_tag = not other_lines or first_line.rstrip().endswith(">") or other_lines[-1].endswith(">")
    return (is_closed or has_children) and ends_with_tag
