"""Textbook exercises: pasted text, count tables, smoothing conventions and exported solutions."""

from pathlib import Path

import pytest

from nbtui.corpus.sources.resolver import get_example_descriptions
from nbtui.model.nbfile.reader import load_classifier
from nbtui.tui.main_screen import MainScreen
from nbtui.tui.tabs.explore.live_input import LiveInput
from tests.assignments import ASSIGNMENT, DOCUMENTS, LONG_REVIEWS, TEST_DOCUMENT
from tests.platforms import format_dropped_path
from tests.tui.driver import run_app

REVIEWS_TSV = (
    "doc\twords\tclass\n1\tfun couple love love\tcomedy\n2\tfast furious shoot\taction\n"
    "3\tcouple fly fast fun fun\tcomedy\n4\tfurious shoot shoot fun\taction\n"
    "5\tfly fast shoot love\taction\n6\tfast couple shoot fly\t?\n"
)
COUNTS_CSV = "word,normal,spam\ndear,8,2\nfriend,5,1\nlunch,3,0\nmoney,1,4\n"
LIKELIHOODS_CSV = "word,pos,neg\nalways,0.07,0.06\nlike,0.29,0.06\nforeign,0.04,0.15\n"
NINE_WORDS = ["fun", "couple", "love", "fast", "furious", "shoot", "fly", "zebra", "yak"]
SMALL_TERMINAL_SIZE = (80, 24)


async def focus_settings_field(driver, name):
    await driver.press_keys("ctrl+t")
    driver.app.screen.set_focus(driver.app.screen._controls[name])


async def test_classifier_pane_shows_test_row_of_opened_file():
    Path("set.tsv").write_text(REVIEWS_TSV)
    async with run_app("set.tsv") as driver:
        assert "70.07%" in driver.normalized_text


async def test_paste_preview_adds_documents_and_can_be_undone():
    async with run_app(size=SMALL_TERMINAL_SIZE) as driver:
        await driver.press_keys("ctrl+n")
        await driver.paste_text(REVIEWS_TSV.replace("\n", "\r"))
        assert "6 documents" in driver.normalized_text
        assert "action furious shoot shoot fun" in driver.normalized_text
        assert not len(driver.workbench.documents)
        await driver.press_keys("a")
        assert "70.07%" in driver.normalized_text
        await driver.press_keys("ctrl+z")
        assert driver.workbench.classifier.statistics.document_count == 0


async def test_paste_as_new_corpus_keeps_open_file_and_is_undone_in_one_step():
    original_csv = "text,label\ngood day,a\nbad day,b\nfine day,a\n"
    Path("original.csv").write_text(original_csv)
    async with run_app("original.csv") as driver:
        await driver.press_keys("@CorpusPane")
        await driver.paste_text(REVIEWS_TSV)
        await driver.press_keys("n")
        assert "70.07%" in driver.normalized_text
        await driver.press_keys("ctrl+s")
        assert Path("original.csv").read_text() == original_csv
        await driver.press_keys("ctrl+z")
        assert driver.workbench.classes == ["a", "b"]
        await driver.press_keys("@CorpusPane", "d")
        assert driver.workbench.classifier.statistics.document_count == 2


async def test_count_table_opens_as_model():
    Path("counts.csv").write_text(COUNTS_CSV)
    async with run_app("counts.csv", alpha=0, priors="normal=8/12,spam=4/12") as driver:
        await driver.press_keys(*"dear friend")
        for expected in ("given counts", "dear 8 2 10", "8/17", "0.09227"):
            assert expected in driver.normalized_text
        await driver.press_keys("@CountsPane", "m")
        assert "no documents" in driver.notification_text
        await driver.press_keys("v", "v", "v", "ctrl+s")
        assert load_classifier(Path("movie-review.NB")).statistics.is_from_table
    assert Path("counts.csv").read_text() == COUNTS_CSV


async def test_pasted_likelihood_table_is_used_unmodified():
    async with run_app() as driver:
        await driver.press_keys("@CorpusPane")
        await driver.paste_text(LIKELIHOODS_CSV)
        assert "add to this corpus" not in driver.normalized_text
        await driver.press_keys("n", *"like")
        for expected in ("like 0.06 0.29", "no counts", "82.86%"):
            assert expected in driver.normalized_text
        assert "α" not in driver.normalized_text
        await driver.press_keys("@LikelihoodPane", "s", "m", "m", "+")
        assert "-1.238" in driver.normalized_text
        assert "used as given" in driver.notification_text
        await driver.press_keys("escape", "enter", "m", "E", "enter", "escape")
        assert "0.29" in Path("solution.md").read_text(encoding="utf-8")
        await driver.press_keys("ctrl+z")
        assert "70.07%" in driver.normalized_text


async def test_open_dialog_lists_bundled_corpora():
    for index in range(20):
        Path(f"{index}.csv").touch()
    async with run_app(size=SMALL_TERMINAL_SIZE) as driver:
        await driver.press_keys("ctrl+o")
        assert "example:" in driver.normalized_text
        await driver.press_keys(*"example:")
        for name, description in get_example_descriptions().items():
            assert f"{name} {description[:12]}" in driver.normalized_text


@pytest.mark.parametrize("as_file", [False, True])
async def test_vocabulary_field_accepts_words_or_file(as_file):
    Path("nine words.txt").write_text("\n".join(NINE_WORDS))
    async with run_app() as driver:
        await focus_settings_field(driver, "vocabulary")
        await driver.paste_text(format_dropped_path("nine words.txt") if as_file else "\r".join(NINE_WORDS))
        await driver.press_keys("enter")
        await driver.press_keys("@CountsPane", "G")
        for expected in ("71.10%", "V = 9", "zebra 0 0 0"):
            assert expected in driver.normalized_text
        # New words must not reuse the term ids of the fixed vocabulary.
        await driver.press_keys(
            "@CorpusPane", "a", *"gnu yak", "enter", *"action", "enter", "@CountsPane", "z"
        )
        assert "yak 1 0 1" in driver.normalized_text
        assert "gnu 1 0 1" in driver.normalized_text


async def test_stop_word_field_rejects_missing_file_and_accepts_pasted_list():
    async with run_app() as driver:
        await focus_settings_field(driver, "ignore")
        await driver.press_keys(*"stop.txt", "enter")
        assert "Cannot read the word list" in driver.normalized_text
        await driver.press_keys("ctrl+u")
        await driver.paste_text("fun\rlove\r")
        await driver.press_keys("enter")
        assert driver.workbench.settings.ignore == ("fun", "love")


async def test_vocabulary_field_shows_placeholder_for_large_list():
    async with run_app(size=SMALL_TERMINAL_SIZE) as driver:
        await focus_settings_field(driver, "vocabulary")
        await driver.paste_text("\n".join(f"w{index}" for index in range(89_000)))
        for expected in ("‹89,000 words›", "Stop words", "apply"):
            assert expected in driver.normalized_text
        await driver.press_keys("enter")
        await focus_settings_field(driver, "vocabulary")
        await driver.press_keys("end", "backspace", "enter")
        assert "Keep it whole" in driver.normalized_text
        await driver.press_keys(*"›, fun", "enter")
        assert driver.workbench.classifier.statistics.vocabulary_size == 89_001


async def test_unknown_word_setting_adds_vocabulary_entry():
    async with run_app() as driver:
        await focus_settings_field(driver, "unknown_word")
        await driver.press_keys("right", "enter", *" zebra")
        for expected in ("68.26%", "V = 8", "<unk> 0 0 0", "1/19"):
            assert expected in driver.normalized_text


async def test_full_explanation_cycles_log_base_exports_html_and_checks_answers():
    async with run_app(size=SMALL_TERMINAL_SIZE) as driver:
        await driver.press_keys("enter", "m", "m")
        assert "-12.510" in driver.normalized_text
        await driver.press_keys("E", "ctrl+u", *"solution.html", "enter")
        html = Path("solution.html").read_text(encoding="utf-8")
        assert "12.510" in html
        assert "furious, shoot, shoot, fun" in html
        await driver.press_keys("m")
        assert "-3.766" in driver.normalized_text
        await driver.press_keys("m", "h", *"70.07%", "enter")
        assert "Right" in driver.normalized_text
        await driver.press_keys(*"67.54%", "enter")
        assert "smoothed priors" in driver.normalized_text
        await driver.press_keys(*"many", "enter")
        assert "is not a number" in driver.normalized_text


EXERCISE_PAGE = (
    "ChoiceDialog 4. A grocer kept these notes.\r1 ripe plum sweet\r2 ripe fig sweet\r3 ripe mango sweet\r"
    "4 lime lemon sour\r5 ripe lemon ?\r"
)


async def test_paste_preview_opens_from_classifier_pane():
    async with run_app(size=SMALL_TERMINAL_SIZE) as driver:
        await driver.paste_text(EXERCISE_PAGE)
        for expected in ("last word", "Left out 1 line", "sour lime lemon", "next format", "one text"):
            assert expected in driver.normalized_text
        await driver.press_keys("n")
        assert driver.workbench.classes == ["sour", "sweet"]
        assert driver.app.screen.query_one(LiveInput).value == "ripe lemon"


async def test_paste_preview_cycles_parse_candidates():
    async with run_app() as driver:
        await driver.press_keys("ctrl+n")
        await driver.paste_text(EXERCISE_PAGE)
        await driver.press_keys("r")
        assert "Format 2 of 3: 5 documents. The class is the first word" in driver.normalized_text
        await driver.press_keys("a")
        assert sorted(driver.workbench.classes) == ["lime", "ripe"]


@pytest.mark.parametrize(
    ("pasted_text", "keys"),
    [
        (EXERCISE_PAGE, ["t"]),
        (COUNTS_CSV, ["t"]),
        *((review.replace("\n", "\r"), []) for review in LONG_REVIEWS.values()),
    ],
)
async def test_multiline_paste_can_be_classified_as_one_document(pasted_text, keys):
    async with run_app() as driver:
        await driver.paste_text(pasted_text)
        await driver.press_keys(*keys)
        assert driver.app.screen.query_one(LiveInput).value == pasted_text.replace("\r", "\n")
        assert driver.workbench.classifier.statistics.document_count == 5


PASTE_TARGETS = {
    "classifier": [],
    "corpus pane": ["@CorpusPane"],
    "word table": ["@CountsPane"],
    "search box": ["@CorpusPane", "/"],
    "add-document dialog": ["@CorpusPane", "a"],
    "help above a dialog": ["@CorpusPane", "a", "f1"],
    "settings": ["ctrl+t"],
    "open dialog": ["ctrl+o"],
    "palette": ["ctrl+p"],
    "explanation": ["enter"],
    "dialog above the explanation": ["enter", "h"],
    "evaluation": ["ctrl+r"],
    "label tab": ["ctrl+g"],
}


@pytest.mark.parametrize("target", PASTE_TARGETS)
async def test_paste_preview_opens_from_every_view(target):
    async with run_app("example:kitchen", size=SMALL_TERMINAL_SIZE) as driver:
        await driver.press_keys(*PASTE_TARGETS[target])
        await driver.paste_text(ASSIGNMENT.replace("\n", "\r"))
        assert "5 documents" in driver.normalized_text
        assert f"Test document: {TEST_DOCUMENT}" in driver.normalized_text
        assert all(f"{label} {text}" in driver.normalized_text for text, label in DOCUMENTS)
        await driver.press_keys("enter")
        assert isinstance(driver.app.screen, MainScreen)
        assert driver.workbench.classifier.statistics.document_count == 5
        assert "70.07%" in driver.normalized_text


async def test_paste_preview_adds_assignment_from_evaluate_tab():
    async with run_app() as driver:
        await driver.press_keys("ctrl+n", "ctrl+r")
        await driver.paste_text(ASSIGNMENT.replace("\n", "\r\n"))
        await driver.press_keys("a")
        assert driver.app.screen.query_one(LiveInput).value == TEST_DOCUMENT
        assert "70.07%" in driver.normalized_text


async def test_paste_preview_returns_to_dialog_when_declined():
    async with run_app() as driver:
        await driver.press_keys("@CorpusPane", "a", *"typed ")
        await driver.paste_text(ASSIGNMENT)
        await driver.press_keys("escape")
        assert driver.app.focused.value == "typed "
        await driver.paste_text(ASSIGNMENT)
        await driver.press_keys("t")
        assert driver.app.focused.value == f"typed {ASSIGNMENT}"
        assert driver.workbench.classifier.statistics.document_count == 5


async def test_assignment_file_opens_with_its_test_document():
    Path("assignment.txt").write_text(ASSIGNMENT)
    async with run_app("assignment.txt") as driver:
        assert driver.app.screen.query_one(LiveInput).value == TEST_DOCUMENT
        assert "70.07%" in driver.normalized_text
