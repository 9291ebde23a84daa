"""The app marks predictions accepted in bulk, and measures accuracy without them."""

import json
import shutil
from pathlib import Path

from tests.support import run_cli
from tests.tui.driver import run_app
from tests.workbench.model_labels import (
    MODEL_LABEL_COUNT,
    create_model_labeled_corpus,
    write_lines,
)
from tests.workbench.support import (
    open_test_workbench,
)


async def test_evaluate_ignores_predictions_accepted_in_the_app(monkeypatch):
    expected = json.loads(run_cli("evaluate", write_lines("c.txt", "{};{}"), "--json").stdout)
    async with run_app("c.txt") as app:
        await app.press_keys("tab", "/", *"is:unlabelled", "enter", "A", "y", "@save")
    Path("elsewhere").mkdir()
    shutil.copy("c.txt", "elsewhere")
    monkeypatch.setenv("NBTUI_STATE", str(Path("empty").absolute()))
    actual = json.loads(run_cli("evaluate", "elsewhere/c.txt", "--json").stdout)
    assert actual["model_labelled"] > 700
    assert actual | {"model_labelled": 0} == expected


async def test_app_shows_model_labels_and_excludes_them_from_status_bar_accuracy():
    create_model_labeled_corpus()
    accuracy = open_test_workbench("before.csv").create_validation_runner().run_cross_validation().accuracy
    async with run_app("c.csv", (160, 40)) as app:
        assert f"leave-one-out accuracy {accuracy:.1%}" in app.normalized_text
        await app.press_keys("tab", "/", *"is:model-labelled", "enter")
        assert f"{MODEL_LABEL_COUNT} documents" in app.normalized_text
