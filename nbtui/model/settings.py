"""Everything that the user can choose about a model, and the terms and classes that keywords add.

Declaring a field of `Settings` offers it in every command, in the app and in Python. Stored pickles name
this module, the class and its fields.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from nbtui.core.errors import OptionReference
from nbtui.core.formatting import format_count
from nbtui.core.label_options import (
    ClassNamesType,
    ClassNameType,
    KeywordsType,
    LabelKeywords,
    LabelThresholds,
    PriorsSetting,
    PriorsType,
    TermSetType,
    ThresholdsType,
    VocabularyType,
    parse_term_entry,
)
from nbtui.core.label_sets import is_multi_label, to_label_sets
from nbtui.core.labels import merge_class_lists
from nbtui.core.options import (
    BooleanType,
    ChoiceType,
    DeclaredOptions,
    IntegerType,
    NonNegativeFloatType,
    OptionValueError,
    declare_option,
)
from nbtui.model.variants import VARIANTS
from nbtui.text.embedding_model import EmbeddingModelType
from nbtui.text.normalization import (
    LATEST_TOKEN_RULES,
    NEGATED_PREFIX,
    UNVERSIONED_TOKEN_RULES,
    WORD_RULES_BY_VERSION,
)
lazy from nbtui.features.vectorizer import TextTerms
lazy from nbtui.text.vocabulary import Vocabulary, get_stop_word_digests, is_placeholder, redact_ngrams

ALPHA_OPTION_TYPE = NonNegativeFloatType(1e-12, 1e9)

# What `embeddings` and `multi_label` imply for the settings that the user leaves unset.
EMBEDDING_DEFAULTS = {"ngrams": 2, "subwords": True, "punctuation": True}
MULTI_LABEL_DEFAULTS = {"variant": "fitted", **EMBEDDING_DEFAULTS}  # Naive Bayes keeps its own defaults.
# On longer texts, `EMBEDDING_DEFAULTS` make a refit take several seconds, and gain about a point.
_MAX_SHORT_TEXT_LENGTH = 400  # the mean number of characters
_LENGTH_SAMPLE_SIZE = 100

_MODEL_SECTION = "The model"
_TERMS_SECTION = "What is counted"
_VOCABULARY_SECTION = "The vocabulary"
_SEMI_SUPERVISED_SECTION = "Few labels or none"
_DECISION_SECTION = "From scores to a prediction"


def _format_keyword_count(keywords: LabelKeywords) -> str:
    count = sum(len(words) for _, words in keywords)
    return f"{count} keyword{'s' if count > 1 else ''}" if count else ""


@dataclass(frozen=True)
class Settings(DeclaredOptions):
    """The settings of a model. Construction raises `OptionValueError` for an invalid value or combination."""

    variant: str = declare_option(
        ChoiceType({name: name for name in VARIANTS}),
        "multinomial",
        "A Naive Bayes variant, or fitted: a linear SVM, which is often the most accurate.",
        description_formatter=str,
        help_section=_MODEL_SECTION,
    )
    alpha: float = declare_option(
        ALPHA_OPTION_TYPE,
        1.0,
        "Additive smoothing: added to every word count. 1 is Laplace; may be 0.",
        hint="added to every word count",
        description_formatter=lambda alpha: f"α {alpha:g}",
        help_section=_MODEL_SECTION,
    )
    ngrams: int = declare_option(
        ChoiceType({1: "words", 2: "+ bigrams", 3: "+ trigrams"}),
        1,
        "Count sequences of up to this many words: 2 adds bigrams, and 3 trigrams too.",
        caption="N-grams",
        description_formatter=lambda ngrams: {1: "", 2: "bigrams", 3: "trigrams"}[ngrams],
        affects_tokenization=True,
        help_section=_TERMS_SECTION,
    )
    subwords: bool = declare_option(
        BooleanType(),
        False,
        "Also count runs of 2 to 5 characters inside each word.",
        hint="for names, codes and typos",
        affects_tokenization=True,
        help_section=_TERMS_SECTION,
    )
    negation: bool = declare_option(
        BooleanType(),
        False,
        "Mark words from a negation to the next punctuation.",
        hint="not good → not, NOT_good",
        affects_tokenization=True,
        help_section=_TERMS_SECTION,
    )
    punctuation: bool = declare_option(
        BooleanType(),
        False,
        "Keep punctuation as tokens.",
        hint="count ! and ? as words",
        affects_tokenization=True,
        help_section=_TERMS_SECTION,
    )
    keep_case: bool = declare_option(
        BooleanType(),
        False,
        "Tell upper case from lower.",
        hint="tell Good from good",
        description_formatter=lambda keep_case: "case kept" if keep_case else "",
        affects_tokenization=True,
        help_section=_TERMS_SECTION,
    )
    min_count: int = declare_option(
        IntegerType(1),
        1,
        "Leave out words seen fewer than N times.",
        hint="leave out rarer words",
        help_section=_VOCABULARY_SECTION,
    )
    ignore: tuple[str, ...] = declare_option(
        TermSetType(),
        (),
        "A stop word, which is left out. Repeat for more.",
        description_formatter=lambda words: format_count(len(words), "stop word") if words else "",
        help_section=_VOCABULARY_SECTION,
    )
    vocabulary: tuple[str, ...] = declare_option(
        VocabularyType(),
        (),
        "Use the words of this file as the vocabulary, seen or not.",
        description_formatter=lambda words: "given vocabulary" if words else "",
        help_section=_VOCABULARY_SECTION,
    )
    unknown_word: bool = declare_option(
        BooleanType(),
        False,
        "Add one vocabulary entry, which every unknown word counts as.",
        hint="one more entry for all unknown words",
        help_section=_VOCABULARY_SECTION,
    )
    learn_unlabelled: bool = declare_option(
        BooleanType(),
        False,
        "Semi-supervised learning: use the documents that have no label, too.",
        hint="learn from rows with no label",
        description_formatter=lambda is_enabled: "learns from unlabelled" if is_enabled else "",
        help_section=_SEMI_SUPERVISED_SECTION,
    )
    keywords: LabelKeywords = declare_option(
        KeywordsType(),
        (),
        "These words point to that class. Repeat for each class.",
        description_formatter=_format_keyword_count,
        help_section=_SEMI_SUPERVISED_SECTION,
    )
    priors: PriorsSetting = declare_option(
        PriorsType(),
        "corpus",
        "The shares of the classes to expect: uniform, smoothed, or such as A=0.1,B=9/10.",
        hint="corpus, uniform, smoothed or A=0.1",
        affects_decision_only=True,
        help_section=_DECISION_SECTION,
    )
    threshold: LabelThresholds = declare_option(
        ThresholdsType(),
        (),
        "Predict LABEL exactly when its calibrated probability reaches P.",
        affects_decision_only=True,
        help_section=_DECISION_SECTION,
    )
    token_rules: int = declare_option(
        ChoiceType({version: f"version {version}" for version in WORD_RULES_BY_VERSION}),
        LATEST_TOKEN_RULES,
        "The version of the rules that find words; 1 matches older models.",
        affects_tokenization=True,
        help_section=_TERMS_SECTION,
    )
    multi_label: bool = declare_option(
        BooleanType(),
        False,
        "A document has a set of labels, perhaps empty.",
        hint="a document has a set of labels",
        description_formatter=lambda is_enabled: "multi-label" if is_enabled else "",
        help_section=_MODEL_SECTION,
    )
    embeddings: str = declare_option(
        EmbeddingModelType(),
        "",
        "Add pretrained word vectors: english (downloads 31 MB once), multilingual (531 MB), a Hugging Face "
        "id or a directory. Implies the fitted variant and, on short texts, bigrams, subwords and "
        "punctuation. Learns from unlabelled documents.",
        hint="pretrained word vectors",
        description_formatter=lambda name: name and f"{Path(name).name} embeddings",
        help_section=_SEMI_SUPERVISED_SECTION,
    )
    classes: tuple[str, ...] = declare_option(
        ClassNamesType(),
        (),
        "These classes exist, with or without documents. With embeddings, a name describes its class.",
        description_formatter=lambda _: "",
        help_section=_SEMI_SUPERVISED_SECTION,
    )
    catch_all: str = declare_option(
        ClassNameType(),
        "",
        "This class takes the texts that fit no other, and needs no keywords or documents.",
        caption="Catch-all",
        hint="the class for what fits no other",
        description_formatter=lambda name: name and f"catch-all {name}",
        help_section=_SEMI_SUPERVISED_SECTION,
    )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(add_missing_token_rules(state))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._apply_embedding_variant()
        self._validate_multi_label_options()
        self._validate_vocabulary_options()
        self._validate_semi_supervised_options()

    @property
    def is_fitted(self) -> bool:
        return VARIANTS[self.variant].has_learned_weights

    @property
    def is_semi_supervised(self) -> bool:
        """Whether the model is learned by expectation-maximization. One with embeddings is a linear SVM."""
        needs_intercepts = bool(self.catch_all) and not self.is_fitted
        return (self.learn_unlabelled or bool(self.keywords) or needs_intercepts) and not self.embeddings

    @property
    def uses_unlabeled(self) -> bool:
        """Whether training reads the documents that have no label."""
        return self.learn_unlabelled or (bool(self.embeddings) and not self.multi_label)

    @property
    def accepts_unlabeled(self) -> bool:
        """Whether training can do with few labels or none, so that a corpus needs no label column."""
        return self.uses_unlabeled or bool(self.keywords)

    @property
    def describes_classes(self) -> bool:
        """Whether the settings alone say what some class is about, so that training needs no labels."""
        return bool(self.keywords or (self.classes and self.embeddings and not self.multi_label))

    @property
    def declared_classes(self) -> list[str]:
        """The classes that exist even without documents: those of `classes`, `keywords` and `catch_all`."""
        return [*self.classes, *(label for label, _ in self.keywords), *filter(None, [self.catch_all])]

    @property
    def has_learned_weights(self) -> bool:
        """Whether the weights are learned from the documents, and do not follow from the counts alone."""
        return self.is_fitted or self.is_semi_supervised

    @property
    def has_subword_counts(self) -> bool:
        """Whether matrices store subwords. Learned models derive them from words, which is cheaper."""
        return self.subwords and not self.has_learned_weights

    @property
    def needs_calibration(self) -> bool:
        """Whether the predicted labels depend on the calibration, and not only their probabilities."""
        return self.multi_label or self != self.scoring_settings

    @property
    def scoring_settings(self) -> Settings:
        """These settings with the defaults for those that affect only the decision rule."""
        defaults = {
            name: declaration.default
            for name, declaration in self.get_declarations().items()
            if declaration.affects_decision_only
        }
        return replace(self, **defaults)

    def with_overrides(self, overrides: SettingsOverrides, texts: Iterable[str] = ()) -> Settings:
        """Return these settings with `overrides` applied, and the defaults that those imply.

        Args:
            overrides: The settings that the user gave. An entry of `ignore` that cannot be one of the model's
                terms is split into words.
            texts: The corpus, or its first batch. Embeddings imply no more terms if the first texts are long.
        """
        implied_values = self._get_embedding_defaults(overrides, texts)
        implied_values |= self._get_multi_label_defaults(overrides)
        settings = replace(self, **implied_values | overrides)
        if "ignore" not in overrides:
            return settings
        terms = (term for entry in settings.ignore for term in parse_term_entry(entry, settings.ngrams))
        return replace(settings, ignore=tuple(terms))

    def find_tokenization_differences(self, other: Settings) -> list[str]:
        """Return the names of the settings that make `other` tokenize a text differently."""
        names = [
            name
            for name, declaration in self.get_declarations().items()
            if declaration.affects_tokenization and getattr(self, name) != getattr(other, name)
        ]
        if names:
            return names
        if self.has_subword_counts != other.has_subword_counts:
            return ["variant"]
        # Stop words affect tokenization only in that they yield no subwords.
        return ["ignore"] if get_stop_word_digests(self) != get_stop_word_digests(other) else []

    def format_summary(self) -> str:
        """Return the variant, alpha and every other non-default value, as in `binary · α 1 · bigrams`."""
        return " · ".join(filter(None, map(self._format_setting, self.get_declarations())))

    def _format_setting(self, name: str) -> str:
        declaration = self.get_declarations()[name]
        value = getattr(self, name)
        if declaration.description_formatter:
            return declaration.description_formatter(value)
        if value == declaration.default:
            return ""
        caption = name.replace("_", " ")
        return caption if value is True else f"{caption} {declaration.option_type.format_value(value)}"

    def _get_embedding_defaults(self, overrides: Mapping[str, Any], texts: Iterable[str]) -> dict[str, Any]:
        """Return the defaults that `overrides` change by selecting an embedding model."""
        name = overrides.get("embeddings")
        bigram_values = {"ngrams": max(self.ngrams, 2)}
        if name and not self.embeddings and _are_texts_short(texts):
            return EMBEDDING_DEFAULTS | bigram_values
        # In a script without spaces, most of the embedding model's tokens are n-grams.
        return bigram_values if name == "multilingual" != self.embeddings else {}

    def _get_multi_label_defaults(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that `overrides` change by turning `multi_label` on."""
        if self.multi_label or not overrides.get("multi_label"):
            return {}
        needs_naive_bayes = overrides.get("vocabulary") or overrides.get("unknown_word")
        is_fitted = overrides.get("variant", "" if needs_naive_bayes else "fitted") == "fitted"
        return MULTI_LABEL_DEFAULTS if is_fitted else {}

    def _apply_embedding_variant(self) -> None:
        """Replace the default variant by the linear SVM, which alone can have embeddings."""
        if not self.embeddings:
            return
        if self.variant not in ("fitted", Settings.variant):
            raise OptionValueError(
                OptionReference("embeddings"), f" needs the fitted variant, got {self.variant}."
            )
        object.__setattr__(self, "variant", "fitted")

    def _validate_multi_label_options(self) -> None:
        if not self.multi_label:
            return
        em_reason = "expectation-maximization assigns each document to exactly one class"
        conflicts = [
            (
                self.variant == "complement",
                "variant",
                " complement",
                "one-vs-rest has the complement already",
            ),
            (
                not self.alpha,
                "alpha",
                " 0",
                "a zero count would make a label's odds undefined",
            ),
            (self.priors != "corpus", "priors", "", "labels do not compete; set a label's threshold instead"),
            (self.learn_unlabelled, "learn_unlabelled", "", em_reason),
            (bool(self.keywords), "keywords", "", em_reason),
            (bool(self.catch_all), "catch_all", "", "a document that no label fits gets the empty set"),
        ]
        for is_conflict, name, value, reason in conflicts:
            if is_conflict:
                raise OptionValueError(
                    OptionReference(name), f"{value} does not go with multi-label classification: {reason}."
                )

    def _validate_vocabulary_options(self) -> None:
        """`vocabulary` and `unknown_word` set the vocabulary size of a Naive Bayes model of single words."""
        if not (self.vocabulary or self.unknown_word):
            return
        learned_reason = "whose weights are learned and do not depend on the vocabulary size"
        word_reason = "because it stands for single words only"
        has_min_count_conflict = bool(self.vocabulary) and self.min_count > 1
        conflicts = [
            (self.is_fitted, "the fitted variant", learned_reason),
            (bool(self.catch_all), "a catch-all class", learned_reason),
            (self.is_semi_supervised, "a semi-supervised model", learned_reason),
            (self.ngrams > 1, "n-grams", word_reason),
            (self.subwords, "subwords", word_reason),
            (has_min_count_conflict, "a minimum count", "because it keeps unseen words"),
        ]
        for is_conflict, other_setting, reason in conflicts:
            if is_conflict:
                option = OptionReference("vocabulary" if self.vocabulary else "unknown_word")
                raise OptionValueError(option, f" does not go with {other_setting}, {reason}.")

    def _validate_semi_supervised_options(self) -> None:
        if self.is_semi_supervised and not VARIANTS[self.variant].supports_semi_supervised:
            supported_names = [name for name, variant in VARIANTS.items() if variant.supports_semi_supervised]
            name = next(name for name in ("keywords", "learn_unlabelled", "catch_all") if getattr(self, name))
            if name == "catch_all":
                supported_names.append("fitted")
            raise OptionValueError(
                OptionReference(name),
                f" needs the {' or '.join(supported_names)} variant, got {self.variant}.",
            )
        for label, keywords in self.keywords:
            for keyword in keywords:
                if not (
                    self.punctuation or any(map(str.isalnum, keyword)) or tokenize_keyword(keyword, self)
                ):
                    raise OptionValueError(
                        OptionReference("keywords"),
                        f" has {keyword!r} for {label!r}, and that holds no word.",
                    )


class SettingsOverrides(dict[str, Any]):
    """The validated settings that the user named. The rest come from a model, a search or the defaults."""

    def __init__(self, values: Mapping[str, object] | None = None) -> None:
        settings = Settings.from_dict(values or {})
        super().__init__({name: getattr(settings, name) for name in values or ()})

    def for_classes(self, classes: Sequence[str]) -> SettingsOverrides:
        """Return these overrides, plus `multi_label` if a corpus's `classes` are label sets."""
        return SettingsOverrides(self | {"multi_label": True}) if is_multi_label(classes) else self


def _are_texts_short(texts: Iterable[str]) -> bool:
    lengths = [len(text) for text in islice(texts, _LENGTH_SAMPLE_SIZE)]
    return sum(lengths) <= _MAX_SHORT_TEXT_LENGTH * len(lengths)


def add_missing_token_rules(stored_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored_values` of settings. If they predate `token_rules`, add the version of that time."""
    return {"token_rules": UNVERSIONED_TOKEN_RULES, **stored_values}


def tokenize_keyword(keyword: str, settings: Settings) -> list[tuple[str, ...]]:
    """Return the terms that `keyword` stands for, as tuples of words: its longest n-grams."""
    words = tuple(keyword.split())
    if any(is_placeholder(word.removeprefix(NEGATED_PREFIX)) for word in words):
        return [words]  # a compact model lists such a keyword as one term
    terms = TextTerms.from_text(keyword, replace(settings, subwords=False, keywords=())).terms
    max_length = max((len(term.words) for term in terms), default=0)
    ngrams = [term.words for term in terms if len(term.words) == max_length]
    return list(map(tuple, redact_ngrams(ngrams, settings.ignore)))


def add_keywords(vocabulary: Vocabulary, settings: Settings) -> None:
    """Add the keywords' terms to `vocabulary`, so that they contribute even if no document contains them."""
    for _, keywords in settings.keywords:
        for keyword in keywords:
            for ngram in tokenize_keyword(keyword, settings):
                word_ids = vocabulary.add_words(ngram)
                if len(ngram) > 1:
                    vocabulary.add_ngrams(list(word_ids[:, None]))


def append_declared_classes(classes: Sequence[str], settings: Settings) -> tuple[str, ...]:
    """Return `classes`, followed by any that only `settings.declared_classes` has."""
    names = settings.declared_classes
    merged_classes, _ = merge_class_lists(classes, to_label_sets(names) if is_multi_label(classes) else names)
    return merged_classes


def find_declared_class_codes(classes: Sequence[str], settings: Settings) -> list[int]:
    """Return the index in `classes` of each of `settings.declared_classes` that it has."""
    if not settings.declared_classes:
        return []
    _, class_codes = merge_class_lists(classes, settings.declared_classes)
    return [code for code in class_codes if code < len(classes)]


def group_keywords_by_class_code(classes: Sequence[str], settings: Settings) -> dict[int, tuple[str, ...]]:
    """Return the keywords by the index of their class in `classes`. Other classes are skipped."""
    if not settings.keywords:
        return {}
    _, class_codes = merge_class_lists(classes, [label for label, _ in settings.keywords])
    pairs = zip(class_codes, settings.keywords, strict=True)
    return {code: keywords for code, (_, keywords) in pairs if code < len(classes)}
