"""python -m tests.benchmarks.topic_classes: measure final labels after topics are turned into classes.

A quarter of the classes belong to the catch-all. NBTUI_DATA must hold ag-news and banking77.
"""

import numpy as np

from nbtui.core.concurrency import ignore_progress
from nbtui.core.labels import UNLABELED, decode_labels
from nbtui.model.settings import Settings
from nbtui.services.corpus_loading import build_validated_documents
from nbtui.workbench.edits import make_relabel_change
from nbtui.workbench.labeling import compute_final_label_codes, make_new_classes_change
from nbtui.workbench.state import Workbench
from nbtui.workbench.topic_edits import create_discovery_task, make_topic_class_change
from nbtui.workbench.topic_sets import TopicScope
from tests.benchmarks.embedding_corpora import load_cut_corpus
from tests.benchmarks.tables import print_header, print_row
from tests.workbench.support import refit_stale_weights, run_first_stage

MAX_CLASS_COUNT = 16
USER_LABEL_COUNT = 48
SCENARIOS = {"words alone": {"learn_unlabelled": True}, "embeddings": {"embeddings": "english"}}


def open_with_topic_classes(corpus_name, overrides):
    """Return a workbench with a class for the purest topic of each named class, and the true labels."""
    training, _ = load_cut_corpus(corpus_name)
    classes = np.random.default_rng(0).permutation(np.unique(training.labels))[:MAX_CLASS_COUNT]
    named_classes = classes[len(classes) // 4 :]
    texts, labels = training.select_rows(np.flatnonzero(np.isin(training.labels, classes)))
    true_labels = np.where(np.isin(labels, named_classes), labels, "other")
    workbench = Workbench(build_validated_documents(texts, None), Settings().with_overrides(overrides))
    topic_set = create_discovery_task(workbench, TopicScope(), 2 * len(classes))(ignore_progress)
    workbench.topic_store.topic_sets[topic_set.scope] = topic_set
    for label in named_classes.tolist():
        purities = [np.mean(true_labels[topic.document_indices] == label) for topic in topic_set.topics]
        workbench.apply_change(make_topic_class_change(workbench, topic_set, np.argmax(purities), label))
    workbench.apply_change(make_new_classes_change(workbench, "other", []))
    return workbench, true_labels


def measure_unlabeled(workbench, true_labels):
    """Return the catch-all's true share, then its share and the accuracy on screen and in the saved model."""
    classifier = refit_stale_weights(workbench)
    workbench.commit_validation(run_first_stage(workbench))
    indices = np.flatnonzero(workbench.documents.labels == UNLABELED)
    classes, codes = compute_final_label_codes(workbench)
    batches = classifier.predict_dataset(workbench.dataset.select_rows(indices))
    saved_labels = [label for _, predictions in batches for label in predictions.labels]
    values = [np.mean(true_labels[indices] == "other")]
    for labels in map(np.array, (decode_labels(codes[indices], classes), saved_labels)):
        values += [np.mean(labels == "other"), np.mean(labels == true_labels[indices])]
    return [f"{100 * value:.0f}" for value in values]


if __name__ == "__main__":
    print_header("Corpus, user labels", "True other", "Final other", "Accuracy", "Saved other", "Accuracy")
    for corpus_name in ("ag-news", "banking77"):
        for title, overrides in SCENARIOS.items():
            workbench, true_labels = open_with_topic_classes(corpus_name, overrides)
            print_row(f"{corpus_name}, {title}, 0", *measure_unlabeled(workbench, true_labels))
            for index in range(USER_LABEL_COUNT):
                change = make_relabel_change(workbench.documents, index, str(true_labels[index]))
                workbench.apply_change(change)
            values = measure_unlabeled(workbench, true_labels)
            print_row(f"{corpus_name}, {title}, {USER_LABEL_COUNT}", *values)
