"""List, sort and select the documents of a workbench, and find the model that holds one out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from nbtui.core.arrays import BoolArray, FloatArray, IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.label_sets import LabelSet, get_set_labels
from nbtui.core.labels import DELETED, UNLABELED
from nbtui.corpus.documents import Documents
from nbtui.evaluation.active_learning import ActiveLearningQueue
from nbtui.evaluation.label_audit import compute_misclassified_mask, rank_label_errors
from nbtui.evaluation.multi_label_audit import OutOfFoldLabelSets
from nbtui.evaluation.out_of_fold import OutOfFoldPredictions
from nbtui.explain.contributions import AnalyzedText
from nbtui.features.dataset import Dataset
from nbtui.features.duplicates import collect_duplicate_groups
from nbtui.model.classifier import Classifier
from nbtui.workbench.document_search import (
    PREDICTION_FIELD,
    TEXT_FIELD,
    FilterField,
    compute_search_mask,
    parse_search,
)
from nbtui.workbench.edits import get_document_label, make_accept_change
from nbtui.workbench.history import Change
from nbtui.workbench.label_set_validation import LabelSetPredictions
from nbtui.workbench.state import Workbench
from nbtui.workbench.validation import (
    EMPTY_INDICES,
    OutOfFoldClassifier,
    find_labeled_duplicates,
    mask_predictions,
)

type DocumentView = Literal[
    "all", "unlabelled", "likely label errors", "likely missing", "likely spurious", "duplicates"
]

LABEL_ERROR_VIEWS: tuple[DocumentView, ...] = ("likely label errors", "likely missing", "likely spurious")


def list_document_views(workbench: Workbench) -> tuple[DocumentView, ...]:
    """Return the views to step through. A multi-label corpus has one for each kind of label error."""
    error_views = LABEL_ERROR_VIEWS[:1] if workbench.label_scheme.is_exclusive else LABEL_ERROR_VIEWS[1:]
    return ("all", "unlabelled", *error_views, "duplicates")


class LabelDispute(NamedTuple):
    """A label that a document probably should have or, unless `is_missing`, should not."""

    label: str
    is_missing: bool
    probability: float  # out of fold

    def correct_class(self, name: str) -> LabelSet:
        """Return the label set `name` with the error corrected. It is unchanged if that has been done."""
        other_labels = [label for label in get_set_labels(name) if label != self.label]
        return LabelSet([*other_labels, self.label] if self.is_missing else other_labels)


@dataclass(frozen=True, eq=False)
class DocumentQuery:
    view: DocumentView = "all"  # each view has its own default order
    search_text: str = ""  # phrases and filters
    term: str = ""  # if set, only documents that contain this term
    subset_indices: IntArray | None = None  # if set, only these documents
    subset_title: str = ""  # a description of the subset
    sort_field: FilterField | None = None  # None for the order of the view
    is_descending: bool = False
    keeps_subset_order: bool = False  # whether the view "all" has the order of `subset_indices`

    @property
    def is_sorted(self) -> bool:
        return self.sort_field is not None or self.is_descending

    @property
    def is_default(self) -> bool:
        """Whether the query lists every document, in the order of the file."""
        is_filtered = self.search_text or self.term or self.subset_indices is not None
        return self.view == "all" and not (is_filtered or self.is_sorted)

    def with_view(self, view: DocumentView) -> DocumentQuery:
        """Return the same filters for `view`, in its default order."""
        return replace(self, view=view, sort_field=None, is_descending=False)

    def with_sort_field(self, field: FilterField | None) -> DocumentQuery:
        """Return the query in ascending order of `field`, or reversed if it is sorted by `field` already."""
        return replace(
            self, sort_field=field, is_descending=field == self.sort_field and not self.is_descending
        )

    def requires_predictions(self, documents: Documents) -> bool:
        return self.view == "unlabelled" or self.requires_folds(documents)

    def requires_folds(self, documents: Documents) -> bool:
        """Return whether the query needs out-of-fold predictions for labelled documents too."""
        return (
            self.view in LABEL_ERROR_VIEWS
            or self.sort_field == PREDICTION_FIELD
            or parse_search(self.search_text, documents.extra_columns).requires_predictions
        )


@dataclass(frozen=True, eq=False)
class DocumentQueryResult:
    document_indices: IntArray
    duplicate_group_ids: IntArray | None = None  # for each document; negative if labels conflict
    near_duplicate_mask: BoolArray | None = None  # documents without an exact duplicate
    queue: ActiveLearningQueue | None = None  # set if the labelling queue gave the order
    disputes: dict[int, LabelDispute] | None = None  # by document, in a list of multi-label errors

    def get_disputed_label(self, document_index: int | None) -> str:
        """Return the label for which a document is listed, or "" if there is none."""
        dispute = self.disputes.get(document_index) if self.disputes and document_index is not None else None
        return dispute.label if dispute else ""


def run_document_query(
    query: DocumentQuery,
    documents: Documents,
    dataset: Dataset,
    term_id: int,
    out_of_fold: OutOfFoldPredictions | None,
    reviewed_indices: set[int],
    progress: ProgressCallback = ignore_progress,
    *,
    queue: ActiveLearningQueue | None = None,
) -> DocumentQueryResult:
    """Return the documents that match `query`, in its order.

    `term_id` is the id of `query.term`. `reviewed_indices` are omitted from the likely label errors.
    `out_of_fold` and `queue` belong to `dataset`, and may be None unless the query needs them.
    """
    keep_mask = documents.labels != DELETED
    if query.subset_indices is not None:
        keep_mask &= _build_mask(query.subset_indices, len(documents))
    if query.term:
        keep_mask &= _compute_term_mask(dataset, term_id)
    if query.search_text:
        keep_mask &= compute_search_mask(
            parse_search(query.search_text, documents.extra_columns), documents, out_of_fold, progress
        )
    progress("Sorting", None)
    if query.view == "duplicates":
        result = _list_duplicates(dataset)
    elif query.view in LABEL_ERROR_VIEWS:
        assert out_of_fold is not None
        result = _list_label_errors(out_of_fold, query.view, reviewed_indices)
    elif query.view == "unlabelled":
        assert queue is not None
        keep_mask &= documents.labels == UNLABELED  # The queue has the model-labelled documents too.
        result = DocumentQueryResult(queue.document_indices, queue=queue)
    elif query.keeps_subset_order and query.subset_indices is not None:
        result = DocumentQueryResult(query.subset_indices)
    else:
        result = DocumentQueryResult(np.arange(len(documents)))
    indices = result.document_indices[keep_mask.take(result.document_indices)]
    if query.sort_field:
        values = _get_sort_values(query.sort_field, documents, out_of_fold).gather(indices).alias("value")
        table = values.to_frame().with_columns(index=indices)
        table = table.sort("value", descending=query.is_descending, nulls_last=True, maintain_order=True)
        indices = table["index"].to_numpy()
    elif query.is_descending:
        indices = indices[::-1]
    return replace(result, document_indices=indices)


def create_query_task(
    workbench: Workbench, query: DocumentQuery
) -> Callable[[ProgressCallback], DocumentQueryResult]:
    """Return a task for another thread that runs `query`, after any predictions that it lacks."""
    documents = workbench.documents
    dataset = workbench.dataset
    term_id = int(workbench.classifier.vectorizer.find_term_ids([query.term])[0])
    reviewed_indices = workbench.history.get_reviewed_indices()
    current_validation = workbench.current_validation
    runner = workbench.create_validation_runner()
    hidden_indices = workbench.hidden_prediction_indices

    def run_query(progress: ProgressCallback) -> DocumentQueryResult:
        validation = current_validation
        if query.requires_folds(documents) and not (validation and validation.has_folds):
            validation = runner.predict_all_documents(progress)
        elif query.requires_predictions(documents) and not validation:
            validation = runner.predict_unlabeled(progress)
        out_of_fold = mask_predictions(validation.out_of_fold, hidden_indices) if validation else None
        queue = validation.queue if validation else None
        return run_document_query(
            query, documents, dataset, term_id, out_of_fold, reviewed_indices, progress, queue=queue
        )

    return run_query


def create_view_count_task(workbench: Workbench) -> Callable[[ProgressCallback], dict[DocumentView, int]]:
    """Return a task for another thread that counts each view. It omits label errors until they are known."""
    labels = workbench.documents.labels
    dataset = workbench.dataset
    validation = workbench.current_validation
    reviewed_indices = workbench.history.get_reviewed_indices()
    error_views = [view for view in list_document_views(workbench) if view in LABEL_ERROR_VIEWS]

    def count_documents(progress: ProgressCallback) -> dict[DocumentView, int]:
        counts: dict[DocumentView, int] = {
            "all": int(np.count_nonzero(labels != DELETED)),
            "unlabelled": int(np.count_nonzero(labels == UNLABELED)),
        }
        if validation and validation.has_folds:
            for view in error_views:
                errors = _list_label_errors(validation.out_of_fold, view, reviewed_indices)
                counts[view] = len(errors.document_indices)
            progress("Finding duplicates", None)  # The validation has already grouped them.
            counts["duplicates"] = len(collect_duplicate_groups(dataset).document_indices)
        return counts

    return count_documents


def _list_label_errors(
    out_of_fold: OutOfFoldPredictions, view: DocumentView, reviewed_indices: set[int]
) -> DocumentQueryResult:
    """List the documents of one of `LABEL_ERROR_VIEWS`, except `reviewed_indices`, the likeliest first."""
    if isinstance(out_of_fold, LabelSetPredictions):
        disputes = _collect_disputes(out_of_fold.label_sets, view)
        indices = [index for index in disputes if index not in reviewed_indices]
        return DocumentQueryResult(np.array(indices, np.int64), disputes=disputes)
    error_mask = compute_misclassified_mask(out_of_fold)
    error_mask[list(reviewed_indices)] = False
    ranked_indices = rank_label_errors(out_of_fold)
    return DocumentQueryResult(ranked_indices[error_mask.take(ranked_indices)])


def _collect_disputes(predictions: OutOfFoldLabelSets, view: DocumentView) -> dict[int, LabelDispute]:
    """Return each document's likeliest error. If `view` has both kinds, they alternate."""
    kinds = {"likely missing": [True], "likely spurious": [False]}.get(view, [True, False])
    ranked_disputes = []
    for is_missing in kinds:
        table = predictions.missing if is_missing else predictions.spurious
        columns = (column[table.is_likely_error].tolist() for column in table[:3])
        for rank, (index, class_index, probability) in enumerate(zip(*columns, strict=True)):
            dispute = LabelDispute(predictions.classes[class_index], is_missing, probability)
            ranked_disputes.append((rank, index, dispute))
    disputes: dict[int, LabelDispute] = {}
    for _, index, dispute in sorted(ranked_disputes):
        disputes.setdefault(index, dispute)
    return disputes


def make_correction_change(
    workbench: Workbench, document_indices: IntArray, disputes: dict[int, LabelDispute]
) -> Change:
    """Return `make_accept_change` for the `disputes` of `document_indices`. Their other labels stay."""
    documents = workbench.documents
    labels = set(workbench.classes)
    indices = [index for index in document_indices.tolist() if disputes[index].label in labels]
    names = [disputes[index].correct_class(get_document_label(documents, index)) for index in indices]
    codes = np.full(len(documents), -1, np.int32)
    classes, codes[indices] = workbench.label_scheme.add_classes(documents.classes, names)
    return make_accept_change(documents, document_indices, codes, classes)


def _list_duplicates(dataset: Dataset) -> DocumentQueryResult:
    duplicates = collect_duplicate_groups(dataset)
    indices = duplicates.document_indices
    group_ids = np.zeros(len(dataset), np.int64)
    group_ids[indices] = np.where(duplicates.conflict_mask, -1, 1) * (duplicates.group_ids + 1)
    return DocumentQueryResult(
        indices, group_ids, _build_mask(indices[duplicates.near_duplicate_mask], len(dataset))
    )


def _get_sort_values(
    field: FilterField, documents: Documents, out_of_fold: OutOfFoldPredictions | None
) -> pl.Series:
    """Return `field` as numbers if all are numeric, and otherwise as lower-case text. A blank is null."""
    if field.is_column:
        values = documents.extra_columns[field.name]
    elif field == TEXT_FIELD:
        values = documents.texts
    else:
        codes: IntArray = documents.labels
        classes = documents.classes
        if field == PREDICTION_FIELD:
            assert out_of_fold is not None
            codes = out_of_fold.predicted_labels
            classes = out_of_fold.classes
        values = pl.Series([*classes, ""]).gather(np.where(codes >= 0, codes, len(classes)))
    values = values.str.strip_chars().replace("", None)
    numbers = values.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == values.null_count() else values.str.to_lowercase()


def _compute_term_mask(dataset: Dataset, term_id: int) -> BoolArray:
    """Return which documents contain a term. A subword is found through the words that contain it."""
    vocabulary = dataset.vocabulary
    if term_id < 0 or not vocabulary.get_subword_mask(np.array([term_id]))[0]:
        return dataset.find_documents_with_term(term_id)
    words = vocabulary.get_word_ids()
    subwords, sizes = vocabulary.subword_index.get_subword_ids(words)
    has_subword = _build_mask(words.repeat(sizes)[subwords == term_id], len(vocabulary))
    return np.concatenate(
        [
            matrix.sum_by_row(has_subword.take(matrix.term_ids).astype(np.int32)) > 0
            for matrix in dataset.blocks
        ]
    )


def _build_mask(document_indices: IntArray, size: int) -> BoolArray:
    mask = np.zeros(size, bool)
    mask[document_indices] = True
    return mask


class DocumentSelection:
    """The documents that the user has marked for a bulk edit."""

    def __init__(self) -> None:
        self.document_indices: IntArray = np.zeros(0, np.int64)  # ascending

    def __len__(self) -> int:
        return len(self.document_indices)

    def __contains__(self, document_index: int) -> bool:
        insertion_index = self.document_indices.searchsorted(document_index)
        return bool(insertion_index < len(self) and self.document_indices[insertion_index] == document_index)

    def toggle_document(self, document_index: int) -> None:
        insertion_index = self.document_indices.searchsorted(document_index)
        if document_index in self:
            self.document_indices = np.delete(self.document_indices, insertion_index)
        else:
            self.document_indices = np.insert(self.document_indices, insertion_index, document_index)

    def toggle_all(self, visible_indices: IntArray) -> None:
        if len(self) == len(visible_indices):
            self.clear_selection()
        else:
            self.document_indices = np.sort(visible_indices).astype(np.int64)

    def restrict_to_indices(self, visible_indices: IntArray) -> None:
        """Unmark the documents that are not visible, so that no edit affects them unseen."""
        if len(self):
            self.document_indices = self.document_indices[
                np.isin(self.document_indices, visible_indices, kind="table")
            ]

    def clear_selection(self) -> None:
        self.document_indices = np.zeros(0, np.int64)


def get_out_of_fold_classifier(workbench: Workbench, document_index: int) -> OutOfFoldClassifier:
    """Return the classifier behind one document's out-of-fold prediction.

    A document cannot be subtracted from learned weights, so for those it is the full model.
    """
    if workbench.settings.has_learned_weights:
        return OutOfFoldClassifier(workbench.classifier, EMPTY_INDICES)
    folds = workbench.reusable_validation.near_duplicate_classifiers if workbench.reusable_validation else []
    out_of_fold = next((fold for fold in folds if document_index in fold.excluded_indices), None)
    if out_of_fold is None:
        dataset = workbench.dataset.drop_model_labels()
        out_of_fold = OutOfFoldClassifier.from_excluded_documents(
            workbench.reference_classifier, dataset, find_labeled_duplicates(dataset, document_index)
        )
    if out_of_fold.classifier.settings != workbench.settings:  # it was made under other priors or thresholds
        out_of_fold = replace(
            out_of_fold, classifier=Classifier.from_counts(out_of_fold.classifier.counts, workbench.settings)
        )
    calibration = workbench.reference_classifier.calibration
    return replace(out_of_fold, classifier=out_of_fold.classifier.with_calibration(calibration))


def get_document_classifier(workbench: Workbench, document_index: int) -> OutOfFoldClassifier:
    """Return `get_out_of_fold_classifier`, or one with no classes if the document's prediction is hidden."""
    if document_index in workbench.hidden_prediction_indices:
        return OutOfFoldClassifier.create_untrained(workbench.classifier)
    return get_out_of_fold_classifier(workbench, document_index)


def compute_held_out_document_scores(workbench: Workbench, document_index: int) -> FloatArray:
    """Return one document's out-of-fold score for each class; -inf for a lost class."""
    classifier = get_out_of_fold_classifier(workbench, document_index).classifier
    scores = np.full(len(workbench.classifier.classes), -np.inf)
    if classifier.classes:
        analyzed_text = AnalyzedText.from_text(classifier, workbench.documents.texts[document_index])
        scores[workbench.classifier.statistics.get_class_indices(classifier.statistics.class_codes)] = (
            analyzed_text.scores[:, 0]
        )
    return scores
