"""The Explore tab, mostly on the five-review exercise."""

from pathlib import Path

import pytest

from nbtui.tui.tabs.explore.active_document import ActiveDocument
from tests.embedding_models import TOPIC_WORDS, generate_topic_texts, write_embedding_model
from tests.platforms import IS_WINDOWS
from tests.support import build_canonical_counts
from tests.tui.driver import run_app


async def test_app_starts_on_solved_exercise():
    async with run_app() as driver:
        for expected in (
            "prior 3/5 2/5 +0.41",
            "couple (0+1)/(11+1·7) = 1/18 (2+1)/(9+1·7) = 3/16 -1.22",
            "product 1/5832 = 1.715e-4 3/40960 = 7.324e-5 +0.85",
            "posterior 5120/7307 = 70.07% 2187/7307 = 29.93%",
            "comedy ◂│▸ action",
            "tokens 11 9 20",
            "V = 7",
        ):
            assert expected in driver.normalized_text
        assert "shoot 5/18 .2778 1/16 .0625" in driver.normalized_text
        assert "Flips to comedy (65.50%) without: shoot" in driver.normalized_text


async def test_small_terminal_shows_classifier_and_tabbed_tables():
    async with run_app(size=(80, 24)) as driver:
        for expected in (
            "Prediction: action",
            "70.07%",
            "29.93%",
            "3/5 × 3/18 × 1/18 × 5/18 × 2/18 = 1/5832",
        ):
            assert expected in driver.normalized_text
        await driver.press_keys("tab")
        assert "#1 comedy · held out" in driver.normalized_text
        for expected in ("tokens 11 9 20", "prior 3/5"):
            await driver.press_keys("tab")
            assert expected in driver.normalized_text
            assert "70.07%" in driver.normalized_text


async def test_contribution_bars_follow_every_key():
    def get_bar_lengths(term):
        (line,) = (
            line for line in driver.text.split("\n") if line[2:].startswith(f"{term} ") and "=" in line
        )
        left, right = line[1:-1].split("│")
        return left.count("▇"), right.count("▇")

    async with run_app() as driver:
        await driver.press_keys("ctrl+u", *"shoot")
        left_length, right_length = get_bar_lengths("shoot")
        assert left_length == 0 < right_length
        await driver.press_keys(*" couple fun")
        assert "action ◂│▸ comedy" in driver.text
        assert get_bar_lengths("shoot")[0] > get_bar_lengths("couple")[1] > get_bar_lengths("fun")[1] > 0


async def test_wide_terminal_adds_document_frequencies_and_influential_documents():
    async with run_app(size=(200, 50)) as driver:
        assert "shoot 4 0 4 3/5 0.6000 3/3 1.0000 0/2 0.0000" in driver.normalized_text
        assert "3 86.26% +0.986 comedy couple, fly, fast, fun, fun" in driver.normalized_text


async def test_edit_and_undo_update_every_pane():
    async with run_app() as driver:
        await driver.press_keys("tab", "a", *"bad shoot", "enter", *"drama", "enter", "escape")
        for expected in ("6 drama", "shoot 4 0 1 5", "3/6 .5000", "drama ▇", "movie-review.NB ●"):
            assert expected in driver.normalized_text
        await driver.press_keys("ctrl+z")
        assert "70.07%" in driver.normalized_text
        assert "drama" not in driver.normalized_text
        assert "movie-review.NB ●" not in driver.normalized_text
        await driver.press_keys("ctrl+y", "tab", "G", "e", *" zap", "enter", "enter", "/", *"ZAP", "enter")
        assert "bad shoot zap" in driver.normalized_text
        assert "furious, shoot" not in driver.normalized_text
        await driver.press_keys("d", "escape", "escape")
        assert "70.07%" in driver.normalized_text


async def test_typing_and_pasting_update_prediction():
    async with run_app() as driver:
        await driver.press_keys("ctrl+u", *"love")
        assert "Prediction: comedy" in driver.normalized_text
        await driver.paste_text(" x\rshoot\r\nshoot")
        assert "Prediction: action" in driver.normalized_text
        assert "1 unknown word ignored: x" in driver.normalized_text
        await driver.press_keys("ctrl+l", *"com", "enter")
        assert driver.workbench.documents.texts[5] == "love x\nshoot\nshoot"
        assert build_canonical_counts(driver.workbench.classifier)[0] == {"action": 3, "comedy": 3}


async def test_counts_pane_switches_mode_sorts_filters_and_adds_stop_words():
    async with run_app() as driver:
        await driver.press_keys("tab", "tab", "f", "m")
        assert "word P(word)▾ P(word | action) P(word | comedy)" in driver.normalized_text
        assert "fun 3/5 0.6000 1/3 0.3333 2/2 1.0000" in driver.normalized_text
        await driver.press_keys("right", "s")
        assert driver.normalized_text.index("shoot 3/5") < driver.normalized_text.index("couple 2/5")
        await driver.press_keys("s")
        assert driver.normalized_text.index("shoot 3/5") > driver.normalized_text.index("couple 2/5")
        await driver.press_keys("/", *"sho", "enter", "x")
        assert "fun 3/5" not in driver.normalized_text
        assert "shoot not used not used" in driver.normalized_text
        assert "V = 6" in driver.normalized_text
        await driver.press_keys("x", "escape")
        assert "70.07%" in driver.normalized_text


async def test_likelihood_pane_follows_cursor_mode_variant_and_alpha():
    async with run_app() as driver:
        await driver.press_keys("tab", "tab", "f", "j", "j")
        assert "▌ fast 2 1 3" in driver.normalized_text
        assert "▏ fast 3/18" in driver.normalized_text
        await driver.press_keys("tab", "m", "m")
        assert "shoot -1.281 -2.773" in driver.normalized_text
        await driver.press_keys("v", "v")
        assert "65.37%" in driver.normalized_text
        await driver.press_keys("v", "v", "v", *"++++")
        assert "α ◂ 100 ▸" in driver.normalized_text
        assert "60.43%" in driver.normalized_text
        await driver.press_keys(*"-" * 12)
        assert "No label: α = 0 rules out every class" in driver.normalized_text
        assert "comedy is ruled out by: shoot" in driver.normalized_text


async def test_likelihood_pane_scrolls_horizontally():
    Path("many.csv").write_text(
        "text,label\n"
        + "".join(f"word{index} a b {suffix},c{index:02}\n" for index in range(30) for suffix in "xyz")
    )
    async with run_app("many.csv") as driver:
        await driver.press_keys("shift+tab", *["right"] * 40, "s")
        assert "c29▾" in driver.normalized_text
        assert "▌ word29" in driver.normalized_text


async def test_settings_form_validates_values_and_can_be_undone():
    async with run_app() as driver:
        await driver.press_keys("ctrl+t", *"-3", "enter")
        assert "“Smoothing α” must be 0, or a number" in driver.normalized_text
        await driver.press_keys("backspace", "backspace", "1", "tab", "right", "enter")
        assert driver.workbench.settings.ngrams == 2
        assert "fast furious" in driver.normalized_text or "couple fly" in driver.normalized_text
        await driver.press_keys("ctrl+z")
        assert "70.07%" in driver.normalized_text


async def test_term_links_to_its_documents_and_back():
    async with run_app() as driver:
        await driver.press_keys("ctrl+f")
        assert "with the word “fly” · 2 documents" in driver.normalized_text
        await driver.press_keys("escape", *" x")
        assert "fast, couple, shoot, fly x" in driver.normalized_text
        await driver.press_keys("tab", "tab", "f", "j", "enter")
        assert "with the word “shoot” · 3 documents" in driver.normalized_text
        await driver.press_keys("escape")
        assert "▌ shoot 4 0 4" in driver.normalized_text
        await driver.press_keys("enter", "t")
        assert "furious (2+1)/(11+1·7) = 3/18" in driver.normalized_text


async def test_full_explanation_shows_and_exports_score_breakdown():
    async with run_app() as driver:
        await driver.press_keys("enter")
        assert "5120/7307 = 70.07%" in driver.normalized_text
        assert "comedy couple, fly, fast, fun, fun" in driver.normalized_text
        await driver.press_keys("E", "enter", "E", "ctrl+u", *"solution.tex", "enter")
        markdown = Path("solution.md").read_text(encoding="utf-8")
        assert "P(shoot | action) = (4+1)/(11+1·7) = 5/18" in markdown
        assert "P(shoot | comedy) = (0+1)/(9+1·7) = 1/16" in markdown
        assert r"\frac{4+1}{11+1 \cdot 7} = \frac{5}{18}" in Path("solution.tex").read_text(encoding="utf-8")
        await driver.press_keys("tab", "enter")
        assert "influential · 1 document" in driver.normalized_text
        await driver.press_keys("escape")
        assert "Explanation" in driver.text
        await driver.press_keys("escape", *" x")
        assert "fast, couple, shoot, fly x" in driver.text


async def test_empty_corpus_shows_key_hints():
    async with run_app() as driver:
        await driver.press_keys("ctrl+n")
        assert "Press a to add one" in driver.normalized_text
        await driver.press_keys("e")
        assert "There is no document" in driver.notification_text
        await driver.press_keys(
            "a", *"oak", "enter", *"tree", "enter", "a", *"cod", "enter", *"fish", "enter", "escape", *"bus"
        )
        assert "Prediction: fish a tie" in driver.normalized_text


@pytest.mark.parametrize(
    "keys", ["", "tab e", "tab l", "tab r", "enter", "ctrl+l", "ctrl+o", "tab tab / ctrl+v", "f3"]
)
async def test_markup_and_escape_sequences_are_shown_literally(keys):
    path = Path("[bold].csv" if IS_WINDOWS else "[bold]\x1b[1m.csv")  # Windows allows no escape in a name
    path.write_text(
        'text,label\n"[/b] \x1b[31m red \u202e one",[/i]\x1b[2J\n"[/b] two",[b]x\n"[/b] 3",[b]x\n',
        encoding="utf-8",
    )
    async with run_app(path, punctuation=True) as driver:
        await driver.paste_text("[/b] \x1b[31m")
        assert "[/b] ␛[31m red � one" in driver.text
        assert "[/i]␛[2J" in driver.text
        assert path.name.replace("\x1b", "␛") in driver.text
        await driver.press_keys(*keys.split())
        assert not {"\x1b", "\u202e"} & set(driver.text)


async def test_document_edit_preserves_unicode_line_separators():
    Path("c.tsv").write_text("one\x85two\ta\nthree four\tb\nfive six\ta\n", encoding="utf-8")
    async with run_app("c.tsv") as driver:
        await driver.press_keys("tab", "e", "!", "enter", "enter", "@save")
    assert Path("c.tsv").read_text(encoding="utf-8") == "one\x85two!\ta\nthree four\tb\nfive six\ta\n"


async def test_help_and_palette_list_actions_and_theme_persists():
    async with run_app() as driver:
        await driver.press_keys("f1")
        assert "ctrl+l Add the typed text to the corpus under a label" in driver.normalized_text
        await driver.press_keys("escape")
        await driver.run_palette_command("Switch between occurrences")
        assert "documents 5 3 2" in driver.normalized_text
        await driver.run_palette_command("dark and light")
    async with run_app() as driver:
        assert driver.app.theme == "light"


async def test_full_explanation_lists_nearest_words_and_embedding_part():
    texts, labels = generate_topic_texts(8)
    Path("c.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, texts, labels, strict=True)))
    unseen_word = TOPIC_WORDS["sport"][-1]
    async with run_app("c.csv", embeddings=write_embedding_model(Path("vectors").absolute())) as driver:
        await driver.press_keys("@ClassifierPane", "ctrl+u", *unseen_word, "enter", "G")
        assert "Prediction: sport" in driver.text
        assert "nearest training words" in driver.text
        await driver.press_keys("enter", "enter")
        assert f"The parts of “{unseen_word}”" in driver.text
        assert "embedding" in driver.text


async def test_hidden_tab_neither_analyzes_nor_redraws(monkeypatch):
    async with run_app() as driver:
        await driver.press_keys("f3")
        with monkeypatch.context() as patch:
            patch.setattr(ActiveDocument, "_analyze_text", lambda _: pytest.fail("Explore is hidden."))
            await driver.press_keys("j", "d", "+", "ctrl+z", "ctrl+z", "+")
        await driver.press_keys("f2")
        assert "shoot (4+2)/(11+2·7) = 6/25" in driver.normalized_text
