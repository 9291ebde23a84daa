"""Label sets, from a cell or a Python list to `Targets`."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbtui
from nbtui.core.label_sets import LabelSet, parse_label_set
from nbtui.core.labels import DELETED, UNLABELED, merge_class_lists
from nbtui.corpus.label_cells import SeparatedCellFormat
from nbtui.features.dataset import MultiLabelTargets

TEXTS = ["red apple", "green pear", "red and green", "plain stone", "not read yet"]
LABEL_LISTS = [["red"], ["green"], ["green", "red"], [], None]


@pytest.mark.parametrize(
    "labels", [[], ["b", "a"], ["a; b"], ["(none)"], ["[1]"], ["a, b", "c|d"], ["10", "9"], ["é", 'say "x"']]
)
def test_name_and_cell_restore_the_set(labels):
    label_set = LabelSet(labels)
    assert sorted(label_set.labels) == sorted(labels)
    assert parse_label_set(str(label_set)).labels == label_set.labels
    assert pickle.loads(pickle.dumps(label_set)).labels == label_set.labels
    for separator in ";|, ":
        cell = SeparatedCellFormat(separator).format_class(label_set)
        assert (parse_label_set(cell, separator) or LabelSet()).labels == label_set.labels


def test_sets_that_differ_in_order_case_or_repetition_are_one_class():
    sets = [LabelSet(["Bug", "login"]), LabelSet(["LOGIN", "bug", "bug"]), LabelSet(["bug; login"])]
    assert merge_class_lists((), sets)[1] == [0, 0, 1]


def test_toggle_label_adds_and_removes():
    assert LabelSet(["b"]).toggle_label("a").labels == ("a", "b")
    assert LabelSet(["a"]).toggle_label("A") == LabelSet()


def test_targets_distinguish_the_empty_set_from_no_label():
    sets = (LabelSet(["b", "c"]), LabelSet(), LabelSet(["a", "b"]))
    targets = MultiLabelTargets.from_label_sets(np.array([0, 1, UNLABELED, 2, DELETED, 0]), sets)
    assert targets.labeled_mask.tolist() == [True, True, False, True, False, True]
    assert targets.count_by_class().tolist() == [3, 2, 1]  # b, c, a
    indicators = targets.compute_indicators(np.array([2, 0]))
    assert indicators.astype(int).T.tolist() == [[0, 0, 0, 1, 0, 0], [1, 0, 0, 1, 0, 1]]
    assert targets.remap_classes(np.array([1, -1, 0]), 2).count_by_class().tolist() == [1, 3]
    assert targets.append_rows(np.array([2, 2])).count_by_class().tolist() == [3, 2, 3]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["red", "green", "red; green", "(none)", ""], {"multi_label": True}),
        (["red", "green", "red|green", "|", ""], {"multi_label": True}),
        (["red", "green", "red,green", "[]", ""], {"multi_label": True}),
        (["['red']", '["green"]', "['red', 'green']", "[]", ""], {"multi_label": True}),
        (["red", "green", "red / green", "/", ""], {"label_separator": "/"}),
        (["red", "green", "red green", "[]", ""], {"label_separator": "space"}),
    ],
)
def test_read_returns_a_list_for_each_row(cells, options):
    pl.DataFrame({"text": TEXTS, "tags": cells}).write_csv("tags.csv")
    corpus = nbtui.read("tags.csv", **options)
    assert corpus.labels == LABEL_LISTS
    assert corpus.classes == {"red": 2, "green": 2}


def test_most_frequent_spelling_names_a_label_in_every_set():
    Path("tags.csv").write_text("text,tags\none two,Red;blue\nthree four,red\nfive six,red\n")
    assert nbtui.read("tags.csv", multi_label=True).labels[0] == ["blue", "red"]


def test_model_labelled_rows_keep_their_mark():
    Path("tags.csv").write_text(
        "text,tags,label_source\none two,a;b,model\nthree four,[],model\nfive six,a,\n"
    )
    corpus = nbtui.read("tags.csv", multi_label=True)
    assert corpus.model_labelled == [True, True, False]
    assert nbtui.train(corpus.texts, corpus.labels).score(corpus.texts, corpus.labels).documents == 1


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (LABEL_LISTS, {}),
        (["red", {"green"}, ("red", "green"), np.array([]), float("nan")], {}),
        (pd.Series(LABEL_LISTS), {}),
        (pl.Series(LABEL_LISTS), {}),
        (["red", "green", "red; green", "(none)", None], {"multi_label": True}),
        (["red", "green", "red+green", "+", ""], {"label_separator": "+"}),
    ],
)
def test_python_labels_make_a_multi_label_model(labels, options):
    model = nbtui.train(TEXTS, labels, **options)
    assert (model.settings.multi_label, model.classes, model.document_count) == (True, ("green", "red"), 4)


def test_rows_of_indicators_are_not_taken_as_labels():
    with pytest.raises(nbtui.InputError, match="rows of 0 and 1"):
        nbtui.train(["a", "b"], [[0, 1, 0], [1, 1, 0]])
