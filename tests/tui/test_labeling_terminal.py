"""The labelling workflow, from no labels to predictions, on a real pseudo-terminal."""

import csv
import os
import re
import signal
from pathlib import Path

import nbtui
from tests.platforms import needs_pty

pytestmark = needs_pty
if os.name == "posix":
    from tests.terminal import Terminal

KEYWORDS = {
    "billing": "refund invoice payment charged",
    "delivery": "parcel package courier order",
    "account": "password login email account",
    "bug": "app error crashes screen",
}
TERMINAL_SIZE = (80, 24)


def parse_label_count(screen):
    return sum(map(int, re.findall(r"│[▏ ] \d (?:billing|delivery|account|bug) +(\d+) ", screen)))


def parse_selected_suggestion(screen):
    match = re.search(r"▌ (\S+) +(billing|delivery|account|bug) ", screen)
    return match and match.groups()


def parse_current_text(screen, texts):
    match = re.search(r"━ Document (\d+) ━", screen)
    return match and texts[int(match[1]) - 1]


def accept_and_reject_suggestions(terminal):
    suggestions = []
    for key in "yn":
        terminal.wait_until_idle()
        terminal.wait_until(
            lambda screen: "4 bug" in screen and parse_selected_suggestion(screen) not in (None, *suggestions)
        )
        suggestions.append(parse_selected_suggestion(terminal.text))
        terminal.press_keys(key)
    return suggestions


def label_documents_and_undo_last(terminal, texts, reference_model):
    labels_by_text = {}
    for count in range(1, 37):
        terminal.wait_until(lambda screen: parse_current_text(screen, texts) not in (None, *labels_by_text))
        text = parse_current_text(terminal.text, texts)
        labels_by_text[text] = reference_model.classify(text).label
        terminal.press_keys(str(list(KEYWORDS).index(labels_by_text[text]) + 1))
        terminal.wait_until(lambda screen, count=count: parse_label_count(screen) == count)
    terminal.press_keys("ctrl+z")
    terminal.wait_until(lambda screen: parse_current_text(screen, texts) == text)
    del labels_by_text[text]
    return labels_by_text


def check_predictions(expected_predictions, labels_by_text):
    with Path("texts-labelled.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "text", "label", "label_source"]
    for row, prediction in zip(rows, expected_predictions, strict=True):
        assert row["label"] == labels_by_text.get(row["text"], prediction)
    assert {row["text"] for row in rows if row["label_source"] == "user"} == labels_by_text.keys()
    assert Path("texts-labelled.csv").stat().st_mode & 0o077 == 0


def write_private_corpus(texts):
    with Path("texts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    Path("texts.csv").chmod(0o600)


def test_labeling_workflow_survives_undo_and_crash():
    texts = list(nbtui.read("example:support").texts)
    write_private_corpus(texts)
    reference_model = nbtui.train(
        texts, [None] * len(texts), keywords={label: words.split() for label, words in KEYWORDS.items()}
    )

    with Terminal("texts.csv", size=TERMINAL_SIZE) as terminal:
        terminal.wait_for_text("Topics", "password", "refund", "parcel")
        for label, words in KEYWORDS.items():
            terminal.press_keys("a", label, "tab", words, "enter")
        terminal.press_keys("tab")
        suggestions = accept_and_reject_suggestions(terminal)
        terminal.press_keys("tab")
        labels_by_text = label_documents_and_undo_last(terminal, texts, reference_model)
        terminal.wait_for_text("95% interval", "More labels")
        terminal.process.send_signal(signal.SIGKILL)

    with Terminal("texts.csv", size=TERMINAL_SIZE) as terminal:
        terminal.wait_for_text("unsaved changes")
        terminal.press_keys("r")
        terminal.wait_until(lambda screen: parse_label_count(screen) == len(labels_by_text))
        terminal.press_keys("ctrl+s", "enter", "E", "tab", "enter")
        terminal.wait_for_text("Wrote 240 documents")
        terminal.press_keys("ctrl+q")
        assert terminal.wait_for_exit() == 0

    model = nbtui.load(next(Path().glob("*.NB")))
    (accepted_word, label), (rejected_word, _) = suggestions
    assert accepted_word in dict(model.settings.keywords)[label]
    assert model.settings.ignore == (rejected_word,)
    check_predictions(model.predict(texts), labels_by_text)
