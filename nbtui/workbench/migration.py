"""Migrate the settings and changes that versions 0.1 and 0.2 stored with formula guards.

Those versions read `'+ve` and `+ve` as two classes, so unescaping can merge classes as well as rename
them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from nbtui.core.labels import get_label_key, remap_label_codes
from nbtui.corpus.documents import ColumnsByName, Documents
from nbtui.corpus.formats.csv.formula_guard import unescape_formula_cells, unescape_formula_values
from nbtui.model.settings import Settings
from nbtui.workbench.history import Change
from nbtui.workbench.settings_edits import rename_decision_class, rename_keyword_class


def unescape_settings(settings: Settings, escaped: Documents, class_names: Iterable[str]) -> Settings:
    """Move the keywords, priors and thresholds of `class_names`, classes of `escaped`, to unescaped names."""
    old_names = sorted(class_names, key=len)  # `'=a` must be renamed before `''=a` takes its name
    for old_name, new_name in zip(old_names, unescape_formula_values(old_names), strict=True):
        if new_name != old_name:
            settings = rename_decision_class(
                rename_keyword_class(settings, old_name, new_name), escaped, old_name, new_name
            )
    return settings


def unescape_classes(escaped: Documents) -> Documents:
    """Unescape the class names. A class with a duplicate name is merged into the first and left empty."""
    names = unescape_formula_values(list(escaped.classes))
    keys = [get_label_key(name) for name in names]
    codes = [keys.index(key) for key in keys]
    for code in range(len(names)):
        if codes[code] != code:
            while get_label_key(names[code]) in keys:
                names[code] = f"'{names[code]}"
            keys.append(get_label_key(names[code]))
    return replace(escaped, labels=remap_label_codes(escaped.labels, codes), classes=tuple(names))


def unescape_columns(columns: ColumnsByName) -> ColumnsByName:
    return {name: unescape_formula_cells(column) for name, column in columns.items()}


def unescape_changes(changes: Iterable[Change], escaped: Documents) -> Iterator[Change]:
    """Convert consecutive `changes` to `escaped` into the same changes to `unescape_classes(escaped)`."""
    before = unescape_classes(escaped)
    for change in changes:
        escaped = change.apply_to_documents(escaped)
        after = unescape_classes(escaped)
        document_indices = change.document_indices
        if not len(document_indices):  # renaming one of two merged classes moves its documents
            document_indices = np.flatnonzero(after.labels[: len(before)] != before.labels)
        yield replace(
            change,
            document_indices=document_indices,
            labels=after.labels[document_indices],
            text=change.text and unescape_formula_values([change.text])[0],
            appended_texts=None
            if change.appended_texts is None
            else unescape_formula_cells(change.appended_texts),
            appended_columns=unescape_columns(change.appended_columns),
            classes=change.classes and after.classes,
            settings=change.settings and unescape_settings(change.settings, escaped, escaped.classes),
        )
        before = after
