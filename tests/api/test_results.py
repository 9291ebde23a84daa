"""The results of the Python functions: they match the commands, and can be printed and serialized."""

import json
import pickle
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import nbtui
from nbtui.core.options import OptionValueError
from nbtui.model.settings import Settings
from nbtui.services.results import JsonRecord
from tests.support import MOVIE_REVIEW_LABELS, MOVIE_REVIEW_TEXTS, make_unique_words, run_cli, run_cli_json


def generate_corpus(document_count=120, suffix=""):
    topics = {"sport": "goal match team", "money": "bank rate loan"}
    labels = [list(topics)[index % 2] for index in range(document_count)]
    texts = [
        f"{topics[label].split()[index % 3]} w{index % 7} {make_unique_words(index)}{suffix}"
        for index, label in enumerate(labels)
    ]
    labels[4] = "money"
    return [*texts, texts[0], "no label"], [*labels, labels[0], None]


def write_corpus(name, texts, labels):
    pl.DataFrame({"text": texts, "label": labels}).write_csv(name)
    return name


def test_read_returns_plain_lists_and_other_cells():
    Path("-").write_text("id,review,stars\n7,a fine film,pos\n,a dull film,neg\n9,not seen yet,\n")
    contents = nbtui.read(Path("-"), text="review", label=3)
    assert (contents.texts, contents.labels) == (
        ["a fine film", "a dull film", "not seen yet"],
        ["pos", "neg", None],
    )
    assert (contents.cells, contents.classes) == ({"id": ["7", "", "9"]}, {"pos": 1, "neg": 1})
    assert any("no label" in note for note in contents.notes)
    assert repr(contents).startswith("3 documents in 2 classes (pos 1, neg 1)")


def test_read_accepts_unlabeled_texts():
    Path("new.csv").write_text("text\nthe first of them\nthe second of them\n")
    assert nbtui.read("new.csv").labels == [None, None]


def test_errors_name_keywords_in_python_and_flags_in_commands():
    Path("both").mkdir()
    for name in ("north", "south"):
        pl.DataFrame({name: ["one text here"], "label": ["x"]}).write_csv(f"both/{name}.csv")
    with pytest.raises(nbtui.InputError, match="member=") as error_info:
        nbtui.read("both", member="west.csv")
    assert "--" not in str(error_info.value)
    assert "--member" in run_cli("train", "both", "--member", "west.csv").stderr


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (nbtui.train, {"min_count": 0}, "^min_count must be an integer from 1, not 0"),
        (nbtui.train, {"alfa": 1}, "no setting called 'alfa'"),
        (nbtui.evaluate, {"folds": 2.5}, "^folds must be an integer from 2 to 100"),
        (nbtui.evaluate, {"alphas": [1, -1]}, "^alphas must each be 0, or"),
        (nbtui.evaluate, {"split": "80/10/10"}, "^split must be a list of three"),
        (nbtui.evaluate, {"split": (8, 2, 0)}, "^split can give test a share of 0 only with test="),
        (nbtui.evaluate, {"test": "test.csv"}, "^test must be a pair"),
        (nbtui.tune, {"seed": "x"}, "^seed must be an integer"),
        (nbtui.audit, {"top": 0}, "^top must be an integer from 1"),
    ],
)
def test_invalid_option_error_names_option(function, options, message):
    with pytest.raises(nbtui.InputError, match=message):
        function(*generate_corpus(), **options)


def test_option_error_is_picklable():
    with pytest.raises(OptionValueError) as error_info:
        nbtui.train(*generate_corpus(), alpha=-1)
    assert str(pickle.loads(pickle.dumps(error_info.value))) == str(error_info.value)


def test_evaluate_matches_command():
    texts, labels = generate_corpus(30, "t")
    test = texts, [label and label.upper() for label in labels]
    result = nbtui.evaluate(
        *generate_corpus(), test=test, seed=3, split=(3, 1, 0), folds=3, alphas=[1, 9], ngrams=2
    )
    flags = "--test t.csv --seed 3 --split 3/1/0 --folds 3 --alphas 1,9 --ngrams 2"
    write_corpus("t.csv", *test)
    assert [result.to_dict()] == run_cli_json(
        "evaluate", write_corpus("c.csv", *generate_corpus()), *flags.split()
    )
    assert (result.classes, result.split.test) == (("money", "sport"), 31)
    assert result.test.per_class["sport"].f1 == result.to_dict()["test"]["per_class"]["sport"]["f1"]


def test_tune_matches_command():
    result = nbtui.tune(*generate_corpus(), seed=2, ngrams=1)
    (record,) = run_cli_json(
        "tune", write_corpus("c.csv", *generate_corpus()), "--seed", 2, "--ngrams", 1, "-o", "m.NB"
    )
    assert result.to_dict() | {"skipped": 0, "model": "m.NB"} == record
    assert result.model.settings == result.settings == nbtui.load("m.NB").settings
    assert result.model.classify("goal").label == "sport"


@pytest.mark.parametrize(
    ("options", "flags"), [({}, []), ({"top": 7}, ["--top", 7]), ({"repeats": True}, ["--repeats"])]
)
def test_audit_matches_command(options, flags):
    result = nbtui.audit(*generate_corpus(), **options)
    assert result.rows
    records = run_cli_json("audit", write_corpus("c.csv", *generate_corpus()), *flags)
    assert [row | {"row": {}} for row in result.to_dict()["rows"]] == records
    assert [row.text for row in result] == [generate_corpus()[0][row.document - 1] for row in result]


def test_merged_shards_equal_full_corpus():
    texts, labels = generate_corpus()
    shards = (nbtui.train(texts[start::3], labels[start::3], ngrams=2, min_count=2) for start in range(3))
    merged = nbtui.merge(shards)
    full_model = nbtui.train(texts, labels, ngrams=2, min_count=2)
    assert merged.classify("goal w1 bank").log_joint == pytest.approx(
        full_model.classify("goal w1 bank").log_joint
    )
    assert (merged.document_count, merged.vocabulary_size) == (
        full_model.document_count,
        full_model.vocabulary_size,
    )


def test_merged_model_retains_columns():
    run_cli("train", write_corpus("c.csv", *generate_corpus()), "-o", "m.NB")
    assert nbtui.merge([nbtui.load("m.NB")] * 2).classifier.provenance.column_options["label"] == "label"


def test_merge_rejects_invalid_models():
    unigram_model, bigram_model = (
        nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, ngrams=ngrams) for ngrams in (1, 2)
    )
    for models, message in (
        ([], "no models"),
        (["m.NB"], "not a model"),
        ([unigram_model, bigram_model], "Model 2 was token"),
    ):
        with pytest.raises(nbtui.InputError, match=message):
            nbtui.merge(models)


@pytest.mark.parametrize("ngrams", [1, 2])
def test_score_matches_sklearn(ngrams):
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS, ngrams=ngrams)
    texts = ["fun love", "shoot zebra zebra", "fun couple", "furious yak", "fast shoot", "unlabelled"]
    score = model.score(texts, ["Comedy", "action", "action", "drama", "action", None])
    true_labels = ["comedy", "action", "action", "drama", "action"]
    predicted_labels = model.predict(texts[:5])
    expected_metrics = metrics.precision_recall_fscore_support(
        true_labels, predicted_labels, average=None, zero_division=0
    )
    assert (score.documents, score.accuracy) == (5, metrics.accuracy_score(true_labels, predicted_labels))
    assert score.macro_f1 == pytest.approx(metrics.f1_score(true_labels, predicted_labels, average="macro"))
    for name, expected in zip(("precision", "recall", "f1", "documents"), expected_metrics, strict=True):
        assert [score.per_class[label][name] for label in sorted(set(true_labels))] == pytest.approx(expected)
    assert score.interval == pytest.approx((0.2307, 0.8824), abs=1e-4)
    assert score.unknown_share == 3 / 11


def test_duplicates_do_not_narrow_score_interval():
    model = nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS)
    assert (
        model.score(MOVIE_REVIEW_TEXTS * 9, MOVIE_REVIEW_LABELS * 9).interval
        == model.score(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).interval
    )


@pytest.mark.parametrize(("texts", "labels"), [([], []), (["fun"], [None]), (["fun"], [1])])
def test_score_requires_known_label(texts, labels):
    with pytest.raises(nbtui.InputError, match="nothing to score"):
        nbtui.train(MOVIE_REVIEW_TEXTS, MOVIE_REVIEW_LABELS).score(texts, labels)


def train_and_score(texts, labels):
    return nbtui.train(texts, labels).score(texts, labels)


def write_and_read(texts, labels):
    return nbtui.read(write_corpus("c.csv", texts, labels))


@pytest.mark.parametrize("function", [nbtui.evaluate, nbtui.audit, train_and_score, write_and_read])
def test_results_are_sanitized_serializable_and_picklable(function):
    texts, labels = generate_corpus()
    result = function(texts, [label and f"<s>\x1b{label}" for label in labels])
    text = repr(result)
    html = result._repr_html_()
    assert "<s>␛sport" in text == str(result)
    assert "&lt;s&gt;" in html
    assert "<s>" not in html
    assert "\x1b" not in text + html
    assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
    assert repr(pickle.loads(pickle.dumps(result))) == text


def assert_keys_are_attributes(value, serialized):
    if isinstance(value, JsonRecord):
        assert list(serialized) == [field.name for field in fields(value) if not field.name.startswith("_")]
        for key, item in serialized.items():
            assert value[key] is getattr(value, key)
            assert_keys_are_attributes(value[key], item)
    elif isinstance(value, dict):
        assert list(serialized) == list(value)
        assert_keys_are_attributes(list(value.values()), list(serialized.values()))
    elif isinstance(value, list | tuple):
        for item, serialized_item in zip(value, serialized, strict=True):
            assert_keys_are_attributes(item, serialized_item)
    elif isinstance(value, Settings):
        assert serialized == value.to_dict()
    else:
        assert serialized == (vars(value) if is_dataclass(value) else value)


def tune_for_precision(texts, labels):
    return nbtui.tune(texts, labels, variant="binary", ngrams=1, precision={"sport": 0.8})


@pytest.mark.parametrize(
    "function", [nbtui.evaluate, nbtui.audit, train_and_score, write_and_read, tune_for_precision]
)
def test_json_keys_are_attributes_at_every_depth(function):
    result = function(*generate_corpus())
    assert_keys_are_attributes(result, result.to_dict())
    with pytest.raises(KeyError):
        result["to_dict"]


def test_tuning_result_prints_leaderboard():
    result = nbtui.tune(*generate_corpus(), ngrams=1)
    assert "Leaderboard" in repr(result)
    assert "Leaderboard" in result._repr_html_()


def test_evaluate_accepts_same_inputs_as_train():
    texts, _ = generate_corpus()
    result = nbtui.evaluate(iter(f"{text} \ud800" for text in texts), np.arange(len(texts)) % 2 * 1.0)
    assert result.classes == ("0", "1")
