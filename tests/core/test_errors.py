import pickle
import subprocess
import sys

import pytest

from nbtui.core.errors import InputError, OptionReference, UserMessage, format_as_flag, format_as_keyword
from nbtui.corpus.table import AmbiguousMemberError


@pytest.mark.parametrize(
    ("option", "flag", "keyword"),
    [
        (OptionReference("label"), "--label", "label="),
        (OptionReference("label_from_file", True), "--label-from-file", "label_from_file=True"),
        (OptionReference("header", False), "--no-header", "header=False"),
        (OptionReference("quote", "none"), "--quote none", "quote='none'"),
        (OptionReference("alpha", 0), "--alpha 0", "alpha=0"),
        (OptionReference("text", is_repeated=True), "repeat --text", "give text= a list"),
    ],
)
def test_input_error_formats_options_as_flags_or_keywords(option, flag, keyword):
    error = InputError("Try ", option, ".")
    assert error.options == [option]
    assert error.format_with(format_as_flag) == f"Try {flag}."
    assert error.format_with(format_as_keyword) == f"Try {keyword}."


def test_input_error_does_not_parse_options_from_text():
    error = InputError("There is no column '--label {text}'.")
    assert error.options == []
    assert error.format_with(format_as_keyword) == "There is no column '--label {text}'."


def test_nested_message_preserves_option_references():
    inner = UserMessage("No. ", OptionReference("text", is_repeated=True), ".")
    assert InputError("In x: ", inner).format_with(format_as_keyword) == "In x: No. Give text= a list."


@pytest.mark.parametrize(
    "error",
    [
        InputError("Try ", UserMessage(OptionReference("header", False))),
        AmbiguousMemberError("x.zip", ["a", "b"]),
    ],
)
def test_input_error_round_trips_through_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.message.parts, vars(copy)) == (type(error), error.message.parts, vars(error))


def test_read_options_import_neither_numpy_nor_polars():
    code = "import sys; from nbtui.corpus.table import AmbiguousInputError, ReadOptions; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"polars", "numpy"} & set(module_names)
