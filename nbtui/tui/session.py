"""An open workbench in the app, with its journal, its background tasks and its events."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError
from nbtui.core.label_sets import is_multi_label, list_labels
from nbtui.evaluation.active_learning import ActiveLearningQueue
from nbtui.model.classifier import Classifier
from nbtui.model.settings import Settings
from nbtui.model.variants import VARIANTS
from nbtui.report.formatting import ClassPalette, LabelSetPalette, TerminalBackground
from nbtui.tui.events import ChangeApplied, EventBus, ValidationUpdated, ViewInvalidated, WeightsRefitted
from nbtui.tui.runtime.tasks import BaseApp, Task, TaskSkippedError
from nbtui.tui.theme import ColorRoles, get_color_roles
from nbtui.workbench.edits import make_settings_change
from nbtui.workbench.history import Change
from nbtui.workbench.journal import Journal
from nbtui.workbench.settings_edits import get_next_variant
from nbtui.workbench.state import ReplacedWorkbench, Workbench
from nbtui.workbench.validation import ValidationResult

ALPHA_STEPS = (0, 0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 100, 1000)
_MAX_SYNCHRONOUS_DOCUMENTS = 300
_MAX_SYNCHRONOUS_TABLE_CELLS = 10_000  # terms × classes
_VALIDATION_DEBOUNCE_SECONDS = 0.15  # lets the frame be drawn, and a burst of keys end, first
_SEMI_SUPERVISED_DEBOUNCE_SECONDS = 0.05  # shorter, because the fit is fast and the user waits for it
_LIMITED_VARIANTS_MESSAGE = (
    "Only multinomial and binary learn from keywords or unlabelled documents, and they do it alike. "
    "For the other variants, turn those off in the settings."
)


@lru_cache(maxsize=1)  # A palette caches its abbreviations.
def _get_cached_palette(classes: tuple[str, ...], background: TerminalBackground) -> ClassPalette:
    palette_type = LabelSetPalette if is_multi_label(classes) else ClassPalette
    return palette_type(list_labels(classes), background)


class Session:
    """Applies changes to `workbench`, records them in `journal`, and publishes them on `events`."""

    def __init__(self, app: BaseApp, workbench: Workbench, journal: Journal | None = None) -> None:
        self.app = app
        self.workbench = workbench
        self.journal = journal or Journal(workbench)
        self.retrained_workbench: Workbench | None = None  # set if the model's corpus has changed
        self.replaced_workbench: ReplacedWorkbench | None = None
        self.events = EventBus()
        self.loaded_corpora = [workbench.corpus] if workbench.corpus else []
        self._shared_states: dict[object, Any] = {}
        self._task_groups: set[str] = set()
        workbench.listeners.append(self._handle_change)
        self._schedule_validation()

    def close_session(self) -> None:
        """Cancel the background tasks and delete the journal. The changes have been saved or discarded."""
        for group in self._task_groups:
            self.app.cancel_background_tasks(group)
        self.workbench.listeners.clear()  # Undo may restore the workbench in another session.
        self.journal.delete_file()

    @property
    def palette(self) -> ClassPalette:
        return _get_cached_palette(
            self.workbench.documents.classes, "dark" if self.app.current_theme.dark else "light"
        )

    @property
    def colors(self) -> ColorRoles:
        return get_color_roles(self.app.current_theme)

    def get_shared_state[T](self, state_type: Callable[[Session], T]) -> T:
        """Return this session's instance of `state_type`, which is created on first use."""
        if state_type not in self._shared_states:
            self._shared_states[state_type] = state_type(self)
        return cast(T, self._shared_states[state_type])

    async def apply_settings(self, settings: Settings, skip_key: str = "") -> None:
        if settings != self.workbench.settings:
            await self.apply_change(make_settings_change(settings), skip_key)

    async def step_alpha(self, step: int) -> None:
        settings = self.workbench.settings
        later_values = (alpha for alpha in ALPHA_STEPS[::step] if (alpha - settings.alpha) * step > 0)
        await self.apply_settings(replace(settings, alpha=next(later_values, settings.alpha)))

    async def cycle_variant(self) -> None:
        """Switch to the next variant. Pressing `v` again skips one whose fit is slow."""
        settings = self.workbench.settings
        variant = get_next_variant(self.workbench, settings.variant)
        if settings.is_semi_supervised:
            self.app.show_notification(_LIMITED_VARIANTS_MESSAGE)
        elif self.workbench.classifier.statistics.has_explicit_likelihoods:
            raise InputError("The likelihoods are used as given, so there is no other variant.")
        skip_key = "v" if VARIANTS[variant].has_learned_weights else ""
        try:
            await self.apply_settings(replace(settings, variant=variant), skip_key)
        except TaskSkippedError:
            await self.apply_settings(replace(settings, variant=get_next_variant(self.workbench, variant)))

    async def apply_change(self, change: Change, skip_key: str = "") -> None:
        """Apply `change`, in a workflow. Raises `TaskSkippedError` if `skip_key` interrupts retraining."""
        workbench = self.workbench
        workbench.validate_change(change)
        prepared = None
        if workbench.requires_retraining(change):
            settings = change.settings or workbench.settings
            fit_title = "Learning" if settings.accepts_unlabeled else "Fitting the weights"
            title = fit_title if settings.has_learned_weights else "Retraining"
            prepared = await self.app.run_with_progress(
                title, workbench.create_training_task(change), skip_key=skip_key
            )
        workbench.apply_change(change, prepared)

    async def undo_or_redo(self, verb: str) -> str:
        """Apply `verb`, which is "undo" or "redo", and return a description of the change."""
        change = self.workbench.history.peek_change(undoing=verb == "undo")
        if change is None:
            raise InputError(f"There is nothing to {verb}.")
        await self.apply_change(change)
        return f"{verb.title()}: {change.description}"

    def start_labeling_queue(self, queue: ActiveLearningQueue) -> None:
        """Add the random documents of `queue` to the validation sample, which then measures the model."""
        used_sample = self.workbench.uses_validation_sample
        if len(queue.document_indices):
            self.workbench.validation_sample.add_from_queue(queue)
        if self.workbench.uses_validation_sample and not used_sample:
            self.events.publish(ValidationUpdated())
            self._schedule_validation()

    def refresh_views(self) -> None:
        self.events.publish(ViewInvalidated())

    def run_in_background[T](
        self,
        group: str,
        task: Task[T],
        result_callback: Callable[[T], None],
        delay: float = 0,
        progress_callback: ProgressCallback | None = None,
    ) -> None:
        self._task_groups.add(group)
        self.app.run_in_background(
            group, task, result_callback, delay=delay, progress_callback=progress_callback
        )

    def debounce_call(self, group: str, callback: Callable[[], None], delay: float) -> None:
        """Run `callback` on the event loop after `delay` seconds, unless `group` is scheduled again first."""

        async def run_after_delay() -> None:
            await self.app.wait_for_debounce(delay)
            callback()

        self._task_groups.add(group)
        self.app.run_worker(cast(Any, run_after_delay), group=group, exclusive=True)

    def run_inline_or_in_background[T](
        self, group: str, task: Task[T], result_callback: Callable[[T], None], delay: float = 0
    ) -> None:
        """Run `task` in the background, or inline on a small corpus, so that all panes update together."""
        if self._is_small_corpus:
            self.app.cancel_background_tasks(group)
            result_callback(task(ignore_progress))
        else:
            self.run_in_background(group, task, result_callback, delay)

    @property
    def _is_small_corpus(self) -> bool:
        classifier = self.workbench.classifier
        cell_count = len(classifier.vocabulary) * len(classifier.classes)
        return (
            len(self.workbench.documents) <= _MAX_SYNCHRONOUS_DOCUMENTS
            and cell_count <= _MAX_SYNCHRONOUS_TABLE_CELLS
        )

    def _handle_change(self, change: Change) -> None:
        try:
            self.journal.record_change(change)
        except InputError as error:
            self.app.show_notification(error.message, "warning")
        self.events.publish(ChangeApplied(change))
        self.refresh_views()
        self._schedule_validation()

    def _schedule_validation(self) -> None:
        """Start the next refit or validation step. They share a group, so a newer change cancels any."""
        workbench = self.workbench
        if workbench.standalone_classifier:
            return
        runner = workbench.create_validation_runner()
        validation = workbench.current_validation
        if workbench.has_stale_weights:
            delay = (
                _SEMI_SUPERVISED_DEBOUNCE_SECONDS
                if workbench.settings.accepts_unlabeled
                else _VALIDATION_DEBOUNCE_SECONDS
            )
            self._run_fit_task(
                workbench.create_refit_task(), partial(self._apply_weights, workbench.revision), delay
            )
        elif validation is None:
            self._run_validation_step(
                runner.run_first_stage,
                0 if workbench.settings.accepts_unlabeled else _VALIDATION_DEBOUNCE_SECONDS,
            )
        elif (
            workbench.uses_validation_sample or workbench.is_mostly_unlabeled
        ) and not validation.has_sample_accuracy:
            self._run_validation_step(
                partial(runner.measure_sample_accuracy, validation), _VALIDATION_DEBOUNCE_SECONDS
            )
        elif not validation.has_folds:
            self._run_validation_step(
                partial(runner.run_cross_validation, previous=validation), _VALIDATION_DEBOUNCE_SECONDS
            )

    def _run_validation_step(self, task: Task[ValidationResult], delay: float) -> None:
        if self.workbench.settings.has_learned_weights:
            self._run_fit_task(task, self._apply_validation, delay)
        else:
            self.run_inline_or_in_background("validation", task, self._apply_validation, delay)

    def _run_fit_task[T](self, task: Task[T], result_callback: Callable[[T], None], delay: float) -> None:
        """Run `task` in a thread, and report its `InputError` if edits have made the corpus too large."""

        def run_task(progress: ProgressCallback) -> T | InputError:
            try:
                return task(progress)
            except InputError as error:
                return error

        def handle_result(result: T | InputError) -> None:
            if isinstance(result, InputError):
                self.app.show_notification(result.message, "error")
            else:
                result_callback(result)

        self.run_in_background("validation", run_task, handle_result, 0 if self._is_small_corpus else delay)

    def _apply_weights(self, revision: int, refitted_classifier: Classifier) -> None:
        if self.workbench.commit_weights(revision, refitted_classifier):
            self.events.publish(WeightsRefitted())
            self.refresh_views()
            self._schedule_validation()

    def _apply_validation(self, validation: ValidationResult) -> None:
        if self.workbench.commit_validation(validation):
            self.events.publish(ValidationUpdated())
            self._schedule_validation()
