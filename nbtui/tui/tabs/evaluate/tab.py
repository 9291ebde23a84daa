"""The Evaluate tab: one dashboard for a split, cross-validation or another file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rich.text import Text
from textual.geometry import Size

from nbtui.core.errors import InputError
from nbtui.core.files import write_atomically
from nbtui.corpus.table import ReadOptions
from nbtui.report.formatting import ClassPalette, sanitize_text
from nbtui.report.layout import truncate_cell
from nbtui.report.markup import REPORT_OUTPUT, format_html_page
from nbtui.tui.dialogs.export import ExportSource
from nbtui.tui.dialogs.forms import DeclaredForm
from nbtui.tui.events import StatusMessagePosted
from nbtui.tui.runtime.actions import Action
from nbtui.tui.runtime.option_names import format_app_message
from nbtui.tui.runtime.tasks import ui_workflow
from nbtui.tui.session import Session
from nbtui.tui.tabs.dashboard import ZOOM_ACTION, DashboardTab, Panel, ToolbarChoice
from nbtui.tui.tabs.evaluate.classes import ClassesPanel
from nbtui.tui.tabs.evaluate.confusions import HeatmapPanel
from nbtui.tui.tabs.evaluate.documents import DocumentsPanel
from nbtui.tui.tabs.evaluate.layout import create_evaluation_panels
from nbtui.tui.tabs.evaluate.overview import HeadlinePanel
from nbtui.tui.tabs.evaluate.state import EvaluationSource, EvaluationState, SelectionKind
from nbtui.tui.tabs.evaluate.threshold import ThresholdPanel
from nbtui.tui.widgets.split_layout import Split
from nbtui.tui.workflows.read import prompt_for_source, read_with_options_prompt
from nbtui.workbench.evaluation import CrossValidationEvaluation, ScoredSource, SplitEvaluation, evaluate_file
from nbtui.workbench.persistence import get_workbench_source_paths

_HTML_WIDTH = 116
_MAX_FILE_NAME_WIDTH = 20
_MIN_WIDTH_FOR_FULL_CAPTIONS = 100


class EvaluateTab(DashboardTab):
    TITLE = HELP_SECTION = "Evaluate"
    ACTION_OWNERS = (HeadlinePanel, ClassesPanel, HeatmapPanel, ThresholdPanel, DocumentsPanel)
    ACTIONS = (
        Action("escape", "cancel", "Cancel the evaluation, or go back", "cancel", is_in_palette=False),
        Action("R", "run", "Run the evaluation again", "run"),
        Action("f", "next_source", "Switch between the split, cross-validation and the file", "source"),
        Action("y", "apply_best_alpha", "Apply the best alpha", "best α", synonyms="smoothing laplace"),
        Action(
            "i",
            "score_file",
            "Score another file, and browse its errors",
            "file",
            synonyms="test set evaluate drift",
        ),
        Action(
            "p",
            "edit_split",
            "Change the split settings: seed, ratios, folds and alphas",
            "split",
            synonyms="train dev test k-fold",
        ),
        Action(
            "m", "toggle_confusion_list", "Switch between the confusion matrix and the most frequent errors"
        ),
        ZOOM_ACTION,
        Action(
            "",
            "select_source('SPLIT')",
            "Evaluate on a train/dev/test split",
            synonyms="experiment accuracy learning curve folds",
        ),
        Action(
            "",
            "select_source('CROSS_VALIDATION')",
            "Evaluate by cross-validation",
            synonyms="leave-one-out k-fold accuracy",
        ),
        Action("", "show_dev_set", "Show the errors on the dev set alone", synonyms="validation set"),
        Action("", "show_panel('classes')", "List the classes, with precision, recall and F1"),
        Action("", "show_panel('confusions')", "Show the confusion matrix", synonyms="heatmap co-occurrence"),
        Action("", "select_top_confusion", "List the documents of the most confused pair of classes"),
        Action(
            "",
            "show_panel('threshold')",
            "Choose a threshold for a class, on its precision-recall curve",
            synonyms="cutoff operating point",
        ),
        Action("", "show_top_words", "Show the top words of each class", synonyms="informative features"),
        Action("", "show_panel('report')", "Show the full report", synonyms="calibration coverage"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.state = EvaluationState(session, self.update_dashboard)
        self.job = self.state.job
        self._layout = create_evaluation_panels(self.state)
        self.panels = self._layout.list_panels()

    def refresh_content(self) -> None:
        self.state.update_evaluation()
        self.update_dashboard()

    def deactivate_tab(self) -> None:
        super().deactivate_tab()
        self.state.cancel_secondary_jobs()

    def build_pages(self, size: Size) -> dict[str, Split]:
        return self._layout.build_pages(size)

    def get_toolbar_choices(self) -> list[ToolbarChoice]:
        state = self.state
        is_wide = self.app.size.width >= _MIN_WIDTH_FOR_FULL_CAPTIONS
        ratios = "/".join(f"{ratio:g}" for ratio in state.config.split)
        captions = {
            EvaluationSource.SPLIT: f"{ratios} split" if is_wide else "split",
            EvaluationSource.CROSS_VALIDATION: "cross-validation",
            EvaluationSource.FILE: "another file…" if is_wide else "file…",
        }
        if state.file:
            captions[EvaluationSource.FILE] = truncate_cell(state.file.name, _MAX_FILE_NAME_WIDTH).plain
        selected_source = state.source
        if isinstance(state.evaluation, CrossValidationEvaluation) and not self.job.is_running:
            selected_source = EvaluationSource.CROSS_VALIDATION  # also if the corpus is too small to split
        return [
            ToolbarChoice(caption, source is selected_source, partial(self.action_select_source, source.name))
            for source, caption in captions.items()
        ]

    def get_note(self) -> Text:
        state = self.state
        colors = self.session.colors
        if not (state.evaluation and state.classes):
            return Text()
        if state.is_outdated:
            return Text("These figures are out of date. Press R to run the evaluation again.", colors.warning)
        notes = [*map(format_app_message, state.evaluation.notes)]
        if self.workbench.standalone_classifier and state.source is not EvaluationSource.FILE:
            notes.append("Press i to score another file.")
        return Text(sanitize_text(" ".join(notes)), colors.muted)

    def should_show_action(self, call: str) -> bool:
        state = self.state
        has_corpus = not self.workbench.standalone_classifier
        visibility = {
            "cancel": self.job.is_running,
            "run": state.is_outdated or self.job.error is not None,
            "next_source": has_corpus,
            "edit_split": state.split is not None and self.screen.focused is not self._layout.threshold,
            "apply_best_alpha": state.best_alpha not in (None, self.workbench.settings.alpha)
            and self.screen.focused is not self._layout.threshold,
        }
        return visibility.get(call, True)

    def get_export_sources(self) -> list[ExportSource]:
        if not self.state.classes:
            return []
        return [
            ExportSource(
                title="Evaluation report",
                file_stem="report",
                formats={".html": "HTML"},
                write=self._write_report,
                description="Every figure and plot, with the test set",
                output_kind=REPORT_OUTPUT,
            )
        ]

    async def _write_report(self, path: Path) -> None:
        self.state.update_evaluation()
        evaluation = await self.state.wait_for_evaluation()
        corpus = self.workbench.corpus
        title = f"Evaluation of {Path(corpus.source).name if corpus else self.workbench.model_path.name}"
        if not evaluation.is_on_corpus:
            title = f"Score on {evaluation.method}"
        lines = evaluation.render_report(ClassPalette(evaluation.classes), _HTML_WIDTH, with_test=True)
        with write_atomically(path, get_workbench_source_paths(self.workbench)) as file:
            file.write(format_html_page(title, lines).encode(errors="replace"))
        self.session.app.show_notification(f"Saved {path.name}")

    def action_cancel(self) -> None:
        """From the document list, return to the panel that made the selection."""
        layout = self._layout
        if self.screen.focused is layout.documents and not self.job.is_running:
            origins: dict[SelectionKind, Panel] = {
                SelectionKind.CLASS: layout.classes,
                SelectionKind.CELL: layout.confusions,
                SelectionKind.OUTCOME: layout.threshold,
            }
            self.show_panel(origins[self.state.selection_kind])
        else:
            super().action_cancel()

    def action_run(self) -> None:
        self.state.start_evaluation()
        self.update_dashboard()

    def action_next_source(self) -> None:
        sources = [
            source for source in EvaluationSource if self.state.file or source != EvaluationSource.FILE
        ]
        self.state.source = sources[(sources.index(self.state.source) + 1) % len(sources)]
        self.action_run()

    def action_select_source(self, name: str) -> None:
        """Selecting the file asks for one, unless there is one that is not being shown."""
        source = EvaluationSource[name]
        if source is EvaluationSource.FILE and (not self.state.file or self.state.source is source):
            self.action_score_file()
        elif source is not self.state.source:
            self.state.source = source
            self.action_run()

    @ui_workflow
    async def action_score_file(self) -> None:
        if len(self.workbench.classes) < 2:
            raise InputError("There is nothing to score until there are two classes.")
        app = self.session.app
        message = "Labelled texts that the model has not seen. They are not added to the corpus."
        source = await prompt_for_source(app, "Score another file", message)
        file, evaluation = await read_with_options_prompt(
            app,
            source,
            ReadOptions(),
            lambda options, progress: (
                file := ScoredSource(source, options),
                evaluate_file(self.workbench, file, progress),
            ),
            require_labels=False,
        )
        self.state.show_file_evaluation(file, evaluation)
        self.show_page(next(iter(self.pages)))

    @ui_workflow
    async def action_edit_split(self) -> None:
        self.workbench.require_documents()
        self.state.config = await self.session.app.show_dialog(
            DeclaredForm("Split settings", self.state.config)
        )
        self.state.source = EvaluationSource.SPLIT
        self.action_run()

    async def _wait_for_split(self) -> SplitEvaluation:
        self.action_select_source(EvaluationSource.SPLIT.name)
        evaluation = await self.state.wait_for_evaluation()
        if not isinstance(self.state.latest_result, SplitEvaluation):
            raise InputError(evaluation.notes[0] if evaluation.notes else "Press R to run the split.")
        return self.state.latest_result

    @ui_workflow
    async def action_toggle_test_set(self) -> None:
        is_revealed = self.state.split is not None and self.state.split.is_test_revealed
        split = await self._wait_for_split()
        self.state.show_evaluation(split if is_revealed else split.select_test_set())

    @ui_workflow
    async def action_show_dev_set(self) -> None:
        self.state.show_evaluation((await self._wait_for_split()).select_dev_set())

    @ui_workflow
    async def action_apply_best_alpha(self) -> None:
        alpha = await self.state.wait_for_best_alpha()
        await self.session.apply_settings(replace(self.workbench.settings, alpha=alpha))
        self.session.events.publish(StatusMessagePosted(f"α is now {alpha:g}"))

    @ui_workflow
    async def action_show_panel(self, name: str) -> None:
        """`name` is an attribute of `EvaluationPanels`."""
        await (self.state.wait_for_evaluation() if name == "classes" else self.state.wait_for_predictions())
        self.show_panel(getattr(self._layout, name))

    @ui_workflow
    async def action_show_top_words(self) -> None:
        await self.state.wait_for_evaluation()
        if "Words" in self.pages:
            self.show_page("Words")

    @ui_workflow
    async def action_toggle_confusion_list(self) -> None:
        await self.state.wait_for_predictions()
        self._layout.is_confusion_list_shown = not self._layout.is_confusion_list_shown
        self.update_dashboard()
        self.show_panel(self._layout.confusions)

    @ui_workflow
    async def action_select_top_confusion(self) -> None:
        await self.state.wait_for_predictions()
        matrix = self.state.matrix
        assert matrix
        self.state.select_cell(matrix.find_largest_cell(np.arange(len(matrix.counts))))
        self.show_panel(self._layout.documents)
