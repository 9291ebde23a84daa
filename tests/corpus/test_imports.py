"""What the corpus package imports, and when."""

import ast
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import nbtui
from nbtui.corpus.formats.registry import BINARY_FORMATS, TEXT_FORMATS

PACKAGE_ROOT = Path(nbtui.__file__).parent
STREAM_SCRIPT = "from nbtui.corpus.reader import stream_documents; list(stream_documents(sys.argv[1]))"
TRAIN_SCRIPT = "from nbtui.cli import cli; cli(['train', sys.argv[1]], standalone_mode=False)"
OTHER_FORMAT_MODULES = (
    r"nbtui\.corpus\..*(json|mail|xlsx|parquet|arff|download|discovery|shards|label_files|append_columns).*"
    r"|pyarrow|lxml|python_calamine|html|email\.policy|tarfile|http\.client"
)


def list_loaded_modules(script, path):
    """Run `script` on `path` in a new interpreter, and return the names of the modules that it imported."""
    code = f"import sys; {script}; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    return result.stdout.splitlines()[-1].split()


@pytest.mark.parametrize(
    ("script", "unexpected_pattern"),
    [
        pytest.param(
            STREAM_SCRIPT, rf"{OTHER_FORMAT_MODULES}|numpy\.ma|nbtui\.corpus\.(editable|export)", id="stream"
        ),
        pytest.param(TRAIN_SCRIPT, OTHER_FORMAT_MODULES, id="train"),
    ],
)
def test_reading_csv_imports_no_other_format(write_file, script, unexpected_pattern):
    path = write_file('text,label\n"a fine,\nfine film",pos\na dull film,neg\n')
    modules = list_loaded_modules(script, path)
    assert "nbtui.corpus.formats.csv.table" in modules
    assert [name for name in modules if re.fullmatch(unexpected_pattern, name)] == []


@pytest.mark.parametrize(
    "table_format", [*BINARY_FORMATS, *TEXT_FORMATS], ids=lambda entry: entry.reader_name
)
def test_registered_reader_exists(table_format):
    parameters = inspect.signature(table_format.import_reader()).parameters
    assert list(parameters) == ["file", "options", "require_labels"]


def iter_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            qualified_names = (f"{node.module}.{alias.name}" for alias in node.names)
            for name in qualified_names:
                is_module = PACKAGE_ROOT.parent.joinpath(*name.split(".")).with_suffix(".py").exists()
                yield name if is_module else node.module


@pytest.mark.parametrize("directory", ["corpus", "tui/widgets"])
def test_corpus_and_widget_imports_are_acyclic(directory):
    graph = {
        ".".join(path.relative_to(PACKAGE_ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): set(
            iter_imported_modules(path)
        )
        for path in (PACKAGE_ROOT / directory).rglob("*.py")
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(graph) != set()


def test_corpus_messages_do_not_hard_code_flags():
    flag_strings = [
        (path.name, node.value)
        for path in [*(PACKAGE_ROOT / "corpus").rglob("*.py"), PACKAGE_ROOT / "core/files.py"]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and re.search(r"--[a-z]{2}", str(node.value))
    ]
    assert flag_strings == []
