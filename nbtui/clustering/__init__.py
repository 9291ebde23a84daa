"""Discover topics in unlabelled documents."""
