"""The layout of intents, as in a chatbot's training data, where each record lists the texts of one label."""

from collections import Counter
from copy import deepcopy
from typing import Any

from nbtui.core.errors import InputError
from nbtui.core.labels import get_label_key
from nbtui.corpus.formats.json.layouts import (
    JsonLayout,
    KeyedRecordsLayout,
    ValuesByKeyPath,
    build_json_record,
)
from nbtui.corpus.formats.json.values import (
    JSON_TOMBSTONE,
    JsonNumber,
    JsonObject,
    KeyPath,
    format_json_cell,
    format_key_path,
    get_nested_value,
)
from nbtui.corpus.schema.profile import rank_label_column_name, rank_text_column_name
from nbtui.corpus.table import ReadOptions, UnsupportedEditError

_MAX_SAMPLE_RECORDS = 500
_EXAMPLES_KEY_SUFFIXES = (
    "patterns",
    "examples",
    "utterances",
    "phrases",
    "samples",
    "queries",
    "expressions",
)


class IntentsLayout(JsonLayout):
    """Records that each have a label under `label_key` and an array of texts under `text_key`.

    A row is one text, with the other fields of its intent. Relabelling moves the text to another intent.
    """

    text_path: KeyPath
    label_path: KeyPath

    def __init__(self, base_layout: JsonLayout, text_key: str, label_key: str) -> None:
        self.text_path = (text_key,)
        self.label_path = (label_key,)
        self._text_key = text_key
        self._label_key = label_key
        self._base_layout = base_layout
        self._intents = list(base_layout.rows)  # Edits append the intents that they create.
        self._row_locations = [
            (intent_index, text_index)
            for intent_index in range(len(self._intents))
            for text_index in range(len(self._get_texts(intent_index)))
        ]
        self.rows = [
            self._intents[intent_index] | {text_key: self._get_texts(intent_index)[text_index]}
            for intent_index, text_index in self._row_locations
        ]
        self._intent_index_by_class: dict[str, int] = {}
        for intent_index, intent in enumerate(self._intents):
            self._intent_index_by_class.setdefault(_get_class_key(intent.get(label_key)), intent_index)

    def apply_edits(
        self,
        changed_rows: dict[int, ValuesByKeyPath],
        added_rows: list[ValuesByKeyPath],
        deleted_row_indices: list[int],
    ) -> None:
        self._rename_intents(changed_rows, set(deleted_row_indices))
        # The label is set last, so that a text that moves to another intent has been edited already.
        ordered_changes = {
            row_index: dict(sorted(values.items(), key=lambda item: item[0] == self.label_path))
            for row_index, values in changed_rows.items()
        }
        super().apply_edits(ordered_changes, added_rows, deleted_row_indices)

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        intent_index, text_index = self._row_locations[row_index]
        texts = self._get_texts(intent_index)
        if path == self.text_path:
            texts[text_index] = value
        elif path != self.label_path:
            self._set_intent_field(intent_index, path, value)
        elif self._intent_index_by_class.get(_get_class_key(value)) != intent_index:
            text = texts[text_index]
            texts[text_index] = JSON_TOMBSTONE
            fields: ValuesByKeyPath = {(key,): field for key, field in self._intents[intent_index].items()}
            self._add_text(text, fields | {self.label_path: value})

    def append_row(self, values: ValuesByKeyPath) -> None:
        intent_index = self._add_text(values.get(self.text_path), {self.label_path: None} | values)
        for path, value in values.items():
            if path not in (self.text_path, self.label_path):
                self._set_intent_field(intent_index, path, value)

    def delete_row(self, row_index: int) -> None:
        intent_index, text_index = self._row_locations[row_index]
        self._get_texts(intent_index)[text_index] = JSON_TOMBSTONE

    def get_edited_value(self) -> Any:
        return self._base_layout.get_edited_value()

    def _get_texts(self, intent_index: int) -> list[Any]:
        texts = self._intents[intent_index].get(self._text_key)
        if texts and not isinstance(texts, list):
            raise InputError(
                f"Item {intent_index + 1} must have an array under {self._text_key!r}, like the other items."
            )
        return texts or []

    def _rename_intents(
        self, changed_rows: dict[int, ValuesByKeyPath], deleted_row_indices: set[int]
    ) -> None:
        """Rename each intent whose texts all get the same new class, which preserves its other fields."""
        new_labels_by_intent: dict[int, list[Any]] = {}
        for row_index, (intent_index, _) in enumerate(self._row_locations):
            if row_index not in deleted_row_indices:
                new_label = changed_rows.get(row_index, {}).get(self.label_path)
                new_labels_by_intent.setdefault(intent_index, []).append(new_label)
        for intent_index, (label, *other_labels) in new_labels_by_intent.items():
            is_new_class = label and _get_class_key(label) not in self._intent_index_by_class
            if is_new_class and all(other_label == label for other_label in other_labels):
                old_class_key = _get_class_key(self._intents[intent_index].get(self._label_key))
                if self._intent_index_by_class.get(old_class_key) == intent_index:
                    del self._intent_index_by_class[old_class_key]
                self._base_layout.set_cell(intent_index, self.label_path, label)
                self._intent_index_by_class[_get_class_key(label)] = intent_index

    def _add_text(self, text: Any, fields: ValuesByKeyPath) -> int:
        """Append `text` to the intent of the label in `fields`, and return that intent's index.

        If the label has no intent, one is created from `fields`.
        """
        class_key = _get_class_key(fields[self.label_path])
        if class_key not in self._intent_index_by_class:
            new_fields: ValuesByKeyPath = deepcopy(fields | {self.text_path: []})
            self._intent_index_by_class[class_key] = len(self._intents)
            self._intents.append(build_json_record(new_fields))
            self._base_layout.append_row(new_fields)
        intent_index = self._intent_index_by_class[class_key]
        intent = self._intents[intent_index]
        if not isinstance(intent.get(self._text_key), list):
            intent[self._text_key] = []
            self._base_layout.set_cell(intent_index, self.text_path, intent[self._text_key])
        intent[self._text_key].append(text)
        return intent_index

    def _set_intent_field(self, intent_index: int, path: KeyPath, value: Any) -> None:
        """Set a field that all texts of an intent share. It can change only if there is at most one text."""
        if get_nested_value(self._intents[intent_index], path) == value:
            return
        if len(self._get_texts(intent_index)) > 1:
            raise UnsupportedEditError(
                f"the texts of a label share one {format_key_path(path)!r}, and these would differ"
            )
        self._base_layout.set_cell(intent_index, path, value)


def detect_intents_layout(layout: JsonLayout, options: ReadOptions) -> IntentsLayout | None:
    """Return an `IntentsLayout` over `layout` if each of its records lists the texts of one label.

    If `options.text` is set, it must name one array of strings.
    """
    records = layout.rows[:_MAX_SAMPLE_RECORDS]
    keys = dict.fromkeys(key for record in records for key in record)
    array_keys = [key for key in keys if all(is_string_list(record.get(key) or []) for record in records)]
    scalar_keys = [
        key for key in keys if all(isinstance(record.get(key), str | JsonNumber | None) for record in records)
    ]
    label_key = _find_label_key(layout, scalar_keys, has_examples=any(map(_is_examples_key, array_keys)))
    if label_key is None:
        return None
    text_keys = [key for key in array_keys if _is_array_of_documents(records, key, label_key)]
    if not text_keys or any(rank_text_column_name(key) == 3 for key in scalar_keys):
        return None
    if options.text:
        text_keys = [key for key in array_keys if list(options.text) == [key]]
    elif not _is_examples_key(text_keys[0]) and any(rank_text_column_name(key) for key in scalar_keys):
        return None
    return IntentsLayout(layout, max(text_keys, key=_is_examples_key), label_key) if text_keys else None


def is_string_list(value: Any) -> bool:
    """Return whether `value` is an array of only strings and nulls."""
    return isinstance(value, list) and all(item is None or isinstance(item, str) for item in value)


def is_phrase_list(values: list[Any]) -> bool:
    """Return whether over a third of `values` have several words, which tokens and labels rarely do."""
    return 3 * sum(isinstance(value, str) and " " in value.strip() for value in values) > len(values)


def _is_examples_key(key: str) -> bool:
    return key.lower().endswith(_EXAMPLES_KEY_SUFFIXES)


def _find_label_key(layout: JsonLayout, scalar_keys: list[str], has_examples: bool) -> str | None:
    candidates = sorted(filter(rank_label_column_name, scalar_keys), key=rank_label_column_name, reverse=True)
    candidates += [key for key in scalar_keys if key.lower() == "name"]
    # If a record has other scalars and no examples, its key may be a document id instead of a label.
    may_use_row_key = has_examples or len(scalar_keys) == 1
    if may_use_row_key and isinstance(layout, KeyedRecordsLayout) and layout.index.key_path:
        candidates.append(layout.index.key_path[0])
    return candidates[0] if candidates else None


def _is_array_of_documents(records: list[JsonObject], key: str, label_key: str) -> bool:
    """Return whether the arrays under `key` list separate documents.

    A document split into tokens or sentences is also an array, but such records repeat their labels.
    """
    texts = [text for record in records for text in record.get(key) or []]
    label_counts = Counter(record[label_key] for record in records if record.get(label_key) is not None)
    if not texts or len(label_counts) <= label_counts.total() / 2:
        return False
    return _is_examples_key(key) or (bool(rank_text_column_name(key)) and is_phrase_list(texts))


def _get_class_key(label: Any) -> str:
    return get_label_key(format_json_cell(label) or "")
