"""The Explore tab: the corpus, the counts, the likelihoods and the live classifier."""

from collections.abc import Callable

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult

from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.events import ChangeApplied, ExplanationRequested
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.base import Tab
from nbtui.tui.tabs.data.document_pane import DocumentPane
from nbtui.tui.tabs.data.workflows import list_row_export_sources
from nbtui.tui.tabs.explore.active_document import ActiveDocument
from nbtui.tui.tabs.explore.classifier import ClassifierPane
from nbtui.tui.tabs.explore.corpus import CorpusPane, DocumentsLinked
from nbtui.tui.tabs.explore.counts import CountsPane
from nbtui.tui.tabs.explore.influence import InfluencePane
from nbtui.tui.tabs.explore.layout import (
    BORDER_SIZE,
    TABLE_NAMES,
    ContentSizes,
    PaneName,
    PaneRegions,
    arrange_explanation,
    arrange_panes,
)
from nbtui.tui.tabs.explore.likelihood import LikelihoodPane
from nbtui.tui.tabs.explore.solution import list_solution_export_sources
from nbtui.tui.tabs.explore.term_cursor import TermCursor
from nbtui.tui.tabs.explore.term_pane import MAX_FIXED_CLASS_COLUMNS, TermPane
from nbtui.tui.tabs.pane import Pane

_TABLE_CHROME_HEIGHT = BORDER_SIZE + 4  # the header, the pinned row and two lines of notes
_MIN_TALL_CLASSIFIER_HEIGHT = 15


class ExploreTab(Tab):
    TITLE = HELP_SECTION = "Explore"
    ACTION_OWNERS = (ClassifierPane, DocumentPane, TermPane, CountsPane, LikelihoodPane, InfluencePane)
    DEFAULT_CSS = "ExploreTab > Pane { position: absolute; }"
    ACTIONS = (
        Action(
            "escape",
            "back",
            "Leave the full explanation, or move between the classifier and the tables",
            "back",
            is_in_palette=False,
        ),
        Action(
            "w", "explain", "Explain the prediction in full", "explain", synonyms="why working calculation"
        ),
        Action("f7", "find", "Search this table, or for the word at the cursor", has_priority=True),
        Action("z", "zoom", "Give this table the whole tab, or give it back", synonyms="maximize"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._active_document = session.get_shared_state(ActiveDocument)
        self._term_cursor = session.get_shared_state(TermCursor)
        self._classifier_pane = ClassifierPane(session)
        self._corpus_pane = CorpusPane(session)
        self._term_panes: dict[PaneName, TermPane] = {
            "counts": CountsPane(session),
            "likelihood": LikelihoodPane(session),
        }
        # The corpus is redrawn first, because it may select the document that the others describe.
        self._panes: dict[PaneName, Pane] = {
            "corpus": self._corpus_pane,
            **self._term_panes,
            "classifier": self._classifier_pane,
            "influence": InfluencePane(session),
        }
        self._panes["influence"].display = False
        self._current_table: PaneName = "corpus"  # the one that last had the focus
        self._is_zoomed = False
        self._content_sizes: ContentSizes | None = None
        self._regions: PaneRegions = {}
        self._restore_focus: Callable[[], object] = self.focus_default  # after the full explanation

    def compose(self) -> ComposeResult:
        yield from self._panes.values()

    def on_mount(self) -> None:
        self.watch(self.screen, "focused", self._handle_focus_change, init=False)
        self.session.events.watch(self._discard_content_sizes, ChangeApplied, owner=self)

    @property
    def typed_text(self) -> str:
        return self._classifier_pane.text_input.value

    def set_initial_text(self, text: str) -> None:
        """Put `text` in the classifier, and leave the focus where it is."""
        self._classifier_pane.text_input.value = text

    def show_text(self, text: str) -> None:
        """Put `text` in the classifier, and focus it."""
        self._classifier_pane.set_expanded(False)
        self._classifier_pane.text_input.value = text
        self._classifier_pane.focus_pane()
        self._update_layout()

    def show_explanation(
        self, request: ExplanationRequested, return_callback: Callable[[], object] | None
    ) -> None:
        """Explain the text or document of `request`. Escape then calls `return_callback`, if there is one."""
        if request.document_index is None:
            self._classifier_pane.text_input.value = request.text
        self._active_document.restore_document(request.document_index)
        self._active_document.select_explained_label(request.label)
        self._expand_explanation(return_callback)

    def focus_default(self) -> None:
        has_model = self.workbench.classes or self.workbench.standalone_classifier
        (self._classifier_pane if has_model else self._corpus_pane).focus_pane()

    def deactivate_tab(self) -> None:
        if self._classifier_pane.is_expanded:
            self._classifier_pane.set_expanded(False)
            self.last_focused_widget = None

    def get_export_sources(self) -> list[ExportSource]:
        solutions = list_solution_export_sources(self.session)
        rows = list_row_export_sources(self.session)
        has_corpus_focus = self._corpus_pane.contains_focus
        return [*rows, *solutions] if has_corpus_focus else [*solutions, *rows]

    def refresh_content(self) -> None:
        self._corpus_pane.refresh_if_displayed()
        self._term_cursor.sync_with_model()
        self._update_layout()
        for pane in self._panes.values():
            if pane is not self._corpus_pane:
                pane.refresh_if_displayed()

    @property
    def _focused_name(self) -> PaneName:
        return next((name for name, pane in self._panes.items() if pane.contains_focus), "classifier")

    @property
    def _has_influence(self) -> bool:
        workbench = self.workbench
        has_counts = not (workbench.standalone_classifier or workbench.settings.has_learned_weights)
        return has_counts and workbench.label_scheme.is_exclusive

    def _discard_content_sizes(self) -> None:
        self._content_sizes = None

    def _measure_content(self) -> ContentSizes:
        """The result depends on the model and not on the current document, so typing moves no pane."""
        if self._content_sizes is None:
            widths = {name: pane.measure_widths() for name, pane in self._term_panes.items()}
            row_count = max(len(self.workbench.classifier.vocabulary), len(self.workbench.documents))
            self._content_sizes = ContentSizes(
                {"corpus": self._corpus_pane.measure_widths(), **widths}, row_count + _TABLE_CHROME_HEIGHT
            )
        return self._content_sizes

    def _compute_regions(self) -> PaneRegions:
        if self._classifier_pane.is_expanded:
            is_focused = self._focused_name == "influence"
            return arrange_explanation(
                self.size, has_influence=self._has_influence, is_influence_focused=is_focused
            )
        if self._is_zoomed:
            return {self._current_table: self.size.region}
        return arrange_panes(self.size, self._measure_content(), self._current_table)

    def _update_layout(self) -> None:
        if not (self.is_active and self.size.area):
            return
        regions = self._compute_regions()
        has_moved = regions != self._regions
        self._regions = regions
        if self._focused_name not in regions:
            self._panes[next(iter(regions))].focus_pane()
        self._update_class_order()
        for name, pane in self._panes.items():
            if has_moved and (region := regions.get(name)):
                pane.styles.offset = region.offset
                pane.styles.width = region.width
                pane.styles.height = region.height
                pane.set_class(region.height < _MIN_TALL_CLASSIFIER_HEIGHT, "low")
            pane.set_displayed(name in regions)
            pane.set_title(self._render_title(name))

    def _update_class_order(self) -> None:
        """The classes keep their order if every visible term table has room for all of them."""
        class_count = len(self.workbench.classifier.classes)
        keeps_order = class_count <= 2 or (
            class_count <= MAX_FIXED_CLASS_COLUMNS
            and all(
                pane.measure_width(class_count) <= self._regions[name].width
                for name, pane in self._term_panes.items()
                if name in self._regions
            )
        )
        if keeps_order != self._term_cursor.keeps_class_order:
            self._term_cursor.keeps_class_order = keeps_order
            self._term_cursor.move_cursor_to_term(self._term_cursor.cursor_term_id)

    def _render_title(self, name: PaneName) -> Text:
        """Render a pane's title, between links to the panes on either side that are not displayed."""
        title = Text(self._panes[name].title_text)

        def render_link(other_name: PaneName) -> Text:
            style = Style(color=self.session.colors.muted, bold=False, meta={"pane": other_name})
            return Text.assemble((self._panes[other_name].title_text, style))

        siblings = TABLE_NAMES
        if name not in TABLE_NAMES:
            has_link = self._classifier_pane.is_expanded and self._has_influence
            siblings = ("classifier", "influence") if has_link else (name,)
        index = siblings.index(name)
        sides = [
            [] if any(other in self._regions for other in names) else list(map(render_link, names))
            for names in (siblings[:index], siblings[index + 1 :])
        ]
        return Text.assemble((" │ ", f"not bold {self.session.colors.border}")).join(
            [*sides[0], title, *sides[1]]
        )

    def _handle_focus_change(self) -> None:
        if not (self.is_active and self.screen.focused):
            return
        name = self._focused_name
        if name in TABLE_NAMES:
            self._current_table = name
            if self._classifier_pane.is_expanded:
                self._classifier_pane.set_expanded(False)
        else:
            self._is_zoomed = False
        self._update_layout()

    def on_resize(self) -> None:
        self._update_layout()

    def on_layout_invalidated(self) -> None:
        self._discard_content_sizes()
        self._update_layout()

    def on_click(self, event: events.Click) -> None:
        name = next(
            (name for name in self._regions if self._panes[name].region.contains_point(event.screen_offset)),
            None,
        )
        name = event.style.meta.get("pane", name)
        if name and name != self._focused_name:
            self._panes[name].focus_pane()
        elif (
            name == "classifier"
            and event.chain == 2
            and event.widget is self._classifier_pane.explanation_view
        ):
            self.action_explain()

    @ui_workflow
    async def on_documents_linked(self, message: DocumentsLinked) -> None:
        self.workbench.require_documents()
        is_from_explanation = self._classifier_pane.is_expanded
        document_index = self._active_document.document_index
        restore_focus = self._restore_focus

        def restore_explanation() -> None:
            self._active_document.restore_document(document_index)
            self.action_explain(restore_focus)

        self._corpus_pane.focus_pane()
        return_callback = restore_explanation if is_from_explanation else message.return_callback
        await self._corpus_pane.document_list.run_query(message.query, return_callback)

    def _expand_explanation(self, return_callback: Callable[[], object] | None) -> None:
        self._active_document.require_explainable_analysis()
        if not self._classifier_pane.is_expanded:
            self._restore_focus = return_callback or self._panes[self._focused_name].focus_pane
            self._classifier_pane.set_expanded(True)
        self._classifier_pane.focus_pane()
        self._update_layout()

    @ui_workflow
    async def action_explain(self, return_callback: Callable[[], object] | None = None) -> None:
        self._expand_explanation(return_callback)

    def action_back(self) -> None:
        if self._classifier_pane.is_expanded:
            self._active_document.select_explained_label("")
            self._classifier_pane.set_expanded(False)
            self.screen.set_focus(None)
            self._restore_focus()
            self._update_layout()
        elif self._focused_name == "classifier":
            self._panes[self._current_table].focus_pane()
        else:
            self._classifier_pane.focus_pane()

    def action_focus_pane(self, step: int) -> None:
        if self._classifier_pane.is_expanded:
            self._panes["influence"].set_displayed(self._has_influence)
            super().action_focus_pane(step)
            return
        names = [name for name in self._panes if name != "influence" or name in self._regions]
        names.insert(0, names.pop(names.index("classifier")))
        self._panes[names[(names.index(self._focused_name) + step) % len(names)]].focus_pane()

    async def action_find(self) -> None:
        name = self._focused_name
        if name in TABLE_NAMES:
            await self.app.run_action("search", self._panes[name])
        else:
            self._classifier_pane.action_find_word()

    def action_zoom(self) -> None:
        self._is_zoomed = not self._is_zoomed
        self._panes[self._current_table].focus_pane()
        self._update_layout()

    def should_show_action(self, action_string: str) -> bool:
        return (action_string == "back") == self._classifier_pane.is_expanded
