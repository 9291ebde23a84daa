"""Commands that learn from keywords and unlabelled documents."""

import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nbtui
from nbtui.core import limits
from tests.support import run_cli, run_cli_json, run_cli_subprocess
from tests.training.corpora import KEYWORDS, generate_color_corpus, keep_first_labels

LEARN_FLAG = "--learn-unlabelled"
KEYWORD_FLAGS = ("--keywords", "red=red0,red1", "--keywords", "blue=blue0,blue1")
TEXTS, LABELS = generate_color_corpus(300)
MODEL_PATH = "movie-review.NB"
UNLABELED_FILES = {
    "column.csv": "text\n" + "".join(f"the {text}\n" for text in TEXTS),
    "numbered.csv": "id,text\n" + "".join(f"{index},{text}\n" for index, text in enumerate(TEXTS)),
    "empty.csv": "text,label\n" + "".join(f"{text},\n" for text in TEXTS),
    "lines.txt": "".join(f"the {text}\n" for text in TEXTS),
    "objects.jsonl": "".join(f'{{"text": "{text}"}}\n' for text in TEXTS),
}


def write_csv(name, texts, labels):
    rows = (f"{text},{label or ''}\n" for text, label in zip(texts, labels, strict=True))
    Path(name).write_text("text,label\n" + "".join(rows), encoding="utf-8")
    return name


def write_partly_labeled_csv(labeled_count=10):
    return write_csv("partly.csv", TEXTS, keep_first_labels(LABELS, labeled_count))


def get_stderr(*arguments, exit_code=0):
    """Run a command that must exit with `exit_code`, and return its stderr as one line."""
    result = run_cli(*arguments)
    assert result.exit_code == exit_code, result.output
    return " ".join(result.stderr.split())


def measure_accuracy():
    return nbtui.load(MODEL_PATH).score(*generate_color_corpus(200, 9)).accuracy


@pytest.mark.parametrize("name", UNLABELED_FILES)
def test_train_learns_from_unlabeled_file_only_with_flag(name):
    Path(name).write_text(UNLABELED_FILES[name])
    assert "--keywords and add --learn-unlabelled" in get_stderr("train", name, exit_code=1)
    assert "--keywords" in get_stderr("train", name, LEARN_FLAG, exit_code=1)
    assert "300 rows with no label too, add --learn-unlabelled" in get_stderr("train", name, *KEYWORD_FLAGS)
    assert not re.search("uncounted|--learn", get_stderr("train", name, LEARN_FLAG, *KEYWORD_FLAGS))
    assert nbtui.load(MODEL_PATH).classifier.semi_supervised_parameters.totals.unlabeled_document_count == 300
    assert measure_accuracy() > 0.9

    labeled_name = write_csv("few.csv", *generate_color_corpus(10, 1))
    assert LEARN_FLAG in get_stderr("train", labeled_name, name, exit_code=1)
    for sources in ([labeled_name, name], [name, labeled_name, "--label", "label"]):
        (record,) = run_cli_json("train", *sources, LEARN_FLAG)
        assert (record["documents"], record["unlabelled"]) == (10, 300)
    assert run_cli_json("train", MODEL_PATH, name)[0]["unlabelled"] == 600


@pytest.mark.parametrize("name", ["empty.csv", "lines.txt"])
def test_train_learns_from_unlabeled_stdin(name):
    result = run_cli_subprocess(
        "train", "-", LEARN_FLAG, *KEYWORD_FLAGS, stdin=UNLABELED_FILES[name].encode()
    )
    assert result.stderr.startswith(b"standard input: ")
    model = nbtui.load(MODEL_PATH)
    assert model.classifier.semi_supervised_parameters.totals.unlabeled_document_count == 300
    assert model.classifier.provenance.corpus_reference is None


def test_train_does_not_use_unlabeled_file_names_as_classes():
    for name in ("monday.csv", "tuesday.csv"):
        Path(name).write_text(UNLABELED_FILES["column.csv"])
    assert (
        run_cli_json("train", "monday.csv", "tuesday.csv", LEARN_FLAG, *KEYWORD_FLAGS)[0]["unlabelled"] == 600
    )


def test_train_reads_first_words_as_labels_only_if_unambiguous():
    first_words = ["what", "how", "the"] * 100
    Path("plain.txt").write_text("\n".join(map(" ".join, zip(first_words, TEXTS, strict=True))))
    Path("marked.txt").write_text("\n".join(map(" ".join, zip(LABELS, TEXTS, strict=True))))
    for keywords in (KEYWORD_FLAGS, ()):
        (record,) = run_cli_json("train", "plain.txt", "marked.txt", LEARN_FLAG, *keywords)
        assert list(record["classes"]) == ["blue", "red"]
        assert (record["documents"], record["unlabelled"]) == (300, 300)


@pytest.mark.parametrize(
    "initial_arguments",
    [
        ("first.NB",),
        ("first.csv", "--label", "label", LEARN_FLAG),
        ("first.csv", LEARN_FLAG),
        (LEARN_FLAG, *KEYWORD_FLAGS),
    ],
)
def test_train_treats_export_without_label_column_as_unlabeled(initial_arguments):
    def write_export(name, **columns):
        shops = [f"shop{index % 3}" for index in range(len(TEXTS))]
        pl.DataFrame({"id": range(len(TEXTS)), "text": TEXTS, "shop": shops, **columns}).write_csv(name)
        return name

    run_cli("train", write_export("first.csv", label=LABELS), LEARN_FLAG, "-o", "first.NB")
    (record,) = run_cli_json("train", *initial_arguments, write_export("later.csv"))
    assert (list(record["classes"]), record["unlabelled"]) == (["blue", "red"], 300)
    # The classes under another name, or other classes under a name for labels, are not ignored.
    for column in ({"colour": LABELS}, {"category": [label[::-1] for label in LABELS]}):
        result = run_cli("train", *initial_arguments, write_export("later.csv", **column))
        assert "--label" in result.stderr or f"label from {next(iter(column))!r}" in result.stderr


def test_train_detects_label_column_despite_keywords_for_other_classes():
    pl.DataFrame({"text": TEXTS, "kind": [label[::-1] for label in LABELS]}).write_csv("kinds.csv")
    assert "make a new class, beside" in get_stderr("train", "kinds.csv", *KEYWORD_FLAGS)


def test_train_rejects_missing_label_column():
    assert "'topic'" in get_stderr(
        "train", write_partly_labeled_csv(), LEARN_FLAG, *KEYWORD_FLAGS, "--label", "topic", exit_code=1
    )
    shutil.copy(write_partly_labeled_csv(), "copy.csv")
    assert "'topic'" in get_stderr(
        "train",
        write_partly_labeled_csv(),
        "copy.csv",
        LEARN_FLAG,
        *KEYWORD_FLAGS,
        "--label",
        "topic",
        exit_code=1,
    )


@pytest.mark.parametrize("command", ["train", "evaluate", "tune", "audit"])
def test_command_warns_about_misspelled_keywords_and_classes(command):
    keywords = ("--keywords", "RED=red0,redd", "--keywords", "bleu=blue0")
    notes = get_stderr(command, write_partly_labeled_csv(100), LEARN_FLAG, *keywords)
    assert "'bleu' make a new class" in notes
    assert "No document holds the keyword 'redd'." in notes
    assert not re.search("RED|uncounted", notes)


@pytest.mark.parametrize("command", ["train", "evaluate", "audit"])
def test_command_warns_about_keyword_only_in_unused_unlabeled_rows(command):
    with Path(corpus := write_partly_labeled_csv(100)).open("a") as file:
        file.write("crimson red0,\n")
    keywords = ("--keywords", "red=crimson")
    assert "No labelled document holds the keyword 'crimson'." in get_stderr(command, corpus, *keywords)
    assert "holds the keyword" not in get_stderr(command, corpus, LEARN_FLAG, *keywords)


def test_evaluate_rejects_file_beyond_memory_limit(monkeypatch):
    monkeypatch.setattr("nbtui.corpus.sources.byte_stream.MAX_UNCOMPRESSED_BYTES", 1_000)
    assert "the limit for holding one in memory" in get_stderr(
        "evaluate", write_partly_labeled_csv(100), exit_code=1
    )
    assert nbtui.evaluate(TEXTS, LABELS).split.train > 200  # a caller's texts are in memory already


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_command_suggests_learning_from_unlabeled_rows_if_supported(command):
    assert "200 rows with no label too" in get_stderr(command, write_partly_labeled_csv(100))
    assert LEARN_FLAG not in get_stderr(command, write_partly_labeled_csv(100), "--variant", "bernoulli")


@pytest.mark.parametrize("options", [(), ("--subwords",), ("--ngrams", "2")])
def test_explanation_splits_scores_by_source(options):
    run_cli("train", write_partly_labeled_csv(), LEARN_FLAG, *KEYWORD_FLAGS, *options)
    (prediction,) = run_cli_json("classify", text := "red0 red33 blue7", "--explain")
    assert list(prediction["sources"]) == ["bias", "labels", "keywords", "unlabelled"]
    for label, score in prediction["log_joint"].items():
        assert sum(source[label] for source in prediction["sources"].values()) == pytest.approx(score)
    assert sum(nbtui.load(MODEL_PATH).explain(text).sources.values()) == pytest.approx(
        [*prediction["log_joint"].values()]
    )
    for output_options in (["--explain"], ["--export", "markdown"], ["--export", "latex"]):
        stdout = run_cli("classify", text, *output_options).stdout
        assert "fitted" not in stdout
        for source in ("labels", "keywords", "unlabelled"):
            assert re.search(rf"\+ {source}\W+{abs(prediction['sources'][source]['red']):.3f}", stdout)


def test_words_lists_terms_of_classes_without_documents():
    run_cli("train", write_partly_labeled_csv(0), *KEYWORD_FLAGS)
    assert [row["word"] for row in run_cli_json("words")] == ["blue0", "blue1", "red0", "red1"]
    run_cli("train", write_partly_labeled_csv(0), *KEYWORD_FLAGS, LEARN_FLAG)
    keyword, other = (row["amounts"] for row in run_cli_json("words", "red0", "red33"))
    assert (keyword["keywords"], keyword["labels"]) == ({"blue": 0, "red": 5}, {"blue": 0, "red": 0})
    assert other["unlabelled"]["red"] > other["unlabelled"]["blue"]
    assert f"{other['unlabelled']['red']:.3f}" in run_cli("words", "red33").stdout
    assert "0 labelled documents" in run_cli("words").stdout


@pytest.mark.parametrize(
    ("ngrams", "terms"), [(1, ["big", "storm", "球", "足"]), (2, ["big storm", "足 球"])]
)
def test_train_tokenizes_multiword_keywords(ngrams, terms):
    write_csv("a.csv", ["a big storm", "我爱足球"], [None, None])
    keywords = ("--keywords", "a=Big storm", "--keywords", "体育=足球", "--ngrams", ngrams)
    assert "holds" not in get_stderr("train", "a.csv", LEARN_FLAG, *keywords)
    run_cli("train", "a.csv", *keywords)
    assert sorted(row["word"] for row in run_cli_json("words")) == terms
    assert nbtui.load(MODEL_PATH).predict(["踢足球", "big storm"]) == ["体育", "a"]


def test_evaluate_includes_class_defined_only_by_keywords():
    (result,) = run_cli_json(
        "evaluate", write_partly_labeled_csv(100), LEARN_FLAG, "--keywords", "green=red0,red1,red2,red3"
    )
    assert result["classes"] == ["blue", "red", "green"]


def test_tune_respects_fixed_settings():
    assert (
        run_cli_json("tune", write_partly_labeled_csv(40), *KEYWORD_FLAGS)[0]["settings"]["keywords"]
        == KEYWORDS
    )
    (result,) = run_cli_json("tune", write_partly_labeled_csv(40), "--variant", "bernoulli")
    assert not any(row["settings"]["learn_unlabelled"] for row in result["leaderboard"])
    assert "multinomial or binary" in get_stderr(
        "tune", write_partly_labeled_csv(40), "--variant", "fitted", *KEYWORD_FLAGS, exit_code=2
    )


def test_audit_ranks_wrong_label_first():
    labels = keep_first_labels(LABELS, 30)
    labels[4] = {"red": "blue", "blue": "red"}[labels[4]]
    assert (
        run_cli_json("audit", write_csv("a.csv", TEXTS, labels), LEARN_FLAG, *KEYWORD_FLAGS)[0]["document"]
        == 5
    )


def test_classify_preserves_label_column():
    run_cli("train", write_partly_labeled_csv(), LEARN_FLAG, *KEYWORD_FLAGS)
    get_stderr("classify", "--input", "partly.csv", "-o", "out.csv")
    output_corpus = nbtui.read("out.csv", label="label")
    assert output_corpus.labels == keep_first_labels(LABELS, 10)
    assert np.mean(np.array(output_corpus.cells["predicted"]) == LABELS) > 0.95


def test_compact_model_omits_masked_terms_and_corpus_name():
    texts = [f"{text} secret" for text in TEXTS] + ["red0 rarity"] * 2
    write_csv("private.csv", texts, [*keep_first_labels(LABELS, 10), "red", None])
    options = ("private.csv", LEARN_FLAG, *KEYWORD_FLAGS, "--ignore", "secret", "--min-count", "3")
    run_cli("train", *options, "-o", "full.NB")
    run_cli("train", *options, "--compact")
    assert not re.search("secret|rarity|private", Path(MODEL_PATH).read_text(encoding="utf-8"))
    compact_scores, full_scores = (
        [prediction.log_joint["red"] for prediction in nbtui.load(name).classify_all(texts)]
        for name in (MODEL_PATH, "full.NB")
    )
    assert compact_scores == pytest.approx(full_scores, abs=1e-12)


def test_train_continues_semi_supervised_model():
    run_cli("train", write_partly_labeled_csv(0), LEARN_FLAG, *KEYWORD_FLAGS)
    texts, labels = generate_color_corpus(20, 2)
    write_csv("tuesday.csv", [*texts, "green1 green2", "green2 green3"], [*labels, "green", "green"])
    (record,) = run_cli_json("train", MODEL_PATH, "tuesday.csv", "--keywords", "black=coal")
    assert record["settings"]["keywords"] == {**KEYWORDS, "black": ["coal"]}
    assert nbtui.load(MODEL_PATH).predict(["green2", "coal"]) == ["green", "black"]
    assert measure_accuracy() > 0.9
    assert "cannot be taken back" in get_stderr(
        "train", MODEL_PATH, "tuesday.csv", "--ignore", "red5", exit_code=1
    )
    shutil.copy(MODEL_PATH, "copy.NB")
    assert "Train on their corpora together" in get_stderr("train", MODEL_PATH, "copy.NB", exit_code=1)


def test_continued_training_on_unlabeled_rows_keeps_calibration():
    run_cli("train", write_partly_labeled_csv(100), LEARN_FLAG)
    initial_calibration = nbtui.load(MODEL_PATH).calibration
    run_cli("train", MODEL_PATH, write_csv("more.csv", generate_color_corpus(200, 3)[0], [None] * 200))
    assert initial_calibration is not None
    assert nbtui.load(MODEL_PATH).calibration == initial_calibration


@pytest.mark.parametrize(
    "limit", ["MAX_SEMI_SUPERVISED_CELLS", "MAX_DOCUMENT_TERM_PAIRS", "MAX_UNCOMPRESSED_BYTES"]
)
def test_size_limit_error_suggests_a_fix(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 100)
    assert re.search(
        "Train on a part|Use fewer", get_stderr("train", write_partly_labeled_csv(), LEARN_FLAG, exit_code=1)
    )
