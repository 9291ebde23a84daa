"""Patching a JSON or JSON Lines file changes the edited values and nothing else."""

import json
import os
import random
from copy import deepcopy

import numpy as np
import pytest

from nbtui.core.concurrency import ignore_progress
from nbtui.corpus.reader import open_table, select_columns
from nbtui.corpus.table import OriginalFile, ReadOptions, RowEdits, UnsupportedEditError
from tests.corpus.formats.test_json import (
    CONTENT_BY_LAYOUT,
    INTENTS,
    TASKS,
    TEXTS_BY_LABEL,
    format_json_lines,
    make_annotation,
    make_task,
)
from tests.corpus.helpers import DELETED_SENTINEL, REVIEW_ROWS, build_edited_documents, get_text_label_pairs

ITERATION_COUNT = int(os.environ.get("NBTUI_ROUNDS", 60)) // 4
EDGE_CASE_TEXTS = [
    'she said "no" twice',
    "café \\ 好评 🙂 here",
    "two\nlines of it",
    "1.50 or [so], {they} say",
]
EXTRA_VALUES = [1.5, 10**20, "007", None, True, [1, {"x": "é"}], -2.5e-12]
COLUMN_NAMES = ["id", "text", "label", "extra"]
ID_INDEX, TEXT_INDEX, LABEL_INDEX, EXTRA_INDEX, NOTE_INDEX = range(5)


class PatchableFile:
    """The rows and the patcher of the file at `path`."""

    def __init__(self, path):
        with open_table(str(path), ReadOptions(), ignore_progress, require_labels=False) as opened:
            self.selection = select_columns(opened, require_labels=False).selection
            opened.table.discover_all_columns()
            batches = list(opened.table.iter_batches(self.selection))
            self.column_names = opened.table.column_names
            self.patcher = opened.table.create_patcher(self.selection)
        self.rows = [row for batch in batches for row in batch.cells.fill_null("").rows()]
        line_numbers = np.concatenate([batch.line_numbers for batch in batches])
        self.original = OriginalFile(path.read_bytes(), np.stack([line_numbers, line_numbers], axis=1))

    def apply_edits(self, changed=None, deleted=(), added=(), new_columns=()):
        """Return the patched content. The file on disk is not changed."""
        edits = RowEdits([*self.column_names, *new_columns], changed or {}, list(deleted), list(added))
        return self.patcher(self.original, edits)


def nest_ids(records):
    return [record | {"id": {"of": record["id"]}} for record in records]


def flatten_ids(records):
    return [
        {key: value["of"] if key == "id" else value for key, value in record.items()} for record in records
    ]


def build_records(column_names, rows):
    return [dict(zip(column_names, row, strict=True)) for row in rows]


def build_split_orient(records):
    data = [list(record.values()) for record in records]
    return {"columns": COLUMN_NAMES, "index": list(range(len(records))), "data": data}


def extract_split_orient(value):
    assert len(value["index"]) == len(value["data"])
    return build_records(value["columns"], value["data"])


# For each layout, a function from records to the JSON value, and its inverse.
TABLE_LAYOUTS = {
    "lines": (list, list),
    "nested lines": (nest_ids, flatten_ids),
    "objects": (list, list),
    "wrapper": (
        lambda records: {"v": 1.5, "data": {"items": records}, "z": []},
        lambda value: value["data"]["items"],
    ),
    "arrays": (
        lambda records: [COLUMN_NAMES, *(list(record.values()) for record in records)],
        lambda value: build_records(value[0], value[1:]),
    ),
    "lists": (
        lambda records: {name: [record[name] for record in records] for name in COLUMN_NAMES},
        lambda value: build_records(value, zip(*value.values(), strict=True)),
    ),
    "columns": (
        lambda records: {
            name: {str(index): record[name] for index, record in enumerate(records)} for name in COLUMN_NAMES
        },
        lambda value: [{name: value[name][key] for name in value} for key in value["text"]],
    ),
    "index": (
        lambda records: {str(index): record for index, record in enumerate(records)},
        lambda value: list(value.values()),
    ),
    "split": (build_split_orient, extract_split_orient),
}


def serialize_in_random_style(value, rng, is_json_lines):
    """Return the content of a file with `value`, and its encoding."""
    style = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([None, (",", ":")])}
    if is_json_lines:
        text = "\n".join(json.dumps(record, **style) for record in value)
    else:
        text = json.dumps(value, indent=rng.choice([None, 2, "\t"]), **style)
    text += rng.choice(["", "\n"])
    text = text.replace("\n", rng.choice(["\n", "\r\n"]))
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    return text.encode(encoding), encoding


def parse_content(content, encoding, is_json_lines):
    text = content.decode(encoding)
    return [json.loads(line) for line in text.splitlines()] if is_json_lines else json.loads(text)


def serialize_for_comparison(records):
    """Return `records` without nulls, in a form that distinguishes 1, 1.0, "1", true and the key order."""
    return [
        json.dumps({key: value for key, value in record.items() if value is not None}) for record in records
    ]


@pytest.mark.parametrize("layout", TABLE_LAYOUTS)
def test_patcher_applies_random_edits_to_table_layouts(write_file, layout):
    rng = random.Random(layout)
    build_value, extract_records = TABLE_LAYOUTS[layout]
    is_json_lines = "lines" in layout
    texts = [text for text, _ in REVIEW_ROWS] + EDGE_CASE_TEXTS
    row_count = len(texts)
    for _ in range(ITERATION_COUNT):
        label_values = rng.choice(
            [{"0": 0, "1": 1}, {"pos": "pos", "1": "1"}, {"true": True, "false": False}]
        )
        rows = [
            (index, text, rng.choice([*label_values.values()]), rng.choice(EXTRA_VALUES))
            for index, text in enumerate(texts)
        ]
        records = build_records(COLUMN_NAMES, rows)
        content, encoding = serialize_in_random_style(build_value(records), rng, is_json_lines)
        file = PatchableFile(write_file(content))
        assert file.apply_edits() == content

        label_values |= {"meh": "meh", "": None}
        changed = {}
        added = []
        changed_indices = sorted(rng.sample(range(row_count), 3))
        added_indices = range(row_count, row_count + rng.randrange(3))
        for row_index in [*changed_indices, *added_indices]:
            cells = {
                TEXT_INDEX: rng.choice(EDGE_CASE_TEXTS),
                LABEL_INDEX: rng.choice([*label_values]),
                NOTE_INDEX: "noted",
            }
            cells = {index: cells[index] for index in sorted(rng.sample([*cells], rng.randint(1, 3)))}
            if row_index < row_count:
                changed[row_index] = cells
            else:
                added.append(
                    {ID_INDEX: str(row_index)} | {index: cell for index, cell in cells.items() if cell}
                )
                records.append(dict.fromkeys(COLUMN_NAMES) | {"id": row_index})
            for column_index, cell in cells.items():
                column_name = [*COLUMN_NAMES, "note"][column_index]
                records[row_index][column_name] = label_values[cell] if column_index == LABEL_INDEX else cell
        deleted = sorted(set(rng.sample(range(row_count), rng.randrange(4))) - set(changed))
        patched = file.apply_edits(changed, deleted, added, ["note"])

        expected = [record for index, record in enumerate(records) if index not in deleted]
        patched_value = parse_content(patched, encoding, is_json_lines)
        assert serialize_for_comparison(extract_records(patched_value)) == serialize_for_comparison(expected)
        if layout == "wrapper":
            assert [*patched_value.items()][::2] == [("v", 1.5), ("z", [])]
        reopened_texts = [row[TEXT_INDEX] for row in PatchableFile(write_file(patched)).rows]
        assert reopened_texts == [record["text"] or "" for record in expected]


def extract_intent_pairs(intents):
    return [(text, intent["tag"]) for intent in intents for text in intent["patterns"]]


def extract_task_pairs(tasks):
    pairs = []
    for task in tasks:
        results = [annotation["result"][0] for annotation in task["annotations"]]
        choices = [choice for result in results for choice in result["value"]["choices"]]
        pairs.append((task["data"]["body"], choices[0] if choices else None))
    return pairs


# For each layout, a JSON value and a function that extracts its (text, label) pairs.
ANNOTATION_LAYOUTS = {
    "intents": ({"intents": INTENTS}, lambda value: extract_intent_pairs(value["intents"])),
    "intents in lines": (INTENTS, extract_intent_pairs),
    "intents by name": (
        {label: {"examples": texts, "n": 1.5} for label, texts in TEXTS_BY_LABEL.items()},
        lambda value: [(text, label or None) for label in value for text in value[label]["examples"]],
    ),
    "lists": (
        TEXTS_BY_LABEL,
        lambda value: [(text, label or None) for label in value for text in value[label]],
    ),
    "tasks": ([*TASKS, make_task(9, "not yet seen")], extract_task_pairs),
    "tasks in lines": (TASKS, extract_task_pairs),
}


@pytest.mark.parametrize("layout", ANNOTATION_LAYOUTS)
def test_patcher_applies_random_edits_to_annotation_layouts(write_file, layout):
    rng = random.Random(layout)
    value, extract_pairs = ANNOTATION_LAYOUTS[layout]
    is_json_lines = "lines" in layout
    for _ in range(ITERATION_COUNT):
        content, encoding = serialize_in_random_style(value, rng, is_json_lines)
        file = PatchableFile(write_file(content))
        assert file.apply_edits() == content

        [text_index] = file.selection.text_indices
        label_index = file.selection.label_index
        rows = [{text_index: row[text_index], label_index: row[label_index]} for row in file.rows]
        candidates = {text_index: EDGE_CASE_TEXTS, label_index: ["pos", "neg", "meh", "meh", "1", ""]}
        changed = {
            row_index: {
                index: rng.choice(candidates[index]) for index in rng.sample([*candidates], rng.randint(1, 2))
            }
            for row_index in sorted(rng.sample(range(len(rows)), rng.randrange(6)))
        }
        deleted = sorted(set(rng.sample(range(len(rows)), 2)) - set(changed))
        added = [
            {text_index: rng.choice(EDGE_CASE_TEXTS), label_index: rng.choice(["pos", "new"])}
            for _ in range(rng.randrange(3))
        ]
        patched = file.apply_edits(changed, deleted, added)

        rows = [
            row | changed.get(index, {}) for index, row in enumerate(rows) if index not in deleted
        ] + added
        expected = sorted((row[text_index], row[label_index]) for row in rows)
        pairs = extract_pairs(parse_content(patched, encoding, is_json_lines))
        assert sorted((text, label or "") for text, label in pairs) == expected
        reopened = PatchableFile(write_file(patched))
        selection = reopened.selection
        cells = [(row[selection.text_indices[0]], row[selection.label_index]) for row in reopened.rows]
        assert sorted((text, label.replace("[]", "")) for text, label in cells) == expected


def test_document_patcher_preserves_source_text_and_imitates_indentation(write_file):
    head = '\ufeff[\n  {\n    "n" : 1.50, "text": "caf\\u00E9 \\/ ok",\n    "label": 0\n  },\n'
    last_record = '  {\n    "text": "é b",\n    "label": 1\n  }'
    file = PatchableFile(write_file(f"{head}{last_record}\n]\n"))
    new_record = last_record.replace("é b", "ü c")
    expected = f"{head.replace(': 0', ': 1')}{last_record},\n{new_record}\n]\n"
    assert file.apply_edits({0: {2: "1"}}, added=[{1: "ü c", 2: "1"}]).decode() == expected


def test_lines_patcher_preserves_source_text_and_types(write_file):
    content = '{"n":1.50,"meta":{"label":0},"text":"caf\\u00e9","label":[0.0]}\n\n {"text":"b"} \n'
    patched = PatchableFile(write_file(content)).apply_edits({0: {3: "1"}, 1: {3: "meh"}}, added=[{2: "é"}])
    expected = content.replace("[0.0]", "[1.0]").replace('"b"', '"b","label":["meh"]')
    assert patched.decode() == expected + '{"text":"\\u00e9","label":[]}\n'


def test_relabeling_one_text_moves_it_to_another_intent(write_file):
    file = PatchableFile(write_file(json.dumps({"intents": INTENTS}, indent=2)))
    expected = deepcopy(INTENTS)
    expected[1]["patterns"].append(expected[0]["patterns"].pop(0))
    assert file.apply_edits({0: {0: "neg"}}).decode() == json.dumps({"intents": expected}, indent=2)


def test_relabeling_all_texts_renames_their_intent(write_file):
    file = PatchableFile(write_file(json.dumps({"intents": INTENTS}, indent=2)))
    expected = deepcopy(INTENTS)
    expected[0]["tag"] = "good"
    patched = file.apply_edits({row_index: {0: "good"} for row_index in range(3)})
    assert patched.decode() == json.dumps({"intents": expected}, indent=2)


def test_relabeling_task_changes_only_active_choices(write_file):
    def format_tasks(label):
        annotations = [make_annotation("pos", cancelled=True), make_annotation(label), make_annotation(label)]
        return json.dumps([*TASKS, make_task(9, "seen", *annotations)], indent=1)

    file = PatchableFile(write_file(format_tasks("pos")))
    assert file.apply_edits({6: {file.selection.label_index: "neg"}}).decode() == format_tasks("neg")


def test_string_array_becomes_objects_only_when_labeled(write_file):
    file = PatchableFile(write_file('["one \\u0074ext", "two texts"]'))
    assert file.apply_edits(deleted=[1], added=[{0: "new"}]) == b'["one \\u0074ext", "new"]'
    patched = file.apply_edits({1: {1: "pos"}}, new_columns=["label"])
    assert json.loads(patched) == [{"text": "one text"}, {"text": "two texts", "label": "pos"}]


@pytest.mark.parametrize(
    ("content", "column_name", "message"),
    [
        (json.dumps(TEXTS_BY_LABEL), "note", "share one 'note'"),
        (format_json_lines(INTENTS), "note", "share one 'note'"),
        (CONTENT_BY_LAYOUT["nested lines"], "data", "already holds an object"),
    ],
    ids=["lists", "intents", "nested"],
)
def test_patcher_rejects_column_that_layout_cannot_store(write_file, content, column_name, message):
    file = PatchableFile(write_file(content))
    with pytest.raises(UnsupportedEditError, match=message):
        file.apply_edits({0: {len(file.column_names): "x"}}, new_columns=[column_name])


@pytest.mark.parametrize("layout", CONTENT_BY_LAYOUT)
def test_corpus_save_round_trips_every_layout(read_as_corpus, layout):
    corpus = read_as_corpus(CONTENT_BY_LAYOUT[layout], "corpus.json")
    edited = build_edited_documents(
        corpus,
        labels={0: "meh", 1: DELETED_SENTINEL},
        texts={2: "changed its mind"},
        add=[("one more", "neg")],
    )
    corpus.save(edited)
    reopened = read_as_corpus(corpus.path.read_bytes(), "reopened.json", **corpus.read_options.to_dict())
    assert sorted(get_text_label_pairs(reopened)) == sorted(get_text_label_pairs(edited))
