"""The settings search of a workbench, as a task for another thread."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nbtui.core.concurrency import ProgressCallback
from nbtui.core.errors import InputError
from nbtui.evaluation.search import TrialMetrics
from nbtui.evaluation.splits import TooFewDocumentsError, TuningObjective
from nbtui.evaluation.tuning import TrialsCallback, TuningReport
from nbtui.features.dataset import Dataset
from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts
from nbtui.model.settings import Settings
from nbtui.model.variants import NAIVE_BAYES_VARIANTS
from nbtui.services.tune import run_settings_search, train_selected_model
from nbtui.workbench.label_schemes import get_label_scheme
from nbtui.workbench.settings_edits import with_class_threshold
from nbtui.workbench.state import Workbench

_SMALL_CORPUS_ALPHAS = (1.0, 0.1, 10.0)


@dataclass(frozen=True)
class TuningOutcome:
    """The trials of a search. A corpus too small for a choice has a `message` in place of a `report`."""

    trials: list[TrialMetrics]  # in the order in which they were completed
    report: TuningReport | None = None
    message: str = ""


def create_tuning_task(
    workbench: Workbench, objective: TuningObjective, trials_callback: TrialsCallback
) -> Callable[[ProgressCallback], TuningOutcome]:
    """Return a task that searches from the current settings, and passes its trials to `trials_callback`."""
    documents = workbench.documents
    dataset = workbench.dataset
    standalone_classifier = workbench.standalone_classifier
    settings = workbench.settings
    for label, _ in objective.precision:  # The search finds this class's threshold anew.
        settings = with_class_threshold(settings, label, None)

    def tune(progress: ProgressCallback) -> TuningOutcome:
        if standalone_classifier:
            workbench.require_documents()
        trials: list[TrialMetrics] = []

        def record_trials(completed_trials: list[TrialMetrics]) -> None:
            trials[:] = completed_trials
            trials_callback(completed_trials)

        try:
            report = run_settings_search(
                documents, settings, objective, progress, trials_callback=record_trials
            )
        except TooFewDocumentsError as error:
            if objective.precision:
                raise
            return TuningOutcome(_compare_by_leave_one_out(dataset, settings), message=error.message)
        if report.threshold_search:
            report, _ = train_selected_model(documents, report, progress)
        return TuningOutcome(trials, report)

    return tune


def _compare_by_leave_one_out(dataset: Dataset, base_settings: Settings) -> list[TrialMetrics]:
    """Return the leave-one-out metrics of each Naive Bayes variant that goes with `base_settings`."""
    dataset = dataset.drop_model_labels()
    counts = ClassTermCounts.from_dataset(dataset)
    runner_type = get_label_scheme(dataset.classes).runner_type
    trials = []
    for variant in NAIVE_BAYES_VARIANTS:
        for alpha in dict.fromkeys((base_settings.alpha, *_SMALL_CORPUS_ALPHAS)):
            try:
                settings = replace(base_settings, variant=variant, alpha=alpha)
            except InputError:
                continue
            if settings.has_learned_weights:
                continue
            classifier = Classifier.from_counts(counts, settings)
            metrics = runner_type.predict_dataset(classifier, dataset).compute_metrics()
            term_count = classifier.statistics.vocabulary_size
            micro_f1 = metrics.micro_f1 if settings.multi_label else None
            trials.append(
                TrialMetrics(settings, metrics.accuracy, metrics.macro_f1, term_count, micro_f1=micro_f1)
            )
    return trials
