"""Every equation in an exported solution and in the breakdown table must be true as written."""

import math
import random
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import lxml.html
import numpy as np
import pytest

import nbtui
from nbtui.explain.explanation import explain_text
from nbtui.model.likelihood_table import build_classifier_from_table
from nbtui.model.settings import Settings
from nbtui.report.explanation import BreakdownLayout, build_breakdown_rows
from nbtui.report.solution import format_solution
from tests.support import (
    TEST_DOCUMENT,
    build_test_model,
    generate_random_corpus,
    generate_random_settings,
    generate_random_text,
    run_cli,
)

MATH_NAMESPACE = {"e": math.e, "log2": math.log2, "log10": math.log10, "ln": math.log}
MARKUP_TEXT = r"<b>x</b> *a* `c` [l](u) a|b $1 & 5% #x _y_ {z} ~ ^ \input{no} --é ß 好 🙂 □ " + '"q"'
MODEL_OPTIONS = [
    *(["--variant", variant] for variant in ("multinomial", "binary", "bernoulli", "complement", "fitted")),
    ["--keywords", "action=shoot"],
    ["--variant", "complement", "--alpha", 0, "--priors", "uniform"],
    ["--subwords", "--ngrams", 2, "--alpha", 1e-9],
    ["--unknown-word", "--priors", "smoothed"],
]


def evaluate_expression(expression):
    for symbol, replacement in {"×": "*", "·": "*", "−": "-", "^": "**", "%": "/100", "∞": "1e999"}.items():
        expression = expression.replace(symbol, replacement)
    try:
        return eval(expression, {"__builtins__": {}}, MATH_NAMESPACE)
    except ValueError:  # the log of 0
        return -math.inf


def assert_equal_sides(equation):
    """Assert that the sides are equal and return their value. The last may be rounded, the first a symbol."""
    sides = [side for side in equation.split(" = ") if not re.search(r"P\(|score\(|^Z$", side)]
    values = [evaluate_expression(side) for side in sides]
    tolerance = 6e-5 if "%" in equation else 6e-4 if re.search(r"\.\d{3}$", equation) else 0
    assert values == pytest.approx([values[0]] * len(values), rel=6e-4, abs=tolerance), equation
    return values[0]


def parse_solution_sections(classifier, text, log_base):
    sections = {}
    page = re.sub("<sup>(.*?)</sup>", r"^(\1)", format_solution(classifier, text, None, "html", log_base))
    for element in lxml.html.fromstring(page).body:
        if element.tag == "h2":
            section = sections[element.text] = []
        elif sections:
            section.append(element)
    return sections


def iter_table_columns(section):
    for table in (element for element in section if element.tag == "table"):
        _, *class_columns = zip(*([cell.text for cell in row] for row in table.iter("tr")), strict=True)
        yield from ((label, cells) for label, *cells in class_columns)


def assert_solution_equations(classifier, text, log_base):
    page = parse_solution_sections(classifier, text, log_base)
    explanation = explain_text(classifier, text)
    scores = dict(zip(classifier.classes, explanation.scores, strict=True))
    for name in ("Priors", "Likelihoods", "Product", "Posteriors"):
        for item in (item for element in page.get(name, ()) for item in element.iter("li")):
            assert_equal_sides(item.text)
    for item in (item for element in page["Decision"] for item in element.iter("li")):
        first, second = map(evaluate_expression, re.split(" [=>] ", item.text)[1:3])
        top_scores = sorted(scores.values(), reverse=True)[:2]
        if explanation.is_weighted_sum:
            assert [first, second] == pytest.approx(top_scores, rel=1e-4, abs=1e-6)
        else:
            assert [first, second] == pytest.approx(np.exp(top_scores), rel=1e-4, abs=0)
    assert_table_totals(page, scores, math.log(float(log_base or math.e)))
    assert_breakdown_equations(explanation, log_base)


def assert_table_totals(page, scores, log_divisor):
    for name in ("Product", "Logs", "Scores"):
        for label, cells in iter_table_columns(page.get(name, ())):
            if "ruled out" in cells:
                assert scores[label] == -math.inf
            elif name == "Product":
                *factors, total = map(assert_equal_sides, cells)
                assert [math.prod(factors), total] == pytest.approx([math.exp(scores[label])] * 2, 6e-4, 0)
            elif name == "Logs":
                *logs, total = map(assert_equal_sides, cells)
                assert [sum(logs), total] == pytest.approx([scores[label] / log_divisor] * 2, abs=2e-3)
            else:
                summands = [assert_equal_sides(cell) for cell in cells if "×" in cell]
                assert evaluate_expression(cells[0]) + sum(summands) == pytest.approx(scores[label], abs=1e-3)


def assert_breakdown_equations(explanation, log_base):
    log_divisor = math.log(float(log_base or math.e))
    for detail in ("formula", "fraction"):
        layout = BreakdownLayout(detail, True, log_base)
        rows = build_breakdown_rows(explanation, explanation.analyzed_text.class_ranking, layout)
        if explanation.is_weighted_sum:
            continue  # Its rows have no fractions to verify.
        for cell in (cell for row in rows for cell in row.cells if "ruled out" not in cell):
            factor, _, log = cell.partition(" → ")
            value = assert_equal_sides(factor.strip())
            if log:
                expected = math.log(value) / log_divisor if value else -math.inf
                assert evaluate_expression(log.strip()) == pytest.approx(expected, abs=6e-4), cell


@pytest.mark.parametrize("seed", range(100))
def test_solution_equations_hold_for_random_models(seed):
    rng = random.Random(seed)
    overrides = {"priors": rng.choice(["corpus", "uniform", "smoothed"])}
    if seed % 4 == 0:
        overrides |= {"ngrams": 1, "subwords": False, "min_count": 1, "unknown_word": seed % 3 > 0}
        overrides["vocabulary"] = rng.choice([(), ("a", "b", "c", "unseen")])
    classifier = build_test_model(*generate_random_corpus(rng), generate_random_settings(rng, **overrides))
    assert_solution_equations(
        classifier, generate_random_text(rng) + " yak emu yak", rng.choice([None, "2", "10"])
    )


@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_solution_equations_hold_for_each_variant(options):
    run_cli("train", "example:movie-review", *options, "-o", "m.NB")
    assert_solution_equations(nbtui.load("m.NB").classifier, "fast fast couple zebra", "2")
    assert (
        "furious, shoot, shoot, fun"
        in run_cli("classify", "fly", "-m", "m.NB", "--export", "markdown").stdout
    )


@pytest.mark.parametrize(
    ("values", "line"), [([[0.09, 0.16], [0.07, 0]], "0.09"), ([[8, 2], [5, 0]], "(8+1)/(13+1·2) = 9/15")]
)
def test_solution_supports_table_models(values, line):
    table = SimpleNamespace(
        terms=["i", "like"], classes=["pos", "neg"], values=np.array(values), has_counts=values[0][0] > 1
    )
    classifier = build_classifier_from_table(table, Settings())
    for text in ("I I", "I like it"):
        assert_solution_equations(classifier, text, "10")
    page = format_solution(classifier, "I like it", None, "markdown")
    assert f"* P(i | pos) = {line}\n" in page
    assert "The priors are equal" in page
    assert "(documents)" not in page


def test_solution_matches_movie_review_example():
    run_cli("train", "example:movie-review")
    page = run_cli("classify", TEST_DOCUMENT, "--export", "markdown").stdout
    for line in (
        "| 1 | comedy | fun, couple, love, love |",
        "V = 7: couple, fast, fly, fun, furious, love, shoot",
        "| shoot | 4 | 0 |",
        "* P(action) = 3/5",
        "* P(fast | action) = (2+1)/(11+1·7) = 3/18",
        "* P(action, text) = 3/5 × 3/18 × 1/18 × 5/18 × 2/18 = 1/5832 = 1.71468e-4",
        "| sum of logs | -8.671 | -9.522 |",
        "= (1.71468e-4)/(2.44710e-4) = 5120/7307 = 70.07%",
        "P(action, text) = 1.71468e-4 > 7.32422e-5 = P(comedy, text)",
        "Prediction: action",
    ):
        assert line in page
    assert page.count("(2+1)/(11+1·7)") == 1


def test_explain_shows_powers_absent_terms_and_unknown_token():
    def run_explain(text, *options):
        run_cli("train", "example:movie-review", *options)
        return " ".join(run_cli("classify", text, "--explain", "--log-base", "e").stdout.split())

    assert "(3/18)^2 → -3.584" in run_explain("fast fast")
    assert re.search(r"no fun 1 − (2/5|\(1\+1\))", run_explain("fast", "--variant", "bernoulli"))
    output = run_explain("fast zebra", "--unknown-word")
    assert all(part in output for part in ("V = 8", "zebra as <unk>", "1/19", "counted as <unk>: zebra"))
    assert "ignored" not in output


def write_corpus(document_count, label="b"):
    rows = (f"word{index} common text\t{label if index % 2 else 'a'}\n" for index in range(document_count))
    Path("c.tsv").write_text("text\tlabel\n" + "".join(rows), encoding="utf-8")


def test_solution_lists_every_term_but_omits_large_corpus():
    write_corpus(300)
    run_cli("train", "c.tsv")
    page = run_cli("classify", *(f"word{index}" for index in range(250)), "--export", "markdown").stdout
    assert all(f"P(word{index} | a)" in page for index in range(250))
    assert "300 labelled documents, and is too large to print" in page


def test_solution_omits_changed_corpus():
    write_corpus(6)
    run_cli("train", "c.tsv")
    write_corpus(8)
    result = run_cli("classify", "common", "--export", "markdown")
    assert "word7" not in result.stdout
    assert "has changed" in result.stdout
    assert "has changed" in result.stderr


def format_markup_solution(format_name):
    classifier = nbtui.train(
        [MARKUP_TEXT, "plain words"], [MARKUP_TEXT, "other"], punctuation=True
    ).classifier
    documents = SimpleNamespace(
        texts=[MARKUP_TEXT, "plain words"], labels=np.array([0, 1]), classes=(MARKUP_TEXT, "other")
    )
    return format_solution(classifier, MARKUP_TEXT, documents, format_name)


def test_solution_escapes_user_text():
    page = lxml.html.fromstring(format_markup_solution("html"))
    assert not page.findall(".//b")
    assert f"Prediction: {MARKUP_TEXT}" in page.text_content()
    assert not re.search(
        r"(?<!\\)[<>*`\[$]", format_markup_solution("markdown").replace(" > ", " ").replace("\n* ", "")
    )
    assert r"\input" not in format_markup_solution("latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("options", [None, *MODEL_OPTIONS])
def test_latex_solution_compiles(options):
    if options:
        run_cli("train", "example:movie-review", *options)
    arguments = ["classify", "fast fast couple furious zebra", "--export", "latex", "--log-base", 2]
    Path("s.tex").write_text(
        run_cli(*arguments).stdout if options else format_markup_solution("latex"), encoding="utf-8"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "s.tex"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-1500:]
    assert "widths have changed" not in process.stdout
    assert Path("s.pdf").stat().st_size


def test_solution_writes_tie_as_equality():
    page = format_solution(nbtui.train(["x", "y"], ["a", "b"]).classifier, "x y", None, "markdown")
    assert "P(a, text) = 0.111111 = 0.111111 = P(b, text)" in page


def test_latex_solution_keeps_every_row_of_long_table():
    words = [f"word{number}" for number in range(60)]
    page = format_solution(
        nbtui.train([" ".join(words), "other"], ["a", "b"]).classifier, "other", None, "latex"
    )
    assert sorted(re.findall(r"^word\d+(?= &)", page, re.MULTILINE)) == sorted(words)
