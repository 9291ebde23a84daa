"""Render the training words whose embeddings are nearest to a word's."""

from collections.abc import Iterable

from nbtui.explain.explanation import Explanation
from nbtui.explain.neighbors import Neighbor
from nbtui.report.formatting import sanitize_text
from nbtui.report.layout import GridCell, TextLines, render_dim, render_grid


def format_neighbors(neighbors: Iterable[Neighbor]) -> str:
    """Return "goal 0.71, match 0.65": each word and its cosine, escaped for a terminal."""
    return sanitize_text(", ".join(f"{word} {similarity:.2f}" for word, similarity in neighbors))


def render_nearest_words(explanation: Explanation) -> TextLines:
    """Render the nearest training words of each word that training never saw. It may return no lines."""
    rows: list[list[GridCell]] = [
        [sanitize_text(word), format_neighbors(neighbors) or render_dim("none is near")]
        for word, neighbors in explanation.nearest_words.items()
    ]
    title = render_dim("Unseen words, scored by their embeddings, and the nearest training words:")
    return [title, *render_grid(rows, "<")] if rows else []
