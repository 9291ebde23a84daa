"""The main commands, from flags to output."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import nbtui
from nbtui.cli import cli
from tests.platforms import needs_fork
from tests.support import TEST_DOCUMENT, build_canonical_counts, run_cli, run_cli_json, run_cli_subprocess

NBTUI_COMMAND = [sys.executable, "-m", "nbtui"]


@pytest.fixture
def movie_review_model():
    return run_cli_json("train", "example:movie-review")[0]


@pytest.fixture
def sentiment_model():
    run_cli("train", "example:sentiment")


def test_train_json_summarizes_model(movie_review_model):
    assert movie_review_model["classes"] == {"action": 3, "comedy": 2}
    assert (
        movie_review_model["documents"],
        movie_review_model["vocabulary"],
        movie_review_model["skipped"],
        movie_review_model["settings"]["alpha"],
    ) == (5, 7, 0, 1)


def test_classify_reports_every_class(movie_review_model):
    words = " ".join(run_cli("classify", TEST_DOCUMENT).stdout.split())
    assert "70.07% 1.715e-4" in words
    assert "29.93% 7.324e-5" in words
    (record,) = run_cli_json("classify", TEST_DOCUMENT + " zebra")
    assert record["probabilities"] == pytest.approx({"action": 5120 / 7307, "comedy": 2187 / 7307})
    assert (record["label"], record["tie"], record["unknown"], record["confidence"]) == (
        "action",
        False,
        ["zebra"],
        None,
    )


def test_classify_explain_shows_breakdown_and_counterfactual(movie_review_model):
    words = " ".join(run_cli("classify", TEST_DOCUMENT, "--explain").stdout.split())
    for expected in ("(4+1)/(11+1·7) = 5/18", "1/5832", "without: shoot", "couple, fly, fast, fun, fun"):
        assert expected in words
    (record,) = run_cli_json("classify", TEST_DOCUMENT, "--explain")
    assert sum(line["log"]["action"] for line in record["working"]) == pytest.approx(
        record["log_joint"]["action"]
    )
    assert record["flip"]["probabilities"]["action"] == pytest.approx(128 / 371)
    assert len(record["influential"]) == 5


def test_words_reports_counts_and_likelihoods(movie_review_model):
    fun, unknown = run_cli_json("words", "FUN", "zebra")
    assert (fun["word"], fun["count"], fun["documents"]) == (
        "fun",
        {"action": 1, "comedy": 3},
        {"action": 1, "comedy": 2},
    )
    assert fun["likelihood"] == pytest.approx({"action": 2 / 18, "comedy": 4 / 16})
    assert (fun["p_document"], fun["p_document_given"]) == (0.6, {"action": 1 / 3, "comedy": 1})
    assert (unknown["known"], unknown["p_document"]) == (False, 0)
    assert [row["word"] for row in run_cli_json("words", "--top", 1)] == ["shoot", "couple"]
    assert "shoot" in run_cli("words").stdout
    assert "0.2500" in run_cli("words", "fun").stdout


def test_classify_names_zero_factor_terms_at_alpha_zero():
    run_cli("train", "example:movie-review", "--alpha", 0)
    assert "comedy is ruled out by: shoot" in run_cli("classify", TEST_DOCUMENT).stdout
    assert run_cli_json("classify", TEST_DOCUMENT)[0]["ruled_out_by"] == {
        "action": ["couple"],
        "comedy": ["shoot"],
    }
    assert (
        b"ruled out by: couple, shoot" in run_cli_subprocess("classify", stdin=TEST_DOCUMENT.encode()).stdout
    )


def test_classify_prints_one_line_per_input_line(movie_review_model):
    lines = (
        run_cli_subprocess("classify", stdin="\ufefflove\r\n\nshoot\x85shoot".encode())
        .stdout.decode()
        .splitlines()
    )
    assert [line.split("\t")[0] for line in lines] == ["comedy", "action", "action"]
    assert run_cli_subprocess("classify", stdin=b"a\rb\r").stdout.count(b"\n") == 2
    assert run_cli_subprocess("classify", stdin=b"a\rb\n").stdout.count(b"\n") == 1
    failed = run_cli_subprocess("classify", stdin=b"fine\ncaf\xe9 x\n")
    assert (failed.returncode, b"Line 2" in failed.stderr) == (1, True)


def test_classify_streams_single_line_and_exits_without_message_on_closed_pipe(movie_review_model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*NBTUI_COMMAND, "classify", "--json"], bufsize=0, **pipes) as process:
        process.stdin.write(b"love\n")
        assert json.loads(process.stdout.readline())["label"] == "comedy"
        process.stdout.close()
        process.stdin.write(b"shoot\n")
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_classify_min_confidence_marks_unsure(sentiment_model):
    (record,) = run_cli_json("classify", "it is a film", "--min-confidence", 0.95)
    assert (record["label"], record["unsure"]) == ("unsure", True)
    assert run_cli_json("classify", "it is a film", "--min-confidence", 0.5)[0]["label"] == record["best"]


def test_classify_input_appends_prediction_columns(sentiment_model):
    Path("in.csv").write_text('id,review,delta\n1,"=dull, boring and flat",-3.5\n2,it is a film,1\n')
    assert run_cli("classify", "--input", "in.csv", "-o", "out.csv", "--min-confidence", 0.9).exit_code == 0
    table = pl.read_csv("out.csv")
    assert table.columns == ["id", "review", "delta", "predicted", "probability", "confidence", "best"]
    assert table["predicted"].to_list() == ["negative", "unsure"]
    assert (table["review"][0][0], table["delta"][0]) == ("'", -3.5)
    for target in ("in.csv", "movie-review.NB"):
        before = Path(target).read_bytes()
        assert (
            run_cli("classify", "--input", "in.csv", "-o", target).exit_code,
            Path(target).read_bytes(),
        ) == (
            1,
            before,
        )


def test_classify_input_uses_training_columns():
    Path("c.csv").write_text("title,body,label\ncats,some words here,a\ndogs,some words there,b\n")
    run_cli("train", "c.csv", "--text", "title", "--text", "body")
    Path("in.csv").write_text("title,body\ndogs,nothing much to say\ncats,nor is there\n")
    assert pl.read_csv(run_cli("classify", "--input", "in.csv").stdout_bytes)["predicted"][0] == "b"


def test_train_merged_shards_equal_full_corpus(reviews):
    rows = reviews.filter(source="rotten_tomatoes").select("text", "label").sample(900, seed=0)
    rows.write_csv("all.csv")
    for index, shard in enumerate(rows.sort("label").iter_slices(300)):
        shard.write_csv(f"{index}.csv")
        run_cli("train", f"{index}.csv", "--ngrams", 2, "--min-count", 3, "-o", f"{index}.NB")
    run_cli("train", "all.csv", "--ngrams", 2, "-o", "all.NB")
    run_cli("train", "0.NB", "1.NB", "2.NB", "-o", "sum.NB")
    assert (
        run_cli_subprocess(
            "train", "0.NB", "1.NB", "-", "-o", "0.NB", stdin=Path("2.csv").read_bytes()
        ).returncode
        == 0
    )
    full_model, merged_model, continued_model = map(nbtui.load, ("all.NB", "sum.NB", "0.NB"))
    assert (
        build_canonical_counts(full_model)
        == build_canonical_counts(merged_model)
        == build_canonical_counts(continued_model)
    )
    assert merged_model.calibration is not None
    run_cli("train", "sum.NB", "--alpha", 9, "-o", "other.NB")
    assert nbtui.load("other.NB").calibration is None
    result = run_cli("train", "1.NB", "--ngrams", 1)
    assert (result.exit_code, "tokenized differently" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("train missing.csv", 1, "missing.csv"),
        ("train empty.csv", 1, "empty"),
        ("train example:movie-review -o notes.txt", 1, "not an nbtui model"),
        ("train example:movie-review -o nowhere/m.NB", 1, "no directory"),
        ("train example:movie-review --alpha -1", 2, "--alpha must be"),
        ("train example:movie-review --alpha nan", 2, "--alpha must be"),
        ("train example:movie-review --variant x", 2, "multinomial"),
        ("train example:movie-review --min-count 0", 2, "--min-count must be"),
        ("classify x -m missing.NB", 1, "nbtui train"),
        ("classify x -m notes.txt", 1, "not an nbtui model"),
        ("classify x --min-confidence 0.9", 1, "at least 50"),
        ("classify x --min-confidence nan", 2, "--min-confidence"),
        ("classify x -o out.csv", 2, "--input"),
        ("trian", 2, "nbtui train"),
        ("trian x.csv", 2, "nbtui train"),
        ("example:movie-review", 1, "needs a terminal"),
    ],
)
def test_invalid_input_prints_error_and_changes_no_file(movie_review_model, arguments, exit_code, message):
    Path("empty.csv").touch()
    Path("notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run_cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "arguments",
    [
        "train c\x9b.csv",
        "classify x\x1b[2J --explain",
        "words",
        "words \x1b[/b]",
        "audit c\x9b.csv",
        "train no\x1b",
    ],
)
def test_output_sanitizes_escapes_and_ignores_markup(arguments):
    Path("c\x9b.csv").write_text(
        "text,label\n[/b] \x1b[2J x,[/i]\x1b[1m\x9b\ny z,[b]\ny w,[b]\n", encoding="utf-8"
    )
    run_cli("train", "c\x9b.csv")
    for format_flags in ([], ["--json"]):
        output = run_cli(*arguments.split(), *format_flags).output
        assert output
        assert not {"\x1b", "\x9b"} & set(output)
    assert "[/i]␛[1m" in run_cli("words").stdout


@pytest.mark.parametrize("name", cli.commands)
def test_help_has_examples(name):
    assert "Examples:" in run_cli(name, "--help").stdout


@pytest.mark.parametrize(("prefix", "expected"), [("cl", "plain,classify"), ("rev", "file,rev")])
def test_shell_completion_offers_commands_and_files(prefix, expected, monkeypatch):
    for name, value in {
        "_NBTUI_COMPLETE": "bash_complete",
        "COMP_WORDS": f"nbtui {prefix}",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert run_cli_subprocess().stdout.decode().strip() == expected


@needs_fork
def test_killed_save_leaves_valid_model():
    """One process reads the bytes once and its forks only write them, so that 200 kills are fast."""
    script = """if True:
        import os, random, sys, time, pathlib
        from nbtui.core.files import write_atomically
        versions = [pathlib.Path(name).read_bytes() for name in ("a.NB", "b.NB")]
        for _ in sys.stdin:
            if not (child := os.fork()):
                while True:
                    with write_atomically(pathlib.Path("m.NB")) as file:
                        file.writelines(random.choice(versions).splitlines(keepends=True))
            time.sleep(random.uniform(0, 0.01))
            os.kill(child, 9)
            os.wait()
            print(flush=True)
    """
    for name, alpha in (("a.NB", 1), ("b.NB", 2), ("m.NB", 1)):
        run_cli("train", "example:sentiment", "--alpha", alpha, "-o", name)
    loaded_alphas = set()
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for _ in range(200):
            process.stdin.write(b"\n")
            process.stdout.readline()
            loaded_alphas.add(nbtui.load("m.NB").settings.alpha)
    assert loaded_alphas == {1, 2}


@pytest.mark.parametrize("command", ["train", "tune"])
def test_compact_omits_rare_terms(command):
    for name, flags in (("full.NB", []), ("compact.NB", ["--compact"])):
        run_cli(command, "example:sentiment", "--min-count", 3, "--variant", "binary", "-o", name, *flags)
    assert Path("compact.NB").stat().st_size < Path("full.NB").stat().st_size * 0.7
    full, compact = (
        run_cli_json("classify", "a dull, flat film", "-m", name) for name in ("full.NB", "compact.NB")
    )
    assert full == compact
