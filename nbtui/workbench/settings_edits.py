"""Edits of priors, thresholds, keywords and the variant."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from nbtui.core.errors import InputError
from nbtui.core.label_options import LabelKeywords, LabelThresholds, PriorsSetting
from nbtui.core.labels import get_label_key
from nbtui.corpus.documents import Documents
from nbtui.model.decision import validate_decision_settings
from nbtui.model.settings import Settings, tokenize_keyword
from nbtui.model.statistics import CountStatistics
from nbtui.model.variants import VARIANTS
from nbtui.workbench.state import Workbench, check_standalone_settings


def check_decision_change(statistics: CountStatistics, settings: Settings) -> None:
    """Raise `InputError` if the priors or thresholds that `settings` changes are invalid.

    Unchanged ones are not checked, since an edit may have emptied a class that they name.
    """
    overrides = {
        name: getattr(settings, name)
        for name in ("priors", "threshold")
        if getattr(settings, name) != getattr(statistics.settings, name)
    }
    if overrides:
        validate_decision_settings(
            CountStatistics(statistics.counts, replace(statistics.settings.scoring_settings, **overrides))
        )


def get_class_threshold(settings: Settings, label: str) -> float | None:
    """Return the threshold of the class `label`, if it has one."""
    return next(
        (value for name, value in settings.threshold if get_label_key(name) == get_label_key(label)), None
    )


def with_class_threshold(settings: Settings, label: str, threshold: float | None) -> Settings:
    """Return `settings` with this `threshold` for `label`. None removes it."""
    other_thresholds = tuple(
        pair for pair in settings.threshold if get_label_key(pair[0]) != get_label_key(label)
    )
    return replace(
        settings, threshold=other_thresholds if threshold is None else (*other_thresholds, (label, threshold))
    )


def rename_decision_class(settings: Settings, documents: Documents, old_name: str, new_name: str) -> Settings:
    """Return `settings` with a class's prior and threshold moved to `new_name`."""
    return replace(
        settings,
        threshold=_rename_threshold(settings, old_name, new_name),
        priors=_rename_prior(settings.priors, documents, old_name, new_name),
    )


def _rename_threshold(settings: Settings, old_name: str, new_name: str) -> LabelThresholds:
    """In a merge, the target class keeps its threshold if it has one."""
    target_threshold = get_class_threshold(settings, new_name)
    retained = get_class_threshold(settings, old_name) if target_threshold is None else target_threshold
    return with_class_threshold(with_class_threshold(settings, old_name, None), new_name, retained).threshold


def _rename_prior(priors: PriorsSetting, documents: Documents, old_name: str, new_name: str) -> PriorsSetting:
    """A merged class gets the sum of both priors, so no other class's prior changes."""
    if isinstance(priors, str):
        return priors
    merged_keys = {get_label_key(old_name), get_label_key(new_name)}
    explicit_priors = {get_label_key(label): value for label, value in priors}
    merged_priors = [value for key, value in explicit_priors.items() if key in merged_keys]
    if not merged_priors:
        return priors
    counts = np.bincount(documents.labels[documents.labels >= 0], minlength=len(documents.classes))
    sizes = zip(map(get_label_key, documents.classes), counts.tolist(), strict=True)
    implicit_sizes = {key: size for key, size in sizes if key not in explicit_priors}
    remaining_mass = max(1 - sum(map(Fraction, explicit_priors.values())), Fraction(0))
    implicit_mass = (
        remaining_mass
        * sum(implicit_sizes.get(key, 0) for key in merged_keys)
        / max(sum(implicit_sizes.values()), 1)
    )
    total = min(sum(map(Fraction, merged_priors)) + implicit_mass, 1)
    value = merged_priors[0] if total == Fraction(merged_priors[0]) else f"{float(total):.6g}"
    return (*(pair for pair in priors if get_label_key(pair[0]) not in merged_keys), (new_name, value))


KEYWORD_MARKER = "★"


def rename_keyword_class(settings: Settings, old_name: str, new_name: str) -> Settings:
    """Return `settings` with a class declared as `new_name`, and its keywords added to those of that."""

    def rename_class(name: str) -> str:
        return new_name if get_label_key(name) == get_label_key(old_name) else name

    return replace(
        settings,
        keywords=tuple((rename_class(name), words) for name, words in settings.keywords),
        classes=tuple(map(rename_class, settings.classes)),
        catch_all=rename_class(settings.catch_all),
    )


def get_keyword_terms(keyword: str, settings: Settings) -> list[str]:
    """Return the terms that `keyword` is tokenized to, as the vocabulary spells them."""
    return [" ".join(words_of_term) for words_of_term in tokenize_keyword(keyword, settings)]


def map_keyword_terms_to_labels(settings: Settings) -> dict[str, str]:
    """Return the class of each term that a keyword is tokenized to."""
    pairs = ((label, word) for label, words in settings.keywords for word in words)
    return {term: label for label, word in pairs for term in get_keyword_terms(word, settings)}


def remove_keyword_term(settings: Settings, term: str) -> LabelKeywords:
    """Return the keywords that do not yield `term`. A class with none left is omitted."""
    retained = (
        (label, tuple(word for word in words if term not in get_keyword_terms(word, settings)))
        for label, words in settings.keywords
    )
    return tuple((label, words) for label, words in retained if words)


def get_next_variant(workbench: Workbench, variant: str) -> str:
    """Return the first variant after `variant` that is valid for the workbench."""
    names = list(VARIANTS)
    start = names.index(variant) + 1
    available = (name for name in names[start:] + names[:start] if _is_variant_available(workbench, name))
    return next(available, workbench.settings.variant)


def _is_variant_available(workbench: Workbench, variant: str) -> bool:
    try:
        settings = replace(workbench.settings, variant=variant)
        if workbench.standalone_classifier:
            check_standalone_settings(workbench.standalone_classifier, settings)
    except InputError:
        return False
    if settings.variant != variant:  # embeddings imply another
        return False
    return bool(workbench.standalone_classifier) or len(workbench.documents) > 0 or not settings.is_fitted
