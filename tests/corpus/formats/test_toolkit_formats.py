"""The syntax of other toolkits' training files: libsvm, ARFF and fastText."""

import pytest

from nbtui.core.errors import InputError
from tests.corpus.helpers import (
    REVIEW_ROWS,
    build_edited_documents,
    format_template_rows,
    get_text_label_pairs,
)
from tests.corpus.samples import ARFF_HEADER


@pytest.mark.parametrize(
    "template",
    [
        "# word counts\n# indices start at 1\n#\n#more\n{}\n{} # second row\n# between\n{}\n{}\n",
        "{}#id:7 9:9\n{} #docid = 3\n{}\n{}\n",
    ],
)
@pytest.mark.parametrize("query", ["", "qid:12 "])
def test_libsvm_ignores_comments_and_query_ids(read_pairs, template, query):
    rows = [f"1 {query}1:2 3:1", f"1 {query}1:1 2:1", f"-1 {query}2:2 4:1", f"-1 {query}4:3"]
    expected = [("1 1 3", "1"), ("1 2", "1"), ("2 2 4", "-1"), ("4 4 4", "-1")]
    assert read_pairs(template.format(*rows), "a.libsvm") == expected


def test_word_counts_keep_hashtags_and_qid(read_pairs):
    content = "# counts\npos #fun:2 qid:1 # remark\nneg c#:1 dull:1\npos fun:1\nneg dull:1\n"
    assert read_pairs(content)[:2] == [("#fun #fun qid", "pos"), ("c# dull", "neg")]


@pytest.mark.parametrize(
    "row",
    [
        "'good film' pos",
        '"good film"   pos  % remark',
        "'good film' \t pos",
        "'good film',,pos,",
        "'good film'pos",
        "good film,pos",
        "'good film',pos {1}",
        "'good film','pos'{1.0}",
        "'good film' pos { 1 } % remark",
        "good film,pos, {1}",
    ],
)
def test_arff_accepts_separators_and_unit_weights(read_pairs, row):
    assert read_pairs(f"{ARFF_HEADER}{row}\n'x {{5}}' neg\n") == [("good film", "pos"), ("x {5}", "neg")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("'good film',pos {5}", r"Line 6 has the instance weight \{5\}"),
        ("'good film',pos,{0.5} % remark", r"weight \{0.5\}"),
        ("'good film' 'pos' {2e1}", r"weight \{2e1\}"),
        ("good film", "'film', which the attribute 'c' does not declare"),
        ("'good film' pos neg", "3 values, but there are 2"),
        ("'good film,pos", "unmatched quote"),
    ],
)
def test_arff_error_names_cause(read_as_corpus, row, message):
    with pytest.raises(InputError, match=message):
        read_as_corpus(f"{ARFF_HEADER}{row}\n'dull',neg\n")


@pytest.mark.parametrize(
    ("header", "template", "options"),
    [
        *[
            ("", f"__label__{{label}}{separator}{{text}}", {})
            for separator in (",", ", ", ";", "|", "\t", ": ")
        ],
        ("", "__label__{label}\t{text}", {"separator": "\t"}),
        ("", "__label__{label} {text}", {"separator": " "}),
        ("", "{text},__label__{label}", {}),
        ("label,text\n", "__label__{label},{text}", {}),
    ],
)
def test_fasttext_prefix_is_stripped_on_read_and_restored_on_save(read_as_corpus, header, template, options):
    corpus = read_as_corpus(header + format_template_rows(template), "a.txt", **options)
    assert [(text.strip(), label) for text, label in get_text_label_pairs(corpus)] == REVIEW_ROWS
    corpus.save(build_edited_documents(corpus, labels={0: "neg"}, add=[("so so", "mid")]))
    saved = corpus.path.read_text()
    assert saved.startswith(
        header + format_template_rows(template, [(REVIEW_ROWS[0][0], "neg"), *REVIEW_ROWS[1:]])
    )
    assert "__label__mid" in saved
