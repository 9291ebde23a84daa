"""Parsing, completing and running a document search."""

import pytest

from nbtui.workbench.document_query import DocumentQuery, run_document_query
from nbtui.workbench.document_search import (
    LABEL_FIELD,
    FilterValue,
    find_search_completions,
    format_label_filters,
    parse_search,
)
from tests.workbench.corpora import open_messages_workbench


@pytest.mark.parametrize(
    ("search_text", "expected_indices"),
    [
        ("label:NEG", [3, 4, 5]),
        ('label:"top up" guess:neg', [6]),
        ('label:"top up', [0, 1, 2, 6]),
        ("label:top", []),
        ("label:top* bad", [6]),
        ('label:neg label:""', [3, 4, 5, 7]),
        ("is:wrong", [6]),
        ("is:unlabelled", [7]),
        ("is:wrong is:unlabelled", []),
        ("id:1", [0]),
        ('"sent by":"ann lee"', [0, 4]),
        ('"sent by":""', [2]),
        ("four label:neg bad dull", [3]),
        ("dull bad", []),
        ("re: you", [2]),
        ("at 10:30", [5]),
        ("is:odd", []),
        ("text:label:neg", [4]),
        ("seven label:", [6]),
    ],
)
def test_run_document_query_returns_matching_documents(search_text, expected_indices):
    workbench = open_messages_workbench()
    query = DocumentQuery(search_text=search_text)
    out_of_fold = workbench.validation.out_of_fold
    result = run_document_query(query, workbench.documents, workbench.dataset, -1, out_of_fold, set())
    assert result.document_indices.tolist() == expected_indices


@pytest.mark.parametrize("label", ["a b", 'say "hi" now', '"', "a*", "is:wrong", "a\\", "x guess:y", "é"])
def test_format_label_filters_round_trips_any_label(label):
    search = parse_search(format_label_filters(label=label, prediction=label))
    assert search.phrases == []
    assert search.values_by_field[LABEL_FIELD] == [FilterValue(label)]


@pytest.mark.parametrize(
    ("search_text", "expected"),
    [
        ("fun la", "fun label:"),
        ("is:w", "is:wrong "),
        ("guess:up", 'guess:"top up" '),
        ('label:"top ', 'label:"top up" '),
        ("se", '"sent by":'),
        ('"sent by":', '"sent by":Bo '),
        ('"sent by":a', '"sent by":"Ann Lee" '),
    ],
)
def test_find_search_completions_completes_fields_and_values(search_text, expected):
    workbench = open_messages_workbench()
    completions = find_search_completions(search_text, workbench.documents, workbench.classes)
    assert completions.complete_text() == expected
