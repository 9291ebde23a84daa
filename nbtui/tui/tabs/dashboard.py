"""A tab of bordered panels under a toolbar. Panels that do not fit the terminal go on further pages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.geometry import Region, Size
from textual.widget import Widget

from nbtui.report.chart import ChartColors
from nbtui.report.formatting import sanitize_text
from nbtui.report.layout import TextLines, render_fraction_bar, truncate_cell, wrap_paragraph
from nbtui.tui.runtime.actions import Action, HasActions
from nbtui.tui.runtime.jobs import BackgroundJob
from nbtui.tui.session import Session
from nbtui.tui.tabs.base import Tab
from nbtui.tui.theme import ColorRoles
from nbtui.tui.widgets.canvas import LiveLines
from nbtui.tui.widgets.split_layout import Column, Split

ZOOM_ACTION = Action("z", "toggle_zoom", "Zoom the panel, or restore it", "zoom", is_in_palette=False)

_PROGRESS_INTERVAL_SECONDS = 0.1
_PROGRESS_DELAY_SECONDS = 0.25  # faster work shows no progress bar, which would only flicker
_PROGRESS_BAR_WIDTH = 12
_MAX_NOTE_LINES = 2

if TYPE_CHECKING:
    _PanelBase = Widget
else:
    _PanelBase = object


def get_chart_colors(colors: ColorRoles) -> ChartColors:
    """Return the colours of charts in the theme of `colors`."""
    return ChartColors(
        line=colors.accent,
        marker=colors.warning,
        axis=colors.muted,
        correct=colors.correct,
        incorrect=colors.incorrect,
        foreground=colors.foreground,
        background=colors.background,
    )


def render_centered_message(message: str, size: Size, style: str) -> TextLines:
    """Render `message`, wrapped, in the middle of `size`."""
    lines = wrap_paragraph(min(size.width, 72), Text(sanitize_text(message), style))
    for line in lines:
        line.pad_left((size.width - line.cell_len) // 2)
    return [Text()] * ((size.height - len(lines)) // 2) + lines


class Panel(HasActions, _PanelBase):
    """Mix in before a widget class to put it on a dashboard."""

    @property
    def dashboard(self) -> DashboardTab:
        return cast(DashboardTab, self.parent)

    def update_panel(self) -> None:
        """Redraw from the tab's state. Called only while the panel is on the current page."""
        raise NotImplementedError

    def get_selection_key(self) -> object:
        """Return the part of the tab's selection that the panel shows. By default it shows none."""
        return None

    def on_resize(self) -> None:
        if self.display and self.dashboard.is_active:
            self.update_panel()

    def set_titles(self, title: Text | str, subtitle: Text | str = "") -> None:
        """Set the border's texts, which are never parsed as markup."""
        self.border_title = Text.assemble(title)
        self.border_subtitle = Text.assemble(subtitle)

    def prepare_action(self, action_string: str) -> None:
        self.dashboard.show_panel(self)


class TextPanel(Panel, LiveLines):
    """A panel of lines that are rendered for its size."""

    DEFAULT_CSS = "TextPanel { padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__(self.render_panel)

    def render_panel(self, size: Size) -> Iterable[Text]:
        raise NotImplementedError

    def update_panel(self) -> None:
        self.redraw_content()


@dataclass(frozen=True)
class ToolbarChoice:
    caption: str
    is_selected: bool
    select: Callable[[], object]


class _Toolbar(LiveLines):
    """The tab's choices on the left, its pages or its progress on the right, and any notes underneath."""

    def __init__(self, dashboard: DashboardTab) -> None:
        super().__init__(self._render_toolbar)
        self._dashboard = dashboard
        self._click_callbacks: list[Callable[[], object]] = []

    def render_notes(self, width: int) -> TextLines:
        note = self._dashboard.get_note()
        if not note:
            return []
        lines = wrap_paragraph(width - 2, note)
        if len(lines) > _MAX_NOTE_LINES:
            lines[_MAX_NOTE_LINES - 1 :] = [Text(" ").join(lines[_MAX_NOTE_LINES - 1 :])]
        return [Text.assemble(" ", line) for line in lines]

    def _create_click_style(self, callback: Callable[[], object]) -> Style:
        self._click_callbacks.append(callback)
        return Style(meta={"callback_index": len(self._click_callbacks) - 1})

    def _render_toolbar(self, size: Size) -> TextLines:
        dashboard = self._dashboard
        colors = dashboard.session.colors
        self._click_callbacks = []
        left = Text()
        for choice in dashboard.get_toolbar_choices():
            style = Style.parse("bold" if choice.is_selected else colors.muted)
            click_style = self._create_click_style(choice.select)
            marker_style = Style.parse(colors.accent if choice.is_selected else colors.muted)
            left.append(" ● " if choice.is_selected else " ○ ", marker_style + click_style)
            left.append(f"{sanitize_text(choice.caption)} ", style + click_style)
        left.rstrip()
        available_width = size.width - left.cell_len
        pages = self._render_page_titles(available_width)
        progress = self._render_progress(available_width - 1)
        right = progress or pages
        if progress and progress.cell_len + pages.cell_len + 3 <= available_width:
            right = Text.assemble(progress, "  ", pages)
        gap = " " * (available_width - right.cell_len)
        return [Text.assemble(left, gap, right), *self.render_notes(size.width)]

    def _render_page_titles(self, width: int) -> Text:
        """Render every page's title if they fit `width`, and otherwise the current one between arrows."""
        dashboard = self._dashboard
        colors = dashboard.session.colors
        titles = list(dashboard.pages)
        if len(titles) < 2:
            return Text()
        captions = [(f" {title}", title) for title in titles]
        if sum(len(caption) for caption, _ in captions) >= width:
            index = titles.index(dashboard.page_title)
            current = f"{dashboard.page_title} {index + 1}/{len(titles)}"
            next_title = titles[(index + 1) % len(titles)]
            captions = [(" ◂ ", titles[index - 1]), (current, dashboard.page_title), (" ▸", next_title)]
        is_roomy = sum(len(caption) + 1 for caption, _ in captions) < width
        line = Text()
        for caption, title in captions:
            style = Style.parse(f"bold {colors.accent}" if title == dashboard.page_title else colors.muted)
            click_style = self._create_click_style(partial(dashboard.show_page, title))
            line.append(" " * is_roomy + caption, style + click_style)
        return line.append(" ")

    def _render_progress(self, width: int) -> Text:
        job = self._dashboard.job
        colors = self._dashboard.session.colors
        if not job.is_running or job.elapsed_seconds < _PROGRESS_DELAY_SECONDS:
            return Text()
        step, fraction = job.progress
        fraction = min(fraction or 0, 1)
        meter = Text.assemble(
            " ", render_fraction_bar(fraction, _PROGRESS_BAR_WIDTH, colors.accent), f" {fraction:4.0%} "
        )
        step_text = truncate_cell(Text(sanitize_text(step), colors.muted), width - meter.cell_len)
        return Text.assemble(step_text, meter)

    def on_click(self, event: events.Click) -> None:
        index = event.style.meta.get("callback_index")
        if index is not None and index < len(self._click_callbacks):
            self._click_callbacks[index]()


class DashboardTab(Tab):
    """Positions `panels` by the layouts of `build_pages`, and shows the progress of `job`."""

    DEFAULT_CSS = """
    DashboardTab { overflow: hidden hidden; }
    DashboardTab > Widget { position: absolute; }
    """

    job: BackgroundJob[Any]
    panels: Sequence[Panel]  # in focus order

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.pages: dict[str, Split] = {}
        self.page_title = ""
        self._zoomed_panel: Widget | None = None
        self._toolbar = _Toolbar(self)
        self._selection_keys: dict[Panel, object] = {}

    def build_pages(self, size: Size) -> dict[str, Split]:
        """Return the layout of each page by its title, for the `size` under the toolbar."""
        raise NotImplementedError

    def get_toolbar_choices(self) -> list[ToolbarChoice]:
        raise NotImplementedError

    def get_note(self) -> Text:
        """Return a remark to show under the toolbar, or an empty text."""
        return Text()

    def compose(self) -> ComposeResult:
        yield self._toolbar
        for panel in self.panels:
            panel.add_class("panel")
            panel.display = False
            yield panel

    def on_mount(self) -> None:
        self._progress_timer = self.set_interval(_PROGRESS_INTERVAL_SECONDS, self.poll_job, pause=True)

    def on_resize(self) -> None:
        if self.is_active:
            self.update_dashboard()

    def deactivate_tab(self) -> None:
        self._progress_timer.pause()

    def poll_job(self) -> None:
        """Show the progress of `job`. Called ten times a second while it runs."""
        if self.job.is_running:
            self._toolbar.redraw_content()
        else:
            self.update_dashboard()

    def update_dashboard(self) -> None:
        """Lay out the current page for the tab's size and state, and redraw its panels."""
        if not self.is_active:
            return
        # The tab has no size of its own until the layout that follows its activation.
        width, height = cast(Widget, self.parent).size
        toolbar_height = 1 + len(self._toolbar.render_notes(width))
        body = Region(0, toolbar_height, width, max(height - toolbar_height, 0))
        self.pages = self.build_pages(body.size)
        focused = self.screen.focused
        if self.page_title not in self.pages or self._is_on_other_page(focused):
            self.page_title = self._find_page(focused) or next(iter(self.pages))
        if self._zoomed_panel not in self._get_page_panels(self.page_title):
            self._zoomed_panel = None
        layout = Column(self._zoomed_panel) if self._zoomed_panel else self.pages[self.page_title]
        regions = dict(layout.iter_regions(body))
        regions[self._toolbar] = Region(0, 0, width, toolbar_height)

        for widget, region in regions.items():
            widget.styles.offset = region.offset
            widget.styles.width = region.width
            widget.styles.height = region.height
            widget.display = True
        if focused not in regions:
            self._focus_widget(next(iter(self._get_focusable_panels(self.page_title)), None))
        for panel in self.panels:
            panel.display = panel in regions
        self._toolbar.redraw_content()
        self._selection_keys.clear()
        self.update_panels()
        if self.job.is_running:
            self._progress_timer.resume()
        else:
            self._progress_timer.pause()

    def update_panels(self) -> None:
        """Redraw the footer, and each visible panel whose selection has changed since it was drawn."""
        for panel in self.panels:
            if panel.display:
                key = panel.get_selection_key()
                if panel not in self._selection_keys or key != self._selection_keys[panel]:
                    self._selection_keys[panel] = key
                    panel.update_panel()
        self.refresh_bindings()

    def _focus_widget(self, widget: Widget | None) -> None:
        self.screen.set_focus(widget, scroll_visible=False)

    def _get_page_panels(self, title: str) -> list[Panel]:
        widgets = dict(self.pages[title].iter_regions(Region()))
        return [panel for panel in self.panels if panel in widgets]

    def _get_focusable_panels(self, title: str) -> list[Panel]:
        return [panel for panel in self._get_page_panels(title) if panel.can_focus]

    def _find_page(self, widget: Widget | None) -> str | None:
        return next((title for title in self.pages if widget in self._get_page_panels(title)), None)

    def _is_on_other_page(self, widget: Widget | None) -> bool:
        return widget not in self._get_page_panels(self.page_title) and self._find_page(widget) is not None

    def show_page(self, title: str, panel: Panel | None = None) -> None:
        """Show the page `title`, with the focus on `panel` or else on its first focusable one."""
        panel = panel or next(iter(self._get_focusable_panels(title)), None)
        self.page_title = title
        if self._zoomed_panel:
            self._zoomed_panel = panel
        if panel:
            panel.display = True
        self._focus_widget(panel)
        self.update_dashboard()

    def show_panel(self, panel: Panel) -> None:
        """Turn to a page that has `panel`, if there is one, and focus it."""
        is_on_page = panel in self._get_page_panels(self.page_title)
        if title := self.page_title if is_on_page else self._find_page(panel):
            self.show_page(title, panel if panel.can_focus else None)

    def action_focus_pane(self, step: int) -> None:
        stops = [(title, panel) for title in self.pages for panel in self._get_focusable_panels(title)]
        if stops:
            current_stop = (self.page_title, self.screen.focused)
            index = next((index for index, stop in enumerate(stops) if stop == current_stop), 0)
            self.show_page(*stops[(index + step) % len(stops)])

    def action_toggle_zoom(self) -> None:
        self._zoomed_panel = None if self._zoomed_panel else self.screen.focused
        self.update_dashboard()

    def action_cancel(self) -> None:
        """Cancel the job, or else leave the zoom."""
        if self.job.is_running:
            self.job.cancel_task()
        else:
            self._zoomed_panel = None
        self.update_dashboard()
