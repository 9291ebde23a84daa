"""The app preserves extra columns, permissions and secrets, and reports what it cannot preserve."""

import os
import stat
from pathlib import Path

import openpyxl
import pytest

from tests.corpus.test_urls import start_server
from tests.platforms import needs_unix_permissions
from tests.support import run_cli
from tests.tui.driver import run_app

TICKETS_CSV = "id,text,label\nT1,refund my order,billing\nT2,charged twice,billing\nT3,it crashes,bug\n"


@pytest.fixture
def tickets_path():
    Path("tickets.csv").write_text(TICKETS_CSV)
    return Path("tickets.csv")


async def test_imported_rows_keep_and_show_extra_columns(tickets_path):
    Path("new.csv").write_text("id,text,site\nT5,refund please,web\n")
    async with run_app(tickets_path) as driver:
        await driver.press_keys("tab", "i", *"new.csv", "enter")
        await driver.press_keys("f3")
        assert "id T5" in driver.normalized_text
        assert "site web" in driver.normalized_text
        await driver.press_keys("1", "@save")
    assert tickets_path.read_text().splitlines() == [
        "id,text,label,site",
        *(f"{row}," for row in TICKETS_CSV.splitlines()[1:]),
        "T5,refund please,billing,web",
    ]


@pytest.mark.parametrize("name", ["tickets.csv", "copy.csv"])
async def test_save_as_keeps_every_column(tickets_path, name):
    async with run_app(tickets_path) as driver:
        await driver.press_keys("tab", "2")
        await driver.run_palette_command("save as")
        await driver.press_keys("enter", *name, "enter", *["r"] * (name == tickets_path.name))
    assert Path(name).read_text() == TICKETS_CSV.replace("order,billing", "order,bug")


async def test_empty_label_column_receives_new_labels():
    rows = [f"{('Lastschrift', 'Gutschrift')[index % 2]};the words of entry {index};" for index in range(8)]
    Path("bank.csv").write_text("\n".join(["Umsatzart;Buchungstext;Kategorie", *rows, ""]))
    async with run_app("bank.csv") as driver:
        await driver.press_keys("escape", "@CorpusPane", "l", *"Miete", "enter", "@save")
    assert Path("bank.csv").read_text().splitlines()[1:] == [rows[0] + "Miete", *rows[1:]]


async def test_workbook_with_formulas_is_saved_as_copy():
    workbook = openpyxl.Workbook()
    for row in [("text", "label", "length"), ("good fun", "pos", "=LEN(A2)"), ("so dull", "neg", "=LEN(A3)")]:
        workbook.active.append(row)
    workbook.save("films.xlsx")
    original_bytes = Path("films.xlsx").read_bytes()
    async with run_app("films.xlsx") as driver:
        await driver.press_keys("tab", "d", "@save")
        assert "formula" in driver.normalized_text
        await driver.press_keys("enter")
    assert Path("films.xlsx").read_bytes() == original_bytes
    assert [row[0] for row in openpyxl.load_workbook("films-edited.xlsx").active.values] == [
        "text",
        "so dull",
    ]


async def test_recovery_reports_and_exports_conflicting_edits(tickets_path):
    async with run_app(tickets_path) as driver:
        await driver.press_keys("tab", "2")
    tickets_path.write_text(TICKETS_CSV.replace("order,billing", "order,refunds"))
    async with run_app(tickets_path) as driver:
        await driver.press_keys("r")
        assert "could not be restored" in driver.normalized_text
        await driver.press_keys("escape")
        assert "refunds" in driver.workbench.classes
    (conflict_path,) = Path(os.environ["NBTUI_STATE"]).glob("*.jsonl")
    assert "refund my order" in conflict_path.read_text()


@needs_unix_permissions
async def test_outputs_inherit_private_permissions_of_corpus(tickets_path):
    tickets_path.chmod(0o600)
    async with run_app(tickets_path) as driver:
        await driver.press_keys(*"refund", "enter", "E", "enter", "escape", "@save")
    run_cli("classify", "-m", driver.workbench.model_path, "--input", tickets_path, "-o", "out.csv")
    modes = {
        stat.S_IMODE(Path(name).stat().st_mode)
        for name in ("solution.md", driver.workbench.model_path, "out.csv")
    }
    assert modes == {0o600}


def test_classify_refuses_to_overwrite_training_corpus(tickets_path):
    run_cli("train", tickets_path)
    Path("new.csv").write_text("text\nrefund please\n")
    result = run_cli("classify", "--input", "new.csv", "-o", tickets_path)
    assert (result.exit_code, tickets_path.read_text()) == (1, TICKETS_CSV)
    assert "was not replaced" in result.output


async def test_url_credentials_are_absent_from_screen_and_journal_and_edits_are_recovered(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_server() as server:
        url = f"http://ann:hunter2@{server.host}/a b.csv?token=hunter2"
        async with run_app(url) as driver:
            await driver.press_keys("tab", "d")
            remaining_count = driver.workbench.classifier.statistics.document_count
            assert "hunter2" not in driver.text + driver.notification_text
        (journal,) = Path(os.environ["NBTUI_STATE"]).glob("*.journal")
        assert b"hunter2" not in journal.read_bytes()
        async with run_app() as driver:
            await driver.press_keys("r")
            await driver.paste_text(url)
            await driver.press_keys("enter")
            assert driver.workbench.classifier.statistics.document_count == remaining_count
