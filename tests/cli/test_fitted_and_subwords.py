"""The commands and the estimator with `--variant fitted` and `--subwords`."""

import pickle
import random
from pathlib import Path

import pytest

import nbtui
from nbtui.core import limits
from nbtui.estimator import TextClassifier
from nbtui.model.nbfile.writer import serialize_classifier
from tests.support import run_cli, run_cli_json

TOPICS = {
    "billing": "invoice refund charge price",
    "tech": "crash error login reboot",
    "post": "parcel courier stamp depot",
}
FITTED_OPTIONS = ("--variant", "fitted")
TEXT = "fast, funny couple, shoot shooting"


def generate_tickets(labels, size=30, seed=0):
    rng = random.Random(seed)
    labels = list(labels) * size
    words = (rng.choices(TOPICS[label].split(), k=2) for label in labels)
    return [f"please {first} with {second} n{rng.randrange(1000)}" for first, second in words], labels


def write_tickets(name, labels, seed=0):
    rows = (f"{text},{label}\n" for text, label in zip(*generate_tickets(labels, seed=seed), strict=True))
    Path(name).write_text("text,label\n" + "".join(rows))


def train_movie_reviews(*options, name="movie-review.NB"):
    return run_cli("train", "example:movie-review", *options, "-o", name)


def run_failing_command(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 1
    return " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "options", [FITTED_OPTIONS, ("--subwords",), (*FITTED_OPTIONS, "--subwords", "--ngrams", "2")]
)
def test_json_explanation_sums_at_word_and_subword_level(options):
    train_movie_reviews(*options)
    (record,) = run_cli_json("classify", TEXT, "--explain")
    lines_with_subwords = [line for line in record["working"] if "parts" in line]
    assert len(lines_with_subwords) == 5 * ("--subwords" in options)
    for label, score in record["log_joint"].items():
        assert sum(line["log"][label] for line in record["working"]) == pytest.approx(score)
        for line in lines_with_subwords:
            assert sum(part["log"][label] for part in line["parts"]) == pytest.approx(line["log"][label])
    leaves = [part for line in record["working"][1:] for part in line.get("parts", [line])]
    for leaf in leaves if "fitted" in options else ():
        assert leaf["weight"]["action"] * leaf["value"] == pytest.approx(leaf["log"]["action"])


@pytest.mark.parametrize("output_flag", ["--explain", "--export=markdown", "--export=latex"])
@pytest.mark.parametrize("extra_options", [(), ("--subwords",)])
def test_fitted_explanation_uses_weights_not_probabilities(output_flag, extra_options):
    train_movie_reviews(*FITTED_OPTIONS, *extra_options)
    output = run_cli("classify", TEXT, output_flag).stdout
    score = run_cli_json("classify", TEXT)[0]["log_joint"]["action"]
    assert all(word in output for word in ("bias", "weight", "total score", f"{score:.3f}"))
    assert not any(word in output for word in ("log", "product", "prior", "P(word", "joint", "Naive"))
    assert output.isascii() or "latex" not in output_flag


def test_fitted_prediction_shows_scores_and_note_on_documents():
    train_movie_reviews(*FITTED_OPTIONS)
    assert (
        f"{run_cli_json('classify', TEXT)[0]['log_joint']['action']:.3f}" in run_cli("classify", TEXT).stdout
    )
    (note,) = run_cli("classify", TEXT, "--explain").stderr.splitlines()
    assert "learned again" in note


@pytest.mark.parametrize("options", [(), FITTED_OPTIONS])
def test_words_command_lists_subwords(options):
    assert "7 words and 106 subwords" in train_movie_reviews("--subwords", *options).stdout
    output = run_cli("classify", TEXT, "--explain").stdout
    assert "Known only by their subwords: funny, shooting" in output
    assert output.count("\nsum  ") == 3
    seen, unseen, *without_subwords = run_cli_json(
        "words", "shoot", "Shooting", "zzz", "", "fast fly", "…oo…"
    )
    assert (seen["known"], unseen["known"], [record["parts"] for record in without_subwords]) == (
        True,
        False,
        [[]] * 4,
    )
    assert unseen["parts"][0]["favours"] == "action"
    assert "‹sho…" in {part["word"] for part in unseen["parts"]} & {part["word"] for part in seen["parts"]}
    assert "‹sho…" in run_cli("words", "shooting").stdout
    assert "no training document" not in run_cli("words", "…oo…").stdout


def test_words_command_shows_weights_of_explanation():
    train_movie_reviews(*FITTED_OPTIONS)
    (word_record,) = run_cli_json("words", "shoot")
    (record,) = run_cli_json("classify", "shoot", "--explain")
    assert (word_record["weight"], word_record["count"]) == (
        record["working"][1]["weight"],
        {"action": 4, "comedy": 0},
    )
    for output in (run_cli("words", "shoot").stdout, run_cli("words").stdout):
        assert f"{word_record['weight']['action']:.2f}" in output
        assert "likelihood" not in output


@pytest.mark.parametrize("extra_options", [(), ("--subwords", "--ngrams", "2", "--compact")])
@pytest.mark.parametrize(
    ("initial_classes", "new_classes"),
    [
        (["billing", "tech"], ["billing", "tech"]),
        (["billing", "tech"], ["tech"]),
        (["billing", "tech"], ["post"]),
        (["tech", "post", "billing"], ["post"]),
        (["tech"], ["billing"]),
        (["tech"], ["tech"]),
    ],
)
def test_continued_fitted_model_keeps_every_class(initial_classes, new_classes, extra_options):
    write_tickets("initial_classes.csv", initial_classes)
    write_tickets("new_classes.csv", new_classes, seed=1)
    run_cli_json(
        "train", "initial_classes.csv", "--label", "label", *FITTED_OPTIONS, *extra_options, "-o", "m.NB"
    )
    (record,) = run_cli_json("train", "m.NB", "new_classes.csv", "-o", "m.NB")
    assert (record["documents"], record["settings"]["variant"]) == (
        30 * len(initial_classes + new_classes),
        "fitted",
    )
    assert (
        nbtui.load("m.NB").score(*generate_tickets(sorted({*initial_classes, *new_classes}), seed=2)).accuracy
        == 1
    )


@pytest.mark.parametrize("names", [("f.NB", "g.NB"), ("f.NB", "c.NB"), ("c.NB", "f.NB"), ("f.NB", "s.NB")])
def test_merge_rejects_fitted_models(names):
    train_movie_reviews(*FITTED_OPTIONS, name="f.NB")
    train_movie_reviews(*FITTED_OPTIONS, name="g.NB")
    train_movie_reviews(*FITTED_OPTIONS, "--subwords", name="s.NB")
    train_movie_reviews(name="c.NB")
    assert "Train on their corpora together" in run_failing_command("train", *names, "-o", "sum.NB")
    with pytest.raises(nbtui.InputError, match="cannot be summed"):
        nbtui.merge(map(nbtui.load, names))
    assert not Path("sum.NB").exists()


def test_variant_change_succeeds_only_where_counts_suffice():
    train_movie_reviews(*FITTED_OPTIONS, name="f.NB")
    train_movie_reviews(*FITTED_OPTIONS, "--subwords", name="s.NB")
    train_movie_reviews("--variant", "binary", name="c.NB")
    run_cli_json("train", "f.NB", "--variant", "binary")
    assert run_cli_json("classify", TEXT) == run_cli_json("classify", TEXT, "-m", "c.NB")
    assert run_cli_json("train", "f.NB", "c.NB", "--variant", "binary")[0]["documents"] == 10
    assert "needs the documents" in run_failing_command("train", "c.NB", *FITTED_OPTIONS)
    assert "needs their documents" in run_failing_command("train", "f.NB", "--alpha", "2")
    assert "no counts of them" in run_failing_command("train", "s.NB", "--variant", "binary")


def test_memory_limit_error_suggests_a_counting_variant(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_TERM_PAIRS", 10)
    message = run_failing_command("train", "example:movie-review", *FITTED_OPTIONS)
    assert "up to 10 pairs" in message
    assert "use Naive Bayes" in message
    assert train_movie_reviews().exit_code == 0


@pytest.mark.parametrize("subwords", [False, True])
def test_estimator_partial_fit_equals_fit_and_survives_pickling(subwords):
    texts, labels = generate_tickets(["billing", "tech"])
    single_pass = TextClassifier(variant="fitted", subwords=subwords).fit(texts, labels)
    batched = TextClassifier(variant="fitted", subwords=subwords)
    for start in range(0, len(texts), 7):
        batched.partial_fit(texts[start : start + 7], labels[start : start + 7], classes=list(TOPICS))
    assert serialize_classifier(batched.model_.classifier) == serialize_classifier(
        single_pass.model_.classifier
    )
    restored = pickle.loads(pickle.dumps(batched))
    assert restored.predict_proba(texts) == pytest.approx(batched.predict_proba(texts), abs=1e-12)
    assert restored.partial_fit(*generate_tickets(["post"])).score(*generate_tickets(TOPICS, seed=2)) == 1
    assert single_pass.partial_fit(*generate_tickets(["tech"], seed=1)).score(texts, labels) == 1
