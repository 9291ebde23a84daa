"""The modules that a new process imports, and the calls that a forked process rejects."""

import subprocess
import sys

import pytest

from tests.platforms import needs_fork
from tests.support import run_cli

HEAVY_LIBRARIES = ("numpy", "polars", "rich", "scipy", "textual")


def run_python(program):
    return subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", program], encoding="utf-8", timeout=120
    ).splitlines()


def list_imported_modules(program):
    return set(run_python(f"{program}\nimport sys; print(*sys.modules)")[-1].split())


def format_cli_program(*arguments):
    return f"from nbtui.cli import cli; cli({list(arguments)}, standalone_mode=False)"


@pytest.mark.parametrize(
    "program", ["import nbtui", format_cli_program("--help"), format_cli_program("evaluate", "--help")]
)
def test_import_and_help_load_no_heavy_library(program):
    assert not list_imported_modules(program).intersection(HEAVY_LIBRARIES)


def test_model_methods_load_no_reader_or_renderer():
    modules = list_imported_modules(
        "import nbtui; model = nbtui.train(['a b', 'c'], 'xy'); nbtui.merge([model, model]).save('m.NB')\n"
        "nbtui.load('m.NB').classify('a'); model.score(['a'], 'x')"
    )
    assert not modules & {"nbtui.corpus", "polars", "rich", "click"}


def test_train_command_loads_no_report():
    modules = list_imported_modules(format_cli_program("train", "example:movie-review"))
    assert not modules & {
        "rich",
        "nbtui.evaluation.experiment",
        "nbtui.evaluation.metrics",
        "nbtui.services.results",
    }


def test_classify_text_loads_no_reader_or_trainer():
    run_cli("train", "example:movie-review")
    modules = list_imported_modules(format_cli_program("classify", "fun", "--json"))
    assert not modules & {"polars", "rich", "nbtui.corpus.reader", "nbtui.training.trainer"}


WORKER_PROGRAM = """
import multiprocessing
{parent}
def work(name):
    import nbtui
    arguments = ["example:movie-review"] if name == "read" else [["a", "b"], ["x", "y"]]
    try:
        getattr(nbtui, name)(*arguments)
    except RuntimeError as error:
        return str(error)
    return "worked"
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(work, {names}).get(60), sep="\\n")
"""


@needs_fork
@pytest.mark.parametrize(
    "parent", ["import nbtui; nbtui.read('example:sentiment')", "import polars; polars.Series([2, 1]).sort()"]
)
def test_worker_forked_after_polars_import_raises(parent):
    names = ["read", "evaluate", "tune", "audit"]
    for name, line in zip(names, run_python(WORKER_PROGRAM.format(parent=parent, names=names)), strict=True):
        assert line.startswith(f"nbtui.{name} needs polars")
        assert '"spawn"' in line


@needs_fork
def test_worker_forked_before_polars_import_works():
    assert run_python(WORKER_PROGRAM.format(parent="import nbtui", names=["read", "read"])) == ["worked"] * 2
