"""The `train`, `tune` and `words` commands."""

from pathlib import Path
from typing import Any

import click

from nbtui.cli.options import (
    compact_option,
    create_declared_options,
    declare_command,
    force_option,
    get_command_input_paths,
    input_format_options,
    input_model_option,
    is_default_model_path,
    json_option,
    output_model_option,
    settings_options,
)
from nbtui.cli.output import (
    print_json,
    print_lines,
    print_notes,
    print_result,
    print_text_lines,
    read_corpus_with_notes,
    show_progress_line,
)
from nbtui.core.files import check_output_path
from nbtui.corpus.table import ReadOptions
from nbtui.evaluation.splits import TuningObjective
from nbtui.model.settings import SettingsOverrides
from nbtui.report.formatting import sanitize_text
lazy from nbtui.explain.term_statistics import compute_term_statistics, iter_top_term_statistics
lazy from nbtui.model.classifier import Classifier
lazy from nbtui.model.nbfile.reader import load_classifier
lazy from nbtui.model.nbfile.writer import MODEL_OUTPUT_KIND
lazy from nbtui.report.summary import (
    count_documents_by_class,
    count_model_terms,
    count_unlabeled_documents,
    format_model_summary,
)
lazy from nbtui.report.terms import render_term_tables, render_top_term_tables
lazy from nbtui.services.corpus_loading import get_local_paths
lazy from nbtui.services.model_store import save_model
lazy from nbtui.services.train import find_keyword_warnings, train_model
lazy from nbtui.services.tune import tune_model

_MAX_TUNING_REPORT_WIDTH = 100


@declare_command("train")
@click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True)
)
@output_model_option
@force_option
@click.option(
    "--like",
    "template_path",
    metavar="MODEL",
    type=click.Path(path_type=Path, readable=False),
    help="Take this model's settings, thresholds and columns, but none of its counts.",
)
@compact_option
@input_format_options
@settings_options
@json_option
def train_command(
    sources: tuple[str, ...],
    model_path: Path,
    force: bool,
    template_path: Path | None,
    compact: bool,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
    as_json: bool,
) -> None:
    """Train a model and save it.

    A source is a file, a folder, a URL, example:NAME, or - for standard input. A .NB file is added to,
    with its own settings and columns unless you give others.

    \b
    Examples:
      nbtui train example:movie-review
      nbtui train reviews.csv --text review --label stars --ngrams 2
      nbtui train yesterday.NB today.csv -o today.NB
      nbtui train corrected.csv --like tuned.NB -o tuned.NB
      nbtui train few-labels.csv pile.txt --learn-unlabelled
    """
    input_paths = get_command_input_paths(*sources, template_path)
    check_output_path(model_path, MODEL_OUTPUT_KIND, input_paths, force=force)
    with show_progress_line() as progress:
        result = train_model(sources, read_options, overrides, progress, template_path=template_path)
    with show_progress_line() as progress:
        progress("Saving", None)
        classifier, save_notes = save_model(
            result.classifier,
            model_path,
            get_local_paths(sources),
            template_path=template_path,
            compact=compact,
            force=force,
            is_default_path=is_default_model_path(),
        )
    print_notes(*save_notes, *result.notes)
    if as_json:
        print_json(_serialize_saved_model(classifier, result.skipped_row_count, model_path))
    else:
        print_lines(_format_saved_model(classifier, model_path))


@declare_command("tune")
@click.argument("source", metavar="CORPUS", type=click.Path(readable=False, allow_dash=True))
@output_model_option
@force_option
@create_declared_options(TuningObjective, "objective", TuningObjective.from_dict)
@compact_option
@input_format_options
@settings_options
@json_option
def tune_command(
    source: str,
    model_path: Path,
    force: bool,
    compact: bool,
    objective: TuningObjective,
    read_options: ReadOptions,
    overrides: SettingsOverrides,
    as_json: bool,
) -> None:
    """Find the best settings, and save that model.

    Searches variant, n-grams, subwords, negation, punctuation, α and learning from any unlabelled rows,
    apart from those that you give. The winner is tested on a fifth of the documents, which had no part in
    the choice, then trained on all.

    \b
    Examples:
      nbtui tune example:sentiment
      nbtui tune reviews.csv --metric macro-f1 -o reviews.NB
      nbtui tune mail.csv --precision spam=0.95
    """
    check_output_path(model_path, MODEL_OUTPUT_KIND, get_command_input_paths(source), force=force)
    corpus = read_corpus_with_notes(source, read_options)
    with show_progress_line() as progress:
        result = tune_model(corpus.documents, overrides, objective, progress, corpus=corpus)
    print_notes(*find_keyword_warnings(corpus.documents, result.settings))
    classifier, save_notes = save_model(
        result.model,
        model_path,
        get_local_paths([source]),
        compact=compact,
        force=force,
        is_default_path=is_default_model_path(),
    )
    print_notes(*save_notes)
    if as_json:
        print_json(
            _serialize_saved_model(classifier, corpus.skipped_row_count, model_path) | result.to_dict()
        )
    else:
        print_result(result, _MAX_TUNING_REPORT_WIDTH)
        print_lines(["", *_format_saved_model(classifier, model_path)])


@declare_command("words", short_help="Show the counts and probabilities of words.")
@click.argument("terms", metavar="[WORD]...", nargs=-1)
@input_model_option
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, help="How many words of each class."
)
@json_option
def words_command(terms: tuple[str, ...], model_path: Path, top: int, as_json: bool) -> None:
    """Show the counts and probabilities of words, or the top words of each class.

    A fitted or taught model shows its weights too, and a taught one its fractional counts from labels,
    keywords and unlabelled documents. One with subwords shows the parts of each WORD.

    \b
    Examples:
      nbtui words
      nbtui words fun shoot --json
    """
    classifier = load_classifier(model_path)
    term_statistics = (
        compute_term_statistics(classifier, list(terms))
        if terms
        else iter_top_term_statistics(classifier, top, only_top_class=not as_json)
    )
    if as_json:
        for statistics in term_statistics:
            print_json(statistics.to_dict())
    elif terms:
        print_text_lines(render_term_tables(classifier.header_statistics, list(term_statistics)))
    else:
        print_text_lines(render_top_term_tables(classifier.statistics, term_statistics))


def _serialize_saved_model(classifier: Classifier, skipped_row_count: int, path: Path) -> dict[str, Any]:
    record: dict[str, Any] = {
        "documents": classifier.statistics.document_count,
        "classes": count_documents_by_class(classifier),
        "vocabulary": count_model_terms(classifier),
    }
    if (unlabeled_count := count_unlabeled_documents(classifier)) is not None:
        record["unlabelled"] = unlabeled_count
    return record | {
        "skipped": skipped_row_count,
        "settings": classifier.settings.to_dict(),
        "model": str(path),
    }


def _format_saved_model(classifier: Classifier, path: Path) -> list[str]:
    return [*format_model_summary(classifier), sanitize_text(f"Saved {path}")]
