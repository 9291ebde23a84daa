"""Print the predictions of `classify` for a multi-label model."""

from collections.abc import Iterator
from typing import Any

from nbtui.cli.output import create_console, print_json, print_lines, print_renderables
from nbtui.cli.prediction_output import StreamPrinter, TextPrinter
from nbtui.model.decision import Predictions
from nbtui.model.multi_label import MultiLabelPredictions, MultiLabelVerdict
from nbtui.report.formatting import format_percent, sanitize_text
from nbtui.text.normalization import TextColumn
lazy from nbtui.report.multi_label import render_label_bars, render_unknown_words
lazy from nbtui.services.multi_label_explain import explain_labels


class MultiLabelTextPrinter(TextPrinter):
    """Prints a bar for each label of one text, and explains each label against its absence."""

    def print_prediction(self, text: str, extra_json: dict[str, Any] | None = None) -> None:
        predictions = self._classifier.predict_text(text)
        top_count = self._serializer.options.top_class_count
        explanation = None
        if self._explain:
            explanation = explain_labels(
                self._classifier, text, self._log_base, min_label_count=top_count or 1
            )
        if self._as_json:
            (record,) = self._serializer.iter_records([text], predictions)
            print_json(record | (explanation.to_dict() if explanation else {}) | (extra_json or {}))
            return
        (verdict,) = predictions
        assert isinstance(verdict, MultiLabelVerdict)
        width = create_console().width
        print_renderables([*render_label_bars(verdict, self._palette, width), *render_unknown_words(verdict)])
        print_lines(self._format_requested_lines(predictions))
        if explanation:
            print_lines([""])
            print_renderables(explanation.render_breakdowns(width))


class MultiLabelStreamPrinter(StreamPrinter):
    """Prints the labels of each line, then their probabilities, and then any requested fields."""

    def _format_base_lines(self, texts: TextColumn, predictions: Predictions) -> Iterator[str]:
        assert isinstance(predictions, MultiLabelPredictions)
        rows = zip(predictions.label_sets, predictions.list_set_probabilities(), strict=True)
        for label_set, probabilities in rows:
            name = sanitize_text(label_set) if probabilities else ""
            yield f"{name}\t{'; '.join(map(format_percent, probabilities)) or '-'}"
