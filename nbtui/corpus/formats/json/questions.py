"""The notations in which annotation tools store a record's label.

A question is one thing that annotators are asked about each record, and becomes one label column. Each
notation reads only confirmed responses, and writes a label so that it is confirmed.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from nbtui.corpus.formats.json.values import (
    JsonObject,
    KeyPath,
    format_json_cell,
    get_nested_value,
    set_nested_value,
)
from nbtui.corpus.schema.profile import NUMBER_PATTERN
from nbtui.corpus.table import UnsupportedEditError

# The JSON values that one annotator selected.
type Choices = list[Any]


@dataclass
class Question(ABC):
    """Reads and writes the label column `column_name`, which hides a record's own key of that name."""

    column_name: str

    @property
    def input_keys(self) -> list[str]:
        """The top-level keys whose values alone determine the choices. Empty for nested responses."""
        return []

    @abstractmethod
    def get_confirmed_choices(self, record: JsonObject) -> list[Choices]:
        """Return the choices of each confirmed response in `record`."""

    @abstractmethod
    def set_choices(self, record: JsonObject, choices: Choices) -> None:
        """Edit `record` in place so that its confirmed choices are `choices`, which may be empty."""

    def set_label_set(self, record: JsonObject, choices: Choices | None) -> None:
        """Like `set_choices`, but empty `choices` confirm that no label applies, and None is unlabelled."""
        self.set_choices(record, choices or [])


@dataclass
class FieldQuestion(Question):
    """A label, or an array of labels, under the first of `keys` that a record has."""

    keys: list[str]
    array_keys: set[str]

    @property
    def input_keys(self) -> list[str]:
        return self.keys

    def get_confirmed_choices(self, record: JsonObject) -> list[Choices]:
        value = record.get(self._find_key(record))
        return [] if value in (None, "") else [to_choices(value)]

    def set_choices(self, record: JsonObject, choices: Choices) -> None:
        key = self._find_key(record)
        record[key] = choices if key in self.array_keys else from_choices(choices)

    def set_label_set(self, record: JsonObject, choices: Choices | None) -> None:
        if choices is None:
            self.set_choices(record, [])  # The status marks the record as unlabelled.
        else:
            record[self._find_key(record)] = choices

    def _find_key(self, record: JsonObject) -> str:
        return next((key for key in self.keys if record.get(key) is not None), self.keys[0])


@dataclass
class CategoriesQuestion(Question):
    """spaCy's `cats`, an object at `path` with 1 for each label and 0 for the other classes.

    A value between 0 and 1 is a model's score, so it confirms nothing. `true_value` and `false_value` are the
    file's literals for 1 and 0.
    """

    path: KeyPath
    class_names: list[str]
    true_value: Any
    false_value: Any

    @property
    def input_keys(self) -> list[str]:
        return [self.path[0]]

    def get_confirmed_choices(self, record: JsonObject) -> list[Choices]:
        values = get_category_values(get_nested_value(record, self.path))
        choices = [name for name, value in values.items() if _equals_number(value, 1)]
        is_all_zero = bool(values) and all(_equals_number(value, 0) for value in values.values())
        return [choices] if choices or is_all_zero else []

    def set_label_set(self, record: JsonObject, choices: Choices | None) -> None:
        if choices is None:
            set_nested_value(record, self.path, self._encode_values({}))
        else:
            self.set_choices(record, choices)

    def set_choices(self, record: JsonObject, choices: Choices) -> None:
        names = [*get_category_values(get_nested_value(record, self.path)), *self.class_names]
        selected_values = {format_json_cell(choice) or "": self.true_value for choice in choices}
        values = dict.fromkeys(names, self.false_value) | selected_values
        set_nested_value(record, self.path, self._encode_values(values))

    def _encode_values(self, values: JsonObject) -> Any:
        return values


class CategoryListQuestion(CategoriesQuestion):
    """spaCy 2's form of `cats`: `[{"label": "billing", "value": 1.0}, ...]`."""

    def _encode_values(self, values: JsonObject) -> Any:
        return [{"label": name, "value": value} for name, value in values.items()]


@dataclass(frozen=True)
class StatusField:
    """A record's field that tells whether the label under one of `label_keys` is confirmed.

    The first of `unconfirmed_values` is written when a label is removed.
    """

    key: str
    confirmed_value: Any
    unconfirmed_values: tuple[Any, ...]
    label_keys: tuple[str, ...]

    def is_used_by(self, records: list[JsonObject]) -> bool:
        """Return whether most of the values that `records` have in this field are ones that it defines."""
        values = list(filter(None, (_normalize_status(record.get(self.key)) for record in records)))
        defined_values = set(map(_normalize_status, (self.confirmed_value, *self.unconfirmed_values)))
        return 2 * sum(value in defined_values for value in values) > len(values)

    def is_confirmed(self, record: JsonObject) -> bool:
        return _normalize_status(record.get(self.key)) == _normalize_status(self.confirmed_value)


@dataclass
class ReviewedQuestion(Question):
    """A `base_question` whose label counts only if the record's `status` confirms it."""

    base_question: Question
    status: StatusField

    @property
    def input_keys(self) -> list[str]:
        return [self.status.key, *self.base_question.input_keys]

    def get_confirmed_choices(self, record: JsonObject) -> list[Choices]:
        return self.base_question.get_confirmed_choices(record) if self.status.is_confirmed(record) else []

    def set_choices(self, record: JsonObject, choices: Choices) -> None:
        status = self.status
        self.base_question.set_choices(record, choices)
        record[status.key] = status.confirmed_value if choices else status.unconfirmed_values[0]

    def set_label_set(self, record: JsonObject, choices: Choices | None) -> None:
        status = self.status
        self.base_question.set_label_set(record, choices)
        record[status.key] = status.unconfirmed_values[0] if choices is None else status.confirmed_value


@dataclass
class ResponsesQuestion(Question):
    """Argilla's responses: an array at `responses_path` of objects, with their choices at `value_path`."""

    responses_path: KeyPath
    value_path: KeyPath = ("value",)

    def get_confirmed_choices(self, record: JsonObject) -> list[Choices]:
        return [
            to_choices(value)
            for response in self._get_responses(record)
            if _is_submitted(response, record) and (value := self._get_value(response)) is not None
        ]

    def set_choices(self, record: JsonObject, choices: Choices) -> None:
        has_arrays = any(
            isinstance(self._get_value(response), list) for response in self._get_responses(record)
        )
        self._set_value(record, choices if has_arrays else from_choices(choices), is_labeled=bool(choices))

    def set_label_set(self, record: JsonObject, choices: Choices | None) -> None:
        self._set_value(record, choices, is_labeled=choices is not None)

    def _get_value(self, response: JsonObject) -> Any:
        return get_nested_value(response, self.value_path)

    def _set_value(self, record: JsonObject, new_value: Any, is_labeled: bool) -> None:
        responses = self._get_responses(record)
        submitted_responses = [
            response
            for response in responses
            if self._get_value(response) is not None and _is_submitted(response, record)
        ]
        if is_labeled and not submitted_responses:
            submitted_responses = [{"user_id": None, "status": "submitted"}]
            responses += submitted_responses
        for response in submitted_responses:
            set_nested_value(response, self.value_path, new_value)
        self._set_responses(record, responses)

    def _get_responses(self, record: JsonObject) -> list[JsonObject]:
        return filter_objects(get_nested_value(record, self.responses_path))

    def _set_responses(self, record: JsonObject, responses: list[JsonObject]) -> None:
        set_nested_value(record, self.responses_path, responses)


@dataclass(kw_only=True)
class ResponseArraysQuestion(ResponsesQuestion):
    """Argilla's responses as parallel arrays, in the object at `responses_path`.

    `array_keys` maps each field of a response to the key of its array.
    """

    array_keys: dict[str, str]

    def _get_responses(self, record: JsonObject) -> list[JsonObject]:
        parent = to_object(get_nested_value(record, self.responses_path))
        arrays = [_to_array(parent.get(key)) for key in self.array_keys.values()]
        return [dict(zip(self.array_keys, values, strict=True)) for values in zip_longest(*arrays)]

    def _set_responses(self, record: JsonObject, responses: list[JsonObject]) -> None:
        for field, key in self.array_keys.items():
            set_nested_value(record, (*self.responses_path, key), [response[field] for response in responses])


@dataclass
class ControlQuestion(Question):
    """Label Studio's Choices control named `control`, which annotates the field `target` of a task's data."""

    annotations_key: str
    control: str
    target: str

    def get_confirmed_choices(self, record: JsonObject) -> list[Choices]:
        return [
            [choice for result in self._get_results(annotation) for choice in get_result_choices(result)]
            for annotation in self._get_annotations(record)
        ]

    def set_choices(self, record: JsonObject, choices: Choices) -> None:
        choices = [format_json_cell(choice) for choice in choices]
        annotations = self._get_annotations(record)
        results = [result for annotation in annotations for result in self._get_results(annotation)]
        for result in results:
            result["value"] = to_object(result.get("value")) | {"choices": choices}
        if results or not choices:
            return
        annotations = self._ensure_annotations(record)
        result = {
            "value": {"choices": choices},
            "from_name": self.control,
            "to_name": self.target,
            "type": "choices",
        }
        annotations[0]["result"] = [*_to_array(annotations[0].get("result")), result]

    def set_label_set(self, record: JsonObject, choices: Choices | None) -> None:
        if choices is not None:
            self._ensure_annotations(record)
            self.set_choices(record, choices)
            return
        # An annotation without a result confirms the empty set, so it has to be cancelled.
        for annotation in self._get_annotations(record):
            if len(self._get_results(annotation)) < len(_to_array(annotation.get("result"))):
                raise UnsupportedEditError("unlabelling a task would cancel the results of other controls")
            annotation["was_cancelled"] = True

    def _ensure_annotations(self, task: JsonObject) -> list[JsonObject]:
        """Return the confirmed annotations of `task`, after adding an empty one if it has none."""
        if not self._get_annotations(task):
            annotation = {"result": [], "was_cancelled": False}
            task[self.annotations_key] = [*_to_array(task.get(self.annotations_key)), annotation]
        return self._get_annotations(task)

    def _get_annotations(self, task: JsonObject) -> list[JsonObject]:
        return list(filter(is_confirmed_annotation, filter_objects(task.get(self.annotations_key))))

    def _get_results(self, annotation: JsonObject) -> list[JsonObject]:
        return [
            result for result in get_choice_results(annotation) if get_control_name(result) == self.control
        ]


def get_category_values(categories: Any) -> JsonObject:
    """Return the value of each class in `categories`, which is spaCy's `cats` in either form."""
    return to_object(categories) | {
        format_json_cell(entry.get("label")) or "": entry.get("value") for entry in filter_objects(categories)
    }


def is_confirmed_annotation(annotation: JsonObject) -> bool:
    """Return whether a Label Studio `annotation` is not skipped, rejected or an unreviewed prediction."""
    if annotation.get("was_cancelled") or annotation.get("skipped"):
        return False
    if last_action := annotation.get("last_action"):
        return last_action not in ("prediction", "rejected", "skipped")
    reviews = filter_objects(annotation.get("reviews"))
    reviews.sort(key=lambda review: format_json_cell(review.get("created_at")) or "")
    return not reviews or reviews[-1].get("accepted") is not False


def get_choice_results(annotation: JsonObject) -> list[JsonObject]:
    """Return the results of Choices controls in a Label Studio annotation, draft or prediction."""
    return [result for result in filter_objects(annotation.get("result")) if result.get("type") == "choices"]


def get_control_name(result: JsonObject) -> str:
    """Return the name of the control that produced a Label Studio `result`."""
    return format_json_cell(result.get("from_name")) or "label"


def get_result_choices(result: JsonObject) -> list[str]:
    """Return the choices in a Label Studio `result`, as cells."""
    choices = _to_array(get_nested_value(result, ("value", "choices")))
    return [format_json_cell(choice) or "" for choice in choices]


def to_choices(value: Any) -> Choices:
    """Return the choices in `value`, which is null, one choice or an array of choices."""
    return [choice for choice in (value if isinstance(value, list) else [value]) if choice not in (None, "")]


def from_choices(choices: Choices) -> Any:
    """Return None for no `choices`, the choice if there is one, and otherwise the list."""
    return choices[0] if len(choices) == 1 else choices or None


def filter_objects(value: Any) -> list[JsonObject]:
    """Return a new list of the objects in `value`, which is empty unless `value` is an array."""
    return [item for item in _to_array(value) if isinstance(item, dict)]


def to_object(value: Any) -> JsonObject:
    """Return `value` if it is an object, and otherwise an empty object."""
    return value if isinstance(value, dict) else {}


def _to_array(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _equals_number(value: Any, number: int) -> bool:
    cell = format_json_cell(value) or ""
    return cell == ("false", "true")[number] or (
        NUMBER_PATTERN.fullmatch(cell) is not None and float(cell.replace(",", ".")) == number
    )


def _normalize_status(value: Any) -> str:
    """Return `value` without the differences in case and padding that a spreadsheet introduces."""
    return (format_json_cell(value) or "").strip().casefold()


def _is_submitted(response: JsonObject, record: JsonObject) -> bool:
    """Return whether an Argilla `response` is submitted. If it has no status, that of `record` decides."""
    if status := response.get("status"):
        return bool(status == "submitted")
    return record.get("status") != "pending"
