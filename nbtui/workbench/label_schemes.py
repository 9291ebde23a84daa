"""What differs in a workbench between one class for each document and a set of labels.

A document has one code into `Documents.classes` in both. In a multi-label corpus those classes are
`LabelSet`s, and the model's classes are their individual labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from nbtui.core.arrays import Array, IntArray
from nbtui.core.label_sets import (
    LabelSet,
    get_set_labels,
    is_multi_label,
    list_labels,
    list_sorted_labels,
    parse_label_set,
    to_label_sets,
)
from nbtui.core.labels import get_label_key, get_label_sort_key, merge_class_lists, normalize_label
from nbtui.corpus.documents import Documents
from nbtui.evaluation.metrics import PerClassMetrics
from nbtui.evaluation.multi_label_metrics import LabelSetMetrics
from nbtui.model.classifier import Classifier
from nbtui.model.multi_label import MultiLabelDecisionRule
from nbtui.workbench.label_set_validation import LabelSetValidationRunner
from nbtui.workbench.validation import ValidationRunner

_THRESHOLD_DECIMALS = 4


class LabelScheme:
    """Each document has at most one class."""

    metric_name: ClassVar[str] = PerClassMetrics.primary_metric_name
    class_noun: ClassVar[str] = "class"  # what the model's classes are called on screen
    # Whether assigning a label completes a document, so that a cursor may move to the next.
    is_exclusive: ClassVar[bool] = True
    special_classes: ClassVar[tuple[str, ...]] = ()  # which can be assigned, but are not the model's
    runner_type: ClassVar[type[ValidationRunner]] = ValidationRunner

    def prepare_documents(self, documents: Documents) -> Documents:
        """Return `documents` with a list of classes that a workbench can edit."""
        return documents

    def sort_classes(self, classes: Sequence[str]) -> tuple[str, ...]:
        """Return `classes` in an order that gives the model's classes codes in label order."""
        return tuple(sorted(classes, key=get_label_sort_key))

    def parse_class(self, text: str) -> str:
        """Return the class that a user's `text` names, or "" if it is blank."""
        return normalize_label(" ".join(text.split()))

    def add_classes(self, classes: Sequence[str], names: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
        """Return `classes` extended by the new ones of `names`, and the code of each of `names`."""
        return merge_class_lists(classes, names)

    def assign_label(self, current_classes: Sequence[str], label: str) -> list[str]:
        """Return what each of `current_classes` becomes when `label` is assigned. "" is unlabelled."""
        return [label] * len(current_classes)

    def replace_label(self, name: str, old_label: str, new_label: str) -> str:
        """Return the class `name` with `old_label` replaced by `new_label`, or removed if that is ""."""
        return new_label if name == old_label else name

    def decode_suggestion(self, suggestion: int | str, documents: Documents, classifier: Classifier) -> str:
        """Return an element of `ValidationResult.suggested_codes` as a class, or "" if it is obsolete."""
        return documents.classes[int(suggestion)] if suggestion in classifier.statistics.class_codes else ""

    def encode_suggestions(
        self, suggestions: Array, documents: Documents, classifier: Classifier
    ) -> tuple[tuple[str, ...], IntArray]:
        """Return classes that extend those of `documents`, and each suggestion's code; -1 for none."""
        is_valid = np.isin(suggestions, classifier.statistics.class_codes)
        return documents.classes, np.where(is_valid, suggestions, -1)

    def get_learned_threshold(self, classifier: Classifier, label: str) -> float | None:
        """Return the threshold that `label` has if the settings give it none."""
        return None


class LabelSetScheme(LabelScheme):
    """Each document has a set of labels, perhaps empty.

    A label's code is its rank of first appearance in the list of sets. Each label first appears there as a
    set of one, so that renaming a label, which may reorder a set, changes no code.
    """

    metric_name = LabelSetMetrics.primary_metric_name
    class_noun = "label"
    is_exclusive = False
    special_classes = (LabelSet(),)
    runner_type = LabelSetValidationRunner

    def prepare_documents(self, documents: Documents) -> Documents:
        # The empty set marks the list as multi-label even if it has no other.
        classes, _ = self.add_classes((), [*documents.classes, LabelSet()])
        return replace(documents, classes=to_label_sets(documents.classes)).with_classes(classes)

    def sort_classes(self, classes: Sequence[str]) -> tuple[str, ...]:
        return self.add_classes((), [*list_sorted_labels(classes), *super().sort_classes(classes)])[0]

    def parse_class(self, text: str) -> str:
        return text if isinstance(text, LabelSet) else parse_label_set(" ".join(text.split())) or ""

    def add_classes(self, classes: Sequence[str], names: Iterable[str]) -> tuple[tuple[str, ...], list[int]]:
        label_by_key = {get_label_key(label): label for label in list_labels(classes)}
        entries: list[str] = []
        entry_indices = []
        for name in names:
            labels = []
            for label in get_set_labels(name):
                key = get_label_key(label)
                if key not in label_by_key:
                    label_by_key[key] = label
                    entries.append(LabelSet([label]))
                labels.append(label_by_key[key])
            entry_indices.append(len(entries))
            is_unchanged = isinstance(name, LabelSet) and name.labels == tuple(labels)
            entries.append(name if is_unchanged else LabelSet(labels))
        merged_classes, codes = merge_class_lists(classes, entries)
        return merged_classes, [codes[index] for index in entry_indices]

    def assign_label(self, current_classes: Sequence[str], label: str) -> list[str]:
        """A `LabelSet` replaces each set. A label is removed if every set has it, and otherwise added."""
        if not label or isinstance(label, LabelSet):
            return super().assign_label(current_classes, label)
        current_sets = to_label_sets(current_classes)
        extended_sets = [LabelSet([*label_set.labels, label]) for label_set in current_sets]
        if extended_sets == list(current_sets):
            return [label_set.toggle_label(label) for label_set in current_sets]
        return list(extended_sets)

    def replace_label(self, name: str, old_label: str, new_label: str) -> str:
        labels = get_set_labels(name)
        if old_label not in labels:
            return name
        return LabelSet(new_label if label == old_label else label for label in labels)

    def decode_suggestion(self, suggestion: int | str, documents: Documents, classifier: Classifier) -> str:
        is_valid = isinstance(suggestion, LabelSet) and set(suggestion.labels).issubset(classifier.classes)
        return suggestion if is_valid and isinstance(suggestion, LabelSet) else ""

    def encode_suggestions(
        self, suggestions: Array, documents: Documents, classifier: Classifier
    ) -> tuple[tuple[str, ...], IntArray]:
        values = suggestions.tolist()
        names = [
            name for name in dict.fromkeys(values) if self.decode_suggestion(name, documents, classifier)
        ]
        classes, codes = self.add_classes(documents.classes, names)
        code_by_name = dict(zip(names, codes, strict=True))
        return classes, np.array([code_by_name.get(value, -1) for value in values], np.int32)

    def get_learned_threshold(self, classifier: Classifier, label: str) -> float | None:
        if label not in classifier.classes:
            return None
        rule = replace(classifier.decision_rule, thresholds={})
        assert isinstance(rule, MultiLabelDecisionRule)
        return round(float(rule.label_thresholds[classifier.classes.index(label)]), _THRESHOLD_DECIMALS)


SINGLE_LABEL_SCHEME = LabelScheme()
LABEL_SET_SCHEME = LabelSetScheme()


def get_label_scheme(classes: Sequence[str]) -> LabelScheme:
    """Return the scheme of a corpus that has `classes`."""
    return LABEL_SET_SCHEME if is_multi_label(classes) else SINGLE_LABEL_SCHEME
