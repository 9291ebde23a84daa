"""Exporting selected documents of an edited corpus."""

import json
import stat
from pathlib import Path

import numpy as np

from nbtui.corpus.append_columns import write_document_subset
from nbtui.workbench.edits import make_add_change, make_relabel_change
from tests.platforms import needs_unix_permissions
from tests.workbench.corpora import MESSAGES_CSV, open_messages_workbench


def export_documents(workbench, indices, file_name):
    corpus = workbench.corpus
    write_document_subset(
        corpus, workbench.documents, np.array(indices), Path(file_name), corpus.source_paths
    )


def test_write_document_subset_writes_edited_rows_with_every_column():
    workbench = open_messages_workbench()
    workbench.apply_change(make_relabel_change(workbench.documents, 4, "new"))
    workbench.apply_change(make_add_change(workbench.documents, "left out", "neg"))
    workbench.apply_change(make_add_change(workbench.documents, "typed", "neg"))
    export_documents(workbench, [9, 4, 0], "out.csv")
    assert Path("out.csv").read_text().splitlines() == [
        *MESSAGES_CSV.splitlines()[:2],
        "11,bad dull label:neg,new,Ann Lee",
        ",typed,neg,",
    ]
    export_documents(workbench, [1], "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["sent by"] == "Bo"


@needs_unix_permissions
def test_write_document_subset_inherits_corpus_permissions():
    workbench = open_messages_workbench()
    Path("c.csv").chmod(0o600)
    export_documents(workbench, [0], "out.csv")
    assert stat.S_IMODE(Path("out.csv").stat().st_mode) == 0o600
