"""Start the app from the command line."""

import os

from nbtui.corpus.table import ReadOptions
from nbtui.model.settings import SettingsOverrides
lazy from nbtui.tui.app import NbtuiApp


def launch_app(source: str | None, options: ReadOptions, overrides: SettingsOverrides) -> int:
    """Run until the user quits, and return the exit status."""
    # At Textual's default of 60, a key can wait most of a frame before drawing even begins.
    os.environ.setdefault("TEXTUAL_FPS", "240")

    app = NbtuiApp(source, options, overrides)
    app.run()
    if app.return_code or app.has_crashed:
        app.stop_threads()
    if app.startup_error:
        raise app.startup_error
    return app.return_code or int(app.has_crashed)
