"""The Classifier pane: the current document, its prediction and its explanation, which follow every key."""

from bisect import bisect_right
from collections import defaultdict
from functools import partial

from rich.text import Text
from textual import events
from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.geometry import Size
from textual.widget import Widget
from textual.widgets.text_area import Location

from nbtui.core.errors import InputError
from nbtui.core.formatting import LOG_BASES
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.counterfactuals import Counterfactual, find_counterfactual
from nbtui.explain.explanation import build_explanation
from nbtui.features.vectorizer import extract_words_with_negation
from nbtui.report.counterfactuals import render_counterfactual
from nbtui.report.highlighting import get_term_style, iter_word_spans, render_highlighted_text
from nbtui.report.layout import TextLines, stack_blocks, wrap_paragraph
from nbtui.report.neighbors import render_nearest_words
from nbtui.text.normalization import get_word_rules
from nbtui.tui.dialogs.picker import Picker
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.explore.active_document import ActiveDocument, ActiveDocumentChanged
from nbtui.tui.tabs.explore.answer_check import AnswerCheckDialog
from nbtui.tui.tabs.explore.corpus import DocumentsLinked
from nbtui.tui.tabs.explore.live_input import LiveInput
from nbtui.tui.tabs.explore.solution import copy_prediction, copy_solution
from nbtui.tui.tabs.explore.subwords import show_subword_breakdown
from nbtui.tui.tabs.pane import Pane
from nbtui.tui.tabs.text_view import EXPLAINED_LABEL_META, LabelSetView
from nbtui.tui.widgets.scrolling_lines import ScrollingLines
from nbtui.tui.workflows.edit import create_label_picker
from nbtui.tui.workflows.open import DEFAULT_EXAMPLE_TEXT
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.edits import make_add_change
from nbtui.workbench.validation import HIDDEN_PREDICTION_MESSAGE

_SEARCH_DEBOUNCE_SECONDS = 0.25
_MAX_COUNTERFACTUAL_TEXT_LENGTH = 20_000  # characters; the full explanation searches any text
_MAX_COUNTERFACTUAL_WORDS = 4
_MIN_FULL_TEXT_LINES = 4
_EMPTY_MESSAGE_HEIGHT = 4
_LOG_BASE_CYCLE = (None, *LOG_BASES)
_TEXT_INPUT_ACTIONS = ("add", "find_word", "clear")
_DOCUMENT_ACTION_PREFIXES = ("next_log_base", "check_answer", "copy_", "show_subwords", "choose_label")


class ClassifierPane(Pane):
    """While it `is_expanded`, it has the full explanation, which takes the focus and scrolls."""

    HELP_SECTION = "Classifier"
    DEFAULT_CSS = """
    ClassifierPane { padding: 0 0 0 1; }
    ClassifierPane > LiveInput {
        height: auto;
        max-height: 4;
        margin-right: 1;
        padding: 0;
        background: $surface;
        scrollbar-size-vertical: 0;
    }
    ClassifierPane.low > LiveInput { max-height: 2; }
    ClassifierPane > ScrollingLines { height: 1fr; }
    """
    ACTIONS = (
        Action(
            "enter",
            "open_details",
            "Show the full explanation; there, open a word into its parts",
            "explain",
            is_in_palette=False,
        ),
        Action("ctrl+l", "add", "Add the typed text to the corpus under a label", "add"),
        Action("ctrl+f", "find_word", "List the documents that contain the word at the cursor", "find word"),
        Action("ctrl+u", "clear", "Clear the text", "clear", has_priority=True),
        Action(
            "m", "next_log_base", "Show the explanation in logs of base e, 2 or 10, or in fractions", "logs"
        ),
        Action(
            "h",
            "check_answer",
            "Check a hand calculation, and name its mistake",
            "check",
            synonyms="answer homework",
        ),
        Action(
            "right",
            "step_label(1)",
            "Explain the previous or next label of a multi-label model",
            "label",
            "←→",
            is_in_palette=False,
        ),
        Action("left", "step_label(-1)", "", is_in_palette=False),
        Action("", "choose_label", "Explain another label of a multi-label model"),
        Action("c", "copy_prediction", "Copy the prediction to the clipboard"),
        Action("C", "copy_solution", "Copy the explanation to the clipboard, as Markdown", "copy"),
        Action(
            "",
            "show_subwords",
            "Open a word of the explanation into its parts",
            synonyms="subwords embedding",
        ),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._active_document = session.get_shared_state(ActiveDocument)
        self.text_input = LiveInput(DEFAULT_EXAMPLE_TEXT, "Type or paste a text to classify")
        self.text_input.edit_callback = self._select_typed_text
        self.text_input.highlight_callback = self._highlight_row
        self.explanation_view = ScrollingLines(self._render_lines)
        self.explanation_view.can_focus = False
        self.is_expanded = False
        self._displayed_analysis: AnalyzedText | None = None
        self._word_spans: dict[int, list[tuple[int, int, str]]] = {}  # by line of the text input
        self._counterfactual: Counterfactual | None = None
        self._has_counterfactual_result = False
        self._nearest_word_lines: TextLines = []
        self._panel_lines: TextLines = []
        self._panel_lines_key: object = None

    @property
    def focus_target(self) -> Widget:
        return self.explanation_view if self.is_expanded else self.text_input

    @property
    def title_text(self) -> str:
        return "Explanation" if self.is_expanded else self.HELP_SECTION

    def compose(self) -> ComposeResult:
        yield self.text_input
        yield self.explanation_view

    def on_mount(self) -> None:
        self.session.events.watch(self.refresh_if_displayed, ActiveDocumentChanged, owner=self, is_first=True)

    def on_descendant_focus(self) -> None:
        if self.screen.focused is self.text_input:
            self._select_typed_text()

    def focus_pane(self) -> None:
        self.set_displayed(True)
        if not self.is_expanded:
            self._select_typed_text()
        super().focus_pane()

    def prepare_action(self, action_string: str) -> None:
        """Keep the focus for an action on the current document, which a move of the focus could replace."""
        if not action_string.startswith(_DOCUMENT_ACTION_PREFIXES):
            self.focus_pane()

    def should_show_action(self, action_string: str) -> bool:
        if action_string == "open_details":
            return not self.is_expanded
        if action_string.startswith("step_label"):
            return self.is_expanded and isinstance(self._active_document.text_view, LabelSetView)
        return (action_string in _TEXT_INPUT_ACTIONS) == (self.screen.focused is self.text_input)

    def set_expanded(self, is_expanded: bool) -> None:
        self.is_expanded = self.explanation_view.can_focus = is_expanded
        self.explanation_view.top_line = 0
        if is_expanded:  # It has more to compute in the background.
            self._displayed_analysis = None
        self.refresh_if_displayed()

    def _select_typed_text(self) -> None:
        self._active_document.select_typed_text(self.text_input.value)

    def refresh_content(self) -> None:
        active_document = self._active_document
        is_typed_text = active_document.document_index is None
        self.text_input.display = is_typed_text
        if is_typed_text:
            self._update_word_spans()
            self.text_input.refresh()
        folded_length = len(self.text_input.folded_text) if is_typed_text else 0
        self.set_caption(
            f"logs in base {active_document.log_base}" if active_document.log_base else "",
            f"{folded_length:,} more characters above" if folded_length else "",
            "stale weights" if self.workbench.has_stale_weights else "",
            "analyzing…" if active_document.is_analysis_pending else "",
        )
        if active_document.explained_text is not self._displayed_analysis:
            self._displayed_analysis = active_document.explained_text
            self._schedule_counterfactual_search(active_document.explained_text)
            self._schedule_nearest_word_search(active_document.explained_text)
        if not active_document.is_analysis_pending:
            self.explanation_view.redraw_content()

    def _schedule_counterfactual_search(self, analyzed_text: AnalyzedText) -> None:
        def show_counterfactual(counterfactual: Counterfactual | None) -> None:
            if analyzed_text is self._displayed_analysis:
                self._counterfactual = counterfactual
                self._has_counterfactual_result = True
                self.refresh_if_displayed()

        self._counterfactual = None
        self._has_counterfactual_result = False
        is_affordable = self.is_expanded or len(analyzed_text.text) <= _MAX_COUNTERFACTUAL_TEXT_LENGTH
        if is_affordable and self._active_document.text_view.HAS_COUNTERFACTUAL:
            search = partial(find_counterfactual, analyzed_text)
            self.session.run_in_background(
                "counterfactual", search, show_counterfactual, _SEARCH_DEBOUNCE_SECONDS
            )

    def _schedule_nearest_word_search(self, analyzed_text: AnalyzedText) -> None:
        """The first search of a model embeds its vocabulary, which is too slow for a key handler."""

        def show_nearest_words(lines: TextLines) -> None:
            if analyzed_text is self._displayed_analysis:
                self._nearest_word_lines = lines
                self.refresh_if_displayed()

        self._nearest_word_lines = []
        if self.is_expanded and analyzed_text.classifier.settings.embeddings:
            self.session.run_in_background(
                "nearest words",
                lambda _: render_nearest_words(build_explanation(analyzed_text)),
                show_nearest_words,
                _SEARCH_DEBOUNCE_SECONDS,
            )

    def _update_word_spans(self) -> None:
        text = self.text_input.unfolded_text
        analyzed_text = self._active_document.analyzed_text
        if text == analyzed_text.text:
            words = analyzed_text.text_terms.words
        else:
            words = extract_words_with_negation(text, self.workbench.settings)
        self._word_spans = defaultdict(list)
        line_index = line_start = 0
        for start, stop, word in iter_word_spans(text, words, get_word_rules(self.workbench.settings)):
            while (line_end := text.find("\n", line_start, start)) >= 0:
                line_index += 1
                line_start = line_end + 1
            self._word_spans[line_index].append((start - line_start, stop - line_start, word))

    def _highlight_row(self, row: Text, location: Location) -> None:
        line_index, column = location
        analyzed_text = self._active_document.explained_text
        palette = self._active_document.palette
        for start, stop, word in self._word_spans.get(line_index, ()):
            if stop > column and start < column + len(row):
                row.stylize(
                    get_term_style(analyzed_text, word, palette), max(start - column, 0), stop - column
                )

    def _render_lines(self, size: Size) -> TextLines:
        active_document = self._active_document
        analyzed_text = active_document.analyzed_text
        classes = analyzed_text.classifier.classes
        lines = self._render_document(size)
        if not classes:
            message = Text(self._format_empty_message(), self.session.colors.muted)
            return [*lines, Text(), *wrap_paragraph(size.width, message)]
        panel = active_document.text_view.create_panel(
            active_document.palette, size.width, active_document.log_base
        )
        if self.is_expanded:
            lines += panel.render_full(self._counterfactual, is_searching=not self._has_counterfactual_result)
            return stack_blocks([lines, self._nearest_word_lines])
        # The counterfactual arrives in a later frame, and changes only the last line.
        panel_height = size.height - len(lines) - 1
        cache_key = (
            active_document.text_view,
            self.session.palette,
            size.width,
            panel_height,
            panel.log_base,
        )
        if cache_key != self._panel_lines_key:
            self._panel_lines_key = cache_key
            self._panel_lines = panel.render_fitted(panel_height)
        lines += self._panel_lines
        if self._counterfactual:
            lines += [Text()] * (size.height - len(lines) - 1)
            lines.append(
                render_counterfactual(
                    self._counterfactual, classes, panel.palette, _MAX_COUNTERFACTUAL_WORDS, size.width // 3
                )
            )
        return lines[: size.height]

    def _render_document(self, size: Size) -> TextLines:
        """Render the description and the text of a corpus document. The typed text is in `text_input`."""
        active_document = self._active_document
        if active_document.document_index is None:
            return []
        analyzed_text = active_document.explained_text
        has_prediction = bool(analyzed_text.classifier.classes)
        max_line_count = size.height // 5 if has_prediction else size.height - _EMPTY_MESSAGE_HEIGHT
        max_line_count = max(max_line_count, _MIN_FULL_TEXT_LINES if self.is_expanded else 1)
        lines = render_highlighted_text(analyzed_text, active_document.palette, size.width, max_line_count)
        if not has_prediction:
            lines = [Text(line.plain) for line in lines]
        return [active_document.render_description(size.width), *lines]

    def _format_empty_message(self) -> str:
        if self._active_document.is_prediction_hidden:
            return HIDDEN_PREDICTION_MESSAGE
        if self.workbench.settings.accepts_unlabeled and not self.workbench.classes:
            return "There are no classes yet. Press F4 to start labelling, or K on a word in a table."
        if self._active_document.document_index is None:
            return "There are no classes yet. Type a document here, and press ctrl+l to give it one."
        return "A held-out prediction needs another document with a label."

    def action_clear(self) -> None:
        self.text_input.value = ""

    async def action_open_details(self) -> None:
        if self.is_expanded:
            self.action_show_subwords()
        else:
            await self.app.run_action("explain", self.parent)

    def on_click(self, event: events.Click) -> None:
        if label := event.style.meta.get(EXPLAINED_LABEL_META):
            self._active_document.select_explained_label(label)

    def action_step_label(self, step: int) -> None:
        view = self._active_document.text_view
        if not (self.is_expanded and isinstance(view, LabelSetView)):
            raise SkipAction
        labels = view.ranked_labels
        label_index = labels.index(view.explained_label)
        self._active_document.select_explained_label(labels[(label_index + step) % len(labels)])

    @ui_workflow
    async def action_choose_label(self) -> None:
        self._active_document.require_explainable_analysis()
        view = self._active_document.text_view
        if not isinstance(view, LabelSetView):
            raise InputError(
                "This model has one class for each document, so its classes are explained together."
            )
        choices = [(label, self.session.palette.render_label(label)) for label in view.ranked_labels]
        label = await self.session.app.show_dialog(Picker("Explain which label?", choices))
        self._active_document.select_explained_label(label)

    def action_next_log_base(self) -> None:
        base_index = _LOG_BASE_CYCLE.index(self._active_document.log_base)
        self._active_document.log_base = _LOG_BASE_CYCLE[(base_index + 1) % len(_LOG_BASE_CYCLE)]
        self.refresh_if_displayed()

    @ui_workflow
    async def action_check_answer(self) -> None:
        analyzed_text = self._active_document.require_explainable_analysis()
        await self.session.app.show_dialog(AnswerCheckDialog(analyzed_text, self._active_document.log_base))

    @ui_workflow
    async def action_show_subwords(self) -> None:
        active_document = self._active_document
        await show_subword_breakdown(
            self.session, active_document.require_explainable_analysis(), active_document.palette
        )

    @ui_workflow
    async def action_copy_prediction(self) -> None:
        copy_prediction(self.session)

    @ui_workflow
    async def action_copy_solution(self) -> None:
        await copy_solution(self.session)

    @ui_workflow
    async def action_add(self) -> None:
        self._select_typed_text()
        text = self.text_input.value
        self.workbench.validate_change(make_add_change(self.workbench.documents, text, ""))
        analyzed_text = self._active_document.get_current_analysis()
        ranked_labels = [analyzed_text.classifier.classes[index] for index in analyzed_text.class_ranking]
        picker = create_label_picker(self.session, "Add to the corpus as", ranked_labels)
        label = await self.session.app.show_dialog(picker)
        await self.session.apply_change(make_add_change(self.workbench.documents, text, label))
        self.text_input.select_all()  # The prediction stays in view, and the next key starts a new text.

    @ui_workflow
    async def action_find_word(self) -> None:
        line_index, column = self.text_input.cursor_location
        spans = self._word_spans.get(line_index)
        if not spans:
            raise InputError("Put the cursor on a word first.")
        _, _, word = spans[max(bisect_right(spans, column, key=lambda span: span[0]) - 1, 0)]
        self.post_message(DocumentsLinked(DocumentQuery(term=word), self.focus_pane))
