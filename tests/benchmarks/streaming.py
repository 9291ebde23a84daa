"""Measure how `train` scales to ten times the documents with the same vocabulary, in each format."""

from functools import partial
from pathlib import Path

import polars as pl

from tests.benchmarks.inputs import load_imdb_reviews
from tests.benchmarks.tables import print_header, print_row
from tests.benchmarks.timing import NBTUI, measure_command

WRITERS = {
    "CSV": pl.DataFrame.write_csv,
    "JSON Lines": pl.DataFrame.write_ndjson,
    "Parquet, groups of 10,000 rows": partial(pl.DataFrame.write_parquet, row_group_size=10_000),
    "Parquet as polars writes it": pl.DataFrame.write_parquet,
}


def benchmark_formats():
    print_header("`train`", "25,000 reviews", "250,000 reviews", "Time", "Memory")
    for format_name, write_table in WRITERS.items():
        small = measure_training(write_table, copy_count=1)
        large = measure_training(write_table, copy_count=10)
        print_row(
            format_name,
            small.format_time_and_memory(),
            large.format_time_and_memory(),
            f"{large.seconds / small.seconds:.1f}×",
            f"{large.megabytes / small.megabytes:.2f}×",
        )


def measure_training(write_table, copy_count):
    """Measure `train` on a file that contains the reviews `copy_count` times."""
    # The appended index makes the copies distinct, so that no format can deduplicate them.
    copies = (load_imdb_reviews().with_columns(pl.col("text") + f" {index}") for index in range(copy_count))
    path = Path("copies")
    write_table(pl.concat(copies), path)
    measurement = measure_command(f"{NBTUI} train {path}", run_count=1)
    path.unlink()
    return measurement


BENCHMARKS = {"formats": benchmark_formats}
