"""Fit, cross-validate and calibrate classifiers."""
