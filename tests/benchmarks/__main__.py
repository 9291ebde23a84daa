"""python -m tests.benchmarks [SUITE [BENCHMARK...]]...: time nbtui and its peers, and print Markdown tables.

NBTUI_BENCH names a directory that caches the generated inputs between runs. NBTUI_DATA names the directory of
the public corpora.
"""

import os
import platform
import sys
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks import app, breadth, commands, streaming

SUITES = {
    "commands": commands.BENCHMARKS,
    "app": app.BENCHMARKS,
    "streaming": streaming.BENCHMARKS,
    "breadth": breadth.BENCHMARKS,
}


def select_benchmarks(arguments):
    """Return the benchmark functions that `arguments` name. A suite's name alone selects the whole suite."""
    names_by_suite = {}
    suite = None
    for argument in arguments or SUITES:
        if argument in SUITES:
            suite = argument
            names_by_suite[suite] = []
        elif argument in SUITES.get(suite, ()):
            names_by_suite[suite].append(argument)
        else:
            choices = "".join(f"\n  {name}: {' '.join(benchmarks)}" for name, benchmarks in SUITES.items())
            sys.exit(f"Unknown argument {argument!r}. Name a suite, then any of its benchmarks:{choices}")
    return [SUITES[suite][name] for suite, names in names_by_suite.items() for name in names or SUITES[suite]]


def configure_environment(working_directory):
    """Isolate the state directory, and make the input directories absolute."""
    # Without bytecode every import is several times slower, for the peers too.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["NBTUI_STATE"] = str(Path(working_directory, "state"))
    cache_directory = Path(os.environ.get("NBTUI_BENCH") or Path(working_directory, "inputs")).resolve()
    cache_directory.mkdir(parents=True, exist_ok=True)
    os.environ["NBTUI_BENCH"] = str(cache_directory)
    if data_directory := os.environ.get("NBTUI_DATA"):
        os.environ["NBTUI_DATA"] = str(Path(data_directory).resolve())


def main():
    benchmarks = select_benchmarks(sys.argv[1:])
    libraries = ("numpy", "polars", "textual", "scikit-learn", *commands.PEERS[1:])
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in libraries)}"
    )
    with tempfile.TemporaryDirectory() as working_directory:
        configure_environment(working_directory)
        with chdir(working_directory):
            for run_benchmark in benchmarks:
                run_benchmark()


if __name__ == "__main__":
    main()
