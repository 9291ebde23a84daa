"""Print the predictions of `classify`: a summary for one text, or a line for each line of standard input."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

lazy from rich.text import Text

from nbtui.cli.output import (
    create_console,
    format_json_line,
    print_json,
    print_lines,
    print_notes,
    print_renderables,
    sanitize_json,
    show_progress_line,
)
from nbtui.core.labels import decode_labels
from nbtui.explain.contributions import AnalyzedText, get_log_divisor
from nbtui.model.classifier import BatchPredictor
from nbtui.model.decision import (
    NO_THRESHOLD_REACHED_MESSAGE,
    UNSURE_LABEL,
    PredictionOptions,
    Predictions,
    Verdict,
)
from nbtui.report.formatting import ClassPalette, format_log_value, format_percent, sanitize_text
from nbtui.services.serializers import PredictionSerializer
from nbtui.text.normalization import TextColumn
lazy from nbtui.cli.json_lines import JsonLine
lazy from nbtui.cli.streams import InvalidLine
lazy from nbtui.explain.answer_check import check_answer
lazy from nbtui.explain.explanation import Explanation
lazy from nbtui.report.answer_check import render_answer_check, serialize_answer_check
lazy from nbtui.report.counterfactuals import INFLUENCE_HEADER, render_counterfactual, render_influence_cell
lazy from nbtui.report.explanation import (
    render_breakdown_notes,
    render_breakdown_table,
    render_subword_table,
)
lazy from nbtui.report.formatting import format_truncated_list
lazy from nbtui.report.layout import GridCell, render_grid, truncate_cell
lazy from nbtui.report.neighbors import render_nearest_words
lazy from nbtui.report.prediction import render_prediction_summary
lazy from nbtui.services.explain import (
    InfluentialDocument,
    PredictionExplanation,
    TrainingCorpus,
    explain_prediction,
    load_training_corpus,
)

_MAX_EXPANDED_WORDS = 6
_MAX_SUBWORDS_PER_WORD = 6
_MAX_SUBWORD_ONLY_WORDS = 20
_MAX_COUNTERFACTUAL_WORDS = 30
# A line has the label, the posterior, the confidence and an optional remark, before any requested fields.
_BASE_FIELD_COUNT = 4


class TextPrinter:
    """Prints the prediction for one text, as a summary for a person or as JSON, and its explanation."""

    def __init__(self, serializer: PredictionSerializer, *, as_json: bool, explain: bool) -> None:
        self._serializer = serializer
        self._classifier = serializer.classifier
        self._log_base = serializer.log_base
        self._as_json = as_json
        self._explain = explain

    def print_prediction(self, text: str, extra_json: dict[str, Any] | None = None) -> None:
        """Print the prediction for `text`. As JSON, it ends with the keys of `extra_json`."""
        predictions = self._classifier.predict_text(text)
        (record,) = self._serializer.iter_records([text], predictions)
        if self._as_json:
            if self._explain:
                explanation = explain_prediction(self._classifier, text, self._log_base)
                record |= explanation.to_dict(self._find_influential_documents(text))
            print_json(record | (extra_json or {}))
            return
        (verdict,) = predictions
        width = create_console().width
        self._print_summary(text, verdict, record, width)
        print_lines(self._format_requested_lines(predictions))
        if self._explain:
            explanation = explain_prediction(self._classifier, text, self._log_base)
            print_renderables(self._render_explanation(explanation, width))
            # This comes last, because it may have to read a large corpus.
            print_renderables(self._render_influential_documents(text, verdict.label or "", width))

    def print_answer_check(self, text: str, user_answer: str) -> None:
        """Print the prediction for `text`, and how `user_answer` compares with it."""
        check = check_answer(AnalyzedText.from_text(self._classifier, text), user_answer, self._log_base)
        self.print_prediction(text, {"check": serialize_answer_check(check)})
        if not self._as_json:
            print_lines([""])
            print_renderables(render_answer_check(check))

    @cached_property
    def _palette(self) -> ClassPalette:
        return ClassPalette(self._classifier.classes)

    @cached_property
    def _training_corpus(self) -> TrainingCorpus | None:
        with show_progress_line() as progress:
            corpus, notes = load_training_corpus(self._classifier, progress)
        print_notes(*notes)
        return corpus

    def _find_influential_documents(self, text: str) -> list[InfluentialDocument]:
        return self._training_corpus.find_influential_documents(text) if self._training_corpus else []

    def _print_summary(self, text: str, verdict: Verdict, record: dict[str, Any], width: int) -> None:
        classifier = self._classifier
        if record.get("unsure") and verdict.label is not None:
            cause = "the best class is below --min-confidence" if verdict.known else "no word is known"
            print_lines([f"{UNSURE_LABEL}: {cause}"])
        terms_mapped_to_unknown = []
        if classifier.settings.unknown_word:
            analyzed_text = AnalyzedText.from_text(classifier.restrict_to_texts([text]), text)
            terms_mapped_to_unknown = analyzed_text.terms_mapped_to_unknown
        print_renderables(
            render_prediction_summary(
                verdict,
                classifier.variant.score_name,
                record.get("ruled_out_by", {}),
                self._palette,
                width,
                log_base=self._log_base,
                counted_as_unknown=terms_mapped_to_unknown,
            )
        )

    def _format_requested_lines(self, predictions: Predictions) -> Iterator[str]:
        """Yield the lines of --top and --scores."""
        options = self._serializer.options
        classes = predictions.classes
        if options.top_class_count:
            (top_indices,) = self._serializer.get_top_class_indices(predictions)
            probabilities = predictions.calibrated_probabilities[:, 0]
            entries = (f"{classes[index]} {format_percent(probabilities[index])}" for index in top_indices)
            title = "Likeliest, calibrated" if self._classifier.calibration else "Likeliest"
            yield sanitize_text(f"{title}: {', '.join(entries)}")
        if options.include_scores:
            scores = predictions.scores[:, 0] / get_log_divisor(self._log_base)
            entries = (
                f"{label} {format_log_value(score)}" for label, score in zip(classes, scores, strict=True)
            )
            title = f"Log scores, base {self._log_base}" if self._log_base else "Log scores"
            yield sanitize_text(f"{title}: {', '.join(entries)}")

    def _render_explanation(self, explanation: PredictionExplanation, width: int) -> Iterator[Text]:
        breakdown = explanation.breakdown
        yield Text()
        yield from render_breakdown_notes(breakdown, self._log_base)
        yield Text()
        yield from render_breakdown_table(breakdown, self._palette, width, self._log_base)
        if nearest_word_lines := render_nearest_words(breakdown):
            yield from [Text(), *nearest_word_lines]
        yield from self._render_subword_tables(breakdown, width)
        yield Text()
        yield render_counterfactual(
            explanation.counterfactual, self._classifier.classes, self._palette, _MAX_COUNTERFACTUAL_WORDS
        )

    def _render_subword_tables(self, breakdown: Explanation, width: int) -> Iterator[Text]:
        if subword_only_words := breakdown.analyzed_text.subword_only_words:
            word_list = format_truncated_list(subword_only_words, _MAX_SUBWORD_ONLY_WORDS)
            yield Text.assemble(("\nKnown only by their subwords: ", "dim"), word_list)
        for word in breakdown.expanded_words[:_MAX_EXPANDED_WORDS]:
            yield Text()
            yield from render_subword_table(
                breakdown, word, self._palette, width, _MAX_SUBWORDS_PER_WORD, self._log_base
            )

    def _render_influential_documents(self, text: str, predicted_label: str, width: int) -> Iterator[Text]:
        documents = self._find_influential_documents(text)
        if not documents:
            return
        yield Text(
            f"\nThe training documents whose removal would move {sanitize_text(predicted_label)} most:"
        )
        rows: list[list[GridCell]] = [
            [Text(title, "dim") for title in ("#", INFLUENCE_HEADER, "label", "text")]
        ]
        for influence, label, document_text in documents:
            rows.append(
                [
                    str(influence.document_index + 1),
                    render_influence_cell(
                        influence, predicted_label, self._classifier.classes, self._palette
                    ),
                    self._palette.render_label(label),
                    sanitize_text(document_text[:width]),
                ]
            )
        for line in render_grid(rows, "><"):
            yield truncate_cell(line, width)


class StreamPrinter:
    """Prints a tab-separated line or a JSON object for each line of standard input."""

    def __init__(self, serializer: PredictionSerializer, *, as_json: bool) -> None:
        self._serializer = serializer
        self._as_json = as_json

    def print_batches(self, batches: Iterable[list[str]]) -> None:
        """Print a prediction or an error for each line of `batches`, as soon as its batch arrives."""
        predictor = BatchPredictor(self._serializer.classifier, with_unknown=self._as_json)
        for texts, predictions in predictor.predict_stream(batches):
            print_lines(self._format_batch(texts, predictions))

    def _format_batch(self, texts: TextColumn, predictions: Predictions) -> Iterable[str]:
        lines: Iterable[str]
        if self._as_json:
            lines = map(format_json_line, self._serializer.iter_records(texts, predictions))
        elif self._serializer.options != PredictionOptions():
            lines = self._format_extended_lines(texts, predictions)
        else:
            lines = self._format_base_lines(texts, predictions)
        if all(texts):  # An invalid line is empty, so there is none.
            return lines
        return (
            self._format_error(text) if isinstance(text, InvalidLine) else line
            for text, line in zip(texts, lines, strict=True)
        )

    def _format_base_lines(self, texts: TextColumn, predictions: Predictions) -> Iterator[str]:
        """Format the arrays directly, because a `Verdict` for each line would double the running time."""
        labels = [sanitize_text(label) for label in predictions.classes]
        confidences = predictions.confidences
        rows = zip(
            predictions.predicted_indices.tolist(),
            predictions.predicted_posteriors.tolist(),
            [None] * len(texts) if confidences is None else confidences.tolist(),
            self._serializer.get_unsure_flags(predictions),
            predictions.tie_mask.tolist(),
            strict=True,
        )
        for row, (class_index, posterior, confidence, is_unsure, is_tie) in enumerate(rows):
            if class_index < 0:
                has_possible_class = (predictions.scores[:, row] > -math.inf).any()
                cause = (
                    NO_THRESHOLD_REACHED_MESSAGE if has_possible_class else self._describe_zeros(texts[row])
                )
                yield f"\t-\t-\t{cause}"
            else:
                label = UNSURE_LABEL if is_unsure else labels[class_index]
                confidence_text = "-" if confidence is None else format_percent(confidence)
                remark = "\ttie" if is_tie else ""
                yield f"{label}\t{format_percent(posterior)}\t{confidence_text}{remark}"

    def _format_extended_lines(self, texts: TextColumn, predictions: Predictions) -> Iterator[str]:
        """Append the requested fields after all the base fields, so that each field has a fixed index."""
        options = self._serializer.options
        labels = [sanitize_text(label) for label in predictions.classes]
        columns: list[Iterable[str | None]] = []
        if options.min_confidence is not None:
            best_labels = decode_labels(predictions.predicted_indices, labels)
            unsure_flags = self._serializer.get_unsure_flags(predictions)
            columns.append(
                [
                    label if is_unsure else ""
                    for label, is_unsure in zip(best_labels, unsure_flags, strict=True)
                ]
            )
        if options.top_class_count:
            for class_indices in predictions.get_top_classes(options.top_class_count):
                columns.append(decode_labels(class_indices, labels))
        if options.include_scores:
            for scores in (predictions.scores / get_log_divisor(self._serializer.log_base)).tolist():
                columns.append([f"{score:.6f}" for score in scores])
        for line, *fields in zip(self._format_base_lines(texts, predictions), *columns, strict=True):
            if any(fields):
                separators = "\t" * (_BASE_FIELD_COUNT - line.count("\t"))
                yield line + separators + "\t".join(field or "" for field in fields)
            else:
                yield line

    def _describe_zeros(self, text: str) -> str:
        """Name the terms of `text` that give every class a probability of 0."""
        terms_by_class = self._serializer.find_zero_factor_terms(text)
        terms = dict.fromkeys(chain.from_iterable(terms_by_class.values()))
        return f"every class is ruled out by: {sanitize_text(', '.join(terms))}"

    def _format_error(self, line: InvalidLine) -> str:
        if self._as_json:
            return format_json_line({"error": line.message})
        return f"\t-\t-\terror: {sanitize_text(line.message)}"


class ExplanationStreamPrinter(StreamPrinter):
    """Prints each line's prediction in full, with its explanation."""

    def __init__(self, serializer: PredictionSerializer, text_printer: TextPrinter, *, as_json: bool) -> None:
        super().__init__(serializer, as_json=as_json)
        self._text_printer = text_printer

    def print_batches(self, batches: Iterable[list[str]]) -> None:
        for line in chain.from_iterable(batches):
            if isinstance(line, InvalidLine):
                print_lines([self._format_error(line)])
            else:
                self._text_printer.print_prediction(line)


class JsonLinesPrinter(StreamPrinter):
    """Prints a JSON object for each `JsonLine`, with the same keys as for a row of a table."""

    def __init__(self, serializer: PredictionSerializer) -> None:
        super().__init__(serializer, as_json=True)

    def _format_batch(self, texts: TextColumn, predictions: Predictions) -> Iterator[str]:
        for line, record in zip(texts, self._serializer.iter_records(texts, predictions), strict=True):
            if isinstance(line, JsonLine):
                yield format_json_row(record if line.strip() else dict.fromkeys(record), line.json_row)
            else:
                assert isinstance(line, InvalidLine)
                yield format_json_row({"error": line.message}, line.json_row or "null")


def format_json_row(record: dict[str, Any], json_row: str) -> str:
    """Return `record` as a JSON line whose last key, `row`, has `json_row` spliced in without re-encoding."""
    return f'{format_json_line(record).removesuffix("}")}, "row": {sanitize_json(json_row)}}}'
