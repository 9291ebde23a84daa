"""Lists, pages and count tables as courses print them, and similar inputs that are ordinary corpora."""

import numpy as np
import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus, read_pasted_text, read_term_class_table
from nbtui.corpus.preview import find_paste_candidates, is_labeled_paste
from nbtui.corpus.sources.resolver import get_example_descriptions, list_example_names
from nbtui.corpus.table import AmbiguousInputError, TermClassTableError
from tests.corpus.helpers import (
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
    reread_pairs,
)
from tests.support import run_cli, run_cli_json

MOVIE_ROWS = [
    ("fun, couple, love, love", "comedy"),
    ("fast, furious, shoot", "action"),
    ("couple, fly, fast, fun, fun", "comedy"),
    ("furious, shoot, shoot, fun", "action"),
    ("fly, fast, shoot, love", "action"),
]
MOVIE_TEST_TEXT = "fast couple shoot fly"
COUNT_VECTORS = """comedy fun:1 couple:1 love:2
action fast:1 furious:1 shoot:1
comedy couple:1 fly:1 fast:1 fun:2
action furious:1 shoot:2 fun:1
action fly:1 fast:1 shoot:1 love:1
"""
DOCUMENT_TERM_CSV = (
    "doc,good,poor,great,class\nd1,3,0,3,pos\nd2,0,1,2,pos\nd3,1,3,0,neg\nd4,1,5,2,neg\nd5,0,2,0,neg\n"
)
TERM_COUNTS_CSV = "word,normal,spam\ndear,8,2\nfriend,5,1\nlunch,3,0\nmoney,1,4\n"
TERM_LIKELIHOODS_CSV = (
    "word,pos,neg\nI,0.09,0.16\nalways,0.07,0.06\nlike,0.29,0.06\nforeign,0.04,0.15\nfilms,0.08,0.11\n"
)
FEATURE_TABLE_CSV = """outlook,temperature,humidity,wind,play
sunny,hot,high,weak,no
sunny,hot,high,strong,no
overcast,hot,high,weak,yes
rain,mild,high,weak,yes
rain,cool,normal,weak,yes
rain,cool,normal,strong,no
overcast,cool,normal,strong,yes
sunny,mild,high,weak,no
"""


def format_list(template, rows=MOVIE_ROWS):
    """Return a line for each of `rows`. In `template`, {n}, {a} and {i} count as 1, a and i do."""
    numerals = ["i", "ii", "iii", "iv", "v", "vi"]
    return "".join(
        template.format(n=index + 1, a="abcdef"[index], i=numerals[index], text=text, label=label) + "\n"
        for index, (text, label) in enumerate(rows)
    )


def train_and_classify(source, text, *options):
    result = run_cli("train", source, "-o", "made.NB", *options)
    assert result.exit_code == 0, result.output
    return run_cli_json("classify", "-m", "made.NB", text)[0]


def compute_joint_probabilities(source, text, *options):
    return {
        label: np.exp(score)
        for label, score in train_and_classify(source, text, *options)["log_joint"].items()
    }


LIST_TEMPLATES = [
    "{a}) {text} - {label}(Label)\n",
    "{n}. {text} {label}",
    "({a}) {text} {label} (label)",
    "d{n}: {text} - {label}",
    "{i}. {text},{label}",
    "{n}.\t{label}: {text}",
    "{n}) {text} ({label})",
    "{text} - {label}(Label)",
]


@pytest.mark.parametrize("template", LIST_TEMPLATES)
def test_list_markers_and_tags_are_stripped(read_as_corpus, template):
    corpus = read_as_corpus(format_list(template, [*MOVIE_ROWS, (MOVIE_TEST_TEXT, "?")]), "set.txt")
    assert (get_text_label_pairs(corpus), corpus.test_text) == (
        [*MOVIE_ROWS, (MOVIE_TEST_TEXT, None)],
        MOVIE_TEST_TEXT,
    )
    assert reread_pairs(corpus) == get_text_label_pairs(corpus)


@pytest.mark.parametrize("template", LIST_TEMPLATES)
def test_list_is_saved_in_list_format(read_as_corpus, template):
    corpus = read_as_corpus(format_list(template), "set.txt")
    edited = build_edited_documents(corpus, labels={1: "comedy"}, add=[("fun, fly", "comedy")])
    corpus.save(edited)
    assert corpus.path.read_text().split() == format_list(template, get_text_label_pairs(edited)).split()


@pytest.mark.parametrize(
    "content",
    [
        format_list(LIST_TEMPLATES[0]),
        format_list(LIST_TEMPLATES[1]),
        COUNT_VECTORS,
        "doc\twords\tclass\n" + format_list("{n}\t{text}\t{label}", [*MOVIE_ROWS, (MOVIE_TEST_TEXT, "?")]),
    ],
)
def test_textbook_posterior_is_equal_in_every_layout(write_file, content):
    path = write_file(content, "set.txt")
    record = train_and_classify(path, MOVIE_TEST_TEXT)
    assert (record["label"], round(record["probabilities"]["action"], 4)) == ("action", 0.7007)
    assert len({word for text in nbtui.read(path).texts for word in text.replace(",", " ").split()}) == 7


def test_recurring_numeric_prefixes_are_labels(read_pairs):
    rows = [(text, str(1 + index % 5)) for index, (text, _) in enumerate(REVIEW_ROWS * 4)]
    assert read_pairs(format_template_rows("{label}: {text}", rows)) == rows


def test_separator_option_retains_list_markers(read_pairs):
    assert read_pairs(format_list("{n}. {text} - {label}"), separator=" - ")[0] == (
        "1. " + MOVIE_ROWS[0][0],
        "comedy",
    )


@pytest.mark.parametrize(
    ("labels", "repeat_count"), [(("yes", "?", "no"), 2), ((".", "?", "!"), 1), (("a", "?"), 20)]
)
def test_frequent_question_mark_is_class(read_as_corpus, labels, repeat_count):
    rows = [(text, labels[index % len(labels)]) for index, (text, _) in enumerate(REVIEW_ROWS * repeat_count)]
    corpus = read_as_corpus("text,label\n" + format_template_rows("{text},{label}", rows))
    assert (get_text_label_pairs(corpus), corpus.test_text) == (rows, None)
    assert any("'?' is a class" in note for note in corpus.notes)


def test_save_retains_test_row(read_as_corpus):
    corpus = read_as_corpus("text,label\n" + format_template_rows("{text},{label}") + "so so,?\n")
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}))
    assert corpus.path.read_text().endswith("so so,?\n")


def test_libsvm_feature_ids_become_terms(read_as_corpus):
    corpus = read_as_corpus("+1 1:2 30:1\n-1 2:1 30:2\n+1 1:1 4:1\n-1 2:3\n", "a.svm")
    assert get_text_label_pairs(corpus) == [
        ("1 1 30", "+1"),
        ("2 30 30", "-1"),
        ("1 4", "+1"),
        ("2 2 2", "-1"),
    ]
    assert train_and_classify(corpus.path, "2")["label"] == "-1"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (COUNT_VECTORS + "action fun:0.5 fly:1\n", "'fun' at line 6.*integer"),
        (COUNT_VECTORS + "action fun:99999999999\n", "line 6 are too large"),
        (COUNT_VECTORS + "action fun:3000000\n" * 9, "200 times"),
        (COUNT_VECTORS + "action fun and fly:1\n", "Line 6 is not"),
        (DOCUMENT_TERM_CSV + "d6,99999999999,0,0,pos\n", "line 7 are too large"),
        (
            DOCUMENT_TERM_CSV
            + "".join(f"d{index},1,0,0,pos\n" for index in range(6, 90))
            + "d90,-1,0,0,pos\n",
            "'good'.*integer",
        ),
        (TERM_COUNTS_CSV + "cash,-1,2\n", "'-1' at line 6"),
        (TERM_COUNTS_CSV + "dear,1,2\n", "'dear' more than once"),
        (TERM_COUNTS_CSV + "cash,0.5,2\n", "integer counts or likelihoods"),
    ],
)
def test_invalid_counts_raise_with_location(read_as_corpus, content, cause):
    with pytest.raises(InputError, match=cause):
        read_as_corpus(content)


def test_document_term_table_gives_textbook_likelihoods(write_file):
    path = write_file(DOCUMENT_TERM_CSV)
    text = "good good great poor"
    assert compute_joint_probabilities(path, text) == pytest.approx(
        {"pos": 3.704e-3, "neg": 2.134e-3}, rel=5e-4
    )
    binary = compute_joint_probabilities(path, text, "--variant", "binary")
    assert binary == pytest.approx({"pos": 1.399e-2, "neg": 1.975e-2}, rel=5e-4)


@pytest.mark.parametrize(
    "content",
    [
        "id,good,poor,class\n1,2,0,1\n2,0,1,0\n3,1,1,1\n",
        "label,good,poor\n1,2,0\n0,,1\n1,1,1\n",
        "Email No.,good,poor,Prediction\nEmail 1,2,0,1\nEmail 2,0,1,0\nEmail 3,1,1,1\n",
        "doc  good  poor  class\nd1   2     0     1\nd2   0     1     0\nd3   1     1     1\n",
        "| | good | poor | class |\n|--|--|--|--|\n| A | 2 | 0 | 1 |\n| B | 0 | 1 | 0 |\n| C | 1 | 1 | 1 |\n",
    ],
)
def test_document_term_table_layouts(read_as_corpus, content):
    corpus = read_as_corpus(content)
    assert get_text_label_pairs(corpus) == [("good good", "1"), ("poor", "0"), ("good poor", "1")]
    assert reread_pairs(corpus) == get_text_label_pairs(corpus)


def test_document_term_table_accepts_terms_named_like_columns(read_as_corpus):
    words = ["the", "text", "label", "class", "spam", *(f"w{index}x" for index in range(600))]
    counts = np.random.default_rng(0).poisson(0.3, (60, len(words)))
    rows = [f"Email {index + 1},{','.join(map(str, row))},{index % 2}\n" for index, row in enumerate(counts)]
    corpus = read_as_corpus(f"Email No.,{','.join(words)},Prediction\n" + "".join(rows))
    expected = [(" ".join(np.repeat(words, row)), str(index % 2)) for index, row in enumerate(counts)]
    assert get_text_label_pairs(corpus) == reread_pairs(corpus) == expected


@pytest.mark.parametrize("content", [DOCUMENT_TERM_CSV, COUNT_VECTORS])
def test_save_refuses_to_overwrite_count_file(read_as_corpus, content, tmp_path):
    corpus = read_as_corpus(content)
    edited = build_edited_documents(corpus, texts={0: "new words"})
    with pytest.raises(InputError, match="in place"):
        corpus.save_as(edited, corpus.path)
    assert corpus.path.read_text() == content
    copy = corpus.save_as(edited, tmp_path / "copy.csv")
    assert reread_pairs(copy) == get_text_label_pairs(edited)


def test_term_class_table_with_counts(write_file):
    options = ("--alpha", "0", "--priors", "normal=8/12,spam=4/12")
    joint_probabilities = compute_joint_probabilities(write_file(TERM_COUNTS_CSV), "dear friend", *options)
    assert joint_probabilities == pytest.approx({"normal": 9.227e-2, "spam": 1.361e-2}, rel=5e-4)


def test_term_class_table_with_likelihoods(write_file):
    joint_probabilities = compute_joint_probabilities(
        write_file(TERM_LIKELIHOODS_CSV), "I always like foreign films"
    )
    assert joint_probabilities == pytest.approx({"pos": 2.923e-6, "neg": 4.752e-6}, rel=5e-4)


@pytest.mark.parametrize(
    ("content", "values", "has_counts"),
    [
        ("word,ham,spam\ndear,8,2\ncash,,4\nTotal,8,6\n", [[8, 2], [0, 4]], True),
        ("      ham  spam\ndear  8    2\ncash  0    4\n", [[8, 2], [0, 4]], True),
        ("w\tP(w|ham)\tP(w|spam)\ndear\t1/2\t0.25\ncash\t.1\t3/4\n", [[0.5, 0.25], [0.1, 0.75]], False),
        ("term;ham;spam\ndear;0,5;0,25\ncash;0,1;0,75\n", [[0.5, 0.25], [0.1, 0.75]], False),
    ],
)
def test_term_class_table_layouts(write_file, content, values, has_counts):
    path = str(write_file(content))
    for table in (read_term_class_table(path), read_pasted_text(content)):
        assert (table.terms, table.classes) == (("dear", "cash"), ("ham", "spam"))
        assert (table.values.tolist(), table.has_counts) == (values, has_counts)
    with pytest.raises(TermClassTableError, match="no documents"):
        read_corpus(path)


@pytest.mark.parametrize("name", ["word", "surname"])
def test_single_word_texts_with_numeric_columns_are_documents(read_as_corpus, name):
    rows = [
        (word, label)
        for word, (_, label) in zip(["ab", "cd", "ef", "gh", "ij", "kl"], REVIEW_ROWS, strict=True)
    ]
    corpus = read_as_corpus(f"{name},seen,rank,label\n" + format_template_rows("{text},0,{n},{label}", rows))
    assert get_text_label_pairs(corpus) == rows
    assert read_term_class_table(corpus.source) is None


@pytest.mark.parametrize(
    "content",
    [
        FEATURE_TABLE_CSV,
        FEATURE_TABLE_CSV.replace("play", "class").replace(",", "\t"),
        "".join(
            f"{f'D{index}' if index else 'Day'},{line}\n"
            for index, line in enumerate(FEATURE_TABLE_CSV.split())
        ),
        "age,height,class\n" + format_template_rows("{n}3,17{n},{label}", REVIEW_ROWS[::-1] * 2),
    ],
)
def test_feature_table_raises_no_text_error(read_as_corpus, content):
    with pytest.raises(AmbiguousInputError, match="nbtui classifies text"):
        read_as_corpus(content)


def test_read_pasted_text_matches_file():
    corpus = read_pasted_text(
        format_list(LIST_TEMPLATES[0], [*MOVIE_ROWS, (MOVIE_TEST_TEXT, "?")]).replace("\n", "\r")
    )
    assert (get_text_label_pairs(corpus), corpus.test_text, corpus.path) == (
        [*MOVIE_ROWS, (MOVIE_TEST_TEXT, None)],
        MOVIE_TEST_TEXT,
        None,
    )
    assert get_text_label_pairs(read_pasted_text(format_template_rows("{text}"))) == [
        (text, None) for text, _ in REVIEW_ROWS
    ]


def test_example_descriptions_cover_every_example():
    assert sorted(get_example_descriptions()) == [f"example:{name}" for name in list_example_names()]


def compute_posterior(class_joint, other_joint):
    return class_joint / (class_joint + other_joint)


@pytest.mark.parametrize(
    ("name", "variant", "label", "posterior"),
    [
        (
            "kitchen",
            "multinomial",
            "sweet",
            compute_posterior(2 * 3 * 3 * 3 * 1 / 15**4, 3 * 2 * 2 * 1 * 5 / 18**4),
        ),
        ("hotel", "binary", "unhappy", compute_posterior(3 * 2 * 4 / 13**2, 2 * 3 * 1 / 11**2)),
        (
            "inbox",
            "bernoulli",
            "work",
            compute_posterior(2 * 2 * 2 * 3**3 * 2 * 1 / 4**7, 3 * 3 * 1 * 2**3 * 4 * 4 / 5**7),
        ),
        ("newsdesk", "complement", "politics", compute_posterior(21**3 / 12, 13**3 / 4 + 22**3 / 32)),
        (
            "garden",
            "multinomial",
            "flower",
            compute_posterior(2 * 6 * 6 * 2 * 3 / 11**4, 3 * 2 * 2 * 8 * 4 / 14**4),
        ),
    ],
)
def test_example_exercises_give_expected_posteriors(name, variant, label, posterior):
    source = f"example:{name}"
    record = train_and_classify(source, read_corpus(source).test_text, "--variant", variant)
    assert (record["label"], record["probabilities"][label]) == (label, pytest.approx(posterior))


def test_example_term_class_table_gives_expected_posterior():
    record = train_and_classify("example:forecast", "cloud wind warm")
    assert record["probabilities"]["wet"] == pytest.approx(
        compute_posterior(7 * 4 * 3 / 16**3, 3 * 3 * 6 / 20**3)
    )


FRUIT_ROWS = [
    ("ripe plum ripe", "sweet"),
    ("ripe ripe mango", "sweet"),
    ("ripe fig", "sweet"),
    ("lime lemon ripe", "sour"),
    ("lemon rind", "sour"),
]
FRUIT_TEST_TEXT = "ripe lemon lime"
FRUIT_ROWS_WITH_TEST = [*FRUIT_ROWS, (FRUIT_TEST_TEXT, "?")]
INTRODUCTION = "Question 4. A grocer kept these notes.\n"
QUESTION = "Which class does the last note get, and why?\n"


def format_captioned_page(template):
    rows = format_list(template, FRUIT_ROWS_WITH_TEST).splitlines(keepends=True)
    return "Training set " + "".join(rows[:-1]) + "Test set " + rows[-1]


def format_page_with_headings(marker):
    sweet_lines = format_list(marker + "{text}", FRUIT_ROWS[:3])
    sour_lines = format_list(marker + "{text}", FRUIT_ROWS[3:])
    return f"sweet:\n{sweet_lines}sour:\n{sour_lines}Test: {FRUIT_TEST_TEXT}\n"


PAGES = [
    format_list("{n} {text} {label}", FRUIT_ROWS_WITH_TEST),
    format_list("d{n} {label} {text}", FRUIT_ROWS_WITH_TEST),
    format_list("{text} {label}", FRUIT_ROWS_WITH_TEST),
    "No. Words Class\n" + format_list("{n} {text} {label}", FRUIT_ROWS_WITH_TEST),
    format_captioned_page("{n} {text} {label}"),
    format_captioned_page("{label} {text}"),
    *map(format_page_with_headings, ["• ", "- ", "{n}. "]),
]
PROSE_ROW_TEMPLATES = ["{text}\t{label}", "{text} - {label}", "{a}) {text} - {label}", "{n}. {text} {label}"]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "content",
    [
        *PAGES,
        *(INTRODUCTION + page + QUESTION for page in PAGES),
        *(
            INTRODUCTION + format_list(template, FRUIT_ROWS_WITH_TEST) + QUESTION
            for template in PROSE_ROW_TEMPLATES
        ),
    ],
)
def test_page_is_read_identically_from_file_and_paste(read_as_corpus, content, line_ending):
    corpus = read_as_corpus(content.replace("\n", line_ending), "page.txt")
    assert (get_text_label_pairs(corpus), corpus.test_text) == (
        [*FRUIT_ROWS, (FRUIT_TEST_TEXT, None)],
        FRUIT_TEST_TEXT,
    )
    assert reread_pairs(corpus) == get_text_label_pairs(corpus)
    candidate = find_paste_candidates(content)[0]
    assert (get_text_label_pairs(candidate), candidate.test_text) == (
        get_text_label_pairs(corpus),
        FRUIT_TEST_TEXT,
    )
    assert any("Which class does" in note for note in candidate.notes) == (QUESTION in content)
    assert is_labeled_paste(content)


def test_ambiguous_page_requires_label_option_but_paste_lists_candidates(read_as_corpus, read_pairs):
    rows = [FRUIT_ROWS[0], *FRUIT_ROWS[2:4], ("soft pear", "sweet")]
    content = format_list("{n} {text} {label}", rows)
    with pytest.raises(AmbiguousInputError, match=r"last word.*'sweet', 'sour'.*--label 2"):
        read_as_corpus(content, "page.txt")
    assert read_pairs(content, "page.txt", label="2") == rows
    assert read_pairs(content, "page.txt", require_labels=False)[0] == (
        "1 ripe plum ripe sweet",
        None,
    )
    classes = [candidate.documents.classes for candidate in find_paste_candidates(content)]
    assert classes == [("sweet", "sour"), (), ("ripe", "lime", "soft")]


def test_page_retains_singleton_sentence_row(read_pairs):
    rows = [*((text + ".", label) for text, label in REVIEW_ROWS), ("hard to say.", "mixed")]
    assert read_pairs(format_template_rows("{label} {text}", rows), "page.txt") == rows


def test_page_reports_line_between_numbered_rows(read_as_corpus):
    content = format_list("{n} {text} {label}", FRUIT_ROWS_WITH_TEST).replace("3 ripe", "and pear\n3 ripe")
    with pytest.raises(AmbiguousInputError):
        read_as_corpus(content, "page.txt")
    assert "'and pear'" in find_paste_candidates(content)[0].notes[0]


@pytest.mark.parametrize(
    "content",
    [
        "Dear Sam,\n\nThe parcel came today, thanks.\nIt was late, sadly.\n\nBest wishes,\nAlex\n",
        "From: a@example.org\nTo: b@example.org\nSubject: lunch\n\nAre you free?\nI am, at one.\n",
        "I loved it.\n\nI saw it twice.\n\nThe cast is fine.\n\nThe end is not.\n",
        "To buy:\n- milk\n- eggs\n- rice\n",
        "A slow start, then a fine middle.\n" * 50_000,
    ],
    ids=["letter", "mail", "review", "list", "huge"],
)
def test_is_labeled_paste_rejects_multiline_document(content):
    assert not is_labeled_paste(content)


@pytest.mark.parametrize("name", ["new.csv", "new.txt"])
@pytest.mark.parametrize(
    "template", ["{label} {text}", "{text} {label}", "{label}: {text}", "{text}, {label}"]
)
def test_single_text_header_prevents_line_splitting(read_as_corpus, name, template):
    texts = format_template_rows(template, FRUIT_ROWS * 20).splitlines()
    corpus = read_as_corpus("\n".join(["text", *texts]), name, require_labels=False)
    assert get_text_label_pairs(corpus) == [(text, None) for text in texts]


@pytest.mark.parametrize("template", ["{label} {text}", "{text} {label}", "{text} - {label}"])
def test_single_column_csv_retains_first_and_last_words(read_pairs, template):
    texts = format_template_rows(template, FRUIT_ROWS * 20).splitlines()
    assert read_pairs("\n".join(texts), "new.csv", require_labels=False) == [(text, None) for text in texts]


@pytest.mark.parametrize(
    "template", ["Re: {text}", "{text} - Daily Post", "{text}, thanks", "please {text}", "{text}"]
)
def test_boilerplate_is_not_label(read_pairs, template):
    texts = [*format_template_rows(template, REVIEW_ROWS * 20).splitlines(), "couple shoot"]
    assert read_pairs("\n".join(texts), "new.txt", require_labels=False) == [(text, None) for text in texts]


def test_title_with_text_name_is_not_header(read_pairs):
    assert read_pairs("Reviews\ntext,label\n" + format_template_rows("{text},{label}")) == REVIEW_ROWS


@pytest.mark.parametrize(
    "content",
    [
        DOCUMENT_TERM_CSV + "Total,5,11,7,\n",
        DOCUMENT_TERM_CSV.replace("d2,0,1", "d2,0,one"),
        "normal,word,spam\n8,dear,2\n5,friend,1\n3,lunch,0\n1,money,4\n",
    ],
)
def test_malformed_count_table_raises(read_as_corpus, content):
    with pytest.raises(AmbiguousInputError, match="table of counts"):
        read_as_corpus(content)


def test_list_item_prefix_is_not_label(read_as_corpus):
    with pytest.raises(AmbiguousInputError):
        read_as_corpus(
            format_list("{n}. {text} {label}").replace("fun comedy", "fun comedy (I think)"), "set.txt"
        )


def test_page_treats_no_break_space_as_space(read_as_corpus):
    corpus = read_as_corpus(format_captioned_page("{n} {text} {label}").replace(" ", "\xa0"), "page.txt")
    assert get_text_label_pairs(corpus) == [*FRUIT_ROWS, (FRUIT_TEST_TEXT, None)]
