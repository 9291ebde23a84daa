"""Measure the app's latency on a 120×35 pseudo-terminal, from sending a key to the last byte of its frame."""

import os
import random
import re
import select
import shutil
import statistics
import sys
import time
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from tests.benchmarks.inputs import (
    load_imdb_reviews,
    prepare_hundred_classes,
    prepare_imdb,
    prepare_million_short_texts,
)
from tests.benchmarks.tables import print_header, print_row
from tests.terminal import NBTUI_EXECUTABLE, Terminal

MINIMAL_APP_SCRIPT = """
from textual.app import App
from textual.widgets import Static
class MinimalApp(App):
    def compose(self):
        yield Static("nbtui")
MinimalApp().run()
"""
TYPED_TEXT = "fun love shoot fast couple fly furious fun shoot love "
# Writes that are closer together than this belong to one frame.
MAX_FRAME_GAP_SECONDS = 0.002
KEY_TIMEOUT_SECONDS = 10
# Screen regions, by the title of their pane.
PREDICTION_REGION = "Classifier"
CORPUS_REGION = "Corpus"
COUNTS_REGION = "Counts"
LIKELIHOOD_REGION = "Likelihood"
TERM_REGIONS = (COUNTS_REGION, LIKELIHOOD_REGION)


def benchmark_app(with_edits=False):
    arguments_by_corpus = {
        "Five reviews": [],
        "IMDb with bigrams": [prepare_imdb(), "--ngrams", "2"],
        "1,000,000 short": [prepare_million_short_texts()],
        "100 classes": [prepare_hundred_classes()],
    }
    Path("movie-review.NB").unlink(missing_ok=True)
    sessions = [measure_session(arguments, with_edits) for arguments in arguments_by_corpus.values()]
    print_header("Median / 95th percentile", *arguments_by_corpus)
    for action in sessions[0]:
        print_row(action, *(results[action] for results in sessions))

    baseline_seconds = measure_first_frame(sys.executable, "-c", MINIMAL_APP_SCRIPT)
    first_frame_seconds = [
        measure_first_frame(NBTUI_EXECUTABLE, *arguments) for arguments in arguments_by_corpus.values()
    ]
    print_row(
        f"first frame; a bare Textual app takes {baseline_seconds:.2f} s",
        *(f"{seconds:.2f} s, {seconds / baseline_seconds:.1f}×" for seconds in first_frame_seconds),
    )


def measure_session(arguments, with_edits):
    """Run the app with `arguments`, and return the formatted latency of each action by its name."""
    results = {}
    start = time.perf_counter()
    with Terminal(*arguments) as app:
        app.wait_for_text("Classifier", "prior")
        results["ready to use"] = f"{app.last_output_time - start:.1f} s"
        wait_for_background_work(app)
        app.press_keys("ctrl+u")
        app.wait_until_idle()
        results["key to prediction"] = measure_typing(app)
        results["the same during leave-one-out"] = measure_typing(app, during_validation=True)

        app.paste_text(load_imdb_reviews()["text"][0] + " fu")
        wait_for_background_work(app)
        results["the same after a 290-word review"] = measure_keys(
            app, ["n", "backspace"] * 10, PREDICTION_REGION, interval=0.15
        )

        app.press_keys("ctrl+u", TYPED_TEXT[:20], "tab")
        app.press_keys("g")
        wait_for_background_work(app)
        # The default corpus has only five documents to step through.
        cursor_keys = ["down"] * 20 if arguments else ["down", "up"] * 10
        results["next document, in all panes"] = measure_keys(
            app, cursor_keys, PREDICTION_REGION, *TERM_REGIONS
        )
        app.press_keys("ctrl+d")
        app.wait_for_text("Class balance")
        wait_for_background_work(app)
        results["next document, in Data"] = measure_keys(app, cursor_keys, r"Document [\d,]+")
        app.press_keys("f2")
        app.wait_until_idle()
        if with_edits:
            results |= measure_corpus_actions(app)
            results |= measure_term_table_actions(app, cursor_keys)
    shutil.rmtree(os.environ["NBTUI_STATE"])
    return results


def measure_typing(app, during_validation=False):
    """Type `TYPED_TEXT` at a human's pace, and return the formatted latency of the prediction."""
    rng = random.Random(0)
    latencies = []
    for word in TYPED_TEXT.split():
        if during_validation:
            restart_validation(app)
        for key in word:
            latencies.append(measure_latency(app, key, PREDICTION_REGION, interval=rng.uniform(0.07, 0.13)))
        measure_latency(app, " ")
        if word == "fly":
            measure_latency(app, "ctrl+u")
    return format_latencies(latencies)


def restart_validation(app):
    """Change alpha and change it back, which starts leave-one-out validation in the background."""
    app.press_keys("escape", "+", "-", "escape")
    app.read_output(0.1)
    app.wait_until_idle(0.05)
    time.sleep(0.12)
    app.wait_until_idle(0.001)


def measure_corpus_actions(app):
    """Return the formatted latencies of editing and searching. The corpus pane must have the focus."""
    results = {}
    app.press_keys("G")
    wait_for_background_work(app)
    # One document in a million may not change the prediction, but the prediction is in the same frame.
    edit_latencies = []
    for index in range(6):
        app.press_keys("e", f" fun new{index}", "enter")
        app.wait_until_idle()
        edit_latencies.append(measure_latency(app, "enter", *TERM_REGIONS, interval=0.5))
    results["edit"] = format_latencies(edit_latencies)

    app.press_keys("g")
    wait_for_background_work(app)
    results["delete, undo"] = measure_keys(
        app, ["d", "ctrl+z"] * 5, CORPUS_REGION, *TERM_REGIONS, interval=0.4
    )

    first_class = re.search(r" 1:(\S+)", app.text)[1]  # The class that the key 1 assigns.
    current_class = get_region_lines(app, CORPUS_REGION)[0].replace("▌", "").split()[1]
    relabel_key = "2" if current_class == first_class else "1"
    results["relabel, undo"] = measure_keys(
        app, [relabel_key, "ctrl+z"] * 5, CORPUS_REGION, *TERM_REGIONS, interval=0.4
    )
    results["alpha"] = measure_keys(app, "+-" * 5, LIKELIHOOD_REGION, PREDICTION_REGION, interval=0.4)
    wait_for_background_work(app)
    results["search the corpus"] = measure_search(app, CORPUS_REGION)
    return results


def measure_term_table_actions(app, cursor_keys):
    """Return the formatted latencies of scrolling, sorting and filtering the two term tables."""
    results = {}
    app.press_keys("tab", "g")
    app.wait_until_idle()
    results["scroll both word tables"] = measure_keys(app, cursor_keys, *TERM_REGIONS)
    sort_latencies = [measure_latency(app, "s", COUNTS_REGION, interval=0.6) for _ in range(3)]
    app.press_keys("tab")
    app.wait_until_idle()
    sort_latencies += [measure_latency(app, "s", COUNTS_REGION, interval=0.6) for _ in range(3)]
    results["sort words"] = format_latencies(sort_latencies)
    results["filter words"] = measure_search(app, COUNTS_REGION)
    return results


def measure_search(app, region):
    latencies = []
    for query in ("shoot", "couple", "furious", "fly", "zzzz"):
        app.press_keys("/")
        app.wait_until_idle()
        latencies.append(measure_latency(app, query, region, interval=0.6))
        app.press_keys("escape")
        app.wait_until_idle(0.5)
    return format_latencies(latencies)


def measure_first_frame(program, *arguments):
    """Return the median seconds until the first frame, over three runs after a warm-up run."""
    durations = []
    for _ in range(4):
        start = time.perf_counter()
        with Terminal(*arguments, program=program) as app:
            app.wait_for_text("nbtui")
            durations.append(app.last_output_time - start)
    return statistics.median(durations[1:])


def measure_keys(app, keys, *regions, interval=0.1):
    return format_latencies([measure_latency(app, key, *regions, interval=interval) for key in keys])


def measure_latency(app, key, *regions, interval=0.1):
    """Press `key`, and return the seconds until all `regions` have changed, or None if there are no regions.

    The call lasts at least `interval` seconds, which sets the pace of the keys.
    """
    lines_before = [get_region_lines(app, region) for region in regions]

    def have_regions_changed():
        return all(
            get_region_lines(app, region) != lines
            for region, lines in zip(regions, lines_before, strict=True)
        )

    latency = None
    start = time.perf_counter()
    app.press_keys(key)
    while True:
        for end_time, data in read_frames(app, interval):
            app.feed_emulator(data)
            if regions and latency is None and have_regions_changed():
                latency = end_time - start
        assert time.perf_counter() < start + KEY_TIMEOUT_SECONDS, (
            f"The key {key!r} did not change {lines_before} in {KEY_TIMEOUT_SECONDS} s:\n{app.text}"
        )
        if latency is not None or not regions:
            return latency


def read_frames(app, seconds):
    """Read the app's output for `seconds`, and return each frame as (time of its last byte, bytes).

    The output is not fed to the emulator here, because that would delay the timestamps.
    """
    frames = []
    deadline = time.perf_counter() + seconds
    while select.select([app], [], [], max(deadline - time.perf_counter(), MAX_FRAME_GAP_SECONDS))[0]:
        data = os.read(app.fileno(), 1 << 20)
        now = time.perf_counter()
        if frames and now - frames[-1][0] < MAX_FRAME_GAP_SECONDS:
            data = frames.pop()[1] + data
        frames.append((now, data))
    return frames


def get_region_lines(app, region):
    """Return the rows of the pane titled `region`, without its header or text input and its last line."""
    lines = app.text.split("\n")
    borders = [re.search(f"[╭┏]. {region} [^╮┓]*", line) for line in lines]
    if not any(borders):  # A dialog covers it.
        return []
    top, border = next((y, border) for y, border in enumerate(borders) if border)
    rows = takewhile(lambda line: line[border.start()] not in "╰┗", lines[top + 2 :])
    rows = [line[border.start() + 1 : border.end()] for line in rows][:-1]
    first_row = next((y for y, row in enumerate(rows) if "Prediction:" in row), 0)
    return rows[first_row:]


def wait_for_background_work(app):
    app.wait_until(
        lambda text: "leave-one-out" in text and "accuracy …" not in text and "Sorting" not in text
    )
    app.wait_until_idle()


def format_latencies(latencies):
    """Format the median and the 95th percentile of `latencies`, which are in seconds."""
    median, percentile_95 = 1000 * np.percentile(latencies, [50, 95])
    return f"{median:.0f} / {percentile_95:.0f} ms"


BENCHMARKS = {"keys": benchmark_app, "edits": partial(benchmark_app, with_edits=True)}
