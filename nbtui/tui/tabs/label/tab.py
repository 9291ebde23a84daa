"""The Label tab, which leads from unlabelled texts to a classifier in four steps."""

from functools import partial

from rich.style import Style
from rich.text import Text
from textual.geometry import Size, clamp

from nbtui.core.errors import InputError
from nbtui.report.layout import TextLines
from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.runtime.actions import Action, create_key_click_style
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import (
    ZOOM_ACTION,
    DashboardTab,
    Panel,
    TextPanel,
    ToolbarChoice,
    render_centered_message,
)
from nbtui.tui.tabs.data.workflows import import_documents
from nbtui.tui.tabs.label.classes import ClassForm, ClassListPanel
from nbtui.tui.tabs.label.documents import DocumentPanel, LabelSetDocumentPanel
from nbtui.tui.tabs.label.keywords import KeywordsPanel, UnavailableKeywordsPanel
from nbtui.tui.tabs.label.model import ModelPanel, offer_embeddings
from nbtui.tui.tabs.label.predictions import PredictionsPanel
from nbtui.tui.tabs.label.step import InstructedPanel, StepPanel
from nbtui.tui.tabs.label.topics import TopicsPanel
from nbtui.tui.widgets.split_layout import Column, Row, Slot, Split
from nbtui.tui.workflows.export import get_prediction_sources
from nbtui.workbench.embedding_offer import should_offer_embeddings
from nbtui.workbench.labeling import (
    CATCH_ALL_NAME,
    count_pending_documents,
    has_only_class_names,
    make_new_classes_change,
    require_digit_label,
)
from nbtui.workbench.topic_sets import TopicScope

_MIN_WIDTH_FOR_SIDEBAR = 170
_SIDEBAR_WIDTH = 72
_MODEL_WIDTHS = (37, 48)
_MODEL_HEIGHTS = (7, 9)
_TABLE_CHROME_HEIGHT = 3


class _EmptyPanel(TextPanel, can_focus=True):
    """Replaces the other panels while there are no documents."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def render_panel(self, size: Size) -> TextLines:
        if self._session.workbench.standalone_classifier:
            message = "This model is open without its documents, so there is nothing to label."
        else:
            message = "There are no documents to label yet."
        return render_centered_message(message, size, self._session.colors.muted)


class LabelTab(DashboardTab):
    """One step is shown at a time. The classes and the model stay in view."""

    TITLE = HELP_SECTION = "Label"
    ACTION_OWNERS = (TopicsPanel, KeywordsPanel, DocumentPanel, PredictionsPanel, ClassListPanel, ModelPanel)
    ACTIONS = (
        Action(
            "a", "add_classes", "Add classes, by name alone or with keywords", "add class", synonyms="new"
        ),
        Action("l", "choose_class", "Give the topic, word or document to any class, or a new one", "label"),
        Action(
            "1",
            "assign_digit(1)",
            "Give the topic, word or document to the digit's class",
            key_display="0…9",
            is_in_palette=False,
        ),
        *(Action(digit, f"assign_digit({digit})", "", is_in_palette=False) for digit in "234567890"),
        Action("i", "import_file", "Import a file of texts to label", "import", is_in_palette=False),
        Action("escape", "cancel", "Stop finding topics, or leave the zoom", is_in_palette=False),
        ZOOM_ACTION,
        Action("", "show_step(0)", "Discover topics", synonyms="clusters themes categories"),
        Action("", "find_class_topics", "Find topics in the selected class", synonyms="subtopics"),
        Action(
            "", "find_catch_all_topics", "Find topics in other: what the classes miss", synonyms="catch-all"
        ),
        Action("", "show_step(1)", "Review suggested keywords", synonyms="seed words"),
        Action("", "show_step(2)", "Label the next document", synonyms="active learning annotate"),
        Action("", "show_step(3)", "Review the predictions for unlabelled documents"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        is_exclusive = self.workbench.label_scheme.is_exclusive
        self._topics_panel = TopicsPanel(session)
        self._document_panel = (DocumentPanel if is_exclusive else LabelSetDocumentPanel)(session)
        self._predictions_panel = PredictionsPanel(session)
        self._steps: list[StepPanel] = [
            self._topics_panel,
            (KeywordsPanel if is_exclusive else UnavailableKeywordsPanel)(session),
            self._document_panel,
            self._predictions_panel,
        ]
        self._class_panel = ClassListPanel(session)
        self._model_panel = ModelPanel(session)
        self._empty_panel = _EmptyPanel(session)
        self._focus_order: list[InstructedPanel] = [*self._steps, self._class_panel, self._model_panel]
        self.panels = [*self._focus_order, *(step.detail_panel for step in self._steps), self._empty_panel]
        self.job = self._topics_panel.finder.job
        self.step = self._select_initial_step()

    @property
    def _has_documents(self) -> bool:
        return len(self.workbench.documents) > 0

    def _select_initial_step(self) -> StepPanel:
        workbench = self.workbench
        if len(workbench.classes) < 2 or has_only_class_names(workbench):
            return self._topics_panel
        return (
            self._document_panel
            if workbench.classifier.statistics.document_count
            else self._predictions_panel
        )

    def activate_tab(self) -> None:
        self.step.enter_step()
        super().activate_tab()

    def focus_default(self) -> None:
        self.show_panel(self.step)

    def refresh_content(self) -> None:
        self.update_dashboard()

    def on_descendant_focus(self) -> None:
        self.update_dashboard()

    def build_pages(self, size: Size) -> dict[str, Split]:
        return {self.TITLE: self._build_layout(size) if self._has_documents else Column(self._empty_panel)}

    def _build_layout(self, size: Size) -> Split:
        min_model_height, max_model_height = _MODEL_HEIGHTS
        if size.width >= _MIN_WIDTH_FOR_SIDEBAR:
            step_layout = self.step.build_layout(size.with_width(size.width - _SIDEBAR_WIDTH))
            sidebar = Column(Slot(self._model_panel, max_model_height), self._class_panel)
            return Row(step_layout, Slot(sidebar, _SIDEBAR_WIDTH))
        # The tab's own height is used, which the number of lines of instructions does not change.
        max_height = max(self.screen.size.height // 3, min_model_height)
        min_height = clamp(self.screen.size.height // 4, min_model_height, max_model_height)
        height = clamp(len(self.workbench.classes) + _TABLE_CHROME_HEIGHT, min_height, max_height)
        model_width = clamp(size.width * 2 // 5, *_MODEL_WIDTHS)
        return Column(
            self.step.build_layout(size.with_height(max(size.height - height, 0))),
            Slot(Row(self._class_panel, Slot(self._model_panel, model_width)), height),
        )

    def get_toolbar_choices(self) -> list[ToolbarChoice]:
        return [
            ToolbarChoice(step.STEP_TITLE, step is self.step, partial(self.show_panel, step))
            for step in self._steps
        ]

    def get_note(self) -> Text:
        """Render the instructions. A click on a key's name presses it."""
        key_style = Style(color=self.session.colors.accent, bold=True)
        note = Text.assemble(("Next: ", "bold"))
        for index, part in enumerate(self._format_instructions().split("`")):
            note.append(part, key_style + create_key_click_style(part) if index % 2 else None)
        return note

    def _format_instructions(self) -> str:
        workbench = self.workbench
        if workbench.standalone_classifier:
            return "`ctrl+o` opens a corpus."
        if not self._has_documents:
            return "`ctrl+o` opens a file of texts, and `i` imports one into this corpus."
        panel = next((panel for panel in self._focus_order if panel is self.screen.focused), self.step)
        if panel in (self._topics_panel, self._model_panel):
            return panel.format_instructions()
        if not workbench.classes:
            return "Which classes do these texts fall into? `a` names them."
        if len(workbench.classes) == 1:
            return "`a` adds another class. Predictions start when there are two."
        if has_only_class_names(workbench) and panel is not self._document_panel:
            return "The model knows only the class names. Add labels, or turn on embeddings."
        return panel.format_instructions()

    def should_show_action(self, action_string: str) -> bool:
        if action_string == "import_file":
            return not (self.workbench.standalone_classifier or count_pending_documents(self.workbench))
        if action_string == "choose_class":
            return self.step.has_selected_item
        return self._has_documents and action_string != "toggle_zoom"

    def get_export_sources(self) -> list[ExportSource]:
        return get_prediction_sources(self.session)

    def show_panel(self, panel: Panel) -> None:
        """Focus `panel`. If it is a step, that replaces the current one."""
        if isinstance(panel, StepPanel) and panel is not self.step:
            self.step = panel
            panel.enter_step()
        self.show_page(self.TITLE, panel if self._has_documents else self._empty_panel)

    def action_show_step(self, index: int) -> None:
        self.show_panel(self._steps[index])

    def action_focus_pane(self, step: int) -> None:
        panels = self._focus_order
        current = next((panel for panel in panels if panel is self.screen.focused), self.step)
        self.show_panel(panels[(panels.index(current) + step) % len(panels)])

    def _require_documents(self) -> None:
        self.workbench.require_documents()
        if not self._has_documents:
            raise InputError("There are no documents yet. Press ctrl+o to open a file of texts.")

    @ui_workflow
    async def action_assign_digit(self, digit: int) -> None:
        self._require_documents()
        await self.step.assign_class(require_digit_label(self.step.assignable_classes, digit))

    @ui_workflow
    async def action_choose_class(self) -> None:
        self._require_documents()
        await self.step.assign_class(await self.step.prompt_for_class())

    @ui_workflow
    async def action_add_classes(self) -> None:
        workbench = self.workbench
        self._require_documents()
        had_predictions = len(workbench.classes) > 1 and not has_only_class_names(workbench)
        form = ClassForm(partial(make_new_classes_change, workbench))
        await self.session.apply_change(await self.session.app.show_dialog(form))
        if had_predictions or len(workbench.classes) < 2 or workbench.settings.keywords:
            return
        if has_only_class_names(workbench) and should_offer_embeddings(workbench):
            await offer_embeddings(self.session)
        if workbench.settings.embeddings:
            self._topics_panel.finder.postpone_topics()
            self.show_panel(self._predictions_panel)

    @ui_workflow
    async def action_find_class_topics(self) -> None:
        self._topics_panel.show_scope(TopicScope(label=self._class_panel.require_selected_label()))

    @ui_workflow
    async def action_find_catch_all_topics(self) -> None:
        label = self._topics_panel.finder.catch_all_label
        if not label:
            raise InputError(f"There is no catch-all class. Press a, and add one named {CATCH_ALL_NAME}.")
        self._topics_panel.show_scope(TopicScope(label=label))

    @ui_workflow
    async def action_import_file(self) -> None:
        await import_documents(self.session)
        self.step.enter_step()
        self.show_panel(self._document_panel if len(self.workbench.classes) > 1 else self._topics_panel)
