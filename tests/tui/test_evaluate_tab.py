"""The Evaluate tab: its figures against the commands', its selections, and its layouts."""

import random
import re
import threading
from collections import Counter
from pathlib import Path
from statistics import fmean

import polars as pl
import pytest

import nbtui
from nbtui.evaluation.thresholds import find_threshold_for_precision
from nbtui.tui.runtime.jobs import BackgroundJob
from nbtui.tui.tabs.evaluate.tab import EvaluateTab
from tests.support import run_cli_json
from tests.tui.driver import run_app
from tests.workbench.support import run_full_validation

NOISY_CLASS = 'topic "7" [b]'
CONFUSED_CLASS = "topic 21"


def write_topic_corpus(class_count=30, noisy_count=6):
    """Write a corpus with disjoint class vocabularies, but for `noisy_count` documents of `NOISY_CLASS`."""
    rng = random.Random(0)
    rows = []
    for class_index in range(class_count):
        label = NOISY_CLASS if class_index == 7 else f"topic {class_index}"
        for topic in [class_index] * 20 + [21] * noisy_count * (class_index == 7):
            words = [f"w{topic}x{word}" for word in rng.sample(range(14), 5)]
            rows.append((f"{' '.join(words)} n{len(rows)}", label))
    pl.DataFrame(rows, ["text", "label"], orient="row").write_csv("topics.csv")
    return Path("topics.csv")


def write_ticket_corpus():
    """Write three classes whose vocabularies overlap."""
    rng = random.Random(0)
    lines = ["text,label"]
    for label, first_word_index, document_count in (("bill", 0, 120), ("bug", 12, 80), ("spam", 24, 40)):
        for _ in range(document_count):
            lines.append(" ".join(f"w{first_word_index + rng.randrange(50)}" for _ in range(6)) + f",{label}")
    Path("tickets.csv").write_text("\n".join(lines))
    return Path("tickets.csv")


def get_tab(driver):
    return driver.app.screen_stack[1].query_one(EvaluateTab)


def get_listed_classes(driver):
    state = get_tab(driver).state
    return [state.classes[index] for index in state.class_order]


def get_labels(driver):
    documents = driver.workbench.documents
    return [documents.classes[code] for code in documents.labels]


def compute_validation_accuracy(record):
    """Return the accuracy over the 320 training and 40 dev documents of example:sentiment."""
    return (320 * fmean(record["cv"]["train"]) + 40 * record["learning_curve"][-1]["dev_accuracy"]) / 360


async def test_test_set_is_in_no_panel_until_revealed():
    async with run_app("example:sentiment") as driver:
        await driver.press_keys("ctrl+r")
        state = get_tab(driver).state
        split = state.split.report.split
        assert set(state.predictions.metrics.document_indices) == {*split.train_indices, *split.dev_indices}
        assert len(state.curve.curve.probabilities) == state.class_table.document_counts.sum() == 360
        assert state.predictions.metrics.accuracy == state.split.report.validation_metrics.accuracy
        await driver.press_keys("enter")
        assert set(state.predictions.metrics.document_indices) == set(split.test_indices)


async def test_dashboard_shows_course_experiment_as_evaluate_command_does():
    (expected,) = run_cli_json("evaluate", "example:sentiment", "--alpha", 50)
    async with run_app("example:sentiment", alpha=50) as driver:
        await driver.press_keys("ctrl+r")
        text = driver.normalized_text
        assert f"Accuracy {compute_validation_accuracy(expected):.1%}" in text
        assert "320/40/40" in text
        for number, accuracies in enumerate(zip(*map(expected["cv"].get, ("train", "dev")), strict=True), 1):
            assert "{} {:.1%} {:.1%}".format(number, *accuracies) in text
        assert re.search(r" α .* 1 .* 100 ", text)
        for word in [word for words in expected["top_words"].values() for word in words]:
            assert re.search(rf"{word} [━╸·]+ \d\.\d\d", text)
        assert "Test accuracy" not in text

        await driver.press_keys("enter")
        assert f"Test accuracy {expected['test']['accuracy']:.1%}" in driver.text
        matrix = get_tab(driver).state.predictions.metrics.confusion_matrix
        assert matrix.tolist() == expected["test"]["confusion"]
        assert not driver.workbench.revision

        await driver.press_keys("y")
        assert driver.workbench.settings.alpha == expected["test"]["alpha"] != 50
        assert "Test accuracy" not in driver.text
        (reseeded,) = run_cli_json(
            "evaluate", "example:sentiment", "--seed", 7, "--alpha", expected["test"]["alpha"]
        )
        await driver.press_keys("p", "7", "enter")
        assert f"Accuracy {compute_validation_accuracy(reseeded):.1%}" in driver.text
        await driver.run_palette_command("errors on the dev set")
        assert f"Dev accuracy {max(point['dev_accuracy'] for point in reseeded['alphas']):.1%}" in driver.text


async def test_report_export_includes_hidden_test_set():
    async with run_app("example:sentiment") as driver:
        await driver.press_keys("ctrl+r")
        await driver.run_palette_command("full report")
        assert "Validation accuracy" in driver.text
        await driver.press_keys("G")
        assert "Confidence on the dev set" in driver.text
        (source,) = get_tab(driver).get_export_sources()
        await source.write(Path("report.html"))
    assert "Test set at" in Path("report.html").read_text(encoding="utf-8")


async def test_small_corpus_gets_leave_one_out_that_follows_alpha():
    async with run_app(size=(80, 24)) as driver:
        await driver.press_keys("ctrl+r")
        for expected in ("Accuracy 100.0%", "● cross-validation", "too small", "Accuracy by α"):
            assert expected in driver.text
        assert "fun, couple, love, love comedy comedy 56%" in driver.normalized_text
        accuracy_by_alpha = get_tab(driver).state.accuracy_by_alpha
        await driver.press_keys("+", "+", "+")
        assert driver.workbench.validation.accuracy == accuracy_by_alpha[10] == 0.6
        assert "Accuracy 60.0%" in driver.text
        await driver.press_keys("y")
        assert driver.workbench.settings.alpha == 1


async def test_evaluation_can_be_canceled_and_continues_behind_other_tabs(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(BackgroundJob, "record_progress", lambda *_: release.wait(60))
    async with run_app("example:sentiment") as driver:
        driver.send_keys("ctrl+r", "escape")
        await driver.app.input_queue.wait_until_idle()
        tab = get_tab(driver)
        assert (tab.job.is_running, tab.state.evaluation) == (False, None)
        driver.send_keys("R", "f2")
        await driver.app.input_queue.wait_until_idle()
        assert tab.job.is_running
        release.set()
        await driver.wait_until_idle()
        evaluation = tab.state.evaluation
        await driver.press_keys("ctrl+r")
        assert tab.state.evaluation is evaluation
        assert f"Accuracy {evaluation.report.validation_metrics.accuracy:.1%}" in driver.text


@pytest.mark.parametrize("corpus", ["generated", "banking77"])
async def test_top_confusion_leads_to_its_documents_and_back(corpus, request):
    is_public = corpus == "banking77"
    source = (
        request.getfixturevalue("data_dir") / "banking77" / "train.csv" if is_public else write_topic_corpus()
    )
    async with run_app(source) as driver:
        suggest_label = driver.workbench.get_suggested_label
        pairs = [(label, suggest_label(index)) for index, label in enumerate(get_labels(driver))]
        ((top_pair, count),) = Counter(pair for pair in pairs if pair[0] != pair[1]).most_common(1)
        await driver.press_keys("ctrl+r", "f", "m")
        assert "{} → {}".format(*top_pair) in driver.text
        assert f"predicted · {count} of " in driver.text
        await driver.press_keys("enter", "enter")
        assert driver.visible_document_indices == [
            index for index, pair in enumerate(pairs) if pair == top_pair
        ]
        await driver.press_keys("escape")
        assert "Most frequent errors" in driver.text


async def test_class_table_lists_worst_first_with_errors_and_sorts():
    async with run_app(write_topic_corpus(), (80, 24)) as driver:
        await driver.press_keys("ctrl+r", "f")
        await driver.run_palette_command("list the classes")
        assert get_listed_classes(driver)[:2] == [NOISY_CLASS, CONFUSED_CLASS]
        assert f"{NOISY_CLASS} 26 100.0% 76.9% 87.0% 6 {CONFUSED_CLASS}" in driver.normalized_text
        assert f"Errors of {NOISY_CLASS}" in driver.text
        assert "6 false negatives · 0 false positives" in driver.text
        await driver.press_keys("down")
        assert "0 false negatives · 6 false positives" in driver.text
        await driver.press_keys("right", "right", "s")
        assert get_listed_classes(driver)[0] == CONFUSED_CLASS
        await driver.press_keys("down")
        await driver.run_palette_command("every document of the class")
        selected_label = get_tab(driver).state.selected_label
        assert {get_labels(driver)[index] for index in driver.visible_document_indices} == {selected_label}


async def test_class_table_follows_merge_and_undo():
    async with run_app(write_topic_corpus()) as driver:
        await driver.press_keys("ctrl+r", "f")
        await driver.press_keys("tab", "r", *CONFUSED_CLASS, "enter", "m")
        assert NOISY_CLASS not in get_listed_classes(driver)
        assert "Accuracy 100.0%" in driver.text
        await driver.press_keys("ctrl+z")
        assert get_listed_classes(driver)[0] == NOISY_CLASS


@pytest.mark.parametrize("size", [(80, 24), (120, 35), (200, 50)])
async def test_panels_tile_every_page_and_tab_reaches_each(size):
    async with run_app(write_topic_corpus(77), size) as driver:
        await driver.press_keys("ctrl+r")
        tab = get_tab(driver)
        visited_pages = set()
        for _ in range(12):
            visible_widgets = [widget for widget in tab.children if widget.display]
            assert sum(widget.region.area for widget in visible_widgets) == tab.region.area
            assert driver.app.focused in visible_widgets
            visited_pages.add(tab.page_title)
            await driver.press_keys("tab")
        assert visited_pages == set(tab.pages)


async def test_mouse_selects_source_class_cell_outcome_and_test_set():
    async with run_app(write_ticket_corpus(), (200, 50)) as driver:
        await driver.press_keys("ctrl+r")
        state = get_tab(driver).state
        await driver.click_text("enter reveals")
        assert "Test accuracy" in driver.text
        await driver.click_text("cross-validation")
        assert f"Accuracy {driver.workbench.validation.accuracy:.1%}" in driver.text
        await driver.click_text("spam  ", driver.find_text("precision")[1] + 3)
        assert "Errors of spam" in driver.text
        x, y = driver.find_text("true ↓")
        await driver.pilot.click(offset=(x + driver.text.split("\n")[y][x:].index("bug"), y + 1))
        await driver.wait_until_idle()
        assert "bill → bug" in driver.text
        assert f"{state.predictions.metrics.confusion_matrix[0, 1]} of 120" in driver.text
        await driver.click_text("true positives")
        assert "True positives of bill at 0.5" in driver.text
        x, y = driver.find_text(
            " recall ", driver.find_text("0%   ", driver.find_text("◆ selected")[1] - 1)[1]
        )
        await driver.pilot.click(offset=(x + 4, y - 3))
        await driver.wait_until_idle()
        assert state.curve.curve.compute_operating_point(state.threshold).recall == pytest.approx(
            0.5, abs=0.05
        )
        await driver.click_text("Words")
        assert "Confusion matrix" not in driver.text


@pytest.mark.parametrize("variant", ["multinomial", "fitted"])
async def test_threshold_from_curve_yields_its_displayed_predictions(variant):
    async with run_app(write_ticket_corpus(), (80, 24), variant=variant) as driver:
        workbench = driver.workbench
        calibration = workbench.classifier.calibration
        learned_parameters = workbench._learned_parameters
        await driver.press_keys("ctrl+r", "f")
        await driver.run_palette_command("list the classes")
        await driver.press_keys("G")
        await driver.run_palette_command("choose a threshold")
        await driver.press_keys("shift+left", "shift+left", "left")
        point = get_tab(driver).state.curve.curve.compute_operating_point(0.29)
        assert f"false positives {point.false_alarms} " in driver.normalized_text
        await driver.press_keys("y")
        assert workbench.settings.threshold == (("spam", 0.29),)
        assert calibration
        assert workbench.classifier.calibration == calibration
        assert workbench._learned_parameters is learned_parameters
        suggested_codes = workbench.validation.suggested_codes
        assert (suggested_codes == 2).sum() == point.caught + point.false_alarms
        expected_codes = run_full_validation(workbench.classifier, workbench.dataset, 0).suggested_codes
        assert (suggested_codes == expected_codes).all()
        await driver.press_keys("enter", "enter")
        assert len(driver.visible_document_indices) == point.false_alarms
        await driver.press_keys("escape")
        await driver.press_keys("escape", "d")
        assert workbench.settings.threshold == ()
        await driver.press_keys("ctrl+z")
        assert "threshold 0.29 0.29" in driver.normalized_text


async def test_target_precision_moves_threshold_or_reports_unattainable_target():
    async with run_app(write_ticket_corpus(), (80, 24)) as driver:
        await driver.run_palette_command("choose a threshold")
        curve = get_tab(driver).state.curve.curve
        for typed_text, precision in (("80%", 0.8), ("0.7", 0.7), ("75", 0.75)):
            await driver.press_keys("p", *typed_text, "enter")
            assert f"threshold {find_threshold_for_precision(curve, precision):g} " in driver.normalized_text
        await driver.press_keys("p", *"99.9", "enter")
        assert "highest attainable target" in driver.text
        await driver.press_keys(*"nan", "enter")
        assert "above 0 and below 100%" in driver.text
        await driver.press_keys("escape", "y")
        assert driver.workbench.settings.threshold == (("bill", find_threshold_for_precision(curve, 0.75)),)


async def test_another_file_is_scored_on_same_dashboard():
    Path("march.csv").write_text(
        "text,label\nw0 w1 w2,bill\nw70 w71 w72,bill\nw69 w70 w73,spam\nw1 zzz,[/b]\n"
    )
    Path("april.txt").write_text("w0 w1 unheard\nw3 w4 w5\n")
    async with run_app(write_ticket_corpus()) as driver:
        await driver.press_keys("ctrl+r", "i", *"march.csv", "enter")
        assert "Accuracy 50.0%" in driver.text
        assert "zzz" in driver.text
        assert "w70 w71 w72 FN spam" in driver.normalized_text
        await driver.press_keys("tab", "enter", "w")
        assert not get_tab(driver).is_active
        assert "w70" in driver.text
        await driver.press_keys("escape")
        assert "w70 w71 w72 FN spam" in driver.normalized_text
        await driver.press_keys("i", *"april.txt", "enter")
        assert "only drift is shown" in driver.text
        assert "unheard (1)" in driver.text


async def test_model_without_corpus_shows_classes_and_scores_a_file():
    nbtui.train(["fine day", "fine film", "dull"], ["good", "good", "bad"]).save("standalone.NB")
    Path("new.csv").write_text("text,label\na fine one,good\ndull and dull,bad\n")
    async with run_app("standalone.NB") as driver:
        await driver.press_keys("ctrl+r")
        await driver.press_keys("right", "s")
        assert re.search(r"good 2 fine, day, film.*\n.*bad 1 dull", driver.normalized_text)
        assert "%" not in driver.text
        for key in ("enter", "m", "r", "y", "p"):
            await driver.press_keys(key)
            assert "without its corpus" in driver.notification_text
        await driver.press_keys("i", *"new.csv", "enter")
        assert "Accuracy 100.0%" in driver.text


async def test_empty_corpus_says_what_to_do():
    async with run_app() as driver:
        await driver.press_keys("ctrl+n", "ctrl+r")
        assert "There are no classes yet" in driver.text
        await driver.press_keys("tab", "enter", "z", "m", "y", "f", "escape")
        assert "There are no classes yet" in driver.text
