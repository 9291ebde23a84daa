"""Actions, input delivery and background tasks: the layer between Textual and the app."""
