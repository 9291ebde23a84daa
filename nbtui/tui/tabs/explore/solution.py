"""Copying the current prediction, and copying or exporting its worked solution."""

from dataclasses import replace
from pathlib import Path

from nbtui.core.files import write_atomically
from nbtui.core.labels import DELETED
from nbtui.corpus.documents import Documents
from nbtui.report.solution import SOLUTION_OUTPUT, format_solution
from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.session import Session
from nbtui.tui.tabs.explore.active_document import ActiveDocument
from nbtui.workbench.persistence import get_workbench_source_paths

_FORMAT_NAMES = {".md": "Markdown", ".tex": "LaTeX", ".html": "HTML"}


def copy_prediction(session: Session) -> None:
    active_document = session.get_shared_state(ActiveDocument)
    active_document.require_explainable_analysis()
    session.app.copy_with_notification(active_document.text_view.format_prediction(), "the prediction")


async def copy_solution(session: Session) -> None:
    session.app.copy_with_notification(await _generate_solution(session, "markdown"), "the explanation")


def list_solution_export_sources(session: Session) -> list[ExportSource]:
    """Return the export of the current document's worked solution, if it has a prediction."""

    async def write_solution(path: Path) -> None:
        solution = await _generate_solution(
            session, _FORMAT_NAMES.get(path.suffix.lower(), "Markdown").lower()
        )
        with write_atomically(path, get_workbench_source_paths(session.workbench)) as file:
            file.write(solution.encode(errors="replace"))
        session.app.show_notification(f"Saved {path.name}")

    if not session.get_shared_state(ActiveDocument).analyzed_text.classifier.classes:
        return []
    description = "Every step from the counts to the current prediction"
    return [
        ExportSource(
            "Worked solution", "solution", _FORMAT_NAMES, write_solution, description, SOLUTION_OUTPUT
        )
    ]


async def _generate_solution(session: Session, format_name: str) -> str:
    active_document = session.get_shared_state(ActiveDocument)
    analyzed_text = active_document.require_explainable_analysis()
    documents = _get_training_documents(session)
    log_base = active_document.log_base
    return await session.app.run_with_progress(
        "Writing the solution",
        lambda _: format_solution(
            analyzed_text.classifier, analyzed_text.text, documents, format_name, log_base
        ),
    )


def _get_training_documents(session: Session) -> Documents | None:
    """Return the documents that the displayed model was trained on, or None if they are not available."""
    workbench = session.workbench
    if workbench.standalone_classifier or workbench.has_stale_weights:
        return None
    labels = workbench.documents.labels.copy()
    active_document = session.get_shared_state(ActiveDocument)
    labels[active_document.get_excluded_indices()] = DELETED
    return active_document.text_view.project_documents(replace(workbench.documents, labels=labels))
