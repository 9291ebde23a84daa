"""The .NB file: a model as text that a person can read and diff."""
