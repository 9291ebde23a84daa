"""Write the worked solution of one prediction, from the corpus to the decision, as a document to hand in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import batched, compress
from pathlib import Path
from typing import Any, Protocol, override

import numpy as np

from nbtui.core.arrays import Array, IntArray
from nbtui.core.files import OutputKind, read_text_prefix
from nbtui.core.formatting import format_count
from nbtui.core.labels import UNLABELED
from nbtui.explain.contributions import AnalyzedText, ExplanationLine, get_log_divisor
from nbtui.explain.explanation import Explanation, build_full_explanation
from nbtui.model.classifier import Classifier
from nbtui.model.decision import NO_THRESHOLD_REACHED_MESSAGE, resolve_explicit_priors
from nbtui.model.linear import compute_top_score_mask
from nbtui.report.conventions import (
    describe_log_base,
    describe_priors,
    format_model_formula,
    format_smoothing_parameters,
    iter_convention_notes,
    iter_tokenization_notes,
)
from nbtui.report.explanation import BreakdownRow, build_total_rows, format_line_name, format_weighted_value
from nbtui.report.formatting import (
    RULED_OUT_TEXT,
    format_decimal,
    format_exp_of_log,
    format_log_name,
    format_log_value,
    format_percent,
)
from nbtui.report.formulas import (
    format_factor,
    format_factor_probability,
    format_factor_product,
    format_likelihood_forms,
    is_ruled_out_by_other_class,
)
from nbtui.report.latex import serialize_latex
from nbtui.report.markup import (
    NAME_PLACEHOLDER,
    HeadingBlock,
    InlineContent,
    ListBlock,
    MarkupBlock,
    MathExpression,
    TableBlock,
    serialize_html,
    serialize_markdown,
)
from nbtui.report.prediction import DECIDED_BY_DESCRIPTIONS
from nbtui.text.normalization import validate_texts
from nbtui.text.vocabulary import UNKNOWN_WORD

MAX_SOLUTION_DOCUMENTS = 100
_MAX_CORPUS_CHARACTERS = 20_000
_MAX_LISTED_TERMS = 200
_COUNT_TABLE_CLASS_COUNT = 6  # class columns that fit on a page
_FACTOR_TABLE_CLASS_COUNT = 3
_INTERMEDIATE_DIGITS = 6  # of a number that a later step uses
_MAX_POSTERIOR_DENOMINATOR = 10_000  # of a posterior that is also written as a fraction

_TITLE = "Classifying a text"
_TEXT_CAPTION = "Text:"
_SERIALIZERS: dict[str, Callable[[str, list[MarkupBlock]], str]] = {
    "markdown": serialize_markdown,
    "latex": serialize_latex,
    "html": serialize_html,
}
# This part of a LaTeX preamble depends on the characters of the text.
_LATEX_DECLARATIONS_PATTERN = re.compile(r"^\\ifdefined.*?^\\fi\n", re.MULTILINE | re.DOTALL)

SOLUTION_OUTPUT = OutputKind("a solution that nbtui exported", lambda path: _is_solution_file(path))


class LabeledTexts(Protocol):
    """The documents of a corpus. `labels` has an index into `classes` for each text, or a negative code."""

    @property
    def texts(self) -> Any: ...
    @property
    def labels(self) -> Any: ...
    @property
    def classes(self) -> tuple[str, ...]: ...


def format_solution(
    classifier: Classifier,
    text: str,
    documents: LabeledTexts | None,
    format_name: str,
    log_base: str | None = None,
) -> str:
    """Return the worked solution for classifying `text`.

    Args:
        classifier: A model with at least one class.
        text: The text to classify.
        documents: The documents that `classifier` was trained on, or None if they are unavailable.
        format_name: "markdown", "latex" or "html".
        log_base: The base of the logs. None means e.
    """
    analyzed_text = AnalyzedText.from_text(classifier, validate_texts([text])[0])
    explanation = build_full_explanation(analyzed_text, _MAX_LISTED_TERMS)
    solution_type = _WeightedSumSolution if explanation.is_weighted_sum else _ProductSolution
    blocks = list(solution_type(explanation, log_base).iter_blocks(documents))
    return _SERIALIZERS[format_name](_TITLE, blocks)


class _Solution(ABC):
    """The sections of a solution. A subclass supplies those that depend on how a score is calculated."""

    def __init__(self, explanation: Explanation, log_base: str | None) -> None:
        self.explanation = explanation
        self.log_base = log_base
        self.analyzed_text = explanation.analyzed_text
        self.classifier = explanation.classifier
        self.classes = explanation.classifier.classes
        self.class_ranking = explanation.analyzed_text.class_ranking
        has_prior = explanation.classifier.variant.uses_prior
        self.score_symbol = f"P({NAME_PLACEHOLDER}, text)" if has_prior else f"score({NAME_PLACEHOLDER})"

    @abstractmethod
    def list_conventions(self) -> list[str]:
        """Return the model's name and conventions."""

    @abstractmethod
    def iter_term_table_section(self, term_ids: IntArray) -> Iterator[MarkupBlock]:
        """Yield the training statistics of `term_ids`."""

    @abstractmethod
    def iter_score_sections(self) -> Iterator[MarkupBlock]:
        """Yield the calculation of each class's score."""

    @abstractmethod
    def format_score(self, score: float) -> str:
        """Format `score` as the value of `score_symbol`."""

    @abstractmethod
    def format_exponentiated_score(self, score: float) -> str:
        """Format exp(`score`), which is a summand of the normalizing constant."""

    def iter_blocks(self, documents: LabeledTexts | None) -> Iterator[MarkupBlock]:
        yield f"{_TEXT_CAPTION} {self.analyzed_text.text}"
        yield HeadingBlock("Conventions")
        yield ListBlock([*self.list_conventions(), "Decimals are rounded."])
        yield from _iter_corpus_section(self.classifier, documents)
        yield from self._iter_vocabulary_sections()
        yield from self._iter_priors_section()
        yield from self.iter_score_sections()
        yield from self._iter_posteriors_section()
        yield from self._iter_decision_section()

    def iter_common_conventions(self) -> Iterator[str]:
        classifier = self.classifier
        yield format_model_formula(classifier)
        yield from iter_convention_notes(self.explanation, self.log_base)
        if classifier.variant.uses_prior or classifier.settings.priors != "corpus":
            yield describe_priors(classifier)
        yield from iter_tokenization_notes(classifier, _MAX_LISTED_TERMS)

    def iter_counts_section(
        self, term_ids: IntArray, total_rows: list[tuple[str, Array]]
    ) -> Iterator[MarkupBlock]:
        """Yield the counts of `term_ids`, then `total_rows` and the number of documents of each class."""
        statistics = self.classifier.statistics
        yield HeadingBlock("Counts")
        if self.classifier.variant.uses_occurrence_counts:
            yield "How often each term occurs in each class."
        else:
            yield "How many labelled documents of each class hold each term."
        if not statistics.is_from_table:
            total_rows = [*total_rows, ("(documents)", statistics.class_document_counts)]
        yield from self.iter_term_tables(term_ids, statistics.gather_counts(term_ids), total_rows)

    def iter_term_tables(
        self, term_ids: IntArray, values: Array, total_rows: list[tuple[str, Array]]
    ) -> Iterator[TableBlock]:
        """Yield tables of `values`, of shape (class_count, term_count), followed by `total_rows`."""
        terms = self.classifier.vocabulary.decode_terms(term_ids)
        named_rows = [*zip(terms, values.T, strict=True), *total_rows]
        for class_indices in batched(self.class_ranking, _COUNT_TABLE_CLASS_COUNT, strict=False):
            rows: list[list[InlineContent]] = [
                [name, *(MathExpression(format_decimal(row[index])) for index in class_indices)]
                for name, row in named_rows
            ]
            yield TableBlock(["term", *(self.classes[index] for index in class_indices)], rows)

    def iter_line_tables(
        self,
        format_cell: Callable[[ExplanationLine, int], str],
        build_result_rows: Callable[[list[int]], list[BreakdownRow]],
    ) -> Iterator[TableBlock]:
        """Yield tables with a row for each explanation line, followed by the result rows."""
        for class_indices in batched(self.class_ranking, _FACTOR_TABLE_CLASS_COUNT, strict=False):
            rows = [
                BreakdownRow(
                    format_line_name(line, self.classifier.settings),
                    [format_cell(line, index) for index in class_indices],
                )
                for line in self.explanation.lines
            ]
            rows += build_result_rows(list(class_indices))
            yield TableBlock(
                ["", *(self.classes[index] for index in class_indices)],
                [[row.name, *map(MathExpression, row.cells)] for row in rows],
            )

    def build_total_rows(self, class_indices: list[int]) -> list[BreakdownRow]:
        return build_total_rows(self.explanation, class_indices, self.log_base)

    def _iter_vocabulary_sections(self) -> Iterator[MarkupBlock]:
        analyzed_text = self.analyzed_text
        vocabulary = self.classifier.vocabulary
        active_ids = np.flatnonzero(self.classifier.vectorizer.active_mask)
        yield HeadingBlock("Vocabulary")
        if len(active_ids) <= _MAX_LISTED_TERMS:
            term_ids = vocabulary.sort_alphabetically(active_ids)
            yield f"V = {len(active_ids)}: {', '.join(vocabulary.decode_terms(term_ids))}"
        else:
            term_ids = vocabulary.sort_alphabetically(np.unique(analyzed_text.matrix.term_ids))
            yield (
                f"V = {len(active_ids):,}, which is too large to print. "
                "The counts are those of the text's terms."
            )
        if analyzed_text.subword_only_words:
            yield f"Known only by their subwords: {', '.join(analyzed_text.subword_only_words)}"
        if mapped_terms := analyzed_text.terms_mapped_to_unknown:
            yield f"Not in the vocabulary, so counted as {UNKNOWN_WORD}: {', '.join(mapped_terms)}"
        unknown_terms = compress(analyzed_text.terms, ~analyzed_text.known_term_mask)
        if ignored_terms := [term for term in unknown_terms if term not in mapped_terms]:
            yield f"Not in the vocabulary, so ignored: {', '.join(ignored_terms)}"
        yield from self.iter_term_table_section(term_ids)

    def _iter_priors_section(self) -> Iterator[MarkupBlock]:
        """Yield the priors. A variant whose score has no prior gets the section only for explicit priors."""
        if self.classifier.variant.uses_prior:
            prior_line = self.explanation.lines[0]
            priors = [
                " = ".join(format_likelihood_forms(self.explanation, prior_line, index))
                for index in range(len(self.classes))
            ]
        elif explicit_priors := resolve_explicit_priors(self.classifier.statistics):
            priors = [str(prior) for prior in explicit_priors]
        else:
            return
        yield HeadingBlock("Priors")
        yield ListBlock(
            [
                self.build_equation([f"P({NAME_PLACEHOLDER})", priors[index]], index)
                for index in self.class_ranking
            ]
        )

    def build_equation(self, sides: Iterable[str], class_index: int) -> MathExpression:
        """Join `sides` with equals signs. Their one `NAME_PLACEHOLDER` stands for the class."""
        return MathExpression(" = ".join(sides), (self.classes[class_index],))

    def _iter_posteriors_section(self) -> Iterator[MarkupBlock]:
        explanation = self.explanation
        yield HeadingBlock("Posteriors")
        if not explanation.posteriors.any():
            yield "There are none, because every class is ruled out."
            return
        summands = {
            index: self.format_exponentiated_score(explanation.scores[index]) for index in self.class_ranking
        }
        total = format_exp_of_log(float(np.logaddexp.reduce(explanation.scores)), _INTERMEDIATE_DIGITS)
        exact_posteriors = explanation.exact_posteriors
        items: list[InlineContent] = [MathExpression(f"Z = {' + '.join(summands.values())} = {total}")]
        for index, summand in summands.items():
            sides = [f"P({NAME_PLACEHOLDER} | text)", f"({summand})/({total})"]
            if exact_posteriors and 1 < exact_posteriors[index].denominator <= _MAX_POSTERIOR_DENOMINATOR:
                sides.append(str(exact_posteriors[index]))
            sides.append(format_percent(explanation.posteriors[index]))
            items.append(self.build_equation(sides, index))
        yield "Each is its class's part of the sum Z."
        yield ListBlock(items)

    def _iter_decision_section(self) -> Iterator[MarkupBlock]:
        yield HeadingBlock("Decision")
        for label, terms in self.explanation.zero_factor_terms.items():
            yield f"The class {label} is ruled out by: {', '.join(terms)}"
        if len(self.classes) > 1 and self.explanation.posteriors.any():
            yield "The best class, against the next:"
            yield ListBlock([self._compare_top_scores()])
        yield f"Prediction: {_describe_prediction(self.analyzed_text)}"

    def _compare_top_scores(self) -> MathExpression:
        """Compare the two highest scores. If a threshold overrides them, the prediction says so."""
        scores = self.explanation.scores
        is_highest = compute_top_score_mask(self.analyzed_text.scores)[:, 0]
        top_indices = sorted(
            self.class_ranking, key=lambda index: -np.inf if is_highest[index] else -scores[index]
        )[:2]
        first_score, second_score = (self.format_score(scores[index]) for index in top_indices)
        relation = "=" if is_highest[top_indices].all() else ">"
        return MathExpression(
            f"{self.score_symbol} = {first_score} {relation} {second_score} = {self.score_symbol}",
            tuple(self.classes[index] for index in top_indices),
        )


class _ProductSolution(_Solution):
    """The solution for Naive Bayes: the likelihoods, their product and its logs."""

    @override
    def list_conventions(self) -> list[str]:
        smoothing = format_smoothing_parameters(self.classifier)
        return [
            f"Model: {self.classifier.variant.name} Naive Bayes. {smoothing}",
            *self.iter_common_conventions(),
            f"Each log is a {describe_log_base(self.log_base)}.",
        ]

    @override
    def iter_term_table_section(self, term_ids: IntArray) -> Iterator[MarkupBlock]:
        statistics = self.classifier.statistics
        if statistics.has_explicit_likelihoods:
            yield HeadingBlock("Given table")
            yield from self.iter_term_tables(term_ids, statistics.compute_likelihoods(term_ids), [])
        elif statistics.variant.has_absence_factors:
            yield from self.iter_counts_section(term_ids, [])
        else:
            yield from self.iter_counts_section(term_ids, [("(all terms)", statistics.class_token_counts)])

    @override
    def iter_score_sections(self) -> Iterator[MarkupBlock]:
        yield HeadingBlock("Likelihoods")
        yield self._build_likelihood_list()
        yield HeadingBlock("Product")
        if joints := self.explanation.exact_joints:
            yield ListBlock(
                [self._build_product_equation(index, joints[index]) for index in self.class_ranking]
            )
        else:
            yield from self.iter_line_tables(self._format_factor_cell, self._build_product_rows)
        yield HeadingBlock("Logs")
        yield from self.iter_line_tables(self._format_log_cell, self.build_total_rows)

    @override
    def format_score(self, score: float) -> str:
        return format_exp_of_log(score, _INTERMEDIATE_DIGITS)

    @override
    def format_exponentiated_score(self, score: float) -> str:
        return self.format_score(score)

    def _build_likelihood_list(self) -> MarkupBlock:
        lines = [line for line in self.explanation.lines if line.term]
        if not lines:
            return "No word of the text is in the vocabulary."
        equations = (
            self._build_likelihood_equation(line, index) for index in self.class_ranking for line in lines
        )
        return ListBlock([*dict.fromkeys(equations)])  # Every unknown word has the same equation.

    def _build_likelihood_equation(self, line: ExplanationLine, class_index: int) -> MathExpression:
        negation = "not " if self.classifier.variant.score_sign < 0 else ""
        symbol = f"P({NAME_PLACEHOLDER} | {negation}{NAME_PLACEHOLDER})"
        if line.kind == "absent":
            symbol = f"1 − {symbol}"
        sides = [symbol, *format_likelihood_forms(self.explanation, line, class_index)]
        term = UNKNOWN_WORD if line.is_unknown_word else line.term
        return MathExpression(" = ".join(sides), (term, self.classes[class_index]))

    def _build_product_equation(self, class_index: int, joint: Fraction) -> MathExpression:
        sides = [
            self.score_symbol,
            format_factor_product(self.explanation, class_index),
            str(joint),
            self.format_score(self.explanation.scores[class_index]),
        ]
        return self.build_equation(dict.fromkeys(sides), class_index)

    def _build_product_rows(self, class_indices: list[int]) -> list[BreakdownRow]:
        products = [self.format_score(self.explanation.scores[index]) for index in class_indices]
        return [BreakdownRow("product", products)]

    def _format_factor_cell(self, line: ExplanationLine, class_index: int) -> str:
        if line.numerator_counts is None:
            return self.format_score(line.logs[class_index])
        sign = self.classifier.variant.score_sign
        return format_factor(self.explanation, line, class_index, show_formula=False, sign=sign)

    def _format_log_cell(self, line: ExplanationLine, class_index: int) -> str:
        value = format_log_value(line.logs[class_index] / get_log_divisor(self.log_base))
        if line.numerator_counts is None:
            return value
        if is_ruled_out_by_other_class(self.explanation, line, class_index):
            return RULED_OUT_TEXT
        probability = format_factor_probability(self.explanation, line, class_index)
        equation = f"{format_log_name(self.log_base)}({probability}) = {value}"
        coefficient = line.multiplicity * self.classifier.variant.score_sign
        return equation if coefficient == 1 else f"{coefficient} × {equation}"


class _WeightedSumSolution(_Solution):
    """The solution for a model with learned weights: a sum of weights times feature values."""

    @override
    def list_conventions(self) -> list[str]:
        return [f"Model: {self.classifier.variant.name} weights", *self.iter_common_conventions()]

    @override
    def iter_term_table_section(self, term_ids: IntArray) -> Iterator[MarkupBlock]:
        # These models derive subwords from words, and store no counts of them.
        is_subword = self.classifier.vocabulary.get_subword_mask(term_ids)
        return self.iter_counts_section(term_ids[~is_subword], [])

    @override
    def iter_score_sections(self) -> Iterator[MarkupBlock]:
        yield HeadingBlock("Scores")
        yield "Each term adds its weight × its value."
        yield from self.iter_line_tables(self._format_summand_cell, self.build_total_rows)

    @override
    def format_score(self, score: float) -> str:
        return format_log_value(score, _INTERMEDIATE_DIGITS)

    @override
    def format_exponentiated_score(self, score: float) -> str:
        return f"e^{self.format_score(score)}"

    def _format_summand_cell(self, line: ExplanationLine, class_index: int) -> str:
        value = format_log_value(line.logs[class_index])
        if line.weights is None:
            return value
        return f"{format_weighted_value(line, class_index, _INTERMEDIATE_DIGITS)} = {value}"


def _iter_corpus_section(classifier: Classifier, documents: LabeledTexts | None) -> Iterator[MarkupBlock]:
    statistics = classifier.statistics
    corpus_size = format_count(statistics.document_count, "labelled document")
    yield HeadingBlock("Corpus")
    if statistics.is_from_table:
        yield "There is none: the model was given as a table of words by classes."
    elif documents is None and statistics.document_count <= MAX_SOLUTION_DOCUMENTS:
        yield f"The corpus had {corpus_size}. It is missing or has changed, so it is not printed."
    elif documents is None or (rows := _build_corpus_rows(classifier, documents)) is None:
        yield f"The corpus has {corpus_size}, and is too large to print."
    else:
        yield f"The corpus has {corpus_size}."
        yield TableBlock(["No.", "class", "document"], rows, has_prose_column=True)


def _build_corpus_rows(classifier: Classifier, documents: LabeledTexts) -> list[list[InlineContent]] | None:
    """Return a row for each training document, or None if they are too many or too long."""
    labels = documents.labels
    is_used = (labels >= 0) | ((labels == UNLABELED) & classifier.settings.uses_unlabeled)
    indices = np.flatnonzero(is_used).tolist()
    if len(indices) > MAX_SOLUTION_DOCUMENTS:
        return None
    if sum(len(documents.texts[index]) for index in indices) > _MAX_CORPUS_CHARACTERS:
        return None
    class_names = {**dict(enumerate(documents.classes)), UNLABELED: "?"}
    return [
        [str(row_number), class_names[labels[index]], documents.texts[index]]
        for row_number, index in enumerate(indices, 1)
    ]


def _describe_prediction(analyzed_text: AnalyzedText) -> str:
    verdict = analyzed_text.verdict
    if verdict.label is None:
        reason = NO_THRESHOLD_REACHED_MESSAGE if verdict.decided_by else "every class is ruled out"
        return f"none, because {reason}"
    top_indices = compute_top_score_mask(analyzed_text.decision_scores).nonzero()[0]
    notes = []
    if tied_labels := [analyzed_text.classifier.classes[index] for index in top_indices[1:]]:
        notes.append(f"tied with {', '.join(tied_labels)}")
    if verdict.decided_by:
        notes.append(DECIDED_BY_DESCRIPTIONS[verdict.decided_by])
        if verdict.confidence is not None:
            notes.append(f"calibrated probability {format_percent(verdict.confidence)}")
    return f"{verdict.label} ({'; '.join(notes)})" if notes else verdict.label


def _is_solution_file(path: Path) -> bool:
    """Return whether the file starts as a solution does in any format, up to the caption of its text."""
    file_prefix = _LATEX_DECLARATIONS_PATTERN.sub("", read_text_prefix(path), count=1)
    empty_solutions = (serialize(_TITLE, [_TEXT_CAPTION]) for serialize in _SERIALIZERS.values())
    expected_prefixes = tuple(
        solution.partition(_TEXT_CAPTION)[0] + _TEXT_CAPTION for solution in empty_solutions
    )
    return file_prefix.startswith(expected_prefixes)
