"""View one label of a multi-label model as a two-class model, which the usual explanations apply to."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from nbtui.model.classifier import Classifier
from nbtui.model.counts import ClassTermCounts, CountTable
from nbtui.model.learned import LearnedParameters
from nbtui.model.one_vs_rest import count_negative_documents


def build_binary_classifier(classifier: Classifier, label: str) -> Classifier:
    """Return an uncalibrated single-label model of `label` and of "not `label`".

    The difference between its two scores is the score of `label` under the multi-label `classifier`, whose
    vocabulary it shares.
    """
    statistics = classifier.statistics
    counts = classifier.counts
    class_index = classifier.classes.index(label)
    label_code = int(statistics.class_codes[class_index])
    absence_code = len(counts.classes)
    document_counts = np.zeros(absence_code + 1, np.int64)
    document_counts[label_code] = max(statistics.class_document_counts[class_index], 1)
    document_counts[absence_code] = count_negative_documents(statistics)[class_index]

    # The absence starts from the totals, which all labels share, and the label's cells move to the label.
    totals = counts.corpus_counts
    tables = [_assign_class(totals.delta_table, absence_code)]
    parameters = classifier.learned_parameters
    if parameters is None:  # Learned weights need no counts by class, and a large table is slow to split.
        label_cells = statistics.get_class_cells(class_index)
        tables += [label_cells, _assign_class(-label_cells, absence_code)]
    binary_counts = ClassTermCounts(
        counts.vocabulary,
        (*counts.classes, f"not {label}"),
        document_counts,
        _assign_base_class(totals.base_table, absence_code),
        CountTable.sum_tables(tables),
    )
    settings = replace(classifier.settings.scoring_settings, multi_label=False, classes=())
    return Classifier.from_counts(
        binary_counts, settings, learned_parameters=parameters and _add_class(parameters, absence_code)
    )


def _assign_class(table: CountTable, class_code: int) -> CountTable:
    return replace(table, classes=np.full(len(table), class_code, np.int16))


# These two results are cached, since each builds indexes that every label of the model can use.
_assign_base_class = lru_cache(maxsize=1)(_assign_class)


@lru_cache(maxsize=1)
def _add_class(parameters: LearnedParameters, class_code: int) -> LearnedParameters:
    """Return `parameters` with a class whose score is always 0."""
    return replace(parameters, intercepts=parameters.intercepts | {class_code: 0.0})
