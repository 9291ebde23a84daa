"""Every pair of settings, through every command: it works, or it is rejected with a reason.

Each pair is trained, classified with and opened in a workbench. The other checks each use a seeded subset
of the pairs that covers every value. With NBTUI_ALL_PAIRS=1 they use every pair.
"""

import atexit
import csv
import json
import os
import random
import shutil
import tempfile
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.model.settings import Settings
from nbtui.model.variants import VARIANTS
from nbtui.services.corpus_loading import build_validated_documents
from nbtui.workbench.edits import make_add_change
from nbtui.workbench.state import Workbench
from tests.embedding_models import write_embedding_model
from tests.support import build_canonical_counts, run_cli

TOPICS = {
    "sport": ["goal", "team", "match", "coach", "Keeper", "referee"],
    "money": ["bank", "tax", "loan", "price", "Market", "banker"],
    "food": ["soup", "bread", "salt", "oven", "Recipe", "baker"],
}
CLASS_SIZES = {"sport": 48, "money": 30, "food": 18}
COMMON_WORDS = ["the", "a", "of", "not", "never", "good", "Good", "very", "today", "café", ",", "!"]
VOCABULARY = ["goal", "team", "bank", "tax", "soup", "salt", "good", "unheard"]
VOCABULARY_FILE = "vocabulary.txt"
# It must exist when the pairs are collected, which is before any fixture runs.
EMBEDDINGS = write_embedding_model(Path(tempfile.mkdtemp()))
atexit.register(shutil.rmtree, EMBEDDINGS)

# For each setting, its values in Python and on the command line.
SAMPLES = {
    "variant": [(name, name) for name in VARIANTS if name != Settings().variant],
    "alpha": [(0, "0"), (0.3, "0.3")],
    "ngrams": [(2, "2"), (3, "3")],
    "subwords": [(True,)],
    "negation": [(True,)],
    "punctuation": [(True,)],
    "keep_case": [(True,)],
    "token_rules": [(1, "1")],
    "min_count": [(3, "3")],
    "ignore": [(["team", "the"], "team", "the")],
    "vocabulary": [(VOCABULARY, VOCABULARY_FILE)],
    "unknown_word": [(True,)],
    "learn_unlabelled": [(True,)],
    "keywords": [({"food": ["soup", "stew"], "sport": ["team"]}, "food=soup,stew", "sport=team")],
    "embeddings": [(EMBEDDINGS, EMBEDDINGS)],
    "classes": [(["food", "money"], "food,money")],
    "catch_all": [("food", "food")],
    "priors": [("uniform", "uniform"), ("smoothed", "smoothed"), ({"food": 0.5}, "food=0.5")],
    "threshold": [({"money": 0.3}, "money=0.3")],
}


@dataclass(frozen=True, eq=False)
class SettingValue:
    setting: str
    python_value: object
    cli_values: tuple[str, ...]

    @property
    def flag(self):
        return "--" + self.setting.replace("_", "-")

    @property
    def arguments(self):
        return [part for word in self.cli_values for part in (self.flag, word)] or [self.flag]


class SettingPair(tuple):
    def __str__(self):
        return "+".join("=".join([value.setting, *value.cli_values[:1]]) for value in self)

    @property
    def settings(self):
        return {value.setting: value.python_value for value in self}

    @property
    def arguments(self):
        return [argument for value in self for argument in value.arguments]

    @property
    def is_valid(self):
        try:
            Settings.from_dict(self.settings)
        except InputError:
            return False
        return True


VALUES = [
    SettingValue(name, value, tuple(cli_values))
    for name, samples in SAMPLES.items()
    for value, *cli_values in samples
]
PAIRS = [SettingPair(values) for values in combinations(VALUES, 2) if values[0].setting != values[1].setting]
VALID_PAIRS = [pair for pair in PAIRS if pair.is_valid]
INVALID_PAIRS = [pair for pair in PAIRS if not pair.is_valid]


def parametrize_pairs(pairs):
    return pytest.mark.parametrize("pair", pairs, ids=lambda pair: str(pair).replace(str(EMBEDDINGS), "tiny"))


def parametrize_covering_pairs(seed):
    """Parametrize a test with a small set of pairs that covers every value, by greedy set cover."""
    if os.environ.get("NBTUI_ALL_PAIRS"):
        return parametrize_pairs(VALID_PAIRS)
    shuffled_pairs = random.Random(seed).sample(VALID_PAIRS, len(VALID_PAIRS))
    uncovered_values = set(VALUES)
    selected_pairs = []
    while uncovered_values:
        best_pair = max(shuffled_pairs, key=lambda pair: len(uncovered_values.intersection(pair)))
        assert uncovered_values.intersection(best_pair), f"no valid pair contains {uncovered_values}"
        uncovered_values.difference_update(best_pair)
        selected_pairs.append(best_pair)
    return parametrize_pairs(selected_pairs)


def generate_rows(seed, sizes):
    """Return (text, label) pairs. The classes overlap, so every model makes errors and can be calibrated."""
    rng = random.Random(seed)
    rows = []
    topic_words = [word for words in TOPICS.values() for word in words]
    for label in (label for label, size in sizes.items() for _ in range(size)):
        words = (
            rng.choices(TOPICS[label], k=2) + rng.choices(topic_words, k=2) + rng.choices(COMMON_WORDS, k=3)
        )
        words.append(f"w{rng.randrange(90)}")
        rows.append((" ".join(rng.sample(words, len(words))), label))
    return rng.sample(rows, len(rows))


ROWS = generate_rows(1, CLASS_SIZES) + [
    (text, None) for text, _ in generate_rows(2, dict.fromkeys(TOPICS, 8))
]
NEW_ROWS = [
    *generate_rows(3, dict.fromkeys(TOPICS, 3)),
    ("zzzz qqqq", "food"),
    ("the team", "sport"),
    ("not the team , teammates never stew unheard !", "money"),
]
NEW_TEXTS, NEW_LABELS = map(list, zip(*NEW_ROWS, strict=True))


@pytest.fixture(autouse=True)
def input_files(isolated_directories):
    for name, rows in {"corpus.csv": ROWS, "later.csv": NEW_ROWS}.items():
        with Path(name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    Path(VOCABULARY_FILE).write_text(" ".join(VOCABULARY))


def get_json_records(*arguments):
    """Return the JSON lines of a command that must succeed."""
    lines = get_stdout(*arguments, "--json").splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def get_stdout(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0, result.output
    assert not {"nan", "nan%"} & set(result.stdout.lower().split())
    return result.stdout


def get_error_message(*arguments):
    """Return the last line of stderr of a command that must fail, print no result and create no file."""
    initial_paths = set(Path().iterdir())
    result = run_cli(*arguments)
    assert result.exit_code in (1, 2), result.output
    assert result.stdout == ""
    assert set(Path().iterdir()) == initial_paths
    return result.stderr.splitlines()[-1]


def train_with_cli(pair, *extra_arguments):
    return get_json_records("train", "corpus.csv", *pair.arguments, *extra_arguments)


def train_with_api(pair, rows=ROWS):
    return nbtui.train(*zip(*rows, strict=True), **pair.settings)


def predict_new_texts(model):
    return [prediction.to_dict() for prediction in model.classify_all(NEW_TEXTS)]


def classify_stream(*options):
    """Classify `NEW_TEXTS` in two batches. The reader is patched, because stdin is not a pipe here."""
    with patch("nbtui.cli.stream_loop.iter_stdin_batches", return_value=[NEW_TEXTS[:5], NEW_TEXTS[5:]]):
        return get_json_records("classify", *options)


def assert_same_predictions(actual_predictions, expected):
    for prediction, expected_fields in zip(actual_predictions, expected, strict=True):
        for field, value in expected_fields.items():
            is_nested = field == "ruled_out_by"
            assert prediction[field] == (value if is_nested else pytest.approx(value, abs=1e-9)), field


def assert_valid_predictions(predictions):
    for prediction in predictions:
        assert prediction["label"] in (*TOPICS, None)
        assert prediction["probabilities"] or prediction["ruled_out_by"]
        for probabilities in filter(None, (prediction["probabilities"], prediction["calibrated"])):
            assert probabilities.keys() == TOPICS.keys()
            assert min(probabilities.values()) >= 0
            assert sum(probabilities.values()) == pytest.approx(1)


def test_every_setting_has_samples():
    # A multi-label model has other outputs, so tests/multi_label pairs that setting with the others.
    assert SAMPLES.keys() == Settings.get_declarations().keys() - {"multi_label"}


@parametrize_pairs(INVALID_PAIRS)
def test_invalid_pair_error_names_its_setting_and_is_same_in_every_command(pair):
    commands = [["train"], ["train", "--compact"], ["evaluate"], ["tune"], ["audit"]]
    (message,) = {get_error_message(*command, "corpus.csv", *pair.arguments) for command in commands}
    assert any(value.flag in message for value in pair)
    with pytest.raises(InputError, match="|".join(pair.settings)):
        train_with_api(pair)


@parametrize_pairs(VALID_PAIRS)
def test_saved_model_predictions_match_api(pair):
    train_with_cli(pair)
    predictions = classify_stream()
    assert_valid_predictions(predictions)
    assert_same_predictions(predictions, predict_new_texts(train_with_api(pair)))
    assert_same_predictions(get_json_records("classify", NEW_TEXTS[-1]), predictions[-1:])


@parametrize_pairs(VALID_PAIRS)
def test_workbench_predictions_follow_edit_and_undo(pair):
    def create_workbench(rows):
        return Workbench(
            build_validated_documents(*zip(*rows, strict=True)), Settings.from_dict(pair.settings)
        )

    def predict_last_text(workbench):
        if workbench.has_stale_weights:
            workbench.commit_weights(workbench.revision, workbench.create_refit_task()())
        return [workbench.classifier.classify(NEW_TEXTS[-1]).to_dict()]

    workbench = create_workbench(ROWS)
    initial_predictions = predict_last_text(workbench)
    workbench.apply_change(make_add_change(workbench.documents, *NEW_ROWS[-1]))
    assert_same_predictions(
        predict_last_text(workbench), predict_last_text(create_workbench([*ROWS, NEW_ROWS[-1]]))
    )
    workbench.apply_change(workbench.history.peek_change(undoing=True))
    assert_same_predictions(predict_last_text(workbench), initial_predictions)


@parametrize_covering_pairs("agreement")
def test_classify_text_stream_and_table_agree_with_score(pair):
    train_with_cli(pair)
    predictions = classify_stream("--top", "2")
    assert all(len(prediction["top"]) <= 2 for prediction in predictions)
    assert_same_predictions(
        [get_json_records("classify", text, "--top", "2")[0] for text in NEW_TEXTS[-4:]], predictions[-4:]
    )
    assert_same_predictions(get_json_records("classify", "--input", "later.csv", "--top", "2"), predictions)
    labels = [prediction["label"] for prediction in predictions]
    table = csv.DictReader(get_stdout("classify", "--input", "later.csv").splitlines())
    assert [row["predicted"] or None for row in table] == labels
    correct_count = sum(label == true_label for label, true_label in zip(labels, NEW_LABELS, strict=True))
    assert get_json_records("score", "later.csv")[0]["accuracy"] == pytest.approx(correct_count / len(labels))
    assert "Accuracy" in get_stdout("score", "later.csv")


@parametrize_covering_pairs("confidence")
def test_min_confidence_abstains_on_uncertain_predictions(pair):
    train_with_cli(pair)
    if not nbtui.load(nbtui.DEFAULT_MODEL).calibration:
        assert pair.settings.get("alpha") == 0
        assert "α above 0" in get_error_message("classify", "goal", "--min-confidence", "0.7")
        return
    for prediction, unfiltered in zip(
        classify_stream("--min-confidence", "0.7"), classify_stream(), strict=True
    ):
        is_confident = unfiltered["known"] and (unfiltered["confidence"] or 0) >= 0.7
        assert prediction["label"] == (unfiltered["label"] if is_confident else "unsure")


@parametrize_covering_pairs("working")
def test_explain_export_and_words_produce_output(pair):
    train_with_cli(pair)
    for text in (NEW_TEXTS[0], *NEW_TEXTS[-3:]):
        assert_same_predictions(
            get_json_records("classify", text, "--explain"), get_json_records("classify", text)
        )
        assert "sport" in get_stdout("classify", text, "--explain")
    for export_format in ("markdown", "latex", "html"):
        assert "sport" in get_stdout("classify", NEW_TEXTS[-1], "--export", export_format)
    for words in ([], ["goal", "team", "unheard", "zzzz"]):
        assert "goal" in get_stdout("words", *words)
        assert "goal" in str(get_json_records("words", *words))


@parametrize_covering_pairs("compact")
def test_compact_model_gives_same_predictions(pair):
    train_with_cli(pair, "--compact")
    assert_same_predictions(classify_stream(), predict_new_texts(train_with_api(pair)))


@parametrize_covering_pairs("continue")
def test_train_continues_and_merges_saved_models(pair):
    train_with_cli(pair, "-o", "first.NB")
    get_json_records("train", "first.NB", "later.csv")
    continued = nbtui.load(nbtui.DEFAULT_MODEL)
    reference = train_with_api(pair, ROWS + NEW_ROWS)
    assert continued.settings == reference.settings
    assert build_canonical_counts(continued) == build_canonical_counts(reference)
    assert_valid_predictions(classify_stream())
    get_json_records("train", "later.csv", *pair.arguments, "-o", "second.NB")
    merge_arguments = "train", "first.NB", "second.NB", "-o", "sum.NB"
    if reference.classifier.learned_parameters:
        assert "cannot be summed" in get_error_message(*merge_arguments)
        return
    get_json_records(*merge_arguments)
    scores = [{"log_joint": prediction["log_joint"]} for prediction in predict_new_texts(reference)]
    assert_same_predictions(classify_stream(), scores)
    assert_same_predictions(classify_stream("-m", "sum.NB"), scores)


def assert_keeps_settings(pair, settings):
    expected = Settings.from_dict(pair.settings)
    for name in pair.settings:
        assert getattr(settings, name) == getattr(expected, name)


@parametrize_covering_pairs("evaluate")
def test_evaluate_command_matches_api(pair):
    (record,) = get_json_records("evaluate", "corpus.csv", *pair.arguments, "--report", "report.html")
    expected = nbtui.evaluate(*zip(*ROWS, strict=True), **pair.settings).to_dict()
    assert {name: record[name] for name in expected} == json.loads(json.dumps(expected))
    assert "sport" in Path("report.html").read_text(encoding="utf-8")


@parametrize_covering_pairs("tune")
def test_tune_keeps_fixed_settings_and_saves_selected_model(pair):
    (record,) = get_json_records("tune", "corpus.csv", *pair.arguments)
    assert record["held_out"]["documents"] > 0
    assert_keeps_settings(pair, nbtui.load(nbtui.DEFAULT_MODEL).settings)
    selected_model = nbtui.train(*zip(*ROWS, strict=True), **record["settings"])
    assert_same_predictions(classify_stream(), predict_new_texts(selected_model))


@parametrize_covering_pairs("precision")
def test_tune_for_precision_saves_reported_threshold(pair):
    arguments = "tune", "corpus.csv", *pair.arguments, "--precision", "sport=0.7"
    (record,) = get_json_records(*arguments)
    settings = nbtui.load(nbtui.DEFAULT_MODEL).settings
    assert dict(settings.threshold).get("sport") == record["precision"]["threshold"]
    other_thresholds = tuple(entry for entry in settings.threshold if entry[0] != "sport")
    assert_keeps_settings(pair, replace(settings, threshold=other_thresholds))
    assert_valid_predictions(classify_stream())


@parametrize_covering_pairs("audit")
def test_audit_lists_labeled_documents(pair):
    suspects = get_json_records("audit", "corpus.csv", *pair.arguments, "--top", "3")
    assert len(suspects) == 3
    assert all((suspect["text"], suspect["label"]) in ROWS for suspect in suspects)
