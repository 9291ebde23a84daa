"""Complete assignments: the labelled rows and the test document are extracted, and the prose is skipped."""

import textwrap

import pytest

from nbtui.corpus.preview import find_paste_candidates, is_labeled_paste
from tests.assignments import ASSIGNMENT, DOCUMENTS, LONG_REVIEWS, TEST_DOCUMENT, build_assignment
from tests.corpus.helpers import get_text_label_pairs, reread_pairs
from tests.support import run_cli, run_cli_json

ROW_TEMPLATES = [
    "{letter}) {text} - {label}(Label)",
    "({letter}) {text} {label} (label)",
    "{number}. {text} {label}",
    "{number}) {text} ({label})",
    "{number}. [{label}] {text}",
    "{roman}. {text} -> {label}",
    "D{number}: {text} (class: {label})",
    "Doc {number}: {text} – Label: {label}",
    "{number}\t{text}\t{label}",
    "| {number} | {text} | {label} |",
    "• {text} — {label}.",
    "- {label}: {text}",
    "* {text} {label}",
    "{text} - {label}",
    "{text}\t{label}",
    "{label}: {text}",
    "{text} {label}",
    "{text} ({label})",
]
QUESTION_TEMPLATES = [
    "iii) Apply it to the new document {{{text}}}. Give both probabilities.",
    'iii) Which class does "{text}" get?',
    "Now classify “{text}”, and show your work.",
    "Predict the class of '{text}'.",
    "3. Here is the test document: {text}. Give both probabilities.",
    "Test document: {text}\nGive both probabilities.",
    "Classify this document:\n{text}\nGive both probabilities.",
    "Classify the document below.\n\n{text}\n\nGive both probabilities.",
    "What is the class of {text}?",
    "Classify the new review {text}.",
    "A new document D = {text} and compute its most likely class.",
    "Vocabulary: fun, couple, love, fast, furious, shoot, y\nTest: {text}",
    "With the vocabulary {{fun, couple, love, fast, shoot}} fixed, go on.\nClassify {{{text}}}.",
]


def assert_extracted(read_as_corpus, content, expected=DOCUMENTS, test_document=TEST_DOCUMENT):
    """Assert that `content` gives the same documents as a paste, as a file, and with its resolved options."""
    assert is_labeled_paste(content)
    preview = find_paste_candidates(content)[0]
    assert (get_text_label_pairs(preview), preview.test_text) == (expected, test_document)
    for require_labels in (True, False):
        corpus = read_as_corpus(content, "assignment.txt", require_labels=require_labels)
        assert (get_text_label_pairs(corpus), corpus.test_text) == (expected, test_document)
        assert reread_pairs(corpus) == expected


def test_train_on_assignment_gives_textbook_posterior(write_file):
    assert run_cli("train", write_file(ASSIGNMENT, "assignment.txt"), "-o", "made.NB").exit_code == 0
    probabilities = run_cli_json("classify", "-m", "made.NB", TEST_DOCUMENT)[0]["probabilities"]
    assert probabilities == pytest.approx({"action": 0.7007, "comedy": 0.2993}, abs=5e-5)


@pytest.mark.parametrize("row_template", ROW_TEMPLATES)
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
@pytest.mark.parametrize("width", [45, 60, 1000])
def test_assignment_row_notations_in_wrapped_prose(read_as_corpus, row_template, separator, width):
    assert_extracted(read_as_corpus, build_assignment(row_template, separator=separator, width=width))


@pytest.mark.parametrize("row_template", ROW_TEMPLATES)
def test_assignment_skips_prose_between_rows(read_as_corpus, row_template):
    assert_extracted(
        read_as_corpus,
        build_assignment(row_template, inserted_paragraph="The other three arrived a week later."),
    )


@pytest.mark.parametrize("question_template", QUESTION_TEMPLATES)
@pytest.mark.parametrize("row_template", [ROW_TEMPLATES[0], ROW_TEMPLATES[2], "{label}: {text}"])
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_assignment_test_document_notations(read_as_corpus, question_template, row_template, separator):
    question = question_template.format(text=TEST_DOCUMENT)
    assert_extracted(read_as_corpus, build_assignment(row_template, question=question, separator=separator))


@pytest.mark.parametrize("line_ending", ["\r", "\r\n"])
def test_assignment_line_endings(read_as_corpus, line_ending):
    corpus = read_as_corpus(ASSIGNMENT.replace("\n", line_ending), "assignment.txt")
    assert (get_text_label_pairs(corpus), corpus.test_text) == (DOCUMENTS, TEST_DOCUMENT)


def test_find_test_document_ignores_word_list(read_as_corpus):
    assert_extracted(
        read_as_corpus, build_assignment(question="iii) Print your classifier."), test_document=None
    )


def test_question_mark_row_is_test_document(read_as_corpus):
    content = build_assignment(documents=[*DOCUMENTS, ("fun,y", "?")], question="iii) Classify the last.")
    assert_extracted(read_as_corpus, content, [*DOCUMENTS, ("fun,y", None)], "fun,y")


@pytest.mark.parametrize("row_template", ROW_TEMPLATES)
def test_assignment_retains_class_with_one_document(read_as_corpus, row_template):
    documents = [*DOCUMENTS, ("love,tears,couple", "drama")]
    assert_extracted(read_as_corpus, build_assignment(row_template, documents=documents), documents)


def test_assignment_joins_wrapped_row(read_as_corpus):
    content = ASSIGNMENT.replace("a) fun,couple,", "a) fun,\ncouple,\n")
    assert_extracted(read_as_corpus, content, [("fun, couple, love,love", "comedy"), *DOCUMENTS[1:]])


def test_assignment_may_exceed_100_lines(read_as_corpus):
    appendix = textwrap.fill("Hand in the source, and say how long each part took you. " * 150, 70)
    assert_extracted(read_as_corpus, f"{ASSIGNMENT}\n{appendix}")


def test_assignment_with_class_headings(read_as_corpus):
    content = (
        "Train a Naive Bayes model on these notes.\nsweet:\n- ripe plum\n- soft fig\nsour:\n- lime rind\n"
        '- green lemon\nTasks:\n- Estimate the priors.\n- Classify "ripe lemon".\n'
    )
    expected = [("ripe plum", "sweet"), ("soft fig", "sweet"), ("lime rind", "sour"), ("green lemon", "sour")]
    assert_extracted(read_as_corpus, content, expected, "ripe lemon")


@pytest.mark.parametrize("name", LONG_REVIEWS)
def test_is_labeled_paste_rejects_ordinary_text(name):
    assert not is_labeled_paste(LONG_REVIEWS[name])


def test_corpus_with_assignment_terms_retains_every_row(read_pairs):
    rows = [("a survey of parsing", "nlp"), ("edges in images", "vision")] * 3
    rows.append(("Bayes rules for classification", "statistics"))
    assert read_pairs("".join(f"{text}\t{label}\n" for text, label in rows), "papers.txt") == rows
