"""Keywords and the random validation sample on the main screen."""

from nbtui.tui.tabs.explore.active_document import ActiveDocument
from tests.tui.driver import run_app
from tests.workbench.support import KEYWORDS, write_unlabeled_corpus


async def test_keyword_key_toggles_keyword():
    write_unlabeled_corpus()
    async with run_app("c.csv") as driver:
        await driver.press_keys("escape", "@CountsPane", "/", *"goal", "enter", "K", *"sport", "enter")
        assert "★goal 23" in driver.normalized_text
        await driver.press_keys("@CorpusPane")
        assert "1:sport" in driver.normalized_text
        await driver.press_keys("@CountsPane", "v", "v", "K")
        assert (driver.workbench.settings.keywords, driver.workbench.classes) == ((), [])
        await driver.press_keys("ctrl+z")
        assert driver.workbench.classes == ["sport"]


async def test_validation_sample_document_hides_prediction():
    write_unlabeled_corpus()
    async with run_app("c.csv", keywords=KEYWORDS) as driver:
        await driver.press_keys("escape", "@CorpusPane", "f")
        assert driver.app.session.get_shared_state(ActiveDocument).is_prediction_hidden
        assert "drawn at random" in driver.normalized_text
        assert "sample accuracy needs 10 more" in driver.normalized_text
        for key in "yw":
            await driver.press_keys(key)
            assert "drawn at random" in driver.notification_text
        assert not driver.workbench.classifier.statistics.document_count
        await driver.press_keys("1")
        assert "sample accuracy needs 9 more" in driver.normalized_text
