import pytest

from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions
from tests.corpus.helpers import get_text_label_pairs


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a new file, byte for byte, and returns its path."""

    def write_content(content, name="corpus.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def read_as_corpus(write_file):
    """Return a function that writes a file and reads it as a corpus, with `ReadOptions` as keywords."""

    def read_content(content, name="corpus.csv", require_labels=True, **options):
        return read_corpus(
            str(write_file(content, name)), ReadOptions(**options), require_labels=require_labels
        )

    return read_content


@pytest.fixture
def read_pairs(read_as_corpus):
    """Return a function like `read_as_corpus` that returns the (text, label) pair of each document."""

    def read_content_pairs(*arguments, **options):
        return get_text_label_pairs(read_as_corpus(*arguments, **options))

    return read_content_pairs
