"""Priors, thresholds and calibration, which must agree in every form of output."""

import pickle
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nbtui
from nbtui.estimator import TextClassifier
from tests.support import run_cli, run_cli_json, run_cli_subprocess

QUERY_TEXTS = ["a1 s2 s3", "b1 s4", "c2 a3 s1", "s1 s2", "zzqx", "b2 c1 a1 s5"]


def generate_corpus():
    rng = random.Random(1)
    labels = rng.choices("abc", [2, 6, 1], k=240)
    words = [[f"{rng.choice(label * 3 + 'abcss')}{rng.randrange(9)}" for _ in range(5)] for label in labels]
    return [" ".join(text) for text in words], labels


@pytest.fixture
def trained_model():
    texts, labels = generate_corpus()
    pl.DataFrame({"text": texts, "label": labels}).write_csv("rows.csv")
    run_cli("train", "rows.csv")
    return nbtui.load("movie-review.NB")


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli", "complement", "fitted"])
def test_decision_rule_survives_save_pickle_and_merge(variant):
    baseline_model = nbtui.train(*generate_corpus(), variant=variant)
    model = nbtui.train(*generate_corpus(), variant=variant, priors="uniform", threshold="c=0.2")
    assert model.calibration == baseline_model.calibration
    model.save("m.NB")
    model.save("small.NB", compact=True)
    copies = [
        nbtui.load("m.NB"),
        nbtui.load("small.NB"),
        pickle.loads(pickle.dumps(model)),
        nbtui.merge([model]),
    ]
    for text, verdict in zip(QUERY_TEXTS, model.classify_all(QUERY_TEXTS), strict=True):
        assert (verdict.label == "c") == (verdict.calibrated["c"] >= 0.2)
        reweighted = (
            np.array([*baseline_model.classify(text).calibrated.values()])
            / baseline_model.classifier.decision_rule.training_priors
        )
        assert [*verdict.calibrated.values()] == pytest.approx(reweighted / reweighted.sum())
        explanation = model.explain(text)
        assert sum(line.logs for line in explanation.lines) == pytest.approx(explanation.scores)
        records = [copy.classify(text).to_dict() for copy in copies] + run_cli_json(
            "classify", text, "-m", "m.NB"
        )
        for record in records:
            assert record["label"] == verdict.label
            assert record["calibrated"] == pytest.approx(verdict.calibrated)


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli", "complement", "fitted"])
@pytest.mark.parametrize("rule", [{}, {"priors": "uniform"}, {"threshold": "c=0.01"}])
def test_estimator_probabilities_ignore_thresholds(variant, rule):
    estimator = TextClassifier(variant=variant, **rule).fit(*generate_corpus())
    table = estimator.predict_proba(QUERY_TEXTS)
    assert table.sum(axis=1) == pytest.approx(1)
    agrees = (estimator.classes_[table.argmax(axis=1)] == estimator.predict(QUERY_TEXTS)).all()
    assert agrees == ("threshold" not in rule)


@pytest.mark.parametrize(
    ("priors", "prior", "posterior"), [("uniform", "1/2", "60.95%"), ("smoothed", "4/7", "67.54%")]
)
def test_explanation_shows_explicit_priors(priors, prior, posterior):
    run_cli("train", "example:movie-review")
    output = run_cli("classify", "fast, couple, shoot, fly", "--priors", priors, "--explain").stdout
    assert prior in output
    assert posterior in output


def test_output_names_deciding_threshold():
    run_cli("train", "example:movie-review")
    for flags in (["--explain"], ["--export", "markdown"]):
        output = run_cli("classify", "fast couple shoot fly", "--threshold", "comedy=0.2", *flags).stdout
        assert "Prediction: comedy" in output
        assert "decided by a threshold" in output
    arguments = ["classify", "--threshold", "comedy=0.99,action=0.99"]
    assert "no class reaches" in run_cli(*arguments, "fly").stdout
    assert b"no class reaches" in run_cli_subprocess(*arguments, stdin=b"fly\n").stdout


def test_table_stream_and_json_predictions_agree(trained_model):
    arguments = ["classify", "--top", 2, "--scores", "--min-confidence", 0.8]
    result = run_cli(*arguments, "--input", "rows.csv")
    table = pl.read_csv(result.stdout_bytes)
    records = run_cli_json(*arguments, "--input", "rows.csv")
    assert f"Accuracy {(table['best'] == table['label']).mean():.2%}" in result.stderr
    assert table["best"].to_list() == table["top_1"].to_list() == trained_model.predict(table["text"])
    lines = (
        run_cli_subprocess(*arguments, stdin="\n".join(table["text"]).encode()).stdout.decode().splitlines()
    )
    assert "unsure" in table["predicted"]
    for row, record, line in zip(table.iter_rows(named=True), records, lines, strict=True):
        fields = line.split("\t")
        assert record["row"] == {"text": row["text"], "label": row["label"]}
        assert record["label"] == row["predicted"] == fields[0]
        assert record["top"] == [row["top_1"], row["top_2"]] == fields[5:7]
        assert [row["score_a"], float(fields[7])] == pytest.approx([record["log_joint"]["a"]] * 2, abs=1e-5)


def test_changed_settings_refit_calibration_or_warn(trained_model):
    run_cli("train", "movie-review.NB", "--threshold", "c=0.2", "-o", "m.NB")
    assert nbtui.load("m.NB").calibration == trained_model.calibration
    run_cli("train", "m.NB", "--alpha", 5, "-o", "m.NB")
    assert nbtui.load("m.NB").calibration == nbtui.train(*generate_corpus(), alpha=5).calibration
    Path("rows.csv").write_text("text,label\na1 a2,a\nb1 b2,b\n")
    assert "has changed" in run_cli("train", "m.NB", "--alpha", 2, "-o", "other.NB").stderr
    run_cli("train", "m.NB", "rows.csv", "-o", "m.NB")
    assert nbtui.load("m.NB").settings.threshold == (("c", 0.2),)


@pytest.mark.parametrize(
    "line", ["{} the parcel number {}", "the parcel number {1} {0}", "{}: the parcel number {}"]
)
def test_lines_with_common_first_or_last_word_are_not_labels(line):
    Path("rows.csv").write_text("text,label\ncancel the parcel,stop\nsend the parcel,go\n")
    run_cli("train", "rows.csv")
    texts = [line.format(["cancel", "send"][index % 2], f"x{index}") for index in range(40)]
    Path("new.txt").write_text("\n".join(texts))
    assert [row["label"] for row in run_cli_json("classify", "--input", "new.txt")] == ["stop", "go"] * 20
    assert run_cli_json("score", "new.txt")[0]["accuracy"] is None

    labeled_lines = (f"{['stop cancel', 'go send'][index % 2]} the parcel x{index}" for index in range(40))
    Path("checked.txt").write_text("\n".join(labeled_lines))
    assert run_cli_json("score", "checked.txt")[0]["accuracy"] == 1
