"""Load and save models, and back up a model that a save would replace by accident."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from nbtui.core.errors import InputError
from nbtui.core.files import get_file_signature, write_atomically
from nbtui.model.classifier import Classifier, CorpusReference
from nbtui.model.nbfile.header import is_model_file, is_model_source
from nbtui.model.nbfile.reader import load_classifier, load_corpus_reference
from nbtui.model.settings import Settings, SettingsOverrides
lazy from nbtui.corpus.editable import read_term_class_table
lazy from nbtui.corpus.table import ReadOptions
lazy from nbtui.model.compact import compact_classifier
lazy from nbtui.model.likelihood_table import build_classifier_from_table
lazy from nbtui.model.nbfile.writer import save_classifier, serialize_classifier


class ModelWatcher:
    """Reloads a model when its file changes. If the new file is unusable, the previous model stays."""

    def __init__(
        self, path: Path, load_model: Callable[[], Classifier], report: Callable[[str], None]
    ) -> None:
        """Load the model, or raise the error of `load_model`.

        Args:
            path: The file to watch.
            load_model: Loads and validates the model at `path`.
            report: Receives one message for each change of the file.
        """
        self._path = path
        self._load_model = load_model
        self._report = report
        # The signature is taken before each load, so that a write during the load causes another.
        self._file_signature = get_file_signature(path)
        self._classifier = load_model()

    def get_classifier(self) -> Classifier:
        """Return the latest usable model. Unless the file has changed, this costs one `stat` call."""
        file_signature = get_file_signature(self._path)
        if file_signature != self._file_signature:
            self._file_signature = file_signature
            try:
                self._classifier = self._load_model()
            except InputError as error:
                self._report(f"The previous model stays in use. {error}")
            else:
                self._report(f"Reloaded {self._path}")
        return self._classifier


def load_model_or_table(path: Path, overrides: SettingsOverrides | None = None) -> Classifier:
    """Load a .NB file, or build a classifier from a table of words by classes.

    Args:
        path: The model file or the table.
        overrides: Settings for a table. With a model file they are an error.
    """
    is_file = os.path.isfile(path)  # noqa: PTH113, because `Path.is_file` raises on a long name
    may_be_table = is_file and not is_model_source(str(path))
    if may_be_table and (table := read_term_class_table(str(path.absolute()), ReadOptions())):
        settings = Settings().with_overrides(overrides or SettingsOverrides())
        return build_classifier_from_table(table, settings)
    classifier = load_classifier(path)
    if overrides:
        raise InputError(f"{path} has its own settings. Only a table of words by classes takes any.")
    return classifier


def load_model_with_classes(path: Path) -> Classifier:
    """Load a .NB file, and raise `InputError` if it has no class to predict."""
    classifier = load_classifier(path)
    check_has_classes(classifier, path)
    return classifier


def check_has_classes(classifier: Classifier, path: Path) -> None:
    """Raise `InputError` if `classifier`, which was loaded from `path`, has no class to predict."""
    if not classifier.classes:
        raise InputError(f"{path} has no classes yet. Open it in the app and add documents.")


def find_threshold_warnings(classifier: Classifier) -> list[str]:
    """Return a warning if `classifier` has thresholds but no calibration."""
    if classifier.settings.threshold and not classifier.calibration:
        return ["The model has no calibration, so its thresholds are compared with the posteriors."]
    return []


def save_model(
    classifier: Classifier,
    path: Path,
    source_paths: Sequence[Path],
    *,
    template_path: Path | None = None,
    compact: bool = False,
    force: bool = False,
    is_default_path: bool = False,
) -> tuple[Classifier, list[str]]:
    """Write `classifier` to a .NB file, atomically.

    Args:
        classifier: The model to save.
        path: The file to write.
        source_paths: The corpora and models that it was trained from. The file is no more readable than
            these, and never replaces one that is not a model.
        template_path: A model that gave only its settings. It limits the permissions too.
        compact: Whether to omit stop words and terms below `min_count`.
        force: Whether to replace a file that is not a model.
        is_default_path: Whether the user left `path` at its default. If so, an unrelated model at `path`
            is backed up first.

    Returns:
        The classifier as it was saved, and notes for the user.
    """
    if compact:
        classifier = compact_classifier(classifier)
    notes = _back_up_unrelated_model(path, classifier, source_paths) if is_default_path else []
    input_paths = [*source_paths, template_path] if template_path else source_paths
    save_classifier(classifier, path, input_paths, force=force)
    return classifier, notes


def _back_up_unrelated_model(path: Path, replacement: Classifier, source_paths: Sequence[Path]) -> list[str]:
    """Copy the model at `path`, unless `replacement` continues it, has its corpus or is identical to it."""
    if (
        not is_model_file(path)
        or any(_is_same_source(path, source_path) for source_path in source_paths)
        or _has_same_corpus(path, replacement.provenance.corpus_reference)
    ):
        return []
    content = path.read_bytes()
    if content == serialize_classifier(replacement):
        return []
    backup_path = _write_backup(content, path.resolve() if path.is_symlink() else path)
    return [f"{path} held another model, which is kept as {backup_path}. To choose a name, use -o."]


def _is_same_source(first: Path | str, second: Path | str) -> bool:
    with suppress(OSError):
        if isinstance(first, Path) and isinstance(second, Path):
            return first.samefile(second)
    return first == second


def _has_same_corpus(model_path: Path, reference: CorpusReference | None) -> bool:
    with suppress(InputError):  # A damaged model may be repairable, so it is backed up.
        if reference and (stored := load_corpus_reference(model_path)):
            is_same_member = stored.read_options.get("member") == reference.read_options.get("member")
            return is_same_member and _is_same_source(stored.source, reference.source)
    return False


def _write_backup(content: bytes, path: Path) -> Path:
    """Write `content` under the first unused numbered name, or return a backup that already holds it."""
    candidates = (path.with_stem(f"{path.stem}-{suffix}") for suffix in count(1))
    while (backup_path := next(candidates)).exists() or backup_path.is_symlink():
        if is_model_file(backup_path) and backup_path.read_bytes() == content:
            return backup_path
    with write_atomically(backup_path, source_paths=[path]) as file:
        file.write(content)
    return backup_path
