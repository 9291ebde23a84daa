"""Open a workbench from a corpus or a model file, resume an earlier model, and save both."""

import hashlib
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nbtui import DEFAULT_MODEL
from nbtui.core.arrays import IntArray
from nbtui.core.concurrency import ProgressCallback, ignore_progress
from nbtui.core.errors import InputError, UserMessage
from nbtui.core.files import FileSignature, get_file_signature, get_state_directory, write_atomically
from nbtui.core.label_sets import is_multi_label
from nbtui.core.labels import get_label_key
from nbtui.corpus.documents import Documents
from nbtui.corpus.editable import Corpus
from nbtui.corpus.formats.csv.formula_guard import unescape_formula_values
from nbtui.corpus.sources.http import redact_source
from nbtui.corpus.sources.resolver import EXAMPLE_PREFIX
from nbtui.corpus.table import ReadOptions, TermClassTable, TermClassTableError, format_single_class_notes
from nbtui.model.classifier import Classifier
from nbtui.model.decision import validate_decision_settings
from nbtui.model.likelihood_table import build_classifier_from_table
from nbtui.model.nbfile.header import is_model_file, is_model_source, load_model_header
from nbtui.model.nbfile.reader import load_classifier
from nbtui.model.nbfile.writer import save_classifier
from nbtui.model.settings import Settings, SettingsOverrides
from nbtui.model.sketch import DocumentSketch
from nbtui.model.variants import VARIANTS
from nbtui.report.summary import count_unlabeled_documents
from nbtui.services.corpus_loading import (
    create_corpus_reference,
    get_local_paths,
    is_referenced_corpus,
    read_corpus_with_optional_labels,
    read_referenced_corpus,
)
from nbtui.services.legacy_checksums import build_escaped_documents, matches_legacy_fingerprint
from nbtui.training.calibration import calibrate_from_dataset
from nbtui.workbench.edits import make_settings_change
from nbtui.workbench.migration import unescape_settings
from nbtui.workbench.settings_edits import check_decision_change
from nbtui.workbench.state import EMPTY_DOCUMENTS, Workbench, resolve_class_names, sort_document_classes

_RETOKENIZED_NOTE = (
    "This version finds some words differently, so the corpus was counted again. ctrl+s saves that."
)
_UNESCAPED_NOTE = "This version undoes the formula guard, so the corpus was counted again. ctrl+s saves that."


@dataclass
class OpenResult:
    """An opened workbench, with notes for the user."""

    workbench: Workbench
    notes: list[str] = field(default_factory=list)
    retrained_workbench: Workbench | None = None  # set if the corpus changed after training
    file_notes: list[str] = field(default_factory=list)  # how the file was read


def create_empty_workbench(settings: Settings) -> Workbench:
    return Workbench(EMPTY_DOCUMENTS, settings)


def create_corpus_workbench(
    corpus: Corpus, settings: Settings, progress: ProgressCallback = ignore_progress
) -> Workbench:
    """Return a workbench for `corpus`, with the class order that was saved for it."""
    metadata = load_corpus_metadata(corpus)
    if is_multi_label(corpus.documents.classes) and not settings.multi_label:
        raise InputError("The corpus now has sets of labels, and the model has one class for each document.")
    documents = sort_document_classes(corpus.documents)
    if escaped := build_escaped_documents(corpus):
        class_keys = set(map(get_label_key, documents.classes))
        obsolete_names = [name for name in escaped.classes if get_label_key(name) not in class_keys]
        settings = unescape_settings(settings, escaped, obsolete_names)
    documents = documents.with_classes(metadata.sort_classes(resolve_class_names(documents, settings)))
    workbench = Workbench(metadata.mark_model_labels(documents, escaped), settings, progress)
    workbench.attach_corpus(corpus)
    workbench.documents.checksum  # noqa: B018  (the journal starts from it, and a key should not wait for it)
    return workbench


def create_table_workbench(table: TermClassTable, name: str, settings: Settings) -> Workbench:
    """Return a workbench without documents for a table of words by classes called `name`."""
    workbench = Workbench.from_classifier(build_classifier_from_table(table, settings))
    workbench.table_name = name
    return workbench


def _open_table(table: TermClassTable, source: str, overrides: SettingsOverrides) -> OpenResult:
    name = Path(redact_source(source).removeprefix(EXAMPLE_PREFIX)).name
    workbench = create_table_workbench(table, name or "table", Settings().with_overrides(overrides))
    workbench.imported_paths = [path.absolute() for path in get_local_paths([source])]
    return OpenResult(workbench, [table.source_description])


def open_workbench(
    source: str,
    options: ReadOptions,
    overrides: SettingsOverrides,
    progress: ProgressCallback = ignore_progress,
) -> OpenResult:
    """Open the corpus, table or model file that `source` names.

    `options` says how to read a corpus. `overrides` replaces the default settings, or those of the model.
    """
    if is_model_source(source):
        return _open_model(source, overrides, progress)
    resumable = find_resumable_model(source, options)
    try:
        corpus = _read_corpus(source, options, resumable, progress)
    except TermClassTableError as refusal:
        return _open_table(refusal.table, source, overrides)
    if resumable and resumable.has_same_label_column(corpus):
        result = _resume_corpus(corpus, resumable, overrides, progress)
    else:
        result = _open_new_corpus(corpus, overrides, progress)
    if not source.startswith(EXAMPLE_PREFIX):
        result.file_notes = [
            corpus.source_description,
            *corpus.notes,
            *format_single_class_notes(result.workbench.classes),
        ]
    return result


def _read_corpus(
    source: str, options: ReadOptions, resumable: ResumableModel | None, progress: ProgressCallback
) -> Corpus:
    if resumable:
        with suppress(InputError):  # the file may no longer have the columns that it had then
            return read_corpus_with_optional_labels(source, resumable.merge_read_options(options), progress)
    return read_corpus_with_optional_labels(source, options, progress)


def _resume_corpus(
    corpus: Corpus, resumable: ResumableModel, overrides: SettingsOverrides, progress: ProgressCallback
) -> OpenResult:
    """Open `corpus` with the settings of `resumable`, or with the defaults if those no longer fit.

    In the second case the model file does not count as open, so saving asks before replacing it.
    """
    try:
        settings = resumable.settings.with_overrides(overrides, corpus.documents.texts)
        workbench = create_corpus_workbench(corpus, settings, progress)
        validate_decision_settings(workbench.classifier.statistics)
    except InputError as error:
        result = _open_new_corpus(corpus, overrides, progress)
        result.notes.append(
            UserMessage(f"Opened without the settings of {resumable.path.name}. ", error.message)
        )
        return result
    workbench.mark_model_saved(resumable.path, resumable.file_signature)
    return OpenResult(workbench, [f"Resumed with the settings of {resumable.path.name}."])


def _open_new_corpus(corpus: Corpus, overrides: SettingsOverrides, progress: ProgressCallback) -> OpenResult:
    result = _open_with_default_settings(corpus, overrides, progress)
    validate_decision_settings(result.workbench.classifier.statistics)
    result.workbench.model_path = get_default_model_path(corpus.source)
    return result


def get_source_stem(source: str) -> str:
    """Return the name of the file, directory, URL or example `source` up to its first dot."""
    name = redact_source(source).removeprefix(EXAMPLE_PREFIX).partition("?")[0]
    return Path(os.path.abspath(name)).name.partition(".")[0] if name else ""  # noqa: PTH100


def get_default_model_path(source: str) -> Path:
    """Return the path in the working directory that is offered for the model of the corpus `source`."""
    return Path(DEFAULT_MODEL).absolute().with_stem(get_source_stem(source) or Path(DEFAULT_MODEL).stem)


def _open_model(source: str, overrides: SettingsOverrides, progress: ProgressCallback) -> OpenResult:
    path = Path(source).absolute()
    progress("Reading the model", None)
    signature = get_file_signature(path)
    result = _attach_referenced_corpus(load_classifier(Path(source)), progress)
    for workbench in filter(None, (result.workbench, result.retrained_workbench)):
        workbench.mark_model_saved(path, signature)
        settings = workbench.settings.with_overrides(overrides, workbench.documents.texts)
        if settings != workbench.settings:
            check_decision_change(workbench.classifier.statistics, settings)
            workbench.apply_change(make_settings_change(settings))
    if result.retrained_workbench:
        result.retrained_workbench.mark_model_outdated()
    return result


def _open_with_default_settings(
    corpus: Corpus, overrides: SettingsOverrides, progress: ProgressCallback
) -> OpenResult:
    """Enable semi-supervised learning for a corpus with no labels, unless overridden or too large."""
    if corpus.read_options.has_label_sets or is_multi_label(corpus.documents.classes):
        overrides = SettingsOverrides(overrides | {"multi_label": True})
    settings = Settings().with_overrides(overrides, corpus.documents.texts)
    labels = corpus.documents.labels
    has_no_labels = len(labels) > 0 and not (labels >= 0).any()
    notes: list[str] = []
    if (
        has_no_labels
        and "learn_unlabelled" not in overrides
        and not settings.multi_label
        and VARIANTS[settings.variant].supports_semi_supervised
    ):
        try:
            return OpenResult(
                create_corpus_workbench(corpus, replace(settings, learn_unlabelled=True), progress)
            )
        except InputError as error:
            notes = [UserMessage("Opened without learning from the unlabelled documents. ", error.message)]
    return OpenResult(create_corpus_workbench(corpus, settings, progress), notes)


def _summarize_unlabeled_input(classifier: Classifier) -> tuple[int, int] | None:
    """Return figures that identify the unlabelled documents, which the fingerprint omits."""
    parameters = classifier.learned_parameters
    unlabeled_count = count_unlabeled_documents(classifier)
    if parameters is None or unlabeled_count is None:
        return None
    return unlabeled_count, int(parameters.term_scales.sum())


def _matches_model(workbench: Workbench, classifier: Classifier) -> bool:
    has_same_unlabeled = _summarize_unlabeled_input(classifier) == _summarize_unlabeled_input(
        workbench.classifier
    )
    has_same_embeddings = _get_embedding_checksum(classifier) == _get_embedding_checksum(workbench.classifier)
    return (
        classifier.provenance.is_trained_on(workbench.dataset) and has_same_unlabeled and has_same_embeddings
    )


def _get_embedding_checksum(classifier: Classifier) -> str | None:
    """A refit uses the cache's latest revision, which may differ from the one that a file records."""
    parameters = classifier.embedding_parameters
    return parameters.embedding_model.identity.checksum if parameters else None


def _attach_referenced_corpus(classifier: Classifier, progress: ProgressCallback) -> OpenResult:
    if classifier.statistics.is_from_table:
        return OpenResult(Workbench.from_classifier(classifier))
    try:
        corpus = read_referenced_corpus(classifier, progress)
        workbench = create_corpus_workbench(corpus, classifier.settings, progress)
    except InputError as error:
        note = UserMessage("Opened the model without documents. ", error.message)
        return OpenResult(Workbench.from_classifier(classifier), [note])
    if _matches_model(workbench, classifier):
        return OpenResult(workbench)
    escaped = build_escaped_documents(corpus)
    if escaped and _matches_model(Workbench(escaped, classifier.settings, progress), classifier):
        return OpenResult(workbench, [_UNESCAPED_NOTE])
    if not classifier.settings.accepts_unlabeled and matches_legacy_fingerprint(
        classifier, escaped or workbench.documents
    ):
        return OpenResult(workbench, [_RETOKENIZED_NOTE])
    return OpenResult(Workbench.from_classifier(classifier), retrained_workbench=workbench)


def should_save_corpus(workbench: Workbench) -> bool:
    """Return whether the corpus is modified, or cannot be reopened from its source, as a download."""
    corpus = workbench.corpus
    can_be_reopened = corpus is not None and (
        corpus.path is not None or corpus.source.startswith(EXAMPLE_PREFIX)
    )
    return not workbench.standalone_classifier and (workbench.is_corpus_modified or not can_be_reopened)


def write_corpus(workbench: Workbench, new_path: Path | None) -> Corpus:
    """Save the corpus to `new_path`, or in place if that is None. It does not modify `workbench`."""
    corpus = workbench.corpus or Corpus()
    documents = workbench.documents
    documents.checksum  # noqa: B018  (the next journal starts from it, and a key should not wait for it)
    if new_path:
        return corpus.save_as(documents, new_path)
    corpus.save(documents)
    return corpus


def get_workbench_source_paths(workbench: Workbench) -> list[Path]:
    """Return the files behind the texts and counts. Outputs must be as private as these."""
    corpus_paths = workbench.corpus.source_paths if workbench.corpus else []
    model_file = (
        [workbench.model_path] if workbench.standalone_classifier and not workbench.is_unsaved_table else []
    )
    return [*corpus_paths, *workbench.imported_paths, *model_file]


def build_final_classifier(workbench: Workbench, progress: ProgressCallback = ignore_progress) -> Classifier:
    """Return the model that training on the corpus would give, with nothing stale."""
    classifier = (
        workbench.create_refit_task()(progress) if workbench.has_stale_weights else workbench.classifier
    )
    if workbench.standalone_classifier:
        return classifier.with_provenance(sketch=workbench.standalone_classifier.provenance.sketch)
    reusable = workbench.reusable_validation
    calibration = (
        reusable.calibration
        if reusable
        else calibrate_from_dataset(classifier.statistics, workbench.dataset, progress)
    )
    return classifier.with_calibration(calibration).with_provenance(
        sketch=DocumentSketch.from_dataset(workbench.dataset)
    )


def write_model(workbench: Workbench, path: Path) -> None:
    """Save the model over any file at `path` but an input. The caller has had that confirmed."""
    classifier = build_final_classifier(workbench)
    if workbench.standalone_classifier:
        classifier = replace(classifier, provenance=workbench.standalone_classifier.provenance)
    elif workbench.corpus:
        reference = create_corpus_reference(workbench.corpus, workbench.dataset.corpus_fingerprint)
        classifier = classifier.with_provenance(corpus_reference=reference)
    save_classifier(classifier, path, get_workbench_source_paths(workbench), force=True)


@dataclass(frozen=True)
class ResumableModel:
    """The header of a model file that was saved from the corpus being opened."""

    path: Path
    file_signature: FileSignature | None
    settings: Settings
    read_options: ReadOptions

    def merge_read_options(self, explicit_options: ReadOptions) -> ReadOptions:
        """Return the model's read options, overridden by `explicit_options`.

        The encoding is not carried over, since a wrong one would silently garble a file that was saved
        again.
        """
        repair = self.read_options.allows_repair and explicit_options.allows_repair
        stored_options = replace(self.read_options, encoding=None, repair=repair)
        return ReadOptions.from_dict(stored_options.to_dict() | explicit_options.to_dict())

    def has_same_label_column(self, corpus: Corpus) -> bool:
        """Return whether `corpus` has the label column that the keywords and thresholds are for."""
        is_same_kind = bool(self.read_options.label_from_file) == bool(corpus.read_options.label_from_file)
        return is_same_kind and self.read_options.label in (None, corpus.read_options.label)


def find_resumable_model(source: str, options: ReadOptions) -> ResumableModel | None:
    """Return the model that was saved from `source` under its name, or else under the default name."""
    paths = dict.fromkeys([get_default_model_path(source), Path(DEFAULT_MODEL).absolute()])
    return next(filter(None, (_load_resumable_model(path, source, options) for path in paths)), None)


def _load_resumable_model(path: Path, source: str, options: ReadOptions) -> ResumableModel | None:
    if not is_model_file(path):
        return None
    try:
        signature = get_file_signature(path)
        header = load_model_header(path)
        reference = header.parse_corpus_reference()
        if reference is None or not is_referenced_corpus(reference, source, options.member):
            return None
        stored_options = ReadOptions.from_resolved_dict(reference.read_options)
        if options.new_label not in (None, stored_options.new_label, stored_options.label):
            return None
        return ResumableModel(path, signature, header.get_settings(), stored_options)
    except InputError, OSError:
        return None


@dataclass(frozen=True)
class CorpusMetadata:
    """What neither a corpus nor a model file stores: the order of the classes.

    It is kept in the state directory, so that the app writes the same files as the commands.
    """

    classes: tuple[str, ...] = ()  # in the order that gives them their digit keys
    model_labeled_hashes: tuple[int, ...] = ()  # only version 0.2 wrote these

    def sort_classes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Return `classes` in the saved order, with new ones last."""
        ranks = {get_label_key(label): rank for rank, label in enumerate(self.classes)}
        return tuple(sorted(classes, key=lambda label: ranks.get(get_label_key(label), len(ranks))))

    def mark_model_labels(self, documents: Documents, escaped: Documents | None) -> Documents:
        """Return `documents` with those in `model_labeled_hashes` marked as model-labelled.

        `escaped` is the same documents with their formula guards, which the hashes cover, if any has one.
        """
        if not self.model_labeled_hashes:
            return documents
        indices = np.flatnonzero(documents.labels >= 0)
        is_model_labeled = documents.is_model_labeled.copy()
        is_model_labeled[indices] |= np.isin(
            _hash_labeled_texts(escaped or documents, indices), self.model_labeled_hashes
        )
        return replace(documents, is_model_labeled=is_model_labeled)


def load_corpus_metadata(corpus: Corpus) -> CorpusMetadata:
    """Return the metadata saved for `corpus`, or an empty one if none can be read."""
    try:
        record = json.loads(_get_metadata_path(corpus).read_bytes())
        classes = list(map(str, record["classes"]))
        if "accepted" in record:  # version 0.2 stored class names with their formula guards
            class_keys = set(map(get_label_key, corpus.documents.classes))
            pairs = zip(classes, unescape_formula_values(classes), strict=True)
            classes = [name if get_label_key(name) in class_keys else unescaped for name, unescaped in pairs]
        return CorpusMetadata(tuple(dict.fromkeys(classes)), tuple(map(int, record.get("accepted", ()))))
    except OSError, ValueError, LookupError, TypeError:
        return CorpusMetadata()


def save_corpus_metadata(workbench: Workbench) -> None:
    """Save the class order and the topics. Errors are ignored, since they must not stop a save."""
    if workbench.corpus is None:
        return
    path = _get_metadata_path(workbench.corpus)
    record = {"classes": workbench.classes}
    with suppress(OSError, InputError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path, workbench.corpus.source_paths) as file:
            file.write(json.dumps(record).encode())
        store_topics(workbench)


def get_topics_path(workbench: Workbench) -> Path | None:
    """Return the file for the topics of the workbench's corpus, or None until that is saved."""
    return _get_metadata_path(workbench.corpus).with_suffix(".topics") if workbench.corpus else None


def store_topics(workbench: Workbench) -> None:
    """Write the topics that the user has shaped. Stored ones that this session has not read are kept."""
    if workbench.topic_store.topic_sets and (path := get_topics_path(workbench)):
        source_paths = get_workbench_source_paths(workbench)
        workbench.topic_store.write_topic_sets(path, workbench.documents.texts, source_paths)


def _get_metadata_path(corpus: Corpus) -> Path:
    location = os.path.normcase(corpus.path.resolve()) if corpus.path else corpus.source
    name = hashlib.sha256(json.dumps([location, corpus.read_options.member]).encode()).hexdigest()[:16]
    return get_state_directory() / f"{name}.memo"


def _hash_labeled_texts(documents: Documents, document_indices: IntArray) -> IntArray:
    """Return a CRC-32 of each document's label and text."""
    seeds = [zlib.crc32(get_label_key(label).encode()) for label in documents.classes]
    pairs = zip(
        documents.texts.gather(document_indices), documents.labels[document_indices].tolist(), strict=True
    )
    return np.array([zlib.crc32(text.encode(), seeds[code]) for text, code in pairs], np.int64)
