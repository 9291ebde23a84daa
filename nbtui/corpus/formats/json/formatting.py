"""Serialize an edited JSON value so that its unchanged parts keep their original text.

New members imitate the whitespace and escaping of their neighbours.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from nbtui.corpus.formats.json.values import JSON_DECODER, JSON_TOMBSTONE, SURROGATE_PATTERN, serialize_json

_SEPARATOR_PATTERN = re.compile(r"[\s,:\ufeff]*")

# The separator that precedes a member, and the member's text, including its key.
type _FormattedMember = tuple[str, str]


@dataclass(frozen=True)
class JsonStyle:
    """The whitespace and separators of one array or object, and whether strings are escaped to ASCII."""

    ensure_ascii: bool
    opening_whitespace: str = ""  # After the opening bracket.
    item_separator: str = ", "
    closing_whitespace: str = ""  # Before the closing bracket.
    key_separator: str = ": "

    def get_nested_style(self) -> JsonStyle:
        """Return the style of a container one level deeper."""
        if "\n" not in self.opening_whitespace:
            return replace(self, item_separator=", " if "\n" in self.item_separator else self.item_separator)
        indent = self.opening_whitespace.removeprefix(self.closing_whitespace).lstrip("\r\n")
        opening_whitespace = self.opening_whitespace + indent
        return replace(
            self,
            opening_whitespace=opening_whitespace,
            item_separator=f",{opening_whitespace}",
            closing_whitespace=self.opening_whitespace,
        )


@dataclass(frozen=True)
class _Member:
    """One element of an array or member of an object, with its source text."""

    separator: str  # The text since the opening bracket or the previous member.
    key: str | None  # None in an array.
    key_text: str  # The key's literal and its colon.
    value_text: str
    value: Any


def patch_json_text(text: str, new_value: Any, default_style: JsonStyle) -> str:
    """Return `text` with its JSON value replaced by `new_value`, rewriting only the parts that differ.

    Args:
        text: A file or a line. The whitespace and byte-order mark around its value are preserved.
        new_value: The edited value. Deleted members are `JSON_TOMBSTONE`, and added elements come last.
        default_style: The style to use where `text` has no member to imitate.
    """
    start = _skip_separators(text, 0)
    old_value, end = JSON_DECODER.raw_decode(text, start)
    return text[:start] + _patch_value(text[start:end], old_value, new_value, default_style) + text[end:]


def format_json_value(value: Any, style: JsonStyle) -> str:
    """Serialize `value` in `style`, omitting members that are `JSON_TOMBSTONE`."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=style.ensure_ascii or bool(SURROGATE_PATTERN.search(value)))
    if not isinstance(value, dict | list):
        return serialize_json(value)
    nested_style = style.get_nested_style()
    members = [
        _format_member(key, item, style, nested_style)
        for key, item in _to_mapping(value).items()
        if item is not JSON_TOMBSTONE
    ]
    return _join_members("{}" if isinstance(value, dict) else "[]", members, style)


def _patch_value(text: str, old_value: Any, new_value: Any, default_style: JsonStyle) -> str:
    """Return the text of `new_value`, reusing `text`, the source of `old_value`, where the two are equal."""
    if old_value == new_value:
        return text
    if not isinstance(old_value, dict | list) or type(old_value) is not type(new_value):
        return format_json_value(new_value, default_style)
    members = list(_iter_members(text))
    style = _infer_style(text, members, default_style)
    nested_style = style.get_nested_style()
    old_items = _to_mapping(old_value)
    new_items = _to_mapping(new_value)

    formatted_members = []
    for index, member in enumerate(members):
        key = index if member.key is None else member.key
        value = new_items.get(key, JSON_TOMBSTONE)
        if value is JSON_TOMBSTONE:
            continue
        # Only the last of duplicate keys was read. The others stay intact unless that one is edited.
        if value == old_items[key]:
            value_text = member.value_text
        else:
            value_text = _patch_value(member.value_text, member.value, value, nested_style)
        formatted_members.append((member.separator, member.key_text + value_text))

    added_items = {
        key: value for key, value in new_items.items() if key not in old_items and value is not JSON_TOMBSTONE
    }
    if added_items and members and (last_text := members[-1].value_text).startswith(("[", "{")):
        nested_style = _infer_style(last_text, list(_iter_members(last_text)), nested_style)
    formatted_members += [
        _format_member(key, value, style, nested_style) for key, value in added_items.items()
    ]
    return _join_members(text[0] + text[-1], formatted_members, style)


def _iter_members(container_text: str) -> Iterator[_Member]:
    end = 1
    while (start := _skip_separators(container_text, end)) < len(container_text) - 1:
        separator = container_text[end:start]
        key = None
        value_start = start
        if container_text[0] == "{":
            key, key_end = JSON_DECODER.raw_decode(container_text, start)
            value_start = _skip_separators(container_text, key_end)
        value, end = JSON_DECODER.raw_decode(container_text, value_start)
        yield _Member(
            separator, key, container_text[start:value_start], container_text[value_start:end], value
        )


def _skip_separators(text: str, offset: int) -> int:
    match = _SEPARATOR_PATTERN.match(text, offset)
    return match.end() if match else offset


def _infer_style(container_text: str, members: list[_Member], default_style: JsonStyle) -> JsonStyle:
    if not members:
        return default_style
    opening_whitespace = members[0].separator
    key_separator = members[-1].key_text.rpartition('"')[2] or default_style.key_separator
    if len(members) > 1:
        item_separator = members[-1].separator
    elif "\n" in opening_whitespace:
        item_separator = f",{opening_whitespace}"
    else:
        item_separator = ", " if key_separator.endswith(" ") else ","
    last_member_end = len(container_text[:-1].rstrip())
    closing_whitespace = container_text[last_member_end:-1]
    return JsonStyle(
        default_style.ensure_ascii, opening_whitespace, item_separator, closing_whitespace, key_separator
    )


def _format_member(key: str | int, value: Any, style: JsonStyle, value_style: JsonStyle) -> _FormattedMember:
    key_text = format_json_value(key, style) + style.key_separator if isinstance(key, str) else ""
    return style.item_separator, key_text + format_json_value(value, value_style)


def _join_members(brackets: str, members: list[_FormattedMember], style: JsonStyle) -> str:
    """Enclose `members` in the two `brackets`. The first member's separator is dropped."""
    if not members:
        return brackets
    _, first_text = members[0]
    body = first_text + "".join(separator + text for separator, text in members[1:])
    return f"{brackets[0]}{style.opening_whitespace}{body}{style.closing_whitespace}{brackets[1]}"


def _to_mapping(container: Any) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))
