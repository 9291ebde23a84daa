"""The `topics` command, `nbtui.topics`, and the review sheet of `audit`."""

from pathlib import Path

import openpyxl
import polars as pl
import pytest

import nbtui
from tests.embedding_models import generate_topic_texts
from tests.multi_label.corpora import write_tagged_csv
from tests.support import run_cli, run_cli_json

TEXTS, TOPICS = generate_topic_texts(20)


@pytest.fixture
def corpus_path():
    labels = ["money", *TOPICS[1:], None]
    pl.DataFrame({"id": range(61), "text": [*TEXTS, None], "label": labels}).write_csv("c.csv")
    return "c.csv"


def test_command_and_function_give_same_topics(corpus_path):
    records = run_cli_json("topics", corpus_path, "--count", 3, "--seed", 7, "-o", "out.csv")
    result = nbtui.topics(TEXTS, count=3, seed=7)
    assert records == [topic.to_dict() for topic in result]
    assert list(records[0]) == ["topic", "documents", "terms", "examples"]
    assert (len(result), result[0]["topic"]) == (3, 1)
    table = pl.read_csv("out.csv")
    assert table.drop("topic").equals(pl.read_csv(corpus_path))
    assert table["topic"].to_list() == [*result.assignments, None]
    assert [record["documents"] for record in records] == list(map(result.assignments.count, (1, 2, 3)))


def test_report_escapes_control_characters_and_explains_no_topics():
    assert "\x1b" not in repr(nbtui.topics([f"\x1b[31m{text}" for text in TEXTS]))
    assert "No topics" in repr(nbtui.topics([None, "one"]))


@pytest.mark.parametrize("options", [{"count": 0}, {"count": 501}, {"count": "3"}, {"seed": -1}, {"size": 1}])
def test_invalid_option_is_named(options):
    with pytest.raises(nbtui.InputError, match=next(iter(options))):
        nbtui.topics(TEXTS, **options)


@pytest.mark.parametrize(("command", "column"), [("topics", "topic"), ("audit", "reviewed_label")])
def test_output_replaces_only_its_unedited_predecessor(corpus_path, command, column):
    for name in ("out.xlsx", "out.xlsx", "out.csv", "out.csv"):
        assert run_cli(command, corpus_path, "-o", name).exit_code == 0
    pl.read_csv("out.csv").with_columns(pl.lit("sport").alias(column)).write_csv("out.csv")
    assert "--force" in run_cli(command, corpus_path, "-o", "out.csv").stderr
    assert run_cli(command, corpus_path, "-o", "out.csv", "--force").exit_code == 0
    assert "is an input" in run_cli(command, corpus_path, "-o", corpus_path, "--force").stderr


def test_review_sheet_lists_label_errors_with_other_cells(corpus_path):
    run_cli("audit", corpus_path, "-o", "review.xlsx")
    assert list(openpyxl.load_workbook("review.xlsx")["Review"].values) == [
        ("document", "text", "label", "suggested", "reviewed_label", "id"),
        (1, TEXTS[0], "money", "sport", None, 0),
    ]


def test_review_sheet_of_duplicates_and_of_label_sets(corpus_path):
    assert run_cli("audit", corpus_path, "--repeats", "-o", "empty.xlsx").exit_code == 0
    Path("d.csv").write_text("text,label\n=good fun,pos\n=good fun,neg\ndull,neg\n")
    run_cli("audit", "d.csv", "--repeats", "-o", "review.csv")
    assert pl.read_csv("review.csv").select("group", "text").rows() == [(1, "'=good fun")] * 2
    write_tagged_csv(Path("tags.csv"))
    run_cli("audit", "tags.csv", "--multi-label", "--top", 2, "-o", "sets.csv")
    assert pl.read_csv("sets.csv")["issue"].str.contains("^(missing|spurious): ").to_list() == [True, True]
