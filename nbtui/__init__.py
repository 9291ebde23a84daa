"""A Naive Bayes text-classification workbench.

The public names are imported lazily, so that the command line and the app start quickly.
"""

lazy from nbtui.api import Model, audit, evaluate, load, merge, read, topics, train, tune
lazy from nbtui.core.errors import InputError
lazy from nbtui.core.labels import ModelLabel
lazy from nbtui.estimator import TextClassifier as TextClassifier
lazy from nbtui.model.decision import Verdict

# `TextClassifier` is not listed, so that `import *` works without scikit-learn.
__all__ = [
    "InputError",
    "Model",
    "ModelLabel",
    "Verdict",
    "audit",
    "evaluate",
    "load",
    "merge",
    "read",
    "topics",
    "train",
    "tune",
]

DEFAULT_MODEL = "movie-review.NB"
