"""Asynchronous operations that combine dialogs and background tasks, such as opening and saving."""
