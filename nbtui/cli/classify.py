"""The `classify` command."""

import math
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import click

from nbtui.cli.options import (
    create_declared_options,
    create_option_section,
    declare_command,
    force_option,
    group_options,
    input_format_options,
    input_model_option,
    is_default_model_path,
    json_option,
)
from nbtui.cli.output import print_notes, sanitize_terminal_output, save_page, show_progress_line
from nbtui.core.files import check_output_path
from nbtui.core.formatting import LOG_BASES, format_count
from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import Settings, SettingsOverrides
lazy from nbtui.cli.json_rows import format_json_rows
lazy from nbtui.cli.multi_label_output import MultiLabelStreamPrinter, MultiLabelTextPrinter
lazy from nbtui.cli.prediction_output import (
    ExplanationStreamPrinter,
    JsonLinesPrinter,
    StreamPrinter,
    TextPrinter,
)
lazy from nbtui.cli.stream_loop import JsonLinesStream, TextStream
lazy from nbtui.model.classifier import Classifier
lazy from nbtui.model.decision import PredictionOptions
lazy from nbtui.report.solution import SOLUTION_OUTPUT
lazy from nbtui.services.explain import build_solution, check_single_label
lazy from nbtui.services.model_store import ModelWatcher
lazy from nbtui.services.predict import (
    load_model_for_prediction,
    predict_table,
    train_for_prediction,
)
lazy from nbtui.services.serializers import PredictionSerializer, create_serializer


@dataclass(frozen=True)
class _ExplanationOptions:
    explain: bool = False
    export: str | None = None  # the markup format of a worked solution
    check: str | None = None  # the user's own answer
    log_base: str | None = None


@dataclass(frozen=True)
class _TableOptions:
    source: str | None = None
    output_path: Path | None = None
    raw: bool = False
    force: bool = False


@dataclass(frozen=True)
class _StreamOptions:
    jsonl: bool = False
    watch: bool = False


class _OutputFormat:
    """Creates the serializer and the printers of a model, which may be replaced during a stream."""

    # A dataclass would evaluate the annotation `PredictionOptions`, and so import numpy for `--help`.
    def __init__(
        self,
        prediction_options: PredictionOptions,
        explanation: _ExplanationOptions,
        label_separator: str | None,
        as_json: bool,
        has_rows: bool,
    ) -> None:
        self.prediction_options = prediction_options
        self.explanation = explanation
        self.label_separator = label_separator
        self.as_json = as_json
        self.has_rows = has_rows  # whether the input is the rows of a table or of JSON Lines, not bare texts

    def create_serializer(self, classifier: Classifier) -> PredictionSerializer:
        return create_serializer(
            classifier,
            self.prediction_options,
            self.explanation.log_base,
            with_top_words=self.has_rows and self.explanation.explain,
            label_separator=self.label_separator,
        )

    def create_text_printer(self, classifier: Classifier) -> TextPrinter:
        printer_type = MultiLabelTextPrinter if classifier.settings.multi_label else TextPrinter
        serializer = self.create_serializer(classifier)
        return printer_type(serializer, as_json=self.as_json, explain=self.explanation.explain)

    def create_stream_printer(self, classifier: Classifier) -> StreamPrinter:
        serializer = self.create_serializer(classifier)
        if self.has_rows:
            return JsonLinesPrinter(serializer)
        if self.explanation.explain:
            text_printer = self.create_text_printer(classifier)
            return ExplanationStreamPrinter(serializer, text_printer, as_json=self.as_json)
        printer_type = MultiLabelStreamPrinter if classifier.settings.multi_label else StreamPrinter
        return printer_type(serializer, as_json=self.as_json)


# With one of these settings, the command trains a model in place of loading one.
_TRAINING_SETTINGS = frozenset({"embeddings", "classes", "keywords", "catch_all"})
_settings_options = create_declared_options(
    Settings, "overrides", SettingsOverrides, decision_only=True, extra_names=_TRAINING_SETTINGS
)
_explanation_option = create_option_section("The explanation of one TEXT")
_table_option = create_option_section("A table")
_stream_option = create_option_section("A stream on standard input")
_STREAM_OPTIONS = {
    "jsonl": _stream_option(
        "--jsonl",
        is_flag=True,
        help="Answer a JSON object a line, with the input under `row`. --text names the key.",
    ),
    "watch": _stream_option("--watch", is_flag=True, help="Reload the model when its file changes."),
}
_EXPLANATION_OPTIONS = {
    "explain": _explanation_option(
        "--explain",
        is_flag=True,
        help="Explain the prediction, and what would change it. With --input or --jsonl, add top words.",
    ),
    "check": _explanation_option(
        "--check",
        metavar="ANSWER",
        help="Check your own posterior, joint or log, such as action=70%, and name any mistake in it.",
    ),
    "export": _explanation_option(
        "--export",
        type=click.Choice(["markdown", "latex", "html"]),
        help="Print a whole solution, to hand in.",
    ),
    "log_base": _explanation_option(
        "--log-base", type=click.Choice(LOG_BASES), help="Show logs, in this base."
    ),
}
_TABLE_OPTIONS = {
    "source": _table_option(
        "--input",
        "source",
        metavar="FILE",
        type=click.Path(readable=False, allow_dash=True),
        help="Classify each row of this table.",
    ),
    "output_path": _table_option(
        "-o",
        "--output",
        "output_path",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="Where that table goes, with the predictions added; or an --export.",
    ),
    "force": force_option,
    "raw": _table_option(
        "--raw", is_flag=True, help="In CSV, leave as they are the cells that a spreadsheet would run."
    ),
}


@declare_command("classify", short_help="Classify a text, a stream of lines, or a table.")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@input_model_option
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Predict `unsure` below this calibrated confidence.",
)
@click.option("--top", type=click.IntRange(1), metavar="N", help="Add the N likeliest classes.")
@click.option("--scores", is_flag=True, help="Add each class's log score.")
@json_option
@group_options(_EXPLANATION_OPTIONS, "explanation", lambda values: _ExplanationOptions(**values))
@group_options(_STREAM_OPTIONS, "stream", lambda values: _StreamOptions(**values))
@group_options(_TABLE_OPTIONS, "table", lambda values: _TableOptions(**values))
@input_format_options
@_settings_options
def classify_command(
    words: tuple[str, ...],
    model_path: Path,
    min_confidence: float | None,
    top: int | None,
    scores: bool,
    as_json: bool,
    explanation: _ExplanationOptions,
    stream: _StreamOptions,
    table: _TableOptions,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
) -> None:
    """Classify a text, each line of standard input, or each row of a table.

    Each line of standard input gets one line back at once: the label, its posterior and the calibrated
    confidence, with tabs between them; or the labels and their probabilities, if the model is multi-label.
    With --embeddings and --classes no saved model is used: one is trained on the
    class names and the rows of --input, and is not saved.

    \b
    Examples:
      nbtui classify "fast, couple, shoot, fly" --explain
      nbtui classify "fast, couple, shoot, fly" --check action=1/5832
      nbtui classify --input new.csv -o predicted.csv --min-confidence 0.9
      nbtui classify --jsonl --watch < requests.jsonl
      nbtui classify --input news.csv --embeddings english --classes sport,business,science --explain
    """
    if min_confidence is not None and math.isnan(min_confidence):
        raise click.UsageError("--min-confidence must be a number from 0 to 1.")
    _check_stream_usage(stream, overrides, has_other_input=bool(words or table.source))
    table_read_options = replace(read_options, text=()) if stream.jsonl else read_options
    _check_table_usage(table, explanation, table_read_options, has_text=bool(words), as_json=as_json)
    _check_explanation_usage(
        explanation, has_text=bool(words), has_extra_output=bool(as_json or top or scores)
    )

    text = " ".join(words)
    output = _OutputFormat(
        PredictionOptions(min_confidence, top or 0, scores),
        explanation,
        read_options.label_separator,
        as_json,
        has_rows=bool(table.source or stream.jsonl),
    )

    def load_model() -> Classifier:
        if _TRAINING_SETTINGS & overrides.keys():
            _check_training_usage(overrides)
            with show_progress_line() as progress:
                classifier, warnings = train_for_prediction(
                    table.source, table_read_options, overrides, min_confidence, progress
                )
        else:
            classifier, warnings = load_model_for_prediction(model_path, overrides, min_confidence)
        if explanation.export or explanation.check is not None:
            check_single_label(classifier, "export" if explanation.export else "check")
        print_notes(*warnings)
        return classifier

    if table.source:
        serializer = output.create_serializer(load_model())
        _classify_table(serializer, model_path, table, read_options, as_json=as_json)
    elif explanation.export:
        _export_solution(load_model(), model_path, text, explanation, table)
    elif explanation.check is not None:
        output.create_text_printer(load_model()).print_answer_check(text, explanation.check)
    elif words:
        output.create_text_printer(load_model()).print_prediction(text)
    else:
        if stream.watch:
            get_classifier = ModelWatcher(model_path, load_model, print_notes).get_classifier
        else:
            get_classifier = repeat(load_model()).__next__
        stream_type = JsonLinesStream if stream.jsonl else TextStream
        stream_type(read_options).classify_lines(get_classifier, output.create_stream_printer)


def _check_stream_usage(
    stream: _StreamOptions, overrides: SettingsOverrides, *, has_other_input: bool
) -> None:
    if has_other_input and stream.jsonl:
        raise click.UsageError(
            "--jsonl reads standard input, so it takes no TEXT or --input. For a file, use --json."
        )
    if has_other_input and stream.watch:
        raise click.UsageError("--watch is for a stream on standard input, so it takes no TEXT or --input.")
    if stream.watch and _TRAINING_SETTINGS & overrides.keys():
        raise click.UsageError(
            "--watch needs a saved model, so it does not go with --embeddings or --classes."
        )


def _check_table_usage(
    table: _TableOptions,
    explanation: _ExplanationOptions,
    read_options: ReadOptions,
    *,
    has_text: bool,
    as_json: bool,
) -> None:
    if table.source and (has_text or explanation.export):
        raise click.UsageError("--input writes a table, so it takes no TEXT or --export.")
    if as_json and table.output_path and not {".jsonl", ".ndjson"} & set(table.output_path.suffixes):
        raise click.UsageError("--json writes one object a line, so -o must name a .jsonl file.")
    if table.output_path and not (table.source or explanation.export):
        raise click.UsageError("-o goes with --input or --export.")
    if not table.source and (
        table.raw
        or read_options != ReadOptions(encoding=read_options.encoding, multi_label=read_options.multi_label)
    ):
        raise click.UsageError(
            "--raw and the options for columns go with --input. --text also goes with --jsonl."
        )


def _check_training_usage(overrides: SettingsOverrides) -> None:
    if not overrides.get("embeddings"):
        raise click.UsageError(
            "--classes and --keywords need --embeddings here. Otherwise use `nbtui train`."
        )
    if not is_default_model_path():
        raise click.UsageError("--embeddings trains a new model, so it does not go with --model.")


def _check_explanation_usage(
    explanation: _ExplanationOptions, *, has_text: bool, has_extra_output: bool
) -> None:
    if explanation.export and (has_extra_output or not has_text):
        raise click.UsageError("--export needs a TEXT, and does not go with --json, --top or --scores.")
    if explanation.check is not None and (explanation.export or not has_text):
        raise click.UsageError("--check needs a TEXT, and does not go with --export.")


def _classify_table(
    serializer: PredictionSerializer,
    model_path: Path,
    table: _TableOptions,
    read_options: ReadOptions,
    *,
    as_json: bool,
) -> None:
    assert table.source is not None
    with show_progress_line() as progress, sanitize_terminal_output():
        result = predict_table(
            serializer,
            table.source,
            read_options,
            table.output_path,
            progress,
            model_path=model_path,
            raw=table.raw,
            force=table.force,
            format_json_rows=format_json_rows if as_json else None,
        )
    destination = f" into {table.output_path}" if table.output_path else ""
    print_notes(*result.notes, f"Classified {format_count(result.row_count, 'row')}{destination}")


def _export_solution(
    classifier: Classifier,
    model_path: Path,
    text: str,
    explanation: _ExplanationOptions,
    table: _TableOptions,
) -> None:
    assert explanation.export is not None
    input_paths = [model_path, *classifier.provenance.corpus_paths]
    if table.output_path:
        check_output_path(table.output_path, SOLUTION_OUTPUT, input_paths, force=table.force)
    with show_progress_line() as progress:
        page, notes = build_solution(classifier, text, explanation.export, explanation.log_base, progress)
    print_notes(*notes)
    if table.output_path:
        save_page(page, table.output_path, input_paths)
    else:
        click.echo(page, nl=False)
