"""The panels of the Evaluate tab, and their pages at each terminal size."""

from textual.geometry import Size

from nbtui.tui.tabs.dashboard import Panel
from nbtui.tui.tabs.evaluate.classes import ClassesPanel, LabelsPanel, TopWordsPanel, measure_label_width
from nbtui.tui.tabs.evaluate.confusions import ConfusionListPanel, HeatmapPanel, LabelPairsPanel
from nbtui.tui.tabs.evaluate.documents import DocumentsPanel, LabelSetDocumentsPanel
from nbtui.tui.tabs.evaluate.overview import (
    AlphaPanel,
    ConfidencePanel,
    DriftPanel,
    FoldsPanel,
    HeadlinePanel,
    LearningCurvePanel,
    PlaceholderPanel,
    ReportPanel,
)
from nbtui.tui.tabs.evaluate.state import EvaluationState
from nbtui.tui.tabs.evaluate.threshold import ThresholdPanel
from nbtui.tui.widgets.split_layout import Column, Row, Slot, Split

_MIN_DASHBOARD_SIZE = Size(110, 27)
_MIN_LARGE_SIZE = Size(170, 40)
_MAX_COMPACT_CLASS_COUNT = 6  # with more, the matrix needs a tall panel
_HEADLINE_WIDTH = 34
_FOLDS_WIDTH = 24
_TOP_WORDS_HEIGHT = 13
_TABLE_FRAME_HEIGHT = 3  # the border and the header
_PANEL_FRAME_WIDTH = 4  # the border and the padding


class EvaluationPanels:
    """Creates the panels, and arranges those that the current evaluation has data for."""

    _CLASSES_TYPE = ClassesPanel
    _PAIR_LIST_TYPE = ConfusionListPanel
    _DOCUMENTS_TYPE = DocumentsPanel

    def __init__(self, state: EvaluationState) -> None:
        self._state = state
        self.is_confusion_list_shown = False
        self.placeholder = PlaceholderPanel(state)
        self.headline = HeadlinePanel(state)
        self.alpha = AlphaPanel(state)
        self.learning_curve = LearningCurvePanel(state)
        self.folds = FoldsPanel(state)
        self.confidence = ConfidencePanel(state)
        self.drift = DriftPanel(state)
        self.classes = self._CLASSES_TYPE(state)
        self.heatmap = HeatmapPanel(state)
        self.confusion_list = self._PAIR_LIST_TYPE(state)
        self.threshold = ThresholdPanel(state)
        self.documents = self._DOCUMENTS_TYPE(state)
        self.top_words = TopWordsPanel(state)
        self.report = ReportPanel(state)

    def list_panels(self) -> list[Panel]:
        """Return every panel, in focus order."""
        return [panel for panel in vars(self).values() if isinstance(panel, Panel)]

    @property
    def confusions(self) -> Panel:
        """The panel that shows which classes are confused."""
        return self.confusion_list if self.is_confusion_list_shown else self.heatmap

    def build_pages(self, size: Size) -> dict[str, Split]:
        """Return the layout of each page for `size`."""
        state = self._state
        if not state.classes:
            return {"Evaluation": Column(self.placeholder)}
        if state.predictions is None:
            if self.drift.is_available:
                return {"Report": Column(self.report), "Words": self._build_words_page(size)}
            return {"Words": self._build_words_page(size)}
        if size.width < _MIN_DASHBOARD_SIZE.width or size.height < _MIN_DASHBOARD_SIZE.height:
            pages = self._build_small_pages(size)
        elif len(state.classes) <= _MAX_COMPACT_CLASS_COUNT and not self.is_confusion_list_shown:
            pages = {"Dashboard": self._build_few_class_dashboard(size)}
        else:
            pages = {"Dashboard": self._build_many_class_dashboard(size)}
        return pages | {"Words": self._build_words_page(size), "Report": Column(self.report)}

    @property
    def _class_table_height(self) -> int:
        return len(self._state.classes) + _TABLE_FRAME_HEIGHT

    def _list_plot_slots(self, width: int) -> list[Slot]:
        """Return the available plots that fit `width`, the most important first."""
        candidates = [
            (self.alpha, 36, 3),
            (self.learning_curve, 24, 2),
            (self.folds, _FOLDS_WIDTH, 1),
            (self.confidence, 34, 1),
            (self.drift, 30, 1),
        ]
        slots = []
        for panel, min_width, weight in candidates:
            if panel.is_available and (min_width <= width or panel is not self.confidence):
                slots.append(Slot(panel, min_width, weight))
                width -= min_width
        return slots

    def _build_overview_row(self, width: int) -> Row:
        return Row(Slot(self.headline, _HEADLINE_WIDTH), *self._list_plot_slots(width - _HEADLINE_WIDTH))

    def _measure_matrix_width(self, height: int, max_width: int) -> int:
        """Return the width at which the confusion panel makes the best use of `height`."""
        classes = self._state.classes
        if self.is_confusion_list_shown:
            return max_width
        pixel_count = 2 * (height - 2)
        if len(classes) + _TABLE_FRAME_HEIGHT <= height:  # There is a line for each class's name.
            label_width = min(measure_label_width(classes), 12) + 2
            return min(label_width + len(classes) * max(label_width, 7) + _PANEL_FRAME_WIDTH, max_width)
        side = pixel_count // len(classes) * len(classes) or pixel_count
        return min(side + _PANEL_FRAME_WIDTH, max_width)

    def _build_few_class_dashboard(self, size: Size) -> Split:
        is_large = size.width >= _MIN_LARGE_SIZE.width
        left_width = 62 if is_large else 45
        right_width = size.width - left_width
        matrix_width = self._measure_matrix_width(_TOP_WORDS_HEIGHT, right_width * 3 // 5)
        if len(self._state.classes) == 2 and not is_large:
            matrix_width = min(matrix_width, right_width - 50)  # so that both classes' words fit
        left = Column(Slot(self.classes, self._class_table_height), self.threshold)
        middle_row = Row(Slot(self.confusions, matrix_width), self.top_words)
        right = Column(Slot(middle_row, _TOP_WORDS_HEIGHT), self.documents)
        overview = Slot(self._build_overview_row(size.width), _get_overview_height(size))
        return Column(overview, Row(Slot(left, left_width), right))

    def _build_many_class_dashboard(self, size: Size) -> Split:
        overview_height = _get_overview_height(size)
        if size.width >= _MIN_LARGE_SIZE.width and size.height >= _MIN_LARGE_SIZE.height:
            matrix_width = self._measure_matrix_width(size.height, size.width * 41 // 100)
            left_width = size.width - matrix_width
            left = Column(
                Slot(self._build_overview_row(left_width), overview_height - 2),
                Slot(Row(self.classes, Slot(self.top_words, 30)), _TOP_WORDS_HEIGHT),
                Row(Slot(self.threshold, 44), self.documents),
            )
            return Row(left, Slot(self.confusions, matrix_width))
        matrix_width = self._measure_matrix_width(size.height - overview_height, size.width * 36 // 100)
        upper_row = Row(self.classes, Slot(self.threshold, 30))
        left = Column(Slot(upper_row, weight=1.2), self.documents)
        overview = Slot(self._build_overview_row(size.width), overview_height)
        return Column(overview, Row(left, Slot(self.confusions, matrix_width)))

    def _build_small_pages(self, size: Size) -> dict[str, Split]:
        plots = self._list_plot_slots(2 * size.width - _HEADLINE_WIDTH - 2 * _FOLDS_WIDTH)
        top_row = Row(Slot(self.headline, _HEADLINE_WIDTH), *plots[:1])
        summary = Column(top_row, Row(*plots[1:]) if plots[1:] else self.documents)
        half_height = size.height // 2
        if len(self._state.classes) <= _MAX_COMPACT_CLASS_COUNT or self.is_confusion_list_shown:
            matrix: Split = Column(Slot(self.confusions, half_height), self.documents)
        else:
            matrix_width = self._measure_matrix_width(size.height, size.width // 2)
            matrix = Row(Slot(self.confusions, matrix_width), self.documents)
        return {
            "Summary": summary,
            self.classes.title_text: Column(
                Slot(self.classes, min(self._class_table_height, half_height)), self.documents
            ),
            "Matrix": matrix,
            "Curve": Column(Slot(self.threshold, weight=1.5), self.documents),
        }

    def _build_words_page(self, size: Size) -> Split:
        if self._class_table_height + _TOP_WORDS_HEIGHT <= size.height:
            return Column(Slot(self.classes, self._class_table_height), self.top_words)
        return Row(Slot(self.classes, 50), self.top_words)


class MultiLabelPanels(EvaluationPanels):
    _CLASSES_TYPE = LabelsPanel
    _PAIR_LIST_TYPE = LabelPairsPanel
    _DOCUMENTS_TYPE = LabelSetDocumentsPanel


def create_evaluation_panels(state: EvaluationState) -> EvaluationPanels:
    """Return the panels for the kind of labels that the workbench has."""
    return (EvaluationPanels if state.label_scheme.is_exclusive else MultiLabelPanels)(state)


def _get_overview_height(size: Size) -> int:
    return max(size.height * 3 // 10, 9)
