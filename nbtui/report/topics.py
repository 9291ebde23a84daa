"""Render the topics of a corpus."""

from collections.abc import Sequence
from typing import Protocol

from rich.text import Text

from nbtui.core.formatting import format_count
from nbtui.report.formatting import format_percent, sanitize_text
from nbtui.report.layout import TextLines, render_bold, render_dim, stack_blocks, truncate_lines, wrap_note

_MAX_DISPLAYED_EXAMPLES = 3


class TopicDescription(Protocol):
    @property
    def topic(self) -> int: ...
    @property
    def documents(self) -> int: ...
    @property
    def terms(self) -> list[str]: ...
    @property
    def examples(self) -> list[str]: ...


def render_topics(topics: Sequence[TopicDescription], document_count: int, width: int) -> TextLines:
    """Render each topic's number, size, terms and examples, for a corpus of `document_count` documents."""
    if not topics:
        return wrap_note(width, "No topics: too few texts have words in common.")
    number_width = len(str(len(topics)))
    indent = " " * (number_width + 2)
    blocks = []
    for topic in topics:
        share = format_percent(topic.documents / document_count, 0)
        heading = Text.assemble(
            render_bold(f"{topic.topic:>{number_width}}  {sanitize_text(', '.join(topic.terms))}".rstrip())
        )
        examples = (" ".join(text.split())[:width] for text in topic.examples[:_MAX_DISPLAYED_EXAMPLES])
        size = render_dim(f"{indent}{format_count(topic.documents, 'document')}, {share}")
        blocks.append([heading, size, *(Text(indent + sanitize_text(text)) for text in examples)])
    lines = truncate_lines(stack_blocks(blocks), width)
    if unassigned_count := document_count - sum(topic.documents for topic in topics):
        note = f"In no topic: {format_count(unassigned_count, 'document')}, too short or unlike the others."
        lines += [Text(), *wrap_note(width, note)]
    return lines
