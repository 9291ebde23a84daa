"""Reading JSON and JSON Lines in each supported layout."""

import gzip
import json
import random

import polars as pl
import pytest

from nbtui.core.concurrency import ignore_progress
from nbtui.core.errors import InputError
from nbtui.corpus.formats.json import document as json_document
from nbtui.corpus.formats.json import lines as json_lines
from nbtui.corpus.formats.json.values import parse_json
from nbtui.corpus.reader import open_table, stream_documents
from nbtui.corpus.sources import byte_stream
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from tests.corpus.helpers import REVIEW_ROWS, get_text_label_pairs


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def make_annotation(*choices, cancelled=False, control="mood"):
    result = {"value": {"choices": choices}, "from_name": control, "to_name": "body", "type": "choices"}
    return {"result": [result], "was_cancelled": cancelled}


def make_task(task_id, text, *annotations):
    data = {"body": text, "source": "the morning paper of record"}
    return {"id": task_id, "annotations": annotations, "file_upload": f"{task_id % 3}.csv", "data": data}


def read_all_batches(path):
    """Return the column names and the batches of the file at `path`, with all columns discovered."""
    with open_table(str(path), ReadOptions(), ignore_progress, require_labels=False) as opened:
        opened.table.discover_all_columns()
        return opened.table.column_names, list(opened.table.iter_batches(None))


def generate_number_literal(rng):
    def generate_digits():
        return "".join(rng.choices("00123456789", k=rng.choice([1, 2, 7, 8, 17, 45])))

    fraction = rng.choice(["", "." + generate_digits()])
    exponent = rng.choice(["", "", "", "e-12", "E+3"])
    sign = rng.choice(["", "-"])
    return f"{sign}{int(generate_digits())}{fraction}{exponent}"


FLAT_RECORDS = [{"text": text, "label": label} for text, label in REVIEW_ROWS]
NESTED_RECORDS = [
    {"id": index, "data": {"text": text}, "meta": {"gold": {"label": label}}}
    for index, (text, label) in enumerate(REVIEW_ROWS)
]
TEXTS_BY_LABEL = {
    label: [text for text, row_label in REVIEW_ROWS if row_label == label] for label in ("pos", "neg")
}
INTENTS = [
    {"tag": label, "patterns": texts, "responses": [f"so you found it {label}", "do tell me more"]}
    for label, texts in TEXTS_BY_LABEL.items()
]
TASKS = [make_task(index, text, make_annotation(label)) for index, (text, label) in enumerate(REVIEW_ROWS)]
MIN_EXPORT = [
    {
        "text": text,
        "id": index,
        "verdict_2": label,
        "annotator": index % 3,
        "annotation_id": index,
        "lead_time": 1.5,
    }
    for index, (text, label) in enumerate(REVIEW_ROWS)
]
RASA_DATA = {
    "regex_features": [{"name": "zip", "pattern": "[0-9]{5}"}],
    "common_examples": [{"text": text, "intent": label, "entities": []} for text, label in REVIEW_ROWS],
}
CONTENT_BY_LAYOUT = {
    "nested": json.dumps(NESTED_RECORDS),
    "nested lines": format_json_lines(NESTED_RECORDS),
    "intents": json.dumps({"intents": [*INTENTS, {"tag": "noanswer", "patterns": []}]}, indent=1),
    "intents in lines": format_json_lines(INTENTS),
    "intents by name": json.dumps({label: {"examples": texts} for label, texts in TEXTS_BY_LABEL.items()}),
    "texts of a label": json.dumps(
        [{"label": label, "texts": texts} for label, texts in TEXTS_BY_LABEL.items()]
    ),
    "wrapped lists": json.dumps({"version": 2, "data": TEXTS_BY_LABEL}),
    "wrapped columns": json.dumps(
        {"v": 2, "texts": [text for text, _ in REVIEW_ROWS], "labels": [label for _, label in REVIEW_ROWS]}
    ),
    "Label Studio": json.dumps(TASKS),
    "Label Studio in lines": format_json_lines(TASKS),
    "Label Studio minimal": json.dumps(MIN_EXPORT),
    "Rasa": json.dumps({"rasa_nlu_data": RASA_DATA}),
    "nested list": json.dumps({"data": {"items": FLAT_RECORDS, "description": "a page"}}),
    "keyed rows": json.dumps(
        {f"r{index}": record | {"spans": [{"at": 1}]} for index, record in enumerate(FLAT_RECORDS)}
    ),
}


@pytest.mark.parametrize("layout", CONTENT_BY_LAYOUT)
def test_layout_is_detected_and_reopens_with_resolved_options(read_as_corpus, layout):
    corpus = read_as_corpus(CONTENT_BY_LAYOUT[layout], "corpus.json")
    assert sorted(get_text_label_pairs(corpus)) == sorted(REVIEW_ROWS)
    reopened = read_as_corpus(CONTENT_BY_LAYOUT[layout], "corpus.json", **corpus.read_options.to_dict())
    assert get_text_label_pairs(reopened) == get_text_label_pairs(corpus)


def test_texts_by_label_treats_spam_as_class_name(read_as_corpus):
    corpus = read_as_corpus(json.dumps({"spam": TEXTS_BY_LABEL["neg"], "ham": TEXTS_BY_LABEL["pos"]}))
    assert corpus.documents.classes == ("spam", "ham")
    assert len(corpus.documents) == 6


def test_column_arrays_reject_unequal_lengths(read_as_corpus):
    with pytest.raises(InputError, match="'text' has 3, 'label' has 1"):
        read_as_corpus(json.dumps({"text": TEXTS_BY_LABEL["pos"], "label": ["pos"]}))


@pytest.mark.parametrize("serialize", [json.dumps, format_json_lines])
def test_column_option_accepts_key_path_or_object(read_as_corpus, serialize):
    content = serialize(NESTED_RECORDS)
    assert (
        get_text_label_pairs(read_as_corpus(content, text=("data.text",), label="meta.gold.label"))
        == REVIEW_ROWS
    )
    corpus = read_as_corpus(content, text=("data",), label="meta.gold.label")
    assert corpus.documents.texts[0] == json.dumps(NESTED_RECORDS[0]["data"])


def test_member_option_accepts_dotted_path(read_as_corpus):
    content = json.dumps({"v1.0": {"test": FLAT_RECORDS[:2], "train": FLAT_RECORDS}})
    with pytest.raises(AmbiguousInputError, match=r"'v1\.0\.test', 'v1\.0\.train'"):
        read_as_corpus(content)
    assert get_text_label_pairs(read_as_corpus(content, member="v1.0.train")) == REVIEW_ROWS


@pytest.mark.parametrize("split_text", [str.split, lambda text: [text, "and a second sentence"]])
def test_intent_detection_ignores_arrays_of_tokens_or_sentences(write_file, split_text):
    records = [{"sentences": split_text(text), "label": label} for text, label in REVIEW_ROWS]
    _, [batch] = read_all_batches(write_file(format_json_lines(records)))
    assert batch.cells.height == len(REVIEW_ROWS)


def test_intent_row_includes_other_intent_fields(write_file):
    column_names, [batch] = read_all_batches(write_file(CONTENT_BY_LAYOUT["intents"]))
    assert column_names == ["tag", "patterns", "responses"]
    assert batch.cells.row(1) == ("pos", REVIEW_ROWS[2][0], json.dumps(INTENTS[0]["responses"]))


def test_label_studio_ignores_cancelled_annotations(read_as_corpus):
    cancelled_annotation = make_annotation("pos", cancelled=True)
    extra_tasks = [
        make_task(7, "not yet seen"),
        make_task(8, "passed over", cancelled_annotation),
        make_task(9, "seen by three", cancelled_annotation, make_annotation("neg"), make_annotation("neg")),
    ]
    expected = [("not yet seen", None), ("passed over", None), ("seen by three", "neg")]
    assert get_text_label_pairs(read_as_corpus(json.dumps(TASKS + extra_tasks)))[6:] == expected


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (
            [*TASKS, make_task(9, "torn", make_annotation("pos"), make_annotation("neg"))],
            "annotators of task 9 disagree",
        ),
        (
            [*MIN_EXPORT, MIN_EXPORT[0] | {"verdict_2": {"choices": ["pos", "neg"]}}],
            "annotators of task 0 disagree",
        ),
        ([*MIN_EXPORT, MIN_EXPORT[0] | {"verdict_2": "neg"}], "annotators of task 0 disagree"),
    ],
)
def test_label_studio_rejects_annotators_who_disagree(read_as_corpus, records, message):
    with pytest.raises(InputError, match=message):
        read_as_corpus(json.dumps(records))


def test_label_studio_has_one_column_per_control(read_as_corpus):
    tasks = [
        make_task(index, text, make_annotation(label), make_annotation("a", "b", control="tags"))
        for index, (text, label) in enumerate(REVIEW_ROWS)
    ]
    assert (
        get_text_label_pairs(read_as_corpus(json.dumps(tasks), text=("data.body",), label="mood"))
        == REVIEW_ROWS
    )


@pytest.mark.parametrize("template", ['{{"n": {}}}', '{{"a":{{"n":{} }}}}', '{{"n": [{}]}}'])
@pytest.mark.parametrize("is_json_lines", [True, False])
def test_cells_preserve_number_literals(write_file, template, is_json_lines):
    rng = random.Random(1)
    literals = [
        "1.50",
        "1.5e-12",
        "12345678901234567890",
        *(generate_number_literal(rng) for _ in range(900)),
    ]
    records = [template.format(literal) for literal in literals]
    content = "\n".join([*records, ""]) if is_json_lines else f"[{','.join(records)}]"
    _, [batch] = read_all_batches(write_file(content))
    expected = [f"[{literal}]" if "[" in template else literal for literal in literals]
    assert batch.cells.to_series().to_list() == expected


@pytest.mark.parametrize(
    "value", ['say "n": 1.50, twice', ": 1.50,", ["a\\", "b\n"], "[cut \0", [{"n": 1.5}]]
)
def test_json_lines_preserves_values_that_polars_could_alter(write_file, value):
    _, [batch] = read_all_batches(write_file(format_json_lines([{"v": value}, {"v": "plain"}])))
    expected = value if isinstance(value, str) else json.dumps(value)
    assert batch.cells.to_series().to_list() == [expected, "plain"]


@pytest.mark.parametrize(
    "records",
    [FLAT_RECORDS, NESTED_RECORDS, [record | {"p": 1e-7, "tags": ["a"]} for record in FLAT_RECORDS]],
)
def test_json_lines_parses_only_the_sample_in_python(write_file, monkeypatch, records):
    parsed_line_numbers = []

    def record_and_parse(text, line_number):
        parsed_line_numbers.append(line_number)
        return parse_json(text, line_number)

    monkeypatch.setattr(json_lines, "parse_json", record_and_parse)
    _, [batch] = read_all_batches(write_file(format_json_lines(records * 200)))
    assert batch.cells.height == 1200
    assert max(parsed_line_numbers) == 500


def test_streamed_labels_preserve_number_literals(write_file):
    path = write_file('{"text": "a b", "label": 1.10, "p": 1e-9}\n{"text": "c d", "label": 1.1}\n' * 3)
    assert [batch.classes for batch in stream_documents(str(path))] == [("1.10", "1.1")]


def test_discover_all_columns_finds_nested_keys_after_the_sample(write_file):
    late_records = [{"data": {"text": "t", "lang": "fr"}}, {"é": True}, {"meta": "bare"}, {"data": None}]
    column_names, [batch] = read_all_batches(
        write_file(format_json_lines(NESTED_RECORDS * 100 + late_records))
    )
    assert column_names == ["id", "data.text", "meta.gold.label", "data.lang", "é", "meta"]
    assert (batch.cells[600, 3], batch.cells[601, 4], batch.cells[602, 5]) == ("fr", "true", "bare")


def test_object_with_many_keys_is_not_flattened(write_file):
    records = [{"text": "t", "counts": {f"w{index}": 1}} for index in range(900)]
    column_names, _ = read_all_batches(write_file(format_json_lines(records)))
    assert column_names == ["text", "counts"]


@pytest.mark.parametrize("serialize", [json.dumps, format_json_lines])
def test_typed_frame_preserves_json_types(write_file, serialize):
    records = [
        {"s": "1", "i": 1, "f": 1.5, "b": True, "mixed": 1, "list": [1, 2], "big": 10**20},
        {"s": None, "i": 2, "f": 2, "b": False, "mixed": "1", "list": [3, 4], "big": 1},
    ]
    _, [batch] = read_all_batches(write_file(serialize(records)))
    assert batch.get_typed_frame().dtypes == [pl.String, pl.Int64, pl.Float64, pl.Boolean, *[pl.Object] * 3]
    assert batch.get_typed_frame().rows() == [tuple(record.values()) for record in records]
    assert [json.loads(text) for text in batch.json_objects] == records


@pytest.mark.parametrize(
    "value", [FLAT_RECORDS * 3000, {"data": FLAT_RECORDS * 3000}], ids=["array", "object"]
)
def test_single_line_document_has_document_limit_instead_of_row_limit(read_as_corpus, monkeypatch, value):
    content = json.dumps(value).encode()
    monkeypatch.setattr(byte_stream, "MAX_ROW_BYTES", len(content) // 2)
    assert get_text_label_pairs(read_as_corpus(content, "corpus.json")) == REVIEW_ROWS * 3000
    monkeypatch.setattr(json_document, "MAX_JSON_DOCUMENT_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="the limit for JSON that is read whole"):
        read_as_corpus(gzip.compress(content), "corpus.json.gz")
    # An uncompressed file must be rejected by its size, without being read.
    monkeypatch.delattr(byte_stream.DataFile, "iter_chunks")
    with pytest.raises(InputError, match="the limit for JSON that is read whole"):
        read_as_corpus(content, "corpus.json")
