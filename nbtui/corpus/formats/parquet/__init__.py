"""Detect, read and patch Parquet files."""
