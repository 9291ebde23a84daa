"""Detect, read and patch JSON and JSON Lines files."""
