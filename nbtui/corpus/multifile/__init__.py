"""Corpora that span several files: shards, a file or a directory per class, and separate label files."""
