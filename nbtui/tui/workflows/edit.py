"""Finding labels for some documents, and exporting them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbtui.core.arrays import IntArray
from nbtui.core.errors import InputError
from nbtui.core.formatting import format_count
from nbtui.core.label_sets import get_set_labels
from nbtui.core.labels import get_label_key
from nbtui.tui.dialogs.base import ChoiceDialog
from nbtui.tui.dialogs.label_set_picker import BulkLabelSetPicker, LabelSetPicker
from nbtui.tui.dialogs.picker import LabelPicker, Picker
from nbtui.tui.session import Session
from nbtui.workbench.document_query import compute_held_out_document_scores
from nbtui.workbench.edits import make_keywords_change, make_rename_class_change
from nbtui.workbench.settings_edits import get_keyword_terms, map_keyword_terms_to_labels, remove_keyword_term
from nbtui.workbench.state import Workbench
from nbtui.workbench.validation import HIDDEN_PREDICTION_MESSAGE

_MAX_RANKING_DOCUMENTS = 20  # documents, of however many are to get the label


def create_label_picker(
    session: Session,
    title: str,
    labels: Sequence[str],
    current_classes: Sequence[str] = ("",),
    *,
    message: str = "",
    is_bulk: bool = False,
) -> LabelPicker:
    """Return a picker whose result is a `label` for `make_assign_change`.

    Args:
        session: The session whose corpus is being labelled.
        title: The dialog's title.
        labels: The model's classes, in the order to list them.
        current_classes: The distinct classes of the documents, with "" for unlabelled.
        message: A line above the input.
        is_bulk: Whether there are several documents.
    """
    if session.workbench.label_scheme.is_exclusive:
        return LabelPicker(title, labels, session.palette, message=message, allow_blank=True)
    picker_type = BulkLabelSetPicker if is_bulk else LabelSetPicker
    return picker_type(title, labels, session.palette, current_classes, message=message)


async def prompt_for_label(session: Session, document_indices: IntArray) -> str:
    """Ask for the `label` of `make_assign_change`, with the likeliest classes first."""
    workbench = session.workbench
    is_bulk = len(document_indices) > 1
    subject = (
        format_count(len(document_indices), "document") if is_bulk else f"document {document_indices[0] + 1}"
    )
    visible_indices = document_indices[~np.isin(document_indices, workbench.hidden_prediction_indices)]
    _, distinct_rows = np.unique(workbench.documents.labels.take(document_indices), return_index=True)
    picker = create_label_picker(
        session,
        f"Label {subject}",
        rank_classes_for_documents(workbench, visible_indices),
        workbench.documents.get_label_names(document_indices.take(distinct_rows).astype(np.intp)),
        message="" if len(visible_indices) else HIDDEN_PREDICTION_MESSAGE,
        is_bulk=is_bulk,
    )
    return await session.app.show_dialog(picker)


def rank_classes_for_documents(workbench: Workbench, positions: IntArray) -> list[str]:
    """Each document votes by rank, so that one long text does not outweigh the rest."""
    classes = workbench.classifier.classes
    if not classes:
        return []
    votes = np.zeros(len(classes))
    for position in positions[:: len(positions) // _MAX_RANKING_DOCUMENTS + 1].tolist():
        # The guess that the list shows goes first: unlike learned weights, it has not seen the document.
        is_other = ~np.isin(classes, get_set_labels(workbench.get_suggested_label(position) or ""))
        ranked = np.lexsort((-compute_held_out_document_scores(workbench, position), is_other))
        votes[ranked] += 1 / np.arange(1, len(classes) + 1)
    return [classes[index] for index in np.argsort(-votes, kind="stable")]


async def add_keyword(session: Session, word: str) -> None:
    """From a conversation. It asks for the class, which may be a new one."""
    workbench = session.workbench
    workbench.require_documents()
    settings = workbench.settings
    replace(settings, learn_unlabelled=True)  # a variant that cannot be taught is refused before the question
    picker = LabelPicker(f"“{word}” points to", workbench.classes, session.palette)
    label = " ".join((await session.app.show_dialog(picker)).split())
    await session.apply_change(make_keywords_change(workbench, (*settings.keywords, (label, (word,)))))


async def toggle_keyword(session: Session, term: str) -> None:
    """From a conversation, for a term of the word tables."""
    workbench, settings = session.workbench, session.workbench.settings
    if label := map_keyword_terms_to_labels(settings).get(term):
        await session.apply_change(make_keywords_change(workbench, remove_keyword_term(settings, term)))
        session.app.show_notification(f"“{term}” is no longer a keyword of {label}.")
    elif get_keyword_terms(term, settings) == [term]:
        await add_keyword(session, term)
    else:
        raise InputError(f"“{term}” cannot be a keyword. Choose a word as it stands in the texts.")


async def prompt_and_rename_class(session: Session, label: str) -> None:
    """Rename or merge the class `label`, or one of its labels if it is a set. Call it from a workflow."""
    app, workbench = session.app, session.workbench
    workbench.require_documents()
    labels = get_set_labels(label)
    if not labels:
        raise InputError("No label applies to this document, so there is none to rename.")
    label = labels[0]
    if len(labels) > 1:
        choices = [(name, session.palette.render_label(name)) for name in labels]
        label = await app.show_dialog(Picker("Rename which label?", choices))
    others = [other for other in workbench.classes if other != label]
    message = "Type a new name, or choose a class to merge it into."
    new = await app.show_dialog(
        LabelPicker(f"Rename {label}", others, session.palette, message=message, new_label_caption="new name")
    )
    if get_label_key(new) in map(get_label_key, others):
        what = "document and keyword" if workbench.settings.keywords else "document"
        await app.show_dialog(
            ChoiceDialog("Merge classes", f"Give every {what} of {label} the label {new}?", {"m": "merge"})
        )
    await session.apply_change(make_rename_class_change(workbench.documents, label, new, workbench.settings))
