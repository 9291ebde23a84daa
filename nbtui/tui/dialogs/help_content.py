"""The entries of the help: the keys, generated from the action declarations, the glossary and the mouse."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from textual.app import App

from nbtui.tui.main_screen import TABS, MainScreen
from nbtui.tui.runtime.actions import HasActions
from nbtui.tui.widgets.table import TableView

type ActionOwnerType = type[HasActions]


class HelpEntry(NamedTuple):
    name: str  # keys, a term or a gesture; empty for an action that only the command palette runs
    description: str
    synonyms: str = ""


GLOSSARY = (
    HelpEntry(
        "prior",
        "P(class): the probability of a class before the text is read. By default it is the class's "
        "fraction of the documents.",
    ),
    HelpEntry(
        "likelihood",
        "P(word | class): the probability of a word in the documents of a class. Naive Bayes multiplies "
        "one for each word of the text.",
    ),
    HelpEntry(
        "posterior",
        "P(class | text): prior × likelihoods, normalized to sum to 1 (Bayes' rule). The prediction is the "
        "class with the highest.",
    ),
    HelpEntry(
        "smoothing",
        "Adding α to every word count, so that a word that a class has never had does not make its "
        "probability 0. α = 1 is Laplace smoothing.",
    ),
    HelpEntry(
        "calibration",
        "Rescaling the posterior, which is usually overconfident, so that 90% of the held-out predictions "
        "at 90% are correct.",
        "temperature",
    ),
    HelpEntry("confidence", "The calibrated probability that a prediction is correct."),
    HelpEntry(
        "vocabulary",
        "The V distinct terms that the model knows. Other words are unknown, and are skipped.",
        "oov",
    ),
    HelpEntry(
        "log odds",
        "The logarithm of the ratio of two classes' probabilities. It is the sum of a contribution from "
        "the prior and one from each word.",
    ),
    HelpEntry(
        "variant",
        "Multinomial counts occurrences; binary and Bernoulli count documents; complement counts in the "
        "other classes; fitted is a linear SVM.",
    ),
    HelpEntry("stop word", "A word that is excluded from the vocabulary."),
    HelpEntry("n-gram", "A run of n words that counts as one term: a bigram has two, and a trigram three."),
    HelpEntry(
        "subword",
        "A run of 2 to 5 characters in a word, which lets the model use misspelled and unknown words.",
    ),
    HelpEntry(
        "held out",
        "Excluded from training, so that the prediction for it measures the model fairly.",
        "test dev split",
    ),
    HelpEntry(
        "cross-validation",
        "Splitting the corpus into folds, and predicting each fold with a model trained on the others.",
    ),
    HelpEntry("leave-one-out", "Cross-validation in which each document is a fold.", "loo"),
    HelpEntry(
        "accuracy",
        "The fraction of predictions that are correct. Sample accuracy is measured on your labels for a "
        "random sample of the documents.",
    ),
    HelpEntry(
        "precision",
        "Of the documents predicted as a class, the fraction that belong to it.",
        "false positives",
    ),
    HelpEntry(
        "recall", "Of the documents that belong to a class, the fraction predicted as it.", "false negatives"
    ),
    HelpEntry(
        "F1 score",
        "The harmonic mean of precision and recall. Macro F1 is its unweighted mean over the classes.",
    ),
    HelpEntry(
        "confusion matrix",
        "The number of documents for each pair of a true class and a predicted class.",
        "heatmap",
    ),
    HelpEntry(
        "threshold",
        "The calibrated probability at which a class is predicted. Raising it trades recall for precision.",
    ),
    HelpEntry(
        "keyword",
        "A word that you declare to indicate a class, which trains the model without labelled documents.",
    ),
    HelpEntry(
        "semi-supervised", "Learning from the unlabelled documents too, by expectation-maximization.", "em"
    ),
)
MOUSE_HELP = (
    HelpEntry("click", "Choose a tab, a pane, a row, a setting or a key hint"),
    HelpEntry("click a header", "Sort by that column; again to reverse"),
    HelpEntry("double click", "Open the row, as enter does"),
    HelpEntry("wheel", "Move through a table, or scroll a page", "scroll"),
    HelpEntry("drag a file in", "Open it, from a table or the open dialog", "drop"),
)


def get_action_owner_types(app_type: ActionOwnerType) -> list[ActionOwnerType]:
    """Return every class with documented actions, in the order of docs/keys.md."""
    tab_owners = [owner for tab in TABS for owner in (tab.tab_type, *tab.tab_type.ACTION_OWNERS)]
    owners: list[ActionOwnerType] = [MainScreen, app_type, *tab_owners, TableView]
    return [owner for owner in dict.fromkeys(owners) if owner.ACTIONS]


def get_owner_types_by_focus(app: App[Any]) -> list[ActionOwnerType]:
    """Return the action owners: the focused widget's first, then the active tab's, then the global ones."""
    app_type = cast(ActionOwnerType, type(app))
    nearby_types: list[type] = []
    for screen in app.screen_stack:
        if isinstance(screen, MainScreen):
            focused_nodes = (screen.focused or screen.active_tab).ancestors_with_self
            nearby_types += [
                base for node in focused_nodes for base in type(node).__mro__ if base is not TableView
            ]
            nearby_types += screen.active_tab.ACTION_OWNERS
    owners = get_action_owner_types(app_type)
    return list(dict.fromkeys([*(owner for owner in nearby_types if owner in owners), *owners]))


def build_key_sections(owner_types: Iterable[ActionOwnerType]) -> dict[str, list[HelpEntry]]:
    """Return the entries of the actions of `owner_types` by heading. Owners may share a heading."""
    sections: dict[str, list[HelpEntry]] = {}
    for owner_type in owner_types:
        entries = sections.setdefault(owner_type.HELP_SECTION, [])
        for action in owner_type.ACTIONS:
            entry = HelpEntry(" ".join(action.key_names), action.description, action.synonyms)
            if action.description and entry not in entries:
                entries.append(entry)
    return sections
