"""Infer the header and the text and label columns from sampled cells."""
