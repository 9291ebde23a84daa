"""Time whole commands and their equivalents in other tools, against a required and a target speed-up."""

import shlex
import statistics
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl

import nbtui
from tests.benchmarks import peers
from tests.benchmarks.inputs import (
    load_imdb_reviews,
    prepare_banking77,
    prepare_imdb,
    prepare_imdb_lines,
    prepare_intents,
)
from tests.benchmarks.tables import print_header, print_row
from tests.benchmarks.timing import (
    NBTUI,
    PYTHON,
    measure_command,
    measure_commands,
    run_setup_command,
    time_call,
)

PEERS = ("sklearn", "lenlp") if find_spec("lenlp") else ("sklearn",)
QUOTED_TEXT = "'a fine film'"
STREAM_LINE_COUNTS = (2_000, 20_000)
# Sends each line only after the response to the previous one, like a client of a service.
_SYNCHRONOUS_CLIENT_SCRIPT = """
import subprocess, sys
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
with subprocess.Popen("exec " + sys.argv[1], shell=True, **pipes) as child:
    for line in sys.stdin:
        print(line, end="", file=child.stdin, flush=True)
        assert child.stdout.readline()
sys.exit(child.returncode)
"""


def build_peer_command(tool, arguments):
    return f"{PYTHON} {shlex.quote(peers.__file__)} {tool} {arguments}"


@cache
def print_shared_header():
    """Print the header on the first call only, because the benchmarks of this module share one table."""
    print_header("Job", "nbtui", "scikit-learn", "Ratio", "Required", "Target", "Met", "lenlp", "Ratio")


def print_result(title, value, peer_values=(), *, unit="s", required="", target="", is_met=None):
    """Print one row. `peer_values` is in the order of `PEERS`, and a ratio above 1 is in nbtui's favour."""
    print_shared_header()
    decimal_count = {"s": 2, "ms": 3}.get(unit, 1)
    peer_cells = [
        (f"{peer_value:.{decimal_count}f} {unit}", f"{peer_value / value:.1f}×") for peer_value in peer_values
    ]
    sklearn_cells, lenlp_cells, *_ = [*peer_cells, ("", ""), ("", "")]
    status = {None: "", True: "yes", False: "**no**"}[is_met]
    print_row(
        title, f"{value:.{decimal_count}f} {unit}", *sklearn_cells, required, target, status, *lenlp_cells
    )


def print_speedup(title, duration, peer_durations, *, required, target, unit="s"):
    """Print one row. `required` and `target` are speed-ups over scikit-learn."""
    is_met = peer_durations[0] / duration >= required
    print_result(
        title,
        duration,
        peer_durations,
        unit=unit,
        required=f"{required}×",
        target=f"{target}×",
        is_met=is_met,
    )


def compare_with_peers(title, arguments, peer_arguments, *, required, target, run_count=5):
    """Time nbtui and each peer, and print the row. Return the peak megabytes of each, nbtui first."""
    peer_commands = [build_peer_command(tool, peer_arguments) for tool in PEERS]
    measurements = measure_commands(f"{NBTUI} {arguments}", *peer_commands, run_count=run_count)
    seconds, *peer_seconds = (measurement.seconds for measurement in measurements)
    print_speedup(title, seconds, peer_seconds, required=required, target=target)
    return [measurement.megabytes for measurement in measurements]


def compare_bigram_training(corpus_name, path, *, required, target):
    compare_with_peers(
        f"train bigrams on {corpus_name}",
        f"train {path} --ngrams 2",
        f"train {path} 2",
        required=required,
        target=target,
        run_count=3,
    )


@cache
def train_unigram_models():
    """Save a unigram model of the reviews for nbtui and for each peer."""
    run_setup_command(f"{NBTUI} train {prepare_imdb()} -o unigrams.NB")
    for tool in PEERS:
        run_setup_command(build_peer_command(tool, f"train {prepare_imdb()} 1 unigrams"))


def benchmark_short_texts():
    compare_bigram_training("short texts in 150 classes", prepare_intents(), required=3, target=5)
    if path := prepare_banking77():
        compare_bigram_training("banking77", path, required=3, target=5)


def benchmark_tuned_model_size():
    title = "banking77's tuned model file"
    if path := prepare_banking77():
        run_setup_command(f"{NBTUI} tune {path} -o tuned.NB")
        megabytes = Path("tuned.NB").stat().st_size / 1e6
        print_result(title, megabytes, unit="MB", required="2 MB", is_met=megabytes <= 2)
    else:
        print_shared_header()
        print_row(title, "needs NBTUI_DATA")


def benchmark_trigrams():
    train_unigram_models()
    run_setup_command(f"{NBTUI} train {prepare_imdb()} --ngrams 3 -o trigrams.NB")
    megabytes, *peer_megabytes = compare_with_peers(
        "classify one text with trigrams; the peers have unigrams",
        f"classify -m trigrams.NB {QUOTED_TEXT}",
        f"classify {QUOTED_TEXT}",
        required=1,
        target=3,
    )
    print_result(
        "its peak memory", megabytes, peer_megabytes, unit="MB", required="500 MB", is_met=megabytes <= 500
    )


def benchmark_sentence_latency():
    """Time in-process predictions. Each tool gets each sentence once, so that no result can be cached."""

    def load_peer_predictor(tool):
        vectorizer, model = peers.load_unigram_model(tool)
        return lambda text: model.predict_proba(vectorizer.transform([text]))

    train_unigram_models()
    predictors = [nbtui.load("unigrams.NB").classify, *map(load_peer_predictor, PEERS)]
    sentences = [" ".join(text.split()[:20]) for text in load_imdb_reviews()["text"].head(2_000)]
    # Each tool runs a batch of calls, as in a program's loop, so that they do not evict each other's caches.
    batch_size = 100
    durations_by_tool = [[] for _ in predictors]
    for start in range(0, len(sentences), batch_size):
        for predict, durations in zip(predictors, durations_by_tool, strict=True):
            durations += [time_call(predict, text)[1] for text in sentences[start : start + batch_size]]
    milliseconds, *peer_milliseconds = (
        1000 * statistics.median(durations) for durations in durations_by_tool
    )
    title = "`model.classify` of 20 words, against `predict_proba`"
    print_speedup(title, milliseconds, peer_milliseconds, required=2, target=5, unit="ms")


def benchmark_train():
    arguments = f"train {prepare_imdb()}"
    megabytes, *peer_megabytes = compare_with_peers(
        "train on the reviews", arguments, arguments, required=6, target=10
    )
    print_result("its peak memory", megabytes, peer_megabytes, unit="MB")


def benchmark_bigrams():
    compare_bigram_training("the reviews", prepare_imdb(), required=12, target=20)


def benchmark_pipe():
    train_unigram_models()
    commands = [f"{NBTUI} classify -m unigrams.NB", *(build_peer_command(tool, "classify") for tool in PEERS)]
    pipelines = [f"cat {prepare_imdb_lines()} | {command}" for command in commands]
    seconds, *peer_seconds = (measurement.seconds for measurement in measure_commands(*pipelines))
    print_speedup("classify the reviews from a pipe", seconds, peer_seconds, required=5, target=8)


def benchmark_score():
    train_unigram_models()
    score_measurement, classify_measurement = measure_commands(
        f"{NBTUI} score {prepare_imdb()} --json -m unigrams.NB",
        f"{NBTUI} classify --input {prepare_imdb()} -o predictions.csv -m unigrams.NB",
        run_count=3,
    )
    print_result("`classify --input` on the reviews", classify_measurement.seconds)
    print_result("`score` on the reviews", score_measurement.seconds)
    print_result("its peak memory", score_measurement.megabytes, unit="MB")


def benchmark_one_text():
    train_unigram_models()
    compare_with_peers(
        "classify one text",
        f"classify -m unigrams.NB {QUOTED_TEXT}",
        f"classify {QUOTED_TEXT}",
        required=6,
        target=10,
    )


def benchmark_evaluate():
    """Compare `evaluate` with the faster of each peer's grid searches, on one process and on two."""
    path = prepare_imdb()
    search_commands = [
        build_peer_command(tool, f"search {path} {process_count}")
        for tool in PEERS
        for process_count in (1, 2)
    ]
    measurements = measure_commands(f"{NBTUI} evaluate {path}", *search_commands, run_count=3)
    seconds, *search_seconds = (measurement.seconds for measurement in measurements)
    peer_seconds = list(map(min, search_seconds[::2], search_seconds[1::2], strict=True))
    title = "`evaluate`, against a grid search that tokenizes once"
    print_speedup(title, seconds, peer_seconds, required=6, target=10)


def benchmark_stream_memory():
    """Check that `classify` needs at most 10% more memory for ten times the lines.

    Each line has a new id of realistic length, because short strings may be stored differently.
    """
    run_setup_command(f"{NBTUI} train example:sentiment -o small.NB")
    command = f"{NBTUI} classify -m small.NB"
    synchronous_command = f"{PYTHON} -S -c {shlex.quote(_SYNCHRONOUS_CLIENT_SCRIPT)} {shlex.quote(command)}"
    modes = {
        "a line at a time": (synchronous_command, 1),
        "all at once": (command, 500),  # The queues and the heap reach their full size after a million lines.
    }
    for mode, (consumer, scale) in modes.items():
        line_counts = [scale * line_count for line_count in STREAM_LINE_COUNTS]
        pipelines = [f"seq -f 'order id%022.0f was a fine buy' {count} | {consumer}" for count in line_counts]
        short, long = measure_commands(*pipelines, run_count=1)
        titles = [f"memory to classify {count:,} lines with new ids, {mode}" for count in line_counts]
        is_flat = long.megabytes <= 1.1 * short.megabytes
        print_result(titles[0], short.megabytes, unit="MB")
        print_result(titles[1], long.megabytes, unit="MB", required="flat", is_met=is_flat)


def benchmark_tune():
    measurement = measure_command(f"{NBTUI} tune {prepare_imdb()} -o tuned.NB", run_count=1)
    print_result("`tune` on the reviews", measurement.seconds)


def benchmark_pretokenized_peers():
    """Compare `train` on raw text with fastText and Vowpal Wabbit on text that is already tokenized."""
    text = pl.col("text").str.replace_all("<br />", " ").str.to_lowercase()
    tokens = text.str.extract_all(r"[\w']+").list.join(" ")
    signed_label = pl.col("label").replace("0", "-1")
    tools = {
        "fasttext": ("fastText, 5 epochs", pl.format("__label__{} {}", "label", tokens)),
        "vowpalwabbit": ("Vowpal Wabbit, 1 pass", pl.format("{} | {}", signed_label, tokens)),
    }
    print_header("Training, with the peer's text tokenized beforehand", "nbtui", "Peer", "Ratio")
    print_shared_header.cache_clear()
    for tool, (title, line_expression) in tools.items():
        if not find_spec(tool):
            print_row(title, "", f"`pip install {tool}`", "")
            continue
        load_imdb_reviews().select(line_expression).write_csv(
            "peer.txt", include_header=False, quote_style="never"
        )
        measurement, peer_measurement = measure_commands(
            f"{NBTUI} train {prepare_imdb()}",
            build_peer_command(tool, "train-on-tokens peer.txt"),
            run_count=3,
        )
        speedup = peer_measurement.seconds / measurement.seconds
        print_row(title, measurement.format_time(), peer_measurement.format_time(), f"{speedup:.1f}×")


BENCHMARKS = {
    "short-texts": benchmark_short_texts,
    "tuned-size": benchmark_tuned_model_size,
    "trigrams": benchmark_trigrams,
    "sentence": benchmark_sentence_latency,
    "train": benchmark_train,
    "bigrams": benchmark_bigrams,
    "pipe": benchmark_pipe,
    "score": benchmark_score,
    "one-text": benchmark_one_text,
    "evaluate": benchmark_evaluate,
    "stream": benchmark_stream_memory,
    "tune": benchmark_tune,
    "pretokenized": benchmark_pretokenized_peers,
}
