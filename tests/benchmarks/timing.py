"""Measure the wall-clock time and peak memory of shell commands, and the time of Python calls."""

import shlex
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PYTHON = shlex.quote(sys.executable)
NBTUI = shlex.quote(str(Path(sys.executable).with_name("nbtui")))
# `ru_maxrss` is in bytes on macOS, and in kilobytes on Linux.
_RSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
# A child's peak memory starts at its parent's, so a small process launches the command.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
result = subprocess.run(sys.argv[1], shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
if result.returncode:
    sys.exit(result.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Measurement:
    """The wall-clock time and the peak resident memory of a command."""

    seconds: float
    megabytes: float

    def format_time(self):
        return f"{self.seconds:.2f} s"

    def format_time_and_memory(self):
        return f"{self.format_time()}, {self.megabytes:.0f} MB"


def measure_commands(*commands, run_count=5):
    """Return the median `Measurement` of each shell command over `run_count` runs.

    The runs are interleaved, so that a change in system load affects all commands equally. If `run_count` is
    over 1, a warm-up run of each command comes first.
    """
    if run_count > 1:
        for command in commands:
            _measure_single_run(command)
    rounds = [[_measure_single_run(command) for command in commands] for _ in range(run_count)]
    return [
        Measurement(
            seconds=statistics.median(run.seconds for run in runs),
            megabytes=statistics.median(run.megabytes for run in runs),
        )
        for runs in zip(*rounds, strict=True)
    ]


def measure_command(command, run_count=5):
    return measure_commands(command, run_count=run_count)[0]


def time_call(function, *arguments, **keywords):
    """Call `function`, and return its result and the elapsed seconds."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start


def run_setup_command(command):
    """Run a shell command without measuring it. If it fails, exit with its standard error."""
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)


def _measure_single_run(command):
    output = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, command])
    seconds, max_rss = output.split()
    return Measurement(float(seconds), int(max_rss) / _RSS_UNITS_PER_MEGABYTE)
