"""The Topics step: groups of similar documents, to read, shape and turn into classes."""

from dataclasses import dataclass

import numpy as np
from textual import events, on
from textual.app import ComposeResult
from textual.geometry import Size, clamp

from nbtui.clustering.options import MAX_TOPIC_COUNT
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.options import DeclaredOptions, IntegerType, declare_option
from nbtui.report.formatting import sanitize_text
from nbtui.tui.dialogs.base import Form, create_form_row, create_message_view
from nbtui.tui.dialogs.forms import DeclaredForm
from nbtui.tui.dialogs.picker import LabelPicker, Picker
from nbtui.tui.events import DocumentsRequested, StatusMessagePosted
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.label.examples import ExamplesPanel
from nbtui.tui.tabs.label.step import StepPanel
from nbtui.tui.tabs.label.topic_finder import TopicFinder
from nbtui.tui.tabs.label.topic_table import TopicColumns
from nbtui.tui.widgets.inputs import LineInput
from nbtui.tui.widgets.split_layout import Column, Row, Slot, Split
from nbtui.tui.widgets.table import TableView
from nbtui.tui.widgets.table_model import TableModel
from nbtui.tui.workflows.edit import add_keyword, toggle_keyword
from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.labeling import count_pending_documents
from nbtui.workbench.settings_edits import map_keyword_terms_to_labels
from nbtui.workbench.topic_edits import (
    create_split_task,
    make_discard_topic_change,
    make_merge_topics_change,
    make_topic_class_change,
)
from nbtui.workbench.topic_sets import CorpusTopic, TopicScope, TopicSet

_TABLE_CHROME_HEIGHT = 3
_MIN_STACKED_HEIGHT = 16
_MIN_TABLE_HEIGHT = 7
_MIN_EXAMPLES_HEIGHT = 7
_MIN_EXAMPLES_WIDTH = 30
_TITLE_TERM_COUNT = 3


@dataclass(frozen=True)
class TopicParameters(DeclaredOptions):
    topics: int = declare_option(
        IntegerType(2, MAX_TOPIC_COUNT), 10, "The number of topics to find.", hint="how many to find"
    )
    seed: int = declare_option(
        IntegerType(0), 0, "The same seed gives the same topics.", hint="another seed gives other topics"
    )


class TopicSearchForm(Form[str]):
    def __init__(self, search_text: str) -> None:
        super().__init__("Find topics in a search")
        self._search_input = LineInput(search_text, "blank for all documents")

    def get_key_hints(self) -> list[tuple[str, str]]:
        return [("enter", "find topics"), ("esc", "cancel")]

    def compose_body(self) -> ComposeResult:
        yield create_message_view("Words, is:unlabelled, label:billing or a column, as in the Data tab.")
        yield create_form_row("Search", self._search_input)

    def build_result(self) -> str:
        return self._search_input.value.strip()


def _format_topic_name(topic: CorpusTopic) -> str:
    return ", ".join(topic.terms[:_TITLE_TERM_COUNT])


class TopicsPanel(StepPanel, TableView):
    STEP_TITLE = "Topics"
    HELP_SECTION = "Label: topics"
    ACTIONS = (
        Action("y", "name_topic", "Turn the topic into a class, with model-labelled documents", "make class"),
        Action("enter", "show_documents", "Read the documents of the topic, the most typical first", "read"),
        Action("S", "split", "Split the topic in two", "split", synonyms="divide subtopics"),
        Action("r", "merge", "Merge the topic with another", "merge", synonyms="join combine"),
        Action("d,delete", "discard", "Discard the topic, and keep its documents", "discard"),
        Action(
            "f", "next_scope", "Find topics in all documents, the current search or the catch-all", "scope"
        ),
        Action("slash", "search", "Find topics in a search", "search", synonyms="filter subset"),
        Action("p", "edit_parameters", "Choose the number of topics, and the seed", "count"),
        Action("R", "run_again", "Find other topics, with the next seed"),
        Action("K", "toggle_keyword", "Make the selected term (← →) a keyword of a class, or no longer"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(self._handle_cursor_move)
        self.session = session
        self.detail_panel = self._examples_panel = ExamplesPanel(session)
        self.finder = TopicFinder(session, lambda: self.dashboard.update_dashboard())
        self._term_index: int | None = None  # None until the user selects a term
        self._term_row = 0

    @property
    def _topics(self) -> tuple[CorpusTopic, ...]:
        return self.finder.topic_set.topics if self.finder.topic_set else ()

    def format_instructions(self) -> str:
        workbench = self.session.workbench
        if self._term_index is not None:
            return "`K` makes the selected term a keyword of a class."
        if not self._topics:
            return "`a` adds classes by name, and `tab` goes on to the next step."
        if not workbench.classes:
            return "`y` makes this topic a class. If you know the classes, `a` names them."
        if not count_pending_documents(workbench):
            return "Every document has a label. `enter` reads the documents of a topic."
        if self.finder.catch_all_label and not self.finder.scope.label:
            return "`y` or a digit gives the topic a class. `f` finds topics in the catch-all."
        return "`y` makes the topic a new class, and a digit adds it to one. Then `tab`."

    @property
    def has_selected_item(self) -> bool:
        return bool(self._topics)

    def should_show_action(self, action_string: str) -> bool:
        if action_string == "next_scope":
            return len(self.finder.list_scopes()) > 1
        return action_string == "search" or self.has_selected_item

    def build_layout(self, size: Size) -> Split:
        if size.height < _MIN_STACKED_HEIGHT:
            return Row(self, Slot(self.detail_panel, max(size.width * 3 // 8, _MIN_EXAMPLES_WIDTH)))
        max_height = size.height - max(size.height // 3, _MIN_EXAMPLES_HEIGHT)
        height = clamp(len(self._topics) + _TABLE_CHROME_HEIGHT, _MIN_TABLE_HEIGHT, max_height)
        return Column(Slot(self, height if self._topics else max_height), self.detail_panel)

    def show_scope(self, scope: TopicScope) -> None:
        self.finder.select_scope(scope)
        self.cursor_row = 0
        self._term_index = None
        self.dashboard.show_panel(self)

    def update_panel(self) -> None:
        self.finder.update_topics()
        topics = self._topics
        self.cursor_row = clamp(self.cursor_row, 0, max(len(topics) - 1, 0))
        topic_set = self.finder.topic_set
        if topic_set and topics:
            columns = TopicColumns(self.session, topic_set, self.cursor_row, self._term_index)
            self.show_table(TableModel(columns.build_columns(self.size.width), len(topics)))
        else:
            self.show_table(TableModel(empty_message=self._format_empty_message()))
        scope = self.finder.scope
        title = "Topics" if scope == TopicScope() else f"Topics in {sanitize_text(scope.title)}"
        self.set_titles(title, self._format_summary())
        self._update_examples()

    def _format_empty_message(self) -> str:
        job = self.finder.job
        if job.is_running:
            return "Finding topics…"
        if job.error:
            return sanitize_text(format_app_message(job.error.message))
        topic_set = self.finder.topic_set
        if topic_set is None or topic_set.is_edited:
            return "Press R to find topics."
        return f"No topics: too few words recur in {format_count(topic_set.scope_size, 'document')}."

    def _format_summary(self) -> str:
        topic_set = self.finder.topic_set
        if not (topic_set and topic_set.topics):
            return ""
        unassigned_count = topic_set.scope_size - sum(
            len(topic.document_indices) for topic in topic_set.topics
        )
        document_count = format_count(topic_set.scope_size, "document")
        summary = f"{format_count(len(topic_set.topics), 'topic')} in {document_count}"
        return f"{summary} · {unassigned_count:,} in none" if unassigned_count else summary

    def _update_examples(self) -> None:
        if not self._topics:
            self._examples_panel.set_titles("Typical documents")
            self._examples_panel.show_message("")
            return
        topic = self._topics[self.cursor_row]
        self._examples_panel.set_titles("Typical documents", f"enter: all {len(topic.document_indices):,}")
        self._examples_panel.show_examples(topic.document_indices, topic.terms)

    def _handle_cursor_move(self) -> None:
        if self._term_index is None or self._term_row == self.cursor_row:
            self._update_examples()
        else:
            self._select_term(-1)

    def _select_term(self, term_index: int) -> None:
        """Select a term of the cursor's topic, or none if `term_index` is negative."""
        term_count = len(self._topics[self.cursor_row].terms) if self._topics else 0
        self._term_index = min(term_index, term_count - 1) if term_count and term_index >= 0 else None
        self._term_row = self.cursor_row
        self.dashboard.update_dashboard()

    @on(events.Click)
    def _select_clicked_term(self, event: events.Click) -> None:
        if (term_index := event.style.meta.get("term_index")) is not None:
            self._select_term(term_index)

    def action_move_column(self, step: int) -> None:
        self._select_term((-1 if self._term_index is None else self._term_index) + step)

    async def _require_topic_set(self) -> TopicSet:
        """Return the displayed topics, once they have been found. The cursor is on one of them."""
        await self.finder.job.wait_until_finished()
        return self.require_item(self.finder.topic_set if self._topics else None, "There is no topic.")

    async def _require_topic(self) -> CorpusTopic:
        return (await self._require_topic_set()).topics[self.cursor_row]

    async def prompt_for_class(self) -> str:
        topic = await self._require_topic()
        session = self.session
        picker = LabelPicker(
            f"Class of “{_format_topic_name(topic)}”",
            session.workbench.classes,
            session.palette,
            message="Its documents become model-labelled, until you confirm them. Your own labels stay.",
            initial_text=next(iter(topic.terms[self._term_index :]), ""),
        )
        return await session.app.show_dialog(picker)

    async def assign_class(self, label: str) -> None:
        topic_set = await self._require_topic_set()
        topic = topic_set.topics[self.cursor_row]
        change = make_topic_class_change(self.session.workbench, topic_set, self.cursor_row, label)
        await self.session.apply_change(change)
        message = f"{format_count(len(change.document_indices), 'document')} model-labelled as {label}"
        if np.isin(topic.document_indices, self.session.workbench.hidden_prediction_indices).any():
            message += "; the random sample is left to you"
        self.session.events.publish(StatusMessagePosted(message))
        self.action_move(1)

    @ui_workflow
    async def action_name_topic(self) -> None:
        await self.assign_class(await self.prompt_for_class())

    @ui_workflow
    async def action_show_documents(self) -> None:
        topic = await self._require_topic()
        query = DocumentQuery(
            subset_indices=topic.document_indices,
            subset_title=f"topic “{_format_topic_name(topic)}”",
            keeps_subset_order=True,
        )
        self.session.events.publish(DocumentsRequested(query))

    @ui_workflow
    async def action_split(self) -> None:
        task = create_split_task(self.session.workbench, await self._require_topic_set(), self.cursor_row)
        await self.session.apply_change(await self.session.app.run_with_progress("Splitting the topic", task))

    @ui_workflow
    async def action_merge(self) -> None:
        topic_set = await self._require_topic_set()
        topic_index = self.cursor_row
        indices_by_caption = {
            f"{index + 1} {', '.join(topic.terms)}": index
            for index, topic in enumerate(topic_set.topics)
            if index != topic_index
        }
        if not indices_by_caption:
            raise InputError("There is no other topic to merge this one with.")
        picker = Picker(
            f"Merge “{_format_topic_name(topic_set.topics[topic_index])}” with",
            [(caption, sanitize_text(caption)) for caption in indices_by_caption],
            placeholder="Type a topic's number or one of its terms",
        )
        other_index = indices_by_caption[await self.session.app.show_dialog(picker)]
        self.cursor_row = min(topic_index, other_index)
        await self.session.apply_change(make_merge_topics_change(topic_set, topic_index, other_index))

    @ui_workflow
    async def action_discard(self) -> None:
        await self.session.apply_change(
            make_discard_topic_change(await self._require_topic_set(), self.cursor_row)
        )
        self.session.events.publish(StatusMessagePosted("Discarded the topic. ctrl+z restores it"))

    @ui_workflow
    async def action_toggle_keyword(self) -> None:
        terms = (await self._require_topic()).terms[self._term_index :]
        term = self.require_item(next(iter(terms), None), "The topic has no terms.")
        # Unlike a term of the model, that of a topic may be a phrase, which `toggle_keyword` cannot add.
        is_keyword = term in map_keyword_terms_to_labels(self.session.workbench.settings)
        await (toggle_keyword if is_keyword else add_keyword)(self.session, term)

    @ui_workflow
    async def action_next_scope(self) -> None:
        scopes = self.finder.list_scopes()
        if len(scopes) == 1:
            raise InputError("There is no search and no catch-all class. Press / to find topics in a search.")
        self.show_scope(scopes[(scopes.index(self.finder.scope) + 1) % len(scopes)])

    @ui_workflow
    async def action_search(self) -> None:
        self.session.workbench.require_documents()
        scopes = [self.finder.scope, *self.finder.list_scopes()]
        initial_text = next((scope.search_text for scope in scopes if scope.search_text), "")
        self.show_scope(TopicScope(await self.session.app.show_dialog(TopicSearchForm(initial_text))))

    @ui_workflow
    async def action_edit_parameters(self) -> None:
        topic_set = await self._require_topic_set()
        parameters = TopicParameters(clamp(len(topic_set.topics), 2, MAX_TOPIC_COUNT), topic_set.seed)
        parameters = await self.session.app.show_dialog(DeclaredForm("Find topics again", parameters))
        await self.finder.find_topics_again(parameters.topics, parameters.seed)

    @ui_workflow
    async def action_run_again(self) -> None:
        self.session.workbench.require_documents()
        await self.finder.job.wait_until_finished()
        if topic_set := self.finder.topic_set:
            await self.finder.find_topics_again(None, topic_set.seed + 1)
        else:  # The first search was canceled, or failed.
            self.show_scope(self.finder.scope)
