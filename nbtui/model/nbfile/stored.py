"""A classifier that parses the rows of its model file on demand.

A few texts need only the rows of their own terms, which binary search finds. Once the searches have cost a
fixed fraction of parsing every row, every row is parsed and the file's bytes are released. That is the
ski-rental strategy, so no sequence of calls is much slower than a complete load.
"""

import threading
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, override

from nbtui.features.vectorizer import TextTerms, Vectorizer
from nbtui.model.classifier import Classifier
from nbtui.model.decision import Predictions
from nbtui.model.linear import LinearModel
from nbtui.model.settings import SettingsOverrides
from nbtui.model.statistics import CountStatistics
from nbtui.text.normalization import TextColumn, validate_texts

# A cost is the number of bytes of rows that take as long to parse.
_ROW_SEARCH_COST = 1_000
_TEXT_COST = 3_000  # of tokenizing one text outside a batch
_CHARACTER_COST = 10
_MIN_BUILD_COST = 50_000  # of building a classifier, in addition to the size of the header
_SEARCH_BUDGET_FRACTION = 0.25


class RowSource(Protocol):
    """A model file whose checksum has been verified."""

    byte_count: int
    header_byte_count: int

    def read_all_rows(self) -> Classifier: ...

    def read_term_rows(self, terms: Collection[str]) -> Classifier: ...


def open_classifier(source: RowSource) -> Classifier:
    """Return the classifier of `source`, with its header validated. A small file is parsed at once."""
    row_cache = _RowCache(source)
    if row_cache.spare_budget < 0:
        return source.read_all_rows()
    return StoredClassifier(row_cache, source.read_term_rows(()))


class _RowCache:
    """Chooses between searching for rows and parsing them all. It is thread-safe."""

    def __init__(self, source: RowSource) -> None:
        self._content: RowSource | Classifier = source
        self._lock = threading.Lock()
        self._build_cost = _MIN_BUILD_COST + source.header_byte_count
        # What the next search may cost, besides building its classifier.
        self.spare_budget = int(source.byte_count * _SEARCH_BUDGET_FRACTION) - self._build_cost

    def read_all_rows(self) -> Classifier:
        with self._lock:
            if not isinstance(self._content, Classifier):
                self._content = self._content.read_all_rows()
                self.spare_budget = -1
            return self._content

    def search_term_rows(self, terms: Collection[str], extra_cost: int = 0) -> Classifier | None:
        """Return a classifier of `terms`, or None if that and `extra_cost` exceed the budget."""
        cost = len(terms) * _ROW_SEARCH_COST + extra_cost
        with self._lock:
            if isinstance(self._content, Classifier) or cost > self.spare_budget:
                return None
            self.spare_budget -= cost + self._build_cost
            return self._content.read_term_rows(terms)


class StoredClassifier(Classifier):
    """Predicts from the rows that the texts need. `vectorizer`, `model` and `statistics` parse every row."""

    def __new__(cls, *_arguments: Any, **field_values: Any) -> Any:
        """`dataclasses.replace` passes the value of every field by name, and gets a plain `Classifier`."""
        return Classifier(**field_values) if field_values else super().__new__(cls)

    def __init__(self, row_cache: _RowCache, template: Classifier, /) -> None:
        """`template` has no terms, and supplies everything that is in the file's header."""
        self._row_cache = row_cache
        self._template = template
        for name in ("settings", "decision_rule", "provenance"):
            object.__setattr__(self, name, getattr(template, name))  # The fields are frozen.

    @property
    @override
    def vectorizer(self) -> Vectorizer:
        return self._complete_classifier.vectorizer

    @property
    @override
    def model(self) -> LinearModel:
        return self._complete_classifier.model

    @property
    @override
    def statistics(self) -> CountStatistics:
        return self._complete_classifier.statistics

    @property
    @override
    def header_statistics(self) -> CountStatistics:
        return self._template.statistics

    @override
    def with_all_terms(self) -> Classifier:
        return self._complete_classifier

    @override
    def with_decision_overrides(self, overrides: SettingsOverrides) -> Classifier:
        return StoredClassifier(self._row_cache, self._template.with_decision_overrides(overrides))

    @override
    def restrict_to_terms(self, terms: Collection[str]) -> Classifier:
        return self._search_terms(terms)

    @override
    def restrict_to_texts(self, texts: TextColumn) -> Classifier:
        budget = self._row_cache.spare_budget
        cost = len(texts) * _TEXT_COST
        terms: dict[str, None] = {}
        for text in filter(None, texts if cost <= budget else ()):
            cost += len(text) * _CHARACTER_COST
            if cost + len(terms) * _ROW_SEARCH_COST > budget:
                break
            terms |= dict.fromkeys(TextTerms.from_text(text, self.settings).entry_strings)
        return self._search_terms(terms, cost)

    @override
    def predict_text(self, text: str) -> Predictions:
        return self.restrict_to_texts(validate_texts([text])).predict_text(text)

    @cached_property
    def _complete_classifier(self) -> Classifier:
        return self._apply_decision_settings(self._row_cache.read_all_rows())

    def _search_terms(self, terms: Collection[str], extra_cost: int = 0) -> Classifier:
        classifier = self._row_cache.search_term_rows(terms, extra_cost)
        return self._apply_decision_settings(classifier) if classifier else self._complete_classifier

    def _apply_decision_settings(self, classifier: Classifier) -> Classifier:
        """Give `classifier`, which has the file's priors and thresholds, those of this one."""
        if classifier.settings is self.settings:
            return classifier
        statistics = classifier.statistics.with_decision_settings(self.settings)
        return replace(
            classifier, settings=self.settings, decision_rule=self.decision_rule, statistics=statistics
        )
