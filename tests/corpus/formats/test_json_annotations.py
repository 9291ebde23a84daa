"""Only the confirmed labels of an annotation export are read, and edited labels are saved as confirmed."""

import json

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.formats.json import document, lines
from nbtui.corpus.table import UnsupportedEditError
from tests.corpus.formats.test_json import format_json_lines, make_annotation, make_task, read_all_batches
from tests.corpus.formats.test_json_patcher import PatchableFile
from tests.corpus.helpers import REVIEW_ROWS


def make_prodigy_binary(text, label, status):
    return {"text": text, "label": label, "_input_hash": len(text)} | ({"answer": status} if status else {})


def make_prodigy_choice(text, label, status):
    return {"text": text, "options": [{"id": "pos"}, {"id": "neg"}], "accept": [label], "answer": status}


def make_argilla_legacy(text, label, status):
    prediction = [{"label": "neg", "score": 0.9}]
    return {
        "text": text,
        "inputs": {"text": text},
        "prediction": prediction,
        "annotation": label,
        "status": status,
    }


def make_responses(label, status):
    return [{"user_id": "u1", "value": label, "status": status}] if status else []


def make_argilla_dataset(text, label, status):
    return {"text": text, "mood": make_responses(label, status), "mood-suggestion": label}


def make_argilla_dataset_arrays(text, label, status):
    responses = make_responses(label, status)
    arrays = {key: [response[key] for response in responses] for key in ("user_id", "value", "status")}
    return {"text": text, "mood": arrays, "mood-suggestion": label}


def make_argilla_feedback(text, label, status):
    responses = [{"user_id": "u1", "values": {"mood": {"value": label}}, "status": status}] if status else []
    suggestions = [{"question_name": "mood", "value": label}]
    return {"fields": {"review": text}, "responses": responses, "suggestions": suggestions}


def make_argilla_nested(text, label, status):
    return {
        "fields": {"review": text},
        "suggestions": {"label": {"value": label, "score": 0.9, "agent": "model"}},
        "responses": {"label": [{"value": label, "user_id": "u1"}]} if status else {},
        "status": status or "pending",
    }


def make_argilla_flat(text, label, status, question="label"):
    return {
        "text": text,
        f"{question}.responses": status and [label],
        f"{question}.responses.users": status and ["u1"],
        f"{question}.responses.status": status and [status],
        f"{question}.suggestion": label,
        f"{question}.suggestion.agent": "model",
    }


def make_label_studio(text, label, status):
    annotation = make_annotation(label)
    fields_by_status = {
        "submitted": {"annotations": [annotation]},
        "cancelled": {"annotations": [make_annotation(label, cancelled=True)]},
        "rejected": {"annotations": [annotation | {"last_action": "rejected"}]},
        "converted": {"annotations": [annotation | {"last_action": "prediction"}]},
        "reviewed": {"annotations": [annotation | {"reviews": [{"accepted": False}]}]},
        "draft": {"drafts": [annotation]},
        "predicted": {"predictions": [annotation]},
    }
    return make_task(len(text), text) | fields_by_status[status]


def make_doccano(text, label, status):
    return {
        "id": len(text),
        "text": text,
        "label": [label] if status is not None else [],
        "is_confirmed": status,
    }


def make_spacy(text, label, score):
    return {"text": text, "cats": {"pos": 0.0, "neg": 0.0} | {label: score}}


def make_spacy_list(text, label, score):
    values = make_spacy(text, label, score)["cats"]
    return {"text": text, "cats": [{"label": name, "value": value} for name, value in values.items()]}


RESPONSE_STATUSES = ["submitted", "draft", "discarded", None]
# The first status of each notation is the confirmed one.
STATUSES_BY_FACTORY = {
    make_prodigy_binary: ["accept", "reject", "ignore", None],
    make_prodigy_choice: ["accept", "reject", "ignore"],
    make_argilla_legacy: ["Validated", "Default", "Edited", "Discarded"],
    make_argilla_dataset: RESPONSE_STATUSES,
    make_argilla_dataset_arrays: RESPONSE_STATUSES,
    make_argilla_feedback: RESPONSE_STATUSES,
    make_argilla_nested: ["completed", "pending", None],
    make_argilla_flat: RESPONSE_STATUSES,
    make_label_studio: ["submitted", "cancelled", "rejected", "converted", "reviewed", "draft", "predicted"],
    make_doccano: [True, False, None],
    make_spacy: [1.0, 0.0, 0.93],
    make_spacy_list: [1.0, 0.0, 0.93],
}
for_each_notation = pytest.mark.parametrize("make_record", STATUSES_BY_FACTORY)
for_each_serializer = pytest.mark.parametrize("serialize", [format_json_lines, json.dumps])


def build_export(make_record):
    """Return records with confirmed and then unconfirmed labels, and the expected (text, label) pairs."""
    confirmed_status, *other_statuses = STATUSES_BY_FACTORY[make_record]
    records = [make_record(text, label, confirmed_status) for text, label in REVIEW_ROWS]
    texts = [f"this one is {status}" for status in other_statuses]
    records += [make_record(text, "pos", status) for text, status in zip(texts, other_statuses, strict=True)]
    return records, [*REVIEW_ROWS, *((text, None) for text in texts)]


def save_labels(path, labels_by_row):
    file = PatchableFile(path)
    changed = {index: {file.selection.label_index: label} for index, label in labels_by_row.items()}
    return file.apply_edits(changed)


@for_each_notation
@for_each_serializer
def test_unconfirmed_labels_leave_rows_unlabeled(read_pairs, make_record, serialize):
    records, expected = build_export(make_record)
    assert read_pairs(serialize(records)) == expected


@for_each_notation
def test_export_without_confirmed_labels_has_no_labels(read_pairs, make_record):
    status = STATUSES_BY_FACTORY[make_record][1]
    records = [make_record(text, label, status) for text, label in REVIEW_ROWS]
    assert read_pairs(json.dumps(records), require_labels=False) == [(text, None) for text, _ in REVIEW_ROWS]


@for_each_notation
@for_each_serializer
@pytest.mark.parametrize("label", ["pos", "mixed"])
def test_edits_round_trip(write_file, read_pairs, make_record, serialize, label):
    records, pairs = build_export(make_record)
    file = PatchableFile(write_file(serialize(records)))
    [text_index] = file.selection.text_indices
    label_index = file.selection.label_index
    changed = {index: {label_index: label} for index in range(3, len(records))} | {0: {label_index: ""}}
    added = [{text_index: "a new one", label_index: label}, {text_index: "not labelled yet"}]
    content = file.apply_edits(changed, deleted=[1], added=added)
    relabeled_pairs = [(text, label) for text, _ in pairs[3:]]
    added_pairs = [("a new one", label), ("not labelled yet", None)]
    assert read_pairs(content) == [(pairs[0][0], None), pairs[2], *relabeled_pairs, *added_pairs]


@pytest.mark.parametrize(
    ("make_record", "changed_fields"),
    [
        (make_prodigy_binary, {"label": "neg", "answer": "accept"}),
        (make_prodigy_choice, {"accept": ["neg"], "answer": "accept"}),
        (make_argilla_legacy, {"annotation": "neg", "status": "Validated"}),
        (
            make_argilla_dataset,
            {
                "mood": [
                    *make_responses("pos", "draft"),
                    {"user_id": None, "status": "submitted", "value": "neg"},
                ]
            },
        ),
        (
            make_argilla_flat,
            {
                "label.responses": ["pos", "neg"],
                "label.responses.users": ["u1", None],
                "label.responses.status": ["draft", "submitted"],
            },
        ),
        (
            make_label_studio,
            {"annotations": [make_annotation("pos", cancelled=True), make_annotation("neg")]},
        ),
        (make_doccano, {"label": ["neg"], "is_confirmed": True}),
        (make_spacy, {"cats": {"pos": 0.0, "neg": 1.0}}),
        (make_spacy_list, {"cats": [{"label": "pos", "value": 0.0}, {"label": "neg", "value": 1.0}]}),
    ],
)
def test_labeling_changes_only_the_label_and_its_status(write_file, make_record, changed_fields):
    records, _ = build_export(make_record)
    index = len(REVIEW_ROWS)
    content = save_labels(write_file(format_json_lines(records)), {index: "neg"})
    records[index] |= changed_fields
    assert content.decode() == format_json_lines(records)


@for_each_notation
def test_json_copy_preserves_unconfirmed_labels(write_file, make_record):
    records, _ = build_export(make_record)
    _, [batch] = read_all_batches(write_file(format_json_lines(records)))
    assert list(map(json.loads, batch.json_objects)) == json.loads(json.dumps(records))


def test_export_stored_as_columns_round_trips(write_file, read_pairs):
    records, expected = build_export(make_argilla_flat)
    content = json.dumps({key: [record[key] for record in records] for key in records[0]})
    assert read_pairs(content) == expected
    assert read_pairs(save_labels(write_file(content), {6: "neg"}))[6] == (expected[6][0], "neg")


def test_label_studio_predictions_name_the_control_of_a_new_label(write_file):
    tasks = [{"data": {"body": text}, "predictions": [make_annotation(label)]} for text, label in REVIEW_ROWS]
    saved_tasks = json.loads(save_labels(write_file(json.dumps(tasks)), {0: "neg"}))
    assert json.dumps(saved_tasks[0]) == json.dumps(tasks[0] | {"annotations": [make_annotation("neg")]})


def test_several_questions_are_separate_columns(read_pairs):
    records = [
        make_argilla_flat(text, "low", "submitted", "urgency") | make_argilla_flat(text, label, "submitted")
        for text, label in REVIEW_ROWS
    ]
    assert read_pairs(json.dumps(records)) == REVIEW_ROWS
    assert read_pairs(json.dumps(records), label="urgency.responses")[0][1] == "low"


@pytest.mark.parametrize(
    ("make_record", "fields", "message"),
    [
        (
            make_argilla_dataset,
            {"mood": make_responses(["pos", "neg"], "submitted") + make_responses(["neg"], "submitted")},
            "annotators of task 1 disagree",
        ),
        (
            make_argilla_dataset,
            {"mood": make_responses("pos", "submitted") + make_responses("neg", "submitted")},
            "annotators of task 1 disagree",
        ),
    ],
)
def test_conflicting_labels_are_refused(read_as_corpus, make_record, fields, message):
    records, _ = build_export(make_record)
    records[0] |= fields
    with pytest.raises(InputError, match=message):
        read_as_corpus(format_json_lines(records))


@pytest.mark.parametrize(
    ("make_record", "column_name", "expected_label"),
    [
        (make_prodigy_binary, "label", None),
        (make_prodigy_binary, "answer", "reject"),
        (make_argilla_flat, "label.suggestion", "pos"),
        (make_spacy, "cats", None),
        (make_spacy, "cats.neg", "0"),
    ],
)
def test_explicit_label_column_is_obeyed(read_pairs, make_record, column_name, expected_label):
    records, _ = build_export(make_record)
    assert read_pairs(format_json_lines(records), label=column_name)[len(REVIEW_ROWS)][1] == expected_label


@pytest.mark.parametrize(
    "fields", [{"answer": "yes"}, {"status": "Discarded"}, {"annotation_approver": None}]
)
def test_unrelated_fields_do_not_remove_labels(read_pairs, fields):
    records = [{"text": text, "label": label} | fields for text, label in REVIEW_ROWS]
    assert read_pairs(format_json_lines(records)) == REVIEW_ROWS


@pytest.mark.parametrize(("true_value", "false_value"), [(1, 0), (1.0, 0.0), (True, False)])
def test_spacy_categories_are_saved_in_their_own_literals(write_file, true_value, false_value):
    def make_record(text, label):
        return {"text": text, "cats": {"pos": false_value, "neg": false_value} | {label: true_value}}

    records = [make_record(text, label) for text, label in REVIEW_ROWS]
    content = save_labels(write_file(format_json_lines(records)), {0: "mixed"})
    assert content.decode() == format_json_lines([make_record(REVIEW_ROWS[0][0], "mixed"), *records[1:]])


def test_spacy_training_file_has_a_row_for_each_paragraph(write_file, read_pairs):
    paragraphs = [
        {"raw": text, "sentences": [{"tokens": []}], "cats": make_spacy_list(text, label, 1.0)["cats"]}
        for text, label in REVIEW_ROWS
    ]
    content = json.dumps([{"id": 0, "paragraphs": paragraphs[:2]}, {"id": 1, "paragraphs": paragraphs[2:]}])
    assert read_pairs(content) == REVIEW_ROWS
    file = PatchableFile(write_file(content))
    (text_index,) = file.selection.text_indices
    label_index = file.selection.label_index
    saved = file.apply_edits(
        {3: {label_index: "mixed"}}, added=[{text_index: "a new one", label_index: "pos"}], deleted=[0]
    )
    expected = [*REVIEW_ROWS[1:3], (REVIEW_ROWS[3][0], "mixed"), *REVIEW_ROWS[4:], ("a new one", "pos")]
    assert read_pairs(saved) == expected
    with pytest.raises(UnsupportedEditError, match="would no longer match"):
        file.apply_edits({0: {text_index: "other words"}})


@for_each_notation
def test_json_lines_are_streamed_without_a_size_limit(monkeypatch, read_pairs, make_record):
    monkeypatch.setattr(document, "MAX_JSON_DOCUMENT_BYTES", 10)
    monkeypatch.setattr(lines, "_MAX_PARSED_RECORDS", 2)
    records, expected = build_export(make_record)
    assert read_pairs(format_json_lines(records)) == expected


def test_question_that_is_first_answered_after_the_sample_is_read(monkeypatch, write_file, read_pairs):
    monkeypatch.setattr(lines, "MAX_SAMPLE_ROWS", 2)
    monkeypatch.setattr(lines, "_MAX_PARSED_RECORDS", 2)
    tasks = [{"data": {"text": f"unseen {index}"}, "annotations": []} for index in range(5)]
    tasks += [
        {"data": {"text": text}, "annotations": [make_annotation(label)]} for text, label in REVIEW_ROWS
    ]
    content = format_json_lines(tasks)
    assert read_pairs(content)[5:] == REVIEW_ROWS
    assert read_pairs(save_labels(write_file(content), {0: "neg"}))[0] == ("unseen 0", "neg")


def test_spacy_training_pairs_round_trip(write_file, read_pairs):
    def make_pair(text, label):
        return [text, {"cats": {"pos": int(label == "pos"), "neg": int(label == "neg")}}]

    pairs = [make_pair(text, label) for text, label in REVIEW_ROWS]
    assert read_pairs(json.dumps(pairs)) == REVIEW_ROWS
    file = PatchableFile(write_file(json.dumps(pairs)))
    label_index = file.selection.label_index
    content = file.apply_edits({0: {label_index: "neg"}}, added=[{0: "a new one", label_index: "pos"}])
    expected = [make_pair(REVIEW_ROWS[0][0], "neg"), *pairs[1:], make_pair("a new one", "pos")]
    assert content.decode() == json.dumps(expected)
    with pytest.raises(UnsupportedEditError, match="no header to name the column 'note'"):
        file.apply_edits({0: {len(file.column_names): "checked"}}, new_columns=["note"])
