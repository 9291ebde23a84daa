"""The current document, which every pane of Explore describes: the typed text or a document of the corpus."""

import numpy as np
from rich.text import Text

from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.labels import DELETED
from nbtui.explain.contributions import AnalyzedText
from nbtui.model.classifier import Classifier
from nbtui.report.formatting import ClassPalette
from nbtui.tui.events import ChangeApplied, Event, ValidationUpdated, WeightsRefitted
from nbtui.tui.session import Session
from nbtui.tui.tabs.text_view import TextView, create_text_view
from nbtui.workbench.document_query import get_document_classifier
from nbtui.workbench.edits import get_document_label
from nbtui.workbench.validation import EMPTY_INDICES, HIDDEN_PREDICTION_MESSAGE

_MAX_SYNCHRONOUS_TEXT_LENGTH = 5_000  # characters; analyzing more on every key would delay the typing
_ANALYSIS_DEBOUNCE_SECONDS = 0.3
_TASK_GROUP = "text analysis"


class ActiveDocumentChanged(Event):
    """Another text is the current document, or its analysis has finished."""


class ActiveDocument:
    """Get it with `Session.get_shared_state`. It is analyzed on demand, so a hidden tab costs nothing.

    A document of the corpus is held out of the model. The exception is one that was just edited, because
    the counts would otherwise not show the edit.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._workbench = session.workbench
        self.document_index: int | None = None  # None for the typed text
        self.typed_text = ""
        self.log_base: str | None = None  # in which the explanation is displayed and exported
        self.is_analysis_pending = False  # whether `analyzed_text` is of an earlier state of a long text
        self._is_transient = False  # whether the document is the first since the typed text
        self._edited_index: int | None = None
        self._typed_analysis = AnalyzedText.from_text(self._workbench.classifier, "")
        self._analysis: AnalyzedText | None = None
        self._preferred_label = ""
        self._text_view: TextView | None = None
        self._held_out_indices: IntArray = EMPTY_INDICES
        session.events.subscribe(ChangeApplied, self._handle_change, is_first=True)
        session.events.watch(self._discard_analysis, WeightsRefitted, is_first=True)
        session.events.watch(self._handle_validation, ValidationUpdated, is_first=True)

    @property
    def analyzed_text(self) -> AnalyzedText:
        if self._analysis is None:
            self._analysis = self._analyze_text()
        return self._analysis

    @property
    def text_view(self) -> TextView:
        view = self._text_view
        if view is None or (view.analyzed_text, view.preferred_label) != (
            self.analyzed_text,
            self._preferred_label,
        ):
            view = self._text_view = create_text_view(self.analyzed_text, self._preferred_label)
        return view

    @property
    def explained_text(self) -> AnalyzedText:
        """`analyzed_text` or, for a multi-label model, the text under one label against its absence."""
        return self.text_view.explained_text

    def select_explained_label(self, label: str) -> None:
        """Explain `label` of a multi-label model for this document. "" stands for the most probable."""
        if label != self._preferred_label:
            self._preferred_label = label
            self._publish_change()

    @property
    def displayed_classifier(self) -> Classifier:
        """The model that every pane displays: that of `analyzed_text`, unless it can predict nothing."""
        classifier = self.analyzed_text.classifier
        return (
            classifier
            if self.document_index is not None and classifier.classes
            else self._workbench.classifier
        )

    @property
    def label(self) -> str:
        """The document's label; empty if it has none."""
        if self.document_index is None:
            return ""
        return get_document_label(self._workbench.documents, self.document_index)

    @property
    def palette(self) -> ClassPalette:
        return self.text_view.create_palette(self._session.palette, self.label)

    @property
    def is_prediction_hidden(self) -> bool:
        """Whether the document is an unlabelled one of the validation sample."""
        return (
            self.document_index is not None
            and self.document_index in self._workbench.hidden_prediction_indices
        )

    @property
    def _uses_full_model(self) -> bool:
        return self.document_index in (None, self._edited_index) and not self.is_prediction_hidden

    def select_document(self, document_index: int | None) -> None:
        """Make a document current or, with None, the typed text."""
        if document_index != self.document_index:
            self._is_transient = self.document_index is None
            self.document_index = document_index
            self._preferred_label = ""
            if document_index != self._edited_index:
                self._edited_index = None
            self._discard_analysis()
            self._publish_change()

    def select_typed_text(self, text: str) -> None:
        is_long_edit = self.document_index is None and len(text) > _MAX_SYNCHRONOUS_TEXT_LENGTH
        if self.document_index is None and text == self.typed_text:
            return
        previous_analysis = self.analyzed_text if is_long_edit else None
        self.document_index = self._edited_index = None
        self.typed_text = text
        self._preferred_label = self._preferred_label if text else ""
        if previous_analysis and previous_analysis.text != text:
            self._schedule_analysis()
        else:
            self._discard_analysis()
        self._publish_change()

    def clear_transient_selection(self) -> None:
        """Restore the typed text if the focus only passed through the corpus."""
        if self._is_transient and self.typed_text.strip():
            self.select_document(None)

    def restore_document(self, document_index: int | None) -> None:
        """Select a document that was current earlier, or the typed text if it has been deleted."""
        self.select_document(document_index if self._has_document(document_index) else None)
        self._is_transient = False

    def get_excluded_indices(self) -> IntArray:
        """Return the labelled documents that the model of `analyzed_text` was not trained on."""
        if not self.analyzed_text.classifier.classes or self._uses_full_model:
            return EMPTY_INDICES
        if self._workbench.settings.has_learned_weights:
            return EMPTY_INDICES
        return np.union1d(self._held_out_indices, self._workbench.dataset.model_labeled_indices)

    def describe_exclusions(self) -> str:
        """Return "without #2" or "without #2 and 3 others", or "" if the full model is displayed."""
        excluded_indices = self.get_excluded_indices()
        if self.document_index is None or not len(excluded_indices):
            return ""
        if self.document_index not in excluded_indices:
            return f"without {format_count(len(excluded_indices), 'document')}"
        other_count = len(excluded_indices) - 1
        return f"without #{self.document_index + 1}" + (
            f" and {format_count(other_count, 'other')}" if other_count else ""
        )

    def render_description(self, width: int) -> Text:
        """Render the document's number and label, and which model is displayed, in about `width` cells."""
        assert self.document_index is not None
        workbench = self._workbench
        label = self.label
        label_text = self.palette.render_short_label(label, width // 2) if label else Text("unlabelled")
        parts = [Text.assemble((f"#{self.document_index + 1} ", "bold"), label_text)]
        colors = self._session.colors
        if label and workbench.documents.is_model_labeled[self.document_index]:
            parts.append(Text("model-labelled", colors.muted))
        if exclusions := self.describe_exclusions():
            parts.append(Text(f"held out: trained {exclusions}", colors.accent))
        elif label and self.analyzed_text.classifier.classes:
            parts.append(Text("in the training set", colors.muted))
            validation = workbench.current_validation
            if (
                validation
                and validation.has_folds
                and (prediction := workbench.get_suggested_label(self.document_index))
            ):
                parts.append(
                    Text.assemble(("held out: ", colors.muted), self.palette.render_label(prediction))
                )
        return Text(" · ").join(parts)

    def get_current_analysis(self) -> AnalyzedText:
        """Return `analyzed_text`, after finishing any pending analysis on this thread."""
        if self.is_analysis_pending:
            self._discard_analysis()
            self._publish_change()
        return self.analyzed_text

    def require_explainable_analysis(self) -> AnalyzedText:
        """Return the current `explained_text`, or raise `InputError` if there is no prediction to explain."""
        if self.is_prediction_hidden:
            raise InputError(HIDDEN_PREDICTION_MESSAGE)
        if not self.get_current_analysis().classifier.classes:
            article = "a" if self.document_index is None else "another"
            raise InputError(
                f"There is nothing to explain until the corpus has {article} labelled document, or a keyword."
            )
        return self.explained_text

    def _analyze_text(self) -> AnalyzedText:
        workbench = self._workbench
        if self.document_index is None:
            if self._typed_analysis.text == self.typed_text:
                self._typed_analysis = self._typed_analysis.with_classifier(workbench.classifier)
            else:
                self._typed_analysis = AnalyzedText.from_text(workbench.classifier, self.typed_text)
            return self._typed_analysis
        text = workbench.documents.texts[self.document_index]
        if self._uses_full_model:
            return AnalyzedText.from_text(workbench.classifier, text)
        held_out = get_document_classifier(workbench, self.document_index)
        self._held_out_indices = held_out.excluded_indices
        return AnalyzedText.from_text(held_out.classifier, text)

    def _schedule_analysis(self) -> None:
        classifier = self._workbench.classifier
        text = self.typed_text

        def analyze_text(progress: ProgressCallback) -> AnalyzedText:
            analyzed_text = AnalyzedText.from_text(classifier, text)
            progress("Analyzing", None)
            return analyzed_text.precompute_properties()

        def store_analysis(analyzed_text: AnalyzedText) -> None:
            self._analysis = self._typed_analysis = analyzed_text
            self.is_analysis_pending = False
            self._publish_change()

        self._session.run_in_background(_TASK_GROUP, analyze_text, store_analysis, _ANALYSIS_DEBOUNCE_SECONDS)
        self.is_analysis_pending = True

    def _discard_analysis(self) -> None:
        if self.is_analysis_pending:
            self._session.app.cancel_background_tasks(_TASK_GROUP)
            self.is_analysis_pending = False
        self._analysis = None

    def _publish_change(self) -> None:
        self._session.events.publish(ActiveDocumentChanged())

    def _has_document(self, document_index: int | None) -> bool:
        labels = self._workbench.documents.labels
        return (
            document_index is not None and document_index < len(labels) and labels[document_index] != DELETED
        )

    def _handle_change(self, event: ChangeApplied) -> None:
        self._is_transient = False
        if len(event.change.document_indices):
            indices = event.change.document_indices
            self._edited_index = int(indices[0]) if len(indices) == 1 else None
        if not self._has_document(self.document_index):
            self.document_index = None
        self._discard_analysis()

    def _handle_validation(self) -> None:
        """The near-duplicates and the calibration are known only now. A long text waits for its next edit."""
        if self.document_index is not None or len(self.typed_text) <= _MAX_SYNCHRONOUS_TEXT_LENGTH:
            self._discard_analysis()
