"""A scikit-learn estimator that classifies raw texts. Pickles store this module's path."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields, make_dataclass
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nbtui.api import Model, merge, train
from nbtui.core.arrays import Array, BoolArray, FloatArray, IntArray
from nbtui.core.errors import InputError
from nbtui.core.labels import UNLABELED, ModelLabel, decode_labels, get_label_key, normalize_label
from nbtui.core.options import is_list_like, to_builtin
from nbtui.model.multi_label import MultiLabelPredictions
from nbtui.model.settings import (
    EMBEDDING_DEFAULTS,
    MULTI_LABEL_DEFAULTS,
    Settings,
    SettingsOverrides,
    add_missing_token_rules,
    append_declared_classes,
)
from nbtui.services.indicator_matrix import (
    encode_indicator_rows,
    has_label_columns,
    validate_indicator_matrix,
)
from nbtui.text.normalization import TextColumn, validate_texts
from nbtui.training.trainer import Trainer, find_model_labels

try:
    from sklearn.base import BaseEstimator, ClassifierMixin  # type: ignore[import-untyped]
    from sklearn.utils import Tags  # type: ignore[import-untyped]
    from sklearn.utils.multiclass import check_classification_targets  # type: ignore[import-untyped]
    from sklearn.utils.validation import check_is_fitted, column_or_1d  # type: ignore[import-untyped]
except ImportError as error:
    raise ImportError(
        "TextClassifier needs scikit-learn 1.10 or later. Install it with: pip install 'nbtui[sklearn]'"
    ) from error

# scikit-learn finds an estimator's parameters in the signature of `__init__`, which this dataclass generates.
# Unlike `Settings`, it stores each value unchanged, as `clone` requires.
_SettingsAsParameters: Any = make_dataclass(
    "TextClassifier",  # The error for an unknown parameter shows this name.
    [
        (setting.name, setting.type, field(default=getattr(Settings(), setting.name)))
        for setting in fields(Settings)
    ],
    kw_only=True,
    eq=False,
    repr=False,
)


class TextClassifier(_SettingsAsParameters, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes on raw texts. Its parameters are the settings of `nbtui.train`.

    Once it is fitted, `classes_` holds the caller's labels, sorted, and `model_` is the `nbtui.Model`.

    If `y` is an indicator matrix, the model is multi-label, and so are the defaults of the parameters that
    were not given. `classes_` then holds the matrix's column indices, or a data frame's column names.
    """

    # Stored pickles use the names of these attributes.
    classes_: Array
    # Between calls of `partial_fit`, the trainer holds the counts and a bounded calibration sample. For a
    # linear SVM or a semi-supervised model, it holds the terms of every document.
    _trainer: Trainer | None
    _fitted_settings: Settings
    _explicit_names: frozenset[str]  # the parameters that the caller gave, even at their default values

    # The class's signature is read from `__new__`.
    @wraps(_SettingsAsParameters.__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, **parameters: Any) -> Self:
        estimator: Self = super().__new__(cls)
        estimator._explicit_names = frozenset(parameters)
        return estimator

    def set_params(self, **parameters: Any) -> Self:
        """Set `parameters`, as in any estimator."""
        super().set_params(**parameters)
        self._explicit_names |= parameters.keys()
        return self

    def fit(self, X: Iterable[str], y: ArrayLike | None = None) -> Self:
        """Train on the texts `X` and the labels `y`, discarding any previous training.

        With `learn_unlabelled`, a label of -1 or None means unlabelled. With `keywords`, `y` is optional.
        With `embeddings`, None means unlabelled, and so does -1 unless it could be one of several integer
        classes. With `embeddings` and `classes`, `y` is optional.
        """
        if self.multi_label or has_label_columns(y):
            return self._fit_indicator_matrix(X, y)
        settings = self._build_settings()
        texts = validate_texts(X)
        labels, is_labeled = _validate_labels(y, len(texts), settings)
        classes = self._add_keyword_classes(np.unique(labels), settings)
        names = decode_labels(_encode_labels(labels, is_labeled, classes), _get_class_names(classes))
        for index in np.flatnonzero(_find_model_labels(y, len(texts))).tolist():
            names[index] = ModelLabel(names[index] or "")
        self.model_ = train(texts, names, **self._get_overrides())
        self.classes_ = classes
        self._trainer = None
        self._fitted_settings = self.model_.settings
        return self

    def partial_fit(self, X: Iterable[str], y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add the texts `X` and the labels `y` to the model. The first call must list all the `classes`.

        An indicator matrix needs no `classes`, and must have the same columns on every call.
        """
        if self.multi_label or has_label_columns(y):
            return self._add_indicator_matrix(X, y)
        texts = validate_texts(X)
        settings = self._build_batch_settings(texts)
        labels, is_labeled = _validate_labels(y, len(texts), settings)
        classes = self._resolve_classes(classes, settings)
        if missing_classes := _find_keyword_only_classes(classes, settings):
            raise InputError(f"The keywords' class {missing_classes[0]!r} is not one of classes={classes}.")
        codes = _encode_labels(labels, is_labeled, classes)
        batch = (texts, codes, _get_class_names(classes), _find_model_labels(y, len(texts)))
        return self._add_batch(settings, classes, batch)

    @cached_property
    def model_(self) -> Model:
        """The trained model. After `partial_fit` it is built on first use, so that no batch calibrates."""
        check_is_fitted(self)
        assert self._trainer is not None
        # Merging makes a copy, which later batches do not modify.
        return merge([Model(self._trainer.build_classifier())])

    def predict(self, X: Iterable[str]) -> Array:
        """Return the label of each text in `X`. If α = 0 rules out every class, it is the majority class.

        With a `threshold`, it need not be the most probable class in `predict_proba`. A multi-label model
        returns an indicator matrix.
        """
        classifier = self.model_.classifier
        if classifier.settings.multi_label:
            return self._predict_indicator_matrix(X)
        index_batches = [
            predictions.predict_without_abstention() for predictions in classifier.iter_predictions(X)
        ]
        predicted_indices = np.concatenate([np.zeros(0, int), *index_batches])
        labels: Array = self.classes_[self._get_class_columns()[predicted_indices]]
        return labels

    def predict_proba(self, X: Iterable[str]) -> FloatArray:
        """Return calibrated probabilities, with a row for each text in `X` and a column for each class."""
        classifier = self.model_.classifier  # This raises `NotFittedError` before `classes_` is accessed.
        return classifier.predict_probability_matrix(X, self._get_class_columns(), len(self.classes_))

    def predict_log_proba(self, X: Iterable[str]) -> FloatArray:
        """Return the natural logs of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model, without the documents that `partial_fit` retains."""
        state: dict[str, Any] = super().__getstate__()
        return {**state, "model_": self.model_, "_trainer": None} if hasattr(self, "classes_") else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle. A fitted estimator continues with the token rules of its model."""
        super().__setstate__(add_missing_token_rules(state) if "classes_" in state else state)

    def __sklearn_clone__(self) -> Self:
        estimator: Self = super().__sklearn_clone__()
        estimator._explicit_names = self._explicit_names
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _get_parameters(self) -> dict[str, Any]:
        return {setting.name: getattr(self, setting.name) for setting in fields(Settings)}

    def _build_settings(self) -> Settings:
        return Settings().with_overrides(SettingsOverrides(self._get_overrides()))

    def _build_batch_settings(self, texts: TextColumn) -> Settings:
        """Return the settings for `partial_fit`. The first batch decides which terms embeddings imply."""
        base_settings = Settings()
        if self.embeddings and hasattr(self, "classes_"):
            names = ("embeddings", *EMBEDDING_DEFAULTS)
            base_settings = Settings(**{name: getattr(self._fitted_settings, name) for name in names})
        return base_settings.with_overrides(SettingsOverrides(self._get_overrides()), texts)

    def _build_multi_label_settings(self) -> Settings:
        return Settings().with_overrides(SettingsOverrides(self._get_overrides() | {"multi_label": True}))

    def _get_overrides(self) -> dict[str, Any]:
        """Return the parameters, except those that the caller left for another setting to imply."""
        defaults = Settings()
        return {
            name: value
            for name, value in self._get_parameters().items()
            if name in self._explicit_names
            or name not in MULTI_LABEL_DEFAULTS
            or value != getattr(defaults, name)
        }

    def _fit_indicator_matrix(self, X: Iterable[str], y: ArrayLike | None) -> Self:
        self.__dict__.pop("classes_", None)
        trainer = self._add_indicator_matrix(X, y)._trainer
        assert trainer is not None
        self.model_ = Model(trainer.build_classifier())
        self._trainer = None
        return self

    def _add_indicator_matrix(self, X: Iterable[str], y: ArrayLike | None) -> Self:
        settings = self._build_multi_label_settings()
        texts = validate_texts(X)
        matrix, classes = validate_indicator_matrix(y, len(texts))
        if not np.array_equal(classes, getattr(self, "classes_", classes)):
            raise InputError(
                f"The columns of y, {classes}, are not those of the first call, {self.classes_}."
            )
        codes, label_sets = encode_indicator_rows(matrix, _get_class_names(classes))
        return self._add_batch(settings, classes, (texts, codes, label_sets, np.zeros(len(texts), bool)))

    def _add_batch(
        self, settings: Settings, classes: Array, batch: tuple[TextColumn, IntArray, Sequence[str], BoolArray]
    ) -> Self:
        trainer = self._get_or_create_trainer(settings)
        trainer.add_documents([batch])
        self.classes_ = classes
        self._trainer = trainer
        self._fitted_settings = settings
        self.__dict__.pop("model_", None)
        return self

    def _predict_indicator_matrix(self, X: Iterable[str]) -> IntArray:
        texts = validate_texts(X)
        matrix = np.zeros((len(texts), len(self.classes_)), np.int64)
        columns = self._get_class_columns()
        start = 0
        for predictions in self.model_.classifier.iter_predictions(texts):
            assert isinstance(predictions, MultiLabelPredictions)
            stop = start + predictions.indicators.shape[1]
            matrix[start:stop, columns] = predictions.indicators.T
            start = stop
        return matrix

    def _add_keyword_classes(self, classes: Array, settings: Settings) -> Array:
        """Add the classes that only the settings name, each as it was given or else as a string."""
        keys = [*self.keywords] if isinstance(self.keywords, Mapping) else []
        keys += list(self.classes) if is_list_like(self.classes) else []
        key_by_name = {normalize_label(key): to_builtin(key) for key in keys}
        new_labels = [key_by_name.get(name, name) for name in _find_keyword_only_classes(classes, settings)]
        if not new_labels:
            return classes
        labels = [*classes.tolist(), *new_labels]
        has_mixed_types = len({isinstance(label, str) for label in labels}) > 1
        if has_mixed_types or _find_keyword_only_classes(np.unique(labels), settings):
            raise InputError(f"The keywords' class {new_labels[0]!r} does not go with the labels {classes}.")
        return np.unique(labels)

    def _resolve_classes(self, explicit_classes: ArrayLike | None, settings: Settings) -> Array:
        """Return the classes for `partial_fit`, which must be the same on every call."""
        if explicit_classes is None:
            if not hasattr(self, "classes_"):
                raise InputError("The first call of partial_fit needs classes=, a list of every label.")
            return self.classes_
        labels, _ = _split_labels(explicit_classes, settings)
        classes = np.unique(labels)
        previous_classes = getattr(self, "classes_", classes)
        if not np.array_equal(classes, previous_classes):
            raise InputError(f"classes={classes} is not the same as on the first call, {previous_classes}.")
        return previous_classes

    def _get_or_create_trainer(self, settings: Settings) -> Trainer:
        """Return a trainer for `settings` that holds everything fitted so far."""
        if not hasattr(self, "classes_"):
            return Trainer(settings)
        if self._trainer is not None and settings == self._fitted_settings:
            return self._trainer
        trainer = Trainer(settings)
        trainer.add_classifier(self.model_.classifier, "What was fitted before")
        return trainer

    def _get_class_columns(self) -> IntArray:
        """Return the index in `classes_` of each model class. A class may be absent from the model."""
        index_by_key = {
            get_label_key(name): index for index, name in enumerate(_get_class_names(self.classes_))
        }
        return np.array([index_by_key[get_label_key(name)] for name in self.model_.classes], int)


def _validate_labels(y: ArrayLike | None, text_count: int, settings: Settings) -> tuple[Array, BoolArray]:
    """Return the result of `_split_labels`, after checking that `y` has a class label for each text."""
    if y is None and settings.describes_classes:
        return np.zeros(0), np.zeros(text_count, bool)
    if y is None:
        # scikit-learn's estimator checks require this wording.
        raise InputError("TextClassifier requires y to be passed, but the target y is None.")
    labels, is_labeled = _split_labels(y, settings)
    if not len(is_labeled):
        raise InputError("There are no labelled documents to train on.")
    if len(is_labeled) != text_count:
        raise InputError(f"There are {text_count:,} texts but {len(is_labeled):,} labels.")
    with np.errstate(
        invalid="ignore"
    ):  # The check casts an infinite label to an integer before rejecting it.
        check_classification_targets(labels)
    return labels, is_labeled


def _split_labels(y: ArrayLike, settings: Settings) -> tuple[Array, BoolArray]:
    """Return the entries of `y` that are labels, and the mask of those entries."""
    y = to_builtin(y)
    if not settings.uses_unlabeled:
        labels = _convert_to_label_array(y)
        return labels, np.ones(len(labels), bool)
    entries = column_or_1d(np.asarray(y, object), warn=True)
    markers = ("",) if _is_minus_one_a_class(entries, settings) else ("", "-1")
    is_labeled = np.array([normalize_label(entry) not in markers for entry in entries], bool)
    return _convert_to_label_array(entries[is_labeled].tolist()), is_labeled


def _is_minus_one_a_class(entries: Array, settings: Settings) -> bool:
    """Return whether -1 is a label, as in the sentiment scale -1, 0, 1, and not the mark of no label."""
    if settings.learn_unlabelled:
        return False
    if settings.classes:
        return "-1" in settings.classes
    return not any(isinstance(entry, str) and entry != "-1" for entry in entries)


def _convert_to_label_array(labels: ArrayLike) -> Array:
    """Return `labels` as a 1-D array of their own type. Raise `InputError` if one is missing."""
    label_array: Array = column_or_1d(np.asarray(labels), warn=True)
    # They are checked as objects, because numpy turns a NaN among strings into the string "nan".
    for label in set(np.asarray(labels, object).ravel()):
        if not isinstance(label, str) and not normalize_label(label):
            raise InputError(f"A label is missing: y contains {label!r}. Leave out the texts that have none.")
    return label_array


def _encode_labels(labels: Array, is_labeled: BoolArray, classes: Array) -> IntArray:
    """Return each text's index in `classes`, or `UNLABELED`. `labels` covers only the labelled texts."""
    code_by_label = {label: code for code, label in enumerate(classes.tolist())}
    if unknown_labels := set(labels.tolist()) - code_by_label.keys():
        raise InputError(f"The label {min(unknown_labels)!r} is not one of classes={classes}.")
    codes = np.full(len(is_labeled), UNLABELED, np.int32)
    codes[is_labeled] = [code_by_label[label] for label in labels.tolist()]
    return codes


def _find_model_labels(y: ArrayLike | None, text_count: int) -> BoolArray:
    """Return which entries of `y`, already validated, are instances of `ModelLabel`."""
    return np.zeros(text_count, bool) if y is None else find_model_labels(np.asarray(y, object).ravel())


def _find_keyword_only_classes(classes: Array, settings: Settings) -> list[str]:
    """Return the classes that `settings` declare and that are not in `classes`."""
    class_keys = set(map(get_label_key, _get_class_names(classes)))
    return [
        label for label in append_declared_classes((), settings) if get_label_key(label) not in class_keys
    ]


def _get_class_names(classes: Array) -> list[str]:
    """Return the model's name for each of `classes`.

    nbtui treats "Pos" and "pos" as one class and a blank as no label, but to scikit-learn each is a class.
    With such labels, every name consists of the class's index and its label: 0: 'Pos', 1: 'pos'.
    """
    labels = classes.tolist()
    names = [normalize_label(label).encode(errors="replace").decode() for label in labels]
    if all(names) and len(set(map(get_label_key, names))) == len(names):
        return names
    return [f"{index}: {label!r}" for index, label in enumerate(labels)]
