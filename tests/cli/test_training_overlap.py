"""The sketch of a model's training documents, and the overlap that is reported from it."""

import pickle
import random
import shutil
from pathlib import Path

import polars as pl
import pytest

import nbtui
from nbtui.corpus.table import ReadOptions
from nbtui.model.sketch import DocumentSketch
from nbtui.workbench.edits import make_delete_change
from nbtui.workbench.persistence import open_workbench, write_model
from tests.support import run_cli, run_cli_json
from tests.tui.driver import run_app

INFLATION_WARNING = "overstate the accuracy"


def make_rows(row_count, seed=0):
    rng = random.Random(seed)
    vocabulary = [f"w{index}" for index in range(300)]
    return [(" ".join(rng.sample(vocabulary, 8)), "ab"[index % 2]) for index in range(row_count)]


def write_rows(path, rows):
    pl.DataFrame(rows, schema=["text", "label"], orient="row").write_csv(path)


def train_rows(rows, **settings):
    return nbtui.train(*zip(*rows, strict=True), **settings)


def score_rows(model, rows):
    return model.score(*zip(*rows, strict=True))


def encode_sketch(model):
    return model.classifier.provenance.sketch.to_base64()


def normalize_whitespace(output):
    return " ".join(str(output).split())


TRAINING_ROWS = make_rows(1_000)
NEW_ROWS = make_rows(300, seed=1)


@pytest.fixture
def saved_model():
    write_rows("train.csv", TRAINING_ROWS)
    run_cli_json("train", "train.csv", "-o", "m.NB")


@pytest.fixture(scope="module")
def large_corpus():
    rows = make_rows(20_000)
    return rows, train_rows(rows)


@pytest.mark.parametrize("command", [("score",), ("classify", "--input")])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (TRAINING_ROWS[:500], "500 of 500 rows (100.0%) were in the training data."),
        (sorted(TRAINING_ROWS), "1,000 of 1,000 rows (100.0%) were in the training data."),
        (NEW_ROWS + TRAINING_ROWS[:100], "100 of 400 rows (25.0%) were in the training data."),
        ([(f"{text.upper()}!", label) for text, label in TRAINING_ROWS[:40]], "40 of 40 rows"),
    ],
    ids=["half", "sorted", "mixed", "recased"],
)
def test_commands_report_overlap(saved_model, command, rows, expected):
    Path("train.csv").unlink()
    write_rows("test.csv", rows)
    output = normalize_whitespace(run_cli(*command, "test.csv", "-m", "m.NB").output)
    assert expected in output
    assert INFLATION_WARNING in output


@pytest.mark.parametrize("command", [("score",), ("classify", "--input")])
def test_new_rows_at_the_training_path_are_not_overlap(saved_model, command):
    write_rows("train.csv", NEW_ROWS)
    assert "in the training data" not in normalize_whitespace(
        run_cli(*command, "train.csv", "-m", "m.NB").output
    )


@pytest.mark.parametrize("command", [("score",), ("classify", "--input")])
def test_unlabeled_file_reports_overlap_without_an_accuracy(saved_model, command):
    pl.DataFrame({"text": [text for text, _ in TRAINING_ROWS[:30] + NEW_ROWS[:30]]}).write_csv("test.csv")
    output = normalize_whitespace(run_cli(*command, "test.csv", "-m", "m.NB").output)
    assert "30 of 60 rows (50.0%) were in the training data." in output
    assert INFLATION_WARNING not in output


def test_each_compared_model_has_its_own_overlap(saved_model):
    train_rows(NEW_ROWS).save("other.NB")
    write_rows("test.csv", TRAINING_ROWS[:75] + NEW_ROWS[:25] + [(TRAINING_ROWS[99][0], None)])
    command = "score", "test.csv", "-m", "m.NB", "-m", "other.NB"
    assert [record["training_overlap"] for record in run_cli_json(*command)] == [
        {"documents": 75, "share": 0.75, "method": "exact", "sampled": 100, "matched": 75},
        {"documents": 25, "share": 0.25, "method": "exact", "sampled": 100, "matched": 25},
    ]
    output = normalize_whitespace(run_cli(*command).stdout)
    assert "first: 75 of 100 rows" in output
    assert "second: 25 of 100 rows" in output


def test_large_corpus_gives_an_estimate(large_corpus):
    rows, model = large_corpus
    score = score_rows(model, rows[:3_000] + make_rows(7_000, seed=2))
    assert score.training_overlap.method == "estimate"
    assert score.training_overlap.share == pytest.approx(0.3, abs=0.06)
    assert f"About {score.training_overlap.documents:,} of 10,000 rows" in normalize_whitespace(score)
    assert len(encode_sketch(model)) < 7_000


def test_unrelated_rows_never_match(large_corpus):
    rows = make_rows(50_000, seed=3)
    for model in (large_corpus[1], train_rows(TRAINING_ROWS)):
        assert score_rows(model, rows).training_overlap.documents == 0


@pytest.mark.parametrize("copy_count", [1, 30])
def test_small_sample_gives_a_lower_bound(large_corpus, copy_count):
    rows, model = large_corpus
    score = score_rows(model, rows[:150] * copy_count)
    overlap = score.training_overlap
    assert overlap.method == "lower_bound"
    assert 0 < overlap.documents == overlap.matched == overlap.sampled
    assert f"At least {overlap.matched} of" in normalize_whitespace(score)


def test_empty_sample_is_reported_as_unknown(large_corpus):
    rows, model = large_corpus
    score = score_rows(model, rows[:2])
    assert score.training_overlap.sampled == 0
    assert "Overlap with the training data is unknown" in normalize_whitespace(score)


def test_documents_without_words_or_labels_are_not_sketched():
    rows = [("good", "a"), ("bad", "b"), ("!!!", "a"), ("good plot", None)]
    model = train_rows(rows, learn_unlabelled=True)
    assert score_rows(model, [("???", "a"), ("good plot", "a"), ("bad", "a")]).training_overlap.documents == 1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ngrams": 3, "negation": True, "punctuation": True},
        {"subwords": True, "keep_case": True, "ignore": ["w1"]},
        {"variant": "fitted", "ngrams": 2, "subwords": True},
        {"learn_unlabelled": True, "min_count": 3},
    ],
    ids=str,
)
def test_python_and_app_produce_the_same_sketch(settings):
    rows = [(f"Not {text}, {text[:3]}!", label) for text, label in TRAINING_ROWS[:40]]
    write_rows("train.csv", [*rows, NEW_ROWS[0], (NEW_ROWS[1][0], None)])
    workbench = open_workbench("train.csv", ReadOptions(), settings).workbench
    workbench.apply_change(make_delete_change([40]))
    write_model(workbench, Path("app.NB"))
    model = train_rows(rows[::-1], **settings)
    assert encode_sketch(nbtui.load("app.NB")) == encode_sketch(model)
    assert score_rows(model, rows + NEW_ROWS[:2]).training_overlap.documents == 40


def test_merging_and_incremental_training_equal_one_pass():
    rows = make_rows(3_000)
    parts = [rows[:200], rows[100:2_000], rows[2_000:]]
    estimator = nbtui.TextClassifier()
    for part in parts:
        estimator.partial_fit(*zip(*part, strict=True), classes=["a", "b"])
        estimator = pickle.loads(pickle.dumps(estimator))
    train_rows(rows[:1_500]).save("m.NB")
    write_rows("more.csv", rows[1_500:])
    run_cli_json("train", "m.NB", "more.csv", "-o", "m.NB")
    for model in (nbtui.merge(map(train_rows, parts)), estimator.model_, nbtui.load("m.NB")):
        assert encode_sketch(model) == encode_sketch(train_rows(rows))


def test_model_tuned_for_precision_has_a_sketch():
    corpus = nbtui.read("example:sentiment")
    tuned = nbtui.tune(corpus.texts, corpus.labels, variant="binary", ngrams=1, precision={"positive": 0.7})
    assert tuned.model.score(corpus.texts, corpus.labels).training_overlap.share == 1


def test_app_keeps_the_sketch_of_a_model_without_its_corpus(saved_model):
    Path("train.csv").unlink()
    write_model(open_workbench("m.NB", ReadOptions(), {}).workbench, Path("resaved.NB"))
    assert score_rows(nbtui.load("resaved.NB"), TRAINING_ROWS).training_overlap.documents == 1_000


def test_model_without_a_sketch_reports_none_even_after_more_training():
    shutil.copyfile(Path(__file__).parents[1] / "stored/0.2/merged.NB", "old.NB")
    write_rows("more.csv", NEW_ROWS)
    run_cli_json("train", "old.NB", "more.csv", "-o", "continued.NB")
    (record,) = run_cli_json("score", "more.csv", "-m", "continued.NB")
    assert record["training_overlap"] is None
    assert "has no sketch" in normalize_whitespace(run_cli("score", "more.csv", "-m", "continued.NB").stdout)


@pytest.mark.parametrize(
    ("settings", "has_sketch"),
    [
        ({}, True),
        ({"ignore": ["secret"]}, False),
        ({"min_count": 2}, False),
        ({"vocabulary": ["call"]}, False),
    ],
    ids=str,
)
def test_compact_model_has_no_hash_of_an_omitted_word(settings, has_sketch):
    train_rows([("call secret", "a"), ("call again", "b")], **settings).save("m.NB", compact=True)
    assert ("document_hashes" in Path("m.NB").read_text(encoding="utf-8")) == has_sketch


@pytest.mark.parametrize("encoded", ["not base64", "AAAA", "AAAAAAIAAAAAAQ=="])
def test_invalid_sketch_is_rejected(encoded):
    with pytest.raises(ValueError):
        DocumentSketch.from_base64(encoded)


async def test_score_screen_reports_overlap(saved_model):
    write_rows("test.csv", TRAINING_ROWS[:20] + NEW_ROWS[:20])
    async with run_app("train.csv") as app:
        await app.run_palette_command("Score another file")
        await app.press_keys(*"test.csv", "enter")
        assert "20 of 40 rows (50.0%) were in the training data" in app.normalized_text
