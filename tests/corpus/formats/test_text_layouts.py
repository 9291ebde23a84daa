"""Delimited and line-based text files, in the layouts that people export and type."""

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs, reread_pairs
from tests.corpus.samples import (
    CSV_ROWS,
    REVIEWS_BY_TEXT_LAYOUT,
)

MOVIE_ROWS = [
    ("fun,couple,love,love", "comedy"),
    ("fast,furious,shoot", "action"),
    ("couple,fly,fast,fun,fun", "comedy"),
    ("furious,shoot,shoot,fun", "action"),
    ("fly,fast,shoot,love", "action"),
]
SPACED_MOVIE_ROWS = [(text.replace(",", ", "), label) for text, label in MOVIE_ROWS]


@pytest.mark.parametrize("name", ["corpus.csv", "corpus.json", "corpus"])
@pytest.mark.parametrize("layout", REVIEWS_BY_TEXT_LAYOUT)
def test_layout_is_detected_regardless_of_suffix(read_as_corpus, layout, name):
    corpus = read_as_corpus(REVIEWS_BY_TEXT_LAYOUT[layout], name)
    assert get_text_label_pairs(corpus) == REVIEW_ROWS
    assert corpus.skipped_row_count == (6 if layout == "header again" else 0)
    reread_corpus = read_corpus(corpus.source, ReadOptions.from_dict(corpus.read_options.to_dict()))
    assert (get_text_label_pairs(reread_corpus), reread_corpus.read_options) == (
        REVIEW_ROWS,
        corpus.read_options,
    )


@pytest.mark.parametrize("row_count", [2, 3, 5])
@pytest.mark.parametrize(
    ("header", "template", "rows"),
    [
        ("", "{text},{label}", MOVIE_ROWS),
        ("text,label\n", "{text},{label}", MOVIE_ROWS),
        ("", "{text} - {label}", MOVIE_ROWS),
        ("", "{text} - {label}", SPACED_MOVIE_ROWS),
        ("", "{text}, {label}", SPACED_MOVIE_ROWS),
        ("", "{label}: {text}", SPACED_MOVIE_ROWS),
        ("", "{text}\t{label}", SPACED_MOVIE_ROWS),
    ],
)
def test_word_list_lines_are_split_at_label(read_as_corpus, header, template, rows, row_count):
    corpus = read_as_corpus(header + format_template_rows(template, rows[:row_count]))
    assert get_text_label_pairs(corpus) == rows[:row_count]
    assert reread_pairs(corpus) == rows[:row_count]


@pytest.mark.parametrize("template", ["{label},{text}", "{label} {text}"])
@pytest.mark.parametrize("rows", [MOVIE_ROWS, SPACED_MOVIE_ROWS])
def test_word_list_lines_with_label_first(read_pairs, template, rows):
    assert read_pairs(format_template_rows(template, rows)) == rows


def test_word_list_lines_of_equal_length(read_pairs):
    rows = [("fun,couple,love", "comedy"), ("fast,furious,shoot", "action"), ("fly,fun,fun", "comedy")]
    assert read_pairs(format_template_rows("{text},{label}", rows)) == rows


def test_tsv_unpaired_quotes_are_text(read_pairs):
    rows = [('"Unclosed from here', "pos"), ("plain enough", "neg"), ('to here"', "pos"), ('"Wow"', "neg")]
    assert read_pairs(format_template_rows("{text}\t{label}", rows)) == rows


def test_tsv_paired_quotes_enclose_cells(read_as_corpus):
    corpus = read_as_corpus('text\tlabel\n"say ""hi"""\tpos\n"two\nlines\there"\tneg\n')
    assert get_text_label_pairs(corpus) == [('say "hi"', "pos"), ("two\nlines\there", "neg")]


def test_only_line_feed_terminates_lines(read_pairs):
    rows = [(f"before{character}after it", "pos") for character in "\x85\u2028\x0b\x0c\x1c\r"]
    assert read_pairs("text,label\n" + format_template_rows("{text},{label}", rows)) == rows


def test_overflow_cells_merge_into_text(read_as_corpus):
    corpus = read_as_corpus(
        "v1,v2,,,\n" + format_template_rows("{label},{text},,,") + "pos,well, that, was good,\n"
    )
    assert get_text_label_pairs(corpus) == [*REVIEW_ROWS, ("well, that, was good", "pos")]
    assert "line 8" in corpus.notes[-1]


def test_remarks_in_unnamed_column_are_not_text(read_pairs):
    assert read_pairs("text,label,\n" + CSV_ROWS + "so so,neg,check this\n") == [
        *REVIEW_ROWS,
        ("so so", "neg"),
    ]


def test_missing_value_words_are_text(read_pairs):
    rows = [("null", "NA"), ("NA", "nan"), ("nan", "null"), ("None", "NA")]
    assert read_pairs("text,label\n" + format_template_rows("{text},{label}", rows)) == rows


def test_first_row_with_zlib_signature_is_text(read_pairs):
    rows = [("x^2 is a square", "pos"), *REVIEW_ROWS]
    assert read_pairs(format_template_rows("{text},{label}", rows)) == rows


def test_unlabeled_rows_are_retained_and_textless_rows_counted(read_as_corpus):
    corpus = read_as_corpus('text,label\n"two\nlines",pos\n,neg\nno label,\nnor here\n  ,pos\nlast,pos\n')
    assert get_text_label_pairs(corpus) == [
        ("two\nlines", "pos"),
        ("no label", None),
        ("nor here", None),
        ("last", "pos"),
    ]
    assert corpus.skipped_row_count == 2
    assert corpus.notes == [
        "Skipped 2 rows with no text (lines 4, 7).",
        "Kept 2 rows with no label (lines 5, 6).",
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [("good fun", "yay")],
        [("good fun", "yay"), ("bad day", "nay")],
        [("good", "yay"), ("bad", "nay"), ("fair", "meh")],
        [("I love it", "x"), ("I hate it", "y"), ("I saw it", "z")],
        [(text, "only") for text, _ in REVIEW_ROWS],
    ],
)
@pytest.mark.parametrize("header", ["text,label\n", ""])
def test_very_small_corpus_is_read(read_as_corpus, header, rows):
    if rows or header:
        corpus = read_as_corpus(header + format_template_rows("{text},{label}", rows))
        assert get_text_label_pairs(corpus) == rows
        assert corpus.read_options.label == ("label" if header else "2")


MANY_ROWS = REVIEW_ROWS * 2000  # Far more rows than the sniffer samples.


@pytest.mark.parametrize(
    ("row", "expected", "has_note"),
    [
        ("one, two, three,pos", ("one, two, three", "pos"), True),
        ('a 5" disk,neg', ('a 5" disk', "neg"), False),
        ('"Up" and "Cars",pos', ('"Up" and "Cars"', "pos"), True),
        ('"never closed,pos', ('"never closed', "pos"), True),
        ('"late, but proper",pos', ("late, but proper", "pos"), False),
        ("spare comma,pos,", ("spare comma", "pos"), False),
        ("Well, well,", ("Well, well", None), True),
    ],
)
def test_irregular_row_beyond_sample_is_repaired(read_as_corpus, row, expected, has_note):
    corpus = read_as_corpus(
        f"text,label\n{format_template_rows('{text},{label}', MANY_ROWS)}{row}\n{CSV_ROWS}"
    )
    assert get_text_label_pairs(corpus) == [*MANY_ROWS, expected, *REVIEW_ROWS]
    assert any("line 12002" in note for note in corpus.notes) == has_note


@pytest.mark.parametrize("row", ["fine film,pos,my remark", '"cut off in the, midd'])
def test_ambiguous_row_beyond_sample_raises(read_as_corpus, row):
    with pytest.raises(AmbiguousInputError, match="Line 12002"):
        read_as_corpus(f"text,label\n{format_template_rows('{text},{label}', MANY_ROWS)}{row}\n")


def test_rows_merged_by_stray_quotes_get_note(read_as_corpus):
    corpus = read_as_corpus(f'text,label\n{CSV_ROWS}"opens,pos\nbetween,neg\ncloses",pos\n')
    assert "stray quote" in corpus.notes[0]
    assert "line 8" in corpus.notes[0]


def test_tsv_stray_quotes_beyond_sample_are_text(read_pairs):
    late_rows = [('"opens here', "pos"), ("between them", "neg"), ('closes here"', "pos")]
    assert read_pairs(format_template_rows("{text}\t{label}", MANY_ROWS + late_rows)) == MANY_ROWS + late_rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("It was late, and the rain had set in.\nNobody came to the door.\nWe waited, then left.\n", "prose"),
        ("".join(f"i feel number {index} today\n" for index in range(50)), "prose"),
        ('{"text": "one", "label": ["a", "b", "a"]}\n{"text": "two", "label": ["a"]}\n', "several labels"),
        ("text,label\n" + CSV_ROWS + "mixed feelings,pos|neg\n", "several labels"),
        ("text,label\n" + "".join(f"some text,name{index}\n" for index in range(40)), "nearly all different"),
        ("".join(f"some text here {index}\t{index}\n" for index in range(40)), "nearly all different"),
        ("text\none thing\nanother\n", "no column of labels"),
        ("```csv\n" + CSV_ROWS + "```\n", "Markdown fence"),
        ("// exported\n" + REVIEWS_BY_TEXT_LAYOUT["JSON Lines"], "comment"),
        ("data\tlabel\n" + format_template_rows('{{"text": "{text}"}}\t{label}'), "nested objects"),
        ("", "empty"),
        ("\n \n", "empty"),
        ("<!DOCTYPE html>\n<html><body>Sign in</body></html>", "web page"),
        (b"%PDF-1.7\n\xff\xfe", "PDF"),
    ],
)
def test_read_error_names_cause(read_as_corpus, content, cause):
    with pytest.raises(InputError, match=cause):
        read_as_corpus(content)


@pytest.mark.parametrize("rows", [REVIEW_ROWS, MANY_ROWS])
@pytest.mark.parametrize("template", ["{text},{label}", "{label} {text}"])
def test_decode_error_names_line_and_option(read_as_corpus, read_pairs, template, rows):
    rows = [*rows, ("café noir", "pos")]
    content = format_template_rows(template, rows).encode("latin-1")
    with pytest.raises(AmbiguousInputError, match=rf"Line {len(rows)} .*--encoding"):
        read_as_corpus(content)
    assert read_pairs(content, encoding="latin-1") == rows


def test_utf_16_requires_bom_or_encoding_option(read_as_corpus, read_pairs):
    rows = [*REVIEW_ROWS, ("café noir", "pos")]
    text = format_template_rows("{text}\t{label}", rows, end="\r\n")
    assert read_pairs(text.encode("utf-16")) == rows
    content = text.encode("utf-16-be")
    with pytest.raises(AmbiguousInputError, match=r"zero bytes.*--encoding"):
        read_as_corpus(content)
    assert read_pairs(content, encoding="utf-16-be") == rows
    with pytest.raises(AmbiguousInputError, match="no encoding called 'base64'"):
        read_as_corpus(content, encoding="base64")


def test_options_override_detection(read_pairs):
    assert read_pairs("text,label\n" + CSV_ROWS, header=False) == [
        ("text", "label"),
        *REVIEW_ROWS,
    ]
    assert read_pairs(CSV_ROWS, header=True) == REVIEW_ROWS[1:]
    assert read_pairs(format_template_rows("{text}~{label}"), separator="~") == REVIEW_ROWS
    assert read_pairs(format_template_rows("{label}::{text}"), separator="::") == REVIEW_ROWS
    assert read_pairs(format_template_rows("{text}\t{label}"), separator="tab") == REVIEW_ROWS
    assert read_pairs(format_template_rows('"{text}",{label}'), quote="none")[0] == (
        f'"{REVIEW_ROWS[0][0]}"',
        "pos",
    )


@pytest.mark.parametrize(
    "texts",
    [
        ["fast, couple, shoot, fly"],
        [text for text, _ in SPACED_MOVIE_ROWS],
        [text for text, _ in MOVIE_ROWS],
        ["Well, that was fun", "Sadly, it was not", "Oh, never mind"],
        ['"Up" is good', "I liked it", "I did not", "I left"],
        ["很快，好吃", "没有送水"],
    ],
)
@pytest.mark.parametrize("name", ["new.txt", "new.csv"])
def test_plain_texts_are_read_as_unlabeled(read_as_corpus, texts, name):
    corpus = read_as_corpus("\n".join(texts), name, require_labels=False)
    assert get_text_label_pairs(corpus) == [(text, None) for text in texts]
    assert reread_pairs(corpus, require_labels=False) == get_text_label_pairs(corpus)


def test_optional_labels_are_used_when_unambiguous(read_pairs):
    unlabeled_rows = [(text, None) for text, _ in REVIEW_ROWS]
    assert read_pairs("text,label\n" + CSV_ROWS, require_labels=False) == REVIEW_ROWS
    assert read_pairs(CSV_ROWS, require_labels=False) == REVIEW_ROWS
    assert (
        read_pairs("id,text,lang\n" + format_template_rows("{n},{text},en"), require_labels=False)
        == unlabeled_rows
    )
    assert read_pairs("text\n" + format_template_rows("{text}"), require_labels=False) == unlabeled_rows
    assert read_pairs('"one, two"\nthree\n', require_labels=False) == [
        ("one, two", None),
        ("three", None),
    ]
