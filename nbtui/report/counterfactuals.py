"""Render what would change a prediction: removing words from the text, or a document from the corpus."""

import sys

from rich.text import Text

from nbtui.explain.counterfactuals import Counterfactual, DocumentInfluence
from nbtui.report.formatting import NO_LABEL_TEXT, ClassPalette, format_percent, format_truncated_list
from nbtui.report.layout import render_dim
from nbtui.report.prediction import DECIDED_BY_DESCRIPTIONS

INFLUENCE_HEADER = "without it  log odds"
_MAX_FINITE_LOG_ODDS = 1e9


def render_counterfactual(
    counterfactual: Counterfactual | None,
    classes: tuple[str, ...],
    palette: ClassPalette,
    max_word_count: int = 8,
    max_label_width: int = sys.maxsize,
) -> Text:
    """Render the new label of `counterfactual` and up to `max_word_count` of its removed words."""
    if counterfactual is None:
        return render_dim("Found no words whose removal flips the prediction.")
    posterior = counterfactual.posteriors[classes.index(counterfactual.label)]
    line = Text.assemble(
        ("Flips to ", "dim"),
        palette.render_short_label(counterfactual.label, max_label_width),
        (f" ({format_percent(posterior)}) without: ", "dim"),
        format_truncated_list(counterfactual.removed_words, max_word_count),
    )
    if counterfactual.decided_by:
        line.append(f" ({DECIDED_BY_DESCRIPTIONS[counterfactual.decided_by]})", "dim")
    if not counterfactual.is_minimal:
        line.append(" (fewer might do)", "dim")
    return line


def render_influence_cell(
    influence: DocumentInfluence, predicted_label: str, classes: tuple[str, ...], palette: ClassPalette
) -> Text:
    """Render the values of `predicted_label` under `INFLUENCE_HEADER`, and the new label if it changes."""
    if abs(influence.log_odds_change) < _MAX_FINITE_LOG_ODDS:
        change = f"{influence.log_odds_change:+.3f}"
    else:
        change = "+∞" if influence.log_odds_change > 0 else "-∞"
    posterior = format_percent(influence.posteriors[classes.index(predicted_label)])
    cell = Text(f"{posterior:>10}  {change:>8}")
    if influence.label != predicted_label:
        cell.append(" → ").append_text(palette.render_label(influence.label or NO_LABEL_TEXT, "bold"))
    return cell
