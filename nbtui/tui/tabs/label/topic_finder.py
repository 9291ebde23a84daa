"""Keep the Topics step's topics up to date in the background, and store those that the user shapes."""

from collections.abc import Callable

import numpy as np

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.core.labels import DELETED
from nbtui.tui.events import ChangeApplied
from nbtui.tui.runtime.jobs import BackgroundJob
from nbtui.tui.session import Session
from nbtui.tui.tabs.data.document_list import DocumentList
from nbtui.workbench.labeling import is_catch_all
from nbtui.workbench.persistence import store_topics
from nbtui.workbench.topic_edits import create_discovery_task, create_restore_task, make_replace_topics_change
from nbtui.workbench.topic_sets import TopicScope, TopicSet


class TopicFinder:
    """The displayed scope and its topics.

    Topics that the user has not shaped follow the corpus and the embeddings, outside the undo history.
    """

    def __init__(self, session: Session, update_callback: Callable[[], None]) -> None:
        """`update_callback` is called when a task has ended."""
        self._session = session
        self._workbench = session.workbench
        self._store = session.workbench.topic_store
        self._update_callback = update_callback
        self._started_inputs: object = None
        self.scope = TopicScope()
        self.job = BackgroundJob[list[TopicSet]](session, "topics", self._apply_topic_sets)
        session.events.subscribe(ChangeApplied, self._handle_change)

    @property
    def topic_set(self) -> TopicSet | None:
        """The topics of `scope` without the deleted documents, or None until they are found."""
        topic_set = self._store.topic_sets.get(self.scope)
        return topic_set and topic_set.without_documents(self._workbench.documents.labels == DELETED)

    def _get_inputs(self) -> object:
        workbench = self._workbench
        document_count = int(np.count_nonzero(workbench.documents.labels != DELETED))
        return self.scope, workbench.settings.embeddings, document_count

    @property
    def catch_all_label(self) -> str:
        """The catch-all class as the documents spell it, or "" if there is none."""
        return next(
            (label for label in self._workbench.classes if is_catch_all(self._workbench.settings, label)), ""
        )

    def list_scopes(self) -> list[TopicScope]:
        """Return all documents, the Data tab's search, the catch-all class, and each scope with topics."""
        query = self._session.get_shared_state(DocumentList).query
        scopes = [
            TopicScope(),
            TopicScope(query.search_text.strip(), query.term),
            TopicScope(label=self.catch_all_label),
            *(scope for scope, topic_set in self._store.topic_sets.items() if topic_set.is_edited),
            self.scope,
        ]
        return list(dict.fromkeys(scopes))

    def select_scope(self, scope: TopicScope) -> None:
        self.scope = scope
        self.postpone_topics()

    def postpone_topics(self) -> None:
        """Stop finding topics. The next call of `update_topics` starts again."""
        self.job.cancel_task()
        self._started_inputs = None

    def update_topics(self) -> None:
        """Start to find the scope's topics, unless they are shaped or their inputs are unchanged."""
        topic_set = self.topic_set
        inputs = self._get_inputs()
        if self._started_inputs == inputs or (topic_set and topic_set.is_edited):
            return
        scope = self.scope
        texts = self._workbench.documents.texts
        restore_topics = None if self._store.topic_sets else create_restore_task(self._workbench)
        discover_topics = create_discovery_task(self._workbench, scope)

        def restore_or_discover(progress: ProgressCallback) -> list[TopicSet]:
            topic_sets = restore_topics(progress) if restore_topics else []
            if all(restored.scope != scope for restored in topic_sets):
                topic_sets.append(discover_topics(progress))
            self._store.get_document_keys(texts)  # cached, so that storing an edit does not delay a key
            return topic_sets

        self._started_inputs = inputs
        self.job.start_task(restore_or_discover)

    def _apply_topic_sets(self, topic_sets: list[TopicSet] | None) -> None:
        self._store.topic_sets.update({topic_set.scope: topic_set for topic_set in topic_sets or ()})
        self._update_callback()

    async def find_topics_again(self, topic_count: int | None, seed: int) -> None:
        """Replace the scope's topics, as a change that can be undone. Call it from a workflow."""
        task = create_discovery_task(self._workbench, self.scope, topic_count, seed)
        topic_set = await self._session.app.run_with_progress("Finding topics", task)
        await self._session.apply_change(make_replace_topics_change(topic_set))

    def _handle_change(self, event: ChangeApplied) -> None:
        """Show the scope of changed topics, which an undo may have chosen, and store them."""
        if event.change.topic_set is None:
            return
        self.job.cancel_task()
        self.scope = event.change.topic_set.scope
        self._started_inputs = self._get_inputs()
        try:
            store_topics(self._workbench)
        except InputError as error:
            self._session.app.show_notification(error.message, "warning")
