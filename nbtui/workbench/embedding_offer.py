"""Offer pretrained embeddings to a user who has few labels, and turn them on or off."""

from dataclasses import replace
from typing import NamedTuple

from nbtui.features.language_check import suggest_embedding_model
from nbtui.model.settings import EMBEDDING_DEFAULTS, Settings, SettingsOverrides
from nbtui.text.embedding_model import describe_download
from nbtui.workbench.history import Change
from nbtui.workbench.state import Workbench

_MAX_LABELS_PER_CLASS = 50  # with more, embeddings gain only a point or two


class EmbeddingOffer(NamedTuple):
    name: str  # the model that suits the corpus's language
    message: str  # what it gains, and what it downloads


def should_offer_embeddings(workbench: Workbench) -> bool:
    """Return whether the corpus has few labels and the model no embeddings. It reads no file."""
    label_count = workbench.classifier.statistics.document_count
    has_few_labels = label_count < _MAX_LABELS_PER_CLASS * max(len(workbench.classes), 2)
    return has_few_labels and len(workbench.documents) > label_count and not workbench.settings.embeddings


def create_embedding_offer(workbench: Workbench) -> EmbeddingOffer:
    """Choose a model, and describe it. This reads the Hugging Face cache, and makes no request."""
    name = suggest_embedding_model(workbench.dataset)
    download = describe_download(name)
    cost = f"This downloads {download}, once." if download else "The model is on this computer already."
    return EmbeddingOffer(
        name,
        f"Pretrained embeddings ({name}) classify from the class names alone, and need fewer labels. {cost} "
        "No text leaves this computer.",
    )


def make_embeddings_change(workbench: Workbench, name: str) -> Change:
    """Return the change that selects the embedding model `name`, or none if it is "".

    Applying it downloads the model, through the progress callback of `Workbench.create_training_task`.
    The terms that embeddings imply are turned on and off with them.
    """
    settings = workbench.settings
    if name:
        overrides = {"embeddings": name, "variant": "fitted", "vocabulary": (), "unknown_word": False}
        changed = settings.with_overrides(SettingsOverrides(overrides), workbench.documents.texts)
    else:
        needs_naive_bayes = settings.learn_unlabelled or settings.keywords
        changed = replace(
            settings, embeddings="", variant=Settings.variant if needs_naive_bayes else "fitted"
        )
        has_implied_terms = all(getattr(settings, key) == value for key, value in EMBEDDING_DEFAULTS.items())
        if has_implied_terms and not settings.multi_label:
            changed = replace(changed, **{key: getattr(Settings, key) for key in EMBEDDING_DEFAULTS})
    return Change("change the embeddings", settings=changed)
