"""The `topics` command."""

from pathlib import Path

import click

from nbtui.cli.options import (
    create_declared_options,
    declare_command,
    force_option,
    get_command_input_paths,
    input_format_options,
    json_option,
)
from nbtui.cli.output import print_json, print_notes, print_result, read_corpus_with_notes, show_progress_line
from nbtui.clustering.options import TopicOptions
from nbtui.core.files import check_output_path
from nbtui.corpus.table import ReadOptions
lazy from nbtui.services.topics import discover_topics, make_topics_kind, write_topic_column


@declare_command("topics")
@click.argument("source", metavar="FILE", type=click.Path(readable=False, allow_dash=True))
@create_declared_options(TopicOptions, "options", TopicOptions.from_dict)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Also write the table, with a topic column.",
)
@force_option
@input_format_options
@json_option
def topics_command(
    source: str,
    options: TopicOptions,
    output_path: Path | None,
    force: bool,
    read_options: ReadOptions,
    as_json: bool,
) -> None:
    """Find the topics of texts that have no labels.

    Each topic has its size, distinctive terms and typical documents. To turn topics into classes, open the
    file in the app.

    \b
    Examples:
      nbtui topics example:support
      nbtui topics reviews.csv --count 12 --embeddings english -o topics.xlsx
    """
    corpus = read_corpus_with_notes(source, read_options, require_labels=False)
    if output_path:
        input_paths = [*get_command_input_paths(source), *corpus.source_paths]
        check_output_path(output_path, make_topics_kind(corpus), input_paths, force=force)
    with show_progress_line() as progress:
        result = discover_topics(corpus.documents.texts, options, progress)
    if output_path:
        print_notes(*write_topic_column(corpus, result, output_path), f"Saved {output_path}")
    if as_json:
        print_json(*(topic.to_dict() for topic in result))
    else:
        print_result(result)
