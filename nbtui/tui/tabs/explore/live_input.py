"""The classifier's text input. The first letter replaces its sample, and a huge paste does not slow it."""

from typing import Any

from textual.widgets.text_area import Edit, EditResult, Location

from nbtui.tui.widgets.inputs import TextInput

_MAX_UNFOLDED_LENGTH = 800  # characters; Textual wraps a whole line again on every key
_VISIBLE_SUFFIX_LENGTH = 500
_MIN_UNFOLDED_LENGTH = 200
_UNFOLD_CHUNK_LENGTH = 20_000


class LiveInput(TextInput):
    """The start of a long text is folded away until the cursor goes there. It counts, but is not drawn."""

    def __init__(self, sample: str, placeholder: str) -> None:
        # These are set first, because `TextArea` moves its cursor as it is constructed.
        self.folded_text = ""
        self._is_loading = False
        super().__init__("", placeholder)
        self._sample_text: str | None = sample  # until the user has edited anything

    @property
    def value(self) -> str:
        return self.folded_text + self.unfolded_text

    @value.setter
    def value(self, text: str) -> None:
        folded_length = len(text) - _VISIBLE_SUFFIX_LENGTH if len(text) > _MAX_UNFOLDED_LENGTH else 0
        self._fold_text(text, folded_length)

    def _fold_text(self, text: str, folded_length: int) -> None:
        self._is_loading = True
        self.folded_text = text[:folded_length]
        self.load_escaped_text(text[folded_length:])
        self._is_loading = False

    def move_cursor(self, location: Location, select: bool = False, *args: Any, **kwargs: Any) -> None:
        if self.folded_text and location == (0, 0) and not (select or self._is_loading):
            self._fold_text(self.value, max(len(self.folded_text) - _UNFOLD_CHUNK_LENGTH, 0))
        super().move_cursor(location, select, *args, **kwargs)

    def edit(self, edit: Edit) -> EditResult:
        if self._should_replace_sample(edit):
            edit = Edit(edit.text, (0, 0), self.document.end, maintain_selection_offset=False)
        elif sorted(self.selection) == [(0, 0), self.document.end]:
            self.folded_text = ""
        self._sample_text = None
        is_at_end = edit.bottom == self.document.end
        if len(edit.text) + len(self.text) * is_at_end > _MAX_UNFOLDED_LENGTH:
            result = self.document.replace_range(edit.top, edit.bottom, edit.text)  # with no wrapping
        else:
            result = super().edit(edit)
            if not self.folded_text or len(self.text) >= _MIN_UNFOLDED_LENGTH:
                return result
        self.value = self.value  # which folds it afresh
        return EditResult(self.document.end, result.replaced_text)

    def _should_replace_sample(self, edit: Edit) -> bool:
        """A space, a comma, a deletion or a moved cursor shows that the user is building on it."""
        is_at_end = edit.top == self.document.end
        return is_at_end and self.text == self._sample_text and edit.text[:1] not in ("", " ", ",")
