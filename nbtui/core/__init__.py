"""Errors, options, arrays, files and threads, with no knowledge of text or models."""
