"""Selection of the text and label columns, label encoding, and previews of the selection."""

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.preview import preview_corpus
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs, reread_pairs

DISTINCT_ROWS = [(f"{text} take {index}", label) for index, (text, label) in enumerate(REVIEW_ROWS * 10)]


def test_infer_columns_by_name_among_metadata_columns(read_as_corpus):
    names = "tweet_id,airline_sentiment,airline_sentiment_confidence,airline,created,url,text"
    template = "57{n},{label},0.{n},Delta,2015-02-24 11:{n},http://example.com/a/b/{n},{text}" + ",x{n},0" * 7
    corpus = read_as_corpus(
        names
        + "".join(f",m{index}" for index in range(14))
        + "\n"
        + format_template_rows(template, DISTINCT_ROWS)
    )
    assert get_text_label_pairs(corpus) == DISTINCT_ROWS
    assert corpus.source_description == "CSV: text from 'text', label from 'airline_sentiment'"


def test_infer_columns_by_content_without_known_names(read_pairs):
    assert (
        read_pairs("a,b,c,d\n" + format_template_rows("{n},{label},2020-01-01,{text}", DISTINCT_ROWS))
        == DISTINCT_ROWS
    )


def test_infer_label_column_ignores_row_index(read_pairs):
    rows = [(text, "1") for text, _ in REVIEW_ROWS[:3]]
    assert read_pairs(format_template_rows("{n},{label},{text}", rows)) == rows


def test_infer_label_column_skips_constant_column_named_label(read_as_corpus):
    corpus = read_as_corpus("label,text,mood\n" + format_template_rows("train,{text},{label}", DISTINCT_ROWS))
    assert get_text_label_pairs(corpus) == DISTINCT_ROWS
    assert "'label' was passed over" in corpus.notes[0]


def test_infer_label_column_samples_entire_sorted_file(read_pairs):
    rows = [(f"some words {index}", "neg" if index < 15000 else "pos") for index in range(20000)]
    body = "".join(f"{text},{label},{'ab'[index % 2]}\n" for index, (text, label) in enumerate(rows))
    assert read_pairs("text,label,site\n" + body) == rows


def test_infer_label_column_overrules_text_name(read_pairs):
    assert (
        read_pairs("review,body\n" + format_template_rows("{label},{text}", DISTINCT_ROWS)) == DISTINCT_ROWS
    )


def test_infer_text_column_counts_words_without_spaces(read_pairs):
    rows = [("很快好吃味道足", "好评"), ("没有送水", "差评"), ("非常快态度好", "好评"), ("太难吃了", "差评")]
    assert read_pairs(format_template_rows("user_{n}_abcdefghijk,{label},{text}", rows)) == rows


def test_infer_label_column_prefers_class_name_to_class_id(read_pairs):
    body = "".join(f"{text},{int(label == 'pos')},{label}\n" for text, label in DISTINCT_ROWS)
    assert read_pairs("text,category,sentiment\n" + body) == DISTINCT_ROWS


def test_text_option_joins_columns(read_as_corpus):
    content = "title,body,label\nGood,really very good,pos\n,only a body,neg\nOnly a title,,neg\n"
    corpus = read_as_corpus(content, text=("title", "2"))
    assert corpus.documents.texts.to_list() == ["Good\nreally very good", "only a body", "Only a title"]
    assert corpus.read_options.text == ("title", "body")


def test_ambiguous_label_error_lists_candidates(read_as_corpus, read_pairs):
    content = "text,topic,sentiment\n" + "".join(
        f"{text},{'abc'[index % 3]},{label}\n" for index, (text, label) in enumerate(DISTINCT_ROWS)
    )
    with pytest.raises(AmbiguousInputError, match=r"'sentiment'.*'topic'.*--label"):
        read_as_corpus(content)
    assert read_pairs(content, label=" Sentiment") == read_pairs(content, label="3") == DISTINCT_ROWS


def test_ambiguous_text_error_lists_candidates(read_as_corpus):
    with pytest.raises(AmbiguousInputError, match=r"'premise', 'hypothesis'.*--text"):
        read_as_corpus(
            "premise,hypothesis,label\n" + format_template_rows("{text},{text},{label}", DISTINCT_ROWS)
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "mood"}, r"no column 'mood'.*--label.*'text', 'label'"),
        ({"text": ("0",)}, r"no column '0'.*--text"),
        ({"text": ("1",), "label": "text"}, "both name"),
    ],
)
def test_invalid_column_options_raise(read_as_corpus, options, message):
    with pytest.raises(AmbiguousInputError, match=message):
        read_as_corpus("text,label\n" + format_template_rows("{text},{label}"), **options)


def test_duplicate_column_names_resolve_to_numbers(read_as_corpus):
    corpus = read_as_corpus("text,text,label\n" + format_template_rows("{n},{text},{label}", DISTINCT_ROWS))
    assert corpus.read_options.text == ("2",)
    assert reread_pairs(corpus) == DISTINCT_ROWS


def test_label_variants_merge_into_one_class(read_as_corpus):
    labels = ["CAFÉ", "café", " café ", "cafe\u0301", "café", "action", "action", "action."]
    corpus = read_as_corpus("text,label\n" + "".join(f"some text,{label}\n" for label in labels))
    assert corpus.documents.classes == ("café", "action", "action.")
    assert corpus.documents.labels.tolist() == [0, 0, 0, 0, 0, 1, 1, 2]
    merged_note, similar_note, singleton_note = corpus.notes
    assert "'CAFÉ'" in merged_note and "one class, 'café'" in merged_note
    assert "'action', 'action.' look alike" in similar_note
    assert singleton_note == "Only one document has the label 'action.'."


def test_read_options_round_trip_through_dict():
    options = ReadOptions(("a", "b"), "c", "latin-1", False, "\t", "x.csv", "none")
    assert ReadOptions.from_dict(options.to_dict()) == options
    assert ReadOptions.from_dict({}) == ReadOptions()


@pytest.mark.parametrize(
    "values", [[], {"text": "a"}, {"text": [1]}, {"header": 1}, {"label": 2}, {"x": "y"}]
)
def test_read_options_from_dict_rejects_invalid_values(values):
    with pytest.raises(InputError):
        ReadOptions.from_dict(values)


def test_preview_shows_unambiguous_file(write_file):
    preview = preview_corpus(
        str(write_file("text;label\n" + format_template_rows("{text};{label}", DISTINCT_ROWS)))
    )
    assert (preview.column_names, preview.error_message) == (["text", "label"], None)
    assert preview.rows == [list(row) for row in DISTINCT_ROWS[:20]]
    assert preview.read_options == ReadOptions(("text",), "label", header=True, separator=";", repair=True)


def test_preview_resolves_options_for_ambiguous_file(write_file):
    path = str(
        write_file(
            "premise,hypothesis,label\n" + format_template_rows("{text},{text},{label}", DISTINCT_ROWS)
        )
    )
    preview = preview_corpus(path)
    assert "--text" in preview.error_message
    assert preview_corpus(path, preview.read_options).error_message is None
    assert get_text_label_pairs(read_corpus(path, preview.read_options)) == DISTINCT_ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,label\ncafé,pos\n".encode("latin-1"), ReadOptions(), "--encoding"),
        ("text,label\nfine,pos\n", ReadOptions(label="mood"), "no column 'mood'"),
        ("Just some prose.\nAnd more of it.\n", ReadOptions(), "prose"),
        (
            "text,label\n" + "".join(f"words,{index}\n" for index in range(40)),
            ReadOptions(),
            "nearly all different",
        ),
    ],
)
def test_preview_shows_rows_despite_error(write_file, content, options, message):
    preview = preview_corpus(str(write_file(content)), options)
    assert message in preview.error_message
    assert preview.rows
    assert preview.read_options.encoding is None
