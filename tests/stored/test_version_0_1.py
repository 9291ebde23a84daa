"""The files in 0.1/ were written by commit daf65ac, in the directory /fixture. They must never change."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import nbtui
from nbtui.core.errors import InputError
from nbtui.corpus.table import ReadOptions
from nbtui.workbench.journal import find_recoverable_journal
from nbtui.workbench.persistence import open_workbench, write_corpus

TEXTS = ["please refund my order!", "not a dull film, it crashes"]


@pytest.fixture(autouse=True)
def stored_files(tmp_path):
    for path in Path(__file__).with_name("0.1").iterdir():
        shutil.copyfile(path, tmp_path / path.name)


@pytest.fixture
def journal(tmp_path):
    path = shutil.move("tickets.journal", os.environ["NBTUI_STATE"])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE entries SET json = replace(json, '/fixture', ?)", [tmp_path.as_posix()])
    return find_recoverable_journal("tickets.csv")


@pytest.mark.parametrize("name", ["tickets", "sentiment", "trigrams"])
def test_model_predictions_are_unchanged_before_and_after_saving(name):
    nbtui.load(f"{name}.NB").save("resaved.NB")
    records = [json.loads(line) for line in Path(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]
    for model in map(nbtui.load, (f"{name}.NB", "resaved.NB")):
        for text, expected in zip(TEXTS, records, strict=True):
            prediction = model.classify(text)
            assert (prediction.label, prediction.unknown) == (expected["label"], expected["unknown"])
            assert prediction.log_joint == pytest.approx(expected["log_joint"])
            assert prediction.confidence == pytest.approx(expected["confidence"])


@pytest.mark.parametrize(("name", "document_count"), [("tickets", 6), ("trigrams", 6), ("sentiment", 400)])
def test_model_opens_with_its_corpus_despite_new_tokenization(name, document_count):
    result = open_workbench(f"{name}.NB", ReadOptions(), {})
    assert (len(result.workbench.documents), result.retrained_workbench) == (document_count, None)


def test_journal_restores_every_change(journal):
    workbench, restored_journal = journal.restore_workbench()
    restored_journal.close()
    write_corpus(workbench, None)
    assert (workbench.settings.alpha, workbench.settings.ngrams) == (0.5, 2)
    assert Path("tickets.csv").read_text(encoding="utf-8").splitlines()[1:] == [
        "T1,<USER> don´t refund my Netflix™ order,1.0",
        "T2,charged three times,0.0",
        "T4,it crashes in İstanbul,1.0",
        "T5,please refund the charge,0.0",
        "T6,crashes when I start it,1.0",
        ",where is my parcel,delivery",
    ]


def test_journal_of_changed_corpus_is_rejected_and_exported(journal):
    Path("tickets.csv").write_text("id,text,label\nT1,something else,0.0\n")
    with pytest.raises(InputError, match="has changed"):
        journal.restore_workbench()
    assert "charged three times" in journal.convert_to_json_lines().read_text(encoding="utf-8")
