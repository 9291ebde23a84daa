"""Explain predictions and terms, and check calculations."""
