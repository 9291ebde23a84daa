"""The `tune` command."""

from pathlib import Path

import nbtui
from tests.evaluation.corpora import generate_bigram_corpus, generate_topical_corpus, write_csv
from tests.support import run_cli, run_cli_json


def test_tune_saves_same_model_as_train():
    (record,) = run_cli_json("tune", write_csv("a.csv", *generate_bigram_corpus()), "-o", "tuned.NB")
    assert (record["documents"], record["classes"], record["skipped"]) == (200, {"bad": 100, "good": 100}, 0)
    assert record["held_out"]["accuracy"] > record["held_out"]["start_accuracy"]
    settings = record["settings"]
    options = [f"--{name}={settings[name]}" for name in ("variant", "alpha", "ngrams")]
    options += [f"--{name}" for name in ("negation", "punctuation", "subwords") if settings[name]]
    (trained,) = run_cli_json("train", "a.csv", "-o", "trained.NB", *options)
    assert record["vocabulary"] == trained["vocabulary"]
    assert Path("tuned.NB").read_bytes() == Path("trained.NB").read_bytes()
    assert nbtui.load("tuned.NB").classify("bites man dog").confidence > 0.5


def test_tune_keeps_explicit_settings_fixed():
    (record,) = run_cli_json(
        "tune", write_csv("a.csv", *generate_bigram_corpus()), "--ngrams", 1, "--alpha", 1
    )
    assert {(row["settings"]["ngrams"], row["settings"]["alpha"]) for row in record["leaderboard"]} == {
        (1, 1)
    }


def test_tune_prints_leaderboard_and_held_out_score():
    output = run_cli("tune", write_csv("a.csv", *generate_bigram_corpus())).stdout
    for part in ("◆ chosen", "start", "Test on 40 held-out documents", "Saved movie-review.NB"):
        assert part in output
    assert "…" not in output


def test_failed_tune_saves_nothing():
    result = run_cli("tune", "example:movie-review")
    assert (result.exit_code, "at least 20" in result.stderr, list(Path().iterdir())) == (1, True, [])
    before = Path(write_csv("a.csv", *generate_bigram_corpus())).read_bytes()
    assert run_cli("tune", "a.csv", "-o", "a.csv").exit_code == 1
    assert Path("a.csv").read_bytes() == before


def test_tune_reports_when_baseline_is_not_beaten():
    texts, _ = generate_topical_corpus(400, signal=0)
    noise = write_csv("noise.csv", texts, ["rare" if index % 10 == 0 else "usual" for index in range(400)])
    assert "than the majority-class baseline" in " ".join(run_cli("tune", noise).stdout.split())
    (record,) = run_cli_json("tune", noise, "--metric", "macro-f1")
    assert (record["metric"], record["held_out"]["beats_baseline"]) == ("macro-f1", False)
    f1_scores = [row["macro_f1"] for row in record["leaderboard"]]
    assert f1_scores == sorted(f1_scores, reverse=True)
    assert (
        "baseline" not in run_cli("tune", write_csv("a.csv", *generate_bigram_corpus()), "-o", "a.NB").stdout
    )
