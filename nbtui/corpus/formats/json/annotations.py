"""Detect the exports of annotation tools, and present their confirmed labels as columns.

A rejected, skipped, draft or merely suggested label leaves its row unlabelled. The tools differ only in their
notations, which are in `questions`.
"""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_quoted_list
from nbtui.corpus.formats.json.layouts import (
    JsonLayout,
    RecordsLayout,
    ValuesByKeyPath,
    build_json_record,
    make_unique_name,
)
from nbtui.corpus.formats.json.questions import (
    CategoriesQuestion,
    CategoryListQuestion,
    Choices,
    ControlQuestion,
    FieldQuestion,
    Question,
    ResponseArraysQuestion,
    ResponsesQuestion,
    ReviewedQuestion,
    StatusField,
    filter_objects,
    from_choices,
    get_category_values,
    get_choice_results,
    get_control_name,
    get_result_choices,
    is_confirmed_annotation,
    to_choices,
    to_object,
)
from nbtui.corpus.formats.json.values import (
    JSON_TOMBSTONE,
    JsonObject,
    KeyPath,
    format_json_cell,
    format_key_path,
    get_nested_value,
    set_nested_value,
)
from nbtui.corpus.schema.profile import NUMBER_PATTERN, ColumnProfile, rank_label_column_name
from nbtui.corpus.table import MAX_SAMPLE_ROWS, ReadOptions, UnsupportedEditError

_STATUS_FIELDS = (
    StatusField("answer", "accept", ("ignore", "reject"), ("accept", "label")),  # Prodigy
    StatusField("status", "Validated", ("Default", "Edited", "Discarded"), ("annotation",)),  # Argilla 1
    StatusField("is_confirmed", True, (False,), ("label", "labels")),  # doccano
)
_FLAT_ARGILLA_KEY_PATTERN = re.compile(r"(.+)\.(?:responses\.users|suggestion\.agent)")
_CATEGORY_VALUE_PATTERN = f"true|false|{NUMBER_PATTERN.pattern}"
# The literals for 1 and 0, by either of them. Other files get "1.0" and "0.0".
_CATEGORY_LITERALS: dict[object, tuple[object, object]] = {
    literal: pair for pair in [(True, False), (b"1", b"0"), ("1", "0"), ("1.0", "0.0")] for literal in pair
}
# Early versions of Label Studio called annotations "completions".
_ANNOTATIONS_KEYS = ("annotations", "completions")
LABEL_STUDIO_METADATA_KEYS = {
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
}


class AnnotationsLayout(JsonLayout):
    """The records of `base_layout`, with a column of confirmed labels for each of `questions`.

    A label cell is None, one label, or a list of several or of none. An added record starts as `new_record`.
    """

    def __init__(
        self,
        base_layout: JsonLayout,
        questions: list[Question],
        text_path: KeyPath | None = None,
        new_record: JsonObject | None = None,
    ) -> None:
        self.questions = questions
        self._base_layout = base_layout
        self._records = list(base_layout.rows)
        self._new_record = new_record or {}
        self._questions: dict[KeyPath, Question] = {
            (question.column_name,): question for question in questions
        }
        self.question_paths = self._questions.keys()
        self.rows = self.build_rows(self._records)
        self.text_path = text_path or base_layout.text_path
        self.label_path = self._select_label_path()

    @property
    def schema(self) -> tuple[object, ...]:
        """What was inferred from the records. Layouts with equal schemas read a record alike."""
        return self.questions, self.text_path, self.label_path

    def get_records(self) -> list[JsonObject]:
        return self._records

    def build_rows(self, records: list[JsonObject]) -> list[JsonObject]:
        """Return `records`, which need not be this layout's, each with a label cell for every question."""
        return [
            record | {question.column_name: _get_label_cell(question, record) for question in self.questions}
            for record in records
        ]

    def check_labels(self, path: KeyPath) -> None:
        self.check_record_labels(path, self._records, self.rows, range(1, len(self.rows) + 1))

    def check_record_labels(
        self, path: KeyPath, records: list[JsonObject], rows: list[JsonObject], row_numbers: Sequence[int]
    ) -> None:
        """Raise `InputError` if annotators disagree in column `path` of `rows`, which come from `records`.

        The message identifies a record by its id, or else by its entry in `row_numbers`.
        """
        if path not in self._questions:
            return
        for row_number, row, record in zip(row_numbers, rows, records, strict=True):
            if not isinstance(row[path[0]], list):
                continue
            task_id = format_json_cell(record.get("id")) or row_number
            labels = [format_json_cell(label) or "" for label in row[path[0]]]
            responses = self._questions[path].get_confirmed_choices(record)
            if len({frozenset(map(format_json_cell, choices)) for choices in responses if choices}) > 1:
                raise _build_disagreement_error(task_id, labels)

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        old_record = self._records[row_index]
        record = deepcopy(old_record)
        if path in self._questions and self.has_label_sets:
            self._questions[path].set_label_set(record, value)
        elif path in self._questions:
            self._questions[path].set_choices(record, to_choices(value))
        else:
            set_nested_value(record, path, value)
        self._records[row_index] = record
        for key, new_value in record.items():
            if key not in old_record or new_value != old_record[key]:
                self._base_layout.set_cell(row_index, (key,), new_value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        fields: ValuesByKeyPath = {(key,): deepcopy(value) for key, value in self._new_record.items()}
        fields |= {path: value for path, value in values.items() if path not in self._questions}
        self._records.append(deepcopy(build_json_record(fields)))
        self._base_layout.append_row(fields)
        for path in self._questions:
            if path in values:
                self.set_cell(-1, path, values[path])

    def delete_row(self, row_index: int) -> None:
        self._base_layout.delete_row(row_index)

    def get_edited_value(self) -> Any:
        return self._base_layout.get_edited_value()

    def _select_label_path(self) -> KeyPath | None:
        """Return the question whose name ranks highest as a label, or None if several are tied."""
        ranks = {path: rank_label_column_name(path[0].removesuffix(".responses")) for path in self._questions}
        best_paths = [path for path, rank in ranks.items() if rank == max(ranks.values())]
        # Inference would prefer a column of suggestions to the empty columns of unanswered questions.
        is_tied = len(best_paths) > 1 and any(
            row[key] is not None for row in self.rows for (key,) in best_paths
        )
        return None if is_tied else best_paths[0]


class SpacyParagraphsLayout(RecordsLayout):
    """spaCy 2's training file: `[{"paragraphs": [{"raw": ..., "cats": ...}]}]`. A row is a paragraph."""

    text_path = ("raw",)

    def __init__(self, documents: list[JsonObject]) -> None:
        self.value = documents
        self._locations = [
            (document["paragraphs"], index)
            for document in documents
            for index in range(len(document["paragraphs"]))
        ]
        self.rows = [paragraphs[index] for paragraphs, index in self._locations]

    def set_cell(self, row_index: int, path: KeyPath, value: Any) -> None:
        if path == self.text_path and self.rows[row_index].get("sentences"):
            raise UnsupportedEditError("the tokens under 'sentences' would no longer match the edited text")
        super().set_cell(row_index, path, value)

    def append_row(self, values: ValuesByKeyPath) -> None:
        super().append_row({("sentences",): [], **values})
        self.value[-1]["paragraphs"].append(self.rows[-1])

    def delete_row(self, row_index: int) -> None:
        paragraphs, index = self._locations[row_index]
        paragraphs[index] = JSON_TOMBSTONE


class LabelStudioMinLayout(RecordsLayout):
    """A JSON-MIN export. Each record has, in order, the task's data, its `id`, the labels and metadata."""

    def __init__(self, value: list[JsonObject]) -> None:
        super().__init__(value)
        label_keys = {
            key for record in value for key in _get_keys_from_id(record)
        } - LABEL_STUDIO_METADATA_KEYS
        self.label_path = (label_keys.pop(),) if len(label_keys) == 1 else None
        if self.label_path:
            key = self.label_path[0]
            values = [record[key] for record in value if record.get(key) is not None]
            if values and all("choices" in to_object(item) for item in values):  # The objects are flattened.
                self.label_path = (key, "choices")

    def check_labels(self, path: KeyPath) -> None:
        first_label_by_task: dict[str, str] = {}
        for row in self.rows:
            task_id = format_json_cell(row.get("id"))
            value = get_nested_value(row, path)
            choices = get_result_choices({"value": {"choices": value} if isinstance(value, list) else value})
            label = "; ".join(sorted(choices)) or format_json_cell(value)
            if task_id and label and first_label_by_task.setdefault(task_id, label) != label:
                raise _build_disagreement_error(task_id, [first_label_by_task[task_id], label])


def detect_annotation_export(layout: JsonLayout, options: ReadOptions) -> AnnotationsLayout | None:
    """Return an `AnnotationsLayout` over `layout` if its records are in an annotation notation."""
    if tasks_layout := _detect_label_studio_tasks(layout):
        return tasks_layout
    records = layout.rows
    sample = records[:MAX_SAMPLE_ROWS]
    if any(_iter_argilla_questions(sample)):
        questions = {question.column_name: question for question in _iter_argilla_questions(records)}
        return AnnotationsLayout(layout, list(questions.values()), _find_text_path(records, "fields", set()))
    question = _detect_categories(records, options)
    for status in _STATUS_FIELDS:
        if status.is_used_by(sample) and (
            base := question or _detect_label_field(records, status.label_keys)
        ):
            return AnnotationsLayout(layout, [ReviewedQuestion(base.column_name, base, status)])
    return AnnotationsLayout(layout, [question]) if question else None


def create_records_layout(records: list[JsonObject]) -> RecordsLayout:
    """Return the layout of an array of `records`, which may be spaCy's documents or a JSON-MIN export."""
    if all(map(_is_spacy_document, records)) and _collect_objects(records, "paragraphs"):
        return SpacyParagraphsLayout(records)
    is_min_export = any({"id", "annotator", "annotation_id"} <= record.keys() for record in records)
    return LabelStudioMinLayout(records) if is_min_export else RecordsLayout(records)


def _is_spacy_document(record: JsonObject) -> bool:
    paragraphs = record.get("paragraphs")
    return isinstance(paragraphs, list) and all("raw" in to_object(paragraph) for paragraph in paragraphs)


def _detect_label_studio_tasks(layout: JsonLayout) -> AnnotationsLayout | None:
    """Return a layout with a column for each Choices control. A single control's column is called "label"."""
    tasks = layout.rows
    if not all(isinstance(task.get("data"), dict) for task in tasks):
        return None
    array_keys = {key for task in tasks for key, value in task.items() if isinstance(value, list)}
    annotations_key = next((key for key in _ANNOTATIONS_KEYS if key in array_keys), "annotations")
    entries = _collect_objects(tasks, annotations_key)
    suggestions = _collect_objects(tasks, "drafts") + _collect_objects(tasks, "predictions")
    if array_keys.isdisjoint([annotations_key, "predictions"]) or not all(
        "result" in entry for entry in entries or suggestions
    ):
        return None
    # If no label is confirmed, the unconfirmed ones still name the control that a new label belongs to.
    targets_by_control = (
        _get_control_targets(list(filter(is_confirmed_annotation, entries)))
        or _get_control_targets(entries + suggestions)
        or {"label": "text"}
    )
    task_keys = {key for task in tasks for key in task}
    questions: list[Question] = []
    for control, target in targets_by_control.items():
        column_name = make_unique_name(control if len(targets_by_control) > 1 else "label", task_keys)
        questions.append(ControlQuestion(column_name, annotations_key, control, target))
    text_path = _find_text_path(tasks, "data", set(targets_by_control.values()))
    return AnnotationsLayout(layout, questions, text_path, new_record={annotations_key: [], "data": {}})


def _collect_objects(records: list[JsonObject], key: str) -> list[JsonObject]:
    return [item for record in records for item in filter_objects(record.get(key))]


def _get_control_targets(annotations: list[JsonObject]) -> dict[str, str]:
    return {
        get_control_name(result): format_json_cell(result.get("to_name")) or "text"
        for annotation in annotations
        for result in get_choice_results(annotation)
    }


def _find_text_path(records: list[JsonObject], parent_key: str, preferred_keys: set[str]) -> KeyPath | None:
    """Return the path of the only string under `parent_key`, or of the only one among `preferred_keys`."""
    string_keys = {
        key
        for record in records
        for key, value in to_object(record.get(parent_key)).items()
        if isinstance(value, str)
    }
    candidate_keys = string_keys & preferred_keys or string_keys
    return (parent_key, candidate_keys.pop()) if len(candidate_keys) == 1 else None


def _iter_argilla_questions(records: list[JsonObject]) -> Iterator[Question]:
    """Yield the questions that have a response or a suggestion in `records`. A question may be repeated."""
    keys = dict.fromkeys(key for record in records for key in record)
    if {"fields", "responses", "suggestions"} <= keys.keys():
        yield from _iter_nested_argilla_questions(records, set(keys))
    for key in keys:
        if match := _FLAT_ARGILLA_KEY_PATTERN.fullmatch(key):  # Argilla 2, flattened
            name = f"{match[1]}.responses"
            array_keys = {"value": name, "user_id": f"{name}.users", "status": f"{name}.status"}
            yield ResponseArraysQuestion(name, (), array_keys=array_keys)
        elif f"{key}-suggestion" in keys:  # Argilla 1, as a Hugging Face dataset
            values = [record[key] for record in records if record.get(key) is not None]
            if all(isinstance(value, list) and value == filter_objects(value) for value in values):
                yield ResponsesQuestion(key, (key,))
            elif all("status" in to_object(value) for value in values):
                array_keys = {field: field for field in ("user_id", "value", "status")}
                yield ResponseArraysQuestion(key, (key,), array_keys=array_keys)


def _iter_nested_argilla_questions(records: list[JsonObject], record_keys: set[str]) -> Iterator[Question]:
    # Argilla 2 keys responses and suggestions by question. Argilla 1 has an array with a response per user.
    keyed_names = [
        name
        for record in records
        for key in ("responses", "suggestions")
        for name in to_object(record.get(key))
    ]
    for name in dict.fromkeys(keyed_names):
        yield ResponsesQuestion(make_unique_name(name, record_keys), ("responses", name))
    responses = _collect_objects(records, "responses")
    names = [name for response in responses for name in to_object(response.get("values"))]
    names += [
        format_json_cell(suggestion.get("question_name")) or ""
        for suggestion in _collect_objects(records, "suggestions")
    ]
    for name in dict.fromkeys(filter(None, names)):
        yield ResponsesQuestion(
            make_unique_name(name, record_keys), ("responses",), ("values", name, "value")
        )


def _detect_categories(records: list[JsonObject], options: ReadOptions) -> Question | None:
    """Return the question for spaCy's `cats`, unless the label is another field or one of the categories."""
    keys = {key for record in records[:MAX_SAMPLE_ROWS] for key in record}
    # spaCy's training examples are often `[text, {"cats": ...}]`, whose columns are named by index.
    path = ("[1]", "cats") if "[1]" in keys else ("cats",)
    is_label_a_category = (options.label or "").startswith(f"{format_key_path(path)}.")
    has_other_label = options.label != "cats" and keys & {"label", "accept"}
    if path[0] not in keys or is_label_a_category or has_other_label:
        return None
    categories = list(filter(None, (get_nested_value(record, path) for record in records)))
    pairs = [pair for category in categories for pair in get_category_values(category).items()]
    class_names = list(dict.fromkeys(name for name, _ in pairs))
    values = [value for _, value in pairs if value is not None]
    value_profile = ColumnProfile({format_json_cell(value) or "" for value in values})
    if len(class_names) < 2 or not value_profile.matches_all(_CATEGORY_VALUE_PATTERN):
        return None
    question_class = CategoryListQuestion if isinstance(categories[0], list) else CategoriesQuestion
    literals = _CATEGORY_LITERALS.get(values[0], (b"1.0", b"0.0"))
    return question_class("cats", path, class_names, *literals)


def _detect_label_field(records: list[JsonObject], label_keys: tuple[str, ...]) -> Question | None:
    keys = [key for key in label_keys if any(key in record for record in records)]
    array_keys = {key for key in keys if any(isinstance(record.get(key), list) for record in records)}
    return FieldQuestion(keys[0], keys, array_keys) if keys else None


def _get_label_cell(question: Question, record: JsonObject) -> Any:
    responses = question.get_confirmed_choices(record)
    choices = _deduplicate_choices([choice for choices in responses for choice in choices])
    return from_choices(choices) if choices or not responses else []


def _deduplicate_choices(choices: Choices) -> Choices:
    return list({format_json_cell(choice): choice for choice in choices}.values())


def _get_keys_from_id(record: JsonObject) -> list[str]:
    """Return the keys of a JSON-MIN `record` from "id" up to, but not including, "annotator"."""
    keys = list(record)
    return keys[keys.index("id") : keys.index("annotator")] if {"id", "annotator"} <= record.keys() else []


def _build_disagreement_error(task_id: object, labels: list[str]) -> InputError:
    return InputError(
        f"The annotators of task {task_id} disagree: {format_quoted_list(labels)}. "
        "Resolve the conflict in the annotation tool and export again."
    )
