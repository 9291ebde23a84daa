"""Inference needs evidence: inputs that raise an error, and similar inputs that must still be read."""

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.schema.profile import rank_label_column_name, rank_text_column_name
from nbtui.corpus.table import AmbiguousInputError, MissingLabelsError
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs, reread_pairs

UNLABELED_ROWS = [(text, None) for text, _ in REVIEW_ROWS]


def build_rows_with_labels(*labels, repeat_count=2):
    """Return `repeat_count` copies of the review texts, with `labels` assigned in rotation."""
    return [(text, labels[index % len(labels)]) for index, (text, _) in enumerate(REVIEW_ROWS * repeat_count)]


@pytest.mark.parametrize(
    "date_template",
    [
        "March {}, 2021",
        "{} Mar 2021",
        "{}-Mar-21",
        "{}. März 2021",
        "2021年3月{}日",
        "0{}.03.2024",
        "3/{}/21",
        "2021-03-0{}T10:30:00Z",
        "Mon, {} Mar 2021 10:30:00 +0000",
        "{}:30 PM",
    ],
)
@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("text,label\n", '{text},"{label}"'),
        ("text,when\n", '{text},"{label}"'),
        ("", "{text}\t{label}"),
        ("", "{label}\t{text}"),
    ],
)
def test_date_labels_require_label_option(read_as_corpus, read_pairs, date_template, header, template):
    rows = build_rows_with_labels(date_template.format(1), date_template.format(2))
    content = header + format_template_rows(template, rows)
    with pytest.raises(AmbiguousInputError, match=r"dates or times.*--label"):
        read_as_corpus(content)
    assert read_pairs(content, label="1" if template.startswith("{label}") else "2") == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (format_template_rows("2021-03-0{n} {text}"), "dates"),
        (format_template_rows("- {text}"), "list marks"),
        (format_template_rows("{label}:\t{text}"), "keys"),
        (format_template_rows("{text}\t<b>{label}</b>"), "markup"),
        ("text\tlabel\n" + format_template_rows('{text}\t{{"is": "{label}"}}'), "JSON"),
    ],
)
def test_infer_label_column_rejects_non_label_kinds(read_as_corpus, content, cause):
    with pytest.raises(AmbiguousInputError, match=rf"{cause}.*--label"):
        read_as_corpus(content)


@pytest.mark.parametrize(
    "labels",
    [
        ("+", "-"),
        ("<=50K", ">50K"),
        ("<pos>", "<neg>"),
        ("1.1.1", "1.2.10"),
        ("March", "May"),
        ("C", "C#", "C++"),
        ("Sci/Tech", "World", "Tech"),
        ("north", "east", "north-east"),
    ],
)
@pytest.mark.parametrize("header", ["text,label\n", ""])
def test_infer_label_column_accepts_unusual_labels(read_pairs, header, labels):
    rows = build_rows_with_labels(*labels)
    assert read_pairs(header + format_template_rows("{text},{label}", rows)) == rows


@pytest.mark.parametrize("separator", ["#", "/", " + ", "&", "||", "; ", "、", " ", "_"])
def test_combined_labels_raise_for_any_separator(read_as_corpus, read_pairs, separator):
    rows = [*REVIEW_ROWS, ("mixed feelings", f"pos{separator}neg"), ("torn two ways", f"neg{separator}pos")]
    if separator in ("#", "||", "; ", "、"):  # Two different combinations would be plainly multi-label.
        rows.pop()
    content = "text,label\n" + format_template_rows("{text},{label}", rows)
    with pytest.raises(AmbiguousInputError, match="several labels"):
        read_as_corpus(content)
    assert read_pairs(content, label="label") == rows


def test_constant_column_error_suggests_label_from_file(read_as_corpus, read_pairs):
    content = "title,text,subject,date\n" + format_template_rows('Story {n},{text},world,"March 1, 2021"')
    with pytest.raises(
        MissingLabelsError, match=r"'subject' \('world'\) has one value.*dates.*--label-from-file"
    ):
        read_as_corpus(content)
    assert read_pairs(content, require_labels=False) == UNLABELED_ROWS


@pytest.mark.parametrize("template", ["T{n},{text}", "{n},{text}"])
@pytest.mark.parametrize("row_count", [2, 6])
def test_infer_label_column_rejects_ids(read_as_corpus, template, row_count):
    with pytest.raises(MissingLabelsError):
        read_as_corpus("id,text\n" + format_template_rows(template, REVIEW_ROWS[:row_count]))


def test_constant_first_word_is_not_label(read_as_corpus):
    with pytest.raises(AmbiguousInputError, match="no labels"):
        read_as_corpus(format_template_rows("Dear {text}"))


@pytest.mark.parametrize(("header", "template"), [("", "{label} {text}"), ("text,mood\n", "{text},{label}")])
def test_sorted_labels_are_detected_beyond_sample(read_pairs, header, template):
    rows = [(f"some words take {index}", "glad" if index < 1200 else "sad") for index in range(2400)]
    assert read_pairs(header + format_template_rows(template, rows)) == rows


def test_single_class_file_has_no_notes(read_as_corpus):
    corpus = read_as_corpus("text,label\n" + format_template_rows("{text},pos"))
    assert corpus.notes == []


def test_empty_label_column_is_selected_for_labeling(read_as_corpus, read_pairs):
    content = "Art;Buchungstext;Text;Kategorie\n" + format_template_rows("{label};x{n};{text};")
    with pytest.raises(MissingLabelsError, match="'Kategorie' is empty"):
        read_as_corpus(content)
    corpus = read_as_corpus(content, require_labels=False)
    assert (get_text_label_pairs(corpus), corpus.read_options.label) == (UNLABELED_ROWS, "Kategorie")
    assert reread_pairs(corpus) == UNLABELED_ROWS
    assert read_pairs(content, label="Art") == REVIEW_ROWS


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("text,mine\n" + format_template_rows("{text},"), "mine"),
        (format_template_rows("{text},"), "2"),
        (format_template_rows("{n},{text},"), "3"),
    ],
)
def test_label_option_accepts_empty_column(read_as_corpus, content, label):
    corpus = read_as_corpus(content, require_labels=False, label=label)
    assert (get_text_label_pairs(corpus), corpus.read_options.label) == (UNLABELED_ROWS, label)


def test_infer_label_column_finds_single_late_label(read_as_corpus):
    corpus = read_as_corpus(
        "text,label,site\n" + format_template_rows("{text},,{label}") * 3000 + "at last,good,pos\n"
    )
    assert corpus.documents.classes == ("good",)


def test_mostly_textless_rows_require_text_option(read_as_corpus, read_pairs):
    content = "text,label\n" + format_template_rows("{text},{label}\n,{label}\n,{label}")
    with pytest.raises(AmbiguousInputError, match=r"12 of 18.*--text"):
        read_as_corpus(content)
    assert read_pairs(content, text=("text",)) == REVIEW_ROWS


@pytest.mark.parametrize(
    "rows",
    [
        [("Aussage", "Urteil"), ("a fine film", "gut"), ("a dull film", "schlecht")],
        [("apple", "fruit"), ("leek", "veg"), ("kale", "veg"), ("cod", "fish"), ("hake", "fish")],
    ],
)
def test_ambiguous_header_requires_header_option(read_as_corpus, read_pairs, rows):
    content = format_template_rows("{text},{label}", rows)
    with pytest.raises(AmbiguousInputError, match="--header or --no-header"):
        read_as_corpus(content)
    assert read_pairs(content, header=True) == rows[1:]
    assert read_pairs(content, header=False) == rows


@pytest.mark.parametrize("repeat_count", [1, 200])
@pytest.mark.parametrize(
    ("names", "labels"), [("polarity,tweet", "04"), ("label,text", ("pos", "neg")), ("Rudzi,Ndinyore", "04")]
)
def test_row_filter_skips_shuffled_header(read_as_corpus, names, labels, repeat_count):
    rows = build_rows_with_labels(*labels, repeat_count=repeat_count)
    body = format_template_rows("{label},{text}", rows)
    corpus = read_as_corpus(f"{body}{names}\n{body}")
    assert get_text_label_pairs(corpus) == rows * 2
    assert corpus.notes == [f"Skipped 1 row of column names (line {len(rows) + 1})."]


def test_row_filter_retains_short_singleton_document(read_pairs):
    rows = [*REVIEW_ROWS, ("wow", "surprise"), *REVIEW_ROWS]
    assert read_pairs(format_template_rows("{text},{label}", rows)) == rows


@pytest.mark.parametrize("total", ["Total,6", "6,TOTAL:", "Summe,6"])
@pytest.mark.parametrize("header", ["text,label\n", ""])
def test_row_filter_skips_total_row(read_as_corpus, header, total):
    corpus = read_as_corpus(header + format_template_rows("{text},{label}") + total)
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    assert "totals" in corpus.notes[-1]


def test_row_filter_retains_document_named_total(read_pairs):
    rows = [*build_rows_with_labels("0", "1"), ("total", "0")]
    assert read_pairs(format_template_rows("{text},{label}", rows)) == rows


@pytest.mark.parametrize("header", ['"","text","class"\n', '"text","class"\n'])
def test_unquoted_na_among_quoted_labels_is_missing(read_pairs, header):
    content = header + format_template_rows('"{n}","{text}","{label}"') + '"6","who knows",NA\n'
    assert read_pairs(content) == [*REVIEW_ROWS, ("who knows", None)]
    assert read_pairs(content + '"7","far\nwest","NA"\n')[-2:] == [
        ("who knows", None),
        ("far\nwest", "NA"),
    ]


def test_integral_float_labels_merge_with_integers(read_as_corpus):
    rows = build_rows_with_labels("0.0", "1.0", "0")
    corpus = read_as_corpus("text,label\n" + format_template_rows("{text},{label}", rows))
    assert corpus.documents.classes == ("0", "1")


def test_arff_parses_comments_and_escapes(read_pairs):
    header = "@relation r\n@attribute text string % words\n@attribute class {pos,neg}\n@data\n"
    rows = [r"'50\% caf\351 a\u001Eb \ud83d\ude00',pos % a, b", "'C:\\\\101','neg'\t% c", "'what',?% d"]
    expected = [("50% café a\x1eb 😀", "pos"), ("C:\\101", "neg"), ("what", None)]
    assert read_pairs(header + "\n".join(rows)) == expected


INTENTS_YAML = 'version: "3.1"\nnlu:\n- intent: sport\n  examples: |\n' + format_template_rows("    - {text}")
XML_ELEMENTS = format_template_rows('  <review label="{label}">{text}</review>')


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (INTENTS_YAML, "YAML"),
        ("# made by hand\n---\n" + INTENTS_YAML.replace("\n", "\r\n"), "YAML"),
        (format_template_rows("- text: {text}\n  label: {label}"), "YAML"),
        (f"<reviews>\n{XML_ELEMENTS}</reviews>\n", "XML"),
        (XML_ELEMENTS, "XML"),
        (format_template_rows('<row text="{text}" label="{label}"/>', end=""), "XML"),
        ('<?xml version="1.0" encoding="latin-1"?><a>café</a>'.encode("latin-1"), "XML"),
        ("nbtui Naive Bayes model, format 1\nclasses: 2\n", "a model"),
        ("nbtui Naive Bayes model, format 27\n", "a model"),
    ],
)
@pytest.mark.parametrize("require_labels", [True, False])
def test_unsupported_format_error_names_format(read_as_corpus, content, format_name, require_labels):
    with pytest.raises(InputError, match=f"is {format_name}"):
        read_as_corpus(content, require_labels=require_labels)


@pytest.mark.parametrize("template", ["<user> {}", "<b>{}</b>", "<title>{}</title>", "Re: {}"])
def test_texts_that_resemble_markup_are_read(read_pairs, template):
    rows = [(template.format(text), label) for text, label in REVIEW_ROWS]
    assert read_pairs(format_template_rows("{text}\t{label}", rows)) == rows


def test_nested_column_names_rank_by_last_component(read_pairs):
    assert (rank_text_column_name("task.data.item.text"), rank_label_column_name("meta.label")) == (3, 4)
    assert (
        read_pairs("data.text,meta.label,label\n" + format_template_rows("{text},x{n},{label}"))
        == REVIEW_ROWS
    )


def test_find_header_detects_word_above_dates(read_pairs):
    rows = build_rows_with_labels("gut", "mies", repeat_count=1)[:3]
    assert (
        read_pairs("Wann,Aussage,Urteil\n" + format_template_rows("2021-03-1{n},{text},{label}", rows))
        == rows
    )


def test_find_header_ignores_known_name_inside_text(read_pairs):
    rows = [("fun,love", "comedy"), ("message,shoot,fast", "action"), ("fly,couple", "comedy")]
    assert read_pairs(format_template_rows('"{text}";"{label}"', rows)) == rows


@pytest.mark.parametrize(
    "timestamps",
    [
        ("[Sun Dec 04 04:47:44 2005]", "[Mon Dec 05 01:02:03 2005]"),
        ("Jun 14 15:16:01", "Jul 01 09:00:55"),
        ("081109 203615", "081110 010203"),
        ("[10.30 16:49:06]", "[07.26 13:30:34]"),
        ("17/06/09 20:10:40 INFO pump:", "17/06/09 20:10:41 INFO valve:"),
    ],
)
def test_log_timestamp_is_not_label(read_as_corpus, timestamps):
    with pytest.raises(AmbiguousInputError, match="not a labelled corpus"):
        read_as_corpus(
            format_template_rows("{label} {text}", build_rows_with_labels(*timestamps, repeat_count=4))
        )


def test_numeric_features_require_text_option(read_as_corpus):
    rows = [(f"1:0.{index} 2:-1 7:{index}e-05", "+1" if index % 2 else "-1") for index in range(30)]
    content = format_template_rows("{label} {text}", rows)
    with pytest.raises(AmbiguousInputError, match=r"numbers.*--text 2"):
        read_as_corpus(content)
    assert read_as_corpus(content, text=("2",)).documents.texts.to_list() == [text for text, _ in rows]


def test_token_tags_are_not_labels(read_as_corpus):
    sentence = "Ada\tB-PER\nByron\tI-PER\nleft\tO\nfor\tO\nParis\tB-LOC\n\n"
    with pytest.raises(AmbiguousInputError, match="tags of single words"):
        read_as_corpus(sentence * 6)


def test_label_o_is_not_token_tag(read_pairs):
    rows = build_rows_with_labels("O", "O", "N")
    assert read_pairs(format_template_rows("{text}\t{label}", rows)) == rows


def test_span_annotations_are_not_labels(read_as_corpus):
    with pytest.raises(AmbiguousInputError, match="JSON"):
        read_as_corpus(format_template_rows('{{"text": "{text}", "label": [[0, {n}, "ORG"]]}}'))


def test_infer_text_column_ignores_object_arrays(read_as_corpus):
    spans = '[{{"start": {n}, "value": "one two three four five", "entity": "place"}}]'
    corpus = read_as_corpus(
        format_template_rows('{{"sentence": "{text}", "intent": "{label}", "entities": ' + spans + "}}")
    )
    assert get_text_label_pairs(corpus) == list(REVIEW_ROWS)
    assert not any("entities" in note for note in corpus.notes)


def test_infer_text_column_prefers_top_level_text(read_pairs):
    nested_object = '{{"text": "' + "try turning it off and on again " * 12 + '{n} {text}"}}'
    assert read_pairs(
        format_template_rows('{{"text": "{text}", "intent": "{label}", "answer": ' + nested_object + "}}")
    ) == list(REVIEW_ROWS)


def test_measurement_labels_require_label_option(read_as_corpus):
    rows = build_rows_with_labels(*(str(index / 23) for index in range(23)), repeat_count=20)
    content = "comment;isRude\n" + format_template_rows("{text};{label}", rows)
    with pytest.raises(AmbiguousInputError, match=r"measurements.*--label"):
        read_as_corpus(content)
    assert len(read_as_corpus(content, label="isRude").documents.classes) == 23


def test_label_before_timestamp_is_detected(read_pairs):
    rows = [(f"2021-03-01 10:30:00 {text}", label) for text, label in REVIEW_ROWS * 3]
    assert read_pairs(format_template_rows("{label} {text}", rows)) == rows
