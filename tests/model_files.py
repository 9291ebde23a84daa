"""Make small model files load as large ones do."""

from unittest.mock import patch

from nbtui.model.nbfile import stored
from nbtui.model.nbfile.reader import load_classifier


def patch_search_budget(fraction=1e9):
    return patch.object(stored, "_SEARCH_BUDGET_FRACTION", fraction)


def load_restricted_classifier(path, text):
    """Load only the rows that `text` needs, if the kind of model allows it."""
    with patch_search_budget():
        return load_classifier(path).restrict_to_texts([text])
