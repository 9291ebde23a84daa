"""What the panels of the Evaluate tab share: the evaluation, the selection in it, and their jobs."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from nbtui.core.errors import InputError
from nbtui.corpus.sources.http import is_url
from nbtui.evaluation.search import compute_log_distance_from_one
from nbtui.evaluation.splits import ExperimentConfig
from nbtui.report.formatting import ClassPalette
from nbtui.report.heatmap import MatrixCell, SparseConfusionMatrix
from nbtui.tui.runtime.jobs import BackgroundJob
from nbtui.tui.session import Session
from nbtui.workbench.class_metrics import ClassMetricsTable, ClassSortOrder
from nbtui.workbench.evaluation import (
    CrossValidationEvaluation,
    Evaluation,
    EvaluationTask,
    ScoredSource,
    SplitEvaluation,
    create_cross_validation_task,
    create_split_task,
    evaluate_file,
)
from nbtui.workbench.held_out import ClassCurve, HeldOutPredictions, PredictionOutcome
from nbtui.workbench.label_schemes import LabelScheme
from nbtui.workbench.settings_edits import get_class_threshold

MAX_FEW_CLASSES = 10  # so many are listed by name; more are listed worst first

_DEBOUNCE_SECONDS = 0.1
_DEFAULT_THRESHOLD = 0.5


class EvaluationSource(Enum):
    """Where the held-out documents come from."""

    SPLIT = auto()
    CROSS_VALIDATION = auto()
    FILE = auto()


class SelectionKind(Enum):
    """Which selection the document list follows."""

    CLASS = auto()
    CELL = auto()
    OUTCOME = auto()


class EvaluationState:
    """Keeps the evaluation up to date with the workbench, and the selection valid for it."""

    def __init__(self, session: Session, change_callback: Callable[[], None]) -> None:
        """`change_callback` is called when a job has ended."""
        self.session = session
        self._workbench = session.workbench
        self._change_callback = change_callback
        self.source = EvaluationSource.SPLIT
        self.config = ExperimentConfig()
        self.file: ScoredSource | None = None
        self.job = BackgroundJob(session, "evaluation", self._store_result)
        self._job_key: object = None

        self.latest_result: Evaluation | None = None
        self.evaluation: Evaluation | None = None  # `latest_result`, or its dev or test set
        self.class_table: ClassMetricsTable | None = None
        self.matrix: SparseConfusionMatrix | None = None
        self._sort_order: ClassSortOrder | None = None  # None until the user sorts
        self.class_order: list[int] = []

        self.selection_kind = SelectionKind.CLASS
        self.class_index = 0
        self.cell: MatrixCell = (0, 0)
        self.threshold = _DEFAULT_THRESHOLD
        self.outcome = PredictionOutcome.FALSE_POSITIVE

        self._curve_job = BackgroundJob(session, "class curve", self._store_curve)
        self.curve: ClassCurve | None = None
        self.curve_message = ""  # why there is no curve
        self._alpha_job = BackgroundJob(session, "alpha search", self._store_alpha_search)
        self._alpha_job_key: object = None
        self._cross_validated_alphas: dict[float, float] = {}

    @property
    def predictions(self) -> HeldOutPredictions | None:
        return self.evaluation.predictions if self.evaluation else None

    @property
    def split(self) -> SplitEvaluation | None:
        return self.evaluation if isinstance(self.evaluation, SplitEvaluation) else None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.evaluation.classes if self.evaluation else ()

    @property
    def label_scheme(self) -> LabelScheme:
        return self._workbench.label_scheme

    @property
    def selected_label(self) -> str:
        return self.classes[self.class_index]

    @property
    def selection_key(self) -> object:
        """A value that changes with any part of the selection."""
        return self.selection_kind, self.class_index, self.cell, self.threshold, self.outcome

    @property
    def palette(self) -> ClassPalette:
        """The classes' colours, or none if there are too many classes to tell apart."""
        return self.session.palette.with_roles()

    def _get_job_key(self) -> object:
        workbench = self._workbench
        return workbench.revision, workbench.has_stale_weights, self.source, self.config, self.file

    @property
    def is_outdated(self) -> bool:
        return self.job.is_canceled or self._job_key != self._get_job_key()

    def update_evaluation(self) -> None:
        """Start a job if the workbench or the options have changed. A URL is fetched only on request."""
        is_remote = self.source is EvaluationSource.FILE and self.file and is_url(self.file.source)
        if self._job_key != self._get_job_key() and not is_remote:
            self.start_evaluation(_DEBOUNCE_SECONDS if self.evaluation else 0)
        elif not self.job.is_running:
            self._update_alpha_search()

    def start_evaluation(self, delay: float = 0) -> None:
        self._job_key = self._get_job_key()
        self.cancel_secondary_jobs()
        self.job.start_task(self._create_task(), delay)

    def _create_task(self) -> EvaluationTask:
        match self.source:
            case EvaluationSource.SPLIT:
                return create_split_task(self._workbench, self.config)
            case EvaluationSource.CROSS_VALIDATION:
                return create_cross_validation_task(self._workbench)
            case EvaluationSource.FILE:
                assert self.file
                return partial(evaluate_file, self._workbench, self.file)

    def show_file_evaluation(self, file: ScoredSource, evaluation: Evaluation) -> None:
        """Switch to `file`, whose `evaluation` has just been computed."""
        self.job.cancel_task()
        self.job.is_canceled = False
        self.job.error = None
        self.source = EvaluationSource.FILE
        self.file = file
        self._job_key = self._get_job_key()
        self._store_result(evaluation)

    def cancel_secondary_jobs(self) -> None:
        if self._alpha_job.is_running:
            self._alpha_job.cancel_task()
            self._alpha_job_key = None

    async def wait_for_evaluation(self) -> Evaluation:
        """In a workflow, return the evaluation when its job has ended, or raise `InputError`."""
        await self.job.wait_until_finished()
        if self.evaluation is None:
            raise self.job.error or InputError("There is no evaluation. Press R to run it.")
        return self.evaluation

    async def wait_for_predictions(self) -> HeldOutPredictions:
        """Like `wait_for_evaluation`, for an action that needs held-out predictions."""
        evaluation = await self.wait_for_evaluation()
        if evaluation.predictions is None:
            raise InputError(evaluation.notes[0])
        return evaluation.predictions

    def _store_result(self, result: Evaluation | None) -> None:
        self.latest_result = result
        self.show_evaluation(result)

    def show_evaluation(self, evaluation: Evaluation | None) -> None:
        """Display `evaluation`. The selection stays on its class, if that still exists."""
        previous_classes = self.classes
        previous_label = self.selected_label if previous_classes else None
        previous_cell = self.cell
        previous_threshold = self.threshold
        had_matrix = self.matrix is not None
        self.evaluation = evaluation
        predictions = self.predictions
        self.class_table = ClassMetricsTable.from_evaluation(evaluation) if evaluation else None
        self.matrix = predictions.build_matrix() if predictions else None
        self._update_class_order()
        if self.classes:
            is_retained = previous_label in self.classes and had_matrix
            self._set_class(self.classes.index(previous_label) if is_retained else self.class_order[0])
            if is_retained:
                self.threshold = previous_threshold
            is_cell_valid = self.matrix and previous_cell[1] < len(self.matrix.column_labels)
            if is_retained and previous_classes == self.classes and is_cell_valid:
                self.cell = previous_cell
        self._update_alpha_search()
        self._change_callback()

    @property
    def sort_order(self) -> ClassSortOrder:
        return self._sort_order or ClassSortOrder("F1" if len(self.classes) > MAX_FEW_CLASSES else "class")

    def sort_classes(self, order: ClassSortOrder) -> None:
        """Order the classes, and select the first."""
        self._sort_order = order
        self._update_class_order()
        self.select_class(self.class_order[0])

    def _update_class_order(self) -> None:
        table = self.class_table
        self.class_order = table.argsort_classes(self.sort_order).tolist() if table else []

    def select_class(self, class_index: int) -> None:
        self.selection_kind = SelectionKind.CLASS
        if class_index != self.class_index:
            self._set_class(class_index)

    def select_cell(self, cell: MatrixCell) -> None:
        """Select a cell of the confusion matrix, and its true class."""
        self.select_class(cell[0])
        self.selection_kind = SelectionKind.CELL
        self.cell = cell

    @property
    def configured_threshold(self) -> float | None:
        """The selected class's threshold in the model's settings."""
        return get_class_threshold(self._workbench.settings, self.selected_label)

    @property
    def learned_threshold(self) -> float | None:
        """The threshold that the model gives the selected class if the settings have none."""
        workbench = self._workbench
        return workbench.label_scheme.get_learned_threshold(workbench.classifier, self.selected_label)

    def _set_class(self, class_index: int) -> None:
        self.class_index = class_index
        thresholds = (self.configured_threshold, self.learned_threshold, _DEFAULT_THRESHOLD)
        self.threshold = next(threshold for threshold in thresholds if threshold is not None)
        self.curve = None
        self.curve_message = ""
        self._curve_job.cancel_task()
        if self.matrix is None or self.predictions is None:
            return
        self.cell = self.matrix.find_largest_cell_in_row(class_index)
        if not self.predictions.is_curve_cached(class_index):
            self.curve_message = "Computing the curve …"
            self._curve_job.start_task(
                partial(self.predictions.compute_curve, class_index), _DEBOUNCE_SECONDS
            )
            return
        try:
            self.curve = self.predictions.compute_curve(class_index)
        except InputError as error:
            self.curve_message = error.message

    def _store_curve(self, curve: ClassCurve | None) -> None:
        self.curve = curve
        self.curve_message = self._curve_job.error.message if self._curve_job.error else ""
        self._change_callback()

    async def wait_for_curve(self) -> ClassCurve:
        """In a workflow, return the selected class's curve, or raise `InputError`."""
        await self.wait_for_predictions()
        await self._curve_job.wait_until_finished()
        if self.curve is None:
            raise InputError(self.curve_message)
        return self.curve

    @property
    def accuracy_by_alpha(self) -> dict[float, float]:
        """The accuracy on the dev set or by cross-validation. It is empty while it is being computed."""
        evaluation = self.evaluation
        if isinstance(evaluation, SplitEvaluation):
            return evaluation.report.accuracy_by_alpha
        if isinstance(evaluation, CrossValidationEvaluation) and self._cross_validated_alphas:
            assert evaluation.predictions
            current_accuracy = evaluation.predictions.metrics.primary_score
            return self._cross_validated_alphas | {evaluation.settings.alpha: current_accuracy}
        return {}

    @property
    def best_alpha(self) -> float | None:
        """The most accurate α if several were tried. A tie goes to the α nearest to 1."""
        accuracies = self.accuracy_by_alpha
        if len(accuracies) < 2:
            return None
        return min(
            accuracies, key=lambda alpha: (-accuracies[alpha], compute_log_distance_from_one(alpha), alpha)
        )

    async def wait_for_best_alpha(self) -> float:
        """In a workflow, return `best_alpha`, or raise `InputError`."""
        await self.wait_for_predictions()
        await self._alpha_job.wait_until_finished()
        if self.best_alpha is None:
            raise InputError("This evaluation compares no values of α.")
        return self.best_alpha

    def _update_alpha_search(self) -> None:
        evaluation = self.evaluation
        if not isinstance(evaluation, CrossValidationEvaluation) or self.is_outdated:
            return
        corpus_version = self._workbench.history.latest_entry.corpus_version
        key = (corpus_version, replace(evaluation.settings, alpha=1), self.config.alphas)
        if key != self._alpha_job_key:
            self._alpha_job_key = key
            self._cross_validated_alphas = {}
            self._alpha_job.start_task(partial(evaluation.compute_accuracy_by_alpha, self.config))

    def _store_alpha_search(self, accuracies: dict[float, float] | None) -> None:
        self._cross_validated_alphas = accuracies or {}
        self._change_callback()
