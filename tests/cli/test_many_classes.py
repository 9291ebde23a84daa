"""The output paths that are specialized for many classes give the results of the general ones."""

import json
from pathlib import Path

import pytest
from rich.text import Text

import nbtui
from nbtui.cli.output import print_renderables, print_text_lines
from nbtui.explain.term_statistics import iter_top_term_statistics
from nbtui.report.layout import render_grid
from tests.embedding_models import generate_topic_texts
from tests.support import run_cli, run_cli_json

LABELS = {"sport": '100%s "log_joint": 0', "food": "probabilities", "money": "é\\\x9b"}


def train_model(**settings):
    texts, topics = generate_topic_texts(20)
    return nbtui.train(texts, [LABELS[topic] for topic in topics], **settings)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0}, {"multi_label": True}], ids=str)
def test_table_records_equal_stream_records(settings):
    train_model(**settings).save("movie-review.NB")
    texts = ["goal " * 400, "goal soup", "loan", "zzz"]
    rows = [{"text": text, "calibrated": 0} for text in texts]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    options = ["--scores", "--log-base", "2"]
    output = run_cli("classify", "--input", "rows.jsonl", "--json", *options).stdout
    assert "\x9b" not in output
    for line, row in zip(output.splitlines(), rows, strict=True):
        record = json.loads(line, parse_constant=pytest.fail)
        (expected,) = run_cli_json("classify", row["text"], *options)
        assert list(record) == [*expected, "row"]
        assert record["row"] == row
        for key, value in expected.items():
            assert record[key] == (value if key == "ruled_out_by" else pytest.approx(value))


@pytest.mark.parametrize(
    "settings",
    [{"variant": variant} for variant in ("multinomial", "bernoulli", "complement", "fitted")]
    + [{"multi_label": True}, {"keywords": {"probabilities": ["unseen"]}}],
    ids=str,
)
def test_statistics_of_top_class_equal_those_of_all_classes(settings):
    classifier = train_model(**settings).classifier
    expected_terms = list(iter_top_term_statistics(classifier, 20))
    terms = list(iter_top_term_statistics(classifier, 20, only_top_class=True))
    assert terms
    for term, expected in zip(terms, expected_terms, strict=True):
        for name, value in vars(expected).items():
            if isinstance(value, dict) and term.top_class in value:
                assert getattr(term, name) == {term.top_class: value[term.top_class]}
            elif name != "expected_counts":
                assert getattr(term, name) == value


@pytest.mark.parametrize("force_color", ["", "1"])
def test_print_text_lines_equals_rich_layout(force_color, capsys, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", force_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "20")
    grid = render_grid([[Text("好", "red"), "1"], ["wide " * 8, Text.assemble("a", ("b", "dim"))]], "<>")
    lines = [Text("bold", "bold"), Text(), Text("a\tb"), *grid, *render_grid([["a", Text("b", "red")]], "<")]
    print_renderables(lines)
    expected = capsys.readouterr().out
    print_text_lines(lines)
    assert capsys.readouterr().out == expected
    assert ("\x1b[" in expected) == bool(force_color)
