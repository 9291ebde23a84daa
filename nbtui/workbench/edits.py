"""Constructors of the changes that a user can make. They reject invalid input before anything changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from nbtui.core import limits
from nbtui.core.arrays import BoolArray, IntArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.label_sets import LabelSet, get_set_labels, is_multi_label, list_labels
from nbtui.core.labels import (
    DELETED,
    UNLABELED,
    get_label_key,
    normalize_label,
    remap_label_codes,
)
from nbtui.corpus.documents import Documents, to_text_series
from nbtui.model.counts import check_class_count
from nbtui.model.settings import Settings
from nbtui.workbench.history import Change
from nbtui.workbench.label_schemes import get_label_scheme
from nbtui.workbench.settings_edits import rename_decision_class, rename_keyword_class
from nbtui.workbench.state import Workbench


def _encode_label(documents: Documents, classes: tuple[str, ...], label: str) -> tuple[int, tuple[str, ...]]:
    """Return the code of `label`, and `classes` with it added if it is new. A blank label is unlabelled."""
    scheme = get_label_scheme(classes)
    label = scheme.parse_class(label)
    if not label:
        return UNLABELED, classes
    classes, (code,) = scheme.add_classes(classes, [label])
    check_class_count(len(list_labels(classes)))
    is_respelled = scheme.is_exclusive and classes[code] != label and code < len(documents.classes)
    if is_respelled and not (documents.labels == code).any():
        # A class with no documents left takes the new spelling.
        classes = (*classes[:code], label, *classes[code + 1 :])
    return code, classes


def _sort_unique(document_indices: ArrayLike) -> IntArray:
    """Return the distinct indices in order. On a million, sorting is much faster than `np.unique`."""
    sorted_indices = np.sort(np.asarray(document_indices, np.int64), kind="stable")
    return sorted_indices[np.diff(sorted_indices, prepend=-1) > 0]


def _mark_as_user_labeled(change: Change) -> Change:
    return replace(change, is_model_labeled=np.zeros(len(change.document_indices), bool))


def _make_label_change(
    description: str, documents: Documents, document_indices: ArrayLike, label: str
) -> Change:
    code, classes = _encode_label(documents, documents.classes, label)
    sorted_indices = _sort_unique(document_indices)
    return Change(description, sorted_indices, np.full(len(sorted_indices), code, np.int32), classes=classes)


def _make_mapping_change(
    description: str,
    documents: Documents,
    document_indices: ArrayLike,
    map_classes: Callable[[list[str]], list[str]],
) -> Change:
    """Return the change that replaces the classes of `document_indices`.

    `map_classes` takes their distinct classes, and returns the new ones. "" stands for unlabelled.
    """
    sorted_indices = _sort_unique(document_indices)
    old_codes, inverse = np.unique(documents.labels.take(sorted_indices), return_inverse=True)
    names = map_classes([documents.classes[code] if code >= 0 else "" for code in old_codes.tolist()])
    classes, codes = get_label_scheme(documents.classes).add_classes(documents.classes, filter(None, names))
    check_class_count(len(list_labels(classes)))
    new_codes = np.full(len(names), UNLABELED, np.int32)
    new_codes[[bool(name) for name in names]] = codes
    return Change(description, sorted_indices, new_codes.take(inverse), classes=classes)


def _validate_text(text: str) -> str:
    if not text.strip():
        raise InputError("A document needs some text.")
    column = to_text_series([text])
    if column.str.len_bytes().item() > limits.MAX_DOCUMENT_BYTES:
        raise InputError(f"The text is past the limit of {limits.MAX_DOCUMENT_BYTES >> 20} MB a document.")
    return str(column.item())


def make_add_change(documents: Documents, text: str, label: str) -> Change:
    """Return the change that appends a document with `text` and `label`, which may be blank."""
    change = _make_label_change("add a document", documents, [len(documents)], label)
    return replace(change, appended_texts=to_text_series([_validate_text(text.strip())]))


def make_bulk_add_change(documents: Documents, new_documents: Documents) -> Change:
    """Return the change that appends `new_documents`, with their labels and other columns."""
    scheme = get_label_scheme(documents.classes)
    if scheme.is_exclusive and is_multi_label(new_documents.classes):
        raise InputError("Those documents have sets of labels, and this corpus has one class for each.")
    classes, codes = scheme.add_classes(documents.classes, new_documents.classes)
    check_class_count(len(list_labels(classes)))
    new_documents = replace(
        new_documents, labels=remap_label_codes(new_documents.labels, codes), classes=classes
    )
    document_indices = np.arange(len(documents), len(documents) + len(new_documents))
    description = f"add {len(new_documents):,} documents"
    return Change(
        description,
        document_indices,
        new_documents.labels,
        None,
        new_documents.texts,
        new_documents.extra_columns,
        new_documents.classes,
        is_model_labeled=new_documents.is_model_labeled,
    )


def make_edit_change(documents: Documents, document_index: int, text: str, label: str) -> Change:
    """Return the change that gives one document a new `text` and `label`."""
    change = replace(
        _make_label_change("edit a document", documents, [document_index], label), text=_validate_text(text)
    )
    return change if label == get_document_label(documents, document_index) else _mark_as_user_labeled(change)


def make_relabel_change(documents: Documents, document_index: int, label: str) -> Change:
    """Return the change that gives one document `label`, as the user's own."""
    is_same = label == get_document_label(documents, document_index)
    return _mark_as_user_labeled(
        _make_label_change(
            "keep a label" if is_same else "change a label", documents, [document_index], label
        )
    )


def make_bulk_relabel_change(documents: Documents, document_indices: IntArray, label: str) -> Change:
    """Return the change that gives several documents `label`, as the user's own."""
    if len(document_indices) == 1:
        return make_relabel_change(documents, int(document_indices[0]), label)
    return _mark_as_user_labeled(
        _make_label_change(f"label {len(document_indices):,} documents", documents, document_indices, label)
    )


def make_assign_change(documents: Documents, document_indices: ArrayLike, label: str) -> Change:
    """Return the change that a digit key or the label picker makes. See `LabelScheme.assign_label`."""
    indices = _sort_unique(document_indices)
    scheme = get_label_scheme(documents.classes)
    if scheme.is_exclusive or not label or isinstance(label, LabelSet):
        return make_bulk_relabel_change(documents, indices, label)
    change = _make_mapping_change("", documents, indices, partial(scheme.assign_label, label=label))
    assert change.classes
    keys = map(get_label_key, get_set_labels(change.classes[change.labels[0]]))
    action = "add {} to {}" if get_label_key(label) in keys else "remove {} from {}"
    description = action.format(label, format_count(len(indices), "document"))
    return _mark_as_user_labeled(replace(change, description=description))


def make_replace_label_change(
    description: str, documents: Documents, old_label: str, new_label: str
) -> Change:
    """Return the change that gives the documents of `old_label` `new_label` in its place, if not blank."""
    scheme = get_label_scheme(documents.classes)
    return _make_mapping_change(
        description,
        documents,
        np.flatnonzero(compute_class_mask(documents.classes, documents.labels, old_label)),
        lambda names: [scheme.replace_label(name, old_label, new_label) for name in names],
    )


def compute_class_mask(classes: Sequence[str], codes: IntArray, label: str) -> BoolArray:
    """Return which of `codes`, which index `classes`, stand for `label` or for a set that has it."""
    return np.isin(codes, [code for code, name in enumerate(classes) if label in get_set_labels(name)])


def make_accept_suggestions_change(workbench: Workbench, document_indices: ArrayLike) -> Change:
    """Return `make_accept_change` for the predictions that are displayed."""
    indices = _sort_unique(document_indices)
    classes, codes = workbench.encode_suggestions(np.setdiff1d(indices, workbench.hidden_prediction_indices))
    return make_accept_change(workbench.documents, indices, codes, classes)


def make_accept_change(
    documents: Documents,
    document_indices: ArrayLike,
    predicted_codes: IntArray,
    classes: tuple[str, ...] | None = None,
) -> Change:
    """Return the change that labels `document_indices` with their predictions.

    `predicted_codes` has a label code for each document of the corpus, negative for none. A single
    accepted prediction is the user's label. Those accepted in bulk are model-labelled, except where the
    document already has that label. `classes` are what the codes index, if they extend the corpus's.
    """
    sorted_indices = _sort_unique(document_indices)
    is_bulk = len(sorted_indices) > 1
    sorted_indices = sorted_indices[predicted_codes[sorted_indices] >= 0]
    if not len(sorted_indices):
        raise InputError("The model has no prediction to accept yet.")
    changed_indices = sorted_indices[predicted_codes[sorted_indices] != documents.labels[sorted_indices]]
    if not len(changed_indices):
        change = Change(
            "keep labels" if is_bulk else "keep a label", sorted_indices, documents.labels[sorted_indices]
        )
        return change if is_bulk else _mark_as_user_labeled(change)
    description = (
        "accept a prediction" if len(changed_indices) == 1 else f"accept {len(changed_indices):,} predictions"
    )
    return Change(
        description,
        changed_indices,
        predicted_codes[changed_indices].astype(np.int32),
        classes=None if classes == documents.classes else classes,
        is_model_labeled=np.full(len(changed_indices), is_bulk),
    )


def make_delete_change(document_indices: ArrayLike) -> Change:
    """Return the change that marks `document_indices` as deleted."""
    sorted_indices = _sort_unique(document_indices)
    description = (
        "delete a document" if len(sorted_indices) == 1 else f"delete {len(sorted_indices):,} documents"
    )
    return Change(description, sorted_indices, np.full(len(sorted_indices), DELETED, np.int32))


def make_rename_class_change(
    documents: Documents, old_name: str, new_name: str, settings: Settings | None = None
) -> Change:
    """Return the change that renames a class, or merges it into an existing `new_name`.

    The class's keywords, prior and threshold in `settings` move with it.
    """
    if not new_name.strip():
        raise InputError("A class needs a name.")
    scheme = get_label_scheme(documents.classes)
    name = normalize_label(" ".join(new_name.split()))
    other_keys = {get_label_key(label) for label in list_labels(documents.classes) if label != old_name}
    if get_label_key(name) not in other_keys:
        classes = tuple(scheme.replace_label(other, old_name, name) for other in documents.classes)
        change = Change(f"rename a {scheme.class_noun}", classes=classes)
    elif scheme.is_exclusive:
        indices = np.flatnonzero(documents.labels == documents.classes.index(old_name))
        change = _make_label_change("merge two classes", documents, indices, new_name)
    else:
        change = make_replace_label_change("merge two labels", documents, old_name, name)
    if settings is None:
        return change
    renamed_settings = rename_decision_class(
        rename_keyword_class(settings, old_name, name), documents, old_name, name
    )
    return (
        replace(change, settings=renamed_settings)
        if settings.accepts_unlabeled or renamed_settings != settings
        else change
    )


def make_settings_change(settings: Settings) -> Change:
    return Change("change the settings", settings=settings)


def make_keywords_change(
    workbench: Workbench, keywords: Mapping[str, Iterable[str]] | Iterable[tuple[str, Iterable[str]]]
) -> Change:
    """Return the change that replaces all keywords. It adds any class that only they name."""
    pairs = keywords.items() if isinstance(keywords, Mapping) else keywords
    entries = [(label, tuple(words)) for label, words in pairs]
    settings = replace(workbench.settings, keywords=tuple(pair for pair in entries if pair[1]))
    return Change("change the keywords", settings=settings)


def get_document_label(documents: Documents, document_index: int) -> str:
    """Return a document's label, or an empty string if it has none."""
    code = int(documents.labels[document_index])
    return documents.classes[code] if code >= 0 else ""
