"""The `evaluate`, `score` and `audit` commands."""

from pathlib import Path

import click

from nbtui import DEFAULT_MODEL
from nbtui.cli.options import (
    create_declared_options,
    declare_command,
    force_option,
    get_command_input_paths,
    input_format_options,
    json_option,
    settings_options,
    translate_option_errors,
)
from nbtui.cli.output import (
    create_console,
    print_json,
    print_notes,
    print_renderables,
    print_result,
    read_corpus_with_notes,
    save_page,
    show_progress_line,
)
from nbtui.core.files import check_output_path
from nbtui.corpus.table import ReadOptions
from nbtui.evaluation.splits import DEFAULT_LABEL_ERROR_COUNT, ExperimentConfig
from nbtui.model.settings import Settings, SettingsOverrides
lazy from nbtui.corpus.sources.http import redact_source
lazy from nbtui.features.dataset import Dataset
lazy from nbtui.report.markup import REPORT_OUTPUT, format_html_page
lazy from nbtui.services.audit import audit_labels
lazy from nbtui.services.corpus_loading import format_source_notes, get_local_paths
lazy from nbtui.services.evaluate import DatasetReader, evaluate_model
lazy from nbtui.services.model_store import load_model_with_classes
lazy from nbtui.services.review_sheet import make_review_sheet_kind, write_review_sheet
lazy from nbtui.services.score import score_models
lazy from nbtui.services.train import find_dataset_warnings, find_keyword_warnings

_MAX_EVALUATION_REPORT_WIDTH = 120
_MAX_SCORE_REPORT_WIDTH = 116


def _validate_report_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError("--report must name a file that ends in .html.")
    return path


_report_option = click.option(
    "--report",
    "report_path",
    metavar="FILE.html",
    type=click.Path(path_type=Path, readable=False),
    callback=_validate_report_path,
    help="Also save the report as a web page.",
)


@declare_command("evaluate")
@click.argument("source", metavar="CORPUS", type=click.Path(readable=False, allow_dash=True))
@create_declared_options(ExperimentConfig, "config", ExperimentConfig.from_dict)
@click.option(
    "--test",
    "test_source",
    metavar="FILE",
    type=click.Path(readable=False, allow_dash=True),
    help="Test on this corpus, and split CORPUS into train and dev only.",
)
@_report_option
@force_option
@input_format_options
@settings_options
@json_option
def evaluate_command(
    source: str,
    config: ExperimentConfig,
    test_source: str | None,
    report_path: Path | None,
    force: bool,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
    as_json: bool,
) -> None:
    """Measure how good a model is, with plots.

    Splits the corpus into train, dev and test, cross-validates, chooses α on dev, and scores the test set
    once. The best estimate comes first. Duplicates and near-duplicates stay on one side.

    \b
    Examples:
      nbtui evaluate example:sentiment
      nbtui evaluate reviews.csv --variant bernoulli --alphas 0,1,100
      nbtui evaluate train.csv --test test.csv --report report.html
    """
    with translate_option_errors():
        config.require_test_set(is_separate=test_source is not None)
    input_paths = get_local_paths(filter(None, (source, test_source)))
    if report_path:
        check_output_path(report_path, REPORT_OUTPUT, get_command_input_paths(*input_paths), force=force)

    reader = DatasetReader(overrides)
    dataset = _read_dataset_with_notes(reader, source, read_options)
    settings = reader.settings
    print_notes(*find_dataset_warnings(dataset, settings))
    test_dataset = None
    if test_source is not None:
        test_dataset = _read_dataset_with_notes(reader, test_source, read_options)
    with show_progress_line() as progress:
        result = evaluate_model(dataset, test_dataset, settings, config, progress)

    if as_json:
        print_json(result.to_dict())
    else:
        print_result(result, _MAX_EVALUATION_REPORT_WIDTH)
    if report_path:
        save_page(result.to_html(f"Evaluation of {_format_source_title(source)}"), report_path, input_paths)


@declare_command("score", short_help="Check a saved model on a file, or compare two.")
@click.argument("source", metavar="FILE", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "-m",
    "--model",
    "model_paths",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    multiple=True,
    default=[DEFAULT_MODEL],
    show_default=True,
    help="The model to score. Give two to compare them.",
)
@_report_option
@force_option
@input_format_options
@json_option
def score_command(
    source: str,
    model_paths: tuple[Path, ...],
    report_path: Path | None,
    force: bool,
    read_options: ReadOptions,
    as_json: bool,
) -> None:
    """Check a saved model on a file of any size: its accuracy, its errors, and how the texts have drifted.

    A file with no labels shows drift only. With two models, it says whether one is better by more than
    chance, and lists where they disagree.

    \b
    Examples:
      nbtui score march.csv -m tickets.NB
      nbtui score march.csv -m old.NB -m new.NB --report march.html
    """
    if len(model_paths) > 2:
        raise click.UsageError("-m takes one model, or two to compare.")
    input_paths = [*get_local_paths([source]), *model_paths]
    if report_path:
        check_output_path(report_path, REPORT_OUTPUT, input_paths, force=force)

    named_classifiers = [(str(path), load_model_with_classes(path)) for path in model_paths]
    with show_progress_line() as progress:
        report = score_models(named_classifiers, source, read_options, progress)

    print_notes(*format_source_notes(report.stream))
    if report.scores[0].accuracy is None:
        print_notes("With no labels, only drift is shown. If a column holds them, name it with --label.")
    if as_json:
        print_json(*report.iter_json_records())
    else:
        print_renderables(report.render_lines(min(create_console().width, _MAX_SCORE_REPORT_WIDTH)))
    if report_path:
        title = f"Score on {_format_source_title(source)}"
        page = format_html_page(title, report.render_lines(_MAX_SCORE_REPORT_WIDTH))
        save_page(page, report_path, input_paths)


@declare_command("audit")
@click.argument("source", metavar="CORPUS", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="How many documents to list.  "
    f"[default: up to {DEFAULT_LABEL_ERROR_COUNT} likely label errors, or all duplicates]",
)
@click.option(
    "--repeats",
    "only_duplicates",
    is_flag=True,
    help="List duplicates and near-duplicates instead, conflicts first.",
)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Also write the list as a review sheet, such as review.xlsx.",
)
@force_option
@input_format_options
@settings_options
@json_option
def audit_command(
    source: str,
    top: int | None,
    only_duplicates: bool,
    output_path: Path | None,
    force: bool,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
    as_json: bool,
) -> None:
    """List the documents most likely mislabelled.

    Each is predicted by models that have seen neither it nor its duplicates. With 200 labelled documents or
    more and no --variant, --keywords or --learn-unlabelled, they are linear SVMs with bigrams, subwords and
    punctuation. The corpus is not changed: to fix labels, open it in the app.

    \b
    Examples:
      nbtui audit example:sentiment
      nbtui audit reviews.csv --top 100 -o review.xlsx
      nbtui audit reviews.csv --repeats
    """
    settings = Settings().with_overrides(overrides)
    corpus = read_corpus_with_notes(source, read_options)
    documents = corpus.documents
    if output_path:
        input_paths = [*get_command_input_paths(source), *corpus.source_paths]
        check_output_path(output_path, make_review_sheet_kind(), input_paths, force=force)
    print_notes(*find_keyword_warnings(documents, settings))
    with show_progress_line() as progress:
        result = audit_labels(
            documents, overrides, progress, max_row_count=top, only_duplicates=only_duplicates
        )
    if output_path:
        print_notes(*write_review_sheet(corpus, result, output_path), f"Saved {output_path}")
    if as_json:
        print_json(*result.iter_json_records(documents))
    else:
        print_result(result)


def _read_dataset_with_notes(reader: DatasetReader, source: str, read_options: ReadOptions) -> Dataset:
    with show_progress_line() as progress:
        dataset, notes = reader.read_source(source, read_options, progress)
    print_notes(*notes)
    return dataset


def _format_source_title(source: str) -> str:
    return "standard input" if source == "-" else Path(redact_source(source)).name
