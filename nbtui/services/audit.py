"""Audit a corpus for likely label errors and for duplicate documents."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.label_sets import export_label, list_labels
from nbtui.corpus.documents import Documents
from nbtui.evaluation.label_audit import (
    DuplicateReport,
    DuplicateRow,
    LabelErrorReport,
    LabelErrorRow,
    build_duplicate_report,
    build_label_error_report,
)
from nbtui.evaluation.multi_label_audit import (
    LabelSetErrorRow,
    build_label_set_error_report,
    predict_label_sets_out_of_fold,
)
from nbtui.evaluation.out_of_fold import predict_out_of_fold
from nbtui.evaluation.splits import DEFAULT_LABEL_ERROR_COUNT
from nbtui.evaluation.tuning import is_within_fit_budget
from nbtui.model.counts import ClassTermCounts
from nbtui.model.decision import validate_decision_settings
from nbtui.model.settings import Settings, SettingsOverrides, append_declared_classes
from nbtui.services.corpus_loading import match_label_kind, tokenize_documents
from nbtui.services.results import PrintableResult
from nbtui.training.learners import fit_classifier
lazy from nbtui.report.audit import render_audit_report
lazy from nbtui.report.formatting import ClassPalette
lazy from nbtui.report.layout import TextLines

_MAX_DUPLICATES_AFTER_LABEL_ERRORS = 8
# These settings find the most label errors.
_LINEAR_SVM_SETTINGS = Settings("fitted", ngrams=2, subwords=True, punctuation=True)
# With fewer labelled documents, holding out a fifth costs more accuracy than the linear SVM gains.
_MIN_LINEAR_SVM_DOCUMENTS = 200


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult(PrintableResult):
    """The result of `nbtui.audit` and of the `audit` command. Iterating over it yields `rows`."""

    rows: list[LabelErrorRow] | list[DuplicateRow]
    model_labelled: int  # documents that were treated as unlabelled
    _label_errors: LabelErrorReport | None
    _duplicates: DuplicateReport
    _classes: tuple[str, ...]

    def __iter__(self) -> Iterator[LabelErrorRow | DuplicateRow]:
        return iter(self.rows)

    def to_dict(self) -> dict[str, Any]:
        return {"rows": [_serialize_row(row) for row in self], "model_labelled": self.model_labelled}

    def iter_json_records(self, documents: Documents) -> Iterator[dict[str, Any]]:
        """Yield a record for each row, with its other cells from the audited `documents` under `row`."""
        for row in self:
            cells = {name: column[row.document - 1] or "" for name, column in documents.extra_columns.items()}
            yield _serialize_row(row) | {"row": cells}

    def render_lines(self, width: int) -> TextLines:
        return render_audit_report(self._label_errors, self._duplicates, ClassPalette(self._classes), width)


def audit_labels(
    documents: Documents,
    overrides: SettingsOverrides,
    progress: ProgressCallback = ignore_progress,
    *,
    max_row_count: int | None,
    only_duplicates: bool,
) -> AuditResult:
    """Rank `documents` by how likely their labels are to be wrong, using out-of-fold predictions.

    Args:
        documents: The corpus. Model-labelled documents are treated as unlabelled.
        overrides: The settings that the user gave.
        progress: Receives progress reports.
        max_row_count: How many rows to list. None means the first few misclassified documents, or all
            the duplicates.
        only_duplicates: Whether to list duplicates and near-duplicates instead of label errors.
    """
    model_labeled_count = documents.model_labeled_count
    documents, overrides = match_label_kind(documents.drop_model_labels(), overrides)
    use_linear_svm = not only_duplicates and _should_use_linear_svm(documents, overrides)
    base_settings = _LINEAR_SVM_SETTINGS if use_linear_svm else Settings()
    settings = base_settings.with_overrides(overrides, documents.texts)
    documents = replace(documents, classes=append_declared_classes(documents.classes, settings))
    _, dataset = tokenize_documents(documents, settings, progress)
    classifier = fit_classifier(ClassTermCounts.from_dataset(dataset, progress), settings, dataset, progress)
    validate_decision_settings(classifier.statistics)
    if only_duplicates:
        duplicates = build_duplicate_report(dataset, documents.texts, max_row_count)
        return AuditResult(duplicates.rows, model_labeled_count, None, duplicates, classifier.classes)
    row_count = max_row_count or DEFAULT_LABEL_ERROR_COUNT
    if settings.multi_label:
        label_sets = predict_label_sets_out_of_fold(classifier, dataset, progress)
        label_errors = build_label_set_error_report(
            label_sets, dataset, documents.texts, row_count, only_likely=max_row_count is None
        )
    else:
        predictions = predict_out_of_fold(classifier, dataset, progress)
        label_errors = build_label_error_report(
            predictions, documents.texts, row_count, only_misclassified=max_row_count is None
        )
    duplicates = build_duplicate_report(dataset, documents.texts, _MAX_DUPLICATES_AFTER_LABEL_ERRORS)
    return AuditResult(label_errors.rows, model_labeled_count, label_errors, duplicates, classifier.classes)


def _should_use_linear_svm(documents: Documents, overrides: SettingsOverrides) -> bool:
    """Return whether the user's settings and the size of the corpus allow the linear SVM."""
    return not (
        "variant" in overrides
        or overrides.get("vocabulary")
        or overrides.get("unknown_word")
        or overrides.get("embeddings")
        or Settings().with_overrides(overrides).is_semi_supervised
        or (documents.labels >= 0).sum() < _MIN_LINEAR_SVM_DOCUMENTS
        or not is_within_fit_budget(documents.texts, len(list_labels(documents.classes)))
    )


def _serialize_row(row: LabelErrorRow | DuplicateRow) -> dict[str, Any]:
    if isinstance(row, LabelSetErrorRow):
        return {
            "document": row.document,
            "kind": row.kind,
            "label": row.label,
            "probability": row.probability,
            "labels": row.labels,
            "suggested": export_label(row.suggested),
            "text": row.text,
        }
    if isinstance(row, LabelErrorRow):
        return {"document": row.document, "label": row.label, "suggested": row.suggested, "text": row.text}
    return {
        "group": row.group,
        "conflicting": row.conflicting,
        "near": row.near,
        "document": row.document,
        "label": export_label(row.label),
        "text": row.text,
    }
