"""Modal dialogs that several tabs use."""
