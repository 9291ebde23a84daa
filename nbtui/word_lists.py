"""The import path by which pickles of version 0.2 restore the `vocabulary` of a `TextClassifier`."""


class _Checked(tuple[str, ...]):
    """It must be a class: `pickle` cannot instantiate an alias such as `tuple[str, ...]`."""
