"""Search for the best settings, and train a model with them."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.corpus.documents import Documents
from nbtui.evaluation.search import TrialMetrics
from nbtui.evaluation.splits import TuningObjective
from nbtui.evaluation.thresholds import OperatingPoint, ThresholdMetrics, ThresholdSearchResult
from nbtui.evaluation.tuning import TrialsCallback, TuningReport, tune_settings
from nbtui.model.classifier import Classifier, select_column_options
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.report.summary import count_documents_by_class, count_model_terms
from nbtui.services.corpus_loading import create_corpus_reference, match_label_kind
from nbtui.services.results import JsonRecord, LabelSetScores, PrintableResult, serialize_interval
from nbtui.training.trainer import Trainer
lazy from nbtui.corpus.editable import Corpus
lazy from nbtui.report.layout import TextLines
lazy from nbtui.report.tuning import render_tuning_report


@dataclass(frozen=True)
class HeldOutMetrics(JsonRecord):
    """The metrics of the selected settings on documents that had no part in the selection."""

    documents: int
    accuracy: float
    interval: tuple[float, float]
    macro_f1: float
    start_accuracy: float  # of the settings that the search started from
    baseline: float  # the accuracy of always predicting the majority class
    beats_baseline: bool
    rare_recall: dict[str, float]

    @classmethod
    def from_report(cls, report: TuningReport) -> HeldOutMetrics:
        metrics = report.test_metrics
        return cls(
            documents=len(metrics),
            accuracy=metrics.accuracy,
            interval=metrics.accuracy_interval,
            macro_f1=metrics.macro_f1,
            start_accuracy=report.base_test_metrics.accuracy,
            baseline=metrics.baseline_accuracy,
            beats_baseline=metrics.is_above_baseline,
            rare_recall=metrics.rare_recall,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "macro_f1": self.macro_f1,
            "start_accuracy": self.start_accuracy,
            "baseline": self.baseline,
            "beats_baseline": self.beats_baseline,
            "rare_recall": dict(self.rare_recall),
        }


@dataclass(frozen=True)
class HeldOutLabelSetScores(LabelSetScores):
    """What replaces `HeldOutMetrics` for a multi-label corpus."""

    start_micro_f1: float  # of the settings that the search started from

    @classmethod
    def from_report(cls, report: TuningReport) -> HeldOutLabelSetScores:
        scores = LabelSetScores.from_metrics(report.test_metrics)
        return cls(**vars(scores), start_micro_f1=report.base_test_metrics.micro_f1)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"start_micro_f1": self.start_micro_f1}


@dataclass(frozen=True)
class LeaderboardEntry(JsonRecord):
    """The cross-validated metrics of one trial."""

    settings: Settings
    accuracy: float
    macro_f1: float
    terms: int
    rare_recall: dict[str, float]
    recall_at_precision: float | None

    @staticmethod
    def from_trial(trial: TrialMetrics) -> LeaderboardEntry:
        entry = LeaderboardEntry(
            settings=trial.settings,
            accuracy=trial.accuracy,
            macro_f1=trial.macro_f1,
            terms=trial.terms,
            rare_recall=trial.rare_recall,
            recall_at_precision=trial.recall_at_precision,
        )
        return entry if trial.micro_f1 is None else MultiLabelEntry(**vars(entry), micro_f1=trial.micro_f1)

    def to_dict(self) -> dict[str, Any]:
        return {
            "settings": self.settings.to_dict(),
            "accuracy": self.accuracy,
            "macro_f1": self.macro_f1,
            "terms": self.terms,
            "rare_recall": dict(self.rare_recall),
            "recall_at_precision": self.recall_at_precision,
        }


@dataclass(frozen=True)
class MultiLabelEntry(LeaderboardEntry):
    """A trial on label sets, whose `accuracy` counts exact matches."""

    micro_f1: float

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"micro_f1": self.micro_f1}


@dataclass(frozen=True)
class ReportedThresholdMetrics(ThresholdMetrics, JsonRecord):
    """The metrics of one class at a threshold. A ratio whose denominator is 0 is None."""

    @classmethod
    def from_operating_point(cls, point: OperatingPoint) -> ReportedThresholdMetrics:
        """The threshold is omitted, because it is on the scale of a model other than the saved one."""
        return cls(**{field.name: getattr(point, field.name) for field in fields(cls)})

    def to_dict(self) -> dict[str, Any]:
        return {
            "caught": self.caught,
            "missed": self.missed,
            "false_alarms": self.false_alarms,
            "precision": self.precision,
            "precision_interval": serialize_interval(self.precision_interval),
            "recall": self.recall,
            "recall_interval": serialize_interval(self.recall_interval),
        }


@dataclass(frozen=True)
class PrecisionTargetResult(JsonRecord):
    """The outcome of a search for a threshold that gives one class a requested precision."""

    label: str
    asked: float  # the requested precision
    reached: bool
    threshold: float | None  # as saved in the model
    held_out: ReportedThresholdMetrics | None
    most_reachable: float  # the highest precision that could be requested
    at_most_reachable: ReportedThresholdMetrics  # on the folds
    accuracy_cost: float  # relative to the most accurate trial, on the folds

    @classmethod
    def from_threshold_search(
        cls, search: ThresholdSearchResult, settings: Settings
    ) -> PrecisionTargetResult:
        target = search.target
        held_out_point = search.held_out_point
        max_precision, max_precision_point = search.best_attainable_point
        return cls(
            label=target.label,
            asked=target.precision,
            reached=held_out_point is not None,
            threshold=target.get_threshold(settings),
            held_out=ReportedThresholdMetrics.from_operating_point(held_out_point)
            if held_out_point
            else None,
            most_reachable=max_precision,
            at_most_reachable=ReportedThresholdMetrics.from_operating_point(max_precision_point),
            accuracy_cost=search.accuracy_cost,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "asked": self.asked,
            "reached": self.reached,
            "threshold": self.threshold,
            "held_out": self.held_out.to_dict() if self.held_out else None,
            "most_reachable": self.most_reachable,
            "at_most_reachable": self.at_most_reachable.to_dict(),
            "accuracy_cost": self.accuracy_cost,
        }


@dataclass(frozen=True, eq=False, repr=False)
class TuningResult[M](PrintableResult):
    """The result of tuning. `M` is `Classifier`, or `Model` for a Python caller."""

    documents: int
    classes: dict[str, int]
    vocabulary: int
    settings: Settings
    metric: str
    held_out: HeldOutMetrics | HeldOutLabelSetScores
    precision: PrecisionTargetResult | None
    tried: int  # the number of trials
    model_labelled: int  # documents that only the final model was trained on
    leaderboard: list[LeaderboardEntry]
    _report: TuningReport
    _model: M

    @staticmethod
    def from_report(report: TuningReport, classifier: Classifier) -> TuningResult[Classifier]:
        search = report.threshold_search
        metric = report.objective.metric
        held_out_type: type[HeldOutMetrics | HeldOutLabelSetScores] = HeldOutMetrics
        if classifier.settings.multi_label:
            metric = metric.replace("accuracy", "micro-f1")
            held_out_type = HeldOutLabelSetScores
        return TuningResult(
            documents=classifier.statistics.document_count,
            classes=count_documents_by_class(classifier),
            vocabulary=count_model_terms(classifier),
            settings=classifier.settings,
            metric="recall" if search else metric,
            held_out=held_out_type.from_report(report),
            precision=PrecisionTargetResult.from_threshold_search(search, classifier.settings)
            if search
            else None,
            tried=report.trial_count,
            model_labelled=report.model_labeled_count,
            leaderboard=list(map(LeaderboardEntry.from_trial, report.leaderboard)),
            _report=report,
            _model=classifier,
        )

    @property
    def model(self) -> M:
        """The model that was trained on every document with the selected settings."""
        return self._model

    def with_model[N](self, model: N) -> TuningResult[N]:
        """Return the same result with another representation of the model."""
        values: dict[str, Any] = vars(self) | {"_model": model}
        return TuningResult(**values)

    def to_dict(self) -> dict[str, Any]:
        return {
            "documents": self.documents,
            "classes": dict(self.classes),
            "vocabulary": self.vocabulary,
            "settings": self.settings.to_dict(),
            "metric": self.metric,
            "held_out": self.held_out.to_dict(),
            "precision": self.precision.to_dict() if self.precision else None,
            "tried": self.tried,
            "model_labelled": self.model_labelled,
            "leaderboard": [entry.to_dict() for entry in self.leaderboard],
        }

    def render_lines(self, width: int) -> TextLines:
        return render_tuning_report(self._report, width)


def tune_model(
    documents: Documents,
    overrides: SettingsOverrides,
    objective: TuningObjective,
    progress: ProgressCallback = ignore_progress,
    *,
    corpus: Corpus | None = None,
) -> TuningResult[Classifier]:
    """Search for the best settings, and train on all of `documents` with them.

    Args:
        documents: The documents to tune and train on.
        overrides: The settings that the user gave. They are not searched.
        objective: The metric or the precision target, and the seed.
        progress: Receives progress reports.
        corpus: The source of `documents`, if the model should refer to it.
    """
    documents, overrides = match_label_kind(documents, overrides)
    base_settings = Settings().with_overrides(overrides, documents.texts)
    report = run_settings_search(documents, base_settings, objective, progress, fixed_names=overrides)

    report, classifier = train_selected_model(documents, report, progress, corpus)
    if corpus:
        column_options = select_column_options(corpus.read_options.to_dict())
        classifier = classifier.with_provenance(column_options=column_options)
    return TuningResult.from_report(report, classifier)


def train_selected_model(
    documents: Documents, report: TuningReport, progress: ProgressCallback, corpus: Corpus | None = None
) -> tuple[TuningReport, Classifier]:
    """Train on all of `documents` with the settings that `report` selected, referring to any `corpus`.

    A threshold applies to calibrated probabilities, so the returned report has the one for this model.
    """
    progress("Training on every document", None)
    trainer = Trainer(report.selected_trial_settings)
    trainer.add_documents(
        [(documents.texts, documents.labels, documents.classes, documents.is_model_labeled)]
    )
    reference = create_corpus_reference(corpus, trainer.corpus_fingerprint) if corpus else None
    classifier = trainer.build_classifier(reference, progress)
    if report.threshold_search:
        report = report.with_calibration(classifier.calibration)
        threshold_override = SettingsOverrides({"threshold": report.best_settings.threshold})
        classifier = classifier.with_decision_overrides(threshold_override)
    return report, classifier


def run_settings_search(
    documents: Documents,
    base_settings: Settings,
    objective: TuningObjective,
    progress: ProgressCallback,
    *,
    fixed_names: Collection[str] = (),
    trials_callback: TrialsCallback | None = None,
) -> TuningReport:
    """Search from `base_settings`, varying all but `fixed_names`. No final model is trained.

    `trials_callback` receives the metrics of the trials so far, whenever one is completed.
    """
    return tune_settings(
        documents.texts,
        documents.labels,
        documents.classes,
        base_settings,
        fixed_setting_names=fixed_names,
        objective=objective,
        progress=progress,
        is_model_labeled=documents.is_model_labeled,
        trials_callback=trials_callback,
    )
