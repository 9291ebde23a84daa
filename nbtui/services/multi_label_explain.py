"""Explain a multi-label prediction, one label against its absence at a time."""

from dataclasses import dataclass
from typing import Any

from nbtui.core.errors import InputError
from nbtui.core.formatting import format_quoted_list, quote_value
from nbtui.core.labels import get_label_key
from nbtui.explain.explanation import Explanation, explain_text
from nbtui.explain.one_vs_rest import build_binary_classifier
from nbtui.model.classifier import Classifier
from nbtui.model.multi_label import MultiLabelVerdict
from nbtui.report.formatting import ClassPalette
from nbtui.services.explain import PredictionExplanation
from nbtui.services.results import PrintableResult
lazy from nbtui.report.layout import TextLines, stack_blocks
lazy from nbtui.report.multi_label import render_label_bars, render_label_explanations


@dataclass(frozen=True, eq=False, repr=False)
class MultiLabelExplanation(PrintableResult):
    """A prediction, and for some of its labels the explanation of a two-class model: the label or not."""

    verdict: MultiLabelVerdict
    explanations: dict[str, Explanation]  # by label, the most probable first
    _log_base: str | None

    def to_dict(self) -> dict[str, Any]:
        """Return the prediction's record, with the thresholds and each explained label's lines."""
        return self.verdict.to_dict() | {
            "thresholds": self.verdict.thresholds,
            "working": {
                label: PredictionExplanation(explanation, self._log_base).serialize_lines()
                for label, explanation in self.explanations.items()
            },
        }

    def render_lines(self, width: int) -> TextLines:
        palette = ClassPalette(list(self.verdict.thresholds))
        return stack_blocks([render_label_bars(self.verdict, palette, width), self.render_breakdowns(width)])

    def render_breakdowns(self, width: int) -> TextLines:
        """Render the explanations without the prediction."""
        palette = ClassPalette(list(self.verdict.thresholds))
        return render_label_explanations(self.verdict, self.explanations, palette, width, self._log_base)


def explain_labels(
    classifier: Classifier,
    text: str,
    log_base: str | None = None,
    *,
    min_label_count: int = 1,
    label: str | None = None,
) -> MultiLabelExplanation:
    """Explain each label that the multi-label `classifier` predicts for `text`.

    Args:
        classifier: The model.
        text: The text to classify.
        log_base: The base to display logs in; None for natural logs and exact fractions.
        min_label_count: The most probable other labels are explained too, up to this many in all.
        label: The only label to explain, whether or not it is predicted.

    Raises:
        InputError: If the model lacks `label`.
    """
    verdict = classifier.classify(text)
    assert isinstance(verdict, MultiLabelVerdict)
    if label is None:
        labels = verdict.rank_labels()[: max(min_label_count, len(verdict.labels))]
    elif not (labels := [name for name in classifier.classes if get_label_key(name) == get_label_key(label)]):
        raise InputError(
            f"The model has no label {quote_value(label)}. "
            f"Its labels are {format_quoted_list(classifier.classes)}."
        )
    explanations = {name: explain_text(build_binary_classifier(classifier, name), text) for name in labels}
    return MultiLabelExplanation(verdict, explanations, log_base)
