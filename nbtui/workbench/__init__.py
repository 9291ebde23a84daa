"""The app's state, without Textual: corpus, settings, undo history and files."""
