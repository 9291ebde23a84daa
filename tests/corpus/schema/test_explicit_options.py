"""Repairs that a named column turns off, and the stored options that reproduce either reading."""

from dataclasses import replace

import pytest

from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions
from nbtui.services.column_matching import ColumnMatcher
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs, reread_pairs

ROWS = REVIEW_ROWS * 3
BODY = format_template_rows("{text},{label}", ROWS)
SPILLED_CSV = "v1,v2,,\n" + format_template_rows("{label},{text},,", ROWS) + "pos,well, that, was good\n"
WORDS = [("fun", "sweet", "comedy"), ("fast", "loud", "action"), ("love", "sweet", "comedy")] * 2

# The content, the named columns, the repaired reading and the literal reading.
CASES = {
    "spill": (
        SPILLED_CSV,
        {"text": ("v2",), "label": "v1"},
        [*ROWS, ("well, that, was good", "pos")],
        [*ROWS, ("well", "pos")],
    ),
    "total": (f"text,label\n{BODY}Total,18\n", {"label": "label"}, ROWS, [*ROWS, ("Total", "18")]),
    "shuffled header": (
        f"{BODY}text,label\n{BODY}",
        {"text": ("1",), "label": "2"},
        ROWS * 2,
        [*ROWS, ("text", "label"), *ROWS],
    ),
    "word lists": (
        "".join(",".join(row) + "\n" for row in WORDS),
        {"text": ("1",), "label": "2", "header": False, "separator": ","},
        [(f"{first},{second}", label) for first, second, label in WORDS],
        [(first, second) for first, second, _ in WORDS],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_named_columns_disable_repair(read_as_corpus, case):
    content, options, _, literal_pairs = CASES[case]
    corpus = read_as_corpus(content, **options)
    assert get_text_label_pairs(corpus) == reread_pairs(corpus) == literal_pairs
    assert any("--repair" in note for note in corpus.notes) == (case != "word lists")


@pytest.mark.parametrize("case", CASES)
def test_repair_is_default_and_can_be_requested(read_as_corpus, read_pairs, case):
    content, options, repaired_pairs, _ = CASES[case]
    corpus = read_as_corpus(content)
    assert get_text_label_pairs(corpus) == reread_pairs(corpus) == repaired_pairs
    assert read_pairs(content, **options, repair=True) == repaired_pairs


@pytest.mark.parametrize("case", CASES)
def test_stored_options_without_repair_key_are_repaired(read_as_corpus, case):
    content, _, repaired_pairs, _ = CASES[case]
    corpus = read_as_corpus(content)
    options = ReadOptions.from_resolved_dict(replace(corpus.read_options, repair=None).to_dict())
    assert get_text_label_pairs(read_corpus(corpus.source, options)) == repaired_pairs


def test_columns_from_model_do_not_disable_repair(write_file):
    resolve_options = ColumnMatcher(ReadOptions(("v2",), "v1")).match_text_and_label_columns
    corpus = read_corpus(str(write_file(SPILLED_CSV)), resolve_options=resolve_options)
    assert get_text_label_pairs(corpus)[-1] == ("well, that, was good", "pos")
