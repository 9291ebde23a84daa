"""The [embeddings] section: which embedding model a classifier needs, and the weights of its dimensions."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nbtui.core.errors import InputError
from nbtui.model.embedding_weights import EmbeddingParameters
from nbtui.model.learned import LearnedParameters
from nbtui.model.nbfile.header import EMBEDDINGS_SECTION, ModelFileHeader
from nbtui.text.embedding_model import (
    EmbeddingIdentity,
    is_hub_model_id,
    load_recorded_model,
    resolve_model_id,
)


def format_embedding_entries(
    parameters: EmbeddingParameters, class_codes: list[int], directory: Path
) -> dict[str, Any]:
    """Return the section's values, for the classes `class_codes` and a model file in `directory`."""
    identity = parameters.embedding_model.identity
    entries: dict[str, Any] = {"model": identity.model_id}
    if Path(identity.model_id).is_absolute():
        with suppress(ValueError):  # Windows has no relative path to another drive
            entries["path"] = Path(os.path.relpath(identity.model_id, directory)).as_posix()
    no_weights = np.zeros(parameters.embedding_model.dimension, np.int32)
    return entries | {
        "revision": identity.revision,
        "checksum": identity.checksum,
        "unlabelled": parameters.unlabeled_document_count,
        "shares": [parameters.class_proportions.get(code, 0.0) for code in class_codes],
        "weights": [parameters.vector_weights.get(code, no_weights).tolist() for code in class_codes],
    }


def read_embedding_parameters(
    header: ModelFileHeader, term_parameters: LearnedParameters
) -> EmbeddingParameters:
    """Load the embedding model that `header` records, and add its weights to `term_parameters`."""
    line_number, entries = header.parse_section(EMBEDDINGS_SECTION)
    cause = "expected a model, its revision and checksum, and shares and weights for each class"
    class_count = len(term_parameters.intercepts)
    with header.translate_parse_errors(line_number, cause):
        model_id = header.find_embedding_directory() or entries["model"]
        identity = EmbeddingIdentity(model_id, entries["revision"], str(entries["checksum"]))
        has_valid_revision = re.fullmatch(
            "[0-9a-f]{40}" if is_hub_model_id(model_id) else "", identity.revision
        )
        # A refit loads the model of the settings, which must not download anything else.
        setting_id = resolve_model_id(header.get_settings().embeddings)
        if is_hub_model_id(setting_id) and setting_id != model_id:
            raise InputError("its model is not the one in the settings")
        unlabeled_count = int(entries["unlabelled"])
        proportions = np.array(entries["shares"], float).reshape(class_count)
        if not (has_valid_revision and ((proportions >= 0) & (proportions <= 1)).all()):
            raise ValueError
    model = load_recorded_model(identity)
    with header.translate_parse_errors(line_number, cause):
        weights = np.array(entries["weights"], np.int32).reshape(class_count, model.dimension)
    return EmbeddingParameters.from_term_parameters(
        term_parameters,
        model,
        dict(enumerate(weights)),
        dict(enumerate(proportions.tolist())),
        unlabeled_count,
    )
