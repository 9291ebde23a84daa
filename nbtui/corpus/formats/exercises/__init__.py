"""Textbook exercises: enumerated lists, printed pages, count tables and vectors."""
