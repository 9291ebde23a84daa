"""The commands on a multi-label corpus."""

import json
from pathlib import Path

import polars as pl
import pytest

import nbtui
from tests.multi_label.corpora import write_tagged_csv
from tests.support import run_cli, run_cli_json, run_cli_subprocess

QUERY = "refund the invoice after the crash"


@pytest.fixture(autouse=True)
def trained_model(isolated_directories):
    write_tagged_csv("tags.csv", 100)
    (record,) = run_cli_json("train", "tags.csv", "--multi-label", "--no-subwords", "-o", "tags.NB")
    return record


def test_train_counts_documents_and_labels(trained_model):
    assert trained_model["documents"] == 100
    assert list(trained_model["classes"]) == ["billing", "bug", "login", "urgent"]
    settings = trained_model["settings"]
    assert (settings["variant"], settings["ngrams"], settings["subwords"]) == ("fitted", 2, False)


def test_train_says_how_to_mark_a_row_that_has_no_label():
    Path("blank.csv").write_text(Path("tags.csv").read_text().replace("(none)", ""))
    result = run_cli("train", "blank.csv", "--multi-label", "--variant", "multinomial", "-o", "blank.NB")
    assert "write (none) or []" in " ".join(result.stderr.split())
    assert "--learn-unlabelled" not in result.stderr


def test_classify_text():
    (record,) = run_cli_json("classify", QUERY, "-m", "tags.NB", "--explain", "--scores")
    assert record["labels"] == ["billing", "bug"]
    assert record["probabilities"] == pytest.approx(nbtui.load("tags.NB").classify(QUERY).probabilities)
    assert record["working"].keys() == {"billing", "bug"}
    for label, lines in record["working"].items():
        assert sum(line["log"][label] for line in lines) == pytest.approx(record["scores"][label])
    output = run_cli("classify", QUERY, "-m", "tags.NB", "--explain", "--threshold", "bug=1").stdout
    assert output.startswith("Labels: billing\n")
    assert "billing against its absence" in output


def test_classify_stream():
    result = run_cli_subprocess("classify", "-m", "tags.NB", stdin=f"{QUERY}\nhello team\n".encode())
    first, second = (line.split("\t") for line in result.stdout.decode().splitlines())
    assert (first[0], first[1].count("%"), second) == ("billing; bug", 2, ["", "-"])


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet", "out.xlsx"])
def test_classify_table_agrees_with_score_and_replaces_its_output(name):
    texts, _ = write_tagged_csv("new.csv", 60, seed=1, noise=0.3)
    for _ in range(2):
        result = run_cli(
            "classify", "--input", "new.csv", "-m", "tags.NB", "-o", name, "--scores", "--explain"
        )
        assert result.exit_code == 0, result.output
    (score,) = run_cli_json("score", "new.csv", "-m", "tags.NB")
    assert f"Micro F1 {score['micro_f1']:.2%}, macro F1 {score['macro_f1']:.2%}" in result.stderr
    cells = nbtui.read(name, text="text", label="tags", multi_label=True).cells
    predicted = nbtui.load("tags.NB").predict(texts)
    assert cells["predicted"] == ["; ".join(labels) or "(none)" for labels in predicted]
    assert list(nbtui.read(name, text="text", label="predicted").labels) == predicted
    assert "probability_urgent" in cells
    assert [cell.count(":") for cell in cells["explanation"]] == list(
        map(len, nbtui.load("tags.NB").predict(texts))
    )


def test_classify_table_as_json_and_with_the_corpus_separator():
    write_tagged_csv("bars.csv", 100, separator="|")
    run_cli_json("train", "bars.csv", "--multi-label", "-o", "bars.NB")
    pl.DataFrame({"id": [1, 2], "text": [QUERY, ""]}).write_csv("new.csv")
    first, second = run_cli_json("classify", "--input", "new.csv", "-m", "bars.NB")
    assert (first["labels"], second["labels"], first["row"]["text"]) == (["billing", "bug"], None, QUERY)
    assert ",billing|bug," in run_cli("classify", "--input", "new.csv", "-m", "bars.NB").stdout


def test_score_finds_a_renamed_column_and_compares_two_models():
    write_tagged_csv("new.csv", seed=1, noise=0.2)
    pl.read_csv("new.csv").rename({"tags": "labels"}).with_row_index().write_csv("new.csv")
    run_cli_json("train", "tags.csv", "--multi-label", "--variant", "bernoulli", "-o", "other.NB")
    first, second = run_cli_json("score", "new.csv", "-m", "tags.NB", "-m", "other.NB")
    assert first["documents"] == 200
    assert first["micro_f1"] > 0.7
    assert all(isinstance(answer, list) for answer in second["comparison"]["rows"][0]["answers"])
    assert "micro F1" in run_cli("score", "new.csv", "-m", "tags.NB", "-m", "other.NB").stdout


def test_naive_bayes_continues_and_a_template_keeps_the_kind():
    write_tagged_csv("more.csv", 30, seed=1)
    run_cli_json("train", "tags.csv", "--multi-label", "--variant", "multinomial", "-o", "counts.NB")
    (record,) = run_cli_json("train", "counts.NB", "more.csv", "-o", "counts.NB")
    assert (record["documents"], len(record["classes"])) == (130, 4)
    (record,) = run_cli_json("train", "more.csv", "--like", "tags.NB", "-o", "like.NB")
    assert record["settings"] == nbtui.load("tags.NB").settings.to_dict()


def test_words_count_each_document_once():
    (record,) = run_cli_json("words", "please", "-m", "tags.NB")
    assert record["p_document"] == pl.read_csv("tags.csv")["text"].str.contains("please").mean()


def test_evaluate_tune_and_audit_print_json():
    arguments = ("tags.csv", "--label-separator", ";", "--variant", "multinomial")
    (record,) = run_cli_json("evaluate", *arguments, "--alphas", "1", "--report", "report.html")
    assert record["per_class"].keys() == {"billing", "bug", "login", "urgent"}
    assert "Co-occurrence" in Path("report.html").read_text(encoding="utf-8")
    (record,) = run_cli_json("tune", *arguments, "--ngrams", "1", "--metric", "micro-f1", "-o", "tuned.NB")
    assert record["held_out"]["micro_f1"] > 0.5
    assert json.dumps(run_cli_json("audit", *arguments, "--top", "2")).count('"kind"') == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classify", QUERY, "-m", "tags.NB", "--min-confidence", "0.9"], "decides each label separately"),
        (
            ["classify", QUERY, "-m", "tags.NB", "--priors", "uniform"],
            "--priors does not go with multi-label",
        ),
        (["classify", QUERY, "-m", "tags.NB", "--check", "bug=0.5"], "--explain shows"),
        (["classify", QUERY, "-m", "tags.NB", "--export", "latex"], "--explain shows"),
        (["classify", QUERY, "-m", "tags.NB", "--threshold", "other=0.5"], "'other'"),
        (["train", "tags.csv", "--multi-label", "--learn-unlabelled"], "exactly one class"),
        (["evaluate", "tags.csv", "--multi-label", "--variant", "complement"], "complement already"),
        (["train", "tags.NB", "tags.csv", "-o", "more.NB"], "--like"),
    ],
)
def test_meaningless_request_is_refused(arguments, message):
    result = run_cli(*arguments)
    assert result.exit_code != 0
    assert message in " ".join(result.stderr.split())
