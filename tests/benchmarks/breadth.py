"""Time each feature, through the command line and Python, on corpora of other shapes and in other formats."""

import gzip
import zipfile
from pathlib import Path

import polars as pl

import nbtui
from tests.benchmarks.commands import build_peer_command
from tests.benchmarks.inputs import (
    load_imdb_reviews,
    prepare_chinese_texts,
    prepare_hundred_classes,
    prepare_imdb,
    prepare_long_texts,
    prepare_million_short_texts,
    prepare_short_texts,
)
from tests.benchmarks.tables import print_header, print_row
from tests.benchmarks.timing import NBTUI, measure_command, time_call

QUERY_TEXT = "the acting is superb but the ending was a mess 一丁"
CLASS_COUNTS = (1_000, 10_000)
ARFF_HEADER = "@relation r\n@attribute text string\n@attribute class {0,1}\n@data\n"


def benchmark_shapes():
    load_imdb_reviews().sample(200, seed=0).write_csv("small.csv")
    corpora = {
        "200 reviews": "small.csv",
        "25,000 reviews": prepare_imdb(),
        "1,000,000 short": prepare_million_short_texts(),
        "100 classes × 200,000 words": prepare_hundred_classes(),
        "100,000 in Chinese characters": prepare_chinese_texts(),
        "20 of 1.6 MB": prepare_long_texts(),
    }
    time_commands(corpora)
    time_python_api(corpora)


def benchmark_many_class_models():
    corpora = prepare_many_class_corpora()
    print_header("100,000 short texts", "`train`", "The model file", "`classify`")
    for name, path in corpora.items():
        train_measurement = measure_command(f"{NBTUI} train {path}", run_count=1)
        classify_measurement = measure_command(f"{NBTUI} classify '{QUERY_TEXT}'", run_count=1)
        model_megabytes = Path(nbtui.DEFAULT_MODEL).stat().st_size / 1e6
        print_row(
            name,
            train_measurement.format_time_and_memory(),
            f"{model_megabytes:.1f} MB",
            classify_measurement.format_time_and_memory(),
        )


def benchmark_many_class_commands():
    corpora = prepare_many_class_corpora()
    # scikit-learn allocates a dense document-class matrix, which is 8 GB for 10,000 classes.
    time_commands(corpora, names_without_peer=["10,000 classes"])
    time_python_api(corpora)


def benchmark_formats():
    paths = write_reviews_in_each_format()
    print_header("`train` on the 25,000 reviews as", "Time")
    commands = {name: f"{NBTUI} train {path}" for name, path in paths.items()}
    commands["CSV from a pipe"] = f"cat {prepare_imdb()} | {NBTUI} train -"
    for name, command in commands.items():
        print_row(name, measure_command(command, run_count=2).format_time())


def prepare_many_class_corpora():
    return {f"{class_count:,} classes": prepare_short_texts(class_count) for class_count in CLASS_COUNTS}


def time_commands(corpora, names_without_peer=()):
    """Print the time of each command on `corpora`, a mapping of names to paths."""
    command_titles = ["`train`", "`classify`", "`--explain`", "`--input`", "`words`", "`audit`", "`evaluate`"]
    print_header("Commands", "scikit-learn trains", *command_titles)
    for name, path in corpora.items():
        # The 20 long texts are too few for the default split.
        split_option = "--split 50/25/25" if path == "long.csv" else ""
        commands = [
            f"{NBTUI} train {path}",
            f"{NBTUI} classify '{QUERY_TEXT}'",
            f"{NBTUI} classify '{QUERY_TEXT}' --explain",
            f"{NBTUI} classify --input {path}",
            f"{NBTUI} words",
            f"{NBTUI} audit {path}",
            f"{NBTUI} evaluate {path} {split_option}",
        ]
        peer_time = ""
        if name not in names_without_peer:
            peer_time = measure_command(
                build_peer_command("sklearn", f"train {path}"), run_count=1
            ).format_time()
        print_row(
            name, peer_time, *(measure_command(command, run_count=1).format_time() for command in commands)
        )


def time_python_api(corpora):
    """Print the time of each Python call on `corpora`, a mapping of names to paths."""
    print_header("Python", "`train`", "`predict`, all", "`save`", "`load`", "`classify`", "`explain`")
    for name, path in corpora.items():
        print_row(name, *time_python_calls(path))


def time_python_calls(path):
    """Return the formatted times of one corpus. A call on one text reports the fastest of nine runs."""
    table = pl.read_csv(path, infer_schema=False)
    texts = table["text"].to_list()
    model, train_seconds = time_call(nbtui.train, texts, table["label"].to_list())
    predict_seconds = time_call(model.predict, texts)[1]
    save_seconds = time_call(model.save, "python.NB")[1]
    load_seconds = time_call(nbtui.load, "python.NB")[1]
    cells = [f"{seconds:.2f} s" for seconds in (train_seconds, predict_seconds, save_seconds, load_seconds)]
    for method in (model.classify, model.explain):
        min_seconds = min(time_call(method, QUERY_TEXT)[1] for _ in range(9))
        cells.append(f"{1000 * min_seconds:.1f} ms")
    return cells


def write_reviews_in_each_format():
    """Write the reviews into the working directory, and return the path of each format by its name."""
    reviews = load_imdb_reviews()
    escape_free_reviews = reviews.with_columns(pl.col("text").str.replace_all(r"[\t'\\]", " "))

    def write_lines(path, line_expression, header=""):
        lines = escape_free_reviews.select(line_expression).to_series()
        Path(path).write_text(header + "\n".join(lines), encoding="utf-8")

    extensions = ("tsv", "jsonl", "json", "parquet", "xlsx", "arff", "csv.gz", "zip")
    paths = {extension: f"reviews.{extension}" for extension in extensions}
    paths |= {"fasttext": "fasttext.txt", "label-text": "label-text.txt", "directories": "directories"}

    write_lines(paths["tsv"], pl.format("{}\t{}", "text", "label"))
    write_lines(paths["fasttext"], pl.format("__label__{} {}", "label", "text"))
    write_lines(paths["label-text"], pl.format("{} {}", "label", "text"))
    write_lines(paths["arff"], pl.format("'{}',{}", "text", "label"), ARFF_HEADER)
    reviews.write_ndjson(paths["jsonl"])
    reviews.write_json(paths["json"])
    reviews.write_parquet(paths["parquet"])
    reviews.write_excel(paths["xlsx"])
    Path(paths["csv.gz"]).write_bytes(gzip.compress(Path(prepare_imdb()).read_bytes(), compresslevel=6))
    with zipfile.ZipFile(paths["zip"], "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(prepare_imdb())
    for index, (text, label) in enumerate(reviews.iter_rows()):
        class_directory = Path(paths["directories"], label)
        class_directory.mkdir(parents=True, exist_ok=True)
        (class_directory / f"{index}.txt").write_text(text, encoding="utf-8")
    return paths


BENCHMARKS = {
    "shapes": benchmark_shapes,
    "classes": benchmark_many_class_models,
    "class-commands": benchmark_many_class_commands,
    "formats": benchmark_formats,
}
