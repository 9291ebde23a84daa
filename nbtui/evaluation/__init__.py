"""Metrics, splits, the experiment, tuning and the label audit."""
