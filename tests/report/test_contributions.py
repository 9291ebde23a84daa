"""Contribution bars, and the classifier panel that arranges them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from nbtui.corpus.editable import read_corpus
from nbtui.corpus.table import ReadOptions
from nbtui.explain.contributions import AnalyzedText
from nbtui.explain.explanation import build_explanation
from nbtui.model.settings import Settings
from nbtui.report.classifier_panel import ClassifierPanel
from nbtui.report.contributions import compute_line_log_odds, render_contribution_table, render_diverging_bar
from nbtui.report.formatting import ClassPalette
from nbtui.workbench.state import Workbench

TEXT = "fast, couple, shoot, fly"


def analyze_text(text=TEXT, **settings):
    documents = read_corpus("example:movie-review", ReadOptions()).documents
    return AnalyzedText.from_text(Workbench(documents, Settings(**settings)).classifier, text)


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0, "    │    "), (0.5, "    │▇▇  "), (-1, "▇▇▇▇│    "), (math.inf, "    │▇▇▇▸")],
)
def test_diverging_bar_grows_from_axis(fraction, expected):
    assert render_diverging_bar(fraction, 4, "", "").plain == expected


def test_line_log_odds_are_logs_of_likelihood_ratios():
    ratios = [3 / 2, (3 / 18) / (2 / 16), (1 / 18) / (3 / 16), (5 / 18) / (1 / 16), (2 / 18) / (2 / 16)]
    assert compute_line_log_odds(build_explanation(analyze_text())) == pytest.approx(
        list(map(math.log, ratios))
    )


@pytest.mark.parametrize("variant", ["multinomial", "binary", "bernoulli", "complement", "fitted"])
def test_line_log_odds_sum_to_score_margin(variant):
    explanation = build_explanation(analyze_text(variant=variant), 2)
    assert sum(compute_line_log_odds(explanation)) == pytest.approx(
        abs(explanation.scores[0] - explanation.scores[1])
    )


def test_zero_factors_give_infinite_log_odds():
    analyzed_text = analyze_text("shoot", alpha=0)
    table = render_contribution_table(
        build_explanation(analyzed_text), ClassPalette(analyzed_text.classifier.classes), 100
    )
    assert "+∞" in table.lines[2].plain


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli", "fitted"])
def test_panel_fits_every_size_and_shows_both_posteriors(variant):
    analyzed_text = analyze_text(f"{TEXT} love zebra", variant=variant)
    palette = ClassPalette(analyzed_text.classifier.classes)
    for width in range(60, 200, 7):
        for height in (5, 8, 9, 12, 15, 30):
            lines = ClassifierPanel(analyzed_text, palette, width).render_fitted(height)
            assert len(lines) <= height
            assert max(line.cell_len for line in lines) <= width
            text = "\n".join(line.plain for line in lines)
            assert all(
                f"{posterior:.2%}" in text for posterior in analyzed_text.verdict.probabilities.values()
            )


def test_role_palette_separates_classes_that_share_a_color():
    palette = ClassPalette([f"c{index}" for index in range(30)], "dark")
    assert palette.get_color("c0") == palette.get_color("c10") == palette.get_color("c20")
    roles = palette.with_roles(predicted="c0", runner_up="c10", true="c20")
    assert len({roles.get_color(label) for label in ("c0", "c10", "c20", "c1")}) == 4


def test_further_class_columns_never_displace_bars():
    documents = read_corpus("example:movie-review", ReadOptions()).documents.with_classes(tuple("abcde"))
    documents = replace(documents, labels=np.arange(5, dtype=np.int32))
    explanation = build_explanation(AnalyzedText.from_text(Workbench(documents, Settings()).classifier, TEXT))
    for width in range(100, 200, 5):
        table = render_contribution_table(explanation, ClassPalette("abcde"), width, prefers_formulas=True)
        assert "◂│▸" in table.lines[0].plain
