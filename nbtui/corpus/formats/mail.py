"""Detect and read mail: a single message, or an mbox file of many.

A message's text is its subject and its visible body. Attachments are omitted.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser

# Files in a directory are tested with `is_mail`, which must not load the email package.
lazy from email import message_from_bytes
lazy from email.message import Message
lazy from email.policy import default as default_policy

from nbtui.core.errors import InputError, OptionReference, UserMessage
from nbtui.core.limits import MAX_DOCUMENT_BYTES
from nbtui.corpus.formats.grid import batch_rows
from nbtui.corpus.sources.byte_stream import DataFile, resolve_declared_charset
from nbtui.corpus.table import ColumnSelection, MissingLabelsError, ReadOptions, RowBatch, Table

MAX_MAIL_HEADER_BYTES = 2**15
MAIL_COLUMN_NAMES = ["text", "subject", "from", "date"]

_MAX_MESSAGE_BYTES = 8 * MAX_DOCUMENT_BYTES  # This includes attachments, although they are omitted.
_FIELD_NAME_PATTERN = rb"[A-Za-z][\w.-]*:"
# The line that starts each message of an mbox. A line of a body may also start with "From", but it has no
# time of day and no header field below it.
_ENVELOPE_PATTERN = rb"From (?:[^\n]{0,300}\d:\d\d[^\n]{0,80}|\S*\s?)\n(?=%s)" % _FIELD_NAME_PATTERN
# Matches at the start of any file. The group is the first envelope line, if the file is an mbox.
_PREAMBLE_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*(%s)?" % _ENVELOPE_PATTERN)
_MESSAGE_SEPARATOR_PATTERN = re.compile(rb"\n" + _ENVELOPE_PATTERN)
_HEADER_PATTERN = re.compile(rb"(?:%s.*+\n(?:[ \t].*+\n)*+)++" % _FIELD_NAME_PATTERN)
# Fields that a mail program or server adds, and fields that a message has at most once.
_ORIGIN_FIELDS = {b"from", b"received", b"message-id", b"return-path", b"mime-version", b"content-type"}
_UNIQUE_FIELDS = {b"from", b"to", b"subject", b"date"}

# The group is the charset of an RFC 2047 encoded word, which a language tag may follow.
_ENCODED_WORD_CHARSET_PATTERN = re.compile(r"(?<==\?)([\w.:-]++)(?=(?:\*[\w-]*+)?\?[bBqQ]\?)")
_META_CHARSET_PATTERN = re.compile(rb"""(?i)<meta\s[^<>]{0,200}?charset\s*+=\s*+["']?([\w.:-]+)""")

_INVISIBLE_TAGS = ("script", "style")
_INLINE_TAGS = ("a", "b", "big", "em", "font", "i", "small", "span", "strong", "u")


class MailTable(Table):
    """The unlabelled messages in one file."""

    format_name = "Mail"
    row_unit = "message"
    fixed_selection = ColumnSelection((0,), None)

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self.column_names = list(MAIL_COLUMN_NAMES)
        self.load_sample_rows()

    def iter_batches(self, selection: ColumnSelection | None) -> Iterator[RowBatch]:
        parser = MailParser(self.file.codec)
        self._last_parser = parser
        messages = split_mail_messages(self.file.name, self.file.iter_chunks())
        rows = (parser.parse_message(self.file.name, message) for message in messages)
        return batch_rows(rows, is_sampling=selection is None)

    def get_notes(self) -> list[str]:
        return self._last_parser.get_notes()


@dataclass
class MailParser:
    """Parses messages into rows, and counts those with decoding errors."""

    codec: str  # For header fields, and for MIME parts that declare no usable charset.
    undecodable_count: int = 0

    def parse_message(self, file_name: str, content: bytes) -> list[str]:
        """Return a cell for each of `MAIL_COLUMN_NAMES` from the message `content`.

        Raises an `InputError` that names `file_name` if the message is malformed.
        """
        try:
            message = message_from_bytes(content)
            body = self._extract_body(message)
        except (RecursionError, ValueError, TypeError) as error:
            raise InputError(f"A message in {file_name} is damaged ({error}).") from error
        fields = {name.lower(): value for name, value in message.raw_items()}
        subject, sender, date = (self._decode_field(fields.get(name, "")) for name in MAIL_COLUMN_NAMES[1:])
        text = f"{subject}\n{body}".replace("\r\n", "\n").strip()
        self.undecodable_count += "\ufffd" in text
        return [text, subject, sender, date]

    def get_notes(self) -> list[str]:
        """Return a note for the user if any message so far had bytes that could not be decoded."""
        if not self.undecodable_count:
            return []
        return [
            UserMessage(
                f"Bytes that could not be decoded are shown as \ufffd in {self.undecodable_count:,} of the "
                "messages. ",
                OptionReference("encoding"),
                " names the encoding of mail that declares none.",
            )
        ]

    def _decode_field(self, raw_value: str) -> str:
        raw_bytes = raw_value.encode("ascii", "surrogateescape")
        value = " ".join(self._decode_bytes(raw_bytes, charset=None).split())
        if "=?" not in value:  # The header parser is slow, and only RFC 2047 encoded words need it.
            return value
        encoded_value = _ENCODED_WORD_CHARSET_PATTERN.sub(
            lambda match: resolve_declared_charset(match[1]) or self.codec, value[:MAX_MAIL_HEADER_BYTES]
        )
        try:
            return str(default_policy.header_factory("subject", encoded_value))
        except ValueError:
            return value

    def _extract_body(self, part: Message) -> str:
        """Return the text of `part`. Of alternatives, use the first non-blank one, preferring plain text."""
        if part.is_multipart():
            subparts: list[Message] = part.get_payload()  # type: ignore[assignment]
            inline_parts = [subpart for subpart in subparts if not _is_attachment(subpart)]
            if part.get_content_subtype() != "alternative":
                return "\n".join(filter(None, map(self._extract_body, inline_parts)))
            inline_parts.sort(key=lambda subpart: subpart.get_content_type() != "text/plain")
            return next(filter(str.strip, map(self._extract_body, inline_parts)), "")
        # A multipart without its boundary is parsed as a single part, and is treated as text.
        if part.get_content_maintype() not in ("text", "multipart"):
            return ""
        payload = part.get_payload(decode=True)
        content = payload if isinstance(payload, bytes) else b""
        charset = part.get_content_charset()
        if part.get_content_subtype() != "html":
            return self._decode_bytes(content, charset)
        if not charset and (meta_tag := _META_CHARSET_PATTERN.search(content)):
            charset = meta_tag[1].decode()
        return _extract_visible_text(self._decode_bytes(content, charset))

    def _decode_bytes(self, content: bytes, charset: str | None) -> str:
        """Decode `content` with the superset of `charset`. An unknown charset counts as undeclared."""
        # Mail programs declare ASCII by default, so it is no evidence against `codec`.
        is_ascii = charset in ("us-ascii", "ascii")
        try:
            if is_ascii:
                text = content.decode(self.codec)
            else:
                text = content.decode(resolve_declared_charset(charset) or self.codec, "replace")
        except ValueError:
            text = content.decode("cp1252" if is_ascii and self.codec == "utf-8" else self.codec, "replace")
        return text.encode(errors="replace").decode()  # UTF-7 can encode a lone surrogate.


class _VisibleTextParser(HTMLParser):
    """Collects the rendered text of HTML, with a newline for each tag that is not inline."""

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self._is_visible = True

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self._is_visible = tag not in _INVISIBLE_TAGS

    def handle_endtag(self, tag: str) -> None:
        self._is_visible = True
        if tag not in _INLINE_TAGS:
            self.fragments.append("\n")

    def handle_data(self, data: str) -> None:
        if self._is_visible:
            self.fragments.append(data.replace("\n", " "))


def read_mail(file: DataFile, options: ReadOptions, require_labels: bool) -> Table | None:
    """Return the messages in `file`, or None if it is not mail or `options` sets a separator.

    Raises `MissingLabelsError` if `require_labels` is set and `options` names no label column.
    """
    if options.separator or not is_mail(file.name, file.peek_bytes(MAX_MAIL_HEADER_BYTES)):
        return None
    if require_labels and not options.label:
        raise MissingLabelsError(
            f"{file.name} is mail, which has no labels. Open a directory that has an mbox or a subdirectory "
            "for each class, or add ",
            OptionReference("label_from_file", True),
            " to make the file's name the class.",
        )
    return MailTable(file)


def is_mail(file_name: str, leading_bytes: bytes) -> bool:
    """Return whether the file `file_name`, which starts with `leading_bytes`, is a message or an mbox.

    Ordinary text may start with "Subject:". Without an envelope line or the .eml extension, the header must
    therefore have several standard fields, including one of `_ORIGIN_FIELDS`.
    """
    preamble = _PREAMBLE_PATTERN.match(leading_bytes)
    header = preamble and _HEADER_PATTERN.match(leading_bytes, preamble.end())
    if not preamble or not header:
        return False
    field_counts = Counter(re.findall(rb"(?m)^([\w-]+):", header[0].lower()))
    standard_fields = field_counts.keys() & (_ORIGIN_FIELDS | _UNIQUE_FIELDS)
    is_mbox = bool(preamble[1])
    if is_mbox or file_name.lower().endswith(".eml"):
        return bool(standard_fields)
    # A corpus of `label: text` lines can have labels such as "from", but it repeats them.
    has_repeated_field = any(field_counts[field] >= 3 for field in _UNIQUE_FIELDS)
    return len(standard_fields) > 1 and bool(standard_fields & _ORIGIN_FIELDS) and not has_repeated_field


def split_mail_messages(file_name: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each message in the `chunks` of an mbox, or the single message of any other file.

    The `mailbox` module is not used because it cannot read from an archive. Raises an `InputError` that names
    `file_name` if a message exceeds the size limit.
    """
    buffer = b""
    is_mbox = False
    for chunk_index, chunk in enumerate(chunks):
        if chunk_index == 0 and (preamble := _PREAMBLE_PATTERN.match(chunk)):
            chunk = chunk[preamble.end() :]
            is_mbox = bool(preamble[1])
        buffer += chunk
        if is_mbox:
            *complete_messages, buffer = _MESSAGE_SEPARATOR_PATTERN.split(buffer)
            yield from map(_unescape_from_lines, complete_messages)
        if len(buffer) > _MAX_MESSAGE_BYTES:
            raise InputError(
                f"A message in {file_name} is over the limit of {_MAX_MESSAGE_BYTES // 2**20} MiB."
            )
    yield _unescape_from_lines(buffer) if is_mbox else buffer


def _unescape_from_lines(message: bytes) -> bytes:
    return message.replace(b"\n>From ", b"\nFrom ")


def _is_attachment(part: Message) -> bool:
    disposition = part.get_content_disposition()
    return disposition == "attachment" or (disposition is None and bool(part.get_filename()))


def _extract_visible_text(html: str) -> str:
    parser = _VisibleTextParser()
    # The parser fails on unknown marked sections, so they are turned into comments.
    parser.feed(html.replace("<![", "<!-["))
    parser.close()
    lines = (" ".join(line.split()) for line in "".join(parser.fragments).split("\n"))
    return "\n".join(filter(None, lines))
