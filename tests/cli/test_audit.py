"""The `audit` command."""

import pytest

from tests.evaluation.corpora import generate_topical_corpus, write_csv
from tests.support import run_cli, run_cli_json


@pytest.fixture
def texts():
    """Write a.csv, in which document 11 is mislabelled, and the last two duplicate documents 2 and 11."""
    texts, labels = generate_topical_corpus(signal=0.8)
    texts = [f"{text} own{index}" for index, text in enumerate(texts)]  # This avoids near-duplicates.
    texts[10] += " [bold]\x1b[2J"
    texts = [*texts, texts[1], texts[10]]
    labels = [*labels, "good", "bad"]
    labels[10] = "good"
    write_csv("a.csv", texts, labels)
    return texts


def test_audit_lists_only_misclassified_documents_by_default(texts):
    assert run_cli_json("audit", "a.csv") == [
        {"document": 11, "label": "good", "suggested": "bad", "text": texts[10], "row": {}}
    ]


@pytest.mark.parametrize(("top", "row_count"), [(7, 7), (10**30, 202)])
def test_audit_top_sets_row_count(texts, top, row_count):
    records = run_cli_json("audit", "a.csv", "--top", top)
    assert (len(records), records[0]["document"]) == (row_count, 11)
    assert all(row["text"] == texts[row["document"] - 1] for row in records)


def test_audit_repeats_lists_conflicting_groups_first(texts):
    records = [
        (row["group"], row["conflicting"], row["document"])
        for row in run_cli_json("audit", "a.csv", "--repeats")
    ]
    assert records == [(1, True, 11), (1, True, 202), (2, False, 2), (2, False, 201)]


def test_audit_report_warns_of_optimism_and_is_sanitized(texts):
    output = run_cli("audit", "a.csv").stdout
    for part in ("disagree with 1 of 202 labels", "optimistic", "1 conflict", "4 documents form 2 groups"):
        assert part in output
    assert "\x1b" not in output
    assert max(map(len, output.splitlines())) <= 80
    assert "disagree" not in run_cli("audit", "a.csv", "--repeats").stdout


def test_audit_suggests_nothing_when_every_class_has_zero_probability():
    write_csv("a.csv", ["a b", "a", "b", "a a", "b b"], "xxyxy")
    assert {
        row["document"]: row["suggested"] for row in run_cli_json("audit", "a.csv", "--alpha", 0, "--top", 5)
    }[1] is None
    assert "No two documents" in run_cli("audit", "a.csv", "--alpha", 0, "--top", 5).stdout
