"""The pickers that toggle the labels of a multi-label corpus."""

from collections.abc import Sequence

from rich.text import Text

from nbtui.core.label_sets import LabelSet, get_set_labels
from nbtui.core.labels import get_label_key
from nbtui.report.formatting import ClassPalette
from nbtui.tui.dialogs.base import CANCEL_ACTION
from nbtui.tui.dialogs.picker import LabelPicker, PickerItem
from nbtui.tui.runtime.actions import Action


class BulkLabelSetPicker(LabelPicker):
    """Chooses a label to toggle in several documents, or the empty `LabelSet`, or "" for unlabelled."""

    def __init__(
        self,
        title: str,
        labels: Sequence[str],
        palette: ClassPalette,
        current_classes: Sequence[str],
        *,
        message: str = "",
    ) -> None:
        """`current_classes` are the distinct label sets of the documents, with "" for unlabelled."""
        current_labels = {label for name in current_classes for label in get_set_labels(name)}
        labels = sorted(labels, key=lambda label: label not in current_labels)
        super().__init__(title, labels, palette, message=message, new_label_caption="new label")
        self._query_input.placeholder = "Type a label, old or new"
        self._palette = palette.with_roles()
        self._current_classes = current_classes

    def filter_choices(self, query: str) -> Sequence[PickerItem]:
        """Each label has a check box. The two other choices come first until a query is typed."""
        key_sets = [set(map(get_label_key, get_set_labels(name))) for name in self._current_classes]

        def render_check_box(label: str) -> str:
            has_label = [get_label_key(label) in keys for keys in key_sets]
            return "[x] " if all(has_label) else "[-] " if any(has_label) else "[ ] "

        choices: list[PickerItem] = [
            (label, Text.assemble(render_check_box(label), cell))
            for label, cell in super().filter_choices(query)
        ]
        special_choices = [(LabelSet(), "no label applies"), ("", "not labelled yet")]
        matches: list[PickerItem] = [
            (value, Text(caption, "italic"))
            for value, caption in special_choices
            if caption.startswith(query.strip().casefold())
        ]
        return [*choices, *matches] if query.strip() else [*matches, *choices]

    def get_default_index(self) -> int | None:
        query = self._query_input.value.strip()
        if not query:
            return min(2, len(self._visible_choices) - 1)
        last_value = self._visible_choices[-1][0]
        is_special = not last_value or isinstance(last_value, LabelSet)
        has_label_match = bool(self._all_choices) and len(LabelPicker.filter_choices(self, query)) > 1
        if is_special and self._is_new_label(query) and not has_label_match:
            return 1
        return super().get_default_index()


class LabelSetPicker(BulkLabelSetPicker):
    """Edits one document's labels, and returns its `LabelSet`, or "" for unlabelled."""

    ACTIONS = (
        Action(
            "enter",
            "choose",
            "Toggle the marked label, and finish",
            "toggle and finish",
            has_priority=True,
            is_in_palette=False,
        ),
        Action(
            "tab",
            "toggle_label",
            "Toggle the marked label, and choose another",
            "toggle more",
            has_priority=True,
            is_in_palette=False,
        ),
        Action("down", "move(1)", "Next choice", "move", key_display="↑↓", is_in_palette=False),
        Action("up", "move(-1)", "Previous choice", is_in_palette=False),
        CANCEL_ACTION,
    )

    _has_changes = False

    @property
    def _label_set(self) -> LabelSet:
        return LabelSet(get_set_labels(self._current_classes[0]))

    def filter_choices(self, query: str) -> Sequence[PickerItem]:
        choices = super().filter_choices(query)
        if query.strip() or not self._has_changes:
            return choices
        caption = Text.assemble(("done: ", "bold"), self._palette.render_label(self._label_set))
        return [(self._label_set, caption), *choices]

    def get_default_index(self) -> int | None:
        is_done = self._has_changes and not self._query_input.value.strip()
        return 0 if is_done else super().get_default_index()

    def _get_highlighted_class(self) -> str:
        """Return the document's class after the highlighted choice."""
        value = self._visible_choices[self._option_list.highlighted or 0][0]
        return value if not value or isinstance(value, LabelSet) else self._label_set.toggle_label(value)

    def action_toggle_label(self) -> None:
        self._current_classes = [self._get_highlighted_class()]
        self._has_changes = True
        self._set_input_text("")

    def action_choose(self) -> None:
        self.close_with_result(self._get_highlighted_class())
