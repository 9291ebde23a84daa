"""Widgets that know nothing about Naive Bayes."""
