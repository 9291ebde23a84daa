"""--embeddings and --classes in the commands."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from nbtui.core.errors import InputError
from nbtui.text.embedding_model import load_embedding_model
from tests.embedding_models import TOPIC_WORDS, generate_topic_texts, write_embedding_model
from tests.support import run_cli

TEXTS, LABELS = generate_topic_texts(20)
OPTIONS = ("--embeddings", "vectors", "--classes", "sport,food,money")


def write_rows(name, header, rows):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def read_rows(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def get_stdout(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def get_record(*arguments):
    return json.loads(get_stdout(*arguments, "--json"))


@pytest.fixture(autouse=True)
def input_files(isolated_directories):
    write_embedding_model(Path("vectors"))
    write_rows("pile.csv", ["id", "text"], enumerate(TEXTS))
    write_rows("labeled.csv", ["text", "label"], zip(TEXTS, LABELS, strict=True))


def test_one_command_explains_every_row_of_an_unlabeled_file():
    for _ in range(2):  # The second run replaces the output of the first.
        get_stdout("classify", "--input", "pile.csv", *OPTIONS, "--explain", "-o", "out.csv")
    rows = read_rows("out.csv")
    assert [row["predicted"] for row in rows] == LABELS
    assert all(row["explanation"].split()[0] in TOPIC_WORDS[row["predicted"]] for row in rows)
    assert not list(Path().glob("*.NB"))


def test_one_text_is_classified_from_class_names():
    assert get_record("classify", "the dessert", *OPTIONS)["label"] == "food"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("goal", "--classes", "a,b"), "need --embeddings"),
        (("goal", *OPTIONS, "-m", "model.NB"), "--model"),
        (("--input", "-", *OPTIONS), "cannot be a pipe"),
        (("goal", "--embeddings", "vectors"), "--classes"),
        (("goal", "--embeddings", "englsh", "--classes", "a,b"), "english, multilingual"),
    ],
)
def test_classify_rejects_incomplete_training_options(arguments, message):
    result = run_cli("classify", *arguments)
    assert result.exit_code in (1, 2)
    assert message in result.stderr


def test_explanation_lists_parts_and_nearest_words():
    assert get_record("train", "pile.csv", *OPTIONS)["unlabelled"] == len(TEXTS)
    record = get_record("classify", "goal referee bank", "--explain")
    lines = {line["word"]: line for line in record["working"]}
    assert [part["kind"] for part in lines["goal"]["parts"][:3]] == ["word", "embedding", "subword"]
    assert lines["referee"]["nearest"].keys() <= set(TOPIC_WORDS["sport"])
    assert sum(line["log"]["sport"] for line in lines.values()) == pytest.approx(record["log_joint"]["sport"])
    assert record["flip"]["label"] == "money"
    output = get_stdout("classify", "goal referee bank", "--explain")
    assert f"referee  {next(iter(lines['referee']['nearest']))} 0." in output
    assert "referee (embedding)" in get_stdout("classify", "goal referee bank", "--export", "markdown")


def test_words_shows_embeddings_and_top_words_without_labels():
    get_stdout("train", "pile.csv", *OPTIONS)
    record = get_record("words", "referee")
    assert max(record["embedding"], key=record["embedding"].get) == "sport"
    assert "Nearest training words" in get_stdout("words", "referee")
    records = list(map(json.loads, get_stdout("words", "--top", "2", "--json").splitlines()))
    assert len(records) == 6
    assert all(record["word"] in TOPIC_WORDS[record["top_of"]] for record in records)


@pytest.mark.parametrize("first_source", ["pile.csv", "labeled.csv"])
def test_model_continues_with_labels_of_one_class(first_source):
    get_stdout("train", first_source, *OPTIONS, "-o", "model.NB")
    write_rows("more.csv", ["text", "label"], [("zebra", "sport"), ("zebra okapi", "sport")])
    get_stdout("train", "model.NB", "more.csv", "-o", "model.NB")
    labels = [
        get_record("classify", text, "-m", "model.NB")["label"] for text in ("zebra", "dessert", "invoice")
    ]
    assert labels == ["sport", "food", "money"]


def test_class_with_a_meaningless_name_gets_a_warning():
    result = run_cli("train", "pile.csv", "--embeddings", "vectors", "--classes", "sport,food,3")
    assert "nothing to learn the class '3' from" in result.stderr


def test_default_training_imports_no_network_client():
    script = (
        "import sys, nbtui; nbtui.train(['a b', 'c d'], [0, 1], variant='fitted').classify('a');"
        "print(sorted({'huggingface_hub', 'tokenizers', 'safetensors'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").strip() == "[]"


def test_english_model_classifies_news_from_class_names():
    try:
        load_embedding_model("english")
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    headlines = {
        "The striker scored twice in the cup final": "sport",
        "The tennis champion lost in the first round": "sport",
        "Shares fell after the company cut its profit forecast": "business",
        "The retailer reported higher sales and profits": "business",
        "Astronomers found water on a distant planet": "science",
        "Physicists measured the mass of the neutrino": "science",
    }
    write_rows("news.csv", ["text"], ([text] for text in headlines))
    get_stdout(
        "train", "news.csv", "--embeddings", "english", "--classes", "sport,business,science", "-o", "news.NB"
    )
    get_stdout("classify", "-m", "news.NB", "--input", "news.csv", "-o", "out.csv")
    assert {row["text"]: row["predicted"] for row in read_rows("out.csv")} == headlines
    assert 'model = "minishlab/potion-base-8M"' in Path("news.NB").read_text(encoding="utf-8")

    write_rows(
        "german.csv",
        ["text"],
        [[f"Der Stürmer erzielte im Endspiel {goals} Tore gegen den Meister"] for goals in range(5)],
    )
    result = run_cli("train", "german.csv", "--embeddings", "english", "--classes", "Sport,Wirtschaft")
    assert "--embeddings multilingual" in result.stderr
