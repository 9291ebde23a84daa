"""Ask for a source, and for its import format if that is ambiguous."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from nbtui.core.concurrency import ProgressCallback
from nbtui.corpus.sources.http import is_url, redact_source
from nbtui.corpus.sources.resolver import EXAMPLE_PREFIX, get_example_descriptions
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from nbtui.tui.dialogs.picker import PathPicker, expand_picker_path
from nbtui.tui.dialogs.read_options import ReadOptionsForm
from nbtui.tui.runtime.tasks import BaseApp


async def prompt_for_source(app: BaseApp, title: str, message: str, initial_text: str = "") -> str:
    """Ask for a path, a URL or the name of an example."""
    source = await app.show_dialog(
        PathPicker(
            title, message=message, initial_text=initial_text, extra_sources=get_example_descriptions()
        )
    )
    # Made absolute, a file called - is not taken for standard input, which is the keyboard here.
    return (
        source
        if source.startswith(EXAMPLE_PREFIX) or is_url(source)
        else str(expand_picker_path(source).absolute())
    )


async def read_with_options_prompt[T](
    app: BaseApp,
    source: str,
    options: ReadOptions,
    read: Callable[[ReadOptions, ProgressCallback], T],
    *,
    ask_format: bool = False,
    require_labels: bool = True,
) -> T:
    """Return the result of `read`, asking for its options first if `ask_format`, or if they are ambiguous."""
    while True:
        if ask_format:
            options = await app.show_dialog(ReadOptionsForm(source, options, require_labels))
        try:
            return await app.run_with_progress(
                f"Opening {Path(redact_source(source)).name}", partial(read, options)
            )
        except AmbiguousInputError:
            app.input_queue.discard_pending_events()
            ask_format = True
